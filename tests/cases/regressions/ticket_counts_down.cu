// expect: race
// args: --block 8 --grid 1
// why: subtracting from an unsigned counter is no large step upwards, and the tickets share their low bit
__device__ unsigned ticket = 100;
__global__ void take(int *a) {
  unsigned mine = atomicSub(&ticket, 1);
  a[mine & 1] = threadIdx.x; // RACE
}
