"""PTX's `tcgen05` instructions. What they touch is modelled exactly, and the values that they compute are left open."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import (
    AllocateTensorMemory,
    FreeTensorMemory,
    TensorCoreCommit,
    TensorCoreFence,
    TensorCoreOperation,
)
from raceproof.ir.builder import Builder
from raceproof.ir.effects import InGroup, Queue, UntilCommit
from raceproof.ir.footprints import CELL_BYTES, LANE_BYTES, TENSOR_LANES, TENSOR_MEMORY, SharedMatrix, TensorCells
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import BOOL, I32, Address, Constant, Value
from raceproof.models.clusters import in_other_block_of_pair
from raceproof.models.geometry import lane
from raceproof.models.memory import wait_for_copies
from raceproof.models.ptx.parser import AddressOperand
from raceproof.models.ptx.products import DEPTH, bit_field, described_matrix
from raceproof.models.ptx.step import Step, StepModels
from raceproof.models.synchronisation import FULL_MASK

TENSOR_CORES = model = StepModels()

_ELEMENT_BYTES = {"kind::f16": 2, "kind::tf32": 4}
_SHAPE_BITS = 0x3F << 17 | 0x1F << 24  # N and M in an instruction descriptor


def _number(value: Value | int) -> Value:
    return Constant(I32, value) if isinstance(value, int) else value


def _cells(builder: Builder, address: Value, lanes: Value | int, columns: Value | int) -> TensorCells:
    """An address has its lane in the upper half, and its column in the lower."""
    memory = Address(builder.implicit_allocation(TENSOR_MEMORY, "shared", TENSOR_LANES * LANE_BYTES))
    start = builder.index(memory, builder.binary("lshr", address, 16), LANE_BYTES)
    start = builder.index(start, builder.binary("and", address, 0xFFFF), CELL_BYTES)
    return TensorCells(start, _number(lanes), _number(columns))


def _address(step: Step, position: int) -> Value:
    terms, distance, _ = step.memory(position)
    address: Value = Constant(I32, distance % (1 << 32))
    for term in terms:
        address = step.builder.binary("add", step.value(term, I32), address)
    return address


def _blocks(step: Step) -> int:
    return 2 if step.has("cta_group::2") else 1


@contextmanager
def _in_first_lane(builder: Builder) -> Iterator[None]:
    builder.block, others = builder.branch(builder.compare("eq", lane(builder), 0))
    yield
    builder.join([(builder.block, []), (others, [])])


@model("tcgen05.alloc")
def _allocate(step: Step) -> None:
    builder = step.builder
    with _in_first_lane(builder):
        builder.effect(ins.Store, step.address(0), builder.value(I32, AllocateTensorMemory, step.read(1, I32)))
    # The whole warp makes this store, so each of its lanes may read the address next.
    builder.effect(ins.WarpOperation, "sync", FULL_MASK)


@model("tcgen05.dealloc")
def _free(step: Step) -> None:
    builder = step.builder
    with _in_first_lane(builder):
        builder.effect(FreeTensorMemory, _cells(builder, step.read(0, I32), TENSOR_LANES, step.read(1, I32)))


@model("tcgen05.relinquish_alloc_permit")
def _no_effect(_: Step) -> None:
    pass


@model("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def _fence(step: Step) -> None:
    step.builder.effect(TensorCoreFence, "before" if "before" in step.text else "after")


@model("tcgen05.wait::ld", "tcgen05.wait::st")
def _wait(step: Step) -> None:
    wait_for_copies(step.builder, None, Queue.TENSOR_LOADS if step.has("wait::ld") else Queue.TENSOR_STORES)


@model("tcgen05.commit")
def _commit(step: Step) -> None:
    mask = step.builder.binary("and", step.read(1, I32), 0xFFFF) if step.has("multicast::cluster") else None
    step.builder.effect(TensorCoreCommit, step.address(0), mask, _blocks(step))


@model("tcgen05.ld", "tcgen05.st")
def _move(step: Step) -> None:
    """The warp moves a rectangle as one. Each lane stands for one row of it, or for half a row if it has only 16."""
    builder, loads = step.builder, bool(step.has("ld"))
    if step.has("red"):
        raise step.refuse()
    columns = len(step.elements(0 if loads else -1)) * (2 if step.has("pack::16b", "unpack::16b") else 1)
    row, column = lane(builder), _number(0)
    if not step.has("32x32b"):
        second_half = step.read(2 if loads else 1, I32) if step.has("16x32bx2") else _number(columns)
        row, column = (
            builder.binary("urem", row, 16),
            builder.binary("mul", builder.binary("udiv", row, 16), second_half),
        )
    address = _address(step, int(loads))
    # Only its own quarter of the lanes is open to a warp, and the ISA does not say what any other address gives.
    quarter = builder.binary("and", builder.value(I32, ins.Geometry, "linear", 0), TENSOR_LANES - WARP_SIZE)
    first = builder.binary("sub", builder.binary("lshr", address, 16), quarter)
    strays = builder.compare("ugt", first, 0 if step.has("32x32b") else WARP_SIZE // 2)
    step.refuse_if(strays, "an access by a warp to another warp's lanes of tensor memory")
    whole = _cells(builder, address, 1, columns)
    own = whole._replace(address=builder.index(builder.index(whole.address, row, LANE_BYTES), column, CELL_BYTES))
    if loads:
        builder.effect(TensorCoreOperation, "load", [own], [], InGroup(Queue.TENSOR_LOADS))
        step.write_arbitrary("a value from tensor memory")
    else:
        builder.effect(TensorCoreOperation, "store", [], [own], InGroup(Queue.TENSOR_STORES))


def _issue(
    step: Step,
    op: str,
    sources: list[SharedMatrix | TensorCells],
    targets: list[TensorCells],
    shape: Value | None = None,
) -> None:
    builder = step.builder
    if _blocks(step) == 2:
        sources = [
            *sources,
            *(each._replace(address=in_other_block_of_pair(builder, each.address)) for each in sources),
        ]
        targets = [
            *targets,
            *(each._replace(address=in_other_block_of_pair(builder, each.address)) for each in targets),
        ]
    builder.effect(TensorCoreOperation, op, sources, targets, UntilCommit(_blocks(step)), shape)


@model("tcgen05.cp")
def _copy(step: Step) -> None:
    ((rows, bits),) = re.findall(r"\.(32|64|128)x(128|256)b", step.text)
    source = described_matrix(step, 1, _number(int(rows)), int(bits) // 8, 1)
    _issue(step, "copy", [source], [_cells(step.builder, _address(step, 0), TENSOR_LANES, int(bits) // 32)])


@model("tcgen05.mma")
def _multiply(step: Step) -> None:
    if step.has("sp", "ws", "ashift"):
        raise step.refuse()
    builder, descriptor, blocks = step.builder, step.read(3, I32), _blocks(step)
    scaled = bool(step.has("block_scale"))
    height = builder.binary(
        "shl", *((bit_field(builder, descriptor, 27, 2), 7) if scaled else (bit_field(builder, descriptor, 24, 5), 4))
    )
    width = builder.binary("shl", bit_field(builder, descriptor, 17, 6), 3)
    if scaled:
        step.refuse_if(builder.compare("slt", descriptor, 0), "a product with K = 96")
    elif type(step.operands[4]) is list:
        for each in step.elements(4):
            step.refuse_if(step.value(each, BOOL), "a product that disables output lanes")
    rows = builder.binary("udiv", height, blocks)
    size = _ELEMENT_BYTES.get(step.has(*_ELEMENT_BYTES) or "", 1)
    transposed = [builder.truth(bit_field(builder, descriptor, bit, 1)) for bit in (15, 16)]
    sources: list[SharedMatrix | TensorCells] = [
        described_matrix(step, 2, builder.binary("udiv", width, blocks), DEPTH, size, transposed[1])
    ]
    in_tensor_memory = type(step.operands[1]) is AddressOperand
    if not in_tensor_memory:
        sources.insert(0, described_matrix(step, 1, rows, DEPTH, size, transposed[0]))
    for position, count in ((4, rows), (5, width)) if scaled else ():
        columns = builder.binary("udiv", builder.binary("add", count, 31), 32)
        sources.append(_cells(builder, _address(step, position), TENSOR_LANES, columns))
    shape = builder.binary("and", descriptor, _SHAPE_BITS)

    def issue(quarters: bool, columns: Value) -> ins.Block:
        def rectangles(position: int, count: Value | int) -> list[TensorCells]:
            whole = _cells(builder, _address(step, position), 16 if quarters else TENSOR_LANES, count)
            starts = range(0, TENSOR_LANES, 32 if quarters else TENSOR_LANES)
            return [whole._replace(address=builder.offset(whole.address, each * LANE_BYTES)) for each in starts]

        left = rectangles(1, DEPTH // CELL_BYTES) if in_tensor_memory else []
        _issue(step, "multiply", [*left, *sources], rectangles(0, columns), shape)
        return builder.block

    # 64 rows use 16 lanes of each warp's 32. In a pair of blocks, they use all the lanes and half the columns instead.
    builder.block, tall = builder.branch(builder.compare("eq", rows, 64))
    short = issue(blocks == 1, builder.binary("udiv", width, blocks))
    builder.block = tall
    builder.join([(short, []), (issue(False, width), [])])
