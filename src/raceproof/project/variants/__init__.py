"""Compiles a file again where one compilation does not show all of its kernels' code.

`architectures` does so for the GPUs on which the code differs, and `macros` for an `#if` around a template's only use.
"""
