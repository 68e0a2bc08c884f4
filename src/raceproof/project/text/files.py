"""The files of one translation unit, each as it is on disk and as recovery has edited it.

Edits are held in memory and keep every line's number, so that errors and findings still point into the user's text.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from raceproof.core.observations import is_file
from raceproof.frontend import Source
from raceproof.frontend.cuda.sources import read_source
from raceproof.frontend.cuda.tokens import KEYWORDS, words
from raceproof.project.text.outline import Declaration, Outline

_DEVICE_WORDS = frozenset(("__global__", "__device__", "__constant__", "__shared__", "__managed__"))
# Those of libraries, whose definitions are not among the user's files.
_DEVICE_MACRO = re.compile(r"(C10|CUTE|CUTLASS|EIGEN|_CCCL)_(HOST_)?DEVICE\w*")
_MARKS_A_HELPER = re.compile(r"(?i)device|inline")


class Edit(NamedTuple):
    """Puts one line of text in place of a stretch of a file, whose lines keep their numbers."""

    start: int
    end: int
    text: str = ""
    keeps_directives: bool = True


class Files:
    """A file is known by its absolute path."""

    def __init__(self, source: Source) -> None:
        self.path = os.fspath(source.path)
        self.main = os.path.abspath(self.path)
        self.spellings = {self.main: self.path}  # each file that was read, as reports name it
        self._originals: dict[str, Outline] = {}
        self._edited: dict[str, Outline] = {}
        self._given = {os.path.abspath(name): text for name, text in source.overlays.items()}
        if source.text is not None:
            self._given[self.main] = source.text

    def exists(self, path: str) -> bool:
        return os.path.abspath(path) in self._given or is_file(path)

    def original(self, path: str) -> Outline:
        key = os.path.abspath(path)
        if key not in self._originals:
            contents = self._given[key] if key in self._given else read_source(path)
            self._originals[key] = Outline(contents.decode("latin-1"))
            self.spellings.setdefault(key, os.path.normpath(path))
            vars(self).pop("macros", None)
        return self._originals[key]

    def current(self, path: str) -> Outline:
        return self._edited.get(os.path.abspath(path)) or self.original(path)

    def originals(self) -> Iterator[tuple[str, Outline]]:
        return iter([(self.spellings[key], outline) for key, outline in self._originals.items()])

    def keep_only(self, paths: Iterable[str]) -> None:
        """Forgets the headers that the compiler turned out not to read."""
        kept = {os.path.abspath(path): self.original(path) for path in paths}
        self._originals = {self.main: self.original(self.path), **kept}
        vars(self).pop("macros", None)

    def edit(self, path: str, edits: Iterable[Edit]) -> None:
        """Of edits that overlap, the widest is made."""
        outline = self.current(path)
        pieces, done = [], 0
        for edit in sorted(set(edits), key=lambda edit: (edit.start, -edit.end, edit.text)):
            if edit.start >= done:
                pieces += [outline.text[done : edit.start], _replacement(outline, edit)]
                done = edit.end
        self._edited[os.path.abspath(path)] = Outline("".join(pieces) + outline.text[done:])

    def source(self) -> Source:
        texts = self._given | {key: outline.text.encode("latin-1") for key, outline in self._edited.items()}
        return Source(self.path, texts.pop(self.main, None), texts, tuple(self._originals))

    @cached_property
    def macros(self) -> dict[str, set[str]]:
        """The words in any definition of each macro."""
        macros = defaultdict(set)
        for outline in self._originals.values():
            for directive in outline.directives.all:
                if directive.keyword == "define":
                    macros[directive.macro].update(words(directive.rest)[1:])
        return dict(macros)

    def expanded(self, names: Iterable[str]) -> set[str]:
        """The words, with all that the macros among them may bring in."""
        found = set(names)
        pending = list(found)
        while pending:
            fresh = self.macros.get(pending.pop(), set()) - found
            found |= fresh
            pending += fresh
        return found

    def macro_has_body(self, macro: str) -> bool:
        """Whether it may expand to a definition, not just to a declaration."""
        used = self.expanded([macro])
        directives = (each for outline in self._originals.values() for each in outline.directives.all)
        return any(each.keyword == "define" and "{" in each.rest and each.macro in used for each in directives)

    def specifiers(self, outline: Outline, declaration: Declaration) -> set[str]:
        span = range(declaration.head, declaration.signature.stop)
        return self.expanded(outline.at(index) for index in outline.outer(span))

    def is_kernel(self, outline: Outline, declaration: Declaration) -> bool:
        if declaration.kind != "function":
            return False
        specifiers = self.specifiers(outline, declaration)
        return "__global__" in specifiers or (
            not any(map(_MARKS_A_HELPER.search, specifiers - {outline.name(declaration)}))
            and self._is_marked_otherwise(outline, declaration)
        )

    def _is_marked_otherwise(self, outline: Outline, declaration: Declaration) -> bool:
        """`__attribute__((global)) void k`, or `MACRO void k` with a body that only a kernel could have."""
        marks = outline.words_in(range(declaration.head, declaration.name_at or declaration.head))
        if declaration.owner or declaration.body is None or "void" not in marks or marks <= KEYWORDS:
            return False
        body = self.expanded(outline.words_in(declaration.body))
        return "global" in self.expanded(marks) or (bool(body & {"threadIdx", "blockIdx"}) and "__device__" not in body)

    def is_device_code(self, outline: Outline, declaration: Declaration) -> bool:
        specifiers = self.specifiers(outline, declaration)
        is_marked = bool(specifiers & _DEVICE_WORDS) or any(map(_DEVICE_MACRO.fullmatch, specifiers))
        return is_marked or self.is_kernel(outline, declaration)

    def is_host_function(self, outline: Outline, declaration: Declaration) -> bool:
        return (
            declaration.kind == "function"
            and not self.is_device_code(outline, declaration)
            and not self.specifiers(outline, declaration) & {"constexpr", "consteval"}
        )


def _replacement(outline: Outline, edit: Edit) -> str:
    blank = re.sub(r"[^\r\n]", " ", outline.text[edit.start : edit.end])
    for directive in outline.directives.all if edit.keeps_directives else ():
        is_about_a_statement = directive.keyword == "pragma" and not re.match(r"pack|p\w+_macro", directive.rest)
        if edit.start <= directive.start and directive.end <= edit.end and not is_about_a_statement:
            before, after = blank[: directive.start - edit.start], blank[directive.end - edit.start :]
            blank = before + outline.text[directive.start : directive.end] + after
    room = len(blank) - len(blank.lstrip(" "))
    return edit.text + blank[min(room, len(edit.text)) :]


def replacing(outline: Outline, span: range, text: str = "") -> Edit:
    """An edit of whole tokens."""
    start = outline.tokens[span.start].start
    return Edit(start, outline.tokens[span.stop - 1].end if span else start, text)
