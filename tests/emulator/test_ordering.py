"""What orders accesses, and what does not."""

import numpy as np
import pytest

from emulated import Kernels
from raceproof.dynamic.emulator import ZEROS, Schedule, emulator
from raceproof.dynamic.replay.findings import to_finding
from raceproof.ir.launch import Rules

KERNELS = Kernels(r"""
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda_pipeline.h>
#include <mma.h>
#define T threadIdx.x
__global__ void reduces(int *a, int *flag, int blindly) {
  if (blockIdx.x == 0) a[0] = 1; // write
  __threadfence();
  if (blindly) asm volatile("red.add.u32 [%0], 1;" ::"l"(flag));
  else atomicAdd(flag, 1);
  __threadfence();
  if (blockIdx.x == 1) a[1] = a[0]; // read
}
__global__ void goes_on(int *a, int *own) {
  a[0] = T; // write
  for (int r = 0; r < 4000000; r++) own[T]++;
}
__global__ void lane_leaves(int lane) {
  __shared__ float s[256];
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> c;
  nvcuda::wmma::load_matrix_sync(c, s, 16, nvcuda::wmma::mem_row_major); // read
  if (T == lane) return;
  __syncthreads();
  if (T == 0) s[0] = 1; // write
}
__global__ void leaves(int *out) {
  __shared__ int s;
  if (T == 0) s = 1;
  __syncthreads();
  out[T] = s; // read
  if (T == 17) return;
  __syncthreads();
  if (T == 0) s = 2; // write
}
__global__ void flag(int *found, int *out, int reads) {
  *found = 1; // write
  if (reads && T == 1) *out = *found; // read
}
__global__ void rounds() {
  for (int r = 0; r < 2; r++)
    if (r == T % 2) __syncthreads();
}
__global__ void absent_lane() {
  if (T != 5) __syncwarp(); // warp
  __syncthreads(); // block
}
__global__ void relay(int *a, int both) {
  if (T == 0) a[0] = 1; // write
  if (T < 2) __syncwarp(3);
  if (both && T == 1) __syncwarp(6);
  if (both && T == 2) __syncwarp(6);
  if (T == 2) a[1] = a[0]; // read
}
__global__ void named(int *a, int *out, int count) {
  if (T < 32) {
    a[T] = T; // early
    asm volatile("bar.arrive 1, %0;" ::"r"(count));
    a[32 + T] = T; // late
  } else {
    asm volatile("bar.sync 1, %0;" ::"r"(count));
    out[T] = a[T - 32] + a[T]; // read
  }
}
__global__ void phases(int *out, int waits) {
  __shared__ cuda::barrier<cuda::thread_scope_block> bar;
  __shared__ int s[64];
  if (T == 0) init(&bar, blockDim.x);
  __syncthreads();
  for (int r = 0; r < 3; r++) {
    s[T] = T + r; // write
    bar.arrive_and_wait();
    out[T] = s[63 - T]; // read
    if (waits) bar.arrive_and_wait();
  }
}
__global__ void phase_copies(const int *in, int *out, int waits) {
  __shared__ cuda::barrier<cuda::thread_scope_block> bar;
  __shared__ int s[64];
  if (T == 0) init(&bar, blockDim.x);
  __syncthreads();
  cuda::memcpy_async(s + T, in + T, cuda::aligned_size_t<4>(4), bar); // copy
  if (waits) bar.arrive_and_wait(); else __syncthreads();
  out[T] = s[63 - T]; // read
}
__global__ void own_copy(const int *in, int *out, int commits) {
  __shared__ int s[32];
  __pipeline_memcpy_async(s + T, in + T, 4); // copy
  if (commits) __pipeline_commit();
  __pipeline_wait_prior(0);
  out[T] = s[T]; // read
}
template <cuda::thread_scope Scope> __device__ void pass(int *data, int *ready, int restarts) {
  cuda::atomic_ref<int, Scope> turn(*ready);
  int block = gridDim.x - 1 - blockIdx.x;
  if (T == 0) while (turn.load(cuda::memory_order_acquire) != block) {}
  __syncthreads();
  data[(T + block) % blockDim.x] += 1; // update
  __syncthreads();
  if (T == 0) turn.store(block + 1 + restarts * 1000, cuda::memory_order_release); // hand over
  if (T == 0 && restarts) turn.store(block + 1, cuda::memory_order_relaxed);
}
__global__ void chain(int *data, int *ready, int restarts) { pass<cuda::thread_scope_device>(data, ready, restarts); }
__global__ void narrow_chain(int *data, int *ready) { pass<cuda::thread_scope_block>(data, ready, 0); }
__global__ void locked(int *lock, int *count) {
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *count += 1;
  __threadfence();
  atomicExch(lock, 0);
}
__global__ void volatile_flag(volatile int *ready, int *data) {
  if (blockIdx.x == 0) {
    while (!*ready) {} // poll
    data[1] = data[0]; // read
  } else {
    data[0] = 1; // write
    __threadfence();
    *ready = 1; // raise
  }
}
__global__ void whole_grid(int *a) {
  int i = blockIdx.x * blockDim.x + T, n = gridDim.x * blockDim.x;
  for (int r = 0; r < 3; r++) {
    int next = a[(i + 40) % n];
    cooperative_groups::this_grid().sync();
    a[i] = next;
    cooperative_groups::this_grid().sync();
  }
}
__global__ void warp_sum(volatile int *a) {
  for (int step = 16; step; step /= 2)
    if (T < step) a[T] += a[T + step];
  int next = a[(T + 1) % 32];
  a[T] = T == 31 ? next : 0;
}
__global__ void arms(int *a) {
  if (T == 0) a[0] = 1;
  if (T == 1) a[1] = a[0];
  if (T == 2) a[2] = 1; // then
  else if (T == 3) a[3] = a[2]; // else
  a[4] = T; // one store
  for (int k = 0; k < T; k++) if (k == 2 && T == 3) a[5] = 1;
  if (T == 0) a[6] = a[5];
}
__global__ void sweep(int *a, int revisits) {
  a[blockIdx.x * 256 + T] = 1; // write
  if (revisits && blockIdx.x == gridDim.x - 1 && T == 0) revisits = a[300]; // read
  if (revisits > 1) __trap();
}
struct Particle { float place[3], mass; };
__device__ void weigh(Particle *p, int which, float scale) {
  p[which].mass = scale;
}
__global__ void variables(Particle *p, int n) {
  float scale = 0.5f * T;
  for (int r = -2; r < n; r++) weigh(p, T * 3 + r + 2, scale);
}
""")


