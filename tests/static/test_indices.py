"""Index arithmetic, pointers, values in memory, and benign writes."""

import pytest

from static_support import Kernels

ANY = {"block": None, "grid": None}
PRODUCT = ANY | {"assume": "n == un * in[0] * in[1]"}
PLANES = "for (long y = blockIdx.y; y < m; y += 65535) if (i < n) a[((long)blockIdx.z * m + y) * n + {}] = t + y;"
ROWS = {
    "row_length_is_a_product": ("race-free", PLANES.format("i"), PRODUCT),
    "such_rows_written_twice": (
        "race",
        PLANES.format("i / 2"),
        {"assume": PRODUCT["assume"], "arguments": {"n": 6, "m": 1}},
    ),
    "split_and_rejoined": ("race-free", "if (i < n * m) a[i / n * n + i % n] = t;", ANY),
    "transposed": ("race-free", "if (i < n * m) a[i % n * m + i / n] = t;", ANY | {"assume": "n > 0 && m > 0"}),
    "padded_rows": ("race-free", "for (int c = t; c < n; c += blockDim.x) a[blockIdx.x * (n + 2) + c + 1] = t;", ANY),
    "three_dimensions": (
        "race-free",
        "for (int r = 0; r < m; r++) for (int c = t; c < n; c += blockDim.x) a[(blockIdx.x * m + r) * n + c] = t;",
        ANY,
    ),
    "channels_last": (
        "race-free",
        "for (int k = i; k < n * m * 9; k += 64 * gridDim.x) a[(k / n / m * n + k % n) * m + k / n % m] = t;",
        {"grid": None, "assume": "n > 0 && m > 0"},
    ),
    "heads_swapped": (
        "race-free",
        "int d = un, r = i % (n * m * d), q = r % (m * d);"
        " a[((i / (n * m * d) * m + q / d) * n + r / (m * d)) * d + q % d] = t;",
        ANY,
    ),
    "heads_swapped_wrongly": (
        "race conditional",
        "int d = un, r = i % (n * m * d), q = r % (m * d);"
        " a[((i / (n * m * d) * m + q / d) * m + r / (m * d)) * d + q % d] = t;",
        ANY,
    ),
    "remainder_by_subtraction": (
        "race-free",
        "int z = i / (n * m), y = (i - z * n * m) / n, x = i - z * n * m - y * n; a[(z * n + x) * m + y] = t;",
        ANY,
    ),
    "digit_dropped": (
        "race conditional",
        "a[i / (n * m) * n + i % n] = t;",
        {"block": 64, "grid": 2, "arguments": {"n": 4}},
    ),
    "pointer_walks_a_window": (
        "race-free",
        "int *p = a + i / n * m * un * n + i % n; for (int r = 0; r < un; r++) for (int c = 0; c < m;"
        " c++) { *p = t; p += n; }",
        {"grid": None, "assume": "un < 100"},
    ),
    "bucket_sorted_in_place": (
        "race-free",
        "for (unsigned k = 2; k < 2 * un; k *= 2) for (unsigned j = k / 2; j > 0; j /= 2) {"
        " for (unsigned e = t; e < un; e += 64) { int x = e ^ j; if (x > e && x < un) { a[e] = a[x]; a[x] = t;"
        " } } SYNC }",
    ),
    "bucket_sorted_without_barriers": (
        "race",
        "for (unsigned k = 2; k < 2 * un; k *= 2) { for (unsigned j = k / 2; j > 0; j /= 2)"
        " for (unsigned e = t; e < un; e += 64) { int x = e ^ j; if (x > e && x < un) { a[e] = a[x]; a[x] = t;"
        " } } SYNC }",
    ),
    "swizzled": ("race-free", "s[t ^ (t >> 3 & 7)] = t;", {"block": 512}),
    "partners": ("race-free", "unsigned j = i ^ un; if (j > i) { a[i] = a[j]; a[j] = t; }", {"grid": None}),
    "folded_by_mask": ("race", "s[t & ~(t >> 3)] = t;"),
    "shift_wraps": ("race conditional", "a[(unsigned)i << 30] = t;", ANY),
    "chosen_pointer": ("race-free", "int *p = t < 32 ? a : b; p[t % 32] = t;"),
    "chosen_pointer_meets": ("race", "int *p = t < 33 ? a : b; p[t % 32] = t;"),
    "bytes": ("race", "((char *)a)[t * 3] = t; b[t] = ((short *)a)[t];"),
    "published_table": ("race-free", "s[t] = 63 - t; SYNC a[blockIdx.x * 64 + s[t ^ 5]] = t;", {"grid": None}),
    "tested_twice": ("race-free", "s[t] = in[t]; SYNC if (s[t] == 0 && s[7] != 0) s[t] = 1;"),
    "uninitialised": ("race possible-race", "int at; if (t == 0) at = 0; a[at] = t;"),
    "same_value": ("race-free", "a[t / 2] = t / 2 + n;"),
    "same_loaded_value": ("race-free", "s[t] = in[t]; SYNC a[0] = s[3];"),
    "same_value_then_read": ("race", "a[0] = 1; b[t] = a[0];"),
    "zeros_of_two_widths": ("race-free", "a[t] = 0; ((short *)a)[t] = 0;"),
    "asserted": ("race-free", "__builtin_assume(n >= 64); a[blockIdx.x * n + t] = t;", {"grid": None}),
}
KERNELS = Kernels(ROWS)


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    KERNELS.assert_verdict(name)


def test_benign_writes_get_a_note():
    assert [note for note in KERNELS.result("same_value").notes if note.startswith("benign")]
