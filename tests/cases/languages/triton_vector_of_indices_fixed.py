# expect: race-free
# memory: safe
# why: a permutation sends each element to a place of its own, whichever thread loads it.
import torch
import triton
import triton.language as tl


@triton.jit
def k(x, perm, y, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + tl.load(perm + i, mask=i < n), tl.load(x + i, mask=i < n), mask=i < n)


def run(x):
    n = x.numel()
    k[(triton.cdiv(n, 1024),)](x, torch.randperm(n), torch.empty_like(x), n)
