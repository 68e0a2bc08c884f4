"""The shapes in memory that asynchronous operations touch. Each has an `address`, and an `extent` of other operands."""

from typing import NamedTuple

from raceproof.ir.buffers import TensorMap
from raceproof.ir.values import Value

TENSOR_MEMORY = "tensor memory"  # the name of an allocation in shared memory's space: each block has its own
TENSOR_LANES, TENSOR_COLUMNS, CELL_BYTES = 128, 512, 4
LANE_BYTES = TENSOR_COLUMNS * CELL_BYTES
BULK_ALIGNMENT = 16  # of a bulk copy's addresses and size, and of a matrix
TILE_ALIGNMENT = 128  # of a tensor copy's side in shared memory


class Span(NamedTuple):
    """`size` bytes in a row."""

    address: Value
    size: Value

    @property
    def extent(self) -> tuple[Value, ...]:
        return (self.size,)


class TensorBox(NamedTuple):
    """The box of a tensor map that starts at the signed i32 `corner`, cut to the tensor's sizes.

    `address` is the tensor's start. In shared memory the whole box lies in one `Span`, cut or not.
    """

    address: Value
    corner: tuple[Value, ...]
    layout: TensorMap
    name: str  # the map's key in `Launch.tensor_maps`

    @property
    def extent(self) -> tuple[Value, ...]:
        return self.corner

    @property
    def counts(self) -> list[int]:
        """How many elements it takes along each dimension. The first dimension's element stride is ignored."""
        steps = (1, *self.layout.element_strides[1:])
        return [-(-length // step) for length, step in zip(self.layout.box, steps, strict=True)]


class SharedMatrix(NamedTuple):
    """What a matrix descriptor covers: `rows` (M or N) by `depth` bytes (K). All but `address` are i32s, or booleans.

    With `w = max(swizzle, 16)`, byte `k` of row `r` lies at `address` plus

        r / 8 * stride + r % 8 * w + (swizzle ? k : k / 16 * leading + k % 16)

    If it is `transposed`, with `m = r * element_bytes` and `e = k / element_bytes`, the element lies at

        m % w + e % 8 * w + (swizzle ? m / w * leading + e / 8 * stride : m / w * stride + e / 8 * leading)

    A swizzle then moves each 16 bytes within their aligned `swizzle` bytes: `a ^ (a >> 3 & swizzle - 16)`.
    """

    address: Value
    rows: Value
    depth: int
    element_bytes: int
    leading: Value
    stride: Value
    swizzle: Value  # 0, 32, 64 or 128
    transposed: Value

    @property
    def extent(self) -> tuple[Value, ...]:
        return (self.rows, self.leading, self.stride, self.swizzle, self.transposed)


class TensorCells(NamedTuple):
    """A rectangle of tensor memory: `lanes` runs of `columns` cells, `LANE_BYTES` apart. Both counts are i32s."""

    address: Value
    lanes: Value
    columns: Value

    @property
    def extent(self) -> tuple[Value, ...]:
        return (self.lanes, self.columns)


Shape = Span | TensorBox | SharedMatrix | TensorCells


class Footprint(NamedTuple):
    shape: Shape
    reads: bool = False
    writes: bool = False
    atomic: bool = False
