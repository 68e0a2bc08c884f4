import json

import pytest

from command import raceproof
from projects import notebook, write
from raceproof.core.notebook import Notebook
from raceproof.project.notebooks import notebook_sources

RACY = "__global__ void {}(int *last) {{\n  *last = threadIdx.x;\n}}\n"

TOUR = notebook(
    ("markdown", "# A tour"),
    "!pip install cupy\nimport cupy as cp\n%load_ext nvcc4jupyter",
    "%%writefile util.cuh\n#pragma once\n__device__ void put(int *p) {\n  p[STRIDE * threadIdx.x] = threadIdx.x;\n}",
    '%%writefile main.cu\n#include "util.cuh"\n__global__ void written(int *p) { put(p); }',
    "!nvcc -DSTRIDE=0 main.cu -o main && ./main",
    "%%cuda\n" + RACY.format("magic").replace("  *last", "  // raceproof-ignore: any may win\n  *last"),
    f"source = r'''\n{RACY.format('first')}'''\nkernel = cp.RawKernel(source, 'first')",
    f"source = r'''{RACY.format('second')}'''",
    "%%time\nkernel = cp.RawKernel(source, 'second')\nkernel((1,), (1,), (cp.zeros(1, cp.int32),))",
)


def test_findings_are_placed_by_cell_and_line(tmp_path):
    write(tmp_path, {"tour.ipynb": TOUR})
    done = raceproof("check", "tour.ipynb", "--engine", "static", "--format", "json", cwd=tmp_path)
    kernels = {each["name"]: each for each in done.json["kernels"]}
    places = {
        name: [
            (kernel["cell"], kernel["line"]),
            *{(a["cell"], a["line"]) for f in kernel["findings"] for a in f["accesses"]},
        ]
        for name, kernel in kernels.items()
    }
    assert places == {
        "written": [(4, 3), (3, 4)],
        "magic": [(6, 2), (6, 4)],
        "first": [(7, 2), (7, 3)],
        "second": [(8, 1)],
    }
    assert {kernel["file"] for kernel in kernels.values()} == {"tour.ipynb"}
    assert kernels["magic"]["findings"][0]["accepted"] == {"by": "comment", "reason": "any may win"}
    assert (kernels["second"]["verdict"], kernels["second"]["launch"]) == ("race-free", "tour.ipynb:cell 9:3")


def test_text_shows_the_cell_and_sarif_the_line_of_the_file(tmp_path):
    contents = notebook("import os", "%%cuda\n" + RACY.format("k"))
    write(tmp_path, {"n.ipynb": contents})
    text = raceproof("check", "n.ipynb", "--engine", "static", cwd=tmp_path).out
    assert text.startswith("n.ipynb:cell 2:2: k: race")
    assert " 3 |   *last = threadIdx.x;" in text
    sarif = raceproof("check", "n.ipynb", "--engine", "static", "--format", "sarif", cwd=tmp_path).json
    place = sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "n.ipynb"
    assert b"*last = threadIdx.x" in contents.splitlines()[place["region"]["startLine"] - 1]


def test_a_cell_that_cannot_be_read_is_named_and_spares_the_others():
    cells = (
        f"%%bash\ncat > a.cu <<END\n{RACY.format('a')}END",
        "@triton.jit\ndef b(x) pass",
        f"%%cuda\n{RACY.format('c')}",
    )
    shell, triton, cuda = notebook_sources("n.ipynb", notebook(*cells))
    assert (shell[:2], triton[:2]) == (("n.ipynb:cell 1", "notebook cell"), ("n.ipynb:cell 2", "notebook cell"))
    assert b"void c" in cuda.text


def test_a_file_may_be_written_in_parts():
    cells = ("%%writefile a.cu\n#define N 1", f"%%writefile -a a.cu\n{RACY.format('k')}")
    (source,) = notebook_sources("n.ipynb", notebook(*cells))
    assert source.text.split()[:4] == [b"#define", b"N", b"1", b"__global__"]


def test_a_notebook_on_one_line_with_plain_strings_is_read_and_changed_alike():
    cells = [
        {"cell_type": "code", "source": "a\nb", "outputs": [{"source": "decoy"}]},
        {"cell_type": "code", "source": "c"},
    ]
    read = Notebook("n.ipynb", b"\xef\xbb\xbf" + json.dumps({"cells": cells}).encode())
    assert [(cell.number, line) for cell, line in map(read.place, (1, 2, 3))] == [(1, 1), (1, 2), (2, 1)]
    cells[1]["source"] = "d\ne"
    assert json.loads(read.with_sources({2: "d\ne"})) == {"cells": cells}


def test_a_damaged_notebook_is_an_error_that_names_the_line(tmp_path):
    write(tmp_path, {"n.ipynb": '{\n "cells": [\n'})
    done = raceproof("check", "n.ipynb", cwd=tmp_path)
    assert (done.code, done.err) == (2, "error: n.ipynb is no valid notebook: its JSON is damaged on line 3\n")


def test_triton_kernels_are_checked_by_cell(tmp_path):
    pytest.importorskip("triton")
    cells = (
        "!pip install triton\nimport torch, triton\nimport triton.language as tl",
        "@triton.jit\ndef last(out):\n    tl.store(out, tl.program_id(0))",
        "last[(4,)](torch.zeros(1, dtype=torch.int32, device='cuda'))",
    )
    write(tmp_path, {"n.ipynb": notebook(*cells)})
    (kernel,) = raceproof("check", "n.ipynb", "--format", "json", cwd=tmp_path).json["kernels"]
    access = kernel["findings"][0]["accesses"][0]
    assert (kernel["verdict"], kernel["launch"], access["cell"], access["line"]) == ("race", "n.ipynb:cell 3:1", 2, 3)
