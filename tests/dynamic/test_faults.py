"""Each kernel either has exactly the fault that its comment names, at that line, or has none."""

import re
import time
from dataclasses import replace

import numpy as np
import pytest

from dynamic_support import kernel_in, launch
from raceproof.core.expression import Number, parse
from raceproof.core.source import Location
from raceproof.dynamic import MemoryEngine
from raceproof.ir.buffers import HostBuffer
from raceproof.ir.launch import Rules, with_defaults
from raceproof.results import Cell, Witness

BODIES = {
    # Bounds
    "shared_overrun": "__shared__ float buf[32];\n buf[t] = 1;  // out-of-bounds",
    "shared_underrun": "__shared__ float buf[64]; buf[t] = 1; __syncthreads();\n o[t] = buf[t - 1];  // out-of-bounds",
    "local_overrun": "float r[4];\n for (int i = 0; i <= 4; ++i) r[i] = x[i];  // out-of-bounds\n o[t] = r[t % 4];",
    "constant_index_overrun": "float r[4] = {};\n o[t] = r[4];  // out-of-bounds",
    "constant_overrun": "o[t] = table[t];  // out-of-bounds",
    "device_overrun": "atomicAdd(&counts[t], 1);  // out-of-bounds",
    "vector_straddles_the_end": "__shared__ float s[254];\n"
    " ((float4 *)s)[t] = make_float4(1, 2, 3, 4);  // out-of-bounds",
    "copy_overrun": "__shared__ float s[32];\n __pipeline_memcpy_async(s + t, x + t, 4);  // out-of-bounds",
    "fill_overrun": "__shared__ char s[32];\n if (!t) memset(s, 0, n);  // out-of-bounds",
    "number_as_address": "*(int *)0x87654320 = 1;  // out-of-bounds",
    "huge_index": "__shared__ int s[4];\n s[(long)n << 50] = 1;  // out-of-bounds",
    "two_overruns": "__shared__ int a[8], b[8];\n a[t] = 1;  // out-of-bounds\n b[t] = 1;  // out-of-bounds",
    "index_from_an_overrun": "__shared__ int a[64], b[1]; a[t] = 1; __syncthreads(); int j =\n"
    " a[t + 1];  // out-of-bounds\n if (t == 63) b[j - 1] = 1;",
    "unstated_length": "o[t * 1000 - 5] = x[t + n];",
    "unstated_shared_size": "extern __shared__ float d[]; d[t * 100000] = 1;",
    "before_dynamic_shared": "extern __shared__ float d[];\n d[t - 1] = 1;  // out-of-bounds",
    "index_from_the_clock": "__shared__ int s[1]; if (!t) s[clock()] = 1;",
    # Alignment
    "vector_load": "float4 v = *(const float4 *)(x + 2 * t);  // misaligned\n o[t] = v.x + v.w;",
    "vector_store": "*(float2 *)(o + 2 * t + 1) = make_float2(1, 2);  // misaligned",
    "aligned_vector": "((float4 *)o)[t] = ((const float4 *)x)[t];",
    "member_of_a_vector": "o[t] = ((const float4 *)(x + 1))[t].x;",
    "bytes_by_memcpy": "float v; memcpy(&v, (const char *)x + t, 4); o[t] = v;",
    "packed_member": "o[t] = ((const Packed *)x)[t].value;",
    "scalar_at_odd_byte": "*(int *)((char *)o + 4 * t + 1) = 1;  // misaligned",
    "local_vector": "float r[8];\n *(float4 *)(r + 1) = ((const float4 *)x)[t];  // misaligned\n o[t] = r[2];",
    "shared_vector": "__shared__ float s[64][9];\n reinterpret_cast<float4 *>(&s[t][0])[0] = {};  // misaligned",
    "between_shared_vectors": "__shared__ float s[64][8], r[512];\n"
    " *(float4 *)&s[t][2] = *(float4 *)&r[4 * t];  // misaligned",
    "shared_scalar": "__shared__ char s[512];\n *(int *)&s[5 * t] = 1;  // misaligned",
    "vector_by_reference": "reinterpret_cast<float4 &>(o[5 * t]) = make_float4(1, 2, 3, 4);  // misaligned",
    "shared_packed_member": "__shared__ Packed s[64]; s[t].value = 1; o[t] = s[t].value;",
    "shared_struct_of_floats": "__shared__ Tagged s[64]; Box b = {1, 2, 3, 4}; s[t].box = b; b = s[t].box; o[t] = b.d;",
    "cast_to_a_struct_of_floats": "__shared__ float s[512]; Box b = {1, 2, 3, 4}; *(Box *)&s[5 * t] = b;",
    "between_structs_of_floats": "__shared__ float s[512]; float r[8] = {}; *(Six *)&s[7 * t] = *(Six *)&r[1];",
    "between_aligned_structs": "__shared__ float s[999]; float r[12] = {};\n"
    " *(Twelve *)&s[13 * t] = *(Twelve *)&r[0];  // misaligned",
    "cached_vector": "o[t] = __ldg((const float4 *)(x + t)).y;  // misaligned",
    "ptx_vector": "float a, b;\n"
    ' asm("ld.global.v2.f32 {%0, %1}, [%2];" : "=f"(a), "=f"(b) : "l"(x + t));  // misaligned\n'
    " o[t] = a + b;",
    "copy_source": "__shared__ float4 s[64];\n __pipeline_memcpy_async(s + t, x + t, 16);  // misaligned",
    "misaligned_atomic": "atomicAdd((unsigned long long *)(o + 1), 1ull);  // misaligned",
    # Uninitialised values
    "unset_sum": "float sum;\n for (int i = 0; i < n; ++i)\n sum += x[i];  // uninitialised\n o[t] = sum / n;",
    "unset_on_one_path": "float v; if (t < 9) v = 1;\n o[t] = v;  // uninitialised",
    "set_wherever_used": "float v; if (t < 9) v = 1; __syncthreads(); if (t < 9) o[t] = v;",
    "unset_and_copied": "float a;\n float b = a;  // uninitialised\n o[t] =\n twice(b);",
    "unset_element": "float r[3]; r[0] = r[2] = 1; o[t] = r[0];\n o[t] += r[1];  // uninitialised",
    "unset_indexed_element": "float r[4]; r[0] = r[1] = r[2] = 1;\n o[t] = r[t % 4];  // uninitialised",
    "unset_branch": "int flag;\n if (flag) o[t] = 1;  // uninitialised",
    "unset_index": "__shared__ int s[64], b[2];\n b[s[t]] = 1;  // uninitialised",
    "unwritten_slots": "__shared__ float s[64]; if (t < 50) s[t] = x[t]; __syncthreads();\n"
    " if (t < 32) s[t] += s[t + 32];  // uninitialised\n __syncthreads(); if (!t) o[0] = s[20];",
    "unwritten_slots_unused": "__shared__ float s[64]; if (t < 50) s[t] = x[t]; __syncthreads();"
    " if (t < 32) s[t] += s[t + 32]; __syncthreads(); if (!t) o[0] = s[17];",
    "selected_away": "__shared__ float s[64]; if (t < 9) s[t] = 1; float v = s[t]; o[t] = t < 9 ? v : 0;",
    "copied_to_global": "__shared__ float4 s[64]; s[t].x = s[t].y = s[t].w = 1;\n"
    " ((float4 *)o)[t] = s[t];  // uninitialised",
    "written_half_of_a_word": "__shared__ short s[128]; s[2 * t] = 1; int w = ((int *)s)[t]; o[t] = (short)w;",
    "unwritten_half_of_a_word": "__shared__ short s[128]; s[2 * t] = 1;\n int w = ((int *)s)[t];  // uninitialised\n"
    " o[t] = w >> 16;",
    "bit_field": "__shared__ Bits s[64]; s[t].low = 3; o[t] = s[t].low;",
    "other_bit_field": "__shared__ Bits s[64];\n s[t].low = 3;  // uninitialised\n o[t] = s[t].high;",
    "local_padding": "Padded p; p.tag = 1; p.value = 2; ((Padded *)o)[t] = p;",
    "shared_padding": "__shared__ Padded s[64]; s[t].tag = 1; s[t].value = 2; ((Padded *)o)[t] = s[t];",
    "padding_in_a_union": "Either e; e.p.tag = 1; e.p.value = 2; eithers[t] = e;",
    "gap_in_a_union": "Either e; e.p.tag = 1; e.p.value = 2;\n o[t] = e.words[1];  // uninitialised",
    "histogram_not_cleared": "__shared__ int h[4];\n atomicAdd(&h[t % 4], 1);  // uninitialised\n"
    " __syncthreads(); if (t < 4) o[t] = h[t];",
    "exchange_initialises": "__shared__ int h[64]; atomicExch(&h[t], 1); o[t] = h[t];",
    "atomic_operand": "float v;\n atomicAdd(o, v);  // uninitialised",
    "zero_filled_copy": "__shared__ float4 s[64]; __pipeline_memcpy_async(s + t, x + 4 * t, 16, 8);"
    " __pipeline_commit();"
    " __pipeline_wait_prior(0); o[t] = s[t].w;",
    "racing_read": "__shared__ float s[64]; s[t] = 1; o[t] = s[63 - t];",
    "racing_index": "__shared__ int s[64], b[1]; s[t] = 0; o[t] = b[s[63 - t]] * 0;",
    "absent_lane": "if (t >= 20) return;\n o[t] = __shfl_down_sync(~0u, x[t], 4);  // uninitialised",
    "absent_lane_unused": "if (t >= 20) return; float v = __shfl_down_sync(~0u, x[t], 4); if (t < 16) o[t] = v;",
    "shuffled_from_unset": "float v; if (t % 32) v = 1;\n float w = __shfl_sync(~0u,\n"
    " v, 0);  // uninitialised\n if (t == 5) o[t] = w;",
    "shuffled_from_set": "float v; if (t % 32 == 0) v = 1; o[t] = __shfl_sync(~0u, v, 0);",
    "masked_ballot": "__shared__ int s[64]; if (t % 32 < 8) s[t] = 1; o[t] = __ballot_sync(~0u, s[t]) & 255;",
    "whole_ballot": "__shared__ int s[64]; if (t % 32 < 8) s[t] = 1;\n"
    " o[t] = __ballot_sync(~0u, s[t]);  // uninitialised",
    "printed": 'int v; if (n < 0) v = 1; if (!t) printf("%d", v);',
}
OTHERS = """
__global__ void shift(float *o, const float *x, int n) { int t = threadIdx.x; if (t < n) o[t] = x[t + 1]; }
__global__ void wide(float4 *o) { o[threadIdx.x] = make_float4(0, 0, 0, 0); }
__global__ void careful(float *o) { if ((size_t)o % 16 == 0) *(float4 *)o = {}; else o[-1] = 0; }
__global__ void gather(float *o, const int *index) { __shared__ float s[8]; s[index[0]] = 1; }
__global__ void staged(float *o) { extern __shared__ float d[]; d[threadIdx.x] = 1; }
__global__ void relu(float *o, const float *x) { int t = threadIdx.x; if (x[t] > 0) o[t] = x[t]; }
__global__ void rare_overrun(float *o, const float *x) { __shared__ float s[4]; if (x[0] == 1234.5f) s[4] = 1; }
__global__ void rare_unset(float *o, const float *x) { float v; if (x[0] != 1234.5f) v = 1; o[threadIdx.x] = v; }
__global__ void rare_unwritten(float *o, const float *x) {
  __shared__ float s[64]; int t = threadIdx.x; if (x[t] != 1234.5f) s[t] = 1; o[t] = s[t]; }
__global__ void rare_mask(int *o, const int *x) {
  __shared__ int s[64]; int t = threadIdx.x; o[t] = s[t] & (x[t] >> 20); }
__global__ void rare_lane(float *o, const int *x) { o[threadIdx.x] = __shfl_sync(~0u, 1.f, x[0] >> 20); }
__global__ void first_wins(int *o) {
  __shared__ int s; if (!threadIdx.x) atomicExch(&s, 1); else o[threadIdx.x] = atomicAdd(&s, 1); }
"""
SOURCE = (
    "#include <cstdio>\n#include <cuda_pipeline.h>\n"
    "__constant__ float table[16];\n__device__ int counts[16];\n"
    "struct __attribute__((packed)) Packed { char tag; int value; };\n"
    "struct Padded { char tag; double value; };\nstruct Bits { unsigned low : 3, high : 4; };\n"
    "struct Box { float a, b, c, d; };\nstruct Tagged { int tag; Box box; };\n"
    "struct Six { float v[6]; };\nstruct Twelve { Box a, b; float4 c; };\n"
    "union Either { Padded p; int words[4]; };\n__device__ Either eithers[64];\n"
    "__device__ float twice(float v) { return 2 * v; }\n"
    + "".join(
        f"__global__ void {name}(float *o, const float *x, int n) {{ int t = threadIdx.x;\n{body}\n}}\n"
        for name, body in BODIES.items()
    )
    + OTHERS
)
LINES = SOURCE.splitlines()
ONE_BLOCK = Witness((64, 1, 1), (1, 1, 1), {"n": 40})


