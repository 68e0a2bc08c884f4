"""Bounds how far all threads together can move a counter.

    if (i < n) atomicAdd(&count, 2);

No two executions share an `i`, so there are at most `n` of them, and they add at most `2 * n`. Where no index tells
the executions apart, every thread is taken to make one in every round.
"""

from bisect import bisect_left
from functools import cache, reduce
from math import prod

from raceproof.ir import instructions as ins
from raceproof.ir.scopes import Scope
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Type
from raceproof.smt.arithmetic import Width, floor_divide, wrap
from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, differ, less, maximum
from raceproof.smt.rewriting import Substitution, at
from raceproof.smt.terms import FALSE, ONE, TRUE, ZERO, Symbol, Term, combine, constant, monomials, multiply, variable
from raceproof.static.facts.atomics import Atomics, operation
from raceproof.static.facts.lane_groups import group_sizes
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import Event, MemoryAccess, Repeat
from raceproof.static.protocol.symbols import is_closed

_HUGE_STEP = 1 << 20
_MOST_SURE_ROUNDS = 1 << 32


def amount_of(touch: MemoryAccess) -> Term | None:
    """What an update adds, which is negative if it subtracts."""
    if touch.value is None or touch.loaded is None:
        return None
    limit = touch.value.low % 2**32 if touch.value.is_constant else 0
    if operation(touch) == "inc":
        return ONE if limit >= 2**31 - 1 else None
    if operation(touch) == "dec":
        return -ONE if limit == 2**32 - 1 else None
    if operation(touch) not in ("add", "sub") or touch.size.low < 4:
        return None
    # Adding 2^32 - 1 is subtracting 1, and a huge step wraps within a few updates.
    amount = wrap(touch.value if operation(touch) == "add" else -touch.value, Width(8 * touch.size.low, True), True)
    return amount if amount.low < _HUGE_STEP and amount.high > -_HUGE_STEP else None


def _is_own(term: Term) -> bool:
    return any(each.symbol.role in ("thread", "block", "counter") for each in term.variables)


def _at_its_worst(term: Term) -> Term:
    """With all that no input has a say in at its highest. Inputs may still choose a harmless value for the rest."""
    of_inputs = combine((part, scale) for part, scale in monomials(term) if not is_closed(part))
    highest = Substitution({each: each.high for each in of_inputs.variables if is_closed(each)})
    return highest(of_inputs) + (term - of_inputs).high


def _rounds(loop: Repeat) -> Term:
    if is_closed(loop.continues):
        return constant(loop.counter.high + 1)

    def may_end_by(last: int) -> bool:
        return at(loop.continues, loop.counter, variable(Symbol("round", "counter", 0, last))) is not TRUE

    sure = bisect_left(range(_MOST_SURE_ROUNDS), True, key=may_end_by) if not may_end_by(1) else 1
    return maximum(loop.last_round, constant(sure))


