"""Faults that a pass of the IR, or a rule about another lane's value, once hid, and sound kernels that one accused."""

import pytest

from static_support import Kernels

PRELUDE = """
struct Huge { int v[1100]; };
struct Padded { char c; int i; };
union Either { Padded p; short h[4]; };
struct Pair { int x, y; };
__device__ const int table[4] = {1, 2, 3, 4};
__device__ int unless_seven(int k) { int v; if (k != 7) v = k; return v; }
__device__ Pair pair_of(int x) { Pair p; p.x = x; p.y = 1; return p; }
__device__ int sum_of(Pair p) { return p.x + p.y; }
#define SHARED(p) "r"((unsigned)__cvta_generic_to_shared(p))
"""
ARRAY = (
    "for (int k = 0; k < %s; k++) { int v[4]; for (int j = 0; j < 4; j++) if (k != 7) v[j] = j; a[t] += v[t %% 4]; }"
)
PREDICATED = """int v; asm volatile("{.reg .pred p; setp.lt.s32 p, %%2, 60; @p ld.global.s32 %%0, [%%1]; %s}"
    : "=r"(v) : "l"(in + t), "r"(t)); a[t] = v;"""
HUGE = "__shared__ Huge h; for (int j = t; j < %d; j += 64) h.v[j] = 0; SYNC if (t == 0) *(Huge *)a = h;"
MATRIX = """unsigned r; if (t %% 32 < %d) r = 1;
    asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%%1], {%%0};" :: "r"(r), SHARED(s + t * 4));
    SYNC a[t] = s[t %% 32];"""
CHOICE = "int v[4] = {1, 2, 3, 4}, *p = v + 4; bool f = t < 9; if (f) p = v + 1; b[t] = 0; if (%s) a[t] = *p;"
CLAMPED = "float x = (t - 32) * 99.f; atomicOr(&s[(int)%s], 1);"
ROWS = {
    "declared_in_a_loop": ("uninitialised", "for (int k = 0; k < 99; k++) { int v; if (k == 0) v = 1; a[t] += v; }"),
    "declared_before_it": ("safe", "int v; for (int k = 0; k < 99; k++) { if (k == 0) v = 1; a[t] += v; }"),
    "declared_in_a_callee": ("uninitialised", "for (int k = 0; k < 9; k++) a[t] += unless_seven(k);"),
    "array_in_a_long_loop": ("uninitialised", ARRAY % 999),
    "array_in_a_short_loop": ("uninitialised", ARRAY % 8),
    "array_filled_each_round": ("safe", ARRAY % 7),
    "table_in_a_loop": (
        "uninitialised",
        "for (int k = 0; k < 99; k++) { int v[2]; v[0] = 1; if (!k) v[1] = 2; a[t] += v[t % 2]; }",
    ),
    "parameters_in_a_loop": (
        "safe",
        "for (int k = 0; k < 99; k++) { auto [p, q] = pair_of(k); a[t] += sum_of(pair_of(p)) + q; }",
    ),
    "predicated_output": ("uninitialised", PREDICATED % ""),
    "output_on_both_paths": ("safe", PREDICATED % "@!p mov.b32 %0, 0;"),
    "tail_of_a_huge_struct": ("uninitialised", HUGE % 1024),
    "whole_huge_struct": ("safe", HUGE % 1100),
    "gap_of_a_union": ("uninitialised", "Either x; x.h[0] = x.h[2] = x.h[3] = 1; Either y = x; a[t] = y.h[1];"),
    "member_of_a_union": ("safe", "Either x; x.p.c = x.p.i = 1; Either y = x; a[t] = y.p.c + y.p.i;"),
    "clamped_float": ("safe", CLAMPED % "fminf(fmaxf(x, 0.f), 1023.5f)"),
    "clamped_too_high": ("out-of-bounds", CLAMPED % "fminf(fmaxf(x, 0.f), 1024.f)"),
    "clamped_too_low": ("out-of-bounds", CLAMPED % "fmaxf(-1.f, fminf(x, 1023.f))"),
    "clamped_at_one_end": ("out-of-bounds", CLAMPED % "fminf(x, 1023.f)"),
    "whole_matrix": ("safe", MATRIX % 32),
    "end_pointer_chosen": ("safe", CHOICE % "f"),
    "end_pointer_followed": ("out-of-bounds", CHOICE % "t < 10"),
    "copy_of_bytes": ("safe", "__shared__ char c[99]; int v = t; if (!t) __builtin_memcpy(&c[1], &v, 4);"),
    "misaligned_constant": ("misaligned", "a[t] = *(const int *)((const char *)table + 2);"),
}
RACY_FLOAT = """__shared__ float f; if (!t) f = 0; SYNC if (t == 63) f = 1;
    float seen = f; if (seen > 0) s[t] = 1; SYNC if (seen > 0) a[t] = s[63 - t];"""
KERNELS = Kernels(ROWS | {"part_of_a_matrix": ("", MATRIX % 28), "racy_float": ("", RACY_FLOAT)}, PRELUDE)


def memory_of(name, engine):
    assume = "in_bounds(a) && in_bounds(b) && in_bounds(in)"
    return KERNELS.check(name, assume=assume, checks=("memory",), audit=False, engine=engine).memory


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    expected, proved, run = ROWS[name][0], memory_of(name, "static"), memory_of(name, "dynamic")
    if expected == "safe":
        assert proved.verdict == "safe", proved
        assert run.verdict != "fault", run
    else:
        assert proved.verdict not in ("safe", "conditional"), proved
        assert [each.kind for each in run.findings if each.replayed] == [expected]


@pytest.mark.parametrize("engine", ["static", "dynamic"])
def test_a_lane_that_names_no_row_still_gives_stmatrix_a_value(engine):
    assert memory_of("part_of_a_matrix", engine).verdict not in ("safe", "conditional")


def test_threads_need_not_agree_on_a_float_that_races():
    assert memory_of("racy_float", "static").verdict not in ("safe", "conditional")


def test_an_atomic_store_does_not_pass_for_the_plain_one_in_the_other_arm():
    body = """if (!t) { if (n) asm volatile("st.relaxed.cta.u32 [%0], 1;" :: "l"(s)); else s[0] = 1; }
        if (n) a[t] = atomicAdd(s, 1);"""
    result = Kernels({"arms": ("", body)}).check("arms", checks=("memory",), engine="static", audit=False)
    assert result.memory.verdict not in ("safe", "conditional")
