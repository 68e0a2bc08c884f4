"""Parses the body of one PTX function.

Braces open a scope in which registers, variables and labels may be declared again, as each inlined `asm` statement
does. So every declared name is made unique here, and later steps need not know of scopes.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location
from raceproof.frontend.ptx.declarations import LINKAGES, SPACES, DeclarationParser, PtxVariable
from raceproof.frontend.ptx.outline import PtxFunction
from raceproof.models.ptx.parser import SYNTAX_ERRORS, PtxInstruction

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")


class SourcePoint(NamedTuple):
    """What a `.loc` directive says."""

    file: int
    line: int
    column: int
    inlined_at: "SourcePoint | None" = None


class BodyStatement(NamedTuple):
    step: PtxInstruction | str  # a `str` is a label
    line: int
    source: SourcePoint | None


@dataclass
class Body:
    statements: list[BodyStatement] = field(default_factory=list)
    variables: dict[str, PtxVariable] = field(default_factory=dict)  # by unique name; parameters keep their own
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


def read_body(function: PtxFunction, path: str) -> Body:
    """Raises UndecidedError for bad syntax, which so costs only the kernels that use this function."""
    assert function.body
    tokens, lines = function.body.tokens()
    parser = _BodyParser(tokens, lines or [function.line], [*function.results, *function.parameters])
    try:
        return parser.body()
    except SYNTAX_ERRORS as problem:
        cause = problem if isinstance(problem, ValueError) else "the statement is not complete"
        raise UndecidedError(f"cannot read this PTX: {cause}", Location(path, parser.line)) from problem


@dataclass
class _Names:
    """Those of one pair of braces."""

    suffix: str
    labels: set[str] = field(default_factory=set)
    variables: dict[str, PtxVariable] = field(default_factory=dict)
    numbered: dict[str, PtxVariable] = field(default_factory=dict)

    def variable(self, name: str) -> PtxVariable | None:
        if name in self.variables:
            return self.variables[name]
        found = _NUMBERED.fullmatch(name)
        family = self.numbered.get(found[1]) if found else None
        return family if found and family and int(found[2]) < (family.numbered or 0) else None


def _scopes_with_labels(tokens: list[str]) -> dict[int, _Names]:
    """By the position of their opening brace. Labels are found first, since a jump may come before its label."""
    scopes = {-1: _Names("")}
    open_scopes = [scopes[-1]]
    for position, token in enumerate(tokens):
        if token == "{":
            scopes[position] = _Names(f"#{position}")
            open_scopes.append(scopes[position])
        elif token == "}":
            open_scopes.pop()
        elif token == ":" and position:
            open_scopes[-1].labels.add(tokens[position - 1])
    return scopes


class _BodyParser(DeclarationParser):
    def __init__(self, tokens: list[str], lines: list[int], parameters: list[PtxVariable]) -> None:
        super().__init__(tokens, lines)
        self._all_tokens = tokens
        self._parameters_given = parameters
        self._open: list[_Names] = []
        self._body = Body()
        self._labels: set[str] = set()
        self._source: SourcePoint | None = None
        self._points: dict[tuple[int, int, int], SourcePoint] = {}

    def body(self) -> Body:
        scopes = _scopes_with_labels(self._all_tokens)
        self._open.append(scopes[-1])
        self._declare(self._parameters_given)
        while self._tokens:
            token = self._tokens.pop()
            if token == "{":
                self._open.append(scopes[len(self._all_tokens) - len(self._tokens)])
            elif token == "}":
                self._open.pop()
            elif token.startswith("."):
                self._directive(token)
            elif token == ";":
                continue
            elif self._accept(":"):
                self._label(token + self._open[-1].suffix)
            else:
                line = self.line
                self._body.statements.append(BodyStatement(self._instruction(token), line, self._source))
        return self._body

    def _resolved(self, name: str) -> str:
        for scope in reversed(self._open):
            if name in scope.labels:
                return name + scope.suffix
            if variable := scope.variable(name):
                self._body.variables[name + scope.suffix] = variable
                return name + scope.suffix
        return name

    def _declare(self, variables: list[PtxVariable]) -> None:
        scope = self._open[-1]
        for variable in variables:
            known = scope.variables if variable.numbered is None else scope.numbered
            if known.setdefault(variable.name, variable) is not variable:
                raise ValueError(f"{variable.name} is declared twice")

    def _directive(self, word: str) -> None:
        if word == ".loc":
            self._source_point()
        elif word == ".pragma":
            self._skip_past(";")
        elif word in LINKAGES and self._tokens[-1] in SPACES:
            self._declare(self._variables(self._tokens.pop(), word == ".extern"))
        elif word in SPACES:
            self._declare(self._variables(word))
        else:
            raise ValueError(f"the directive {word[:30]} is not modelled")

    def _label(self, name: str) -> None:
        if name in self._labels:
            raise ValueError(f"the label {name.partition('#')[0]} is used twice")
        self._labels.add(name)
        if self._accept(".branchtargets"):
            table = self._body.jump_tables[name] = [self._name().text]
            while self._accept(","):
                table.append(self._name().text)
        elif self._accept(".callprototype") or self._accept(".calltargets"):
            self._skip_past(";")
        else:
            self._body.statements.append(BodyStatement(name, self.line, self._source))

    def _source_point(self) -> None:
        """`inlined_at` names the position of an earlier `.loc`, which may itself be inlined."""
        position, caller = (self._count(), self._count(), self._count()), None
        if self._accept(","):
            self._skip_past("inlined_at")
            call = (self._count(), self._count(), self._count())
            caller = self._points.get(call) or SourcePoint(*call)
        # Line 0 marks code that the optimiser merged from several lines.
        if position[1]:
            self._source = self._points[position] = SourcePoint(*position, caller)
