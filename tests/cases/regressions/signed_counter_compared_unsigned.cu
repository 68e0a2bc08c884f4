// expect: race
// args: --block 8 --grid 1
// why: an int counter that passes 0 has not wrapped, though one test reads it as unsigned
__global__ void halo(int *a) {
  int k = (int)threadIdx.x - 16;
  do {
    if ((unsigned)k < 2u) a[0] = threadIdx.x; // RACE
    k += blockDim.x;
  } while (k < 16);
}
