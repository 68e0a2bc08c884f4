"""Compiles a file whose headers are not all there, or whose host code clang rejects, without changing a kernel.

Most CUDA files include a library that is not installed, and only their host code uses it. So `includes` finds or leaves
out each header, `mending` takes out the code that then fails, and `dependence` makes every kernel `unknown` whose
meaning could rest on what is gone. `compilation` repeats this until clang accepts the file.
"""
