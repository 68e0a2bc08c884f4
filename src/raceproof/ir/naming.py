"""Names for the parts of a kernel, and for places in memory as the source would spell them."""

from collections.abc import Callable
from itertools import count
from math import prod

from raceproof.ir.instructions import VariableRead
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Address, Allocation


def unique_name(name: str, taken: set[str], separator: str) -> str:
    chosen, number = name, 1
    while chosen in taken:
        number += 1
        chosen = f"{name}{separator}{number}"
    taken.add(chosen)
    return chosen


def name_parts(kernel: Kernel, describe: Callable[[Allocation], None] = lambda _: None) -> None:
    """The last step of a front end: lists the allocations that are still used, and gives every part its own name."""
    operands = (value for instruction in kernel.instructions() for value in instruction.operands())
    used = dict.fromkeys(value.allocation for value in operands if type(value) is Address)
    kernel.allocations = [parameter.pointee for parameter in kernel.parameters if parameter.pointee]
    taken = {parameter.name for parameter in kernel.parameters}
    for allocation in sorted(used, key=lambda allocation: allocation.space == "local"):
        describe(allocation)
        allocation.name = unique_name(allocation.name, taken, "#")
        kernel.allocations.append(allocation)
    for variable in {each.variable for each in kernel.instructions() if type(each) is VariableRead} - used.keys():
        describe(variable)
    numbers = count()
    for number, block in enumerate(kernel.blocks):
        block.name = f"b{number}"
        for instruction in block.instructions:
            if instruction.result:
                instruction.result.name = str(next(numbers))


def element_name(allocation: Allocation, offset: int) -> str:
    """The element or field that holds the byte at `offset`, such as `tile[1][0]` or `p[3].mass`."""
    element = allocation.element
    if element is None or not element.size:
        return f"byte {offset} of {allocation.name}"
    index, within = divmod(offset, element.size)
    subscripts = ""
    for axis in range(1, len(allocation.shape)):
        position, index = divmod(index, prod(allocation.shape[axis:]) or 1)
        subscripts += f"[{position}]"
    if allocation.shape or allocation.size is None or index:
        subscripts += f"[{index}]"
    path = next((field.path for field in element.fields if 0 <= within - field.offset < field.type.size), "")
    return allocation.name + subscripts + path
