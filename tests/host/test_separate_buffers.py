"""Host code that shows two pointers to be apart, each beside the twin that may pass one buffer twice."""

import pytest

from projects import checks, prepared, write

SOURCE = """
#include <cufft.h>
#include "absent.h"
#define PAIR(name) __global__ void name(float *a, float *b) { a[threadIdx.x] = b[threadIdx.x + 1]; }
#define GO(name, a, b) name<<<1, 32>>>(a, b)

PAIR(owners) PAIR(owner_copied) PAIR(owner_handed_out) PAIR(owner_and_itself) PAIR(owner_by_lookalike)
float *field, *scratch, *copied, *handed_out, *lookalike;
void swap_them(float **, float **);
void cudaMallocOrReuse(float **place) { *place = field; }
static void deep(int depth) { if (depth) deep(depth - 1); else copied = field, cudaFree(scratch); }
void setup() {
  cudaMalloc(&field, 512); cudaMallocPitch((void **)&scratch, new size_t, 512, 1); cudaMalloc(&handed_out, 512);
  cudaMallocOrReuse(&lookalike);
  deep(100);
  float *same = field;
  swap_them(&same, &handed_out);
}
void display(int i) {
  GO(owners, field, scratch); GO(owner_copied, field, copied); GO(owner_handed_out, field, handed_out);
  GO(owner_by_lookalike, field, lookalike); GO(owner_and_itself, field, i ? field + i : scratch);
}

PAIR(inspected) PAIR(rearranged) PAIR(through_table) PAIR(returned) PAIR(copied_out)
struct Node { float *data; Node *source; };
struct Other { float *data; Other *source; };
struct Third { float *data; Third *source; };
struct Tensor { float *data; Tensor *source; };
extern "C" int count(const Tensor *tensor);
int change(Other *node), from_table(const Third **node);
float *pick(const Node &node);
void fetch(const Node *node, float **place);
void one(Tensor *node) { count(node); GO(inspected, node->data, node->source->data); }
void two(Other *node) { change(node); GO(rearranged, node->data, node->source->data); }
void three(const Third *a, const Third *b) {
  const Third *table[] = {a, b};
  from_table(table);
  GO(through_table, table[0]->data, table[1]->data);
}
void four(Node *node) { GO(returned, node->data, pick(*node)); }
void five(Node *node) { float *p; fetch(node, &p); GO(copied_out, node->data, p); }

PAIR(mapped) PAIR(mapped_twice) PAIR(transformed)
void draw(cudaGraphicsResource_t resource, cudaGraphicsResource_t other, cufftHandle plan, float *c, float *d) {
  float *a, *b, *again;
  size_t size;
  cudaGraphicsResourceGetMappedPointer((void **)&a, &size, resource);
  cudaGraphicsResourceGetMappedPointer((void **)&b, &size, other);
  cudaGraphicsResourceGetMappedPointer((void **)&again, &size, resource);
  GO(mapped, a, b); GO(mapped_twice, a, again);
  cufftExecR2C(plan, c, (cufftComplex *)d);
  GO(transformed, c, d);
}

PAIR(left_as_found) PAIR(given_twice) PAIR(left_joined)
struct Kept { float *in, *out; };
void fused(Kept *first, Kept *second, int) { static float *last; last = first->in; GO(given_twice, last, second->out); }
void not_compiled(Kept *kept) { fused(kept, kept, ABSENT); }
void step(Kept *kept) { GO(left_as_found, kept->in, kept->out); }
struct Joined { float *in, *out; };
static void again(Joined *joined, int depth) { depth ? again(joined, depth - 1) : void(joined->out = joined->in); }
void start(Joined *joined) { again(joined, 100); }
void step(Joined *joined) { GO(left_joined, joined->in, joined->out); }

PAIR(moved_closer) PAIR(rotated_in) PAIR(in_table) PAIR(copied_by_callback) PAIR(made_joined) PAIR(by_virtual)
static float *low, *high, *front, *back, *spare, *slots[8], *source, *target, *workspace;
void carve() { cudaMalloc(&low, 512); high = low + 64; }
void advance() { low += 48; }
void triple() { cudaMalloc(&front, 512); cudaMalloc(&back, 512); spare = front; }
void rotate() { back = spare; }
void fill(int i, int j) { cudaMalloc(&slots[i], 512); }
void repeat(int i, int j) { slots[i] = slots[j]; }
void show() { GO(moved_closer, low, high); GO(rotated_in, front, back); GO(in_table, slots[0], slots[1]); }
PAIR(on_a_branch) PAIR(by_assignment)
static float *input, *output;
static Kept current, preset;
void prepare() { cudaMalloc(&input, 512); cudaMalloc(&output, 512); preset.out = preset.in = new float[64]; }
void toggle(bool in_place) { if (in_place) output = input; }
void restore() { current = preset; }
void filter() { GO(on_a_branch, input, output); GO(by_assignment, current.in, current.out); }
PAIR(before_throw); PAIR(by_chain);
static float *first, *second, *third, *fourth, *good, *bad;
void make_chain() { first = new float[64]; fourth = new float[64]; good = new float[64]; bad = new float[64]; }
void link1() { second = first; }
void link2() { third = second; }
void link3() { fourth = third; }
void give_up() { bad = good; throw 1; }
void use_chain() { GO(by_chain, first, fourth); GO(before_throw, good, bad); }
PAIR(by_recursion); PAIR(by_device); PAIR(by_pointer); PAIR(to_pointer);
static float *deep_in, *deep_out, *stored, *fetched;
__device__ float *on_device;
static void descend(int depth) { if (depth) descend(depth - 1); else if (depth == 0) deep_out = deep_in; }
void begin(int depth) { descend(depth); }
void fetch_back() { cudaMemcpyFromSymbol(&fetched, on_device, 8); }
struct Scene { float *in, *out; };
struct View { float *in, *out; };
static Scene scene, *the_scene;
static View view, *the_view;
void open() { deep_in = new float[64]; stored = new float[64]; the_scene = &scene; the_view = &view; }
void merge() { the_scene->out = the_scene->in; view.out = view.in; }
void paint() { GO(by_recursion, deep_in, deep_out); GO(by_device, stored, fetched); }
void paint_structs() { GO(by_pointer, scene.in, scene.out); GO(to_pointer, the_view->in, the_view->out); }
void on_key() { target = source; }
void pump();
void loop() {
  cudaMalloc(&source, 512); cudaMalloc(&target, 512);
  float *copy = source;
  pump();
  GO(copied_by_callback, copy, target);
}
struct Made { float *in, *out; };
Made *make(float *p) { return new Made{p, p}; }
void use(Made *made) { GO(made_joined, made->in, made->out); }
struct Stage { virtual void run(float *p) { GO(by_virtual, p, workspace); } };
Stage *stage() { cudaMalloc(&workspace, 512); return new Stage; }
void call(Stage *any) { any->run(workspace); }

PAIR(pushed); void run_pushed(float *a, float *b) { GO(pushed, a, b); }
PAIR(referred); void run_referred(float *a, float *b) { GO(referred, a, b); }
PAIR(own_member); void run_own_member(float *a, float *b) { GO(own_member, a, b); }
PAIR(by_template); void run_by_template(float *a, float *b) { GO(by_template, a, b); }
PAIR(constructed); void run_constructed(float *a, float *b) { GO(constructed, a, b); }
PAIR(or_new); void run_or_new(float *a, float *b) { GO(or_new, a, b); }
PAIR(with_global); PAIR(with_object); PAIR(after_tag);
template <class T> static void assign(T &to, const T &from) { to = from; }
static float *latest;
static void run_with_global(float *a) { GO(with_global, a, latest); }
struct Layer { float *weights; void apply(float *a) { GO(with_object, a, weights); } };
struct Tag {};
static void run_after_tag(Tag, float *a, float *b, int = 0) { GO(after_tag, a, b); }
static void pass(Kept both) { LOG(run_own_member(both.in, both.out)); }
void text1(float *x, List list) { list.push_back(x); LOG(run_pushed(x, list[1])); }
void text2(float *x, float *y) { auto &same = y; same = x; LOG(run_referred(x, y)); }
void text3(Kept both) { both.out = both.in; pass(both); }
void text4(float *x, float *y) { assign<float *>(y, x); LOG(run_by_template(x, y)); }
void text5(float *x, int i) { float *y(x); if (i) y = new float[64]; LOG(run_constructed(x, y)); }
void text6(float *x, int i) { float *y = i ? new float[64] : x; LOG(run_or_new(x, y)); }
void text7() { float *x; cudaMalloc(&x, 512); latest = x; LOG(run_with_global(x)); }
void text8(Layer &layer) { LOG(layer.apply(layer.weights)); }
PAIR(as_number); void run_as_number(float *a, float *b) { GO(as_number, a, b); }
PAIR(by_this); void run_by_this(float *a, float *b) { GO(by_this, a, b); }
PAIR(qualified); void run_qualified(float *a, float *b) { GO(qualified, a, b); }
PAIR(by_macro); void run_by_macro(float *a, float *b) { GO(by_macro, a, b); }
PAIR(carved); void run_carved(float *a, float *b) { GO(carved, a, b); }
void text10(long x) { LOG(run_as_number((float *)x, (float *)x)); }
struct Holder { float *held; void go(); };
void Holder::go() { LOG(run_by_this(held, this->held)); }
namespace state { float *only; }
void text11() { LOG(run_qualified(state::only, state::only)); }
#define OUTPUT x
void text12(float *x) { LOG(run_by_macro(x, OUTPUT)); }
static void suballocate(float **part, float *whole) { *part = whole; }
void text13(float *x) { float *y; suballocate(&y, x); LOG(run_carved(x, y)); }
void text9(float *x) { LOG(run_after_tag({}, x, x)); }

PAIR(copy_then_swapped) PAIR(only_swapped) PAIR(address_kept) PAIR(linked_by_kernel) PAIR(mapped_elsewhere)
static float *ping, *pong, *kept_in, *kept_out, **kept_place, *kept_mapping;
void poll_events();
void flip() { float *old = ping; ping = pong; pong = old; }
void stale() { float *copy = ping; poll_events(); GO(copy_then_swapped, copy, pong); GO(only_swapped, ping, pong); }
static void keep(float **place) { kept_place = place; }
void choose_place() { kept_in = new float[64]; keep(&kept_out); }
void assign_place() { *kept_place = kept_in; }
void use_place() { GO(address_kept, kept_in, kept_out); }
struct Linked { float *in, *out; };
static Linked *linked;
__global__ void link_them(Linked *own) { own->out = own->in; }
void make_linked() { cudaMallocManaged(&linked, 16); link_them<<<1, 1>>>(linked); }
void use_linked() { GO(linked_by_kernel, linked->in, linked->out); }
static cudaGraphicsResource_t picture;
void set_picture(cudaGraphicsResource_t given) { picture = given; }
void map_once(size_t size) { cudaGraphicsResourceGetMappedPointer((void **)&kept_mapping, &size, picture); }
void map_again(size_t size) {
  float *again;
  cudaGraphicsResourceGetMappedPointer((void **)&again, &size, picture);
  GO(mapped_elsewhere, kept_mapping, again);
}
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return checks(prepared(write(tmp_path_factory.mktemp("buffers"), {"buffers.cu": SOURCE})))


@pytest.fixture(scope="module")
def planned(found):
    return {name: [check.launch for check in own] for name, own in found.items()}


def may_share(own):
    return any(launch.doubt or launch.aliases for launch in own) or len(own) > 1


@pytest.mark.parametrize("name", ["owners", "inspected", "mapped", "transformed", "left_as_found", "only_swapped"])
def test_the_pointers_are_apart(planned, name):
    assert not may_share(planned[name])


@pytest.mark.parametrize(
    "name",
    [
        *("owner_copied", "owner_handed_out", "owner_and_itself", "owner_by_lookalike"),
        *("rearranged", "through_table", "returned", "copied_out", "mapped_twice", "given_twice", "left_joined"),
    ],
)
def test_the_twin_may_share_a_buffer(planned, name):
    assert may_share(planned[name])


@pytest.mark.parametrize(
    "name",
    [
        *("rotated_in", "in_table", "copied_by_callback", "made_joined", "by_virtual"),
        *("pushed", "referred", "own_member", "by_template", "constructed", "or_new"),
        *("with_global", "with_object", "after_tag", "on_a_branch", "by_assignment"),
        *("before_throw", "by_chain", "as_number", "by_this", "qualified", "by_macro", "carved"),
        *("by_recursion", "by_device", "by_pointer", "to_pointer"),
        *("copy_then_swapped", "address_kept", "linked_by_kernel", "mapped_elsewhere"),
    ],
)
def test_a_buffer_that_is_passed_on_indirectly_is_checked_at_any_distance(planned, name):
    assert any(launch.doubt for launch in planned[name])


def test_a_pointer_that_another_entry_point_moves_has_no_fixed_distance(found):
    assert any(scale for check in found["moved_closer"] for *_, scale in check.kernel.displaced)
