// expect: race
// args: --block 8 --grid 1 --checks races
// why: a value that is too complex to follow still changes from round to round
#define STEP(x) x = x / 3 * 4 + x % 13;
__global__ void settle(int *a, unsigned x) {
  unsigned last = x + 1;
  for (int k = 0; x != last; k++) {
    if (k >= 3) a[0] = threadIdx.x; // RACE
    last = x;
    STEP(x) STEP(x) STEP(x) STEP(x) STEP(x) STEP(x) STEP(x) STEP(x) STEP(x) STEP(x) STEP(x)
  }
}
