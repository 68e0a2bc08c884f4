"""CUDA C++ as an input language: runs clang, set up to see what nvcc would see, and gives the LLVM text."""
