"""Verdicts on memory for torch extensions as models write them, with no check of a tensor's rank."""

import pytest

import raceproof

SOURCE = """
#include <torch/extension.h>
#define CASE(name, body, tensor, count, width) \\
  __global__ void name(float *a, int n, int m) { int i = blockIdx.x * blockDim.x + threadIdx.x; body; } \\
  void run_##name(torch::Tensor x) { \\
    auto t = tensor; int n = count; name<<<(n + 255) / 256, 256>>>(t.data_ptr<float>(), n, width); }
#define MADE torch::empty({x.size(0), x.size(1)}, x.options())
CASE(guarded, if (i < n) a[i] = 0, x, x.size(0), 1)
CASE(unguarded, a[i] = 0, x, x.size(0), 1)
CASE(off_by_one, if (i <= n) a[i] = 0, x, x.size(0), 1)
CASE(further_dimension, if (i < n) a[i * 784 + 783] = 0, x, x.size(0), 1)
CASE(made, if (i < n) a[i] = 0, MADE, t.numel(), 1)
CASE(made_unguarded, a[i] = 0, MADE, t.numel(), 1)
CASE(end_of_row, if (i < n) a[i / m * m + m - 1] = 0, x, x.numel(), x.size(-1))
CASE(past_the_row, if (i < n) a[i / m * m + m] = 0, x, x.numel(), x.size(-1))

__global__ void pitched(char *a, size_t pitch) { *(float4 *)(a + threadIdx.x * pitch) = {}; }
void run_pitched() { char *a; size_t pitch; cudaMallocPitch(&a, &pitch, 100, 32); pitched<<<1, 32>>>(a, pitch); }
"""


@pytest.fixture(scope="module")
def results():
    return {each.name: each.memory for each in raceproof.check(SOURCE, checks=["memory"], timeout=120, jobs=1).kernels}


@pytest.mark.parametrize("name", ["guarded", "made", "end_of_row", "pitched"])
def test_a_sound_kernel_is_safe(results, name):
    assert results[name].verdict == "safe", results[name]


@pytest.mark.parametrize("name", ["unguarded", "off_by_one", "made_unguarded", "past_the_row"])
def test_an_overrun_is_a_fault(results, name):
    assert results[name].verdict == "fault", results[name]
    assert [(each.kind, each.replayed) for each in results[name].findings] == [("out-of-bounds", True)]


def test_a_dimension_that_the_host_does_not_read_is_a_condition(results):
    memory = results["further_dimension"]
    assert (memory.verdict, memory.conditions, memory.findings) == ("conditional", ("length(a) >= 784 * n",), ())
