"""What a load returns.

    if (t == 0) size = n;  __syncthreads();  for (k = t; k < size; k += 64) ...

Until the first race, no other thread writes what this one reads within a phase. So a load sees the thread's own latest
store in that phase, or what the block stored before the last barrier, and memory that no earlier statement writes
still has its first contents. A kernel in which that fails has a race, and the accesses of a run's first race are found
from values that were right. Any acquire may bring in other threads' stores, so it forgets all that is known.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Allocation, Type
from raceproof.smt.arithmetic import Width, floor_divide
from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, equal, given, implies, negate, within
from raceproof.smt.rewriting import Substitution, define, in_domain
from raceproof.smt.terms import FALSE, TRUE, ZERO, Symbol, Term, apply, constant, variable
from raceproof.static.protocol.inference.words import Word, select, word
from raceproof.static.protocol.symbols import Symbols, value_width

_MAX_CANDIDATES = 20
_MAX_TABLE = 1024
EVERYWHERE = (-(1 << 70), 1 << 70)

Reader = Callable[[Term, Type], Word | None]


@dataclass(eq=False, frozen=True)
class PastWrite:
    """One step back in an allocation's history. With no `read`, the bytes in `span` are unknown."""

    earlier: "PastWrite | None"
    span: tuple[int, int]  # the first byte that it may cover, and the one after the last
    guard: Term = TRUE
    offset: Term = ZERO
    size: int = 0
    read: Reader | None = None  # takes an offset within it
    covers: Callable[[Term], Term] | None = None  # whether that offset was written, if not all are


class History(NamedTuple):
    latest: PastWrite | None = None
    settled: PastWrite | None = None  # as all threads of the block saw it at the last barrier
    own: tuple[PastWrite, ...] = ()  # the thread's stores since then
    mingled: Term = FALSE  # under this, other threads' stores may be ordered among those, whatever their place


