import builtins
import io
import os
import pickle
import time
import traceback
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from raceproof.checker import verdict
from raceproof.core.cache_folder import cache_folder
from raceproof.frontend import CompileOptions
from raceproof.frontend.cuda import clang
from raceproof.frontend.cuda.precompiled import precompiled_prelude
from raceproof.ir.launch import Launch
from raceproof.pipeline import cache, check_paths
from raceproof.pipeline.kernel_cache import KernelCache
from raceproof.project import Request, discover, prepare
from raceproof.results import KernelResult

REQUEST = Request(CompileOptions(include_dirs=("early", "late")))


class Project:
    """Its engine keeps a list of the kernels that it was asked about."""

    def __init__(self):
        self.write("late/step.h", "#define STEP 1\n")
        self.write("a.cu", '#include "step.h"\n__global__ void a(int *p) { p[STEP] = 1; }\n')
        self.write("b.cu", "__global__ void b(int *p) { p[0] = 1; }\n")

    def write(self, name, text):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)

    def checked(self, request=REQUEST, paths=("a.cu", "b.cu")):
        time.sleep(0.02)  # file times tick slowly
        self.write("asked", "")
        self.report = check_paths(paths, request)
        return sorted(Path("asked").read_text().split())


def engine(kernel, launch, rules):
    with open("asked", "a") as asked:
        print(kernel.name, file=asked)
    if kernel.name == "crashes":
        raise KeyError
    if kernel.name == "edits":
        Path("b.cu").write_text("__global__ void b(int *p) { p[1] = 1; }\n")
    if kernel.name == "interrupted":
        return KernelResult(kernel.name, kernel.location, "race", interrupted=True)
    reason = "b.cu:1: timeout" if kernel.name == "slow" else None
    return KernelResult(kernel.name, kernel.location, "unknown" if reason else "race-free", reason=reason)


@pytest.fixture
def project(tmp_path, monkeypatch):
    shared = cache_folder() / "preludes"
    shared.mkdir(parents=True, exist_ok=True)
    (tmp_path / ".cache").mkdir()
    (tmp_path / ".cache" / "preludes").symlink_to(shared)
    monkeypatch.setenv("RACEPROOF_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.delenv("RACEPROOF_NO_CACHE")
    monkeypatch.setattr(verdict, "check_kernel", engine)
    # These tests are about whole files, so they do without the cache of single kernels.
    monkeypatch.setattr(KernelCache, "result", lambda self, subject, check: check())
    monkeypatch.chdir(tmp_path)
    made = Project()
    assert made.checked() == ["a", "b"]
    return made


def test_an_unchanged_project_is_not_checked_again(project, monkeypatch):
    first = project.report
    os.utime("a.cu")
    assert (project.checked(), project.report) == ([], first)
    monkeypatch.setenv("RACEPROOF_NO_CACHE", "1")
    assert project.checked() == ["a", "b"]


@pytest.mark.parametrize("header", ["late/step.h", "early/step.h", "step.h"])
def test_a_header_that_changes_or_appears_invalidates_what_includes_it(project, header):
    project.write(header, "#define STEP 2\n")
    assert project.checked() == ["a"]


@pytest.mark.parametrize(
    ("asking", "header"),
    [('#include "absent.h"\n', "far/away/absent.h"), ("#if __has_include(<absent.h>)\n#endif\n", "late/absent.h")],
)
def test_a_missing_header_that_appears_invalidates(project, asking, header):
    project.write("b.cu", asking + Path("b.cu").read_text())
    assert (project.checked(), project.checked()) == (["b"], [])
    Path(header).parent.mkdir(parents=True, exist_ok=True)
    project.write(header, "")
    assert project.checked() == ["b"]


CALLED = {
    "app/wrapper.cu": "__global__ void k(int *p, int n) { p[n] = 1; }\nvoid wrap(int n) { k<<<1, 1>>>(0, n); }\n",
    "app/main.cu": '#include "sizes.h"\nvoid wrap(int);\nvoid pass(int n) { wrap(n); }\nint main() { pass(SIZE); }\n',
    "lib/sizes.h": "#define SIZE 4\n",
    "raceproof.toml": "",
}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("app/new.cpp", "void pass(int);\nvoid more() { pass(9); }\n"),
        ("lib/sizes.h", "#define SIZE 9\n"),
        ("app/sizes.h", "#define SIZE 9\n"),
    ],
    ids=["a caller of the caller", "the caller's header", "a nearer header"],
)
def test_what_the_callers_in_other_files_depend_on_invalidates(project, file, text):
    for name, contents in CALLED.items():
        project.write(name, contents)
    assert (project.checked(paths=["app"]), project.checked(paths=["app"])) == (["k"], [])
    project.write("app/notes.txt", "")
    assert project.checked(paths=["app"]) == []
    project.write(file, text)
    assert "k" in project.checked(paths=["app"])


