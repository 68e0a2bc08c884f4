"""What a run leaves in globals that joins no two pointers yet, and lets another entry point come to share a buffer.

    current = &out;                 // any function may now store a pointer in `out` without naming it
    link<<<1, 1>>>(managed);        // the kernel may have put any pointer into `managed->out`
    std::swap(in, out);             // `out` now holds the buffer of any copy of `in` that a caller took before

Each only adds origins, so it can cost a proof and never give one.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from raceproof.host.joins import Joins
from raceproof.host.memory import HostMemory
from raceproof.host.origins import ANY_OFFSET, ANYWHERE, START, Offsets, Origin, is_definite
from raceproof.host.states import HostState


class GlobalCells(NamedTuple):
    """A pointer in or behind a global is named by the origin that it has when a run starts."""

    on_device: set[Origin]  # pointers to memory that a kernel was given
    moves: set[tuple[Origin, Origin]]  # the second may have been given the buffer of the first

    def note(self, state: HostState, given: Collection[Origin]) -> None:
        """`given` has the buffers that were plainly passed to kernels."""
        self.on_device.update(each for each in given if _is_global_pointer(each) and not each.path[1:])
        for region, cells in state.memory.items():
            holders = (each for each, at in region.origins.items() if each.kind == "global" and at == START)
            for holder in filter(is_definite, holders):
                for offset, cell in cells.items():
                    name = holder.field(Offsets(offset))
                    held = [origin for origin, at in cell.origins.items() if at != ANY_OFFSET]
                    self.on_device.update(name for each in held if each in given and not holder.path)
                    if _is_global_pointer(name):
                        self.moves.update((each, name) for each in held if each != name and _is_global_pointer(each))

    def exchanged(self, variables: Collection[str]) -> tuple[tuple[Origin, ...], ...]:
        """The pointers in these variables, in groups between which no buffer moves."""
        groups: list[set[Origin]] = []
        for move in self.moves:
            met = [group for group in groups if not group.isdisjoint(move)]
            groups = [*(group for group in groups if group not in met), set(move).union(*met)]
        used = (tuple(sorted(each for each in group if each.name in variables)) for group in groups)
        return tuple(sorted(group for group in used if group[1:]))

    def joins_by_kernels(self, memory: HostMemory) -> Joins:
        """Only those that matter to the run which had this memory, as most buffers hold nothing but numbers."""
        written = self.on_device & memory.pointers_read_in
        return {(ANYWHERE, name.beyond()): ANY_OFFSET for name in sorted(written)}


def _is_global_pointer(origin: Origin) -> bool:
    return origin.kind == "global" and bool(origin.path) and is_definite(origin)


def kept_addresses(memory: HostMemory, state: HostState) -> Joins:
    """A global whose address outlives the run may be given any pointer, and a function any arguments."""
    program, kept = memory.program, list(_kept_globals(memory, state))
    memory.expose(each for each in kept if each.name in program.reaching)
    variables = (each for each in kept if program.variables.may_hold_pointers(str(each.name)))
    return {(ANYWHERE, each.beyond()): ANY_OFFSET for each in variables}


def _kept_globals(memory: HostMemory, state: HostState) -> Iterator[Origin]:
    """A call that was not followed leaves addresses at any offset, and has joined all that it could reach."""
    for region, cells in state.memory.items():
        holders = [each for each in region.origins if each.kind != "variable"]
        for cell in cells.values() if memory.is_exposed(holders) else ():
            for origin, at in cell.origins.items():
                if origin.kind == "global" and not origin.is_foreign and origin not in holders and at != ANY_OFFSET:
                    yield origin
