"""What intrinsics and PTX compute in the emulator, against the definitions in NVIDIA's manuals."""

import math
import random
from functools import cache

import numpy as np
import pytest

from emulated import Kernels
from raceproof.ir import instructions as ins
from raceproof.ir.validator import validate_kernel

MASK = 0xFFFFFFFF


def signed(number, bits=32):
    number &= (1 << bits) - 1
    return number - (number >> bits - 1 << bits)


def bit_field(a, b, c, is_signed):
    position, length = b & 0xFF, c & 0xFF
    sign = a >> min(position + length - 1, 31) & 1 if is_signed and length else 0
    return sum((a >> position + i & 1 if i < length and position + i < 32 else sign) << i for i in range(32))


def permuted(a, b, c):
    chosen = [((b << 32 | a) >> 8 * (c >> 4 * i & 7) & 0xFF, c >> 4 * i & 8) for i in range(4)]
    return sum(((byte >> 7) * 0xFF if sign else byte) << 8 * i for i, (byte, sign) in enumerate(chosen))


def nth_set(mask, base, offset):
    positions = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found = [position for position in positions if mask >> position & 1]
    return found[max(abs(offset), 1) - 1] if max(abs(offset), 1) <= len(found) else -1


def ptx(text):
    return f'({{ unsigned d; asm("{text}" : "=r"(d) : "r"(a), "r"(b), "r"(c)); d; }})'


INTEGERS = {
    "__mul24(a, b)": lambda a, b, c: signed(a, 24) * signed(b, 24),
    "__umul24(a, b)": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "__umulhi(a, b)": lambda a, b, c: a * b >> 32,
    "__rhadd(a, b)": lambda a, b, c: signed(a) + signed(b) + 1 >> 1,
    "__sad(a, b, c)": lambda a, b, c: abs(signed(a) - signed(b)) + c,
    "abs((int)a)": lambda a, b, c: abs(signed(a)),
    "__ffs(a)": lambda a, b, c: (a & -a).bit_length(),
    "__fns(a, b % 32, int(c % 9) - 4)": lambda a, b, c: nth_set(a, b % 32, c % 9 - 4),
    "__byte_perm(a, b, c)": lambda a, b, c: permuted(a, b, c & 0x7777),
    "__funnelshift_l(a, b, c)": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "__funnelshift_rc(a, b, c)": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "__builtin_rotateleft32(a, b)": lambda a, b, c: (a << 32 | a) << b % 32 >> 32,
    "({ int d; __builtin_add_overflow((int)a, (int)b, &d); })": lambda a, b, c: signed(a) + signed(b) != signed(a + b),
    "__dp4a((int)a, (int)b, (int)c)":
        lambda a, b, c: c + sum(signed(a >> i, 8) * signed(b >> i, 8) for i in (0, 8, 16, 24)),
    "__builtin_isfpclass(__uint_as_float(a), 0x207)": lambda a, b, c: a >> 23 & 0xFF == 0xFF,
    ptx("bfe.u32 %0, %1, %2, %3;"): lambda a, b, c: bit_field(a, b, c, False),
    ptx("bfe.s32 %0, %1, %2, %3;"): lambda a, b, c: bit_field(a, b, c, True),
    ptx("bfi.b32 %0, %1, %2, 4, 8;"): lambda a, b, c: b & ~0xFF0 | a << 4 & 0xFF0,
    ptx("prmt.b32 %0, %1, %2, %3;"): permuted,
    ptx("lop3.b32 %0, %1, %2, %3, 0xCA;"): lambda a, b, c: a & b | ~a & c,
    ptx("mad.hi.s32 %0, %1, %2, %3;"): lambda a, b, c: (signed(a) * signed(b) >> 32) + c,
    ptx("add.sat.s32 %0, %1, %2;"): lambda a, b, c: max(min(signed(a) + signed(b), 2**31 - 1), -(2**31)),
    ptx("shr.s32 %0, %1, %2;"): lambda a, b, c: signed(a) >> min(b, 32),
    ptx("bfind.u32 %0, %1;"): lambda a, b, c: a.bit_length() - 1,
    ptx("cvt.sat.s8.u32 %0, %1;"): lambda a, b, c: min(a, 127),
    ptx("set.lo.u32.u32 %0, %1, %2;"): lambda a, b, c: -(a < b),
    ptx("{ .reg .u32 t; add.cc.u32 t, %1, %2; addc.u32 %0, %3, -1; }"): lambda a, b, c: (a + b >> 32) + c - 1,
    ptx("{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, l}; }"): lambda a, b, c: a >> 16 | a << 16,
    ptx("{ .reg .u64 w; mul.wide.u32 w, %1, %2; mov.b64 {_, %0}, w; }"): lambda a, b, c: a * b >> 32,
    ptx("{ .reg .pred p; .reg .b32 t; mov.b32 t, %3; setp.lt.s32 p, %1, %2; { .reg .b32 t; mov.b32 t, 1; }"
        " @!p xor.b32 t, t, 0x10U; mov.b32 %0, t; }"): lambda a, b, c: c if signed(a) < signed(b) else c ^ 16,
    ptx("{ .reg .pred p; .reg .b32 r<2>; mov.b32 r0, %1; mov.b32 r1, 0; AGAIN: shr.u32 r0, r0, 1; add.u32 r1, r1, 1;"
        " setp.ne.u32 p, r0, 0; @p bra AGAIN; mov.b32 %0, r1; }"): lambda a, b, c: max(a.bit_length(), 1),
}  # fmt: skip


