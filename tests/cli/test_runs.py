"""`run` as a unit test, and memory faults in `run`, `amplify` and `replay`."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import raceproof as api
from command import raceproof
from raceproof.testing import assert_safe

SOURCE = """
__global__ void scale(float *y, const float *x, int n) { int i = threadIdx.x; if (i < n) y[i] = 2 * x[i]; }
__global__ void clash(float *y, const float *x, int n) { y[0] = x[threadIdx.x]; }
__global__ void stop(float *y, const float *x, int n) { y[threadIdx.x] = x[0] + 1 / (n - 4); }
"""
HOSTED = """
__global__ void shift(float *y, const float *x, int n) {
  extern __shared__ float stage[];
  int i = threadIdx.x;
  stage[i] = x[i + 1];
  y[i] = stage[i];
}
int main() {
  float *x, *y;
  cudaMalloc(&x, 10 * sizeof(float));
  cudaMalloc(&y, 8 * sizeof(float));
  cudaMemset(x, 1, 10 * sizeof(float));
  shift<<<1, 8, 8 * sizeof(float)>>>(y, x + 2, 8);
}
"""
X = np.arange(4, dtype=np.float32)


def run(kernel="scale", x=X, n=4, **options):
    arrays = {"y": np.zeros(4, np.float32)} | ({} if x is None else {"x": x})
    return api.run(SOURCE, kernel=kernel, block=8 if n > 4 else 4, grid=1, args={**arrays, "n": n}, **options)


def test_a_run_is_ok_only_if_it_finishes_with_no_finding():
    assert run().ok
    assert run(checks="memory").ok
    assert not run("clash").ok
    assert not run("stop").ok


def test_an_overrun_in_a_run_is_a_fault():
    ran = run(n=5)
    assert (ran.ok, ran.result.memory.verdict) == (False, "fault")
    assert ran.result.memory.findings[0].explanations[0] == "thread 4 reads x[4]; x has 4 floats"
    assert not run(n=5, checks="races").ok


def test_an_invented_input_gets_a_warning():
    with pytest.warns(UserWarning, match="x is read by the kernel and was not given"):
        run(x=None)


def test_an_invented_scalar_and_an_array_that_is_passed_twice_get_warnings():
    with pytest.warns(UserWarning) as caught:
        api.run(SOURCE, kernel="scale", block=4, grid=1, args={"y": X, "x": X})
    assert [str(each.message) for each in caught] == [
        "the run used n = 4, since no value was given",
        "y and x share memory, but the run gave each a copy of its own",
    ]


class Exported:
    """Offers nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        if self.array is None:
            raise BufferError("not on the CPU")
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


def test_a_tensor_is_read_through_dlpack():
    assert run(x=Exported(np.arange(8, dtype=np.float32)[::2])).arrays["y"].tolist() == [0, 4, 8, 12]
    with pytest.raises(api.InputError, match=r"tensor for x \(not on the CPU\)"):
        run(x=Exported(None))


def test_assert_safe_needs_a_proof_of_both_checks():
    launch = {"block": 4, "grid": 1, "args": {"n": 4}, "engine": "dynamic"}
    assert_safe(SOURCE, kernel="scale", assume=["length(x) == n", "length(y) == n"], **launch)
    for kernel, length, cause in [("scale", "== 3", r"x\[3\]"), ("scale", ">= 3", "length"), ("clash", "== 4", "race")]:
        with pytest.raises(AssertionError, match=cause):
            assert_safe(SOURCE, kernel=kernel, assume=[f"length(x) {length}", "length(y) == n"], **launch)


def test_the_guides_unit_test_passes(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs/guide.md").read_text()
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", guide, re.DOTALL) if "run.ok" in block)
    names = {}
    exec(code, names)
    (test,) = (value for name, value in names.items() if name.startswith("test_"))
    test()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("witness")
    (folder / "shift.cu").write_text(HOSTED)
    done = raceproof("amplify", folder / "shift.cu", "--save-witness", folder / "saved")
    assert done.code == 1
    assert "thread 7 reads x[8]; x has 8 floats" in done.out
    return folder


def test_a_saved_fault_replays_until_the_kernel_is_mended(saved):
    (witness,) = (saved / "saved").glob("*.json")
    assert json.loads(witness.read_text())["witness"]["offsets"]["x"] == 8
    done = raceproof("replay", witness)
    assert (done.code, "thread 7 reads x[8]" in done.out) == (1, True)
    (saved / "mended.cu").write_text(HOSTED.replace("x[i + 1]", "x[i - 2]"))
    done = raceproof("replay", witness, saved / "mended.cu")
    assert (done.code, "no longer shows a memory fault" in " ".join(done.out.split())) == (0, True)


def test_the_program_of_a_fault_allocates_exactly_what_the_host_did(saved):
    (program,) = (saved / "saved").glob("*.cu")
    assert "raceproof_buffer(8, 32);  // x" in program.read_text()
    assert "--tool memcheck" in program.read_text()
    if shutil.which("nvcc"):
        subprocess.run(["nvcc", "-c", program, "-o", saved / "witness.o"], check=True)


def test_a_condition_that_the_assumptions_rule_out_excuses_no_fault():
    source = (
        "__global__ void first(const int *row, int *edge, int n) { if (threadIdx.x < n) edge[row[threadIdx.x]] = 1; }"
    )
    graph = ["n >= 1", "length(row) == n + 1", "length(edge) == row[n]", "range(row, 0, length(edge) + 1)"]
    assert api.check(source, block=32, grid=1, assume=graph, checks="memory").kernels[0].memory.verdict == "fault"
