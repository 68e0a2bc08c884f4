// What GPUVerify's own headers give its benchmarks. Functions are templates, so that a file's own versions win.
#pragma once
#pragma clang system_header

#include "prelude.h"

#include "../fallback/curand_kernel.h"
#include "references.h"

typedef unsigned char uchar;

#define __RACEPROOF_DEFAULT template <class = void> __host__ __device__ inline

__RACEPROOF_DEFAULT float saturate(float x) { return fminf(fmaxf(x, 0), 1); }
__RACEPROOF_DEFAULT float lerp(float a, float b, float t) { return a + t * (b - a); }
__RACEPROOF_DEFAULT float clamp(float x, float low, float high) { return fmaxf(low, fminf(x, high)); }
__RACEPROOF_DEFAULT int clamp(int x, int low, int high) { return max(low, min(x, high)); }
__RACEPROOF_DEFAULT unsigned clamp(unsigned x, unsigned low, unsigned high) { return max(low, min(x, high)); }

// __RACEPROOF_EACHn(F, x) lists F(member, x) for each member of a vector of n.
#define __RACEPROOF_EACH2(F, arg) F(x, arg), F(y, arg)
#define __RACEPROOF_EACH3(F, arg) __RACEPROOF_EACH2(F, arg), F(z, arg)
#define __RACEPROOF_EACH4(F, arg) __RACEPROOF_EACH3(F, arg), F(w, arg)
#define __RACEPROOF_BOTH(m, op) a.m op b.m
#define __RACEPROOF_LEFT(m, op) a.m op b
#define __RACEPROOF_RIGHT(m, op) a op b.m
#define __RACEPROOF_SAME(m, value) value
#define __RACEPROOF_OF_ONE(m, f) f(a.m)
#define __RACEPROOF_OF_TWO(m, f) f(a.m, b.m)
#define __RACEPROOF_MAKE(V, n, F, arg) { return make_##V##n(__RACEPROOF_EACH##n(F, arg)); }

#define __RACEPROOF_OPERATOR(T, V, n, op)                                                              \
    __RACEPROOF_DEFAULT V##n operator op(V##n a, V##n b) __RACEPROOF_MAKE(V, n, __RACEPROOF_BOTH, op)  \
    __RACEPROOF_DEFAULT V##n operator op(V##n a, T b) __RACEPROOF_MAKE(V, n, __RACEPROOF_LEFT, op)     \
    __RACEPROOF_DEFAULT V##n operator op(T a, V##n b) __RACEPROOF_MAKE(V, n, __RACEPROOF_RIGHT, op)    \
    __RACEPROOF_DEFAULT void operator op##=(V##n &a, V##n b) { a = a op b; }                           \
    __RACEPROOF_DEFAULT void operator op##=(V##n &a, T b) { a = a op b; }

#define __RACEPROOF_VECTOR(T, V, n, least, most)                                                             \
    __RACEPROOF_OPERATOR(T, V, n, +) __RACEPROOF_OPERATOR(T, V, n, -)                                        \
    __RACEPROOF_OPERATOR(T, V, n, *) __RACEPROOF_OPERATOR(T, V, n, /)                                        \
    __RACEPROOF_DEFAULT V##n operator-(V##n a) __RACEPROOF_MAKE(V, n, __RACEPROOF_OF_ONE, -)                 \
    __RACEPROOF_DEFAULT V##n make_##V##n(T a) __RACEPROOF_MAKE(V, n, __RACEPROOF_SAME, a)                    \
    __RACEPROOF_DEFAULT V##n least(V##n a, V##n b) __RACEPROOF_MAKE(V, n, __RACEPROOF_OF_TWO, least)         \
    __RACEPROOF_DEFAULT V##n most(V##n a, V##n b) __RACEPROOF_MAKE(V, n, __RACEPROOF_OF_TWO, most)           \
    __RACEPROOF_DEFAULT V##n clamp(V##n a, V##n low, V##n high) { return most(low, least(a, high)); }        \
    __RACEPROOF_DEFAULT V##n clamp(V##n a, T low, T high) { return clamp(a, make_##V##n(low), make_##V##n(high)); }

#define __RACEPROOF_VECTORS(T, V, least, most)                                                       \
    __RACEPROOF_VECTOR(T, V, 2, least, most)                                                         \
    __RACEPROOF_VECTOR(T, V, 3, least, most)                                                         \
    __RACEPROOF_VECTOR(T, V, 4, least, most)                                                         \
    __RACEPROOF_DEFAULT T dot(V##2 a, V##2 b) { return a.x * b.x + a.y * b.y; }                      \
    __RACEPROOF_DEFAULT T dot(V##3 a, V##3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }          \
    __RACEPROOF_DEFAULT T dot(V##4 a, V##4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; } \
    __RACEPROOF_DEFAULT V##2 make_##V##2(V##3 a) { return make_##V##2(a.x, a.y); }                   \
    __RACEPROOF_DEFAULT V##3 make_##V##3(V##4 a) { return make_##V##3(a.x, a.y, a.z); }              \
    __RACEPROOF_DEFAULT V##3 make_##V##3(V##2 a, T z = 0) { return make_##V##3(a.x, a.y, z); }       \
    __RACEPROOF_DEFAULT V##4 make_##V##4(V##3 a, T w = 0) { return make_##V##4(a.x, a.y, a.z, w); }

__RACEPROOF_VECTORS(float, float, fminf, fmaxf)
__RACEPROOF_VECTORS(int, int, min, max)
__RACEPROOF_VECTORS(unsigned, uint, min, max)

#define __RACEPROOF_CONVERSION(To, From, n) \
    __RACEPROOF_DEFAULT To##n make_##To##n(From##n a) __RACEPROOF_MAKE(To, n, __RACEPROOF_OF_ONE, +)

#define __RACEPROOF_FLOATS(n)                                                                              \
    __RACEPROOF_CONVERSION(float, int, n) __RACEPROOF_CONVERSION(float, uint, n)                           \
    __RACEPROOF_CONVERSION(int, float, n) __RACEPROOF_CONVERSION(int, uint, n)                             \
    __RACEPROOF_CONVERSION(uint, int, n)                                                                   \
    __RACEPROOF_DEFAULT float##n floorf(float##n a) __RACEPROOF_MAKE(float, n, __RACEPROOF_OF_ONE, floorf) \
    __RACEPROOF_DEFAULT float##n fabs(float##n a) __RACEPROOF_MAKE(float, n, __RACEPROOF_OF_ONE, fabsf)    \
    __RACEPROOF_DEFAULT float##n lerp(float##n a, float##n b, float t) { return a + t * (b - a); }         \
    __RACEPROOF_DEFAULT float length(float##n a) { return sqrtf(dot(a, a)); }                              \
    __RACEPROOF_DEFAULT float##n normalize(float##n a) { return a / length(a); }

__RACEPROOF_FLOATS(2)
__RACEPROOF_FLOATS(3)
__RACEPROOF_FLOATS(4)

__RACEPROOF_DEFAULT float3 cross(float3 a, float3 b) {
    return make_float3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x);
}
