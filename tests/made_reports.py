"""Results made by hand, so that renderers and gates are tested without the engines."""

from raceproof.core.source import Location
from raceproof.results import Access, Finding, KernelResult, Label, Report, Witness

FILE = "sweep.cu"
SOURCE = """\
__global__ void sweep(const float *in, float *out, int rounds) {
    __shared__ float tile[32];
    float sum = 0;
    for (int r = 0; r < rounds; r++) {
        tile[threadIdx.x] = in[r * 32 + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += tile[k];
    }
    out[0] = sum;
}
"""


def at(source, fragment, file=FILE, stack=()):
    """Where a fragment starts, counted as clang does."""
    data = source if isinstance(source, bytes) else source.encode()
    for number, line in enumerate(data.splitlines(), 1):
        if fragment.encode() in line:
            return Location(file, number, line.index(fragment.encode()) + 1, stack)
    raise AssertionError(fragment)


def tile_race(source=SOURCE, file=FILE, **changes):
    fields = {
        "kind": "race",
        "accesses": (
            Access(at(source, "= in[", file), "write", (1, 0, 0), (0, 0, 0), {"r": 1}),
            Access(at(source, "tile[k]", file), "read", (0, 0, 0), (0, 0, 0), {"r": 0, "k": 1}),
        ),
        "confirmed": True,
        "replayed": True,
        "array": "tile",
        "element": "tile[1]",
        "values": {"rounds": 2},
        "witness": Witness((32, 1, 1), (1, 1, 1), {"rounds": 2}),
    }
    return Finding(**fields | changes)


def out_race(source=SOURCE, file=FILE):
    accesses = tuple(Access(at(source, "= sum", file), "write", (thread, 0, 0), (0, 0, 0)) for thread in (0, 1))
    return tile_race(source, file, accesses=accesses, array="out", element="out[0]")


def kernel(verdict="race", findings=(), name="sweep", file=FILE, **more):
    return KernelResult(name, Location(file, 1), verdict, findings=tuple(findings), **more)


def report(*kernels, source=SOURCE, file=FILE, **more):
    data = source if isinstance(source, bytes) else source.encode()
    return Report(kernels, files=(file,), sources={file: data}, **more)


def overrun(source=SOURCE, file=FILE, **changes):
    fields = {
        "kind": "out-of-bounds",
        "accesses": (Access(at(source, "= in[", file), "write", (32, 0, 0), (0, 0, 0), {"r": 0}),),
        "element": "tile[32]",
        "values": {"rounds": 1},
        "witness": Witness((64, 1, 1), (1, 1, 1), {"rounds": 1}),
        "explanations": ("thread 32 writes tile[32]; tile has 32 floats",),
        "labels": (Label(at(source, "tile[32]", file), "tile is declared here"),),
    }
    return tile_race(source, file, **fields | changes)
