"""Which files are compiled, with which flags and headers."""

import os

import pytest

from command import raceproof
from projects import checks, prepared, reasons, write
from raceproof.frontend import CompileOptions
from raceproof.project import Request, discover

KERNEL = "__global__ void k(int *a) { a[threadIdx.x] = 1; }\n"


def test_the_files_of_a_folder(tmp_path):
    files = {
        "a.cu": '#include "shared.cuh"\n#include "part.cu"\n#ifdef X\n#include "optional.cuh"\n#endif',
        "part.cu": KERNEL,
        "include/shared.cuh": KERNEL,
        "optional.cuh": KERNEL,
        "alone.h": KERNEL,
        "host.cpp": "int main() {}",
        "script.py": "not even Python",
        ".hidden/b.cu": KERNEL,
        "env/pyvenv.cfg": "",
        "env/c.cu": KERNEL,
        "vendor/d.cu": KERNEL,
        "raceproof.toml": 'exclude = ["vendor"]',
    }
    write(tmp_path, files)
    names = [os.path.relpath(unit.source.path, tmp_path) for unit in discover([tmp_path], Request())]
    assert names == ["a.cu", "alone.h", "optional.cuh", ".hidden/b.cu"]  # the last is only named
    assert len(discover([tmp_path / "vendor"], Request())) == 1


def test_a_bad_path_spares_the_others(tmp_path):
    bad, good = discover([tmp_path / "gone.cu", write(tmp_path, {"a.cu": KERNEL})], Request())
    assert "gone.cu" in bad.problem
    assert good.problem is None


def test_the_nearest_header_in_the_tree_is_used(tmp_path):
    files = {
        "one/src/a.cu": '#include <lib/size.h>\n#include "Util.h"\ntemplate <int N = SIZE + ONE> ' + KERNEL,
        "one/include/lib/size.h": "#define SIZE 1",
        "one/include/math.h": "#error hides the standard one",
        "one/src/util.h": "#include <math.h>\n#define ONE 1",
        "two/include/lib/size.h": "#define SIZE 7",
        ".git/HEAD": "",
    }
    found = prepared(write(tmp_path, files))
    assert [each.name for each in found.kernels] == ["k<2>"]
    assert str(tmp_path / "one/include/lib/size.h") in map(os.path.normpath, found.dependencies)


def test_a_header_that_may_be_one_of_two_is_not_guessed(tmp_path):
    files = {
        "src/a.cu": '#include "size.h"\n__global__ void k(int *a) { *a = SIZE; }',
        "small/size.h": "#define SIZE 1",
        "large/size.h": "#define SIZE 2",
        ".git/HEAD": "",
    }
    found = prepared(write(tmp_path, files))
    assert "SIZE" in reasons(found)["k"]
    assert any("small/size.h" in note and "large/size.h" in note for note in found.notes)


def test_a_kernel_in_a_header_is_reported_once_for_each_launch(tmp_path):
    start = '#include "k.cuh"\nvoid run(int *a) { k<<<1, %d>>>(a); }\n'
    files = {
        "k.cuh": "static __global__ void k(int *a) { a[threadIdx.x % 64] = threadIdx.x; }\n"
        "template <int N> __global__ void t() {}\n",
        "a.cu": start % 32 + "void more() { t<1><<<1, 1>>>(); }",
        "b.cu": start % 64,
        "c.cu": '#include "k.cuh"',
        "empty.cu": "#include <gone.h>\nint main() { gone(); }",
    }
    write(tmp_path, files)
    done = raceproof("check", ".", "--format", "json", cwd=tmp_path)
    assert sorted((each["name"], each["launch"]) for each in done.json["kernels"]) == [
        ("k", "a.cu:2"),
        ("k", "b.cu:2"),
        ("t<1>", "a.cu:3"),
    ]
    assert done.code == 0


def test_a_template_that_is_launched_under_an_if_takes_its_instances_from_there(tmp_path):
    source = """
    template <int N = 1> __global__ void k(int *a) { a[threadIdx.x] = N; }
    #ifndef AS_LIBRARY
    int main() {}
    #else
    void run(int *a) { k<2><<<1, 64>>>(a); }
    #endif
    """
    path = write(tmp_path, {"a.cu": source})
    ((name, (check,)),) = checks(prepared(path)).items()
    assert (name, check.launch.block) == ("k<2>", (64, 1, 1))
    assert "-D AS_LIBRARY" in check.notes[0]
    ruled_out = Request(CompileOptions(undefines=("AS_LIBRARY",)))
    assert [each.name for each in prepared(path, ruled_out).kernels] == ["k<1>"]


def test_the_kernels_of_a_file_that_fails_are_named(tmp_path):
    files = {
        "a.cu": '#include "one.h"\n' + KERNEL,
        "one.h": '#include "other.h"\n__global__ void in_header();',
        "other.h": '#include "one.h"',
    }
    (error,) = raceproof("check", write(tmp_path, files), "--format", "json").json["errors"]
    lines = error["message"].splitlines()
    assert len(lines) < 10
    assert any("#include nested too deeply" in line for line in lines)
    assert lines[-1] == "not checked: k"


def test_a_kernel_is_found_however_it_is_marked(tmp_path):
    body = "(int *a) { a[0] = threadIdx.x; }\n"
    files = {
        "attribute.cu": f"__attribute__((global)) void attribute{body}",
        "pasted.cu": f"#define SPACE(name) __##name##__\nSPACE(global) void pasted{body}",
        "missing.cu": f'#include "lib/gone.h"\nLIB_ENTRY void missing{body}LIB_DEVICE void helper{body}',
        "marks.h": "#define ENTRY __global__\n",
        "lone.cuh": f'#include "marks.h"\nENTRY void lone{body}',
        "host.cpp": "#define API\nAPI void loop() { for (int block = 0; block < 2; block++); } // threadIdx\n",
        "tiles.py": "from triton.experimental import gluon\n@gluon.jit\ndef tiles(x): pass\n",
    }
    write(tmp_path, files)
    report = raceproof("check", tmp_path, "--checks", "races", "--format", "json").json
    kernels = {each["name"]: each for each in report["kernels"]}
    verdicts = {name: each["verdict"] for name, each in kernels.items()}
    assert verdicts == {"attribute": "race", "pasted": "race", "lone": "race", "missing": "unknown"}
    assert "LIB_ENTRY" in kernels["missing"]["reason"]
    assert [os.path.basename(each["file"]) for each in report["not_checked"]] == ["tiles.py"]


def test_kernels_in_other_python_strings_are_named_and_fail_nothing(tmp_path):
    write(tmp_path, {"a.cu": "__global__ void fine() {}", "make.py": 'CODE = "__global__ void made(int *a) {}"'})
    done = raceproof("check", tmp_path)
    assert "not checked: 1 Python string" in done.out
    assert done.code == 0


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
def test_line_ends_change_nothing(tmp_path, ending):
    source = "// a comment\n#include <gone.h>\n// raceproof: --block 32\n// raceproof: --grid 2\n" + KERNEL
    ((check,),) = checks(prepared(write(tmp_path, {"a.cu": source.replace("\n", ending).encode()}))).values()
    assert (check.launch.block, check.launch.grid, check.kernel.location.line) == ((32, 1, 1), (2, 1, 1), 5)
