"""Rings of barriers, pipelines, queues, and what one thread does for its block."""

import pytest

from static_support import Kernels

INCLUDES = """
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;
#define FENCE __threadfence();
#define ROUNDS for (int k = 0; k < n; k++)
#define BAR(op, id) asm volatile("bar." #op " %0, 128;" :: "r"(id) : "memory");
#define PING_PONG(slot, reuse) if (t < 64) ROUNDS { if (reuse) BAR(sync, 3 + k % 2) s[slot * 64 + t] = k; \\
  BAR(arrive, 1 + k % 2) } else ROUNDS { BAR(sync, 1 + k % 2) a[i] += s[slot * 64 + 127 - t]; BAR(arrive, 3 + k % 2) }
__shared__ cuda::barrier<cuda::thread_scope_block> full[3], empty[3];
#define GATES(fillers, takers) if (t < 3) { init(full + t, fillers); init(empty + t, takers); } SYNC
#define TOKENS(fill, take) GATES(128, 128) \\
  if (t < 32) ROUNDS { empty[k % 2].arrive_and_wait(); fill; (void)full[k % 2].arrive(); } \\
  else { (void)empty[0].arrive(); (void)empty[1].arrive(); ROUNDS { full[k % 2].arrive_and_wait(); take; } }
#define RING(lap) GATES(32, 96) \\
  if (t < 32) ROUNDS { empty[k % 3].wait_parity(lap); s[k % 3 * 32 + t] = k; (void)full[k % 3].arrive(); } \\
  else ROUNDS { full[k % 3].wait_parity(k / 3 & 1); a[i] += s[k % 3 * 32 + t % 32]; (void)empty[k % 3].arrive(); }
#define PIPE(...) __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state; \\
  auto pipe = cuda::make_pipeline(cg::this_thread_block(), &state, ##__VA_ARGS__);
#define ROLES PIPE(t < 64 ? cuda::pipeline_role::producer : cuda::pipeline_role::consumer)
#define FETCH(at) { pipe.producer_acquire(); \\
  cuda::memcpy_async(s + at, in + t, cuda::aligned_size_t<4>(4), pipe); pipe.producer_commit(); }
#define AHEAD(type, by) for (type k = 0, next = 0; k < n; k++) { \\
  for (; next < n && next < k + by; next++) FETCH(next % 2 * 128 + t)
#define BLOCK_LOCK if (t == 0) { while (atomicCAS(&lock, 0, 1)) {} FENCE } SYNC
#define BLOCK_UNLOCK if (t == 0) { FENCE atomicExch(&lock, 0); }
#define MEET(goal) SYNC if (t == 0) { FENCE atomicAdd(&ticket, 1); \
  while (atomicAdd(&ticket, 0) < (goal)) {} FENCE } SYNC
#define ARRIVE m = cg::this_grid().barrier_arrive();
#define WAIT cg::this_grid().barrier_wait(m);
#define NEIGHBOUR a[(blockIdx.x + 1) % gridDim.x * blockDim.x + t]
#define QUEUE(wanted, size) __shared__ int count, base; if (t == 0) count = 0; SYNC \\
  int at = -1; if (wanted) { at = atomicAdd(&count, 1); s[at] = t; } SYNC if (t == 0) base = atomicAdd(b, size); SYNC
"""
ONE = {"block": 128}
FEW = {"block": 32, "grid": 3}
ANY_GRID = {"block": 128, "grid": None}
BUCKETS = "for (int j = i; j < 1000; j += gridDim.x * blockDim.x) a[atomicAdd(b + (in[j] & 1), 1)] = j;"
HANDED_OVER = (
    "ROUNDS if (t < 64) FETCH(k % 2 * 64 + t)"
    "else { pipe.consumer_wait(); a[i] += s[k % 2 * 64 + 127 - t]; pipe.consumer_release(); }"
)
ROWS = {
    "ping_pong": ("race-free", "PING_PONG(k % 2, k >= 2)", ANY_GRID),
    "ping_pong_in_one_buffer": ("race", "PING_PONG(0, k >= 2)", ONE),
    "ping_pong_reuses_too_soon": ("divergence", "PING_PONG(k % 2, k >= 4)", ONE),
    "tokens": (
        "race-free",
        "TOKENS(s[k % 2 * 32 + t] = k, a[i] += s[k % 2 * 32]; (void)empty[k % 2].arrive())",
        ANY_GRID,
    ),
    "tokens_given_early": (
        "race",
        "TOKENS(s[k % 2 * 32 + t] = k, (void)empty[k % 2].arrive(); a[i] += s[k % 2 * 32])",
        ONE,
    ),
    "ring": ("race-free", "RING(k / 3 & 1 ^ 1)", ANY_GRID),
    "ring_never_flips": ("race divergence", "RING(1)", ONE),
    "pipeline_roles": ("race-free", f"ROLES {HANDED_OVER}", ANY_GRID),
    "pipeline_counted": ("race-free", f"PIPE(64) {HANDED_OVER}", ANY_GRID),
    "pipeline_counts_too_few": ("race divergence", f"PIPE(32) {HANDED_OVER}", ONE),
    "pipeline_released_early": (
        "race",
        "ROLES ROUNDS if (t < 64) FETCH(k % 2 * 64 + t)"
        "else { pipe.consumer_wait(); pipe.consumer_release(); a[i] += s[k % 2 * 64 + 127 - t]; }",
        ONE,
    ),
    "pipeline_catches_up": (
        "race-free",
        "PIPE() AHEAD(size_t, 2) pipe.consumer_wait(); a[i] += s[k % 2 * 128 + 127 - t]; pipe.consumer_release(); }",
        ANY_GRID,
    ),
    "pipeline_reads_the_next_stage": (
        "race",
        "PIPE() AHEAD(size_t, 2) pipe.consumer_wait(); a[i] += s[(k + 1) % 2 * 128]; pipe.consumer_release(); }",
        ONE,
    ),
    "own_pipeline_catches_up": (
        "race-free",
        "auto pipe = cuda::make_pipeline(); AHEAD(int, 2) pipe.consumer_wait(); a[t] += s[k % 2 * 128 + t]; }",
        ONE,
    ),
    "own_pipeline_runs_too_far": (
        "race",
        "auto pipe = cuda::make_pipeline(); AHEAD(int, 3) pipe.consumer_wait(); a[t] += s[k % 2 * 128 + t]; }",
        ONE,
    ),
    "block_lock": ("race-free", "ROUNDS { BLOCK_LOCK a[t] += i; SYNC BLOCK_UNLOCK }", {"block": None, "grid": None}),
    "block_lock_given_too_soon": ("race", "BLOCK_LOCK a[t] += i; BLOCK_UNLOCK", FEW),
    "block_lock_is_no_barrier": ("race", "BLOCK_LOCK a[t / 2] += i; SYNC BLOCK_UNLOCK", FEW),
    "block_awaits_flag": (
        "race-free",
        "if (blockIdx.x == 0) { a[t] = 1; SYNC if (t == 0) { FENCE atomicExch(&flag, 1); } }"
        "else { if (t == 0) { while (!atomicAdd(&flag, 0)) {} FENCE } SYNC b[i] = a[t]; }",
        ANY_GRID,
    ),
    "grid_barrier": ("race-free", "a[i] = 1; MEET(gridDim.x) b[i] = NEIGHBOUR;", ANY_GRID),
    "grid_barrier_counts_too_few": ("race", "a[i] = 1; MEET(gridDim.x - 1) b[i] = NEIGHBOUR;", FEW),
    "grid_barrier_in_rounds": (
        "race-free",
        "ROUNDS { a[i] = k; MEET((2 * k + 1) * gridDim.x) b[i] += NEIGHBOUR; MEET((2 * k + 2) * gridDim.x) }",
        {"block": 128, "grid": 80},
    ),
    "grid_barrier_with_one_goal": (
        "race",
        "ROUNDS { a[i] = k; MEET(gridDim.x) b[i] += NEIGHBOUR; MEET(gridDim.x) }",
        FEW,
    ),
    "split_grid_barrier": ("race-free", "ROUNDS { a[i] = k; ARRIVE WAIT b[i] += NEIGHBOUR; ARRIVE WAIT }", ANY_GRID),
    "written_between_the_halves": ("race", "ARRIVE a[i] = 1; WAIT b[i] = NEIGHBOUR;", FEW),
    "queue_flushed": ("race-free", "QUEUE(in[i], count) if (t < count) a[base + t] = s[t];", ANY_GRID),
    "queue_by_own_place": ("race-free", "QUEUE(in[i], count) if (at >= 0) a[base + at] = t;", ANY_GRID),
    "queue_in_rounds": (
        "race-free",
        "ROUNDS { QUEUE(in[i + k], count) for (int j = t; j < count; j += 128) a[base + j] = s[j]; SYNC }",
        ANY_GRID,
    ),
    "queue_overrun": ("race", "QUEUE(in[i], count) if (t <= count) a[base + t] = i;", FEW),
    "queue_reserves_too_little": ("race", "QUEUE(in[i], count / 2) if (at >= 0) a[base + at] = i;", FEW),
    "buckets": ("race-free", BUCKETS, {**FEW, "assume": "b[0] == 0 && b[1] == 1000"}),
    "buckets_too_close": ("race", BUCKETS, {**FEW, "assume": "b[0] == 0 && b[1] == 10"}),
}
KERNELS = Kernels(ROWS, INCLUDES)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)
