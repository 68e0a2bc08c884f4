"""Counters that atomics only increase hand out disjoint slots.

    int slot = atomicAdd(&count, 1);  out[slot] = x;

Updates of one location happen one at a time. If none subtracts, no plain store comes between them and the counter
does not wrap, each gets a range of its own, called its ticket here. Tickets lie between the counter's first value
and that value plus all that can be added, and below what is read from the counter after a barrier.
"""

from functools import cache, reduce
from itertools import combinations, product

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.smt.arithmetic import Width, wrap
from raceproof.smt.booleans import (
    all_of,
    any_of,
    at_most,
    conjuncts,
    differ,
    equal,
    given,
    implies,
    less,
    maximum,
)
from raceproof.smt.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Term,
    combine,
    constant,
    monomials,
    multiply,
    subterms,
)
from raceproof.static.facts.atomics import Atomics, operation, same_word
from raceproof.static.facts.lane_groups import group_sizes
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import Event, MemoryAccess
from raceproof.static.questions import FactSource
from raceproof.static.thread_points import ThreadPoint, instantiated

_HUGE_STEP = 1 << 20


def amount_of(touch: MemoryAccess) -> Term | None:
    if touch.value is None or touch.loaded is None:
        return None
    if operation(touch) == "inc":
        return ONE if touch.value.is_constant and touch.value.low % 2**32 >= 2**31 - 1 else None
    # Adding 2^32 - 1 is subtracting 1, and a huge step wraps within a few updates.
    amount = wrap(touch.value, Width(8 * touch.size.low, True), True)
    return amount if operation(touch) == "add" and touch.size.low >= 4 and amount.low < _HUGE_STEP else None


def _is_unknown_contents(load: MemoryAccess, value: Term) -> bool:
    """Not a value that is known from a store."""
    is_unknown = value.op == "apply" and value.symbol.role == "opaque" and isinstance(value.symbol.subject, ins.Load)
    return (
        is_unknown
        and value.symbol.name == f"{load.allocation.name}[]"
        and value.args[:1] == (load.offset,)
        and load.offset.is_constant
    )


def _is_own(term: Term) -> bool:
    return any(each.symbol.role in ("thread", "block", "counter") for each in term.variables)


