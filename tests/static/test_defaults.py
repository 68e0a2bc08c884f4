"""The edges of the default assumptions: a proof either covers the case, or lists the assumption that it needs."""

import pytest

from static_support import Kernels

ANY = {"block": None, "grid": None}
MEET = 'asm volatile("bar.sync {}, 64;" ::: "memory");'.format
ROWS = {
    "product_cut_to_32_bits": ("race conditional", "a[(int)(i * (1ll << 31))] = t;", ANY),
    "wide_index_kept_wide": ("race-free", "a[i * (1ll << 31)] = t;", ANY),
    "cast_that_loses_nothing": ("race-free", "size_t wide = i; a[(int)wide] = t;", ANY),
    "cut_stride_is_any_stride": (
        "race-free",
        "int pitch = (long long)n * m; if (t < pitch) a[blockIdx.x * pitch + t] = t;",
        {"grid": None},
    ),
    "negative_offset_cut": (
        "race conditional",
        "int back = (long long)n * m; a[t ? t + back : 0] = t;",
        {"assume": "n < 0 && m > 0"},
    ),
    "later_store_comes_first": (
        "race",
        f"if (t < 32) {MEET(1)} if (n > 5) SYNC if (t == 0) s[0] = 0;"
        f" if (t >= 32) {{ if (t == 32) s[0] = 1; {MEET(1)} }} SYNC a[t * s[0]] = t;",
        {"assume": "n < 5"},
    ),
    "step_that_wraps": ("", "for (unsigned k = 8; k > 2; k += un) a[k == 5 ? 0 : t + 1] = t;"),
    "access_in_last_test": ("", "for (unsigned k = 7; a[k > 7 ? 0 : t + 1] = t, k < 8; k--);"),
    "loop_that_may_not_end": ("", "unsigned char j = 1; while (j != 9) j += un; a[t * 8 + j % (t + 1) * (j - 9)] = j;"),
}
KERNELS = Kernels(ROWS)


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row[0]])
def test_verdict(name):
    KERNELS.assert_verdict(name)


@pytest.mark.parametrize(
    ("name", "assumption"),
    [
        ("step_that_wraps", "no loop round runs with a wrapped counter"),
        ("access_in_last_test", "no loop test accesses memory with a wrapped counter"),
        ("loop_that_may_not_end", "the loop at line 15 ends"),
    ],
)
def test_a_proof_lists_what_it_needs(name, assumption):
    result = KERNELS.check(name, engine="static", audit=False)
    assert result.verdict == "race-free" and assumption in result.assumptions