def test_headers_of_libraries_and_of_the_host_side_invalidate(project, monkeypatch):
    source = """#include <system.h>\n#include <nvspecial.h>\n#define NAME "host.h"
    #ifndef __CUDA_ARCH__\n#include NAME\n#endif
    __global__ void b() {}\nvoid run() { b<<<1, 1>>>(); }"""
    for name, text in {"b.cu": source, "system/system.h": "", "host.h": ""}.items():
        project.write(name, text)
    monkeypatch.setenv("CUDA_HOME", ".toolkit")
    Path(".toolkit").mkdir()
    request = Request(CompileOptions(library_dirs=("system",)))
    assert (project.checked(request, ["b.cu"]), project.checked(request, ["b.cu"])) == (["b"], [])
    for name in ("system/system.h", "host.h", ".toolkit/include/nvspecial.h"):
        project.write(name, "// changed")
        assert project.checked(request, ["b.cu"]) == ["b"], name


def test_nothing_is_kept_after_clang_was_cut_short(project, monkeypatch):
    os.mkfifo("endless.h")
    source = '#define NAME "endless.h"\n#ifndef __CUDA_ARCH__\n#include NAME\n#endif\n'
    project.write("b.cu", source + "__global__ void b() {}\nvoid run() { b<<<1, 1>>>(); }")
    precompiled_prelude(CompileOptions(host=True))
    monkeypatch.setattr(clang, "MAX_SECONDS", 2)
    assert (project.checked(), project.checked()) == (["b"], ["b"])


def test_each_look_at_the_project_is_observed(project, monkeypatch):
    """Fails for code that reads or probes the project's files past `core.observations`."""
    for name, contents in CALLED.items():
        project.write(name, contents)
    unit = next(each for each in discover(["app"], Request()) if "wrapper" in str(each.source.path))
    touched, root = set(), os.getcwd()

    def watched(function):
        def call(path, *rest, **named):
            frames = traceback.walk_stack(None)
            if not isinstance(path, int) and not any(frame.f_code.co_name == "ask_once" for frame, _ in frames):
                touched.add(os.path.abspath(path))
            return function(path, *rest, **named)

        return call

    with monkeypatch.context() as patch:
        for module, name in ((os, "stat"), (os, "listdir"), (os, "scandir"), (io, "open"), (builtins, "open")):
            patch.setattr(module, name, watched(getattr(module, name)))
        found = prepare(unit, Request())
    hashed = {os.path.abspath(given[0]) for name, given in found.observations if name.endswith(".digest")}
    assert os.path.abspath("app/main.cu") in touched
    assert {path for path in touched if path.startswith(root) and "/.cache" not in path} <= hashed


def test_options_settings_and_code_are_part_of_the_key(project, monkeypatch):
    assert project.checked(replace(REQUEST, rules={"scope": "block"})) == ["a", "b"]
    project.write("raceproof.toml", 'scope = "block"\n')
    assert project.checked() == ["a", "b"]
    monkeypatch.setattr(cache, "code_digest", lambda: "another release")
    assert project.checked() == ["a", "b"]


@pytest.mark.parametrize("in_file", [True, False])
def test_the_contents_of_arrays_are_part_of_the_key(project, in_file):
    def checked_with(last):
        array = np.append(np.zeros(5000, np.int32), np.int32(last))
        np.save("p.npy", array)
        return project.checked(replace(REQUEST, launch=Launch(arrays={"p": Path("p.npy") if in_file else array})))

    assert [checked_with(last) for last in (1, 1, 2)] == [["a", "b"], [], ["a", "b"]]


def test_only_timeouts_and_faults_are_tried_again(project):
    project.write("b.cu", "".join(f"__global__ void {name}() {{}}\n" for name in ("slow", "fine", "crashes")))
    assert (project.checked(), project.checked()) == (["crashes", "fine", "slow"], ["crashes", "slow"])
    assert [kernel.name for kernel in project.report.kernels] == ["a", "slow", "fine", "crashes"]


def test_a_result_that_the_machine_cut_short_is_tried_again(project):
    project.write("b.cu", "__global__ void interrupted() {}\n")
    assert [project.checked(), project.checked()] == [["interrupted"]] * 2


def test_a_file_edited_during_the_check_is_checked_again(project):
    project.write("b.cu", "__global__ void edits() {}\n")
    assert (project.checked(), project.checked()) == (["edits"], ["b"])


def foreign(content):
    content = pickle.dumps(Path("not a result"))
    return sha256(content).digest() + content


@pytest.mark.parametrize("damage", [lambda old: old[:50], lambda old: old.replace(b"race-free", b"race-frei"), foreign])
def test_a_damaged_entry_is_a_miss(project, damage):
    for entry in Path(".cache/results").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert (project.checked(), project.checked()) == (["a", "b"], [])
