"""Missing headers and rejected host code lose no kernel that can be checked, and change the meaning of none."""

import pytest

from projects import checks, launches, prepared, reasons, write
from raceproof.core.errors import InputError
from raceproof.frontend import CompileOptions
from raceproof.project import Request

DEVICE_CODE = """
#ifndef EARLY
#define EARLY 1
#endif
#include "config.h"
#ifndef TILE
#define TILE 32
#endif
#define HALF_TILE (TILE / 2)
#define OWN 4
#define CAT(a, b) a##b
#if OWN > 2 && defined(__CUDACC__)
#define SETTLED 1
#endif
struct Params { int n; gui::Handle handle; };
typedef scalar real;
__device__ int pick(int i) { return i; }
__device__ int pick(index_t i) { return 0; }
__device__ float broken(float x) { return activation(x); }
__device__ float indirect(float x) { return broken(x); }
struct Pair { float x; };
__device__ Pair operator+(Pair a, Pair b) { return {combine(a.x, b.x)}; }
template <class T> struct Stride { static const int value = 1; };
template <> struct Stride<storage_t> { static const int value = 0; };
__device__ void wait() {
#ifdef USE_BARRIER
  __syncthreads();
#endif
}
Window window;

__global__ void sound(float *a) { a[threadIdx.x] = EARLY + SETTLED + CAT(O, WN); }
__global__ void needs_type(Particle *p) { p[threadIdx.x].x = 0; }
__global__ void needs_constant(float *a) { a[threadIdx.x % WIDTH] = 1; }
__global__ void needs_function(float *a) { a[threadIdx.x] = indirect(1); }
__global__ void needs_operator(Pair *a) { a[threadIdx.x] = a[0] + a[1]; }
__global__ void needs_member(Params p, int *a) { a[threadIdx.x] = p.n; }
__global__ void needs_typedef(real *a) { a[threadIdx.x] = 0; }
__global__ void needs_overload(float *a) { a[pick(threadIdx.x)] = 1; }
__global__ void needs_specialisation(float *a) { a[threadIdx.x * Stride<float>::value] = 1; }
__global__ void needs_default(float *a) { a[threadIdx.x % HALF_TILE] = 1; }
__global__ void needs_switch(float *a) { wait(); }
__global__ void needs_loop_macro(float *a) { FOR_EACH(i, 32) { a[i] = 1; } }
__device__ int slot(int i) { return i; }
DEVICE_INLINE int slot(unsigned i) { return 0; }
__global__ void needs_attribute(float *a) { a[slot(threadIdx.x)] = 1; }
#define PUT(n) CAT(put, n)
__device__ int put1(long i) { return i; }
__device__ int put1(unsigned i, Options options = {}) { return 0; }
__device__ int through_paste(unsigned i) { return PUT(1)(i); }
__global__ void needs_pasted(float *a) { a[CAT(put, 1)(threadIdx.x)] = 1; }
__global__ void needs_pasted_inside(float *a) { a[through_paste(threadIdx.x)] = 1; }
#define DEFINE(name) __device__ int name##_of(unsigned i, Layout layout = {}) { return 0; }
__device__ int row_of(long i) { return i; }
DEFINE(row)
__global__ void needs_pasted_definition(float *a) { a[row_of(threadIdx.x)] = 1; }
template <class T> struct Step { static constexpr int value = STEP; };
template <> struct Step<float> { static constexpr int value = STEP; };
template <int N> __global__ void needs_member_value(float *a) { a[threadIdx.x * Step<float>::value * N] = 1; }
__global__ void needs_version(float *a) {
#if AT_LEAST(2, 1)
  __syncthreads();
#endif
}
__global__ void needs_bound(float *a) {
#pragma unroll
  for (int i = 0; i < BOUND; i++) a[i] = 1;
}
"""

HOST_CODE = """
#include <viewer/viewer.h>
#define KERNEL(name) __global__ void name(float *a, int n) { a[threadIdx.x] = n; }
KERNEL(beside) KERNEL(touched) KERNEL(initialised) KERNEL(argument) KERNEL(shadowed) KERNEL(hidden) KERNEL(method)
KERNEL(hidden_caller) KERNEL(conditional) KERNEL(returned)
template <int N> __global__ void sized(float *a) { a[threadIdx.x] = N; }
const int threads = 64;
static void wrapper(float *a, int t) { hidden_caller<<<1, t>>>(a, 0); }
viewer::Status draw(viewer::Window &window, float *a) {
  viewer::Frame frame = window.frame();
  int fixed = 128, changed = 128;
  viewer::resize(frame, changed);
  beside<<<1, fixed>>>(a, 0);
  touched<<<1, changed>>>(a, 0);
  int n = viewer::width();
  initialised<<<1, n>>>(a, n);
  argument<<<1, 32>>>(viewer::pixels(), 5);
  { viewer::size_type threads = 256; shadowed<<<1, threads>>>(a, 0); }
  hidden<<<1, 32>>>(a, 0);
  VIEWER_LAUNCH(hidden, 1, 512, a, 0);
  wrapper(a, 32);
  VIEWER_CHECK(wrapper(a, 512));
  sized<32><<<1, 32>>>(a);
  sized<viewer::kTile><<<1, 32>>>(a);
  int t = 32;
  if (viewer::is_large(frame)) t = 64;
  conditional<<<1, t>>>(a, 0);
  for (viewer::Layer &layer : viewer::layers()) if (!layer.visible()) return viewer::ok();
  returned<<<1, 16>>>(a, 0);
  return viewer::ok();
}
void Renderer::paint(float *a) const { method<<<1, 96>>>(a, width_); }
"""


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    return prepared(write(tmp_path_factory.mktemp("device"), {"a.cu": DEVICE_CODE}))


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return prepared(write(tmp_path_factory.mktemp("host"), {"a.cu": HOST_CODE}))