def engine(name, start=None, **changes):
    kernel = kernel_in(SOURCE, name)
    start = with_defaults(replace(start or launch(64, 1), **changes), kernel)[0]
    return MemoryEngine(kernel, start, Rules(), time.monotonic() + 60)


def headlines(outcome):
    assert all(each.confirmed and each.replayed and each.witness for each in outcome.findings)
    return [each.explanations[0] for each in outcome.findings]


@pytest.mark.parametrize("name", BODIES)
def test_a_run_finds_exactly_the_marked_faults(name):
    runs = engine(name, launch(64, 1, n=40))
    found = [(each.kind, LINES[each.accesses[0].location.line - 1]) for each in runs.spot_check().findings]
    assert found == [(mark[1], line) for line in BODIES[name].splitlines() if (mark := re.search(r"// (\S+)$", line))]
    assert not (found and runs.amplify().proved)


@pytest.mark.parametrize(
    ("name", "headline", "labels"),
    [
        ("shared_overrun", "thread 32 writes buf[32]; buf has 32 floats", ["buf is declared here"]),
        ("vector_straddles_the_end", "thread 63 writes s[254]; s has 254 floats", ["s is declared here"]),
        ("unset_element", "thread 0 reads r[1], which nothing has written", ["r is declared here"]),
        (
            "unwritten_slots",
            "thread 20 reads s[52], which nothing has written",
            ["s is declared here", "the value is stored in global memory here"],
        ),
        ("absent_lane", "thread 16 shuffles from lane 20, which takes no part in the shuffle", []),
        (
            "vector_load",
            "thread 1 reads x[2], 8 bytes past a 16-byte boundary; the access needs a multiple of 16",
            ["x is declared here"],
        ),
    ],
)
def test_a_fault_is_worded_in_elements_and_source_names(name, headline, labels):
    outcome = engine(name).replay(ONE_BLOCK)
    assert headlines(outcome) == [headline]
    assert [label.text for label in outcome.findings[0].labels] == labels


