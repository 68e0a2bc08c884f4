"""Finds, from its text alone, which architectures a project's code can tell apart.

    #if __CUDA_ARCH__ >= 900     // two classes: before sm_90, and from it on

Architectures that answer every such test alike get the same code from the project, so one compilation stands for them
all. Most files have no test, and are compiled once. A use that is not understood, such as `__CUDA_ARCH__ / 100`, sets
every architecture apart, so a misreading costs time and never hides a variant.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any

from raceproof.frontend.cuda.architectures import Architecture
from raceproof.frontend.cuda.tokens import bare_code

Test = Callable[[Architecture], object]

_NUMBER_MACROS = ("__CUDA_ARCH__", "__CUDA_ARCH_LIST__", "__CUDA_MINIMUM_ARCH__", "CUB_PTX_ARCH", "_CCCL_PTX_ARCH")
# Macros of nvcc, libcu++ and CUTLASS that name an architecture, and that depend on one without naming it.
_NAMING = re.compile(
    r"\b(?:__CUDA_ARCH_FEAT_|NV_(?:PROVIDES|IS_EXACTLY|HAS_FEATURE)_|CUT(?:E|LASS)_ARCH_\w*?|)SM_?(\d+)(\w*)"
)
_OF_HOPPER = re.compile(r"\b(?:_CG_HAS_CLUSTER_GROUP|__cccl_lib_(?:local_barrier|experimental_ctk12)\w*)")
_OF_SUFFIX = re.compile(r"\b__CUDA_(?:HAS_)?ARCH_(?:FAMILY_)?SPECIFIC")
MENTION = re.compile(r"_ARCH|NV_(?:PROVIDES|IS_EXACTLY|HAS_FEATURE|TARGET_MINIMUM)_|_CG_HAS_CLUSTER|__cccl_lib_")

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
# Beside a comparison there may be only what binds less tightly than it does.
_OPENS = r"(?:[(&|?:,{;\w]|(?<![=!<>])=)\s*"
_CLOSES = r"(?=\s*[)&|?:,;{]|[ \t]*\r?$(?!\s*[-+*/%<>]))"
_COMPARED_TO = re.compile(rf"\s*([<>]=?|[=!]=)\s*(\w+){_CLOSES}", re.MULTILINE)
_IN_PARENTHESES = re.compile(r"((?:\b(?:if|elif|return)|[^\w\s])\s*)\(\s*(__CUDA_ARCH__)\s*\)")
_COMPARED_FROM = re.compile(rf"{_OPENS}\b(\d+)\s*([<>]=?|[=!]=)\s*\Z")
_IS_DEFINED = re.compile(r"(?:\bdefined[\s(]*|#\s*(?:(?:el)?ifn?def|undef|define)\s+)\Z")
_IS_NOT_ZERO = re.compile(r"(?:#\s*(?:el)?if|&&|\|\|)[\s(!]*\0[ \t)]*(?:&&|\|\||\r?$)", re.MULTILINE)
_CALL = re.compile(r"(\w+)\s*\((?:\"(?:\\.|[^\"\\])*\"|[^()\";]|\([^()]*\))*,\s*\Z")
_LOOK_AROUND = 300


def tests_in(texts: Collection[str]) -> list[Test]:
    """`texts` are all of the project's files that a compilation read, and its `-D` options as `#define` lines."""
    mentioning = [bare_code(text) for text in texts if MENTION.search(text)]
    if not mentioning:
        return []
    return list(_TestFinder("\n".join(mentioning), texts).tests())


def from_on(least: Architecture) -> Test:
    return lambda architecture: architecture >= least


class _TestFinder:
    def __init__(self, code: str, texts: Collection[str]) -> None:
        self._code, self._texts = _IN_PARENTHESES.sub(r"\1 \2 ", code), texts

    def tests(self) -> Iterator[Test]:
        for found in _NAMING.finditer(self._code):
            if not found[0].startswith("SM") or found[2] == "_ALL":  # as in `__CUDA_ARCH_HAS_FEATURE__(SM90_ALL)`
                yield from _tests_of_name(found[0], int(found[1]))
        if _OF_HOPPER.search(self._code):
            yield from_on(Architecture(90))
        if _OF_SUFFIX.search(self._code):
            yield lambda architecture: architecture.suffix and architecture
        for use in re.finditer(rf"\b(?:{'|'.join(_NUMBER_MACROS)}|NV_TARGET_MINIMUM_SM_\w+)\b", self._code):
            yield from self._tests_of_number(use)

    def _tests_of_number(self, use: re.Match[str]) -> Iterator[Test]:
        before = self._code[max(use.start() - _LOOK_AROUND, 0) : use.start()]
        after = self._code[use.end() : use.end() + _LOOK_AROUND]
        if (
            _IS_DEFINED.search(before)
            or _IS_NOT_ZERO.search(f"{before}\0{after}")
            or self._is_only_shown(before, after)
        ):
            return
        if (bounds := self._comparisons(before, after)) and use[0] in _NUMBER_MACROS:
            yield lambda architecture: [holds(architecture.number * 10, bound) for holds, bound in bounds]
        elif use[0] != "__CUDA_ARCH_LIST__":  # as a list, it is how host code asks what the build holds
            yield lambda architecture: architecture.number

    def _comparisons(self, before: str, after: str) -> list[tuple[Callable[[int, int], bool], int]]:
        """The comparison that the macro between these texts is one side of, for each value of the other side."""
        if (found := _COMPARED_TO.match(after)) and re.search(rf"{_OPENS}\Z", before):
            return [(_OPERATORS[found[1]], bound) for bound in self._values(found[2])]
        if (found := _COMPARED_FROM.search(before)) and re.match(_CLOSES, after, re.MULTILINE):
            return [(_OPERATORS[found[2].translate(str.maketrans("<>", "><"))], int(found[1]))]
        return []

    def _values(self, word: str) -> list[int]:
        """Of a literal, or of a macro of which every definition is a literal."""
        definition = re.compile(rf"#\s*define\s+{word}\b(.*)")
        bodies = [body for text in self._texts if word in text for body in definition.findall(text)] or [word]
        literals = [re.fullmatch(r"\s*\(?([1-9]\d{0,8}|0)[uUlL]*\)?\s*", bare_code(body)) for body in bodies]
        return [int(each[1]) for each in literals if each] if all(literals) else []

    def _is_only_shown(self, before: str, after: str) -> bool:
        """Whether the value is an argument of `printf`, or of a function that ends the launch with a message."""
        call = _CALL.search(before) if re.match(r"\s*[,)]", after) else None
        if call is None:
            return False
        never_returns = re.compile(rf"\[\[noreturn\]\][^;{{}}()]*\b{call[1]}\s*\(")
        return call[1] == "printf" or any(never_returns.search(text) for text in self._texts if call[1] in text)


def _tests_of_name(name: str, number: int) -> Iterator[Test]:
    if name.startswith(("NV_PROVIDES", "CUT")):
        yield from_on(Architecture(number))
    if name.startswith("NV_IS_EXACTLY"):
        yield lambda architecture: architecture.number == number
    elif not name.startswith("NV_PROVIDES"):
        yield lambda architecture: architecture == (number, "a")
