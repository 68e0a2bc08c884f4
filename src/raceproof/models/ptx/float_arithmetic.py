"""PTX's float instructions, on one value or on the two halves of a register."""

from collections.abc import Callable

from raceproof.ir.values import F32, F64, Value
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
_DOUBLE_ERROR = 2.0**-18  # of an approximate reciprocal


def _lanes(step: Step, count: int) -> list[tuple[Value, ...]]:
    """The first operands, for each lane."""
    lane = TYPES[step.type_names[-1].removesuffix("x2")]
    operands = [integers.lanes_of(step.builder, step.read(1 + number), lane) for number in range(count)]
    return [tuple(_flushed(step, value) for value in values) for values in zip(*operands, strict=True)]


def _flushed(step: Step, value: Value) -> Value:
    return floats.flushed(step.builder, value) if step.has("ftz") and value.type.kind != "int" else value


def _for_each_lane(step: Step, function: Callable[..., Value], count: int) -> None:
    if step.has("xorsign", "oob") or len(step.operands) != count + 1 or len(step.type_names) > 1:
        step.write_arbitrary()
    else:
        results = [clamped(step, _flushed(step, function(*lane))) for lane in _lanes(step, count)]
        step.write(step.builder.concatenate(results, step.type))


def _stated_rounding(step: Step) -> str | None:
    """The rounding modifier, unless the plain operation is sure to give that result."""
    is_plain = step.has("rn") and step.opcode in ("add", "sub", "fma", "mad")
    return None if is_plain or step.type not in (F32, F64) else step.has("rn", "rz", "rm", "rp")


@model(*_FUNCTIONS)
def _function(step: Step) -> None:
    builder, name = step.builder, _FUNCTIONS[step.opcode]

    def lane(*operands: Value) -> Value:
        if rounding := _stated_rounding(step):
            return floats.rounded_arithmetic(builder, "fma" if name == "fma" else step.opcode, rounding, *operands)
        if name == "fdiv" and step.has("approx"):
            return builder.compute("__nv_fast_fdividef", F32, *operands)
        error = floats.NARROW_ERRORS.get(operands[0].type, 0.0) if step.has("approx") else 0.0
        result = floats.arithmetic(builder, name, *operands, error=error)
        return floats.nan_if_either_is(builder, operands[0], operands[-1], result) if step.has("NaN") else result

    is_binary = step.opcode in ("add", "sub", "mul", "div", "min", "max")
    _for_each_lane(step, lane, 3 if name == "fma" else 2 if is_binary else 1)


@model("rcp", "rsqrt")
def _reciprocal(step: Step) -> None:
    builder = step.builder

    def upper_word(value: Value) -> Value:
        """The `.approx.ftz.f64` forms read and write only this half of a double."""
        is_gross = value.type == F64 and step.has("ftz")
        return builder.resize(builder.binary("and", builder.bits_of(value), -1 << 32), F64) if is_gross else value

    def lane(value: Value) -> Value:
        if rounding := _stated_rounding(step):
            return floats.rounded_arithmetic(builder, "rcp", rounding, value)
        divisor = floats.arithmetic(builder, "sqrt", upper_word(value)) if step.opcode == "rsqrt" else upper_word(value)
        one, error = floats.literal(builder, 1, value.type), _DOUBLE_ERROR if value.type == F64 else 0.0
        return upper_word(floats.arithmetic(builder, "fdiv", one, divisor, error=error))

    _for_each_lane(step, lane, 1)


@model("copysign")
def _copy_sign(step: Step) -> None:
    _for_each_lane(step, lambda sign, value: floats.arithmetic(step.builder, "copysign", value, sign), 2)


@model("setp", "set")
def _compare(step: Step) -> None:
    write_comparison(
        step, [floats.compare(step.builder, _PREDICATES[step.modifiers[0]], *lane) for lane in _lanes(step, 2)]
    )
