"""Widens the one column that debug information gives to the whole expression that makes the access.

Clang points at the operator of a store, the name of a member, and the start of anything else:

    out[i].x += *p + tile[k];
             ^  ^    ^          become  out[i].x  *p  tile[k]
"""

import re

from raceproof.frontend.cuda.tokens import Token, tokenize

_ASSIGNMENT = re.compile(r"(?:<<|>>|[-+*/%&|^])?=")
_MEMBER = (".", "->", "::")
_STEP = ("++", "--")
_CLOSER = {"(": ")", "[": "]"}
_KEYWORDS = ("if", "else", "for", "while", "do", "return", "switch")


def access_span(line: str, index: int) -> tuple[int, int]:
    """The start and end in `line` of the expression at `index`."""
    found = _tokens_of(line)
    tokens = [token.text for token in found]
    at = next((number for number, token in enumerate(found) if token.end > index), None)
    if at is None:
        return (found[0].start, found[-1].end) if found else (0, 0)
    follows_operand = at > 0 and _ends_operand(tokens, at - 1)
    if follows_operand and (_ASSIGNMENT.fullmatch(tokens[at]) or tokens[at] in _STEP):
        first, last = _start(tokens, at - 1), at - 1
        if first > 0 and tokens[first - 1] == "*" and not (first > 1 and _ends_operand(tokens, first - 2)):
            first -= 1
    else:
        first, last = _start(tokens, at) if _is_name(tokens[at]) else at, _end(tokens, at)
    return found[first].start, found[last].end


def _tokens_of(line: str) -> list[Token]:
    """The tokenizer reads bytes, so a letter outside ASCII is given to it as any other letter."""
    return list(tokenize(re.sub(r"[^\x00-\x7f]", "_", line).replace("#", " ")))


def _is_name(token: str) -> bool:
    return token.isidentifier() and token not in _KEYWORDS


def _ends_operand(tokens: list[str], at: int) -> bool:
    if tokens[at] == ")":
        opener = _partner(tokens, at, -1, ")", "(")
        return opener == 0 or tokens[opener - 1] not in _KEYWORDS
    return tokens[at] == "]" or _is_name(tokens[at])


def _start(tokens: list[str], at: int) -> int:
    while True:
        if tokens[at] in (")", "]"):
            at = _partner(tokens, at, -1, tokens[at], "(" if tokens[at] == ")" else "[")
            if tokens[at - 1 : at] == [">"] and tokens[_partner(tokens, at - 1, -1, ">", "<") - 1].endswith("_cast"):
                return max(_partner(tokens, at - 1, -1, ">", "<") - 1, 0)
            if at == 0 or not _ends_operand(tokens, at - 1):
                return at
            at -= 1
        elif at > 1 and tokens[at - 1] in _MEMBER and _ends_operand(tokens, at - 2):
            at -= 2
        elif at > 1 and tokens[at - 2 : at] == ["*", ")"]:  # a pointer cast
            at -= 1
        else:
            return at


def _end(tokens: list[str], at: int) -> int:
    while tokens[at] in ("*", *_STEP) and at + 1 < len(tokens):
        at += 1
    while True:
        if tokens[at] in _CLOSER:
            at = _partner(tokens, at, 1, tokens[at], _CLOSER[tokens[at]])
        if at + 1 < len(tokens) and tokens[at + 1] in _CLOSER:
            at += 1
        elif at + 2 < len(tokens) and tokens[at + 1] in _MEMBER:
            at += 2
        elif tokens[at].endswith("_cast") and tokens[at + 1 : at + 2] == ["<"]:
            at = _partner(tokens, at + 1, 1, "<", ">")
        else:
            return at


def _partner(tokens: list[str], at: int, step: int, bracket: str, partner: str) -> int:
    """The matching bracket, or the end of the line."""
    depth = 0
    while True:
        depth += (tokens[at] == bracket) - (tokens[at] == partner)
        if depth == 0 or not 0 <= at + step < len(tokens):
            return at
        at += step
