"""Extensions for torch, on the stand-in headers or on installed ones, and CUDA in Python strings."""

import pytest

from projects import checks, prepared, reasons, write
from raceproof.checker.verdict import check_kernel
from raceproof.project import Request, discover, prepare
from raceproof.project.python_strings import embedded_sources

EXTENSION = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
template <class T> using Matrix = torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits>;
template <class T> __global__ void scale(Matrix<T> x) {
  using Wide = at::acc_type<T, true>;
  if (threadIdx.x < x.size(1)) x[blockIdx.x][threadIdx.x] *= T(Wide(2) + (x[blockIdx.x][threadIdx.x] > 0));
}
__global__ void smear(Matrix<float> x) { x[0][threadIdx.x] = x[0][threadIdx.x + 1]; }
__global__ void copy(const float *in, float *out, int n, int m) {}
void run(torch::Tensor x) {
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  const int threads = 128;
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::ScalarType::BFloat16, x.scalar_type(), "scale", ([&] {
    scale<scalar_t><<<x.size(0), threads, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>());
  }));
}
void in_place(const torch::Tensor &x) {
  int n = x.size(0);
  TORCH_CHECK(n <= 256, "too long");
  TORCH_CHECK_GE(n, 2) << "too short: " << n;
  CHECK(n % 2 == 0) << "odd";
  auto y = torch::empty_like(x);
  copy<<<1, 256>>>(x.data_ptr<float>(), x.data_ptr<float>(), n, y.size(0));
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run, "Scales"); m.def("in_place", &in_place); }
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raceproof.project.units.installed_torch", lambda root: ())
        found = prepared(write(tmp_path_factory.mktemp("torch"), {"a.cu": EXTENSION}))
    assert not found.unchecked
    assert not any("left out" in note for note in found.notes)
    return checks(found)


@pytest.mark.parametrize("scalar", ["float", "double", "c10::Half", "c10::BFloat16"])
def test_dispatch_gives_instances_and_accessors_work(planned, scalar):
    (check,) = planned[f"scale<{scalar}>"]
    assert check.launch.block == (128, 1, 1)
    assert check.notes == ("the tensor x is taken to be contiguous",)
    assert check_kernel(*check[:3]).verdict == "race-free"


def test_a_race_through_an_accessor_is_on_the_users_line(planned):
    result = check_kernel(*planned["smear"][0][:3])
    assert result.verdict == "race"
    assert {access.location.line for access in result.findings[0].accesses} == {8}


def test_tensors_relate_arguments(planned):
    from raceproof.core.expression import show

    (check,) = planned["copy"]
    assert check.launch.aliases == (("in", "out"),)
    assert set(map(show, check.launch.assumptions)) == {"m == n", "n <= 256", "n >= 2"}


def test_installed_headers_are_used_when_kernels_need_them(tmp_path, monkeypatch):
    files = {
        "src/a.cu": """
        #include <ATen/native/Special.cuh>
        #include <nvspecial.h>
        __global__ void k(int *a) { a[threadIdx.x] = at::special() + SPECIAL; }
        """,
        "env/lib/python3.12/site-packages/torch/include/ATen/native/Special.cuh": """
        namespace at { __device__ inline int special() { return 1; } }
        """,
        "cuda/include/nvspecial.h": "#define SPECIAL 2",
    }
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    assert [each.name for each in prepared(write(tmp_path, files)).kernels] == ["k"]


PYTHON = '''
import cupy as cp
from torch.utils.cpp_extension import load_inline as build
raise SystemExit("this file must never be run")
WIDTH = 16 * 2
first = cp.RawKernel(r"""
extern "C" __global__ void first(int *a) {
  printf("\\n"); a[threadIdx.x] = STEP;
}""", "first", options=("-DSTEP=2",))

body = f"""
template <class T> __global__ void second(T *a) {{ a[threadIdx.x % {WIDTH}] = helper(); }}
void host() {{ gone(); }}
"""
helper = "__device__ int helper()\\n{ return 1; }\\n"
cp.RawModule(code=helper + body, name_expressions=["second<float>"])

def wrapper(source):
    return cp.RawKernel(source, "third")
wrapper("__global__ void "
        "third(int *a) { *a = %d; }" % WIDTH)

def dynamic(width):
    return cp.RawKernel(f"__global__ void fourth(int *a) {{ *a = {width}; }}", "fourth")
'''


