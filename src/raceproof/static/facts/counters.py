"""Counters that atomics only increase, or only decrease, hand out disjoint slots.

    int slot = atomicAdd(&count, 1);  out[slot] = x;

Updates of one location happen one at a time. If all go one way, no plain store comes between them and the counter
does not wrap, each gets a range of its own, called its ticket here. Tickets lie between the counter's first value
and as far as all updates can move it, and short of what is read from the counter after a barrier. A falling counter
may pass zero, since unsigned ones often do; it is only taken not to come all the way round.
"""

from functools import cache
from itertools import combinations, product

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.smt.arithmetic import Width, modulo, wrap
from raceproof.smt.booleans import (
    all_of,
    any_of,
    at_most,
    differ,
    equal,
    given,
    implies,
    less,
)
from raceproof.smt.terms import (
    ONE,
    TRUE,
    ZERO,
    Term,
    subterms,
)
from raceproof.static.facts.atomics import Atomics, operation, same_word
from raceproof.static.facts.counter_bounds import CounterBounds, amount_of
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.questions import FactSource
from raceproof.static.thread_points import instantiated


def _is_unknown_contents(load: MemoryAccess, value: Term) -> bool:
    """Not a value that is known from a store."""
    is_unknown = value.op == "apply" and value.symbol.role == "opaque" and isinstance(value.symbol.subject, ins.Load)
    return (
        is_unknown
        and value.symbol.name == f"{load.allocation.name}[]"
        and value.args[:1] == (load.offset,)
        and load.offset.is_constant
    )


