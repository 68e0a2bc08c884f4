"""Widens a loop: finds one state that covers the start of every round.

    for (int s = 1; s < n; s *= 2) { k<<<...>>>(p, q, s); swap(p, q); row += 64; }

A round is run from a guess at that state, and the guess is weakened until the round ends within it. It is then right
for every round, by induction. Here `s` becomes an unknown power of two, `row` stays in its buffer at an unknown
multiple of 256 bytes, and `p` and `q` are each in one of two buffers, and never both in the same one.
"""

from dataclasses import dataclass
from itertools import combinations
from math import gcd

from raceproof.host import build, terms, walks
from raceproof.host.aliasing import buffers_of, possible_distance, sharing_condition
from raceproof.host.counters import counter_facts, cycle_facts
from raceproof.host.memory import HostMemory
from raceproof.host.origins import REPLACED, Origins, union
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm, Unknown

CellName = tuple[HostTerm, int]  # a region and an offset


@dataclass(frozen=True)
class _Advancing:
    """A pointer that stays in its buffer. Those with one pace move by the same amount in each round."""

    step: int
    pace: int


@dataclass(frozen=True)
class _Varying:
    origins: Origins
    keeps_buffer: bool = False  # unless code out of sight gives it a new one
    may_be_null: bool = False


class Widening:
    def __init__(self, memory: HostMemory, entry: HostState, likely: list[CellName]) -> None:
        """The likely cells are taken to vary from the start, which may save a pass."""
        self._memory = memory
        self._entry = entry
        self.changes: dict[CellName, _Advancing | _Varying | None] = {}  # None: a round forgets the cell
        self._values: dict[CellName, HostTerm] = {}  # of those cells, at the start of a round
        self._advances: dict[_Advancing, HostTerm] = {}
        self._numbers: dict[CellName, int] = {}
        self._apart: set[tuple[int, int]] = set()  # pairs of those numbers
        self._met: set[tuple[int, int]] = set()  # the pairs that a round, or the entry, may put in one buffer
        self._facts: list[HostTerm] = []
        self._serial = terms.next_serial()
        self._read: set[CellName] = set()
        for name in likely:
            self._set(name, _Varying(self._first(name).origins))

    def _first(self, name: CellName) -> HostTerm:
        return self._entry.memory[name[0]][name[1]]

    def start(self) -> HostState:
        state = HostState(dict(self._entry.memory), self._entry.facts + tuple(self._facts))
        for region in dict.fromkeys(region for region, _ in self.changes):
            cells = state.memory[region].items()
            kept = ((at, cell) for at, cell in cells if self.changes.get((region, at), True))
            state.memory[region] = {at: self._values.get((region, at), cell) for at, cell in kept}
        return state

    def absorb(self, end: HostState, wants_facts: bool) -> bool:
        """Weakens the guess to cover the end of a round. Says whether it had to."""
        memory, entry = self._memory, self._entry
        if not self._read and self._read_ahead(end):
            return True
        ends: dict[CellName, HostTerm | None] = {}
        for region in {**entry.memory, **end.memory}:
            first, last = entry.memory.get(region, {}), end.memory.get(region, {})
            for offset, cell in last.items() if first is not last else ():
                known = first.get(offset)
                if not known or known.bits != cell.bits or not self.changes.get((region, offset), True):
                    memory.forget(region, offset, cell)
            for offset, cell in first.items() if first is not last else ():
                following = last.get(offset)
                if following is not cell or (region, offset) in self.changes:
                    ends[region, offset] = following if following and following.bits == cell.bits else None
        ends |= {name: self._first(name) for name in self.changes if name not in ends}
        steps = {
            name: (self._first(name), self._values[name], new)
            for name, new in ends.items()
            if new and name in self._values
        }
        facts = [fact for step in steps.values() for fact in counter_facts(*step, end.facts)] if wants_facts else []
        for _, current, new in steps.values():
            if current.op == "symbol" and new.args[:1] == (current,) and new.args[-1].is_constant:
                current.value.step = (new.op.removesuffix(".nsw"), new.args[-1].signed)
        facts += cycle_facts(list(steps.values())) if wants_facts else []
        before = (dict(self.changes), set(self._apart), self._facts)
        self._keep_apart(ends)
        paces: dict[object, int] = {}
        for name, change in [(name, self._change(name, following, paces)) for name, following in ends.items()]:
            self._set(name, change)
        self._assume_apart()
        self._facts = facts
        return before != (self.changes, self._apart, self._facts)

    def note_operands(self, end: HostState, test: HostTerm) -> None:
        """A sum or a flag that the loop leaves comes from the values that it tests and uses, so it may guard them."""
        tested = walks.leaves(test)
        counters = [self._first(name) for name, value in self._values.items() if value in tested]
        for (region, offset), value in self._values.items():
            if value.op == "symbol" and not value.origins and value not in tested:
                last = end.memory.get(region, {}).get(offset, value)
                used = filter(walks.is_leaf, walks.subterms([test, last, *counters]))
                value.value.operands = tuple(each for each in used if not each.is_lost)

    def _read_ahead(self, end: HostState) -> bool:
        """Reads, before the loop, the pointers that a round was the first to touch, so that they can be carried."""
        memory, entry = self._memory, self._entry
        fresh = [
            (region, offset)
            for region, cells in end.memory.items()
            if region.op in ("symbol", "object")
            and region.value.serial < self._serial
            and memory.is_exposed(region.origins)
            for offset, cell in cells.items()
            if cell.is_pointer and offset not in entry.memory.get(region, ())
            if not memory.is_as_found(region, offset, cell)
        ]
        self._read.update(fresh)
        for region, offset in fresh:
            memory.load(entry, build.moved(region, terms.constant(64, offset)), 8, "", True)
        return bool(fresh)

    def _change(
        self, name: CellName, following: HostTerm | None, paces: dict[object, int]
    ) -> _Advancing | _Varying | None:
        first = self._first(name)
        known = self.changes.get(name, _Advancing(0, 0))
        if known is None or following is None:
            self._memory.forget(*name, first)
            return None
        (base, offset), (new_base, new_offset) = map(terms.split_pointer, (self._values.get(name, first), following))
        if isinstance(known, _Advancing) and base is new_base and first.origins and first.bits == 64:
            advance = build.difference(new_offset, offset)
            pace = paces.setdefault((known.pace, name in self.changes, frozenset(advance.items())), len(paces))
            return _Advancing(gcd(known.step, *advance.values()), pace)
        origins = union(known.origins if isinstance(known, _Varying) else first.origins, following.origins)
        buffers = (
            {buffer for each in (first, following) for _, buffer in buffers_of(each)} if REPLACED in origins else ()
        )
        keeps_buffer = len(buffers) == 1 and (isinstance(known, _Advancing) or known.keeps_buffer)
        may_be_null = any(map(terms.may_be_null, (first, self._values.get(name, first), following)))
        return _Varying(origins, keeps_buffer and bool(first.origins), may_be_null and bool(origins))

    def _set(self, name: CellName, change: _Advancing | _Varying | None) -> None:
        if name in self.changes and self.changes[name] == change:
            return
        self.changes[name], first = change, self._first(name)
        if change is None:
            self._values.pop(name, None)
        elif isinstance(change, _Advancing):
            rounds = self._advances.setdefault(change, terms.lost(64, "advance"))
            self._values[name] = build.moved(first, build.binary("mul.nsw", rounds, terms.constant(64, change.step)))
        else:
            former = buffers_of(first)[0][1] if change.keeps_buffer else None
            carried = self._numbers.setdefault(name, len(self._numbers)), self._apart
            label = name[0].value.name if name[0].op == "object" else ""
            is_pointer = first.is_pointer or (
                first is terms.ZERO and any(o.kind == "allocation" for o in change.origins)
            )
            unknown = Unknown(label, change.origins, True, is_pointer, former, carried=carried)
            unknown.is_computed, unknown.start = True, first
            unknown.may_be_null = change.may_be_null
            self._values[name] = terms.symbol(first.bits, unknown)

    def _pairs(self) -> list[tuple[tuple[int, int], CellName, CellName]]:
        pointers = [name for name in self._numbers if name in self._values and self._values[name].origins]
        return [((self._numbers[one], self._numbers[two]), one, two) for one, two in combinations(pointers, 2)]

    def _keep_apart(self, ends: dict[CellName, HostTerm | None]) -> None:
        for pair, one, two in self._pairs():
            first, second = ends[one], ends[two]
            if pair in self._apart and not (first and second and sharing_condition(first, second) is terms.FALSE):
                self._met.add(pair)

    def _assume_apart(self) -> None:
        """Two pointers that enter the loop apart are taken to stay so, until a round shows otherwise."""
        self._apart -= self._met
        for pair, one, two in self._pairs():
            is_new = pair not in self._apart and pair not in self._met
            if is_new and possible_distance(self._values[one], self._values[two]):
                is_apart = sharing_condition(self._first(one), self._first(two)) is terms.FALSE
                (self._apart if is_apart else self._met).add(pair)
