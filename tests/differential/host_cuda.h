// CUDA's names, for a kernel that is compiled as host C++. The compiler reports its loads and stores to host_runtime.cpp.

struct Triple { unsigned x, y, z; };
enum Region { A, B_, IN, S, U, TICKET, FLAG, LOCK, REGIONS };
enum Atomic { ADD, SUB, MAX, OR, EXCH, INC, CAS };
enum Collective { SYNC, COUNT, EVERY, SOME, BALLOT, INDEX, UP, DOWN, XOR };

Triple geometry(int which);
char *region(Region);
void assume(bool holds);
int block_barrier(long place, Collective, bool vote);
enum Arrival { ARRIVES, WAITS, REDUCES };
void named_barrier(long place, int id, int count, Arrival);  // `place` is 0 without .aligned
int __ldg(const int *address);
void atomicAdd(unsigned long long *address, unsigned long long value);
int warp_meeting(Collective, unsigned mask, int value, int lane, int width);
unsigned atomic(Atomic, bool device, void *address, unsigned value, unsigned expected = 0);
void fence(bool device);
void __pipeline_memcpy_async(void *target, const void *source, int size);
void __pipeline_commit();
void __pipeline_wait_prior(int pending);

#ifndef RUNTIME
#define __global__ extern "C"
#define __device__
#define threadIdx geometry(0)
#define blockIdx geometry(1)
#define blockDim geometry(2)
#define gridDim geometry(3)
#define s ((int *)region(S))
#define u ((int *)region(U))
#define ticket (*(unsigned *)region(TICKET))
#define flag (*(unsigned *)region(FLAG))
#define lock (*(unsigned *)region(LOCK))
#define __builtin_assume assume
// The line, and the call that led to its function. Generated kernels hide a barrier at most one call deep.
#define PLACE (((long)__builtin_return_address(0) << 16) + __LINE__)
#define __syncthreads() block_barrier(PLACE, SYNC, false)
#define __syncthreads_count(vote) block_barrier(PLACE, COUNT, vote)
#define __syncthreads_and(vote) block_barrier(PLACE, EVERY, vote)
#define __syncthreads_or(vote) block_barrier(PLACE, SOME, vote)
#define __threadfence() fence(true)
#define __threadfence_block() fence(false)
#define __syncwarp(mask) warp_meeting(SYNC, mask, 0, 0, 32)
#define __ballot_sync(mask, vote) (unsigned)warp_meeting(BALLOT, mask, vote, 0, 32)
#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) (__ballot_sync(mask, !(vote)) == 0)

#define SHUFFLE(name, kind) \
  inline int name(unsigned mask, int value, int lane, int width = 32) { return warp_meeting(kind, mask, value, lane, width); }
SHUFFLE(__shfl_sync, INDEX) SHUFFLE(__shfl_up_sync, UP) SHUFFLE(__shfl_down_sync, DOWN) SHUFFLE(__shfl_xor_sync, XOR)

#define SCOPED(name, kind, device) \
  template <class T> T name(T *address, unsigned value) { return atomic(kind, device, address, value); }
#define ATOMIC(name, kind) SCOPED(name, kind, true) SCOPED(name##_system, kind, true) SCOPED(name##_block, kind, false)
ATOMIC(atomicAdd, ADD) ATOMIC(atomicSub, SUB) ATOMIC(atomicMax, MAX) ATOMIC(atomicOr, OR)
ATOMIC(atomicExch, EXCH) ATOMIC(atomicInc, INC)
#define atomicCAS(address, expected, value) atomic(CAS, true, address, value, expected)
#define atomicCAS_block(address, expected, value) atomic(CAS, false, address, value, expected)

template <class T> T min(T one, T other) { return one < other ? one : other; }
template <class T> T max(T one, T other) { return one > other ? one : other; }

// The compiler does not report the copy of a whole struct.
#define COPIED(Type) \
  void operator=(const Type &from) { for (int k = 0; k < sizeof from / 4; k++) ((int *)this)[k] = ((int *)&from)[k]; }
struct int2 { int x, y; COPIED(int2) };
struct int4 { int x, y, z, w; COPIED(int4) };
struct float4 { float x, y, z, w; COPIED(float4) };
#define EITHER(host, ...) host
#include "callees.h"
#endif
