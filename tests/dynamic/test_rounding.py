"""A value that a GPU may compute differently neither decides a proof nor confirms a race."""

import pytest

from static_support import Kernels

INCLUDES = """
#include <cuda_fp16.h>
#define PTX(text, x) ({ float d; asm(text " %0, %1;" : "=f"(d) : "f"(x)); d; })
#define WINDOW(p) (unsigned)__cvta_generic_to_shared(p)
#define STORE(address) asm volatile("st.shared.u32 [%0], %1;" :: "r"(address), "r"(t));
__shared__ float stash[64];
"""
X = "float x = 100.0f * (64 + t);"
# Each gives its own cell to every thread in the emulator.
NO_PROOF = {
    "fused": f"{X} a[(int)(x * 0.01f - 64.0f)] = t;",
    "fused_through_memory": f"{X} stash[t] = x * 0.01f; a[(int)(stash[t] - 64.0f)] = t;",
    "fused_through_a_choice": f"{X} float y = t < 99 ? -(x * 0.01f) : 0; a[(int)(-64.0f - y)] = t;",
    "fused_double": "double x = 10.0 * t; a[(int)(x * 0.1 + 0.5)] = t;",
    "fused_half": "a[__half2int_rn(half(t) * half(1.1f) + half(1))] = t;",
    "fused_in_ptx": f'{X} float y; asm("mul.f32 %0, %1, 0f3C23D70A;" : "=f"(y) : "f"(x)); a[(int)(y - 64.0f)] = t;',
    "fused_loop_bound": "for (int k = 0; k < (t + 1) * 0.001f + 0.5f; k++) a[t + k] = t;",
    "fused_barrier_guard": "s[t] = t; if (t * 0.001f + 1 > 0) SYNC a[t] = s[t ^ 1];",
    "fused_equal_stores": "((float *)a)[0] = (t + 1) * 1e-9f + 64.0f;",
    "divided": "a[(int)(3 * t / 3.0f)] = t;",
    "root": "a[(int)sqrtf(t * t)] = t;",
    "library": "a[(int)(log2f(exp2f(t)) + 0.5f)] = t;",
    "library_double": "a[(int)cbrt(1.0 * t * t * t + 0.5)] = t;",
    "intrinsic": "a[(int)__fdividef(3 * t + 1, 3)] = t;",
    "approximate": 'a[(int)PTX("sqrt.approx.f32", float(t * t))] = t;',
    "subnormal": "a[(int)(t * 0x1p-140f * 0x1p70f * 0x1p70f)] = t;",
    "bits_of_nan": "a[t * (__float_as_uint(t * 0.0f * __int_as_float(0x7f800000)) >> 31)] = t;",
    "swizzled_address": "STORE(WINDOW(s + t) ^ 1024) b[t] = s[64 + t];",
}
PROOFS = {
    "product_alone": "a[(int)(t * 1.37f)] = t;",
    "exact_product": "a[(int)(t * 1.5f + 0.25f)] = t;",
    "explicit_fma": "a[(int)fmaf(t, 1.37f, 0.3f)] = t;",
    "explicit_rounding": "a[(int)(__fmul_rn(t, 1.37f) + __fdiv_rn(1, 3))] = t;",
    "halved": "a[(int)(4 * t / 2.0f)] = t;",
    "double_root": "a[(int)sqrt(1.0 * t * t)] = t;",
    "only_data": "((float *)a)[t] = sinf(t) * 0.3f + 1;",
    "both_sides": "if (sinf(t) > 0) a[t] = 1; else b[t] = 1;",
    "plain_address": "STORE(WINDOW(s) + 4 * t) b[t] = s[64 + t];",
}
RACES = {
    "far_from_a_boundary": "a[(int)(t * 0.3f + 0.1f)] = t;",
    "some_on_a_boundary": "a[(int)log2f(t + 1)] = t;",
    "guarded": "float x = in[t] * 0.37f; if (expf(x * x + 0.1f) > 1.2f) a[0] = t;",
    "barrier_guard": "if (t * 0.3f + 0.1f < 5) SYNC else SYNC",
}
# These collide in the emulator, and not once the product is fused or the function is a little different.
UNCONFIRMED = {
    "unfused_collision": "float x = 1 + 0x1p-12f; a[t * (x * x - (1 + 0x1p-11f) > 0)] = t;",
    "two_products": "float x = 1 + 0x1p-12f, y = t < 99 ? x : 0; a[t * (x * x - y * x < 0)] = t;",
    "last_place": "a[t * (expf(t * 0.0f) != 1)] = t;",
}
KERNELS = Kernels({name: ("", body) for name, body in (NO_PROOF | PROOFS | RACES | UNCONFIRMED).items()}, INCLUDES)


def run(name):
    return KERNELS.check(name, block=32, engine="dynamic")


@pytest.mark.parametrize("name", NO_PROOF)
def test_no_proof(name):
    result = run(name)
    assert result.verdict == "unknown"
    assert ("the address of s" if name == "swizzled_address" else "a GPU may round this differently") in result.reason


@pytest.mark.parametrize("name", PROOFS)
def test_arithmetic_that_is_the_same_everywhere_gives_a_proof(name):
    assert run(name).verdict == "race-free"


@pytest.mark.parametrize("name", RACES)
def test_a_race_that_survives_any_rounding_is_confirmed(name):
    assert run(name).findings[0].replayed


@pytest.mark.parametrize("engine", ["auto", "dynamic"])
@pytest.mark.parametrize("name", UNCONFIRMED)
def test_a_race_that_rests_on_rounding_is_only_possible(name, engine):
    result = KERNELS.check(name, block=32, engine=engine)
    assert result.verdict == "possible-race"
    assert any("depends on how floats are rounded" in note for note in result.notes)
