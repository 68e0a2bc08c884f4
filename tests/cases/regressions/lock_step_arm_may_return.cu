// expect: race
// args: --block 32 --grid 1 --warp-sync
// why: an arm that may return keeps its lanes apart from the others until the end
__global__ void leave(int *out, int n) {
  __shared__ volatile int s[32];
  int t = threadIdx.x;
  if (t & 1) {
    s[t] = 1; // RACE
    if (n) return;
  }
  out[t] = s[t ^ 1]; // RACE
}
