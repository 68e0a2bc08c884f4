"""An assertion or a default that no launch keeps must not become a proof."""

import pytest

from raceproof.core.errors import InputError
from static_support import Kernels

BROKEN = {
    "overflow": ("signed arithmetic overflows", "int h = t * 134217728; a[(unsigned)h >> 27] = t;"),
    "for_any_data": ("signed arithmetic overflows", "int h = (t + (in[0] & 1)) * 134217728; a[(unsigned)h >> 27] = t;"),
    "in_a_late_round": ("overflows", "for (int j = 0; j < 40; j++) if ((j + (in[0] & 1)) * 134217728 < 0) a[0] = t;"),
    "another_thread_in_each": ("was tried", "__builtin_assume(t != (n & 63)); a[t == (n & 63) ? t ^ 1 : t] = t;"),
    "divisor": ("a divisor is zero", "if (64 / (t - 5) < 99) a[t == 5 ? 0 : t] = t;"),
    "index": ("does not fit", "a[un + t * 0x8000000u] = t;"),
    "counter": ("wrapped counter", "for (unsigned j = t; j != t - 8u; j--) if (j == ~0u) a[0] = t;"),
}
FAILING = {
    "one_thread": ("", "a[t == 5 ? 0 : t] = t; assert(t != 5);"),
    "late_round": ("", "for (int j = 0; j < 8; j++) { a[4 * t + j] = t; assert(j < 4); }"),
}
KEPT = {
    "by_small_arguments": ("race-free", "a[t * 1024 + n] = t; assert(t != 5 || n == 77);"),
    "by_large_arguments": ("race-free", "__builtin_assume(t != n && n >= 0); a[t == n ? 0 : t] = t;"),
    "loop_ends_by_wrapping": ("race-free", "for (unsigned j = t; j < 64; j--) a[64 * t + j] = t;"),
    "assumed_size": ("race-free", "__builtin_assume(blockDim.x == 32); s[t % 32] = t;", {"block": None}),
    "assumed_call": ("race-free", "__builtin_assume(min(n, m) == 1 && max(n, m) == 1); s[t * n] = t;"),
}
KERNELS = Kernels(BROKEN | FAILING | KEPT)


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_default_gives_no_proof(name):
    result = KERNELS.check(name, engine="static", audit=False, checks=("races", "memory"))
    assert result.verdict == "unknown"
    assert BROKEN[name][0] in result.reason
    assert result.memory.verdict not in ("safe", "conditional")


@pytest.mark.parametrize("name", FAILING)
def test_an_assertion_that_always_fails_is_an_error(name):
    with pytest.raises(InputError, match="fails the assertion"):
        KERNELS.check(name, engine="static", audit=False)


@pytest.mark.parametrize("name", KEPT)
def test_premises_that_a_launch_keeps(name):
    KERNELS.assert_verdict(name)
