"""How long arrays are, as far as a kernel's declarations and its launch's assumptions say."""

from raceproof.core.expression import ArrayFact, Name, measured_array, walk
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.ir.values import Allocation

MAX_BYTES = 1 << 47  # of one allocation


def element_bytes(allocation: Allocation) -> int:
    """The unit of `length(p)`: what `p[0]` takes, which is one byte for `void *`."""
    return (allocation.element.size if allocation.element else 1) or 1


def is_dynamic_shared(allocation: Allocation) -> bool:
    return allocation.space == "shared" and allocation.size is None


def length_bounds(allocation: Allocation, kernel: Kernel, launch: Launch) -> tuple[int, int]:
    """The fewest and the most elements that it can have."""
    known, most = allocation.size, MAX_BYTES
    if is_dynamic_shared(allocation):
        known, most = launch.shared_bytes, kernel.target.max_shared_bytes
    unit = element_bytes(allocation)
    return (0, most // unit) if known is None else (known // unit, known // unit)


def stated_lengths(kernel: Kernel, launch: Launch) -> dict[str, tuple[int, int]]:
    """Each name `length(p)` that the assumptions use, with its least and greatest value."""
    names = [part.name for whole in launch.assumptions for part in walk(whole) if isinstance(part, Name)]
    arrays = {allocation.name: allocation for allocation in kernel.allocations}
    return {
        name: length_bounds(arrays[array], kernel, launch)
        for name in names
        if (array := measured_array(name)) in arrays
    }


def taken_in_bounds(launch: Launch) -> set[str]:
    """The arrays of which an assumption says `in_bounds(p)`."""
    return {part.array for part in launch.assumed() if isinstance(part, ArrayFact) and part.kind == "in_bounds"}
