// expect: race
// args: --block 8 --grid 1
// why: the copy is still in flight when the lock is given back
#include <cuda_pipeline_primitives.h>
__device__ unsigned lock;
__global__ void fetch(const int *in) {
  __shared__ int slot;
  while (atomicCAS(&lock, 0, 1) != 0) {}
  __threadfence();
  __pipeline_memcpy_async(&slot, &in[threadIdx.x], 4); // RACE
  __pipeline_commit();
  __threadfence();
  atomicExch(&lock, 0);
  __pipeline_wait_prior(0);
}
