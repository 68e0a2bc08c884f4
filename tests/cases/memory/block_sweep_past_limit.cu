// memory: bad-launch
// why: the sweep doubles the block once too often, and its last launch has 2,048 threads.
__global__ void fill(float* out, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 1.0f;
}

void sweep() {
  float* out;
  cudaMalloc(&out, 4096 * sizeof(float));
  for (int threads = 512; threads <= 2048; threads *= 2) fill<<<4096 / threads, threads>>>(out, 4096);  // FAULT
}
