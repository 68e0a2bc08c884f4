// expect: race-free
// args: --block 2 --grid 1
// why: the threads touch different bytes; libcu++ implements the byte atomic with a 32-bit CAS.
#include <cuda/atomic>
__global__ void k(unsigned char* o) {
  if (threadIdx.x == 0) o[0] = 1;
  else cuda::atomic_ref<unsigned char, cuda::thread_scope_device>(o[1]).fetch_add(1);
}
