// expect: possible-race
// args: --block 64 --grid 1 --timeout 20
// why: only thread 0 ever leaves the loop.
__global__ void k(int* out) {
  for (int i = threadIdx.x; i != 0; i &= 63) {}
  out[0] = threadIdx.x;
}
