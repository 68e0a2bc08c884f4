"""How the static engine's CPU time grows with the launch, the trip count and the number of accesses."""

import time
from functools import partial
from pathlib import Path

from raceproof.checker.verdict import check_kernel
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules
from tables.runner import Runner, print_table

_ROUNDS = 3


def _stencil(rounds: int) -> str:
    return f"""__global__ void stencil(float *out, const float *in) {{
      __shared__ float tile[1024];
      int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
      tile[t] = in[i];
      for (int round = 0; round < {rounds}; round++) {{
        __syncthreads();
        float next = tile[(t + 1) % blockDim.x] + tile[t ^ 1];
        __syncthreads();
        tile[t] = next;
      }}
      out[i] = tile[t];
    }}"""


def _repeated(statement: str, count: int) -> str:
    body = "\n".join(statement.format(k=k, count=count) for k in range(count))
    return f"""__global__ void repeated(float *out, int n) {{
      __shared__ float tile[1024];
      int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
      {body}
    }}"""


def _measure(source: str, block: int, grid: int, timeout: float) -> tuple[str, float]:
    module = compile_source(Source(Path("scaling.cu"), source.encode()), CompileOptions())
    kernel = module.load(module.kernels[0])
    launch, rules = Launch((block, 1, 1), (grid, 1, 1)), Rules(engine="static", timeout=timeout)
    seconds: list[float] = []
    while len(seconds) < _ROUNDS and sum(seconds) < 1:
        before = time.process_time()
        verdict = check_kernel(kernel, launch, rules).verdict
        seconds.append(time.process_time() - before)
    return verdict, min(seconds)


def table(runner: Runner) -> None:
    accesses = {
        "Accesses to one array in one phase": "out[i * {count} + {k}] += 1;",
        "Accesses at a stride left open": "if (i < n) out[{k} * n + i] += 1;",
        "Accesses between barriers": "tile[t] = {k}; __syncthreads(); n += tile[(t + {k}) % 256]; __syncthreads();",
    }
    series = {
        "Threads": {
            block * grid: (_stencil(100), block, grid) for block, grid in ((32, 2), (256, 256), (1024, 1 << 20))
        },
        "Loop rounds": {rounds: (_stencil(rounds), 256, 64) for rounds in (100, 100_000, 100_000_000)},
        **{
            title: {2 * count: (_repeated(statement, count), 256, 64) for count in (2, 20, 200)}
            for title, statement in accesses.items()
        },
    }
    rows = []
    for title, cases in series.items():
        cells = []
        for size, case in cases.items():
            verdict, seconds = runner.figure(f"{title}: {size}", partial(_measure, *case, runner.timeout)) or ("", 0)
            remark = "" if verdict == "race-free" else f" ({verdict or 'not run'})"
            cells.append(f"{size:,}: {1000 * seconds:.0f} ms{remark}")
        rows.append((title, *cells))
    print_table(["What grows", "Small", "Medium", "Large"], rows)
