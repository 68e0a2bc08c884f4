// Conversions between floats of any width, and the values that a run makes up where it has no model.

#include "floats.h"

EXPORT float rp_from_half(u32 bits) { return float_of_half(bits); }
EXPORT float rp_from_bfloat(u32 bits) { return float_of_bfloat(bits); }
EXPORT u32 rp_to_half(float x) { return half_of_float(x); }
EXPORT u32 rp_to_bfloat(float x) { return bfloat_of_float(x); }

// Rounding to odd sets the last bit of an inexact result. A later rounding to fewer bits is then the only one to count.
EXPORT float rp_to_odd_float(double x) {
    float near = x;
    if (near == x || x != x) return near;
    return float_of_bits((bits_of_float(near) - (__builtin_fabs(near) > __builtin_fabs(x))) | 1);
}

// The product is exact in a double, and Knuth's two-sum gives what the addition lost.
EXPORT double rp_fma_to_odd(float x, float y, float z) {
    double product = (double)x * y, sum = product + z, added = sum - product;
    double lost = (product - (sum - added)) + (z - added);
    if (!(lost < 0 || lost > 0)) return sum;
    return double_of_bits((bits_of_double(sum) - ((lost < 0) != (sum < 0))) | 1);
}

static bool is_float(u32 scalar) { return scalar >= SCALAR_HALF && scalar <= SCALAR_DOUBLE; }

static double decode_float(u32 scalar, u64 bits) {
    switch (scalar) {
        case SCALAR_HALF: return float_of_half(bits);
        case SCALAR_BFLOAT: return float_of_bfloat(bits);
        case SCALAR_FLOAT: return float_of_bits(bits);
        default: return double_of_bits(bits);
    }
}

static u64 encode_float(u32 scalar, double x) {
    switch (scalar) {
        case SCALAR_HALF: return half_of_float(x);
        case SCALAR_BFLOAT: return bfloat_of_float(x);
        case SCALAR_FLOAT: return bits_of_float(x);
        default: return bits_of_double(x);
    }
}

static u64 random_float(u32 scalar, u64 random) { return encode_float(scalar, (i64)(random >> 40) * 0x1p-23 - 1); }

// Integers are small and not zero, so that a run can go on if one serves as an index or a divisor.
EXPORT u64 rp_invent(u32 scalar) {
    static u64 count;
    invented = true;
    u64 random = combine(plan.seed, count++);
    return is_float(scalar) ? random_float(scalar, random) : 1 + random % 63;
}

// Time passes, so that a loop that waits for the clock ends.
EXPORT u64 rp_clock(void) {
    static u64 ticks;
    invented = true;
    return ticks += 1000;
}
