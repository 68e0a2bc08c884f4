"""What the user's declarations say and compiled host code does not: `const`, enums, and whose a function is."""

import os
import re
from functools import cache

from raceproof.frontend.cuda.sources import contents_if_readable
from raceproof.frontend.cuda.toolchain import system_folders
from raceproof.project.text.outline import Outline

_PLAIN_FUNCTION = re.compile(r"_Z(\d+)(\w+)")  # in no namespace or class
_ENUM = re.compile(r"\benum\b(?:\s+(?:class|struct)\b)?\s*(\w*)[^;{}()]*\{[^{}]*\}\s*(\w*)")
_LIKE_CUDA = re.compile(r"(cu|nccl|nvtx)\w+")
_CUDA_HEADERS = ("cuda_runtime_api.h", "cuda.h")


class ConstantParameters:
    """Which parameters of a function are pointers or references to `const`."""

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


def enumerated_variables(outlines: list[Outline]) -> set[str]:
    """The names that are declared somewhere with the type of an enum. Too many only keep a fault from being certain."""
    names = {
        name for outline in outlines if "enum" in outline.text for pair in _ENUM.findall(outline.text) for name in pair
    }
    if not (types := "|".join(sorted(names - {""}))):
        return set()
    declaration = re.compile(rf"\b(?:{types})[\s&]+(\w+)")
    return {name for outline in outlines for name in declaration.findall(outline.text)} | names - {""}


def lookalikes(outlines: list[Outline]) -> set[str]:
    """The functions that the user declares with names like CUDA's, as in `extern "C" void cudaInitAll();`."""
    prototypes = (
        outline.name(each)
        for outline in outlines
        if '"C"' in outline.text
        for each in outline.declarations
        if each.kind == "other" and each.parameters is not None
    )
    return {name for name in prototypes if _LIKE_CUDA.fullmatch(name) and name not in _cuda_names()}


@cache
def _cuda_names() -> set[str]:
    texts = (contents_if_readable(os.path.join(folder, name)) for folder in system_folders() for name in _CUDA_HEADERS)
    return {name.decode() for text in texts for name in re.findall(rb"\bcu\w+", text)}
