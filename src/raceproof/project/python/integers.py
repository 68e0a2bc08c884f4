"""Integers whose value is open. They work with Python's own operators, and to test one forks the path."""

import math
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from raceproof.core.expression import Expression, Name, Number, Operation, show, variables_in
from raceproof.project.python.execution import Impossible, now
from raceproof.project.python.formulas import (
    TESTS,
    ZERO,
    chain,
    interval,
    negation,
    operation,
    value_at,
)
from raceproof.project.python.knowledge import INT32, POWERS


def expression_of(value: Any) -> Expression:
    """Raises TypeError for what is no integer."""
    value = value.as_integer() if hasattr(value, "as_integer") else value
    if isinstance(value, Integer):
        return value.expression
    if isinstance(value, int):
        return Number(int(value))
    raise TypeError(value)


def integer(expression: Expression) -> Any:
    """A Python `int` or `bool` if its value is known."""
    low, high = interval(expression, now().knowledge.bounds)
    is_test = isinstance(expression, Operation) and expression.op in (*TESTS, "&&", "||")
    names = variables_in(expression) if now().knowledge.hardware and not is_test else set()
    if len(names) > 1 and names <= now().knowledge.hardware:  # an occupancy, of which only the range matters
        return gpu_property("occupancy", (max(low, INT32[0]), min(high, INT32[1])))
    return Integer(expression, is_test) if low != high else bool(low) if is_test else low


def new_integer(name: str, bounds: tuple[int, int] = INT32, is_guess: bool = False, of: Any = None) -> "Integer":
    """A guess follows from the value that it is `of`."""
    variable = now().variable(now().unique(name), bounds)
    if is_guess:
        now().knowledge.guessed[variable.name], now().sources[variable.name] = str(now().place), sources_of(of)
    return Integer(variable)


def note_as_limited(*values: Any) -> None:
    """The program rules out some values of these in a way that is not kept, so no finding may rest on them."""
    now().limit(sources_of(*(each for each in values if isinstance(each, Integer))))


def sources_of(*values: Any) -> frozenset[str]:
    """The variables that these follow from."""
    parts = (variables_in(v.expression) if isinstance(v, Integer) else getattr(v, "sources", ()) for v in values)
    return frozenset().union(*parts)


def gpu_property(name: str, bounds: tuple[int, int]) -> "Integer":
    made = new_integer(name, bounds)
    now().knowledge.hardware.add(show(made.expression))
    return made


def condition_of(value: Any) -> Expression:
    is_test = isinstance(value, bool) or (isinstance(value, Integer) and value.is_test)
    return expression_of(value) if is_test else operation("!=", expression_of(value), ZERO)


def all_hold(tests: Any, op: str = "&&") -> Any:
    result = integer(chain(op, map(condition_of, tests)))
    return result if isinstance(result, Integer) else bool(result)


def _operator(op: str, is_reflected: bool = False) -> Callable[["Integer", Any], Any]:
    def apply(self: "Integer", other: Any) -> Any:
        if isinstance(other, float) and op in ("<", "<=", ">", ">=") and math.isfinite(other):
            other = math.ceil(other) if op in ("<", ">=") else math.floor(other)
        if isinstance(other, float):
            return Real(self) if op not in TESTS else now().guess(about=sources_of(self))
        if (
            op in TESTS
            and isinstance(other, int)
            and other > INT32[1]
            and getattr(self, "stands_for", None) is not None
        ):
            return now().guess(op in ("<", "<=", "!="))  # it may be a number of bytes, which has more than 32 bits
        try:
            left, right = (self.expression, expression_of(other))[:: -1 if is_reflected else 1]
        except TypeError:
            return NotImplemented
        if op in ("//", "mod"):
            now().require(operation("!=", right, ZERO), "ZeroDivisionError")
        if op in "&|" and self.is_test and (isinstance(other, bool) or getattr(other, "is_test", False)):
            return all_hold([self, other], op * 2)
        result = integer(operation(op, left, right))
        return bool(result) if op in TESTS and isinstance(result, int) else result

    return apply


