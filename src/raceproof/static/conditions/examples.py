"""Compares conditions with the sizes and arguments that the source is seen to pass."""

from raceproof.core.expression import ArrayFact, Expression, Name, Number, Operation, evaluate, show, walk
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.static.strided import NO_OVERLAP


def breaks(launch: Launch, condition: Expression) -> bool:
    sizes = {name: size for name in DIMENSION_NAMES if (size := launch.size(name))}
    values = {name: value for name, value in (sizes | dict(launch.arguments)).items() if isinstance(value, int)}
    if isinstance(condition, ArrayFact) and condition.kind == NO_OVERLAP:
        return any(show(stride) in values for stride in condition.bounds)  # only a check can tell
    try:
        return not evaluate(condition, values.__getitem__, lambda array, position: values[f"{array}[{position}]"])
    except (KeyError, ValueError, ZeroDivisionError):
        return False  # it speaks of what the launch leaves open


def picks_among_listed_values(condition: Expression, launch: Launch) -> bool:
    """It speaks only of an `n` that the source sets to `wide ? 16 : 2`, so it could only drop one of those."""
    equations = (each.operands for each in launch.assumptions if isinstance(each, Operation) and each.op == "==")
    names = {each for each in walk(condition) if isinstance(each, Name)}
    is_scalar = launch.origin is not None and not isinstance(condition, ArrayFact)
    return is_scalar and any(names == {left} and _lists_numbers(right) for left, right in equations)


def _lists_numbers(value: Expression) -> bool:
    if isinstance(value, Operation) and value.op == "?:":
        return all(map(_lists_numbers, value.operands[1:]))
    return isinstance(value, Number)
