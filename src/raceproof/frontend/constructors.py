"""`__shared__` variables whose type has a constructor, such as `cuda::barrier`.

nvcc skips the constructor, and clang refuses the variable. So it moves into a union, on the same line:

    __shared__ T name[4];
    __shared__ T (*pointer)[4]; __shared__ union_of<*pointer> storage; auto &name = storage.value;
"""

import os
import re
from collections.abc import Callable

STORAGE_PREFIX = "__raceproof_shared_"

_REFUSED = re.compile(r"^(.+?):(\d+):(\d+): error: initialization is not supported for __shared__", re.MULTILINE)
_DECLARATOR = re.compile(rb"(\w+)(\s*(?:\[[^;]*?\]\s*)*(?:,[^;=]*)?;)")


def without_constructors(errors: str, read: Callable[[str], bytes]) -> dict[str, bytes]:
    """The new text of each file in which clang refused such a variable."""
    places = {(file, int(line), int(column)) for file, line, column in _REFUSED.findall(errors)}
    texts: dict[str, bytes] = {}
    for file, line, column in sorted(places, reverse=True):
        text = texts.get(file) or read(file)
        found = _DECLARATOR.match(text, sum(map(len, text.splitlines(keepends=True)[: line - 1])) + column - 1)
        if found and not found[1].startswith(b"__raceproof"):
            name, rest = found.groups()
            pointer, storage = b"__raceproof_pointer_" + name, os.fsencode(STORAGE_PREFIX) + name
            declarations = b"(*%b)%b __shared__ __raceproof_storage<decltype(%b)> %b; auto &%b = %b.value;"
            replacement = declarations % (pointer, rest, pointer, storage, name, storage)
            texts[file] = text[: found.start()] + replacement + text[found.end() :]
    return texts
