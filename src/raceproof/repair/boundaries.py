"""Finds the statement boundaries of a function, at which a barrier could be written.

The statements are read from tokens, not from clang's tree, so that macros stay whole and every offset is the user's.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from raceproof.project.text.outline import Outline

_LOOPS = ("for", "while", "switch")
_COMPOUND = ("if", "do", *_LOOPS)
MAX_NESTING = 100


class Boundary(NamedTuple):
    """Offsets count bytes of the file as it is on disk."""

    file: str
    offset: int  # just after a statement, an opening brace, a header or a directive
    beside: int  # the start of a statement in the same block, whose indentation the barrier takes
    braces: tuple[int, int, int] | None = None  # for a bare body: the start and end of its header, and its own end


def boundaries_in(file: str, outline: Outline, lines: Iterable[int]) -> list[Boundary]:
    """The boundaries in each function that holds one of these lines, and that only the device runs."""
    lines = set(lines)
    places: list[Boundary] = []
    for function in outline.declarations:
        if function.kind == "function" and function.body:
            first, last = outline.line_of(function.body.start - 1), outline.line_of(function.body.stop - 1)
            on_host = outline.words_in(function.signature) & {"__host__", "constexpr"}
            if not on_host and any(first <= line <= last for line in lines):
                places += _BoundaryFinder(file, outline).block(function.body, 0)
    return list(dict.fromkeys(places))


class _BoundaryFinder:
    def __init__(self, file: str, outline: Outline) -> None:
        self.file, self.outline = file, outline

    def block(self, inside: range, depth: int) -> list[Boundary]:
        places: list[Boundary] = []
        start = inside.start
        while start < inside.stop and depth < MAX_NESTING:
            end = self._statement(start, inside.stop, places, depth + 1)
            if self.outline.at(start) not in ("else", "case", "default"):
                places += self._between(start, start)
            if end >= inside.stop:
                places += self._between(inside.stop, start)
            start = end
        return places

    def _between(self, following: int, beside: int) -> Iterator[Boundary]:
        """Those before a token. One precedes any `#pragma` of a loop, and one follows each `#if` or `#endif`."""
        tokens = self.outline.tokens
        if following < len(tokens):
            start, end = tokens[following - 1].end, tokens[following].start
            yield Boundary(self.file, start, tokens[beside].start)
            for directive in self.outline.directives.all:
                if start <= directive.start < end and directive.keyword.startswith(("if", "el", "endif")):
                    yield Boundary(self.file, directive.end + 1, tokens[beside].start)

    def _statement(self, start: int, stop: int, places: list[Boundary], depth: int) -> int:
        """Adds the places inside the statement at `start`, and returns its end."""
        outline = self.outline
        word = outline.at(start)
        if start >= stop or depth >= MAX_NESTING:
            return stop
        if word == "{":
            places += self.block(outline.inside(start), depth)
            return outline.inside(start).stop + 1
        if word in ("if", *_LOOPS):
            header = outline.inside(start + 1 + (outline.at(start + 1) == "constexpr"))
            end = self._body(start, header.stop + 1, stop, places, depth)
            return self._body(end, end + 1, stop, places, depth) if word == "if" and outline.at(end) == "else" else end
        if word == "do":
            end = self._body(start, start + 1, stop, places, depth)
            return outline.inside(end + 1).stop + 2
        if word == "case" or outline.at(start + 1) == ":":
            colon = next((index for index in range(start, stop) if outline.at(index) == ":"), stop)
            return self._statement(colon + 1, stop, places, depth + 1)
        for index in outline.outer(range(start, stop)):
            text = outline.at(index)
            if text == ";":
                self._lambdas(range(start, index), places, depth)
                return index + 1
            # A macro may stand for a pragma or for the header of a loop.
            if text in _COMPOUND or (text == "{" and outline.partners.get(start + 1) == index - 1):
                return self._statement(index, stop, places, depth + 1)
        return stop

    def _body(self, header: int, start: int, stop: int, places: list[Boundary], depth: int) -> int:
        outline, tokens = self.outline, self.outline.tokens
        end = self._statement(start, stop, places, depth + 1)
        if (
            start < end <= stop
            and outline.at(start) != "{"
            and (outline.at(header), outline.at(start)) != ("else", "if")
        ):
            braces = (tokens[header].start, tokens[start - 1].end, tokens[end - 1].end)
            # Braces around a macro, or around a part of an `#if`, could change what belongs to the body.
            directives = (each for each in outline.directives.all if braces[0] < each.start < braces[2])
            is_macro = outline.at(start).isupper() and outline.at(start + 1) in ("(", ";")
            if not is_macro and all(each.keyword == "pragma" for each in directives):
                places += (Boundary(self.file, offset, tokens[start].start, braces) for offset in braces[1:])
        return end

    def _lambdas(self, span: range, places: list[Boundary], depth: int) -> None:
        outline, resume = self.outline, span.start
        if outline.words_in(span) & {"struct", "class"}:
            return
        for index in span:
            if index >= resume and outline.at(index) == "{" and outline.at(index - 1) in (")", "]", "mutable"):
                inside = outline.inside(index)
                if any(outline.at(inner) == ";" for inner in inside):
                    places += self.block(inside, depth + 1)
                resume = inside.stop
