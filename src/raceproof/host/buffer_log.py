"""Notes, as host code runs, how large each device buffer is and whether anything may have written it.

    cudaMalloc(&a, 4 * n);  cudaMalloc(&b, 4 * n);  cudaMemset(b, 0, 4 * n);
    k<<<...>>>(a, b);       // both have 4 * n bytes; nothing has written `a`, and `b` is all zeros

What a buffer holds is a cell of the state, so branches and loops treat it as they treat a variable. Any call, launch or
store that can reach the buffer takes that cell away, and a buffer with no cell may hold anything.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, get_args

from raceproof.core.source import Location
from raceproof.host import terms, walks
from raceproof.host.aliasing import may_share_buffer
from raceproof.host.memory import HostMemory
from raceproof.host.origins import ANYWHERE, Origin
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm
from raceproof.ir.buffers import BufferContents

DEVICE_BUFFER = "device buffer"  # the name of an allocation that is aligned as `cudaMalloc` aligns
DEVICE_ALIGNMENT = 256

_CONTENTS: tuple[BufferContents, ...] = get_args(BufferContents)


class Allocated(NamedTuple):
    """The buffers that one call of an allocator gives."""

    latest: HostTerm
    size: HostTerm | None  # of each of them
    location: Location | None
    cell: int  # where the state says what the latest one holds


class PassedTensor(NamedTuple):
    """A tensor whose `data_ptr` was taken. See `tensors` for its lists of sizes and strides."""

    pointer: HostTerm
    shape: HostTerm
    strides: HostTerm
    item_size: HostTerm


class KnownBuffers(NamedTuple):
    """What the log says of the pointers of one launch."""

    allocations: Mapping[Origin, Allocated] = {}
    tensors: tuple[PassedTensor, ...] = ()


class BufferLog:
    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self._region = terms.new_object("contents", Origin("variable", "contents"))
        self._allocations: dict[Origin, Allocated] = {}
        self._freed: dict[HostTerm, list[tuple[HostTerm, ...]]] = {}  # each with the facts of the paths that free it
        self._resets: list[tuple[set[HostTerm], int]] = []  # of the device: the facts of the path, and when
        self.textures: dict[HostTerm, HostTerm] = {}  # the memory behind each texture object
        # By the pointer's base, each with the facts of the path on which it was taken.
        self._tensors: dict[HostTerm, dict[tuple[PassedTensor, tuple[HostTerm, ...]], None]] = {}

    def allocated(self, buffer: HostTerm, location: Location | None, repeats: bool) -> None:
        """A call that repeats, in a loop that is not unrolled, may ask for another size each time."""
        origin, size = buffer.value.origin, buffer.value.size
        earlier = self._allocations.get(origin)
        if (earlier and earlier.size is not size) or (repeats and size and not size.is_constant):
            size = None
        cell = earlier.cell if earlier else len(self._allocations)
        self._allocations[origin] = Allocated(buffer, size, location, cell)

    def freed(self, state: HostState, pointer: HostTerm, name: str = DEVICE_BUFFER) -> None:
        """A pointer that is a choice, or was lost, frees each allocation of that name which it may be."""
        self._freed.setdefault(pointer, []).append(state.facts)
        for origin in pointer.origins if pointer.op != "object" else ():
            own = self._allocations.get(origin)
            if own and own.latest.value.name == name and may_share_buffer(pointer, own.latest):
                self._freed.setdefault(own.latest, []).append(state.facts)

    def reset(self, state: HostState) -> None:
        self._resets.append((set(state.facts), terms.next_serial()))

    def _is_freed(self, state: HostState, buffer: HostTerm) -> bool:
        """On some path that may lead here."""
        # Macros that check for errors reset the device on their way out, so only a reset on this very path counts.
        resets = (facts for facts, serial in self._resets if serial > buffer.value.serial)
        if buffer.value.name == DEVICE_BUFFER and any(facts.issubset(state.facts) for facts in resets):
            return True
        if buffer not in self._freed:
            return False
        from raceproof.host.feasibility import feasibility  # the solver is slow to import

        return any(feasibility(facts, state.facts) != "impossible" for facts in self._freed[buffer])

    def took_pointer(self, state: HostState, tensor: PassedTensor) -> None:
        self._tensors.setdefault(terms.split_pointer(tensor.pointer)[0], {})[tensor, state.facts] = None

    def fill(self, state: HostState, buffer: HostTerm, contents: BufferContents) -> None:
        """Says what the whole of a buffer now holds."""
        self.touch(state, buffer.origins)
        if contents != "any" and (own := self._own(buffer)):
            value = terms.constant(8, _CONTENTS.index(contents))
            state.memory[self._region] = {**state.memory.get(self._region, {}), own.cell: value}

    def touch(self, state: HostState, origins: Iterable[Origin]) -> None:
        for origin in origins if self._region in state.memory else ():
            cells, own = state.memory[self._region], self._allocations.get(origin)
            if origin == ANYWHERE:
                state.memory[self._region] = {}
            elif own and own.cell in cells:
                state.memory[self._region] = {at: cell for at, cell in cells.items() if at != own.cell}

    def forget_zeros(self, state: HostState) -> None:
        """A kernel may reach any buffer, through a pointer that the host left on the device."""
        if cells := state.memory.get(self._region):
            unwritten = terms.constant(8, _CONTENTS.index("unwritten"))
            state.memory[self._region] = {at: cell for at, cell in cells.items() if cell is unwritten}

    def contents(self, state: HostState, pointer: HostTerm) -> BufferContents:
        base = terms.split_pointer(pointer)[0]
        own = self._own(base)
        cell = own and state.memory.get(self._region, {}).get(own.cell)
        return (
            _CONTENTS[int(cell.value)]
            if cell and cell.is_constant and not self._memory.is_exposed(base.origins)
            else "any"
        )

    def _own(self, buffer: HostTerm) -> Allocated | None:
        own = self._allocations.get(buffer.value.origin) if buffer.op == "object" else None
        return own if own and own.latest is buffer else None

    def known(self, state: HostState, values: list[HostTerm]) -> KnownBuffers:
        if self._memory.program.reshapes_tensors:
            return KnownBuffers()
        origins = (origin for each in values for origin in each.origins)
        tensors: list[PassedTensor] = []
        pointers = [each for each in values if each.origins] if self._tensors else []
        for base in walks.subterms(pointers, stop=lambda term: term.op not in ("ite", "offset")):
            taken = self._tensors.get(base, {})
            # Each branch of a dispatch on types takes the same pointer, with its own size of an element.
            on_the_way = [tensor for tensor, facts in taken if state.facts[: len(facts)] == facts]
            tensors += on_the_way or [tensor for tensor, _ in taken]
        allocations = {origin: self._allocations[origin] for origin in origins if origin in self._allocations}
        allocations = {origin: own for origin, own in allocations.items() if not self._is_freed(state, own.latest)}
        return KnownBuffers(allocations, tuple(dict.fromkeys(tensors)))
