"""Float arithmetic and conversions. Half and bfloat16 are computed in f32."""

from raceproof.ir.builder import Builder
from raceproof.ir.values import BOOL, F32, F64, I32, Constant, Type, Value


def _widened(builder: Builder, value: Value) -> Value:
    return builder.compute("fpext", F32, value) if value.type.kind != "int" and value.type.bits == 16 else value


def arithmetic(builder: Builder, function: str, *operands: Value) -> Value:
    wide = [_widened(builder, operand) for operand in operands]
    return convert(builder, builder.compute(function, wide[0].type, *wide), operands[0].type)


def compare(builder: Builder, predicate: str, left: Value, right: Value) -> Value:
    if predicate in ("true", "false"):
        return Constant(BOOL, int(predicate == "true"))
    return builder.compute(f"fcmp.{predicate}", BOOL, _widened(builder, left), _widened(builder, right))


def convert(builder: Builder, value: Value, result: Type, signed: bool = True) -> Value:
    """To an integer it rounds toward zero, and otherwise to the nearest. `signed` speaks of the integer side."""
    if value.type == result:
        return value
    value, letter = _widened(builder, value), "s" if signed else "u"
    if result.kind == "int":
        # The hardware converts to 32 bits, and a narrower result is cut from that.
        return builder.resize(builder.compute(f"fpto{letter}i", I32 if result.bits < 32 else result, value), result)
    wide = F32 if result.bits == 16 else result
    if value.type.kind == "int":
        value = builder.compute(f"{letter}itofp", wide, value)
    elif value.type != wide:
        value = builder.compute("fpext" if value.type.bits < wide.bits else "fptrunc", wide, value)
    return value if wide == result else builder.compute("fptrunc", result, value)


def convert_toward(builder: Builder, value: Value, result: Type, signed: bool, direction: str) -> Value:
    """Rounds to a float toward zero ("rz"), down ("rm") or up ("rp"): the nearest one, or its neighbour."""
    exact, nearest = convert(builder, value, F64, signed), convert(builder, value, result, signed)
    rounded, bits = convert(builder, nearest, F64), builder.bits_of(nearest)
    if direction == "rz":
        exact, rounded = (builder.compute("fabs", F64, each) for each in (exact, rounded))
    overshot = compare(builder, "olt" if direction == "rp" else "ogt", rounded, exact)
    grows = Constant(BOOL, 0) if direction == "rz" else builder.compare("slt" if direction == "rm" else "sge", bits, 0)
    neighbour = builder.select(grows, builder.binary("add", bits, 1), builder.binary("sub", bits, 1))
    return builder.resize(builder.select(overshot, neighbour, bits), result)
