// memory: misaligned
// args: --block 32 --grid 1 --arch sm_90
// why: an atomic on two floats needs the alignment of both.
__global__ void k(float* sums) {
  asm volatile("red.global.add.v2.f32 [%0], {1.0, 1.0};" ::"l"(sums + threadIdx.x));  // FAULT
}
