"""The options that choose the checks and the form of the text, through the command line."""

import json

import pytest

from command import raceproof
from projects import notebook, write

OVERRUN = """\
__global__ void stage(float *out) {
  __shared__ float buf[256];
  buf[threadIdx.x] = 1;
}
void run(float *out) { stage<<<1, 512>>>(out); }
"""


@pytest.fixture
def check(tmp_path):
    write(tmp_path, {"k.cu": OVERRUN, "fine.cu": "__global__ void fine() {}"})
    cached = {"RACEPROOF_NO_CACHE": "0"}
    return lambda *options: raceproof("check", ".", *options, cwd=tmp_path, env=cached)


def test_each_form_says_as_much_as_was_asked_and_the_cache_keeps_it_all(check):
    summary = "2 kernels: 2 race-free; memory: 1 fault, 1 safe\n"
    first = check()
    assert (first.code, "fine" in first.out, "buf is declared here" in first.out) == (1, False, True)
    assert check() == first
    assert check("-q").out == summary
    line = "k.cu:3: stage: out-of-bounds: thread 256 writes buf[256]; buf has 256 floats\n"
    assert check("--format", "concise").out == line + summary
    assert all(each in check("-v").out for each in ("fine.cu:1: fine: race-free", "assuming: ", "class CIDI"))
    assert check("-v", "-q").code == 2


def test_one_check_can_run_alone(check):
    assert check("--checks", "races")[:2] == (0, "2 kernels: 2 race-free\n")
    done = check("--checks", "memory")
    assert (done.code, done.out.splitlines()[0]) == (1, "k.cu:1: stage: fault")
    assert check("--checks", "memory", "--fail-on", "unknown").code == 0


def test_a_fault_does_not_fail_against_a_baseline_from_before_memory_was_checked(check, tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({"format": "raceproof-baseline", "version": 1, "findings": []}))
    done = check("--baseline", "old.json")
    fault, note, _ = done.out.splitlines()
    assert (done.code, fault.startswith("k.cu:3: stage: out-of-bounds"), "before memory" in note) == (0, True, True)
    assert check("--write-baseline", "new.json").code == 0
    assert check("--baseline", "new.json")[:2] == (0, "2 kernels: 2 race-free; memory: 1 fault, 1 safe; 1 accepted\n")


def test_the_other_commands_name_a_notebook_s_cells_too(tmp_path):
    code = "%%cuda\n__global__ void k() {\n  __syncthreads();\n}"
    write(tmp_path, {"n.ipynb": notebook("import os\nimport re", code)})
    assert raceproof("barriers", "n.ipynb", cwd=tmp_path).out.startswith("n.ipynb:cell 2:3: removable")
    assert raceproof("protocol", "n.ipynb", cwd=tmp_path).out.startswith("// n.ipynb:cell 2:2: k")
