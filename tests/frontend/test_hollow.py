"""CuTe's calls that compute only types are passed over, and no others."""

from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.frontend.llvm.hollow import HollowFunctions

SOURCE = b"""
namespace cute {
template <int N> struct Int {};
struct Pair { int first, second; };
__device__ Int<8> constant() { return {}; }
__device__ Int<8> composed(const Pair &, Int<8>) { return constant(); }
__device__ Pair built(int x) { Pair made; made.first = x; return made; }
__device__ Int<8> reading(const int *p) { int unused = *p; return constant(); }
__device__ Int<8> calling(const int *p) { return reading(p); }
__device__ void writing(int &x) { x = 1; }
__device__ void waiting() { __syncthreads(); }
}
__device__ cute::Int<8> own() { return {}; }
__global__ void k(int *p) {
  composed(cute::built(1), own()); cute::calling(p); cute::writing(*p); cute::waiting();
}
"""


def test_only_functions_with_no_effect_and_no_value_are_hollow():
    program = compile_source(Source("k.cu", SOURCE), CompileOptions()).program
    hollow, symbols = HollowFunctions(program), program.calls_out().splitlines()
    names = ("constant", "composed", "built", "reading", "calling", "writing", "waiting", "own")
    found = {name: [each in hollow for each in symbols if f"{len(name)}{name}" in each] for name in names}
    assert found == {name: [name in ("constant", "composed")] for name in names}
