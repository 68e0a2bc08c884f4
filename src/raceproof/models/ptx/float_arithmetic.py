"""PTX's float instructions, on one value or on the two halves of a register."""

from collections.abc import Callable

from raceproof.ir.values import F32, Constant, Value
from raceproof.models import floats, integers
from raceproof.models.ptx.conversion import clamped
from raceproof.models.ptx.integer_arithmetic import write_comparison
from raceproof.models.ptx.parser import TYPES
from raceproof.models.ptx.step import Step, StepModels

FLOAT_ARITHMETIC = model = StepModels()

_FUNCTIONS = {
    "add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg", "abs": "fabs", "fma": "fma",
    "mad": "fma", "min": "minnum", "max": "maxnum", "sqrt": "sqrt", "sin": "sin", "cos": "cos", "ex2": "exp2",
    "lg2": "log2", "tanh": "__nv_tanhf",
}  # fmt: skip
_PREDICATES = {
    **{name: f"o{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"{name}u": f"u{name}" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{"num": "ord", "nan": "uno"},
}


def _lanes(step: Step, count: int) -> list[tuple[Value, ...]]:
    """The first operands, for each lane."""
    lane = TYPES[step.type_names[-1].removesuffix("x2")]
    operands = [integers.lanes_of(step.builder, step.read(1 + number), lane) for number in range(count)]
    return list(zip(*operands, strict=True))


def _for_each_lane(step: Step, function: Callable[..., Value], count: int) -> None:
    if step.has("rz", "rm", "rp", "xorsign", "oob") or len(step.operands) != count + 1 or len(step.type_names) > 1:
        step.write_arbitrary()
    else:
        step.write(
            step.builder.concatenate([clamped(step, function(*lane)) for lane in _lanes(step, count)], step.type)
        )


@model(*_FUNCTIONS)
def _function(step: Step) -> None:
    builder, name = step.builder, _FUNCTIONS[step.opcode]

    def lane(*operands: Value) -> Value:
        result = floats.arithmetic(builder, name, *operands)
        if step.has("NaN"):
            not_a_number = Constant(result.type, (1 << result.type.bits - 1) - 1)
            return builder.select(floats.compare(builder, "uno", *operands), not_a_number, result)
        return result

    is_binary = step.opcode in ("add", "sub", "mul", "div", "min", "max")
    _for_each_lane(step, lane, 3 if name == "fma" else 2 if is_binary else 1)


@model("rcp", "rsqrt")
def _reciprocal(step: Step) -> None:
    builder = step.builder

    def lane(value: Value) -> Value:
        divisor = floats.arithmetic(builder, "sqrt", value) if step.opcode == "rsqrt" else value
        return floats.arithmetic(
            builder, "fdiv", floats.convert(builder, Constant(F32, 0x3F800000), value.type), divisor
        )

    _for_each_lane(step, lane, 1)


@model("copysign")
def _copy_sign(step: Step) -> None:
    _for_each_lane(step, lambda sign, value: floats.arithmetic(step.builder, "copysign", value, sign), 2)


@model("setp", "set")
def _compare(step: Step) -> None:
    write_comparison(
        step, [floats.compare(step.builder, _PREDICATES[step.modifiers[0]], *lane) for lane in _lanes(step, 2)]
    )
