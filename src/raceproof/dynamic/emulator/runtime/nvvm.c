// The GPU instructions that libdevice uses, for its copy on the host (see libdevice.py).
//
// Approximate instructions are computed to full precision. All others follow the PTX ISA.

#include <fenv.h>
#include <math.h>

#include "floats.h"

typedef int32_t i32;
typedef uint32_t u32;
typedef int64_t i64;
typedef uint64_t u64;
typedef unsigned __int128 u128;

#define ROUNDED(result, name, mode, parameters, expression) \
    result name parameters {                                \
        if (mode == FE_TONEAREST) return expression;        \
        fesetround(mode);                                   \
        volatile result value = expression;                 \
        fesetround(FE_TONEAREST);                           \
        return value;                                       \
    }

#define EACH_ROUNDING(result, prefix, suffix, parameters, expression)            \
    ROUNDED(result, prefix##_rn##suffix, FE_TONEAREST, parameters, expression)   \
    ROUNDED(result, prefix##_rz##suffix, FE_TOWARDZERO, parameters, expression)  \
    ROUNDED(result, prefix##_rm##suffix, FE_DOWNWARD, parameters, expression)    \
    ROUNDED(result, prefix##_rp##suffix, FE_UPWARD, parameters, expression)

#define KEPT(x) (x)

// `F` is applied to each operand and to the result: it flushes subnormals in the `ftz` forms.
#define ARITHMETIC(real, suffix, ptx_suffix, f, F)                                              \
    EACH_ROUNDING(real, nvvm_add, suffix, (real x, real y), F(F(x) + F(y)))                     \
    EACH_ROUNDING(real, ptx_sub, ptx_suffix, (real x, real y), F(F(x) - F(y)))                  \
    EACH_ROUNDING(real, nvvm_mul, suffix, (real x, real y), F(F(x) * F(y)))                     \
    EACH_ROUNDING(real, nvvm_div, suffix, (real x, real y), F(F(x) / F(y)))                     \
    EACH_ROUNDING(real, nvvm_rcp, suffix, (real x), F(1 / F(x)))                                \
    EACH_ROUNDING(real, nvvm_sqrt, suffix, (real x), sqrt##f(F(x)))                             \
    EACH_ROUNDING(real, nvvm_fma, suffix, (real x, real y, real z), F(fma##f(F(x), F(y), F(z)))) \
    real nvvm_ceil##suffix(real x) { return ceil##f(F(x)); }                                    \
    real nvvm_floor##suffix(real x) { return floor##f(F(x)); }                                  \
    real nvvm_trunc##suffix(real x) { return trunc##f(x); }                                     \
    real nvvm_round##suffix(real x) { return rint##f(x); }                                      \
    real nvvm_fabs##ptx_suffix(real x) { return fabs##f(F(x)); }                                \
    real nvvm_fmin##suffix(real x, real y) { return least(F(x), F(y)); }                        \
    real nvvm_fmax##suffix(real x, real y) { return greatest(F(x), F(y)); }                     \
    real nvvm_saturate##suffix(real x) { return x > 1 ? 1 : x > 0 ? F(x) : 0; }                 \
    real nvvm_div_approx##suffix(real x, real y) { return F(F(x) / huge_as_infinite(F(y))); }   \
    real nvvm_sin_approx##suffix(real x) { return sin(F(x)); }                                  \
    real nvvm_cos_approx##suffix(real x) { return cos(x); }                                     \
    real nvvm_lg2_approx##suffix(real x) { return log2(F(x)); }                                 \
    real nvvm_ex2_approx##ptx_suffix(real x) { return F(exp2(x)); }                             \
    real nvvm_sqrt_approx##suffix(real x) { return sqrt(F(x)); }                                \
    real nvvm_rsqrt_approx##suffix(real x) { return 1 / sqrt(F(x)); }

// The approximate division multiplies by a reciprocal, which is 0 beyond 2^126.
static float huge_as_infinite(float x) { return fabsf(x) > 0x1p126f ? x * INFINITY : x; }

ARITHMETIC(float, _f, _f32, f, KEPT)
ARITHMETIC(float, _ftz_f, _ftz_f32, f, flushed)
ARITHMETIC(double, _d, _f64, , KEPT)

// These two work on the upper half of a double, and libdevice's refinement of them counts on no more.
static double upper_half(double x) { return double_of_bits(bits_of_double(x) >> 32 << 32); }
double nvvm_rcp_approx_ftz_d(double x) { return upper_half(1 / upper_half(x)); }
double ptx_rsqrt_approx_ftz_f64(double x) { return upper_half(1 / sqrt(upper_half(x))); }
float ptx_rcp_approx_ftz_f32(float x) { return flushed(1 / flushed(x)); }
float tanh_f32(float x) { return tanhf(x); }

// A conversion to an integer saturates. NaN gives 0 from f32 to 32 bits, and otherwise only the highest bit.
#define TO_INTEGER(integer, name, least, most)                                                   \
    static integer name(double x, int from_double) {                                             \
        if (x != x) return from_double || sizeof(integer) == 8 ? 1ull << 8 * sizeof(integer) - 1 : 0; \
        return x <= least ? least : x >= (double)most ? most : (integer)x;                       \
    }                                                                                            \
    CONVERSIONS(integer, name, nvvm_f2##name, , float, KEPT)                                     \
    CONVERSIONS(integer, name, nvvm_f2##name, _ftz, float, flushed)                              \
    CONVERSIONS(integer, name, nvvm_d2##name, , double, KEPT)                                    \
    EACH_ROUNDING(float, nvvm_##name##2f, , (integer x), (float)x)                               \
    EACH_ROUNDING(double, nvvm_##name##2d, , (integer x), (double)x)

#define CONVERSIONS(integer, saturate, prefix, suffix, real, F)                             \
    integer prefix##_rn##suffix(real x) { return saturate(rint(x), sizeof x == 8); }        \
    integer prefix##_rz##suffix(real x) { return saturate(trunc(x), sizeof x == 8); }       \
    integer prefix##_rm##suffix(real x) { return saturate(floor(F(x)), sizeof x == 8); }    \
    integer prefix##_rp##suffix(real x) { return saturate(ceil(F(x)), sizeof x == 8); }

TO_INTEGER(i32, i, INT32_MIN, INT32_MAX)
TO_INTEGER(u32, ui, 0, UINT32_MAX)
TO_INTEGER(i64, ll, INT64_MIN, INT64_MAX)
TO_INTEGER(u64, ull, 0, UINT64_MAX)

EACH_ROUNDING(float, nvvm_d2f, , (double x), (float)x)
EACH_ROUNDING(float, nvvm_d2f, _ftz, (double x), flushed(x))

uint16_t nvvm_f2h_rn(float x) { return half_of_float(x); }
uint16_t nvvm_f2h_rn_ftz(float x) { return half_of_float(x); }
float convert_from_fp16_f32(u32 half) { return float_of_half(half & 0xffff); }
u32 nvvm_d2i_hi(double x) { return bits_of_double(x) >> 32; }
u32 nvvm_d2i_lo(double x) { return bits_of_double(x); }
double nvvm_lohi_i2d(u32 low, u32 high) { return double_of_bits((u64)high << 32 | low); }

i32 nvvm_mulhi_i(i32 x, i32 y) { return (i64)x * y >> 32; }
u32 nvvm_mulhi_ui(u32 x, u32 y) { return (u64)x * y >> 32; }
i64 nvvm_mulhi_ll(i64 x, i64 y) { return (__int128)x * y >> 64; }
u64 nvvm_mulhi_ull(u64 x, u64 y) { return (u128)x * y >> 64; }
u32 nvvm_sad_i(i32 x, i32 y, u32 sum) { return sum + (x < y ? (u32)y - x : (u32)x - y); }
u32 nvvm_sad_ui(u32 x, u32 y, u32 sum) { return sum + (x < y ? y - x : x - y); }
u32 ptx_bfind_shiftamt_u32(u32 x) { return x ? __builtin_clz(x) : ~0u; }

u32 nvvm_prmt(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (int place = 0; place < 4; place++, selectors >>= 4) {
        int8_t byte = ((u64)high << 32 | low) >> 8 * (selectors & 7);
        result |= (u32)(uint8_t)(selectors & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}

// Libdevice expects each half of these results in a register of its own.
typedef struct {
    u64 low, high;
} Halves;

static Halves halves(u128 x) { return (Halves){x, x >> 64}; }
static u128 whole(u64 low, u64 high) { return (u128)high << 64 | low; }

Halves ptx_multiply_add_64(u32 x, u32 y, u32 z) { return (Halves){x * y + z, ((u64)x * y + z) >> 32}; }
Halves ptx_multiply_128(u64 x, u64 y) { return halves((u128)x * y); }
Halves ptx_multiply_add_128(u64 x, u64 y, u64 z) { return halves((u128)x * y + z); }
Halves ptx_add_128(u64 a, u64 b, u64 c, u64 d) { return halves(whole(a, b) + whole(c, d)); }
Halves ptx_subtract_128(u64 a, u64 b, u64 c, u64 d) { return halves(whole(a, b) - whole(c, d)); }
