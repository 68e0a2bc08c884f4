"""Evaluates terms for every thread of a block and every round of short loops.

    tile[t / 4][(t % 4 * 8) ^ (t / 8 % 4 * 8)]

Intervals say little of a swizzled index, and the solver is slow on it. With 256 threads it has only 256 values.
"""

import operator
from collections.abc import Callable, Iterable
from itertools import product
from math import prod

from raceproof.smt.arithmetic import compute
from raceproof.smt.terms import Term, candidates, constant_part, in_order, subterms

MAX_POINTS = 1 << 15
_BINARY: dict[str, Callable[[int, int], int]] = {"//": operator.floordiv, "mod": operator.mod, "bitand": operator.and_}


def is_small(variable: Term) -> bool:
    """Whether it is a thread's number in a block of known size, or the round of a short loop."""
    symbol = variable.symbol
    is_known = symbol.ceiling is None or symbol.ceiling.is_constant
    return symbol.role in ("thread", "counter", "auxiliary") and is_known and variable.high - variable.low < 1024


def points_of(variables: Iterable[Term]) -> int:
    return prod((each.high - each.low) // each.stride + 1 for each in variables)


class PointTable:
    """Every combination of values of some small variables."""

    def __init__(self, variables: Iterable[Term]) -> None:
        ordered = in_order(variables)
        rows = list(product(*map(candidates, ordered)))
        self._count = len(rows)
        self._columns = {each: [row[place] for row in rows] for place, each in enumerate(ordered)}
        self._known = set(ordered)

    def values(self, term: Term, where: Term) -> set[int]:
        """Both terms must be free of functions and of other variables."""
        return {value for value, holds in zip(self._column(term), self._column(where), strict=True) if holds}

    def _column(self, root: Term) -> list[int]:
        for term in subterms(root, known=self._known):
            operands = [self._columns[arg] for arg in term.args]
            if not operands:
                column = [term.low] * self._count
            elif term.op == "sum":
                column = [constant_part(term)] * self._count
                for operand, scale in zip(operands, term.data[0], strict=True):
                    column = [total + scale * value for total, value in zip(column, operand, strict=True)]
            elif term.op in _BINARY:
                column = list(map(_BINARY[term.op], *operands))
            else:
                rows = list(zip(*operands, strict=True))
                results = {row: compute(term, list(row)) for row in set(rows)}
                column = [results[row] for row in rows]
            self._columns[term] = column
        return self._columns[root]


class Enumerator:
    """Keeps the tables, since the accesses of one kernel share most of their arithmetic."""

    def __init__(self) -> None:
        self._tables: dict[frozenset[Term], PointTable] = {}

    def values(self, term: Term, where: Term) -> set[int] | None:
        """All that the term takes where the condition holds, if they can be listed."""
        variables = term.variables | where.variables
        if term.has_applications or where.has_applications:
            return None
        if not all(map(is_small, variables)) or points_of(variables) > MAX_POINTS:
            return None
        if variables not in self._tables:
            self._tables[variables] = PointTable(variables)
        return self._tables[variables].values(term, where)
