"""Compares conditions with the sizes and arguments that the source is seen to pass."""

from raceproof.core.expression import ArrayFact, Expression, evaluate, show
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
