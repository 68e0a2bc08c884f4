"""The values of `mma`, `wmma`, `ldmatrix` and `stmatrix`, against NumPy, and the unwritten ones among them.

The kernels for `mma` index their fragments by the formulas of the PTX ISA.
"""

import numpy as np
import pytest

from dynamic_support import kernel_in, launch, line_with
from raceproof.dynamic.commands import run_kernel
from raceproof.ir.launch import Rules

SOURCE = r"""
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
#define LANE int g = threadIdx.x / 4, q = threadIdx.x % 4
template <int M, int N, int K, class T, class In, class Acc, class LA, class LB>
__device__ void tile(const In *a, const In *b, Acc *c) {
  fragment<matrix_a, M, N, K, T, LA> fa; fragment<matrix_b, M, N, K, T, LB> fb; fragment<accumulator, M, N, K, Acc> fc;
  load_matrix_sync(fa, a, 32); load_matrix_sync(fb, b, 32); load_matrix_sync(fc, c, 32, mem_row_major);
  if constexpr (K == 8) for (int i = 0; i < fa.num_elements; ++i) fa.x[i] = __float_to_tf32(fa.x[i]);
  mma_sync(fc, fa, fb, fc);
  __syncwarp();
  store_matrix_sync(c, fc, 32, mem_row_major);
}
#define WMMA(name, M, N, K, T, In, Acc, LA, LB) \
  __global__ void name(const In *a, const In *b, Acc *c) { tile<M, N, K, T, In, Acc, LA##_major, LB##_major>(a, b, c); }
WMMA(square, 16, 16, 16, half, half, float, row, row)
WMMA(halves, 16, 16, 16, half, half, half, col, col)
WMMA(flat, 8, 32, 16, half, half, float, row, col)
WMMA(tall, 32, 8, 16, half, half, float, col, row)
WMMA(bytes, 16, 16, 16, signed char, signed char, int, row, col)
WMMA(singles, 16, 16, 8, precision::tf32, float, float, row, row)
WMMA(doubles, 8, 8, 4, double, double, double, row, col)
WMMA(brains, 16, 16, 16, __nv_bfloat16, __nv_bfloat16, float, row, row)

#define ACCUMULATE(name, T, ...) \
  T *d[] = {c + g * 32 + 2 * q, c + g * 32 + 2 * q + 1, c + (g + 8) * 32 + 2 * q, c + (g + 8) * 32 + 2 * q + 1}; \
  asm(name " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : __VA_ARGS__ \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))
#define FLOATS "+f"(*d[0]), "+f"(*d[1]), "+f"(*d[2]), "+f"(*d[3])
#define WORD(p, row, column) *(const unsigned *)(p + (row) * 32 + (column))
#define FACTORS(run) LANE; \
  unsigned x[] = {WORD(a, g, run * q), WORD(a, g + 8, run * q), \
                  WORD(a, g, run * (q + 4)), WORD(a, g + 8, run * (q + 4))}; \
  unsigned y[] = {WORD(b, g, run * q), WORD(b, g, run * (q + 4))}
__global__ void mma_f16(const half *a, const half *b, float *c) {
  FACTORS(2); ACCUMULATE("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", float, FLOATS);
}
__global__ void mma_tf32(const float *a, const float *b, float *c) {
  FACTORS(1); ACCUMULATE("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", float, FLOATS);
}
__global__ void mma_s8(const signed char *a, const signed char *b, int *c) {
  FACTORS(4);
  ACCUMULATE("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", int,
             "+r"(*d[0]), "+r"(*d[1]), "+r"(*d[2]), "+r"(*d[3]));
}
#define SHARED(p) "r"((unsigned)__cvta_generic_to_shared(p))
__device__ void staged(const half *a, const half *b, float *c, int filled, int kept) {
  __shared__ half left[16][32], right[16][32];
  LANE; int t = threadIdx.x; unsigned x[4], y[2];
  for (int r = 0; r < 16; ++r) { if (r < filled) left[r][t] = a[r * 32 + t]; right[r][t] = b[r * 32 + t]; }
  __syncwarp();
  asm("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
      : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) : SHARED(&left[t % 16][t / 16 * 8]));
  asm("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(y[0]), "=r"(y[1])
      : SHARED(right[t % 16]));
  float sums[4] = {}, *d[] = {sums, sums + 1, sums + 2, sums + 3};
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : FLOATS : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
  for (int i = 0; i < 4; ++i) if (g + i / 2 * 8 < kept) c[(g + i / 2 * 8) * 32 + 2 * q + i % 2] += sums[i];
}
__global__ void loaded(const half *a, const half *b, float *c) { staged(a, b, c, 16, 16); }
__global__ void spare_rows_dropped(const half *a, const half *b, float *c) { staged(a, b, c, 11, 11); }
__global__ void spare_rows_stored(const half *a, const half *b, float *c) { staged(a, b, c, 11, 12); }
__global__ void never_filled(const half *a, const half *b, float *c) {
  fragment<matrix_a, 16, 16, 16, half, row_major> fa; fragment<matrix_b, 16, 16, 16, half, row_major> fb;
  fragment<accumulator, 16, 16, 16, float> sum;
  load_matrix_sync(fa, a, 32); load_matrix_sync(fb, b, 32);
  mma_sync(sum, fa, fb, sum);
  store_matrix_sync(c, sum, 32, mem_row_major);
}
#define STORE(name, place, pitch) __global__ void name(const half *a, const half *b, float *c) { \
  fragment<accumulator, 16, 16, 16, float> f; fill_fragment(f, 0); store_matrix_sync(place, f, pitch, mem_row_major); }
STORE(past_the_end, c + 17 * 32, 32)
STORE(odd_start, c + 4, 32)
STORE(odd_pitch, c, 17)
__global__ void odd_row(const half *a, const half *b, float *c) {
  __shared__ half s[16][12]; unsigned x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(x) : SHARED(s[threadIdx.x % 8]));
}
__global__ void unused_rows(const half *a, const half *b, float *c) {
  __shared__ half s[64]; unsigned x; int t = threadIdx.x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(x) : SHARED(s + (t < 8 ? 8 * t : 999)));
}
"""