def test_a_length_counts_only_if_something_limits_it():
    assert headlines(engine("shift", launch(64, 1, ["length(x) == n"])).replay(ONE_BLOCK)) == [
        "thread 39 reads x[40]; x has 40 floats"
    ]
    assert (
        not engine("shift", launch(64, 1, ["length(x) >= n"])).replay(replace(ONE_BLOCK, lengths={"x": 160})).findings
    )
    assert not engine("shift").replay(replace(ONE_BLOCK, lengths={"x": 160})).findings
    assert not engine("shift", launch(64, 1, ["length(x) == n", "in_bounds(x)"])).replay(ONE_BLOCK).findings


def test_a_witness_whose_length_breaks_an_assumption_is_not_run():
    outcome = engine("shift", launch(64, 1, ["length(x) == n + 1"])).replay(replace(ONE_BLOCK, lengths={"x": 160}))
    assert outcome.voided
    assert not outcome.findings


def test_the_hosts_allocation_gives_the_length_and_a_label():
    place = Location("main.cu", 7)
    outcome = engine("shift", buffers={"x": HostBuffer(parse("n * 4"), Number(0), place)}).search()
    (finding,) = outcome.findings
    assert finding.witness.lengths == {"x": 4 * finding.values["n"]}
    assert finding.labels == ((place, "x is allocated here"),)


