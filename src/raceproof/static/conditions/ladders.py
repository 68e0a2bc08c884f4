"""A ladder is a row of conditions, each of which implies the one before: `n % 2 == 0`, `n % 4 == 0` and so on."""

from collections.abc import Callable, Sequence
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


def bounds_for_multiple(condition: Expression) -> tuple[Name, Ladder] | None:
    """For `s % 256 == 0`: the name, and the lower bounds up to `s >= 256`, which every positive multiple meets."""
    match condition:
        case Operation("==", (Operation("%", (Name() as subject, Number(step))), Number(0))):
            return subject, Ladder(range(2, step + 1), partial(binary, ">=", subject))
    return None


def joined(conditions: list[Expression]) -> list[Expression]:
    """With `n > 0` for `n != 0` and `n >= 0`, which may come from two alarms."""
    result = list(conditions)
    for name in (each.operands[0] for each in conditions if isinstance(each, Operation)):
        nonzero, natural = binary("!=", name, 0), binary(">=", name, 0)
        if nonzero in result and natural in result:
            result[result.index(nonzero)] = binary(">", name, 0)
            result.remove(natural)
    return result
