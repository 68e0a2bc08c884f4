"""What the reader must allow for where it cannot see: other entry points, other builds, and code that it skips."""

import pytest

from projects import launches, write
from raceproof.checker.verdict import unless_doubted
from raceproof.core.source import Location
from raceproof.results import KernelResult

PRELUDE = """
#include <cmath>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>
#define COPY(name) __global__ void name(float *a, float *b) { a[threadIdx.x] = b[threadIdx.x + 1]; }
#define AT(name) __global__ void name(float *a, int n) { a[n] = 0; }
#define START(kernel, ...) kernel<<<1, 32>>>(__VA_ARGS__)
void pump(); bool more();
static float *floats(size_t count) { float *made; cudaMalloc(&made, count * 4); return made; }
"""
NUMBERS = """
AT(by_skipped_call) AT(unreachable_number) AT(by_lookalike) AT(by_weak_body) AT(by_weak_symbol)
static int pointed_to, plain, *pointer;
void point() { pointer = &pointed_to; }
static void set_deep(int depth) { if (depth) set_deep(depth - 1); else *pointer = 64; }
void skip(float *a, int depth) {
  pointed_to = plain = 1;
  set_deep(depth);
  START(by_skipped_call, a, pointed_to); START(unreachable_number, a, plain);
}
extern "C" void cudaSizesReset(int *);
void look_alike(float *a) { int n = 1; cudaSizesReset(&n); START(by_lookalike, a, n); }
__attribute__((weak)) int tile() { return 1; }
void hook() __attribute__((weak));
void weak(float *a) { START(by_weak_body, a, tile()); START(by_weak_symbol, a, hook ? 1 : 64); }

AT(by_graph) AT(by_second_address)
static int *on_host, *on_device;
__global__ void count(int *n) { *n = 64; }
void map() { cudaHostAlloc(&on_host, 4, cudaHostAllocMapped); cudaHostGetDevicePointer(&on_device, on_host, 0); }
void replay(float *a, cudaGraphExec_t graph) {
  *on_host = 1; cudaGraphLaunch(graph, 0); cudaDeviceSynchronize(); START(by_graph, a, *on_host);
}
void mapped(float *a) {
  *on_host = 1; count<<<1, 1>>>(on_device); cudaDeviceSynchronize(); START(by_second_address, a, *on_host);
}
AT(by_held_function) AT(in_own_namespace) AT(by_other_thread) AT(by_memset_node) AT(stored_before_exit)
static std::function<void()> *on_change;
namespace cuda { static int size; }
static volatile bool ready;
static void notify(int depth) { if (depth) notify(depth - 1); else (*on_change)(); }
static void resize(int depth) { if (depth) resize(depth - 1); else cuda::size = 64; }
static void await(int depth) { if (depth) await(depth - 1); else while (!ready) {} }
int shared_size;
void listen(std::function<void()> *listener) { on_change = listener; ready = true; }
void skip_others(float *a, int depth) {
  if (depth < 1) return;
  shared_size = 1; notify(depth); START(by_held_function, a, shared_size);
  cuda::size = 1; resize(depth); START(in_own_namespace, a, cuda::size);
  shared_size = 1; await(depth); START(by_other_thread, a, shared_size);
}
void by_node(float *a, cudaGraph_t graph) {
  int *n; cudaGraphNode_t node; cudaGraphExec_t ready;
  cudaMallocManaged(&n, 4);
  cudaMemsetParams fill{n, 4, 64, 4, 1, 1};
  cudaGraphAddMemsetNode(&node, graph, 0, 0, &fill); cudaGraphInstantiate(&ready, graph, 0);
  *n = 1; cudaGraphLaunch(ready, 0); cudaDeviceSynchronize(); START(by_memset_node, a, *n);
}
static void (*last_words)(int);
static void speak(int n) { START(stored_before_exit, floats(2), n); }
void say() { last_words(64); }
void leave() { speak(1); last_words = speak; exit(0); }
AT(by_division)
void divide(float *a) { int n = 1; *(int *)((long)&n / 4 * 4) = 64; START(by_division, a, n); }
"""
POINTERS = """
COPY(by_virtual_call) COPY(by_ellipsis) COPY(before_throw) COPY(never_joined) COPY(after_goto) COPY(at_the_end)
struct Step { virtual void run(float *, float *) = 0; };
struct Shift : Step { void run(float *a, float *b) override { START(by_virtual_call, a, b); } };
Step *make() { return new Shift; }
void in_place(Step &step, float *a) { step.run(a, a); }
static void listed(float *a, ...) { va_list rest; va_start(rest, a); START(by_ellipsis, a, va_arg(rest, float *)); }
void twice(float *a) { listed(a, a); }
struct Thrown { float *a, *b; };
void prepare(Thrown *s) { s->a = s->b = floats(64); if (more()) throw 1; s->b = floats(64); }
void use(Thrown *s) { START(before_throw, s->a, s->b); }
struct Apart { float *a, *b; };
void prepare(Apart *s) { s->a = floats(64); if (more()) throw 1; s->b = floats(64); }
void use(Apart *s) { START(never_joined, s->a, s->b); }
struct Jumped { float *a, *b; };
void jump(Jumped *s, int n) { if (n) goto inside; while (more()) { pump(); inside: s->b = s->a; } }
void use(Jumped *s) { START(after_goto, s->a, s->b); }
void last(std::vector<float *> &list) { START(at_the_end, list[1], list.back()); }

COPY(in_managed_struct) COPY(fetched) COPY(swapped_behind)
struct Managed { float *a, *b; };
__global__ void join(Managed *s) { s->b = s->a; }
void use(Managed *s) { START(in_managed_struct, s->a, s->b); }
void fetch(float **table) {
  float *both[2];
  cudaMemcpy(both, table, sizeof both, cudaMemcpyDeviceToHost);
  START(fetched, both[0], both[1]);
}
struct Behind { float *a, *b; };
static Behind *behind;
void make_behind() { behind = new Behind{floats(64), floats(64)}; }
void flip() { std::swap(behind->a, behind->b); }
void keep() { float *old = behind->a; pump(); START(swapped_behind, old, behind->b); }
COPY(by_kept_callback) COPY(on_the_stack) COPY(from_callback)
void later(void (*)(void *), void *); float *ask(float *(*)());
struct Data { float *a, *b; };
static void tie(void *data) { ((Data *)data)->b = ((Data *)data)->a; }
void refill() { Data s{}; later(tie, &s); s = {floats(64), floats(64)}; pump(); START(by_kept_callback, s.a, s.b); }
struct Current { float *a, *b; };
static Current *current;
void tie_current() { current->b = current->a; }
void publish() { Current s{floats(64), floats(64)}; current = &s; pump(); START(on_the_stack, s.a, s.b); }
static float *answer;
static float *give() { return answer; }
void asks() { float *a = answer = floats(64); START(from_callback, a, ask(give)); }
__device__ float table[64];
__global__ void beside_variable(float *a) { a[threadIdx.x] = table[threadIdx.x + 1]; }
static float *table_address;
void look_up() { cudaGetSymbolAddress((void **)&table_address, table); }
void shift() { START(beside_variable, table_address); }
COPY(in_raw_storage)
alignas(8) static char storage[16];
void place() { float *a = floats(64); new (storage) Data{a, a}; }
void use_placed() { START(in_raw_storage, ((Data *)storage)->a, ((Data *)storage)->b); }
COPY(tested_equal) COPY(tested_unequal) COPY(from_getter)
void in_place_or_not(float *a, float *b) { if (a == b) START(tested_equal, a, b); else START(tested_unequal, a, b); }
void asks_unknown(float *(*get)()) { START(from_getter, answer, get()); }
void link(Managed *s) { join<<<1, 1>>>(s); }
"""
LIMITED = """
AT(null_first) AT(never_null) AT(enumerated) AT(capacity) AT(back) AT(all_checked) AT(unchecked) COPY(distinct)
void nulls(int n) {
  float *a = floats(32), *b = floats(32), *late = nullptr, *either = a;
  for (int i = 0; i < n; i++) {
    START(null_first, late, 0); START(never_null, either, 0);
    if (more()) late = either = b;
  }
}
enum Channel { RED, GREEN };
void paint(Channel channel) { START(enumerated, floats(2), channel); }
void reserved(const std::vector<int> &v) { if (v.capacity() < 32) START(capacity, floats(32), v.size()); }
void ends(const std::vector<int> &v) { if (v[1] < 32) START(back, floats(32), v.back()); }
void each(const int *list, int n) {
  int first = list[0];
  START(unchecked, floats(32), first);
  for (int i = 0; i < n; i++) if (list[i] > 31) return;
  START(all_checked, floats(32), first);
}
AT(member) AT(from_table) AT(freed) AT(in_union)
class Tiler { int tile = 4; public: void run(); };
void Tiler::run() { START(member, floats(32), tile); }
static void listed_step(int n) { START(from_table, floats(32), n); }
void (*pick())(int) { return listed_step; }
void after_free() { float *a = floats(32); cudaFree(a); START(freed, a, 0); }
union Word { unsigned whole; short low; };
void halves(Word *word) { if (word->whole < 32) START(in_union, floats(32), word->low); }
AT(asked) AT(looked_up) AT(printed) AT(freed_or_not) AT(freed_on_failure)
void ask_first(int n, bool (*fits)(int)) { if (fits(n)) START(asked, floats(32), n); }
static int find(const int *list, int n, int at) { return at < 0 || list[at] == n ? at : find(list, n, at - 1); }
void look(int n) { int list[2] = {4, 8}; if (find(list, n, 1) >= 0) START(looked_up, floats(32), n); }
void digits(int n) { char text[16]; sprintf(text, "%u", n); if (strlen(text) == 1) START(printed, floats(32), n); }
void clean_up(int n, int m) {
  float *a = floats(32), *b = floats(32);
  if (n) { if (m) { cudaFree(b); return; } cudaFree(a); }
  START(freed_or_not, a, 0); START(freed_on_failure, b, 0);
}
AT(never_filled)
void fill_some(int n, int m) {
  float **list = (float **)calloc(n, 8);
  for (int i = 0; i < m; i++) list[i] = floats(32);
  START(never_filled, list[0], 0);
}
void require_distinct(const float *, const float *);
void choose(int n) { float *a = floats(64), *b = n ? a : floats(64); require_distinct(a, b); START(distinct, a, b); }

#define SWITCHED(name) __global__ void name(float *a, int mode) { if (mode > 32) a[0] = threadIdx.x; }
SWITCHED(lost_mode) SWITCHED(given_mode)
__global__ void beside_switch(float *a, int mode) {
  a[1] = threadIdx.x;
  if (mode > 32) a[0] = 0;
}
__global__ void scaled(float *a, float step) { a[(int)step * threadIdx.x] = threadIdx.x; }
void modes(float *a, int n, float step) {
  START(given_mode, a, n);
  START(lost_mode, a, __builtin_popcount(n)); START(beside_switch, a, __builtin_popcount(n));
  if (step >= 1) START(scaled, a, step);
}
"""
RESOURCES = """
AT(freed_in_loop) AT(freed_unfollowed) AT(after_reset) AT(reset_on_failure) AT(other_freed)
void free_either(int n) {
  float *a = floats(32), *b = floats(32), *kept = floats(32), *either = a;
  for (int i = 0; i < n; i++) if (more()) either = b;
  cudaFree(either); START(freed_in_loop, a, 0); START(other_freed, kept, 0);
}
static void release(float *a, int depth) { if (depth) release(a, depth - 1); else cudaFree(a); }
void free_deep(int n) { float *a = floats(32); if (n > 0) { release(a, n); START(freed_unfollowed, a, 0); } }
void restart() {
  float *a = floats(32);
  if (cudaGetLastError()) { cudaDeviceReset(); exit(1); }
  START(reset_on_failure, a, 0); cudaDeviceReset(); START(after_reset, a, 0);
}
#define FETCH(name) __global__ void name(float *a, cudaTextureObject_t t) { \\
  a[threadIdx.x] = tex1Dfetch<float>(t, threadIdx.x + 1); }
FETCH(over_output) FETCH(over_input)
void sample() {
  float *a = floats(64), *b = floats(64);
  cudaResourceDesc memory{}; cudaTextureDesc reading{}; cudaTextureObject_t t;
  memory.resType = cudaResourceTypeLinear; memory.res.linear.devPtr = a; memory.res.linear.sizeInBytes = 256;
  cudaCreateTextureObject(&t, &memory, &reading, nullptr);
  START(over_output, a, t); START(over_input, b, t);
}
"""
SOURCE = PRELUDE + NUMBERS + POINTERS + LIMITED + RESOURCES


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sight"), {"host.cu": SOURCE})


