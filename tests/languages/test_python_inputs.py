"""Triton files as users hand them over: in folders, without the extra, and through a running program."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest

import raceproof
from python_kernels import PythonSource
from raceproof.core.errors import UndecidedError
from raceproof.project import Request, discover, languages, prepare

KERNEL = """\
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def stamp(out, step, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(0) * step + tl.arange(0, BLOCK), tl.program_id(0))
"""


def test_without_the_extra_the_file_is_named_with_the_command_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(languages, "installed_version", lambda _: None)
    (tmp_path / "model.py").write_text(KERNEL)
    (unit,) = discover([tmp_path], Request())
    assert unit.not_checked.kind == "Triton" and "pip install 'raceproof[triton]'" in unit.not_checked.reason


@pytest.mark.parametrize(
    ("imports", "decorator"),
    [
        ("import triton as tr", "tr.jit"),
        ("from triton import (\n    cdiv,\n    jit,\n)", "jit"),
        ("from triton.runtime.jit import jit", "jit"),
        ("from numba import cuda as nb_cuda", "nb_cuda.jit"),
        ("import numba.cuda as nc", "nc.jit"),
        ("from numba.cuda import jit as on_gpu", "on_gpu"),
    ],
)
def test_a_kernel_is_found_however_its_decorator_is_imported(tmp_path, imports, decorator):
    (tmp_path / "model.py").write_text(f"{imports}\n@{decorator}\ndef stamp(out):\n    pass\n")
    (unit,) = discover([tmp_path], Request())
    assert unit.not_checked or prepare(unit, Request()).names == ("stamp",)


def test_another_release_of_triton_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(languages, "installed_version", lambda _: "2.1.0")
    (tmp_path / "model.py").write_text(KERNEL)
    prepared = prepare(discover([tmp_path], Request())[0], Request())
    (result,) = prepared.unchecked
    assert not prepared.kernels and result.verdict == "unknown" and "2.1.0 is installed" in result.reason


def test_the_file_is_never_run_and_may_be_saved_in_any_way(tmp_path):
    pytest.importorskip("triton")
    path, mark = tmp_path / "my módel.py", tmp_path / "ran"
    text = f"# caf\xe9\nopen({str(mark)!r}, 'w')\n{KERNEL}"
    text = text.replace("@triton.autotune", "# raceproof: --arg out=int16\n@triton.autotune")
    path.write_bytes(f"{text}\ndef run(x):\n    stamp[(2,)](x, 32)\n".replace("\n", "\r\n").encode("utf-8-sig"))
    report = raceproof.check(path, jobs=1, checks="races", timeout=120)
    assert {each.name: each.verdict for each in report.kernels} == {
        "stamp<BLOCK=32>": "race-free",
        "stamp<BLOCK=64>": "race",
    }
    text = raceproof.render(report)
    assert "two writes of out[" in text and "program 1 writes" in text and "tl.atomic_add" in text
    assert not mark.exists()


def test_launches_are_captured_from_a_running_program(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    from raceproof.capture import capture_triton

    (tmp_path / "stamping.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    with capture_triton() as captured:
        __import__("stamping").stamp[lambda meta: (2,)](np.zeros(96, np.int32), int("64"))
    report = captured.check(jobs=1, timeout=120)
    found = {each.name: (each.verdict, each.memory.verdict) for each in report.kernels}
    assert found == {"stamp<BLOCK=32>": ("race-free", "safe"), "stamp<BLOCK=64>": ("race-free", "fault")}
    assert all("test_python_inputs.py:" in each.launch for each in report.kernels)


def test_the_pytest_option_fails_the_test_whose_launch_races(tmp_path):
    pytest.importorskip("triton")
    tests = "".join(
        f"\ndef test_{name}():\n    stamp[(2,)](numpy.zeros(128, 'int32'), {step})\n"
        for name, step in (("apart", 64), ("overlapping", 32))
    )
    (tmp_path / "test_stamp.py").write_text(f"import numpy\n{KERNEL}{tests}")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "raceproof.pytest_plugin", "--raceproof-triton"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert "1 failed, 1 passed" in done.stdout and "::test_overlapping" in done.stdout and "two writes" in done.stdout


@pytest.mark.parametrize(
    "write",
    [
        "open({mark}, 'w')",
        "pathlib.Path({mark}).touch()",
        "triton.knobs.os.mkdir({mark})",
        "triton.runtime.cache.os.mkdir({mark})",
        "triton.runtime.jit.inspect.os.mkdir({mark})",
        "triton.compiler.compiler.Path({mark}).touch()",
        "getattr(tl.load, '__glob' + 'als__')['__builtins__']['open']({mark}, 'w')",
        "marking()",
    ],
)
def test_no_part_of_a_kernel_runs_the_users_python(tmp_path, write):
    pytest.importorskip("triton")
    mark = tmp_path / "ran"
    write = write.format(mark=repr(str(mark)))
    text = f"""
import pathlib
def marking(function=None):
    open({str(mark)!r}, "w")
    return function
SIZE = tl.constexpr({write})
@triton.jit
def helper(a: {write} = {write}):
    return 1
@marking
@triton.heuristics({{"B": lambda _: {write}}})
@triton.jit
def decorated(out, B: tl.constexpr) -> {write}:
    tl.store(out, SIZE)
@triton.jit
def defaulted(out, B: tl.constexpr = {write}):
    tl.store(out, 1)
@triton.jit
def annotated(out: {write}):
    tl.store(out, 1)
@triton.jit
def calling(out):
    tl.store(out, helper(1))
@triton.jit
def constant(out):
    B: tl.constexpr = {write}
def run(x):
    decorated[(1,)](x), defaulted[(1,)](x, 1), annotated[(1,)](x), calling[(1,)](x), constant[(1,)](x)
"""
    selected = PythonSource(tmp_path, text).selected()
    assert {"defaulted", "annotated", "calling", "constant"} <= {each.entry.symbol for each in selected}
    for each in selected:
        with contextlib.suppress(UndecidedError):
            each.compiled.load()
    assert not mark.exists()


def test_no_part_of_a_numba_kernel_runs_the_users_python(tmp_path):
    pytest.importorskip("numba")
    write = f"np.save({str(tmp_path / 'ran')!r}, 1)"
    text = f"""
def marking(function):
    {write}
    return function
@marking
@cuda.jit
def kernel(out: {write}, n={write}):
    out[0] = cuda.shared.array({write}, float32)[0]
kernel[1, 1](np.zeros(1), 1)
"""
    (selected,) = PythonSource(tmp_path, text).selected()
    with pytest.raises(UndecidedError):
        selected.compiled.load()
    assert not list(tmp_path.glob("ran*"))


def test_an_interpreted_launch_has_its_results_and_is_still_checked(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("triton")
    from raceproof.capture import capture_triton

    total = "@triton.jit\ndef total(x, out):\n    v = tl.load(x + tl.arange(0, 8))\n"
    total += "    tl.store(out, v.sum() + tl.max(v))\n"
    (tmp_path / "summing.py").write_text(f"{KERNEL}{total}")
    monkeypatch.syspath_prepend(tmp_path)
    with capture_triton(interpret=True) as captured:
        __import__("summing").total[(1,)](torch.ones(8), out := torch.zeros(1))
    assert out.item() == 9 and captured.check(jobs=1, timeout=120).verdict == "race-free"
