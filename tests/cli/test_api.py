import subprocess
import sys

import numpy as np
import pytest

import raceproof
from command import EXAMPLES
from raceproof.testing import assert_race_free

SHIFT = "__global__ void shift(int *a) { a[threadIdx.x] = a[threadIdx.x + 1]; }"
DOUBLE = '__global__ void twice(float *a, int n) { if (threadIdx.x < n) a[threadIdx.x] *= 2; else printf("idle\\n"); }'


def test_check_takes_a_path():
    report = raceproof.check(EXAMPLES / "scatter.cu", assume="distinct(target)")
    assert (report.verdict, report.kernels[0].name) == ("race-free", "scatter")


def test_check_takes_source_and_reports_quote_it():
    report = raceproof.check(SHIFT, block=32, grid=1)
    assert {access.mode for access in report.kernels[0].findings[0].accesses} == {"read", "write"}
    assert SHIFT in raceproof.render(report)


def test_run_takes_and_returns_arrays():
    given = np.arange(6, dtype=np.float32).reshape(2, 3)
    ran = raceproof.run(DOUBLE, block=7, grid=(1,), args={"a": given, "n": np.int32(6)})
    assert np.array_equal(ran.arrays["a"], 2 * np.arange(6).reshape(2, 3))
    assert given[1, 2] == 5
    assert (ran.printed, ran.result.findings) == ("idle\n", ())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kernel": "other"}, "matches no kernel"),
        ({"block": (1, 2, 3, 4)}, "one to three integers"),
        ({"block": 4096}, "impossible launch"),
        ({"scope": "warp"}, "one of block, grid"),
        ({"timeout": 0}, "above 0"),
        ({"warp_sync": "no"}, "True or False"),
        ({"shared": "48k"}, "an integer"),
        ({"defines": {"TILE": "32"}}, "a list of them"),
        ({"args": {"a": [1, 2]}}, "not a list"),
    ],
)
def test_bad_options_raise(options, cause):
    with pytest.raises(raceproof.InputError, match=cause):
        raceproof.check(SHIFT, **options)


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="unknown option blok"):
        raceproof.check(SHIFT, blok=3)


def test_run_wants_one_kernel():
    with pytest.raises(raceproof.InputError, match="choose one of shift, twice"):
        raceproof.run(f"{SHIFT}\n{DOUBLE}", block=1, grid=1)


def test_the_assertion_fails_with_the_report():
    assert_race_free(SHIFT, block=1, grid=1)
    with pytest.raises(AssertionError, match=r"(?s)race: .*\^\^\^ thread \d+ writes"):
        assert_race_free(SHIFT, block=2, grid=1)


def test_the_assertion_does_not_pass_without_its_check():
    with pytest.raises(raceproof.InputError, match="needs the check for races"):
        assert_race_free(SHIFT, block=2, grid=1, checks="memory")


def test_starting_up_imports_nothing_heavy():
    script = "import sys, raceproof.cli.group, raceproof.cli.check; raceproof.check; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "z3", "llvmlite", "rich", "jinja2", "pycparser", "distributed"}.intersection(loaded)
