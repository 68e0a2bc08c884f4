"""What is read from host code, and what is left open. One file holds many kernels, as compiling is the cost."""

import pickle
from dataclasses import replace

import pytest

from projects import allows, checks, launches, prepared, write
from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import parse, show
from raceproof.host import feasibility
from raceproof.ir.launch import OPEN, Launch
from raceproof.project import Request, plan

SOURCE = """
#define KERNEL(name) __global__ void name(float *a, int n) { a[threadIdx.x] = n; }
#define LAUNCH(kernel, threads) kernel<<<1, threads>>>(a, 0)
int opaque(); void change(int &); void keep(int *); void call_later(void (*)(float *, int));
constexpr int kThreads = 96;
static int never_written = 48;
int visible = 48;
static int divide_up(int a, int b) { return (a + b - 1) / b; }

KERNEL(constants) KERNEL(by_macro) KERNEL(by_lambda) KERNEL(by_api) KERNEL(by_config) KERNEL(by_float)
KERNEL(static_global) KERNEL(shared_global) KERNEL(spaced) KERNEL(unused_wrapper)
void plain(float *a) {
  dim3 block(kThreads / 3, 2), grid;
  grid.z = 5;
  constants<<<grid, block, 4 * sizeof(float)>>>(a, -7);
  LAUNCH(by_macro, 64);
  int threads = 32;
  [&] { by_lambda<<<1, threads * 2>>>(a, threads); }();
  int n = 9;
  void *arguments[] = {&a, &n};
  cudaLaunchKernel((void *)by_api, dim3(3), dim3(16), arguments, 0, 0);
  cudaLaunchConfig_t config = {};
  config.gridDim = 2;
  config.blockDim = 8;
  cudaLaunchKernelEx(&config, by_config, a, 4);
  by_float<<<ceil(1000 / 256.0), 256>>>(a, 1000);
  static_global<<<1, never_written>>>(a, 0);
  shared_global<<<1, visible>>>(a, 0);
  spaced << <1, 24 >> >(a, 0);
}
static void unused(float *a) { unused_wrapper<<<1, 40>>>(a, 0); }

KERNEL(rounded) KERNEL(guarded) KERNEL(asserted) KERNEL(clamped) KERNEL(wraps) KERNEL(narrowed) KERNEL(power)
void relate(float *a, int n) { rounded<<<divide_up(n, 256), 256>>>(a, n); }
void guard(float *a, int n) { if (n > 512 || n % 32) return; guarded<<<1, n>>>(a, n); }
void check(float *a, int n) { assert(n >= 4 && n < 100); asserted<<<1, 32>>>(a, n); }
void clamp(float *a, int n) { clamped<<<1, n < 256 ? n : 256>>>(a, n); }
void wrap(float *a, int n) { wraps<<<(n + 255u) / 256, 256>>>(a, n); }
void narrow(float *a, int n) { narrowed<<<1, (unsigned char)n>>>(a, n); }
void halve(float *a) { for (int s = 1; s < opaque(); s *= 2) power<<<1, 32>>>(a, s); }

KERNEL(reassigned) KERNEL(by_reference) KERNEL(kept_address) KERNEL(in_loop) KERNEL(after_loop) KERNEL(in_handler)
KERNEL(through_alias) KERNEL(one_arm) KERNEL(unknown_height) KERNEL(jumped)
void open(float *a, int n) {
  int t = 64; t = opaque(); reassigned<<<1, t>>>(a, 0);
  int u = 64; change(u); by_reference<<<1, u>>>(a, 0);
  int v; keep(&v); v = 64; opaque(); kept_address<<<1, v>>>(a, 0);
  int w = 64; for (int i = 0; i < n; i++) { in_loop<<<1, w>>>(a, 0); w = opaque(); }
  int x = 64; while (opaque()) x = opaque(); after_loop<<<1, x>>>(a, 0);
  int y = 64; try { opaque(); y = 128; opaque(); } catch (...) { in_handler<<<1, y>>>(a, 0); }
  int z = 64, other, *p = &other; for (int i = 0; i < n; i++) { *p = 128; p = &z; } through_alias<<<1, z>>>(a, 0);
  int q = 64; if (opaque()) q = 128; one_arm<<<1, q>>>(a, 0);
  unknown_height<<<1, dim3(32, opaque())>>>(a, 0);
}
void jump(float *a) { int t = 64; if (opaque()) goto in; while (opaque()) { t++; in: jumped<<<1, t>>>(a, 0); } }

KERNEL(wrapped) KERNEL(escaping_wrapper) KERNEL(escaping_kernel) KERNEL(recursive) KERNEL(chosen) KERNEL(swept)
KERNEL(many) KERNEL(repeated) KERNEL(forbidden) KERNEL(contradicted) KERNEL(not_chosen) KERNEL(ranged)
static void wrapper(float *a, int threads) { wrapped<<<1, threads>>>(a, 0); }
static void callback(float *a, int threads) { escaping_wrapper<<<1, threads>>>(a, 0); }
static void descend(float *a, int threads) { recursive<<<1, threads>>>(a, 0); if (opaque()) descend(a, threads + 1); }
void callers(float *a, int n) {
  wrapper(a, 32);
  wrapper(a, 128);
  callback(a, 32);
  call_later(callback);
  escaping_kernel<<<1, 32>>>(a, 0);
  call_later(escaping_kernel);
  descend(a, 32);
  (n ? chosen : not_chosen)<<<1, 32>>>(a, n);
  int sizes[] = {32, 64, 128};
  for (int i = 0; i < 3; i++) swept<<<1, sizes[i]>>>(a, 0);
  for (int size : sizes) ranged<<<1, size>>>(a, 0);
  for (int i = 1; i <= 15; i++) many<<<1, 32 * i>>>(a, i);
  for (int i = 0; i < 1000; i++) repeated<<<1, 32>>>(a, 0);
  repeated<<<1, 32>>>(a, 0);
  forbidden<<<1, 2048>>>(a, 0);
  if (n > 10) if (n < 5) contradicted<<<1, 1>>>(a, n);
}

struct Image { short depth; float *pixels; int width, pitch; };
__global__ void by_struct(Image image, bool flag, float *missing) { image.pixels[threadIdx.x] = flag; }
#define COPY(name) __global__ void name(const float *in, float *out, int n) { \\
  if (int(threadIdx.x) < n) out[threadIdx.x] = in[threadIdx.x]; }
COPY(same) COPY(shifted) COPY(halves) COPY(distinct) COPY(swapped)
COPY(fed_back) COPY(ping_pong) COPY(same_element) COPY(replaced_element) KERNEL(also_by_template)
__device__ float table[64];
COPY(cleared)
float *buffer;
void clear() { float *in = buffer; cudaMemset(in, 0, 4); cleared<<<1, 32>>>(in, buffer, 32); }
__global__ void by_name(float *out) { out[threadIdx.x] = table[threadIdx.x + 1]; }
template <class T> void never_instantiated(T *a) { also_by_template<<<1, 128>>>(a, 0); }
void carried(float *a, float *b, float **buffers, int n) {
  also_by_template<<<1, 32>>>(a, 0);
  float *source = a, *p = a, *q = b, *address;
  for (int i = 0; i < n; i++) { fed_back<<<1, 32>>>(source, b, 32); source = b; }
  for (int i = 0; i < n; i++) { ping_pong<<<1, 32>>>(p, q, 32); float *old = p; p = q; q = old; }
  same_element<<<1, 32>>>(buffers[n], buffers[n], 32);
  float *before = buffers[n];
  buffers[0] = a;
  replaced_element<<<1, 32>>>(before, buffers[n], 32);
  cudaGetSymbolAddress((void **)&address, table);
  by_name<<<1, 32>>>(address);
}
COPY(field_twice) COPY(global_twice) COPY(nested_field) COPY(element_twice) COPY(stored_field) COPY(two_fields)
COPY(overwritten) COPY(swapped_fields) COPY(reallocated) COPY(aligned) COPY(as_integer) COPY(arena) KERNEL(parsed)
__global__ void beside_struct(float *out, Image image) { out[threadIdx.x] = image.pixels[threadIdx.x + 1]; }
__global__ void only_reads(const float *in, const float *more, float *out) { *out = *in + *more; }
struct Buffers { float *p, *q; Buffers *inner; };
struct Pair { float *p, *q; };  // which no function here leaves joined
void field(Buffers &s) { float *a = s.p; opaque(); field_twice<<<1, 32>>>(a, s.p, 32); }
void global() { float *a = buffer; if (opaque()) opaque(); global_twice<<<1, 32>>>(a, buffer, 32); }
void nested(Buffers &s) { float *a = s.inner->p; opaque(); nested_field<<<1, 32>>>(a, s.inner->p, 32); }
void element(float **all, int n) { float *a = all[n]; opaque(); element_twice<<<1, 32>>>(a, all[n], 32); }
void stored(Buffers &s) { s.q = s.p; opaque(); stored_field<<<1, 32>>>(s.p, s.q, 32); }
void whole(Image &image) { float *a = image.pixels; opaque(); beside_struct<<<1, 32>>>(a, image); }
void two(Pair &s) { float *a = s.p; opaque(); two_fields<<<1, 32>>>(a, s.q, 32); }
void over(Buffers &s, float *b) { float *a = s.p; s.p = b; opaque(); overwritten<<<1, 32>>>(a, s.p, 32); }
void swap(Pair &s, int n) {
  for (int i = 0; i < n; i++) { swapped_fields<<<1, 32>>>(s.p, s.q, 32); float *old = s.p; s.p = s.q; s.q = old; }
}
void grow(float *a) {
  size_t pitch;
  float *old = a;
  cudaMallocPitch(&a, &pitch, 128, 1);
  reallocated<<<1, 32>>>(old, a, 32);
}
void align(float *a) { aligned<<<1, 32>>>(a + 1, (float *)(((size_t)a + 15) & ~15ul), 32); }
void integer(float *a) { as_integer<<<1, 32>>>(a, (float *)((size_t)a + 4), 32); }
void cut(float *a, unsigned n, unsigned m, float *out) {
  arena<<<1, 32>>>(a, a + n * m, 32);
  only_reads<<<1, 1>>>(a, a + n * m, out);
}
COPY(cut_or_null) COPY(moved_again) KERNEL(inspected) KERNEL(registered) KERNEL(after_nest)
void cut_unless_empty(Buffers *s, float *all, size_t n, size_t m) {
  s->p = n ? all : nullptr; all += n; s->q = m ? all : nullptr; opaque();
  cut_or_null<<<1, 32>>>(s->p, s->q, 32);
}
void again(Buffers *s, int n) { float *a = s->p; opaque(); moved_again<<<1, 32>>>(a, s->p + n, 32); }
const void *known_kernel;
static bool is_new(const void *kernel) { static const void *last; bool is = last != kernel; last = kernel; return is; }
static bool announce(const void *kernel) { known_kernel = kernel; return true; }
void ask(float *a) {
  if (is_new((void *)inspected)) inspected<<<1, 32>>>(a, 0);
  if (announce((void *)registered)) registered<<<1, 32>>>(a, 0);
}
#define TIMES(i) for (int i = 0; i < 12; i++)
void nest(float *a) { TIMES(i) TIMES(j) TIMES(k) TIMES(l) TIMES(m) TIMES(n) a[n]++; after_nest<<<1, 48>>>(a, 0); }
COPY(cut_before) KERNEL(pitched)
void carve(Buffers &s, int *sizes) { s.q = s.p + sizes[0]; opaque(); cut_before<<<1, 32>>>(s.p, s.q, 32); }
void rows(float *a, int width) {
  size_t pitch;
  cudaMallocPitch(&a, &pitch, width * sizeof(float), 8);
  pitched<<<1, width>>>(a, pitch / sizeof(float));
}
void parse(float *a, int n) {
#define TWICE(code) code code
  TWICE(TWICE(TWICE(if (opaque()) n = n / 3 + opaque();)))
  for (int i = 0; i < n * n; i++) opaque();
  parsed<<<n / 32, 32>>>(a, n);
}
KERNEL(after_assert)
void asserting(float *a) { assert(opaque() == 0); assert((after_assert<<<1, 48>>>(a, 0), opaque()) == 0); }
void pointers(float *a, int n) {
  by_struct<<<1, 32>>>({3, a, n, n}, true, nullptr);
  float *d, *e;
  cudaMalloc(&d, 512);
  cudaMalloc(&e, 512);
  float *alias = d;
  cudaMemset(d, 0, 512);
  same<<<1, 32>>>(d, alias, 32);
  shifted<<<1, 32>>>(d, d + 1, 32);
  halves<<<1, 64>>>(d, d + n, n);
  distinct<<<1, 32>>>(d, e, 32);
  swapped<<<1, 32>>>(d, opaque() ? d : e, 32);
}
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    # As it travels between workers.
    return pickle.loads(pickle.dumps(prepared(write(tmp_path_factory.mktemp("launches"), {"a.cu": SOURCE}))))


@pytest.fixture(scope="module")
def planned(found):
    return checks(found)


def only(planned, name):
    (check,) = planned[name]
    return check.launch


def blocks(planned, name):
    return {check.launch.block[0] for check in planned[name]}


def test_constants_reach_the_launch(planned):
    launch = only(planned, "constants")
    assert (launch.block, launch.grid, launch.shared_bytes) == ((32, 2, 1), (1, 1, 5), 16)
    assert launch.arguments == {"n": -7}
    assert launch.origin.endswith("a.cu:14")


@pytest.mark.parametrize(
    ("name", "block", "grid", "n"),
    [
        ("by_macro", 64, 1, 0),
        ("by_lambda", 64, 1, 32),
        ("by_api", 16, 3, 9),
        ("by_config", 8, 2, 4),
        ("by_float", 256, 4, 1000),
        ("static_global", 48, 1, 0),
        ("spaced", 24, 1, 0),
        ("unused_wrapper", 40, 1, 0),
        ("repeated", 32, 1, 0),
        ("after_assert", 48, 1, 0),
    ],
)
def test_ways_to_launch(planned, name, block, grid, n):
    launch = only(planned, name)
    assert (launch.block, launch.grid, launch.arguments) == ((block, 1, 1), (grid, 1, 1), {"n": n})


@pytest.mark.parametrize(
    ("name", "possible", "impossible"),
    [
        ("rounded", [(256, 1, 1), (256, 2, 257)], [(256, 1, 257), (256, 3, 512)]),
        ("guarded", [(32, 1, 32), (512, 1, 512)], [(544, 1, 544), (33, 1, 33), (32, 1, 64)]),
        ("asserted", [(32, 1, 4), (32, 1, 99)], [(32, 1, 3), (32, 1, 100)]),
        ("clamped", [(7, 1, 7), (256, 1, 9999)], [(256, 1, 7), (300, 1, 300)]),
        ("wraps", [(256, 2, 300), (256, 2**24 - 3, -1000)], [(256, 1, 300)]),
        ("narrowed", [(44, 1, 300), (255, 1, -1)], [(300, 1, 300)]),
        ("power", [(32, 1, 1), (32, 1, 4096)], [(32, 1, 0), (32, 1, 6), (32, 1, -4)]),
        ("many", [(32, 1, 1), (480, 1, 15)], [(64, 1, 1), (512, 1, 16)]),
        ("parsed", [(32, 2, 64)], [(32, 3, 64)]),
        ("chosen", [(32, 1, 5)], [(32, 1, 0)]),
        ("not_chosen", [(32, 1, 0)], [(32, 1, 5)]),
    ],
)
def test_relations_and_guards(planned, name, possible, impossible):
    launch = only(planned, name)
    assert not launch.host_variables
    assert all(allows(launch, block, grid, n=n) for block, grid, n in possible)
    assert not any(allows(launch, block, grid, n=n) for block, grid, n in impossible)


@pytest.mark.parametrize(
    "name", ["reassigned", "by_reference", "kept_address", "in_loop", "after_loop", "through_alias", "shared_global"]
)
def test_what_host_code_does_not_settle_stays_open(planned, name):
    launch = only(planned, name)
    assert launch.block == (None, 1, 1)
    assert not launch.assumptions


def test_each_path_gives_a_launch(planned):
    assert blocks(planned, "one_arm") == blocks(planned, "in_handler") == {64, 128}
    assert blocks(planned, "swept") == blocks(planned, "ranged") == {32, 64, 128}


def test_an_unknown_height_is_not_defaulted(planned):
    launch = only(planned, "unknown_height")
    assert (launch.block, launch.not_defaulted) == ((32, None, 1), {"blockDim.y"})


def test_a_wrapper_is_read_through_its_callers(planned):
    first, second = (check.launch for check in planned["wrapped"])
    assert (first.block[0], second.block[0]) == (32, 128)
    assert "called from" in first.origin
    assert first.origin != second.origin


@pytest.mark.parametrize("name", ["escaping_wrapper", "escaping_kernel", "recursive", "also_by_template"])
def test_a_launch_that_is_read_does_not_hide_one_that_is_not(planned, name):
    assert blocks(planned, name) == {32, None}


def test_code_that_cannot_be_followed_leaves_all_open(planned):
    assert only(planned, "jumped") == Launch()


@pytest.mark.parametrize(("name", "why"), [("forbidden", "2048"), ("contradicted", "rule it out")])
def test_an_impossible_launch_is_neither_an_error_nor_a_proof(planned, name, why):
    (check,) = planned[name]
    assert replace(check.launch, refusals=()) == Launch()
    assert why in check.notes[0]


def test_struct_arguments(planned):
    launch = only(planned, "by_struct")
    assert launch.arguments == {"image.depth": 3, "flag": 1, "missing": 0}
    assert list(map(show, launch.assumptions)) == ["image.pitch == image.width"]


def test_aliases(planned):
    assert only(planned, "same").aliases == (("in", "out"),)
    assert only(planned, "same_element").aliases == only(planned, "cleared").aliases == (("in", "out"),)
    assert {only(planned, name).aliases for name in ("distinct", "ping_pong")} == {()}
    for name in ("fed_back", "swapped", "replaced_element"):
        assert {check.launch.aliases for check in planned[name]} == {(), (("in", "out"),)}


@pytest.mark.parametrize(("name", "verdict"), [("shifted", "race"), ("by_name", "race"), ("halves", "race-free")])
def test_pointers_into_one_buffer(planned, name, verdict):
    (check,) = planned[name]
    assert check_kernel(*check[:3]).verdict == verdict


@pytest.mark.parametrize(
    "name",
    [
        *("field_twice", "global_twice", "nested_field", "element_twice", "stored_field", "beside_struct"),
        *("cut_before", "cut_or_null"),
    ],
)
def test_pointers_may_still_share_a_buffer_after_a_call_that_may_move_them(planned, name):
    apart, anywhere = planned[name]
    assert "do not overlap" in apart.launch.premises[0]
    assert anywhere.launch.doubt
    assert anywhere.kernel.displaced


@pytest.mark.parametrize("name", ["two_fields", "overwritten", "swapped_fields", "reallocated"])
def test_reading_again_invents_no_alias(planned, name):
    (check,) = planned[name]
    assert not check.launch.aliases
    assert not check.kernel.displaced


@pytest.mark.parametrize("name", ["aligned", "as_integer"])
def test_a_buffer_is_followed_through_integers_and_structs(planned, name):
    assert "race" in {check_kernel(*check[:3]).verdict for check in planned[name]}


def test_a_lost_distance_gives_neither_a_proof_nor_a_race(planned):
    apart, anywhere = (check_kernel(*check[:3]) for check in planned["arena"])
    assert apart.verdict == "race-free"
    assert "out and in do not overlap" in planned["arena"][0].launch.premises
    assert anywhere.verdict in ("unknown", "conditional")
    assert [check_kernel(*check[:3]).verdict for check in planned["only_reads"]] == ["race-free"]


def test_a_distance_from_a_pointer_that_is_read_again_is_kept(planned):
    assert [check.launch.doubt is None for check in planned["moved_again"]] == [True, False]


def test_a_test_of_a_kernels_address_hides_no_launch(planned):
    assert blocks(planned, "inspected") == {32}
    assert blocks(planned, "registered") == {32, None}


def test_a_launch_is_read_after_loops_that_are_too_long_to_run(planned):
    assert blocks(planned, "after_nest") == {48}


def test_an_allocated_pitch_covers_the_width(planned):
    launch = only(planned, "pitched")
    assert allows(launch, 100, 1, n=128, pitch=512)
    assert not allows(launch, 100, 1, n=64, pitch=256)


def test_a_proof_says_that_it_rests_on_the_launches(planned):
    (check,) = planned["by_macro"]
    assert check.launch.premises == ("the launches read from the source are the only ones",)


def with_options(found, name, **options):
    selected = next(each for each in found.kernels if each.name == name)
    return [check.launch for check in plan(found, selected, Request(launch=Launch(**options))).checks]


def test_options_win(found):
    (launch,) = with_options(found, "guarded", block=(1024, 1, 1))
    assert allows(launch, 1024, 1, n=64)
    (launch,) = with_options(found, "guarded", arguments={"n": 2000})
    assert allows(launch, 7, 1, n=2000)
    (launch,) = with_options(found, "constants", assumptions=(parse("n > 0"),))
    assert (launch.block, launch.arguments) == ((32, 2, 1), {})
    (launch,) = with_options(found, "forbidden", block=(64, 1, 1))
    assert (launch.block, launch.grid) == ((64, 1, 1), (1, 1, 1))
    assert len(with_options(found, "swept", block=(64, 1, 1))) == 1


def test_an_option_that_agrees_keeps_the_launch(found):
    (launch,) = with_options(found, "rounded", arguments={"n": 1000})
    assert allows(launch, 256, 4, n=1000)
    assert not allows(launch, 256, 5, n=1000)


def test_an_option_for_another_kernel_is_set_aside(found):
    request = Request(launch=Launch(arguments={"flag": 0}, assumptions=(parse("n > 1"),)))
    by_name = {each.name: each for each in found.kernels}
    assert list(plan(found, by_name["by_struct"], request).unfit) == ["--assume n > 1"]
    assert list(plan(found, by_name["rounded"], request).unfit) == ["--arg flag"]


def test_no_launches(tmp_path):
    path = write(tmp_path, {"a.cu": "__global__ void k(int *a) { *a = 1; }\nvoid f(int *a) { k<<<1, 1>>>(a); }"})
    assert launches(path, Request(no_launches=True))["k"][0].block == OPEN


def test_host_code_past_the_limit_leaves_all_open(tmp_path, monkeypatch):
    monkeypatch.setattr("raceproof.host.reader.MAX_FILE_STEPS", 1)
    source = """
    __global__ void k(int *a) { a[threadIdx.x] = 1; }
    void first(int *a) { k<<<1, 32>>>(a); }
    void second(int *a) { k<<<1, 64>>>(a); }
    """
    assert {launch.block[0] for launch in launches(write(tmp_path, {"a.cu": source}))["k"]} == {32, None}


def test_template_instances_in_namespaces(tmp_path):
    source = """
    namespace v2 { namespace { template <class T, int N> static __global__ void fill(T *a) { a[threadIdx.x] = N; } } }
    template <int N> void start(float *a) { v2::fill<float, N><<<1, N>>>(a); }
    void run(float *a, int n) { switch (n) { case 1: start<32>(a); break; default: start<64>(a); } }
    """
    found = launches(write(tmp_path, {"a.cu": source}))
    assert {name[-3:-1]: [each.block[0] for each in own] for name, own in found.items()} == {"32": [32], "64": [64]}


def test_a_wrapper_that_a_header_announces_may_have_other_callers(tmp_path):
    files = {
        "a.cu": """
        #include "a.h"
        __global__ void k(int *a) { a[threadIdx.x] = 1; }
        void start(int *a, int threads) { k<<<1, threads>>>(a); }
        void run(int *a) { start(a, 32); }
        """,
        "a.h": "void start(int *a, int threads);",
    }
    assert {launch.block[0] for launch in launches(write(tmp_path, files))["k"]} == {32, None}


def test_a_launch_stands_if_there_is_no_time_to_try_its_guards(planned, monkeypatch):
    monkeypatch.setattr(feasibility, "MAX_SECONDS", -1)
    (check,) = planned["guarded"]
    assert feasibility.is_consistent(check.kernel, check.launch)


def test_main_finds_a_global_as_it_was_initialised_until_other_code_runs(tmp_path):
    source = """
    __global__ void early(int *a) { a[threadIdx.x] = 1; }
    __global__ void late(int *a) { a[threadIdx.x] = 1; }
    int threads = 96;
    dim3 block(threads / 2, 2);
    void configure();
    int main() { early<<<threads, block>>>(nullptr); configure(); late<<<1, block>>>(nullptr); }
    """
    found = launches(write(tmp_path, {"a.cu": source}))
    assert [(each.block, each.grid[0]) for each in found["early"]] == [((48, 2, 1), 96)]
    assert found["late"][0].block == OPEN


def test_a_long_chain_of_unknowns_can_be_sent_to_another_process(tmp_path):
    source = f"""
    __global__ void k(int *a, int n) {{ a[threadIdx.x] = n; }}
    int grown(int);
    void run(int *a, int n) {{ {"n = grown(n); " * 400} k<<<1, 32>>>(a, n); }}
    """
    received = pickle.loads(pickle.dumps(prepared(write(tmp_path, {"a.cu": source}))))
    assert [check.launch.block for check in checks(received)["k"]] == [(32, 1, 1)]
