// What nvcc declares in every file.
#pragma once
#pragma clang system_header

#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 9
#define __CUDACC_VER_BUILD__ 86

#include <__clang_cuda_runtime_wrapper.h>

#include <assert.h>
#include <stdio.h>

#include "implicit.h"

// For GPUVerify's annotations, which supplements.py defines as macros.
extern "C" __device__ void __raceproof_assume(bool);
extern "C" __device__ size_t __raceproof_ghost();
template <class T> __device__ T __raceproof_other(T);

template <class T> __device__ bool __raceproof_sum_fits(T) { return true; }
template <class T, class U, class... Rest> __device__ bool __raceproof_sum_fits(T first, U second, Rest... rest) {
    __make_unsigned(T) left = first, right = second, most = -1;
    return right <= most - left && __raceproof_sum_fits<__make_unsigned(T)>(left + right, rest...);
}

#define __RACEPROOF_JOIN(a, b) a##b
#define __RACEPROOF_AXIOM(number, ...) \
    extern "C" __device__ void __RACEPROOF_JOIN(__raceproof_axiom_, number)() { __raceproof_assume(__VA_ARGS__); }
