"""The user's code means what it means to nvcc. Each table is tried on raceproof, and on nvcc where it is installed."""

import re
import shutil
import subprocess

import pytest

from loaded import File
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.frontend.cuda import clang, runaway
from raceproof.frontend.cuda.architectures import parse_architecture
from raceproof.ir import instructions as ins
from raceproof.project import Request, Unit, prepare

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")

DEFINED = "__NVCC__ __CUDACC__ __CUDACC_VER_MAJOR__ __CUDA_API_VER_MAJOR__ __NVCC_DIAG_PRAGMA_SUPPORT__ CUDART_VERSION"
UNDEFINED = """__clang__ __clang_major__ __llvm__ __CUDA__ __NVPTX__ __PTX__ __LITTLE_ENDIAN__ __USE_FAST_MATH__
    __CUDACC_RDC__ __CUDACC_DEBUG__ __CUDACC_RTC__ __OPTIMIZE__ _OPENMP CUDA_VERSION __CUDA_ARCH_FEAT_SM90_ALL"""
TESTS = [
    *DEFINED.split(),
    *(f"!defined({name})" for name in UNDEFINED.split()),
    "__GNUC__ >= 6 && __CUDA_ARCH_LIST__ == 800",
    "defined(CUDA_DOUBLE_MATH_FUNCTIONS) == defined(__CUDA_ARCH__)",
]
MACROS = "".join(f"#if !({test})\n#error {test}\n#endif\n" for test in TESTS)
MACROS += "#include <cuda.h>\nstatic_assert(CUDA_VERSION == CUDART_VERSION);\n"

ON_BOTH_SIDES = {
    "min(1, 2u)": "unsigned", "max(1L, 2UL)": "unsigned long", "min(1LL, 2LL)": "long long", "max(1.f, 2.f)": "float",
    "min(1.f, 2.0)": "double", "max('a', short())": "int", "umin(1, 2)": "unsigned", "std::max(1L, 2L) + 0": "long",
}  # fmt: skip
ON_THE_DEVICE = {"__reduce_add_sync(1, -1)": "int", "__reduce_add_sync(1, 1u)": "unsigned", "__tanhf(1)": "float"}


def have_types(types):
    return "".join(f"{{ auto value = {expression}; {kind} *same = &value; }}" for expression, kind in types.items())


ACCEPTED = rf"""
#if !__has_include(<bits/stdc++.h>)
#error
#endif
#include <sm_30_intrinsics.h>
#define READ(name, x) asm("mov.u32 %0, %" #name ";" : "=r"(x))
#define LANE "%laneid"
void host_types() {{ {have_types(ON_BOTH_SIDES)} }}
__device__ void device_types() {{ {have_types({**ON_BOTH_SIDES, **ON_THE_DEVICE}).replace("std::", "")} }}
int implicit_headers() {{ return time(nullptr) / CLOCKS_PER_SEC + isdigit('1'); }}

__global__ void percent(int *p) {{
  asm("{{ .reg .pred %p;\n"  // a comment
      "mov.u32 %0, %tid.x; }}" : "=r"(p[0]));
  asm("mov.u32 %0, " LANE ";" : "=r"(p[1]));
  READ(ntid.y, p[2]);
  asm("" :: "r"(1)  "r"(2));
  asm("mov.u32 %0, %%ctaid.x;" : "=r"(p[3]));
}}
extern __shared__ int outer;
__global__ void extern_with_size(int *p) {{
  extern __shared__ int one, four[4], open[], rows[][2];
  __device__ __shared__ int both;
  outer = one = four[1] = open[1] = rows[1][1] = both = 1;
  __syncthreads();
  *p = outer + one + four[*p] + open[*p] + rows[*p][0];
}}
template <class Index> __device__ int first(Index index) {{ return index.x; }}
__global__ void copies(int *p) {{ auto t = threadIdx; *p = t.y + first(blockDim); }}
int declared_for_the_host(int);
__host__ __device__ int declared_for_the_host(int x) {{ return x; }}
struct Counter {{ __device__ int next(); }};
int Counter::next() {{ return 7; }}
__global__ void redeclared(int *p) {{ *p = declared_for_the_host(Counter().next()); }}
template <int N> struct Sums {{ template <int M> static __device__ void add(int *p, int) {{ *p = N + M; }} }};
template <int N> __device__ void add_to(int *p) {{ Sums<N>::add<N>(p, 0); }}
__global__ void member_template(int *p) {{ add_to<4>(p); }}
void launch_with_braces(int *p) {{ member_template<<<{{2, 1}}, {{16, 16}}>>>(p); }}
__global__ void tolerated(int *p) {{
#pragma unroll
  typeof(p) q = p;
  *q = (int)p + (p[1] < p[2] < p[3]) + __nv_bswap32(p[4]);
}}
"""
FILE = File(ACCEPTED)


