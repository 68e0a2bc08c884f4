// expect: race-free
// memory: safe
// why: only the launch with one block passes no workspace.
__global__ void total(float *out, float *partial) {
  if (partial) partial[blockIdx.x] = 1;
  else out[0] = blockIdx.x;
}

int main() {
  float *out, *partial;
  cudaMalloc(&out, 4);
  cudaMalloc(&partial, 32);
  total<<<8, 1>>>(out, partial);
  total<<<1, 1>>>(out, nullptr);
}
