"""PTX's bulk and tensor copies (TMA), and its asynchronous stores to another block."""

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncStore, BulkCopy, update_op
from raceproof.ir.effects import Completion, InGroup, OnBarrier, Queue
from raceproof.ir.footprints import Span
from raceproof.ir.passes.placeholders import TensorCopy
from raceproof.ir.values import I8, I32, I64, Constant, Value
from raceproof.models.memory import wait_for_copies
from raceproof.models.ptx.step import SHARED_SPACES, Step, StepModels

BULK_COPIES = model = StepModels()

_ON_BARRIER = "mbarrier::complete_tx::bytes"
_REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")


@model("cp.async.bulk.commit_group")
def _commit(step: Step) -> None:
    step.builder.effect(ins.CommitCopies, Queue.BULK)


@model("cp.async.bulk.wait_group")
def _wait(step: Step) -> None:
    wait_for_copies(step.builder, step.read(0, I32), Queue.BULK, bool(step.has("read")))


@model("cp.async.bulk.prefetch")
def _prefetch(_: Step) -> None:
    pass


def _ending(step: Step, position: int) -> tuple[Completion, Value | None]:
    """How the copy completes, and its multicast mask. The mbarrier, if there is one, is operand `position`."""
    if step.has("bulk_group"):
        return InGroup(Queue.BULK), None
    if not step.has(_ON_BARRIER):
        raise step.refuse()
    mask = step.builder.binary("and", step.read(position + 1, I32), 0xFFFF) if step.has("multicast::cluster") else None
    return OnBarrier(step.address(position, shared=True), pair=bool(step.has("cta_group::2"))), mask


def _are_shared(step: Step) -> list[bool]:
    """For the target and the source."""
    return [each != "global" for each in step.modifiers if each in (*SHARED_SPACES, "global")]


@model("cp.async.bulk", "cp.reduce.async.bulk")
def _copy(step: Step) -> None:
    if step.has("cp_mask"):
        raise step.refuse()
    size, op = step.read(2, I32), step.has(*_REDUCTIONS)
    target, source = (Span(step.address(side, shared), size) for side, shared in enumerate(_are_shared(step)))
    reduction = (update_op(op, step.type, step.signed), step.type) if op else (None, None)
    completion, mask = _ending(step, 3)
    step.builder.effect(BulkCopy, target, source, completion, *reduction, mask)


@model("cp.async.bulk.tensor", "cp.reduce.async.bulk.tensor")
def _tensor_copy(step: Step) -> None:
    if any(each.startswith(("im2col", "tile::")) for each in step.modifiers):
        raise step.refuse()
    loads = _are_shared(step)[0]
    (place,) = step.memory(int(loads)).coordinates
    corner = tuple(step.value(each, I32) for each in (place if type(place) is list else [place]))
    handle = step.builder.value(I64, ins.Load, step.address(int(loads), shared=False))
    completion, mask = _ending(step, 2)
    tile = step.address(int(not loads), shared=True)
    step.builder.effect(TensorCopy, loads, tile, handle, corner, completion, step.has(*_REDUCTIONS), mask)


@model("st.async", "red.async")
def _store(step: Step) -> None:
    if not step.has(_ON_BARRIER):
        raise step.refuse()
    builder, op, size = step.builder, step.has(*_REDUCTIONS), step.type.size
    address, completion = step.address(0), OnBarrier(step.address(2))
    elements = step.elements(1) if step.has("v2", "v4") else [step.operands[1]]
    for number, each in enumerate(elements):
        target = Span(builder.offset(address, number * size), Constant(I32, size))
        reduction = op and update_op(op, step.type, step.signed)
        whole_size = 0 if number else size * len(elements)
        builder.effect(AsyncStore, target, step.value(each, step.type), completion, reduction, whole_size)


@model("st.bulk")
def _zero(step: Step) -> None:
    step.builder.effect(ins.Fill, step.address(0), Constant(I8, 0), step.read(1, I64))
