"""The GPU architectures that a file can be compiled for, and the macros that nvcc defines for each."""

import re
from typing import NamedTuple

from raceproof.core.errors import InputError

NUMBERS = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121)

# The kilobytes of shared memory that a block can opt in to. Older GPUs have 48.
_SHARED_KILOBYTES = {70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}


class Architecture(NamedTuple):
    """`sm_90a` is (90, "a"). An `a` adds the features of that one GPU, and an `f` those of its family."""

    number: int
    suffix: str = ""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    @property
    def shared_bytes(self) -> int:
        """The most that one block can have."""
        return 1024 * _SHARED_KILOBYTES.get(self.number, 227 if self.number >= 90 else 48)

    @property
    def device_macros(self) -> tuple[str, ...]:
        """Besides `__CUDA_ARCH__`."""
        family = (f"__CUDA_ARCH_FAMILY_SPECIFIC__={self.number}0",)
        specific = (f"__CUDA_ARCH_SPECIFIC__={self.number}0", f"__CUDA_ARCH_FEAT_SM{self.number}_ALL")
        return {"": (), "f": family, "a": family + specific}[self.suffix]


ALL = tuple(
    Architecture(number, suffix)
    for number in NUMBERS
    for suffix, since in (("", 0), ("a", 90), ("f", 100))
    if number >= since
)


def parse_architecture(name: str) -> Architecture:
    found = re.fullmatch(r"sm_(\d{2,3})([af]?)", name)
    if not found or (architecture := Architecture(int(found[1]), found[2])) not in ALL:
        known = ", ".join(f"sm_{number}" for number in NUMBERS)
        raise InputError(f"unknown architecture {name}; choose one of {known}")
    return architecture
