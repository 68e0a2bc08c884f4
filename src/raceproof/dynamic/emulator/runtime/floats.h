// Half and bfloat16 as 16-bit patterns, without help from the processor or the compiler's library.

#include <stdint.h>

static inline uint32_t bits_of_float(float x) { return __builtin_bit_cast(uint32_t, x); }
static inline float float_of_bits(uint32_t x) { return __builtin_bit_cast(float, x); }
static inline uint64_t bits_of_double(double x) { return __builtin_bit_cast(uint64_t, x); }
static inline double double_of_bits(uint64_t x) { return __builtin_bit_cast(double, x); }

static inline float float_of_half(uint32_t half) {
    uint32_t sign = (half & 0x8000) << 16, rest = (half & 0x7fff) << 13;
    if ((half & 0x7c00) == 0x7c00) return float_of_bits(sign | 0x7f800000 | rest);
    return float_of_bits(sign | bits_of_float(float_of_bits(rest) * 0x1p112f));
}

static inline uint32_t half_of_float(float x) {
    uint32_t sign = bits_of_float(x) >> 16 & 0x8000, rest = bits_of_float(x) & 0x7fffffff;
    if (x != x) return 0x7fff;
    if (float_of_bits(rest) >= 65520.0f) return sign | 0x7c00;
    // Adding 0.5 leaves a subnormal half, rounded, in the lowest bits.
    if (float_of_bits(rest) < 0x1p-14f) return sign | (bits_of_float(float_of_bits(rest) + 0.5f) & 0x7ff);
    return sign | (rest - (112 << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

static inline float float_of_bfloat(uint32_t bfloat) { return float_of_bits(bfloat << 16); }

static inline uint32_t bfloat_of_float(float x) {
    return x != x ? 0x7fff : (bits_of_float(x) + 0x7fff + (bits_of_float(x) >> 16 & 1)) >> 16;
}

static inline float flushed(float x) { return bits_of_float(x) & 0x7f800000 ? x : x * 0.0f; }

// PTX's min and max ignore a NaN, and take -0 to be less than +0.
static inline int is_below(double x, double y) { return x < y || (x == y && __builtin_signbit(x)); }
static inline double least(double x, double y) { return y != y || is_below(x, y) ? x : y; }
static inline double greatest(double x, double y) { return y != y || is_below(y, x) ? x : y; }
