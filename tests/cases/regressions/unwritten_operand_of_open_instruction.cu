// memory: unknown possible-fault uninitialised
// args: --block 32 --grid 1
// why: lane 5 never sets `start`, and an instruction whose result is left open must not hide that.
__global__ void k(int* out) {
  int start, mask;
  if (threadIdx.x != 5) start = threadIdx.x;
  asm("bmsk.clamp.b32 %0, %1, 1;" : "=r"(mask) : "r"(start));
  out[threadIdx.x] = mask;
}
