// threadIdx and its kin, in place of clang's own declarations, which forbid copies: `auto t = threadIdx;`.
// Each member reads its register whenever it is used, so a copy holds no data and means the same as the original.
#pragma once
#pragma clang system_header

#define __CUDA_BUILTIN_VARS_H

struct uint3;
struct dim3;

#define __RACEPROOF_AXIS(sreg, axis)                                                                   \
    static __attribute__((device)) unsigned get_##axis() { return __nvvm_read_ptx_sreg_##sreg##_##axis(); } \
    __declspec(property(get = get_##axis)) unsigned axis;

// Clang's prelude defines the two conversions, for these names of the types.
#define __RACEPROOF_VARIABLE(name, sreg)                                                 \
    struct __cuda_builtin_##name##_t {                                                   \
        __RACEPROOF_AXIS(sreg, x) __RACEPROOF_AXIS(sreg, y) __RACEPROOF_AXIS(sreg, z)    \
        __attribute__((device)) operator dim3() const;                                   \
        __attribute__((device)) operator uint3() const;                                  \
        void operator&() const = delete;                                                 \
    };                                                                                   \
    extern const __attribute__((device, weak)) __cuda_builtin_##name##_t name;

__RACEPROOF_VARIABLE(threadIdx, tid)
__RACEPROOF_VARIABLE(blockIdx, ctaid)
__RACEPROOF_VARIABLE(blockDim, ntid)
__RACEPROOF_VARIABLE(gridDim, nctaid)
#undef __RACEPROOF_VARIABLE
#undef __RACEPROOF_AXIS

__attribute__((device)) const int warpSize = 32;
