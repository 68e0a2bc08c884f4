// expect: race
// args: --block 64 --grid 1
// why: the writer's fence only acquires, though libcu++ compiles it to one that also releases.
#include <cuda/atomic>

__device__ unsigned ready;

__global__ void hand_over(int *data, int *out) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> flag(ready);
  if (threadIdx.x == 0) {
    data[0] = 1;  // RACE
    cuda::atomic_thread_fence(cuda::memory_order_acquire, cuda::thread_scope_device);
    flag.store(1, cuda::memory_order_relaxed);
  } else if (threadIdx.x == 32) {
    while (!flag.load(cuda::memory_order_acquire)) {}
    out[0] = data[0];  // RACE
  }
}
