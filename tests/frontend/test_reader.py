"""From LLVM to the kernel IR."""

import pytest

from loaded import File
from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm import inliner
from raceproof.ir import instructions as ins
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.printer import show_kernel
from raceproof.ir.validator import InvalidKernelError, validate_kernel
from raceproof.ir.values import BOOL, F32, I8, I16, I32, I64, POINTER, Constant, Undefined

FILE = File(r"""
#include <algorithm>
__global__ void __launch_bounds__(128, 2) count(int *out, unsigned n) {
  assert(n > 1);
  for (int i = 0; i < n; i++) out[i] = i;
}

struct Base { const float *data; };
struct View : Base { short dims[2]; bool flag; union { char small; int large; }; unsigned bits : 3, more : 9; };
__global__ void structs(View view, unsigned char (*rows)[8], bool on, int) {
  rows[view.dims[1]][0] = *view.data + view.large;
}
struct Table { int *left, *right, sizes[4]; };
__global__ void indexed(Table table, int i) { table.left[table.sizes[i]] = *table.right; }

struct Particle { float mass; unsigned id[2]; };
__constant__ int tuned[2] = {1, 2};
__constant__ const int fixed[2] = {3, 4};
__device__ unsigned ticket = 7;
extern __shared__ float first[];
extern __shared__ int second[];
__global__ void variables(int i) {
  __shared__ Particle tile[2][3];
  tile[i][i].mass = tuned[0] + fixed[i] + fixed[1] + ticket + first[0] + second[1];
}

__noinline__ __device__ void put(int *p) { atomicAdd(p, 1); /* innermost */ }
__device__ void middle(int *p) { put(p); /* middle */ }
__global__ void nested(int *p) { middle(p); /* outermost */ }

__global__ void unused(int *p, volatile int *v, float4 *q) { int x = *p; *v; float4 copy = *q; *p = 1; *p = 1; }
__global__ void uninitialised(int *p, bool c) { int i; if (c) i = 3; p[i] = 0; }
__global__ void choice(int *p, int a, int b) { __shared__ int s; p[0] = a ? s : b; p[std::min(a, std::max(b, 4))] = 0; }

__global__ void swapped(int i) { __shared__ int a[4], b[4]; int *both[2] = {a, b}; *both[i] = 1; }
__global__ void rotated(int i) { __shared__ int a[4], b[4]; int *ring[6] = {a, b, a + 1}; *ring[i] = 1; }

__global__ void aligned() { *(int *)(((size_t)first + 15) & ~15ul) = 1; }

__device__ int depth(int n) { return n ? depth(n - 1) : 0; }
__global__ void recursive(int *p) { *p = depth(*p); }
__global__ void bounded(int *p) { *p = depth(9) + 6; }
__device__ void elsewhere(int *);
__global__ void bodiless(int *p) { elsewhere(p); }
__global__ void dead(int *p) { int never = 0; if (never) elsewhere(p); }

typedef void (*Step)(int *);
__device__ void one(int *p) { *p = 1; }
__device__ void two(int *p) { *p = 2; }
__device__ void three(int *p) { *p = 3; }
__device__ const Step steps[] = {two, three};
struct Shape { virtual __device__ void draw(int *p) { *p = 4; } };
struct Circle : Shape { __device__ void draw(int *p) override { *p = 5; } };
__device__ void call(Step step, int *p) { step(p); }
__global__ void passed(int *p) { call(one, p); }
__global__ void chosen(int *p, bool c) { Step step = one; if (c) step = three; step(p); }
__global__ void tabled(int *p, int i) { steps[i](p); }
__global__ void overridden(int *p) { Circle circle; Shape &shape = circle; shape.draw(p); }
__global__ void anything(int *p, void *step) { ((Step)step)(p); }

template <int N> __device__ void doubling(int *p) { if constexpr (N) doubling<N - 1>(p), doubling<N - 1>(p); }
__global__ void huge(int *p) { doubling<40>(p); }
__global__ void deep(int *p) { doubling<200>(p); }
""")


def test_printed_form():
    assert FILE["count"].max_threads == 128
    assert show_kernel(FILE["count"]).splitlines() == [
        "kernel count(ptr %out, i32 %n)",
        "  global int @out",
        "b0:",
        "  bind out %out",
        "  bind n %n",
        "  %0 = i1 compare ugt %n 1",
        "  assume %0",
        "  bind i 0 signed",
        "  jump b1",
        "b1:",
        "  %1 = i32 phi [b0:0, b2:%5]",
        "  bind i %1 signed",
        "  %2 = i1 compare ult %1 %n",
        "  branch %2 b2 b3",
        "b2:",
        "  %3 = i64 cast sext %1",
        "  %4 = ptr offset %out [%3:4] 0",
        "  store %4 %1",
        "  %5 = i32 binary add %1 1 no_signed_wrap",
        "  bind i %5 signed",
        "  jump b1",
        "b3:",
        "  exit",
    ]


def test_struct_arguments_become_parameters():
    kernel = FILE["structs"]
    assert [(each.name, each.register.type, each.signed, each.position, each.offset) for each in kernel.parameters] == [
        ("view.data", POINTER, False, 0, 0),
        ("view.dims[0]", I16, True, 0, 8),
        ("view.dims[1]", I16, True, 0, 10),
        ("view.flag", I8, False, 0, 12),
        ("view.large", I32, True, 0, 16),
        ("view.bits.byte20", I8, False, 0, 20),
        ("view.more.byte21", I8, False, 0, 21),
        ("rows", POINTER, False, 1, 0),
        ("on", BOOL, False, 2, 0),
        ("arg3", I32, True, 3, 0),
    ]
    described = [(each.name, each.element.name, each.shape) for each in kernel.allocations]
    assert described == [("view.data", "float", ()), ("rows", "unsigned char", (0, 8))]


