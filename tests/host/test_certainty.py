"""Host code that could pass for safer, or for more surely wrong, than it is."""

import pytest

from projects import allows, checks, launches, prepared, write
from raceproof.checker.verdict import unless_doubted
from raceproof.core.expression import Name, Number, Operation, show
from raceproof.core.source import Location
from raceproof.frontend import CompileOptions
from raceproof.frontend.cuda.toolchain import conventions
from raceproof.host.feasibility import example
from raceproof.host.lengths import STILL_ALIGNED
from raceproof.host.symbol_index import SymbolIndex
from raceproof.host.vectors import may_hold_pointers
from raceproof.results import KernelResult

SOURCE = """
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#define COPY(name) __global__ void name(float *a, float *b) { a[threadIdx.x] = b[threadIdx.x + 1]; }
#define FILL(name) __global__ void name(float *a, int n) { a[threadIdx.x] = n; }
#define START(kernel, ...) kernel<<<1, 32>>>(__VA_ARGS__)
void later(void (*)(void *), void *); void pump(); void may_throw();
static float *floats(size_t count) { float *made; cudaMalloc(&made, count * 4); return made; }
struct Pair { float *a, *b; };
struct Large { float *b; char text[4096]; };

COPY(joined_later); COPY(never_joined); COPY(caught); COPY(at_exit);
static void on_event(void *pair) { START(joined_later, ((Pair *)pair)->a, ((Pair *)pair)->b); }
static void on_other(void *pair) { START(never_joined, ((Pair *)pair)->a, ((Pair *)pair)->b); }
void join_later() { Pair pair{floats(64), floats(64)}; later(on_event, &pair); pair.b = pair.a; pump(); }
void never_join() { Pair pair{floats(64), floats(64)}; later(on_other, &pair); pump(); }
static float *in, *out, *first, *second;
void set_up() { in = floats(64); out = floats(64); try { may_throw(); } catch (...) { out = in; } }
void step() { START(caught, in, out); }
static void finish() { START(at_exit, first, second); }
void leave() { atexit(finish); first = second = floats(64); exit(0); }

COPY(cleared); COPY(assigned); COPY(partly_cleared); COPY(by_bytes); COPY(by_elements);
void reset(int n) {
  float *a = floats(64), *list[4];
  Large s, empty;
  s.b = floats(64); memset(&s, 0, sizeof s); START(cleared, a, s.b ? s.b : a);
  s.b = floats(64); empty.b = nullptr; s = empty; START(assigned, a, s.b ? s.b : a);
  list[0] = floats(64); memset(list, 0, n * 8); START(partly_cleared, a, list[0] ? list[0] : a);
}
void relative() {
  float *a = floats(64), *b = floats(64);
  START(by_bytes, a, (float *)((char *)b + ((char *)a - (char *)b)));
  START(by_elements, a, b + (a - b));
}

COPY(after_text); COPY(after_number); COPY(after_logarithm); COPY(after_zeros); COPY(after_input);
void distances(int n, char **argv) {
  char text[] = "0123456789012345678901234567890123456789";
  float *a = floats(4096);
  START(after_text, a, a + strlen(text));
  START(after_number, a, a + atoi("64"));
  START(after_input, a, a + atoi(argv[1]));
  if (log2f(n) >= 6) START(after_logarithm, a, a + n);
  if (__builtin_ctz(n) >= 6) START(after_zeros, a, a + n);
}

FILL(set_by_driver);
void set_word(int *n) { *n = 1; cuMemsetD32((CUdeviceptr)n, 64, 1); set_by_driver<<<1, *n>>>(floats(32), 0); }

FILL(occupancy); FILL(copied_by_graph); FILL(random_count); FILL(tied); FILL(guarded); FILL(of_text); FILL(many);
void suggest(CUfunction f) {
  int blocks, threads = 32;
  cuOccupancyMaxPotentialBlockSize(&blocks, &threads, f, 0, 0, 0);
  occupancy<<<1, threads>>>(floats(32), 0);
}
void replay(int *count, cudaGraph_t graph, cudaGraphExec_t ready) {
  int threads;
  cudaGraphNode_t node;
  cudaGraphAddMemcpyNode1D(&node, graph, 0, 0, &threads, count, 4, cudaMemcpyDeviceToHost);
  threads = 32;
  cudaGraphLaunch(ready, 0);
  cudaDeviceSynchronize();
  copied_by_graph<<<1, threads>>>(floats(32), 0);
}
void counts(int n, int m) {
  char text[] = "hello";
  START(random_count, floats(64), 32 + rand() % 32);
  START(of_text, floats(32), strlen(text));
  if (m <= 4 && n == m * 8) START(tied, floats(32), n);
}
void guard(int n) { if (log2f(n) <= 5) START(guarded, floats(32), n); }
void sweep() {
  float *a = floats(100);
  for (int i = 0; i < 10; i++) for (int j = 0; j < 10; j++) START(many, a, i * 10 + j);
}

FILL(shifted); FILL(recursive); FILL(from_global); FILL(rounded);
static float *moved;
static void descend(float *a, int depth) { START(recursive, a, 0); if (depth) descend(a + 1, depth - 1); }
void place(int depth, size_t bytes) {
  float *a = floats(64);
  START(shifted, a, 0); START(shifted, a + 1, 0); START(shifted, a + 8, 0);
  START(rounded, (float *)((char *)a + (bytes + 63) / 64 * 64), 0);
  descend(a, depth);
  moved = floats(64) + 1;
}
void use_moved() { START(from_global, moved, 0); }
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return launches(write(tmp_path_factory.mktemp("certainty"), {"host.cu": SOURCE}))


@pytest.mark.parametrize(
    "kernel",
    ["joined_later", "caught", "at_exit", "cleared", "assigned", "partly_cleared", "by_bytes", "by_elements"],
)
def test_pointers_that_may_share_a_buffer_are_checked_so(planned, kernel):
    assert any(launch.doubt or launch.aliases for launch in planned[kernel])


def test_a_callback_that_is_given_separate_buffers_has_no_doubt(planned):
    assert not any(launch.doubt or launch.aliases for launch in planned["never_joined"])


@pytest.mark.parametrize("kernel", ["after_text", "after_number", "after_logarithm", "after_zeros"])
def test_a_distance_that_was_not_followed_confirms_no_race(planned, kernel):
    assert [bool(launch.doubt) for launch in planned[kernel]] == [False, True]
    assert "b and a do not overlap" in planned[kernel][0].premises


def test_a_distance_from_the_command_line_may_be_any(planned):
    (launch,) = planned["after_input"]
    assert not launch.doubt
    assert launch.buffers["b"].remaining


@pytest.mark.parametrize("kernel", ["occupancy", "copied_by_graph", "set_by_driver"])
def test_a_size_that_the_driver_writes_is_open(planned, kernel):
    assert [launch.block[0] for launch in planned[kernel]] == [None]


def test_rand_is_not_negative(planned):
    (launch,) = planned["random_count"]
    assert launch.host_variables["host.rand"] == (0, 2**31 - 1)


def test_an_equation_ties_an_argument_to_a_bound(planned):
    (launch,) = planned["tied"]
    assert allows(launch, 32, 1, n=32, m=4)
    assert not allows(launch, 32, 1, n=40, m=5)


@pytest.mark.parametrize("kernel", ["guarded", "of_text", "many"])
def test_a_launch_that_allows_more_than_the_host_has_only_a_lower_bound(planned, kernel):
    (launch,) = planned[kernel]
    assert launch.buffers["a"].remaining is None
    assert [show(each).startswith("length(a) >=") for each in launch.size_assumptions] == [True]


def test_many_launches_keep_the_range_of_an_argument(planned):
    (launch,) = planned["many"]
    assert [allows(launch, 32, 1, n=n) for n in (-1, 0, 99, 100)] == [False, True, True, False]


def test_launches_that_are_aligned_differently_stay_apart(planned):
    assert [launch.buffers["a"].offset for launch in planned["shifted"]] == [Number(0), Number(4)]


def test_an_offset_that_is_rounded_up_keeps_its_alignment(planned):
    assert [launch.buffers["a"].alignment for launch in planned["rounded"]] == [64]


@pytest.mark.parametrize("kernel", ["recursive", "from_global"])
def test_an_alignment_that_is_taken_on_trust_is_listed(planned, kernel):
    assert STILL_ALIGNED in planned[kernel][-1].size_premises


TORCH = """
#include <torch/extension.h>
__global__ void fill(float *a) { a[threadIdx.x] = 1; }
void run(torch::Tensor x) {
  auto made = torch::zeros({2, 32}, x.options());
  auto handle = made;
  STATEMENT;
  fill<<<1, 32>>>(made.data_ptr<float>());
}
"""


def test_assigning_to_a_row_writes_the_tensor(tmp_path):
    (launch,) = launches(write(tmp_path, {"row.cu": TORCH.replace("STATEMENT", "made[0] = x")}))["fill"]
    assert (launch.buffers["a"].remaining, launch.buffers["a"].contents) == (Number(256), "any")


@pytest.mark.parametrize("statement", ["handle.resize_({4})", "made = made.expand_as(torch::empty({8, 2, 32}))"])
def test_a_tensor_that_is_resized_through_a_handle_or_expanded_has_no_length(tmp_path, statement):
    (launch,) = launches(write(tmp_path, {"resized.cu": TORCH.replace("STATEMENT", statement)}))["fill"]
    assert not any(each.remaining for each in launch.buffers.values())


def test_a_size_that_a_handle_changes_in_place_is_open(tmp_path):
    source = TORCH.replace("STATEMENT", "handle.t_()").replace("1, 32>>>", "1, made.size(0)>>>")
    assert [launch.block[0] for launch in launches(write(tmp_path, {"turned.cu": source}))["fill"]] == [None]


HIDDEN = """
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>
#define COPY(name) __global__ void name(float *a, float *b) { a[threadIdx.x] = b[threadIdx.x + 1]; }
#define FILL(name) __global__ void name(float *a, int n) { a[n] = 1; }
#define START(kernel, ...) kernel<<<1, 32>>>(__VA_ARGS__)
static float *floats(size_t count) { float *made; cudaMalloc(&made, count * 4); return made; }
struct Pair { float *a, *b; };
int ask();

