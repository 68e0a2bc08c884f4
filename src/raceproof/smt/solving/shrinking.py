"""Makes a model as small and as ordinary as a little solving allows."""

from collections.abc import Sequence
from contextlib import suppress

from raceproof.smt.booleans import all_of, equal, within
from raceproof.smt.rewriting import Model, Substitution, nearest_zero
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.bitvectors import BitVectorEncoding
from raceproof.smt.solving.cases import boxed
from raceproof.smt.solving.linear import LinearEncoding
from raceproof.smt.solving.query import Query
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import FALSE, Term, in_order, subterms

_MAX_CHECKS = 80
_COST_OF_GIVING_UP = 20


class _Shrinker:
    def __init__(self, query: Query, model: Model) -> None:
        self.query = query
        self.model = model
        self.checks = 0

    def attempt(self, condition: Term) -> bool:
        """Moves to a model in which the condition holds, if one is found."""
        if self.model.value(condition):
            return True
        if condition is FALSE or self.checks >= _MAX_CHECKS:
            return False
        answer = self.query.search(condition, 2)
        self.checks += _COST_OF_GIVING_UP if answer.status == "unknown" else 1
        found = answer.model
        self.model = found or self.model
        return found is not None

    def keep(self, condition: Term) -> None:
        self.query.formula = all_of(self.query.formula, condition)
        self.query.add([condition])

    def minimise(self, term: Term) -> None:
        centre = nearest_zero(term)
        if self.attempt(within(term, centre, term.high)):
            low, high = centre, self.model.value(term)
            while low < high:
                # Small values are the likely ones, so the first guesses double instead of halving the gap.
                guess = min(2 * low - centre + (low > centre), (low + high) // 2)
                if self.attempt(within(term, centre, guess)):
                    high = self.model.value(term)
                else:
                    low = guess + 1
        else:
            any(self.attempt(within(term, centre - limit, centre)) for limit in (1, 16, 4096))
        self.keep(equal(term, self.model.value(term)))


def shrink(solver: Solver, formula: Term, model: Model, wishes: Sequence[Term], order: Sequence[Term]) -> Model:
    """Grants each wish that can be granted, and then minimises the terms in order."""
    box: dict[Term, Term] = {}
    shrunk = model
    with suppress(OutOfTimeError):
        in_bits = any(term.op == "bitand" for term in subterms(formula))
        if in_bits:
            # Bit-vectors are quick only when narrow, so the search stays near the model.
            box = {term: boxed(term, max(2 * abs(model.value(term)), 8)) for term in in_order(formula.variables)}
        inside = Substitution(box)
        start = Model(
            {box.get(term, term): model.value(term) for term in formula.variables}, model.functions, model.exceptions
        )
        query = (
            solver.open(inside(formula), BitVectorEncoding())
            if in_bits
            else solver.open_linear(formula, LinearEncoding())
        )
        shrinker = _Shrinker(query, start)
        for wish in map(inside, wishes):
            if shrinker.attempt(wish):
                shrinker.keep(wish)
        for term in order:
            shrinker.minimise(inside(term))
        shrunk = shrinker.model.outside(box)
    return shrunk if shrunk.value(formula) else model
