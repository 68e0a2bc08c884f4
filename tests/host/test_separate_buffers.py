"""Host code that shows two pointers to be apart, each beside the twin that may pass one buffer twice."""

import pytest

from projects import launches, write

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
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return launches(write(tmp_path_factory.mktemp("buffers"), {"buffers.cu": SOURCE}))


def may_share(own):
    return any(launch.doubt or launch.aliases for launch in own) or len(own) > 1


@pytest.mark.parametrize("name", ["owners", "inspected", "mapped", "transformed", "left_as_found"])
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
