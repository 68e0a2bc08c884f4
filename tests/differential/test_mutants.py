"""Mutants of a proved kernel are well formed, and none that races in a run is proved."""

import time

from differential.mutants import mutants
from raceproof.checker.verdict import check_kernel
from raceproof.dynamic import DynamicEngine
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.validator import validate_kernel

TOTAL = b"""
__global__ void total(const int *in, int *out) {
  __shared__ int part[64];
  int t = threadIdx.x;
  part[t] = in[blockIdx.x * 8 + t];
  __syncthreads();
  if (t < 4) part[t] += part[t + 4];
  __syncthreads();
  if (t == 0) atomicAdd(out, part[1]);
}
"""


def test_each_kind_of_mutant_can_race_and_is_then_not_proved():
    module = compile_source(Source("total.cu", TOTAL), CompileOptions())
    kernel, launch, rules = module.load(module.kernels[0]), Launch((8, 1, 1), (2, 1, 1)), Rules(engine="static")
    racy = set()
    for mutant in mutants(kernel):
        mutated = mutant.applied_to(kernel)
        validate_kernel(mutated)
        if DynamicEngine(mutated, launch, rules, time.monotonic() + 60).search().findings:
            racy.add(mutant.kind)
            assert check_kernel(mutated, launch, rules).verdict != "race-free", mutant
    assert racy == {"barrier dropped", "index shifted", "index halved", "guard loosened", "atomic made plain"}
    assert check_kernel(kernel, launch, rules).verdict == "race-free"
