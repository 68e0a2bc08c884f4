"""What is known of the memory behind a kernel's pointer arguments."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

from raceproof.core.expression import Expression, Name, Number, Operation
from raceproof.ir.instructions import Offset
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.lengths import element_bytes
from raceproof.ir.values import I64, Address, Register, Value

if TYPE_CHECKING:
    from raceproof.host.sharing import Displacement


def displace(kernel: Kernel, displacements: Sequence["Displacement"]) -> Kernel:
    """Changes a kernel so that it computes some of its pointers from others, as its launch does."""
    parameters = {parameter.name: parameter for parameter in kernel.parameters}
    displaced = tuple((parameters[each.pointer], each.anchor, each.constant, each.scale) for each in displacements)
    for each in displacements:
        pointer = parameters.pop(each.pointer)
        indices: list[tuple[Value, int]] = []
        if each.scale:
            distance = Register(each.argument, I64)
            parameters[each.argument] = Parameter(each.argument, distance, True, None, pointer.position, pointer.offset)
            indices.append((distance, each.scale))
        variables = (Address(held) for held in kernel.allocations if held.name == each.anchor)
        anchor: Value = parameters[each.anchor].register if each.anchor in parameters else next(variables)
        if isinstance(anchor, Address) and anchor.allocation.space == "constant":
            anchor.allocation.space = "global"  # the kernel can write it through the pointer
        computed = Offset(anchor, indices, each.constant, location=kernel.location, result=pointer.register)
        kernel.blocks[0].instructions.insert(0, computed)
        kernel.allocations = [allocation for allocation in kernel.allocations if allocation is not pointer.pointee]
    return replace(kernel, parameters=list(parameters.values()), displaced=displaced)


def accessor_bytes(kernel: Kernel, tensor: str) -> Expression:
    """Of a packed accessor that is contiguous."""
    sizes = (Name(each.name) for each in kernel.parameters if each.name.startswith(f"{tensor}.sizes_["))
    pointee = next(each.pointee for each in kernel.parameters if each.name == f"{tensor}.data_")
    unit: Expression = Number(element_bytes(pointee) if pointee else 1)
    return reduce(lambda rest, size: Operation("*", (size, rest)), sizes, unit)


def accessors(kernel: Kernel) -> dict[str, list[Expression]]:
    """Each argument that is one of torch's packed accessors, with what holds of it if it is contiguous."""
    found: dict[str, list[Expression]] = {}
    for parameter in kernel.parameters:
        stride = re.fullmatch(r"(.+)\.strides_\[(\d+)\]", parameter.name)
        if stride and kernel.parameter(f"{stride[1]}.data_") and kernel.parameter(f"{stride[1]}.sizes_[0]"):
            inner = tuple(Name(f"{stride[1]}.{field}_[{int(stride[2]) + 1}]") for field in ("sizes", "strides"))
            value = Operation("*", inner) if kernel.parameter(inner[0].name) else Number(1)
            has_size = Operation(">=", (Name(f"{stride[1]}.sizes_[{stride[2]}]"), Number(0)))
            found.setdefault(stride[1], []).extend([has_size, Operation("==", (Name(parameter.name), value))])
    return found
