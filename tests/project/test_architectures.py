"""A kernel is checked on each architecture for which the project gives it other code."""

import numpy as np
import pytest

import raceproof
from projects import prepared, reasons, write
from raceproof.frontend.cuda import compiler
from raceproof.frontend.cuda.architectures import ALL, Architecture
from raceproof.project import Request
from raceproof.project.variants.distinctions import tests_in as architecture_tests

EVERY_NUMBER = "86 87 88 89 90 100 101 103 110 120 121"


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("#ifdef __CUDA_ARCH__\n#if defined(__CUDA_ARCH__) && !__CUDA_ARCH__\n#if __CUDA_ARCH__\n", ""),
        ("#if __CUDA_ARCH__ >= 700 && __CUDA_ARCH__ != 750 // or __CUDA_ARCH__ >= 900", ""),
        ("#if (__CUDA_ARCH__ >= 900)\r\n", "90"),
        ("#if defined(X) || \\\n (__CUDA_ARCH__) > 900", "100"),
        ("#if 1000 <= __CUDA_ARCH__", "100"),
        ("#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ >= 900", "86 90"),
        ("#define HOPPER 900 // H100\n#if __CUDA_ARCH__ < HOPPER", "90"),
        ("if (__CUDA_ARCH__ >= 890) x = 1; int n = __CUDA_ARCH__ < 1200 ? 1 : 2;", "89 120"),
        ("#if __CUDA_ARCH_LIST__ >= 900\nbool has(int a) { return f(a, __CUDA_ARCH_LIST__); }", "90"),
        ("#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n#if __CUDA_ARCH_HAS_FEATURE__(SM100_ALL)", "90a 100a"),
        ("NV_IF_TARGET(NV_PROVIDES_SM_90, ()) NV_IF_TARGET(NV_IS_EXACTLY_SM_86, ())", "86 90"),
        ("#ifdef CUTLASS_ARCH_MMA_SM90_SUPPORTED", "90 90a"),
        ("#ifdef _CG_HAS_CLUSTER_GROUP", "90"),
        ('printf("sm_%d (%s)", __CUDA_ARCH__, f(x));', ""),
        ("[[noreturn]] void stop(int, int);\n#define STOP stop(__LINE__, __CUDA_ARCH__)", ""),
        ("void go(int, int);\n#define GO go(__LINE__, __CUDA_ARCH__)", EVERY_NUMBER),
        ("#if __CUDA_ARCH__ >= 800 + 100", EVERY_NUMBER),
        ("#if (__CUDA_ARCH__ >= 800) + 100 * (100 + __CUDA_ARCH__ > 1000)", EVERY_NUMBER),
        ("#if 100 + (__CUDA_ARCH__) > 1000", EVERY_NUMBER),
        ("#if f(__CUDA_ARCH__) > 8", EVERY_NUMBER),
        ("#if __CUDA_ARCH__ / 100 == 9", EVERY_NUMBER),
        ("#if __CUDA_ARCH__ >= SOMEWHERE_ELSE", EVERY_NUMBER),
        ("#define MINE __CUDA_ARCH__\n", EVERY_NUMBER),
        ("#if CUB_PTX_ARCH >= 900", "90"),
    ],
)
def test_the_first_architecture_of_each_class(text, classes):
    tests, first = architecture_tests([text]), {}
    for each in (each for each in ALL if each >= Architecture(80)):
        first.setdefault(repr([test(each) for test in tests]), str(each).removeprefix("sm_"))
    assert list(first.values()) == ["80", *classes.split()]


SOURCE = """
#include <cuda/std/type_traits>
#include "size.h"
struct Tile { int cells[N]; };
struct Policy { static constexpr int value = N; };
__constant__ const int table[2] = {0, N};
__device__ int helper() { return N; }

__global__ void same(int *p) { printf("%d", p[threadIdx.x]); }
__global__ void by_callee(int *p) { *p = helper(); }
__global__ void by_type(Tile *p) { p[1].cells[0] = 1; }
__global__ void by_variable(int *p) { *p = table[p[1]]; }
__global__ void by_library(int *p) { *p = cuda::std::integral_constant<int, N>()(); }
__global__ void __launch_bounds__(N) by_bounds(int *p) { *p = 1; }
__global__ void needs_a_declaration(float4 *p) { atomicAdd(p, float4{}); }
__global__ void needs_an_instruction() { asm volatile("griddepcontrol.wait;"); }
__device__ void maybe(bool is_new) { if (is_new) asm volatile("griddepcontrol.wait;"); }
__global__ void needs_it_only_there(int *p) { *p = 1; maybe(N == 64); }
__global__ void stub(int *p) {
#if __CUDA_ARCH__ >= 900
  *p = 1;
#else
  printf("needs sm_%d", 90); __trap();
#endif
}
__global__ void broken_before(int *p) {
#if __CUDA_ARCH__ < 900
  oops();
#endif
}
__global__ void broken_later(int *p) {
#if __CUDA_ARCH__ >= 900
  oops();
#endif
}
"""
SIZE = "#if __CUDA_ARCH__ >= 900\n#define N 64\n#else\n#define N 128\n#endif\n"