def test_a_given_array_has_its_own_length():
    outcome = engine("shift", launch(64, 1, arrays={"x": np.zeros(10, np.float32)}, n=10)).search()
    assert headlines(outcome) == ["thread 9 reads x[10]; x has 10 floats"]


def test_the_launchs_shared_size_counts():
    assert headlines(engine("staged", shared_size=parse("blockDim.x")).search()) == [
        "thread 16 writes d[16]; d has 16 floats"
    ]
    assert engine("staged", shared_size=parse("4 * blockDim.x")).amplify().proved
    assert engine("staged", shared_bytes=255).amplify().outcome.findings


def test_a_pointer_that_the_host_offsets_is_misaligned_for_the_kernel_too():
    assert (
        engine("wide", buffers={"o": HostBuffer(offset=Number(4), alignment=4)}).search().findings[0].kind
        == "misaligned"
    )
    assert not engine("wide", buffers={"o": HostBuffer(offset=Number(16), alignment=16)}).search().findings
    assert not engine("careful", buffers={"o": HostBuffer(Number(8), Number(4), alignment=4)}).search().findings
    assert engine("careful", buffers={"o": HostBuffer(Number(8), Number(1), alignment=1)}).search().findings
    assert not engine("wide", buffers={"o": HostBuffer(alignment=4)}).amplify().proved


