"""What reports say of why a finding happens, with the real engines."""

import shlex
from dataclasses import replace

import pytest

import raceproof
from command import raceproof as command
from projects import write
from raceproof.report.issues import issues_in
from raceproof.report.rules import RULE_TEXTS

SOURCE = """\
#include "third_party/tiles/copy.cuh"
__global__ void own_mask(int *o) { __syncwarp(0xffff); }
__global__ void blocks(int *o) { o[threadIdx.x] = blockIdx.x; }
__global__ void aliased(const int *in, int *out) { out[threadIdx.x] = in[threadIdx.x + 1]; }
__global__ void caused(int *o) {
  __shared__ int flag;
  if (threadIdx.x == 0) flag = 0;
  __syncthreads();
  if (threadIdx.x == 5) flag = 1;
  if (flag) __syncthreads();
  __syncthreads();
}
__global__ void mixed(const int *target, int *out, int *last, int *rows, int pitch, float scale) {
  out[target[threadIdx.x]] = threadIdx.x;
  rows[threadIdx.x * pitch] = threadIdx.x * scale;
  __syncthreads();

  *last = threadIdx.x;
}
__global__ void calls_library(int *o) {
  tiles::copy(o);
}
__global__ void slots(int *o, int *next) { o[atomicAdd(next, 1) / 2] = threadIdx.x; }
void run(int *a, int *b, int *c, int *d, int pitch, float scale) {
  own_mask<<<1, 32>>>(a);
  blocks<<<2, 32>>>(a);
  aliased<<<1, 32>>>(a, a);
  caused<<<1, 64>>>(a);
  mixed<<<1, 32>>>(a, b, c, d, pitch, scale);
  slots<<<1, 32>>>(a, b);
  calls_library<<<1, 32>>>(a);
}
"""
LIBRARY = """\
namespace tiles {
__device__ void store(int *p) { *p = threadIdx.x; }
__device__ void step(int *p) { store(p); }
__device__ void copy(int *p) { step(p); }
}
"""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("causes"), {"k.cu": SOURCE, "third_party/tiles/copy.cuh": LIBRARY})
    return raceproof.check(path, checks="races", jobs=1)


def only(report, name):
    return replace(report, kernels=tuple(each for each in report.kernels if each.name == name))


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("own_mask", "must be in the mask that it gives", "different barrier"),
        ("blocks", "by different blocks, which no barrier can order", "no barrier between them"),
        ("aliased", "in and out are aliased", "invented"),
        ("caused", "the cause is a race on flag", "invented"),
        ("caused", "race: write and read of flag", "exact"),
        ("slots", "two writes of o", "fence"),
        ("calls_library", "inside tiles::copy, at tiles/copy.cuh:2", "called from"),
    ],
)
def test_the_cause_is_named(checked, name, said, unsaid):
    text = raceproof.render(only(checked, name))
    assert (said in text, unsaid in text) == (True, False), text


def test_what_happens_on_any_input_comes_first_and_the_rest_says_what_was_invented(checked):
    text = raceproof.render(only(checked, "mixed"))
    lines = [line.strip() for line in text.splitlines() if line.startswith("race:") or "invented" in line]
    assert [line.split("[")[0] for line in lines] == [
        "race: two writes of last",
        "race: two writes of rows",
        "= this example uses invented sizes for pitch",
        "race: two writes of out",
        "= this needs invented contents of target",
    ]
    assert "scale =" not in text


def test_a_block_too_small_to_fill_a_tile_counts_as_invented():
    source = "__global__ void k(int *o) { __shared__ int s[2]; s[threadIdx.x] = 1; __syncthreads(); *o = s[1]; }"
    (kernel,) = raceproof.check(source, grid=1, assume="blockDim.x <= 2", jobs=1, checks="memory").kernels
    assert kernel.memory.findings[0].circumstances.invented_sizes == ("blockDim.x",)


def test_contents_that_replace_an_initialiser_are_invented():
    source = """
    __constant__ int order[4] = {1, 2, 3, 0};
    __global__ void permute(int *out) { out[order[threadIdx.x] & 3] = threadIdx.x; }"""
    (kernel,) = raceproof.check(source, block=4, grid=1, jobs=1, checks="races").kernels
    assert kernel.findings[0].circumstances.invented_contents == ("order",)


def test_a_finding_in_a_library_is_placed_at_the_call_and_keeps_its_first_fingerprint(checked):
    moved = only(checked, "calls_library")
    (finding,) = moved.kernels[0].findings
    assert {(each.location.line, each.in_library.line) for each in finding.accesses} == {(21, 2)}
    inside = tuple(replace(each, location=each.in_library, in_library=None) for each in finding.accesses)
    unmoved = replace(moved, kernels=(replace(moved.kernels[0], findings=(replace(finding, accesses=inside),)),))
    before, after = (raceproof.render(each, "sarif").split('"raceproof/v1": ')[1][:34] for each in (unmoved, moved))
    assert before == after


def test_a_comment_that_accepts_a_divergence_accepts_its_cause():
    kernel = SOURCE[SOURCE.index("__global__ void caused") : SOURCE.index("__global__ void mixed")]
    source = kernel.replace("  __syncthreads();\n}", "  __syncthreads(); // raceproof-ignore: known\n}")
    (result,) = raceproof.check(source, block=64, grid=1, checks="races").kernels
    assert [(each.kind, bool(each.accepted)) for each in result.findings] == [("divergence", True), ("race", True)]


def test_a_value_from_an_absent_lane_is_not_blamed_on_textures():
    source = "__global__ void k(int *o) { o[threadIdx.x] = __shfl_down_sync(0xffffffff, 1, 16); }"
    text = raceproof.render(raceproof.run(source, block=20, grid=1, checks="races").report, "json")
    assert ("a lane that is absent" in text, "texture" in text) == (True, False)


def test_an_alarm_that_was_not_reproduced_is_never_called_exact(tmp_path):
    path = write(tmp_path, {"k.cu": version("possible-race", "+")})
    text = command("check", path, "--engine", "static", "--checks", "races", "-v").out
    assert ("not reproduced" in text, "exact" in text) == (True, False)


def test_the_witness_gives_nvcc_each_macro_as_it_was_given(tmp_path):
    path = write(tmp_path, {"k.cu": "__global__ void k(int *o) { *o = threadIdx.x; }"})
    command("check", path, "-D", 'V="1.0"', "-D", "PAIR=1,2", "--save-witness", tmp_path / "w")
    line = next(line for line in (tmp_path / "w/k-k-1.cu").read_text().splitlines() if " nvcc " in line)
    assert {'-DV="1.0"', r"-DPAIR=1\,2"} <= set(shlex.split(line))


def version(rule, dropped):
    return "".join(f"{line[2:]}\n" for line in RULE_TEXTS[rule].change.splitlines() if line[0] != dropped)


def rules_of(source):
    issues = issues_in(raceproof.check(source, jobs=1))
    return {issue.rule for issue in issues} | {issue.finding.kind for issue in issues if issue.rule == "fault"}


@pytest.mark.parametrize("rule", RULE_TEXTS)
def test_each_example_of_explain_breaks_its_rule_and_its_fix_is_proved(rule):
    assert rule in rules_of(version(rule, "+"))
    assert rules_of(version(rule, "-")) <= {"unproved-memory"} - {rule}


def test_explain_lists_the_rules_and_refuses_others():
    assert all(rule in command("explain").out for rule in ("race", "out-of-bounds"))
    assert "+     __syncthreads();" in command("explain", "race").out
    done = command("explain", "deadlock")
    assert (done.code, "the rules are race, divergence" in done.err) == (2, True)
