"""Decides which files of a folder are compiled on their own, and which other files may call into each.

A header or `.cu` file that another always includes is checked there, where it has its context. This looks at every file
of a project, so it uses quick patterns and not the tokenizer; the files that it points to are then read properly.
"""

import contextlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import NamedTuple

from raceproof.frontend.cuda.sources import MAX_SOURCE_BYTES
from raceproof.frontend.cuda.tokens import read_directives
from raceproof.project.languages import SIGNS_OF_A_KERNEL, languages_in, uses_gluon
from raceproof.project.listing import PYTHON_SUFFIXES, suffix_of
from raceproof.project.text.patterns import (
    declares_another,
    defined_functions,
    functions_leading_to,
    may_supply,
    without_comments,
    words_of,
)
from raceproof.project.tree import closest

MAX_MENTIONS = 200
MAX_FILES_BETWEEN = 3  # a call and the source that it leads to
MAX_RELAYING_FILES = 12  # at each of those steps

_FEW_NAMES = 12
_INCLUDE = re.compile(rb'include[ \t]*["<]([^">\r\n]+)')
MAIN = re.compile(rb"int\s+main\s*\(")
_KERNEL_DEFINITION = re.compile(rb"__global__[^;{}#]*?\b(\w+)\s*\((?:[^;{}()]|\([^;{}()]*\))*\)[^;{}()]*\{")
_PROTOTYPE = re.compile(rb"__global__[^;{}#]*?(\w+)\s*\([^;{}]*\)\s*;")
_OPENS_OR_CLOSES = re.compile(rb"#[ \t]*(if|endif)")


class OtherFiles(NamedTuple):
    """What the rest of a project does with the functions of one source."""

    launched: list[str]  # its kernels that another launches through a mere declaration
    mentions: dict[str, tuple[str, ...]]  # for each function, and each that passes a call on to one, its callers


