// expect: race possible-race
// args: --block 64 --grid 1 --checks races
// why: the sum over the upper half of the block does not hold the elements of the lower half
__global__ void halves(int *a, const int *in) {
  __shared__ int s[64];
  int t = threadIdx.x, half = 0, whole = 0, mine = 0;
  for (int k = 0, i = t; k < 100; k++, i += 64) {
    if (whole - half < mine) a[0] = t; // RACE
    s[t] = mine = in[i] & 1;
    __syncthreads();
    for (int d = 1; d < 64; d *= 2) {
      int x = t >= d ? s[t - d] : 0;
      __syncthreads();
      s[t] += x;
      __syncthreads();
    }
    half = s[31];
    whole = s[63];
    __syncthreads();
  }
}