def test_only_the_kernel_that_needs_nothing_is_checked(device):
    assert [(each.name, each.location.line) for each in device.kernels] == [("sound", 31)]
    assert not device.errors
    assert any("config.h" in note for note in device.notes)


@pytest.mark.parametrize(
    ("kernel", "name"),
    [
        ("needs_type", "Particle"),
        ("needs_constant", "WIDTH"),
        ("needs_function", "activation"),
        ("needs_operator", "combine"),
        ("needs_member", "gui"),
        ("needs_typedef", "scalar"),
        ("needs_overload", "index_t"),
        ("needs_specialisation", "storage_t"),
        ("needs_default", "TILE"),
        ("needs_switch", "USE_BARRIER"),
        ("needs_loop_macro", "FOR_EACH"),
        ("needs_version", "AT_LEAST"),
        ("needs_pasted", "Options"),
        ("needs_pasted_inside", "Options"),
        ("needs_pasted_definition", "Layout"),
        ("needs_bound", "BOUND"),
        ("needs_attribute", "DEVICE_INLINE"),
    ],
)
def test_a_kernel_that_needs_something_missing_names_it(device, kernel, name):
    assert f"depends on {name} " in reasons(device)[kernel]
    assert "config.h" in reasons(device)[kernel]


@pytest.mark.parametrize(
    ("kernel", "blocks"),
    [
        ("beside", {128}),
        ("touched", {None}),
        ("initialised", {None}),
        ("argument", {32}),
        ("shadowed", {None}),
        ("hidden", {32, None}),
        ("hidden_caller", {32, None}),
        ("conditional", {32, 64}),
        ("returned", {16}),
        ("method", {96}),
        ("sized<32>", {32, None}),
    ],
)
def test_launches_in_mended_host_code(host, kernel, blocks):
    assert {check.launch.block[0] for check in checks(host)[kernel]} == blocks


def test_an_instance_that_may_have_been_lost_is_listed(host):
    assert "--kernel 'sized<N>'" in reasons(host)["sized"]
    assert any(note.startswith("left out host code") for note in host.notes)


def test_a_missing_header_that_is_part_of_a_kernel(tmp_path):
    source = """
    struct Cell {
      int x;
    #include "members.inc"
    };
    __global__ void body(int *a) {
    #include "body.inc"
    }
    __global__ void layout(Cell *a) { a[threadIdx.x].x = 1; }
    __global__ void sound() {}
    """
    found = prepared(write(tmp_path, {"a.cu": source}))
    assert [each.name for each in found.kernels] == ["sound"]
    assert "body.inc is missing" in reasons(found)["body"]
    assert "members.inc is missing" in reasons(found)["layout"]


def test_options_settle_a_doubtful_macro(tmp_path):
    source = '#include "config.h"\n__global__ void k(int *a) {\n#if A || B\n*a = 1;\n#endif\n}'
    path = write(tmp_path, {"a.cu": source})
    assert not prepared(path, Request(CompileOptions(defines=("A",)))).kernels
    assert prepared(path, Request(CompileOptions(defines=("A",), undefines=("B",)))).kernels


def test_a_known_library_defines_only_its_own_macros(tmp_path):
    source = """
    #include <mpi.h>
    #ifdef _WIN32
    #include "only_on_windows.h"
    #endif
    #ifndef TILE
    #define TILE 32
    #endif
    __global__ void k(int *a) { a[threadIdx.x] = TILE; }
    """
    found = prepared(write(tmp_path, {"a.cu": source}))
    assert (len(found.kernels), found.notes[0]) == (1, "went on without the missing mpi.h")


