"""Atomics of two widths, non-coherent reads, and barriers that PTX forbids or matches by number, in both engines."""

import pytest

from raceproof.dynamic.emulator import emulator
from raceproof.models.barrier_rules import BarrierRule
from raceproof.report.phrases import headline
from static_support import Kernels

INCLUDES = """
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#define PTX(text) asm volatile(text ";" ::: "memory");
#define BAR(op, id, count) asm volatile(op " %0, %1;" :: "r"(id), "r"(count) : "memory");
#define RED(op, id) asm volatile("{ .reg .pred p; " op ".red.or.pred p, " id ", 1; }" ::: "memory");
#define WIDE (unsigned long long *)
"""
ROUNDS = "for (int k = 0; k < 3; k++)"
TWO_BLOCKS = {"grid": 2}
GRID_SYNC = "cooperative_groups::this_grid().sync();"
CG_SYNC = "cooperative_groups::this_thread_block().sync();"

ACCESSES = {
    "two_widths": ("race", "if (t) atomicAdd(a, 1); else atomicAdd(WIDE a, 1);"),
    "upper_half": ("race", "if (t) atomicAdd(s + 1, 1); else atomicAdd(WIDE s, 1);"),
    "short_in_word": ("race", "if (t) atomicAdd(a, 1); else atomicCAS((unsigned short *)a + 1, 1, 2);"),
    "widths_across_blocks": ("race", "if (i >= 64) atomicAdd(a, 1); else atomicAdd(WIDE a, 1);", TWO_BLOCKS),
    "widths_apart": ("race-free", "atomicAdd(a + 2, 1); atomicAdd(WIDE a, 1);"),
    "widths_in_turn": ("race-free", "atomicAdd(a, 1); SYNC atomicAdd(WIDE a, 1);"),
    "pair_of_halves": ("race-free", "atomicAdd((half *)a + 1, half()); atomicAdd((half2 *)a, half2());"),
    "double_word": (
        "race",
        'if (t) atomicAdd(WIDE a + 1, 1);'
        ' else asm volatile("{ .reg .b128 x; ld.relaxed.gpu.b128 x, [%0]; }" :: "l"(a));',
    ),
    "release_of_other_width": (
        "race",
        "if (!t) { __threadfence(); atomicExch(a, 1); }"
        ' if (t == 32) asm volatile("{ .reg .b64 x; ld.acquire.gpu.b64 x, [%0]; }" :: "l"(a));',
    ),
    "cached_after_write": ("race", "a[t] = t; SYNC b[t] = __ldg(a + (t ^ 32));"),
    "cached_after_warp_barrier": ("race", "a[t] = t; __syncwarp(); b[t] = __ldg(a + (t ^ 1));"),
    "cached_after_grid_barrier": ("race", f"a[i] = t; {GRID_SYNC} b[i] = __ldg(a + (i ^ 64));", TWO_BLOCKS),
    "cached_after_named": ("race", 'a[t] = t; PTX("bar.sync 1") b[t] = __ldg(a + (t ^ 32));'),
    "cached_after_atomic": ("race", "atomicAdd(a, 1); SYNC b[t] = __ldg(a);"),
    "cached_in_lock_step": ("race", "a[t] = t; b[t] = __ldg(a + (t ^ 1));", {"warp_sync": True}),
    "cached_next_round": ("race", f"{ROUNDS} {{ int x = __ldg(a + (t ^ 1)); SYNC a[t] = x; SYNC }}"),
    "cached_after_own_and_other": (
        "race",
        "for (int k = 0; k < 40; k++) { if (t == (k < 2 ? k : 1)) a[0] = k; SYNC } if (t == 1) b[0] = __ldg(a);",
    ),
    "cached_after_flag": (
        "race",
        "if (!t) { a[0] = 1; __threadfence(); atomicExch(&flag, 1); }"
        " if (t == 32) { while (!atomicAdd(&flag, 0)) {} __threadfence(); b[0] = __ldg(a); }",
    ),
    "cached_before_write": ("race-free", "int x = __ldg(a + (t ^ 32)); SYNC a[t] = x;"),
    "cached_before_named": ("race-free", 'int x = __ldg(a + (t ^ 32)); PTX("bar.sync 1") a[t] = x;'),
    "cached_before_write_unordered": ("race", "int x = __ldg(a + (t ^ 32)); a[t] = x;"),
    "cached_in_place": ("race-free", "a[i] = __ldg(a + i) + 1;", {"grid": None}),
    "cached_fresh_rows": ("race-free", f"{ROUNDS} {{ int x = __ldg(a + 64 * k + (t ^ 1)); SYNC a[64 * k + t] = x; }}"),
    "cached_own_write": ("race-free", "a[t] = t; b[t] = __ldg(a + t);"),
    "cached_own_index": ("possible-race", "a[t] = t; b[__ldg(a + t) & 63] = t;"),
    "fetched": ("race-free", "a[t] = tex1Dfetch<int>(un, t);"),
    "coherent_hint": ("race-free", "a[t] = t; SYNC b[t] = __ldcg(a + (t ^ 32));"),
}  # fmt: skip

