"""The memory behind tensors, which their views share, and what the wrapper is known to have put in it."""

from dataclasses import dataclass
from typing import Any, Literal

from raceproof.core.source import Location
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.execution import now
from raceproof.project.python.places import Places, overlap, root
from raceproof.project.python.shapes import InputRank

# `computed`: by the wrapper, in a way that is not followed. A pair is the range of the elements, less its end.
# A `permutation` is any order of the storage's indices. Of `distinct` elements, the wrapper knows more than that.
Contents = Literal["any", "computed", "unwritten", "distinct", "permutation"] | tuple[int, int]
# Where it is known to lie. `.cuda()` copies torch's CPU memory, and Numba copies NumPy's for each argument of a launch.
Home = Literal["", "numpy", "cpu", "device"]


@dataclass(eq=False)
class TensorStorage:
    name: str
    length: Any  # in elements of `dtype`
    dtype: ElementType
    rank: InputRank | None  # of the input whose shape gives the length
    allocated_at: Location | None = None  # None for an input
    contents: Contents = "any"
    home: Home = ""
    follows_numpy: bool = False  # whose `flatten` and `transpose` are not torch's
    is_numbas: bool = False  # whose `transpose` makes a copy
    places: Places = frozenset()
    # `contiguous()` copies nothing if this test holds, and gives this view.
    uncopied: tuple[Any, Any] | None = None

    def __post_init__(self) -> None:
        self.places = self.places or root(self.name, is_allocated=True)
        now().storages.append(self)

    def forget(self) -> None:
        """The wrapper writes to it, so even an input no longer holds whatever its caller chose."""
        forget_contents(self.places)
        self.contents = "computed"


def forget_contents(places: Places) -> None:
    """Something may have written there."""
    copies = [(each, each.uncopied[1]._storage) for each in now().storages if each.uncopied]
    for one, other in (*copies, *reversed(copies)):  # each may be the other
        places |= one.places | other.places if overlap(one.places | other.places, places) else frozenset()
    for storage in now().storages:
        if storage.contents not in ("any", "computed") and overlap(storage.places, places):
            storage.contents = "computed"
