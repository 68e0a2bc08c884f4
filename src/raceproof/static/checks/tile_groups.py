"""Joins the accesses of one unrolled statement, whose offsets and guards differ only in their constants.

    if (row + 0 < m && col + 0 < n) c[(row + 0) * n + col + 0] = ...;
    if (row + 0 < m && col + 1 < n) c[(row + 0) * n + col + 1] = ...;      and so on, for a tile of 2^k elements

Each constant must be a linear function of the bits of the member's number. Those bits become variables, so the joined
access is each member for some value of them. A part of a guard that does not fit is dropped, which only allows more.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from raceproof.smt.booleans import all_of, conjuncts
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import rebuild
from raceproof.smt.terms import Symbol, Term, combine, constant_part, monomials, variable
from raceproof.static.protocol.events import MemoryAccess

_NUMERIC = ("product", "wrap", "//", "mod", "/", "%", "apply")


class _UnlikeError(Exception):
    pass


def joined_tile(members: list[MemoryAccess]) -> MemoryAccess | None:
    count = len(members).bit_length() - 1
    if len(members) != 1 << count:
        return None
    try:
        # A first round finds the runs of bits that always act as one number, which suits the solver better.
        (trial := _Generaliser([(bit, 1) for bit in range(count)])).access(members)
        starts = [n for n in range(count) if not n or any(each[n] != 2 * each[n - 1] for each in trial.steps)]
        return _Generaliser([(a, b - a) for a, b in zip(starts, [*starts[1:], count], strict=True)]).access(members)
    except _UnlikeError:
        return None


class _Generaliser:
    def __init__(self, digits: list[tuple[int, int]]) -> None:
        """Each digit of a member's number is its first bit and its number of bits."""
        self._digits = {first: variable(Symbol("member", "auxiliary", 0, (1 << bits) - 1)) for first, bits in digits}
        self._known: dict[tuple[Term, ...], Term] = {}
        self.steps: list[list[int]] = []  # for each constant, what each bit adds to it

    def access(self, members: list[MemoryAccess]) -> MemoryAccess:
        guard, fits = self._weaker([each.guard for each in members]), self._weaker([each.fits for each in members])
        return replace(members[0], offset=self._number([each.offset for each in members]), guard=guard, fits=fits)

    def _constant(self, column: Sequence[int]) -> Term:
        steps = [column[1 << bit] - column[0] for bit in range(len(column).bit_length() - 1)]
        if any(column[n] != column[n & n - 1] + steps[(n & -n).bit_length() - 1] for n in range(1, len(column))):
            raise _UnlikeError
        self.steps.append(steps)
        return combine([(digit, steps[first]) for first, digit in self._digits.items()], column[0])

    def _number(self, terms: Sequence[Term]) -> Term:
        if all(term is terms[0] for term in terms):
            return terms[0]
        scales = [dict(monomials(term)) for term in terms]
        every = dict.fromkeys(part for each in scales for part in each)
        shared = [part for part in every if _is_plain(part) or all(part in each for each in scales)]
        total = self._constant([constant_part(term) for term in terms])
        for part in shared:
            total += part * self._constant([each.get(part, 0) for each in scales])
        for parts in _matched([part for part in each if part not in shared] for each in scales):
            if len(parts) != len(terms):
                raise _UnlikeError
            total += self._alike(parts) * self._constant([each[part] for each, part in zip(scales, parts, strict=True)])
        return total

    def _alike(self, terms: Sequence[Term]) -> Term:
        """For terms of one operator."""
        if (key := tuple(terms)) not in self._known:
            first = terms[0]
            if first.op not in (*_NUMERIC, "<=0", "==0") or any(term.data != first.data for term in terms):
                raise _UnlikeError
            columns = list(zip(*(term.args for term in terms), strict=True))
            if first.op == "product" and len(columns := _matched(term.args for term in terms)) != len(first.args):
                raise _UnlikeError
            if any(len(column) != len(terms) for column in columns):
                raise _UnlikeError
            self._known[key] = rebuild(first, [self._number(column) for column in columns])
        return self._known[key]

    def _weaker(self, conditions: list[Term]) -> Term:
        parts = [conjuncts(each) for each in conditions]
        common = set(parts[0]).intersection(*parts)
        kept = [part for part in parts[0] if part in common]
        for tests in _matched([part for part in each if part not in common] for each in parts):
            try:
                kept += [self._alike(tests)] if len(tests) == len(conditions) else []
            except _UnlikeError:
                continue
        return all_of(*kept)


def _is_plain(part: Term) -> bool:
    """A size or a product of sizes, which a member may lack because its factor there is 0."""
    return is_uniform(part) and all(each.op == "variable" for each in (part.args if part.op == "product" else [part]))


def _matched(members: Iterable[Iterable[Term]]) -> list[tuple[Term, ...]]:
    """Lines up the members' terms by their look. A line is short if some member has no such term."""
    lines: dict[Hashable, list[Term]] = defaultdict(list)
    for terms in members:
        seen: dict[Hashable, int] = defaultdict(int)
        for term in terms:
            is_rising = term.op == "<=0" and sum(scale for _, scale in monomials(term.args[0])) > 0
            seen[look := (term.op, len(term.args), frozenset(term.variables), is_rising)] += 1
            lines[look, seen[look]].append(term)
    return list(map(tuple, lines.values()))
