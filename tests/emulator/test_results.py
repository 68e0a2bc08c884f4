"""What kernels compute, against NumPy."""

import math

import numpy as np
import pytest

from emulated import Kernels
from raceproof.dynamic.emulator import emulator

RNG = np.random.default_rng(0)
MATHS = {
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "exp": np.exp, "log": np.log, "tanh": np.tanh, "atan": np.arctan,
    "sqrt": np.sqrt, "cbrt": np.cbrt, "log1p": np.log1p, "expm1": np.expm1, "asinh": np.arcsinh, "rint": np.rint,
    "erf": np.vectorize(math.erf), "lgamma": np.vectorize(math.lgamma), "rsqrt": lambda x: 1 / np.sqrt(x),
}  # fmt: skip


def maths_kernel(name, real, suffix):
    calls = "".join(f"*out++ = {function}{suffix}(x);" for function in MATHS)
    return f"""__global__ void {name}(const {real} *in, {real} *out) {{
      {real} x = in[threadIdx.x];
      out += threadIdx.x * {len(MATHS) + 2};
      {calls} *out++ = pow{suffix}(x, ({real})1.5); *out++ = sin{suffix}(x * ({real})0x1p60);
    }}"""


KERNELS = Kernels(
    maths_kernel("single", "float", "f")
    + maths_kernel("twice", "double", "")
    + r"""
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__global__ void integers(const int *a, const int *b, int *out) {
  int x = a[threadIdx.x], y = b[threadIdx.x];
  unsigned u = x, v = y;
  int all[] = {int(u + v), int(u * v), x / y, x % y, int(u / v), int(u % v), x >> (v % 40), int(u << (v % 40)),
               min(x, y), int(max(u, v)), __popc(x), __clz(x), __mulhi(x, y), (signed char)x, int(__brev(u))};
  for (int k = 0; k < 15; k++) out[k * blockDim.x + threadIdx.x] = all[k];
}
__global__ void wide(const unsigned __int128 *in, unsigned __int128 *out) {
  out[0] = in[0] * in[1];
  out[1] = in[0] / in[1];
}
__global__ void conversions(const float *in, int *out, float *rounded) {
  float x = in[threadIdx.x];
  out[threadIdx.x] = (int)x;
  out[8 + threadIdx.x] = __float2int_rn(x);
  if (threadIdx.x == 0) rounded[0] = __fdiv_rd(x, 4.5f), rounded[1] = __fdiv_ru(x, 4.5f);
}
__global__ void product(const float *a, const float *b, float *c, int n) {
  __shared__ float left[8][8], right[8][8];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 8 + y, column = blockIdx.x * 8 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 8) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 8; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
__global__ void halves(const float *in, __half *rounded, __half *squared, __nv_bfloat16 *brain, __half *total) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  rounded[i] = __float2half(in[i]);
  squared[i] = rounded[i] * rounded[i];
  brain[i] = __float2bfloat16(in[i]);
  atomicAdd(total, __float2half(0.5f));
}
struct Body { float4 place; double mass; char tag; };
struct Scale { float by; short shift; };
__global__ void vectors(const float4 *in, Body *out, Scale scale) {
  float4 v = in[threadIdx.x];
  Body body = {make_float4(v.w, v.z, v.y, v.x * scale.by), v.x, char(scale.shift)};
  out[threadIdx.x] = body;
}
__global__ void atomics(const int *in, int *out, float *sum, unsigned long long *big) {
  int x = in[blockIdx.x * blockDim.x + threadIdx.x];
  atomicAdd(out, x); atomicSub(out + 1, x); atomicMin(out + 2, x); atomicMax(out + 3, x);
  atomicOr(out + 4, x & 0x5555); atomicXor(out + 5, x); atomicInc((unsigned *)out + 6, 9);
  atomicDec((unsigned *)out + 7, 9);
  for (int seen = 0, was; (was = atomicCAS(out + 8, seen, seen + 2)) != seen;) seen = was;
  atomicAdd(sum, (float)x);
  atomicAdd(big, 1ull << 33);
}
__constant__ int weights[4];
__device__ const int primes[4] = {2, 3, 5, 7};
__global__ void tables(int *out) {
  int own[4];
  for (int k = 0; k < 4; k++) own[(k + threadIdx.x) % 4] = weights[k] * primes[k];
  __syncthreads();
  out[threadIdx.x] = own[0];
}
__global__ void lanes(const int *in, int *out) {
  int x = in[threadIdx.x];
  int all[] = {__shfl_sync(~0u, x, 3), __shfl_up_sync(~0u, x, 2), __shfl_down_sync(~0u, x, 3, 8),
               __shfl_xor_sync(~0u, x, 5), (int)__ballot_sync(~0u, x & 1), __all_sync(~0u, x < 99),
               __any_sync(~0u, x == 99), (int)__match_any_sync(~0u, x), __reduce_add_sync(~0u, x),
               __reduce_min_sync(~0u, x), __syncthreads_count(x & 1), __syncthreads_and(x > 0), __syncthreads_or(x), 0};
  if (x & 1) all[13] = __activemask();
  for (int k = 0; k < 14; k++) out[k * blockDim.x + threadIdx.x] = all[k];
}
__global__ void moves(char *bytes) {
  memset(bytes + 1000, 7, 600);
  memcpy(bytes + 2001, bytes + 900, 300);
}
__global__ void speak(long long big) {
  printf("%d: %5.2f|%-4s|%lld %x %c %*d%% %n\n", -(int)threadIdx.x, 1.5f, "ab", big, 255, 'z', 3, 7, 0);
}
"""
)


