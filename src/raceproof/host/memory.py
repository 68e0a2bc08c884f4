"""The host's memory: the cells whose values are known at one point, and what all other cells may hold.

    s.p = a;  t->p = b;  k<<<...>>>(s.p);       // s.p is `a`, unless t may point to s: then it is `a` or `b`

A state keeps cells in regions. A region is named by the part of an address that is no constant, so `gpu[i].in` and
`gpu[i].out` are two cells of one region. Two regions may be the same memory if their origins meet.

No cell is ever simply dropped. What it held goes into `_forgotten`, which only grows, and a load from a cell that is
not known gets the origins of everything that may be there: forgotten values, cells of regions that may be the same
memory, and, if other code could have filled it, a buffer of its own.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice
from typing import NamedTuple

from raceproof.host import build, layouts, terms
from raceproof.host.origins import (
    ALL_JOINED,
    ANYWHERE,
    FOREIGN_KINDS,
    NOWHERE,
    START,
    Offsets,
    Origin,
    Origins,
    at_any_offset,
    distance,
    is_definite,
    shifted,
    union,
)
from raceproof.host.program import HostProgram
from raceproof.host.states import Cells, HostState, gaps, locate, overwritten, set_cells, size_of
from raceproof.host.terms import ArraySlot, HostTerm, Unknown

MAX_TARGETS = 8  # of a pointer that is a choice, for them to be read and written one by one
MAX_CHOSEN_CELLS = 16  # that a load at an unknown index chooses among
UNBOUNDED = 1 << 48  # the size of an access that may run to the end of its object

_VECTOR_END = "__end_"  # this field of a `std::vector` points into the buffer of the one before it
_EXPOSED_KINDS = FOREIGN_KINDS | {"global", "device"}

Root = tuple[str, Hashable]  # an origin's kind and name


class Content(NamedTuple):
    """Something that memory may hold, near a given pointer."""

    at: Offsets  # from that pointer
    size: int
    origins: Origins
    may_repeat: bool = False  # one buffer may be in several of these cells
    value: HostTerm | None = None  # if it is a known cell


class HostMemory:
    def __init__(self, program: HostProgram) -> None:
        self.program = program
        self.exposed: dict[Origin, None] = {}  # variables, allocations and functions that code out of sight may hold
        self.on_device: dict[Origin, None] = {}  # memory that kernels were given
        self.private: set[Origin] = set()  # objects whose numbers are no inputs, as their class's own code sets them
        self.all_inputs_joined = False
        self.roots_read: set[Root] = set()  # those of the memory in which a cell that is not known was read
        self.pointers_read_in: set[Origin] = set()  # memory behind globals, from which an unknown pointer was loaded
        self.exchanged: Sequence[
            Sequence[Origin]
        ] = ()  # groups of global pointers, within which a callback may move buffers
        self.work = 0  # the origins that were compared, which count toward the limit on steps
        self.growth = 0  # counts the changes after which code that was already run might go differently
        self.pointer_writes = 0  # counts the writes that may join two pointers
        self.filled_from: dict[Origin, HostTerm] = {}  # see `Unknown`
        self.last_stores: dict[Origin, int] = {}  # that count when code in sight last stored a pointer in each
        self.rearranged: set[Root] = set()  # those of the pointers through which any code may have stored one
        self.epoch = 0  # changes whenever a pointer in memory may
        self.loop_start = 0  # the serial number at which the present round of the innermost widened loop began
        self._forgotten: dict[Root, dict[tuple[Origin, Offsets, int], Origins]] = defaultdict(dict)
        self._repeating: set[tuple[Origin, Offsets, int]] = set()
        self._placed: dict[
            HostTerm, tuple[HostTerm, int]
        ] = {}  # the first cell from which each allocation was forgotten
        self._read_from: dict[HostTerm, tuple[HostTerm, int]] = {}  # the cell that each unknown was first found in
        self._former_numbers: dict[tuple[Origin, int], HostTerm] = {}  # so that a test of the cell counts as a guard
        self._holding_nulls: set[Origin] = set()  # memory from which a pointer that may be null was forgotten
        self._indirect: set[Origin] = set()  # objects for which a state may have more than one region
        self._inputs: dict[tuple[HostTerm, int, int, bool], HostTerm] = {}
        self._arrays: dict[tuple[HostTerm, int], int] = {}

    def is_exposed(self, origins: Iterable[Origin]) -> bool:
        return any(each.path or each.kind in _EXPOSED_KINDS or each.last or each in self.exposed for each in origins)

    def is_as_found(self, region: HostTerm, offset: int, cell: HostTerm) -> bool:
        """Whether a cell is known only because it was read, so that it says nothing new of what memory holds."""
        return self._read_from.get(cell) == (region, offset)

    def expose(self, origins: Iterable[Origin]) -> None:
        for origin in origins:
            if origin not in self.exposed and not origin.is_foreign:
                self.exposed[origin] = None
                self.growth += 1
                for held in list(self._forgotten.get(origin[:2], {}).values()):
                    self.expose(held)
                self.expose(self.program.variables.named_by_initialiser(origin))

    def cells(self, state: HostState, region: HostTerm) -> Cells:
        is_global = region.op == "object" and not region.value.serial
        fixed = self.program.variables.fixed_contents(region.value.name) if is_global else None
        return state.memory.get(region, {}) if fixed is None else fixed

    def forget(self, region: HostTerm, offset: int, cell: HostTerm, added: Origins = NOWHERE) -> None:
        """To be called for each cell that leaves a state while its memory lives on."""
        origins = union(NOWHERE if self.is_as_found(region, offset, cell) else cell.origins, added)
        self.epoch += bool(cell.origins)
        if terms.may_be_null(cell) or (cell.is_constant and cell.bits > 64):
            self.note_nulls(region.origins)
        if not origins and region.op == "object":
            if not (cell.is_constant or cell.is_lost):
                self._former_numbers[region.value.origin, offset] = cell
            return
        base = terms.split_pointer(cell)[0]
        base = (base.op == "symbol" and base.value.former) or base
        # Each round of a loop makes its own allocation, so storing it once gives no buffer two slots.
        is_new = base.op == "object" and base.value.serial > self.loop_start
        is_once = is_new and self._placed.setdefault(base, (region, offset)) == (region, offset)
        may_repeat = not (is_once or self.is_as_found(region, offset, cell))
        self.remember(shifted(region.origins, Offsets(offset)), size_of(cell), origins, may_repeat)

    def note_nulls(self, holders: Origins) -> None:
        fresh = holders.keys() - self._holding_nulls
        self.growth += any(each[:2] in self.roots_read for each in fresh)
        self._holding_nulls |= fresh

    def remember(self, where: Origins, size: int, origins: Origins, may_repeat: bool) -> None:
        """Records that the cells there may hold pointers with these origins, even where no state knows it."""
        self.work += len(where) + len(origins) // 8
        unions: dict[int, tuple[Origins, Origins]] = {}  # so that cells which shared a set still do
        for holder, at in where.items():
            entries, key = self._forgotten[holder[:2]], (holder, at, size)
            known = entries.get(key)
            if known is not None and id(known) not in unions:
                unions[id(known)] = known, union(known, origins)
            entries[key] = origins if known is None else unions[id(known)][1]
            repeats = may_repeat and bool(origins) and (at.step > 0 or size > 8) and key not in self._repeating
            self._repeating.update([key] * repeats)
            self.growth += (repeats or entries[key] is not known) and holder[:2] in self.roots_read
        if origins and self.is_exposed(where):
            self.expose(origins)

    def regions_at(self, state: HostState, pointer: Origins) -> Iterator[tuple[HostTerm, Offsets]]:
        """The regions that a pointer may be in, each with where it starts, as seen from the pointer."""
        kinds = {origin[:2] for origin in pointer}
        self.work += len(state.memory) // 4 + len(pointer)
        for region in list(state.memory):
            if (region.op != "object" or region.value.origin[:2] in kinds) and (
                at := distance(pointer, region.origins)
            ):
                yield region, at

    def contents(self, state: HostState, pointer: Origins, but: HostTerm | None = None) -> Iterator[Content]:
        """All that was put into the memory that a pointer may be in, except into the known cells of one region."""
        for origin, offsets in pointer.items():
            self.roots_read.add(origin[:2])
            self.work += 1 + len(self._forgotten.get(origin[:2], ()))
            for key, held in self._forgotten.get(origin[:2], {}).items():
                if key[0].meets(origin):
                    yield Content(key[1].plus(offsets, -1), key[2], held, key in self._repeating)
            if named := self.program.variables.named_by_initialiser(origin):
                yield Content(Offsets(0, 1), 8, named, True)
        if but and but.op == "object" and but.value.origin not in self._indirect:
            return
        for region, start in self.regions_at(state, pointer):
            if not (region is but or (but and but.op == region.op == "object")):
                for offset, cell in state.memory[region].items():
                    origins = NOWHERE if self.is_as_found(region, offset, cell) else cell.origins
                    yield Content(start.plus(Offsets(offset)), size_of(cell), origins, False, cell)

    def pointers_in(self, state: HostState, holders: list[Origin], opened: set[int]) -> list[Origin]:
        """The origins of all that was put anywhere in some memory. Many cells share one set, which is opened once."""
        sets = [self.program.variables.named_by_initialiser(origin) for origin in holders]
        by_root: dict[Root, list[Origin]] = defaultdict(list)
        for origin in holders:
            by_root[origin[:2]].append(origin)
        self.roots_read.update(by_root)
        for root, origins in by_root.items():
            is_met = dict.fromkeys(origins, True)
            vague = [each for each in origins if not is_definite(each)]
            for (holder, _, size), held in self._forgotten.get(root, {}).items():
                if size >= 8 and held and id(held) not in opened:
                    if holder not in is_met:
                        is_met[holder] = any(map(holder.meets, vague if is_definite(holder) else origins))
                    if is_met[holder]:
                        opened.add(id(held))
                        sets.append(held)
        for region, _ in self.regions_at(state, at_any_offset(holders)):
            sets += [cell.origins for cell in state.memory[region].values() if cell.bits >= 64]
        found = [origin for each in sets for origin in each]
        self.work += len(found) // 8
        return found

    def first_contents(self, pointer: Origins) -> Origins:
        """What the cell at a pointer may hold without any code that was read having put it there."""
        found: Origins = NOWHERE
        for origin, offsets in pointer.items():
            if origin.kind == "device" or origin in self.on_device:
                found = union(found, {ANYWHERE: START})
            elif self.is_exposed([origin]) and not self.program.variables.is_constant(origin):
                found = union(found, {origin.field(offsets): START})
                if self.all_inputs_joined and origin.kind == "global":
                    found = union(found, {ALL_JOINED: Offsets(0, 1)})
        return found

    def load(
        self, state: HostState, pointer: HostTerm, size: int, name: str = "", is_pointer: bool | None = None
    ) -> HostTerm:
        """`is_pointer` is None for bytes that are copied, whatever they are."""
        region, offset = locate(pointer)
        cells = self.cells(state, region)
        if (exact := cells.get(offset)) is not None and exact.bits == size * 8:
            return exact
        base = terms.split_pointer(region)[0]
        if base.op == "ite" and (targets := build.alternatives(pointer, MAX_TARGETS)):
            return _chosen([(case, self.load(state, each, size, name, is_pointer)) for case, each in targets])
        found = {}
        for start, stop in gaps(cells, offset, offset + size):
            if size == 8 == stop - start and region is not base and (picked := self._pick(state, pointer, is_pointer)):
                return picked
            found[start] = self.unknown(state, region, start, stop - start, name, is_pointer)
            if not found[start].is_lost:
                # Once a cell is forgotten it is lost, so an input that is read twice is read on two paths.
                found[start] = self._inputs.setdefault((region, start, stop, bool(is_pointer)), found[start])
            elif region is not base and stop - start == size and not found[start].holds_address:
                found[start] = self._from_table(state, pointer, found[start])
            self._read_from[found[start]] = (region, start)
        if found:
            # The next load must find the same unknown.
            cells = state.memory[region] = {**cells, **found}
        return layouts.bytes_of(cells, offset, size)

    def _from_table(self, state: HostState, pointer: HostTerm, other: HostTerm) -> HostTerm:
        """`sizes[i]` in a short array of numbers is `i == 0 ? 64 : i == 1 ? 256 : other`."""
        base, offset = terms.split_pointer(pointer)
        offsets, cells = terms.offsets_of(offset), self.cells(state, base).items()
        entries = (each for each in cells if not each[1].origins and each[1].bits == other.bits)
        table = dict(
            islice((each for each in entries if offsets.overlaps(1, Offsets(each[0]), 1)), MAX_CHOSEN_CELLS + 1)
        )
        other.value.is_computed = bool(table) or (base.op == "object" and not other.value.filled_from)
        cases = [(build.compare("eq", offset, terms.constant(64, at)), cell) for at, cell in sorted(table.items())]
        return other if other.origins or len(table) > MAX_CHOSEN_CELLS else _chosen([*cases, (terms.TRUE, other)])

    def _pick(self, state: HostState, pointer: HostTerm, is_pointer: bool | None) -> HostTerm | None:
        """`buffers[i]` in a short array of known pointers is `i == 0 ? a : i == 1 ? b : anything else in it`."""
        base, offset = terms.split_pointer(pointer)
        offsets = terms.offsets_of(offset)
        cells = {
            at: cell
            for at, cell in self.cells(state, base).items()
            if offsets.overlaps(8, Offsets(at), size_of(cell)) and cell.origins
        }
        fits = all(cell.bits == 64 and offsets.overlaps(1, Offsets(at), 1) for at, cell in cells.items())
        if not fits or not 0 < len(cells) <= MAX_CHOSEN_CELLS:
            return None
        region, start = locate(pointer)
        others = HostState({each: held for each, held in state.memory.items() if each is not base})
        rest = self.unknown(others, region, start, 8, "", is_pointer)
        if self.cells(state, base) is not state.memory.get(base):
            rest = terms.lost(64, is_pointer=True)  # all that a constant table holds is among the choices
        cases = [(build.compare("eq", offset, terms.constant(64, at)), cell) for at, cell in sorted(cells.items())]
        picked = _chosen([*cases, (terms.TRUE, rest)])
        state.memory[region] = {**state.memory.get(region, {}), start: picked}
        self._read_from[picked] = (region, start)
        return picked

    def unknown(
        self, state: HostState, region: HostTerm, offset: int, size: int, name: str, is_pointer: bool | None
    ) -> HostTerm:
        if region.op != "object":
            self._indirect.update(region.origins)
        wanted = Offsets(offset)
        near = [each for each in self.contents(state, region.origins, region) if wanted.overlaps(size, *each[:2])]
        is_input = not near and not region.is_lost and all(origin.is_foreign for origin in region.origins)
        known = [each.value for each in near if each.value]  # the cells that it may be
        is_input = is_input and (is_pointer or self.private.isdisjoint(region.origins))
        source = next(filter(None, map(self.filled_from.get, region.origins)), None)
        is_number = is_pointer is False and not self.program.has_integer_pointers
        if size not in (1, 8) or (is_number and size == 8):
            # A pointer may be copied a piece at a time.
            cut = (origin for each in known if size < 8 and each.is_pointer for origin in each.origins)
            former = filter(None, (self._former_numbers.get((origin, offset)) for origin in region.origins))
            same = (*former, *(each for each in known if not (each.is_constant or each.is_lost)))
            number = Unknown(name, at_any_offset(cut), not is_input, operands=same, filled_from=source)
            number.is_enumerated = name in self.program.enumerated
            return terms.symbol(size * 8, number)
        first = self.first_contents(shifted(region.origins, wanted)) if size == 8 else NOWHERE
        if size == 8 and name == _VECTOR_END:
            first = union(first, at_any_offset(self.first_contents(shifted(region.origins, Offsets(offset - 8)))))
        if size == 8:
            self.pointers_read_in.update(each for each in region.origins if each.kind == "global" and each.path)
        held = [each.origins for each in near if each.origins]
        self.work += sum(map(len, held)) // 8
        is_unique = len(held) <= MAX_CHOSEN_CELLS * 4 and not any(each.may_repeat for each in near)
        is_unique = is_unique and not any(distance(*pair) for pair in combinations([first, *held], 2))
        origins = reduce(union, {id(each): each for each in held}.values(), first)
        is_unique = is_unique and not any(origin.kind in ("joined", "anywhere") for origin in origins)
        base, varying = terms.split_pointer(region)
        array = self._arrays.setdefault((base, self.epoch), terms.next_serial())
        slot = ArraySlot(array, build.binary("add.nsw", varying, terms.constant(64, offset)), is_unique)
        unknown = Unknown(name, origins, not is_input, bool(is_pointer), slot=slot, filled_from=source)
        unknown.may_be_null = not self._holding_nulls.isdisjoint(region.origins) or any(map(terms.may_be_null, known))
        unknown.is_enumerated = name in self.program.enumerated
        return terms.symbol(size * 8, unknown)

    def store(self, state: HostState, pointer: HostTerm, value: HostTerm) -> None:
        region, offset = locate(pointer)
        if region.op != "object" or region.value.origin in self._indirect or self.is_exposed(region.origins):
            if terms.split_pointer(region)[0].op == "ite" and (targets := build.alternatives(pointer, MAX_TARGETS)):
                for case, each in targets:
                    old = self.load(state, each, size_of(value))
                    self.store(state, each, terms.bounded(build.choice(case, value, old)))
                return
            if self.is_as_found(region, offset, value):
                del self._read_from[value]
            self._indirect.update(region.origins if region.op != "object" else ())
            self.write_around(state, pointer, size_of(value), value.origins, region)
            self.write_through_unknown_aliases(state, region, value)
            self.last_stores |= dict.fromkeys(region.origins if value.origins else (), self.pointer_writes)
        cells = state.memory.get(region)
        if not cells and value.op != "concat":
            state.memory[region] = {offset: value}
        else:
            state.memory[region] = overwritten(cells or {}, offset, value)

    def write_around(
        self, state: HostState, pointer: HostTerm, size: int, origins: Origins, but: HostTerm | None = None
    ) -> None:
        """Lets each known cell that a write may reach, outside one region, hold what it did or what is written."""
        self.pointer_writes += bool(origins)
        self.rearranged.update(each[:2] for each in (pointer.origins if origins else ()))
        self.epoch += size >= 8 or bool(origins)
        for region, start in self.regions_at(state, pointer.origins):
            if region is but or (but and but.op == region.op == "object"):
                continue
            kept = {}
            for offset, cell in state.memory[region].items():
                if not START.overlaps(size, start.plus(Offsets(offset)), size_of(cell)):
                    kept[offset] = cell
                elif cell.bits == 64 and cell.origins and not self.is_as_found(region, offset, cell):
                    either = Unknown("", union(cell.origins, origins), True, cell.is_pointer)
                    either.may_be_null = not origins or terms.may_be_null(cell)
                    kept[offset] = terms.symbol(64, either)
                else:
                    self.forget(region, offset, cell)
            set_cells(state, region, kept)

    def write_through_unknown_aliases(self, state: HostState, written: HostTerm, value: HostTerm) -> None:
        """A pointer that came from code out of sight may point to any memory whose address that code can have.

        Numbers there are lost. Pointers are kept, since inputs count as separate, except in a variable that was handed
        out, when the pointer written through is one that was handed back, and in an input that is relinked:
        `last->next->previous = last->previous` may change the head of its list.
        """
        is_foreign = any(origin.is_foreign for origin in written.origins)
        if not is_foreign and not self.is_exposed(written.origins):
            return
        was_returned = value.origins and any(origin.kind == "unseen" for origin in written.origins)
        linked = {each[:2] for each in written.origins if each.path} & {each[:2] for each in value.origins if each.path}
        for region in list(state.memory):
            if region is not written and any(each[:2] in linked for each in region.origins):
                self.write_around(state, region, UNBOUNDED, value.origins)
                self.remember(region.origins, UNBOUNDED, value.origins, True)
            if region.op == "object" and was_returned and region.value.origin in self.exposed:
                self.write_around(state, region, UNBOUNDED, value.origins)
                self.remember(region.origins, UNBOUNDED, value.origins, True)
            is_reached = self.is_exposed(region.origins) if is_foreign else any(o.is_foreign for o in region.origins)
            if is_reached and terms.split_pointer(region)[0] is not terms.split_pointer(written)[0]:
                self.forget_numbers(state, region)

    def forget_numbers(self, state: HostState, region: HostTerm, start: int = -UNBOUNDED) -> None:
        kept = {}
        for offset, cell in state.memory.get(region, {}).items():
            if cell.is_pointer or offset + size_of(cell) <= start:
                kept[offset] = cell
            else:
                self.forget(region, offset, cell)
        set_cells(state, region, kept)


def _chosen(cases: list[tuple[HostTerm, HostTerm]]) -> HostTerm:
    """The value of the first case that holds. One always does."""
    return reduce(lambda rest, case: build.choice(case[0], case[1], rest), reversed(cases[:-1]), cases[-1][1])