HAND_OVER = "if (t < 32) {{ s[t] = t; {} }} else {{ {} a[t] = s[t - 32]; }}"
LANES_HAND_OVER = "if (t & 1) {{ s[t] = t; {} }} else {{ {} a[t] = s[t + 1]; }}"
UNALIGNED = 'PTX("barrier.sync 0")'
LEGAL = {
    "inside_inverted_vote": (
        "race-free",
        "unsigned odd = __ballot_sync(~0u, t & 1); if (!(t & 1)) a[t] = __shfl_sync(~odd, t, 0);",
    ),
    "two_sites": ("race-free", HAND_OVER.format(UNALIGNED, UNALIGNED)),
    "two_sites_too_late": ("race", f"if (t < 32) {{ {UNALIGNED} s[t] = t; }} else {{ {UNALIGNED} a[t] = s[t - 32]; }}"),
    "two_sites_in_a_warp": ("race-free", LANES_HAND_OVER.format(UNALIGNED, UNALIGNED)),
    "two_counted_sites_in_a_warp": ("race-free", LANES_HAND_OVER.format(*['PTX("barrier.sync 2, 64")'] * 2)),
    "one_site_among_aligned": ("race-free", f"s[t] = t; {UNALIGNED} a[t] = s[t ^ 33]; SYNC s[t] = 0;"),
    "aligned_for_each_warp": ("race-free", HAND_OVER.format(*['PTX("bar.sync 1")'] * 2)),
    "one_arrival": ("race-free", HAND_OVER.format('PTX("bar.arrive 15, 64")', 'PTX("bar.sync 15, 64")')),
    "arrivals_in_turn": (
        "race-free",
        f'{ROUNDS} if (t < 32) {{ PTX("bar.arrive 1, 64") PTX("bar.sync 2, 64") }}'
        ' else { PTX("bar.sync 1, 64") PTX("bar.arrive 2, 64") }',
    ),
    "reduces_then_waits": ("race-free", 'RED("bar", "1") PTX("bar.sync 1")'),
    "counts_in_turn": ("race-free", 'PTX("bar.sync 1, 64") SYNC if (t < 32) PTX("bar.sync 1, 32")'),
    "lanes_exit_first": ("race-free", 'if (t & 1) return; PTX("bar.sync 1, 64")'),
    "own_half": ("race-free", "s[t] = t; __syncwarp(0xffffu << (t & 16)); a[t] = s[t ^ 1];"),
    "voted_mask": ("race-free", "unsigned voters = __ballot_sync(~0u, in[t]); if (in[t]) __syncwarp(voters);"),
    "meets_syncthreads": ("divergence", HAND_OVER.format(UNALIGNED, "SYNC")),
    "group_sync_at_two_sites": ("divergence", HAND_OVER.format(CG_SYNC, CG_SYNC)),
    "unaligned_reduction_meets_wait": ("divergence", f'if (t < 32) {UNALIGNED} else RED("barrier", "0")'),
}  # fmt: skip

