"""What each rule means, with a small kernel that breaks it and the usual fix. The tests check every example."""

import textwrap
from typing import Literal, NamedTuple


class RuleText(NamedTuple):
    level: Literal["error", "warning", "note"]
    short: str
    full: str
    advice: str
    diff: str  # the example, with `-` before each line that the fix removes and `+` before each that it adds

    @property
    def change(self) -> str:
        return textwrap.dedent(self.diff).strip("\n")


_TAIL = """
      __global__ void twice(float *x, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
    -     x[i] *= 2;
    +     if (i < n) x[i] *= 2;
      }
      void run(int n) {
          float *x;
          cudaMalloc(&x, n * sizeof(float));
          cudaMemset(x, 0, n * sizeof(float));
          twice<<<(n + 255) / 256, 256>>>(x, n);
      }
"""

RULE_TEXTS = {
    "race": RuleText(
        "error",
        "Two threads access the same bytes, one of them writes, and nothing orders them.",
        "The result then depends on which thread is faster. The lanes of a warp do not run in lock-step, and neither"
        " volatile nor a shuffle orders memory. The race was replayed on the CPU, or follows with no approximation.",
        "Within a block, put __syncthreads() between the accesses; `raceproof fix` finds the place. Between blocks no"
        " barrier helps: give each block its own elements, use atomics, or split the kernel in two launches.",
        """
          __global__ void reverse(float *x) {
              __shared__ float tile[64];
              tile[threadIdx.x] = x[threadIdx.x];
        +     __syncthreads();
              x[threadIdx.x] = tile[63 - threadIdx.x];
          }
          void run(float *x) { reverse<<<1, 64>>>(x); }
        """,
    ),
    "divergence": RuleText(
        "error",
        "Two threads of one block wait at different barriers.",
        "All live threads of a block must reach the same barrier in the same loop round, or the kernel may hang or go"
        " on unsynchronised. A barrier that PTX forbids, and a wait that can never end, count too.",
        "Move the barrier out of the branch, or give every thread the same number of loop rounds.",
        """
          __global__ void halves(float *x) {
              if (threadIdx.x < 32) {
                  x[threadIdx.x] = 0;
        -         __syncthreads();
              }
              __syncthreads();
          }
          void run(float *x) { halves<<<1, 64>>>(x); }
        """,
    ),
    "possible-race": RuleText(
        "warning",
        "An alarm that rests on an approximation and was not reproduced.",
        "The proof could not follow a value on which an address or a branch depends, and no run showed a race. The"
        " report names what was approximated. The kernel may well be correct.",
        "Fix the sizes with --block, --grid and --arg, so that a run can settle it, or compute the index in integers."
        " If you have convinced yourself, accept it with a `// raceproof-ignore: REASON` comment.",
        """
          // raceproof: --grid 1
          __global__ void roots(float *x) {
              float square = threadIdx.x * threadIdx.x;
        -     x[(int)(sqrtf(square) + 0.5f)] = square;
        +     x[threadIdx.x] = square;
          }
        """,
    ),
    "conditional": RuleText(
        "warning",
        "The kernel is race-free only under conditions on its launch or its input.",
        "It is proved for every launch that meets the conditions, and nothing in the source says that all do. The"
        " finding shows a race in a launch that breaks them.",
        "See that the callers meet the conditions. Then state them in an assert, a comment above the kernel,"
        " raceproof.toml, or with --assume.",
        """
        + // raceproof: --assume 'distinct(target)'
          __global__ void scatter(const float *in, const int *target, float *out) {
              int i = blockIdx.x * blockDim.x + threadIdx.x;
              out[target[i]] = in[i];
          }
        """,
    ),
    "unknown": RuleText(
        "note",
        "The kernel was neither proved race-free nor shown to race.",
        "Something kept it from being checked: a construct with no model, a missing header, a template with no"
        " instance, or a limit on time. The reason names it and its line.",
        "Do what the reason says: give -I or -D, name an instance with --kernel, or raise --timeout.",
        """
        + // raceproof: --kernel 'clear<float>'
          template <typename T> __global__ void clear(T *x) {
              x[blockIdx.x * blockDim.x + threadIdx.x] = 0;
          }
        """,
    ),
    "out-of-bounds": RuleText(
        "error",
        "An access leaves the variable or allocation that its pointer came from.",
        "Lengths come from declarations, the launch's shared size, the host's allocations and length(p) in an"
        " assumption. The usual causes are a missing guard in the last block, more threads than a shared array has"
        " elements, and a dynamic shared size that counts elements where CUDA wants bytes.",
        "Guard the access, or make the array as large as the launch needs.",
        _TAIL,
    ),
    "misaligned": RuleText(
        "error",
        "An address is no multiple of the alignment that its instruction needs.",
        "A float4 needs 16 bytes, and so do many asynchronous copies and matrix loads. The GPU stops the kernel with"
        " `misaligned address`.",
        "Start vector accesses at a multiple of their size, and move the elements before that one at a time.",
        """
          __global__ void copy(const float *in, float4 *out) {
        -     out[threadIdx.x] = *(const float4 *)(in + 4 * threadIdx.x + 1);
        +     const float *p = in + 4 * threadIdx.x + 1;
        +     out[threadIdx.x] = make_float4(p[0], p[1], p[2], p[3]);
          }
          void run(float *in, float4 *out) { copy<<<1, 32>>>(in, out); }
        """,
    ),
    "uninitialised": RuleText(
        "error",
        "A value that nothing has written reaches a branch, an address or global memory.",
        "Shared and local memory start with whatever was there before, and so does the result of a shuffle from a lane"
        " that takes no part. Merely copying such a value is no fault.",
        "Write every element that is read later, with a neutral value where there is no data.",
        """
          __global__ void pairs(const float *in, float *out) {
              __shared__ float part[64];
        -     if (threadIdx.x < 50) part[threadIdx.x] = in[threadIdx.x];
        +     part[threadIdx.x] = threadIdx.x < 50 ? in[threadIdx.x] : 0;
              __syncthreads();
              if (threadIdx.x < 32) out[threadIdx.x] = part[threadIdx.x] + part[threadIdx.x + 32];
          }
          void run(float *in, float *out) { pairs<<<1, 64>>>(in, out); }
        """,
    ),
    "bad-launch": RuleText(
        "error",
        "CUDA refuses a launch in the source.",
        "A block has at most 1,024 threads, and more than 48 KB of shared memory must be asked for with"
        " cudaFuncSetAttribute. The kernel then does not run, and only cudaGetLastError tells.",
        "Use more blocks of fewer threads, or less shared memory.",
        """
          __global__ void clear(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 0; }
        - void run(float *x) { clear<<<1, 2048>>>(x); }
        + void run(float *x) { clear<<<2, 1024>>>(x); }
        """,
    ),
    "fault": RuleText(
        "error",
        "A memory fault that happens.",
        "It is one of out-of-bounds, misaligned, uninitialised and bad-launch, each of which has its own explanation."
        " The fault was replayed on the CPU, or follows with no approximation.",
        "The commonest is a last block that runs past the end of its array. Guard the access.",
        _TAIL,
    ),
    "possible-fault": RuleText(
        "warning",
        "A memory fault that was not reproduced.",
        "It is an alarm that rests on an approximation, or a read of global memory that the host allocated and never"
        " filled. It fails a run only if --fail-on names it.",
        "Fill the array before the launch. For an alarm, fix the sizes so that a run can settle it.",
        """
          __global__ void count(int *totals) { totals[threadIdx.x] += 1; }
          void run() {
              int *totals;
              cudaMalloc(&totals, 64 * sizeof(int));
        +     cudaMemset(totals, 0, 64 * sizeof(int));
              count<<<1, 64>>>(totals);
          }
        """,
    ),
    "conditional-fault": RuleText(
        "warning",
        "A memory fault at sizes that the host code accepts.",
        "Memory is proved safe under the conditions, and the host code lets through sizes that break them. It fails a"
        " run only if --fail-on names it.",
        "Refuse those sizes on the host, or make the kernel handle them.",
        """
          __global__ void stage(const float *in, float *out, int n) {
              __shared__ float row[256];
              for (int i = threadIdx.x; i < n; i += 64) row[i] = in[i];
              for (int i = threadIdx.x; i < n; i += 64) out[i] = row[i];
          }
          void run(float *in, float *out, int n) {
        +     if (n > 256) return;
              stage<<<1, 64>>>(in, out, n);
          }
        """,
    ),
    "unproved-memory": RuleText(
        "note",
        "Memory is not proved safe without conditions.",
        "Where no allocation is in sight, a proof states how long each array must be. That fails a run only if"
        " --fail-on names this rule, which covers every verdict on memory but safe.",
        "State the lengths in a comment above the kernel, in raceproof.toml, or with --assume.",
        """
        + // raceproof: --assume 'length(x) >= n'
          __global__ void clear(float *x, int n) {
              int i = blockIdx.x * blockDim.x + threadIdx.x;
              if (i < n) x[i] = 0;
          }
        """,
    ),
}
