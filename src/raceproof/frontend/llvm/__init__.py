"""Reads the LLVM text that clang prints at -O0."""
