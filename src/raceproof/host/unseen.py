"""What code that is not followed may do to the host's memory.

    rearrange(&in, &out);       // afterwards each may be in the other's buffer, or in a new one
    log_progress();             // may change any global, and any variable whose address it can have

A call that is not followed may store anything that it can reach in anything that it can reach. A function with no body
may also change all memory that is exposed to it. There it is taken to move a pointer or give it a new buffer, but not
to join two that it was not handed together: the contract counts pointers as separate unless code in sight may have
derived them from one allocation. Nor is it taken to store a pointer by way of a parameter that it declares `const`.
"""

import re
from collections.abc import Container, Iterable
from functools import lru_cache, reduce
from itertools import combinations

from raceproof.host import build, terms
from raceproof.host.aliasing import buffers_of, may_share_buffer, usable_origins
from raceproof.host.memory import UNBOUNDED, HostMemory
from raceproof.host.origins import (
    ANY_OFFSET,
    ANYWHERE,
    NOWHERE,
    REPLACED,
    START,
    Offsets,
    Origin,
    Origins,
    at_any_offset,
    shifted,
    union,
)
from raceproof.host.states import HostState, locate
from raceproof.host.terms import HostTerm, Unknown

MAX_FORMER_BUFFERS = 6

_ONE_NUMBER = re.compile(r"global (i8|i16|i32|float|double) ")


