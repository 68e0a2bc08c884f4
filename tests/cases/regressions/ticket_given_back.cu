// expect: race
// args: --block 8 --grid 1
// why: the counter also goes down, so two threads can draw the same ticket
__device__ unsigned ticket;
__global__ void borrow(int *a) {
  unsigned mine = atomicAdd(&ticket, 1);
  a[mine] = threadIdx.x; // RACE
  atomicSub(&ticket, 1);
}
