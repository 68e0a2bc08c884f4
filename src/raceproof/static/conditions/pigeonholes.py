"""Tells when `distinct(p)` cannot hold, and so would excuse a race that always happens.

    assert(p[t] >= 0 && p[t] < 4);  a[p[t]] = t;      with 64 threads

If element 63 is read, the array has 64 elements. They can all differ only if two of them can lie 63 apart, and only if
a `range` that is assumed of them has 64 values.
"""

from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of, any_of, at_most, negate
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import Substitution
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort
from raceproof.smt.terms import TRUE, Term, in_order
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess
from raceproof.static.protocol.symbols import Symbols
from raceproof.static.questions import Questions

_MAX_LAUNCHES = 12


def has_too_few_values(questions: Questions, array: str) -> bool:
    reads = [each for each in questions.protocol.accesses if each.allocation.name == array and each.loaded]
    sizes = questions.assumptions.range_sizes(array)
    return _are_too_close(questions, reads) or not all(_can_stay_within(questions, reads, size) for size in sizes)


def _can_stay_within(questions: Questions, reads: list[MemoryAccess], elements: Term) -> bool:
    """Whether a launch is found that reads only that many elements. Each that reads more shows what to avoid."""
    plain = (each for each in reads if not (each.reached.has_applications or each.offset.has_applications))
    too_far = any_of(*(all_of(each.reached, at_most(elements * each.size, each.offset)) for each in plain))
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


def _are_too_close(questions: Questions, reads: list[MemoryAccess]) -> bool:
    symbols = questions.protocol.symbols
    pairs = [Pair(symbols, Scope.BLOCK), Pair(symbols, Scope.GRID)]
    return any(
        all(
            questions.never(pair, pair.both(read.reached), at_most(span, pair.first(value) - pair.second(value)))
            for pair in pairs
        )
        for read in reads
        if (value := read.loaded) and (span := _span(read, symbols)) > 0
    )


def _span(read: MemoryAccess, symbols: Symbols) -> int:
    """How many elements apart its first and last executions surely are, or 0 if either may not happen."""
    ends = {index: size - 1 for index, size in zip(symbols.thread, symbols.block_size, strict=True)}
    ends |= {index: size - 1 for index, size in zip(symbols.block, symbols.grid_size, strict=True)}
    first = Substitution(dict.fromkeys([*ends, *read.counters], 0))
    # A loop's very last round may only run its test.
    last = Substitution({**ends, **{counter: max(counter.high - 1, 0) for counter in read.counters}})
    if first(read.reached) is not TRUE or last(read.reached) is not TRUE:
        return 0
    gap = last(read.offset) - first(read.offset)
    return max(gap.low, -gap.high, 0) // read.size.high
