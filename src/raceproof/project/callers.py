"""The other files of a project that call a unit's wrappers, or launch its kernels."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from raceproof.core.errors import InputError
from raceproof.frontend import Source
from raceproof.frontend.cuda.sources import contents_if_readable
from raceproof.host.arguments import ArgumentPair
from raceproof.project.folders import MAIN
from raceproof.project.python_aliases import PythonAliases
from raceproof.project.python_values import LiteralEvaluator
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.text.outline import Declaration, Outline
from raceproof.project.text.patterns import defined_functions, functions_leading_to
from raceproof.project.tree import files_in
from raceproof.project.unread_arguments import CallTexts, is_from_library

MAX_CALLERS = 4
MAX_CALLER_BYTES = 200_000

_COMPILED_SUFFIXES = (".cu", ".cc", ".cpp", ".cxx")
_LAUNCHES = re.compile(r"\bcuLaunch\w*Kernel\b")
_LOOKS_UP = re.compile(r"\bcu(ModuleGetFunction|LibraryGetKernel)\b")
_TORCH = re.compile(r"\bTensor\b")
_BINDING = re.compile(r'\.(?:def|impl)\(\s*"(\w+)[^"]*"\s*,[^;]*?(\w+)\s*[,)]')
_LIMITS_A_SIZE = re.compile(r'(CHECK|ASSERT|assert|\bif)\w* ?\([^;"]*?(%|\w ?& ?\d|[<>=!,]=? ?(\d\d|[A-Z_]{3,}\b))')
# The sizes that these use say little of what a library's users pass.
_ONLY_TRIES = re.compile(r"test|bench|example|demo", re.IGNORECASE)


class Caller(NamedTuple):
    compilation: Compilation
    text: str  # the LLVM of its host side


class Callers:
    def __init__(self, unit: Compilation, mentions: Mapping[str, Sequence[str]]) -> None:
        self.read: dict[str, Caller | None] = {}
        self.searched: list[str] = []  # for calls into those
        self._unit = unit
        self._mentions = mentions
        self._outline = cache(lambda file: Outline(contents_if_readable(file).decode("latin-1")))
        self._aliases = cache(_aliases_in)
        self._texts = cache(lambda files: CallTexts(map(self._outline, files), set))

    def users(self, name: str) -> list[str]:
        """The files that do more with a function's name than declare it."""
        return [file for file in self._mentions.get(name, ()) if _uses(self._outline(file), name, file)]

    def is_used_by_programs(self, name: str) -> bool:
        """Whether each use has a `main` beside it. A library's own calls say nothing of what its users pass."""
        return all(map(_holds_a_program, {os.path.dirname(os.path.abspath(file)) for file in self.users(name)}))

    def has_user_with_main(self, name: str) -> bool:
        """Whether a file with a `main` of its own uses a function."""
        return any(MAIN.search(contents_if_readable(file)) for file in self.users(name))

    def may_limit_arguments(self, name: str) -> bool:
        """Whether a program calls a function, or a caller first checks a size, as in `TORCH_CHECK(n % 32 == 0)`."""
        files = (file for file in self.users(name) if not (file.endswith(".py") or self._only_tries(file)))
        return any(
            MAIN.search(contents_if_readable(file)) or _LIMITS_A_SIZE.search(_with_macros(outline, each.body))
            for file in files
            for outline in [self._outline(file)]
            for each in outline.declarations
            if each.kind == "function" and each.body and name in outline.words_in(each.body)
        )

    def _only_tries(self, file: str) -> bool:
        return bool(_ONLY_TRIES.search(os.path.relpath(file, os.path.dirname(self._unit.files.main))))

    def follow(self, name: str, symbols: Sequence[str]) -> bool:
        """Compiles the files that use a function. Says whether there are some, and each has a call of it."""
        files = self.users(name)
        if not files or len({*files, *self.read}) > MAX_CALLERS or not all(map(self._can_be_followed, files)):
            return False
        callers = (self._compiled(file) for file in files)
        return all(each and any(f"@{symbol}(" in each.text for symbol in symbols) for each in callers)

    def follow_lookups(self, kernel: str) -> bool:
        """Compiles the files that ask the driver for a kernel by its name. Says whether none is left out."""
        is_complete = True
        for file in self._mentions.get(kernel, ()):
            text = self._outline(file).text
            launches = _LAUNCHES.search(text)
            if f'"{kernel}"' in text and (launches or _LOOKS_UP.search(text)):
                can_be_read = launches and len({file, *self.read}) <= MAX_CALLERS and self._can_be_followed(file)
                is_complete &= bool(can_be_read and self._compiled(file))
        return is_complete

    def called_from_further_files(self) -> set[str]:
        """The functions of the compiled files that another may call through a declaration of its own."""
        outlines = (self._outline(file) for file, caller in self.read.items() if caller)
        offered = {outline.name(each) for outline in outlines for each in _offered_functions(outline)}
        return set(filter(self.users, offered))

    def sought(self) -> set[str]:
        """The functions of the unit and of the compiled files whose callers the project was searched for."""
        found = defined_functions(contents_if_readable(self._unit.files.main))
        for file in (file for file, caller in self.read.items() if caller):
            names = (name.encode() for name, users in self._mentions.items() if file in users)
            found |= functions_leading_to(contents_if_readable(file), names)
        return {"main", *(each.decode() for each in found)}

    def _compilations(self) -> list[Compilation]:
        return [self._unit, *(each.compilation for each in self.read.values() if each)]

    def compiled_outlines(self) -> list[Outline]:
        return [outline for each in self._compilations() for _, outline in each.files.originals()]

    def compiled_texts(self) -> CallTexts:
        files = [each.files for each in self._compilations()]
        return CallTexts(
            self.compiled_outlines(), lambda words: {word for own in files for word in own.expanded(words)}
        )

    def passing_one_buffer(self, name: str) -> set[ArgumentPair]:
        """The arguments in which a file that was not compiled plainly passes a function one buffer twice."""
        unread = [file for file in self.users(name) if not (self.read.get(file) or file.endswith(".py"))]
        if unread and MAIN.search(contents_if_readable(self._unit.files.main)):
            unread = [file for file in unread if not MAIN.search(contents_if_readable(file))]  # another program
        unread = self._with_their_callers(name, unread)
        texts = self._texts(tuple(unread))
        outlines = (self._unit.files.original(self._unit.files.path), *map(self._outline, unread))
        bindings = [found for each in outlines if self._scripts for found in _BINDING.findall(each.text)]
        from_python = {
            caller
            for caller in texts.callers(name)
            if any(map(self._python_repeats, {caller, *(bound for bound, own in bindings if own == caller)}))
        }
        return texts.sharing(name, counts_unclear=False, given_any=from_python)

    def _with_their_callers(self, name: str, files: list[str]) -> list[str]:
        """With those that call a function by way of these files."""
        found, names = list(files), {name}
        for file in found:
            outline = self._outline(file)
            offered = {
                outline.name(each)
                for each in _offered_functions(outline)
                if each.parameters and not names.isdisjoint(outline.words_in(each.body or range(0)))
            }
            names |= offered
            users = (user for each in sorted(offered) if not self._only_tries(file) for user in self.users(each))
            for user in users:
                self.searched.append(user)
                is_new = user not in (*found, *self.read, self._unit.files.main) and not user.endswith(".py")
                has_room = len(found) < len(files) + MAX_CALLERS
                if is_new and has_room and len(self._outline(user).text) <= MAX_CALLER_BYTES:
                    found.append(user)
        return found

    def _python_repeats(self, name: str) -> bool:
        scripts = (self._aliases(file) for file, text in self._scripts.items() if name in text)
        return any(aliases and aliases.given_one_array(name) for aliases in scripts)

    @cached_property
    def _scripts(self) -> dict[str, str]:
        """For a torch extension, the texts of the Python files that are beside it or name one of its functions."""
        if not any(_TORCH.search(outline.text) for _, outline in self._unit.files.originals()):
            return {}
        mentioning = (file for files in self._mentions.values() for file in files if file.endswith(".py"))
        files = sorted({*files_in(os.path.dirname(self._unit.files.main), (".py",)), *mentioning})
        self.searched += files
        return {file: contents_if_readable(file).decode("latin-1") for file in files}

    def _can_be_followed(self, file: str) -> bool:
        is_small = 0 < len(self._outline(file).text) <= MAX_CALLER_BYTES
        return file.endswith(_COMPILED_SUFFIXES) and is_small and not self._only_tries(file)

    def _compiled(self, file: str) -> Caller | None:
        if file not in self.read:
            try:
                compilation = self._unit.of_another(Source(file))
                module = compilation.compile(host=True)
                compilation.keep_files_of(module)
                self.read[file] = Caller(compilation, module.text)
            except InputError:
                self.read[file] = None
        return self.read[file]


