"""PTX's `cvt`, and what it shares with float arithmetic."""

from raceproof.ir.values import F32, I32, Constant, Value
from raceproof.models import floats, integers
from raceproof.models.ptx.parser import TYPES
from raceproof.models.ptx.step import Step

_TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def clamped(step: Step, value: Value) -> Value:
    """A float after `.sat` or `.relu`."""
    builder = step.builder
    if step.has("sat", "relu"):
        value = floats.arithmetic(builder, "maxnum", value, Constant(value.type, 0))
    if step.has("sat"):
        value = floats.arithmetic(
            builder, "minnum", value, floats.convert(builder, Constant(F32, 0x3F800000), value.type)
        )
    return value


def convert(step: Step) -> None:
    if len(step.type_names) != 2 or step.has("pack", "satfinite", "rs", "rna") or step.type_names[1].endswith("x2"):
        step.write_arbitrary()
    elif step.type_names[0].endswith("x2"):
        halves = [_converted(step, step.read(position), step.type_names[0][:-2]) for position in (2, 1)]
        step.write(step.builder.concatenate(halves, I32))
    else:
        step.write(_converted(step, step.read(1), step.type_names[0]), signed=step.type_names[0][0] == "s")


def _converted(step: Step, value: Value, name: str) -> Value:
    builder, result, to_signed = step.builder, TYPES[name], name[0] == "s"
    if not step.is_float and result.kind == "int":
        if step.has("sat"):
            return integers.saturate(builder, value, step.signed, result, to_signed)
        return builder.resize(value, result, step.signed)
    if rounding := step.has(*_TO_INTEGER):
        value = floats.arithmetic(builder, _TO_INTEGER[rounding], value)
    if result.kind == "int":
        if result.bits >= 32:
            return floats.convert(builder, value, result, to_signed)
        return integers.saturate(builder, floats.convert(builder, value, I32), True, result, to_signed)
    if direction := step.has("rz", "rm", "rp"):
        if value.type.bits == 64 and not step.is_float:
            return builder.arbitrary(f"the result of {step.text}", result)
        return clamped(step, floats.convert_toward(builder, value, result, step.signed, direction))
    return clamped(step, floats.convert(builder, value, result, step.signed))
