"""Source names for places in memory."""

from math import prod

from raceproof.ir.values import Allocation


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
