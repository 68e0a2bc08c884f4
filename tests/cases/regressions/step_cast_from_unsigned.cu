// expect: race
// why: a large unsigned step is negative once it is cast to int
__global__ void drift(int *a, int n, unsigned step) {
  int v = 0;
  for (int k = 0; k < n; k++) v += (int)step;
  if (v < 0) a[0] = threadIdx.x + blockIdx.x; // RACE
}
