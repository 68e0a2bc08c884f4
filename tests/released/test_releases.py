"""What each release saved, and the flags, JSON names and API that it had, still work. A release has a folder here."""

import json
from pathlib import Path

import numpy as np
import pytest

import raceproof as api
from command import raceproof
from raceproof.testing import assert_race_free


@pytest.fixture(params=sorted(path.parent for path in Path(__file__).parent.glob("*/flags.txt")), ids=lambda p: p.name)
def release(request, monkeypatch):
    monkeypatch.chdir(request.param)
    return request.param


def key_paths(value, prefix=""):
    """Leaves out the keys of `values`, which are the kernel's own variables."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    if not isinstance(value, dict) or prefix.endswith("values."):
        return set()
    return {path for key in value for path in (prefix + key, *key_paths(value[key], f"{prefix}{key}."))}


def test_the_baseline_accepts_its_findings(release):
    assert raceproof("check", "--baseline", "baseline.json").code == 0
    assert raceproof("check").code == 1


def test_the_witness_replays(release):
    done = raceproof("replay", "witness.json")
    assert done.code == 1 and "race" in done.out


def test_the_json_keeps_its_names_and_verdicts(release):
    old, done = json.loads((release / "report.json").read_text()), raceproof("check", "--format", "json")
    assert key_paths(old) <= key_paths(done.json)
    assert done.verdicts == {kernel["name"]: kernel["verdict"] for kernel in old["kernels"]}
    assert done.json["schema"] == old["schema"]


def test_the_commands_keep_their_flags(release):
    for command, *flags in map(str.split, (release / "flags.txt").read_text().splitlines()):
        assert set(flags) <= set(raceproof(command, "--help").out.replace(",", " ").split()), command


def test_the_python_api(release):
    source = "__global__ void twice(float *data, int n) { if (threadIdx.x < n) data[threadIdx.x] *= 2; }"
    assert_race_free(source, grid=1)
    run = api.run(source, block=4, grid=1, args={"data": np.ones(4, np.float32), "n": 3})
    assert list(run.arrays["data"]) == [2, 2, 2, 1] and run.result.findings == ()
    report = api.check("kernels.cu", kernel="rotate")
    finding = report.kernels[0].findings[0]
    assert (report.verdict, finding.array, finding.replayed) == ("race", "slots", True)
    assert "slots" in api.render(report)
