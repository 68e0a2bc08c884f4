"""Finds the statement around a token in a function's body, so that recovery can take out that statement alone."""

from typing import NamedTuple

from raceproof.project.text.outline import Outline

_WITH_HEADER = ("if", "while", "for", "switch", "catch")


class SourceStatement(NamedTuple):
    span: range
    keyword: str = ""  # for the header of an `if` or a loop; the span is then what its parentheses hold


def statement_at(outline: Outline, body: range, index: int) -> SourceStatement | None:
    """The innermost plain statement or header. What follows a header is simply the next statement."""
    start = body.start
    while start < body.stop and start <= index:
        text = outline.at(start)
        if text in ("{", "}", ";", "else", "do", "try"):
            start += 1
        elif text in _WITH_HEADER:
            is_constant = outline.at(start + 1) == "constexpr"
            header = outline.inside(start + 1 + is_constant)
            if index <= header.stop:
                return SourceStatement(header, "constexpr" if is_constant else text)
            start = header.stop + 1
        elif text == "case" or outline.at(start + 1) == ":":
            start = next((at for at in range(start, body.stop) if outline.at(at) == ":"), body.stop) + 1
        else:
            span = range(start, _end(outline, start, body.stop))
            if index in span:
                inner = _host_block_around(outline, span, index)
                return (inner and statement_at(outline, inner, index)) or SourceStatement(span)
            start = span.stop
    return None


def _end(outline: Outline, start: int, stop: int) -> int:
    if end := outline.macro_call_end(start, stop):
        return end
    for index in outline.outer(range(start, stop)):
        if outline.at(index) in (";", "}"):
            return index + 1 if outline.at(index) == ";" else max(index, start + 1)
        if outline.at(index) == "{" and outline.partners.get(start + 1) == index - 1:
            return outline.partners.get(index, stop - 1) + 1  # a loop that a macro spells
    return stop


def _host_block_around(outline: Outline, span: range, index: int) -> range | None:
    """The body of a lambda, or a block given to a macro. Device code is never mended, so it is not entered."""
    for brace in range(span.start, index):
        block = outline.inside(brace)
        if outline.at(brace) == "{" and index in block:
            holds_statements = any(outline.at(at) == ";" for at in block)
            is_device_code = outline.words_in(range(span.start, brace)) & {"__device__", "struct", "class"}
            return block if holds_statements and not is_device_code else None
    return None
