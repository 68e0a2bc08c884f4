// expect: race
// args: --block 8 --grid 1
// why: `level` differs from `last` for eleven rounds, though both come from one float variable
__global__ void settle(int *a) {
  float size = 1000.f;
  for (int k = 0, level = 0, last = 1; level != last; k++) {
    if (k >= 3) a[0] = threadIdx.x; // RACE
    last = level;
    level = (int)size;
    size *= 0.5f;
  }
}