@pytest.fixture(scope="module")
def planned(path):
    return launches(path)


def may_share(own):
    return any(launch.doubt or launch.aliases for launch in own)


@pytest.mark.parametrize(
    "kernel",
    [
        *("by_skipped_call", "by_lookalike", "by_weak_body", "by_weak_symbol"),
        *("by_graph", "by_second_address", "by_division", "by_held_function", "in_own_namespace"),
        *("by_other_thread", "by_memset_node", "stored_before_exit"),
    ],
)
def test_a_number_that_may_change_out_of_sight_is_open(planned, kernel):
    assert any("n" not in launch.arguments for launch in planned[kernel])


def test_a_skipped_call_leaves_a_global_that_nothing_points_to(planned):
    assert [launch.arguments for launch in planned["unreachable_number"]] == [{"n": 1}]


@pytest.mark.parametrize(
    "kernel",
    [
        *("by_virtual_call", "by_ellipsis", "before_throw", "after_goto", "at_the_end"),
        *("in_managed_struct", "fetched", "swapped_behind", "by_kept_callback", "on_the_stack", "from_callback"),
        *("beside_variable", "in_raw_storage", "tested_equal", "from_getter"),
    ],
)
def test_pointers_that_other_code_may_have_joined_are_checked_so(planned, kernel):
    assert may_share(planned[kernel])


