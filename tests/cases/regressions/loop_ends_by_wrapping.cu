// expect: race
// args: --block 8 --grid 1
// why: the counter wraps only in the test that ends the loop, so the code after it runs
__global__ void count_down(int *out) {
  __shared__ int s[8];
  for (unsigned k = 2; k < 8; k--) __syncthreads();
  s[threadIdx.x] = 1; // RACE
  out[threadIdx.x] = s[threadIdx.x ^ 1]; // RACE
}
