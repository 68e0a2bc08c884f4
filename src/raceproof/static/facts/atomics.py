"""What can be known of the values in locations that threads update atomically: first values and counts.

    if (atomicAdd(&done, 1) == gridDim.x - 1) ...

If every writer of `done` is known, it starts at 0, and at most `gridDim.x` threads add 1, then whoever reads
`gridDim.x - 1` is the last. Each answer is None unless all writers of the location are accounted for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, reduce
from math import gcd
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import Allocation, Type
from raceproof.smt.arithmetic import Width, modulo, wrap
from raceproof.smt.booleans import all_of, any_of, at_most, equal, less, negate
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE, ONE, TRUE, ZERO, Term, constant, constant_part, multiply, subterms
from raceproof.static.pairs import Pair, Side
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.questions import Questions
from raceproof.static.thread_points import ThreadPoint, instantiated


def atomicity_of(event: Event) -> Atomicity:
    return event.instruction.effects().atomicity or Atomicity(Scope.THREAD, "relaxed")


def operation(touch: MemoryAccess) -> str:
    return touch.instruction.op if isinstance(touch.instruction, ins.Update) else "store"


def observes(read: MemoryAccess) -> bool:
    """Whether a later fence acquires what it read."""
    return not (isinstance(read.instruction, ins.Update) and read.instruction.blind)


def acquires_if(read: Event) -> Term:
    """What must hold besides for an acquiring atomic or fence to acquire."""
    if not (
        isinstance(read, MemoryAccess)
        and isinstance(read.instruction, ins.Update)
        and read.instruction.relaxed_on_failure
    ):
        return TRUE
    assert read.loaded and read.expected
    return Atomics.equal_words(read.loaded, read.expected, read.size.low)


def same_word(one: ThreadPoint, other: ThreadPoint) -> Term:
    assert isinstance(one.event, MemoryAccess) and isinstance(other.event, MemoryAccess)
    return all_of(
        equal(one.value(one.event.offset), other.value(other.event.offset)),
        *(equal(one.side(index), other.side(index)) for index in one.event.copy_of),
    )


class ArrivalCounter(NamedTuple):
    """A location to which at most `most` threads add 1, once each."""

    arrival: MemoryAccess
    most: Term


class Atomics:
    """The questions about atomics that several facts and ordering rules share."""

    def __init__(self, questions: Questions) -> None:
        self.protocol = protocol = questions.protocol
        self.questions = questions
        self.reads = [
            touch
            for touch in protocol.accesses
            if touch.atomicity and touch.certain and touch.loaded and touch.loaded.op == "apply"
        ]
        self.thread = Pair(protocol.symbols, Scope.THREAD)
        self._counters = cache(self._counter)
        self._record_size = cache(self._find_record_size)
        self.checking: set[Allocation] = set()  # facts about these are being derived, so they cannot be used yet

    @contextmanager
    def deriving(self, *allocations: Allocation) -> Iterator[None]:
        added = set(allocations) - self.checking
        self.checking |= added
        try:
            yield
        finally:
            self.checking -= added

    def _find_record_size(self, allocation: Allocation) -> int:
        """The stride by which all accesses to it vary, or 0 if none varies."""
        offsets = (each.offset for each in self.protocol.accesses if each.allocation is allocation)
        return gcd(*((offset - constant_part(offset)).stride for offset in offsets))

    def field(self, touch: MemoryAccess) -> tuple[Allocation, int]:
        """Tells the members of a struct apart, such as a queue's head and tail, or a lock and what it guards."""
        record, start = self._record_size(touch.allocation), constant_part(touch.offset)
        return touch.allocation, start % record if record else start

    def _is_elsewhere(self, touch: MemoryAccess, read: MemoryAccess) -> bool:
        if touch.allocation is not read.allocation:
            return not may_alias(touch.allocation, read.allocation)
        record, gap = self._record_size(read.allocation), self.field(touch)[1] - self.field(read)[1]
        ahead, behind = (gap % record, -gap % record) if record else (gap, -gap)
        sides = (ahead >= read.size.high, behind >= touch.size.high)
        return all(sides) if record else any(sides)

    def writers(self, read: MemoryAccess) -> list[MemoryAccess] | None:
        """All that may change the location, or None if some may cover only a part of it."""
        touches = [touch for touch in self.protocol.accesses if touch.writes and not self._is_elsewhere(touch, read)]
        size = read.size.low
        if read.allocation is LOADED or any(
            touch.allocation is LOADED or touch.size is not read.size or touch.offset.stride % size
            for touch in [read, *touches]
        ):
            return None
        if self.protocol.may_race and not all(touch.atomicity for touch in touches):
            return None  # a plain store that races may come between any two updates
        return [
            touch for touch in touches if not (operation(touch) in ("add", "sub", "or", "xor") and touch.value is ZERO)
        ]

    @staticmethod
    def written(touch: MemoryAccess) -> Term | None:
        return touch.value if operation(touch) in ("exch", "cas") or isinstance(touch.instruction, ins.Store) else None

    @staticmethod
    def equal_words(one: Term, other: Term, size: int) -> Term:
        gap, modulus = one - other, 1 << 8 * size
        return equal(gap if max(gap.high, -gap.low) < modulus else modulo(gap, modulus), 0)

    def may_follow_an_acquire(self, store: MemoryAccess) -> bool:
        """If so, a lock or flag can put this plain store between other threads' atomics without a race."""
        acquires = [*self.protocol.markers(ins.Fence, ins.NamedBarrier, ins.PhaseBarrier)]
        acquires += [each for each in self.protocol.accesses if each.loaded and atomicity_of(each).acquires]
        return any(each.position < store.position or not set(each.loops).isdisjoint(store.loops) for each in acquires)

    def plain_stores(self, read: MemoryAccess) -> list[MemoryAccess]:
        return [touch for touch in self.writers(read) or () if not touch.atomicity]

    def no_reset_between(self, one: ThreadPoint, other: ThreadPoint) -> Term:
        """A plain store can come between two updates without racing only if it does so in program order."""
        assert isinstance(one.event, MemoryAccess)
        low, high = sorted((one.event.position, other.event.position))
        stores = self.plain_stores(one.event)
        if any(low < store.position < high or self.may_follow_an_acquire(store) for store in stores):
            return FALSE
        loops = {loop for store in stores for loop in store.loops if loop in (*one.event.loops, *other.event.loops)}
        if any(loop not in one.event.loops or loop not in other.event.loops for loop in loops):
            return FALSE
        return all_of(*(equal(one.value(loop.counter), other.value(loop.counter)) for loop in loops))

    def initialisers(self, read: MemoryAccess) -> list[MemoryAccess]:
        start = min(
            each.position for each in self.protocol.accesses if each.atomicity and each.allocation is read.allocation
        )
        return [
            touch
            for touch in self.writers(read) or ()
            if touch.position < start and not touch.loops and not self.may_follow_an_acquire(touch)
        ]

    def first_value(self, read: ThreadPoint) -> Term | None:
        """What the location holds before any atomic acts on it."""
        touch, symbols = read.event, self.protocol.symbols
        assert isinstance(touch, MemoryAccess) and touch.loaded
        allocation, offset = touch.allocation, read.value(touch.offset)
        width = Width(8 * touch.size.low, touch.loaded.low < 0)
        if stores := self.initialisers(touch):
            # A store that no barrier orders before the atomics races with them, and is reported as that.
            corner = Substitution(
                dict.fromkeys(symbols.thread + ([] if allocation.space == "shared" else symbols.block), 0)
            )
            values = {self.written(store) for store in stores}
            value = values.pop()
            if values or value is None or not value.is_constant:
                return None
            sure = any(corner(store.guard) is TRUE and corner(store.offset) is offset for store in stores)
            return wrap(value, width) if sure else None
        if allocation.space == "shared":
            return None
        updated = any(
            each.atomicity and each.writes and each.allocation is allocation for each in self.protocol.accesses
        )
        if updated and allocation.initial is not None and (offset.is_constant or not any(allocation.initial)):
            start = offset.low if offset.is_constant else 0
            self.protocol.assumptions.add(f"{allocation.name} starts at its initialiser")
            first = constant(
                width.wrapped(int.from_bytes(allocation.initial[start : start + touch.size.low], "little"))
            )
            if not any(self.written(each) is first or operation(each) == "inc" for each in self.writers(touch) or ()):
                self.protocol.notes[
                    f"the kernel does not restore {allocation.name}: reset it before the next launch"
                ] = None
            return first
        return symbols.contents(allocation, offset, Type("int", width.bits))

    def counter(self, read: MemoryAccess) -> ArrivalCounter | None:
        return self._counters(self.field(read))

    def _counter(self, field: tuple[Allocation, int]) -> ArrivalCounter | None:
        allocation, read = field[0], next(touch for touch in self.reads if self.field(touch) == field)
        writers = [each for each in self.writers(read) or () if each not in self.initialisers(read)]
        arrival = writers[0] if writers else None
        if not arrival or arrival.loops or not arrival.value or allocation in self.checking:
            return None
        if not (operation(arrival) == "inc" or (operation(arrival) == "add" and arrival.value is ONE)):
            return None
        with self.deriving(allocation):
            counter = ArrivalCounter(arrival, self._most_arrivals(arrival))
            here = ThreadPoint.at(arrival, self.thread.first)
            first = self.first_value(here)
            wraps = operation(arrival) == "inc" and (
                first is None
                or not self.questions.never(
                    self.thread, here.reached, less(wrap(arrival.value, Width(32, False)), first + counter.most - 1)
                )
            )
            resets_early = any(not self._after_all_arrivals(counter, reset) for reset in writers[1:])
        return None if wraps or resets_early or first is None else counter

    def _most_arrivals(self, arrival: MemoryAccess) -> Term:
        symbols, sizes = self.protocol.symbols, [ONE]
        for pair, indices, extents in (
            (Pair(symbols, Scope.BLOCK), symbols.thread, symbols.block_size),
            (Pair(symbols, Scope.GRID), symbols.block, symbols.grid_size),
        ):
            both = all_of(
                pair.both(arrival.reached),
                same_word(ThreadPoint.at(arrival, pair.first), ThreadPoint.at(arrival, pair.second)),
            )
            sizes += [
                size
                for index, size in zip(indices, extents, strict=True)
                if not self.questions.never(pair, both, negate(pair.agree(index)))
            ]
        return reduce(multiply, sizes)

    def _after_all_arrivals(self, counter: ArrivalCounter, reset: MemoryAccess) -> bool:
        arrival, here = counter.arrival, ThreadPoint.at(reset, self.thread.first)
        assert arrival.loaded
        reads = [
            instantiated(arrival, term)
            for term in subterms(here.reached)
            if term.op == "apply" and term.symbol is arrival.loaded.symbol
        ]
        complete = any_of(
            *(all_of(read.reached, self.sees_all(counter, read), same_word(read, here)) for read in reads)
        )
        return self.questions.never(self.thread, here.reached, negate(complete))

    def sees_all(self, counter: ArrivalCounter, read: ThreadPoint) -> Term:
        assert isinstance(read.event, MemoryAccess) and read.event.loaded
        first = self.first_value(read)
        if first is None:
            return FALSE
        return at_most(first + counter.most - int(read.event is counter.arrival), read.value(read.event.loaded))

    def acting_for(self, atomic: MemoryAccess, point: ThreadPoint) -> Side:
        """The thread of that one's block that makes the atomic: the one that its guard names, or else that one."""
        pinned = self.protocol.symbols.pinned_thread(atomic.reached)
        return (lambda term: point.side(pinned(term))) if pinned else point.side


# The facts and the ordering rules of one analysis share what has been derived.
atomics_of = lru_cache(maxsize=1)(Atomics)
