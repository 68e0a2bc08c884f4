"""The launches that are read cover those that Python makes, and only such a one can confirm a finding."""

import itertools
import re
from pathlib import Path

import pytest

from python_kernels import PythonSource
from raceproof.core.expression import evaluate, show
from raceproof.ir.launch import Launch

pytest.importorskip("triton")

PREAMBLE = """
import abc, collections, contextlib, copy, dataclasses, enum, functools, heapq, itertools, operator, os, sys
import types, typing
import library, numpy as np, torch.nn.functional as F
from torch import nn
"""
HELPERS = {
    "go": """
@triton.jit
def stamp(out, step):
    tl.store(out + tl.program_id(0) * step + tl.arange(0, 32), tl.program_id(0))
def go(step):
    stamp[(2,)](torch.empty(4096), step)
""",
    "move": """
@triton.jit
def shift(src, dst):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(dst + i, tl.load(src + i + 1))
def move(a, b):
    shift[(2,)](a, b)
""",
    "spread": """
@triton.jit
def scatter(slots, out):
    tl.store(out + tl.load(slots + tl.program_id(0)), tl.program_id(0))
def spread(slots):
    scatter[(8,)](slots, torch.empty(4096))
""",
}
CASES = re.findall(r"#### (.*)\n([^#]*)", Path(__file__).with_name("misread_wrappers.txt").read_text())


def cases(*kinds):
    chosen = [(head, code) for head, code in CASES if head.split()[0] in kinds]
    return pytest.mark.parametrize(("head", "code"), chosen, ids=[" ".join(code.split()) for _, code in chosen])


def read(folder, helper, code):
    """The launches, and whether some are `unknown`."""
    text = HELPERS[helper] if re.search(rf"\b{helper}\b", code) else HELPERS[helper].partition(f"def {helper}")[0]
    source = PythonSource(folder, PREAMBLE + text + code)
    return [each.compiled.started for each in source.selected()], bool(source.prepared.unchecked)


def allows(launch, step):
    if "step" in launch.arguments:
        return launch.arguments["step"] == step
    ranges = [range(max(low, -40), min(high, 99) + 1) for low, high in launch.host_variables.values()]
    for values in itertools.product(*ranges):
        known = dict(zip(launch.host_variables, values, strict=True), step=step)
        if all(evaluate(each, known.__getitem__, None) for each in launch.assumptions):
            return True
    return False


@cases("steps")
def test_the_steps_are_those_that_python_passes(tmp_path, head, code):
    steps, (started, is_unknown) = set(map(int, head.split()[1:])), read(tmp_path, "go", code)
    launches = [each.launch for each in started]
    assert is_unknown or all(any(allows(each, step) for each in launches) for step in steps - {1})  # 1 is compiled in
    assert min(steps) < 32 or not any(allows(each, 16) for each in launches if not each.doubt)


@cases("shares", "apart")
def test_tensors_overlap_as_they_do_in_torch(tmp_path, head, code):
    started, is_unknown = read(tmp_path, "move", code)
    assert (is_unknown or any(each.launch.aliases or each.displacements for each in started)) == (head == "shares")


@cases("repeats")
def test_slots_that_may_repeat_are_not_taken_to_be_distinct(tmp_path, head, code):
    started, _ = read(tmp_path, "spread", code)
    assert any(all("distinct" not in show(fact) for fact in each.launch.assumptions) for each in started)


@pytest.mark.parametrize(
    ("code", "assumption"),
    [
        ("def run(x):\n library.resize(x); go(32)", "leaves the shape and the storage"),
        ("try: from triton.tools import extra\nexcept ImportError: extra = 0\ngo(32 if extra else 64)", "import from"),
        ("def run(n):\n with library.quiet(): assert n >= 32\n go(n)", "swallows no exception"),
        ("L = [32]\ndef other(): library.f(L)\ndef run(): go(L[0])", "leaves L as it is"),
        ("def keep(f): return library.wrap(f, 2)\n@keep\ndef f(): go(32)\nf()", "@keep leaves its function"),
        ("def run(x, y): go(32 if x.device == y.device else 16)", "one GPU"),
        ("go(32 if hasattr(triton, 'later') else 16)", "triton has later"),
        ("K = 32\nfrom library import *\ngo(K)", "hides no other name"),
        ("go(np.int32(32))", "NumPy's scalars"),
        ("go(list({32, 64})[0])", "a set gives its items"),
    ],
)
def test_what_is_not_modelled_is_a_listed_assumption(tmp_path, code, assumption):
    started, _ = read(tmp_path, "go", code)
    assert started
    assert all(any(assumption in premise for premise in each.launch.premises) for each in started)


@pytest.mark.parametrize(
    ("second", "is_sure"),
    [
        ("cuda.to_device(np.zeros(81), 0, True, x)", True),
        ("cp.ones((81, 2)).mean(1, None, x)", True),
        ("cp.fft.fft(x, overwrite_x=True)", False),
        ("x.reshape(9, 9).transpose()[0]", False),
    ],
)
def test_an_array_of_numbas_may_be_another(tmp_path, second, is_sure):
    pytest.importorskip("numba.cuda")
    kernel = "import cupy as cp\n@cuda.jit\ndef shift(a, b):\n b[cuda.grid(1)] = a[cuda.grid(1) + 1]\n"
    source = PythonSource(tmp_path, f"{kernel}x = cuda.device_array(81)\nshift[2, 32](x, {second})")
    started = [each.compiled.started for each in source.selected()]
    assert {not each.launch.doubt for each in started if each.launch.aliases or each.displacements} == {is_sure}


@pytest.mark.parametrize(
    ("code", "settings"),
    [
        ("import settings\nsettings.put()\ngo(settings.L[0])", "L = [32]\ndef put(): L[0] = 16"),
        ("import settings, plugin\ngo(settings.K)", "K = 32"),
        ("K = 16\nfrom settings import *\ngo(K)", "__all__ = []\nK = 32"),
        ("from settings import K\ngo(K)", "K = 16\nif __name__ == '__main__': K = 32"),
        ("from settings import K\nimport settings\nsettings.K = 32\ngo(settings.K * 0 + K)", "K = 16"),
    ],
)
def test_a_global_of_another_module_is_what_python_finds(tmp_path, code, settings):
    (tmp_path / "settings.py").write_text(settings)
    (tmp_path / "plugin.py").write_text("import settings\nsettings.K = 16")
    assert any(allows(each.launch, 16) for each in read(tmp_path, "go", code)[0])


def test_a_test_of_an_element_type_follows_the_option(tmp_path):
    code = HELPERS["go"].partition("def go")[0] + "def run(x):\n stamp[(2,)](x, 16 if x.dtype == torch.float16 else 32)"
    launches = PythonSource(tmp_path, code, launch=Launch(words={"out": "float16"})).launches()
    assert {each.arguments["step"] for each in launches} == {16}
