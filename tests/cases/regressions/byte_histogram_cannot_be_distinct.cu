// expect: race
// args: --block 256 --grid 4 --arg n=1024
// why: 1024 bytes cannot all differ, so distinct(in) is no condition: this launch always races.
__global__ void k(int* bins, const unsigned char* in, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) bins[in[i]]++;  // RACE
}
