"""A seeded sample of the campaign for memory faults, and checks that it would notice a wrong verdict."""

from dataclasses import replace

import pytest

from differential import memory_comparison
from differential.memory_comparison import compare_all
from differential.memory_generator import FAMILIES, MemoryCase, generate
from differential.memory_oracle import OracleRun, VoidRunError, parsed
from differential.slips import SYNC
from raceproof.results import MemoryResult

SHARED = "__shared__ int s[4];"


def case(*lines):
    return MemoryCase(0, "labelled", ("int t = threadIdx.x;", *lines), {"a": "n", "in": "n"})


def faults(*lines):
    run = OracleRun(parsed(case(*lines)), 4, 1, {"n": 4, "m": 1}, {"a": 4, "in": 4}, range(4))
    return {(fault.kind, lines[fault.line - 3]) for fault in run.faults}


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        (None, ["a[t] = in[3 - t];"]),
        ("out-of-bounds", ["a[t] = in[t + 1];"]),
        ("out-of-bounds", ["a[in[t] - 1] = 0;"]),
        ("misaligned", ["if (t < 2) *(int2 *)&a[0] = *(const int2 *)&in[t];"]),
        ("uninitialised", ["int v;", "a[t] = v + 1;"]),
        ("uninitialised", [SHARED, "if (t) s[t] = 1;", SYNC, "if (s[0]) a[t] = 1;"]),
        (None, [SHARED, "if (t) s[t] = 1;", "int v = s[t];", "a[t] = t ? v : 0;"]),
        ("uninitialised", ["a[t] = __shfl_down_sync(0xffffffffu, t, 1);"]),
        (None, ["a[t] = __shfl_up_sync(0xffffffffu, t, 1);"]),
    ],
)
def test_the_oracle_knows_the_rules(kind, lines):
    assert faults(*lines) == ({(kind, lines[-1])} if kind else set())


def test_the_oracle_says_nothing_of_a_run_that_races():
    with pytest.raises(VoidRunError):
        faults(SHARED, "s[t] = 1;", "a[t] = s[3 - t];")


def test_no_verdict_or_run_disagrees():
    cases = [generate(seed) for seed in range(200)]
    results = list(compare_all([each for family in FAMILIES for each in [c for c in cases if c.family == family][:2]]))
    assert [(result.seed, result.faults) for result in results if result.faults] == []
    assert {"clean", "out-of-bounds", "uninitialised"} <= {result.observed for result in results}
    assert {"safe", "fault"} <= {result.verdicts["amplified"] for result in results}


def test_a_wrong_proof_is_noticed(monkeypatch):
    check = memory_comparison.check_kernel
    monkeypatch.setattr(
        memory_comparison, "check_kernel", lambda *given: replace(check(*given), memory=MemoryResult("safe"))
    )
    (result,) = compare_all([case("a[t + n] = 1;")])
    assert {kind for kind, _ in result.faults} == {"proof"}