FILL(counted); FILL(by_symbol); FILL(by_managed);
__device__ int *in_symbol;
__managed__ int *in_managed;
void count() { int n = 1; printf("%64d%n", 1, &n); START(counted, floats(32), n); }
void leave_on_device(int *one, int *other) {
  cudaMemcpyToSymbol(in_symbol, &one, 8);
  *one = 1; START(counted, floats(32), ask()); cudaDeviceSynchronize();
  START(by_symbol, floats(32), *one);
  in_managed = other;
  *other = 1; START(counted, floats(32), ask()); cudaDeviceSynchronize();
  START(by_managed, floats(32), *other);
}

struct Owner { float *a, *b; ~Owner() {} };
__global__ void with_destructor(Owner both) { both.a[threadIdx.x] = both.b[threadIdx.x + 1]; }
void own(float *a) { START(with_destructor, Owner{a, a}); }
template <class T> __device__ T table[64];
namespace left { __device__ float row[64]; }
namespace right { __device__ float row[64]; }
__global__ void in_template(float *b) { table<float>[threadIdx.x] = b[threadIdx.x + 1]; }
__global__ void in_namespace(float *b) { left::row[threadIdx.x] = b[threadIdx.x + 1]; }
void by_address(float *p) {
  cudaGetSymbolAddress((void **)&p, table<float>); START(in_template, p);
  cudaGetSymbolAddress((void **)&p, right::row); START(in_namespace, p);
}
COPY(host_array); COPY(in_pieces); COPY(from_file); COPY(assigned_whole);
void pick(int i, int j) { float h[64], *all[20]; for (auto &p : all) p = h; START(host_array, all[i], all[j]); }
COPY(in_bytes); COPY(rounded_up);
static char arena[4096];
void carve(int i, int j, float *other) {
  char *p = arena + i, *q = arena + j;
  while (ask()) { START(in_bytes, (float *)p, (float *)q); if (ask()) p = (char *)other; if (ask()) q = arena + ask(); }
  START(rounded_up, (float *)((size_t)(arena + i) & ~15ul), (float *)((size_t)(arena + j) & ~15ul));
}
void copy_words(int n) {
  Pair p{floats(64)}, q{p.a, floats(64)};
  p.b = p.a;
  for (int i = 0; i < n; i++) ((int *)&q)[i] = ((int *)&p)[i];
  START(in_pieces, q.a, q.b);
}
void reload(FILE *f) { float *a = floats(64), *b = floats(64); fread(&b, 8, 1, f); START(from_file, a, b); }
void set(Pair *p, float *x) { *p = Pair{x, x}; }
void use(Pair *p) { START(assigned_whole, p->a, p->b); }