class Memory:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._tables: dict[tuple[Allocation, Type], Symbol] = {}
        self.history: dict[Allocation, History] = {}
        self.changes: list[tuple[Allocation, tuple[int, int]]] = []

    def _of(self, allocation: Allocation) -> History:
        return self.history.get(allocation, History())

    def _push(self, allocation: Allocation, entry: PastWrite) -> None:
        history = self._of(allocation)
        own = () if allocation.space == "local" else (*history.own[-_MAX_CANDIDATES:], entry)
        self.history[allocation] = history._replace(latest=entry, own=own)
        self.changes.append((allocation, entry.span))

    def forget(self, allocation: Allocation, span: tuple[int, int] = EVERYWHERE) -> None:
        self._push(allocation, PastWrite(None if span == EVERYWHERE else self._of(allocation).latest, span))

    def see_other_threads(self) -> None:
        """After an acquire or a warp barrier, any store of another thread may have become visible."""
        for allocation in self._symbols.pointers.written:
            for each in [allocation] if allocation is not LOADED else [LOADED, *self._symbols.kernel.allocations]:
                if each.space != "local" and may_alias(each, allocation) and not each.immutable:
                    if each.space == "shared" and self._symbols.cluster_blocks > 1:
                        self.forget(each)  # the other blocks' stores keep to no barrier of this one
                    self.history[each] = self._of(each)._replace(latest=PastWrite(None, EVERYWHERE), mingled=TRUE)

    def end_phase(self, wanted: set[Allocation], guard: Term, entered: Term) -> None:
        """At a barrier the other threads' stores at earlier statements become visible.

        For the `wanted` shared arrays they are kept where the storing thread can be named. `guard` is the barrier's,
        and `entered` holds for a thread that is in the loops around it.
        """
        here = all_of(guard, entered)
        all_arrive = all(term.symbol.role != "thread" for term in here.variables)
        for allocation, history in list(self.history.items()):
            mingled = given(history.mingled, here) is not FALSE
            if not (history.own or mingled):
                continue
            # A lock or a named barrier can order two stores either way, or bring one in from a thread that has left.
            unambiguous = all_arrive and len(history.own) <= 1 if mingled else len(history.own) <= _MAX_CANDIDATES
            latest = history.settled
            if allocation.space == "shared" and allocation in wanted and unambiguous:
                for entry in history.own:
                    latest = replace(self._as_seen_by_all(entry, entered), earlier=latest)
            else:
                latest = PastWrite(None, EVERYWHERE)
            # Where the barrier is skipped, the phase goes on.
            still_mingled = all_of(history.mingled, negate(guard))
            if still_mingled is not FALSE:
                latest = PastWrite(latest, EVERYWHERE, still_mingled)
            self.history[allocation] = History(latest, latest, (), still_mingled)

    def _as_seen_by_all(self, entry: PastWrite, entered: Term) -> PastWrite:
        symbols, read, guard = self._symbols, entry.read, all_of(entry.guard, entered)
        if read is None:
            return entry

        def as_thread(rename: Substitution, value: Word | None) -> Word | None:
            return value and word(rename(value.term), value.low, value.high)

        if only := symbols.only_thread(guard):
            pinned, exists = only

            def read_pinned(gap: Term, kind: Type) -> Word | None:
                start = ZERO if kind.size == entry.size else gap
                return as_thread(pinned, read(start, kind)) if start.is_constant else None

            is_made = all_of(exists, pinned(guard))
            return PastWrite(None, entry.span, is_made, pinned(entry.offset), entry.size, read_pinned)
        # Thread t writes element t, or one lane of warp w writes element w.
        rank, tests = symbols.rank, conjuncts(guard)
        lane = next((each for each in (0, WARP_SIZE - 1) if equal(symbols.lane, each) in tests), None)
        unit = rank if lane is None else symbols.warp
        start = entry.offset - unit * entry.size
        if rank is not symbols.thread[0] or unit.is_constant or rank in start.variables:
            return PastWrite(None, entry.span)

        def writer(gap: Term) -> Term:
            element = floor_divide(gap, entry.size)
            return element if lane is None else element * WARP_SIZE + lane

        def read_row(gap: Term, kind: Type) -> Word | None:
            value = read(constant(0), kind) if kind.size == entry.size else None
            return as_thread(Substitution({rank: writer(gap)}), value)

        def written(gap: Term) -> Term:
            return all_of(in_domain(rank, writer(gap)), Substitution({rank: writer(gap)})(guard))

        return PastWrite(None, entry.span, TRUE, start, entry.size * (unit.high + 1), read_row, written)

    def write(self, allocation: Allocation, guard: Term, offset: Term, size: int, read: Reader) -> None:
        span = (offset.low, offset.high + size)
        self._push(allocation, PastWrite(self._of(allocation).latest, span, guard, offset, size, read))

    def store(self, allocation: Allocation, guard: Term, offset: Term, stored: Type, value: Word) -> None:
        def read(start: Term, loaded: Type) -> Word | None:
            if loaded.size == stored.size:
                return value
            bits = value.read(Width(stored.bits, False), of_index=False).term
            return word(floor_divide(bits, 1 << 8 * start.low)) if start.is_constant else None

        self.write(allocation, guard, offset, stored.size, read)

    def reader(self, allocation: Allocation, start: Term, known: Term) -> Reader:
        """Reads the allocation as it is now, from `start` on."""
        entry = self._of(allocation).latest
        return lambda offset, loaded: self._search(allocation, entry, start + offset, loaded, known, lambda _: None)

    def load(
        self,
        allocation: Allocation,
        offset: Term,
        loaded: Type,
        known: Term,
        unknown: Callable[[PastWrite | None], Word],
    ) -> Word:
        """`unknown` gives a value for what the bytes held after a step; None stands for the latest."""
        return self._search(allocation, self._of(allocation).latest, offset, loaded, known, unknown) or unknown(None)

    def from_every_thread(
        self, allocation: Allocation, store: PastWrite, offset: Term, loaded: Type, known: Term, unknown: Word
    ) -> Word:
        """What one store of all the block's threads has left."""
        seen = self._as_seen_by_all(replace(store, earlier=None), TRUE)
        return self._search(allocation, seen, offset, loaded, known, lambda _: unknown) or unknown

    def _search(
        self,
        allocation: Allocation,
        entry: PastWrite | None,
        offset: Term,
        loaded: Type,
        known: Term,
        unknown: Callable[[PastWrite | None], Word | None],
    ) -> Word | None:
        candidates: list[tuple[Term, Word | None]] = []
        while entry and len(candidates) < _MAX_CANDIDATES:
            if offset.low < entry.span[1] and entry.span[0] < offset.high + loaded.size:
                gap = offset - entry.offset
                overlaps = within(gap, 1 - loaded.size, entry.size - 1) if entry.read else TRUE
                hit = given(all_of(entry.guard, overlaps), known)
                if hit is not FALSE:
                    if entry.read is None:
                        break
                    whole = gap.stride % loaded.size == 0 and entry.size % loaded.size == 0
                    value = entry.read(gap, loaded) if whole else None
                    hit = all_of(hit, entry.covers(gap)) if value and entry.covers else hit
                    candidates.append((hit, value))
                    known = all_of(known, negate(hit))
                    if hit is TRUE or known is FALSE:
                        break
            entry = entry.earlier
        if known is FALSE and candidates:
            result = candidates.pop()[1] or unknown(None)
        else:
            result = self._beneath(allocation, entry, offset, loaded) or unknown(
                entry if entry and not entry.read else None
            )
        for hit, value in reversed(candidates):
            value = value or unknown(None)
            result = select(hit, value, result) if value and result else None
        return result

    def _beneath(self, allocation: Allocation, entry: PastWrite | None, offset: Term, loaded: Type) -> Word | None:
        """The first contents, if the history has run out."""
        if entry:
            return None
        if allocation.immutable and allocation.initial is not None:
            return self._from_table(allocation, allocation.initial, offset, loaded)
        if allocation.space in ("global", "constant"):
            return word(self._symbols.contents(allocation, offset, loaded))
        return None

    def _from_table(self, allocation: Allocation, data: bytes, offset: Term, loaded: Type) -> Word | None:
        width, size = value_width(allocation, loaded), loaded.size

        def entry(start: int) -> int:
            return width.wrapped(int.from_bytes(data[start : start + size], "little"))

        if offset.is_constant:
            return word(constant(entry(offset.low))) if 0 <= offset.low <= len(data) - size else None
        if offset.stride % size or len(data) < size:
            return None
        if (allocation, loaded) not in self._tables:
            rows = {start: entry(start) for start in range(0, len(data) - size + 1, size)}
            listed = loaded.kind == "int" and len(rows) <= _MAX_TABLE
            symbol = Symbol(
                f"{allocation.name}[]", "defined" if listed else "opaque", min(rows.values()), max(rows.values())
            )
            if listed:
                place = variable(Symbol("offset", "auxiliary", 0, max(*rows, size), size))
                define(symbol, [place], partial(_is_listed, rows, place))
            self._tables[allocation, loaded] = symbol
        return word(apply(self._tables[allocation, loaded], [offset]))


def _is_listed(rows: dict[int, int], offset: Term, value: Term) -> Term:
    listed = any_of(*(all_of(equal(offset, start), equal(value, entry)) for start, entry in rows.items()))
    return implies(at_most(offset, max(rows)), listed)