@pytest.fixture(params=["forward", "reverse", "shuffled", "screened"])
def schedule(request, monkeypatch):
    if request.param == "screened":
        monkeypatch.setattr(emulator, "SHORT_RUN_THREADS", 0)
        return Schedule()
    return Schedule(request.param, 5)


@pytest.mark.parametrize(
    ("name", "block", "grid", "arguments", "expected"),
    [
        ("leaves", 64, 1, {}, [["read", "write"]]),
        ("leaves", 17, 1, {}, []),
        ("lane_leaves", 32, 1, {"lane": 17}, [["read", "write"]]),
        ("lane_leaves", 32, 1, {"lane": 32}, []),
        ("flag", 2, 1, {"reads": 1}, [["read", "write"]]),
        ("relay", 3, 1, {"both": 1}, []),
        ("relay", 3, 1, {"both": 0}, [["read", "write"]]),
        ("named", 64, 1, {"count": 64}, [["late", "read"]]),
        ("phases", 64, 1, {"waits": 1}, []),
        ("phases", 64, 1, {"waits": 0}, [["read", "write"]]),
        ("phase_copies", 64, 1, {"waits": 1}, []),
        ("phase_copies", 64, 1, {"waits": 0}, [["copy", "read"]]),
        ("own_copy", 32, 1, {"commits": 1}, []),
        ("own_copy", 32, 1, {"commits": 0}, [["copy", "read"]]),
        ("chain", 8, 5, {"restarts": 1}, [["update", "update"]]),
        ("volatile_flag", 1, 2, {}, [["poll", "raise"], ["read", "write"]]),
    ],
)
def test_races(name, block, grid, arguments, expected, schedule):
    run = KERNELS.run(name, block, grid, arguments=arguments, schedule=schedule, pattern=ZEROS)
    assert KERNELS.pairs(run) == expected


@pytest.mark.parametrize(("blindly", "expected"), [(0, []), (1, [["read", "write"]])])
def test_a_fence_acquires_nothing_through_red(blindly, expected):
    run = KERNELS.run("reduces", 1, 2, arguments={"blindly": blindly}, pattern=ZEROS)
    assert KERNELS.pairs(run) == expected


def test_a_run_ends_soon_after_the_race_that_is_sought():
    whole = KERNELS.run("goes_on", 2, 1)
    cut = KERNELS.run("goes_on", 2, 1, sought={whole.races[0].first.instruction.location[:2]})
    assert [KERNELS.marked(race) for race in cut.races] == KERNELS.pairs(whole) == [["write", "write"]]
    assert (whole.stop, cut.stop.kind) == (None, "found")
    assert cut.accesses < whole.accesses / 4


