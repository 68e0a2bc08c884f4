"""A launch as host code makes it, and the calls of CUDA that make one."""

from collections.abc import Mapping
from typing import NamedTuple

from raceproof.host import terms
from raceproof.host.memory import Cells, Memory, State
from raceproof.host.terms import Term

MAX_ARGUMENTS = 256

Place = tuple[str, int]


class Configuration(NamedTuple):
    kernel: Term
    sizes: tuple[Term, ...]  # of the block, then of the grid
    shared_bytes: Term
    arguments: tuple[Cells, ...]  # the bytes of each, as far as they are known


class Site(NamedTuple):
    configuration: Configuration
    facts: tuple[Term, ...]
    places: tuple[Place, ...]  # of the launch, then of the calls that lead to it
    readings: tuple[Mapping[Term, Term], ...] = ()  # what else its pointers may be; see `Provenance`
    indirect: frozenset[Term] = frozenset()  # those for which that takes two guesses


def read_configuration(memory: Memory, state: State, function: str, arguments: list[Term]) -> Configuration | None:
    """None if the function launches nothing."""

    def field(record: Term, offset: int, size: int) -> Term:
        return memory.load(state, terms.moved(record, terms.constant(64, offset)), size)

    match function.removesuffix("_ptsz"), arguments:
        case "cudaLaunchKernel" | "cudaLaunchCooperativeKernel", [kernel, grid_xy, grid_z, xy, z, array, shared, _]:
            grid, block = {0: grid_xy, 8: grid_z}, {0: xy, 8: z}
        case "cuLaunchKernel" | "cuLaunchCooperativeKernel", [kernel, gx, gy, gz, bx, by, bz, shared, _, array, *_]:
            grid, block = {0: gx, 4: gy, 8: gz}, {0: bx, 4: by, 8: bz}
        case "cudaLaunchKernelExC", [record, kernel, array]:
            grid, block, shared = {0: field(record, 0, 12)}, {0: field(record, 12, 12)}, field(record, 24, 8)
        case "cudaGraphAddKernelNode" | "cudaGraphKernelNodeSetParams" | "cudaGraphExecKernelNodeSetParams", [
            *_,
            record,
        ]:
            kernel, shared, array = field(record, 0, 8), field(record, 32, 4), field(record, 40, 8)
            grid, block = {0: field(record, 8, 12)}, {0: field(record, 20, 12)}
        case _:
            return None
    sizes = tuple(terms.scalar(terms.bytes_of(cells, offset, 4)) for cells in (block, grid) for offset in (0, 4, 8))
    return Configuration(kernel, sizes, terms.scalar(shared), _arguments(memory, state, array))


def _arguments(memory: Memory, state: State, array: Term) -> tuple[Cells, ...]:
    base, start = memory.locate(array)
    pointers = memory.cells(state, base)
    found: list[Cells] = []
    while start is not None and len(found) < MAX_ARGUMENTS and (pointer := pointers.get(start + 8 * len(found))):
        holder, offset = memory.locate(pointer)
        cells = memory.cells(state, holder)
        found.append({} if offset is None else {at - offset: cell for at, cell in cells.items()})
    return tuple(found)
