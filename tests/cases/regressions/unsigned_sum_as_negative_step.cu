// expect: race
// args: --assume 'step > 9'
// why: an int counter falls without wrapping when a large unsigned sum is added to it
__global__ void fall(int *a, unsigned step) {
  for (int k = 8; k > 2; k += step + 1)
    if (k == 4) a[0] = threadIdx.x + blockIdx.x; // RACE
}
