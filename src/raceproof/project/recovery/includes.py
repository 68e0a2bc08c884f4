"""Finds the headers that the compiler's flags do not, and leaves out those that are nowhere.

Clang stops at the first missing header, so the `#include` lines are followed here, before it runs. Whether one under
an `#if` matters is for clang to say: it becomes an `#error`, which is dealt with if it is reported.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raceproof.core.observations import is_file
from raceproof.frontend import CompileOptions, is_library_file
from raceproof.frontend.cuda.tokens import Directive
from raceproof.frontend.cuda.toolchain import OWN_HEADERS, is_precompiled, system_folders
from raceproof.project.recovery.libraries import (
    FURTHER_STAND_INS,
    STAND_INS,
    TORCH,
    Library,
    installed_cuda_folder,
    installed_torch,
    library_of,
    standard_header,
)
from raceproof.project.recovery.preloading import preloadable
from raceproof.project.text.files import Edit, Files
from raceproof.project.tree import nearest_headers

PROBE = "raceproof: is this header needed?"

_HEADER = re.compile(r'"([^"]+)"|<([^>]+)>')
_CXX20_HEADERS = ("bit", "compare", "concepts", "format", "numbers", "ranges", "source_location", "span")
# Editors format `<<<` as `<< <`, which nvcc accepts.
_SPACED_LAUNCH = re.compile(r"(?<!operator)(?<!operator )(<< +<|< +< +<)[^;{}#]{1,400}?(> *> *>)(?=\s*\()")


class Missing(NamedTuple):
    header: str
    file: str
    line: int
    library: Library | None = None
    candidates: tuple[str, ...] = ()  # different files of that name in the tree

    @property
    def has_stand_in(self) -> bool:
        return bool(self.library and self.library.stand_in)


class Includes:
    def __init__(self, files: Files, options: CompileOptions, root: Path | None, with_torch: bool = False) -> None:
        self.files = files
        self.options = options
        self.missing: list[Missing] = []
        self.found: dict[str, str] = {}  # headers from the tree or an installation, with the folder of each
        self.implied: list[str] = []  # standard headers that only a missing one can have included
        self.included: dict[tuple[str, int], str] = {}  # the user's file that each file and line includes
        self.names_cuda_h = False  # if not, CUDA_VERSION is defined only if a missing header includes cuda.h
        self._root = root
        self._with_torch = with_torch
        self._scanned: set[str] = set()
        self._library_headers: set[str] = set()  # those that are surely included
        for name in options.forced_includes:
            if (path := self._locate(name, "./", quoted=True)) and not is_library_file(path, options):
                self.scan(path)
        self.scan(files.path)

    def preloadable(self) -> tuple[str, ...]:
        macros = (
            *self.files.macros,
            *(each for each in self.options.defines if not is_precompiled(each, self.options)),
        )
        return () if self.options.gpuverify else preloadable(self._library_headers, macros)

    def scan(self, file: str) -> None:
        """Follows the includes of a file that is surely compiled."""
        pending = [(file, True)]
        while pending:
            file, is_certain = pending.pop()
            if os.path.abspath(file) not in self._scanned:
                self._scanned.add(os.path.abspath(file))
                pending += reversed(self._scan_one(file, is_certain))

    def supply(self, file: str, line: int, header: str | None = None) -> bool:
        """Finds or leaves out a header that clang asked for. Says whether anything is now included in its place."""
        outline = self.files.original(file)
        directive = _directive_at(self.files, file, line, original=True)
        spelled = _HEADER.match(directive.rest) if directive else None
        header = header or (spelled and (spelled[1] or spelled[2])) or (directive.rest if directive else "")
        text, path = self._substitute(file, outline.line(directive.start) if directive else line, header, True)
        self._rewrite(file, line, text)
        if path:
            self.scan(path)
        return bool(text)

    def learn_from(self, earlier: "Includes") -> None:
        """Spares clang the round in which it would ask for the same libraries as for another architecture."""
        for each in earlier.missing:
            if each.has_stand_in and os.path.abspath(each.file) in self._scanned:
                directive = _directive_at(self.files, each.file, each.line, original=False)
                if directive and directive.rest.startswith(PROBE):
                    self.supply(each.file, each.line)

    def leave_out(self, file: str, line: int) -> None:
        """Gives up on a library's header that does not compile."""
        directive = _directive_at(self.files, file, line, original=True)
        header = directive.rest.strip('<>"') if directive else ""
        self.found.pop(header, None)
        current = _directive_at(self.files, file, line, original=False)
        has_failed = any(each[1:3] == (file, line) for each in self.missing) or current is None
        self._rewrite(file, line, self._stand_in(Missing(header, file, line, library_of(header))) * (not has_failed))

    def imply(self, names: Iterable[str]) -> bool:
        """Includes the standard header of each undeclared name, as a missing header did. Says whether any is new."""
        headers = [each for each in dict.fromkeys(map(standard_header, names)) if each and each not in self.implied]
        paths = (self._locate(header, "", quoted=False) or header for header in headers)
        self.options = replace(self.options, forced_includes=(*self.options.forced_includes, *paths))
        self.implied += headers
        self._library_headers.update(headers)
        return bool(headers)

    def use_stand_ins(self) -> None:
        self._add_library_folders(str(STAND_INS))

    def _rewrite(self, file: str, line: int, text: str) -> None:
        if directive := _directive_at(self.files, file, line, original=False):
            self.files.edit(file, [Edit(directive.start, directive.end, text, keeps_directives=False)])

    def _scan_one(self, file: str, is_certain: bool) -> list[tuple[str, bool]]:
        outline = self.files.current(file)
        edits, headers = [], []
        for launch in _SPACED_LAUNCH.finditer(outline.text) if re.search(r"<< +<|< < <", outline.text) else ():
            edits += [Edit(*launch.span(1), "<<<"), Edit(*launch.span(2), ">>>")]
        for directive in outline.directives.all:
            if directive.keyword != "include" or not (spelled := _HEADER.match(directive.rest)):
                continue
            header = os.fsdecode((spelled[1] or spelled[2]).encode("latin-1"))
            line = outline.line(directive.start)
            self.names_cuda_h |= header == "cuda.h" or library_of(header) is TORCH
            is_needed = is_certain and not outline.directives.around(directive.start)
            if is_needed and spelled[2] in _CXX20_HEADERS and self.options.std == CompileOptions.std:
                self.options = replace(self.options, std="c++20")
            path = self._locate(header, file, quoted=bool(spelled[1]))
            if path is None:
                text, path = self._substitute(file, line, header, is_needed)
                edits.append(Edit(directive.start, directive.end, text, keeps_directives=False))
            if path and not is_library_file(path, self.options):
                self.included[os.path.abspath(file), line] = path
                headers.append((path, is_needed))
            elif path and is_needed and path.startswith(system_folders()):
                self._library_headers.add(header)
        if edits:
            self.files.edit(file, edits)
        return headers

    def _locate(self, header: str, includer: str, quoted: bool) -> str | None:
        beside = [os.path.dirname(includer)] if quoted else []
        after = (*self.options.library_dirs, str(OWN_HEADERS / "fallback"))
        paths = (
            os.path.join(folder, header) for folder in (*beside, *self.options.include_dirs, *system_folders(), *after)
        )
        return next(filter(self.files.exists, paths), None)

    def _substitute(self, file: str, line: int, header: str, is_needed: bool) -> tuple[str, str | None]:
        """The line to compile in place of an include that is not found, and the user's file that it includes."""
        library = library_of(header)
        candidates = nearest_headers(self._root, header, file) if library is not TORCH or "pybind" not in header else []
        if candidates and len({self.files.original(path).text for path in candidates}) == 1:
            # Naming the one file, unlike adding its folder, cannot hide a standard header.
            path = _spelled_like(file, candidates[0])
            self.found[header] = os.path.dirname(path)
            self.files.spellings[os.path.abspath(path)] = path
            return f'#include "{os.fsencode(_way_to(candidates[0], file)).decode("latin-1")}"', path
        if folders := self._installed(header, library):
            self._add_library_folders(*folders)
            self.found[header] = folders[0]
            return f"#include <{header}>", None
        if not is_needed:
            return f"#error {PROBE}", None
        spelled = tuple(_spelled_like(file, path) for path in candidates)
        return self._stand_in(Missing(header, file, line, library, spelled)), None

    def _installed(self, header: str, library: Library | None) -> tuple[str, ...]:
        if library is TORCH:
            folders = installed_torch(self._root) if self._with_torch else ()
            return folders if any(is_file(os.path.join(folder, header)) for folder in folders) else ()
        folder = installed_cuda_folder(header, self._root)
        return (folder,) if folder else ()

    def _stand_in(self, missing: Missing) -> str:
        self.missing.append(missing)
        if not (missing.library and missing.library.stand_in):
            return ""
        self.use_stand_ins()
        self._library_headers.add(missing.library.stand_in)
        if missing.library is TORCH and self.options.std[-2:] in ("11", "14"):
            self.options = replace(self.options, std="c++17")
        return f"#include <{FURTHER_STAND_INS.get(missing.header, missing.library.stand_in)}>"

    def _add_library_folders(self, *folders: str) -> None:
        self.options = replace(self.options, library_dirs=tuple(dict.fromkeys(self.options.library_dirs + folders)))


def _directive_at(files: Files, file: str, line: int, original: bool) -> Directive | None:
    outline = files.original(file) if original else files.current(file)
    spanning = (each for each in outline.directives.all if outline.line(each.start) <= line <= outline.line(each.end))
    return next(spanning, None)


def _spelled_like(model: str, path: str) -> str:
    return path if os.path.isabs(model) else os.path.relpath(path)


def _way_to(path: str, includer: str) -> str:
    """A relative way keeps the names in reports short; a link among the folders may lead it astray."""
    folder = os.path.dirname(os.path.abspath(includer))
    relative = os.path.relpath(path, folder)
    return relative if os.path.realpath(os.path.join(folder, relative)) == os.path.realpath(path) else path