FORBIDDEN = {
    "splits_a_warp": (BarrierRule.ALIGNED, LANES_HAND_OVER.format(*['PTX("bar.sync 1")'] * 2)),
    "splits_a_warp_by_rounds": (BarrierRule.ALIGNED, 'for (int k = 0; k < 2; k++) if (k == t % 2) PTX("bar.sync 1")'),
    "splits_a_warp_by_data": (BarrierRule.ALIGNED, 'if (in[t] & 1) PTX("bar.sync 1") else PTX("barrier.sync 1")'),
    "skipped_by_lanes": (BarrierRule.ALIGNED, 'if (t < 16) PTX("bar.sync 1, 32") SYNC'),
    "numbers_in_a_warp": (BarrierRule.WHOLE_WARP, 'BAR("barrier.sync", 1 + t % 2, 64)'),
    "counts_in_a_warp": (BarrierRule.WHOLE_WARP, 'BAR("barrier.sync", 1, 32 + t % 2 * 32)'),
    "number_16": (BarrierRule.NUMBER, 'BAR("bar.sync", 15 + t / 32, 32)'),
    "count_48": (BarrierRule.COUNT, 'BAR("bar.sync", 1, 48)'),
    "arrival_of_nobody": (BarrierRule.COUNT, 'BAR("bar.arrive", 1, 0)'),
    "two_counts": (BarrierRule.ONE_COUNT, 'if (t < 32) PTX("bar.arrive 1, 64") else PTX("bar.sync 1, 96")'),
    "count_meets_syncthreads": (BarrierRule.ONE_COUNT, 'if (t < 32) PTX("bar.sync 0, 32") SYNC'),
    "reduction_meets_wait": (BarrierRule.ONE_REDUCTION, 'if (t < 32) RED("bar", "1") else PTX("bar.sync 1")'),
    "first_warp_runs_ahead": (
        BarrierRule.ONE_ARRIVAL,
        f'{ROUNDS} if (t < 32) {{ PTX("bar.arrive 1, 64") __syncwarp(); }} else PTX("bar.sync 1, 64")',
    ),
    "last_warp_runs_ahead": (
        BarrierRule.ONE_ARRIVAL,
        f'{ROUNDS} if (t < 32) PTX("bar.sync 1, 64") else PTX("bar.arrive 1, 64")',
    ),
    "outside_its_mask": (BarrierRule.OWN_LANE, "__syncwarp(0xffff);"),
    "shuffle_outside_its_mask": (BarrierRule.OWN_LANE, "a[t] = __shfl_down_sync(0xffff, t, 1);"),
    "outside_voted_mask": (BarrierRule.OWN_LANE, "__syncwarp(__ballot_sync(~0u, t & 1));"),
    "shuffle_outside_voted_mask": (BarrierRule.OWN_LANE, "a[t] = __shfl_sync(__ballot_sync(~0u, t & 1), t, 1);"),
    "shuffle_outside_inverted_vote": (
        BarrierRule.OWN_LANE,
        "unsigned odd = __ballot_sync(~0u, t & 1); if (t & 1) a[t] = __shfl_sync(~odd, t, 0);",
    ),
    "outside_some_active_lanes": (BarrierRule.OWN_LANE, "a[t] = __shfl_sync(__activemask() & ~1u, t, 1);"),
}  # fmt: skip

UNEQUAL = {"unequal_masks": ("divergence", "__syncwarp(t & 1 ? ~0u : 0xffffu << (t & 16));")}
ROWS = ACCESSES | LEGAL | UNEQUAL | {name: ("divergence", body) for name, (_, body) in FORBIDDEN.items()}
KERNELS = Kernels(ROWS, INCLUDES)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)


@pytest.mark.parametrize("name", ROWS)
def test_runs_alone_agree(name, monkeypatch):
    """With the screen, since the replays above use the exact check."""
    monkeypatch.setattr(emulator, "SHORT_RUN_THREADS", 0)
    expected, _, *options = ROWS[name]
    options = {key: value or 2 for key, value in (options[0] if options else {}).items()}
    verdict = KERNELS.check(name, **options, engine="dynamic").verdict
    assert verdict in ([expected] if expected in ("race", "divergence") else [expected, "unknown"])


@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_forbidden_barrier_names_its_rule(name):
    finding = KERNELS.result(name).findings[0]
    assert finding.explanations == (FORBIDDEN[name][0].value,)
    assert (finding.forbidden, headline(finding)) == (True, finding.explanations[0])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("two_widths", "exactly the same bytes, and these have 4 and 8 bytes"),
        ("cached_after_write", "no barrier orders them after a write of the same launch"),
    ],
)
@pytest.mark.parametrize("engine", ["static", "dynamic"])
def test_a_race_names_its_rule(name, words, engine):
    (explanation,) = KERNELS.check(name, engine=engine).findings[0].explanations
    assert words in explanation


@pytest.mark.parametrize("engine", ["static", "dynamic"])
def test_the_memory_behind_a_texture_is_a_listed_assumption(engine):
    assumption = "the launch does not write the memory behind its textures"
    assert assumption in KERNELS.check("fetched", engine=engine).assumptions
    assert assumption not in KERNELS.check("coherent_hint", engine=engine).assumptions


def test_a_thread_that_may_miss_its_own_write_gets_a_note():
    (note,) = KERNELS.check("cached_own_write", audit=False).notes
    assert "may miss what its own thread writes" in note
    assert KERNELS.check("cached_in_place", audit=False).notes == ()


@pytest.mark.parametrize("name", ["widths_apart", "cached_before_write", "two_sites", "two_sites_in_a_warp"])
def test_one_run_proves_it_too(name):
    assert KERNELS.check(name, engine="dynamic").verdict == "race-free"
