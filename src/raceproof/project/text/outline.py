"""Splits a file into declarations: functions, classes, calls of macros, and the rest.

It knows no types and expands no macros, so it goes by brackets and keywords, and can be wrong on unusual code. It
guides edits and explanations; what a kernel does is always taken from the compiler.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

from raceproof.frontend.cuda.tokens import Token, match_brackets, read_directives, read_tokens, with_plain_line_ends

_CLASS_KEYS = ("struct", "class", "union", "enum")
_ATTRIBUTES = re.compile(r"__\w+__|__declspec|alignas|decltype|noexcept|throw|requires|sizeof|static_assert")
_MAX_NESTING = 64


@dataclass(eq=False)
class Declaration:
    """Its ranges and positions are indices into `Outline.tokens`."""

    kind: Literal["function", "class", "macro", "other"]
    span: range
    head: int  # after `template <...>`
    scope: tuple[str, ...]  # the enclosing namespaces
    owner: "Declaration | None"  # the enclosing class
    name_at: int | None = None
    parameters: range | None = None  # inside the parentheses
    body: range | None = None  # inside the braces

    @property
    def is_template(self) -> bool:
        return self.head > self.span.start

    @property
    def signature(self) -> range:
        return range(self.span.start, self.body.start - 1 if self.body is not None else self.span.stop)


class Outline:
    def __init__(self, text: str) -> None:
        self.text = with_plain_line_ends(text)
        self.directives = read_directives(text)

    @cached_property
    def tokens(self) -> list[Token]:
        return read_tokens(self.text, self.directives)

    @cached_property
    def partners(self) -> dict[int, int]:
        return match_brackets(self.tokens)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.text.split("\n")[:-1])]

    @cached_property
    def declarations(self) -> list[Declaration]:
        """In source order, with the members of a class after the class itself."""
        return list(self._declarations_in(range(len(self.tokens)), (), None, 0))

    @cached_property
    def _numberings(self) -> list[tuple[int, int]]:
        """From which physical line on each `#line NUMBER` holds, and by how much it shifts the numbers."""
        found = [(1, 0)]
        for directive in self.directives.all:
            if directive.keyword == "line" and directive.rest.isdecimal():
                following = bisect_right(self._line_starts, directive.end) + 1
                found.append((following, int(directive.rest) - following))
        return found

    def line(self, offset: int) -> int:
        physical = bisect_right(self._line_starts, offset)
        return physical + next((shift for start, shift in reversed(self._numberings) if start <= physical), 0)

    def line_of(self, index: int) -> int:
        return self.line(self.tokens[index].start)

    def offset(self, line: int, column: int) -> int:
        stops = [start - 1 for start, _ in self._numberings[1:]] + [len(self._line_starts) + 1]
        pairs = zip(self._numberings, stops, strict=True)
        lines = [line - shift for (start, shift), stop in pairs if start <= line - shift < stop]
        return self._line_starts[lines[-1] - 1] + column - 1 if lines else len(self.text)

    def at(self, index: int) -> str:
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def spell(self, span: range) -> str:
        """The source of these tokens, on one line."""
        return "".join(
            " " * (index > span.start and self.tokens[index - 1].end < self.tokens[index].start) + self.at(index)
            for index in span
        )

    def words_in(self, span: range) -> set[str]:
        return {token.text for token in self.tokens[span.start : span.stop] if token.is_word or token.text == "<<<"}

    def name(self, declaration: Declaration) -> str:
        return "" if declaration.name_at is None else self.at(declaration.name_at)

    def enclosing(self, index: int) -> Declaration | None:
        return next((each for each in reversed(self.declarations) if index in each.span), None)

    def outer(self, span: range) -> Iterator[int]:
        """The tokens that are not inside brackets, with each opening bracket."""
        index = span.start
        while index < span.stop:
            yield index
            index = self.partners.get(index, index) + 1

    def after_angles(self, start: int, stop: int) -> int | None:
        """Where the template arguments that open at `start` end, if that is what they can be."""
        depth = 0
        for index in self.outer(range(start, stop)):
            depth += (self.at(index) == "<") - (self.at(index) == ">")
            if depth == 0:
                return index + 1
            if self.at(index) == ";":
                break
        return None

    def outer_skipping_angles(self, span: range) -> Iterator[int]:
        resume = span.start
        for index in self.outer(span):
            if index >= resume:
                yield index
                if self.at(index) == "<" and self.at(index - 1) != "operator":
                    resume = self.after_angles(index, span.stop) or resume

    def split(self, span: range) -> list[range]:
        """The parts between commas."""
        commas = [index for index in self.outer_skipping_angles(span) if self.at(index) == ","]
        starts, stops = [span.start, *(comma + 1 for comma in commas)], [*commas, span.stop]
        return [range(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]

    def inside(self, opener: int) -> range:
        return range(opener + 1, self.partners.get(opener, opener + 1))

    def macro_call_end(self, start: int, stop: int) -> int | None:
        """Where `MACRO(...)` ends, if it stands with no semicolon."""
        if not (self.at(start).isupper() and self.at(start + 1) == "(" and start + 1 in self.partners):
            return None
        end = self.partners[start + 1] + 1
        if end >= stop or (self.at(end).isupper() and self.at(end + 1) == "("):
            return end
        return end if self.tokens[end].is_word and self.line_of(end) > self.line_of(end - 1) else None

    def declared_names(self, span: range) -> list[int]:
        """The variables that `T a = 1, *b;` declares. None, if it reads as an expression."""
        names: list[int] = []
        for part in self.split(span):
            before = []
            for index in self.outer_skipping_angles(part):
                if self.at(index) == "(" and _ATTRIBUTES.fullmatch(self.at(index - 1)):
                    continue
                if self.at(index) in ("=", "(", "{", "[", ";", ":"):
                    break
                before.append(index)
            is_plain = all(self.tokens[at].is_word or self.at(at) in ("::", "<", "*", "&", "&&") for at in before)
            if not (before and is_plain and self.tokens[before[-1]].is_name and self.at(before[-1] - 1) != "::"):
                break
            if not names and (len(before) < 2 or self.at(before[0]) in ("*", "&", "return", "delete", "throw", "goto")):
                break
            names.append(before[-1])
        return names

    def _declarations_in(
        self, span: range, scope: tuple[str, ...], owner: Declaration | None, depth: int
    ) -> Iterator[Declaration]:
        index = span.start
        while index < span.stop and depth < _MAX_NESTING:
            if self.at(index) in (";", "}", ":", "public", "private", "protected"):
                index += 1
            elif (brace := self._scope_brace(index)) is not None:
                names = tuple(self.at(at) for at in range(index, brace) if self.tokens[at].is_name)
                # An unclosed scope is one that a macro or another file closes.
                inner = range(brace + 1, self.partners.get(brace, span.stop))
                yield from self._declarations_in(inner, scope + names, None, depth + 1)
                index = inner.stop + 1
            else:
                declaration = self._declaration(index, span.stop, scope, owner)
                yield declaration
                is_enum = "enum" in self.words_in(declaration.signature)
                if declaration.kind == "class" and declaration.body and not is_enum:
                    yield from self._declarations_in(declaration.body, scope, declaration, depth + 1)
                index = declaration.span.stop

    def _scope_brace(self, index: int) -> int | None:
        if self.at(index) == "extern" and self.at(index + 1).startswith('"'):
            return index + 2 if self.at(index + 2) == "{" else None
        index += self.at(index) == "inline"
        if self.at(index) != "namespace":
            return None
        while self.at(index).isidentifier() or self.at(index) == "::":
            index += 1
        return index if self.at(index) == "{" else None

    def _declaration(self, start: int, stop: int, scope: tuple[str, ...], owner: Declaration | None) -> Declaration:
        if end := self.macro_call_end(start, stop):
            return Declaration("macro", range(start, end), start, scope, owner, start, self.inside(start + 1))
        head = start
        while self.at(head) == "template" and self.at(head + 1) == "<":
            head = self.after_angles(head + 1, stop) or head + 1
        found = Declaration("other", range(start, stop), head, scope, owner)
        last_name, is_initialised, is_past_parameters, has_initialisers = None, False, False, False
        for index in self.outer_skipping_angles(range(head, stop)):
            text, previous = self.at(index), self.at(index - 1)
            is_operator = self.at(last_name or 0) == "operator" and found.parameters is None
            if text == ";":
                found.span = range(start, index + 1)
                break
            if is_initialised or found.kind == "class":
                continue
            if text == "=" and not is_operator:
                is_initialised = True
            elif text in (":", "->") and not is_operator:
                is_past_parameters, has_initialisers = True, text == ":" and found.parameters is not None
            elif text == "(" and not is_past_parameters and not _ATTRIBUTES.fullmatch(previous):
                if last_name is not None and (previous != "operator" or self.at(index + 2) != "("):
                    found.name_at, found.parameters = last_name, self.inside(index)
            elif text == "{":
                has_key = any(self.at(at) in _CLASS_KEYS for at in self.outer(range(head, index)))
                if has_key and (found.name_at is None or found.name_at != last_name):
                    found.kind, found.name_at, found.parameters = "class", last_name, None
                    found.body = self.inside(index)
                elif found.parameters is not None and not (has_initialisers and previous not in (")", "}", ".")):
                    found.kind, found.body = "function", self.inside(index)
                    found.span = range(start, self.partners.get(index, stop - 1) + 1)
                    break
            elif not is_past_parameters and not is_operator and not _ATTRIBUTES.fullmatch(text):
                last_name = index if self.tokens[index].is_name or text == "operator" else last_name
        return found