FILL(own_text); FILL(outside_text); FILL(chained); FILL(in_callee); FILL(in_loop); FILL(by_bits); FILL(by_copy);
FILL(after_loop); FILL(by_reference); FILL(by_sum);
void sum(int n) { long s = 0; for (int i = 0; i < n; i++) s += 2; if (s < 60) START(by_sum, floats(32), n); }
static bool fits(const int &n, int depth) { return depth ? fits(n, depth - 1) : n < 32; }
void refer(int n) { int copy = n; if (fits(copy, 9)) START(by_reference, floats(32), n); }
static void check(int n, int depth) { if (depth) check(n, depth - 1); else if (n > 31) exit(1); }
void texts(char **argv) {
  START(own_text, floats(32), std::stoi("31"));
  START(outside_text, floats(32), std::stoi(argv[1]));
}
void chain(int n, int m, int k) { if (n <= m && m <= k && k < 32) START(chained, floats(32), n); }
void callee(int n) { check(n, 9); START(in_callee, floats(32), n); }
void loop(int n) { for (int i = 0; i < 100; i++) if (n > 130 - i) return; START(in_loop, floats(32), n); }
void bits(int n) { if (!__builtin_popcount(n >> 5)) START(by_bits, floats(32), n); }
void copy(int n, int i) { int t[2] = {n, 0}; t[i] += 0; if (t[0] < 32) START(by_copy, floats(32), n); }
FILL(asked_twice); FILL(by_formula); FILL(by_procedure); FILL(by_failing); FILL(by_memcmp); FILL(after_report);
FILL(by_getter); FILL(in_vector);
int blocks_for(int n); void require_small(int n); void fail(const char *why); int rows(const Pair *matrix);
void twice(char **argv) { if (atoi(argv[1]) < 32) START(asked_twice, floats(32), atoi(argv[1])); }
void formula() { START(by_formula, floats(32), blocks_for(1024)); }
void procedure(int n) { require_small(n); START(by_procedure, floats(32), n); }
void failing(int n) { if (n > 31) fail("too large"); START(by_failing, floats(32), n); }
void report(int n, bool loud) { if (n < 0) return; if (loud) fail("a"); fail("b"); START(after_report, floats(32), n); }
void same(int *n, int *m) { if (!memcmp(n, m, 4) && *n < 32) START(by_memcmp, floats(32), *m); }
void getter(Pair *matrix) { START(by_getter, floats(32), rows(matrix)); }
FILL(by_quotient); FILL(by_factor); FILL(by_character); FILL(by_summand);
void quotient(int n) { if (!div(n, 32).rem) START(by_quotient, floats(32), n); }
void factor(int n, int k) { if (n == 32 * k) START(by_factor, floats(32), n); }
void summand(int n, int k) { if (n == 32 + k) START(by_summand, floats(32), n); }
void digit(char *text) { if (!text[1]) START(by_character, floats(32), atoi(text)); }
__global__ void two_pitches(float *a, size_t own, size_t other) { a[own / 4 + other / 4] = 1; }
void pitched(float *a, float *b, size_t p, size_t q) {
  cudaMallocPitch(&a, &p, 400, 8); cudaMallocPitch(&b, &q, 400, 8);
  START(two_pitches, a, p, q);
}
COPY(nulled); COPY(nulled_by_file); FILL(set_by_graph);
void null(FILE *f) {
  Pair *p, q{floats(64), floats(64)};
  float *a = floats(64);
  cudaMallocManaged(&p, 16); p->b = floats(64); cudaMemset(p, 0, 16); START(nulled, a, p->b ? p->b : a);
  fread(&q.a, 16, 1, f); START(nulled_by_file, a, q.b ? q.b : a);
}
void capture(int *n, cudaStream_t stream, cudaGraphExec_t graph) {
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal); cudaMemsetAsync(n, 64, 4, stream);
  *n = 1; cudaGraphLaunch(graph, stream); cudaDeviceSynchronize();
  START(set_by_graph, floats(32), *n);
}
FILL(too_long); FILL(among_many); FILL(by_mode); FILL(never_called);
static int round_up(int x) { --x; x |= x >> 1; x |= x >> 2; x |= x >> 4; x |= x >> 8; x |= x >> 16; return x + 1; }
void rounded(int n) { if (n > 0 && n < 9) START(too_long, floats(32), round_up(n)); }
#define FOUR(a) case a: case a + 2: case a + 4: case a + 6:
void listed(int n) { switch (n) { FOUR(0) FOUR(8) FOUR(16) FOUR(24) START(among_many, floats(32), n); } }
void moded(int n, int mode) { if (mode > 1 && n > 31) return; if (mode > 3) START(by_mode, floats(32), n); }
static void small(int n) { START(never_called, floats(32), n); }
void large() { int n = 1000; if (n < 32) small(n); }
__global__ void by_float(float *a, float s) { if (s > 0) a[99] = 1; }
void scaled(float s) { if (s <= 0) START(by_float, floats(32), s); }
__global__ void handed_out() {}
__global__ void newer_gpu() {}
void configure(const void *kernel);
void hand_out() { configure((void *)handed_out); handed_out<<<1, 32, 60000>>>(); }
void ask_gpu(cudaDeviceProp p) { cudaGetDeviceProperties(&p, 0); if (p.major > 8) newer_gpu<<<1, 32, 200000>>>(); }
#define OPTIONAL(name) __global__ void name(float *a, float *b) { if (!b) a[0] = threadIdx.x; }
OPTIONAL(allocated); OPTIONAL(tested); OPTIONAL(sized); OPTIONAL(maybe_empty); OPTIONAL(maybe_null);
void optional(float *a, float *b, int n) {
  START(allocated, a, floats(8)); START(maybe_null, a, b); START(maybe_empty, a, floats(n));
  if (b) START(tested, a, b);
  if (n > 0) START(sized, a, floats(n));
}
FILL(by_bound); FILL(by_method); FILL(by_status); FILL(by_size); FILL(after_filling);
struct Shape { int n; void validate() const; };
int complain(const char *why); void randomise(float *data, int n);
void bounded(int n, int m) { require_small(m); if (n <= m) START(by_bound, floats(32), n); }
void method(int n) { Shape{n}.validate(); START(by_method, floats(32), n); }
void status(int n) { if (n > 31) complain("too large"); START(by_status, floats(32), n); }
void resized(int n) { std::vector<float> v; v.resize(n); if (v.size() < 32) START(by_size, floats(32), n); }
void filled(int n) {
  std::vector<float> v(n);
  for (float &x : v) x = 1;
  randomise(new float[n], n);
  START(after_filling, floats(32), n);
}
OPTIONAL(either);
void choose(float *a, int n) { START(either, a, n ? floats(8) : floats(16)); }
OPTIONAL(on_heap); OPTIONAL(further_on); FILL(in_both_modes); FILL(of_a_byte); FILL(below_remainder);
void heap(float *a, float *b, int n) { START(on_heap, a, new float[n]); if (b) START(further_on, a, b + 8); }
void modes(int n, int big) {
  if (big && n > 31) return;
  if (!big && n > 7) return;
  START(in_both_modes, floats(32), n);
}
void byte(int n) { START(of_a_byte, floats(256), (unsigned char)n); }
void remainder(int n, int k) { if (n <= k % 32) START(below_remainder, floats(32), n); }
FILL(below_quotient); FILL(below_square);
void small_quotient(int n, int k) { if (n <= k / 100000000) START(below_quotient, floats(32), n); }
void square(int n, int k) { if (n < 32 - k * k) START(below_square, floats(32), n); }
FILL(parsed_again); FILL(other_word);
void parse(char *s) { if (atoi(s) < 32) START(parsed_again, floats(32), strtol(s, 0, 10)); }
void word(char *s) { if (!strcmp(s, "a")) START(other_word, floats(32), strcmp(s, "b")); }
void measure(const std::vector<float> &v) { if (v.size() < 32) START(in_vector, floats(32), v.size()); }
void after(int n, float *h) { for (int i = 0; i < n; i++) h[i] = 0; START(after_loop, floats(32), n); }
"""


@pytest.fixture(scope="module")
def hidden_checks(tmp_path_factory):
    return checks(prepared(write(tmp_path_factory.mktemp("hidden"), {"host.cu": HIDDEN})))


@pytest.fixture(scope="module")
def hidden(hidden_checks):
    return {name: [check.launch for check in own] for name, own in hidden_checks.items()}


@pytest.mark.parametrize("kernel", ["counted", "by_symbol", "by_managed", "set_by_graph"])
def test_a_number_that_printf_or_a_kernel_may_write_is_open(hidden, kernel):
    assert not any(launch.arguments for launch in hidden[kernel])


def test_a_device_variable_is_known_by_its_whole_name(hidden_checks):
    assert hidden_checks["in_template"][0].kernel.displaced
    assert not hidden_checks["in_namespace"][0].kernel.displaced


def test_a_format_that_is_no_literal_may_write(tmp_path):
    source = """
        #include <cstdio>
        __global__ void k(int n) {}
        void run(char *format) { int n = 1; printf(format, &n); k<<<1, 1>>>(n); }"""
    assert [launch.arguments for launch in launches(write(tmp_path, {"format.cu": source}))["k"]] == [{}]


@pytest.mark.parametrize(
    "kernel",
    [
        *("host_array", "in_bytes", "rounded_up", "in_pieces", "from_file", "assigned_whole", "with_destructor"),
        *("nulled", "nulled_by_file"),
    ],
)
def test_a_pointer_that_moves_in_an_unusual_way_keeps_its_buffer(hidden, kernel):
    assert any(launch.doubt or launch.aliases for launch in hidden[kernel])


@pytest.mark.parametrize(
    "kernel",
    [
        *("own_text", "chained", "in_callee", "in_loop", "by_bits", "by_copy", "by_reference", "by_sum"),
        *("asked_twice", "by_formula", "by_procedure", "by_failing", "by_memcmp"),
        *("by_quotient", "by_factor", "by_character", "two_pitches"),
        *("too_long", "among_many", "by_mode", "never_called", "by_float"),
        *("by_bound", "by_method", "by_status", "by_size", "in_both_modes", "below_remainder"),
        *("parsed_again", "other_word", "below_quotient", "below_square"),
    ],
)
def test_an_argument_that_is_limited_in_a_way_that_was_not_read_shows_no_fault(hidden, kernel):
    assert [launch.buffers["a"].remaining for launch in hidden[kernel]] == [None]


@pytest.mark.parametrize(
    "kernel", ["outside_text", "after_loop", "after_report", "by_getter", "by_summand", "after_filling"]
)
def test_an_argument_that_nothing_limits_can_show_a_fault(hidden, kernel):
    assert [launch.buffers["a"].remaining for launch in hidden[kernel]] == [Number(128)]


@pytest.mark.parametrize(
    "kernel", ["allocated", "tested", "sized", "either", "on_heap", "further_on", "maybe_empty", "maybe_null"]
)
def test_a_pointer_is_null_only_if_the_host_allows_it(hidden, kernel):
    (launch,) = hidden[kernel]
    claims = [*launch.assumptions, Operation("==", (Name("b"), Number(0)))]
    answer, _ = example(claims, {**launch.host_variables, "b": (0, 1 << 40)})
    assert answer == ("taken" if kernel.startswith("maybe") else "impossible")


@pytest.mark.parametrize("kernel", ["handed_out", "newer_gpu"])
def test_a_launch_that_unread_code_may_allow_is_not_surely_refused(hidden, kernel):
    assert not any(refusal.is_certain for launch in hidden[kernel] for refusal in launch.refusals)


def test_the_arguments_of_a_virtual_function_of_a_program_are_no_inputs(tmp_path):
    source = """
        __global__ void k(float *a, int n) { a[n] = 1; }
        struct Step { virtual void run(int n) { float *a; cudaMalloc(&a, 128); k<<<1, 1>>>(a, n); } };
        int main() { Step().run(31); }"""
    found = launches(write(tmp_path, {"program.cu": source}))["k"]
    assert [launch.arguments for launch in found if launch.buffers["a"].remaining] == [{"n": 31}]


def test_an_argument_that_was_a_byte_keeps_its_range(hidden):
    (launch,) = hidden["of_a_byte"]
    assert [allows(launch, 32, 1, n=n) for n in (-1, 0, 255, 256)] == [False, True, True, False]


def test_a_guard_on_the_size_of_a_vector_is_read(hidden):
    (launch,) = hidden["in_vector"]
    assert any("32" in show(each) for each in launch.assumptions)


CHECKED = """
#include <glog/logging.h>
#include <torch/extension.h>
#define COPY(name) __global__ void name(float *a, float *b) { a[threadIdx.x] = b[threadIdx.x + 1]; }
#define FILL(name) __global__ void name(float *a, int n) { a[n] = 1; }
#define START(kernel, ...) kernel<<<1, 32>>>(__VA_ARGS__)
using torch::Tensor;
static float *floats(size_t count) { float *made; cudaMalloc(&made, count * 4); return made; }
static float *data(Tensor x) { return (float *)x.data_ptr(); }