def versions(found):
    by_name = {}
    for each in found.kernels:
        by_name.setdefault(each.name, []).append((each.variant or found).options.arch)
    return {name: " ".join(architectures) for name, architectures in by_name.items()}


def test_which_versions_are_checked(tmp_path):
    found = prepared(write(tmp_path, {"a.cu": SOURCE, "size.h": SIZE}))
    differing = "by_callee by_type by_variable by_library by_bounds needs_it_only_there"
    assert versions(found) == {
        **dict.fromkeys(["same", "broken_later"], "sm_80"),
        **dict.fromkeys(differing.split(), "sm_80 sm_90"),
        **dict.fromkeys(["needs_a_declaration", "needs_an_instruction", "stub", "broken_before"], "sm_90"),
    }
    assert {name: reason[-11:] for name, reason in reasons(found).items()} == {
        "broken_before": "(for sm_80)",
        "broken_later": "(for sm_90)",
    }
    assert found.errors == ()


def test_a_file_that_tests_no_later_architecture_is_compiled_once(tmp_path, monkeypatch):
    runs, run_clang = [], compiler.run_clang
    monkeypatch.setattr(compiler, "run_clang", lambda *arguments: runs.append(1) or run_clang(*arguments))
    write(tmp_path, {"size.h": SIZE.replace("900", "700") + "#ifdef __clang__\n#error\n#endif"})
    found = prepared(write(tmp_path, {"a.cu": '#include "size.h"\n__global__ void k(int *p) { *p = N; }'}))
    assert (versions(found), len(runs)) == ({"k": "sm_80"}, 1)


@pytest.mark.parametrize(("test", "architecture"), [("< 900", "sm_90"), (">= 900", "sm_80")])
def test_an_architecture_that_the_file_refuses_is_left_out(tmp_path, test, architecture):
    source = f"#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ {test}\n#error\n#endif\n__global__ void k() {{}}"
    found = prepared(write(tmp_path, {"a.cu": source}))
    assert (versions(found), found.unchecked, found.errors) == ({"k": architecture}, (), ())


def test_options_settings_and_builds_choose_the_architectures(tmp_path):
    path = write(tmp_path, {"a.cu": SIZE + "__global__ void k(int *p) { *p = N; }"})
    assert versions(prepared(path, Request(arch_given=True))) == {"k": "sm_80"}
    build = '[{"directory": ".", "file": "a.cu", "command": "nvcc -gencode arch=compute_80,code=sm_80 %s"}]'
    for flag, expected in (("", "sm_80"), ("-arch=sm_90", "sm_80 sm_90")):
        write(tmp_path, {"compile_commands.json": build % flag})
        assert versions(prepared(path)) == {"k": expected}
    write(tmp_path, {"raceproof.toml": 'arch = "sm_90"'})
    assert versions(prepared(path)) == {"k": "sm_90"}


def test_the_worst_verdict_counts():
    source = (
        SIZE
        + """
    __global__ void racy_later(int *p) { p[threadIdx.x % N] = threadIdx.x; }
    __global__ void racy_before(int *p) { p[threadIdx.x % (192 - N)] = threadIdx.x; }
    __global__ void safe(int *p) { p[threadIdx.x] = N; }
    __global__ void not_checked_later(int *p) {
    #if N == 64
      oops();
    #endif
    }"""
    )
    report = raceproof.check(source, block=128, grid=1, jobs=1, checks="races")
    assert [(each.name, each.verdict, each.assumptions[-1:]) for each in report.kernels] == [
        ("racy_later", "race", ("the architecture is sm_90",)),
        ("racy_before", "race", ("the architecture is sm_80",)),
        ("safe", "race-free", ("the architecture is sm_80 or sm_90",)),
        ("not_checked_later", "unknown", ()),
    ]


def test_a_run_takes_the_first_version():
    source = SIZE + "__global__ void k(int *p) { *p = N; }"
    assert raceproof.run(source, block=1, grid=1, args={"p": np.zeros(1, np.int32)}).arrays["p"][0] == 128


def test_a_later_architecture_does_not_ask_again_for_an_absent_library(tmp_path, monkeypatch):
    runs, run_clang = [], compiler.run_clang
    monkeypatch.setattr(compiler, "run_clang", lambda *arguments: runs.append(1) or run_clang(*arguments))
    text = f"#ifndef FOR_AMD\n#include <cublas_v2.h>\n#endif\n{SIZE}__global__ void k(int *p) {{ *p = N; }}"
    found = prepared(write(tmp_path, {"a.cu": text}))
    assert (len(found.kernels), len(runs)) == (2, 3)
