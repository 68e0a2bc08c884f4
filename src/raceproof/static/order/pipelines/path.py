"""What a run of the machine has taken for granted about sizes, data and laps, and the values that follow from it.

    if (k + 1 < tiles) prefetch(buffer[(k + 1) % 2]);

A test that the facts do not decide raises `OpenTestError`, and the run goes on twice, with the test and with its
opposite. A side is dropped only if the solver refutes it.
"""

from collections.abc import Callable, Iterator
from math import inf, prod

from raceproof.smt.arithmetic import floor_divide, modulo
from raceproof.smt.booleans import all_of, at_most, equal, negate, within
from raceproof.smt.rewriting import replacing
from raceproof.smt.terms import FALSE, TRUE, Term, candidates, constant, constant_part, monomials, subterms

_MAX_VALUES = 64
_MAX_SMALL_DIVISOR = 16

Bounds = tuple[float, float]
_OPEN: Bounds = (-inf, inf)


class OpenTestError(Exception):
    def __init__(self, test: Term) -> None:
        self.test = test


class OpenValueError(Exception):
    """A value that must be known has too many possibilities to try them all."""


def _form(test: Term) -> tuple[Term, int, int]:
    """The sum without its constant, and the sign and constant with which the test compares it to zero."""
    compared = test.args[0]
    sign = 1 if next(monomials(compared))[1] > 0 else -1
    return (compared - constant_part(compared)) * sign, sign, constant_part(compared)


