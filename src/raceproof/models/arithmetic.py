"""Models of LLVM's intrinsics and libdevice's functions for integer and float arithmetic."""

import re
from functools import partial

from raceproof.ir import instructions as ins
from raceproof.ir.folding import FALSE, constant
from raceproof.ir.values import F64, I8, I16, I32, POINTER, Constant, Value
from raceproof.models import floats, integers
from raceproof.models.call import Call, NoModelError, external

_BIT_FUNCTIONS = {"ctpop": "popc", "ctlz": "clz", "cttz": "ctz", "bitreverse": "brev"}
_FLOAT_FUNCTIONS = {
    "nearbyint": "rint", "roundeven": "rint", "minimum": "minnum", "maximum": "maxnum",
    "minimumnum": "minnum", "maximumnum": "maxnum", "fmin": "minnum", "fmax": "maxnum",
}  # fmt: skip


def _lanes(call: Call) -> list[list[Value]]:
    """The arguments of each lane of a call on vectors."""
    width = len(call.results)
    return [call.arguments[lane::width] for lane in range(width)]


@external(r"llvm\.([su])(min|max)\..*")
def _extreme(call: Call, sign: str, which: str) -> list[Value]:
    return [call.builder.binary(sign + which, *lane) for lane in _lanes(call)]


@external(r"__nv_(u?)(?:ll)?(min|max)")
def _libdevice_extreme(call: Call, unsigned: str, which: str) -> Value:
    return call.builder.binary((unsigned or "s") + which, *call.arguments)


@external(r"__nv_l*abs")
@external(r"llvm\.abs\.i\d+")
def _absolute(call: Call) -> Value:
    return integers.absolute(call.builder, call.arguments[0])


@external(r"__nv_(popc|clz|brev)(?:ll)?")
@external(r"llvm\.(ctpop|ctlz|cttz|bitreverse|bswap)\.i\d+")
def _bit_function(call: Call, name: str) -> Value:
    value = call.arguments[0]
    return call.builder.resize(call.builder.compute(_BIT_FUNCTIONS.get(name, name), value.type, value), call.result)


@external(r"__nv_ffs(?:ll)?")
def _find_first_set(call: Call) -> Value:
    return call.builder.resize(integers.find_first_set(call.builder, call.arguments[0]), call.result)


@external(r"llvm\.nvvm\.fns")
def _find_nth_set(call: Call) -> Value:
    return integers.find_nth_set(call.builder, *call.arguments)


@external(r"__nv_(u?)mul(24|hi|64hi)")
def _multiply(call: Call, unsigned: str, kind: str) -> Value:
    multiply = integers.multiply_24 if kind == "24" else integers.multiply_high
    return multiply(call.builder, call.arguments[0], call.arguments[1], not unsigned)


@external(r"__nv_(u?)(r?)hadd")
def _average(call: Call, unsigned: str, rounds_up: str) -> Value:
    total = integers.wide_binary(call.builder, "add", call.arguments[0], call.arguments[1], not unsigned)
    return call.builder.extract(call.builder.binary("add", total, len(rounds_up)), 1, call.result)


@external(r"__nv_(u?)sad")
def _sum_of_differences(call: Call, unsigned: str) -> Value:
    left, right, total = call.arguments
    return call.builder.binary("add", integers.absolute_difference(call.builder, left, right, not unsigned), total)


@external(r"__nv_byte_perm")
@external(r"llvm\.nvvm\.prmt")
def _permute(call: Call) -> Value:
    low, high, selector = call.arguments
    if call.name.startswith("__nv_"):
        selector = call.builder.binary("and", selector, 0x7777)
    return integers.permute_bytes(call.builder, low, high, selector)


@external(r"llvm\.fsh([lr])\.i\d+")
def _funnel_shift(call: Call, direction: str) -> Value:
    high, low, amount = call.arguments
    return integers.funnel_shift(call.builder, high, low, amount, left=direction == "l")


@external(r"llvm\.([su])(add|sub|mul)\.with\.overflow\.i\d+")
def _with_overflow(call: Call, sign: str, op: str) -> list[Value]:
    builder, (left, right) = call.builder, call.arguments
    wrapped, exact = builder.binary(op, left, right), integers.wide_binary(builder, op, left, right, sign == "s")
    return [wrapped, builder.compare("ne", builder.resize(wrapped, exact.type, sign == "s"), exact)]