def test_memory_that_the_host_zeroed_is_not_invented():
    witness = replace(ONE_BLOCK, cells=(Cell("index", 0, 4, 99),))
    assert headlines(engine("gather").replay(witness)) == ["thread 0 writes s[99]; s has 8 floats"]
    assert not engine("gather", buffers={"index": HostBuffer(contents="zero")}).replay(witness).findings


@pytest.mark.parametrize(
    ("name", "conditions"),
    [
        ("aligned_vector", {"length(o) >= 256", "length(x) >= 256"}),
        ("unwritten_slots_unused", {"length(o) >= 1", "length(x) >= 50"}),
        ("absent_lane_unused", {"length(o) >= 16", "length(x) >= 20"}),
        ("set_wherever_used", {"length(o) >= 9"}),
        ("relu", {"length(o) >= 64", "length(x) >= 64"}),
        ("unstated_length", {"in_bounds(o)", "length(x) >= 104"}),
    ],
)
def test_one_clean_run_is_a_proof_given_the_lengths_that_it_used(name, conditions):
    proof = engine(name, launch(64, 1, **{"n": 40} if name in BODIES else {})).amplify()
    assert (proof.proved, set(proof.conditions)) == (True, conditions)


def test_stated_lengths_leave_no_condition_or_else_refute_the_proof():
    proof = engine("relu", launch(64, 1, ["length(x) >= 100", "length(o) == 64"])).amplify()
    assert (proof.proved, proof.conditions) == (True, ())
    proof = engine("relu", launch(64, 1, ["length(x) == 63", "length(o) == 64"])).amplify()
    assert (proof.proved, headlines(proof.outcome)) == (False, ["thread 63 reads x[63]; x has 63 floats"])


@pytest.mark.parametrize(
    "name", ["rare_overrun", "rare_unset", "rare_unwritten", "rare_mask", "rare_lane", "first_wins", "gather"]
)
def test_no_run_is_a_proof_where_other_data_or_another_schedule_may_fault(name):
    assert not engine(name, launch(20, 1)).amplify().proved
