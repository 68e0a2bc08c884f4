"""Conditions as a person would write them, and strided arrays whose elements do not overlap."""

import pytest

from raceproof.core.expression import parse, show
from raceproof.static.conditions.ladders import joined
from static_support import Kernels

INCLUDES = """
#define XY int x = i, y = blockIdx.y * blockDim.y + threadIdx.y;
#define FAST_DIVIDE(number) ((__umulhi(number, un) + (number)) >> 3)
"""
PLANE = {"block": (16, 16), "grid": None}
ROUNDED = {**PLANE, "assume": "gridDim.x == (n + 15) / 16"}
# The conditions, the kernel, and its options.
ROWS = {
    "rows_and_a_head": (
        "n >= 256",
        "for (int k = 0; k < 8; k++) { if (t < 77) b[k * n + t] = t; a[k * n + t] = t; }",
        {"block": 256},
    ),
    "tiles_and_a_head": (
        "n >= 256",
        "if (t < 77) b[blockIdx.x * n + t] = t; a[blockIdx.x * n + t] = i;",
        {"block": 256, "grid": None},
    ),
    "halves": ("n >= 256", "if (t < 77) b[t + n] = b[t]; a[t + n] = a[t];", {"block": 256}),
    "pitch": ("m >= n", "XY if (x < n) a[y * m + x] = x;", ROUNDED),
    "pitch_in_bytes": ("m >= n * 4", "XY if (x < n) ((int *)((char *)a + y * m))[x] = x;", ROUNDED),
    "pitch_of_pairs": ("m >= n", "XY if (2 * x + 1 < n) { a[y * m + 2 * x] = x; a[y * m + 2 * x + 1] = x; }", PLANE),
    "pitch_with_a_clamp": (
        "m >= n",
        "XY if (x > 0 && x < n - 1 && y < un) a[y * m + x] = x;",
        {"block": None, "grid": None},
    ),
    "pitch_in_a_loop": ("m >= n", "XY for (; x < n; x += gridDim.x * blockDim.x) a[y * m + x] = x;", PLANE),
    "channel": ("n >= 0 && n <= 6", "a[4 * t + 3] = t; a[4 * t + n] = t;"),
    "channel_of_a_shared_pixel": ("", "a[t / 2 * 4 + 3] = t; a[t / 2 * 4 + n] = t;"),
    "group": ("un <= 8", "for (unsigned k = 0; k < un; k++) s[8 * t + k] = t;"),
    "group_with_no_room": ("", "for (unsigned k = 0; k < un; k++) s[t + k] = t;"),
    "ring_that_comes_round": (
        "",
        "for (unsigned k = 0; k < un; k++) { s[k % 8 * 64 + t] = t; a[i] += s[(k + 4) % 8 * 64 + 63 - t]; }",
    ),
    "ring_by_a_test_of_the_round": (
        "",
        "for (unsigned k = 0; k < un && k < 8; k++) s[(k < 4 ? k : k - 4) * 64 + (k < 4 ? t : 63 - t)] = t;",
    ),
    "view": ("no_overlap(a, n, m)", "a[(size_t)blockIdx.y * n + (size_t)blockIdx.x * m + t] = i;", {"grid": None}),
    "view_by_fast_division": (
        "no_overlap(a, n, m)",
        """unsigned row = FAST_DIVIDE(blockIdx.x), column = blockIdx.x - row * 5;
        a[(long)row * n + (long)column * m + t] = i;""",
        {"grid": None},
    ),
    "two_views": (
        "no_overlap(a, n, m) && no_overlap(b, n, m)",
        "long at = (long)blockIdx.x * n + (long)t * m; a[at] = i; b[at] = i;",
        {"grid": None},
    ),
    "view_by_an_open_shift": (
        "no_overlap(a, n, m)",
        """unsigned row = blockIdx.x >> un, column = blockIdx.x - row * in[0];
        a[(long)row * n + (long)column * m + t] = i;""",
        {"grid": None},
    ),
    "view_whose_extent_multiplies_too": (
        "no_overlap(a, n, m)",
        "unsigned row = blockIdx.x / (un + 1), rest = blockIdx.x - row * un; a[row * n + rest * m + t] = i;",
        {"grid": None},
    ),
    "such_a_view_that_races": (
        "",
        "unsigned row = blockIdx.x / (un + 1), rest = blockIdx.x - row * un; a[row * n + rest * m + t / 2] = i;",
        {"grid": None},
    ),
    "view_that_races_anyway": ("", "a[blockIdx.y * n + blockIdx.x / 2 * m + t] = i;", {"grid": (4, 4)}),
    "view_transposed_in_place": ("", "a[t / 8 * n + t % 8 * m] = a[t % 8 * n + t / 8 * m];"),
}
KERNELS = Kernels(ROWS, INCLUDES)


@pytest.mark.parametrize("name", ROWS)
def test_conditions(name):
    result = KERNELS.result(name)
    assert (result.verdict, " && ".join(result.conditions)) == (
        "conditional" if ROWS[name][0] else "race",
        ROWS[name][0],
    )


def test_a_condition_that_another_implies_is_left_out():
    found = ["n % 64 == 0", "n % 256 == 0", "m % 2 == 0", "n <= 512", "n <= 1024", "m <= 4", "m >= 2", "m >= 1"]
    kept = ["n % 256 == 0", "m % 2 == 0", "n <= 512", "m <= 4", "m >= 2"]
    assert list(map(show, joined(list(map(parse, found))))) == kept


@pytest.mark.parametrize(("name", "verdict"), [("view", "race-free"), ("view_that_races_anyway", "race")])
def test_no_overlap_can_be_assumed(name, verdict):
    assert KERNELS.check(name, grid=(4, 4), assume="no_overlap(a, n, m)", audit=False).verdict == verdict
