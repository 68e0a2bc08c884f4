"""One source file to LLVM text. No LLVM pass runs: each may assume that the program has no races."""

import json
import os
import re
import stat
import tempfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from os.path import abspath
from pathlib import Path

from raceproof.errors import InputError
from raceproof.frontend.cuda import supplements
from raceproof.frontend.cuda.clang import run_clang
from raceproof.frontend.cuda.constructors import without_constructors
from raceproof.frontend.cuda.options import CompileOptions, Source
from raceproof.frontend.cuda.precompiled import precompiled_prelude
from raceproof.frontend.cuda.toolchain import conventions, is_library_file, language_arguments, prelude, user_arguments
from raceproof.frontend.llvm.conventions import INSTANCE_PREFIX
from raceproof.frontend.llvm.module import Module

MAX_SOURCE_BYTES = 16 << 20
MAX_ATTEMPTS = 4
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
    text = _read(path) if source.text is None else source.text
    if len(text) > MAX_SOURCE_BYTES:
        raise CompileError(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MB")
    overlays = {abspath(name): contents for name, contents in source.overlays.items()}
    if instances or source.text is not None:
        overlays[abspath(path)] = text + _instantiations(instances)
    supplied = supplements.from_the_start(options)
    start = _prelude_arguments(options)
    with tempfile.TemporaryDirectory(prefix="raceproof-") as folder:
        output, rule = Path(folder, "out.ll"), Path(folder, "out.d")
        rest = [*user_arguments(options), *(_EMIT_HOST if options.host else _EMIT), *_REPORT, "-o", str(output)]
        rest += ["-Xclang", "-dependency-file", "-Xclang", str(rule), "-Xclang", "-MT", "-Xclang", "out"]
        rest += ["-Xclang", "-sys-header-deps"] if options.library_dirs else []
        rest += _input_arguments(path, Path(folder))
        # What nvcc or GPUVerify accepts and clang does not is made good once clang has named it.
        for _ in range(MAX_ATTEMPTS):
            outcome = run_clang([*start, *supplied, *_overlay_arguments(overlays, Path(folder)), *rest], _import_reader)
            if outcome.succeeded:
                read = (name for name in _prerequisites(rule) if not name.startswith(folder))
                others = (name for name in read if not is_library_file(name) and abspath(name) != abspath(path))
                dependencies = dict.fromkeys([path, *others])
                llvm = output.read_text("latin-1")
                return Module(llvm, path, conventions(options), tuple(instances), tuple(dependencies))
            missed = [each for each in supplements.asked_for_by(outcome.message, options) if each not in supplied]
            rewritten = without_constructors(outcome.message, lambda name: _contents(name, overlays))
            if not missed and not rewritten:
                break
            supplied += dict.fromkeys(missed)
            overlays.update((abspath(name), text) for name, text in rewritten.items())
    raise CompileError(re.sub(r"\n\d+ errors? generated.*", "", outcome.message))


def _import_reader() -> None:
    """This takes about as long as clang does on a small file."""
    import_module("raceproof.frontend.llvm.reader")


def _contents(path: str, overlays: Mapping[str, bytes]) -> bytes:
    """Empty for a name that only a `#line` directive gives."""
    return overlays.get(abspath(path)) or (_read(path) if os.path.isfile(path) else b"")


def _input_arguments(path: str, folder: Path) -> list[str]:
    if os.path.isfile(path):
        return [os.path.join(".", path) if path.startswith(("-", "@")) else path]
    # Clang's driver looks for its input on disk, past the overlay.
    (folder / "empty.cu").touch()
    return [f"-include{abspath(path)}", str(folder / "empty.cu")]


def _read(path: str) -> bytes:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise CompileError(f"{path} is not a regular file")
        with open(path, "rb") as file:
            return file.read(MAX_SOURCE_BYTES + 1)
    except OSError as problem:
        raise CompileError(f"cannot read {path}: {problem.strerror}") from problem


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


def _overlay_arguments(overlays: Mapping[str, bytes], folder: Path) -> list[str]:
    if not overlays:
        return []
    roots = []
    for number, (name, contents) in enumerate(overlays.items()):
        (folder / str(number)).write_bytes(contents)
        roots.append({"type": "file", "name": name, "external-contents": str(folder / str(number))})
    description = json.dumps({"version": 0, "use-external-names": False, "roots": roots}, ensure_ascii=False)
    (folder / "overlay.json").write_bytes(os.fsencode(description))
    return ["-vfsoverlay", str(folder / "overlay.json")]


def _prerequisites(rule: Path) -> list[str]:
    """The file names in a rule for `make`."""
    words = re.findall(r"(?:\\[ #]|\S)+", os.fsdecode(rule.read_bytes()).replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words[1:]]
