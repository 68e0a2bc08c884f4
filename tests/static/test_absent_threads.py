"""A proof must not count on a thread that has left, on a race's outcome, or on where a variable lies."""

import pytest

from static_support import Kernels

INCLUDES = """
#define ALL 0xffffffffu
#define LANE (t & 31)
#define LEADER(group) (__ffs(group) - 1)
#define WINDOW(p) ((unsigned)__cvta_generic_to_shared(p))
#define BY_NUMBER asm volatile("barrier.sync 0;" ::: "memory");
#define UNTIL_THREAD_0_LEAVES for (int k = 0; k < 100 && (t || k % 50 != 3); k++)
"""
RACY = {
    "first_in_the_window": "if (WINDOW(s) == 0) a[0] = t;",
    "first_constant": "static __constant__ int c[8]; if (!__cvta_generic_to_constant(c)) a[0] = t;",
    "generic_address": "if ((size_t)s >> 24) a[0] = t;",
    "chosen_by_xor": """size_t p = (size_t)a ^ (-(size_t)(t & 1) & ((size_t)a ^ (size_t)b));
        if (t == 1) *(int *)p = 1; if (t == 2) b[0] = 2;""",
    "chosen_by_distance": "if (t == 1) a[(n & 1) * (b - a)] = 1; if (t == 2) b[0] = 2;",
    "asserted_in_no_round": "UNTIL_THREAD_0_LEAVES { assert(t || k < 3); if (k == 10) a[0] = t; }",
    "asserted_after_a_hang": "if (n > 0) a[0] = t; while (n > 0) __nanosleep(9); assert(n <= 0);",
    "other_input_after_a_hang": "if (n > 0 && m > 0) a[0] = t; while (n > 0) __nanosleep(9); assert(m <= 0);",
    "asserted_after_a_spin": "if (n > 0) a[0] = t; if (n > 0) while (!atomicAdd(&flag, 0)); assert(n <= 0);",
    "asserted_after_a_trap": "if (n > 0) a[0] = t; SYNC if (!t && n > 0) __trap(); SYNC assert(n <= 0);",
    "butterfly_with_a_lane_gone": """UNTIL_THREAD_0_LEAVES { int v = in[t]; v += __shfl_xor_sync(ALL, v, 1);
        v += __shfl_xor_sync(ALL, v, 2); if (k == 10 && t < 4) a[0] = v; }""",
    "acquired_by_a_thread_gone": """
        if (blockIdx.x) { if (!t) { a[0] = 1; __threadfence(); atomicExch(&flag, 1); } return; }
        UNTIL_THREAD_0_LEAVES { if (!t && k == 10) { while (!atomicAdd(&flag, 0)); __threadfence(); }
        SYNC if (k == 10 && t == 1) b[0] = a[0]; }""",
    "fill_and_wide_store": "if (i == 0) memset(a, 1, 16); if (i == 1) *(__int128 *)a = 0x0101010101010101ll;",
    "reversed_product": "a[__brev((n & 0xffffff) * (t + 1000)) & 1] = t;",
    "lane_added_to_a_group": "if (LANE) a[t] = __shfl_sync(__activemask() | 1, t, LANE); SYNC",
    "group_moved": "if (LANE < 8) { unsigned g = __activemask(); a[t] = __any_sync(g | g << 8, t); } SYNC",
    "all_if_one_is_there": "if (LANE < 2) { unsigned g = __activemask(); a[t] = __any_sync(g & 1 ? ALL : g, t); } SYNC",
    "halves_swapped": """if (LANE < 4 || LANE == 16) { unsigned g = __activemask();
        unsigned short low = g, high = g >> 16; a[t] = __any_sync(high + low * 65536u, t); } SYNC""",
    "waiting_on_the_way": """unsigned g = __activemask(); if (t & 1) __syncwarp(); a[t] = __any_sync(g, t);
        if (!(t & 1)) __syncwarp();""",
    "first_and_not_null": "int *p = n ? s : nullptr; if (nullptr != p && (size_t)p && !WINDOW(s)) a[0] = t;",
    "waiting_in_the_round_before": """unsigned g = __activemask();
        for (int k = 0, j = t & 1; k < n; k++, j--) { a[t] = __any_sync(g, t); if (j == 0) __syncwarp(); }""",
    "asserted_after_a_chase": "if (!in[0]) a[0] = t; for (int y = 0; y >= 0; y = in[y]) b[t] = 1; assert(in[0]);",
    "waiting_in_a_deep_nest": """unsigned g = __activemask(); for (int q = 0; q < 2; q++) { a[t] = __any_sync(g, t);
        for (int x = 0; x < (t + q & 1); x++) for (int y = 0; y < 1; y++) for (int z = 0; z < 1; z++)
        __syncwarp(); }""",
    "start_of_the_window": "if (__cvta_shared_to_generic(0) != nullptr) a[0] = t;",
    "empty_window_or_null": "void *p = n ? __cvta_shared_to_generic(un & 0) : nullptr; if (p) a[0] = t;",
    "window_or_null": "s[t] = 0; void *p = n ? __cvta_shared_to_generic(un & 0) : nullptr; if (p) a[0] = t;",
    "group_or_all": "if (LANE < 4) a[t] = __ballot_sync(n ? __activemask() : ALL, 1); SYNC",
    "union_with_a_parted_group": """unsigned g = __activemask();
        if (t & 1) a[t] = __shfl_sync(g | __activemask(), t, LANE); SYNC""",
}
FAULTY = {
    "leader_has_left": "unsigned g = __activemask(); if (LANE) a[t] = __shfl_sync(g, t, LEADER(g));",
    "peer_has_left": "unsigned g = __match_any_sync(ALL, t / 4); if (t % 4) a[t] = __shfl_sync(g, t, LEADER(g));",
    "leader_added": "if (!LANE) return; unsigned g = __activemask() | 1; a[t] = __shfl_sync(g, t, LEADER(g));",
    "one_shuffle_ahead": "if (!LANE) b[t] = __shfl_sync(ALL, 2000, 0); s[__shfl_sync(ALL, t, 0)] = 0;",
    "barriers_by_number": """if (!t) u[0] = 0; BY_NUMBER
        if (t < 32) { BY_NUMBER s[u[0]] = 1; } else { if (t == 32) u[0] = 2000; BY_NUMBER }""",
    "writer_hangs": "if (!t) { while (n > 0) __nanosleep(1); s[0] = 1; } if (t == 1 && n > 0) a[0] = s[0]; SYNC",
    "two_races_on_one_line": "a[0] = t; if (!t) u[0] = 0; SYNC s[u[0]] = 0; if (t == 9) u[0] = 2000;",
    "reset_that_races": "if (!t) b[un] = 0; s[atomicAdd(b + un, 1)] = 1;",
}
CLEAN = {
    "pointer_is_not_null": "int *p = n ? s : u; if (!p) a[0] = t; b[t] = WINDOW(s);",
    "index_of_a_found_pointer": "const int *p = in; while (*p < n) p += *p & 3; if (!t) a[p - in] = 1; b[t] = in[t];",
    "peers_agree_on_their_key": """int key = in[t]; unsigned g = __match_any_sync(ALL, key);
        if (key >= 0) a[t] = __shfl_sync(g, t, LEADER(g));""",
    "halves_of_a_group": """if (in[t]) { unsigned g = __activemask(), yes = __ballot_sync(g, t & 1);
        a[t] = __any_sync(t & 1 ? yes : g ^ yes, t); } SYNC""",
    "group_in_two_halves": """if (in[t]) { unsigned g = __activemask(); unsigned short low = g, high = g >> 16;
        a[t] = __any_sync(low + high * 65536u, t); } SYNC""",
    "group_kept_over_a_loop": """unsigned g = __activemask();
        for (int k = 0; k < n; k++) { a[t] = __any_sync(g, t); if (k & 1) __syncwarp(); }""",
    "part_of_a_group": "if (in[t]) { unsigned g = __activemask(); a[t] = __any_sync(g & 1u << LANE, t); } SYNC",
}
OTHERS = {
    "size_behind_a_trap": "if (blockDim.x > 32) a[0] = t; if (t == 32) __trap(); SYNC assert(blockDim.x <= 32);",
    "other_block_stores": "if (!t) { b[0] = 0; s[b[0]] = 1; b[0] = 2000; }",
    "behind_a_trap": "if (t == 5 && n > 5) __trap(); SYNC if (n > 5) a[0] = t;",
    "behind_a_hang": "for (int k = 0; k < 9; k++) { if (k > 4) a[0] = t; if (t == 5 && k == 3) for (;;) {} SYNC }",
}
KERNELS = Kernels({name: ("", body) for name, body in (RACY | FAULTY | CLEAN | OTHERS).items()}, INCLUDES)