FILL(of_constant); FILL(of_tensor); FILL(fatal); FILL(item); FILL(property); FILL(from_end); FILL(same_shape);
void constant(const int n) { CHECK_LT(n, 32); START(of_constant, floats(32), n); }
void tensor(Tensor x) { int n = x.size(0); CHECK_LT(x.size(0), 32); START(of_tensor, floats(32), n); }
void stop(int n) { if (n > 31) LOG(FATAL) << "too large"; START(fatal, floats(32), n); }
void total() { START(item, floats(32), torch::ones({8}).sum().item<int>()); }
void warp() { START(property, floats(64), at::cuda::getCurrentDeviceProperties()->warpSize); }
void last(Tensor x) { TORCH_CHECK(x.dim() == 2 && x.size(1) < 32); START(from_end, floats(32), x.size(-1)); }
void alike(Tensor x, Tensor y) {
  TORCH_CHECK(x.sizes() == y.sizes() && x.size(1) < 32);
  START(same_shape, floats(32), y.size(1));
}

COPY(refused); COPY(made); COPY(converted); COPY(unset); COPY(given); COPY(unconverted); COPY(before_setting);
void refuse(int in_place) {
  float *a = floats(64), *b = in_place ? a : floats(64);
  if (in_place) LOG(FATAL) << "not in place";
  START(refused, a, b);
}
void make(Tensor x) { auto out = torch::empty_like(x); START(made, data(x), data(out.defined() ? out : x)); }
void leave(Tensor x) { Tensor out; START(unset, data(x), data(out.defined() ? out : x)); }
void give(Tensor x, Tensor out) { START(given, data(x), data(out.defined() ? out : x)); }
void convert(Tensor x, Tensor y) {
  if (x.dtype() != y.dtype()) START(converted, data(x), data(x.to(y.dtype())));
  else START(unconverted, data(x), data(x.to(y.dtype())));
}
FILL(in_rows);
void rows(Tensor x) { x.view({-1, 32}); START(in_rows, floats(32), x.numel()); }
__global__ void in_workspace(float *a, float *b) { if (!b) a[0] = threadIdx.x; }
void workspace(Tensor x) { TORCH_CHECK(x.numel() > 0); START(in_workspace, floats(1), x.data_ptr<float>()); }
COPY(moved_from); FILL(batched);
void move(Tensor x) { auto a = x.clone(), b = std::move(a); START(moved_from, data(x), data(a.defined() ? a : x)); }
void batch(int **table) {
  cudaMallocManaged(table, 4); int *n = *table; *n = 1;
  cublasSgemmBatched(table); START(batched, floats(32), *n);
}
FILL(last_of_rank); FILL(of_row); FILL(narrowed); FILL(viewed); FILL(given_null);
void rank(Tensor x) { TORCH_CHECK(x.size(-1) < 32); START(last_of_rank, floats(32), x.size(x.dim() - 1)); }
void row(Tensor x) { TORCH_CHECK(x.dim() == 2 && x.size(1) < 32); START(of_row, floats(32), x[0].numel()); }
void narrow(Tensor x, int n) { x.narrow(0, 0, n); START(narrowed, floats(32), n); }
void view(Tensor x, int n) { x.view({n, 2}); START(viewed, floats(32), n); }
void null(int n) { START(given_null, nullptr, log2f(n)); }
__global__ void by_chosen_float(float *a, float s, int n) { if (s > 0) a[n] = 1; }
void chosen(int n) { START(by_chosen_float, floats(8), n < 8 ? 1.f : 0.f, n); }
FILL(through_pointer);
void pointed(const int *p) { int n = *p; REQUIRE(*p < 32); START(through_pointer, floats(32), n); }
int half_size;
void step() { float *a = floats(256); START(before_setting, a, a + half_size); }
"""


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    return launches(write(tmp_path_factory.mktemp("checked"), {"host.cu": CHECKED}))


@pytest.mark.parametrize(
    "kernel",
    [
        "of_constant",
        "of_tensor",
        "fatal",
        "item",
        "property",
        "batched",
        "of_row",
        "narrowed",
        "viewed",
        "by_chosen_float",
        "through_pointer",
    ],
)
def test_a_value_that_unread_code_limits_or_computes_shows_no_fault(checked, kernel):
    assert [launch.buffers["a"].remaining for launch in checked[kernel]] == [None]


@pytest.mark.parametrize("kernel", ["from_end", "same_shape", "in_rows", "last_of_rank"])
def test_a_guard_holds_of_a_size_however_it_is_spelled(checked, kernel):
    (launch,) = checked[kernel]
    assert any("32" in show(each) for each in launch.with_sizes().assumptions)


def test_a_tensor_that_was_moved_from_is_not_defined(checked):
    assert any(launch.aliases for launch in checked["moved_from"])


def test_a_null_pointer_beside_a_lost_value_is_no_certain_fault(checked):
    assert [launch.is_guessed for launch in checked["given_null"]] == [True]


def test_a_tensor_with_elements_is_not_null(checked):
    (launch,) = checked["in_workspace"]
    claims = [*launch.assumptions, Operation("==", (Name("b"), Number(0)))]
    assert example(claims, {**launch.host_variables, "b": (0, 1 << 40)})[0] == "impossible"


@pytest.mark.parametrize("kernel", ["refused", "made", "converted", "before_setting", "unset", "given", "unconverted"])
def test_one_buffer_is_certain_only_on_a_path_that_the_program_can_take(checked, kernel):
    is_certain = any(launch.aliases and not launch.doubt for launch in checked[kernel])
    assert is_certain == (kernel in ("unset", "given", "unconverted"))


def test_a_wrapper_in_a_c_block_or_an_announced_operator_may_have_other_callers(tmp_path):
    source = """
        #include "functor.h"
        __global__ void in_block(int n) {}
        __global__ void in_operator(int n) {}
        extern "C" { void run(int n) { in_block<<<1, 1>>>(n); } }
        void Functor::operator*=(int n) { in_operator<<<1, 1>>>(n); }
        void usual(Functor f) { run(1); f *= 1; }"""
    found = launches(write(tmp_path, {"own.cu": source, "functor.h": "struct Functor { void operator*=(int); };"}))
    assert all({} in [launch.arguments for launch in found[name]] for name in ("in_block", "in_operator"))


def test_a_handler_in_main_reaches_a_launch_that_is_called_through_a_pointer(tmp_path):
    source = """
        __global__ void k(int n) {}
        void may_throw();
        static void start(int n) { k<<<1, 1>>>(n); }
        static void apply(void (*f)(int), int n) { f(n); }
        int main() { int n = 1; try { may_throw(); } catch (...) { n = 64; } apply(start, n); }"""
    assert [launch.arguments for launch in launches(write(tmp_path, {"main.cu": source}))["k"]] != [{"n": 1}]


@pytest.mark.parametrize(
    ("element", "holds"), [("f", False), ("4Body", False), ("Pf", True), ("4Pair", True), ("5Pairs", True)]
)
def test_the_elements_of_a_thrust_vector_may_be_pointers(element, holds):
    types = """
