// Stands in for ATen/cuda/DeviceUtils.cuh. Files that do not include it often have their own functions of these names.
#pragma once
#pragma clang system_header

#include "torch.h"

#define RACEPROOF_SHUFFLE(name, intrinsic, Lane)                                                                       \
  template <class T> __device__ T name(T value, Lane lane, int width = 32, unsigned mask = ~0u) {                      \
    using Moved = std::conditional_t<std::is_same<at::opmath_type<T>, float>::value, float, T>;                        \
    return intrinsic(mask, static_cast<Moved>(value), lane, width);                                                    \
  }
RACEPROOF_SHUFFLE(WARP_SHFL, __shfl_sync, int)
RACEPROOF_SHUFFLE(WARP_SHFL_XOR, __shfl_xor_sync, int)
RACEPROOF_SHUFFLE(WARP_SHFL_UP, __shfl_up_sync, unsigned)
RACEPROOF_SHUFFLE(WARP_SHFL_DOWN, __shfl_down_sync, unsigned)
#undef RACEPROOF_SHUFFLE

__device__ inline unsigned ACTIVE_MASK() { return __activemask(); }
__device__ inline void WARP_SYNC(unsigned mask = ~0u) { __syncwarp(mask); }
__device__ inline unsigned WARP_BALLOT(int vote, unsigned mask = ~0u) { return __ballot_sync(mask, vote); }
template <class T> __device__ T doLdg(const T *address) { return __ldg(address); }
