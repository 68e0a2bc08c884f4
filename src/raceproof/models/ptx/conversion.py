"""PTX's `cvt`, and the modifiers that it shares with float arithmetic.

Conversions to and from the floats of 8 bits or fewer, and `cvt.pack`, give open values.
"""

from raceproof.ir.builder import Builder
from raceproof.ir.values import F32, F64, I32, Constant, Type, Value
from raceproof.models import floats, integers
from raceproof.models.ptx.parser import TYPES
from raceproof.models.ptx.step import Step

_TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def clamped(step: Step, value: Value) -> Value:
    """A float after `.sat`, which turns NaN into 0, or after `.relu` and `.satfinite`, which keep it."""
    builder, kind, result = step.builder, value.type, value
    if step.has("sat", "relu"):
        result = floats.arithmetic(builder, "maxnum", result, Constant(kind, 0))
    if step.has("sat"):
        return floats.arithmetic(builder, "minnum", result, floats.literal(builder, 1, kind))
    if step.has("satfinite"):
        largest = floats.infinity_bits(kind) - 1
        result = floats.arithmetic(builder, "minnum", result, Constant(kind, largest))
        result = floats.arithmetic(builder, "maxnum", result, Constant(kind, largest | 1 << kind.bits - 1))
    return value if result is value else floats.nan_if_either_is(builder, value, value, result)


def convert(step: Step) -> None:
    if step.type_names == ["tf32", "f32"] and step.has("rna") and not step.has("satfinite"):
        step.write(_rounded_to_tf32(step.builder, step.read(1)))
    elif len(step.type_names) != 2 or step.has("pack", "rs", "rna", "tf32") or step.type_names[1].endswith("x2"):
        step.write_arbitrary()
    elif step.type_names[0].endswith("x2"):
        halves = [_converted(step, step.read(position), step.type_names[0][:-2]) for position in (2, 1)]
        step.write(step.builder.concatenate(halves, I32))
    else:
        step.write(_converted(step, step.read(1), step.type_names[0]), signed=step.type_names[0][0] == "s")


def _rounded_to_tf32(builder: Builder, value: Value) -> Value:
    """To 10 bits of fraction, with ties away from zero."""
    rounded = builder.binary("and", builder.binary("add", builder.bits_of(value), 1 << 12), -(1 << 13))
    return builder.select(floats.compare(builder, "uno", value, value), Constant(I32, 0x7FFFE000), rounded)


def _flushed(step: Step, value: Value) -> Value:
    """In a conversion, `.ftz` applies only to f32."""
    return floats.flushed(step.builder, value) if step.has("ftz") and value.type == F32 else value


def _converted(step: Step, value: Value, name: str) -> Value:
    builder, result, to_signed = step.builder, TYPES[name], name[0] == "s"
    if not step.is_float and result.kind == "int":
        if step.has("sat"):
            return integers.saturate(builder, value, step.signed, result, to_signed)
        return builder.resize(value, result, step.signed)
    value = _flushed(step, value)
    if rounding := step.has(*_TO_INTEGER):
        value = floats.arithmetic(builder, _TO_INTEGER[rounding], value)
    if result.kind == "int":
        return _to_integer(step, value, result, to_signed)
    if direction := step.has("rz", "rm", "rp"):
        value = floats.convert_toward(builder, value, result, step.signed, direction)
    else:
        value = floats.convert(builder, value, result, step.signed)
    return clamped(step, _flushed(step, value))


def _to_integer(step: Step, value: Value, result: Type, signed: bool) -> Value:
    builder = step.builder
    if result.bits >= 32:
        return floats.convert(builder, value, result, signed)
    narrow = integers.saturate(builder, floats.convert(builder, value, I32), True, result, signed)
    if value.type != F64:
        return narrow
    return builder.select(floats.compare(builder, "uno", value, value), Constant(result, 1 << result.bits - 1), narrow)
