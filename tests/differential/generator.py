"""Seeded CUDA kernels. Each is built to be race-free, and then in most one detail is made to slip.

The generator does not label its kernels: a slip may be harmless, and runs decide.
"""

from pathlib import Path
from typing import NamedTuple

from differential.indices import Indices
from differential.ordering import Ordering
from differential.values import Values

PRELUDE = f"""\
#include <cuda_pipeline_primitives.h>
{Path(__file__).with_name("callees.h").read_text()}
__shared__ __align__(16) int s[1024], u[1024];
__device__ unsigned ticket, flag, lock;
"""
PARAMETERS = "int *a, int *b, const int *in, int n, int m, int aim"
ONE_ROW = "t = threadIdx.x, B = blockDim.x"
MANY_ROWS = "t = threadIdx.y * blockDim.x + threadIdx.x, B = blockDim.x * blockDim.y"
WEIGHTS = {
    "aimed": 15, "indirect": 2, "same_value": 2, "floats": 2,
    "owned": 5, "chunks": 3, "widths": 1, "records": 3, "assembly": 1, "digits": 7, "pitches": 4, "tiles": 1,
    "phases": 6, "tree": 1, "buffers": 2, "atomics": 2, "tickets": 2, "flags": 1, "last_block": 1, "locks": 1,
    "warps": 2, "copies": 2, "lock_step": 2, "named_barriers": 1,
    "barrier_rules": 2, "cached_reads": 2, "atomic_widths": 1,
}  # fmt: skip


class Case(NamedTuple):
    seed: int
    family: str
    lines: tuple[str, ...]

    @property
    def name(self):
        return f"kernel_{self.seed}"

    @property
    def text(self):
        return "\n".join([f"__global__ void {self.name}({PARAMETERS}) {{", *self.lines, "}\n"])

    @property
    def warp_sync(self):
        return self.family == "lock_step"


class Kernels(Values, Indices, Ordering):
    def write(self):
        """Returns the family."""
        (family,) = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        rank = MANY_ROWS if self.chance(0.1) and family not in ("pitches", "tiles") else ONE_ROW
        self.emit(f"{self.pick('int', 'int', 'unsigned')} {rank}, i = blockIdx.x * B + t;")
        getattr(self, family)()
        return family


def generate(seed):
    writer = Kernels(seed)
    family = writer.write()
    if writer.slips and writer.chance(0.8):
        writer = Kernels(seed, writer.random.randrange(writer.slips))
        writer.write()
    return Case(seed, family, tuple(writer.lines))