@pytest.mark.parametrize("kernel", ["never_joined", "tested_unequal"])
def test_a_throw_or_a_comparison_joins_nothing_by_itself(planned, kernel):
    assert not may_share(planned[kernel])


@pytest.mark.parametrize(
    "kernel",
    [
        *("null_first", "enumerated", "capacity", "back", "all_checked", "member", "from_table", "freed"),
        *("in_union", "asked", "looked_up", "printed", "freed_or_not", "never_filled"),
        *("freed_in_loop", "freed_unfollowed", "after_reset"),
        *("freed_on_failure", "never_null", "unchecked", "reset_on_failure", "other_freed"),
    ],
)
def test_a_length_is_exact_only_for_values_that_the_host_can_pass(planned, kernel):
    (launch,) = planned[kernel]
    assert bool(launch.buffers.get("a") and launch.buffers["a"].remaining) == (
        kernel in ("freed_on_failure", "never_null", "unchecked", "reset_on_failure", "other_freed")
    )


@pytest.mark.parametrize(("kernel", "verdict"), [("over_output", "unknown"), ("over_input", "race-free")])
def test_no_proof_counts_if_the_kernel_writes_behind_its_texture(path, planned, kernel, verdict):
    (launch,) = planned[kernel]
    assert unless_doubted(KernelResult(kernel, Location(str(path), 1), "race-free"), launch).verdict == verdict


