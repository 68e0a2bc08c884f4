// expect: race
// args: --block 256 --grid 1
// why: 256 threads cannot have distinct bins among 16.
__global__ void k(const int* in) {
  __shared__ int bins[16];
  bins[in[threadIdx.x]]++;  // RACE
}
