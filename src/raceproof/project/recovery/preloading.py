"""Chooses the slow library headers, such as Thrust's, that are precompiled together with the prelude.

Each distinct set costs a precompiled header of its own, so headers are taken in a few fixed groups. A group is used
only if the file surely includes it, and defines no macro that would change what it declares.
"""

import os
import re
from collections.abc import Collection
from typing import NamedTuple

from raceproof.frontend.cuda.toolchain import system_folders
from raceproof.project.recovery.libraries import STAND_INS


class _Group(NamedTuple):
    included: str  # a pattern for the headers that bring in most of it
    loaded: tuple[str, ...]
    configured_by: str  # a pattern for the macros that change what it declares


_CUDA_MACROS = r"_CG_|_*CUDA_NO_|_LIBCPP|_*CCCL_|_*LIBCUDACXX|NDEBUG|__CUDA_ARCH"
_STANDARD = _Group(
    r"[fs]stream|io(stream|manip)|string|vector|(unordered_)?(map|set)|random|functional|thread|complex",
    ("fstream", "iostream", "vector"),
    r"_LIBCPP",
)
_TORCH = _Group(r"raceproof/torch\.h", ("raceproof/torch.h",), _CUDA_MACROS)
_THRUST = _Group(
    r"thrust/(device_vector|execution_policy|sort|scan|reduce|transform|copy|fill)\.h",
    ("thrust/device_vector.h",),
    rf"{_CUDA_MACROS}|THRUST_|CUB_",
)
_CUB = _Group(r"cub/cub\.cuh", ("cub/cub.cuh",), _THRUST.configured_by)
_NUMBERS = _Group(r"raceproof/cuda_libraries\.h", ("raceproof/cuda_libraries.h",), _CUDA_MACROS)
_COOPERATIVE = _Group(r"cooperative_groups\.h", ("cooperative_groups.h",), _CUDA_MACROS)
_GROUPS = (_STANDARD, _NUMBERS, _TORCH, _THRUST, _CUB, _COOPERATIVE)
_COVERED = {_TORCH: (_STANDARD, _NUMBERS), _THRUST: (_STANDARD,), _CUB: (_STANDARD,)}


def preloadable(included: Collection[str], macros: Collection[str]) -> tuple[str, ...]:
    """The paths to precompile for a file that surely includes these library headers, and may define these macros."""
    groups = [
        group
        for group in _GROUPS
        if any(re.fullmatch(group.included, header) for header in included)
        and not any(re.match(group.configured_by, macro) for macro in macros)
    ]
    covered = [each for group in groups for each in _COVERED.get(group, ())]
    return tuple(_path(header) for group in groups if group not in covered for header in group.loaded)


def _path(header: str) -> str:
    return next(
        filter(os.path.isfile, (os.path.join(folder, header) for folder in (str(STAND_INS), *system_folders())))
    )
