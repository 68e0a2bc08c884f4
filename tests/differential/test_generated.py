"""A seeded sample of the differential campaign, and checks that the campaign would notice a fault."""

from dataclasses import replace

import pytest

from differential import comparison
from differential.comparison import compare_all
from differential.generator import WEIGHTS, Case, generate
from differential.oracle import Oracle, Trial
from differential.shrinker import shrink
from differential.slips import SYNC

START = "int t = threadIdx.x;"
SEND = "if (t == 0) { a[0] = 5; FENCE atomicExch(&flag, 1); }"
RECEIVE = "if (t == 1) { while (!atomicAdd(&flag, 0)) {} __threadfence(); b[0] = a[0]; }"
COPY = "__pipeline_memcpy_async(&s[t], &in[t], 4); __pipeline_commit();"
LABELLED = [
    ("clean", "s[t] = t;", SYNC, "a[t] = s[t ^ 1];"),
    ("race", "s[t] = t;", "a[t] = s[t ^ 1];"),
    ("race", "s[t] = t;", "if (t == 1) return;", SYNC, "a[t] = s[t ^ 1];"),
    ("clean", "a[0] = 9;"),
    ("clean", "((char *)a)[t] = t;"),
    ("divergence", f"if (t & 1) {SYNC}", f"else {SYNC}"),
    ("clean", "s[t] = t; __syncwarp(15); a[t] = s[t ^ 1];"),
    ("race", "s[t] = t; __shfl_sync(15, t, 0); a[t] = s[t ^ 1];"),
    ("clean", SEND.replace("FENCE", "__threadfence();"), RECEIVE),
    ("race", SEND.replace("FENCE", ""), RECEIVE),
    ("clean", COPY, "__pipeline_wait_prior(0); a[t] = s[t];"),
    ("race", COPY, "__pipeline_wait_prior(1); a[t] = s[t];"),
    ("divergence", "if (t & 1) meet(1); else meet(1);"),
    ("divergence", "if (t & 1) __shfl_sync(15, t, 0);", SYNC),
    ("race", "int2 v = {t, t}; ((int2 *)a)[t] = v; b[t] = a[2 * t + 2];"),
    ("race", "a[t] = t;", SYNC, "b[t] = __ldg(a + (t ^ 1));"),
    ("clean", "int x = __ldg(a + (t ^ 1));", SYNC, "a[t] = x; b[t] = __ldg(a + t);"),
    ("race", "if (t) atomicAdd(a + 1, 1); else atomicAdd((unsigned long long *)a, 1ull);"),
    ("clean", "atomicAdd(a + 2, 1); atomicAdd((unsigned long long *)a, 1ull);"),
    ("clean", "if (t & 1) unaligned_block(); else unaligned_block();"),
    ("divergence", "__syncwarp(7);"),
    ("void", "a[t - 1] = t;"),
    ("void", "a[0] = t + 0x7fffffff;"),
    ("void", "for (;;) t ^= 1;"),
]


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    return Oracle(tmp_path_factory.mktemp("oracle"))


def test_the_oracle_knows_the_rules(oracle):
    cases = [Case(number, "labelled", (START, *lines)) for number, (_, *lines) in enumerate(LABELLED)]
    oracle.load(cases)
    outcomes = [oracle.run(case, Trial((4, 1, 1), 1, 0, 0)).outcome for case in cases]
    assert outcomes == [label for label, *_ in LABELLED]


@pytest.mark.parametrize(("consumer", "outcome"), [("bar_sync", "clean"), ("bar_arrive", "race")])
def test_the_oracle_orders_an_arrival_before_a_wait(oracle, consumer, outcome):
    lines = (START, "if (t < 32) { s[t] = t; bar_arrive(1, 64); }", f"else {{ {consumer}(1, 64); a[t] = s[t - 32]; }}")
    case = Case(0, "labelled", lines)
    oracle.load([case])
    assert oracle.run(case, Trial((64, 1, 1), 1, 0, 0)).outcome == outcome


def test_the_oracle_knows_what_ptx_forbids(oracle):
    labelled = [
        ("clean", "if (t & 1) unaligned_sync(1, 64); else unaligned_sync(1, 64);"),
        ("divergence", "if (t & 1) bar_sync(1, 64); else bar_sync(1, 64);"),
        ("divergence", "bar_sync(16, 64);"),
        ("divergence", "bar_sync(1, 48);"),
        ("divergence", "bar_sync(1, t < 32 ? 64 : 96);"),
        ("divergence", "if (t < 32) bar_sync(1, 64); else bar_reduce(1, 64);"),
        ("divergence", "for (int k = 0; k < 2; k++) if (t < 32) bar_sync(1, 64); else bar_arrive(1, 64);"),
    ]
    cases = [Case(number, "labelled", (START, line)) for number, (_, line) in enumerate(labelled)]
    oracle.load(cases)
    assert [oracle.run(case, Trial((64, 1, 1), 1, 0, 0)).outcome for case in cases] == [label for label, _ in labelled]


def test_no_verdict_or_run_disagrees(oracle):
    cases = [generate(seed) for seed in range(1000)]
    sample = [each for family in WEIGHTS for each in [case for case in cases if case.family == family][:3]]
    results = list(compare_all(sample, oracle))
    assert [(result.seed, result.faults) for result in results if result.faults] == []
    assert sum(result.verdicts["fixed"] == "race-free" for result in results) > len(results) / 4
    assert sum(result.observed == "race" for result in results) > len(results) / 4
    assert sum(result.compared for result in results) > len(results) / 2
    assert any(result.replayed for result in results)


def test_a_wrong_proof_is_noticed(oracle, monkeypatch):
    check = comparison.check_kernel
    monkeypatch.setattr(comparison, "check_kernel", lambda *given: replace(check(*given), verdict="race-free"))
    (result,) = compare_all([Case(1, "labelled", (START, "a[t / 2] = t;"))], oracle)
    assert {kind for kind, _ in result.faults} == {"static proof"}


def test_the_shrinker_keeps_only_what_matters():
    lines = ("  b[0] = 1;", "  for (;;) {", "    if (n) {", "      a[(t + 77)] = 1;", "    }", "    n++;", "  }")
    assert shrink(Case(0, "labelled", lines), lambda case: "77" in case.text).lines == ("  a[(77)] = 1;",)