def statically(name, *checks, **launch):
    return KERNELS.check(name, engine="static", audit=False, checks=checks, **launch)


@pytest.mark.parametrize("name", RACY)
def test_a_racy_or_divergent_kernel_has_an_alarm(name):
    result = statically(name, "races", grid=2 if "acquired" in name else 1)
    assert result.verdict in ("race", "possible-race"), result


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_kernel_has_no_proof(name):
    assert statically(name, "memory").memory.verdict not in ("safe", "conditional")


def test_a_size_that_is_asserted_behind_a_trap_is_not_narrowed():
    assert statically("size_behind_a_trap", "races", block=None).verdict == "race"


def test_memory_minds_the_other_blocks_where_races_do_not():
    assert statically("other_block_stores", "races", "memory", grid=2, scope="block").memory.verdict == "possible-fault"


@pytest.mark.parametrize("name", CLEAN)
def test_its_clean_twin_keeps_its_proof(name):
    result = statically(name, "races", "memory")
    assert (result.verdict, result.memory.verdict) == ("race-free", "conditional"), result


def test_a_race_that_a_hang_forestalls_is_not_confirmed():
    assert statically("behind_a_hang", "races").verdict == "possible-race"


def test_a_race_that_a_trap_forestalls_is_not_confirmed():
    assert KERNELS.check("behind_a_trap", audit=False).verdict == "possible-race"
