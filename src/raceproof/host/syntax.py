"""Parses the LLVM that clang writes for unoptimised x86-64 code: types, constants and instructions."""

import re
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from raceproof.host import terms
from raceproof.host.terms import Term

_TOKEN = re.compile(r'[%@c]?"[^"]*"|[%@!#]?[-+\w.$]+|\S')
_SCALAR_SIZES = {"ptr": 8, "float": 4, "double": 8, "half": 2, "bfloat": 2, "x86_fp80": 16, "fp128": 16, "void": 0}
_CLOSERS = {"[": "]", "{": "}", "<": ">", "(": ")"}
_CONSTANT_WORDS = (
    "true",
    "false",
    "null",
    "undef",
    "poison",
    "zeroinitializer",
    "getelementptr",
    "inttoptr",
    "ptrtoint",
)
_MAX_CELLS = 256

Operand = Term | tuple[str, int]  # a constant, or a register and its width


class UnreadableError(Exception):
    """Host code that is not followed. The kernels that it may launch are left open."""


class Type(NamedTuple):
    name: str
    size: int
    alignment: int
    fields: tuple[tuple[int, "Type"], ...] = ()  # with their offsets
    element: "Type | None" = None

    @property
    def bits(self) -> int:
        return 1 if self.name == "i1" else self.size * 8

    def member(self, index: int) -> tuple[int, "Type"]:
        return (index * self.element.size, self.element) if self.element else self.fields[index]


class Instruction(NamedTuple):
    op: str
    result: str | None
    bits: int
    operands: tuple[Operand, ...] = ()
    detail: Any = None
    targets: tuple[str, ...] = ()
    debug: str | None = None


def float_constant(bits: int, value: float) -> Term:
    try:
        return terms.constant(bits, int.from_bytes(struct.pack({32: "<f", 64: "<d"}[bits], value), "little"))
    except (OverflowError, KeyError):
        return terms.symbol(bits)


