// expect: race
// args: --block 8 --grid 1
// why: the second of two equal reads meets the thread's own copy
#include <cuda_pipeline_primitives.h>
__global__ void refresh(const int *in, int *out) {
  __shared__ int s[8];
  int t = threadIdx.x, before = s[t];
  __pipeline_memcpy_async(&s[t], &in[t], 4); // RACE
  out[t] = before + s[t]; // RACE
  __pipeline_commit();
  __pipeline_wait_prior(0);
}
