"""Calls through pointers that come from outside the kernel, and launches from device code."""

import pytest

from loaded import File
from raceproof.checker.verdict import check_kernel
from raceproof.dynamic.commands import run_kernel
from raceproof.ir import instructions as ins
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.passes.launch_binding import bind_launch
from static_support import Kernels

ONE_BLOCK = Launch((64, 1, 1), (1, 1, 1))
STEPS = """
struct Pair { int at, value; };
typedef void (*Step)(int *, Pair);
__device__ void own(int *p, Pair x) { p[x.at] = x.value; }
__device__ void halved(int *p, Pair x) { p[x.at / 2] = x.value; }
__device__ Step first = own, second = halved, table[2];
__constant__ Step fixed[2];
struct Job { int size; Step step; };
#define ARGUMENTS int *a, Step step, Job job, const Job *jobs, int n
"""
SOURCES = {
    "argument": "step",
    "member": "job.step",
    "variable": "second",
    "table": "table[n]",
    "constant": "fixed[n & 1]",
    "memory": "jobs[n].step",
}
CALLS = File(
    STEPS
    + "".join(
        f"__global__ void {name}_{stride}(ARGUMENTS) {{ int t = threadIdx.x; {pointer}(a, {{{stride} * t, t}}); }}\n"
        for name, pointer in SOURCES.items()
        for stride in (1, 2)
    )
    + "__global__ void compared(ARGUMENTS) { if (step == halved) a[0] = threadIdx.x; }\n"
)


@pytest.mark.parametrize("source", SOURCES)
def test_an_open_pointer_names_any_function_whose_address_is_taken(source):
    rules = Rules(checks=("races",))
    proved = check_kernel(CALLS[f"{source}_2"], ONE_BLOCK, rules)
    assert proved.verdict == "race-free"
    assert any(each.endswith("names own or halved") for each in proved.assumptions)
    twin = check_kernel(CALLS[f"{source}_1"], ONE_BLOCK, rules)
    assert twin.verdict == "race"
    assert twin.findings[0].accesses[0].location.line == CALLS.line_of("void halved")


def test_an_argument_may_equal_a_function():
    assert check_kernel(CALLS["compared"], ONE_BLOCK, Rules(checks=("races",))).verdict == "race"


CALLER = "__global__ void k(ARGUMENTS) { step(a, {0, 0}); }"
VIRTUAL = """struct Base { __device__ virtual void go(int *p) {} };
__global__ void k(Base *given, int *a) { Base made; made.go(a); given->go(a); }"""


@pytest.mark.parametrize(
    "file",
    [
        File(STEPS + CALLER, defines=("__CUDACC_RDC__",)),
        File(STEPS + "__device__ void elsewhere(int *, Pair);\n__device__ Step third = elsewhere;\n" + CALLER),
        File(VIRTUAL),
    ],
    ids=["linked", "declared", "virtual"],
)
def test_a_pointer_that_may_name_other_functions_is_not_modelled(file):
    assert any("may name any function" in each.reason for each in file.all("k", ins.Unmodelled))


CHILDREN = """
struct alignas(16) Wide { char tag; int *out; };
__device__ int total, seen;
__device__ void elsewhere();
__global__ void fill(int *p) { p[threadIdx.x] = 1; }
__global__ void copy(const int *from, char pad, Wide to) { to.out[threadIdx.x] = from[threadIdx.x]; }
__global__ void swap(int *idle, int *p, int depth) { *p = 1; if (depth) swap<<<1, 1>>>(p, idle, depth - 1); }
__global__ void count() { atomicAdd(&total, -1); }
__global__ void look() { total = seen; }
__global__ void follow(int **list) { **list = 1; }
__global__ void opaque() { elsewhere(); }
"""
STREAM = "cudaStream_t q; cudaStreamCreateWithFlags(&q, cudaStreamNonBlocking);"
LAUNCHES = Kernels(
    {
        "after_a_barrier": ("race-free", "a[t] = 0; SYNC if (!t) fill<<<1, 64>>>(a);"),
        "no_barrier": ("unknown", "a[t] = 0; if (!t) fill<<<1, 64>>>(a);"),
        "other_blocks": ("unknown", "a[i] = 0; SYNC if (!i) fill<<<1, 64>>>(a);", {"grid": 2}),
        "left_early": ("unknown", "a[t] = 0; if (t) return; SYNC fill<<<1, 64>>>(a);"),
        "used_afterwards": ("unknown", "if (!t) fill<<<1, 64>>>(a); SYNC b[t] = a[t]; SYNC"),
        "next_round": ("unknown", "for (int r = 0; r < n; r++) { a[t] = r; SYNC if (!t) fill<<<1, 64>>>(a); SYNC }"),
        "one_thread": ("race-free", STREAM + "a[n] = 0; fill<<<1, 64, 0, q>>>(a); cudaStreamDestroy(q);", {"block": 1}),
        "one_thread_late": ("unknown", "fill<<<1, 64>>>(a); a[n] = 0;", {"block": 1}),
        "tail": ("race-free", "a[i] = 0; if (!i) fill<<<1, 64, 0, cudaStreamTailLaunch>>>(a);", {"grid": 2}),
        "own_race": ("race", "if (!t) fill<<<1, 64>>>(a); b[0] = t;"),
        "both_read": ("race-free", "b[t] = in[t]; if (!t) copy<<<1, 64>>>(in, 0, Wide{0, a});"),
        "child_reads": ("unknown", "b[t] = in[t]; if (!t) copy<<<1, 64>>>(b, 0, Wide{0, a});"),
        "inside_a_struct": ("unknown", "b[t] = in[t]; if (!t) copy<<<1, 64>>>(in, 0, Wide{0, b});"),
        "grandchild": ("unknown", "b[t] = 0; if (!t) swap<<<1, 1>>>(b, a, n);"),
        "both_atomic": ("race-free", "b[t] = atomicAdd(&total, 1); count<<<1, 1>>>();"),
        "disturbed_tickets": ("possible-race race unknown", "b[atomicAdd(&total, 1)] = t; count<<<1, 1>>>();"),
        "variable": ("unknown", "if (!t) { look<<<1, 1>>>(); seen = 1; }"),
        "loaded_pointer": ("unknown", "b[t] = 0; if (!t) follow<<<1, 1>>>((int **)a);"),
        "shared_memory": ("unknown", "if (!t) fill<<<1, 64>>>(s);"),
        "child_not_understood": ("unknown", "if (!t) opaque<<<1, 1>>>();"),
    },
    CHILDREN,
)


@pytest.mark.parametrize("name", LAUNCHES.rows)
def test_a_launch_is_harmless_only_if_the_child_cannot_meet_its_parent(name):
    LAUNCHES.assert_verdict(name)


def test_a_run_says_that_it_left_out_the_children():
    run = run_kernel(bind_launch(LAUNCHES.file["after_a_barrier"], ONE_BLOCK), ONE_BLOCK, Rules())
    assert any("were not run" in each for each in run.warnings)
