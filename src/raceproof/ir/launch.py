"""What is known about how a kernel is started, and the rules under which it is checked."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.expression import ArrayFact, Expression, Item, Name, conjuncts, measured_array, show, walk
from raceproof.core.source import Location
from raceproof.ir.buffers import HostBuffer, TensorMap, tensor_name
from raceproof.ir.instructions import Geometry
from raceproof.ir.kernel import Kernel
from raceproof.ir.refusals import Refusal

if TYPE_CHECKING:
    from numpy.typing import NDArray

AXES = "xyz"
DIMENSION_NAMES = tuple(f"{variable}.{axis}" for variable in ("blockDim", "gridDim") for axis in AXES)

Triple = tuple[int, int, int]
Sizes = tuple[int | None, int | None, int | None]  # None: left open
OPEN: Sizes = (None, None, None)


def rank_of(position: Triple, sizes: Triple) -> int:
    """A thread's number in its block, or a block's in the grid: x runs fastest."""
    return position[0] + sizes[0] * (position[1] + sizes[1] * position[2])


def coordinates(rank: int, sizes: Triple) -> Triple:
    return rank % sizes[0], rank // sizes[0] % sizes[1], rank // sizes[0] // sizes[1]


def spelled(position: Triple) -> str:
    """For messages: `3` in one dimension, `(3, 1)` in two, and `(3, 0, 1)` in three."""
    return str(position if position[2] else position[:2] if position[1] else position[0])


def as_word(text: str) -> str | None:
    """For `Launch.words`: an element type such as `float16`, or a string in quotes, which loses them."""
    found = re.fullmatch(r"""(bool|(?:u?int|b?float|complex)\d+\w*)|(["'])(.*)\2""", text)
    return found and (found[1] or found[3])


class Rules(NamedTuple):
    """Which pairs of threads count, which engines run, and for how long."""

    scope: Literal["block", "grid"] = "grid"
    warp_sync: bool = False
    engine: Literal["auto", "static", "dynamic"] = "auto"
    timeout: float = 30.0  # seconds for one kernel
    seed: int = 0  # for the contents that a run invents
    audit: bool = False  # compare every claim of a static proof with a few runs
    checks: tuple[Literal["races", "memory"], ...] = ("races", "memory")


class Switch(NamedTuple):
    """An argument that turns a part of a kernel on or off."""

    argument: str
    lines: frozenset[tuple[str, int]] | None  # of that part, each with its file; None if it holds a barrier

    def decides(self, places: Iterable[Location]) -> bool:
        return self.lines is None or any(each[:2] in self.lines for each in places)


@dataclass(frozen=True)
class Launch:
    """One way of starting a kernel. Whatever it does not fix is left open."""

    block: Sizes = OPEN
    grid: Sizes = OPEN
    shared_bytes: int | None = None
    arguments: Mapping[str, int | float] = field(default_factory=dict)
    arrays: Mapping[str, "Path | NDArray[Any]"] = field(default_factory=dict)  # contents for a run
    assumptions: tuple[Expression, ...] = ()  # sizes given as expressions are equations here
    host_variables: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # name: least and greatest value
    aliases: tuple[tuple[str, ...], ...] = ()  # groups of pointer arguments that are given one and the same address
    not_defaulted: frozenset[str] = frozenset()  # sizes such as "blockDim.y" that host code sets to an unknown value
    any_size: bool = False  # GPUVerify's files may fix blocks that are larger than CUDA allows
    origin: str | None = None  # "main.cu:40" for a launch in the source
    premises: tuple[str, ...] = ()  # assumptions in words, which results list and the engines do not read
    doubt: str | None = None  # why it may allow more than the program does, so that a race under it proves nothing
    computed: tuple[str, ...] = ()  # arrays of indices that the host fills in by steps which were not read
    examples: tuple["Launch", ...] = ()  # sizes and arguments that the source really passes, where this one is open
    # If relations were left out to spare the solver: each site that this launch stands for, with all of its own.
    unabridged: tuple["Launch", ...] = field(default=(), compare=False, repr=False)
    unfollowed: tuple[str, ...] = ()  # sizes and arguments that host code computes or tests by steps that are not said
    first_rounds: tuple["Launch", ...] = field(default=(), compare=False, repr=False)  # of loops that compute those
    behind_textures: tuple[str, ...] = ()  # pointers that the kernel writes through, and is also given a texture over
    cluster: Triple | None = None  # in blocks, if the launch's attributes set it
    # By the name of the argument that is the map or points to it, or of the `__constant__` or `__device__` variable.
    tensor_maps: Mapping[str, TensorMap] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)  # for Triton and Numba: element types, and string constants
    # The rest serves the memory check alone, which reads it after `with_sizes`.
    buffers: Mapping[str, HostBuffer] = field(default_factory=dict)  # by pointer argument: `x`, `p.data`
    shared_size: Expression | None = None  # in bytes, where `shared_bytes` is None because it is no constant
    size_variables: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # more host variables
    size_assumptions: tuple[Expression, ...] = ()  # which tie those to the arguments
    size_premises: tuple[str, ...] = ()
    is_guessed: bool = False  # the host may never pass these constants or this shared size, so no fault is certain
    unstated: tuple[str, ...] = ()  # arguments that the kernel tests, and that the host limits in a way not said here
    switches: tuple[Switch, ...] = ()  # likewise, where only a part of the kernel hangs on the test
    refusals: tuple[Refusal, ...] = ()  # of launches in the source that this one stands for

    def with_sizes(self) -> "Launch":
        """With all that the sizes of buffers rest on. Races do not depend on that, and it would slow their proofs."""
        return replace(
            self,
            assumptions=tuple(dict.fromkeys(self.assumptions + self.size_assumptions)),
            host_variables={**self.host_variables, **self.size_variables},
            premises=self.premises + self.size_premises,
            size_premises=(),
            size_variables={},
            size_assumptions=(),
        )

    def doubt_about(self, classes: Iterable[str]) -> str | None:
        """Why findings of these classes prove nothing. Only one of class CIDI depends on no array's contents."""
        if self.doubt or not self.computed or "CIDI" in classes:
            return self.doubt
        return f"the verdict depends on what the host code puts in {', '.join(self.computed)}"

    def size(self, name: str) -> int | None:
        return (*self.block, *self.grid)[DIMENSION_NAMES.index(name)]

    def assumed(self) -> list[Expression]:
        return [part for assumption in self.assumptions for part in conjuncts(assumption)]


