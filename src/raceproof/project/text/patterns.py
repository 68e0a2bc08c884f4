"""Finds a file's functions with quick patterns, for searches of a whole project that the tokenizer is too slow for.

They miss a function that a macro defines, or whose signature is unusual. Its callers are then not known.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

_NO_FUNCTIONS = {b"if", b"constexpr", b"for", b"while", b"switch", b"catch", b"main"}
_SPECIFIERS = rb"(?:(?:const|noexcept(?:\([^()]*\))?|override|final|try)\s*)*(?:->[\w\s:<>,*&]+)?"
_SIGNATURE = rb"\s*\(((?:[^;{}()]|\([^;{}()]*\))*)\)\s*" + _SPECIFIERS
_DEFINITION = re.compile(rb"\b(\w+)%s\{" % _SIGNATURE)
_BRACE = re.compile(rb"[{}]")
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_PARAMETER_NAME = re.compile(rb"(?<=[\w*&>])\s*\b\w+\s*(?:=[^,]*)?(?=,|$)")


def without_comments(text: bytes) -> bytes:
    return _COMMENT.sub(b"", text)


def words_of(text: bytes) -> list[bytes]:
    return text.translate(_ONLY_WORDS).split()


def defined_functions(text: bytes) -> set[bytes]:
    return {name for name, _ in _DEFINITION.findall(without_comments(text))} - _NO_FUNCTIONS


def functions_leading_to(text: bytes, names: Iterable[bytes]) -> set[bytes]:
    """The other functions that name one of these, or one that does."""
    bodies, found = list(_bodies(without_comments(text))), list(names)
    count = len(found)
    for name in found:
        found += {each: None for each, words in bodies if name in words and each not in found}
    return set(found[count:])


def _bodies(text: bytes) -> Iterator[tuple[bytes, set[bytes]]]:
    """Each function, with the words up to the brace that closes it."""
    for each in (each for each in _DEFINITION.finditer(text) if each[1] not in _NO_FUNCTIONS):
        depth, end = 1, len(text)
        for brace in _BRACE.finditer(text, each.end()):
            depth += 1 if brace[0] == b"{" else -1
            if not depth:
                end = brace.start()
                break
        yield each[1], set(words_of(text[each.end() : end]))


def declares_another(text: bytes, name: bytes) -> bool:
    """Whether a file that defines a function also declares another of that name, or calls one by its scope."""
    declared, defined = _signatures(text, name)
    is_outer = re.search(rb"(?:(?<![\w>])|[;{}]\s*\w+)::%s\b" % name, without_comments(text))
    return bool(is_outer or (defined and declared - defined))


def may_supply(definer: bytes, user: bytes, name: bytes) -> bool:
    """Whether one file's function can be the one that another file uses: it is not static, and has its parameters."""
    if re.search(rb"(?m)^static\b[^;{}()]*\b%s\s*\(" % name, definer):
        return False
    declared = _signatures(user, name)[0]
    return not declared or bool(declared & _signatures(definer, name)[1])


@lru_cache(maxsize=256)
def _signatures(text: bytes, name: bytes) -> tuple[Counter[bytes], Counter[bytes]]:
    """The types of the parameters in the declarations of a name, and in its definitions."""
    found = {b";": Counter[bytes](), b"{": Counter[bytes]()}
    header = rb"(\w+)[\s*&]+(?:[\w<>]+::)*%s%s([;{])" % (name, _SIGNATURE)
    for before, parameters, end in re.findall(header, without_comments(text)):
        if before not in (b"return", b"else"):
            found[end][re.sub(rb"\s+|\bconst\b|^void$", b"", _PARAMETER_NAME.sub(b"", parameters.strip()))] += 1
    return found[b";"], found[b"{"]