def test_equal_writes_are_no_race(schedule):
    run = KERNELS.run("flag", 64, 3, schedule=schedule)
    assert (KERNELS.pairs(run), [KERNELS.marked(pair) for pair in run.same_value]) == ([], [["write", "write"]])


def test_a_chain_through_blocks_that_wait_for_later_ones(schedule):
    arrays = {"data": np.zeros(8, "i4"), "ready": np.zeros(1, "i4")}
    run = KERNELS.run("chain", 8, 50, arrays=arrays, outputs=["data"], schedule=schedule)
    assert KERNELS.pairs(run) == []
    assert run.schedule_dependent
    assert set(np.frombuffer(run.outputs["data"].data, "i4")) == {50}


def test_block_scope_reaches_no_other_block():
    run = KERNELS.run("narrow_chain", 8, 2, pattern=ZEROS)
    assert ["update", "update"] in KERNELS.pairs(run)


def test_every_thread_gets_the_lock(schedule):
    arrays = {"lock": np.zeros(1, "i4"), "count": np.zeros(1, "i4")}
    assert KERNELS.compute("locked", 64, 4, options={"schedule": schedule}, **arrays)["count"][0] == 256


def test_a_lock_costs_memory_in_step_with_its_holders():
    few, many = (KERNELS.run("locked", 1, blocks, pattern=ZEROS) for blocks in (1000, 10_000))
    assert KERNELS.pairs(many) == []
    assert many.peak_memory < 12 * few.peak_memory


def test_a_long_run_keeps_little_of_memory_that_it_has_left_yet_remembers_it():
    clean, racy = (KERNELS.run("sweep", 256, 10_000, arguments={"revisits": revisits}) for revisits in (0, 1))
    assert (KERNELS.pairs(clean), KERNELS.pairs(racy)) == ([], [["read", "write"]])
    assert clean.peak_memory < 2 * 10_000 * 1024


def test_grid_barrier(schedule):
    a = np.arange(192, dtype="i4")
    result = KERNELS.compute("whole_grid", 32, 6, options={"schedule": schedule}, a=a)
    np.testing.assert_array_equal(result["a"], np.roll(a, -120))


def test_barriers_alone_do_not_depend_on_the_schedule():
    assert not KERNELS.run("phases", 64, arguments={"waits": 1}).schedule_dependent
    assert not KERNELS.run("relay", 3, arguments={"both": 1}).schedule_dependent


def test_one_barrier_in_different_rounds_diverges(schedule):
    found = KERNELS.run("rounds", 2, schedule=schedule, variables=True).divergence
    assert {side.thread[0]: side.values["r"] for side in (found.first, found.second)} == {0: 0, 1: 1}
    assert "different loop rounds" in found.reason


def test_a_mask_that_names_a_lane_elsewhere_diverges(schedule):
    run = KERNELS.run("absent_lane", 64, schedule=schedule)
    assert (KERNELS.marked(run.divergence), run.divergence.second.thread) == (["block", "warp"], (5, 0, 0))
    assert KERNELS.run("absent_lane", 5).stop is None


def test_a_named_barrier_that_too_few_reach_deadlocks():
    assert KERNELS.run("named", 64, arguments={"count": 96}).stop.kind == "deadlock"


def test_lock_step_computes_as_a_warp_does(schedule):
    options = {"rules": Rules(warp_sync=True), "schedule": schedule}
    assert KERNELS.compute("warp_sum", 32, options=options, a=np.arange(32, dtype="i4"))["a"][31] == 496
    assert KERNELS.run("warp_sum", 32).races


def test_lock_step_orders_all_but_one_store_and_opposite_arms(schedule):
    run = KERNELS.run("arms", 4, rules=Rules(warp_sync=True), schedule=schedule)
    assert KERNELS.pairs(run) == [["else", "then"], ["one store", "one store"]]


def test_a_finding_names_the_element_and_each_threads_variables():
    (race,) = KERNELS.run("variables", 2, arguments={"n": 2}, variables=True).races
    finding = to_finding(race)
    assert (finding.element, finding.confirmed, finding.replayed) == ("p[3].mass", True, True)
    assert [(access.thread, access.values) for access in finding.accesses] == [
        ((0, 0, 0), {"r": 1, "which": 3}),
        ((1, 0, 0), {"r": -2, "which": 3}),
    ]
