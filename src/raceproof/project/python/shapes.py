"""Shapes and strides. An input has as few dimensions as the wrapper's use of its shape allows."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from raceproof.project.python.execution import InputGuess, MatchedSizes, Raised, Relearn, now
from raceproof.project.python.formulas import exact_quotient
from raceproof.project.python.integers import (
    all_hold,
    ceiling_division,
    condition_of,
    expression_of,
    extreme,
    integer,
    new_integer,
    sources_of,
)
from raceproof.project.python.knowledge import SIZES
from raceproof.project.python.open_values import settled

MAX_RANK = 8


@dataclass
class InputRank:
    """Shared by an input and the tensors that take their dimensions from it."""

    name: str
    guess: InputGuess
    is_counted: bool = False  # the wrapper uses its number of elements, or its strides

    def at_least(self, rank: int) -> None:
        if self.guess.rank < rank <= MAX_RANK and not self.guess.is_stated:
            raise Relearn(self.name, InputGuess(rank))

    def exactly(self, rank: int) -> None:
        if not self.guess.is_stated:
            raise Relearn(self.name, InputGuess(rank, True))


def _rank_test(test: Callable[[int, Any], bool]) -> Callable[["Rank", Any], bool]:
    def compare(self: "Rank", other: Any) -> bool:
        if self.origin and not self.origin.guess.is_stated and isinstance(other, int) and 0 < other <= MAX_RANK:
            if isinstance(other, Rank):
                self.origin.at_least(int(other))
            elif test in (operator.eq, operator.ne):
                now().other_guesses.append((self.origin.name, InputGuess(other, True)))
            elif int(self) < (turning := other + (test in (operator.gt, operator.le))):  # the outcome changes there
                self.origin.at_least(turning - 1)
                now().other_guesses.append((self.origin.name, InputGuess(turning)))
        return test(int(self), int(other) if isinstance(other, Rank) else other)

    return compare


class Rank(int):
    """`x.dim()`. To compare it with a number suggests a walk in which the input has that many dimensions."""

    origin: InputRank | None = None
    __eq__, __ne__, __lt__ = _rank_test(operator.eq), _rank_test(operator.ne), _rank_test(operator.lt)
    __le__, __gt__, __ge__ = _rank_test(operator.le), _rank_test(operator.gt), _rank_test(operator.ge)
    __hash__ = int.__hash__


class Dimensions(tuple[Any, ...]):
    """A shape or a tensor's strides."""

    origin: InputRank | None = None

    @classmethod
    def of(cls, values: Sequence[Any], origin: InputRank | None) -> "Dimensions":
        made = cls(values)
        made.origin = origin
        return made

    def rank(self) -> Rank:
        rank = Rank(len(self))
        rank.origin = self.origin
        return rank

    def axis(self, position: Any) -> int:
        position = operator.index(position)
        if self.origin:
            self.origin.at_least(position + 1 if position >= 0 else max(-position, 2))
        if not -len(self) <= position < len(self):
            raise Raised
        return int(position % len(self))

    def __getitem__(self, position: Any) -> Any:
        if not isinstance(position, slice):
            return super().__getitem__(self.axis(position))
        if self.origin:
            start, stop = operator.index(position.start or 0), operator.index(position.stop or 0)
            self.origin.at_least(max(start + 1, -start, stop, 1 - stop))
        return Dimensions(super().__getitem__(position))

    def unpacked(self, count: int, has_star: bool) -> "Dimensions":
        if self.origin:
            self.origin.at_least(count) if has_star else self.origin.exactly(count)
        return self

    def numel(self) -> Any:
        if self.origin:
            self.origin.is_counted = True
        return math.prod(self)


def same_items(left: Sequence[Any], right: Sequence[Any]) -> Any:
    """`left == right` for tuples, with no fork."""
    origins = [getattr(each, "origin", None) for each in (left, right)]
    for origin, other, others_origin in zip(origins, (right, left), origins[::-1], strict=True):
        if origin:
            is_open = others_origin and not others_origin.guess.is_stated
            origin.at_least(len(other)) if is_open else origin.exactly(len(other))
    return len(left) == len(right) and all_hold([a == b for a, b in zip(left, right, strict=True)])


