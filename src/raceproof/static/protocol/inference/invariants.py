"""Finds what holds in every round of the values for which a loop has no closed form.

    while (l < left || r < right) { if (...) out[put] = a[l++]; else out[put] = b[r++];  put++; }

Here `l + r` is the round's number, `l` never passes `left`, and `r` never passes `right`. Candidates come from the
steps that one round can take and from the loop's own tests, and each is true of the first values by its form. Those
that a round can break are dropped until the rest keep each other true (Houdini), so the result holds by induction.
"""

import time
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from math import gcd, lcm

from raceproof.smt.arithmetic import modulo, unwrapped, wrap
from raceproof.smt.booleans import all_of, any_of, at_most, differ, equal, implies, maximum, negate, within
from raceproof.smt.rewriting import Substitution, at, definitions
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.smt.terms import TRUE, Term, combine, constant, monomials, subterms
from raceproof.static.protocol.events import Invariant
from raceproof.static.protocol.inference.recurrences import Carried
from raceproof.static.protocol.inference.trial import Trial

_MAX_VALUES = 4
_MAX_STEPS = 8  # different ways in which one round can move the values
_MAX_TESTS = 6
_MAX_SIZE = 600
_SECONDS = 60  # the solver's step limit comes long before


class LoopInvariant(Invariant):
    def __init__(self, trial: Trial, lost: list[Carried], counter: Term) -> None:
        self._trial, self._lost, self._counter = trial, lost, counter
        self._values = {each.current: each.at(counter).read(each.width).term for each in lost}
        self._first = Substitution({each.current: each.first.term for each in lost})
        earlier = set(subterms(*(each.first.term for each in lost)))
        self.unknowns = {term.symbol for term in subterms(*self._values.values(), known=earlier) if term.op == "apply"}

    @cached_property
    def condition(self) -> Term:
        trial, lost = self._trial, self._lost
        values, unwrapped_so_far = trial.in_round(trial.counter)
        closed = Substitution({each.current: values[each].read(each.width).term for each in values if each.exact})
        following = {each.current: closed(each.following) for each in lost}
        premise = all_of(closed(trial.continues), unwrapped_so_far)
        if len(lost) > _MAX_VALUES or sum(1 for _ in subterms(premise, *following.values())) > _MAX_SIZE:
            return TRUE
        steps = {each: unwrapped(following[each.current], each.width.bits) - each.current for each in lost}
        for each in lost:
            if not each.never_wraps:
                following[each.current] = wrap(following[each.current], each.width)
            elif each.register.type.kind == "int":
                premise = all_of(premise, within(following[each.current], each.width.low, each.width.high))
        premise = all_of(premise, definitions(premise, *following.values()))
        try:
            with Solver(time.monotonic() + _SECONDS) as solver:
                candidates = [*self._from_steps(steps, premise, solver), *self._from_tests(steps)]
                candidates += self._from_picks(following)
                kept = _inductive(candidates, premise, {**following, trial.counter: trial.counter + 1}, solver)
        except OutOfTimeError:
            return TRUE
        return Substitution({**self._values, trial.counter: self._counter})(all_of(*kept))

    def _from_steps(self, steps: dict[Carried, Term], premise: Term, solver: Solver) -> Iterator[Term]:
        """Each value only rises or only falls, and sums and differences of some grow no faster than the rounds."""
        for each, step in steps.items():
            moved = each.current - each.first.term
            yield from (at_most(moved, 0), at_most(0, moved), equal(modulo(moved, step.stride or 1), 0))
        even = {each: step for each, step in steps.items() if step.high - step.low <= _MAX_STEPS * step.stride}
        taken = _possible_values(list(even.values()), premise, solver)
        units = [gcd(*column) or 1 for column in zip(*taken, strict=True)]

        def fastest(scales: list[int]) -> int:
            return max(sum(map(int.__mul__, scales, one_round)) for one_round in taken)

        for signs in product((0, 1, -1), repeat=len(units)):
            scales = [sign * lcm(*units) // unit for sign, unit in zip(signs, units, strict=True)]
            alone = [[scale * (n == place) for n, scale in enumerate(scales)] for place in range(len(scales))]
            splits = [(one, list(map(int.__sub__, scales, one))) for one in alone if any(one) and one != scales]
            # A bound that is only the sum of two others says nothing new.
            if any(signs) and all(fastest(scales) < fastest(one) + fastest(rest) for one, rest in splits):
                moved = combine(
                    (each.current - each.first.term, scale) for each, scale in zip(even, scales, strict=True)
                )
                yield at_most(moved, self._trial.counter * fastest(scales))

    def _from_picks(self, following: dict[Term, Term]) -> Iterator[Term]:
        """After `if (x[j] > best) at = j`, a value is still its first, or lies between the first `j` and the latest."""
        counter = self._trial.counter
        for each in self._lost:
            arms = (arm for term in subterms(following[each.current]) if term.op == "choice" for arm in term.args[1:])
            picks = (arm for arm in arms if counter in arm.variables and not arm.has_applications)
            for pick in dict.fromkeys(arm for arm in picks if arm.variables.isdisjoint(self._values)):
                ends = at(pick, counter, 0), at(pick, counter, counter - 1)
                for low, high in (ends, ends[::-1]):
                    is_picked = all_of(at_most(1, counter), within(each.current, low, high))
                    yield any_of(equal(each.current, each.first.term), is_picked)

    def _from_tests(self, steps: dict[Carried, Term]) -> Iterator[Term]:
        """A value that moves only while a test holds ends at most one step past it, unless it starts further on."""
        trial, own = self._trial, self._values.keys()
        changing = {trial.counter, *(each.current for each in trial.carried)}
        tests = (term for term in subterms(trial.continues, *steps.values()) if term.op in ("<=0", "==0"))
        gaps = [
            gap
            for test in tests
            if not (gap := test.args[0]).variables.isdisjoint(own)
            and all(part in own or part.variables.isdisjoint(changing) for part, _ in monomials(gap))
        ]
        units = sorted({0, 1, *(step.stride for step in steps.values())})
        for gap, sign, slack in product(gaps[:_MAX_TESTS], (1, -1), units):
            now, first = gap * sign, self._first(gap * sign)
            yield at_most(now, maximum(first, constant(slack)))
            yield implies(at_most(first, slack), at_most(now, slack))


def _possible_values(terms: list[Term], premise: Term, solver: Solver) -> list[list[int]]:
    """The values that the terms can have together, or none if there are many."""
    found: list[list[int]] = []
    while terms and len(found) <= _MAX_STEPS:
        new = (any_of(*map(differ, terms, values)) for values in found)
        answer = solver.decide(all_of(premise, *new), Effort.PROOF)
        if answer.model is None:
            return found if answer is UNSAT else []
        found.append(list(map(answer.model.value, terms)))
    return []


def _inductive(candidates: list[Term], premise: Term, following: dict[Term, Term], solver: Solver) -> list[Term]:
    next_round = Substitution(following)
    kept = [each for each in dict.fromkeys(candidates) if each is not TRUE]
    while kept:
        answer = solver.decide(all_of(premise, *kept, negate(all_of(*map(next_round, kept)))), Effort.PROOF)
        if answer is UNSAT:
            break
        model = answer.model
        kept = [each for each in kept if model and model.value(next_round(each))]
    # Of two in which one follows from the other, a query needs only the stronger.
    for each in reversed(kept.copy()):
        rest = [other for other in kept if other is not each]
        kept = rest if solver.refutes(all_of(*rest, negate(each)), Effort.GLANCE) else kept
    return kept
