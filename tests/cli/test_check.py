import json
import shutil

import numpy as np
import pytest

from command import EXAMPLES, raceproof
from raceproof import __version__

TWO = """\
__global__ void strided(int *a, int stride) { a[threadIdx.x * stride] = threadIdx.x; }
__global__ void plain(int *a) { a[threadIdx.x] = 1 + threadIdx.x; }
"""
ONE_BLOCK = ("--block", "32", "--grid", "1")


@pytest.fixture
def check(tmp_path):
    (tmp_path / "two.cu").write_text(TWO)
    for name in ("sweep.cu", "scale.cu"):
        shutil.copy(EXAMPLES / name, tmp_path)
    return lambda *arguments: raceproof("check", *arguments, cwd=tmp_path)


def test_version_and_help():
    assert raceproof("--version").out == f"raceproof {__version__}\n"
    listed = raceproof("--help").out
    assert all(f"  {name} " in listed for name in ("check", "protocol", "classify", "run", "amplify", "replay", "fix"))
    assert raceproof().code == 2


def test_the_examples_get_their_verdicts_in_one_order_whatever_the_jobs():
    one, three = (raceproof("check", EXAMPLES, "--format", "json", "--jobs", jobs) for jobs in (1, 3))
    expected = [
        ("reduce", "divergence"),
        ("scale", "race-free"),
        ("scatter", "conditional"),
        ("sweep", "race"),
        ("transpose", "race-free"),
    ]
    assert list(one.verdicts.items()) == list(three.verdicts.items()) == expected
    assert one.code == 1


@pytest.mark.parametrize(
    "flags",
    [
        ["-I", "my headers", "-D", "STEP=1", "-include", "first.h"],
        ["-Imy headers", "-DSTEP=1", "-include=first.h"],
    ],
)
def test_compiler_flags_attached_or_apart(check, tmp_path, flags):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "index.h").write_text("#define INDEX threadIdx.x * STEP\n")
    (tmp_path / "first.h").write_text("typedef int item;\n")
    (tmp_path / "k.cu").write_text("#include <index.h>\n__global__ void k(item *a) { a[INDEX] = threadIdx.x; }\n")
    assert check("k.cu", *flags, *ONE_BLOCK, "--format=json").verdicts == {"k": "race-free"}


def test_an_argument_applies_to_the_kernels_that_have_it(check):
    done = check("two.cu", *ONE_BLOCK, "--arg", "stride=0", "--format", "json")
    assert (done.code, done.verdicts) == (1, {"strided": "race", "plain": "race-free"})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--kernel", "stridd"], "--kernel stridd matches no kernel; the kernels are strided, plain"),
        (["--arg", "strid=1"], "no argument strid"),
        (["--assume", "strid > 1"], "no argument strid"),
        (["--assume", "stride >"], "not a C expression"),
        (["--arg", "stride"], "expected NAME=VALUE"),
        (["--arg", "stride=many"], "must be a number"),
        (["--arg", "stride=1", "--arg", "stride=2"], "two values"),
        (["--arg", "a=gone.npy"], "there is no file gone.npy"),
        (["--block", "64,64"], "a block of 4096 threads"),
        (["--block", "0"], "impossible launch"),
        (["--grid", "1x2"], "one to three integers"),
        (["--timeout", "nan"], "a number above 0"),
        (["--shard", "3/2"], "I from 1 to N"),
        (["--arch", "volta"], "such as sm_80"),
        (["--fail-on", "races"], "expected none, or some of"),
        (["--baseline", "gone.json"], "cannot read the baseline gone.json"),
        (["--output", "gone/report.json"], "there is no folder gone"),
        (["--output", "two.cu"], "named like a source file"),
        (["--blok", "1"], "--blok"),
    ],
)
def test_bad_usage_names_its_cause_in_one_json_object(check, arguments, cause):
    done = check("two.cu", *arguments, "--format", "json")
    assert done.code == 2
    assert cause in done.json["errors"][0]["message"]
    assert cause in done.err
    assert done.json["kernels"] == []


def test_contradictory_assumptions_lose_no_other_result(check):
    done = check("two.cu", *ONE_BLOCK, "--assume", "stride > 4", "--assume", "stride < 2", "--format", "json")
    assert (done.code, done.verdicts) == (2, {"plain": "race-free"})
    assert "contradict" in done.json["errors"][0]["message"]


def test_bad_files_lose_no_other_result(check, tmp_path):
    (tmp_path / "broken.cu").write_text("__global__ void k(int *a) { a[0] = 1 }\n")
    (tmp_path / "binary.cu").write_bytes(bytes(range(256)) * 8)
    done = check("broken.cu", "gone.cu", "binary.cu", "scale.cu", "--format", "json")
    assert (done.code, done.verdicts["scale"]) == (2, "race-free")
    assert {error["file"] for error in done.json["errors"]} == {"broken.cu", "gone.cu", "binary.cu"}
    assert "expected ';'" in done.err
    assert all(line.isprintable() for line in done.err.split("\n"))


def test_no_kernel_is_an_error_unless_allowed(check, tmp_path):
    (tmp_path / "empty.cu").write_text("")
    (tmp_path / "nothing").mkdir()
    for path in ("empty.cu", "nothing"):
        done = check(path)
        assert (done.code, "no kernel to check" in done.err) == (2, True)
    assert check("empty.cu", "--allow-empty").code == 0


def test_shards_share_out_the_files(check):
    shards = [check("scale.cu", "sweep.cu", "--shard", f"{number}/3", "--format", "json") for number in (1, 2, 3)]
    assert [(done.code, list(done.verdicts)) for done in shards] == [(0, ["scale"]), (1, ["sweep"]), (0, [])]