def test_a_launch_that_a_missing_header_may_change_is_open(tmp_path):
    source = """
    #include "config.h"
    #ifndef THREADS
    #define THREADS 32
    #endif
    __global__ void k(int *a) { a[threadIdx.x % 32] = threadIdx.x; }
    void run(int *a) { k<<<1, THREADS>>>(a); }
    """
    assert {launch.block[0] for launch in launches(write(tmp_path, {"a.cu": source}))["k"]} == {32, None}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k(int *a) { a[i] = 1; }", "a.cu:1:31: error: use of undeclared identifier 'i'"),
        ('#include "gone.h"\n__global__ void k(int *a) { a[0] = 1 }', "a.cu:2:37: error: expected ';'"),
        ("__global__ void k(int *a) { a[0] = 1;", "expected '}'"),
        ("struct S { oops x; };\n__global__ void k(S *s) {}", "unknown type name 'oops'"),
        ("#error wrong platform\n__global__ void k() {}", "wrong platform"),
        ("this is not C++", "error"),
    ],
)
def test_a_genuine_error_is_clangs(tmp_path, source, message):
    with pytest.raises(InputError) as raised:
        prepared(write(tmp_path, {"a.cu": source}))
    assert message in str(raised.value)


def test_an_error_in_one_kernel_spares_the_others(tmp_path):
    found = prepared(write(tmp_path, {"a.cu": "__global__ void good() {}\n__global__ void bad() { oops; }"}))
    assert [each.name for each in found.kernels] == ["good"]
    assert "undeclared identifier 'oops'" in found.errors[0].message


def test_line_ends_and_encodings_do_not_matter(tmp_path):
    source = b'\xef\xbb\xbf#include "gone.h" // \xe9\r\nvoid f() { /* \xe9 */ gone(); }\r\n__global__ void k() {}\r\n'
    (kernel,) = prepared(write(tmp_path, {"a b.cu": source})).kernels
    assert kernel.location.line == 3


def test_every_kernel_that_is_not_checked_is_listed(tmp_path):
    source = """
    template <typename T, int N = 4> __global__ void never_used(T *a) {}
    template <int N = 4> __global__ void defaulted(int *a) {}
    #ifdef EXTRA
    __global__ void extra() {}
    __global__ void twin() { int x; }
    #else
    __global__ void twin() {}
    #endif
    #if __CUDA_ARCH__ >= 900
    __global__ void hopper() {}
    #endif
    #if 0
    __global__ void dead() {}
    #endif
    // __global__ void commented() {}
    __global__ void declared();
    """
    path = write(tmp_path, {"a.cu": source})
    found = prepared(path, Request(arch_given=True))
    assert [each.name for each in found.kernels] == ["defaulted<4>", "twin"]
    hints = {"never_used": "--kernel 'never_used<T, N>'", "extra": "-D EXTRA", "hopper": "--arch sm_90"}
    assert {name: hints[name] in reason for name, reason in reasons(found).items()} == dict.fromkeys(hints, True)
    asked = prepared(path, Request(kernels=("never_used<float>",)))
    assert ([each.name for each in asked.kernels], asked.unchecked) == (["never_used<float, 4>"], ())
    with pytest.raises(InputError, match="cannot instantiate"):
        prepared(path, Request(kernels=("never_used<3>",)))


def test_standard_names_that_a_missing_header_brought_in(tmp_path):
    source = """
    #include "common.h"
    __global__ void standard(half2 *a) { a[threadIdx.x] = __float2half2_rn(FLT_MAX); }
    __global__ void own(real *a) { a[threadIdx.x] = 0; }
    """
    found = prepared(write(tmp_path, {"a.cu": source}))
    assert [each.name for each in found.kernels] == ["standard"]
    assert "depends on real" in reasons(found)["own"]
    assert any(note.startswith("included cuda_fp16.h, cfloat") for note in found.notes)


def test_examples_instantiate_the_templates_that_take_ordinary_arguments(tmp_path):
    source = """
    template <class T, class Index, int N, bool B = false> __global__ void plain(T *a, Index i) { a[i] = N; }
    template <class T> __global__ void bits(T *a) { a[0] <<= 1; }
    template <class F> __global__ void apply(F f) { f(threadIdx.x); }
    """
    found = prepared(write(tmp_path, {"a.cu": source}), Request(examples=True))
    assert [each.name for each in found.kernels] == ["plain<float, int, 32, false>", "bits<int>"]
    assert list(reasons(found)) == ["apply"]
    assert not found.errors


def test_a_functor_or_lambda_under_a_doubtful_if_leaves_its_instance_unknown(tmp_path):
    source = """
    #include "gone.h"
    struct Plain { __device__ void operator()() {} };
    struct Doubtful { __device__ void operator()() {
    #ifndef NO_BARRIER
      __syncthreads();
    #endif
    } };
    template <class F> __global__ void k(F f) { f(); }
    void functors() { k<<<1, 64>>>(Plain()); k<<<1, 64>>>(Doubtful()); }
    void plain() { k<<<1, 64>>>([] __device__() {}); }
    void doubtful() { k<<<1, 64>>>([] __device__() { Doubtful()(); }); }
    """
    found = prepared(write(tmp_path, {"a.cu": source}))
    assert [each.name.rpartition("a.cu")[2] for each in found.kernels] == ["k<Plain>", ":10:29)>"]
    assert ["NO_BARRIER" in reason for reason in reasons(found).values()] == [True, True]
