"""Makes the user's code see nvcc's predefined macros, while the libraries go on seeing clang's.

    #ifdef __clang__        // false under nvcc, so this barrier is not in the program that the user runs
    __syncthreads();
    #endif

The macros cannot simply be redefined: libc++ and NVIDIA's headers choose by them between code that clang accepts and
code that it does not. So in the user's files each of these names is replaced by an alias of the same length, which
keeps every column in place, and the alias has the value that nvcc gives the name. `-D` and `-U` reach the alias too.
"""

import os
import re
from pathlib import Path

from raceproof.core.observations import is_file
from raceproof.frontend.cuda.architectures import Architecture
from raceproof.frontend.cuda.tokens import replace_words

_DEFINED = {
    "__NVCC__": 1, "__NVCC_DIAG_PRAGMA_SUPPORT__": 1, "__CUDACC_DEVICE_ATOMIC_BUILTINS__": 1,
    "__CUDA_API_VER_MAJOR__": 12, "__CUDA_API_VER_MINOR__": 9,
    # nvcc preprocesses with the host's compiler, taken to be GCC 12.2. Clang poses as GCC 4.2.
    "__GNUC__": 12, "__GNUG__": 12, "__GNUC_MINOR__": 2, "__GNUC_PATCHLEVEL__": 0,
}  # fmt: skip
_DEFINED_BY_FLAGS = (
    "__CUDA_ARCH_LIST__", "__CUDACC_RDC__", "__CUDACC_EWP__", "__CUDACC_DEBUG__", "__CUDACC_EXTENDED_LAMBDA__",
    "__CUDACC_RELAXED_CONSTEXPR__", "__CUDACC_RTC__", "__OPTIMIZE__", "__FAST_MATH__", "_OPENMP",
)  # fmt: skip
_ONLY_CLANGS = (
    "__clang__", "__clang_major__", "__clang_minor__", "__clang_patchlevel__", "__clang_version__", "__llvm__",
    "__CUDA__", "__NVPTX__", "__PTX__", "__CLANG_RDC__", "__CLANG_CUDA_RUNTIME_WRAPPER_H__", "__LITTLE_ENDIAN__",
    "__USE_FAST_MATH__", "__CUDA_PREC_DIV", "__CUDA_INTERNAL_COMPILATION__",
)  # fmt: skip
_OF_CUDA_H = ("CUDA_VERSION",)  # see include/cuda.h

_ALIASES = {name: "_R" + name[2:] for name in (*_DEFINED, *_DEFINED_BY_FLAGS, *_ONLY_CLANGS, *_OF_CUDA_H)}
_NAMES = {alias: name for name, alias in _ALIASES.items()}

# The `-D` and `-U` that undo all this, for a project that really is built with clang.
CLANG_DEFINES = (
    "__clang__", "__clang_major__=22", "__clang_minor__=1", "__clang_patchlevel__=0", '__clang_version__="22.1.0"',
    "__llvm__", "__CUDA__", "__NVPTX__", "__LITTLE_ENDIAN__", "__GNUC__=4", "__GNUG__=4",
)  # fmt: skip
CLANG_UNDEFINES = ("__NVCC__", "__NVCC_DIAG_PRAGMA_SUPPORT__", "__CUDACC_DEVICE_ATOMIC_BUILTINS__")

# A file that marks the top folder of each of NVIDIA's libraries, which a project may keep a copy of.
_LIBRARY_MARKS = {
    "cub": "cub.cuh", "thrust": "device_vector.h", "cuda": "std/version", "nv": "target",
    "cutlass": "numeric_types.h", "cute": "layout.hpp", "include": "cuda_runtime_api.h",
}  # fmt: skip


def predefined(architecture: Architecture, host: bool) -> list[str]:
    """As `NAME=VALUE`, before they are given their aliases."""
    defines = [f"{name}={value}" for name, value in _DEFINED.items()]
    defines += _for_cutlass(architecture, host)
    return [*defines, f"__CUDA_ARCH_LIST__={architecture.number}0", *["CUDA_DOUBLE_MATH_FUNCTIONS"] * (not host)]


def _for_cutlass(architecture: Architecture, host: bool) -> list[str]:
    """CUTLASS has its code for Blackwell only under nvcc. Without these, such a kernel would be empty or absent."""
    if architecture.number < 100:
        return []
    stem = f"CUTLASS_ARCH_MMA_SM{architecture.number}"
    features = () if host else {"": ("",), "f": ("", "F"), "a": ("", "F", "A")}[architecture.suffix]
    return [f"{stem}_SUPPORTED=1", *(f"{stem}{each}_ENABLED=1" for each in features)]


def with_aliases(text: str) -> str:
    return replace_words(text, _ALIASES) if any(name in text for name in _ALIASES) else text


def without_aliases(message: str) -> str:
    """For clang's messages, which quote the source."""
    return re.sub(r"\b_R\w+", lambda word: _NAMES.get(word[0], word[0]), message)


def is_in_nvidia_library(path: str) -> bool:
    """These libraries support clang, and mean the same under it. They are not the project's own code, wherever kept."""
    folders = Path(os.path.abspath(path)).parents
    return any(each.name in _LIBRARY_MARKS and is_file(str(each / _LIBRARY_MARKS[each.name])) for each in folders)
