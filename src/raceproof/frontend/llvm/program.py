"""An index into one module's LLVM text.

A file's headers bring thousands of functions of which a kernel uses few, so functions, variables and types are only
located at first, and parsed when they are needed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.debug import DebugInfo
from raceproof.frontend.llvm.layout import VOID, LlvmType, Struct
from raceproof.frontend.llvm.reinterpretation import restore_alignments
from raceproof.frontend.llvm.source_types import SourceTypes
from raceproof.frontend.llvm.syntax import Line, Operand, Statement, UnreadableError

MAX_STATEMENTS = 300_000  # of a kernel with its calls inlined

_MAX_TYPE_LENGTH = 1 << 12

NAME = r'(?:"[^"]*"|[-\w.$]+)'
_DEFINITION = re.compile(rf"\ndefine [^@\n]*@({NAME})\(")
_GLOBAL = re.compile(rf"\n([%@]{NAME}) = (.*)")
_VARIABLE = re.compile(r"((?:[\w()]+ )*?)(global|constant|alias) (.*)")
_DECLARE = re.compile(r"\s*#dbg_declare\(ptr (%[^,]+), (!\d+), !DIExpression\(\), (!\d+)")


class Argument(NamedTuple):
    name: str
    type: LlvmType
    by_value: LlvmType | None  # the struct that it points to, of which the function gets a copy


@dataclass
class LlvmFunction:
    result: LlvmType
    arguments: list[Argument]
    subprogram: str | None
    blocks: dict[str, list[Statement]] = field(default_factory=dict)  # the entry first
    variables: dict[str, str] = field(default_factory=dict)  # the DILocalVariable at each address
    # The addresses that are declared just before a statement, by its block's label and its position there.
    declarations: dict[tuple[str, int], list[str]] = field(default_factory=dict)
    # Allocas such as those of most arguments, which are written once, on entry, and whose address is never taken.
    assigned_once: set[str] = field(default_factory=set)


class GlobalVariable(NamedTuple):
    type: LlvmType
    space: int
    qualifiers: list[str]
    initialiser: Operand | None
    alignment: int
    debug: str | None  # a DIGlobalVariableExpression


class LlvmProgram:
    def __init__(self, text: str, path: str, conventions: Conventions) -> None:
        self.conventions = conventions
        end = text.find("\n!0 = ")
        self._code = text[:end] if end >= 0 else text
        self.debug = DebugInfo(text[len(self._code) :], path, conventions)
        self._starts = {found[1]: found.start() + 1 for found in _DEFINITION.finditer(self._code)}
        self._globals = dict(_GLOBAL.findall(self._code, 0, min(self._starts.values(), default=len(self._code))))
        self._types: dict[str, LlvmType] = {}
        self._functions: dict[str, LlvmFunction] = {}

    def _header(self, symbol: str) -> str:
        start = self._starts[symbol]
        return self._code[start : self._code.index("\n", start)]

    def _line(self, text: str) -> Line:
        return Line(text, self._named_type)

    def _named_type(self, name: str) -> LlvmType:
        if name not in self._types:
            kind = self._types[name] = self._line(self._globals[name].removeprefix("type ")).type()
            if isinstance(kind, Struct) and kind is not VOID:
                kind.name = name
        return self._types[name]

    def defines(self, symbol: str) -> bool:
        return symbol in self._starts

    def text_of(self, name: str) -> str:
        """The definition of a function, variable or type, given with its `@` or `%`. Empty if there is none."""
        if (start := self._starts.get(name[1:])) is None:
            return str(self._globals.get(name, ""))
        return self._code[start : self._code.index("\n}", start)]

    def calls_out(self) -> str:
        """The module's inline assembly, and the names of its functions, one to a line."""
        assembly = re.findall(r' asm [a-z ]*"([^"]*)', self._code)
        return "\n".join({*assembly, *self._starts, *re.findall(r"\ndeclare .*", self._code)})

    def subprogram(self, symbol: str) -> str | None:
        found = re.search(r"!dbg (!\d+)", self._header(symbol))
        return found[1] if found else None

    def kernels(self) -> Iterator[tuple[str, str | None]]:
        """The symbol and the DISubprogram of each."""
        for symbol in self._starts:
            if " ptx_kernel " in self._header(symbol):
                yield symbol, self.subprogram(symbol)

    def axioms(self) -> list[str]:
        """The functions that GPUVerify's `__axiom` defines, each of which makes one assumption."""
        return [symbol for symbol in self._starts if symbol.startswith("__raceproof_axiom_")]

    def max_threads(self, kernel: str) -> int | None:
        group = re.search(r" #\d+ ", self._header(kernel))
        found = group and re.search(rf'\nattributes{group[0]}.*"nvvm.maxntid"="(\d+)', self._code)
        return int(found[1]) if found else None

    def cluster(self, kernel: str) -> tuple[int, int, int] | None:
        """From the annotation that our prelude adds to `__cluster_dims__`."""
        entry = rf"ptr @{re.escape(kernel)}, ptr (@{NAME}), ptr @{NAME}, i32 \d+, ptr (@{NAME})"
        for label, arguments in re.findall(entry, self.text_of("@llvm.global.annotations")):
            sizes = re.findall(r"i\d+ (\d+)", self.text_of(arguments))
            if sizes and 'c"cluster_dims' in self.text_of(label):
                x, y, z, *_ = *map(int, sizes), 1, 1
                return (x, y, z) if min(x, y, z) else None
        return None

    def function_held_by(self, variable: str) -> str | None:
        found = re.search(rf"ptr @({NAME})", self._globals.get(f"@{variable}", ""))
        return found[1] if found else None

    def alignments_by_value(self, symbol: str) -> list[int]:
        """Of the structs among a function's arguments."""
        return [int(each) for each in re.findall(r"byval\(.*?\) align (\d+)", self._header(symbol))]

    @cached_property
    def _addresses_taken(self) -> list[str]:
        return list(dict.fromkeys(re.findall(rf"@({NAME})(?![-\w.$(])", self._code)))

    @cached_property
    def functions_with_address_taken(self) -> list[str]:
        named = self._addresses_taken
        return [name for name in named if self.defines(name) and " ptx_kernel " not in self._header(name)]

    @cached_property
    def defines_all_callees(self) -> bool:
        """Whether a pointer to a device function can only name one that has its body here."""
        declared = set(re.findall(rf"\ndeclare [^@\n]*@({NAME})\(", self._code)) - {"__cxa_pure_virtual"}
        return not self.conventions.is_linked and declared.isdisjoint(self._addresses_taken)

    @cached_property
    def virtual_functions(self) -> set[str]:
        tables = (text for name, text in self._globals.items() if name.startswith("@_ZTV"))
        return {name for text in tables for name in re.findall(rf"@({NAME})", text)}

    def resolve_alias(self, symbol: str) -> str:
        found = re.search(rf"\balias .*@({NAME})", self._globals.get(f"@{symbol}", "").partition('c"')[0])
        return found[1] if found else symbol

    def variable(self, symbol: str) -> GlobalVariable | None:
        """None for a function."""
        found = _VARIABLE.match(self._globals.get(f"@{symbol}", ""))
        if not found or found[2] == "alias":
            return None
        qualifiers, line = [*found[1].split(), found[2]], self._line(found[3])
        kind = line.type()
        initialiser = line.value(kind) if line.peek() not in (",", "") and line.peek()[0] != "#" else None
        space, alignment = re.search(r"addrspace\((\d+)", found[1]), re.search(r", align (\d+)[^\"]*$", found[3])
        return GlobalVariable(
            kind,
            int(space[1]) if space else 0,
            qualifiers,
            initialiser,
            int(alignment[1]) if alignment else 1,
            line.attachments.get("!dbg"),
        )

    def function(self, symbol: str) -> LlvmFunction:
        if symbol not in self._functions:
            self._functions[symbol] = self._parse_function(symbol)
        return self._functions[symbol]

    def _parse_function(self, symbol: str) -> LlvmFunction:
        text = self.text_of(f"@{symbol}")
        if text.count("\n  ") - text.count("\n    ") > MAX_STATEMENTS:
            raise UndecidedError(f"one function has more than {MAX_STATEMENTS} instructions")
        if "  switch " in text:
            text = re.sub(r"\[\n(?:    .*\n)*  \]", lambda cases: cases[0].replace("\n", " "), text)
        # `invoke` and `landingpad` run over several lines.
        first, *lines = text.replace("\n          ", " ").split("\n")
        header = self._line(first)
        result = header.type_after_attributes()
        header.take(), header.take()

        def argument() -> Argument | None:
            if header.accept("..."):
                return None
            kind, by_value = header.type(), header.attributes()
            return Argument(header.take(), kind, by_value)

        arguments = [each for each in header.separated(argument, ")") if each]
        function = LlvmFunction(result, arguments, self.subprogram(symbol))
        label = str(sum(each.name[1:].isdigit() for each in arguments))
        block = function.blocks[label] = []
        for line in lines:
            if line.startswith("    #"):
                if declared := _DECLARE.match(line):
                    if declared[1] not in function.variables:
                        function.declarations.setdefault((label, len(block)), []).append(declared[1])
                    function.variables[declared[1]] = declared[2]
            elif line.startswith(" "):
                block.append(self._parse_statement(line))
            elif line:
                if not block:
                    function.blocks.popitem()  # the entry has a name, so its number may go to another block
                label = line.partition(":")[0]
                block = function.blocks[label] = []
        function.assigned_once = _assigned_once(function)
        restore_alignments(chain.from_iterable(function.blocks.values()), self._variable_type, lambda: self._casts)
        return function

    @cached_property
    def _casts(self) -> dict[int, int]:
        return SourceTypes(self.debug).cast_alignments()

    def _variable_type(self, symbol: str) -> LlvmType | None:
        """Without reading its initialiser, which may be large."""
        found = _VARIABLE.match(self._globals.get(f"@{symbol}", ""))
        with suppress(UnreadableError, IndexError):
            return self._line(found[3][:_MAX_TYPE_LENGTH]).type() if found and found[2] != "alias" else None
        return None

    def _parse_statement(self, text: str) -> Statement:
        line = self._line(text)
        try:
            return line.statement()
        except UnreadableError as problem:
            return Statement("unreadable", detail=str(problem), position=line.attachments.get("!dbg", ""))


def _assigned_once(function: LlvmFunction) -> set[str]:
    entry = next(iter(function.blocks.values()))
    types = {statement.result: statement.type for statement in entry if statement.op == "alloca"}
    other_uses: Counter[str] = Counter()
    for block in function.blocks.values():
        for statement in block:
            for operand in statement.operands:
                if type(operand) is str and not (statement.op == "load" and types.get(operand) == statement.type):
                    other_uses[operand] += 1
    chosen = set()
    for statement in entry:
        if statement.op in ("load", "store") and type(address := statement.operands[-1]) is str:
            kind = types.pop(address, None)
            if statement.op == "store" and kind == statement.type and other_uses[address] == 1:
                chosen.add(address)
    return chosen