@pytest.fixture(params=["short", "long"])
def either_code(request, monkeypatch):
    if request.param == "long":
        monkeypatch.setattr(emulator, "SHORT_RUN_THREADS", 0)


def test_integers(either_code):
    a, b = RNG.integers(-(2**31), 2**31, (2, 64))
    b[32:] >>= 20
    a[0], b[0], a[1] = -(2**31), -1, 0
    u, v, quotient = a % 2**32, b % 2**32, np.abs(a) // np.abs(b) * np.sign(a) * np.sign(b)
    expected = [
        a + b, a * b, quotient, a - quotient * b, u // v, u % v, a >> v % 40, u << v % 40, np.minimum(a, b),
        np.maximum(u, v), np.bitwise_count(u), [32 - int(x).bit_length() for x in u], a * b >> 32, a.astype("i1"),
        [int(f"{x:032b}"[::-1], 2) for x in u],
    ]  # fmt: skip
    out = KERNELS.compute("integers", 64, a=a.astype("i4"), b=b.astype("i4"), out=np.zeros((15, 64), "i4"))["out"]
    np.testing.assert_array_equal(out, np.array(expected, "i8").astype("i4"))


def test_128_bits():
    x, y = 3**70, 7**25
    given = np.frombuffer(x.to_bytes(16, "little") + y.to_bytes(16, "little"), "u1")
    out = KERNELS.compute("wide", **{"in": given}, out=np.zeros((2, 16), "u1"))["out"]
    assert [int.from_bytes(row.tobytes(), "little") for row in out] == [x * y % 2**128, x // y]


def test_conversions_saturate_and_round():
    given = np.array([1.5, 2.5, -2.7, 1e20, -1e20, np.nan, 0, 7], "f4")
    result = KERNELS.compute("conversions", 8, **{"in": given}, out=np.zeros((2, 8), "i4"), rounded=np.zeros(2, "f4"))
    most = 2**31 - 1
    assert result["out"].tolist() == [[1, 2, -2, most, ~most, 0, 0, 7], [2, 2, -3, most, ~most, 0, 0, 7]]
    down, up = result["rounded"]
    assert float(down) < 1 / 3 < float(up) == np.nextafter(down, np.float32(1))


@pytest.mark.parametrize(("name", "dtype", "tolerance"), [("single", "f4", 1e-6), ("twice", "f8", 4e-15)])
def test_libdevice(name, dtype, tolerance):
    x = RNG.uniform(0.01, 30, 128).astype(dtype)
    out = KERNELS.compute(name, 128, **{"in": x}, out=np.zeros((128, len(MATHS) + 2), dtype))["out"]
    exact = x.astype("f8")
    expected = [*(function(exact) for function in MATHS.values()), exact**1.5, np.sin(exact * 2.0**60)]
    np.testing.assert_allclose(out.T, expected, rtol=tolerance, atol=tolerance)


def test_tiled_product(either_code):
    a, b = RNG.standard_normal((2, 40, 40)).astype("f4")
    c = KERNELS.compute("product", (8, 8), (5, 5), {"n": 40}, a=a, b=b, c=np.zeros_like(a))["c"]
    np.testing.assert_allclose(c, a @ b, atol=1e-4)


@pytest.mark.filterwarnings("ignore:overflow")
def test_half_and_bfloat16():
    x = (RNG.standard_normal(512) * 2.0 ** RNG.integers(-28, 18, 512)).astype("f4")
    x[:4] = 65519.9, 65520, 2.0**-25, 1 + 2.0**-11
    empty = {name: np.zeros(512, "f2") for name in ("rounded", "squared")}
    result = KERNELS.compute("halves", 256, 2, **{"in": x}, **empty, brain=np.zeros(512, "u2"), total=np.zeros(2, "f2"))
    np.testing.assert_array_equal(result["rounded"], x.astype("f2"))
    np.testing.assert_array_equal(result["squared"], x.astype("f2") * x.astype("f2"))
    mantissa, exponent = np.frexp(x)
    widened = (result["brain"].astype("u4") << 16).view("f4")
    np.testing.assert_array_equal(widened, np.ldexp(np.rint(mantissa * 256) / 256, exponent))
    assert result["total"][0] == 256


def test_vectors_and_structs():
    given = RNG.standard_normal((8, 4)).astype("f4")
    body = np.dtype({"names": ["place", "mass", "tag"], "formats": ["4f4", "f8", "i1"], "itemsize": 32})
    arguments = {"scale.by": 0.5, "scale.shift": -3}
    out = KERNELS.compute("vectors", 8, 1, arguments, **{"in": given}, out=np.zeros(8, body))["out"]
    np.testing.assert_array_equal(out["place"], given[:, ::-1] * [1, 1, 1, 0.5])
    np.testing.assert_array_equal(out["mass"], given[:, 0])
    assert set(out["tag"]) == {-3}


def test_atomics(either_code):
    x = RNG.integers(-999, 999, 192).astype("i4")
    arrays = {"in": x, "out": np.zeros(9, "i4"), "sum": np.zeros(1, "f4"), "big": np.zeros(1, "u8")}
    result = KERNELS.compute("atomics", 64, 3, **arrays)
    bits = [np.bitwise_or.reduce(x & 0x5555), np.bitwise_xor.reduce(x)]
    assert result["out"].tolist() == [x.sum(), -x.sum(), x.min(), x.max(), *bits, 2, 8, 384]
    assert (result["sum"][0], result["big"][0]) == (x.sum(), 192 << 33)


def test_constant_memory_and_local_arrays():
    out = KERNELS.compute("tables", 4, weights=np.array([1, 10, 100, 1000], "i4"), out=np.zeros(4, "i4"))["out"]
    assert out.tolist() == [2, 7000, 500, 30]


def test_shuffles_and_votes(either_code):
    x = RNG.integers(0, 9, (2, 32)).astype("i4")
    x[1, 4] = 99
    out = KERNELS.compute("lanes", 64, **{"in": x}, out=np.zeros((14, 2, 32), "u4"))["out"]
    lane, per_warp = np.arange(32), {"axis": 1, "keepdims": True}
    odd = ((x & 1) << lane).sum(**per_warp)
    expected = [
        x[:, [3]], x[:, np.where(lane < 2, lane, lane - 2)], x[:, np.where(lane % 8 < 5, lane + 3, lane)],
        x[:, lane ^ 5], odd, [[1], [0]], [[0], [1]], ((x[:, :, None] == x[:, None, :]) << lane).sum(axis=2),
        x.sum(**per_warp), x.min(**per_warp), (x & 1).sum(), x.all(), 1, odd * (x & 1),
    ]  # fmt: skip
    np.testing.assert_array_equal(out, [np.broadcast_to(row, (2, 32)) for row in expected])


def test_copies_and_fills_cross_pages():
    expected = RNG.integers(0, 256, 2400).astype("u1")
    out = KERNELS.compute("moves", bytes=expected)["bytes"]
    expected[1000:1600] = 7
    expected[2001:2301] = expected[900:1200]
    np.testing.assert_array_equal(out, expected)


def test_printf():
    run = KERNELS.run("speak", 2, arguments={"big": -(2**40)})
    assert run.printed == "".join(f"{t}:  1.50|ab  |-1099511627776 ff z   7% %n\n" for t in (0, -1))
