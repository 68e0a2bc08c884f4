"""Parses the text of an `asm` statement, as LLVM holds it: `$0` is its first operand."""

import re
from functools import lru_cache
from typing import NamedTuple

from raceproof.ir.values import BF16, BOOL, F16, F32, F64, Constant, Type
from raceproof.models.call import NoModelError

MAX_REGISTERS = 4096
SYNTAX_ERRORS = (IndexError, ValueError, KeyError, RecursionError)

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
TOKEN = re.compile(r'\d+\.\d*(?:[eE][-+]?\d+)?|\.\w+|[\w%$]+(?:(?:\.|::)\w+)*|"[^"]*"|\S')

TYPES: dict[str, Type] = {
    **{f"{letter}{bits}": Type("int", bits) for letter in "bsu" for bits in (8, 16, 32, 64, 128)},
    **{"pred": BOOL, "f16": F16, "bf16": BF16, "f32": F32, "f64": F64},
    **dict.fromkeys(("f16x2", "bf16x2", "tf32", "s16x2", "u16x2"), Type("int", 32)),
}


class NamedOperand(NamedTuple):
    """A register or label. Those declared in the statement are renamed, since an inner scope may reuse a name."""

    text: str
    negated: bool = False


class AddressOperand(NamedTuple):
    terms: list["Operand"]  # the base register, and any "n" operand that is added to it
    distance: int
    coordinates: list["Operand"]  # of a texture or surface


# A list is a vector `{a, b}` or a pair `a|p`. A Constant is a float given by its bits.
Operand = NamedOperand | int | float | Constant | AddressOperand | list["Operand"]


class PtxInstruction(NamedTuple):
    text: str  # the opcode with its modifiers
    operands: list[Operand]
    guard: NamedOperand | None


class AssemblyStatement(NamedTuple):
    steps: list[PtxInstruction | str]  # a `str` is a label
    registers: dict[str, Type]


@lru_cache(maxsize=1024)
def parse(text: str) -> AssemblyStatement:
    text = re.sub(r"\$\{(\d+)(?::\w+)?\}", r"$\1", text.replace("${:uid}", "0"))
    try:
        return _Parser(TOKEN.findall(_COMMENT.sub(" ", text))).program()
    except SYNTAX_ERRORS as problem:
        raise NoModelError(f"this inline PTX cannot be read: {' '.join(text.split())[:60]}") from problem


class InstructionParser:
    """Reads instructions from a stack of tokens. Bad syntax raises one of `SYNTAX_ERRORS`."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = [";", *reversed(tokens)]

    def _resolved(self, name: str) -> str:
        """The name under which the innermost declaration of this one is known."""
        raise NotImplementedError

    def _accept(self, token: str) -> bool:
        return self._tokens[-1] == token and bool(self._tokens.pop())

    def _instruction(self, first: str) -> PtxInstruction:
        guard = None
        if first == "@":
            guard, first = self._name(), self._tokens.pop()
        while self._tokens[-1].startswith("."):
            first += self._tokens.pop()
        return PtxInstruction(first, self._operands(";"), guard)

    def _operands(self, closing: str) -> list[Operand]:
        operands = []
        while not self._accept(closing):
            operand = self._operand()
            operands.append(
                [*(operand if type(operand) is list else [operand]), self._name()] if self._accept("|") else operand
            )
            if self._tokens[-1] not in (",", closing):
                raise ValueError("an operand is an expression")
            self._accept(",")
        return operands

    def _name(self) -> NamedOperand:
        negated = self._accept("!")
        return NamedOperand(self._resolved(self._tokens.pop()), negated)

    def _operand(self) -> Operand:
        if self._accept("{"):
            return self._operands("}")
        if self._accept("("):
            return self._operands(")")
        if self._accept("["):
            return self._memory()
        if self._accept("-"):
            number = self._operand()
            if type(number) is Constant:
                return Constant(number.type, number.bits ^ 1 << number.type.bits - 1)
            if not isinstance(number, int | float):
                raise ValueError("a register is negated")
            return -number
        return number_in(self._tokens.pop()) if self._tokens[-1][0].isdigit() else self._name()

    def _memory(self) -> AddressOperand:
        terms = [self._operand()]
        while self._accept("+") or self._tokens[-1] == "-":
            terms.append(self._operand())
        named: list[Operand] = [term for term in terms if not isinstance(term, int)]
        self._accept(",")
        return AddressOperand(named, sum(term for term in terms if isinstance(term, int)), self._operands("]"))


class _Parser(InstructionParser):
    def __init__(self, tokens: list[str]) -> None:
        super().__init__(tokens)
        self._scopes: list[dict[str, str]] = [{}]
        self._program = AssemblyStatement([], {})

    def _resolved(self, name: str) -> str:
        return next((scope[name] for scope in reversed(self._scopes) if name in scope), name)

    def program(self) -> AssemblyStatement:
        while self._tokens:
            token = self._tokens.pop()
            if token == "{":
                self._scopes.append({})
            elif token == "}":
                del self._scopes[max(len(self._scopes) - 1, 1) :]
            elif token == ".reg":
                self._declare()
            elif token == ".pragma":
                self._tokens.pop()
            elif token.startswith("."):
                raise NoModelError(f"the PTX directive {token} is not modelled")
            elif token != ";":
                self._step(token)
        return self._program

    def _declare(self) -> None:
        kind = TYPES[self._tokens.pop()[1:]]
        while not self._accept(";"):
            names = [self._tokens.pop()]
            if self._accept("<"):
                names = [f"{names[0]}{number}" for number in range(min(int(self._tokens.pop()), MAX_REGISTERS))]
                self._accept(">")
            for name in names:
                self._scopes[-1][name] = f"{name}#{len(self._program.registers)}"
                self._program.registers[self._scopes[-1][name]] = kind
            self._accept(",")

    def _step(self, token: str) -> None:
        if self._accept(":"):
            if token in self._program.steps:
                raise ValueError("a label is used twice")
            self._program.steps.append(token)
        else:
            self._program.steps.append(self._instruction(token))


def number_in(token: str) -> int | float | Constant:
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}", token):
        return Constant(F32 if len(token) == 10 else F64, int(token[2:], 16))
    if "." in token:
        return float(token)
    digits = token.rstrip("uU")
    return int(digits, 8 if digits.isdigit() and digits.startswith("0") else 0)
