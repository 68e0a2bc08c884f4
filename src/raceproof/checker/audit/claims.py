"""Tests one claim of the static engine against a run, and counts those that were tested."""

from collections import Counter

from raceproof.checker.audit.valuation import RunValuation
from raceproof.core.source import Location
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import Term

_MAX_QUERIES = 400  # for one run
_MAX_QUERIES_OF_ONE_CLAIM = 12


class MismatchError(Exception):
    """A run did something that the static engine says cannot happen."""

    def __init__(self, what: str, location: Location) -> None:
        super().__init__(what)
        self.location = location


class ClaimTester:
    def __init__(self, solver: Solver) -> None:
        self.tested: Counter[str] = Counter()
        self._solver = solver
        self._queries: Counter[Term] = Counter()

    def can_hold(self, kind: str, claim: Term, valuation: RunValuation) -> bool:
        """False only if the run refutes it. A claim that evaluation leaves open is put to the solver a few times."""
        value = valuation.value(claim)
        if value is None:
            if self._queries[claim] >= _MAX_QUERIES_OF_ONE_CLAIM or self._queries.total() >= _MAX_QUERIES:
                return True
            self._queries[claim] += 1
            value = not self._solver.refutes(valuation.residue(claim))
        self.tested[kind] += 1
        return bool(value)
