"""Finds the `__global__` functions in the text of a file, whether or not the compiler makes anything of them.

Clang emits nothing for a template with no instance, or for code under an `#if` that is off. Comparing its output with
this list is how such a kernel is noticed, and the text also tells which option would bring it in.
"""

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.frontend.cuda.tokens import Directive, words
from raceproof.project.languages import SIGNS_OF_A_KERNEL
from raceproof.project.text.files import Files
from raceproof.project.text.outline import Declaration, Outline

_EXAMPLE_VALUES = (("float", 32), ("int", 2))
_NAMES_AN_INTEGER = re.compile(r"(?i:id?x|ind|int|size|offset|count|label|vertex|edge)|^[IS]$")


class KernelDefinition(NamedTuple):
    file: str
    outline: Outline
    declaration: Declaration

    @property
    def name(self) -> str:
        """With its namespaces. For a kernel that a macro defines, the text of the macro's call."""
        if self.declaration.kind != "function":
            return self.outline.spell(self.declaration.span).rstrip(";")[:80]
        return "::".join([*self.declaration.scope, self.outline.name(self.declaration)])

    @property
    def location(self) -> Location:
        return Location(self.file, self.outline.line_of(self.declaration.name_at or self.declaration.head))

    @property
    def template_parameters(self) -> list[range]:
        return self.outline.split(range(self.declaration.span.start + 2, self.declaration.head - 1))

    @property
    def has_default_instance(self) -> bool:
        defaults = ["=" in words for words in self._parameter_words()]
        return bool(defaults) and all(defaults)

    def holds(self, location: Location) -> bool:
        span = self.declaration.span
        lines = range(self.outline.line_of(span.start), self.outline.line_of(span.stop - 1) + 1)
        return location.line in lines and os.path.abspath(location.file) == os.path.abspath(self.file)

    def instance_hint(self) -> str:
        """`--kernel 'reduce<T, THREADS>'`, with the template's own parameters."""
        names = [(words[: words.index("=")] if "=" in words else words)[-1] for words in self._parameter_words()]
        return f"--kernel '{self.name}<{', '.join(names)}>'"

    def example_instances(self) -> list[str]:
        """Instances with ordinary arguments, the likeliest to compile first."""
        required = list(takewhile(lambda words: "=" not in words, self._parameter_words()))
        spellings = (", ".join(_example(words, *values) for words in required) for values in _EXAMPLE_VALUES)
        return [f"{self.name}<{each}>" for each in dict.fromkeys(spellings) if required]

    def _parameter_words(self) -> list[list[str]]:
        outline = self.outline
        return [list(map(outline.at, outline.outer_skipping_angles(part))) for part in self.template_parameters]

    def condition_hint(self) -> str | None:
        """Names the `#if`s around the kernel, and the options that may make them true."""
        tests, options = _conditions(self.outline, self._offset)
        return f"it is under {' and '.join(tests)}; try {' '.join(options) or 'other -D options'}" if tests else None

    def macros_for_use(self) -> tuple[str, ...]:
        """The macros to define so that the file uses this template, if a use is under an `#if` that it is not."""
        outline, name = self.outline, self.outline.name(self.declaration)
        uses = [token.start for token in outline.tokens if token.text == name]
        uses += [each.start for each in outline.directives.all if each.keyword == "define" and name in words(each.rest)]
        own = _conditions(outline, self._offset)[1]
        needs = (
            tuple(each[3:] for each in _conditions(outline, use)[1] if each.startswith("-D") and each not in own)
            for use in sorted(uses)
        )
        return next(filter(None, needs), ())

    @property
    def _offset(self) -> int:
        return self.outline.tokens[self.declaration.head].start


def _conditions(outline: Outline, offset: int) -> tuple[list[str], list[str]]:
    """The tests that decide whether an offset is compiled, and the options that may pass them."""
    tests, options = [], []
    for conditional in outline.directives.around(offset):
        *failed, own = (branch for branch in conditional.branches if branch.start < offset)
        tests.append(" ... ".join(f"#{each.keyword} {each.rest}".strip() for each in (*failed, own)))
        options += [option for each in failed for option in _options_for(each, False)] + _options_for(own, True)
    return tests, list(dict.fromkeys(options))


def _example(parameter: list[str], kind: str, number: int) -> str:
    if parameter[0] in ("typename", "class"):
        return "int" if _NAMES_AN_INTEGER.search(parameter[-1]) else kind
    if parameter[0] == "bool":
        return "true"
    is_integer = re.search(r"int|unsigned|size_t|long|short|char|auto", " ".join(parameter[:-1] or parameter))
    return str(number) if is_integer else f"({' '.join(parameter[:-1])})0"


def _options_for(test: Directive, holds: bool) -> list[str]:
    if arch := re.search(r"__CUDA_ARCH__\s*(>=|>|==|<=?)\s*(\d+)0\b", test.rest):
        is_above = (arch[1][0] != "<") == holds
        return [f"--arch sm_{arch[2]}" if is_above and arch[1] in (">=", "==", "<") else "another --arch"]
    options = []
    for macro in (word for word in words(test.rest) if word != "defined" and not word.startswith("__")):
        is_negated = test.keyword.endswith("ndef") or bool(re.search(rf"!\s*(defined)?[\s(]*{macro}\b", test.rest))
        value = re.search(rf"\b{macro}\s*[=>]=\s*(\w+)", test.rest)
        options.append(f"-D {macro}{f'={value[1]}' if value else ''}" if holds != is_negated else f"without -D {macro}")
    return options


def kernel_definitions(files: Files) -> Iterator[KernelDefinition]:
    macros = [macro for macro in files.macros if "__global__" in files.expanded([macro])] if _in_macro(files) else []
    for file, outline in files.originals():
        if not any(word in outline.text for word in (*SIGNS_OF_A_KERNEL, *macros)):
            continue
        for declaration in outline.declarations:
            first = outline.at(declaration.head)
            is_call = declaration.name_at == declaration.head and declaration.kind != "function"
            is_made_by_macro = is_call and first in macros and files.macro_has_body(first)
            if is_made_by_macro or files.is_kernel(outline, declaration):
                yield KernelDefinition(file, outline, declaration)


def _in_macro(files: Files) -> bool:
    return any("__global__" in body for body in files.macros.values())
