"""Integer operations that intrinsics, libdevice and PTX share, in terms that the solver can read."""

from raceproof.ir.builder import Builder
from raceproof.ir.folding import constant
from raceproof.ir.values import I8, I32, I64, Constant, Type, Value


def doubled(kind: Type) -> Type:
    return Type("int", kind.bits * 2)


def absolute(builder: Builder, value: Value) -> Value:
    return builder.select(builder.compare("slt", value, 0), builder.binary("sub", 0, value), value)


def wide_binary(builder: Builder, op: str, left: Value, right: Value, signed: bool) -> Value:
    """At twice the width, where it cannot overflow."""
    wide = doubled(left.type)
    return builder.binary(op, builder.resize(left, wide, signed), builder.resize(right, wide, signed))


def multiply_high(builder: Builder, left: Value, right: Value, signed: bool) -> Value:
    return builder.extract(wide_binary(builder, "mul", left, right, signed), left.type.bits, left.type)


def low_24_bits(builder: Builder, value: Value, signed: bool) -> Value:
    if signed:
        return builder.binary("ashr", builder.binary("shl", value, 8), 8)
    return builder.binary("and", value, 0xFFFFFF)


def multiply_24(builder: Builder, left: Value, right: Value, signed: bool) -> Value:
    return builder.binary("mul", low_24_bits(builder, left, signed), low_24_bits(builder, right, signed))


def saturate(builder: Builder, value: Value, signed: bool, result: Type, result_signed: bool) -> Value:
    """The nearest value that fits the result."""
    value = builder.resize(value, doubled(max(value.type, result)), signed)
    low = -(1 << result.bits - 1) if result_signed else 0
    value = builder.binary("smin", builder.binary("smax", value, low), low + (1 << result.bits) - 1)
    return builder.resize(value, result)


def absolute_difference(builder: Builder, left: Value, right: Value, signed: bool) -> Value:
    letter = "s" if signed else "u"
    return builder.binary(
        "sub", builder.binary(f"{letter}max", left, right), builder.binary(f"{letter}min", left, right)
    )


def funnel_shift(builder: Builder, high: Value, low: Value, amount: Value, left: bool, clamps: bool = False) -> Value:
    """Shifts the pair, and keeps the half that the bits move toward."""
    bits = high.type.bits
    amount = builder.binary("umin", amount, bits) if clamps else builder.binary("urem", amount, bits)
    rest = builder.binary("sub", bits, amount)
    up, down = (amount, rest) if left else (rest, amount)
    return builder.binary("or", builder.binary("shl", high, up), builder.binary("lshr", low, down))


def low_mask(builder: Builder, length: Value) -> Value:
    return builder.binary("sub", builder.binary("shl", 1, length), 1)


def extract_field(builder: Builder, value: Value, start: Value, length: Value, signed: bool) -> Value:
    """PTX's `bfe`."""
    start, length = (builder.resize(builder.binary("and", each, 0xFF), value.type) for each in (start, length))
    if not signed:
        return builder.binary("and", builder.binary("lshr", value, start), low_mask(builder, length))
    spare = builder.binary("sub", value.type.bits, builder.binary("umin", length, value.type.bits))
    return builder.binary("ashr", builder.binary("shl", builder.binary("ashr", value, start), spare), spare)


def insert_field(builder: Builder, field: Value, into: Value, start: Value, length: Value) -> Value:
    """PTX's `bfi`."""
    start, length = (builder.resize(builder.binary("and", each, 0xFF), into.type) for each in (start, length))
    mask = builder.binary("shl", low_mask(builder, length), start)
    kept = builder.binary("and", into, builder.binary("xor", mask, -1))
    return builder.binary("or", kept, builder.binary("and", builder.binary("shl", field, start), mask))


def permute_bytes(builder: Builder, low: Value, high: Value, selector: Value) -> Value:
    """PTX's `prmt`: each nibble picks a byte, and its top bit asks for that byte's sign instead."""
    pool, chosen = builder.concatenate([low, high], I64), []
    for position in range(4):
        nibble = builder.binary("lshr", selector, 4 * position)
        first_bit = builder.resize(builder.binary("mul", builder.binary("and", nibble, 7), 8), I64)
        byte = builder.resize(builder.binary("lshr", pool, first_bit), I8)
        wants_sign = builder.truth(builder.binary("and", nibble, 8))
        chosen.append(builder.select(wants_sign, builder.binary("ashr", byte, 7), byte))
    return builder.concatenate(chosen, I32)


def dot_product(
    builder: Builder, left: list[Value], right: list[Value], total: Value, signs: tuple[bool, bool]
) -> Value:
    for first, second in zip(left, right, strict=True):
        product = builder.binary("mul", builder.resize(first, I32, signs[0]), builder.resize(second, I32, signs[1]))
        total = builder.binary("add", total, product)
    return total


def lanes_of(builder: Builder, value: Value, lane: Type) -> list[Value]:
    return [builder.extract(value, first, lane) for first in range(0, value.type.bits, lane.bits)]


def find_first_set(builder: Builder, value: Value) -> Value:
    """Counts from 1, and gives 0 for 0."""
    position = builder.binary("add", builder.compute("ctz", value.type, value), 1)
    return builder.select(builder.truth(value), position, 0)


def find_nth_set(builder: Builder, mask: Value, base: Value, offset: Value) -> Value:
    """PTX's `fns`: the position of the offset-th set bit, upward from `base` or downward if it is negative."""
    found: Value = constant(I32, -1)
    downward = builder.compare("slt", offset, 0)
    wanted = builder.binary("umax", absolute(builder, offset), 1)
    from_base = builder.binary("shl", -1, base)
    to_base = low_mask(builder, builder.binary("add", base, 1))
    above, below = builder.binary("and", mask, from_base), builder.binary("and", mask, to_base)
    searched = builder.select(
        downward, below, builder.select(builder.truth(offset), above, builder.binary("and", above, below))
    )
    # Counted from the low end, the bit has a known rank. Halving finds the last position with fewer bits below it.
    count = builder.compute("popc", I32, searched)
    rank = builder.select(downward, builder.binary("add", builder.binary("sub", count, wanted), 1), wanted)
    position: Value = Constant(I32, 0)
    for step in (16, 8, 4, 2, 1):
        further = builder.binary("add", position, step)
        before = builder.compute("popc", I32, builder.binary("and", searched, low_mask(builder, further)))
        position = builder.select(builder.compare("ult", before, rank), further, position)
    return builder.select(builder.compare("ule", wanted, count), position, found)
