"""The lengths of buffers that host code gives, each beside a twin in which the length must not be believed."""

import pickle

import pytest

from projects import checks, prepared, write
from raceproof.core.expression import evaluate, parse, show
from raceproof.ir.launch import Launch
from raceproof.project import Request, plan

CUDA = """
#include <thrust/device_vector.h>
#include <utility>
#define KERNEL(name) __global__ void name(float *a, int n) { a[threadIdx.x] = n; }
#define START(kernel, pointer) kernel<<<1, 32>>>(pointer, n)
int opaque(); void renew(float **); void fill(float *);
static float *floats(size_t count) { float *made; cudaMalloc(&made, count * sizeof(float)); return made; }

KERNEL(plain) KERNEL(managed) KERNEL(pooled) KERNEL(pinned) KERNEL(wrapped) KERNEL(shifted) KERNEL(chosen)
KERNEL(narrow) KERNEL(pitched) KERNEL(in_vector) KERNEL(resized)
void allocate(int n, bool is_large) {
  float *a;
  size_t pitch;
  cudaMalloc(&a, n * sizeof(float)); START(plain, a);
  cudaMallocManaged(&a, n * sizeof(float)); START(managed, a);
  cudaMallocAsync(&a, n * sizeof(float), 0); START(pooled, a);
  cudaMallocHost(&a, n * sizeof(float)); START(pinned, a);
  START(wrapped, floats(n));
  START(shifted, floats(n) + 3);
  START(chosen, n > 100 ? floats(n) : floats(100));
  cudaMalloc(&a, unsigned(n) * 4u); START(narrow, a);
  cudaMallocPitch(&a, &pitch, 100, 7); pitched<<<1, 32>>>(a, pitch);
}
void vectors(int n) {
  thrust::device_vector<float> v(n), w(n, 1.0f);
  START(in_vector, thrust::raw_pointer_cast(v.data()));
  w.resize(1);
  START(resized, thrust::raw_pointer_cast(w.data()));
}

KERNEL(swapped) KERNEL(unequal) KERNEL(regrown) KERNEL(renewed) KERNEL(unrelated) KERNEL(halved) KERNEL(twice)
KERNEL(given) KERNEL(given_shifted)
void lose(float *input, int n, int m) {
  float *a = floats(n), *b = floats(n), *c = floats(64), *d = floats(32), *e = floats(64), *f = floats(64);
  while (opaque()) { START(swapped, a); std::swap(a, b); }
  while (opaque()) { START(unequal, c); std::swap(c, d); }
  while (opaque()) { START(regrown, e); e = floats(opaque()); }
  renew(&f); START(renewed, f);
  START(unrelated, floats(m));
  float *g = floats(1000);
  for (int left = 1000; opaque(); left = left * 2 / 3) halved<<<1, 32>>>(g, left);
  START(twice, floats(50)); START(twice, floats(40));
  START(given, input); START(given_shifted, input + 1);
}

KERNEL(fresh) KERNEL(second) KERNEL(copied) KERNEL(cleared) KERNEL(half_cleared) KERNEL(stored) KERNEL(passed)
KERNEL(looped) KERNEL(cleared_once) KERNEL(maybe_cleared)
void contents(const float *host, int n) {
  float *a = floats(32); START(fresh, a); START(second, a);
  a = floats(32); cudaMemcpy(a, host, 128, cudaMemcpyHostToDevice); START(copied, a);
  a = floats(32); cudaMemset(a, 0, 128); START(cleared, a);
  a = floats(32); cudaMemset(a, 0, 64); START(half_cleared, a);
  cudaMallocManaged(&a, 128); a[n] = 1; START(stored, a);
  a = floats(32); fill(a); START(passed, a);
  a = floats(32); while (opaque()) START(looped, a);
  a = floats(32); cudaMemset(a, 0, 128); while (opaque()) START(cleared_once, a);
  a = floats(32); if (opaque()) cudaMemset(a, 0, 128); START(maybe_cleared, a);
}

KERNEL(sized) KERNEL(fixed)
struct Image { int width; float *pixels; };
__global__ void in_struct(Image image) { image.pixels[threadIdx.x] = image.width; }
void others(int n) {
  if (n < 1) return;
  sized<<<1, 32, n * sizeof(float)>>>(nullptr, n);
  in_struct<<<1, 32>>>({n, floats(n)});
  fixed<<<1, 32>>>(floats(32), 32);
}
"""