def test_python_strings_keep_their_lines(tmp_path):
    request = Request()
    found = [prepare(unit, request) for unit in discover([write(tmp_path, {"a.py": PYTHON}).parent], request)]
    kernels = {each.name: each.location.line for unit in found for each in unit.kernels}
    assert kernels == {"first": 6, "second<float>": 11, "third": 19}
    assert "as the program runs" in reasons(found[-1])["fourth"]
    assert found[-1].unchecked[0].location[:2] == (str(tmp_path / "a.py"), 23)


def test_load_inline_brings_torch_and_its_flags():
    source = b'load_inline("m", "", ["\\n__global__ void k() {}"], extra_cuda_cflags=["-O3", "-DN=4"])'
    (embedded,) = embedded_sources("a.py", source)
    assert embedded.text == b"#include <torch/types.h>\n#line 1\n__global__ void k() {}\n"
    assert {"N=4", "__CUDA_NO_HALF_OPERATORS__"} <= set(embedded.flags.defines)


@pytest.mark.parametrize(
    "rest",
    [
        "s += extra\nRawKernel(s, 'k')",
        "if fast: s = other\nRawKernel(s, 'k')",
        "RawKernel(s, 'k', options=flags())",
        "RawKernel(s.replace('k', name), 'k')",
        "RawKernel(s + '%999999999d' % 1, 'k')",
    ],
)
def test_a_string_that_the_program_may_change_is_only_listed(rest):
    (embedded,) = embedded_sources("a.py", f"s = '__global__ void k() {{}}'\n{rest}".encode())
    assert embedded.obstacle


def test_flags_come_from_the_setup_script(tmp_path):
    script = """
    FLAGS = ["-O3", "-DTHREADS=128"]
    CUDAExtension("a", ["csrc/a.cu"], define_macros=[("FAST", None), ("N", 2), (name(), 1)],
                  include_dirs=[here(), "inc"], extra_compile_args={"cxx": ["-DHOST"], "nvcc": FLAGS + more()})
    CUDAExtension("b", glob("*.cu"), extra_compile_args=["-DOTHER"])
    """
    write(tmp_path, {"setup.py": script, "csrc/a.cu": "", "csrc/b.cu": ""})
    first, second = (unit.options for unit in discover([tmp_path], Request()))
    assert (first.defines[-3:], first.include_dirs) == (("THREADS=128", "FAST", "N=2"), (str(tmp_path / "inc"),))
    assert second.defines == ()


def test_the_shuffles_and_limits_of_torch(tmp_path):
    source = """
    #include <ATen/cuda/DeviceUtils.cuh>
    #include <ATen/cuda/NumericLimits.cuh>
    #define T threadIdx.x
    __global__ void swapped(at::Half *a) { a[WARP_SHFL_XOR(T, 1)] = WARP_SHFL_DOWN(at::Half(1.f * T), 1); }
    __global__ void all_to_one(float *a) { a[WARP_SHFL(T, 0)] = T ? at::numeric_limits<float>::lower_bound() : 0; }
    void run(at::Half *a, float *b) { swapped<<<1, 32>>>(a); all_to_one<<<1, 32>>>(b); }
    """
    found = checks(prepared(write(tmp_path, {"a.cu": source})))
    assert [check_kernel(*own[0][:3]).verdict for own in found.values()] == ["race-free", "race"]


def test_the_loop_macro_of_torch(tmp_path):
    source = """
    #include <ATen/cuda/detail/KernelUtils.h>
    __global__ void own(float *a, int n) { CUDA_KERNEL_LOOP(i, n) a[i] = i; }
    __global__ void halved(float *a, int n) { CUDA_KERNEL_LOOP(i, n) a[i / 2] = i; }
    void run(float *a) {
      own<<<at::cuda::detail::GET_BLOCKS(1025), 32>>>(a, 1025);
      halved<<<2, 32>>>(a, 100);
    }
    """
    found = checks(prepared(write(tmp_path, {"a.cu": source})))
    assert found["own"][0].launch.grid == (2, 1, 1)
    assert [check_kernel(*own[0][:3]).verdict for own in found.values()] == ["race-free", "race"]


@pytest.mark.parametrize(
    ("rest", "is_read"), [("", True), ("K.CODE = other()", False), ("class L(K): CODE = ''", False)]
)
def test_a_string_in_a_class(rest, is_read):
    script = f"class K:\n  CODE = '__global__ void k() {{}}'\n  def make(self): RawKernel(self.CODE, 'k')\n{rest}"
    (source,) = embedded_sources("a.py", script.encode())
    assert (source.obstacle is None) == is_read
