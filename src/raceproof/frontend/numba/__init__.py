"""Turns a `@cuda.jit` function with given argument types into the kernel IR, with Numba's compiler and no GPU.

`compiler` stops Numba before NVVM, so nothing is optimised and no CUDA library is needed. `reader` reads that text.
"""
