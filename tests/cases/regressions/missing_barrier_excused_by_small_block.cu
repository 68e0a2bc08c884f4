// expect: race
// why: the second barrier is missing; blockDim.x <= 128 only makes threads read elements that nobody wrote.
__global__ void k(float* out, const float* in, int n) {
  __shared__ float tile[256];
  float sum = 0;
  for (int t = 0; t < n; t += 256) {
    tile[threadIdx.x] = in[t + threadIdx.x];  // RACE
    __syncthreads();
    sum += tile[255 - threadIdx.x];  // RACE
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
