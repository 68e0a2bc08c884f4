"""Parses one line of LLVM text: a type, a constant or an instruction, from device code or from host code.

    %sum = add nsw i32 %a, 1, !dbg !7    becomes    Statement("add", I32, ["%a", 1], flags=("nsw",), result="%sum")

llvmlite has a parser too, but it hides the debug locations, the `nsw` flags and the types that addresses step through.
"""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raceproof.frontend.llvm.layout import VOID, Array, LlvmType, Struct
from raceproof.ir.folding import constant
from raceproof.ir.values import BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, POINTER, Constant, Type, Undefined

_TOKEN = re.compile(r'[c%@]?"[^"]*"|[%@!#]?[-+\w.$]+|\S')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|\\)")

_SCALARS = {
    "ptr": POINTER, "i1": BOOL, "i8": I8, "i16": I16, "i32": I32, "i64": I64,
    "half": F16, "bfloat": BF16, "float": F32, "double": F64, "x86_fp80": Type("float", 80),
}  # fmt: skip
_FLAGS = frozenset((
    "nuw", "nsw", "nusw", "exact", "disjoint", "nneg", "samesign", "inbounds", "volatile", "atomic", "weak",
    "fast", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc",
))  # fmt: skip
_WORD_CONSTANTS = ("true", "false", "null", "undef", "poison", "zeroinitializer", "splat")
BINARY = frozenset(("add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"))
FLOAT_BINARY = frozenset(("fadd", "fsub", "fmul", "fdiv", "frem"))
FLOAT_CASTS = frozenset(("fptosi", "fptoui", "sitofp", "uitofp", "fpext", "fptrunc"))
CASTS = FLOAT_CASTS | {"trunc", "zext", "sext", "bitcast", "ptrtoint", "ptrtoaddr", "inttoptr", "addrspacecast"}
_STARTS_VALUE = BINARY | CASTS | {"getelementptr", "asm", *_WORD_CONSTANTS}
_SHARED_SPACE = "3"


class UnreadableError(Exception):
    """The line is LLVM that no reader here has a use for. The message names the construct."""


class GlobalName(NamedTuple):
    """The address of a global variable or function."""

    name: str


class Filled(NamedTuple):
    """An aggregate that is all zeros, or all undefined."""

    type: LlvmType
    is_zero: bool


class Composite(NamedTuple):
    type: LlvmType
    members: list["Operand"]


class Assembly(NamedTuple):
    text: str
    constraints: str


@dataclass(slots=True)
class Statement:
    """An instruction, or an expression inside a constant. `detail` depends on `op`."""

    op: str
    type: LlvmType = VOID
    operands: list["Operand"] = field(default_factory=list)
    detail: Any = None
    flags: tuple[str, ...] = ()
    result: str = ""
    position: str = ""  # a DILocation
    alignments: tuple[int, ...] = ()  # each `align N` of the line, in order


class Callee(NamedTuple):
    target: "Operand | Assembly"
    argument_types: list[LlvmType]  # that of the struct, where one is passed by value
    by_value: list[int]  # the positions of those structs, whose operands are their addresses
    labels: list[str]  # for `invoke`: where it returns to, and where an exception goes


# A `str` is the name of a local value, and `bytes` is an array of characters.
Operand = str | Constant | Undefined | GlobalName | Filled | Composite | bytes | Statement


def unescape(quoted: str) -> bytes:
    text = quoted[quoted.index('"') + 1 : -1].encode("latin-1")
    return _ESCAPE.sub(lambda found: b"\\" if found[1] == b"\\" else bytes([int(found[1], 16)]), text)


def _float_constant(kind: Type, token: str) -> Constant | Undefined:
    if token.startswith("0xK"):
        return Undefined(kind)  # a `long double` of the host, with which nothing here computes
    if token[:3] in ("0xH", "0xR", "f0x"):
        return Constant(kind, int(token[3:], 16))
    token = re.sub("[qs]nan", "nan", token)
    number = struct.unpack(">d", int(token, 16).to_bytes(8))[0] if token.startswith("0x") else float(token)
    packed = struct.pack({F64: ">d", F16: ">e"}.get(kind, ">f"), number)
    return Constant(kind, int.from_bytes(packed[: kind.size]))