@external(r"llvm\.([su])(add|sub)\.sat\..*")
def _saturating(call: Call, sign: str, op: str) -> list[Value]:
    exact = [integers.wide_binary(call.builder, op, left, right, sign == "s") for left, right in _lanes(call)]
    return [integers.saturate(call.builder, value, True, call.result, sign == "s") for value in exact]


@external(r"llvm\.nvvm\.idp([24])a\.([su])\.([su])")
def _dot_product(call: Call, width: str, first: str, second: str) -> Value:
    left = integers.lanes_of(call.builder, call.arguments[0], I8 if width == "4" else I16)
    right = integers.lanes_of(call.builder, call.arguments[1], I8)
    if width == "2":
        right = right[:2] if call.arguments[2] == FALSE else right[2:]
    return integers.dot_product(call.builder, left, right, call.arguments[-1], (first == "s", second == "s"))


@external(r"llvm\.(?:expect|launder\.invariant\.group|strip\.invariant\.group|annotation|ptr\.annotation)\..*")
def _first_argument(call: Call) -> Value:
    return call.arguments[0]


@external(r"llvm\.ptrmask\..*")
def _mask_pointer(call: Call) -> Value:
    builder, (pointer, mask) = call.builder, call.arguments
    return builder.index(pointer, builder.binary("and", builder.bits_of(pointer), builder.binary("xor", mask, -1)), -1)


@external(r"llvm\.is\.constant\..*")
@external(r"__nvvm_reflect")
@external(r"llvm\.nvvm\.reflect")
def _zero(call: Call) -> Value:
    return Constant(call.result, 0)


@external(r"(?:__nv_)?nanf?|_ZL?\dnanf?PKc")
def _not_a_number(call: Call) -> Value:
    return Constant(call.result, 0x7FC << 20 if call.result.bits == 32 else 0x7FF8 << 48)


@external(r"llvm\.objectsize\..*")
def _unknown_size(call: Call) -> Value:
    return constant(call.result, -1 if call.arguments[1] == FALSE else 0)


# Floats


@external(r"__nv_(fabs|fmin|fmax|sqrt|floor|ceil|trunc|rint|nearbyint|round|copysign|fma)f?")
@external(r"llvm\.(fma|sqrt|fabs|floor|ceil|trunc|rint|nearbyint|round|roundeven|copysign)\..*")
@external(r"llvm\.((?:min|max)(?:num|imum|imumnum)|sin|cos|exp2?|log(?:2|10)?|pow)\..*")
@external(r"llvm\.nvvm\.(fabs|fmin|fmax|sqrt|floor|ceil|trunc|fma|sin|cos)\..*")
def _float_function(call: Call, name: str) -> list[Value]:
    if re.search(r"\.(xorsign|relu|sat|oob|nan|r[zmp])\.", call.name):
        return call.arbitrary(call.name)
    results = _on_each_lane(call, _FLOAT_FUNCTIONS.get(name, name))
    if name in ("minimum", "maximum"):
        lanes = zip(_lanes(call), results, strict=True)
        return [floats.nan_if_either_is(call.builder, left, right, result) for (left, right), result in lanes]
    return results


def _on_each_lane(call: Call, function: str, error: float = 0.0) -> list[Value]:
    flush = partial(floats.flushed, call.builder) if ".ftz" in call.name else lambda value: value
    return [flush(floats.arithmetic(call.builder, function, *map(flush, lane), error=error)) for lane in _lanes(call)]


@external(r"llvm\.fmuladd\..*")
def _multiply_and_add(call: Call) -> list[Value]:
    """The compiler may or may not fuse these, as with any product and sum."""
    multiply, add = (partial(floats.arithmetic, call.builder, function) for function in ("fmul", "fadd"))
    return [add(multiply(left, right), addend) for left, right, addend in _lanes(call)]


@external(r"llvm\.nvvm\.(ex2|lg2)\.approx.*")
def _base_two(call: Call, name: str) -> list[Value]:
    return _on_each_lane(call, "exp2" if name == "ex2" else "log2", floats.NARROW_ERRORS.get(call.result, 0.0))


