"""Fixes inside Python strings and notebooks, and what writing a fix keeps of the file."""

import json
import os

import pytest

from command import raceproof
from projects import notebook
from raceproof.project.python_strings import embedded_sources
from raceproof.project.text.outline import Outline
from raceproof.repair.boundaries import boundaries_in
from raceproof.repair.embedding import HostFile
from raceproof.repair.patching import Insertion, line_of

KERNEL = """\
extern "C" __global__ void k(int *x) {
  __shared__ int s[64];
  s[threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = s[63 - threadIdx.x];
}
"""
FIXED = KERNEL.replace("x];\n  x[", "x];\n  __syncthreads();\n  x[")
OPTIONS = ("--block", "64", "--grid", "1", "--checks", "races")


def script(literal, before=""):
    return f"import cupy\n{before}k = cupy.RawKernel({literal}, 'k')\n"


def with_barrier(source, after):
    """The Python file with a barrier at the first boundary that follows a piece of the first string's CUDA."""
    text = embedded_sources("k.py", source)[0].text
    offset = text.index(after.encode()) + len(after)
    places = boundaries_in("k.py", Outline(text.decode("latin-1")), range(100))
    place = next(each for each in places if each.offset == offset)
    return HostFile("k.py", source).patched({text: [Insertion(place, "__syncthreads")]}), line_of(text, place)


@pytest.mark.parametrize(
    "spelled",
    [
        lambda code: script(f"r'''\n{code}'''").encode(),
        lambda code: script(f"'''{code}'''").replace("\n", "\r\n").encode(),
        lambda code: ("# coding: latin-1\n" + script(f"'''// caf\xe9\n{code}'''")).encode("latin-1"),
        lambda code: script(
            f"f'''{code.replace('{', '{{').replace('}', '}}').replace('64', '{N}')}'''", "N = 64\n"
        ).encode(),
        lambda code: script("HEAD + BODY", f"BODY = '''{code}'''\nHEAD = '#define UNUSED 1\\n'\n").encode(),
    ],
    ids=["raw", "crlf", "latin-1", "f-string", "out of order"],
)
def test_a_barrier_gets_a_line_of_its_own_in_the_string(spelled):
    patched, line = with_barrier(spelled(KERNEL), "= x[threadIdx.x];")
    assert patched == spelled(FIXED)
    assert b"= x[threadIdx.x];" in spelled(KERNEL).splitlines()[line - 1]


def test_a_string_in_plain_quotes_gets_no_line_end():
    patched, _ = with_barrier(script(repr(KERNEL)).encode(), "= x[threadIdx.x];")
    assert patched.decode() == script(repr(KERNEL.replace("x];\n  x[", "x]; __syncthreads();\n  x[")))


def test_new_braces_are_doubled_in_an_f_string():
    source = script("f'''__global__ void k(int *x) {{\n  for (;;)\n    x[0] = 1;\n}}'''").encode()
    text = embedded_sources("k.py", source)[0].text
    place = next(each for each in boundaries_in("k.py", Outline(text.decode()), [3]) if each.braces)
    patched = HostFile("k.py", source).patched({text: [Insertion(place, "__syncthreads")]}).decode()
    assert (patched.count("{{"), patched.count("}}"), patched.count("__syncthreads")) == (2, 2, 1)


def test_a_string_that_other_kernels_are_made_from_is_left_alone():
    source = script("CODE % 64", f"CODE = '''{KERNEL.replace('64', '%d')}'''\n") + "cupy.RawKernel(CODE % 128, 'k')\n"
    assert with_barrier(source.encode(), "= x[threadIdx.x];")[0] is None


def test_two_strings_of_one_file_are_mended_and_it_keeps_its_owner_and_links(tmp_path):
    def both(code):
        return script(f"'''\n{code}'''") + f"other = cupy.RawKernel('''\n{code.replace('void k', 'void j')}''', 'j')\n"

    path = tmp_path / "k.py"
    path.write_text(both(KERNEL))
    os.link(path, tmp_path / "link")
    if os.geteuid() == 0:
        os.chown(path, 1234, 4321)
    before = path.stat()
    done = raceproof("fix", "--write", "k.py", *OPTIONS, cwd=tmp_path)
    assert (done.code, (tmp_path / "link").read_text()) == (0, both(FIXED))
    assert (path.stat().st_uid, path.stat().st_gid) == (before.st_uid, before.st_gid)
    assert "add __syncthreads() after k.py:5" in done.err


def test_a_notebook_changes_in_its_cell_alone(tmp_path):
    def saved(code):
        return notebook("x = 'caf\xe9'", ("markdown", "# Reverse"), f"%%writefile k.cu\n{code}")

    path = tmp_path / "k.ipynb"
    path.write_bytes(saved(KERNEL))
    done = raceproof("fix", "--write", "k.ipynb", *OPTIONS, cwd=tmp_path)
    assert (done.code, path.read_bytes()) == (0, saved(FIXED))
    assert "add __syncthreads() after k.ipynb:cell 3:4" in done.err
    assert json.loads(path.read_bytes())["cells"][2]["source"][4] == "  __syncthreads();\n"


def test_a_read_only_file_is_not_written(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text(KERNEL)
    path.chmod(0o444)
    done = raceproof("fix", "--write", "k.cu", *OPTIONS, cwd=tmp_path)
    assert (done.code, path.read_text()) == (2, KERNEL)
    assert "cannot write k.cu: it is read-only" in done.err
    assert "+  __syncthreads();" in done.out


def test_a_finding_that_a_comment_accepts_leaves_the_exit_code_alone(tmp_path):
    meant = "__global__ void mark(int *last) {\n  *last = threadIdx.x;  // raceproof-ignore: any may win\n}\n"
    (tmp_path / "k.cu").write_text(KERNEL + meant)
    assert raceproof("fix", "k.cu", "--write", *OPTIONS, cwd=tmp_path).code == 0
    assert (tmp_path / "k.cu").read_text() == FIXED + meant


def test_ptx_gets_no_fix_whatever_its_line_ends(tmp_path):
    head = ".version 8.0\r.target sm_80\r.address_size 64\r// one word\r.entry k() {\r.reg .b32 t;\r.shared .b32 s;\r"
    (tmp_path / "k.ptx").write_text(head + "mov.u32 t, %tid.x;\rst.shared.b32 [s], t;\rret;\r}\r")
    done = raceproof("fix", "k.ptx", *OPTIONS, cwd=tmp_path)
    assert (done.code, done.err.startswith("k.ptx:5: k: race"), "CUDA C++ only" in done.err) == (1, True, True)