class Path:
    """Bounds for sums, and the truth of other tests. It never changes."""

    def __init__(self, bounds: dict[Term, Bounds] | None = None) -> None:
        self.bounds = bounds or {}
        self._known: dict[Term, bool | None] = {TRUE: True, FALSE: False}

    def known(self, test: Term) -> bool | None:
        if test not in self._known:
            self._known[test] = self._look_up(test)
        return self._known[test]

    def _look_up(self, test: Term) -> bool | None:
        if test.op == "not":
            inside = self.known(test.args[0])
            return None if inside is None else not inside
        if test.op == "all":
            parts = list(map(self.known, test.args))
            return False if False in parts else None if None in parts else True
        if test in self.bounds:
            return bool(self.bounds[test][0])
        form, sign, offset = _form(test)
        low, high = sorted(sign * bound + offset for bound in self.bounds.get(form, _OPEN))
        if test.op == "<=0":
            return True if high <= 0 else False if low > 0 else None
        return True if low == high == 0 else False if low > 0 or high < 0 else None

    def also(self, test: Term, holds: bool) -> "Path":
        """The test is a comparison."""
        if test.op == "==0" and not holds:
            return Path({**self.bounds, test: (0, 0)})
        form, sign, offset = _form(test if holds else negate(test))
        low, high = self.bounds.get(form, _OPEN)
        if test.op == "==0" or sign > 0:
            high = min(high, -offset * sign)
        if test.op == "==0" or sign < 0:
            low = max(low, -offset * sign)
        return Path({**self.bounds, form: (low, high)})

    def without(self, variable: Term) -> "Path":
        return Path({form: bounds for form, bounds in self.bounds.items() if variable not in form.variables})

    def after_the_last(self, lap: Term) -> "Path":
        """Without the lap, but for the remainders that it fixes: `n % 6 == 2` from `n == 6 * lap + 2`."""
        path = self.without(lap)
        for form, (low, high) in self.bounds.items():
            step = dict(monomials(form)).get(lap, 0)
            if high - low + 1 < abs(step) and lap not in (rest := form - lap * step).variables:
                test = at_most(modulo(rest - int(low), abs(step)), int(high - low))
                path = path.also(test, True) if test.op == "<=0" else path
        return path

    def implies(self, other: "Path") -> bool:
        return all(
            low <= own[0] and own[1] <= high
            for form, (low, high) in other.bounds.items()
            for own in [self.bounds.get(form, _OPEN)]
        )

    def facts(self, is_wanted: Callable[[Term], bool] = lambda _: True) -> Iterator[Term]:
        for form, (low, high) in self.bounds.items():
            if not is_wanted(form):
                continue
            if form.op == "==0":
                yield negate(form)
            else:
                yield from (at_most(int(low), form) for _ in range(low > -inf))
                yield from (at_most(form, int(high)) for _ in range(high < inf))

    def bearing_on(self, test: Term) -> Term:
        """The facts that are tied to the test by unknowns in common."""
        unknowns, tied = set(_unknowns(test)), set[Term]()
        while more := {form for form in self.bounds.keys() - tied if not unknowns.isdisjoint(_unknowns(form))}:
            tied |= more
            unknowns.update(*map(_unknowns, more))
        return all_of(*self.facts(tied.__contains__))

    def holds(self, test: Term) -> bool:
        """Raises OpenTestError with a comparison that has to be decided first."""
        if (known := self.known(test)) is not None:
            return known
        while test.op in ("not", "all"):
            test = next(part for part in test.args if self.known(part) is None)
        raise OpenTestError(test)

    def chosen(self, term: Term) -> Term:
        """The term with each choice made."""
        while choice := next((each for each in _operations(term) if each.op == "choice"), None):
            term = replacing(term, {choice: self._simpler(choice)})
        return term

    def number(self, term: Term) -> int:
        """Raises OpenTestError until the facts leave the term one value."""
        while not term.is_constant:
            part = next((each for each in _operations(term) if each.op not in ("sum", "product", "//")), term)
            term = replacing(term, {part: self._simpler(part)})
        return term.low

    def _simpler(self, term: Term) -> Term:
        first = term.args[0] if term.args else term
        divisor = term.args[1].low if len(term.args) == 2 and term.args[1].is_constant else 0
        match term.op:
            case "choice":
                return term.args[1 if self.holds(first) else 2]
            case "min" | "max":
                return term.args[self.holds(at_most(*term.args)) == (term.op == "max")]
            case "wrap" if self.holds(within(first, term.low, term.high)):
                return first
            case "%" | "/" if divisor > 0 and self.holds(at_most(0, first)):
                return (modulo if term.op == "%" else floor_divide)(first, divisor)
            case "mod" if 0 < divisor <= _MAX_VALUES:
                return constant(self.remainder(first, divisor))
        return constant(self._by_trial(term))

    def remainder(self, term: Term, divisor: int) -> int:
        if term.stride % divisor == 0 or term.is_constant:
            return term.low % divisor if term.is_constant else 0
        if term.op == "sum":
            parts = (scale * self.remainder(part, divisor) for part, scale in monomials(term) if scale % divisor)
            return sum(parts, constant_part(term)) % divisor
        if term.op == "product":
            return prod(self.remainder(factor, divisor) for factor in term.args) % divisor
        is_small = len(term.args) == 2 and term.args[1].is_constant and 0 < term.args[1].low <= _MAX_SMALL_DIVISOR
        if term.op == "//" and is_small and divisor * term.args[1].low <= _MAX_VALUES:
            return self.remainder(term.args[0], divisor * term.args[1].low) // term.args[1].low
        if term.op in ("choice", "min", "max", "wrap") or (term.op in ("%", "mod", "/") and is_small):
            return self.remainder(self._simpler(term), divisor)
        return self._by_trial(modulo(term, divisor))

    def _by_trial(self, term: Term) -> int:
        values = candidates(term)
        if term.is_constant:
            return term.low
        if term.high - term.low > _MAX_VALUES * values.step:
            low = next((value for value in range(_MAX_VALUES) if self.known(equal(term, value))), None)
            if low is None:
                raise OpenValueError
            return low
        return next((value for value in values[:-1] if self.holds(at_most(term, value))), values[-1])


def _operations(term: Term) -> Iterator[Term]:
    """Outermost first."""
    yield term
    for arg in term.args:
        yield from () if arg.is_constant else _operations(arg)


def _unknowns(term: Term) -> frozenset[object]:
    functions = (each.symbol for each in subterms(term) if each.op == "apply") if term.has_applications else ()
    return frozenset[object](term.variables).union(functions)
