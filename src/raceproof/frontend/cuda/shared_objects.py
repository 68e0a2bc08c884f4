"""Rewrites `__shared__` variables whose type has a constructor, such as `cuda::barrier`.

nvcc skips the constructor, and clang refuses the variable. A union does not construct its member, so the variable
moves into one, on the same line:

    __shared__ T name[4];
    __shared__ T (*pointer)[4]; __shared__ union_of<*pointer> storage; auto &name = storage.value;
"""

import os
import re
from collections.abc import Callable, Iterator

from raceproof.frontend.cuda.diagnostics import Diagnostic, Replacement
from raceproof.frontend.llvm.conventions import STORAGE_PREFIX

_NAME, _REST = rb"(\w+(?:\s*##\s*\w+)*)", rb"\s*?(?:\[[^;]*?\]\s*?)*(?:,[^;=]*?)?"
_DECLARATOR = re.compile(rb"%b(%b)(?=\s*;)" % (_NAME, _REST))
_IN_MACRO = re.compile(rb"%b(%b)(?=\s*;|[ \t]*(?://.*)?\r?$)" % (_NAME, _REST), re.MULTILINE)
_MACRO = re.compile(rb"#[ \t]*define[ \t]+\w+\((.*?)\)((?:.*\\\r?\n)*.*)")
_LONGEST_TYPE = 1000


def wrap_in_union(error: Diagnostic, read: Callable[[str], bytes]) -> Iterator[Replacement]:
    for file, start, in_macro in _declarations(error, read):
        if found := _declarator(read(file), start, in_macro):
            yield Replacement(file, start, found.end(), _in_a_union(found[1], found[2], in_macro))


def _declarations(error: Diagnostic, read: Callable[[str], bytes]) -> list[tuple[str, int, bool]]:
    """Where the variable's name is spelled in its declaration: the file, the offset, and whether that is a macro."""
    found = []
    for place in (error.place, *error.macros):
        start, in_macro = place.offset_in(read(place.file)), place is not error.place
        if _declarator(read(place.file), start, in_macro):
            found.append((place.file, start, in_macro))
    # The call of a macro can look like a declarator too.
    specified = [(file, start, in_macro) for file, start, in_macro in found if _is_declared(read(file), start)]
    file = error.place.file
    return specified[-1:] or found[-1:] or [(file, start, True) for start in _declared_parameters(read(file))]


def _declared_parameters(text: bytes) -> Iterator[int]:
    """Clang does not say which macro declares a name that is its argument. The union harms none of the others."""
    for macro in _MACRO.finditer(text):
        parameters = re.findall(rb"\w+", macro[1])
        for word in re.finditer(rb"(?<![#\w])\w+", macro[2]):
            if word[0] in parameters and _is_declared(text, start := macro.start(2) + word.start()):
                yield start


def _is_declared(text: bytes, start: int) -> bool:
    """Whether what precedes this in its statement is a whole `__shared__` type."""
    lead = re.split(rb"[;{}]|define\b", text[max(0, start - _LONGEST_TYPE) : start])[-1]
    return b"__shared__" in lead and b"extern" not in lead and lead.count(b"<") == lead.count(b">")


def _declarator(text: bytes, start: int, in_macro: bool) -> re.Match[bytes] | None:
    found = (_IN_MACRO if in_macro else _DECLARATOR).match(text, start)
    return found if found and not found[1].startswith(b"__raceproof") else None


def _in_a_union(name: bytes, rest: bytes, in_macro: bool) -> bytes:
    suffix = b"##" + name if in_macro else name  # it may be the macro's parameter
    pointer, storage = b"__raceproof_pointer_" + suffix, os.fsencode(STORAGE_PREFIX) + suffix
    declarations = b"(*%b)%b; __shared__ __raceproof_storage<decltype(%b)> %b; auto &%b = %b.value"
    return declarations % (pointer, rest, pointer, storage, name, storage)
