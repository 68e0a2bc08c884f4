"""A seeded sample of generated host programs. `benchmarks/host_differential.py` runs many more."""

from dataclasses import replace

import pytest

from differential import host_comparison
from differential.host_comparison import compare_host_programs
from differential.host_oracle import HostOracle
from differential.host_programs import generate_host_program
from projects import checks
from raceproof.core.expression import Number
from raceproof.ir.buffers import HostBuffer

SEEDS = (4, 6, 8, 9, 10, 11, 13, 14, 15, 24, 25, 27)  # of short programs


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    return HostOracle(tmp_path_factory.mktemp("host_oracle"))


def test_every_launch_that_a_program_makes_is_covered_and_no_alias_is_guessed(oracle):
    results = compare_host_programs(list(map(generate_host_program, SEEDS)), oracle)
    assert [fault for result in results for fault in result.faults] == []
    assert any(result.lengths for result in results)
    assert {(False, "apart"), (True, "confirmed")} <= {kernel for result in results for kernel in result.kernels}


def test_a_reader_that_forgets_aliases_and_overstates_lengths_is_caught(oracle, monkeypatch):
    def spoilt(check):
        launch = replace(check.launch, aliases=(), buffers={"out": HostBuffer(Number(4097))})
        return check._replace(kernel=replace(check.kernel, displaced=()), launch=launch)

    def spoilt_checks(found):
        return {name: list(map(spoilt, own)) for name, own in checks(found).items()}

    monkeypatch.setattr(host_comparison, "checks", spoilt_checks)
    results = compare_host_programs(list(map(generate_host_program, SEEDS[:5])), oracle)
    assert {"missed launch", "wrong length"} <= {kind for result in results for kind, _ in result.faults}