class CounterFacts(FactSource):
    def __init__(self, atomics: Atomics) -> None:
        self._atomics = atomics
        self._protocol = atomics.protocol
        self._never = atomics.questions.never
        self._updates = {
            each.loaded.symbol: each
            for each in atomics.reads
            if each.loaded and operation(each) in ("add", "sub", "inc", "dec")
        }
        counters = {touch.allocation for touch in self._updates.values() if touch.allocation.space == "shared"}
        self._loads = [each for each in self._protocol.accesses if each.allocation in counters and each.mode == "read"]
        # By the unknown and the offset. Of the loads that share one, the first stands for all.
        self._totals = {
            (load.loaded.symbol, load.offset): load
            for load in reversed(self._loads)
            if load.loaded and _is_unknown_contents(load, load.loaded)
        }
        self._direction = cache(self._find_direction)
        self._bounds = CounterBounds(atomics)

    def about(self, formula: Term) -> Term:
        checking = self._atomics.checking
        updates = ((self._updates.get(term.symbol), term) for term in subterms(formula) if term.op == "apply")
        tickets = [(touch, term) for touch, term in updates if touch and touch.allocation not in checking]
        disjoint = all_of(*(self._disjoint(*one, *other) for one, other in combinations(tickets, 2)))
        loads = (
            (self._totals.get((term.symbol, term.args[0])), term)
            for term in (subterms(formula, disjoint) if self._totals else ())
            if term.op == "apply" and term.args
        )
        totals = [(touch, term) for touch, term in loads if touch and touch.allocation not in checking]
        return all_of(
            disjoint,
            *(self._bounded(*read) for read in tickets + totals),
            *(self._partitioned(*one, *other) for one, other in combinations(tickets, 2)),
            *(self._included(*ticket, *total) for ticket, total in product(tickets, totals)),
            *(self._unchanged(*one, *other) for one, other in combinations(totals, 2)),
        )

    def _find_direction(self, read: MemoryAccess) -> int:
        """1 if the counter only rises, -1 if it only falls, and otherwise, or if it plainly wraps, 0."""
        writers, thread = self._atomics.writers(read), self._atomics.thread
        amounts = [(each, amount_of(each)) for each in writers or () if each.atomicity]
        with self._atomics.deriving(read.allocation):
            for sign in () if writers is None else (1, -1):
                if all(
                    amount and self._never(thread, each.reached, less(amount * sign, 0)) for each, amount in amounts
                ):
                    return 0 if self._bounds.plainly_wraps(read, sign) else sign
        return 0

    def _assume_no_wrap(self, touch: MemoryAccess) -> None:
        self._protocol.assumptions.add(f"the counter {touch.allocation.name} does not wrap")

    def _disjoint(self, first: MemoryAccess, start: Term, second: MemoryAccess, other_start: Term) -> Term:
        if self._atomics.field(first) != self._atomics.field(second):
            return TRUE
        counter = self._atomics.counter(first)
        counted = counter is not None and counter.arrival is first is second
        if not counted and not self._direction(first):
            return TRUE
        one, other = instantiated(first, start), instantiated(second, other_start)
        end = start + (ONE if counted else one.value(amount_of(first) or ZERO))
        other_end = other_start + (ONE if counted else other.value(amount_of(second) or ZERO))
        apart = any_of(*map(differ, start.args, other_start.args)) if first is second else TRUE
        steady = TRUE if counted else self._atomics.no_reset_between(one, other)
        fit = all_of(at_most(end, start.high + 1), at_most(other_end, other_start.high + 1))
        disjoint = all_of(fit, any_of(at_most(end, other_start), at_most(other_end, start)))
        if not counted and self._direction(first) < 0:
            taken, other_taken, lap = start - end, other_start - other_end, 1 << 8 * first.size.low
            disjoint = implies(
                all_of(less(0, taken), less(0, other_taken)),
                all_of(
                    at_most(taken, modulo(start - other_start, lap)),
                    at_most(other_taken, modulo(other_start - start, lap)),
                ),
            )
        self._assume_no_wrap(first)
        return implies(all_of(one.reached, other.reached, same_word(one, other), apart, steady), disjoint)

    def _included(self, update: MemoryAccess, ticket: Term, load: MemoryAccess, total: Term) -> Term:
        """What is read after a barrier includes each update before it."""
        if self._atomics.field(update) != self._atomics.field(load) or self._direction(load) != 1:
            return TRUE
        taken, read = instantiated(update, ticket), instantiated(load, total)
        barriers = [
            meeting
            for meeting in self._protocol.meetings
            if meeting.scope > Scope.WARP and update.position < meeting.position < load.position
            if meeting.loops == load.loops == update.loops[: len(load.loops)]
        ]
        passed = any_of(*(taken.also(barrier).reached for barrier in barriers))
        same_round = all_of(*(equal(taken.value(counter), read.value(counter)) for counter in load.counters))
        is_earlier = all_of(taken.reached, passed, same_round, self._atomics.no_reset_between(taken, read))
        self._assume_no_wrap(load)
        end = ticket + taken.value(amount_of(update) or ZERO)
        return implies(all_of(is_earlier, same_word(taken, read)), at_most(end, total))

    def _unchanged(self, first: MemoryAccess, total: Term, second: MemoryAccess, other_total: Term) -> Term:
        """Two loads with no write between them agree, also if one is in an inner loop."""
        writers = self._atomics.writers(first)
        are_alike = first.allocation is second.allocation and first.size is second.size and total.low == other_total.low
        if writers is None or not are_alike:
            return TRUE
        start, end = sorted((first.position, second.position))
        shared = [loop for loop in first.loops if loop in second.loops]
        inner = {*first.loops, *second.loops} - {*shared}
        if any(start < each.position < end or not inner.isdisjoint(each.loops) for each in writers) or any(
            map(self._atomics.may_follow_an_acquire, writers)
        ):
            return TRUE
        one, other = instantiated(first, total), instantiated(second, other_total)
        same_round = (equal(one.value(loop.counter), other.value(loop.counter)) for loop in shared)
        return implies(all_of(same_word(one, other), *same_round), equal(total, other_total))

    def _start(self, touch: MemoryAccess, result: Term) -> tuple[Term, int] | None:
        """The value that the counter starts from, and in how many loops that happens anew in each round."""
        stores = self._atomics.plain_stores(touch)
        reset = self._reset_before(touch, stores)
        if reset and reset.value:
            return wrap(reset.value, Width(8 * touch.size.low, result.low < 0)), len(reset.loops)
        is_set = stores == self._atomics.initialisers(touch) and all(each.position < touch.position for each in stores)
        first = self._atomics.first_value(instantiated(touch, result)) if is_set else None
        return None if first is None else (first, 0)

    def _moved(self, touch: MemoryAccess, result: Term, first: Term, most: Term) -> tuple[Term, Term, Term]:
        """When it is known how far the counter has moved, and how far that is before and after this access."""
        point, direction = instantiated(touch, result), self._direction(touch)
        self._assume_no_wrap(touch)
        fits = TRUE if direction > 0 else at_most(result.low, first - most)
        before = (result - first) * direction
        after = before + point.value(amount_of(touch) or ZERO) * direction
        return all_of(point.reached if touch.atomicity else TRUE, fits), before, after

    def _bounded(self, touch: MemoryAccess, result: Term) -> Term:
        """One global counter needs no bounds, since only the differences of its tickets matter."""
        if (touch.offset.is_constant and touch.allocation.space != "shared") or not self._direction(touch):
            return TRUE
        if (start := self._start(touch, result)) is None:
            return TRUE
        most = self._bounds.most_moved(touch, self._direction(touch), start[1])
        is_known, before, after = self._moved(touch, result, start[0], most)
        return implies(is_known, all_of(at_most(0, before), at_most(after, most)))

    def _partitioned(self, first: MemoryAccess, ticket: Term, second: MemoryAccess, other_ticket: Term) -> Term:
        """Two counters that fill an array from both ends move no further together than there are threads."""
        most = None if first is second else self._bounds.most_moved_together(first, second)
        starts = most and (self._start(first, ticket), self._start(second, other_ticket))
        if not (most and starts and starts[0] and starts[1]) or starts[0][1] or starts[1][1]:
            return TRUE
        one, other = instantiated(first, ticket), instantiated(second, other_ticket)
        is_known, before, after = self._moved(first, ticket, starts[0][0], most)
        other_is_known, other_before, other_after = self._moved(second, other_ticket, starts[1][0], most)
        together = (equal(one.side(index), other.side(index)) for index in first.copy_of)
        return implies(
            all_of(is_known, other_is_known, *together),
            all_of(at_most(0, before), at_most(0, other_before), at_most(after + other_after, most)),
        )

    def _reset_before(self, touch: MemoryAccess, stores: list[MemoryAccess]) -> MemoryAccess | None:
        """The only store, if the block's first thread is sure to make it earlier in this round."""
        store = stores[0] if len(stores) == 1 and touch.allocation.space == "shared" else None
        if not (store and store.value and store.value.is_constant and store.offset is touch.offset):
            return None
        updates = [each for each in self._atomics.writers(touch) or () if each.atomicity]
        depth, first_thread = len(store.loops), self._protocol.symbols.pinned_thread(store.guard)
        if not first_thread or not all(loop.lanes_agree for loop in store.loops):
            return None
        if first_thread(store.offset) is not touch.offset:
            return None  # it clears its own counter, and other threads use others
        if any(each.position < store.position or each.loops[:depth] != store.loops for each in [touch, *updates]):
            return None
        readers = [touch] if touch.atomicity else [each for each in self._loads if each.allocation is touch.allocation]
        is_made = first_thread(all_of(store.guard, *(loop.guard for loop in store.loops)))
        is_sure = all(given(is_made, each.reached) is TRUE for each in readers)
        return store if is_sure and not self._atomics.may_follow_an_acquire(store) else None