def test_a_shard_only_notes_an_option_that_fits_none_of_its_kernels(check):
    done = check("scale.cu", "sweep.cu", "--shard", "1/2", "--arg", "rounds=2", "--format", "json")
    assert (done.code, "no argument rounds" in done.json["notes"][0]["message"]) == (0, True)


def test_a_baseline_gates_only_new_findings(check, tmp_path):
    assert check("sweep.cu", "--write-baseline", "known.json").code == 0
    assert json.loads((tmp_path / "known.json").read_text())["version"] == 1
    moved = "\n\n" + (tmp_path / "sweep.cu").read_text()
    (tmp_path / "sweep.cu").write_text(moved)
    (tmp_path / "elsewhere").mkdir()
    assert raceproof("check", "../sweep.cu", "--baseline", "../known.json", cwd=tmp_path / "elsewhere").code == 0
    (tmp_path / "sweep.cu").write_text(moved.replace("out[threadIdx.x] = sum", "out[0] = threadIdx.x"))
    assert check("sweep.cu", "--baseline", "known.json").code == 1


@pytest.mark.parametrize("option", ["--baseline", "--write-baseline"])
def test_a_report_does_not_replace_the_baseline(tmp_path, option):
    baseline = tmp_path / "known.json"
    baseline.write_text("kept")
    done = raceproof("check", tmp_path, option, baseline, "-o", baseline)
    assert (done.code, baseline.read_text()) == (2, "kept")
    assert "would replace the baseline" in done.err


def test_a_failed_check_does_not_replace_the_baseline(check, tmp_path):
    (tmp_path / "known.json").write_text("as it was")
    assert check("gone.cu", "--write-baseline", "known.json").code == 2
    assert (tmp_path / "known.json").read_text() == "as it was"


def test_html_has_a_picture_from_the_replay(check, tmp_path):
    assert check("sweep.cu", "--format", "html", "--output", "report.html", "--fail-on", "none").code == 0
    page = (tmp_path / "report.html").read_text()
    assert page.count('<rect class="conflict"') == 2
    assert page.count('<g class="cell') > 32


def test_a_saved_witness_tries_a_fix(check, tmp_path):
    assert check("sweep.cu", "--save-witness", "kept").code == 1
    assert "int main(" in (tmp_path / "kept" / "sweep-sweep-1.cu").read_text()
    assert raceproof("replay", "kept/sweep-sweep-1.json", cwd=tmp_path).code == 1
    fixed = (tmp_path / "sweep.cu").read_text().replace("tile[k];", "tile[k]; __syncthreads();")
    (tmp_path / "fixed.cu").write_text(fixed)
    done = raceproof("replay", "kept/sweep-sweep-1.json", "fixed.cu", cwd=tmp_path)
    assert (done.code, "no longer shows" in done.out) == (3, True)


def test_run_saves_its_arrays(check, tmp_path):
    np.save(tmp_path / "in.npy", np.arange(100, dtype=np.float32))
    arguments = ["--arg", "data=in.npy", "--arg", "n=100", "--arg", "factor=0.5f", "--save", "out", "--format", "json"]
    done = raceproof("run", "scale.cu", *ONE_BLOCK, *arguments, cwd=tmp_path)
    assert (done.code, done.verdicts) == (3, {"scale": "unknown"})
    assert np.array_equal(np.load(tmp_path / "out" / "data.npy"), np.arange(100) / 2)


def test_amplify_proves_one_launch():
    done = raceproof("amplify", EXAMPLES / "scale.cu", *ONE_BLOCK, "--arg", "n=100", "--format", "json")
    (kernel,) = done.json["kernels"]
    assert (done.code, kernel["method"], kernel["amplification"]["invariant"]) == (0, "amplification", True)


def test_an_amplified_proof_lists_what_it_rests_on(tmp_path):
    (tmp_path / "k.cu").write_text(TWO + "void f(int *a, int n) { strided<<<1, 32>>>(a, n); }\n")
    done = raceproof("amplify", tmp_path / "k.cu", "--kernel", "strided", "--assume", "stride == 2", "--format", "json")
    (kernel,) = done.json["kernels"]
    assert {"stride == 2", "the launches read from the source are the only ones"} <= set(kernel["assumptions"])


def test_amplify_quotes_the_lines_by_which_an_input_reaches_an_address():
    done = raceproof("amplify", EXAMPLES / "scatter.cu", *ONE_BLOCK, "--assume", "distinct(target)")
    assert "scatter.cu:4" in done.out
    assert "out[target[i]] = in[i];" in done.out


def test_classify_gives_classes_and_totals():
    paths = [EXAMPLES / name for name in ("scale.cu", "scatter.cu")]
    whole = raceproof("classify", *paths, "--format", "json").json
    assert [(kernel["name"], kernel["class"]) for kernel in whole["kernels"]] == [
        ("scale", "CIDI"),
        ("scatter", "CIDD"),
    ]
    assert whole["totals"] == {"CIDI": 1, "CDDI": 0, "CIDD": 1, "CDDD": 0, "unknown": 0}
    assert "CIDI           1   50.0%" in raceproof("classify", *paths).out


def test_protocol_speaks_in_source_names():
    done = raceproof("protocol", EXAMPLES / "sweep.cu")
    assert done.code == 0
    assert all(name in done.out for name in ("sweep.cu:2: sweep", "tile", "threadIdx.x", "rounds"))
