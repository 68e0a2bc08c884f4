"""Float instructions and conversions in the emulator, bit for bit against the ISA's definitions in exact arithmetic."""

import math
import random
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np
import pytest

from emulated import Kernels
from raceproof.ir import instructions as ins

THREADS = 512


class Format(NamedTuple):
    """Numbers are Fractions, apart from zeros, infinities and NaN, which are Python's floats."""

    bits: int
    fraction: int

    @property
    def infinity(self):
        return (1 << self.bits - 1) - (1 << self.fraction)

    @property
    def least_exponent(self):
        return 2 - (1 << self.bits - self.fraction - 2)

    def value(self, word):
        sign, rest = -1 if word >> self.bits - 1 & 1 else 1, word % (1 << self.bits - 1)
        if not 0 < rest < self.infinity:
            return math.nan if rest > self.infinity else math.copysign(math.inf if rest else 0, sign)
        exponent, digits = divmod(rest, 1 << self.fraction)
        digits += bool(exponent) << self.fraction
        return sign * digits * Fraction(2) ** (max(exponent, 1) - 1 + self.least_exponent - self.fraction)

    def word(self, number, mode="rn"):
        if number != number:
            return "nan"
        sign = is_negative(number) << self.bits - 1
        if number == 0 or abs(number) == math.inf:
            return sign | self.infinity * (number != 0)
        size = abs(Fraction(number))
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent = max(exponent - (Fraction(2) ** exponent > size), self.least_exponent)
        away = mode == ("rm" if sign else "rp")
        rounded = round if mode == "rn" else math.ceil if away else math.floor
        digits = rounded(size / Fraction(2) ** (exponent - self.fraction))
        limit = self.infinity - (mode != "rn" and not away)
        return sign | min((exponent - self.least_exponent << self.fraction) + digits, limit)

    def flushed(self, word):
        return word if word == "nan" or word & self.infinity else word & 1 << self.bits - 1


FORMATS = {"f16": Format(16, 10), "bf16": Format(16, 7), "f32": Format(32, 23), "f64": Format(64, 52)}
INTEGERS = {f"{sign}{bits}": bits for sign in "su" for bits in (8, 16, 32, 64)}
TO_INTEGER = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
MODES = ("rn", "rz", "rm", "rp")


def is_negative(number):
    return math.copysign(1, number) < 0 if isinstance(number, float) else number < 0


def width(name):
    return INTEGERS.get(name) or FORMATS[name].bits


def narrows(source, target):
    return source != target and width(target) <= width(source)


def integer_range(name):
    low = -(name[0] == "s") << INTEGERS[name] - 1
    return low, low + (1 << INTEGERS[name]) - 1


def finished(number, target, modifiers):
    """Rounds, flushes and clamps a result."""
    form = FORMATS[target]
    word = form.word(number, next((mode for mode in MODES if mode in modifiers), "rn"))
    word = form.flushed(word) if "ftz" in modifiers else word
    if word == "nan":
        return 0 if "sat" in modifiers else word
    if "satfinite" in modifiers and abs(form.value(word)) == math.inf:
        word -= 1
    if {"sat", "relu"} & set(modifiers) and is_negative(form.value(word)):
        return 0
    return min(word, form.word(1)) if "sat" in modifiers else word


def converted(text, word, *_):
    *modifiers, target, source = text.split(".")
    if source in INTEGERS:
        low, high = integer_range(source)
        return finished(low + (word - low) % (high - low + 1), target, modifiers)
    form = FORMATS[source]
    number = form.value(form.flushed(word) if "ftz" in modifiers and source == "f32" else word)
    rounding = next((TO_INTEGER[each] for each in modifiers if each in TO_INTEGER), None)
    if rounding and isinstance(number, Fraction):
        number = rounding(number) or math.copysign(0, number)
    if target in FORMATS:
        return finished(number, target, [each for each in modifiers if each != "ftz" or target == "f32"])
    if number != number:
        return (source == "f64" or width(target) == 64) << width(target) - 1
    low, high = integer_range(target)
    return int(min(max(number, low), high)) % (1 << width(target))


