"""Turns source code into the kernel IR. This module holds the names that other packages need.

module = compile_source(Source("scan.cu"), CompileOptions())   # `cuda`: clang writes LLVM text
kernel = module.load(module.kernels[0])                        # `llvm`: one kernel of that text, as IR
"""

from raceproof.frontend.cuda.compiler import CompileError, compile_source
from raceproof.frontend.cuda.options import CompileOptions, Source
from raceproof.frontend.cuda.toolchain import is_library_file
from raceproof.frontend.llvm.module import KernelEntry, Module
from raceproof.frontend.llvm.names import is_instance, matches

__all__ = [
    "CompileError",
    "CompileOptions",
    "KernelEntry",
    "Module",
    "Source",
    "compile_source",
    "is_instance",
    "is_library_file",
    "matches",
]
