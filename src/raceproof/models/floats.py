"""Float arithmetic and conversions, as the PTX ISA defines them.

Half and bfloat16 are computed in f32 and then rounded. That gives the right result for one addition, multiplication,
division or square root, since f32 has more than twice their precision. Fused multiply-adds and conversions from wider
types would be rounded twice that way, so they go through f64.
"""

import struct

from raceproof.ir.builder import Builder
from raceproof.ir.values import BF16, BOOL, F16, F32, F64, I32, Constant, Type, Value

FRACTION_BITS = {F16: 10, BF16: 7, F32: 23, F64: 52}
# Of the approximate instructions on these types, `ex2` and `tanh`.
NARROW_ERRORS = {F16: 2.0**-8, BF16: 2.0**-6}
# PTX's rounding modifiers, as libdevice spells them.
_DIRECTIONS = {"rn": "rn", "rz": "rz", "rm": "rd", "rp": "ru"}


def infinity_bits(kind: Type) -> int:
    return (1 << kind.bits - 1) - (1 << FRACTION_BITS[kind])


def canonical_nan(kind: Type) -> Constant:
    return Constant(kind, (1 << kind.bits - 1) - 1)


def literal(builder: Builder, number: float, kind: Type) -> Value:
    return convert(builder, Constant(F32, int.from_bytes(struct.pack(">f", number))), kind)


def _widened(builder: Builder, value: Value) -> Value:
    return builder.compute("fpext", F32, value) if value.type.kind != "int" and value.type.bits == 16 else value


def arithmetic(builder: Builder, function: str, *operands: Value, error: float = 0.0) -> Value:
    """`error` is relative, for an instruction that is rougher than `functions.error_bound` allows for its function."""
    kind, wide = operands[0].type, [_widened(builder, operand) for operand in operands]
    if function == "fma" and kind.bits == 16:
        return convert(builder, builder.compute("fma.to_odd", F64, *wide), kind)
    if function == "fmul" and kind.bits == 16:
        error = 2.0 ** -FRACTION_BITS[kind]  # if it is fused with a sum, the product is not rounded
    result = builder.compute(function, wide[0].type, *wide)
    if error:
        result = builder.compute("approximate", result.type, result, literal(builder, error, F32))
    return convert(builder, result, kind)


def rounded_arithmetic(builder: Builder, operation: str, rounding: str, *operands: Value) -> Value:
    """`add`, `sub`, `mul`, `div`, `rcp`, `sqrt` or `fma` on f32 or f64, rounded as stated. Nothing fuses these."""
    single = operands[0].type == F32
    name = f"fma{'f' * single}" if operation == "fma" else f"{'f' if single else 'd'}{operation}"
    return builder.compute(f"__nv_{name}_{_DIRECTIONS[rounding]}", operands[0].type, *operands)


def nan_if_either_is(builder: Builder, left: Value, right: Value, otherwise: Value) -> Value:
    return builder.select(compare(builder, "uno", left, right), canonical_nan(otherwise.type), otherwise)


def flushed(builder: Builder, value: Value) -> Value:
    """PTX's `.ftz`: a subnormal number becomes a zero of its sign."""
    bits = builder.bits_of(value)
    is_tiny = builder.compare("eq", builder.binary("and", bits, infinity_bits(value.type)), 0)
    sign = builder.binary("and", bits, 1 << value.type.bits - 1)
    return builder.resize(builder.select(is_tiny, sign, bits), value.type)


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
    if value.type.kind == "int" and result == BF16:
        value = _as_double(builder, value, signed)
    elif value.type.kind == "int":
        # Every integer within a half's range is exact in f32.
        value = builder.compute(f"{letter}itofp", F32 if result == F16 else result, value)
    if value.type == result:
        return value
    return builder.compute("fpext" if value.type.bits < result.bits else "fptrunc", result, value)


def _as_double(builder: Builder, value: Value, signed: bool) -> Value:
    """The value itself, or else a double that rounds as it does to every narrower float, in every direction."""
    if value.type.kind == "int" and value.type.bits == 64:
        # Beyond 2^53, the lowest 11 bits count only for whether any of them is set.
        magnitude = builder.binary("smax", value, builder.binary("xor", value, -1)) if signed else value
        sticky = builder.binary("add", builder.binary("and", value, 0x7FF), 0x7FF)
        shortened = builder.binary("and", builder.binary("or", value, sticky), ~0x7FF)
        value = builder.select(builder.compare("ult", magnitude, 1 << 53), value, shortened)
    return convert(builder, value, F64, signed)


def convert_toward(builder: Builder, value: Value, result: Type, signed: bool, direction: str) -> Value:
    """Rounds to a float toward zero ("rz"), down ("rm") or up ("rp"): the nearest one, or its neighbour."""
    if value.type == Type("int", 64) and result == F64:
        return builder.compute(f"__nv_{'u' * (not signed)}ll2double_{_DIRECTIONS[direction]}", F64, value)
    exact = _as_double(builder, value, signed)
    nearest = convert(builder, exact, result)
    rounded, bits = convert(builder, nearest, F64), builder.bits_of(nearest)
    if direction == "rz":
        exact, rounded = (builder.compute("fabs", F64, each) for each in (exact, rounded))
    overshot = compare(builder, "olt" if direction == "rp" else "ogt", rounded, exact)
    grows = Constant(BOOL, 0) if direction == "rz" else builder.compare("slt" if direction == "rm" else "sge", bits, 0)
    neighbour = builder.select(grows, builder.binary("add", bits, 1), builder.binary("sub", bits, 1))
    return builder.resize(builder.select(overshot, neighbour, bits), result)
