"""Loops: closed forms, trip counts, ways out, and counters that wrap."""

import pytest

from static_support import Kernels

ANY = {"block": None, "grid": None}
ROWS = {
    "persistent_blocks": (
        "race-free",
        "for (unsigned p = blockIdx.x;; p += gridDim.x) { if (p * 8 / 256 >= 32) break; a[p * 8 / 8 * 64 + t] = p; }",
        {"grid": None},
    ),
    "persistent_blocks_step_over_the_end": (
        "race conditional possible-race",
        "for (unsigned p = blockIdx.x;; p += 1 << 29) { if (p * 8 / 256 >= 32) break; a[p / (1 << 29) + t] = t; }",
    ),
    "down": ("race-free", "for (int k = n - 1 - i; k >= 0; k -= blockDim.x * gridDim.x) a[k] = t;", ANY),
    "not_equal": ("race-free", "for (int k = 0; k != 4; k++) a[i * 4 + k] = t;", ANY),
    "not_equal_too_far": ("race", "for (int k = 0; k != 5; k++) a[i * 4 + k] = t;"),
    "bottom_test": ("race", "int k = 0; do { a[k] = t; k++; } while (k < n);", {"arguments": {"n": -5}}),
    "walking_pointer": ("race-free", "for (int *p = a + i * n, *e = p + n; p < e; p++) *p = t;", ANY),
    "second_counter": ("race-free", "for (int k = 0, at = t; k < n; k++, at += 64) a[at] = t;"),
    "after_the_loop": ("race-free", "int k = t; while (k < n) k += 64; a[k] = t;"),
    "after_the_loop_meets": ("race", "int k = t; while (k < 100) k += 32; a[k] = t;"),
    "breaks_in_time": ("race-free", "for (int k = 0; k < n; k++) { if (k == 4) break; a[i * 4 + k] = t; }"),
    "breaks_too_late": ("race", "for (int k = 0; k < 9; k++) { a[i * 4 + k] = t; if (k == 4) break; }"),
    "swapped": (
        "race-free",
        "int *x = s, *y = u; for (int k = 0; k < n; k++) { y[t] = x[t ^ 1]; SYNC int *z = x; x = y; y = z; }",
    ),
    "never_swapped_back": (
        "race",
        "int *x = s, *y = u; for (int k = 0; k < 3; k++) { y[t] = x[t ^ 1]; SYNC x = y; }",
    ),
    "ring": (
        "race-free",
        "for (int k = 0, r = 0; k < n; k++, r = (r + 1) % 3) { s[r * 64 + t] = k; SYNC a[t] += s[r * 64]; }",
    ),
    "tripling": ("race-free", "for (int d = 1; d < 64; d *= 3) { if (t % (3 * d) == 0) s[t] += s[t + d]; SYNC }"),
    "steps_while_active": (
        "race-free",
        "unsigned live = 32, gap = 1, at = 2 * t;"
        "for (int k = 0; k < n; k++) { if (t < live) { s[at] += s[at + gap]; live >>= 1; gap <<= 1; at <<= 1; } SYNC }",
    ),
    "short_counter": ("race-free", "for (short k = t; k < 300; k += 64) s[k] = t;", {"grid": None}),
    "short_counter_wraps": ("race", "unsigned char k = t; for (int r = 0; r < 9; r++, k += 65) s[k] = t;"),
    "local_table": (
        "race-free",
        "int at[4]; for (int k = 0; k < 4; k++) at[k] = i * 4 + k; for (int k = 0; k < 4; k++) a[at[k]] = t;",
        ANY,
    ),
    "ends_by_wrapping": ("race", "unsigned k = 3; while (k < 12) k -= 2; if (k == 0xffffffffu) a[0] = t;"),
    "ends_by_shifting_out": ("race", "int c = 0; for (unsigned k = 1; k; k <<= 1) c++; if (c == 32) a[0] = t;"),
    "wraps_into_second_exit": (
        "race",
        "unsigned k = 3; for (;;) { if (k == 77) return; if (k > 100) break; k -= 2; } a[0] = t;",
    ),
    "plainly_wraps": ("race", "for (int k = 1; k != 0; k <<= 1) if (k < 0) a[0] = t;"),
    "compared_as_unsigned": (
        "race",
        "int k = t - 128; do { if ((unsigned)k < 2u) a[0] = t; k += 64; } while (k < 16);",
    ),
    "negative_unsigned_step": (
        "race conditional",
        "for (int k = 8; k > 2; k += un + 1) if (k == 4 && un > 9) a[0] = t;",
    ),
    # The shape that an optimiser gives to a loop which it unrolls by four.
    **{
        f"unrolled_{name}": (
            verdict,
            f"if (n < 4) return; unsigned left = {left}, at = 0; int *row = a + (size_t)t * n;"
            "do { row[at] = t; row[at + 3] = t; at += 4; left += 0xFFFFFFFCu; } while (left);"
            f"for (left = {rest}; left; left += 0xFFFFFFFFu) row[at++] = t;",
            {"assume": "n < 1000"},
        )
        for name, verdict, left, rest in [
            ("with_remainder", "race-free", "n - (n & 3)", "n & 3"),
            ("one_round_too_many", "race conditional", "n - (n & 3) + 4", "0"),
            ("remainder_too_long", "race", "n - (n & 3)", "n & 7"),
            ("steps_over_zero", "race conditional", "n - (n & 1)", "0"),
        ]
    },
}
KERNELS = Kernels(ROWS)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)
