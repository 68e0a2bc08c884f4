// expect: race-free
// args: --block 128
// why: nvcc accepts a __shared__ cuda::barrier, in a macro too.
#include <cuda/barrier>
#define KERNEL(name) __global__ void name() { __shared__ cuda::barrier<cuda::thread_scope_block> b; if (threadIdx.x == 0) init(&b, 128); __syncthreads(); b.arrive_and_wait(); }
KERNEL(k)
