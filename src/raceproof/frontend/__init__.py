"""CUDA source to the kernel IR: clang writes LLVM text, from which one kernel at a time is read."""

from raceproof.frontend.cache import cache_folder
from raceproof.frontend.compiler import CompileError, compile_source
from raceproof.frontend.module import KernelEntry, Module
from raceproof.frontend.names import is_instance, matches
from raceproof.frontend.options import CompileOptions, Source
from raceproof.frontend.toolchain import clang_arguments, clang_command, is_library_file, libdevice_path

__all__ = [
    "CompileError",
    "CompileOptions",
    "KernelEntry",
    "Module",
    "Source",
    "cache_folder",
    "clang_arguments",
    "clang_command",
    "compile_source",
    "is_instance",
    "is_library_file",
    "libdevice_path",
    "matches",
]