def test_a_check_with_no_body_may_rule_out_one_buffer_twice(planned):
    assert {bool(launch.doubt) for launch in planned["distinct"] if launch.aliases} == {True}


@pytest.mark.parametrize(
    ("kernel", "text", "is_switched"),
    [
        ("lost_mode", "SWITCHED(lost_mode)", True),
        ("given_mode", "SWITCHED(given_mode)", False),
        ("beside_switch", "a[0] = 0", True),
        ("beside_switch", "a[1] = threadIdx.x", False),
    ],
)
def test_a_lost_argument_switches_the_lines_under_its_test(path, planned, kernel, text, is_switched):
    line = next(number for number, each in enumerate(path.read_text().splitlines(), 1) if text in each)
    (launch,) = planned[kernel]
    assert any(each.decides([Location(str(path), line)]) for each in launch.switches) == is_switched


def test_a_guard_on_a_float_that_becomes_an_index_is_not_stated(planned):
    assert [launch.unstated for launch in planned["scaled"]] == [("step",)]


KERNEL = "__global__ void k(int *a, int *b, int n) { *a = b[n]; }\n"
WRAPPER = KERNEL + "void run(int *a, int *b, int n) { k<<<1, 2>>>(a, b, n); }\n"
DECLARED = "void run(int *, int *, int);\n"
LAUNCH = "k<<<1, 2>>>(new int, new int, n);"
OTHER_SIZES = {
    "an #if in a helper": {
        "k.cu": f"#include <absent.h>\n{KERNEL}static int size() {{\n#ifdef BIG\nreturn 64;\n#endif\nreturn 1; }}\n"
        f"void go() {{ int n = size(); {LAUNCH} }}"
    },
    "an #if in a setter": {
        "k.cu": f"#include <absent.h>\n{KERNEL}static int n = 1;\nvoid tune() {{\n#if BIG\nn = 64;\n#endif\n}}\n"
        f"void go() {{ {LAUNCH} }}"
    },
    "priorities": {
        "k.cu": KERNEL + "static int n;\n__attribute__((constructor(102))) static void late() { n = 64; }\n"
        f"__attribute__((constructor(101))) static void early() {{ n = 1; }}\nint main() {{ {LAUNCH} }}"
    },
    "a constructor elsewhere": {
        "k.cu": KERNEL + f"static int n = 1;\nint tune() {{ return n = 64; }}\nint main() {{ {LAUNCH} }}",
        "other.cpp": "int tune();\nstatic int tuned = tune();",
    },
    "a far caller": {
        "k.cu": WRAPPER,
        "app/main.cpp": DECLARED + "void step(int n) { run(new int, new int, n); }\nint main() { step(1); }",
        "far/away/other.cpp": "void step(int);\nvoid large() { step(64); }",
    },
    "a wrapper that a macro defines": {
        "k.cu": KERNEL + f"#define MAKE(name) void name(int n) {{ {LAUNCH} }}\nMAKE(run)\nvoid usual() {{ run(1); }}",
        "other.cpp": "void run(int);\nvoid large() { run(64); }",
    },
    "an overload that passes the call on": {
        "k.cu": WRAPPER + "void usual() { run(new int, new int, 1); }",
        "other.cpp": DECLARED + "void run(char *a, char *b, int) { run((int *)a, (int *)b, 64); }",
    },
    "a static namesake that is nearer": {
        "k.cu": WRAPPER + "void usual() { run(new int, new int, 1); }",
        "far/user.cpp": DECLARED + "void large() { run(new int, new int, 64); }",
        "far/other.cpp": "static void run(char) {}",
    },
    "an overload that is nearer": {
        "k.cu": WRAPPER + "void usual() { run(new int, new int, 1); }",
        "far/user.cpp": DECLARED + "void large() { run(new int, new int, 64); }",
        "far/other.cpp": "void run(double *a, double *b, int n) {}",
    },
    "a reference from a missing header": {
        "k.cu": f"#include <absent.h>\n{KERNEL}"
        f"void go() {{ int n; int &same = absent::same(n); n = 1; same = 64; {LAUNCH} }}"
    },
    "a template argument under an #if": {
        "k.cu": f"#include <absent.h>\n{KERNEL}#ifndef N\n#define N 1\n#endif\n"
        f"template <int n> void sized() {{ {LAUNCH} }}\nvoid go() {{ sized<N>(); }}"
    },
    "a copy that is resized": {
        "k.cu": f"#include <torch/extension.h>\n{KERNEL}void grow(torch::Tensor);\n"
        f"void go() {{ auto x = torch::empty({{1}}); grow(x); int n = x.numel(); {LAUNCH} }}"
    },
    "a caught check": {
        "k.cu": f"#include <torch/extension.h>\n{KERNEL}"
        f"void go(bool ok) {{ int n = 1; try {{ TORCH_CHECK(ok); }} catch (...) {{ n = 64; }} {LAUNCH} }}"
    },
}


