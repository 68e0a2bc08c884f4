"""NVIDIA's libraries, read from their real source, give the right numbers with no race."""

import numpy as np

from emulated import Kernels
from raceproof.ir.validator import validate_kernel

KERNELS = Kernels("""
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/pipeline>
namespace cg = cooperative_groups;
template <int N> __device__ int tile_sum(int x) {
  return cg::reduce(cg::tiled_partition<N>(cg::this_thread_block()), x, cg::plus<int>());
}
__global__ void tiles(int *a) { int &x = a[threadIdx.x]; x = tile_sum<8>(x) + tile_sum<64>(x) + tile_sum<128>(x); }
__global__ void coalesced(float *a) {
  if (threadIdx.x % 3 == 0) a[threadIdx.x] = cg::reduce(cg::coalesced_threads(), a[threadIdx.x], cg::plus<float>());
}
__global__ void scan(int *a) { cub::BlockScan<int, 128>().InclusiveSum(a[threadIdx.x], a[threadIdx.x]); }
__global__ void sort(int (*a)[2]) { cub::BlockRadixSort<int, 64, 2>().Sort(a[threadIdx.x]); }
__global__ void copied(int *a) {
  __shared__ int s[128];
  auto block = cg::this_thread_block();
  cg::memcpy_async(block, s, a, sizeof s);
  cg::wait(block);
  a[threadIdx.x] = s[127 - threadIdx.x];
}
__global__ void piped(int *a) {
  __shared__ int s[128];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
  auto block = cg::this_thread_block();
  auto pipe = cuda::make_pipeline(block, &state);
  pipe.producer_acquire();
  cuda::memcpy_async(block, s, a, sizeof s, pipe);
  pipe.producer_commit();
  pipe.consumer_wait();
  a[threadIdx.x] = s[127 - threadIdx.x];
  pipe.consumer_release();
}
""")
NUMBERS = np.random.default_rng(0).integers(-1000, 1000, 128, np.int32)


def after(kernel, threads=128, numbers=NUMBERS):
    validate_kernel(KERNELS.kernel(kernel))
    return KERNELS.compute(kernel, threads, a=numbers)["a"].tolist()


def test_tiles_within_and_across_warps():
    assert after("tiles") == sum(NUMBERS.reshape(-1, size).sum(1).repeat(size) for size in (8, 64, 128)).tolist()
    assert all(allocation.space != "local" for allocation in KERNELS.kernel("tiles").allocations)


def test_coalesced_group():
    assert after("coalesced", 32, NUMBERS.astype(np.float32))[:32:3] == [NUMBERS[:32:3].sum()] * 11


def test_cub():
    assert after("scan") == NUMBERS.cumsum().tolist()
    assert after("sort", 64) == sorted(NUMBERS)


def test_asynchronous_copies():
    assert after("copied") == after("piped") == NUMBERS[::-1].tolist()
