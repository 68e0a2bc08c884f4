"""The order of the work, stopping and resuming, and verdicts that outlive an edit or serve several instances."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from raceproof.checker import verdict
from raceproof.core import progress
from raceproof.core.cache_folder import cache_folder
from raceproof.pipeline import ExecutionOptions, check_paths, tasks
from raceproof.project import Request

STATIC = Request(rules={"engine": "static"})
TEMPLATE = """template <int N, int Unused> __global__ void NAME(int *a) { a[threadIdx.x * N] = 1; }
template __global__ void NAME<1, 0>(int *);
template __global__ void NAME<2, 0>(int *);
template __global__ void NAME<2, 1>(int *);
"""
RACY = """__device__ void put(int *a, int i) { a[i] = threadIdx.x; }
__global__ void racy(int *a, unsigned n) {
  for (unsigned i = 1; i != n; i *= 3) a[0] = 0;
  put(a, 1);
}
"""


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Checks some files, and gives the report with the kernels that the engine was asked about."""
    shared, engine = cache_folder() / "preludes", verdict.check_kernel
    shared.mkdir(parents=True, exist_ok=True)
    (tmp_path / ".cache").mkdir()
    (tmp_path / ".cache" / "preludes").symlink_to(shared)
    monkeypatch.setenv("RACEPROOF_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.delenv("RACEPROOF_NO_CACHE")
    monkeypatch.chdir(tmp_path)

    def logging_engine(kernel, launch, rules):
        with open("asked", "a") as asked:
            print(kernel.name, file=asked)
        return engine(kernel, launch, rules)

    def check(files, **execution):
        for name, text in {**files, "asked": ""}.items():
            Path(name).write_text(text)
        report = check_paths(list(files), STATIC, ExecutionOptions(jobs=1, **execution))
        return [replace(each, seconds=0) for each in report.kernels], Path("asked").read_text().splitlines()

    monkeypatch.setattr(verdict, "check_kernel", logging_engine)
    return check


def test_every_function_comes_before_any_second_instance_and_equal_code_is_checked_once(checked):
    announced = []
    kernels, asked = checked(
        {f"{name}.cu": TEMPLATE.replace("NAME", name) for name in "ab"}, on_result=announced.append
    )
    assert asked == ["a<1, 0>", "b<1, 0>", "a<2, 0>", "b<2, 0>"]
    assert [each.name for each in kernels] == [f"{name}<{n}>" for name in "ab" for n in ("1, 0", "2, 0", "2, 1")]
    assert sorted(each.name for each in announced) == [each.name for each in kernels]


def test_a_headers_function_has_one_first_turn_however_many_files_instantiate_it(checked):
    Path("k.h").write_text(TEMPLATE.splitlines()[0].replace("NAME", "k"))
    files = {f"{n}.cu": f'#include "k.h"\ntemplate __global__ void k<{n}, 0>(int *);' for n in (1, 2)}
    assert checked(files | {"last.cu": "__global__ void last() {}"})[1] == ["k<1, 0>", "last", "k<2, 0>"]


def test_files_that_only_instantiate_wait_for_those_with_kernels(checked):
    for name in ("first", "second"):
        Path(f"{name}.h").write_text(TEMPLATE.splitlines()[0].replace("NAME", name))
    files = {f"{n}.cu": f'#include "{n}.h"\ntemplate __global__ void {n}<1, 0>(int *);' for n in ("first", "second")}
    assert checked(files | {"third.cu": "__global__ void third() {}"})[1] == ["first<1, 0>", "third", "second<1, 0>"]


def test_an_edit_rechecks_only_the_kernel_that_it_changed(checked, monkeypatch):
    checked({"a.cu": "__global__ void edited(int *a) { a[0] = 1; }\n" + RACY})
    after = {"a.cu": "\n\n__global__ void edited(int *a) {\n a[0] = threadIdx.x; }\n" + RACY}
    kernels, asked = checked(after)
    assert (asked, [each.verdict for each in kernels]) == (["edited"], ["race", "possible-race"])
    monkeypatch.setenv("RACEPROOF_NO_CACHE", "1")
    assert checked(after) == (kernels, ["edited", "racy"])


def test_renaming_a_helper_changes_no_word_of_a_kept_result(checked):
    source = (
        RACY.splitlines()[0] + "\n__device__ void race(int *a) { put(a, 1); }\n__global__ void k(int *a) { race(a); }"
    )
    checked({"a.cu": source})
    assert [each.verdict for each in checked({"a.cu": source.replace("race", "fill")})[0]] == ["race"]


def test_a_stopped_check_resumes_at_the_launch_where_it_stopped(checked, monkeypatch):
    monkeypatch.setattr(tasks, "_TURN_SECONDS", 0)
    launches = "".join(f"void f{n}(int *a) {{ k<<<1, {n}>>>(a); }}\n" for n in (1, 2, 3))
    files, announced = {"a.cu": "__global__ void k(int *a) { a[0] = threadIdx.x; }\n" + launches}, []
    kernels, _ = checked(files, on_result=announced.append, is_interrupted=lambda: len(announced) == 2)
    assert [(each.launch, each.verdict) for each in kernels] == [
        ("a.cu:2", "race-free"),
        ("a.cu:3", "race"),
        ("a.cu:4", "unknown"),
    ]
    kernels, asked = checked(files)
    assert (asked, [each.verdict for each in kernels]) == (["k"], ["race-free", "race", "race"])


def test_a_launch_that_takes_its_extra_time_loses_no_answer(checked, monkeypatch):
    engine = verdict.check_kernel

    def slow_engine(kernel, launch, rules):
        progress.allow(60)  # as the memory check does
        time.sleep(0.5)
        return engine(kernel, launch, rules)

    monkeypatch.setattr(verdict, "check_kernel", slow_engine)
    monkeypatch.setattr(tasks, "time_allowed", lambda seconds: 0.1 if seconds == 20 else 20)
    launches = "void f(int *a) { k<<<1, 1>>>(a); k<<<1, 2>>>(a); }"
    Path("a.cu").write_text("__global__ void k(int *a) { a[0] = threadIdx.x; }\n" + launches)
    assert [each.verdict for each in check_paths(["a.cu"], STATIC).kernels] == ["race-free", "race"]