TORCH = """
#include <torch/extension.h>
#define KERNEL(name) __global__ void name(float *a, int n, int m) { a[threadIdx.x] = n + m; }
#define CASE(name, tensor, n, m, ...) KERNEL(name) torch::Tensor run_##name(torch::Tensor x, torch::Tensor y) { \\
  __VA_ARGS__; auto t = tensor; name<<<1, 32>>>(t.data_ptr<float>(), n, m); return t; }
CASE(whole, x, x.numel(), 1)
CASE(like, torch::empty_like(x), x.numel(), 1)
CASE(dense, x.contiguous(), x.numel(), 1)
CASE(made, torch::zeros({x.size(0), x.size(1)}, x.options()), x.size(0), x.size(1))
CASE(ranked, x, x.size(0), x.size(-1), TORCH_CHECK(x.dim() == 2))
CASE(switched, x, x.size(0), 1, int cols = x.size(1); TORCH_CHECK(x.dim() == 2 && cols == 5))
CASE(unranked, x, x.size(0), x.size(1))
CASE(alike, y, x.numel(), 1, TORCH_CHECK(x.sizes() == y.sizes()))
CASE(unrelated, y, x.numel(), 1)
CASE(viewed, x.view({-1, 8}), x.numel(), 1)
CASE(row, x.new_empty({4, x.size(0)})[1], x.size(0), 1)
CASE(strided, x, x.numel(), x.stride(0))
CASE(cloned, x.clone(), x.numel(), 1)
__global__ void bound(const float *a, float *b) { b[threadIdx.x] = a[threadIdx.x + 1]; }
void start(torch::Tensor x, torch::Tensor y) { bound<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>()); }
PYBIND11_MODULE(extension, m) { m.def("whole", &run_whole, "whole"); m.def("start", &start, "start"); }
__global__ void accessed(torch::PackedTensorAccessor32<float, 2> a) { a[0][threadIdx.x] = 1; }
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return pickle.loads(pickle.dumps(prepared(write(tmp_path_factory.mktemp("lengths"), {"a.cu": CUDA}))))


@pytest.fixture(scope="module")
def planned(found):
    return {name: own[0].launch for name, own in checks(found).items()}


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    found = prepared(write(tmp_path_factory.mktemp("tensors"), {"a.cu": TORCH}))
    return {name: check.launch for name, (check,) in checks(found).items()}


def remaining(launch, name="a", **values):
    size = launch.buffers[name].remaining if name in launch.buffers else None
    return size and evaluate(size, values.__getitem__, None)


def lower_bounds(launch):
    return [text for text in map(show, launch.size_assumptions) if "length(" in text]


@pytest.mark.parametrize("name", ["plain", "managed", "pooled", "pinned", "wrapped", "in_vector"])
def test_an_allocation_has_the_size_that_was_asked_for(planned, name):
    assert remaining(planned[name], n=10) == 40
    assert planned[name].buffers["a"].allocated_at


def test_an_offset_shortens_a_buffer_and_lowers_its_alignment(planned):
    buffer = planned["shifted"].buffers["a"]
    assert (remaining(planned["shifted"], n=10), show(buffer.offset), buffer.alignment) == (28, "12", 4)
    assert (planned["given_shifted"].buffers["a"].alignment, planned["given"].buffers) == (4, {})


def test_each_path_has_its_own_length(planned):
    assert [remaining(planned["chosen"], n=n) for n in (5, 200)] == [400, 800]


def test_a_size_in_32_bits_wraps(planned):
    assert remaining(planned["narrow"], n=2**30 + 5) == 20


def test_pitched_rows_have_the_pitch(planned):
    launch = planned["pitched"].with_sizes()
    assert remaining(launch, **dict.fromkeys(["n", *launch.host_variables], 512)) == 7 * 512


def test_buffers_that_a_loop_swaps_have_the_length_of_the_shortest(planned):
    assert remaining(planned["swapped"], n=10) == 40
    assert (remaining(planned["unequal"]), lower_bounds(planned["unequal"])) == (None, ["length(a) >= 32"])


@pytest.mark.parametrize("name", ["regrown", "renewed", "unrelated", "given", "resized"])
def test_a_length_that_may_be_wrong_is_not_given(planned, name):
    assert (remaining(planned[name]), lower_bounds(planned[name])) == (None, [])


def test_a_length_cannot_show_a_fault_if_an_argument_was_lost(planned):
    assert (remaining(planned["halved"]), lower_bounds(planned["halved"])) == (None, ["length(a) >= 1000"])


def test_launches_that_differ_only_in_a_length_are_checked_once_with_the_shorter(found):
    (check,) = checks(found)["twice"]
    assert remaining(check.launch) == 160


def test_what_a_buffer_holds(planned):
    expected = dict.fromkeys(("second", "copied", "half_cleared", "stored", "passed"), "any")
    expected |= {"fresh": "unwritten", "looped": "unwritten", "cleared": "zero"}
    expected |= {"cleared_once": "any", "maybe_cleared": "any"}
    assert {name: planned[name].buffers["a"].contents for name in expected} == expected


def test_shared_memory_and_pointers_in_structs(planned):
    assert show(planned["sized"].shared_size) == "n * 4"
    assert show(planned["in_struct"].buffers["image.pixels"].remaining) == "image.width * 4"


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({"block": (64, 1, 1)}, 128),
        ({"arguments": {"n": 32}}, 128),
        ({"arguments": {"n": 64}}, None),
        ({"assumptions": (parse("length(a) == 5"),)}, None),
    ],
)
def test_options_win_over_lengths(found, options, length):
    selected = next(each for each in found.kernels if each.name == "fixed")
    (check,) = plan(found, selected, Request(launch=Launch(**options))).checks
    assert remaining(check.launch) == length


@pytest.mark.parametrize(
    ("name", "elements"),
    [
        ("whole", 16),
        ("like", 16),
        ("dense", 16),
        ("alike", 16),
        ("viewed", 16),
        ("row", 16),
        ("made", 48),
        ("switched", 80),
        ("ranked", 48),
    ],
)
def test_a_tensor_has_its_numel(tensors, name, elements):
    assert remaining(tensors[name], n=16, m=3) == 4 * elements


def test_a_tensor_of_unchecked_rank_may_be_longer(tensors):
    assert (remaining(tensors["unranked"]), lower_bounds(tensors["unranked"])) == (None, ["length(a) >= n * m"])
    assert any("empty" in each for each in tensors["unranked"].size_premises)


@pytest.mark.parametrize("name", ["unrelated", "strided"])
def test_a_tensor_whose_length_is_not_tied_to_the_arguments(tensors, name):
    assert (remaining(tensors[name]), lower_bounds(tensors[name])) == (None, [])


def test_the_tensors_of_a_function_that_is_bound_to_python_are_separate(tensors):
    assert not any("overlap" in each for each in tensors["bound"].premises)


def test_what_a_tensor_holds(tensors):
    expected = {"like": "unwritten", "made": "zero", "cloned": "any", "whole": "any"}
    assert {name: tensors[name].buffers["a"].contents for name in expected} == expected


def test_a_contiguous_accessor_has_the_product_of_its_sizes(tensors):
    assert remaining(tensors["accessed"], "a.data_", **{"a.sizes_[0]": 3, "a.sizes_[1]": 5}) == 60
