"""Reads launches by running the host side of a file symbolically.

It works on clang's LLVM text rather than its syntax tree: templates, macros, lambdas, conversions and constants are
then already worked out, and each operation says whether it wraps.
"""
