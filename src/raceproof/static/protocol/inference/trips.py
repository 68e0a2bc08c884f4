"""Says which rounds of a loop run, given the test for going round again as a function of the round.

    for (i = t; i < n; i += 64)

Round `k` runs if the test passed in all rounds before. Where the test can only turn from true to false, the previous
round tells that exactly. Otherwise a consequence of it is used, which lets more rounds run and so only adds alarms.
"""

from collections.abc import Callable

from raceproof.smt.arithmetic import floor_divide, modulo, unwrapped
from raceproof.smt.booleans import (
    all_of,
    any_of,
    at_most,
    choose,
    conjuncts,
    differ,
    equal,
    implies,
    less,
    maximum,
    minimum,
    negate,
    within,
)
from raceproof.smt.polynomials import linear_in, slope_in
from raceproof.smt.rewriting import at, define, replacing
from raceproof.smt.terms import (
    FALSE,
    TRUE,
    ZERO,
    Symbol,
    Term,
    constant,
    monomials,
    subterms,
    variable,
)
from raceproof.static.protocol.events import LoopTest, Repeat

ENDLESS = 1 << 64
_MAX_LISTED_ROUNDS = 16
_MAX_SCANNED_ROUNDS = 66
_MAX_SCANNED_SIZE = 300


def _sign(term: Term) -> int:
    return 1 if term.low >= 0 else -1 if term.high <= 0 else 0


def _trend(term: Term, counter: Term) -> int | None:
    """1 if the term never falls as rounds pass, -1 if it never rises, 0 if it does one of the two."""
    if term is counter:
        return 1
    if term.op in ("sum", "product"):
        slope = slope_in(term, counter)
        inner = slope and _trend(slope[0], counter)
        return None if slope is None or inner is None else inner * _sign(slope[1])
    moving = [position for position, arg in enumerate(term.args) if counter in arg.variables]
    inner = _trend(term.args[moving[0]], counter) if len(moving) == 1 else None
    if inner is None or term.op not in ("2**", "min", "max", "//", "/", "group"):
        return None
    if term.op in ("//", "/") and moving == [1]:
        return -inner * _sign(term.args[0]) if term.args[1].low > 0 else None
    return inner * _sign(term.args[1]) if term.op == "/" else inner


def _round_that_meets(test: Term, counter: Term) -> Term | None:
    """The first round in which `a != b` fails, where the two may wrap and their gap changes by a power of two.

    Optimisers write loops so: `left = n - n % 4; do { ...; left -= 4; } while (left != 0);`. Two words are equal just
    when their gap is a multiple of 2^32, and a gap that is a multiple of the step cannot step over that.
    """
    if test.op != "not" or test.args[0].op != "==0":
        return None
    gap = test.args[0].args[0]
    widths = {part.data[0].bits for part, _ in monomials(gap) if part.op == "wrap" and counter in part.variables}
    if len(widths) != 1 or max(gap.high, -gap.low) >= 1 << (bits := widths.pop()):
        return None
    slope = slope_in(gap := unwrapped(gap, bits), counter)
    if not (slope and slope[0] is counter and slope[1].is_constant):
        return None
    distance, step = (gap - slope[1] * counter) * -_sign(slope[1]), abs(slope[1].low)
    if step.bit_count() != 1 or step >> bits:
        return None
    congruent = distance
    for part, scale in monomials(distance):
        if part.op in ("mod", "%") and part.args[1].is_constant and part.args[1].low % step == 0:
            congruent += (part.args[0] - part) * scale
    return floor_divide(modulo(distance, 1 << bits), step) if modulo(congruent, step) is ZERO else None


