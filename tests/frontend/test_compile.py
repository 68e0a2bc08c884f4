"""From a file to its kernels."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from loaded import File
from raceproof.core.errors import InputError
from raceproof.frontend import (
    CompileError,
    CompileOptions,
    Source,
    compile_source,
    is_instance,
    matches,
)
from raceproof.frontend.cuda import clang, sources
from raceproof.frontend.cuda.precompiled import precompiled_prelude
from raceproof.ir import instructions as ins
from raceproof.ir.printer import show_kernel
from raceproof.ir.validator import validate_kernel

CASES = Path(__file__).parents[1] / "cases"
SMALL = b"__global__ void k(int *p) {\n  p[threadIdx.x] = 1;\n}\n"


def only_kernel(path, text=None, overlays=None, **options):
    module = compile_source(Source(path, text, overlays or {}), CompileOptions(**options))
    (entry,) = module.kernels
    return module.load(entry)


@pytest.mark.parametrize("path", sorted(CASES.glob("core/[a-h]*.cu")), ids=lambda path: path.stem)
def test_cases_give_valid_kernels(path):
    module = compile_source(Source(path), CompileOptions())
    assert module.kernels
    for entry in module.kernels:
        validate_kernel(module.load(entry))


def test_names_and_instances():
    text = """
    namespace outer { namespace { inline namespace v1 { __global__ void hidden() {} } } __global__ void inner() {} }
    extern "C" __global__ void plain() {}
    enum class Op { sum, most };
    template <class T> struct Box {};
    typedef unsigned count;
    template <class T, unsigned N = 4> __global__ void reduce(T *) {}
    template <Op op> __global__ void apply() {}
    template <class T> __global__ void never() {}
    int main() { reduce<float, 256><<<1, 1>>>(0); apply<Op::most><<<1, 1>>>(); }
    """
    entries = File(text, instances=["reduce<count>", "reduce<Box<Box<int>>, 2*4>"]).module().kernels
    assert {entry.name: (entry.location.line, entry.requested_as) for entry in entries} == {
        "outer::hidden": (2, ()),
        "outer::inner": (2, ()),
        "plain": (3, ()),
        "reduce<float, 256>": (7, ()),
        "reduce<unsigned int, 4>": (7, ("reduce<count>",)),
        "reduce<Box<Box<int>>, 8>": (7, ("reduce<Box<Box<int>>, 2*4>",)),
        "apply<Op::most>": (8, ()),
    }


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("reduce", "ns::reduce<float, 256>", True),
        ("ns::reduce<float,256u>", "ns::reduce<float, 256>", True),
        ("red*", "reduce", True),
        ("reduce<float, *>", "reduce<float, 256>", True),
        ("k<unsigned>", "k<unsigned int>", True),
        ("k<float*>", "k<float *>", True),
        ("k<float*>", "k<float4>", False),
        ("duce", "reduce", False),
        ("reduce<float, 25>", "reduce<float, 256>", False),
    ],
)
def test_patterns(pattern, name, expected):
    assert matches(pattern, name) == expected


def test_instances_are_told_from_globs():
    assert all(map(is_instance, ["k<1>", "a::k<const float *, 2*4>"]))
    assert not any(map(is_instance, ["k", "k<*>", "k*<1>", "k<int, *>", "k<1>; int x<2>"]))


def test_options_reach_clang(tmp_path):
    (tmp_path / "found.h").write_text("#define FOUND 1\n")
    (tmp_path / "forced.h").write_text("#define FORCED 20\n")
    text = b"""#include <found.h>
    #ifdef GONE
    #error
    #endif
    __global__ void k(int *p) { assert(p[1]); *p = FOUND + FORCED + GIVEN + __CUDA_ARCH__; }"""
    options = {"include_dirs": (str(tmp_path),), "forced_includes": (str(tmp_path / "forced.h"),)}
    kernel = only_kernel("k.cu", text, defines=("GIVEN=3000", "GONE", "NDEBUG"), undefines=("GONE",), **options)
    assert show_kernel(kernel).splitlines()[-3:] == ["  bind p %p", "  store %p 3821", "  exit"]


def test_untidy_files_read_as_clean_ones(tmp_path):
    path = tmp_path / "a folder" / "-d\u00e9j\u00e0 $vu.cuh"
    path.parent.mkdir()
    path.write_bytes(b"\xef\xbb\xbf" + SMALL.replace(b"\n", b" // caf\xe9\r\n"))
    module = compile_source(Source(path), CompileOptions())
    assert module.dependencies == (str(path),)
    assert module.kernels[0].location[:2] == (str(path), 1)
    assert show_kernel(module.load(module.kernels[0]), lines=True) == show_kernel(
        only_kernel("k.cu", SMALL), lines=True
    )


def test_overlays_keep_names_and_dependencies_are_listed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("main.cu").write_text('#include "real.h"\n#include "made.h"\n')
    Path("real.h").write_text("#error replaced")
    module = compile_source(Source("./main.cu", overlays={"real.h": b"\n" + SMALL, "made.h": b""}), CompileOptions())
    assert [os.path.normpath(name) for name in module.dependencies] == ["main.cu", "real.h", "made.h"]
    assert pickle.loads(pickle.dumps(module)).load(module.kernels[0]).location[:2] == ("real.h", 2)


def test_what_nvcc_accepts():
    file = File("""
    struct Sum { float total = 0; };
    __managed__ int counter;
    __device__ int lacks_return(int x) { if (x) return 1; }
    __global__ void k(int *p, size_t n, const __grid_constant__ int c) {
      __shared__ Sum first, rest[4][2];
      char narrow{p[0]};
      __stcs(p, min(n, sizeof(int)) + max(1u, narrow) + __ldca(p) + lacks_return(0) + __CUDACC_VER_MAJOR__);
      rest[1][1].total = first.total + counter;
    }
    int main() { return min(1, 2) + max(1.0, 2.f); }""")
    assert file.shown("k", ins.Store)[-1].startswith("store @rest+12 ")
    assert {each.name: each.shape for each in file["k"].allocations if each.space == "shared"} == {
        "first": (),
        "rest": (4, 2),
    }


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Source("bad.cu", b"\n__global__ void k() { oops; }"), {}, "bad.cu:2:23: error: use of undeclared identifier"),
        (Source("absent.cu"), {}, "cannot read absent.cu: No such file"),
        (Source("."), {}, "not a regular file"),
        (Source("k.cu", SMALL), {"arch": "sm_81"}, "unknown architecture sm_81"),
        (Source("k.cu", SMALL), {"std": "c++98"}, "unknown standard"),
        (Source("k.cu", b" " * (sources.MAX_SOURCE_BYTES + 1)), {}, "larger than the limit of 16 MB"),
    ],
    ids=["syntax", "absent", "folder", "arch", "std", "size"],
)
def test_bad_input(source, options, message):
    with pytest.raises(InputError, match=message):
        compile_source(source, CompileOptions(**options))


def test_an_instance_that_cannot_be_made():
    with pytest.raises(CompileError, match="<instance>"):
        compile_source(Source("k.cu", SMALL), CompileOptions(), ["k<int>"])


def test_a_compilation_that_never_ends(tmp_path, monkeypatch):
    precompiled_prelude(CompileOptions())
    os.mkfifo(tmp_path / "endless.h")
    monkeypatch.setattr(clang, "MAX_SECONDS", 1)
    with pytest.raises(CompileError, match="did not finish within 1 s"):
        only_kernel(tmp_path / "k.cu", b'#include "endless.h"')


def test_cache_is_shared_and_repaired(tmp_path, monkeypatch):
    monkeypatch.setenv("RACEPROOF_CACHE_DIR", str(tmp_path))
    script = (
        f"from raceproof.frontend import *; assert compile_source(Source('k.cu', {SMALL}), CompileOptions()).kernels"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    (prelude,) = tmp_path.rglob("*.pch")
    damaged = bytearray(prelude.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    prelude.write_bytes(damaged)
    assert only_kernel("k.cu", SMALL).name == "k"
    assert prelude.read_bytes() != damaged


def test_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RACEPROOF_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert only_kernel("k.cu", SMALL).name == "k"