class CounterFacts(FactSource):
    def __init__(self, atomics: Atomics) -> None:
        self._atomics = atomics
        self._protocol = atomics.protocol
        self._never = atomics.questions.never
        self._updates = {
            each.loaded.symbol: each for each in atomics.reads if each.loaded and operation(each) in ("add", "inc")
        }
        counters = {touch.allocation for touch in self._updates.values() if touch.allocation.space == "shared"}
        self._loads = [each for each in self._protocol.accesses if each.allocation in counters and each.mode == "read"]
        # By the unknown and the offset. Of the loads that share one, the first stands for all.
        self._totals = {
            (load.loaded.symbol, load.offset): load
            for load in reversed(self._loads)
            if load.loaded and _is_unknown_contents(load, load.loaded)
        }
        self._only_grows = cache(self._check_only_grows)
        self._most_added = cache(self._find_most_added)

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
            *(self._included(*ticket, *total) for ticket, total in product(tickets, totals)),
            *(self._unchanged(*one, *other) for one, other in combinations(totals, 2)),
        )

    def _check_only_grows(self, read: MemoryAccess) -> bool:
        writers = self._atomics.writers(read)
        if writers is None:
            return False
        self._atomics.checking.add(read.allocation)
        amounts = [(each, amount_of(each)) for each in writers if each.atomicity]
        thread = self._atomics.thread
        grows = all(amount and self._never(thread, each.reached, less(amount, 0)) for each, amount in amounts)
        self._atomics.checking.remove(read.allocation)
        return grows

    def _assume_no_wrap(self, touch: MemoryAccess) -> None:
        self._protocol.assumptions.add(f"the counter {touch.allocation.name} does not wrap")

    def _disjoint(self, first: MemoryAccess, start: Term, second: MemoryAccess, other_start: Term) -> Term:
        if first.allocation is not second.allocation:
            return TRUE
        counter = self._atomics.counter(first.allocation)
        counted = counter is not None and counter.arrival is first is second
        if not counted and not self._only_grows(first):
            return TRUE
        one, other = instantiated(first, start), instantiated(second, other_start)
        end = start + (ONE if counted else one.value(amount_of(first) or ZERO))
        other_end = other_start + (ONE if counted else other.value(amount_of(second) or ZERO))
        apart = any_of(*map(differ, start.args, other_start.args)) if first is second else TRUE
        steady = TRUE if counted else self._no_reset_between(one, other)
        fit = all_of(at_most(end, start.high + 1), at_most(other_end, other_start.high + 1))
        disjoint = all_of(fit, any_of(at_most(end, other_start), at_most(other_end, start)))
        self._assume_no_wrap(first)
        return implies(all_of(one.reached, other.reached, same_word(one, other), apart, steady), disjoint)

    def _stores(self, read: MemoryAccess) -> list[MemoryAccess]:
        return [touch for touch in self._atomics.writers(read) or () if not touch.atomicity]

    def _no_reset_between(self, one: ThreadPoint, other: ThreadPoint) -> Term:
        """A plain store can come between two updates without racing only if it does so in program order."""
        assert isinstance(one.event, MemoryAccess)
        low, high = sorted((one.event.position, other.event.position))
        stores = self._stores(one.event)
        if any(low < store.position < high or self._atomics.may_follow_an_acquire(store) for store in stores):
            return FALSE
        loops = {loop for store in stores for loop in store.loops if loop in (*one.event.loops, *other.event.loops)}
        if any(loop not in one.event.loops or loop not in other.event.loops for loop in loops):
            return FALSE
        return all_of(*(equal(one.value(loop.counter), other.value(loop.counter)) for loop in loops))

    def _included(self, update: MemoryAccess, ticket: Term, load: MemoryAccess, total: Term) -> Term:
        """What is read after a barrier includes each update before it."""
        if update.allocation is not load.allocation or not self._only_grows(load):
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
        is_earlier = all_of(taken.reached, passed, same_round, self._no_reset_between(taken, read))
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

    def _bounded(self, touch: MemoryAccess, result: Term) -> Term:
        """One global counter needs no bounds, since only the differences of its tickets matter."""
        if (touch.offset.is_constant and touch.allocation.space != "shared") or not self._only_grows(touch):
            return TRUE
        point, stores = instantiated(touch, result), self._stores(touch)
        reset = self._reset_before(touch, stores)
        if reset and reset.value:
            first: Term | None = wrap(reset.value, Width(8 * touch.size.low, result.low < 0))
        else:
            is_set = stores == self._atomics.initialisers(touch) and all(s.position < touch.position for s in stores)
            first = self._atomics.first_value(point) if is_set else None
        if first is None:
            return TRUE
        self._assume_no_wrap(touch)
        most = self._most_added(touch, len(reset.loops) if reset else 0)
        end = result + point.value(amount_of(touch) or ZERO)
        return implies(
            point.reached if touch.atomicity else TRUE, all_of(at_most(first, result), at_most(end, first + most))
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

    def _find_most_added(self, read: MemoryAccess, depth: int) -> Term:
        """A bound on the sum of all updates, within one round of their first `depth` loops."""
        self._atomics.checking.add(read.allocation)
        total = ZERO
        for update in (each for each in self._atomics.writers(read) or () if each.atomicity):
            amount = amount_of(update) or ZERO
            members = self._members(update, amount)
            runs = self._most_runs(members or update, depth, in_one_block=read.allocation.space == "shared")
            total += runs * (1 if members else max(amount.high, 0))
        self._atomics.checking.remove(read.allocation)
        return total

    def _members(self, update: MemoryAccess, amount: Term) -> Event | None:
        """Where a group of lanes forms, if just one of them adds its size. That is as if each added 1 there."""
        pair, markers = Pair(self._protocol.symbols, Scope.BLOCK), self._protocol.markers(ins.WarpOperation)
        for size, group in group_sizes(amount).items():
            formed = [each for each in markers if each.instruction is group.symbol.subject]
            together = all_of(pair.both(update.reached), pair.agree(group), pair.agree(self._protocol.symbols.warp))
            is_size = self._never(self._atomics.thread, update.reached, less(size, amount))
            if len(formed) == 1 and formed[0].loops == update.loops and is_size and self._never(pair, together):
                return formed[0]
        return None

    def _most_runs(self, event: Event, depth: int, in_one_block: bool) -> Term:
        """How often all threads together execute the event. An index that tells those times apart bounds them."""
        symbols = self._protocol.symbols
        for test in conjuncts(event.reached) if not in_one_block else ():
            if test.op == "<=0" and not test.has_applications:
                index = combine((part, scale) for part, scale in monomials(test.args[0]) if _is_own(part))
                if index.low >= 0 and test.args[0].high > 0 and self._tells_apart(event, index):
                    return maximum(index - test.args[0] + 1 - index.low, ZERO)
        rounds = [constant(counter.high + 1) for counter in event.counters[depth:]]
        return reduce(multiply, [*symbols.block_size, *([] if in_one_block else symbols.grid_size), *rounds])

    def _tells_apart(self, event: Event, index: Term) -> bool:
        scopes: tuple[Scope, ...] = (Scope.THREAD, Scope.BLOCK, Scope.GRID)
        for pair in (Pair(self._protocol.symbols, scope) for scope in scopes):
            other_round = any_of(*(differ(pair.first(each), pair.second(each)) for each in event.counters))
            apart = other_round if pair.scope is Scope.THREAD else TRUE
            if not self._never(pair, pair.both(event.reached), pair.agree(index), apart):
                return False
        return True
