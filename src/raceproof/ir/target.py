"""The GPU that a kernel is checked for: its warp size, and the launches that it accepts."""

from typing import NamedTuple


class Target(NamedTuple):
    warp_size: int = 32
    max_threads: int = 1024  # in a block
    max_block: tuple[int, int, int] = (1024, 1024, 64)
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    max_shared_bytes: int = 227 * 1024  # for a block, on any architecture
    usual_shared_bytes: int = 48 * 1024  # unless host code raises a kernel's limit

    @property
    def max_sizes(self) -> tuple[int, ...]:
        """For `blockDim` and then `gridDim`."""
        return self.max_block + self.max_grid


NVIDIA = Target()
# For code about PTX itself, whose lane masks and shuffle operands are laid out for this size.
WARP_SIZE = NVIDIA.warp_size