class Integer:
    is_stride = False  # as `x.stride(0)` gave it
    stands_for: Any = None  # the open value that was taken for this integer

    def __init__(self, expression: Expression, is_test: bool = False) -> None:
        self.expression, self.is_test = expression, is_test

    __add__, __radd__, __sub__, __rsub__ = _operator("+"), _operator("+", True), _operator("-"), _operator("-", True)
    __mul__, __rmul__, __mod__, __rmod__ = (
        _operator("*"),
        _operator("*", True),
        _operator("mod"),
        _operator("mod", True),
    )
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __and__, __rand__, __or__, __ror__ = _operator("&"), _operator("&", True), _operator("|"), _operator("|", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")

    def __hash__(self) -> int:
        return hash(self.expression)

    def __bool__(self) -> bool:
        return now().decide(condition_of(self))

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return extreme("max", self, -self)

    def __lshift__(self, count: Any) -> Any:
        return self * (1 << min(count.__index__(), 64))

    def __rshift__(self, count: Any) -> Any:
        return self // (1 << min(count.__index__(), 64))

    def __rlshift__(self, number: Any) -> Any:
        match self.expression:
            case Name(name) if (measured := now().memo.get(("logarithm", name))) is not None:
                return number * next_power_of_2(measured + 1)
        raise TypeError(number)

    def __rpow__(self, base: Any) -> Any:
        return self.__rlshift__(1) if base == 2 else NotImplemented

    def __pow__(self, exponent: Any) -> Any:
        return math.prod([self] * exponent) if isinstance(exponent, int) and 0 <= exponent < 5 else Real(self, exponent)

    def __truediv__(self, other: Any) -> Any:
        if hasattr(type(other), "numel"):
            return NotImplemented
        if self.stands_for is None and isinstance(other, Integer):  # or else it may be a tensor
            now().require(condition_of(other), "ZeroDivisionError")
        return Real(self, other, is_ratio=not isinstance(other, float | Real))

    def __rtruediv__(self, other: Any) -> "Real":
        if self.stands_for is None:
            now().require(condition_of(self), "ZeroDivisionError")
        return Real(other, self, is_ratio=not isinstance(other, float | Real))

    def __ceil__(self) -> "Integer":
        return self

    __floor__ = __trunc__ = __ceil__

    def bit_length(self) -> "Integer":
        """So that `1 << (n - 1).bit_length()` is the next power of 2."""
        length = new_integer("bit_length", (0, 32), is_guess=True, of=self)
        now().memo["logarithm", show(length.expression)] = self
        return length

    def negated(self) -> Any:
        return all_hold([integer(negation(condition_of(self)))])

    def __index__(self) -> int:
        """Where Python needs one number, as for an axis, it takes one and lists that as a default."""
        knowledge = now().knowledge
        for name in sorted(variables_in(self.expression)):
            wishes = [knowledge.preferred[name]] if name in knowledge.preferred else []
            usable = (
                each for each in (*wishes, 2, 1, 0) if knowledge.allows(operation("==", Name(name), Number(each)))
            )
            value = next(usable, None)
            if value is None:
                if not (example := knowledge.example(operation("<=", Name(name), Number(INT32[1] - 1)))):
                    raise Impossible
                value = example[name]
            if knowledge.bounds[name] != (value, value):
                now().assume(operation("==", Name(name), Number(value)))
                now().premises[f"{name} == {value}"] = None
        return value_at(self.expression, {name: low for name, (low, _) in knowledge.bounds.items()})


def as_stride(value: Any) -> Any:
    if isinstance(value, Integer):
        value = Integer(value.expression)
        value.is_stride = True
    return value


class Real:
    """A float whose value is open. It may be the quotient of two integers, which `math.ceil` then rounds exactly."""

    def __init__(self, *operands: Any, is_ratio: bool = False, is_free: bool = False) -> None:
        self._ratio, self._is_free, self._outcomes = operands if is_ratio else (), is_free, dict[Any, bool]()
        self.sources = sources_of(*operands)

    def _arithmetic(self, other: Any = 0) -> Any:
        return NotImplemented if hasattr(type(other), "numel") else Real(self, other)

    def _test(self, op: str, other: Any = 0) -> bool:
        """No facts are kept of floats, so only the first test of an input is sure to go either way."""
        key = op, other if isinstance(other, int | float) else object()
        if key not in self._outcomes:
            self._outcomes[key] = now().guess(True, not self._is_free or bool(self._outcomes), sources_of(self, other))
        return self._outcomes[key]

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _arithmetic
    __pow__ = __rpow__ = __neg__ = __abs__ = _arithmetic
    __lt__, __le__, __gt__ = partialmethod(_test, "<"), partialmethod(_test, "<="), partialmethod(_test, ">")
    __ge__, __bool__ = partialmethod(_test, ">="), partialmethod(_test, "!=")
    __eq__, __ne__ = partialmethod(_test, "=="), __bool__
    __hash__ = object.__hash__

    def __ceil__(self) -> Any:
        if not self._ratio:
            return math.floor(self)
        top, bottom = self._ratio
        return ceiling_division(top, bottom) if bottom > 0 else ceiling_division(-top, -bottom)

    def __trunc__(self) -> Any:
        return math.ceil(self) if self._ratio and self._ratio[0] * self._ratio[1] < 0 else math.floor(self)

    def __floor__(self) -> Any:
        return self._ratio[0] // self._ratio[1] if self._ratio else new_integer("rounded", is_guess=True, of=self)


def ceiling_division(dividend: Any, divisor: Any) -> Any:
    return (dividend + (divisor - 1)) // divisor


def extreme(op: str, *values: Any) -> Any:
    """`min` or `max`, with no fork."""
    result = expression_of(values[0])
    for other in map(expression_of, values[1:]):
        keeps = now().knowledge.truth(operation("<=" if op == "min" else ">=", result, other))
        result = operation(op, result, other) if keeps is None else result if keeps else other
    return integer(result)


def next_power_of_2(value: Any) -> Any:
    least, knowledge = expression_of(value), now().knowledge
    if isinstance(least, Number):
        return 1 << (least.value - 1).bit_length() if least.value > 0 else 0
    for name, argument in knowledge.powers.items():
        if least in (argument, Name(name)):
            return integer(Name(name))
    if knowledge.truth(operation(">=", least, Number(1))) is False:
        raise TypeError(value)
    now().assume_not_empty(operation(">=", least, Number(1)))  # Triton compiles no tile of size 0
    power = new_integer(f"next_power_of_2_{'_'.join(sorted(variables_in(least)))}", POWERS)
    knowledge.powers[show(power.expression)] = least
    return power