class CounterBounds:
    def __init__(self, atomics: Atomics) -> None:
        self._atomics = atomics
        self._protocol = atomics.protocol
        self._never = atomics.questions.never
        self.most_moved = cache(self._most_moved)
        self.most_moved_together = cache(self._most_moved_together)

    def _updates(self, read: MemoryAccess) -> list[MemoryAccess]:
        return [each for each in self._atomics.writers(read) or () if each.atomicity]

    def plainly_wraps(self, read: MemoryAccess, direction: int) -> bool:
        """Whether the source and the launch may wrap it whatever the inputs are, as after `unsigned last = -1`.

        That it does not wrap is an assumption about inputs, so it must not be made of such a counter.
        """
        assert read.loaded
        symbols, width = self._protocol.symbols, Width(8 * read.size.low, read.loaded.low < 0)
        sizes = symbols.block_size + ([] if read.allocation.space == "shared" else symbols.grid_size)
        moved = ZERO
        for update in self._updates(read):
            step = _at_its_worst((amount_of(update) or ZERO) * direction)
            moved += reduce(multiply, map(_rounds, update.loops), step) * prod(size.low for size in sizes)
        # `atomicInc` reads the counter as unsigned, and goes back to 0 from its limit or above.
        limits = [each.value.low % 2**32 for each in self._updates(read) if operation(each) == "inc" and each.value]
        tops = [(width, width.high), *((Width(width.bits, False), limit) for limit in limits)]
        rising = (
            at_most(_at_its_worst(wrap(start, reading)) + moved, top)
            for start in self._starts(read, width)
            for reading, top in tops
        )
        fits = all_of(*rising) if direction > 0 else at_most(moved, 1 << width.bits)
        is_constrained = symbols.launch.assumptions or not all(fact.implicit for fact in self._protocol.facts)
        return fits is FALSE or bool(is_constrained and self._never(self._atomics.thread, fits))

    def _starts(self, read: MemoryAccess, width: Width) -> list[Term]:
        """Zero, its first contents, and all that its initialiser or a plain store may set it to."""
        image = read.allocation.initial or b""
        places = range(max(read.offset.low, 0), min(read.offset.high + 1, len(image)), read.offset.stride or 1)
        words = {image[place : place + read.size.low] for place in places} if any(image) else set()
        starts = [each.value for each in self._atomics.plain_stores(read) if each.value]
        if read.allocation.space != "shared":
            starts.append(self._protocol.symbols.contents(read.allocation, read.offset, Type("int", width.bits)))
        return [ZERO, *starts, *(constant(int.from_bytes(word, "little")) for word in sorted(words))]

    def _most_moved(self, read: MemoryAccess, direction: int, depth: int) -> Term:
        """The sum of all updates, within one round of their first `depth` loops."""
        total = ZERO
        with self._atomics.deriving(read.allocation):
            for update in self._updates(read):
                amount = (amount_of(update) or ZERO) * direction
                members = self._members(update, amount)
                runs = self._most_runs(members or update, depth, in_one_block=read.allocation.space == "shared")
                total += runs * (1 if members else max(amount.high, 0))
        return total

    def _most_moved_together(self, one: MemoryAccess, other: MemoryAccess) -> Term | None:
        """For two counters of which a thread moves one or the other, by 1, as in a partition."""
        are_alike = one.loops == other.loops and one.allocation.space == other.allocation.space
        are_single = all(self._updates(each) == [each] and amount_of(each) in (ONE, -ONE) for each in (one, other))
        if not (are_alike and are_single) or all_of(one.guard, other.guard) is not FALSE:
            return None
        either = Event(instruction=one.instruction, guard=any_of(one.guard, other.guard), loops=one.loops)
        with self._atomics.deriving(one.allocation, other.allocation):
            return self._most_runs(either, 0, in_one_block=one.allocation.space == "shared")

    def _members(self, update: MemoryAccess, amount: Term) -> Event | None:
        """Where a group of lanes forms, if just one of them adds its size. That is as if each added 1 there."""
        pair, markers = Pair(self._protocol.symbols, Scope.BLOCK), self._protocol.markers(ins.WarpOperation)
        for size, group in group_sizes(amount, self._protocol.symbols).items():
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
        lanes, threads = Pair(symbols, Scope.BLOCK), symbols.block_threads
        if self._never(lanes, lanes.both(event.reached), lanes.agree(symbols.warp), *map(lanes.agree, event.counters)):
            threads = floor_divide(threads + (WARP_SIZE - 1), WARP_SIZE)  # one lane acts for each warp
        return reduce(multiply, [threads, *([] if in_one_block else symbols.grid_size), *rounds])

    def _tells_apart(self, event: Event, index: Term) -> bool:
        scopes: tuple[Scope, ...] = (Scope.THREAD, Scope.BLOCK, Scope.GRID)
        for pair in (Pair(self._protocol.symbols, scope) for scope in scopes):
            other_round = any_of(*(differ(pair.first(each), pair.second(each)) for each in event.counters))
            apart = other_round if pair.scope is Scope.THREAD else TRUE
            if not self._never(pair, pair.both(event.reached), pair.agree(index), apart):
                return False
        return True
