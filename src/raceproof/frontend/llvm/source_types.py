"""Reads the source's types from the debug information.

LLVM's own types have lost what reports and assumptions need: signedness, the names of members, and what a pointer
points to.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from raceproof.frontend.llvm.debug import DebugInfo
from raceproof.frontend.llvm.layout import MAX_SCALARS
from raceproof.ir.values import BF16, F16, I8, MAX_ELEMENT_FIELDS, POINTER, Element, Field, Type

_QUALIFIERS = ("const_type", "volatile_type", "restrict_type", "atomic_type", "typedef", "template_alias")
_POINTERS = ("pointer_type", "reference_type", "rvalue_reference_type")
_RECORDS = ("structure_type", "class_type", "union_type")
_SURFACE_HANDLES = ("cudaSurfaceObject_t", "CUsurfObject")  # integers that stand for memory, as a pointer does
_FLOAT_CLASSES = {"__half": F16, "__nv_bfloat16": BF16}


class Member(NamedTuple):
    field: Field
    pointee: str | None = None


class SourceTypes:
    """A type is a reference to debug information; None is `void`."""

    def __init__(self, debug: DebugInfo) -> None:
        self._debug = debug

    def _tag(self, kind: str | None) -> str:
        return self._debug.node(kind).get("tag", "").removeprefix("DW_TAG_")

    def _base(self, kind: str | None) -> str | None:
        return self._debug.node(kind).get("baseType")

    def _bare(self, kind: str | None) -> str | None:
        while self._tag(kind) in _QUALIFIERS:
            kind = self._base(kind)
        return kind

    def _size(self, kind: str | None) -> int:
        kind = self._bare(kind)
        return 8 if self._tag(kind) in _POINTERS else int(self._debug.node(kind).get("size", 0)) // 8

    def _alignment(self, kind: str | None) -> int:
        """Of a type or a member. It is too high for a packed struct, which debug information does not mark."""
        node, tag = self._debug.node(kind), self._tag(kind)
        flags, stated = node.get("flags", ""), int(node.get("align", 8)) // 8
        if "StaticMember" in flags or node.get("kind") == "DISubprogram":
            return 1
        if tag in _RECORDS:
            return max([stated, *map(self._alignment, self._debug.items(node.get("elements")))])
        if tag in (*_QUALIFIERS, "member", "inheritance", "array_type") and "Vector" not in flags:
            return max(stated, self._alignment(self._base(kind)))
        return max(stated, self._size(kind))

    def cast_alignments(self) -> dict[int, int]:
        """By size, the strictest alignment of a struct to which the module casts a pointer or a reference."""
        found: dict[int, int] = {}
        for each in self._debug.retained_types():
            bare = self._bare(each)
            kind = self.shape(self._base(bare) if self._tag(bare) in _POINTERS else each)[1]
            if self._tag(self._bare(kind)) in _RECORDS:
                found[self._size(kind)] = max(found.get(self._size(kind), 1), self._alignment(kind))
        return found

    def is_const(self, kind: str | None) -> bool:
        while self._tag(kind) in (*_QUALIFIERS, "array_type"):
            if self._tag(kind) == "const_type":
                return True
            kind = self._base(kind)
        return False

    def scalar(self, kind: str | None) -> Member | None:
        """None for an array or a class."""
        while self._tag(kind) in _QUALIFIERS:
            if self._debug.name(kind) in _SURFACE_HANDLES:
                return Member(Field("", 0, POINTER, False))
            kind = self._base(kind)
        node, tag, bits = self._debug.node(kind), self._tag(kind), self._size(kind) * 8
        if tag in _POINTERS:
            return Member(Field("", 0, POINTER, False), self._base(kind))
        if tag == "enumeration_type":
            return self.scalar(self._base(kind)) or Member(Field("", 0, Type("int", bits), True))
        if node.get("encoding") == "DW_ATE_float":
            return Member(Field("", 0, BF16 if self._debug.name(kind) == "__bf16" else Type("float", bits), True))
        if bits and (node["kind"] == "DIBasicType" or tag == "ptr_to_member_type"):
            return Member(Field("", 0, Type("int", bits), node.get("encoding", "").startswith("DW_ATE_signed")))
        known = _FLOAT_CLASSES.get(self._debug.name(kind))
        return Member(Field("", 0, known, True)) if known else None

    def is_function(self, kind: str | None) -> bool:
        return self._debug.node(self._bare(kind)).get("kind") == "DISubroutineType"

    def is_reference(self, kind: str | None) -> bool:
        return "reference" in self._tag(self._bare(kind))

    def shape(self, kind: str | None) -> tuple[tuple[int, ...], str | None]:
        """The dimensions of an array, and the type of its elements."""
        dimensions: list[int] = []
        while self._tag(self._bare(kind)) == "array_type":
            array = self._bare(kind)
            for subrange in self._debug.items(self._debug.node(array).get("elements")):
                count = self._debug.node(subrange).get("count", "0")
                dimensions.append(int(count) if count.isdigit() else 0)
            kind = self._base(array)
        return tuple(dimensions), kind

    def element(self, kind: str | None) -> Element | None:
        size = self._size(kind)
        if not size:
            return None
        fields = tuple(member.field for member in islice(self.members(kind), MAX_ELEMENT_FIELDS))
        while self._tag(kind) in _QUALIFIERS[:4]:
            kind = self._base(kind)
        name = self._debug.name(kind) or ("pointer" if self.scalar(kind) else "struct")
        return Element(name, size, fields, self._has_uneven_union(kind))

    def _has_uneven_union(self, kind: str | None) -> bool:
        kind = self._bare(self.shape(kind)[1])
        if self._tag(kind) not in _RECORDS:
            return False
        if self._tag(kind) == "union_type":
            choices = (list(islice(part, MAX_SCALARS)) for part in self._parts(kind, "", 0))
            if len({frozenset(_covered(choice)) for choice in choices}) > 1:
                return True
        return any(self._has_uneven_union(self._base(part)) for part in self._stored_parts(kind))

    def members(self, kind: str | None, path: str = "", offset: int = 0) -> Iterator[Member]:
        """Scalars that do not overlap, and cover every byte but padding."""
        scalar, kind = self.scalar(kind), self._bare(kind)
        if scalar:
            yield scalar._replace(field=scalar.field._replace(path=path, offset=offset))
        elif self._tag(kind) == "array_type":
            dimensions, element = self.shape(kind)
            size = self._size(element)
            for number, position in enumerate(product(*(range(min(count, MAX_SCALARS)) for count in dimensions))):
                subscripts = "".join(f"[{index}]" for index in position)
                yield from self.members(element, path + subscripts, offset + number * size)
        elif self._tag(kind) == "union_type":
            yield from self._union_members(kind, path, offset)
        elif self._tag(kind) in _RECORDS:
            taken: set[int] = set()  # bit-fields share bytes
            for part in self._parts(kind, path, offset):
                for member in part:
                    if member.field.offset not in taken:
                        taken.add(member.field.offset)
                        yield member

    def _stored_parts(self, record: str | None) -> Iterator[str]:
        for part in self._debug.items(self._debug.node(record).get("elements")):
            flags = self._debug.node(part).get("flags", "")
            if self._tag(part) in ("member", "inheritance") and not ("StaticMember" in flags or "FlagVirtual" in flags):
                yield part

    def _parts(self, record: str | None, path: str, offset: int) -> Iterator[Iterator[Member]]:
        """The scalars of each member and base class."""
        for part in self._stored_parts(record):
            node, name = self._debug.node(part), self._debug.name(part)
            flags, first_bit = node.get("flags", ""), int(node.get("offset", 0))
            inner = f"{path}.{name}" if name else path
            if "BitField" in flags:
                yield _bytes(inner, range(offset + first_bit // 8, offset + (first_bit + int(node["size"]) + 7) // 8))
            else:
                yield self.members(self._base(part), inner, offset + first_bit // 8)

    def _union_members(self, union: str | None, path: str, offset: int) -> Iterator[Member]:
        """Those of the alternative with the most pointers, or else the most bytes, then the bytes that it lacks."""
        choices = [list(islice(part, MAX_SCALARS)) for part in self._parts(union, path, offset)]
        chosen = max(
            choices,
            key=lambda choice: (sum(member.field.type == POINTER for member in choice), len(_covered(choice))),
            default=[],
        )
        yield from chosen
        yield from _bytes(path, sorted(set().union(*map(_covered, choices)) - _covered(chosen)))


def _covered(members: list[Member]) -> set[int]:
    return {member.field.offset + byte for member in members for byte in range(member.field.type.size)}


def _bytes(path: str, offsets: range | list[int]) -> Iterator[Member]:
    return (Member(Field(f"{path}.byte{offset}", offset, I8, False)) for offset in offsets)
