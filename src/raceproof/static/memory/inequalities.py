"""Bounds a polynomial over all threads and rounds, with no solver.

    if (row < rows && col < cols) x = a[row * cols + col];

Adding `cols - 1 - col` and `cols * (rows - 1 - row)` to the index gives `rows * cols - 1`, and by the guard neither is
negative. Every step here is of that kind: it removes one unknown by adding a known fact, times a factor that is shown
not to be negative. So each result is sound by construction, and the search decides only how tight it is.

Optional facts, such as that a size is positive, may be offered too. A result lists those that it `needs`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from math import gcd, lcm, prod
from typing import NamedTuple

from raceproof.smt.arithmetic import quotient
from raceproof.smt.booleans import all_of, conjuncts, content
from raceproof.smt.polynomials import exact_ratio, without
from raceproof.smt.terms import (
    Term,
    combine,
    constant,
    constant_part,
    monomials,
    subterms,
)
from raceproof.static.memory.enumeration import Enumerator, is_small
from raceproof.static.memory.indices import at_least_quotient, atoms_of, is_fixed, slope, typical_value
from raceproof.static.memory.samples import Sample, samples_of

Needs = frozenset[Term]  # conditions
NO_NEEDS: Needs = frozenset()

_KEPT = 4  # rival bounds of one polynomial
_MAX_STEPS = 150  # for one question
_MAX_DEPTH = 14
_MAX_UNIFORM_DEPTH = 5
_MAX_FACT_SIZE = 300
_ROLE_ORDER = ("block", "thread", "auxiliary", "counter")  # the last is removed first


class Ceiling(NamedTuple):
    """An upper bound that is the same for all threads and rounds."""

    term: Term
    needs: Needs = NO_NEEDS


class _Row(NamedTuple):
    """A polynomial that is never positive."""

    term: Term
    needs: Needs = NO_NEEDS


def _rows(condition: Term) -> Iterator[Term]:
    for part in conjuncts(condition):
        if part.op in ("<=0", "==0") and part.size < _MAX_FACT_SIZE:
            yield from (part.args[0], -part.args[0])[: 1 + (part.op == "==0")]


def _urgency(atom: Term) -> tuple[int, int, int]:
    role = atom.symbol.role if atom.op == "variable" else None
    return (_ROLE_ORDER.index(role) if role in _ROLE_ORDER else len(_ROLE_ORDER)), atom.depth, atom.serial


class Inequalities:
    def __init__(
        self,
        known: Term,
        optional: Mapping[Term, Needs],
        enumerator: Enumerator,
        settled: Callable[[Term], Term],
    ) -> None:
        """`optional` maps conditions to what each needs. `settled` puts in the launch's equations."""
        self._known = known
        self._enumerator = enumerator
        self._settled = settled
        self._facts: dict[Term, list[_Row]] = defaultdict(list)
        self._optional: dict[Term, list[_Row]] = defaultdict(list)
        self._multiples: dict[Term, int] = {}
        for term in _rows(known):
            self._add(self._facts, _Row(term))
        for condition, needs in optional.items():
            for term in _rows(condition):
                self._add(self._optional, _Row(term, needs))
        for part in conjuncts(known):
            rest = part.args[0] if part.op in ("<=0", "==0") else part
            if rest.op in ("mod", "%") and rest.args[1].is_constant and (part.op == "==0" or rest.low == 0):
                self._multiples[rest.args[0]] = lcm(self._multiples.get(rest.args[0], 1), abs(rest.args[1].low))
            for each, scale in monomials(rest) if part.op == "==0" else ():
                if abs(scale) == 1 and (other := rest - each * scale).stride > 1:
                    self._multiples[each] = lcm(self._multiples.get(each, 1), other.stride)
        self._ceilings: dict[Term, list[Ceiling]] = {}
        self._signs: dict[Term, tuple[Needs | None, int]] = {}
        self._rows: dict[Term, list[_Row]] = {}
        self._answers: dict[Term, Needs | None] = {}
        self._steps = 0
        self._depth = 0

    @staticmethod
    def _add(index: dict[Term, list[_Row]], row: _Row) -> None:
        for atom in atoms_of(row.term):
            index[atom].append(row)

    def ceilings(self, term: Term) -> list[Ceiling]:
        """Upper bounds for it, the tightest first."""
        self._steps = _MAX_STEPS
        return [Ceiling(self._without_exact_quotients(bound), needs) for bound, needs in self._bounded(term)]

    def _without_exact_quotients(self, term: Term) -> Term:
        """`(n + 15) / 16 * 16` is `n`, if that is a multiple of 16."""
        for atom in (each for each in atoms_of(term) if each.op in ("//", "/") and each.args[1].is_constant):
            (top, bottom), factor = atom.args, slope(term, atom)
            times, shift = exact_ratio(factor, bottom), constant_part(top)
            if times and bottom.low > 0 and self.stride(top - shift) % bottom.low == 0 and self._floors(atom):
                return self._without_exact_quotients(term + times * (top - shift % bottom.low) - factor * atom)
        return term

    def _floors(self, ratio: Term) -> bool:
        """Whether a quotient by a positive constant is rounded down. C rounds a negative one up."""
        top, bottom = ratio.args
        if ratio.op == "//" or self.stride(top) % bottom.low == 0:
            return True
        return any(row.term is -ratio + 1 for row in self._facts[ratio]) or self._sign(-top, 3) == NO_NEEDS

    def not_positive(self, term: Term) -> Needs | None:
        """What it takes for the term never to be positive, or None if that cannot be shown."""
        if term not in self._answers:
            self._steps = _MAX_STEPS
            self._answers[term] = self._sign(term, _MAX_UNIFORM_DEPTH)
        return self._answers[term]

    @cached_property
    def _samples(self) -> list[Sample]:
        rows = (row.term for index in (self._facts, self._optional) for each in index.values() for row in each)
        return list(samples_of(list(dict.fromkeys(rows))))

    def _is_refuted(self, term: Term) -> bool:
        return any(sample.value(term) > 0 for sample in self._samples)

    def stride(self, term: Term) -> int:
        """A number of which it is always a multiple."""
        if term.op == "sum":
            found = gcd(constant_part(term), *(scale * self.stride(part) for part, scale in monomials(term)))
        elif term.op == "product":
            found = prod(map(self.stride, term.args))
            for whole, multiple in self._multiples.items():
                found = lcm(found, multiple) if whole.op == "product" and without(term, whole) else found
        elif term.op in ("mod", "%", "min", "max", "group", "choice"):
            found = gcd(*map(self.stride, term.args[term.op == "choice" :]))
        elif term.op == "wrap":
            found = gcd(self.stride(term.args[0]), 1 << term.data[0].bits)
        elif term.op in ("//", "/") and term.args[1].is_constant and term.args[1].low > 0:
            (top, bottom), shift = term.args, constant_part(term.args[0])
            steps, rest = divmod(self.stride(top - shift), bottom.low)
            found = gcd(steps, shift // bottom.low) if not rest and self._floors(term) else 1
        else:
            found = term.stride
        return lcm(found, term.stride, self._multiples.get(term, 1))

    def _sign(self, term: Term, depth: int) -> Needs | None:
        if term.high <= 0 or term.low > 0:
            return NO_NEEDS if term.high <= 0 else None
        needs, tried = self._signs.get(term, (None, 0))
        if needs is None and tried < depth and self._steps > 0 and not (is_fixed(term) and self._is_refuted(term)):
            self._signs[term] = (None, depth)
            needs = next((each for each in self._sign_proofs(term, depth) if each is not None), None)
            self._signs[term] = (needs, depth if self._steps > 0 else 0)
        return needs

    def _sign_proofs(self, term: Term, depth: int) -> Iterator[Needs | None]:
        self._steps -= 1
        if not is_fixed(term):
            for bound, needs in sorted(self._bounded(term), key=lambda each: len(each.needs)):
                yield _joined(needs, self._sign(bound, depth))
            return
        atoms = sorted(atoms_of(term), key=_urgency, reverse=True)
        for rows_of in (self._sure_rows, self._optional.__getitem__):
            steps = [
                step for atom in atoms for row in rows_of(atom) if (step := self._step(term, atom, row, depth - 1))
            ]
            for larger, _, needs in sorted(steps, key=lambda step: (step[0].high > 0, len(step[2]), step[0].size)):
                yield _joined(needs, self._sign(larger, depth - 1))

    def _step(self, term: Term, atom: Term, row: _Row, depth: int) -> tuple[Term, int, Needs] | None:
        """A polynomial without the atom, and a number `scale` such that it is at least `scale * term`."""
        wanted, offered = slope(term, atom), slope(row.term, atom)
        if (wanted.low >= 0 and offered.high <= 0) or (wanted.high <= 0 and offered.low >= 0):
            return None
        scale = 1
        ratio = exact_ratio(wanted, offered)
        if ratio is None:
            scale = gcd(content(offered), constant_part(offered))
            scale //= gcd(scale, content(wanted), constant_part(wanted))
            ratio = exact_ratio(wanted * scale, offered)
        needs = None if ratio is None else _joined(row.needs, self._sign(-ratio, depth))
        return None if ratio is None or needs is None else (term * scale - ratio * row.term, scale, needs)

    def _bounded(self, term: Term) -> list[Ceiling]:
        varying = combine((part, scale) for part, scale in monomials(term) if not is_fixed(part))
        if varying.is_constant:
            return [Ceiling(term)]
        if varying not in self._ceilings and self._steps > 0 and self._depth < _MAX_DEPTH:
            self._ceilings[varying] = []
            self._steps -= 1
            self._depth += 1
            found: dict[Term, Ceiling] = {}
            for each in sorted(self._rivals(varying), key=lambda each: len(each.needs)):
                found.setdefault(each.term, each)
            ranked = sorted(
                found.values(), key=lambda each: (typical_value(each.term), len(each.needs), each.term.size)
            )
            self._depth -= 1
            self._ceilings[varying] = ranked[:_KEPT]
            if self._steps <= 0:
                return _shifted(self._ceilings.pop(varying), term - varying)
        return _shifted(self._ceilings.get(varying, []), term - varying)

    def _rivals(self, term: Term) -> Iterator[Ceiling]:
        if (listed := self._with_listed_maximum(term)) is not term:
            yield from self._bounded(listed)
        unit = content(term)
        atom = max((each for each in atoms_of(term) if not is_fixed(each)), key=_urgency)
        for row in (*self._sure_rows(atom), *self._optional[atom]):
            if step := self._step(term, atom, row, _MAX_UNIFORM_DEPTH - 1):
                larger, scale, needs = step
                for bound, more in self._bounded(larger):
                    yield from [Ceiling(bound, needs | more)] * (scale == 1)
                    if scale * unit > 1:
                        yield Ceiling(at_least_quotient(bound, scale * unit) * unit, needs | more)

    def _with_listed_maximum(self, term: Term) -> Term:
        """Replaces the summands that depend only on threads and short loops by their largest sum."""
        small = combine(
            (part, scale)
            for part, scale in monomials(term)
            if not part.has_applications and all(map(is_small, part.variables))
        )
        if not any(each.op == "bitand" or (each.op == "mod" and len(small.args) > 1) for each in subterms(small)):
            return term
        tests = (test for test in conjuncts(self._known) if test.variables and test.variables <= small.variables)
        values = self._enumerator.values(small, all_of(*(test for test in tests if not test.has_applications)))
        return term - small + max(values) if values else term

    def _sure_rows(self, atom: Term) -> list[_Row]:
        if atom not in self._rows:
            rows = self._all_sure_rows(atom)
            if self._steps <= 0 or self._depth >= _MAX_DEPTH:
                return rows
            self._rows[atom] = rows
        return self._rows[atom]

    def _all_sure_rows(self, atom: Term) -> list[_Row]:
        ends = [atom - atom.high, -atom + atom.low]
        if atom.op == "variable" and atom.symbol.ceiling:
            ends[0] = atom - self._settled(atom.symbol.ceiling)
        return [*self._facts[atom], *self._defining_rows(atom), *map(_Row, ends)]

    def _defining_rows(self, atom: Term) -> Iterator[_Row]:
        if atom.op in ("min", "max", "group"):
            yield from (_Row(atom - arg) for arg in atom.args if atom.op != "max")
            yield from (_Row(arg - atom) for arg in atom.args if atom.op != "min")
        elif atom.op == "bitand":
            for arg in atom.args:
                yield from self._rows_if([-arg], atom - arg, -atom)
        elif atom.op == "wrap":
            yield from self._rows_if([-atom.args[0] + atom.low], atom - atom.args[0])
            yield from self._rows_if([atom.args[0] - atom.high], atom.args[0] - atom)
        elif atom.op in ("mod", "%"):
            top, bottom = atom.args
            yield from self._rows_if([-bottom + 1], atom - bottom + 1)
            yield from self._rows_if([-top], -atom, atom - top)
            if (unit := gcd(self.stride(top), self.stride(bottom))) > 1:
                yield from self._rows_if([-bottom + 1], atom - bottom + unit)
        elif atom.op in ("//", "/"):
            yield from self._quotient_rows(atom)

    def _quotient_rows(self, atom: Term) -> Iterator[_Row]:
        top, bottom = atom.args
        # C rounds a negative quotient up.
        floors = atom.op == "//" or any(row.term is -atom + 1 for row in self._facts[atom])
        least, most = 0, bottom - 1
        if bottom.is_constant and bottom.low > 0:
            unit = gcd(self.stride(top - constant_part(top)), bottom.low)
            least = constant_part(top) % unit
            most = bottom - unit + least
        if is_fixed(bottom):
            yield from self._rows_if([-bottom + 1, *[-top] * (not floors)], atom * bottom - top + least)
            yield from self._rows_if([-bottom + 1], top - atom * bottom - most)
        yield from self._rows_if([-top, -bottom], -atom)
        if not is_fixed(bottom):
            yield from self._rows_if([-top, -bottom + 1], atom * max(bottom.low, 1) - top)
        elif not (bottom.is_constant or is_fixed(top)):
            for bound, needs in self._bounded(top):
                whole = _whole_multiples(bound, bottom)
                ratio = whole - 1 if (bound - whole * bottom).high < 0 else quotient(bound, bottom)
                yield from (_Row(row, needs | more) for row, more in self._rows_if([-top, -bottom + 1], atom - ratio))

    def _rows_if(self, premises: list[Term], *terms: Term) -> Iterator[_Row]:
        needs: Needs | None = NO_NEEDS
        for premise in premises:
            needs = None if needs is None else _joined(needs, self._sign(premise, _MAX_UNIFORM_DEPTH - 2))
        return iter(()) if needs is None else (_Row(term, needs) for term in terms)


def _whole_multiples(term: Term, divisor: Term) -> Term:
    rest = term - constant_part(term)
    return exact_ratio(rest, divisor) or exact_ratio(term + 1, divisor) or constant(0)


def _joined(needs: Needs, more: Needs | None) -> Needs | None:
    return None if more is None else needs | more


def _shifted(ceilings: list[Ceiling], distance: Term) -> list[Ceiling]:
    return [Ceiling(bound + distance, needs) for bound, needs in ceilings]
