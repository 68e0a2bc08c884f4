"""Every file that may hold a kernel is checked or named, and one file gets the launches that its project gives it."""

import os
import shutil
import subprocess

import pytest

from command import raceproof
from projects import checks, notebook, write
from raceproof.project import Request, discover, prepare

FINE = "__global__ void fine() {}\n"
RACY = "__global__ void mark(int *last) { *last = threadIdx.x; }\n"


def found(*paths):
    """The names of the files that would be checked, and the kinds of those that are only named."""
    units = discover(paths, Request())
    named = {os.path.basename(unit.not_checked.file): unit.not_checked.kind for unit in units if unit.not_checked}
    return sorted(os.path.basename(unit.source.path) for unit in units if not unit.not_checked), named


def test_what_can_be_checked_is_and_the_rest_is_named(tmp_path):
    files = {
        "BAD.CU": RACY,
        "detail.ipp": RACY,
        "tour.ipynb": notebook(f"%%cuda\n{RACY}"),
        "prose.ipynb": notebook(("markdown", RACY)),
        "amd.hip": RACY,
        "host_only.hip": "int main() {}",
        "blur.cl": "__kernel void blur(__global int *x) {}",
        "wide.cuh": RACY.encode("utf-16"),
        "resource.h": "#define ID 1".encode("utf-16"),
        "gemm.cu.in": RACY,
        "main.rs": f'const SOURCE: &str = "{RACY}";',
        "config.h.in": "#cmakedefine X",
        ".drafts/old.cu": RACY,
        "broken.ipynb": '{"cells": [{"source": "__global__',
        "../elsewhere/linked.cu": RACY,
    }
    folder = write(tmp_path / "project", files).parent
    (folder / "more").symlink_to(tmp_path / "elsewhere")
    (folder / "again").symlink_to(tmp_path / "elsewhere")
    (folder / "self").symlink_to(folder)
    (folder / "up").symlink_to(tmp_path)
    checked, named = found(folder)
    assert checked == ["BAD.CU", "detail.ipp", "linked.cu", "tour.ipynb"]
    assert named == {
        "amd.hip": "HIP",
        "blur.cl": "OpenCL",
        "wide.cuh": "unreadable",
        "gemm.cu.in": "template",
        "main.rs": "other language",
        "old.cu": "in a hidden folder",
        "broken.ipynb": "unreadable",
        "up": "folder",
    }


def test_the_summary_and_json_name_them_and_the_exit_code_stays(tmp_path):
    write(tmp_path, {"FINE.CU": FINE, "a.hip": RACY, "b.cl": "kernel void b() {}"})
    done = raceproof("check", ".", "--checks", "races", cwd=tmp_path)
    assert (done.code, done.out) == (0, "1 kernel: 1 race-free; not checked: 1 HIP, 1 OpenCL\n")
    listed = raceproof("check", ".", "--format", "json", cwd=tmp_path).json["not_checked"]
    assert [(each["file"], each["kind"]) for each in listed] == [("a.hip", "HIP"), ("b.cl", "OpenCL")]


def test_a_named_hip_file_is_checked_and_says_what_it_assumed(tmp_path):
    path = write(tmp_path, {"a.hip": "#include <hip/hip_runtime.h>\n" + RACY})
    done = raceproof("check", path.name, "--engine", "static", cwd=tmp_path)
    assert done.code == 1
    assert "note: a.hip: checked as CUDA, assuming 32 lanes a warp" in done.out


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_what_git_ignores_is_only_named_unless_it_is_given(tmp_path):
    files = {"a.cu": FINE, ".gitignore": "build/\n*.gen.cu", "build/b.cu": RACY, "src/c.gen.cu": RACY, "d.gen.cu": RACY}
    write(tmp_path, files)
    subprocess.run("git init -q && git add -f d.gen.cu", shell=True, cwd=tmp_path, check=True)
    assert found(tmp_path) == (["a.cu", "d.gen.cu"], {"b.cu": "ignored by git", "c.gen.cu": "ignored by git"})
    assert found(tmp_path, tmp_path / "build", tmp_path / "src/c.gen.cu") == (
        ["a.cu", "b.cu", "c.gen.cu", "d.gen.cu"],
        {},
    )


def blocks(path):
    """The block sizes under which each kernel would be checked."""
    sizes = {}
    for unit in discover([path], Request()):
        for name, own in checks(prepare(unit, Request())).items():
            sizes.setdefault(name, set()).update(check.launch.block[0] for check in own)
    return sizes


def test_one_file_gets_the_launches_of_its_project(tmp_path):
    files = {
        "app/main.cu": """
            #include "../lib/header.cuh"
            void start(int *a, int threads);
            __global__ void own(int *a) {}
            int main() { int *a; cudaMalloc(&a, 4096); start(a, 96); in_header<<<1, 32>>>(a); own<<<1, 1>>>(a); }
        """,
        "lib/header.cuh": "static __global__ void in_header(int *a) { a[threadIdx.x % 32] = threadIdx.x; }",
        "lib/wrapped.cu": """
            __global__ void wrapped(int *a) { a[threadIdx.x % 96] = threadIdx.x; }
            void start(int *a, int threads) { wrapped<<<1, threads>>>(a); }
        """,
        "raceproof.toml": "",
    }
    write(tmp_path, files)
    assert blocks(tmp_path) == {"in_header": {32}, "own": {1}, "wrapped": {96}}
    assert blocks(tmp_path / "lib/wrapped.cu") == {"wrapped": {96}}
    assert blocks(tmp_path / "lib/header.cuh") == {"in_header": {32}}


def test_another_program_that_uses_the_same_name_is_no_caller(tmp_path):
    program = "__global__ void k(int *a) {}\nvoid start(int n) { k<<<1, n>>>(0); }\nint main() { start(8); }"
    write(
        tmp_path, {"a.cu": program, "b.cu": "int main() { int start = 0; }", "c.py": "start = 1", "raceproof.toml": ""}
    )
    (unit,) = discover([tmp_path / "a.cu"], Request())
    assert unit.mentions == {}
