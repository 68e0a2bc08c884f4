"""What host code is known to hold at one point, and what it has let out of sight."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from raceproof.host import terms
from raceproof.host.program import HostProgram
from raceproof.host.provenance import Provenance
from raceproof.host.terms import Term

Cells = Mapping[int, Term]  # by byte offset; never changed in place, so that states can share them

# A cell that lasts until the next store, so that loads at one unknown offset find one value.
_VERSION = -(1 << 62)


@dataclass
class State:
    memory: dict[Term, Cells]  # by the base of a pointer; what is absent is unknown
    facts: tuple[Term, ...] = ()  # the outcome of each branch on the way here

    def given(self, fact: Term) -> "State | None":
        """A copy in which the fact holds, if it can."""
        fresh = tuple(part for part in terms.conjuncts(fact) if part is not terms.TRUE and part not in self.facts)
        if fact is terms.FALSE or any(terms.negation(part) in self.facts for part in fresh):
            return None
        return State(dict(self.memory), self.facts + fresh)


def _is_local(base: Term) -> bool:
    return base.op == "object" and base.value[1] is not None


class Memory:
    """A local variable is safe from unknown code and unknown pointers until its address escapes."""

    def __init__(self, program: HostProgram) -> None:
        self.program = program
        self.provenance = Provenance()
        self.escaped: dict[Term, None] = {}  # variables and functions, in order
        # Addresses that a variable may still hold after its cells were dropped. They escape if it is read.
        self._forgotten: dict[Term, dict[Term, None]] = defaultdict(dict)
        self._hidden: set[tuple[Term, Term]] = set()  # each such variable, with each local one that it may point to
        self._losses: list[int] = []  # sorted; the serial number of the youngest variable in each escape or such pair

    def progress(self, mark: Term) -> int:
        """Grows whenever code that follows the making of the mark might now go differently."""
        return bisect_left(self._losses, mark.value[1])

    def leak(self, values: Iterable[Term]) -> None:
        held = [value for value in values if value.holds_address]
        for term in terms.subterms(held, stop=lambda term: not term.holds_address) if held else ():
            if term.op == "object" and term not in self.escaped:
                self.escaped[term] = None
                if _is_local(term):
                    insort(self._losses, term.value[1])
                self.leak(self._forgotten.get(term, ()))

    def forget(self, base: Term, values: Iterable[Term]) -> None:
        held = dict.fromkeys(value for value in values if value.holds_address)
        if held and self._is_private(base):
            fresh = (each for each in held if each not in self._forgotten[base])
            for target in filter(_is_local, terms.subterms(fresh)):
                if (base, target) not in self._hidden:
                    self._hidden.add((base, target))
                    insort(self._losses, max(base.value[1], target.value[1]))
            self._forgotten[base].update(held)
        elif held:
            self.leak(held)

    def bounded(self, term: Term) -> Term:
        if term.depth <= terms.MAX_DEPTH:
            return term
        self.leak([term])
        return terms.symbol(term.bits)

    def _is_private(self, base: Term) -> bool:
        return _is_local(base) and base not in self.escaped

    def clobber(self, state: State, only_unnamed: bool = False) -> None:
        """Drops all that unknown code may write, or all that is known through pointers of unknown origin."""
        while exposed := [
            base for base in state.memory if (base.op != "object" if only_unnamed else not self._is_private(base))
        ]:
            for base in exposed:
                self.leak(state.memory.pop(base).values())

    def locate(self, pointer: Term) -> tuple[Term, int | None]:
        base, offset = terms.split_pointer(pointer)
        if base.op != "object":
            self.leak([base])
        return base, offset.signed if offset.is_constant else None

    def cells(self, state: State, base: Term) -> Cells:
        is_global = base.op == "object" and not _is_local(base)
        fixed = self.program.fixed_contents(base.value[0]) if is_global else None
        return state.memory.get(base, {}) if fixed is None else fixed

    def load(self, state: State, pointer: Term, size: int, name: str = "") -> Term:
        if pointer.op == "ite":
            arms = (self.load(state, arm, size, name) for arm in pointer.args[1:])
            return terms.choice(pointer.args[0], *arms)
        base, offset = self.locate(pointer)
        cells = self.cells(state, base)
        if offset is None:
            self.leak([*cells.values(), *self._forgotten.get(base, ())])
            self.leak([] if _is_local(base) else [base])
            if _VERSION not in cells:
                cells = state.memory[base] = {**cells, _VERSION: terms.symbol(8)}
            value = Term("of", size * 8, (terms.split_pointer(pointer)[1], cells[_VERSION]), "element")
            self.provenance.loaded(pointer, value, state.facts)
            return value
        if (exact := cells.get(offset)) is not None and exact.bits == size * 8:
            return exact
        covered = sum(
            max(0, min(start + cell.bits // 8, offset + size) - max(start, offset)) for start, cell in cells.items()
        )
        value = terms.bytes_of(cells, offset, size) if covered else terms.symbol(size * 8, name)
        if covered < size:
            self.leak(self._forgotten.get(base, ()) if _is_local(base) else [base])
            # The next load must find the same unknown.
            state.memory[base] = _overwritten(cells, offset, value)
            self.provenance.loaded(pointer, value, state.facts)
        return value

    def store(self, state: State, pointer: Term, value: Term) -> None:
        base, offset = self.locate(pointer)
        cells = state.memory.get(base, {})
        self.provenance.stored(pointer, value, state.facts)
        if not self._is_private(base):
            self.leak([value])
            self.clobber(state, only_unnamed=base.op == "object")
        if offset is None:
            self.forget(base, [value, *state.memory.pop(base, {}).values()])
        elif not cells and value.op != "concat":
            state.memory[base] = {offset: value}
        else:
            state.memory[base] = _overwritten({at: cells[at] for at in cells if at != _VERSION}, offset, value)

    def scramble(self, state: State, pointer: Term) -> None:
        """A write of unknown bytes, anywhere in what the pointer points into."""
        base, _ = self.locate(pointer)
        self.provenance.stored(pointer, terms.symbol(64), state.facts)
        self.leak([*state.memory.pop(base, {}).values(), *self._forgotten.get(base, ())])
        if not self._is_private(base):
            self.clobber(state, only_unnamed=base.op == "object")

    def merge(self, states: list[State]) -> State:
        merged = states[-1]
        for other in reversed(states[:-1]):
            merged = self._merge_two(other, merged)
        return merged

    def _merge_two(self, first: State, second: State) -> State:
        """No two paths have the same facts, so those of one tell which was taken."""
        pairs = enumerate(zip(first.facts, second.facts, strict=False))
        shared = next((index for index, (a, b) in pairs if a is not b), min(len(first.facts), len(second.facts)))
        own, other = (self.bounded(terms.all_of(state.facts[shared:])) for state in (first, second))
        is_split = all(state.facts[shared:] for state in (first, second))
        is_split = is_split and first.facts[shared] is terms.negation(second.facts[shared])
        took_first = first.facts[shared] if is_split else terms.symbol(1) if own.is_constant else own
        memory = {}
        for base in {**first.memory, **second.memory}:
            ours, theirs = first.memory.get(base, {}), second.memory.get(base, {})
            if ours is theirs:
                memory[base] = ours
                continue
            both = [offset for offset, cell in ours.items() if offset in theirs and theirs[offset].bits == cell.bits]
            self.forget(base, [cell for cells in (ours, theirs) for at, cell in cells.items() if at not in both])
            if both:
                memory[base] = {at: self.bounded(terms.choice(took_first, ours[at], theirs[at])) for at in both}
        either = terms.any_of([own, other])
        return State(memory, first.facts[:shared] + (() if either is terms.TRUE else terms.conjuncts(either)))


def _overwritten(cells: Cells, offset: int, value: Term) -> Cells:
    end = offset + value.bits // 8
    kept = {}
    for start, cell in cells.items():
        stop = start + cell.bits // 8
        if stop <= offset or end <= start:
            kept[start] = cell
            continue
        if start < offset:
            kept[start] = terms.bytes_of(cells, start, offset - start)
        if end < stop:
            kept[end] = terms.bytes_of(cells, end, stop - end)
    kept.update(terms.pieces(value, offset))
    return kept