def with_defaults(launch: Launch, kernel: Kernel) -> tuple[Launch, list[str]]:
    """Sets each `y` and `z` size that nothing speaks of to 1, or to one cluster, and says which."""
    spoken_of = set(launch.not_defaulted)
    spoken_of.update(part.name for whole in launch.assumptions for part in walk(whole) if isinstance(part, Name))
    for read in kernel.instructions():
        if isinstance(read, Geometry):
            spoken_of.add(f"{'gridDim' if read.variable in ('blockIdx', 'gridDim') else 'blockDim'}.{AXES[read.axis]}")
    defaulted = [
        name for name in DIMENSION_NAMES if name[-1] != "x" and launch.size(name) is None and name not in spoken_of
    ]
    least = _size_units(kernel)
    bx, by, bz, gx, gy, gz = (least[name] if name in defaulted else launch.size(name) for name in DIMENSION_NAMES)
    return replace(launch, block=(bx, by, bz), grid=(gx, gy, gz)), [f"{name} == {least[name]}" for name in defaulted]


def _size_units(kernel: Kernel) -> dict[str, int]:
    """What each size must be a multiple of: a grid is made of whole clusters."""
    return dict(zip(DIMENSION_NAMES, (1, 1, 1, *(kernel.cluster or (1, 1, 1))), strict=True))


