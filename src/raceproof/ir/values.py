"""Types, registers, constants and allocations. Every value is a scalar: the reader splits structs and vectors."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from raceproof.core.source import Location


class Type(NamedTuple):
    kind: Literal["int", "float", "bfloat", "pointer"]
    bits: int

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    def __str__(self) -> str:
        return "ptr" if self.kind == "pointer" else f"{self.kind[0]}{self.bits}"


BOOL = Type("int", 1)
I8 = Type("int", 8)
I16 = Type("int", 16)
I32 = Type("int", 32)
I64 = Type("int", 64)
F16 = Type("float", 16)
BF16 = Type("bfloat", 16)
F32 = Type("float", 32)
F64 = Type("float", 64)
# One kind of pointer serves all address spaces: the allocation knows its space.
POINTER = Type("pointer", 64)

Space = Literal["global", "shared", "constant", "local"]


class Field(NamedTuple):
    """One scalar inside an array element."""

    path: str  # "" for a scalar element, ".x", ".h[2]"
    offset: int
    type: Type
    signed: bool


MAX_ELEMENT_FIELDS = 1024  # any further ones are left out


class Element(NamedTuple):
    """What the source declares an allocation to be an array of."""

    name: str  # "float", "Particle"
    size: int
    fields: tuple[Field, ...]
    has_uneven_union: bool = False  # some bytes are padding or not by which member is in use

    @property
    def has_padding(self) -> bool:
        """Never for a very large struct, which lists only its first fields."""
        return 0 < len(self.fields) < MAX_ELEMENT_FIELDS and sum(each.type.size for each in self.fields) < self.size


@dataclass(eq=False)
class Allocation:
    """A variable in memory, or what a pointer argument points to. Names are unique within a kernel."""

    name: str
    space: Space
    size: int | None = None  # unknown for arguments and `extern __shared__`, of which there is only one
    alignment: int = 1
    element: Element | None = None
    shape: tuple[int, ...] = ()  # the declared array dimensions, with 0 for `[]`; empty for a scalar variable
    initial: bytes | None = None  # the initialiser, if the source has one and it holds no address
    immutable: bool = False  # a `const` object, which always holds `initial`
    is_argument: bool = False
    declared_at: Location | None = None
    symbol: str = ""  # of a global variable, by which host code knows it too
    may_hide_pointers: bool = False  # any integer that is stored in it may be a pointer from outside the kernel
    may_hide_padding: bool = False  # it may hold structs whose layout the input does not give


@dataclass(eq=False, slots=True)
class Register:
    """Assigned once, by one instruction or as a parameter."""

    name: str
    type: Type


class Constant(NamedTuple):
    type: Type
    bits: int  # the unsigned bit pattern, for floats too; a null pointer is 0


class Undefined(NamedTuple):
    """An uninitialised value: arbitrary, not zero."""

    type: Type
    variable: Allocation | None = None  # the local that nothing has written; None for the compiler's own fillers


class Address(NamedTuple):
    allocation: Allocation
    offset: int = 0

    @property
    def type(self) -> Type:
        return POINTER


Value = Register | Constant | Undefined | Address
