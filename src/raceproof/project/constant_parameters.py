"""Which parameters of a function are pointers or references to `const`, as the compiled code no longer says."""

import re
from functools import cache

from raceproof.project.text.outline import Outline

_PLAIN_FUNCTION = re.compile(r"_Z(\d+)(\w+)")  # in no namespace or class


class ConstantParameters:
    def __init__(self, outlines: list[Outline]) -> None:
        self._outlines = outlines
        self._of_name = cache(self._declared)

    def __call__(self, symbol: str) -> tuple[bool, ...]:
        """One answer for each parameter, or none if the declarations of that name disagree."""
        mangled = _PLAIN_FUNCTION.fullmatch(symbol)
        return self._of_name(mangled[2][: int(mangled[1])] if mangled else symbol)

    def _declared(self, name: str) -> tuple[bool, ...]:
        found = {
            tuple(_is_constant(outline, part) for part in outline.split(each.parameters))
            for outline in self._outlines
            for each in (outline.declarations if name in outline.text else ())
            if each.parameters is not None and outline.name(each) == name
        }
        return found.pop() if len(found) == 1 else ()


def _is_constant(outline: Outline, parameter: range) -> bool:
    """`const T *p` or `const T &p`, and not `const T **p`, whose target can be replaced."""
    words = [outline.at(index) for index in parameter]
    return words[0] == "const" and sum(word in ("*", "&", "[") for word in words) == 1