class Line:
    def __init__(self, text: str, named_type: Callable[[str], LlvmType]) -> None:
        self._tokens: list[str] = _TOKEN.findall(text)
        self._named_type = named_type
        self.attachments: dict[str, str] = {}
        while len(self._tokens) > 3 and self._tokens[-1][0] == self._tokens[-2][0] == "!":
            self.attachments[self._tokens[-2]] = self._tokens[-1]
            del self._tokens[-3:]
        self._tokens.append("")
        self._tokens.reverse()
        self.take = self._tokens.pop
        self._space = ""  # the address space of the last pointer type

    def peek(self) -> str:
        return self._tokens[-1]

    def accept(self, token: str) -> bool:
        if self._tokens[-1] != token:
            return False
        self.take()
        return True

    def separated(self, item: Callable[[], Any], closing: str) -> list[Any]:
        items = []
        while not self.accept(closing):
            items.append(item())
            self.accept(",")
        return items

    def _skip_parentheses(self) -> None:
        depth = int(self.accept("("))
        while depth:
            depth += {"(": 1, ")": -1}.get(self.take(), 0)

    def type(self) -> LlvmType:
        token = self.take()
        if token in _SCALARS:
            self._space = ""
            if self.accept("addrspace"):
                self._space = self._tokens[-2]
                self._skip_parentheses()
            return _SCALARS[token]
        if token[0] == "%":
            return self._named_type(token)
        if token == "{" or (token == "<" and self.accept("{")):
            return Struct(self.separated(self.type, "}"), packed=token == "<" and self.accept(">"))
        if token in ("[", "<"):
            count, _, element, _ = int(self.take()), self.take(), self.type(), self.take()
            return Array(element, count, is_vector=token == "<")
        if token in ("void", "opaque"):
            return VOID
        if token[0] == "i" and token[1:].isdigit():
            return Type("int", int(token[1:]))
        raise UnreadableError(f"the type {token}")

    def type_after_attributes(self) -> LlvmType:
        while True:
            token = self.peek()
            if token in _SCALARS or token[0] in "%{<[" or re.fullmatch(r"void|i\d+|\w*fp\d+", token):
                return self.type()
            self.take()
            self._skip_parentheses()

    def attributes(self) -> LlvmType | None:
        """Skips those of an argument. Returns the type that it points to if it is passed by value."""
        by_value = None
        while (
            (token := self.peek())[:1].isalpha()
            and token not in _STARTS_VALUE
            and token[:3] != "f0x"
            and token[-1] != '"'
        ):
            self.take()
            if token == "byval":
                _, by_value, _ = self.take(), self.type(), self.take()
            elif token == "align":
                self.take()
            else:
                self._skip_parentheses()
        while self.peek()[:1] in ('"', "="):  # such as "nvvm.grid_constant"
            self.take()
        return by_value

    def typed_value(self) -> Operand:
        return self.value(self.type())

    def value(self, kind: LlvmType) -> Operand:
        token = self.take()
        first = token[0]
        if first == "%":
            return token
        if first == "@":
            return GlobalName(token[1:])
        if token in ("undef", "poison"):
            return Undefined(kind) if isinstance(kind, Type) else Filled(kind, False)
        if token in _STARTS_VALUE and token not in _WORD_CONSTANTS:
            return self._constant_expression(token)
        if isinstance(kind, Type):
            if token in _WORD_CONSTANTS:
                return Constant(kind, int(token == "true"))
            if first.isalpha() and not token.startswith("f0x"):
                raise UnreadableError(f"the constant {token}")
            return constant(kind, int(token)) if kind.kind == "int" else _float_constant(kind, token)
        if token == "zeroinitializer":
            return Filled(kind, True)
        if first == "c":
            return unescape(token)
        if token == "splat" and isinstance(kind, Array):
            self.take()
            return Composite(kind, self.separated(self.typed_value, ")") * kind.count)
        packed = token == "<" and self.accept("{")
        members = self.separated(self.typed_value, "}" if packed else {"[": "]", "{": "}", "<": ">"}[token])
        if packed:
            self.take()
        return Composite(kind, members)

    def _flags(self) -> tuple[str, ...]:
        flags: tuple[str, ...] = ()
        while self._tokens[-1] in _FLAGS:
            flags += (self.take(),)
        if self.accept("inrange"):
            self._skip_parentheses()
        return flags

    def _constant_expression(self, op: str) -> Operand:
        self._flags()
        self.take()
        if op in BINARY:
            kind = self.type()
            expression = Statement(op, kind, [self.value(kind), self._next_value()])
        else:
            expression = self._cast(op) if op in CASTS else self._element_address(op)
        self.take()
        return expression.operands[0] if op == "addrspacecast" else expression

    def statement(self) -> Statement:
        result = self.take() if self.peek()[0] == "%" else ""
        self.accept("=")
        op = self.take()
        if op in ("tail", "musttail", "notail"):
            op = self.take()
        flags = self._flags()
        if op not in _PARSERS:
            raise UnreadableError(f"LLVM's {op} instruction")
        tokens = self._tokens
        alignments = [tokens[at - 1] for at in range(len(tokens)) if tokens[at] == "align"] if "align" in tokens else []
        statement = _PARSERS[op](self, op)
        statement.alignments = tuple(int(each) for each in reversed(alignments) if each.isdigit())
        flags += ("invariant",) * ("!invariant.load" in self.attachments)
        statement.flags, statement.result, statement.position = flags, result, self.attachments.get("!dbg", "")
        return statement

    def _next_value(self) -> Operand:
        self.take()
        return self.typed_value()

    def _label(self) -> str:
        self.accept(",")
        self.take()
        return self.take()[1:]

    def _binary(self, op: str) -> Statement:
        predicate = self.take() if op in ("icmp", "fcmp") else None
        kind = self.type()
        left, _, right = self.value(kind), self.take(), self.value(kind)
        return Statement(op, kind, [left, right], predicate)

    def _operands(self, op: str) -> Statement:
        """The statement's type is that of its first operand, and its detail is its constant indices."""
        kind = self.type()
        statement = Statement(op, kind, [] if kind is VOID else [self.value(kind)], [])
        while self.accept(","):
            if self.peek().isdigit():
                statement.detail.append(int(self.take()))
            else:
                statement.operands.append(self.typed_value())
        return statement

    def _cast(self, op: str) -> Statement:
        source, source_space = self.type(), self._space
        value, _, target = self.value(source), self.take(), self.type()
        if op in ("ptrtoint", "ptrtoaddr", "inttoptr") and _SHARED_SPACE in (source_space, self._space):
            op = "from_window" if op == "inttoptr" else "to_window"
        return Statement(op, target, [value])

    def _element_address(self, op: str) -> Statement:
        statement = Statement(op, POINTER, [], self.type())
        while self.peek() == ",":
            statement.operands.append(self._next_value())
        return statement

    def _alloca(self, op: str) -> Statement:
        kind = self.type()
        if self.accept(",") and not self.accept("align"):
            return Statement("variable_alloca", kind, [self.typed_value()])
        return Statement(op, kind, [], int(self.take() or 1))

    def _ordering(self) -> tuple[str, str]:
        """The scope and the order of an atomic access."""
        scope = ""
        if self.accept("syncscope"):
            _, scope, _ = self.take(), self.take().strip('"'), self.take()
        return scope, self.peek()

    def _memory(self, op: str) -> Statement:
        update = self.take() if op == "atomicrmw" else op
        if update.startswith(("usub_", "fmaximum", "fminimum")):
            raise UnreadableError(f"the atomic operation {update}")
        kind = VOID if op == "fence" else self.type()
        operands = [] if op in ("load", "fence") else [self.value(kind)]
        for _ in range({"fence": 0, "cmpxchg": 2}.get(op, 1)):
            operands.append(self._next_value())
        return Statement(op, kind, operands, (update, *self._ordering()))

    def _phi(self, op: str) -> Statement:
        statement = Statement(op, self.type(), [], [])
        while self.accept("["):
            statement.operands.append(self.value(statement.type))
            _, label, _ = self.take(), self.take(), self.take()
            statement.detail.append(label[1:])
            self.accept(",")
        return statement

    def _branch(self, op: str) -> Statement:
        """Every branch is a switch: the detail holds the default label, then a label for each further operand."""
        if self.peek() == "label":
            return Statement("br", detail=[self._label()])
        statement = Statement("br", VOID, [self.typed_value()], [self._label()])
        if op == "br":
            statement.operands.append(Constant(BOOL, 1))
            statement.detail.insert(0, self._label())
        elif self.accept("["):
            while not self.accept("]"):
                statement.operands.append(self.typed_value())
                statement.detail.append(self._label())
        return statement

    def _call(self, op: str) -> Statement:
        statement = Statement(op, self.type_after_attributes())
        self._skip_parentheses()
        target: Operand | Assembly
        if self.accept("asm"):
            while self.peek()[0] != '"':
                self.take()
            text, _, constraints = self.take(), self.take(), self.take()
            target = Assembly(unescape(text).decode("latin-1"), constraints.strip('"'))
        else:
            target = self.value(POINTER)
        statement.detail = Callee(target, [], [], [])
        self.take()
        while not self.accept(")"):
            kind = self.type()
            if copied := self.attributes():
                statement.detail.by_value.append(len(statement.operands))
            statement.detail.argument_types.append(copied or kind)
            statement.operands.append(self.value(kind))
            self.accept(",")
        while op == "invoke" and self.peek():
            if self.take() == "label":
                statement.detail.labels.append(self.take()[1:])
        return statement

    def _landing_pad(self, op: str) -> Statement:
        """The detail says whether it catches anything, or only cleans up."""
        return Statement(op, self.type(), detail="catch" in self._tokens)


_PARSERS: dict[str, Callable[[Line, str], Statement]] = {
    **dict.fromkeys((*BINARY, *FLOAT_BINARY, "icmp", "fcmp"), Line._binary),
    **dict.fromkeys(CASTS, Line._cast),
    **dict.fromkeys(("fneg", "freeze", "select", "ret", "resume", "extractvalue", "insertvalue"), Line._operands),
    **dict.fromkeys(("extractelement", "insertelement", "shufflevector"), Line._operands),
    **dict.fromkeys(("load", "store", "atomicrmw", "cmpxchg", "fence"), Line._memory),
    **dict.fromkeys(("br", "switch"), Line._branch),
    "getelementptr": Line._element_address,
    "alloca": Line._alloca,
    "phi": Line._phi,
    **dict.fromkeys(("call", "invoke"), Line._call),
    "landingpad": Line._landing_pad,
    "unreachable": lambda _, op: Statement(op),
}
