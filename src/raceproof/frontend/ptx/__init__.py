"""Reads whole PTX modules, such as `nvcc -ptx` writes, into the kernel IR.

`outline` finds a module's variables and functions, and `body` parses one function. `inliner` lowers a kernel and its
calls with the same models as inline PTX. PTX has no types for pointers and arrays, so `signature` and `pointers`
recover them from the mangled name and from how each value is used.
"""
