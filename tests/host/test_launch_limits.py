"""Launches that CUDA refuses, each beside one that it accepts."""

import pytest

from projects import checks, prepared, write
from raceproof.checker.bad_launches import with_refusals
from raceproof.core.expression import parse
from raceproof.frontend import CompileOptions
from raceproof.ir.launch import Launch
from raceproof.project import Request
from raceproof.results import MemoryResult

SOURCE = """
#define KERNEL(name) __global__ void name(int n) {}
#define RAISE(kernel, bytes) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes)
#define WITH_STATIC(name) __global__ void name(int n) { __shared__ char own[1024]; own[threadIdx.x] = n; }
KERNEL(full) KERNEL(too_many) KERNEL(too_deep) KERNEL(too_tall) KERNEL(empty) KERNEL(swept) KERNEL(unreached)
KERNEL(open) KERNEL(guarded) KERNEL(wrongly_guarded) KERNEL(rows) KERNEL(rounded) KERNEL(queried)
__global__ void __launch_bounds__(128) bounded(int n) {}
void threads(int n) {
  full<<<dim3(1, 65535), dim3(32, 32)>>>(0);
  too_many<<<1, dim3(32, 33)>>>(0);
  too_deep<<<1, dim3(1, 1, 65)>>>(0);
  too_tall<<<dim3(1, 65536), 32>>>(0);
  empty<<<0, 32>>>(0);
  bounded<<<1, 256>>>(0);
  for (int size = 512; size <= 2048; size *= 2) swept<<<1, size>>>(0);
  if (n > 10 && n < 5) unreached<<<1, 2048>>>(0);
  open<<<1, n>>>(n);
  if (n <= 1024) guarded<<<1, n>>>(n);
  if (n > 1024) wrongly_guarded<<<1, n>>>(n);
  rows<<<dim3(1, n), 32>>>(n);
  rounded<<<(n + 255) / 256, 256>>>(n);
  int blocks, size;
  cudaOccupancyMaxPotentialBlockSize(&blocks, &size, queried);
  queried<<<1, size>>>(0);
}

KERNEL(usual) KERNEL(large) KERNEL(raised) KERNEL(raised_late) KERNEL(raised_little) KERNEL(raised_if_needed)
KERNEL(raised_once) KERNEL(raised_elsewhere) KERNEL(past_the_gpu) KERNEL(open_size) KERNEL(if_it_fits)
WITH_STATIC(beside_static) WITH_STATIC(fits_beside_static)
void setup() { RAISE(raised_elsewhere, 65536); }
void shared(int n) {
  usual<<<1, 32, 49152>>>(0);
  large<<<1, 32, 49153>>>(0);
  beside_static<<<1, 32, 49152>>>(0);
  fits_beside_static<<<1, 32, 48128>>>(0);
  RAISE(raised, 65536); raised<<<1, 32, 65536>>>(0);
  raised_late<<<1, 32, 65536>>>(0); RAISE(raised_late, 65536);
  RAISE(raised_little, 60000); raised_little<<<1, 32, 65536>>>(0);
  if (n > 49152) RAISE(raised_if_needed, n);
  raised_if_needed<<<1, 32, n>>>(n);
  static bool is_done;
  if (!is_done) RAISE(raised_once, 65536), is_done = true;
  raised_once<<<1, 32, 65536>>>(0);
  raised_elsewhere<<<1, 32, 65536>>>(0);
  RAISE(past_the_gpu, 200000); past_the_gpu<<<1, 32, 200000>>>(0);
  open_size<<<1, 32, n * sizeof(float)>>>(n);
  cudaDeviceProp gpu;
  cudaGetDeviceProperties(&gpu, 0);
  if (gpu.sharedMemPerBlock >= 65536) if_it_fits<<<1, 32, 65536>>>(0);
}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("limits"), {"a.cu": SOURCE})


def verdicts(found, request=None):
    """Of each kernel, the memory result of its first check that is not safe, if the kernel itself is."""
    results = {
        name: [with_refusals(MemoryResult("safe"), check.launch) for check in own]
        for name, own in checks(found, request).items()
    }
    return {name: next((each for each in own if each.verdict != "safe"), own[0]) for name, own in results.items()}


@pytest.fixture(scope="module")
def found(path):
    return prepared(path)


@pytest.fixture(scope="module")
def results(found):
    return verdicts(found)


def test_launches_within_the_limits(results):
    accepted = ("full", "empty", "unreached", "guarded", "rounded", "usual", "fits_beside_static", "raised")
    assert {results[name] for name in (*accepted, "raised_once", "raised_elsewhere")} == {MemoryResult("safe")}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("too_many", "a block has 1,056 threads, and CUDA allows 1,024"),
        ("too_deep", "blockDim.z is 65"),
        ("too_tall", "gridDim.y is 65,536"),
        ("bounded", "__launch_bounds__ of bounded allow 128"),
        ("swept", "2,048 threads"),
        ("wrongly_guarded", "CUDA allows 1,024"),
        ("large", "cudaFuncAttributeMaxDynamicSharedMemorySize"),
        ("beside_static", "beside 1,024 static bytes the kernel may have 48,128"),
        ("raised_late", "may have 49,152"),
        ("raised_little", "may have 60,000"),
        ("past_the_gpu", "166,912"),
    ],
)
def test_launches_that_are_always_refused(results, name, words):
    (finding,) = results[name].findings
    assert (results[name].verdict, finding.kind, finding.confirmed) == ("fault", "bad-launch", True)
    assert words in finding.explanations[0]
    assert f"{name}<<<" in SOURCE.lstrip().splitlines()[finding.accesses[0].location.line - 1]


@pytest.mark.parametrize(
    ("name", "condition", "least"),
    [
        ("open", "n <= 1024", 1025),
        ("rows", "n <= 65535", 65536),
        ("open_size", "n * 4 <= 49152", 12289),
        ("raised_if_needed", "n <= 166912", 166913),
    ],
)
def test_an_open_size_gives_a_condition(results, name, condition, least):
    assert (results[name].verdict, results[name].conditions) == ("conditional", (condition,))
    assert results[name].findings[0].values["n"] >= least


def test_a_value_that_was_not_followed_confirms_nothing(results):
    assert results["queried"] == MemoryResult("conditional", ("blockDim.x <= 1024",))
    assert results["if_it_fits"].verdict == "possible-fault"


def test_a_limit_that_was_raised_out_of_sight_is_an_assumption(found):
    premises = {name: own[0].launch.size_premises for name, own in checks(found).items()}
    assert premises["raised_elsewhere"] == premises["raised_once"] != premises["raised"] == ()


def test_options_settle_a_size(found):
    assumed = verdicts(found, Request(launch=Launch(assumptions=(parse("blockDim.x <= 1024"),))))
    assert assumed["open"].verdict == assumed["queried"].verdict == "safe"
    fixed = verdicts(found, Request(launch=Launch(block=(32, 1, 1), arguments={"n": 70000})))
    assert (fixed["too_many"].verdict, fixed["rows"].verdict) == ("safe", "fault")


def test_a_later_architecture_has_more_shared_memory(path):
    request = Request(options=CompileOptions(arch="sm_90"))
    assert verdicts(prepared(path, request), request)["past_the_gpu"].verdict == "safe"
