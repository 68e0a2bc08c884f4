// What nvcc declares and clang's wrapper does not.
#pragma once
#pragma clang system_header

// The wrapper has these for the device only.
#define __RACEPROOF_EXTREMES(T, least, most)                  \
    static inline T least(T a, T b) { return b < a ? b : a; } \
    static inline T most(T a, T b) { return a < b ? b : a; }
__RACEPROOF_EXTREMES(int, min, max)
__RACEPROOF_EXTREMES(unsigned, umin, umax)
__RACEPROOF_EXTREMES(long long, llmin, llmax)
__RACEPROOF_EXTREMES(unsigned long long, ullmin, ullmax)
#undef __RACEPROOF_EXTREMES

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

// Holds a __shared__ variable without running its constructor, as nvcc does. See constructors.py.
template <class Pointer> union __raceproof_storage {
    __remove_pointer(Pointer) value;
    __device__ __raceproof_storage() {}
    __device__ ~__raceproof_storage() {}
};
