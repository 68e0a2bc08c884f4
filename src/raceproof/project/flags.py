"""The flags of nvcc and clang that bear on what a kernel means. All others are ignored, and nothing is run."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from raceproof.errors import InputError
from raceproof.frontend import CompileOptions
from raceproof.frontend.cuda.toolchain import ARCHITECTURES, STANDARDS
from raceproof.project.text.files import read_bytes

MAX_RESPONSE_FILES = 64

# Those that come first win, so that `-include-pch` is not read as `-include`.
_SPELLINGS = {
    "ignored": ("-include-pch", "-Xptxas", "-Xlinker", "-Xnvlink", "-Xcudafe", "-Xfatbin", "-ccbin", "-MF", "-MT"),
    "response": ("--options-file", "-optf", "@"),
    "forwarded": ("--compiler-options", "-Xcompiler", "-Wp,"),
    "system": ("--system-include", "-isystem", "-idirafter"),
    "forced": ("--pre-include", "--include-file", "-include", "-imacros"),
    "include": ("--include-path", "--include-directory", "-iquote", "-I"),
    "define": ("--define-macro", "-D"),
    "undefine": ("--undefine-macro", "-U"),
    "std": ("--std", "-std"),
    "arch": ("--generate-code", "-gencode", "--gpu-architecture", "-arch", "--cuda-gpu-arch", "--offload-arch"),
}


class Flags(NamedTuple):
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    undefines: tuple[str, ...] = ()
    forced_includes: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    arch: str | None = None
    std: str | None = None

    def over(self, base: "Flags") -> "Flags":
        """These win: their folders are searched first, and their macros replace those of the base."""
        own = {_macro(each) for each in (*self.defines, *self.undefines)}
        return Flags(
            tuple(dict.fromkeys(self.include_dirs + base.include_dirs)),
            tuple(each for each in base.defines if _macro(each) not in own) + self.defines,
            tuple(each for each in base.undefines if each not in own) + self.undefines,
            tuple(dict.fromkeys(base.forced_includes + self.forced_includes)),
            tuple(dict.fromkeys(self.library_dirs + base.library_dirs)),
            self.arch or base.arch,
            self.std or base.std,
        )

    def under(self, options: CompileOptions, arch_given: bool) -> CompileOptions:
        """The options win."""
        default = CompileOptions()
        arch = options.arch if arch_given or options.arch != default.arch else None
        given = Flags(**{name: getattr(options, name) for name in Flags._fields})
        merged = given._replace(arch=arch, std=options.std if options.std != default.std else None).over(self)
        return replace(options, **{name: value for name, value in merged._asdict().items() if value})


def _macro(define: str) -> str:
    return re.split(r"[=(]", define, maxsplit=1)[0]


def split_command(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as problem:
        raise InputError(f"cannot read the flags in {origin}: {problem}") from problem


def translate(arguments: Sequence[str], folder: str, is_nvcc: bool) -> Flags:
    """Relative paths start from the folder."""
    flags, architectures = Flags(), []
    for kind, value in _options(arguments, folder, is_nvcc):
        path = os.path.normpath(os.path.join(folder, value))
        # The toolkit's own headers come after ours, which match the compiler.
        is_toolkit = kind == "include" and os.path.isfile(os.path.join(path, "cuda_runtime_api.h"))
        if kind == "system" or is_toolkit:
            flags = flags.over(Flags(library_dirs=(path,)))
        elif kind == "include":
            flags = flags.over(Flags(include_dirs=(path,)))
        elif kind == "forced":
            flags = Flags(forced_includes=(path if os.path.exists(path) else value,)).over(flags)
        elif kind in ("define", "undefine"):
            flags = (Flags(defines=(value,)) if kind == "define" else Flags(undefines=(value,))).over(flags)
        elif kind == "std":
            year = {"1y": "14", "1z": "17", "2a": "20", "2b": "23"}.get(value[-2:], value[-2:])
            flags = flags._replace(std=f"c++{year}") if "++" in value and year in STANDARDS else flags
        elif kind == "arch":
            architectures += [
                (int(number), suffix) for number, suffix in re.findall(r"(?:sm|compute)_(\d+)([af]?)", value)
            ]
    known = [each for each in architectures if each[0] in ARCHITECTURES]
    chosen = (80, "") if (80, "") in known else max(known, default=None)
    return flags._replace(arch=chosen and f"sm_{chosen[0]}{chosen[1]}")


def _options(arguments: Sequence[str], folder: str, is_nvcc: bool) -> Iterator[tuple[str, str]]:
    pending, files_read = [each for each in reversed(arguments) if each != "-Xclang"], 0
    while pending:
        word = pending.pop()
        spellings = ((kind, each) for kind, group in _SPELLINGS.items() for each in group if word.startswith(each))
        kind, spelling = next(spellings, ("", ""))
        if not kind or "\0" in word:
            continue
        value = word[len(spelling) :].removeprefix("=") or (pending.pop() if pending else "")
        # To nvcc, a comma separates values.
        is_list = (is_nvcc or kind == "forwarded") and kind != "arch"
        values = [each.replace("\\,", ",") for each in re.split(r"(?<!\\),", value)] if is_list else [value]
        if kind == "response":
            for name in reversed(values):
                files_read += 1
                if files_read > MAX_RESPONSE_FILES:
                    raise InputError(f"the response file {name} leads to more than {MAX_RESPONSE_FILES} others")
                path = os.path.join(folder, name)
                pending += reversed(split_command(os.fsdecode(read_bytes(path)).removeprefix("\ufeff"), path))
        elif kind == "forwarded":
            pending += reversed([part for each in values for part in each.split()])
        else:
            yield from ((kind, each) for each in values if each)