def half(number):
    return float(np.float16(number))


def half_toward(number, direction):
    nearest = np.float16(number)
    return float(
        np.nextafter(nearest, np.float16(direction * math.inf))
        if (number - float(nearest)) * direction > 0
        else nearest
    )


FLOATS = {
    "__half2float(__float2half_rd(a))": lambda a, b: half_toward(a, -1),
    "__half2float(__float2half_ru(a))": lambda a, b: half_toward(a, 1),
    "__half2float(__float2half_rz(a))": lambda a, b: half_toward(a, -math.copysign(1, a)),
    "__high2float(__hsub2(__floats2half2_rn(1, a), __floats2half2_rn(2, b)))": lambda a, b: half(half(a) - half(b)),
    "__low2float(__hgt2(__floats2half2_rn(a, b), __floats2half2_rn(b, a)))": lambda a, b: half(a) > half(b),
    "__half2float(__hadd_sat(a, b))": lambda a, b: min(max(half(half(a) + half(b)), 0), 1),
    "__half2int_rd(a)": lambda a, b: math.floor(half(a)),
    "({ float whole; modff(a, &whole) - whole; })": lambda a, b: np.float32(math.modf(a)[0] - math.modf(a)[1]),
    "({ int e; frexpf(a, &e); })": lambda a, b: math.frexp(a)[0],
    "({ int e; frexpf(a, &e); e; })": lambda a, b: math.frexp(a)[1],
    "({ float s, c; sincosf(0 * a, &s, &c); 2 * c + s; })": lambda a, b: 2,
}


def kernel_text(name, kind, expressions):
    stores = "\n".join(f"out[{n} * blockDim.x + threadIdx.x] = {each};" for n, each in enumerate(expressions))
    return f"""__global__ void {name}(const {kind} (*in)[3], {kind} *out) {{
      {kind} a = in[threadIdx.x][0], b = in[threadIdx.x][1], c = in[threadIdx.x][2];
      {stores}
    }}"""


KERNELS = Kernels(
    "#include <cuda_fp16.h>\n" + kernel_text("integers", "unsigned", INTEGERS) + kernel_text("floats", "float", FLOATS)
)


@cache
def computed(name):
    """The operands of each thread, and the results of each expression."""
    rng, threads = random.Random(0), 512
    if name == "integers":
        edges = [0, 1, 31, 32, 33, MASK, 1 << 31, (1 << 31) - 1, 0x7F800000]
        numbers = [rng.choice([rng.getrandbits(32), rng.randrange(40), rng.choice(edges)]) for _ in range(3 * threads)]
        inputs, count = np.array(numbers, np.uint32), len(INTEGERS)
    else:
        inputs, count = np.array([0, *(rng.uniform(-4, 4) for _ in range(3 * threads - 1))], np.float32), len(FLOATS)
    kernel = KERNELS.kernel(name)
    validate_kernel(kernel)
    assert not [each for each in kernel.instructions() if isinstance(each, ins.Arbitrary | ins.Unmodelled)]
    arrays = KERNELS.compute(name, threads, out=np.zeros((count, threads), inputs.dtype), **{"in": inputs})
    return inputs.reshape(-1, 3).tolist(), arrays["out"].tolist()


@pytest.mark.parametrize("number", range(len(INTEGERS)))
def test_integers(number):
    (expression, definition), (operands, results) = list(INTEGERS.items())[number], computed("integers")
    assert results[number] == [definition(*each) & MASK for each in operands], expression


@pytest.mark.parametrize("number", range(len(FLOATS)))
def test_floats(number):
    (expression, definition), (operands, results) = list(FLOATS.items())[number], computed("floats")
    assert results[number] == [definition(a, b) for a, b, _ in operands], expression
