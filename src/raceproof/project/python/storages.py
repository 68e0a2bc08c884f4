"""The memory behind tensors, which their views share, and what the wrapper is known to have put in it."""

from dataclasses import dataclass
from typing import Any, Literal

from raceproof.core.source import Location
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.execution import now
from raceproof.project.python.shapes import InputRank

# `computed`: by the wrapper, in a way that is not followed. A pair is the range of the elements, less its end.
# A `permutation` is any order of the storage's indices. Of `distinct` elements, the wrapper knows more than that.
Contents = Literal["any", "computed", "unwritten", "distinct", "permutation"] | tuple[int, int]


@dataclass(eq=False)
class TensorStorage:
    name: str
    length: Any  # in elements of `dtype`
    dtype: ElementType
    rank: InputRank | None  # of the input whose shape gives the length
    allocated_at: Location | None = None  # None for an input
    contents: Contents = "any"
    is_on_host: bool = False  # so `.cuda()` copies it, and so does Numba for each argument of a launch

    def __post_init__(self) -> None:
        now().storages.append(self)

    def forget(self) -> None:
        """Something may have written to it."""
        self.contents = "any" if self.contents == "any" else "computed"
