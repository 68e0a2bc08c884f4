"""Finds a few points that satisfy some inequalities, by starting at ordinary sizes and mending what is broken.

A polynomial that is positive at such a point cannot be shown not to be, so the search for a proof need not start. A
poor point costs only a proof that the solver may still find.
"""

from collections.abc import Iterator

from raceproof.smt.arithmetic import compute
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.terms import Term, in_order, subterms

_SEEDS = (1003, 4096, 1, -7, 1 << 20)
_SWEEPS = 3


class Sample:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._chosen: dict[Term, int] = {}
        self._values: dict[Term, int] = {}
        self._known: set[Term] = set()

    def _first_choice(self, term: Term) -> int:
        role, name = term.symbol.role, term.symbol.name
        wished = self._seed if role in ("argument", "size") and not name.startswith("length(") else 0
        wished = 1 << 40 if name.startswith("limit") else 256 if name.startswith("blockDim") else wished
        wished += len(self._chosen) * (wished > 256) * (2 if wished % 2 else 256)
        return min(max(wished // term.stride * term.stride, term.low), term.high)

    def value(self, root: Term) -> int:
        for term in subterms(root, known=self._known) if root not in self._values else ():
            if term.op in ("variable", "apply"):
                self._values[term] = self._chosen.setdefault(term, self._first_choice(term))
            else:
                self._values[term] = compute(term, [self._values[arg] for arg in term.args])
        return self._values[root]

    def _choose(self, variable: Term, value: int) -> None:
        self._chosen[variable] = value
        self._values, self._known = {}, set()

    def mend(self, row: Term) -> None:
        """Moves one variable so that the polynomial is not positive: a thread's or a length, before a size."""
        excess = self.value(row)
        for each in sorted(in_order(row.variables), key=lambda each: (is_uniform(each), -each.serial)):
            old = self._chosen[each]
            nudge = each.stride if old < each.high else -each.stride
            self._choose(each, old + nudge)
            if step := self.value(row) - excess:
                new = old + nudge * (-(-excess // abs(step))) * (-1 if step > 0 else 1)
                self._choose(each, min(max(new, each.low), each.high))
                if self.value(row) <= 0:
                    return
            self._choose(each, old)


def samples_of(rows: list[Term]) -> Iterator[Sample]:
    """Points at which none of the polynomials is positive."""
    for seed in _SEEDS:
        sample = Sample(seed)
        for _ in range(_SWEEPS):
            broken = [row for row in rows if sample.value(row) > 0]
            if not broken:
                yield sample
                break
            for row in broken:
                if sample.value(row) > 0:
                    sample.mend(row)
