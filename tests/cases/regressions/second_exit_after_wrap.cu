// expect: race
// args: --block 8 --grid 1
// why: the wrapped counter leaves by the loop's second exit, so the code after it runs
__global__ void leave(int *a) {
  unsigned k = 3;
  for (;;) {
    if (k == 77) return;
    if (k > 100) break;
    k -= 2;
  }
  a[0] = threadIdx.x; // RACE
}
