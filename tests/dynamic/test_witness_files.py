import json
import math
from dataclasses import replace

import numpy as np
import pytest

from command import raceproof
from dynamic_support import engine, kernel_in, launch
from raceproof.core.errors import InputError
from raceproof.core.expression import Name, Operation
from raceproof.dynamic.commands import replay_saved
from raceproof.dynamic.replay import witness_file
from raceproof.dynamic.replay.cuda_program import as_program
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Rules

RACY = """
struct Options { char unused; int step; };
__global__ void k(const int *key, const short *weight, int *out, Options options, float limit) {
  if (weight[threadIdx.x] < limit) out[key[threadIdx.x] * options.step] += 1;
}
int main() { return 0; }
"""
FIXED = RACY.replace("out[key[threadIdx.x] * options.step] += 1", "atomicAdd(&out[key[threadIdx.x]], 1)")
OPTIONS = CompileOptions(include_dirs=("a folder",), defines=("N=4",), arch="sm_90")


@pytest.fixture(scope="module")
def saved():
    kernel = kernel_in(RACY, "k")
    start = launch(4, 1, ["range(weight, 5, 6)"], {"key": np.array([0, 2, 1, 2], np.int32)}, limit=math.inf)
    start = replace(
        start,
        assumptions=(*start.assumptions, Operation("==", (Name("options.step"), Name("size() at 3")))),
        host_variables={"size() at 3": (3, 9)},
    )
    (finding,) = engine(kernel, start).search().findings
    return witness_file.record("k.cu", OPTIONS, kernel, start, Rules(scope="block"), finding)


def reloaded(tmp_path, text):
    (tmp_path / "w.json").write_text(text)
    return witness_file.load(tmp_path / "w.json")


def test_a_saved_witness_shows_the_race_until_the_kernel_is_mended(saved, tmp_path):
    loaded = reloaded(tmp_path, witness_file.dumps(saved))
    assert replace(loaded, launch=None) == replace(saved, launch=None)
    (finding,) = replay_saved(kernel_in(RACY, "k"), loaded, 30).findings
    assert {access.thread[0] for access in finding.accesses} == {1, 3}
    mended = replay_saved(kernel_in(FIXED, "k"), loaded, 30)
    assert (mended.verdict, mended.method) == ("unknown", "run")
    assert "no longer shows" in mended.reason


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.update(version=2), "format version 2"),
        (lambda w: w.pop("format"), "not a raceproof witness"),
        (lambda w: w.pop("kernel"), "incomplete"),
        (lambda w: w["witness"].update(block=[1, 2]), "block has the wrong type"),
        (lambda w: w["witness"].update(order="sideways"), "order has the wrong type"),
        (lambda w: w["witness"].update(blocks=[[5, 0, 0]]), "outside the grid"),
        (lambda w: w["witness"].update(cells=[{"array": "out", "offset": 0, "size": 1, "bits": 256}]), "impossible"),
        (lambda w: w["launch"].update(arrays={"key": "AAAA"}), "not a valid witness"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(saved, tmp_path, change, message):
    content = json.loads(witness_file.dumps(saved))
    change(content)
    with pytest.raises(InputError, match=message):
        reloaded(tmp_path, json.dumps(content))


def test_a_file_that_is_missing_or_not_json_is_named(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        witness_file.load(tmp_path / "none.json")
    with pytest.raises(InputError, match="not a valid witness"):
        reloaded(tmp_path, "{")


def test_the_exported_program_compiles_and_holds_the_launch_and_the_contents(saved):
    program = as_program(kernel_in(RACY, "k"), saved, RACY.encode())
    assert [entry.name for entry in compile_source(Source("w.cu", program.encode()), CompileOptions()).kernels] == ["k"]
    assert "nvcc -lineinfo -arch=sm_90 -std=c++17 -I. '-Ia folder' -DN=4" in program
    assert "dim3(1, 1, 1), dim3(4, 1, 1)" in program
    assert '"' + r"\x05\x00" * 4 + '"' in program
    assert '"' + "".join(rf"\x0{key}\x00\x00\x00" for key in (0, 2, 1, 2)) + '"' in program
    assert rf'raceproof_values[3] + 4, "\x0{saved.witness.arguments["options.step"]}\x00\x00\x00", 4' in program


def test_a_witness_keeps_pointers_that_the_launch_puts_in_one_buffer(tmp_path):
    (tmp_path / "k.cu").write_text(
        "__global__ void k(const int *in, int *out) { out[threadIdx.x] = in[threadIdx.x]; }\n"
        "void start(int *a) { k<<<1, 32>>>(a, a + 3); }\n"
    )
    assert raceproof("check", "k.cu", "--save-witness", "w", cwd=tmp_path).code == 1
    (witness,) = (tmp_path / "w").glob("*.json")
    assert raceproof("replay", witness, cwd=tmp_path).code == 1
    assert "12LL;" in witness.with_suffix(".cu").read_text()
