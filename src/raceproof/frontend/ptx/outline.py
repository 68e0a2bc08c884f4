"""Finds the variables, functions and source files of a PTX module. A function's body is kept as text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.core.errors import InputError
from raceproof.frontend.ptx.declarations import LINKAGES, SPACES, DeclarationParser, PtxVariable
from raceproof.models.ptx.parser import SYNTAX_ERRORS, TOKEN

_STRING = r'"[^"\n]*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_BRACE = re.compile(rf"{_STRING}|[{{}}]")
_BODY = "{}"  # the token that stands for a body


class PtxText(NamedTuple):
    characters: str
    first_line: int

    def tokens(self) -> tuple[list[str], list[int]]:
        """Also gives the line of each."""
        tokens: list[str] = []
        lines: list[int] = []
        for number, line in enumerate(self.characters.split("\n"), self.first_line):
            tokens += (found := TOKEN.findall(line))
            lines += [number] * len(found)
        return tokens, lines


@dataclass(eq=False)
class PtxFunction:
    symbol: str
    line: int
    is_kernel: bool
    results: list[PtxVariable]
    parameters: list[PtxVariable]
    directives: dict[str, list[int]] = field(default_factory=dict)  # such as `.maxntid 256, 1, 1`
    body: PtxText | None = None


def as_triple(sizes: list[int]) -> tuple[int, int, int]:
    """A directive may leave out the last sizes."""
    x, y, z = (*sizes, 1, 1)[:3]
    return x, y, z


@dataclass
class PtxOutline:
    target: str = ""
    variables: dict[str, PtxVariable] = field(default_factory=dict)
    functions: dict[str, PtxFunction] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)  # by the number that `.loc` gives


def read_outline(text: str, path: str) -> PtxOutline:
    """Raises InputError for text that is not a PTX module."""
    text = _STRING_OR_COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    tokens: list[str] = []
    lines: list[int] = []
    bodies = []
    for outside, body in _pieces(text, path):
        own_tokens, own_lines = outside.tokens()
        tokens += own_tokens + [_BODY] * bool(body)
        lines += own_lines + ([body.first_line] if body else [])
        bodies += [body] if body else []
    if tokens[:1] != [".version"]:
        raise InputError(f"{path} is not a PTX module: it does not start with .version")
    parser = _OutlineParser(tokens, lines, bodies)
    try:
        return parser.outline()
    except SYNTAX_ERRORS as problem:
        cause = problem if isinstance(problem, ValueError) else "the statement is not complete"
        raise InputError(f"{path}:{parser.line}: cannot read this PTX: {cause}") from problem


def _pieces(text: str, path: str) -> Iterator[tuple[PtxText, PtxText | None]]:
    """Each body of a function or section, with the text before it. The braces of an initialiser hold no body."""
    start, line, depth, opening = 0, 1, 0, 0
    for brace in _BRACE.finditer(text):
        if brace[0] == "{":
            opening, depth = opening if depth else brace.start(), depth + 1
        elif brace[0] == "}" and depth:
            depth -= 1
            if not depth and not text[max(start, opening - 200) : opening].rstrip().endswith("="):
                outside = PtxText(text[start:opening], line)
                body = PtxText(text[opening + 1 : brace.start()], line + outside.characters.count("\n"))
                start, line = brace.end(), body.first_line + body.characters.count("\n")
                yield outside, body
    if depth:
        where = line + text.count("\n", start, opening)
        raise InputError(f"{path}:{where}: cannot read this PTX: a brace is never closed")
    yield PtxText(text[start:], line), None


class _OutlineParser(DeclarationParser):
    def __init__(self, tokens: list[str], lines: list[int], bodies: list[PtxText]) -> None:
        super().__init__(tokens, lines)
        self._bodies = bodies[::-1]
        self._outline = PtxOutline()

    def outline(self) -> PtxOutline:
        while self._tokens:
            is_extern = self._tokens[-1] == ".extern"
            while self._tokens[-1] in LINKAGES:
                self._tokens.pop()
            self._directive(self._tokens.pop(), is_extern)
        return self._outline

    def _directive(self, word: str, is_extern: bool) -> None:
        outline = self._outline
        if word in (".entry", ".func"):
            function = self._function(is_kernel=word == ".entry")
            known = outline.functions.setdefault(function.symbol, function)
            if known is not function and known.body and function.body:
                raise ValueError(f"{function.symbol} is defined twice")
            outline.functions[function.symbol] = function if function.body else known
        elif word in SPACES:
            outline.variables.update((each.name, each) for each in self._variables(word, is_extern))
        elif word == ".version":
            self._tokens.pop()
        elif word == ".target":
            outline.target = self._identifier()
            while self._accept(","):
                self._identifier()
        elif word == ".address_size":
            if self._count() != 64:
                raise ValueError("only 64-bit addresses are modelled")
        elif word == ".file":
            number = self._count()
            outline.files[number] = self._tokens.pop().strip('"').replace("\\\\", "/")
            while self._accept(","):
                self._count()
        elif word == ".alias":
            alias = self._identifier()
            self._expect(",")
            outline.aliases[alias] = self._identifier()
        elif word == ".section":
            self._skip_past(_BODY)
            self._bodies.pop()
        elif word == ".pragma":
            self._skip_past(";")
        elif word != ";":
            raise ValueError(f"'{word[:30]}' starts no directive")

    def _function(self, is_kernel: bool) -> PtxFunction:
        line = self.line
        if self._accept(".attribute"):
            self._skip_past(")")
        results = self._parameters()
        function = PtxFunction(self._identifier(), line, is_kernel, results, self._parameters())
        while self._tokens[-1].startswith(".") and self._tokens[-1] not in (*LINKAGES, *SPACES, ".entry", ".func"):
            word = self._tokens.pop()
            numbers = function.directives[word[1:]] = []
            if word == ".pragma":
                self._skip_past(";")
            while self._tokens[-1][0].isdigit():
                numbers.append(self._count())
                self._accept(",")
        if self._accept(_BODY):
            function.body = self._bodies.pop()
        return function