def run(name, factor=np.float16, accumulator=np.float32):
    random = np.random.default_rng(1)
    a, b, c = (random.integers(-4, 5, (32, 32)).astype(kind) for kind in (factor, factor, accumulator))
    given = {"a": a, "b": b, "c": c}
    if name == "brains":
        given |= {key: (given[key].view(np.uint32) >> 16).astype(np.uint16) for key in "ab"}
    return run_kernel(kernel_in(SOURCE, name), launch(32, 1, arrays=given), Rules()), a, b, c


@pytest.mark.parametrize(
    ("name", "shape", "layouts", "factor", "accumulator"),
    [
        ("square", (16, 16, 16), "rr", np.float16, np.float32),
        ("halves", (16, 16, 16), "cc", np.float16, np.float16),
        ("flat", (8, 32, 16), "rc", np.float16, np.float32),
        ("tall", (32, 8, 16), "cr", np.float16, np.float32),
        ("bytes", (16, 16, 16), "rc", np.int8, np.int32),
        ("singles", (16, 16, 8), "rr", np.float32, np.float32),
        ("doubles", (8, 8, 4), "rc", np.float64, np.float64),
        ("brains", (16, 16, 16), "rr", np.float32, np.float32),
        ("mma_f16", (16, 8, 16), "rc", np.float16, np.float32),
        ("mma_tf32", (16, 8, 8), "rc", np.float32, np.float32),
        ("mma_s8", (16, 8, 32), "rc", np.int8, np.int32),
        ("loaded", (16, 8, 16), "rr", np.float16, np.float32),
        ("spare_rows_dropped", (11, 8, 16), "rr", np.float16, np.float32),
    ],
)
def test_a_product_is_numpys(name, shape, layouts, factor, accumulator):
    (ran, a, b, c), (m, n, k) = run(name, factor, accumulator), shape
    left, right = (each.T if layout == "c" else each for each, layout in zip((a, b), layouts, strict=True))
    expected = c.astype(float)
    expected[:m, :n] += left[:m, :k].astype(float) @ right[:k, :n].astype(float)
    assert (ran.result.findings, ran.result.memory.findings, ran.result.notes) == ((), (), ())
    np.testing.assert_array_equal(ran.arrays["c"], expected)


@pytest.mark.parametrize(
    ("name", "kind", "place"),
    [
        ("spare_rows_stored", "uninitialised", "x4.shared"),
        ("never_filled", "uninitialised", "mma_sync(sum"),
        ("past_the_end", "out-of-bounds", "(past_the_end"),
        ("odd_start", "misaligned", "(odd_start"),
        ("odd_pitch", "misaligned", "(odd_pitch"),
        ("odd_row", "misaligned", "% 8]"),
    ],
)
def test_a_fault_of_a_tensor_core_is_found(name, kind, place):
    findings = run(name)[0].result.memory.findings
    assert [(each.kind, each.accesses[0].location.line) for each in findings] == [(kind, line_with(SOURCE, place))]


def test_the_addresses_of_lanes_that_name_no_row_are_ignored():
    assert not run("unused_rows")[0].result.memory.findings
