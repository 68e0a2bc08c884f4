"""How a warp's lanes hold a matrix for `mma` and `wmma`. Only the emulator reads this; a proof leaves the values open.

A lane's registers, laid end to end, are its fragment: runs of adjacent elements of one row. Lane `l` has the rows
`l / 4`, `l / 4 + 8` and so on, and in each the run number `l % 4`; then the same for the next four runs of each row.
That is the PTX ISA's layout for every dense `mma` but `m8n8k4` with halves.
The ISA leaves `wmma`'s layout open, so it gets the same.
"""

from dataclasses import dataclass

MAX_FRAGMENT_BYTES = 64
ELEMENT_BYTES = {"f64": 8, "f32": 4, "s32": 4, "tf32": 4, "f16": 2, "bf16": 2, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1}


@dataclass(frozen=True)
class FragmentLayout:
    """A right factor counts as its transpose, so that the rows of both factors run along K."""

    element: str  # a key of ELEMENT_BYTES
    rows: int
    columns: int
    run: int
    size: int  # bytes in each lane. Where that is more than its share, the elements repeat.
    transposed: bool = False  # in memory, for a `wmma` load or store


@dataclass(frozen=True)
class WarpProduct:
    """`result = left * right + addend`. The instruction's arguments are the fragments of those three, in that order."""

    left: FragmentLayout
    right: FragmentLayout
    addend: FragmentLayout
    result: FragmentLayout
    saturates: bool = False


@dataclass(frozen=True)
class FragmentPart:
    """One register of the fragment that the thread's last product, `wmma` load or `ldmatrix` gave."""

    offset: int
