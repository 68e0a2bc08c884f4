"""Source that is broken, untidy or past a limit: a clear answer, and no other kernel's result is lost."""

import json
import os
import resource
import shutil
import subprocess

import pytest

from command import COMMAND, EXAMPLES, raceproof
from raceproof import check
from raceproof.frontend.llvm import program

FINE = "__global__ void fine(int *a) { a[blockIdx.x * blockDim.x + threadIdx.x] = 1; }\n"
UNDECIDED = """\
__device__ void again(int *a, int n) { if (n) { again(a, n - 1); a[0] = threadIdx.x; } }
__global__ void recursive(int *a, int n) { again(a, n); }
__global__ void irreducible(int *a, int n) { if (n & 1) goto in; top: n--; in: a[n] = threadIdx.x; if (n) goto top; }
__global__ void pointer(void (*call)(int *), int *a) { call(a); }
#define FOUR(body) for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) while (a[i]) while (a[j]) body
__global__ void nested(const int *a, int *b, int n) { FOUR(FOUR(FOUR(b[blockIdx.x * blockDim.x + threadIdx.x]++;))) }
"""


def test_what_is_not_modelled_or_too_deep_is_unknown_with_its_line(tmp_path):
    (tmp_path / "k.cu").write_text(UNDECIDED + FINE)
    done = raceproof("check", "k.cu", "--engine", "static", "--format", "json", cwd=tmp_path)
    assert {kernel["name"]: kernel["reason"] for kernel in done.json["kernels"]} == {
        "recursive": "k.cu:1: the recursive call of again is not modelled",
        "irreducible": "k.cu:3: a goto or switch jumps into the middle of a loop",
        "pointer": "k.cu:4: a call through a pointer that may name any function is not modelled",
        "nested": "k.cu:6: loops are nested more than 10 deep",
        "fine": None,
    }
    assert (done.code, done.verdicts["fine"]) == (3, "race-free")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(b"", "no kernel to check"), (b"\x7fELF\2\1\1\0{(" * 9999, "binary file"), (FINE.encode("utf-16"), "UTF-16")],
    ids=["empty", "binary", "utf-16"],
)
def test_a_file_that_is_no_source(tmp_path, contents, cause):
    (tmp_path / "k.cu").write_bytes(contents)
    done = raceproof("check", "k.cu", cwd=tmp_path)
    assert (done.code, done.err.count("\n")) == (2, 1)
    assert cause in done.err


def test_endless_instantiation_gets_a_short_error(tmp_path):
    endless = "template <int N> __device__ void f() { f<N + 1>(); }\n__global__ void k() { f<0>(); }\n"
    (tmp_path / "k.cu").write_text(FINE + endless)
    done = raceproof("check", "k.cu", "--format", "json", cwd=tmp_path)
    assert done.verdicts == {"fine": "race-free", "k": "unknown"}
    assert "exceeded maximum depth" in done.err
    assert done.err.count("\n") < 70


def test_a_huge_kernel_is_refused_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "MAX_STATEMENTS", 200)
    (tmp_path / "k.cu").write_text(FINE + "__global__ void huge(int *a) {" + "a[0]++;" * 100 + "}")
    fine, huge = check(tmp_path / "k.cu").kernels
    assert (fine.verdict, huge.verdict) == ("race-free", "unknown")
    assert huge.reason.endswith("k.cu:2: one function has more than 200 instructions")


def test_untidy_files_give_the_same_verdicts_and_lines(tmp_path):
    clean = (EXAMPLES / "sweep.cu").read_bytes()
    files = {
        "clean.cu": clean,
        "crlf and bom.cu": b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n"),
        "-é 'latin' \"1\" $x:1.cu": clean.replace(b";\n", b"; // caf\xe9\n").replace(b"    ", b"\t"),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    seen = {
        os.path.basename(kernel["file"]): (kernel["verdict"], sorted(access["line"] for access in finding["accesses"]))
        for kernel in raceproof("check", ".", "--format", "json", cwd=tmp_path).json["kernels"]
        for finding in kernel["findings"]
    }
    assert seen == dict.fromkeys(files, ("race", [6, 8]))


def test_python_with_a_latin_1_comment_is_read(tmp_path):
    (tmp_path / "k.py").write_bytes(b"# caf\xe9\nimport cupy\ncupy.RawKernel(%a, 'fine')\n" % FINE)
    assert check(tmp_path / "k.py").verdict == "race-free"


def test_a_report_does_not_replace_a_source():
    assert "named like a source file" in raceproof("check", "k.cu", "-o", "tour.IPYNB").err


def test_neither_a_projects_code_nor_its_build_is_run(tmp_path):
    host = '#include <stdio.h>\nstatic FILE *early = fopen("ran", "w");\nint main() { fine<<<1, 32>>>(0); }\n'
    (tmp_path / "k.cu").write_text(FINE + host)
    (tmp_path / "setup.py").write_text('open("ran", "w")\nfrom torch.utils.cpp_extension import load_inline\n')
    (tmp_path / "Makefile").write_text("X := $(shell touch ran)\n")
    (tmp_path / "nvcc").write_text("#!/bin/sh\ntouch ran\n")
    (tmp_path / "nvcc").chmod(0o755)
    command = "./nvcc -ccbin ./nvcc -DA=$(touch${IFS}ran) -Xclang -load -Xclang ./nvcc -c k.cu; touch ran"
    entry = {"directory": str(tmp_path), "file": "k.cu", "command": command}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    done = raceproof("check", ".", "-p", ".", "--format", "json", cwd=tmp_path)
    assert done.verdicts == {"fine": "race-free"}
    assert not (tmp_path / "ran").exists()


def test_no_room_for_temporary_files_is_an_error(tmp_path):
    shutil.copy(EXAMPLES / "sweep.cu", tmp_path)
    done = subprocess.run(
        [*COMMAND, "check", "sweep.cu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "File too large" in done.stderr or "File size limit" in done.stderr
