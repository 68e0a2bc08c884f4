"""Generated kernels, a host oracle, mutants, and properties of the symbolic arithmetic."""
