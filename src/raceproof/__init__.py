"""Proves CUDA kernels free of data races, or shows a race that happens."""