def nvcc(text, tmp_path, *flags):
    (tmp_path / "a.cu").write_text(text)
    done = subprocess.run(["nvcc", "-w", *flags, "a.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("host", [False, True])
def test_predefined_macros(tmp_path, host):
    (tmp_path / "macros.h").write_text(MACROS)
    text = b'#define NAME "macros.h"\n#include NAME\n__device__ const char *text = "__clang__";'
    module = compile_source(Source(tmp_path / "a.cu", text), CompileOptions(host=host))
    assert ('c"__clang__' in module.text) != host


@needs_nvcc
def test_nvcc_has_those_macros_and_accepts_that_code(tmp_path):
    nvcc(MACROS + ACCEPTED, tmp_path, "-arch=sm_80", "-c", "--keep")
    dynamic = re.findall(r"\.extern \.shared .* (\w+)\S*;", (tmp_path / "a.ptx").read_text())
    assert sorted(dynamic) == ["open", "rows"]


@needs_nvcc
@pytest.mark.parametrize("name", ["sm_80", "sm_90a", "sm_100f", "sm_120a"])
def test_nvcc_has_the_macros_of_each_architecture(tmp_path, name):
    if "compute_121" not in subprocess.check_output(["nvcc", "--list-gpu-arch"], text=True):
        pytest.skip("this nvcc is older than CUDA 12.9")
    commands = nvcc("", tmp_path, "--dryrun", "-ptx", f"-arch=compute_{name[3:]}").stderr
    macros = {word[2:] for word in commands.split() if word.startswith(("-D__CUDA_ARCH_F", "-D__CUDA_ARCH_S"))}
    assert macros == set(parse_architecture(name).device_macros)


def test_a_family_that_clang_does_not_know():
    text = """static_assert(__CUDA_ARCH__ == 1000 && __CUDA_ARCH_FAMILY_SPECIFIC__ == 1000);
    __global__ void k(float2 *p) { *p = __fadd2_rn(p[1], p[2]); }"""
    assert len(File(text, arch="sm_100f").all("k", ins.Store)) == 2


def test_a_copy_of_nvidias_library_still_sees_clang(tmp_path):
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/cub.cuh").write_text("#ifdef __clang__\n#define N 1\n#endif")
    file = File("#include <cub/cub.cuh>\n__global__ void k(int *p) { *p = N; }", include_dirs=(str(tmp_path),))
    assert file.shown("k", ins.Store) == ["store %p 1"]


def test_a_single_percent_sign():
    assert FILE.shown("percent", ins.Geometry, ins.Unmodelled) == [
        f"i32 geometry {name}" for name in ("threadIdx 0", "linear 0", "blockDim 1", "blockIdx 0")
    ]


def test_an_extern_shared_variable_with_a_size_is_separate():
    shared = {each.name: each.size for each in FILE["extern_with_size"].allocations if each.space == "shared"}
    assert sorted(shared.values(), key=str) == [16, 4, 4, 4, None]


def test_the_rest_of_the_dialect():
    assert FILE.shown("copies", ins.Geometry) == ["i32 geometry threadIdx 1", "i32 geometry blockDim 0"]
    assert FILE.shown("member_template", ins.Store) == ["store %p 8"]
    assert FILE.shown("redeclared", ins.Store) == ["store %p 7"]
    assert (len(FILE.all("tolerated", ins.Store)), FILE.all("tolerated", ins.Unmodelled)) == (1, [])


def prepared(text):
    return prepare(Unit(Source("kernels.cu", text.encode())), Request())


def test_host_code_in_a_function_that_no_kernel_calls_is_no_error():
    found = prepared("int host(); __host__ __device__ int both() { return host(); }\n__global__ void k() {}")
    assert ([each.name for each in found.kernels], found.errors) == (["k"], ())


def test_a_runaway_template_costs_only_its_own_kernel(monkeypatch):
    monkeypatch.setattr(clang, "SLOW_CPU_SECONDS", (1.0, 4.0))
    monkeypatch.setattr(runaway, "MAX_RECURSIVE_INSTANCES", 500)
    found = prepared("""
    template <int N, long A> __device__ int f() {
      if constexpr (N) return f<N - 1, 2 * A>() + f<N - 1, 2 * A + 1>(); else return A;
    }
    template <int N> __device__ int deep() { if constexpr (N) return deep<N - 1>(); else return 0; }
    __global__ void finite(int *p) { *p = deep<100>(); }
    __global__ void endless(int *p) { *p = f<40, 1>(); }""")
    assert [each.name for each in found.kernels] == ["finite"]
    assert "kernels.cu:3: a template instantiates itself more than 500 times" in found.unchecked[0].reason
