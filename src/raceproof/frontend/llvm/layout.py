"""LLVM's types, with the size, alignment and member offsets of each.

NVPTX and x86-64 lay them out alike, so the same classes serve for device code and host code.
"""

from collections.abc import Iterator
from functools import cached_property

from raceproof.core.errors import UndecidedError
from raceproof.ir.values import I8, Type

MAX_SCALARS = 1 << 16


def _power_of_two_from(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


class Aggregate:
    size: int
    alignment: int
    scalar_count: int

    def member(self, index: int) -> tuple["LlvmType", int, int]:
        """Its type, its offset in bytes, and how many scalars come before it."""
        raise NotImplementedError

    def members(self) -> Iterator[tuple["LlvmType", int, int]]:
        raise NotImplementedError

    @cached_property
    def scalars(self) -> list[tuple[int, Type]]:
        if self.scalar_count > MAX_SCALARS:
            raise UndecidedError(f"a value has more than {MAX_SCALARS} members")
        return [(start + offset, scalar) for kind, start, _ in self.members() for offset, scalar in scalars_of(kind)]


class Struct(Aggregate):
    name = ""  # such as "%struct.Image", if it has one

    def __init__(self, fields: list["LlvmType"], packed: bool = False) -> None:
        self._members = []
        self.size, self.alignment, self.scalar_count = 0, 1, 0
        for field in fields:
            alignment = 1 if packed else alignment_of(field)
            self.size += -self.size % alignment
            self._members.append((field, self.size, self.scalar_count))
            self.size += size_of(field)
            self.scalar_count += scalar_count(field)
            self.alignment = max(self.alignment, alignment)
        self.size += -self.size % self.alignment

    def member(self, index: int) -> tuple["LlvmType", int, int]:
        return self._members[index]

    def members(self) -> Iterator[tuple["LlvmType", int, int]]:
        return iter(self._members)


class Array(Aggregate):
    def __init__(self, element: "LlvmType", count: int, is_vector: bool = False) -> None:
        self.element, self.count = element, count
        self.size, self.alignment = size_of(element) * count, alignment_of(element)
        self.scalar_count = scalar_count(element) * count
        if is_vector:
            self.size = self.alignment = _power_of_two_from(self.size)

    def member(self, index: int) -> tuple["LlvmType", int, int]:
        return self.element, index * size_of(self.element), index * scalar_count(self.element)

    def members(self) -> Iterator[tuple["LlvmType", int, int]]:
        return map(self.member, range(self.count if self.scalar_count else 0))


LlvmType = Type | Aggregate
VOID = Struct([])


def size_of(kind: LlvmType) -> int:
    """The distance between elements of an array of it."""
    return kind.size if isinstance(kind, Aggregate) else _power_of_two_from(kind.size)


def alignment_of(kind: LlvmType) -> int:
    return kind.alignment if isinstance(kind, Aggregate) else size_of(kind)


def scalar_count(kind: LlvmType) -> int:
    return kind.scalar_count if isinstance(kind, Aggregate) else 1


def scalars_of(kind: LlvmType) -> list[tuple[int, Type]]:
    """The offset and type of each scalar in it."""
    return kind.scalars if isinstance(kind, Aggregate) else [(0, kind)]


def used_scalars(kind: LlvmType, start: int = 0) -> Iterator[tuple[int, Type]]:
    """They cover all but padding. LLVM lays a union out as one member, whose padding another member may use."""
    if isinstance(kind, Struct) and kind.name.lstrip('%"').startswith("union."):
        covered = {offset + byte for offset, scalar in kind.scalars for byte in range(scalar.size)}
        gaps = [(offset, I8) for offset in range(kind.size) if offset not in covered]
        yield from ((start + offset, scalar) for offset, scalar in sorted([*kind.scalars, *gaps]))
    elif isinstance(kind, Aggregate):
        for member, offset, _ in kind.members():
            yield from used_scalars(member, start + offset)
    else:
        yield start, kind


def scalar_types(kind: LlvmType) -> list[Type]:
    return [scalar for _, scalar in scalars_of(kind)]
