"""Tells when `distinct(p)` cannot hold, and so would excuse a race that always happens.

    assert(p[t] >= 0 && p[t] < 4);  a[p[t]] = t;      with 64 threads

If element 63 is read, the array has 64 elements. They can all differ only if two of them can lie 63 apart, and only if
a `range` that is assumed of them has 64 values.
"""

from bisect import bisect_left
from functools import partial

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, negate
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import Substitution
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import TRUE, Term, constant, in_order, subterms
from raceproof.static.pairs import Pair
from raceproof.static.premises import bounds, defaults
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.questions import Questions

_MAX_LAUNCHES = 12
_MOST_VALUES = 1 << 16


def has_too_few_values(questions: Questions, array: str) -> bool:
    reads = [each for each in questions.protocol.accesses if each.allocation.name == array and each.loaded]
    sizes = questions.assumptions.range_sizes(array)
    if sizes:
        return not all(_can_stay_within(questions, reads, size) for size in sizes)
    return any(_are_too_close(questions, read) or _have_too_little_room(questions, read) for read in reads)


def _can_stay_within(questions: Questions, reads: list[MemoryAccess], elements: Term) -> bool:
    """Whether a launch is found that reads only that many elements. Each that reads more shows what to avoid."""
    if any(each.offset.has_applications for each in reads):
        return False
    too_far = any_of(
        *(all_of(_with_any_data(each.reached), at_most(elements * each.size, each.offset)) for each in reads)
    )
    too_far, launch = all_of(too_far, questions.protocol.symbols.inside), questions.launch
    own = [each for each in in_order(too_far.variables) if not is_uniform(each)]
    for _ in range(_MAX_LAUNCHES):
        if not (model := questions.solver.decide(launch, Effort.WITNESS).model):
            return False
        chosen = Substitution({each: model.value(each) for each in too_far.variables if is_uniform(each)})
        answer = questions.solver.decide(chosen(too_far), Effort.WITNESS)
        if not answer.model:
            return answer is UNSAT
        launch = all_of(launch, negate(Substitution({each: answer.model.value(each) for each in own})(too_far)))
    return False


def _with_any_data(condition: Term) -> Term:
    return all_of(*(part for part in conjuncts(condition) if not part.has_applications))


def _are_too_close(questions: Questions, read: MemoryAccess) -> bool:
    """Whether what is assumed keeps the values that two threads read closer together than their places can be."""
    values = _most_values(questions, read, TRUE)
    return values is not None and not _never_apart(questions, read.reached, read.offset, values * read.size.high)


def _have_too_little_room(questions: Questions, read: MemoryAccess) -> bool:
    """Whether every launch reads more values than keep `s[32 * p[t]]` in its array, or its index from overflowing."""
    premises = (*defaults(questions.protocol), *bounds(questions.protocol))
    kept = [each.statement for each in premises if read.loaded in set(subterms(each.condition))]
    values = _most_values(questions, read, all_of(*kept)) if kept and not read.offset.has_applications else None
    return values is not None and not _can_stay_within(questions, [read], constant(values))


def _most_values(questions: Questions, read: MemoryAccess, known: Term) -> int | None:
    if read.loaded is None:
        return None
    are_within = partial(_never_apart, questions, all_of(read.reached, known), read.loaded)
    return bisect_left(range(_MOST_VALUES), True, lo=1, key=are_within) if are_within(_MOST_VALUES) else None


def _never_apart(questions: Questions, known: Term, term: Term, gap: int) -> bool:
    pairs = (Pair(questions.protocol.symbols, scope) for scope in (Scope.BLOCK, Scope.GRID))
    return all(
        questions.never(pair, pair.both(known), at_most(gap, pair.first(term) - pair.second(term))) for pair in pairs
    )