%struct.float3 = type { float, float, float }
%struct.Body = type { %struct.float3, i32 }
%struct.Pair = type { ptr, ptr }
%struct.Pairs = type { [2 x %struct.Pair] }
"""
    plain = SymbolIndex(types, conventions(CompileOptions())).plain_records
    assert may_hold_pointers(f"_ZN6thrust6detail11vector_baseI{element}NSt3__19allocatorE9push_back", plain) == holds


MISSING_MACROS = """
#include <absent.h>
#define FILL(name) __global__ void name(int n) {}
FILL(returned); FILL(broken); FILL(deferred); FILL(constructed); FILL(after_check);
static int size(int big) { RETURN_VALUE_IF(big, 64); return 1; }
void early(int big) { returned<<<1, 1>>>(size(big)); }
void leave(int big) { int n = 64; do { BREAK_IF(big); n = 1; } while (0); broken<<<1, 1>>>(n); }
void undo() { int n; { absent::Guard guard([&] { n = 64; }); n = 1; } deferred<<<1, 1>>>(n); }
struct Plan { int n; Plan() : n(DEFAULT_SIZE) {} };
void plan() { Plan made{}; constructed<<<1, 1>>>(made.n); }
FILL(named_elsewhere);
void lacks() { absent::use(count); int other = count; }
void has() { int count = 1; absent::change(count); named_elsewhere<<<1, 1>>>(count); }
FILL(second_of_two); FILL(of_local_type); FILL(made_by_macro); FILL(in_pack);
void two() { dim3 grid(1), block(1); absent::change(block); second_of_two<<<1, 1>>>(block.x); }
void local() { struct { int n; } sizes = {1}; absent::change(sizes.n); of_local_type<<<1, 1>>>(sizes.n); }
#define COUNTER int made = 1
void by_macro() { COUNTER; absent::change(&made); made_by_macro<<<1, 1>>>(made); }
template <class... T> void change_all(T &...all) { absent::change(all...); }
void pack() { int n = 1; change_all(n); in_pack<<<1, 1>>>(n); }
void check(int status) { RETURN_IF_ERROR(status); after_check<<<1, 1>>>(8); }
"""


def test_code_that_was_left_out_may_change_the_way_through_its_function(tmp_path):
    found = launches(write(tmp_path, {"macros.cu": MISSING_MACROS}))
    assert [launch.arguments for launch in found.pop("after_check")] == [{"n": 8}]
    assert [name for name, own in found.items() if all(launch.arguments for launch in own)] == []


UNSTATED = """
#define SCALE(name) __global__ void name(float *a, float s) { if (s > 0) a[0] = threadIdx.x; }
#define OPTIONAL(name) __global__ void name(float *a, float *b) { if (!b) a[0] = threadIdx.x; }
SCALE(guarded) SCALE(unguarded) OPTIONAL(swapped) OPTIONAL(given)
void one(float *a, float s) { unguarded<<<1, 32>>>(a, s); if (s <= 0) guarded<<<1, 32>>>(a, s); }
void two(float *c, float *d, int n) {
  given<<<1, 32>>>(c, d);
  float *a, *b;
  cudaMalloc(&a, 128); cudaMalloc(&b, 128);
  for (int i = 0; i < n; i++) { swapped<<<1, 32>>>(a, b); float *old = a; a = b; b = old; }
}
"""


def test_a_race_is_not_confirmed_for_a_value_that_the_host_may_rule_out(tmp_path):
    found = launches(write(tmp_path, {"unstated.cu": UNSTATED}))
    race = KernelResult("k", Location("unstated.cu", 1), "race")
    verdicts = {name: {unless_doubted(race, launch).verdict for launch in own} for name, own in found.items()}
    assert verdicts == {"guarded": {"unknown"}, "swapped": {"unknown"}, "unguarded": {"race"}, "given": {"race"}}
