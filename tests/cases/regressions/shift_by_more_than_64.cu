// expect: race
// args: --block 8 --grid 1
// why: the second shift is the longer one, so the index is threadIdx.x / 64
__global__ void wide(int *a) {
  unsigned __int128 high = (unsigned __int128)threadIdx.x << 64;
  a[(int)(high >> 70)] = threadIdx.x; // RACE
}
