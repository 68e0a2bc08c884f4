"""Small kernels, one to a line, that share a compile and are checked in this process."""

from loaded import File
from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import parse
from raceproof.ir.launch import OPEN, Launch, Rules
from raceproof.ir.passes.launch_binding import bind_launch

PRELUDE = """
__shared__ __align__(16) int s[1024], u[1024];
__device__ unsigned ticket, flag, lock;
#define K(name) __global__ void name(int *a, int *b, const int *in, int n, int m, unsigned un)
#define T int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
#define SYNC __syncthreads();
"""


def sizes(size):
    return OPEN if size is None else (*size, 1, 1)[:3] if isinstance(size, tuple) else (size, 1, 1)


class Kernels:
    """`rows` maps a name to the expected verdict, the body, and optionally the arguments of `check`."""

    def __init__(self, rows, includes=""):
        self.rows = rows
        self.file = File(includes + PRELUDE + "".join(f"K({name}) {{ T {row[1]} }}\n" for name, row in rows.items()))

    def check(self, name, block=64, grid=1, assume=None, arguments=None, **rules):
        assumptions = (parse(assume),) if assume else ()
        launch = Launch(sizes(block), sizes(grid), arguments=arguments or {}, assumptions=assumptions)
        kernel = bind_launch(self.file[name], launch)
        return check_kernel(kernel, launch, Rules(**{"timeout": 120, "audit": True, "checks": ("races",), **rules}))

    def result(self, name):
        _, _, *options = self.rows[name]
        return self.check(name, **(options[0] if options else {}))

    def assert_verdict(self, name):
        """A proof must be the static engine's own, and a race must have been replayed."""
        result, expected = self.result(name), self.rows[name][0]
        assert result.verdict in expected.split(), result
        assert "a bug in raceproof" not in str(result.notes)
        if result.verdict == "race-free":
            assert result.method == "static"
        if result.verdict in ("race", "divergence"):
            assert result.findings[0].replayed
