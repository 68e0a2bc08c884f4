// memory: possible-fault
// why: none of these faults happens, and each rests on a test that is not followed.
#include <cmath>
__global__ void optional(float *a) { a[0] = 1; }
__global__ void sized(float *a) { a[threadIdx.x] = 1; }
__global__ void refused() {}

void run(int n) {
  float *a = nullptr, *b;
  if (sqrtf(n) > 2) cudaMalloc(&a, 4);
  if (n > 99) optional<<<1, 1>>>(a);
  cudaMalloc(&b, 32 * sizeof(float));
  if (n > 99) return;
  sized<<<1, log2f(n) > 20 ? 256 : 32>>>(b);
  refused<<<1, log2f(n) > 20 ? 2048 : 32>>>();
}
