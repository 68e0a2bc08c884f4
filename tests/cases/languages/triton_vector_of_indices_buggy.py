# expect: race
# why: halving a permutation sends two elements to each place.
import torch
import triton
import triton.language as tl


@triton.jit
def k(x, perm, y, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + tl.load(perm + i, mask=i < n) // 2, tl.load(x + i, mask=i < n), mask=i < n)


def run(x):
    n = x.numel()
    k[(triton.cdiv(n, 1024),)](x, torch.randperm(n), torch.empty_like(x), n)
