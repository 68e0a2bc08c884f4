"""Decides which files of a folder are compiled on their own, and which other files may call into each.

A header or `.cu` file that another always includes is checked there, where it has its context. This looks at every file
of a project, so it uses quick patterns and not the tokenizer; the files that it points to are then read properly.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache

from raceproof.frontend.cuda.sources import contents_if_readable
from raceproof.frontend.cuda.tokens import read_directives
from raceproof.project.tree import closest, walk

MAX_MENTIONS = 200

_OTHER_SUFFIXES = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".tpp", ".c", ".cc", ".cpp", ".cxx")
_PROTOTYPE = re.compile(rb"__global__[^;{}#]*?(\w+)\s*\([^;{}]*\)\s*;")
_DEFINITION = re.compile(rb"\b(\w+)\s*\((?:[^;{}()]|\([^;{}()]*\))*\)\s*(?:const\s*)?\{")
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_ONLY_WORDS = bytes(code if re.match(rb"\w", bytes([code])) else ord(" ") for code in range(256))
_LAUNCHED = re.compile(rb"(\w+)\s*(?:<[^;{}]{0,200}?>\s*)?<< ?<|cudaLaunch\w*Kernel\w*\s*\(([^;]{0,200})")


class Folder:
    def __init__(self, path: str, is_excluded: Callable[[str], bool]) -> None:
        names = (os.path.normpath(name) for name in walk(path) if name.endswith((".cu", ".py", *_OTHER_SUFFIXES)))
        self._files = [name for name in names if not is_excluded(name)]
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for file in self._files:
            self._by_name[os.path.basename(file)].append(file)
        self._contents = cache(contents_if_readable)
        self._includes = cache(self._read_includes)

    def sources(self, is_built: Callable[[str], bool]) -> list[str]:
        """The files to compile. `is_built` tells those that the build compiles, even if another includes them."""
        candidates = [file for file in self._files if file.endswith(".cu") or b"__global__" in self._contents(file)]
        candidates = list({os.path.realpath(file): file for file in reversed(candidates)}.values())[::-1]
        included = {header for file in candidates for header in self._closure(file) if header != file}
        chosen = {file for file in candidates if file not in included or is_built(file)}
        covered = {header for file in chosen for header in self._closure(file)}
        return [file for file in candidates if file in chosen or file not in covered]

    def launched_elsewhere(self, sources: list[str]) -> dict[str, tuple[str, ...]]:
        """For each source, its kernels that another launches through a mere declaration."""
        launchers = defaultdict(set)
        for file in sources:
            texts = [self._contents(each) for each in self._closure(file)]
            declared = {name for text in texts if b"__global__" in text for name in _PROTOTYPE.findall(text)}
            for name in (name for name in declared if not _defines(texts, name)):
                launches = (each for text in texts if name in text for each in _LAUNCHED.findall(text))
                if any(name == launched or name in arguments for launched, arguments in launches):
                    launchers[name].add(file)
        return {
            file: tuple(sorted(name.decode() for name in launchers if _defines([self._contents(file)], name)))
            for file in sources
        }

    def mentions(self, sources: list[str]) -> dict[str, dict[str, tuple[str, ...]]]:
        """For each source, and each function that it defines, the other files that may call that function."""
        defined = cache(lambda file: _defined_functions(self._contents(file)))
        closure = cache(lambda file: set(self._closure(file)))
        own = {file: defined(file) for file in sources if not file.endswith(".py")}
        wanted = set[bytes]().union(*own.values())
        holders = defaultdict(list)
        for file in self._files if wanted else ():
            for name in wanted.intersection(self._contents(file).translate(_ONLY_WORDS).split()):
                holders[name].append(file)
        found: dict[str, dict[str, tuple[str, ...]]] = {file: {} for file in sources}
        for name in sorted(name for name in wanted if 1 < len(holders[name]) <= MAX_MENTIONS):
            definers = [file for file in holders[name] if name in defined(file)]
            for file in holders[name]:
                nearest = [] if file in definers else closest(definers, file)
                for source in (each for each in definers if each in own and each not in closure(file)):
                    # A header that both include offers the function, also to a file with a method of that name.
                    shared = closure(source).intersection(closure(file), holders[name])
                    if source in nearest or (shared and file not in shared):
                        found[source][name.decode()] = (*found[source].get(name.decode(), ()), file)
        return found

    def _closure(self, file: str) -> list[str]:
        found = [file]
        for each in found:
            found += [header for header in self._includes(each) if header not in found]
        return found

    def _read_includes(self, file: str) -> list[str]:
        """The folder's files that this one surely includes: under no `#if`, by a name that only one file has."""
        directives = read_directives("" if file.endswith(".py") else self._contents(file).decode("latin-1"))
        found = []
        for directive in directives.all:
            if directive.keyword == "include" and not directives.around(directive.start):
                header = directive.rest[1:-1]
                named = self._by_name.get(os.path.basename(header), [])
                beside = os.path.normpath(os.path.join(os.path.dirname(file), header))
                is_beside = beside in named and directive.rest[0] == '"'
                meant = [beside] if is_beside else [each for each in named if f"/{each}".endswith(f"/{header}")]
                found += meant if len(meant) == 1 else []
        return list(dict.fromkeys(found))


def _defined_functions(text: bytes) -> set[bytes]:
    return set(_DEFINITION.findall(_COMMENT.sub(b"", text))) - {b"if", b"for", b"while", b"switch", b"catch", b"main"}


def _defines(texts: list[bytes], name: bytes) -> bool:
    definition = re.compile(rb"__global__[^;{}#]*?\b%s\s*\([^;{}]*\)[^;{}]*\{" % name)
    return any(name in text and definition.search(text) for text in texts)
