// expect: race
// args: --block 8 --grid 1
// why: the flag is raised before the copy is waited for
#include <cuda_pipeline_primitives.h>
__device__ unsigned flag;
__global__ void pass(const int *in, int *out) {
  __shared__ int slot;
  if (threadIdx.x == 0) {
    __pipeline_memcpy_async(&slot, in, 4); // RACE
    __pipeline_commit();
    __threadfence();
    atomicExch(&flag, 1);
    __pipeline_wait_prior(0);
  }
  if (threadIdx.x == 1) {
    while (atomicAdd(&flag, 0) == 0) {}
    __threadfence();
    *out = slot; // RACE
  }
}