class UnseenEffects:
    def __init__(self, memory: HostMemory) -> None:
        self.memory = memory
        self._written_later: dict[tuple[HostTerm, int], None] = {}  # by asynchronous copies: where, and how many bytes
        self._lent: set[Origin] = set()
        self._has_launched = False

    def reachable(self, state: HostState, start: Iterable[Origin]) -> list[Origin]:
        """These origins, and those of all that may be found by following pointers from them."""
        memory = self.memory
        found = dict.fromkeys(start)
        pending, opened = list(found), set[int]()
        while pending:
            held = memory.pointers_in(state, pending, opened)
            held += [each.beyond() for each in pending if self._may_hold_more(state, each)]
            pending = [each for each in dict.fromkeys(held) if each not in found]
            found.update(dict.fromkeys(pending))
            pending = [each for each in pending if not _is_covered(each, found)]
        return [each for each in found if not _is_covered(each, found)]

    def _may_hold_more(self, state: HostState, origin: Origin) -> bool:
        """Whether other code may have put pointers there. It has not in a pointer variable whose value is known."""
        memory = self.memory
        if origin.last == ANY_OFFSET or not memory.is_exposed([origin]) or memory.program.variables.is_constant(origin):
            return False
        definition = (
            memory.program.globals[str(origin.name)] if origin.kind == "global" and not origin.is_foreign else ""
        )
        if _ONE_NUMBER.search(definition):
            return False
        if "ptr null" in definition:
            cell = state.memory.get(memory.program.variables.address_of(str(origin.name)), {}).get(0)
            return cell is not terms.ZERO
        return True

    def hand_over(
        self,
        state: HostState,
        given: Iterable[Origin],
        only_read: Iterable[Origin] = (),
        made: Origin | None = None,
        inspected: Iterable[Origin] = (),
    ) -> Origins:
        """Lets a call rearrange all that it can reach, and gives the origins of any pointer that it may produce.

        `only_read` are globals that it reads. `made` stands for the buffers that it allocates and may share out.
        It takes pointers from all that is reached only from `inspected`, and stores none there.
        """
        memory, given = self.memory, list(given)
        unchanged = set(only_read).difference(given)
        reached = self.reachable(state, [*given, *only_read])
        kept = (each for each in reached if each not in unchanged and not memory.program.variables.is_text(each))
        pool = at_any_offset([*kept, *filter(None, [made])])
        writable = at_any_offset(each for each in pool if not memory.program.variables.is_constant(each))
        pool = union(pool, at_any_offset(self.reachable(state, inspected)))
        memory.expose(pool)
        if writable:
            memory.pointer_writes, memory.epoch = memory.pointer_writes + 1, memory.epoch + 1
            memory.rearranged.update(each[:2] for each in writable)
            for region, _ in memory.regions_at(state, writable):
                for offset, cell in state.memory.pop(region).items():
                    memory.forget(region, offset, cell)
            memory.remember(writable, 8, pool, may_repeat=True)
        return pool

    def change_aliases(self, state: HostState, written: Origins) -> None:
        """A call that writes through a pointer from out of sight may change any number whose address is out there."""
        memory = self.memory
        for region in list(state.memory) if any(each.is_foreign for each in written) else ():
            if any(map(self._may_be_pointed_to, region.origins)):
                memory.forget_numbers(state, region)

    def _may_be_pointed_to(self, origin: Origin) -> bool:
        if origin.is_foreign:
            return origin.kind != "input"  # the parameters of an entry point count as separate
        if origin.kind == "global":
            return self.memory.program.variables.is_pointed_to(str(origin.name))
        return origin in self.memory.exposed

    def clobber(self, state: HostState) -> None:
        """Lets a function with no body change all the memory that is exposed."""
        memory, done = self.memory, set[HostTerm]()
        memory.epoch += 1
        copies = self._possible_copies(state)
        while exposed := [each for each in state.memory if each not in done and memory.is_exposed(each.origins)]:
            done.update(exposed)
            for region in exposed:
                kept = {}
                for offset, cell in state.memory.pop(region).items():
                    memory.expose(cell.origins)
                    if cell.bits == 64 and cell.origins and not memory.is_as_found(region, offset, cell):
                        kept[offset] = self._replaced(state, region, offset, cell, copies.get((region, offset), {}))
                    else:
                        memory.forget(region, offset, cell, {REPLACED: START} if cell.origins else NOWHERE)
                if kept:
                    state.memory[region] = kept
        for group in memory.exchanged:
            self._exchange(state, group)

    def _exchange(self, state: HostState, group: Iterable[Origin]) -> None:
        """A callback may have swapped pointers in globals. Each may hold any of their buffers, and no two the same."""
        memory = self.memory
        places = [self._place_of(state, each) for each in group]
        before = [memory.load(state, place, 8, "", True) for place in places]
        origins = reduce(union, (each.origins for each in before), NOWHERE)
        pairs = list(combinations(range(len(places)), 2))
        is_distinct = not any(may_share_buffer(before[i], before[j]) for i, j in pairs)
        apart = set(pairs if is_distinct else ())
        for number, place in enumerate(places):
            region, offset = locate(place)
            cell = terms.symbol(64, Unknown("", origins, True, True, carried=(number, apart)))
            state.memory[region] = {**state.memory.get(region, {}), offset: cell}

    def _place_of(self, state: HostState, pointer: Origin) -> HostTerm:
        """The cell in or behind a global that a pointer is named after."""
        first, *rest = (terms.constant(64, step.start) for step in pointer.path)
        place = build.moved(self.memory.program.variables.address_of(str(pointer.name)), first)
        for step in rest:
            place = build.moved(self.memory.load(state, place, 8, "", True), step)
        return place

    def _possible_copies(self, state: HostState) -> dict[tuple[HostTerm, int], Origins]:
        """A function with no body may call back into this file, whose other entry points may join what is in globals.

        After a callback that may do `out = in`, `out` may be in the buffer of any copy of `in` that was taken before.
        """
        memory = self.memory
        joins: dict[tuple[HostTerm, int], Origins] = {}
        members: dict[Origin, Origins] = {}
        for region, cells in state.memory.items():
            if region.op == "object" and memory.is_exposed(region.origins):
                earlier = list(memory.contents(HostState({}), region.origins))
                for offset, cell in cells.items() if earlier else ():
                    held = (each.origins for each in earlier if Offsets(offset).overlaps(8, each.at, each.size))
                    common = {origin: at for each in held for origin, at in each.items() if origin.kind == "joined"}
                    joins[region, offset] = common
                    members |= {each: union(members.get(each, NOWHERE), at_any_offset(cell.origins)) for each in common}
        return {place: reduce(union, map(members.__getitem__, common), common) for place, common in joins.items()}

    def _replaced(self, state: HostState, region: HostTerm, offset: int, cell: HostTerm, joined: Origins) -> HostTerm:
        memory, at = self.memory, Offsets(offset)
        origins = union(cell.origins, {REPLACED: START})
        buffers = [buffer for _, buffer in buffers_of(cell)]
        if not all(buffer.origins for buffer in buffers):
            joined = union(joined, memory.first_contents(shifted(region.origins, at)))
        former = buffers[0] if len(set(buffers)) == 1 else cell
        is_traced = not joined and len(buffers) <= MAX_FORMER_BUFFERS
        unknown = Unknown("", union(origins, joined), True, cell.is_pointer, former if is_traced else None)
        return terms.symbol(64, unknown)

    def write(
        self,
        state: HostState,
        target: HostTerm,
        size: int = UNBOUNDED,
        origins: Origins = NOWHERE,
        on_host: bool = True,
    ) -> None:
        """A write of unknown bytes, among which may be pointers with these origins."""
        memory = self.memory
        region, start = locate(target)
        if origins or size <= 8:
            memory.write_around(state, target, size, origins)
            memory.remember(target.origins, size, origins, may_repeat=True)
        else:
            # Numbers that overwrite a pointer leave no pointer that a kernel could use.
            for other, at in memory.regions_at(state, target.origins):
                memory.forget_numbers(state, other, start if other is region else -UNBOUNDED if at.step else -at.start)
        if on_host and size > 8:  # the fields of an input that were not read yet are no inputs any more
            inputs = {each: at for each, at in target.origins.items() if each.kind == "input"}
            memory.remember(inputs, size, NOWHERE, may_repeat=False)
        if on_host:
            memory.write_through_unknown_aliases(state, region, terms.ZERO)

    def copy(self, state: HostState, target: HostTerm, source: HostTerm, size: int, on_host: bool = True) -> None:
        memory, read = self.memory, shifted(source.origins, START if size <= 8 else ANY_OFFSET)
        held = (each.origins for each in memory.contents(state, read) if START.overlaps(size, each.at, each.size))
        origins = reduce(union, held, memory.first_contents(read)) if size >= 8 else NOWHERE
        self.write(state, target, size, origins, on_host)

    def write_later(self, target: HostTerm, size: int) -> None:
        self.memory.growth += not self._written_later
        self._written_later[target, size] = None

    def give_to_device(self, state: HostState, values: list[HostTerm]) -> list[Origin]:
        """Gives all that the kernel can reach. That is no variable of the host, unless it gets that one's address."""
        memory = self.memory
        named = {origin for each in values for origin in usable_origins(each)}
        start = [origin for each in values if each.bits >= 64 for origin in each.origins]
        reached = self.reachable(state, [*filter(named.__contains__, start), *memory.program.variables.device_pointers])
        for origin in reached:
            if origin not in memory.on_device and (origin.is_buffer or origin in named) and origin != ANYWHERE:
                memory.on_device[origin] = None
                memory.growth += origin[:2] in memory.roots_read
        memory.expose(origin for origin in start if origin.kind == "global")
        memory.growth += not self._has_launched and memory.program.shares_memory
        self._has_launched = True
        self.wait_for_device(state)
        return reached

    def lend_to_device(self, state: HostState, handed: list[Origin]) -> None:
        """A library may write the buffers that these lead to whenever it runs."""
        for origin in self.reachable(state, handed):
            if origin.kind == "allocation" and origin not in self._lent:
                self._lent.add(origin)
                self.write_later(terms.lost(64, "", {origin: ANY_OFFSET}, True), UNBOUNDED)

    def synchronise(self, state: HostState) -> None:
        """A kernel may also have reached managed or pinned memory by a pointer that another entry point left for it."""
        self.wait_for_device(state)
        for region in list(state.memory) if self._has_launched and self.memory.program.shares_memory else ():
            if any(origin.path or origin.last for origin in region.origins):
                self.memory.forget_numbers(state, region)

    def wait_for_device(self, state: HostState) -> None:
        """Forgets what kernels and asynchronous copies may have written by now."""
        memory = self.memory
        for region in list(state.memory):
            if any(origin in memory.on_device or origin.kind == "device" for origin in region.origins):
                for offset, cell in state.memory.pop(region).items():
                    memory.forget(region, offset, cell)
        for target, size in self._written_later:
            self.write(state, target, size, on_host=False)


def _is_covered(origin: Origin, others: Container[Origin]) -> bool:
    """Whether another origin stands for all that this one does."""
    return bool(origin.path) and any(map(others.__contains__, _wider(origin)))


@lru_cache(maxsize=4096)
def _wider(origin: Origin) -> list[Origin]:
    return [Origin(origin.kind, origin.name, origin.path[:length], ANY_OFFSET) for length in range(len(origin.path))]
