// expect: race-free
// args: --block 128 --grid 2
// why: atomicAdd on __nv_bfloat16 is atomic; the plain read that seeds its CAS loop is inside NVIDIA's header.
#include <cuda_bf16.h>
__global__ void k(__nv_bfloat16* sum) { atomicAdd(sum, __float2bfloat16(1.f)); }