def test_pointers_stay_apart_in_a_struct_that_is_indexed():
    assert FILE.shown("indexed", ins.Load)[0] == "i32 load %table.right"
    assert len(FILE.all("indexed", ins.Load)) == 2


def test_variables():
    found = {each.name: each for each in FILE["variables"].allocations}
    assert {name: (each.space, each.size, each.immutable) for name, each in found.items()} == {
        "tuned": ("constant", 8, False),
        "fixed": ("constant", 8, True),
        "ticket": ("global", 4, False),
        "first": ("shared", None, False),
        "tile": ("shared", 72, False),
    }
    assert found["ticket"].initial == bytes([7, 0, 0, 0])
    assert found["tile"].shape == (2, 3)
    assert found["tile"].element.fields == (
        (".mass", 0, F32, True),
        (".id[0]", 4, I32, False),
        (".id[1]", 8, I32, False),
    )
    assert FILE.shown("variables", ins.Load)[-2:] == ["f32 load @first", "i32 load @first+4"]


def test_library_code_is_placed_at_the_users_call():
    (update,) = FILE.all("nested", ins.Update)
    assert update.location[:2] == ("kernels.cu", FILE.line_of("innermost"))
    stack = [(frame.function, frame.line) for frame in update.location.stack]
    assert stack == [("middle", FILE.line_of("/* middle")), ("nested", FILE.line_of("outermost"))]
    assert {bind.name for bind in FILE.all("nested", ins.Bind)} == {"p"}


def test_no_access_is_dropped_or_merged():
    loads = FILE.all("unused", ins.Load)
    assert [(load.result.type.size, load.volatile) for load in loads] == [(4, False), (4, True), *[(4, False)] * 4]
    assert FILE.shown("unused", ins.Store) == ["store %p 1"] * 2


def test_an_uninitialised_variable_stays_arbitrary():
    (phi,) = FILE.all("uninitialised", ins.Phi)
    (read,) = FILE.all("uninitialised", ins.VariableRead)
    (unset,) = {value for _, value in phi.incoming} - {Constant(I32, 3)}
    assert type(unset) is Undefined
    assert read.variable.name == unset.variable.name == "i"


def test_a_choice_of_addresses_reads_only_the_chosen():
    kernel = FILE["choice"]
    assert [each.space for each in kernel.allocations] == ["global", "shared"]
    (arm,) = (block for block in kernel.blocks if any(isinstance(each, ins.Load) for each in block.instructions))
    assert arm is kernel.blocks[0].instructions[-1].if_true


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        ("recursive", "the recursive call of depth"),
        ("bodiless", "elsewhere is called, and has no body"),
        ("anything", "a call through a pointer"),
    ],
)
def test_what_cannot_be_inlined_is_named(kernel, reason):
    (unmodelled,) = FILE.all(kernel, ins.Unmodelled)
    assert reason in unmodelled.reason


@pytest.mark.parametrize(
    ("kernel", "stored"),
    [("passed", {1}), ("chosen", {1, 3}), ("tabled", {2, 3}), ("overridden", {5}), ("bounded", {6}), ("dead", set())],
)
def test_known_callees_are_resolved(kernel, stored):
    assert not FILE.all(kernel, ins.Unmodelled)
    assert {store.value.bits for store in FILE.all(kernel, ins.Store)} == stored


@pytest.mark.parametrize("name", ["swapped", "rotated"])
def test_a_table_of_addresses_leads_to_what_it_holds(name):
    kernel = FILE[name]
    store = [each for each in kernel.instructions() if isinstance(each, ins.Store)][-1]
    assert {target.name for target in PointsTo(kernel).targets(store.address)} == {"a", "b"}
    assert any(isinstance(each, ins.Select) for each in kernel.instructions()) == (name == "swapped")


def test_an_address_that_is_rounded_keeps_its_allocation():
    kernel = FILE["aligned"]
    store = next(each for each in kernel.instructions() if isinstance(each, ins.Store))
    assert [target.name for target in PointsTo(kernel).targets(store.address)] == ["first"]


def test_limits(monkeypatch):
    monkeypatch.setattr(inliner, "MAX_STATEMENTS", 5000)
    with pytest.raises(UndecidedError, match="more than 5000 instructions"):
        FILE["huge"]
    with pytest.raises(UndecidedError, match="nested more than"):
        FILE["deep"]


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda blocks: blocks[3].instructions.insert(0, blocks[0].instructions[-1]), "only terminator"),
        (lambda blocks: blocks[2].instructions.pop(0), "not defined here"),
        (lambda blocks: blocks[1].instructions[0].incoming.pop(), "not the predecessors"),
        (lambda blocks: setattr(blocks[2].instructions[3], "right", Constant(I64, 1)), "types do not fit"),
    ],
)
def test_the_validator_finds_damage(damage, problem):
    kernel = FILE["count"]
    damage(kernel.blocks)
    with pytest.raises(InvalidKernelError, match=problem):
        validate_kernel(kernel)


def test_a_switch_with_only_a_default():
    file = File("__global__ void k(int *p) { switch (*p) { default: p[1] = 1; } switch (*p) { case 2: p[2] = 2; } }")
    assert len(file.all("k", ins.Store)) == 2
