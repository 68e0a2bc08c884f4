# expect: race-free
# memory: safe
# why: both accesses are masked to the row.
import torch
import triton
import triton.language as tl


@triton.jit
def k(out, x, sx, so, n, BLOCK: tl.constexpr):
    r = tl.program_id(0)
    c = tl.arange(0, BLOCK)
    v = tl.load(x + r * sx + c, mask=c < n, other=-float("inf"))
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + r * so + c, e / tl.sum(e, 0), mask=c < n)


def run(x):
    m, n = x.shape
    y = torch.empty_like(x)
    k[(m,)](y, x, x.stride(0), y.stride(0), n, BLOCK=triton.next_power_of_2(n))
