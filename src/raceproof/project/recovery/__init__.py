"""Compiles a file whose headers are not all there, or whose host code clang rejects, without changing a kernel."""
