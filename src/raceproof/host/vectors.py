"""The constructors of thrust's vectors of numbers, whose own code is too large to follow.

    thrust::device_vector<float> v(n);
    k<<<...>>>(thrust::raw_pointer_cast(v.data()), v.size());       // a new buffer of 4 * n bytes, and n

A constructor fills the vector's fields as thrust lays them out. Its small methods are then run like any function, and
those that are not followed, such as `resize`, lose the fields.
"""

import re
from collections.abc import Container
from typing import NamedTuple

# By the letter or the name that stands for the type in a symbol.
_ITEM_BYTES = {
    **dict.fromkeys("bcah", 1),
    **dict.fromkeys(("s", "t", "6__half", "13__nv_bfloat16"), 2),
    **dict.fromkeys(("i", "j", "f", "6uchar4", "7__half2"), 4),
    **dict.fromkeys(("l", "m", "x", "y", "d", "4int2", "5uint2", "6float2"), 8),
    **dict.fromkeys(("6float3", "4int3"), 12),
    **dict.fromkeys(("4int4", "5uint4", "6float4", "7double2"), 16),
}
_CONSTRUCTOR = re.compile(
    rf"_ZN6thrust(?:\d+THRUST_\w+?_NS)?\d+(device|host)_vectorI({'|'.join(_ITEM_BYTES)})"
    r"(?:NS\d?_16device_allocator|NSt3__19allocator)I\w{1,4}?EEEC[12](Em(?:RK\w+)?|ERKS\d_|I\w+6detail11vector_baseI\w+)"
)
POINTER_AT, SIZE_AT = 8, 24  # the capacity lies between them

_ELEMENT = re.compile(r"\d(?:(?:device|host)_vector|vector_base)I(?:([a-z]|NS\d?_7complex)|(\d+)(\w+))?")


def may_hold_pointers(name: str, plain_records: Container[str]) -> bool:
    """Of the vector whose method this is. A copy of one that does points where the original does."""
    found = _ELEMENT.search(name)
    return found is not None and not (found[1] or (found[2] and found[3][: int(found[2])] in plain_records))


class VectorConstructor(NamedTuple):
    is_on_device: bool
    item_bytes: int
    copies: bool  # its argument is another of thrust's vectors, and not a count


def vector_constructor(name: str) -> VectorConstructor | None:
    found = _CONSTRUCTOR.fullmatch(name) if name.startswith("_ZN6thrust") else None
    if not found:
        return None
    return VectorConstructor(found[1] == "device", _ITEM_BYTES[found[2]], not found[3].startswith("Em"))
