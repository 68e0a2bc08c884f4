// memory: misaligned
// args: --block 32 --grid 1 --arch sm_100
// why: a store of 32 bytes needs all of that alignment, and these addresses are odd multiples of 16.
__global__ void k(int* out) {
  int* own = out + 8 * threadIdx.x + 4;
  asm volatile("st.global.v8.b32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};" ::"l"(own), "r"(1));  // FAULT
}
