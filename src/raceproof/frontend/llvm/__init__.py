"""Reads unoptimised LLVM text into the kernel IR, whichever compiler wrote it.

`module` lists a file's kernels, and `reader` translates one of them. The other modules parse the text for these two.
"""
