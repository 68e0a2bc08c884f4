// expect: race
// args: --block 8 --grid 1 --arg n=4
// why: the shift wraps, although the product after it does not overflow
__global__ void vanish(int *a, int n) {
  int v = 1;
  for (int k = 0; k < n; k++) v = (v << 7) * 2;
  if (v == 0) a[0] = threadIdx.x; // RACE
}
