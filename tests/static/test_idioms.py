"""Everyday ways of sharing out slots, claiming items and nesting locks, each with a twin that races."""

import pytest

from static_support import Kernels

INCLUDES = """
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
#define MERGE(type) type first = 40 * i, left = in[i] & 15, right = in[i] >> 8 & 15, l = 0, r = 0, put = 0;
#define STEP if (in[l] < in[left + r]) l++; else r++;
#define DOUBLING(first) s[t] = first; SYNC \\
  for (int d = 1; d < 64; d *= 2) { int x = t >= d ? s[t - d] : 0; SYNC s[t] += x; SYNC }
#define WARP_SCAN(x, last) \\
  for (int d = 1; d <= last; d *= 2) { int y = __shfl_up_sync(~0u, x, d); if (t % 32 >= d) x += y; }
#define SWEEPS int d = 1; \\
  for (int k = 64; k; k /= 2, d *= 2) { SYNC if (t < k) s[d * (2 * t + 2) - 1] += s[d * (2 * t + 1) - 1]; } \\
  if (t == 0) s[127] = 0; \\
  for (int k = 1; k < 128; k *= 2) { d /= 2; SYNC \\
    if (t < k) { int *p = s + d * (2 * t + 1) - 1, x = *p; *p = p[d]; p[d] += x; } } SYNC
__device__ void fill(int *p, int left) { if (left > 0) { *p = left; fill(p + 1, left - 1); } }
__device__ void halve(int *p, int size) { if (size < 2) *p = threadIdx.x;
  else { halve(p, size / 2); halve(p + size / 2, size / 2); } }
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
    "ballot_by_way_of_shared_memory": (
        "race-free",
        """if (!t) u[0] = 0; SYNC VOTE(in[i]) if (!lane) s[t / 32] = atomicAdd(u, __popc(mask)); SYNC
        if (keep) a[i - t + s[t / 32] + __popc(mask & (1u << lane) - 1)] = i;""",
        ANY_GRID,
    ),
    "ballot_reads_another_warp": (
        "race",
        "VOTE(1) if (!lane) s[t / 32] = atomicAdd(b, 32); SYNC a[s[0] + __popc(mask & (1u << lane) - 1)] = i;",
    ),
    "ballot_splits": (
        "race-free",
        "VOTE(in[i]) a[i - lane + (keep ? __popc(mask >> lane) - 1 : 32 - __popc(~mask >> lane))] = i;",
    ),
    "ballot_splits_too_tightly": (
        "race",
        "VOTE(t % 2) a[i - lane + (keep ? __popc(mask >> lane) - 1 : 31 - __popc(~mask >> lane))] = i;",
    ),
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
    "merge": (
        "race-free",
        """MERGE(int) while (l < left || r < right) { a[first + put++] = i;
        if (r >= right || (l < left && in[l] < in[r])) l++; else r++; }""",
        ANY_GRID,
    ),
    "merge_with_tails": (
        "race-free",
        """MERGE(unsigned) while (l < left && r < right) { a[first + put++] = i; STEP }
        while (l++ < left) a[first + put++] = i; while (r++ < right) a[first + put++] = i;""",
    ),
    "merge_by_pointers": (
        "race-free",
        """const int *p = in + 16 * i, *q = p + 8, *middle = q, *end = p + 16; int *out = a + 16 * i;
        while (p != middle && q != end) *out++ = *p < *q ? *p++ : *q++;""",
    ),
    "merge_overruns": (
        "race",
        "int l = 0, r = 0, left = 0, put = 0; while (l <= n || r <= n) { a[4 * i + put++] = i; STEP }",
        {"arguments": {"n": 2}},
    ),
    "intersection": (
        "race-free",
        """MERGE(int) while (l < left && r < right) { int x = in[l], y = in[left + r];
        if (x == y) a[16 * i + put++] = x; l += x <= y; r += y <= x; }""",
    ),
    "filter_in_a_row": ("conditional", "int kept = 0; for (int j = 0; j < n; j++) if (in[j]) a[i * m + kept++] = i;"),
    "search_stays_in_its_row": (
        "race-free",
        """int low = 100 * i, high = low + 99; while (low < high) { int mid = low + (high - low) / 2;
        if (in[mid] < n) low = mid + 1; else high = mid; } a[low] = i;""",
    ),
    "scan_of_flags": ("race-free", "DOUBLING(i < n && in[i]) if (i < n && in[i]) a[i - t + s[t] - 1] = i;", ANY_GRID),
    "scan_of_other_flags": ("race", "DOUBLING(t % 2) if (t) a[s[t]] = i;"),
    "scan_of_counts": ("race-free", "int c = in[i] & 3; DOUBLING(c) for (int j = 1; j <= c; j++) a[s[t] - j] = i;"),
    "scan_of_any_counts": ("race", "int c = t % 3 - 1; DOUBLING(c) if (c > 0) a[s[t] + 64] = i;"),
    "scan_in_tiles": (
        "race-free",
        """for (int at = blockIdx.x * 64; at < n; at += gridDim.x * 64) { int keep = in[at + t] > 0; DOUBLING(keep)
        if (keep) a[at + s[t] - 1] = i; SYNC }""",
        {"grid": 3},
    ),
    "scan_by_sweeps": (
        "race-free",
        """bool x = in[t], y = in[t + 64]; s[t] = x; s[t + 64] = y; SWEEPS
        if (x) a[s[t]] = i; if (y) a[s[t + 64]] = i;""",
    ),
    "scan_by_one_thread": (
        "race-free",
        "s[t] = !in[t]; SYNC if (t == 0) for (int j = 1; j < 64; j++) s[j] += s[j - 1]; SYNC if (!in[t]) a[s[t]] = i;",
    ),
    "scan_by_warps": (
        "race-free",
        """int c = in[i] & 3, x = c, base = 0; WARP_SCAN(x, 16) int lane = t % 32; RESERVE(31, x)
        for (int j = 0; j < c; j++) a[base + x - c + j] = i;""",
        ANY_GRID,
    ),
    "scan_by_warps_stops_short": (
        "race",
        "int x = in[i] > 0; WARP_SCAN(x, 8) if (in[i] > 0) a[t / 32 * 32 + x - 1] = i;",
    ),
    "scan_in_two_levels": (
        "race-free",
        """int x = in[i] > 0; WARP_SCAN(x, 16) if (t % 32 == 31) s[t / 32] = x; SYNC
        if (t < 32) { int sum = t < 4 ? s[t] : 0; WARP_SCAN(sum, 16) s[t] = sum; } SYNC
        if (t >= 32) x += s[t / 32 - 1]; if (t == 127) u[0] = atomicAdd(b, x); SYNC
        if (in[i] > 0) a[u[0] + x - 1] = i;""",
        {"block": 128, "grid": None},
    ),
    "scan_of_ballots": (
        "race-free",
        """VOTE(in[i] > 0) if (lane == 0) s[t / 32] = __popc(mask); SYNC for (int w = 0; w < t / 32; w++) base += s[w];
        if (keep) a[base + __popc(mask & (1u << lane) - 1)] = i;""",
        {"block": 128},
    ),
    "scan_skipped_by_a_flag": (
        "race",
        "s[t] = 1; SYNC if (t == 0 && n == 77) for (int j = 1; j < 64; j++) s[j] += s[j - 1]; SYNC a[s[t]] = i;",
    ),
    "last_thread_shares": (
        "race-free",
        "if (t == blockDim.x - 1) s[0] = atomicAdd(b, 1024); SYNC a[s[0] + t] = i;",
        {"block": None, "grid": None},
    ),
    "absent_thread_shares": (
        "race",
        "if (!t) s[0] = 0; SYNC if (t == n) s[0] = 1; SYNC a[s[0] * t] = i;",
        {"assume": "n > 70"},
    ),
    "bounded_recursion": ("race-free", "fill(a + 8 * i, in[i] & 7);"),
    "bounded_recursion_overruns": ("race", "fill(a + 6 * i, in[i] & 7);"),
    "recursion_in_halves": ("race-free", "halve(a + 8 * i, n);", {"assume": "n <= 8"}),
    "recursion_too_deep": ("unknown", "fill(a + 64 * i, n);", {"assume": "n <= 64", "engine": "static"}),
    "barrier_under_another_test": ("race", "if (in[0] > 3) s[t] = 1; if (in[0] > 4) SYNC a[t] = s[t ^ 1];"),
    "barrier_missing_between_rounds": ("race", "for (int k = 0; k < n; k++) { s[t] = k; SYNC a[t] += s[t ^ 1]; }"),
    "own_objects": (
        "race-free",
        "int *p = new int[n]; for (int k = 0; k < n; k++) p[k] = i; a[i] = n > 0 ? *p : 0; delete[] p;",
        ANY_GRID,
    ),
    "shared_object": ("race", "__shared__ int *p; if (!t) p = (int *)malloc(256); SYNC p[t / 2] = t;"),
    "object_for_the_block": (
        "race-free",
        "__shared__ int *p; if (!t) p = (int *)malloc(256); SYNC p[t] = t; SYNC if (!t) free(p);",
        ANY_GRID,
    ),
    "freed_twice": ("race", "__shared__ int *p; if (!t) p = new int; SYNC if (t < 2) delete p;"),
    "look_back": ("race-free", "LOOK_BACK(2)", {"block": 1, "grid": None, "audit": False}),
    "look_back_reads_the_total_early": ("race", "LOOK_BACK(1)", {"block": 4, "grid": 1}),
}
KERNELS = Kernels(ROWS, INCLUDES)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)