def _with_macros(outline: Outline, span: range) -> str:
    """Some code, and the bodies of the file's macros that it names."""
    named = outline.words_in(span)
    macros = (each.rest for each in outline.directives.all if each.keyword == "define" and each.macro in named)
    return ";".join([outline.spell(span), *macros])


def _aliases_in(file: str) -> PythonAliases | None:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
        return PythonAliases(LiteralEvaluator(contents_if_readable(file)))
    return None


def _offered_functions(outline: Outline) -> list[Declaration]:
    """Those that another file can call through a declaration of its own."""
    return [
        each
        for each in outline.declarations
        if each.kind == "function" and not each.is_template and outline.name(each) != "main"
        if "static" not in outline.words_in(each.signature)
    ]


def _holds_a_program(folder: str) -> bool:
    files = (file for file in files_in(folder, _COMPILED_SUFFIXES) if not _ONLY_TRIES.search(os.path.basename(file)))
    return any(MAIN.search(contents_if_readable(file)) for file in files)


def _uses(outline: Outline, name: str, file: str) -> bool:
    if file.endswith(".py") or any(name in each.rest for each in outline.directives.all if each.keyword == "define"):
        return True
    declared = {each.name_at for each in outline.declarations}
    places = (index for index, token in enumerate(outline.tokens) if token.text == name)
    return any(index not in declared and not is_from_library(outline, index) for index in places)
