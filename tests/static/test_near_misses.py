"""Racy kernels that look much like what some rule proves. No run takes part, so none can hide a false proof."""

import pytest

from static_support import Kernels

INCLUDES = """
#define LANE int lane = t % 32; unsigned below = (1u << lane) - 1;
#define IF_NOT_IN(group) if (__popc(group << (31 - lane)) == __popc(group & below))
#define COUNTER(type, first) __shared__ type count; if (t == 0) count = first; SYNC
#define ROW for (int j = 0; j < 8; j++)
#define WARP_SCAN(x) for (int d = 1; d < 32; d *= 2) { int y = __shfl_up_sync(~0u, x, d); if (t % 32 >= d) x += y; }
#define TAKE(lock) while (atomicCAS(lock, 0, 1)); __threadfence();
#define GIVE(lock) __threadfence(); atomicExch(lock, 0);
__device__ unsigned last = -1, locks[2];
"""
WARP = {"block": 32}
ROWS = {
    "group_of_another_lane": (
        "LANE unsigned g = __shfl_sync(~0u, __match_any_sync(~0u, in[t]), 0); IF_NOT_IN(g) b[0] = t;",
        WARP,
    ),
    "group_through_shared_memory": (
        "LANE if (!t) s[0] = __activemask(); SYNC unsigned g = s[0]; IF_NOT_IN(g) b[0] = t;",
    ),
    "halves_vote_apart_beside_a_scan": (
        "LANE int keep = in[t] & 1, x = keep; WARP_SCAN(x) int c = __popc(__ballot_sync(0xffffu << (lane & 16), keep));"
        "int at = x + (__shfl_sync(~0u, c, 0) - c); if (keep) b[at + 32] = t;",
        WARP,
    ),
    "counter_from_minus_one": ("COUNTER(unsigned, -1) b[(atomicAdd(&count, 1) + 1) / 2] = t;",),
    "total_from_minus_one": ("COUNTER(unsigned, -1) atomicAdd(&count, 1); SYNC if (count < 100) b[0] = t;",),
    "initialiser_of_minus_one": ("b[(atomicAdd(&last, 2) + 2) / 4] = t;",),
    "counter_near_the_top": ("COUNTER(int, 0x7ffffffe) if (atomicAdd(&count, 1) < 0) b[0] = t;",),
    "counter_above_its_limit": ("COUNTER(unsigned, 3u << 30) if (atomicInc(&count, 0x7fffffff) < 9) b[0] = t;",),
    "some_steps_are_huge": ("unsigned slot = atomicAdd((unsigned *)a, t ? 1u << 30 : 1); if (t) b[slot] = t;",),
    "start_from_the_thread_number": (
        "__shared__ unsigned c[2]; if (t < 2) c[t] = ~0u - t; SYNC if (atomicAdd(c, 2) + 1 < 3) b[0] = t;",
    ),
    "start_assumed_near_the_top": (
        "if (atomicAdd(a + (n & 1), 1) < 0) b[0] = t;",
        {"assume": "range(a, 2147483640, 2147483641)"},
    ),
    "many_steps_come_round": ("COUNTER(int, 0) ROW ROW ROW b[atomicAdd(&count, 1 << 19) >> 19 & 8191] = t;",),
    "many_steps_fall_round": ("COUNTER(int, 0) ROW ROW ROW b[atomicSub((unsigned *)&count, 1 << 19)] = t;",),
    "steps_from_the_thread_number": ("COUNTER(int, 0) if (atomicAdd(&count, 1 << t % 31) < 0) b[0] = t;",),
    "row_longer_than_any_stride": ("for (int j = 0; j < 1 << 22; j++) a[t * min(n, 1 << 21) + j] = t;",),
    "offset_assumed_to_be_the_stride": ("a[t * n] = t; a[t * n + m] = t;", {"assume": "m == n"}),
    "width_asserted_above_the_stride": (
        "__builtin_assume(m > n && n > 0); for (int j = 0; j < m; j++) a[t * n + j] = t;",
    ),
    "indices_asserted_small": ("__builtin_assume(in[t] >= 0 && in[t] < 4); a[in[t]] = t;",),
    "more_rounds_than_indices": ("ROW a[in[8 * t + j]] = t;", {"assume": "range(in, 0, 70)"}),
    "more_blocks_than_indices": ("a[in[i]] = i;", {"assume": "range(in, 0, 64)", "grid": 4}),
    "rounds_assumed_many": (
        "COUNTER(int, 0) for (int j = 0; j < n; j++) if (atomicAdd(&count, 1 << 19) < 0) b[0] = t;",
        {"assume": "n > 1000"},
    ),
    "steps_assumed_large": (
        "COUNTER(int, 0) if (atomicAdd(&count, in[t]) < 0) b[0] = t;",
        {"assume": "range(in, 100000000, 100000009)"},
    ),
    "row_assumed_longer": (
        "for (int j = 0; j < m; j++) a[t * n + j] = t;",
        {"assume": "n > 0 && n < 2000000 && m > 3000000"},
    ),
    "element_assumed_to_be_the_stride": ("a[t * n] = t; a[t * n + in[0]] = t;", {"assume": "in[0] == n"}),
    "two_reads_outnumber_the_indices": ("a[in[t]] = t; a[in[t + 64]] = t;", {"assume": "range(in, 0, 100)"}),
    "open_count_outnumbers_the_indices": (
        "for (int j = t; j < n; j += 64) a[in[j]] = t;",
        {"assume": "range(in, 0, m) && m < n && n > 1"},
    ),
    "steps_partly_from_an_input": ("COUNTER(int, 0) if (atomicAdd(&count, (t << 21) + (n & 1)) < 0) b[0] = t;",),
    "elements_in_a_range_of_the_stride": ("a[t * n] = t; a[t * n + in[t]] = t;", {"assume": "range(in, n, n + 1)"}),
    "stride_below_the_grid": ("a[t * n + blockIdx.x] = i;", {"assume": "n < gridDim.x && n > 0", "grid": None}),
    "some_indices_asserted_small": ("if (t) { __builtin_assume(in[t] >= 0 && in[t] < 4); a[in[t]] = t; }",),
    "steps_chosen_by_the_thread": ("COUNTER(int, 0) if (atomicAdd(&count, t ? t << 21 : n & 1) < 0) b[0] = t;",),
    "data_only_adds_rounds": (
        "COUNTER(int, 0) for (int j = 0; j < 100 || in[j]; j++) if (atomicAdd(&count, 1 << 19) < 0) b[0] = t;",
    ),
    "row_with_gaps_assumed_longer": (
        "for (int j = 0; j < m; j++) a[t * n + 2 * j] = t;",
        {"assume": "n > 0 && n < 3000000 && n % 2 == 0 && m > 2000000"},
    ),
    "few_indices_read_indirectly": ("a[in[b[t]]] = t;", {"assume": "range(in, 0, 9) && distinct(b)"}),
    "few_indices_behind_a_test": ("if (b[t] >= 0) a[in[t]] = t;", {"assume": "range(in, 0, 9) && range(b, 0, 2)"}),
    "sorted_between_close_ends": ("a[in[t]] = t;", {"assume": "sorted(in) && in[0] == 0 && in[63] == 9"}),
    "one_stride_in_two_forms": ("ROW a[t * (n / 2) + j * (n / 4)] = t;",),
    "stride_with_and_without_sign": ("ROW a[t * (long)un + j * (long)(int)un] = t;", {"assume": "un > 0"}),
    "stride_and_its_magnitude": ("ROW a[t * abs(n) + j * n + 99999] = t;",),
    "clamped_stride": ("ROW a[t * min(n, 4) + j] = t;", {"assume": "n > 0"}),
    "stride_from_a_remainder": ("ROW a[t * (un % 4) + j] = t;",),
    "stride_from_a_test": ("ROW a[t * (n > 0 ? 2 : 1) + j] = t;",),
    "stride_assumed_small": ("ROW a[t * n + j] = t;", {"assume": "n > 0 && n < 4"}),
    "strides_asserted_equal": ("__builtin_assume(n == m); ROW a[t * n + j * m] = t;",),
    "signed_hash": ("if (i < n) a[(i * 1103515245 >> 27) & 15] = i;", {"block": None, "grid": None}),
    "indices_outnumber_the_rows": ("s[in[t] * 32] = t;",),
    "distinct_indices_overflow": ("a[in[t] * 134217728] = t;",),
    "wide_stride_leaves_the_array": ("for (int j = 0; j < 32; j++) s[t * n + j] = t;",),
    "wide_stride_overflows": ("for (int j = 0; j < 100000000; j++) a[t * n + j] = t;",),
    "one_thread_asserts_a_small_stride": ("ROW a[t * n + j] = t; assert(t != 9 || n < 4);",),
    "second_lock_given_by_a_stranger": (
        "int k = in[0] & 1; if (t == 0) { TAKE(locks) GIVE(locks) } else if (t == 1) atomicExch(locks + 1, 0);"
        "else { TAKE(locks + k) a[k] += t; GIVE(locks + k) }",
    ),
    "pointer_copied_by_bytes": (
        "__shared__ int *slot; int *p = s; if (!t) { slot = u; ROW ((char *)&slot)[j] = ((char *)&p)[j]; }"
        "SYNC slot[t] = t; a[t] = s[t ^ 1];",
    ),
    "active_lanes_part": ("unsigned active = __activemask(); if (in[t] == 7) __shfl_sync(active, t, 0); SYNC",),
    "active_lanes_leave_a_loop": ("unsigned m0 = __activemask(); int j = t; do __syncwarp(m0); while (j++ < 9); SYNC",),
    "only_the_leader_comes": ("unsigned m0 = __activemask(); if (t % 32 == __ffs(m0) - 1) __syncwarp(m0); SYNC",),
    "halves_vote_on_coming": (
        "unsigned m0 = __activemask(); if (__any_sync(0xffffu << (t & 16), t < 3)) __syncwarp(m0); SYNC",
    ),
    "a_part_votes_on_coming": (
        "unsigned m0 = __activemask(); if (__any_sync(__match_any_sync(m0, t & 1), !t)) __syncwarp(m0); SYNC",
    ),
    "ring_of_three_masks": ("__syncwarp(t == 0 ? 3 : t == 1 ? 6 : 5);", {"block": 3}),
    "active_lanes_of_another": ("if (!t) s[0] = __activemask(); SYNC __syncwarp(s[0]);",),
    "more_than_the_active_lanes": ("if (t & 1) __syncwarp(__activemask() | 1); SYNC",),
    "full_count_from_a_store": (
        "a[t] = t; __threadfence();"
        'if (atomicAdd(&ticket, 1) == 63) asm volatile("st.relaxed.gpu.u32 [%0], 100;" :: "l"(&ticket));'
        "if (t == 0) { while (atomicAdd(&ticket, 0) != 100); __threadfence(); b[0] = a[5]; }",
    ),
}
KERNELS = Kernels({name: ("racy", *row) for name, row in ROWS.items()}, INCLUDES)


@pytest.mark.parametrize("name", ROWS)
def test_is_not_proved(name):
    _, *options = ROWS[name]
    result = KERNELS.check(name, engine="static", audit=False, **(options[0] if options else {}))
    assert result.verdict in ("race", "possible-race"), result


@pytest.mark.parametrize("assume", ["range(in, 0, n)", "range(in, 0, m)", "range(in, 0, 64)"])
def test_distinct_is_a_condition_where_it_can_hold(assume):
    kernels = Kernels({"scatter": ("conditional", "if (i < n) a[in[i]] = i;")})
    assert kernels.check("scatter", grid=4, assume=assume, engine="static", audit=False).conditions == ("distinct(in)",)
