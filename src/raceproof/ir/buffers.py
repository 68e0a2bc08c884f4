"""What host code or settings say of the memory that a launch is given: allocations and tensor maps.

Sizes are expressions over the kernel's arguments, `blockDim`, `gridDim` and the launch's host variables. Each holds on
every path to the launch, with C's wrapping spelled out, or is None.
"""

from typing import Literal, NamedTuple

from raceproof.core.expression import Expression
from raceproof.core.source import Location

# `unwritten`: the host allocated it and passed it to no earlier launch, copy or call.
BufferContents = Literal["any", "unwritten", "zero"]


class HostBuffer(NamedTuple):
    """The allocation behind a pointer. After `cudaMalloc(&a, 400)`, `a + 10` has `remaining` 360 and `offset` 40."""

    remaining: Expression | None = None  # bytes from the pointer to the allocation's end; negative past it
    offset: Expression | None = None  # bytes from the allocation's start to the pointer
    allocated_at: Location | None = None
    contents: BufferContents = "any"
    alignment: int = 256  # the pointer is certainly a multiple of this, whether or not `offset` is known
    # Only `length(p) >= ...` is known, but the host accepts just that length: a tensor with no more dimensions.
    may_be_shortest: bool = False


MAX_MAP_RANK = 5
# The bytes of each element type, in the order of `CUtensorMapDataType`.
MAP_ELEMENTS = {
    **{"UINT8": 1, "UINT16": 2, "UINT32": 4, "INT32": 4, "UINT64": 8, "INT64": 8, "FLOAT16": 2, "FLOAT32": 4},
    **{"FLOAT64": 8, "BFLOAT16": 2, "FLOAT32_FTZ": 4, "TFLOAT32": 4, "TFLOAT32_FTZ": 4},
}


def tensor_name(map_name: str) -> str:
    """For a mapped tensor that no pointer argument names."""
    return f"{map_name}.tensor"


class TensorMap(NamedTuple):
    """A tiled `CUtensorMap`. Dimensions are innermost first, as `cuTensorMapEncodeTiled` takes them."""

    element_type: str  # as the enumerator ends: "FLOAT32", "BFLOAT16", "UINT8"
    element_bytes: int
    sizes: tuple[Expression | None, ...]  # in elements
    strides: tuple[Expression | None, ...]  # in bytes, of every dimension but the first
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int = 0  # in bytes: 0, 16 or 32
    swizzle: int = 0  # in bytes: 0, 32, 64 or 128
    fills_with_nan: bool = False  # what a load gives outside the tensor, where it is not zero
    # The pointer argument that holds the tensor's address, or else a name of its own, which maps of one tensor share.
    # `Launch.buffers` may have an entry for it.
    buffer: str = ""

    @property
    def rank(self) -> int:
        return len(self.box)
