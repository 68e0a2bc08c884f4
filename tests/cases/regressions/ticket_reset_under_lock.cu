// expect: race
// args: --block 8 --grid 1
// why: the lock lets a plain store reset the counter between any two draws
__device__ unsigned ticket, lock;
__global__ void draw(int *a) {
  while (atomicCAS(&lock, 0, 1) != 0) {}
  __threadfence();
  unsigned mine = atomicAdd(&ticket, 1);
  ticket = 0;
  __threadfence();
  atomicExch(&lock, 0);
  a[mine] = threadIdx.x; // RACE
}
