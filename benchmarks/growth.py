"""Shows how the cost of a check grows with the kernel: `python benchmarks/growth.py [SHAPE...]`.

Each shape is checked at two sizes, in this process and without the compiler. Times are CPU seconds.
"""

import sys
import time
from collections.abc import Callable

from raceproof.checker.verdict import check_kernel
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Launch, Rules

EXCHANGE = "s[t] = x; __syncthreads(); x += s[(t + {k}) % 256]; __syncthreads();"
KERNEL = "__global__ void k(float *out, int n) {{ __shared__ float s[256]; int t = threadIdx.x; float x = t; {} }}"


def repeated(statement: str) -> Callable[[int], str]:
    return lambda count: "\n".join(statement.format(k=k) for k in range(1, count + 1)) + " out[t] = x;"


def nested(depth: int) -> str:
    loops = "".join(f"for (int i{level} = 0; i{level} < n; i{level}++) " for level in range(depth))
    return f"{loops} {{ {EXCHANGE.format(k=1)} }} out[t] = x;"


# The body for a size, and the two sizes.
SHAPES: dict[str, tuple[Callable[[int], str], int, int]] = {
    "barriers": (repeated(EXCHANGE), 20, 200),
    "barriers-under-ifs": (repeated("if (n > {k}) {{ " + EXCHANGE + " }}"), 20, 200),
    "barriers-alone-under-ifs": (repeated("s[t] += x; if (n > {k}) __syncthreads();"), 40, 400),
    "strides": (repeated("out[{k} * 65536 + t * {k}] += x;"), 20, 200),
    "loop-depth": (nested, 4, 8),
}


def seconds(body: str) -> tuple[float, str]:
    module = compile_source(Source("growth.cu", KERNEL.format(body).encode()), CompileOptions())
    started = time.process_time()
    rules = Rules(timeout=120, engine="static", checks=("races",))
    result = check_kernel(module.load(module.kernels[0]), Launch((256, 1, 1), (1, 1, 1)), rules)
    return time.process_time() - started, result.verdict


def main() -> None:
    seconds(nested(1))  # pays for the imports
    for name in sys.argv[1:] or SHAPES:
        body, small, large = SHAPES[name]
        (first, _), (second, verdict) = seconds(body(small)), seconds(body(large))
        print(f"{name}: {first:.2f} s at {small}, {second:.2f} s at {large}: {second / first:.1f} times; {verdict}")


if __name__ == "__main__":
    main()
