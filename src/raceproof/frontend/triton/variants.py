"""One way in which Triton compiles a kernel: its types, constants, known multiples of 16 and options."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from raceproof.frontend.python.functions import DeviceFunction


class TritonArgument(NamedTuple):
    name: str
    kind: Literal["constexpr", "scalar", "pointer", "descriptor", "tuple"]
    dtype: str = ""  # of the scalar or the elements, as torch names it
    value: Any = None  # a constexpr's value, a descriptor's block shape, or a tuple's members
    is_multiple_of_16: bool = False
    is_zeroed: bool = False  # a pointer to zeros, which no other argument points to


@dataclass(frozen=True)
class TritonVariant:
    function: DeviceFunction
    arguments: tuple[TritonArgument, ...]
    options: Mapping[str, Any] = field(default_factory=dict)  # num_warps, num_stages and their kin
    capability: int = 80
