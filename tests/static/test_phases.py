"""Barriers of the block and the warp, exits, divergence and lock-step."""

import pytest

from static_support import Kernels

LOCK_STEP = {"block": 32, "warp_sync": True}
ROWS = {
    "uniform_condition": ("race-free", "if (n) { s[t] = 1; SYNC a[t] = s[t ^ 1]; }"),
    "barrier_skipped": ("race", "s[t] = 1; if (n) SYNC a[t] = s[t ^ 1];", {"arguments": {"n": 0}}),
    "every_other_round": ("race", "for (int k = 0; k < 4; k++) { s[(t + k) % 64] = t; if (k % 2) SYNC }"),
    "nested": (
        "race-free",
        "for (int k = 0; k < n; k++) { for (int j = 0; j <= k; j++) { s[(t + j) % 64] = t; SYNC } SYNC }",
    ),
    "exit_stays_unordered": ("race", "s[t] = 1; if (t == 5) return; SYNC a[t] = s[5];"),
    "exit_after_barrier": ("race-free", "s[t] = 1; SYNC if (t == 5) return; SYNC a[t] = s[5];"),
    "leaves_loop_and_exits": ("race-free", "for (int k = t; k < n; k += 64) { a[k] = t; SYNC }"),
    "leaves_loop_early": ("divergence", "for (int k = t; k < 96; k += 64) { a[k] = t; SYNC } SYNC"),
    "different_rounds": ("divergence", "for (int k = 0; k < 2; k++) if (k == t % 2) SYNC"),
    "loaded_condition": ("race-free", "if (t == 0) s[0] = in[0]; SYNC if (s[0]) { u[t] = 1; SYNC a[t] = u[0]; }"),
    "voted_condition": ("race-free", "if (__syncthreads_or(in[t])) { u[t] = 1; SYNC a[t] = u[0]; }"),
    "half_warp": ("race-free", "s[t] = 1; __syncwarp(0xffffu << (t & 16)); a[t] = s[t ^ 15];"),
    "beyond_half_warp": ("race", "s[t] = 1; __syncwarp(0xffffu << (t & 16)); a[t] = s[t ^ 16];"),
    "lane_never_arrives": ("divergence", "if (t < 16) a[t] = __shfl_sync(~0u, t, 0); SYNC"),
    "broadcast_is_uniform": ("race-free", "int row = __shfl_sync(~0u, t / 32, 0); a[row * 32 + t % 32] = t;"),
    "sequential_branches": ("race-free", "if (t == 0) s[0] = 1; if (t == 1) a[0] = s[0];", LOCK_STEP),
    "opposite_arms": ("race", "if (t == 0) s[0] = 1; else a[t] = s[0];", LOCK_STEP),
    "one_store": ("race", "s[t / 2] = t;", LOCK_STEP),
    "other_warp": ("race", "s[t] = 1; a[t] = s[63 - t];", {"warp_sync": True}),
}
KERNELS = Kernels(ROWS)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)
