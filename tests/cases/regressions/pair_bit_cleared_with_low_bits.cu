// expect: race
// args: --block 32 --grid 2 --arch sm_90 --checks races
// why: without bit 24 both blocks name the first one's array, whatever low bits the mask clears too.
__global__ void __cluster_dims__(2) k() {
  __shared__ int box[32];
  unsigned place = (unsigned)__cvta_generic_to_shared(box + threadIdx.x) & 0xFEFFFFFC;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");
  asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(place), "r"(blockIdx.x));  // RACE
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");
}
