"""The passes keep a program's meaning: random functions, run in the emulator, against clang's constant evaluator."""

import random

import numpy as np
import pytest

from emulated import Kernels
from raceproof.ir.validator import validate_kernel

PROGRAMS = 12
INPUTS = (0, 1, 7, 0x12345678, 0x80000003, 0xFFFFFFFF)
START = """
struct Pair { unsigned a; unsigned short b; unsigned char c, d; };
struct Bits { unsigned low : 3, middle : 13, high : 16; };
struct Outer { Pair pair; unsigned list[4]; Bits bits; };
__device__ constexpr Pair turned(Pair p) { p.a += p.d; return {p.b, (unsigned short)p.a, p.d, p.c}; }
__device__ constexpr const unsigned &least(const unsigned &a, const unsigned &b) { return b < a ? b : a; }
struct Adder { unsigned &target; unsigned step; __device__ constexpr void add() { target += step; } };
"""
PLACES = ["u", "v", "o.pair.a", "o.pair.b", "o.pair.c", "p.a", "p.d", "o.list[1]", "o.bits.low", "o.bits.middle", "*q"]


def expression(rng, depth=2):
    if not depth:
        return f"unsigned({rng.choice([*PLACES, 'x', 'x', '0', '1', '255', '~0u'])})"
    a, b, c = (expression(rng, rng.randrange(depth)) for _ in range(3))
    operator, comparison = rng.choice("+-*&|^"), rng.choice(["<", "==", "!=", ">="])
    return rng.choice([
        f"({a} {operator} {b})", f"({a} {operator} {b})", f"({a} >> {rng.randrange(32)})",
        f"({a} << {rng.randrange(32)})",
        f"({a} {comparison} {b} ? {c} : {a})", f"unsigned({a} && ({b} || !{c}))", f"least({a}, {b})", f"least(u, {b})",
        f"unsigned((signed char){a})", "unsigned(__builtin_bit_cast(unsigned long long, p) >> 24)",
        f"unsigned(int({a}) / 3)",
    ])  # fmt: skip


def statement(rng, depth):
    e, place = expression(rng), rng.choice(PLACES)
    simple = [
        f"{place} = {e};", f"{place} = {e};", f"{place} ^= {e};", "p = turned(o.pair);", "o.pair = p;",
        f"p = {e} & 1 ? o.pair : p;", f"p = __builtin_bit_cast(Pair, {e} * 0x100010001ull);", f"Adder{{v, {e}}}.add();",
        f"[&] {{ {place} += {e}; }}();", f"if ({e} % 16 == 5) return u;",
    ]  # fmt: skip
    if rng.random() < 0.1:
        simple += [f"u += o.list[{e} % 4];", f"o.list[{e} % 4] = v;", "q = &v;", "o = Outer{};"]
    if not depth or rng.random() < 0.6:
        return rng.choice(simple)
    a, b = (" ".join(statement(rng, depth - 1) for _ in range(2)) for _ in range(2))
    return rng.choice([
        f"if ({e} & 2 && u != v) {{ {a} }} else {{ {b} }}",
        f"for (unsigned i = 0; i < 3; i++) {{ {a} if ({e} & 1) {rng.choice(['break', 'continue'])}; {b} u += i; }}",
        f"switch ({e} % 4) {{ case 0: case 3: {a} case 1: {b} break; default: v++; }}",
    ])  # fmt: skip


def program(seed):
    rng = random.Random(seed)
    body = "\n".join(statement(rng, 2) for _ in range(14))
    total = "0u" + "".join(f" + unsigned({place}) * {2 * number + 3}u" for number, place in enumerate(PLACES))
    expected = "".join(f"{{ constexpr unsigned e = f{seed}({x}u); expected[{n}] = e; }}" for n, x in enumerate(INPUTS))
    return f"""
    __device__ constexpr unsigned f{seed}(unsigned x) {{
      unsigned u = x, v = 5, *q = &u;
      Pair p{{x, 2, 3, 4}};
      Outer o{{{{1, 2, 3, 4}}, {{x, 6, 7, 8}}, {{}}}};
      {body}
      return {total};
    }}
    __global__ void k{seed}(unsigned *values, unsigned *expected) {{
      values[threadIdx.x] = f{seed}(values[threadIdx.x]);
      if (threadIdx.x == 0) {{ {expected} }}
    }}"""


KERNELS = Kernels(START + "".join(map(program, range(PROGRAMS))))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_program(seed):
    validate_kernel(KERNELS.kernel(f"k{seed}"))
    values = np.array(INPUTS, np.uint32)
    result = KERNELS.compute(f"k{seed}", len(INPUTS), values=values, expected=np.zeros_like(values))
    assert result["values"].tolist() == result["expected"].tolist()