def exactly(operation, x, y, z, rounds_down):
    def stand_in(number):
        return number if isinstance(number, float) else float(1 - 2 * (number < 0))

    def total(left, right):
        if not all(isinstance(each, Fraction) or each == 0 for each in (left, right)):
            return stand_in(left) + stand_in(right)
        signs = (is_negative(left), is_negative(right))
        return Fraction(left) + Fraction(right) or (-0.0 if (any if rounds_down else all)(signs) else 0.0)

    def times(left, right):
        return (
            left * right
            if isinstance(left, Fraction) and isinstance(right, Fraction)
            else stand_in(left) * stand_in(right)
        )

    def inverse(number):
        return math.copysign(math.inf, number) if number == 0 else 1 / number

    def extreme(choose):
        numbers = [each for each in (x, y) if each == each]
        return choose(numbers, key=lambda each: (each, not is_negative(each)), default=math.nan)

    return {
        "add": lambda: total(x, y), "sub": lambda: total(x, -y), "mul": lambda: times(x, y),
        "div": lambda: times(x, inverse(y)), "rcp": lambda: inverse(x), "fma": lambda: total(times(x, y), z),
        "min": lambda: extreme(min), "max": lambda: extreme(max), "neg": lambda: -x, "abs": lambda: abs(x),
    }[operation]()  # fmt: skip


def computed(text, *words):
    operation, *modifiers, name = text.split(".")
    form = FORMATS[name]
    x, y, z = (form.value(form.flushed(word) if "ftz" in modifiers else word) for word in words)
    if operation == "set":
        return 0xFFFFFFFF * (x < y)
    if "NaN" in modifiers and (x != x or y != y):
        return "nan"
    return finished(exactly(operation, x, y, z, "rm" in modifiers), name, modifiers)


CONVERSIONS = [
    *(f"cvt.{mode}.{to}.{of}" for mode, to, of in product(MODES, FORMATS, FORMATS) if narrows(of, to)),
    *(f"cvt.{mode}.{to}.{of}" for mode, to, of in product(MODES, FORMATS, ("s32", "u32", "s64", "u64"))),
    *(f"cvt.rzi.{to}.{of}" for to, of in product(INTEGERS, FORMATS)),
    *(f"cvt.{mode}.{to}.{of}" for mode, of in product(TO_INTEGER, FORMATS) for to in ("s32", of)),
    "cvt.f32.f16", "cvt.f64.bf16", "cvt.ftz.f64.f32", "cvt.rn.ftz.f32.f64", "cvt.rpi.ftz.s32.f32", "cvt.rp.ftz.f16.f32",
    "cvt.sat.f32.f32", "cvt.rn.sat.f16.f32", "cvt.rn.relu.f16.f32", "cvt.rz.relu.bf16.f32", "cvt.rn.satfinite.f16.f32",
    "cvt.rn.relu.satfinite.bf16.f32",
]  # fmt: skip
ARITHMETIC = [
    *(".".join(parts) for parts in product(("add", "sub", "mul", "div", "rcp", "fma"), MODES, ("f32", "f64"))),
    *(".".join(parts) for parts in product(("add", "mul", "fma.rn", "min", "max", "neg", "abs"), FORMATS)),
    *(".".join(parts) for parts in product(("add", "mul", "fma.rn", "min", "abs", "set.lt"), ["ftz"], ("f16", "f32"))),
    "add.sat.f32", "mul.sat.f16", "fma.rn.relu.f16", "fma.rn.relu.bf16", "max.NaN.f32", "min.NaN.f16", "div.rp.ftz.f32",
]  # fmt: skip
# CUDA C++ that must give what an instruction gives.
SPELLINGS = {
    "__float_as_uint(fminf(F32(a), F32(b)))": "min.f32",
    "__double_as_longlong(fmax(F64(a), F64(b)))": "max.f64",
    "__float_as_uint(__fmaf_rd(F32(a), F32(b), F32(c)))": "fma.rm.f32",
    "__float_as_uint(__saturatef(F32(a)))": "cvt.sat.f32.f32",
    "(long long)F32(a)": "cvt.rzi.s64.f32",
    "(unsigned)F64(a)": "cvt.rzi.u32.f64",
    "(unsigned)__float2int_rn(F32(a))": "cvt.rni.s32.f32",
    "__float2ull_rz(F32(a))": "cvt.rzi.u64.f32",
    "(unsigned)__double2int_ru(F64(a))": "cvt.rpi.s32.f64",
    "__half_as_ushort(__double2half(F64(a)))": "cvt.rn.f16.f64",
    "__builtin_bit_cast(unsigned short, (_Float16)F64(a))": "cvt.rn.f16.f64",
    "({ *cell = F32(a); atomicAdd(cell, F32(b)); __float_as_uint(*cell); })": "add.ftz.f32",
}


def types_of(text):
    """Of the result and the operands."""
    parts = text.split(".")
    return parts[-2] if parts[0] == "cvt" else "u32" if parts[0] == "set" else parts[-1], parts[-1]


