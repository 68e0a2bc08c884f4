"""Compiles one side of a CUDA file to LLVM text.

No LLVM pass runs, because each may assume that the program has no races, and delete the very accesses that do race.
Clang may run several times: where it refuses what nvcc accepts, `supplements` adds a declaration or a flag, or
`dialect` rewrites the code. Edits reach clang through a virtual file system, never through the user's files.
"""

import json
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from os.path import abspath
from pathlib import Path

from raceproof.core.errors import InputError
from raceproof.core.observations import is_file
from raceproof.frontend.cuda import supplements
from raceproof.frontend.cuda.clang import run_clang
from raceproof.frontend.cuda.diagnostics import read_diagnostics
from raceproof.frontend.cuda.dialect import rewritten_files
from raceproof.frontend.cuda.inputs import note_inputs
from raceproof.frontend.cuda.nvcc_view import is_in_nvidia_library, with_aliases, without_aliases
from raceproof.frontend.cuda.options import CompileOptions, Source
from raceproof.frontend.cuda.precompiled import precompiled_prelude
from raceproof.frontend.cuda.runaway import find_runaway
from raceproof.frontend.cuda.sources import MAX_SOURCE_BYTES, contents_if_readable, read_source
from raceproof.frontend.cuda.toolchain import (
    conventions,
    is_library_file,
    is_own_file,
    language_arguments,
    prelude,
    system_folders,
    user_arguments,
)
from raceproof.frontend.llvm.conventions import INSTANCE_PREFIX
from raceproof.frontend.llvm.module import Module

MAX_ATTEMPTS = 8
INSTANCE_FILE = "<instance>"  # the file that clang's message names when an instance cannot be made

_EMIT = (
    *("-S", "-emit-llvm", "-O0", "-Xclang", "-disable-llvm-passes"),
    "-fno-strict-return",  # a function that lacks its `return` gives any value, as with nvcc, and does not trap
    *("-g", "-fstandalone-debug", "-fdebug-compilation-dir=."),  # this folder leaves file names as they were given
)
_EMIT_HOST = (
    *("-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-fno-strict-return"),
    *("-gline-tables-only", "-fdebug-compilation-dir=.", "-fno-discard-value-names"),
)
# Recovery needs every error, as it stands, with the whole way to it.
_REPORT = ("-ferror-limit=1000", "-fno-spell-checking", "-ftemplate-backtrace-limit=0")


class CompileError(InputError):
    """The message is clang's."""


def compile_source(source: Source, options: CompileOptions, instances: Sequence[str] = ()) -> Module:
    """Compiles the device side of a file, together with template instances such as `reduce<float, 256>`."""
    path = os.fspath(source.path)
    files = _Overlays(source, _instantiations(instances), options)
    supplied = supplements.from_the_start(options)
    start = _prelude_arguments(options)
    with tempfile.TemporaryDirectory(prefix="raceproof-") as folder:
        output, rule = Path(folder, "out.ll"), Path(folder, "out.d")
        rest = [*user_arguments(options), *_input_arguments(path, Path(folder))]
        emit = [*(_EMIT_HOST if options.host else _EMIT), *_REPORT, "-o", str(output)]
        emit += ["-Xclang", "-dependency-file", "-Xclang", str(rule), "-Xclang", "-MT", "-Xclang", "out"]
        emit += ["-Xclang", "-sys-header-deps"]
        for _ in range(MAX_ATTEMPTS):
            arguments = [*start, *supplied, *files.arguments(Path(folder)), *rest]
            outcome = run_clang([*arguments, *emit], _import_reader, partial(_runaway, arguments, options))
            errors = read_diagnostics(outcome.message)
            inputs = [name for name in _prerequisites(rule) if not name.startswith(folder)]
            note_inputs({path, *inputs, *(at.file for each in errors for at in (each.place, *each.includers))}, options)
            read = [name for name in inputs if not name.startswith(system_folders())]
            if files.give_aliases(read):
                continue
            if outcome.succeeded:
                dependencies = dict.fromkeys([path, *(name for name in read if abspath(name) != abspath(path))])
                llvm = output.read_text("latin-1")
                is_linked = "-fgpu-rdc" in supplied or any("__CUDACC_RDC__" in each for each in options.defines)
                read_as = conventions(options)._replace(is_linked=is_linked)
                return Module(llvm, path, read_as, tuple(instances), tuple(dependencies))
            missed = [each for each in supplements.asked_for_by(outcome.message, options) if each not in supplied]
            rewritten = rewritten_files(errors, files.contents)
            if not missed and not rewritten:
                break
            supplied += dict.fromkeys(missed)
            files.texts.update((abspath(name), text) for name, text in rewritten.items())
    message = re.sub(r"\n\d+ errors? generated.*", "", without_aliases(outcome.message))
    raise CompileError(message or f"{path} goes on including other headers as their tests of the compiler are answered")