def validate(launch: Launch, kernel: Kernel) -> None:
    """Raises InputError for a launch that CUDA forbids, or that names what the kernel does not have."""
    target = kernel.target
    for name, limit in zip(DIMENSION_NAMES, target.max_sizes, strict=True):
        size = launch.size(name)
        if size is not None and not 1 <= size <= (target.max_grid[0] if launch.any_size else limit):
            raise InputError(f"impossible launch: {name} is {size}, and must be from 1 to {limit}")
    for name, unit in _size_units(kernel).items():
        if (size := launch.size(name)) and size % unit:
            raise InputError(f"impossible launch: {name} is {size}, and {kernel.name} needs whole clusters of {unit}")
    threads = prod(size or 1 for size in launch.block)
    if threads > target.max_threads and not launch.any_size:
        raise InputError(f"impossible launch: a block of {threads} threads, and CUDA allows {target.max_threads}")
    if kernel.max_threads and threads > kernel.max_threads:
        raise InputError(
            f"impossible launch: a block of {threads} threads, and the __launch_bounds__ of {kernel.name}"
            f" allow {kernel.max_threads}"
        )
    if launch.shared_bytes is not None and not 0 <= launch.shared_bytes <= target.max_shared_bytes:
        raise InputError(
            f"impossible launch: {launch.shared_bytes} bytes of shared memory,"
            f" and CUDA allows 0 to {target.max_shared_bytes}"
        )
    for name, value in launch.arguments.items():
        _validate_argument(kernel, name, value)
    for name, word in launch.words.items():
        raise InputError(f"{kernel.name} has no tensor or tl.constexpr {name} that could be {word}")
    for name in launch.arrays:
        if name not in array_names(kernel):
            raise InputError(f"{name} is not a pointer argument of {kernel.name}, so it takes no array")
    for assumption in launch.assumptions:
        for part in walk(assumption):
            _validate_name(launch, kernel, part, assumption)


def array_names(kernel: Kernel) -> set[str]:
    """The arrays whose contents at the start of a launch can be given or spoken of."""
    arrays = [allocation for allocation in kernel.allocations if allocation.space in ("global", "constant")]
    # A mapped tensor gets its allocation only once the launch is bound.
    maps = [each.name.removesuffix(".opaque[0]") for each in kernel.parameters if each.name.endswith(".opaque[0]")]
    maps += [each.name for each in arrays if each.element and each.element.name.startswith("CUtensorMap")]
    return {*(each.name for each in arrays), *map(tensor_name, maps)}


def _validate_argument(kernel: Kernel, name: str, value: int | float) -> None:
    parameter = kernel.parameter(name)
    if parameter is None:
        raise InputError(f"{kernel.name} has no argument {name}; {_arguments_of(kernel)}")
    kind, bits = parameter.register.type
    if kind == "pointer" and value != 0:
        raise InputError(f"{name} is a pointer: give it a .npy file, or 0 for a null pointer")
    if kind == "int":
        low = -(1 << bits - 1) if parameter.signed and bits > 1 else 0
        if not isinstance(value, int) or not low <= value < low + (1 << bits):
            raise InputError(f"{name} takes an integer from {low} to {low + (1 << bits) - 1}, not {value}")


def _validate_name(launch: Launch, kernel: Kernel, part: Expression, whole: Expression) -> None:
    where = f"in the assumption '{show(whole)}'"
    measured = measured_array(part.name) if isinstance(part, Name) else None
    if array := part.array if isinstance(part, ArrayFact) and not part.is_about_contents else measured:
        if all(allocation.name != array for allocation in kernel.allocations):
            raise InputError(f"{where}, {array} is not an array of {kernel.name}; {_arguments_of(kernel)}")
        return
    if isinstance(part, Name) and part.name not in DIMENSION_NAMES and part.name not in launch.host_variables:
        parameter = kernel.parameter(part.name)
        if parameter is None and part.name not in array_names(kernel) and part.name != "warpSize":
            raise InputError(f"{where}, {kernel.name} has no argument {part.name}; {_arguments_of(kernel)}")
        if parameter and parameter.register.type.kind in ("float", "bfloat"):
            raise InputError(f"{where}, {part.name} is not an integer; fix it with --arg")
    if isinstance(part, Item | ArrayFact) and not kernel.parameter(show(part)):
        if part.array not in array_names(kernel):
            raise InputError(f"{where}, {part.array} is not an array of {kernel.name}; {_arguments_of(kernel)}")
        element = next((each.element for each in kernel.allocations if each.name == part.array), None)
        if element is None or [scalar.type.kind for scalar in element.fields] != ["int"]:
            raise InputError(f"{where}, {part.array} is not an array of integers")


def _arguments_of(kernel: Kernel) -> str:
    names = [parameter.name for parameter in kernel.parameters]
    return f"its arguments are {', '.join(names[:20])}" if names else "it has none"