class Folder:
    def __init__(self, files: Iterable[str], is_built: Callable[[str], bool]) -> None:
        """`is_built` tells the files that the build compiles, even if another includes them."""
        self._files = list(files)
        self._is_built = is_built
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for file in self._files:
            self._by_name[os.path.basename(file)].append(file)
        self._nearest: dict[tuple[bytes, str], set[str]] = {}  # the files that define a name, seen from another
        self._contents = cache(_glance)
        self._includes = cache(self._read_includes)
        self._may_launch = cache(self._launches_by_declaration)
        self._closure = cache(lambda file: set(self.closure(file)))
        self._leading = cache(lambda file, names: functions_leading_to(self._contents(file), names))
        self._defined = cache(lambda file: defined_functions(self._contents(file)))

    def sources(self, files: Iterable[str]) -> list[str]:
        """Those of these files that are to be compiled."""
        candidates = [file for file in files if self._may_have_kernels(file)]
        candidates = list({os.path.realpath(file): file for file in reversed(candidates)}.values())[::-1]
        included = {header for file in candidates for header in self.closure(file) if header != file}
        chosen = {file for file in candidates if file not in included or self._is_built(file)}
        covered = {header for file in chosen for header in self.closure(file)}
        return [file for file in candidates if file in chosen or file not in covered]

    def _may_have_kernels(self, file: str) -> bool:
        if suffix_of(file) in (".cu", ".ipynb", ".ptx"):
            return True
        text = self._contents(file)
        if suffix_of(file) == ".py":
            return b"__global__" in text or bool(languages_in(text)) or uses_gluon(text)
        return any(sign.encode() in text for sign in SIGNS_OF_A_KERNEL)

    def checked_through(self, file: str) -> list[str]:
        """The sources in which a check of the whole project would meet this file's kernels and their launches."""
        if suffix_of(file) in PYTHON_SUFFIXES or b"__global__" not in self._contents(file) or self._is_program(file):
            return [file]
        includers = self._includers(file)
        if len(includers) == 1:
            return [file]
        sources = self.sources(includers)
        own, names = set(self.closure(file)), self._defined(file)
        users = [
            source
            for source in sources
            if any(not names.isdisjoint(self._words(each)) for each in self.closure(source) if each not in own)
        ]
        return list(dict.fromkeys([file] * (file in sources) + users)) or sources[:1]

    def _includers(self, file: str) -> list[str]:
        """The file, and those that may include it, directly or not."""
        found = [file]
        for each in found:
            naming = (other for other in self._including(each) if other not in found)
            found += [other for other in naming if each in self._includes(other, surely=False)]
        return found

    def _including(self, file: str) -> list[str]:
        """The files that have an `#include` of some file with this one's name."""
        return self._by_included_name.get(os.fsencode(os.path.basename(file)), [])

    @cached_property
    def _by_included_name(self) -> dict[bytes, list[str]]:
        found = defaultdict(list)
        for file in self._files:
            for name in {path.rpartition(b"/")[2] for path in _INCLUDE.findall(self._contents(file))}:
                found[name].append(file)
        return found

    def _is_program(self, file: str) -> bool:
        return bool(MAIN.search(self._contents(file)))

    def _is_always_a_program(self, file: str) -> bool:
        main = MAIN.search(self._contents(file))
        before = _OPENS_OR_CLOSES.findall(self._contents(file), 0, main.start()) if main else []
        return bool(main) and before.count(b"if") == before.count(b"endif")

    def _words(self, file: str) -> list[bytes]:
        return words_of(self._contents(file))

    def callers(self, sources: list[str]) -> dict[str, OtherFiles]:
        """For each source, what the other files may do with the functions that it defines."""
        own = {file: self._defined(file) for file in sources if suffix_of(file) not in PYTHON_SUFFIXES}
        holders = self._holders(set[bytes]().union(*own.values()))
        found = {file: OtherFiles([], {}) for file in sources}
        for file, names in own.items():
            kernels = names.intersection(_KERNEL_DEFINITION.findall(self._contents(file)))
            for name in sorted(name for name in names if len(holders[name]) > 1):
                others = (each for each in holders[name] if each != file and self._may_call(each, file))
                if name in kernels and any(self._may_launch(each, name) for each in others):
                    found[file].launched.append(name.decode())
                if users := self._users(name, file, holders[name]):
                    found[file].mentions[name.decode()] = users
        self._add_further_callers({file: found[file].mentions for file in own})
        return found

    def _add_further_callers(self, mentions: dict[str, dict[str, tuple[str, ...]]]) -> None:
        """Adds the functions by which other files pass a call on to each source, with the files that may call those."""
        latest = mentions
        for _ in range(MAX_FILES_BETWEEN):
            relays = {source: self._relays(own) for source, own in latest.items()}
            holders = self._holders({name for own in relays.values() for name, _ in own})
            latest = {source: {} for source in relays}
            for source, own in relays.items():
                for name, file in sorted(each for each in own if each[0] not in self._defined(source)):
                    known = mentions[source].get(name.decode(), ())
                    users = (each for each in self._users(name, file, holders[name]) if each not in known)
                    if fresh := tuple(each for each in users if suffix_of(each) not in PYTHON_SUFFIXES):
                        latest[source][name.decode()] = mentions[source][name.decode()] = known + fresh

    def _relays(self, mentions: dict[str, tuple[str, ...]]) -> set[tuple[bytes, str]]:
        """The functions of these files that may lead to one of these names, each with its file."""
        files = dict.fromkeys(each for users in mentions.values() for each in users)
        found: set[tuple[bytes, str]] = set()
        for file in [each for each in files if suffix_of(each) not in PYTHON_SUFFIXES][:MAX_RELAYING_FILES]:
            names = frozenset(name.encode() for name, users in mentions.items() if file in users)
            found.update((each, file) for each in self._leading(file, names))
        return found

    def _holders(self, names: set[bytes]) -> dict[bytes, list[str]]:
        """The files that have each of these words."""
        holders = defaultdict(list)
        for file in self._files if names else ():
            # Looking for a few names is much quicker than splitting a file into words.
            if len(names) > _FEW_NAMES or any(name in self._contents(file) for name in names):
                for name in names.intersection(self._words(file)):
                    holders[name].append(file)
        return holders

    def _users(self, name: bytes, source: str, holders: list[str]) -> tuple[str, ...]:
        others = (each for each in holders if len(holders) <= MAX_MENTIONS and each != source)
        return tuple(
            each for each in others if self._may_call(each, source) and self._may_mean(each, name, source, holders)
        )

    def _may_call(self, caller: str, source: str) -> bool:
        """A program is linked neither with another, nor into Python."""
        is_apart = suffix_of(caller) in PYTHON_SUFFIXES or self._is_always_a_program(caller)
        return not (is_apart and self._is_always_a_program(source))

    def _may_mean(self, file: str, name: bytes, source: str, holders: list[str]) -> bool:
        """Whether a name in a file may stand for the source's function."""
        if self._including(source) and source in self._closure(file):
            return False
        # A header that both include offers the function, also to a file with a method of that name.
        offering = self._closure(source).intersection(holders) - {source}
        shared = offering and offering & self._closure(file)
        if shared and file not in shared:
            return True
        if name in self._defined(file) and not declares_another(self._contents(file), name):
            return False
        if (name, file) not in self._nearest:
            definers = [each for each in holders if each != file and name in self._defined(each)]
            offered = [
                each
                for each in definers
                if definers[1:] and may_supply(self._contents(each), self._contents(file), name)
            ]
            self._nearest[name, file] = {*closest(definers, file), *closest(offered or definers, file)}
        return source in self._nearest[name, file]

    def _launches_by_declaration(self, file: str, name: bytes) -> bool:
        """Any use may be a launch, through a macro or a pointer."""
        text = without_comments(self._contents(file))
        uses = len(re.findall(rb"(?<![\w\"/.>])%s\b(?!\.)" % name, text)) - _PROTOTYPE.findall(text).count(name)
        if uses <= 0 or name in _KERNEL_DEFINITION.findall(text):
            return False
        for source in self.sources(self._includers(file)) or [file]:
            texts = [text for text in map(self._contents, self.closure(source)) if name in text]
            is_declared = any(name in _PROTOTYPE.findall(text) for text in texts)
            if is_declared and not any(name in _KERNEL_DEFINITION.findall(text) for text in texts):
                return True
        return False

    def closure(self, file: str) -> list[str]:
        """The file, and those that it surely includes."""
        found = [file]
        for each in found:
            found += [header for header in self._includes(each) if header not in found]
        return found

    def _read_includes(self, file: str, surely: bool = True) -> list[str]:
        """The folder's files that this one includes by a name that only one file has. `surely`: under no `#if`."""
        if suffix_of(file) in PYTHON_SUFFIXES or b"include" not in self._contents(file):
            return []
        directives = read_directives(self._contents(file).decode("latin-1"))
        found = []
        for directive in directives.all:
            if directive.keyword == "include" and not (surely and directives.around(directive.start)):
                header = directive.rest[1:-1]
                named = self._by_name.get(os.path.basename(header), [])
                beside = os.path.abspath(os.path.join(os.path.dirname(file), header))
                meant = [each for each in named if os.path.abspath(each) == beside and directive.rest[0] == '"']
                meant = meant or [each for each in named if os.path.abspath(each).endswith(f"/{header}")]
                found += meant if len(meant) == 1 else []
        return list(dict.fromkeys(found))


def _glance(file: str) -> bytes:
    """Empty for a file that cannot be read, whose fault is reported when its own turn comes."""
    with contextlib.suppress(OSError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_SOURCE_BYTES:
            with open(file, "rb", buffering=0) as stream:
                return stream.read()
    return b""
