"""What the front ends for Triton and Numba share: kernels cut out of Python files, and the reading of their LLVM."""
