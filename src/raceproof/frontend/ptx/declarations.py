"""Reads the declaration of a PTX register, variable or parameter, such as `.shared .align 4 .b8 tile[256]`."""

from dataclasses import dataclass, field
from math import prod

from raceproof.ir.values import Type
from raceproof.models.ptx.parser import TYPES, InstructionParser, Operand, number_in

SPACES = (".reg", ".param", ".local", ".shared", ".global", ".const", ".tex")
LINKAGES = (".visible", ".extern", ".weak", ".common")
_HANDLES = (".texref", ".samplerref", ".surfref")
_MAX_BYTES = 1 << 40


@dataclass(eq=False)
class PtxVariable:
    name: str
    space: str  # without its dot
    type_name: str = "b64"
    alignment: int | None = None
    shape: tuple[int, ...] = ()  # 0 stands for `[]`; a vector's width is the last dimension
    is_pointer: bool = False  # a parameter with the `.ptr` attribute
    is_extern: bool = False
    numbered: int | None = None  # `%r<6>` declares %r0 to %r5
    initial: list[Operand] | None = field(default_factory=list)  # None if it is not a plain list of numbers
    line: int = 0

    @property
    def type(self) -> Type:
        return TYPES[self.type_name]

    @property
    def size(self) -> int:
        return self.type.size * prod(self.shape)


class DeclarationParser(InstructionParser):
    def __init__(self, tokens: list[str], lines: list[int]) -> None:
        super().__init__(tokens)
        self._lines = lines

    @property
    def line(self) -> int:
        """That of the last token which was taken."""
        return self._lines[min(max(len(self._lines) - len(self._tokens), 0), len(self._lines) - 1)]

    def _resolved(self, name: str) -> str:
        return name

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError(f"expected '{token}' before '{self._tokens[-1][:30]}'")

    def _count(self) -> int:
        token = self._tokens.pop()
        if not (token[0].isdigit() and isinstance(number := number_in(token), int)):
            raise ValueError(f"expected a whole number, not '{token[:30]}'")
        return number

    def _identifier(self) -> str:
        name = self._tokens.pop()
        if not (name[0].isalpha() or name[0] in "_$%"):
            raise ValueError(f"expected a name, not '{name[:30]}'")
        return name

    def _variables(self, space: str, is_extern: bool = False) -> list[PtxVariable]:
        """The rest of a statement that began with its state space. It may declare several names."""
        attributes = self._attributes(space, is_extern)
        found = [self._declarator(attributes)]
        while self._accept(","):
            found.append(self._declarator(attributes))
        self._expect(";")
        return found

    def _parameters(self) -> list[PtxVariable]:
        found: list[PtxVariable] = []
        if self._accept("("):
            while not self._accept(")"):
                if (space := self._tokens.pop()) not in (".param", ".reg"):
                    raise ValueError(f"expected a parameter, not '{space[:30]}'")
                found.append(self._declarator(self._attributes(space)))
                self._accept(",")
        return found

    def _attributes(self, space: str, is_extern: bool = False) -> PtxVariable:
        variable = PtxVariable("", space[1:], is_extern=is_extern)
        while self._tokens[-1].startswith("."):
            word = self._tokens.pop()
            if word == ".align":
                variable.alignment = self._count()
            elif word in (".v2", ".v4", ".v8"):
                variable.shape = (int(word[2]),)
            elif word == ".ptr":
                variable.is_pointer = True
            elif word == ".attribute":
                self._skip_past(")")
            elif word[1:] in TYPES:
                variable.type_name = word[1:]
            elif word not in _HANDLES and not (variable.is_pointer and word == ".global"):
                raise ValueError(f"the attribute {word[:30]} is not modelled")
        return variable

    def _declarator(self, attributes: PtxVariable) -> PtxVariable:
        variable = PtxVariable(**{**vars(attributes), "name": self._identifier(), "line": self.line})
        if self._accept("<"):
            variable.numbered = self._count()
            self._expect(">")
        dimensions = []
        while self._accept("["):
            dimensions.append(0 if self._tokens[-1] == "]" else self._count())
            self._expect("]")
        variable.shape = (*dimensions, *variable.shape)
        if variable.size > _MAX_BYTES:
            raise ValueError(f"{variable.name} is larger than any GPU's memory")
        if self._accept("="):
            variable.initial = self._initialiser(variable)
        return variable

    def _initialiser(self, variable: PtxVariable) -> list[Operand] | None:
        values: list[Operand] = []
        depth, is_plain = 0, True
        while depth or self._tokens[-1] not in (",", ";"):
            token = self._tokens[-1]
            if token[0].isdigit() or token == "-":
                values.append(self._operand())
                is_plain &= self._tokens[-1] in (",", "}", ";")
            else:
                depth += (token in "{(") - (token in "})")
                is_plain &= self._tokens.pop() in "{,}" and depth <= 1
        if variable.shape == (0,) and is_plain:
            variable.shape = (len(values),)
        return values if is_plain else None

    def _skip_past(self, closing: str) -> None:
        depth = 0
        while (token := self._tokens.pop()) != closing or depth > (closing == ")"):
            depth += (token == "(") - (token == ")")
