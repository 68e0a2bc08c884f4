"""Gives each array an element type, since PTX declares arrays as bytes and pointers as integers.

The type is that of the array's narrowest access. It decides how findings and `length(p)` count, how a `.npy` file is
read and which contents a run invents. No proof depends on it. An array with accesses of several widths may hold
structs, and so padding.
"""

from collections import Counter, defaultdict

from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import BF16, F16, F32, F64, I8, I16, I32, I64, POINTER, Allocation, Element, Field, Type

_NAMES = {
    I8: "char", I16: "short", I32: "int", I64: "long long",
    F16: "half", BF16: "bfloat16", F32: "float", F64: "double", POINTER: "pointer",
}  # fmt: skip


def infer_elements(kernel: Kernel) -> None:
    pointers = PointsTo(kernel)
    accessed: dict[Allocation, Counter[Type]] = defaultdict(Counter)
    widths: dict[Allocation, set[int]] = defaultdict(set)
    for each in kernel.instructions():
        match each:
            case ins.Store(address, value) | ins.Update(_, address, value):
                kind = value.type
            case ins.Load(address) if each.result:
                kind = each.result.type
            case _:
                continue
        for target in pointers.targets(address) if kind in _NAMES else ():
            accessed[target][kind] += 1
            widths[target] |= {kind.size, *(max(touched.alignment, kind.size) for touched in each.effects().memory)}
    for allocation in kernel.allocations:
        uses = accessed[allocation]
        allocation.may_hide_padding |= len(widths[allocation]) > 1
        if allocation.element is None:
            kind = min(uses, key=lambda kind: (kind.size, kind != POINTER, -uses[kind]), default=I8)
            kind = I8 if (allocation.size or 0) % kind.size else kind
            allocation.element = Element(_NAMES[kind], kind.size, (Field("", 0, kind, True),))
        if allocation.is_argument:
            allocation.alignment = allocation.element.size
        elif allocation.size != allocation.element.size:
            allocation.shape = ((allocation.size or 0) // allocation.element.size,)