@pytest.mark.parametrize("way", OTHER_SIZES)
def test_the_first_value_of_a_size_is_not_the_only_one(tmp_path, way):
    (tmp_path / ".git").mkdir()
    assert any(launch.arguments.get("n") != 1 for launch in launches(write(tmp_path, OTHER_SIZES[way]))["k"])


@pytest.mark.parametrize("second", ["x", "y"])
def test_two_members_may_get_one_buffer_by_way_of_two_parameters(tmp_path, second):
    holder = "struct Filter { int *a, *b; Filter(int *p, int *q) : a(p), b(q) {} void go() { run(a, b, 0); } };\n"
    user = f"void use(int *x, int *y) {{ Filter filter(x, {second}); filter.go(); }}"
    found = launches(write(tmp_path, {"k.cu": WRAPPER, "library.cpp": DECLARED + holder + user}))
    assert may_share(found["k"]) == (second == "x")


GLOBALS = KERNEL + "int *in, *out;\nvoid go() { k<<<1, 2>>>(in, out, 0); }\n"
OTHER_JOINS = {
    "a copy of an object from a missing header": {
        "k.cu": f"#include <absent.h>\n{KERNEL}"
        "void go() { absent::Buffer x(64); absent::Buffer y = x; k<<<1, 2>>>(x.get(), y.get(), 0); }"
    },
    "a call through an unknown pointer": {
        "k.cu": KERNEL + "static int *kept;\nstatic void lend(int **to) { *to = kept; }\nvoid (*hook)(int **);\n"
        "void start() { kept = new int; hook = lend; }\n"
        "void go() { int *b = new int; hook(&b); k<<<1, 2>>>(kept, b, 0); }"
    },
    "two calls of a getter": {
        "k.cu": WRAPPER,
        "library.cpp": DECLARED + "static int *scratch() { static int *p = new int; return p; }\n"
        "void use() { run(scratch(), scratch(), 0); }",
    },
    "a result from a followed file": {
        "k.cu": KERNEL + "extern int *in;\nint *out();\nvoid run() { k<<<1, 2>>>(in, out(), 0); }",
        "main.cpp": "void run();\nint *in;\nint *out() { return in; }\nint main() { in = new int[2]; run(); }",
    },
    "a setter that another file calls": {
        "k.cu": GLOBALS + "void set(int *a, int *b) { in = a; out = b; }\nvoid usual() { set(new int, new int); }",
        "library.cpp": "void set(int *, int *);\nvoid in_place(int *a) { set(a, a); }",
    },
    "a body that is gone": {
        "k.cu": f"#include <absent.h>\n{GLOBALS}void tie() {{ do {{ BREAK_IF(in); out = in; }} while (0); }}"
    },
    "a member under an #if": {
        "k.cu": f"#include <absent.h>\n{KERNEL}struct Pair {{ int *in, *out; }};\n"
        "void tie(Pair *p) {\n#ifdef IN_PLACE\np->out = p->in;\n#endif\n}\n"
        "void go(Pair *p) { k<<<1, 2>>>(p->in, p->out, 0); }"
    },
}


def test_two_objects_from_a_missing_header_are_separate(tmp_path):
    body = "void go() { absent::Buffer x(64); absent::Buffer y(64); k<<<1, 2>>>(x.get(), y.get(), 0); }"
    assert not may_share(launches(write(tmp_path, {"k.cu": f"#include <absent.h>\n{KERNEL}{body}"}))["k"])


@pytest.mark.parametrize("way", OTHER_JOINS)
def test_code_that_was_not_run_may_join_two_pointers(tmp_path, way):
    assert may_share(launches(write(tmp_path, OTHER_JOINS[way]))["k"])
