// memory: uninitialised
// args: --block 32 --grid 2 --arch sm_90
// why: block 0 sends a value that its lane 5 never set, and only block 1 uses it.
__global__ void __cluster_dims__(2) k(int* out) {
  __shared__ int box[32];
  int t = threadIdx.x, value;
  if (t != 5) value = t;
  box[t] = 0;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");
  if (blockIdx.x == 0) *(int*)__nvvm_mapa(box + t, 1) = value;
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;");
  if (blockIdx.x == 1) out[t] = box[t];
}