def most_rounds(continues: Term, counter: Term) -> int:
    """A round in which the loop is sure to be left, or ENDLESS."""
    bounds = [ENDLESS]
    for test in conjuncts(continues):
        linear = linear_in(test, counter) if test.op == "<=0" else None
        if linear and linear[1].low > 0:
            bounds.append(max(-linear[0].low // linear[1].low + 1, 0))
        elif (meeting := _round_that_meets(test, counter)) is not None:
            bounds.append(meeting.high)
        elif counter in test.variables and test.size < _MAX_SCANNED_SIZE:
            short = test.variables == {counter} or any(term.op == "2**" for term in subterms(test))
            numbers = range(_MAX_SCANNED_ROUNDS) if short else () if linear else (1 << bits for bits in range(20))
            bounds.append(next((number for number in numbers if at(test, counter, number) is FALSE), ENDLESS))
    return 0 if continues is FALSE else min(bounds)


def loop_test(test: Term, counter: Term) -> LoopTest:
    if counter not in test.variables:
        return LoopTest(test, any_of(equal(counter, 0), test), True, True)
    previous = at(test, counter, counter - 1)
    trend = _trend(test.args[0], counter) if test.op == "<=0" else None
    if trend == 1:
        return LoopTest(test, any_of(equal(counter, 0), previous), True, True)
    if (meeting := _round_that_meets(test, counter)) is not None:
        return LoopTest(test, at_most(counter, meeting), False, True)
    if trend is None and test.op == "not" and test.args[0].op == "==0":
        linear = linear_in(test.args[0], counter)
        if linear and linear[1].is_constant:
            distance, step = linear[0] * -_sign(linear[1]), abs(linear[1].low)
            missed = any_of(less(distance, 0), differ(modulo(distance, step), 0), at_most(counter * step, distance))
            return LoopTest(test, missed, False, True)
    if trend is None and (earlier := _ends_before_wrapping(test, counter)):
        return LoopTest(test, earlier, False, True)
    if trend is None and counter.high <= _MAX_LISTED_ROUNDS:
        listed = (implies(less(number, counter), at(test, counter, number)) for number in range(counter.high))
        return LoopTest(test, all_of(*listed), False, True)
    # For a test that changes only once, its first and latest outcomes tell all the others.
    return LoopTest(test, any_of(equal(counter, 0), all_of(at(test, counter, 0), previous)), False, trend is not None)


def _ends_before_wrapping(test: Term, counter: Term) -> Term | None:
    """For a test on a value that could wrap, but rises too slowly to step over where it fails: the earlier rounds."""
    wraps = [term for term in subterms(test) if term.op == "wrap" and counter in term.variables]
    linear = linear_in(wraps[0], counter) if len(wraps) == 1 else None
    if not linear:
        return None
    (wrapped,), (start, step) = wraps, linear
    meant, room = replacing(test, {wrapped: wrapped.args[0]}), wrapped.high - step.high
    if step.low < 0 or room <= wrapped.low or within(start, wrapped.low, wrapped.high) is not TRUE:
        return None
    near_the_top = variable(Symbol("value", "auxiliary", room, wrapped.high))
    if (
        replacing(test, {wrapped: near_the_top}) is not FALSE
        or meant.op != "<=0"
        or _trend(meant.args[0], counter) != 1
    ):
        return None
    fits = within(wrapped.args[0], wrapped.low, wrapped.high)
    return all_of(fits, any_of(equal(counter, 0), at(meant, counter, counter - 1)))


def first_failure(test: Term, counter: Term) -> Term | None:
    """The first round in which the test fails, if that is sure to come and can be told exactly."""
    most, summary = most_rounds(test, counter), loop_test(test, counter)
    if most == ENDLESS or not summary.exact:
        return None
    fails = all_of(negate(test), summary.earlier)
    return define(
        Symbol("steps", "defined", 0, most), test.variables - {counter}, lambda result: at(fails, counter, result)
    )


def last_round(loop: Repeat, always_ends: bool, taken_to_end: Callable[[], Term]) -> Term:
    """The round in which a thread leaves. `taken_to_end` says where a loop that may be endless is assumed not to be."""
    counter, closed = loop.counter, constant(loop.counter.high)
    if counter.is_constant:
        return ZERO
    for test in loop.tests:
        linear = linear_in(test.condition, counter) if test.condition.op == "<=0" else None
        if counter not in test.condition.variables:
            closed = choose(test.condition, closed, ZERO)
        elif linear and linear[1].is_constant and linear[1].low > 0:
            closed = minimum(closed, maximum(floor_divide(-linear[0], linear[1]) + 1, ZERO))
        elif (meeting := _round_that_meets(test.condition, counter)) is not None:
            closed = minimum(closed, meeting)
        else:
            break
    else:
        if always_ends:
            return closed
    leaves = all_of(negate(loop.continues), *(test.earlier for test in loop.tests))
    if not loop.continues.variables - {counter} and counter.high < _MAX_SCANNED_ROUNDS:
        for number in range(counter.high + 1):
            if at(leaves, counter, number) is TRUE:
                return constant(number)
    symbol = Symbol(
        f"rounds at line {loop.instruction.location.line}",
        "defined" if always_ends and loop.exact else "opaque",
        int(at(loop.continues, counter, 0) is TRUE),
        counter.high,
    )

    def fact(result: Term) -> Term:
        if not always_ends:
            return implies(taken_to_end(), at(leaves, counter, result))
        # The bound was found for threads that run the loop. For any other, the fact must still be satisfiable.
        is_last = all_of(equal(counter, counter.high), at(loop.continues, counter, counter.high))
        stops = any_of(negate(loop.continues), is_last)
        return at(all_of(stops, *(test.earlier for test in loop.tests)), counter, result)

    return define(symbol, loop.continues.variables - {counter}, fact)
