import os
import pickle
import time
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from raceproof.checker import verdict
from raceproof.core.cache_folder import cache_folder
from raceproof.frontend import CompileOptions
from raceproof.launch import Launch
from raceproof.pipeline import cache, check_paths
from raceproof.project import Request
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

    def checked(self, request=REQUEST):
        time.sleep(0.02)  # file times tick slowly
        self.write("asked", "")
        self.report = check_paths(["a.cu", "b.cu"], request)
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
