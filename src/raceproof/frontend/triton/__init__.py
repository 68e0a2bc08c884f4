"""Turns one specialisation of a `@triton.jit` function into the kernel IR, with Triton's own compiler and no GPU.

`compiler` stops Triton before LLVM's optimiser, and `reader` reads that text. Three passes then prepare it: `layouts`
turns Triton's bit arithmetic on thread numbers into sums, `staging` takes out the compiler's own pipelines through
shared memory, and `replicas` applies the rule for elements that several threads hold.
"""
