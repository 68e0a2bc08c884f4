"""Where each allocation starts and ends, as far as declarations, host code and assumptions say."""

from dataclasses import replace
from typing import NamedTuple

from raceproof.core.expression import Operation, length_of
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.lengths import element_bytes, is_dynamic_shared
from raceproof.ir.values import Allocation
from raceproof.smt.terms import ZERO, Term, constant, in_order, variable
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.questions import Questions

ARRAY_ALIGNMENT = 16  # of shared and local arrays, by default


class Extent(NamedTuple):
    """In bytes from the array's pointer. None: nothing says."""

    end: Term | None
    before: Term | None  # the pointer lies this far into its allocation
    host: HostBuffer


def extent_of(allocation: Allocation, questions: Questions) -> Extent:
    symbols, number = questions.protocol.symbols, questions.assumptions.number
    launch = symbols.launch
    host = launch.buffers.get(allocation.name, HostBuffer())
    stated = symbols.named.get(length_of(allocation.name).name)
    end = stated and stated * element_bytes(allocation)
    if allocation.size is not None:
        return Extent(constant(allocation.size), ZERO, host)
    if is_dynamic_shared(allocation):
        if launch.shared_bytes is not None:
            return Extent(constant(launch.shared_bytes), ZERO, host)
        return Extent(end if launch.shared_size is None else number(launch.shared_size), ZERO, host)
    if allocation.name not in launch.buffers:
        # With no length in sight, the pointer may well lead into the middle of something.
        return Extent(end, ZERO if end or not allocation.is_argument else None, host)
    return Extent(
        end if host.remaining is None else number(host.remaining),
        None if host.offset is None else number(host.offset),
        host,
    )


def shortest_extent(allocation: Allocation, extent: Extent, questions: Questions) -> Extent | None:
    """For a tensor of unchecked rank: its extent if it has only the dimensions that the host reads."""
    length, stated = length_of(allocation.name), questions.protocol.symbols.launch.assumed()
    bounds = (each.operands for each in stated if isinstance(each, Operation) and each.op == ">=")
    least = [bound for subject, bound in bounds if subject == length]
    if not extent.host.may_be_shortest or len(least) != 1:
        return None
    return extent._replace(end=questions.assumptions.number(least[0]) * element_bytes(allocation))


def placements(accesses: list[MemoryAccess], questions: Questions) -> dict[Term, Term]:
    """Each array's address as an aligned one, where the kernel computes with it, as in `(size_t) p % 16`."""
    used = {each for touch in accesses for each in touch.offset.variables | touch.reached.variables}
    found = {}
    for base in (each for each in in_order(used) if each.symbol.role == "address"):
        array = base.symbol.subject
        _, before, host = extent_of(array, questions)
        if array.is_argument:
            alignment = host.alignment if before is None else HostBuffer().alignment
        else:
            alignment = (
                array.alignment if array.space in ("global", "constant") else max(array.alignment, ARRAY_ALIGNMENT)
            )
        start = variable(replace(base.symbol, low=-(-base.low // alignment) * alignment, stride=alignment))
        found[base] = start + (before or ZERO)
    return found
