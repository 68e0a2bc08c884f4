// expect: race-free
// args: --block 128 --grid 1
// why: cg::reduce on a 64-thread tile synchronises its own scratch memory, so two in a row are safe.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;
__global__ void k(int* o) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  int v = cg::reduce(tile, o[threadIdx.x], cg::plus<int>());
  o[threadIdx.x] = cg::reduce(tile, v, cg::plus<int>());
}
