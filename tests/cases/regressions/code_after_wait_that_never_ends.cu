// expect: possible-race
// args: --block 64 --grid 1
// why: only one thread ever gets past the exchange, so only one stores.
__global__ void k(int* out) {
  __shared__ int taken;
  if (threadIdx.x == 0) taken = 0;
  __syncthreads();
  while (atomicExch(&taken, 1)) {}
  out[0] = threadIdx.x;
}