def assembly(text):
    (result, source), operation = types_of(text), text.partition(".")[0]
    count = 3 if operation == "fma" else 1 if operation in ("cvt", "rcp", "neg", "abs") else 2
    kinds = {8: ("short", "h"), 16: ("short", "h"), 32: ("int", "r"), 64: ("long long", "l")}
    (result_type, result_letter), (source_type, letter) = kinds[width(result)], kinds[width(source)]
    operands = ", ".join(f'"{letter}"(({source_type}){name})' for name in "abc"[:count])
    text = text.replace(f".{source}", f".u32.{source}") if operation == "set" else text
    places = ", ".join(f"%{number}" for number in range(count + 1))
    return f'({{ {result_type} d; asm("{text} {places};" : "={result_letter}"(d) : {operands}); d; }})'


EXPRESSIONS = {assembly(text): text for text in CONVERSIONS + ARITHMETIC} | SPELLINGS
BY_SOURCE = {
    name: [each for each, text in EXPRESSIONS.items() if types_of(text)[1] == name]
    for name in (*FORMATS, "s32", "u32", "s64", "u64")
}
KERNELS = Kernels(
    "#include <cuda_fp16.h>\n#define F32 __uint_as_float\n#define F64 __longlong_as_double\n"
    + "".join(
        f"__global__ void from_{name}(const unsigned long long *in, unsigned long long *out, float *cells) {{\n"
        "int t = threadIdx.x; unsigned long long a = in[3 * t], b = in[3 * t + 1], c = in[3 * t + 2];\n"
        "float *cell = cells + t;\n"
        + "".join(f"out[{number * THREADS} + t] = {each};\n" for number, each in enumerate(expressions))
        + "}\n"
        for name, expressions in BY_SOURCE.items()
    )
)


def operands(name):
    """Special values in all pairs, and values on or just beside a tie of a narrower format."""
    rng, bits, form = random.Random(name), width(name), FORMATS.get(name)

    def near_a_tie(length):
        cut = rng.randrange(1, length)
        return ((rng.getrandbits(length) >> cut | 1) << cut) + rng.choice((-1, 0, 1))

    def near_a_narrow_tie():
        length = rng.randrange(13, bits)
        return ((rng.getrandbits(12) | 1 << 11) >> rng.choice((0, 3)) | 1) << length - 12 | rng.choice((0, 1))

    if not form:
        words = [rng.choice((near_a_tie(bits), near_a_narrow_tie(), -near_a_narrow_tie())) for _ in range(THREADS)]
        return [(word % (1 << bits), 0, 0) for word in [0, -1, 1 << bits - 1, *words[3:]]]

    def ordinary():
        exponent = rng.choice((rng.randrange(-3, 4), rng.randrange(-27, 66), rng.randrange(-150, -120)))
        start = form.word(Fraction(2) ** exponent, "rz") >> form.fraction << form.fraction
        cut = max(form.fraction - rng.choice((8, 11, 24)), 0)
        tie = ((rng.getrandbits(form.fraction) >> cut | 1) << cut) + rng.choice((-1, 0, 1))
        return (
            start | rng.choice((near_a_tie(form.fraction), tie)) % (1 << form.fraction) | rng.getrandbits(1) << bits - 1
        )

    special = [0, 1, 1 << form.fraction, form.word(1), form.infinity - 1, form.infinity, (1 << bits - 1) - 1]
    special += [word | 1 << bits - 1 for word in special[:-1]]
    rows = [(x, y, rng.choice(special)) for x, y in product(special, special)]
    # 1.5 times an odd last place is a tie, which a tiny addend must break.
    rows += [(form.word(1.5), form.word(1) + 2 * number + 1, rng.choice((1, special[8]))) for number in range(8)]
    return rows + [(ordinary(), ordinary(), ordinary()) for _ in range(THREADS - len(rows))]


@pytest.mark.parametrize("name", BY_SOURCE)
def test_every_result_has_the_bits_that_the_isa_defines(name):
    assert not [each for each in KERNELS.kernel(f"from_{name}").instructions() if isinstance(each, ins.Arbitrary)]
    rows, expressions = operands(name), BY_SOURCE[name]
    arrays = {
        "in": np.array(rows, "u8"),
        "out": np.zeros((len(expressions), THREADS), "u8"),
        "cells": np.zeros(THREADS, "f4"),
    }
    wrong = {}
    for expression, results in zip(
        expressions, KERNELS.compute(f"from_{name}", THREADS, **arrays)["out"].tolist(), strict=True
    ):
        text = EXPRESSIONS[expression]
        target = types_of(text)[0]
        for row, result in zip(rows, results, strict=True):
            result %= 1 << width(target)
            is_nan = target in FORMATS and result % (1 << width(target) - 1) > FORMATS[target].infinity
            expected = (converted if text.startswith("cvt") else computed)(text, *row)
            if ("nan" if is_nan else result) != expected:
                wrong.setdefault(
                    expression if expression in SPELLINGS else text, (*map(hex, row), hex(result), expected)
                )
    assert wrong == {}