def sizes_given(arguments: Sequence[Any]) -> Dimensions:
    """`(2, 3)` from `f(2, 3)` or `f((2, 3))`."""
    whole = settled(arguments[0]) if len(arguments) == 1 else None
    sizes = whole if isinstance(whole, tuple | list) else arguments
    return Dimensions.of([integer(expression_of(each)) for each in sizes], getattr(whole, "origin", None))


def dense_strides(shape: Sequence[Any]) -> list[Any]:
    return [math.prod(tuple(shape)[axis + 1 :]) for axis in range(len(shape))]


def is_same(left: Any, right: Any) -> bool:
    return bool(now().knowledge.truth(expression_of(left == right)))


def note_as_matched(*shapes: Sequence[Any]) -> None:
    """An operation refuses most shapes that differ. No finding may rest on the sizes of two of them."""
    for one, other in itertools.combinations(shapes, 2):
        own, others = (
            [a for a in first if not any(is_same(a, b) for b in (1, *second))]
            for first, second in ((one, other), (other, one))
        )
        names = set(sources_of(*own)), set(sources_of(*others))
        if own and others and any(names):
            differ = all_hold([all_hold([a != b for b in other]) for a in own], "||")
            now().matched.append(
                MatchedSizes(names[0] or names[1], names[1] or names[0], condition_of(differ), now().place)
            )


def regrouped_strides(shape: Sequence[Any], strides: Sequence[Any], wanted: Sequence[Any]) -> list[Any] | None:
    """Those of a view with another shape. None if it joins dimensions that are not evenly spaced."""
    runs: list[tuple[Any, Any]] = []  # the size and the stride of each stretch that is, innermost first
    for size, stride in reversed([each for each in zip(shape, strides, strict=True) if not is_same(each[0], 1)]):
        if runs and is_same(stride, runs[-1][0] * runs[-1][1]):
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, stride))
    found, taken = list[Any](), 1
    for size in reversed(wanted):
        found.insert(0, taken * runs[0][1])
        taken *= size
        if runs[1:] and is_same(taken, runs[0][0]):
            runs, taken = runs[1:], 1
    if runs[1:] and len(wanted) > len(shape):
        raise TypeError(wanted)  # it may only split a dimension, by sizes whose product does not show that
    return None if runs[1:] else found


def sliced(part: slice, size: Any) -> tuple[Any, Any, int]:
    """The first index, the number of indices, and the step."""

    def position(given: Any, default: Any) -> Any:
        if settled(given) is None:
            return default
        return extreme("max", given + size, 0) if given < 0 else extreme("min", given, size)

    start, stop, every = position(part.start, 0), position(part.stop, size), operator.index(part.step or 1)
    if every < 1:
        raise TypeError(part)
    return start, ceiling_division(extreme("max", stop - start, 0), every), every


def require(test: Any) -> None:
    """What torch checks holds from here on."""
    if test is False:
        raise Raised
    now().require(condition_of(test))


def completed(wanted: Dimensions, count: Any) -> Dimensions:
    """The shape with its -1 worked out, for a tensor of `count` elements."""
    is_missing = [isinstance(each, int) and each == -1 for each in wanted]
    known = [each for each, missing in zip(wanted, is_missing, strict=True) if not missing]
    for size in known:
        now().assume_not_empty(condition_of(size >= 1))
    if not any(is_missing):
        if exact_quotient(expression_of(count), expression_of(math.prod(known))) != expression_of(1):
            require(math.prod(known) == count)
        return wanted
    quotient = exact_quotient(expression_of(count), expression_of(math.prod(known)))
    rest = new_integer("rows", SIZES) if quotient is None else integer(quotient)
    if quotient is None:
        require(rest * math.prod(known) == count)
    return Dimensions([rest if missing else each for each, missing in zip(wanted, is_missing, strict=True)])
