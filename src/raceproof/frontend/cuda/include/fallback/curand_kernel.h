// Stands in for cuRAND's device API where it is not installed.
// A draw reads and writes its generator's state, as the real one does, and gives any number in its range.
#pragma once
#pragma clang system_header

extern "C" __device__ unsigned __raceproof_random();

// The sizes are cuRAND's, so that arrays of states have the same layout.
#define __RACEPROOF_GENERATOR(name, bytes, alignment) \
    struct __align__(alignment) name {                \
        typedef void __raceproof_generator;           \
        unsigned words[bytes / 4];                    \
    };                                                \
    typedef name name##_t;
__RACEPROOF_GENERATOR(curandStateXORWOW, 48, 8)
__RACEPROOF_GENERATOR(curandStateMRG32k3a, 48, 8)
__RACEPROOF_GENERATOR(curandStatePhilox4_32_10, 64, 16)
__RACEPROOF_GENERATOR(curandStateSobol32, 140, 4)
__RACEPROOF_GENERATOR(curandStateScrambledSobol32, 140, 4)
__RACEPROOF_GENERATOR(curandStateSobol64, 536, 8)
__RACEPROOF_GENERATOR(curandStateScrambledSobol64, 536, 8)
#undef __RACEPROOF_GENERATOR

typedef curandStateXORWOW curandState, curandState_t;
typedef unsigned curandDirectionVectors32_t[32];
typedef unsigned long long curandDirectionVectors64_t[64];

#define __RACEPROOF_DRAW template <class State, class = typename State::__raceproof_generator> __device__ inline

__RACEPROOF_DRAW unsigned curand(State *state) {
    state->words[0] += 1;
    return __raceproof_random();
}

__RACEPROOF_DRAW void curand_init(unsigned long long, unsigned long long, unsigned long long, State *state) {
    __builtin_memset(state, 0, sizeof(State));
    state->words[0] = __raceproof_random();
}

// Up to 256 threads of one block share a Mersenne twister, and draw from it together.
typedef struct curandStateMtgp32 {
    typedef void __raceproof_generator;
    unsigned words[1024];
    int offset, index;
    void *parameters;
} curandStateMtgp32_t;

__device__ inline unsigned curand(curandStateMtgp32 *state) {
    state->words[((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x) % 256] += 1;
    __syncthreads();
    return __raceproof_random();
}

// A Sobol generator copies its direction vectors.
template <class Vector, class State> __device__ inline void curand_init(Vector *vectors, unsigned long long, State *state) {
    __builtin_memcpy(state, vectors, sizeof(Vector) * sizeof(Vector) * 8);
}
template <class Vector, class State>
__device__ inline void curand_init(Vector *vectors, unsigned long long, unsigned long long offset, State *state) {
    curand_init(vectors, offset, state);
}

__RACEPROOF_DRAW void skipahead(unsigned long long, State *state) { curand(state); }
__RACEPROOF_DRAW void skipahead_sequence(unsigned long long, State *state) { curand(state); }
__RACEPROOF_DRAW void skipahead_subsequence(unsigned long long, State *state) { curand(state); }
__RACEPROOF_DRAW unsigned curand_poisson(State *state, double) { return curand(state); }
__RACEPROOF_DRAW uint4 curand4(State *state) { return {curand(state), curand(state), curand(state), curand(state)}; }

#define __RACEPROOF_DISTRIBUTIONS(T, suffix)                                                                      \
    __RACEPROOF_DRAW T curand_uniform##suffix(State *state) { return (curand(state) + T(0.5)) / T(4294967296.0); } \
    __RACEPROOF_DRAW T curand_normal##suffix(State *state) {                                                      \
        return sqrt(-2 * log(curand_uniform##suffix(state))) * sin(T(6.283185307179586) * curand_uniform##suffix(state)); \
    }                                                                                                             \
    __RACEPROOF_DRAW T curand_log_normal##suffix(State *state, T mean, T deviation) {                             \
        return exp(mean + deviation * curand_normal##suffix(state));                                              \
    }                                                                                                             \
    __RACEPROOF_SEVERAL(T, curand_uniform, suffix)                                                                \
    __RACEPROOF_SEVERAL(T, curand_normal, suffix)
#define __RACEPROOF_SEVERAL(T, name, suffix)                                                                     \
    __RACEPROOF_DRAW T##2 name##2##suffix(State *state) { return {name##suffix(state), name##suffix(state)}; }   \
    __RACEPROOF_DRAW T##4 name##4##suffix(State *state) {                                                        \
        return {name##suffix(state), name##suffix(state), name##suffix(state), name##suffix(state)};             \
    }
__RACEPROOF_DISTRIBUTIONS(float, )
__RACEPROOF_DISTRIBUTIONS(double, _double)
#undef __RACEPROOF_SEVERAL
#undef __RACEPROOF_DISTRIBUTIONS
#undef __RACEPROOF_DRAW
