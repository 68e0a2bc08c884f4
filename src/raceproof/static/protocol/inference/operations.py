"""What the asynchronous operations of Hopper and Blackwell do to the symbolic thread.

    cp.async.bulk [tile], [in + 128 * k], 512, [full];

Each footprint becomes an access that carries the operation's completion. One that is no single run of bytes has a
variable for each of its dimensions, so that the access stands for any of its parts. An operation that counts its bytes
at an mbarrier ends with a `land` step there, once for each block that it reaches.
"""

from collections.abc import Iterator
from typing import assert_never

from raceproof.ir.asynchronous import (
    AsyncOperation,
    AsyncStore,
    BulkCopy,
    FreeTensorMemory,
    TensorCoreCommit,
    TensorCoreOperation,
)
from raceproof.ir.effects import OnBarrier, UntilCommit
from raceproof.ir.footprints import CELL_BYTES, LANE_BYTES, Footprint, Shape, SharedMatrix, Span, TensorBox, TensorCells
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import Value
from raceproof.results import Mode
from raceproof.smt.arithmetic import floor_divide, modulo
from raceproof.smt.booleans import all_of, at_most, choose, differ, less, maximum, negate
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, constant, variable
from raceproof.static.protocol.inference.accesses import (
    Place,
    barrier_places,
    barrier_step,
    clobber,
    places,
    touch_barrier,
    touch_place,
)
from raceproof.static.protocol.inference.thread import Thread

_CORE_ROWS, _CORE_BYTES = 8, 16  # a matrix in shared memory is made of such cores

Part = tuple[Place, Term]  # with its size


def operation(thread: Thread, instruction: AsyncOperation) -> None:
    footprints, completion = instruction.footprints(), instruction.completion
    if not isinstance(completion, OnBarrier):
        for footprint in footprints:
            _access(thread, instruction, footprint, TRUE, None)
        return
    target = footprints[-1].shape
    assert isinstance(target, Span)
    mask = instruction.multicast if isinstance(instruction, BulkCopy) else None
    for barrier, receiver in _receivers(thread, completion.address, mask, completion.pair):
        for footprint in footprints:
            _access(thread, instruction, footprint, barrier.condition, receiver if footprint.writes else None)
        touch_barrier(thread, instruction, barrier, completion)
        barrier_step(thread, instruction, "land", barrier, thread.number(target.size, signed=False))


def commit(thread: Thread, instruction: TensorCoreCommit) -> None:
    for barrier, _ in _receivers(thread, instruction.address, instruction.multicast, in_pairs=False):
        touch_barrier(thread, instruction, barrier, UntilCommit(instruction.blocks))
        barrier_step(thread, instruction, "commit_products", barrier)


def free(thread: Thread, instruction: FreeTensorMemory) -> None:
    for place, size in _parts(thread, instruction.cells, None):
        touch_place(thread, instruction, place, "write", size)


def _receivers(
    thread: Thread, address: Value, mask: Value | None, in_pairs: bool
) -> Iterator[tuple[Place, Term | None]]:
    """Each mbarrier that is told of the operation's end, and for a multicast the block whose bytes it counts."""
    for barrier in barrier_places(thread, address):
        if mask is None:
            yield barrier, None
            continue
        blocks = thread.symbols.cluster_blocks
        for rank in range(blocks + 1):  # the last stands for all that lie outside the cluster, and no proof passes it
            bits = floor_divide(thread.number(mask, signed=False), 1 << rank)
            named = differ(modulo(bits, 2) if rank < blocks else bits, 0)
            owner = (
                modulo(barrier.owner or thread.symbols.cluster_rank, 2) + rank // 2 * 2 if in_pairs else constant(rank)
            )
            if named is not FALSE:
                yield barrier._replace(condition=all_of(barrier.condition, named), owner=owner), constant(rank)


def _access(
    thread: Thread, instruction: AsyncOperation, footprint: Footprint, condition: Term, receiver: Term | None
) -> None:
    mode: Mode = "atomic" if footprint.atomic else "write" if footprint.writes else "read"
    atomicity = Atomicity(Scope.GRID, "relaxed") if footprint.atomic else None
    accumulator: tuple[Term, ...] = ()
    if isinstance(instruction, TensorCoreOperation) and instruction.shape and footprint.writes:
        accumulator = thread.value(footprint.shape.address).term, thread.value(instruction.shape).term
    bulk_size = None
    if isinstance(instruction, BulkCopy) and isinstance(footprint.shape, Span) and footprint.writes:
        bulk_size = thread.number(footprint.shape.size, signed=False)
    for place, size in _parts(thread, footprint.shape, _element_bytes(instruction) if footprint.atomic else None):
        place = place._replace(condition=all_of(place.condition, condition), owner=receiver or place.owner)
        details = {"completion": instruction.completion, "atomicity": atomicity, "accumulator": accumulator}
        touch_place(thread, instruction, place, mode, size, bulk_size=bulk_size, **details)
        if footprint.writes:
            clobber(thread, place, size.high)


