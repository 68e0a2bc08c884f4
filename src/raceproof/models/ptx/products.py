"""PTX's `wgmma` instructions, and the matrix descriptors that they share with `tcgen05`."""

import re
from collections.abc import Mapping

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import Fragment, WarpgroupProduct
from raceproof.ir.builder import Builder
from raceproof.ir.effects import Queue
from raceproof.ir.folding import FALSE
from raceproof.ir.footprints import SharedMatrix
from raceproof.ir.passes.placeholders import DescriptorPart, ProductFence
from raceproof.ir.values import BOOL, F32, I32, I64, POINTER, Constant, Value
from raceproof.models.memory import wait_for_copies
from raceproof.models.ptx.step import Step, StepModels

PRODUCTS = model = StepModels()

DEPTH = 32  # the bytes along K of every dense product
_ELEMENT_BYTES = {"f16": 2, "bf16": 2, "tf32": 4, "e4m3": 1, "e5m2": 1, "s8": 1, "u8": 1, "b1": 1}
_SWIZZLES = {2: 128, 4: 64, 6: 32}  # by a descriptor's top three bits


def bit_field(builder: Builder, whole: Value, first_bit: int, bits: int) -> Value:
    return builder.resize(builder.binary("and", builder.binary("lshr", whole, first_bit), (1 << bits) - 1), I32)


def _looked_up(builder: Builder, key: Value, table: Mapping[int, int]) -> Value:
    found: Value = Constant(I32, 0)
    for candidate, value in table.items():
        found = builder.select(builder.compare("eq", key, candidate), Constant(I32, value), found)
    return found


def described_matrix(
    step: Step, position: int, rows: Value, depth: int, element_bytes: int, transposed: Value = FALSE
) -> SharedMatrix:
    builder, descriptor = step.builder, step.read(position, I64)
    layout = builder.value(I64, DescriptorPart, "layout", descriptor)
    # Only Blackwell gives a meaning to these two bits.
    if step.opcode == "tcgen05":
        unusual = builder.truth(builder.binary("and", layout, 1 << 52 | 1 << 61))
        step.refuse_if(unusual, "a descriptor with an absolute leading address, or a swizzle of 32-byte atoms,")
    step.refuse_if(builder.truth(bit_field(builder, layout, 49, 3)), "a descriptor with a base offset")
    leading, stride = (builder.binary("shl", bit_field(builder, layout, first, 14), 4) for first in (16, 32))
    swizzle = _looked_up(builder, builder.binary("and", bit_field(builder, layout, 61, 3), 6), _SWIZZLES)
    start = builder.value(POINTER, DescriptorPart, "start", descriptor)
    return SharedMatrix(start, rows, depth, element_bytes, leading, stride, swizzle, transposed)


@model("wgmma.fence")
def _fence(step: Step) -> None:
    step.builder.effect(ProductFence)


@model("wgmma.commit_group")
def _commit(step: Step) -> None:
    step.builder.effect(ins.CommitCopies, Queue.PRODUCTS)


@model("wgmma.wait_group")
def _wait(step: Step) -> None:
    wait_for_copies(step.builder, step.read(0, I32), Queue.PRODUCTS)


@model("wgmma.mma_async")
def _multiply(step: Step) -> None:
    builder, sparse = step.builder, bool(step.has("sp"))
    (columns,) = re.findall(r"\.m64n(\d+)k\d+\.", step.text)
    types = tuple(each for each in step.modifiers if each in (*_ELEMENT_BYTES, "f32", "s32"))
    size, in_registers = _ELEMENT_BYTES[types[2]], type(step.operands[1]) is list
    accumulates, *immediates = step.operands[5 if sparse else 3 :]
    signs = [builder.compare("slt", step.value(each, I32), 0) for each in immediates[:2]] or [FALSE, FALSE]
    *_, left_transposed, right_transposed = FALSE, FALSE, *(step.value(each, BOOL) for each in immediates[2:])
    left: SharedMatrix | list[Value]
    if in_registers:
        left = [step.value(each, I32) for each in step.elements(1)]
    else:
        left = described_matrix(step, 1, Constant(I32, 64), DEPTH, size, left_transposed)
    right = described_matrix(step, 2, Constant(I32, int(columns)), DEPTH << sparse, size, right_transposed)
    kind = F32 if types[0] == "f32" else I32
    accumulator = [step.value(each, kind) for each in step.elements(0)]
    if len(accumulator) != int(columns) // (4 if types[0] == "f16" else 2) or (in_registers and len(left) != 4):
        raise step.refuse()
    manner = step.value(accumulates, BOOL), types, builder.binary("xor", *signs), sparse
    product = builder.value(I32, WarpgroupProduct, left, right, accumulator, *manner)
    step.write_each(builder.value(kind, Fragment, product, index) for index in range(len(accumulator)))
