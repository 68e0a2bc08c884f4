// What nvcc declares and clang's wrapper does not.
#pragma once
#pragma clang system_header

// The wrapper has these for the device only. Without each overload, the host's `max(1.5f, 1.0f)` would be an int.
#define __RACEPROOF_EXTREMES(T, A, B, least, most)                                   \
    static inline T least(A a, B b) { return (T)b < (T)a || a != a ? (T)b : (T)a; } \
    static inline T most(A a, B b) { return (T)a < (T)b || a != a ? (T)b : (T)a; }
#define __RACEPROOF_PAIR(Narrow, Wide)                     \
    __RACEPROOF_EXTREMES(Narrow, Narrow, Narrow, min, max) \
    __RACEPROOF_EXTREMES(Wide, Wide, Wide, min, max)       \
    __RACEPROOF_EXTREMES(Wide, Narrow, Wide, min, max)     \
    __RACEPROOF_EXTREMES(Wide, Wide, Narrow, min, max)
__RACEPROOF_PAIR(int, unsigned)
__RACEPROOF_PAIR(long, unsigned long)
__RACEPROOF_PAIR(long long, unsigned long long)
__RACEPROOF_PAIR(float, double)
__RACEPROOF_EXTREMES(unsigned, unsigned, unsigned, umin, umax)
__RACEPROOF_EXTREMES(long long, long long, long long, llmin, llmax)
__RACEPROOF_EXTREMES(unsigned long long, unsigned long long, unsigned long long, ullmin, ullmax)
#undef __RACEPROOF_PAIR
#undef __RACEPROOF_EXTREMES

__device__ inline float __tanhf(float x) { return tanhf(x); }
extern "C" __device__ inline unsigned short __nv_bswap16_impl(unsigned short x) { return __builtin_bswap16(x); }
extern "C" __device__ inline unsigned __nv_bswap32_impl(unsigned x) { return __builtin_bswap32(x); }
extern "C" __device__ inline unsigned long long __nv_bswap64_impl(unsigned long long x) { return __builtin_bswap64(x); }

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
// The wrapper has only the unsigned one, with which a sum of ints is never negative.
__device__ inline int __reduce_add_sync(unsigned mask, int value) { return __reduce_add_sync(mask, (unsigned)value); }
#endif

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
// Atomics of 128 bits have no model. Without a body they give `unknown`, and not a compile error.
#define __RACEPROOF_WIDE_ATOMICS(scope)                                                              \
    template <class T, class = char[sizeof(T) == 16 ? 1 : -1]> __device__ T atomicExch##scope(T *, T); \
    template <class T, class = char[sizeof(T) == 16 ? 1 : -1]> __device__ T atomicCAS##scope(T *, T, T);
__RACEPROOF_WIDE_ATOMICS()
__RACEPROOF_WIDE_ATOMICS(_block)
__RACEPROOF_WIDE_ATOMICS(_system)
#undef __RACEPROOF_WIDE_ATOMICS
#endif

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 1000
#define __RACEPROOF_ON_PAIRS(mode)                                                     \
    __device__ inline float2 __fadd2_##mode(float2 a, float2 b) {                      \
        return {__fadd_##mode(a.x, b.x), __fadd_##mode(a.y, b.y)};                     \
    }                                                                                  \
    __device__ inline float2 __fmul2_##mode(float2 a, float2 b) {                      \
        return {__fmul_##mode(a.x, b.x), __fmul_##mode(a.y, b.y)};                     \
    }                                                                                  \
    __device__ inline float2 __ffma2_##mode(float2 a, float2 b, float2 c) {            \
        return {__fmaf_##mode(a.x, b.x, c.x), __fmaf_##mode(a.y, b.y, c.y)};           \
    }
__RACEPROOF_ON_PAIRS(rn)
__RACEPROOF_ON_PAIRS(rz)
__RACEPROOF_ON_PAIRS(ru)
__RACEPROOF_ON_PAIRS(rd)
#undef __RACEPROOF_ON_PAIRS
#endif

// To a kernel, managed memory is global memory.
#undef __managed__
#define __managed__ __attribute__((device))

// A hint for the cache changes nothing about an access.
template <class T> struct __raceproof_same { typedef T type; };
template <class T> __device__ inline T __ldca(const T *address) { return *address; }
template <class T> __device__ inline T __ldlu(const T *address) { return *address; }
#define __RACEPROOF_STORE(name)                                                                     \
    template <class T> __device__ inline void name(T *address, typename __raceproof_same<T>::type value) { \
        *address = value;                                                                           \
    }
__RACEPROOF_STORE(__stcg)
__RACEPROOF_STORE(__stcs)
__RACEPROOF_STORE(__stwb)
#undef __RACEPROOF_STORE

// Holds a __shared__ variable without running its constructor, as nvcc does. See shared_objects.py.
template <class Pointer> union __raceproof_storage {
    __remove_pointer(Pointer) value;
    __device__ __raceproof_storage() {}
    __device__ ~__raceproof_storage() {}
};