def float_value(term: Term) -> float | None:
    if not term.is_constant or term.bits not in (32, 64):
        return None
    return float(struct.unpack("<f" if term.bits == 32 else "<d", term.value.to_bytes(term.bits // 8, "little"))[0])


class Line:
    def __init__(self, text: str, named_type: Callable[[str], Type]) -> None:
        self.tokens: list[str] = [*_TOKEN.findall(text), ""]
        self.at = 0
        self.named_type = named_type

    def peek(self) -> str:
        return self.tokens[self.at]

    def take(self) -> str:
        self.at += 1
        return self.tokens[self.at - 1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.at += found
        return found

    def skip(self) -> None:
        """One token, or a whole group in brackets."""
        if closer := _CLOSERS.get(self.take()):
            while not self.accept(closer):
                self.skip()

    def type(self) -> Type:
        """Passes over the flags and attributes before it."""
        while not (self.peek() in _SCALAR_SIZES or self.peek()[0] in "%[{<" or re.fullmatch(r"i\d+", self.peek())):
            self.skip()
        token = self.take()
        if token[0] == "%":
            return self.named_type(token)
        if token == "{" or (token == "<" and self.accept("{")):
            return self._structure(is_packed=token == "<")
        if token in "[<":
            length, element = int(self.take()), self.type()
            self.take()
            size = length * element.size
            return Type("array", size, element.alignment if token == "[" else size, element=element)
        size = _SCALAR_SIZES[token] if token in _SCALAR_SIZES else (int(token[1:]) + 7) // 8
        return Type(token, size, max(size, 1))

    def _structure(self, is_packed: bool) -> Type:
        fields, size, alignment = [], 0, 1
        while not self.accept("}"):
            field = self.type()
            step = 1 if is_packed else field.alignment
            size, alignment = -(-size // step) * step, max(alignment, step)
            fields.append((size, field))
            size += field.size
        self.at += is_packed
        return Type("struct", -(-size // alignment) * alignment, alignment, tuple(fields))

    def operand(self, of: Type | None = None) -> Operand:
        of = of or self.type()
        while self.peek()[0].islower() and self.peek() not in _CONSTANT_WORDS and self.peek()[:2] != 'c"':
            self.at += 2 if self.peek() == "align" else 1
            if self.peek() == "(":
                self.skip()
        return (self.take(), of.bits) if self.peek()[0] == "%" else self._constant(of)

    def _constant(self, of: Type) -> Term:
        token = self.peek()
        if token in _CLOSERS:
            return self._aggregate(of)
        self.take()
        if token[0] == "@":
            return terms.global_object(token[1:])
        if token == "getelementptr":
            while not self.accept("("):
                self.skip() if self.take() == "inrange" else None
            (base,), distance, _ = self.element_address()
            self.take()
            return terms.moved(base, terms.constant(64, distance))  # type: ignore[arg-type]
        if token in ("inttoptr", "ptrtoint"):
            raise UnreadableError
        if token in ("undef", "poison") or token[0] == "c" or of.size > 8 * _MAX_CELLS:
            return terms.symbol(of.bits)
        if token in ("true", "false", "null", "zeroinitializer"):
            return terms.constant(of.bits, token == "true")
        if of.name[0] == "i":
            return terms.constant(of.bits, int(token))
        if re.fullmatch(r"0x[0-9A-F]+", token):
            return float_constant(of.bits, struct.unpack(">d", bytes.fromhex(token[2:].zfill(16)))[0])
        return terms.symbol(of.bits) if token.startswith("0x") else float_constant(of.bits, float(token))

    def _aggregate(self, of: Type) -> Term:
        closer = _CLOSERS[self.take()]
        is_packed = closer == ">" and self.accept("{")
        cells: dict[int, Term] = {}
        index = 0
        while not self.accept("}" if is_packed else closer):
            if index > _MAX_CELLS:
                raise UnreadableError
            cells.update(terms.pieces(self._constant(self.type()), of.member(index)[0]))
            index += 1
            self.accept(",")
        self.at += is_packed
        return terms.bytes_of(cells, 0, of.size)

    def element_address(self) -> tuple[list[Operand], int, list[int]]:
        """The base with the indices that vary, the constant part of the offset, and the stride of each index."""
        current = Type("array", 0, 1, element=self.type())
        operands, distance, strides = [self.operand()], 0, []
        while self.accept(",") and self.peek()[0] != "!":
            index = self.operand()
            if isinstance(index, Term) and index.is_constant:
                step, current = current.member(index.signed)
                distance += step
            else:
                stride, current = current.member(1)
                operands.append(index)
                strides.append(stride)
        return operands, distance, strides

    def labels(self) -> tuple[str, ...]:
        return tuple(after for token, after in zip(self.tokens, self.tokens[1:], strict=False) if token == "label")

    def instruction(self) -> Instruction:
        result = self.take() if self.peek()[0] == "%" else None
        self.accept("=")
        while self.peek() in ("tail", "musttail", "notail"):
            self.take()
        op = self.take()
        debug = self.tokens[self.tokens.index("!dbg") + 1] if "!dbg" in self.tokens else None
        name, bits, operands, detail = self._parts(op)
        targets = self.labels() if op in ("br", "switch", "invoke") else ()
        return Instruction(name, result, bits, tuple(operands), detail, targets, debug)

    def _parts(self, op: str) -> tuple[str, int, list[Operand], Any]:
        if op in terms.ARITHMETIC or op in ("icmp", "fcmp", "fadd", "fsub", "fmul", "fdiv", "frem"):
            flags = self.at
            of = self.type()
            words = self.tokens[flags : self.at - 1]
            left = self.operand(of)
            self.take()
            if op in ("icmp", "fcmp"):
                return op, 1, [left, self.operand(of)], words[-1]
            name = "arithmetic" if op in terms.ARITHMETIC and of.name[0] == "i" else "float"
            return name, of.bits, [left, self.operand(of)], op + ".nsw" * ("nsw" in words)
        match op:
            case "alloca" | "unreachable" | "resume" | "fence":
                return op, 64, [], None
            case "landingpad":
                return op, 128, [], "catch" in self.tokens
            case "load":
                return op, self.type().bits, [self.operand()], "volatile" in self.tokens or "atomic" in self.tokens
            case "store":
                return op, 0, [self.operand(), self.operand()], None
            case "getelementptr":
                operands, distance, strides = self.element_address()
                return op, 64, operands, (terms.constant(64, distance), strides)
            case "zext" | "sext" | "trunc" | "fptosi" | "fptoui" | "sitofp" | "uitofp" | "fpext" | "fptrunc":
                value = self.operand()
                return "float" if "f" in op else "resize", self.type().bits, [value], op
            case "ptrtoint" | "inttoptr":
                value = self.operand()
                return op, self.type().bits, [value], None
            case "select":
                operands = [self.operand(), self.operand(of := self.type()), self.operand()]
                return op, of.bits, operands, None
            case "br":
                return op, 0, [] if self.peek() == "label" else [self.operand()], None
            case "ret":
                return op, 0, [] if self.peek() == "void" else [self.operand()], None
            case "switch":
                operands = [self.operand()]
                self.at = self.tokens.index("[") + 1
                while self.peek() != "]":
                    operands.append(self.operand())
                    self.at += 3
                return op, 0, operands, None
            case "phi":
                of, operands, sources = self.type(), [], []
                while self.accept("["):
                    operands.append(self.operand(of))
                    sources.append(self.tokens[self.at + 1])
                    self.at += 3
                    self.accept(",")
                return op, of.bits, operands, sources
            case "extractvalue":
                value, offset = self.operand(of := self.type()), 0
                while self.accept(",") and self.peek().isdigit():
                    step, of = of.member(int(self.take()))
                    offset += step
                return op, of.bits, [value], offset
            case "call" | "invoke":
                return self._call(op)
            case "indirectbr" | "callbr":
                raise UnreadableError
        # Anything else is treated as a call to a function of which nothing is known.
        named = [token for token in self.tokens[self.at :] if token[:1] in ("%", "@")]
        operands = [(token, 64) if token[0] == "%" else terms.global_object(token[1:]) for token in named]
        return "unknown", 0, operands, op in ("atomicrmw", "cmpxchg", "va_arg")

    def _call(self, op: str) -> tuple[str, int, list[Operand], Any]:
        of = self.type()
        if self.peek() == "(":
            self.skip()
        if self.peek() == "asm":
            self.at = self.tokens.index("(", self.at)
            operands: list[Operand] = [terms.symbol(64)]
        else:
            operands = [self.operand(Type("ptr", 8, 8))]
        copied = {}  # the sizes of the arguments that are passed by value in memory
        self.take()
        while not self.accept(")"):
            start = self.at
            operands.append(self.operand())
            if "byval" in self.tokens[start : self.at]:
                resume, self.at = self.at, self.tokens.index("byval", start) + 2
                copied[len(operands) - 2], self.at = self.type().size, resume
            self.accept(",")
        return op, of.bits, operands, copied

    def parameters(self) -> list[tuple[str, int]]:
        """Of the function that the line defines."""
        self.at = next(index for index, token in enumerate(self.tokens) if token[0] == "@") + 2
        found = []
        while self.peek() not in (")", "..."):
            found.append(self.operand())
            self.accept(",")
        return found  # type: ignore[return-value]