@external(r"llvm\.is\.fpclass\.(?:f16|bf16|f32|f64)")
def _float_class(call: Call) -> Value:
    builder, (value, classes) = call.builder, call.arguments
    fraction = floats.FRACTION_BITS[value.type]
    bits, sign = builder.bits_of(value), 1 << value.type.bits - 1
    infinity, quiet = floats.infinity_bits(value.type), 1 << fraction - 1
    magnitudes = [(0, 0), (1, (1 << fraction) - 1), (1 << fraction, infinity - 1), (infinity, infinity)]
    nans = [(infinity + 1, infinity + quiet - 1), (infinity + quiet, sign - 1)]
    negatives = [(sign + low, sign + high) for low, high in reversed(magnitudes)]
    found: Value = FALSE
    for number, (low, high) in enumerate(nans + negatives + magnitudes):
        if isinstance(classes, Constant) and classes.bits >> number & 1:
            tested = builder.binary("and", bits, sign - 1) if number < len(nans) else bits
            found = builder.binary("or", found, builder.compare("ule", builder.binary("sub", tested, low), high - low))
    return found


@external(r"__nv_\w+_as_\w+")
def _reinterpret(call: Call) -> Value:
    return call.builder.resize(call.arguments[0], call.result)


@external(r"__nv_double2(lo|hi)int")
def _half_of_double(call: Call, half: str) -> Value:
    return call.builder.extract(call.arguments[0], 32 if half == "hi" else 0, I32)


@external(r"__nv_hiloint2double")
def _double_of_halves(call: Call) -> Value:
    return call.builder.concatenate(call.arguments[::-1], F64)


@external(r"__nv_(fast_)?sincos(pi)?(f?)")
def _sine_and_cosine(call: Call, _: str | None, pi: str | None, single: str) -> None:
    angle, *targets = call.arguments
    for name, target in zip(("sin", "cos"), targets, strict=True):
        call.builder.effect(
            ins.Store, target, call.builder.compute(f"__nv_{name}{pi or ''}{single}", angle.type, angle)
        )


@external(r"__nv_modff?")
def _split_fraction(call: Call) -> Value:
    builder, (value, target) = call.builder, call.arguments
    whole = builder.compute("trunc", value.type, value)
    builder.effect(ins.Store, target, whole)
    fraction = builder.select(
        floats.compare(builder, "oeq", value, whole),
        Constant(value.type, 0),
        builder.compute("fsub", value.type, value, whole),
    )
    return builder.compute("copysign", value.type, fraction, value)


@external(r"__nv_frexp(f?)")
def _split_exponent(call: Call, single: str) -> Value:
    builder, (value, target) = call.builder, call.arguments
    logarithm = builder.compute(f"__nv_ilogb{single}", I32, value)
    is_ordinary = builder.compare("ult", builder.binary("add", logarithm, 2048), 4096)  # not zero, infinite or NaN
    exponent = builder.select(is_ordinary, builder.binary("add", logarithm, 1), 0)
    builder.effect(ins.Store, target, exponent)
    return builder.compute(f"__nv_ldexp{single}", value.type, value, builder.binary("sub", 0, exponent))


@external(r"__nv_remquo(f?)")
def _remainder_and_quotient(call: Call, single: str) -> Value:
    builder, (left, right, target) = call.builder, call.arguments
    remainder = builder.compute(f"__nv_remainder{single}", left.type, left, right)
    quotient = builder.compute("fdiv", left.type, builder.compute("fsub", left.type, left, remainder), right)
    whole = floats.convert(builder, builder.compute("rint", left.type, quotient), I32)
    builder.effect(ins.Store, target, builder.binary("srem", whole, 8))
    return remainder


@external(r"__nv_\w+")
def _libdevice(call: Call) -> Value:
    """libdevice's other functions take numbers and return one. What else has such a name is not libdevice's."""
    kinds = [value.type for value in call.arguments] + call.results
    if POINTER in kinds or len(call.results) != 1 or all(kind.kind == "int" for kind in kinds):
        raise NoModelError(f"{call.name} is not modelled")
    return call.builder.compute(call.name, call.result, *call.arguments)
