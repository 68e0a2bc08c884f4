// expect: race-free
// memory: uninitialised
// args: --arch sm_90a --block 64 --grid 1
// why: 64 threads fill half of the tile, and the bulk copy sends all of it to global memory.
#include <cuda/ptx>
namespace ptx = cuda::ptx;

__global__ void send(int* out) {
  __shared__ alignas(128) int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
  if (threadIdx.x == 0) {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, out, tile, 512u);  // FAULT
    ptx::cp_async_bulk_commit_group();
    ptx::cp_async_bulk_wait_group(ptx::n32_t<0>{});
  }
}