class _Overlays:
    """The files that clang is shown in place of those on disk."""

    def __init__(self, source: Source, appended: bytes, options: CompileOptions) -> None:
        path = os.fspath(source.path)
        text = read_source(path) if source.text is None else source.text
        if len(text) > MAX_SOURCE_BYTES:
            raise CompileError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MB")
        self.texts = {abspath(name): contents for name, contents in source.overlays.items()}  # by absolute path
        if appended or source.text is not None:
            self.texts[abspath(path)] = text + appended
        self._options = options
        self._seen: set[str] = set()
        self.give_aliases([path, *source.likely_headers])

    def contents(self, path: str) -> bytes:
        """Empty for a name that only a `#line` directive gives."""
        if abspath(path) in self.texts:
            return self.texts[abspath(path)]
        return contents_if_readable(path)

    def give_aliases(self, paths: Iterable[str]) -> bool:
        """Has the user's files among these see nvcc's macros. Says whether that changed one."""
        changed = False
        for path in set(map(abspath, paths)) - self._seen:
            self._seen.add(path)
            # What is installed as a package, such as torch, supports clang as NVIDIA's libraries do.
            if "-packages/" in path and is_library_file(path, self._options):
                continue
            text = self.contents(path).decode("latin-1")
            if (aliased := with_aliases(text)) != text and not is_in_nvidia_library(path):
                self.texts[path], changed = aliased.encode("latin-1"), True
        return changed

    def arguments(self, folder: Path) -> list[str]:
        if not self.texts:
            return []
        roots = []
        for number, (name, contents) in enumerate(self.texts.items()):
            (folder / str(number)).write_bytes(contents)
            roots.append({"type": "file", "name": name, "external-contents": str(folder / str(number))})
        description = json.dumps({"version": 0, "use-external-names": False, "roots": roots}, ensure_ascii=False)
        (folder / "overlay.json").write_bytes(os.fsencode(description))
        return ["-vfsoverlay", str(folder / "overlay.json")]


def _runaway(arguments: list[str], options: CompileOptions, seconds_used: float) -> str | None:
    """A compilation that is merely long takes at most half as long again."""
    return find_runaway(arguments, seconds_used / 2, lambda file: is_own_file(file, options))


def _import_reader() -> None:
    """This takes about as long as clang does on a small file."""
    import_module("raceproof.frontend.llvm.reader")


def _input_arguments(path: str, folder: Path) -> list[str]:
    if is_file(path):
        return [os.path.join(".", path) if path.startswith(("-", "@")) else path]
    # Clang's driver looks for its input on disk, past the overlay.
    (folder / "empty.cu").touch()
    return [f"-include{abspath(path)}", str(folder / "empty.cu")]


def _prelude_arguments(options: CompileOptions) -> list[str]:
    precompiled = precompiled_prelude(options)
    if precompiled is None:
        return [*language_arguments(options), f"-include{prelude(options)}"]
    return [*language_arguments(options), "-include-pch", str(precompiled), "-Xclang", "-fno-validate-pch"]


def _instantiations(instances: Sequence[str]) -> bytes:
    """Taking its address instantiates a kernel, and tells which function a spelling stands for."""
    lines = [
        f'\n\n#line {number + 1} "{INSTANCE_FILE}"\n'
        f"__device__ auto *{INSTANCE_PREFIX}{number} = &{' '.join(instance.split())};\n"
        for number, instance in enumerate(instances)
    ]
    return os.fsencode("".join(lines))


def _prerequisites(rule: Path) -> list[str]:
    """The file names in a rule for `make`. Clang writes none if it stops at a missing header."""
    if not rule.exists():
        return []
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(rule.read_bytes()).replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words[1:]]
