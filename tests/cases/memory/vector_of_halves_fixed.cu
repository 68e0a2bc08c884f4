// memory: safe
// why: the vector has room for the first of each pair, and for the odd one at the end.
#include <thrust/device_vector.h>

__global__ void first_of_each_pair(float* firsts, const float* all, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (2 * i < n) firsts[i] = all[2 * i];
}

void thin_out() {
  const int n = 101;
  thrust::device_vector<float> all(n), firsts((n + 1) / 2);
  first_of_each_pair<<<1, 64>>>(thrust::raw_pointer_cast(firsts.data()), all.data().get(), n);
}