def _element_bytes(instruction: AsyncOperation) -> int:
    """What a reduction updates in one atomic step."""
    if isinstance(instruction, AsyncStore):
        return instruction.value.type.size
    assert isinstance(instruction, BulkCopy)
    if isinstance(instruction.target, TensorBox):
        return instruction.target.layout.element_bytes
    assert instruction.element
    return instruction.element.size


def _parts(thread: Thread, shape: Shape, element_bytes: int | None) -> Iterator[Part]:
    for place in places(thread, shape.address):
        match shape:
            case Span():
                size = thread.number(shape.size, signed=False)
                if element_bytes is None:
                    yield place, size
                else:
                    yield _spread(place, floor_divide(size, element_bytes), element_bytes), constant(element_bytes)
            case TensorBox():
                yield _box(thread, shape, place), constant(shape.layout.element_bytes)
            case SharedMatrix():
                yield from _matrix(thread, shape, place)
            case TensorCells():
                lanes, columns = (thread.number(each, signed=False) for each in (shape.lanes, shape.columns))
                yield _spread(place, lanes, LANE_BYTES), columns * CELL_BYTES
            case _:
                assert_never(shape)


def _any_below(count: Term) -> tuple[Term, Term]:
    index = variable(Symbol("part", "counter", 0, max(count.high - 1, 0)))
    return index, less(index, count)


def _spread(place: Place, count: Term, step: Term | int) -> Place:
    """Any of `count` places that lie `step` bytes apart."""
    index, exists = _any_below(count)
    return place._replace(offset=place.offset + index * step, condition=all_of(place.condition, exists))


def _box(thread: Thread, box: TensorBox, place: Place) -> Place:
    """Any element of the box that lies inside the tensor."""
    layout, offset, inside = box.layout, place.offset, place.condition
    for axis, (corner, count) in enumerate(zip(box.corner, box.counts, strict=True)):
        index, _ = _any_below(constant(count))
        position = thread.number(corner, signed=True) + index * (layout.element_strides[axis] if axis else 1)
        size, pitch = thread.symbols.tensor_axis(box.name, layout, axis)
        thread.strides.update([pitch] * (pitch.op == "sum"))
        offset, inside = offset + position * pitch, all_of(inside, at_most(0, position), less(position, size))
    return place._replace(offset=offset, condition=inside)


def _matrix(thread: Thread, matrix: SharedMatrix, place: Place) -> Iterator[Part]:
    """Any line of the matrix. A swizzle moves bytes within their aligned line, so then all of that line counts."""
    rows, leading, stride, swizzle = (
        thread.number(each, signed=False) for each in (matrix.rows, matrix.leading, matrix.stride, matrix.swizzle)
    )
    transposed = thread.condition(matrix.transposed)
    for width in (_CORE_BYTES, 32, 64, 128):
        is_swizzled = width > _CORE_BYTES
        has_width = negate(differ(swizzle, width if is_swizzled else 0))
        for is_transposed, condition in ((False, negate(transposed)), (True, transposed)):
            if all_of(has_width, condition) is FALSE:
                continue
            line = _spread(place._replace(condition=all_of(place.condition, has_width, condition)), constant(8), width)
            length = rows * matrix.element_bytes if is_transposed else constant(matrix.depth)
            across = constant(matrix.depth // matrix.element_bytes) if is_transposed else rows
            if is_transposed:
                along_step, across_step = (leading, stride) if is_swizzled else (stride, leading)
            else:
                along_step, across_step = constant(width) if is_swizzled else leading, stride
            line = _spread(line, _whole(across, _CORE_ROWS), across_step)
            line = _spread(line, _whole(length, width), along_step)
            yield _whole_lines(thread, line, width, length) if is_swizzled else (line, constant(width))


def _whole(count: Term, unit: int) -> Term:
    return floor_divide(maximum(count, constant(0)) + (unit - 1), unit)


def _whole_lines(thread: Thread, line: Place, width: int, length: Term) -> Part:
    """The aligned line in which the bytes start, and the next if they run on into it."""
    start = modulo(thread.symbols.base(line.allocation) + line.offset, width)
    runs_on = less(width, start + choose(less(length, width), length, constant(width)))
    return line._replace(offset=line.offset - start), choose(runs_on, constant(2 * width), constant(width))
