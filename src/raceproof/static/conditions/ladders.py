"""A ladder is a row of conditions, each of which implies the one before: `n % 2 == 0`, `n % 4 == 0` and so on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from raceproof.core.expression import Expression, Name, Number, Operation

Use = Literal[
    "usual",  # launches as people make them meet all of these at once
    "extra",  # one of these may join the usual ones
    "alone",  # together with others it would be an accident and no rule
]


@dataclass(eq=False, frozen=True)
class Ladder:
    rungs: Sequence[int]  # the weakest first
    at: Callable[[int], Expression]
    use: Use = "usual"
    raises: str | None = None  # the size that it keeps from being small
    limits: str | None = None  # the size or argument that it keeps from being large

    @property
    def strongest(self) -> Expression:
        return self.at(self.rungs[-1])


def binary(op: str, left: Expression, right: Expression | int) -> Expression:
    return Operation(op, (left, Number(right) if isinstance(right, int) else right))


def scaled(expression: Expression, scale: int) -> Expression:
    return expression if scale == 1 else binary("*", expression, scale)


def only(condition: Expression, use: Use = "usual") -> Ladder:
    return Ladder([0], lambda _: condition, use)


def is_one(name: str) -> Expression:
    return binary("==", Name(name), 1)


def bounds_for_multiples(conditions: list[Expression]) -> Iterator[tuple[Expression, Ladder]]:
    """For `s % 256 == 0`: the name, and lower bounds up to the least positive multiple that the conditions allow."""
    limits = list(filter(None, map(_as_limit, conditions)))
    for op, subject, step in limits:
        if op == "%":
            least = max([1, *(number for op, other, number in limits if (op, other) == (">=", subject))])
            yield subject, Ladder(range(2, -(-least // step) * step + 1), partial(binary, ">=", subject))


def _as_limit(condition: Expression) -> tuple[str, Expression, int] | None:
    match condition:
        case Operation("==", (Operation("%", (Name() as name, Number(step))), Number(0))):
            return "%", name, step
        case Operation("<=" | ">=" as op, (subject, Number(limit))):
            return op, subject, limit
    return None


def _implies(first: Expression, second: Expression) -> bool:
    ours, theirs = _as_limit(first), _as_limit(second)
    if not (ours and theirs) or ours[:2] != theirs[:2]:
        return False
    return {"%": ours[2] % (theirs[2] or 1) == 0, "<=": ours[2] <= theirs[2], ">=": ours[2] >= theirs[2]}[ours[0]]


def joined(conditions: list[Expression]) -> list[Expression]:
    """With `n > 0` for `n != 0` and `n >= 0`, which may come from two alarms, and without what another implies."""
    result = [each for each in conditions if not any(other != each and _implies(other, each) for other in conditions)]
    for name in (each.operands[0] for each in conditions if isinstance(each, Operation)):
        nonzero, natural = binary("!=", name, 0), binary(">=", name, 0)
        if nonzero in result and natural in result:
            result[result.index(nonzero)] = binary(">", name, 0)
            result.remove(natural)
    return result
