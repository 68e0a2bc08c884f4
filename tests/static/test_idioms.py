"""Everyday ways of sharing out slots, claiming items and nesting locks, each with a twin that races."""

import pytest

from static_support import Kernels

INCLUDES = """
#include <cuda/atomic>
#define FENCE __threadfence();
#define TAKE(at) while (atomicCAS(at, 0, 1)) {}
#define GIVE(at) atomicExch(at, 0);
#define PAIR int x = in[2 * i], y = in[2 * i + 1];
#define VOTE(test) int lane = t & 31, base = 0; bool keep = test; unsigned mask = __ballot_sync(~0u, keep);
#define RESERVE(leader, count) if (lane == leader) base = atomicAdd(b, count); base = __shfl_sync(~0u, base, leader);
#define NODE unsigned v = in[i], bit = 1u << v % 32;
#define PARTITION(top) if (t == 0) { s[0] = 0; s[1] = top; } SYNC
#define PUBLISH(array, value, at, state) array[at] = value; FENCE atomicExch(states + at, state);
#define LOOK_BACK(last) int tile = atomicAdd(&ticket, 1), before = 0; PUBLISH(a, 1, tile, 1) \\
  for (int j = tile - 1; j >= 0; j--) { int seen; while (!(seen = atomicAdd(states + j, 0))) {} FENCE \\
    before += seen == last ? b[j] : a[j]; if (seen == 2) break; } PUBLISH(b, before + 1, tile, 2)
struct Account { int lock, balance; };
__device__ int states[64];
"""
ANY_GRID = {"block": 64, "grid": None}
BLOCKS = {"block": 1, "grid": 3}
ROWS = {
    "falls": ("race-free", "a[atomicSub(b, 1) - 1] = i;", ANY_GRID),
    "falls_by_ranges": ("race-free", "int at = atomicAdd(b, -2); a[at - 1] = i; a[at - 2] = i;", ANY_GRID),
    "falls_by_too_little": ("race", "int at = atomicAdd(b, -1); a[at - 1] = i; a[at - 2] = i;"),
    "falls_through_zero": ("race", "a[atomicSub(&ticket, 1) / 2 % 64] = i;"),
    "counts_down": ("race-free", "if (atomicDec((unsigned *)b + in[i], ~0u) == 1) a[in[i]] = i;", ANY_GRID),
    "counts_down_in_a_ring": ("race", "if (atomicDec(&ticket, 3) == 1) a[0] = i;"),
    "partition": ("race-free", "PARTITION(64) u[in[i] ? atomicAdd(s, 1) : atomicSub(s + 1, 1) - 1] = i;"),
    "partition_too_tight": ("race", "PARTITION(63) u[t % 2 ? atomicAdd(s, 1) : atomicSub(s + 1, 1) - 1] = i;"),
    "sets_a_bit": ("race-free", "NODE if (!(atomicOr(b + v / 32, bit) & bit)) a[v] = i;", ANY_GRID),
    "sets_a_bit_and_shifts": ("race-free", "NODE if (!(atomicOr(b + v / 32, bit) >> v % 32 & 1)) a[v] = i;"),
    "clears_a_bit": ("race-free", "NODE if (atomicAnd(b + v / 32, ~bit) & bit) a[v] = i;"),
    "sets_a_flag": ("race-free", "NODE if (atomicOr(b + v, 1) == 0) a[v] = i;", ANY_GRID),
    "sets_another_bit": ("race", "NODE if (!(atomicOr(b + v / 32, bit) & bit)) a[v / 2] = i;"),
    "bit_is_cleared": ("race", "if (!(atomicOr(&flag, 4) & 4)) { a[0] = i; atomicAnd(&flag, ~4); }"),
    "lowers_a_level": ("race-free", "NODE if (atomicMin(b + v, n) > n) a[v] = i;", ANY_GRID),
    "raises_by_its_own": ("race", "if (atomicMax(&flag, t + 1) <= t) a[0] = i;"),
    "ballot_ranks": (
        "race-free",
        "VOTE(in[i] > 0) RESERVE(0, __popc(mask)) if (keep) a[base + __popc(mask << 31 - lane) - 1] = i;",
        ANY_GRID,
    ),
    "ballot_ranks_from_the_top": ("race-free", "VOTE(in[i] > 0) if (keep) a[t - lane + __popc(mask >> lane) - 1] = i;"),
    "ballot_with_a_leader": (
        "race-free",
        """VOTE(i < n && in[i]) if (keep) { int first = __ffs(mask) - 1;
        if (lane == first) base = atomicAdd(b, __popc(mask));
        a[__shfl_sync(mask, base, first) + __popc(mask & ~(~0u << lane))] = i; }""",
        ANY_GRID,
    ),
    "ballot_of_another_test": (
        "race",
        "VOTE(t % 2) RESERVE(0, __popc(mask)) if (t % 4) a[base + __popc(mask & (1u << lane) - 1)] = i;",
    ),
    "ballot_reserves_too_little": (
        "race",
        "VOTE(t % 2) RESERVE(0, __popc(mask) - 1) if (keep) a[base + __popc(mask & (1u << lane) - 1)] = i;",
    ),
    "ballot_loses_a_bit": ("race", "VOTE(t < 32) if (keep) a[__popc(mask & (1u << lane) - 1 & ~4)] = i;"),
    "lane_outside_the_ballot": ("divergence", "VOTE(t < 16) if (t <= 16) __syncwarp(mask);", {"block": 32}),
    "lanes_of_the_ballot": ("race-free", "VOTE(t < 16) if (keep) { s[t] = 1; __syncwarp(mask); a[t] = s[t ^ 1]; }"),
    "two_locks": (
        "race-free",
        """PAIR if (x == y) return; int low = min(x, y), high = max(x, y); TAKE(b + low) TAKE(b + high) FENCE
        a[x]--; a[y]++; FENCE GIVE(b + low) GIVE(b + high)""",
        ANY_GRID,
    ),
    "two_locks_with_back_off": (
        "race-free",
        """PAIR for (bool done = x == y; !done;) if (!atomicCAS(b + x, 0, 1)) {
        if (!atomicCAS(b + y, 0, 1)) { FENCE a[x]--; a[y]++; FENCE GIVE(b + y) done = true; } GIVE(b + x) }""",
    ),
    "locks_in_records": (
        "race-free",
        """PAIR Account *p = (Account *)b + x, *q = (Account *)b + y; if (x >= y) return; TAKE(&p->lock) TAKE(&q->lock)
        FENCE p->balance--; q->balance++; FENCE GIVE(&q->lock) GIVE(&p->lock)""",
    ),
    "inner_lock_given_early": (
        "race",
        "TAKE(states + 1 + i) TAKE(states) FENCE GIVE(states) a[0]++; FENCE GIVE(states + 1 + i)",
        BLOCKS,
    ),
    "inner_lock_not_acquired": (
        "race",
        "TAKE(states + 1 + i) FENCE TAKE(states) a[0]++; FENCE GIVE(states) GIVE(states + 1 + i)",
        BLOCKS,
    ),
    "look_back": ("race-free", "LOOK_BACK(2)", {"block": 1, "grid": None}),
    "look_back_reads_the_total_early": ("race", "LOOK_BACK(1)", {"block": 4, "grid": 1}),
}
KERNELS = Kernels(ROWS, INCLUDES)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)
