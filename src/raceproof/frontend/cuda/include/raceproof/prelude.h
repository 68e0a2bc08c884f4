// What nvcc declares in every file.
#pragma once
#pragma clang system_header

#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 9
#define __CUDACC_VER_BUILD__ 86

#include "built_in_variables.h"

#include <__clang_cuda_runtime_wrapper.h>

#undef __CUDACC__
#define __CUDACC__ 1
#undef _RDA_VERSION  // see cuda.h

#ifdef __CUDA_ARCH__
// Clang checks this attribute, but leaves no trace of it in its output. The annotation does.
#undef __cluster_dims__
#define __cluster_dims__(...) \
    __attribute__((cluster_dims(__VA_ARGS__))) __VA_OPT__(__attribute__((annotate("cluster_dims", __VA_ARGS__))))
#endif

// Clang has its own versions of what these declare, and a file may still include them.
#define __SM_20_INTRINSICS_H__
#define __SM_30_INTRINSICS_H__
#define __SM_32_INTRINSICS_H__

// With GCC's library, cuda_runtime.h brings these in.
#include <__algorithm/max.h>
#include <__algorithm/min.h>
#include <__utility/pair.h>
#include <assert.h>
#include <ctype.h>
#include <stdio.h>
#include <time.h>

#include "implicit.h"

// Clang assigns structs with llvm.memcpy, and reinterpretation.py gives such a copy the alignment of a vector.
#define __builtin_memcpy(...) __builtin_memmove(__VA_ARGS__)

// Clang drops an assumption that calls a function, as reading blockDim does.
extern "C" __host__ __device__ void __raceproof_assume(bool);
#ifdef __CUDA_ARCH__
#define __builtin_assume(...) (__builtin_is_constant_evaluated() ? void() : __raceproof_assume(bool(__VA_ARGS__)))
#endif

// For GPUVerify's annotations, which supplements.py defines as macros.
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
