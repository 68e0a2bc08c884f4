"""Reads the flags of a command line for nvcc, clang or NVRTC, as that compiler would. Nothing is run.

nvcc has rules of its own, which `nvcc --dryrun` shows: a comma separates values unless it is quoted or escaped, the
flags that it forwards with `-Xcompiler` come before its own, and many flags define a macro.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from raceproof.core.errors import InputError
from raceproof.frontend.cuda.architectures import ALL, NUMBERS, Architecture
from raceproof.frontend.cuda.nvcc_view import CLANG_DEFINES, CLANG_UNDEFINES
from raceproof.frontend.cuda.sources import read_source
from raceproof.frontend.cuda.toolchain import STANDARDS
from raceproof.project.flags import Flags

Compiler = Literal["nvcc", "clang", "nvrtc"]

MAX_RESPONSE_FILES = 64
FIRST_WITHOUT_LOCK_STEP = 70  # code that is only for earlier GPUs may count on lock-step warps

# Those that come first win, so that `-include-pch` is not read as `-include`.
_SPELLINGS = {
    "ignored": (
        "-include-pch", "-Xptxas", "--ptxas-options", "-Xlinker", "--linker-options", "-Xnvlink", "--nvlink-options",
        "-Xarchive", "-Xcudafe", "-Xfatbin", "-ccbin", "-MF", "-MT", "-Ofc",
    ),
    "response": ("--options-file", "-optf", "@"),
    "forwarded": ("--compiler-options", "-Xcompiler"),
    "preprocessor": ("-Wp,",),
    "system": ("--system-include", "-isystem", "-idirafter"),
    "forced": ("--pre-include", "--include-file", "-include", "-imacros"),
    "include": ("--include-path", "--include-directory", "-iquote", "-I"),
    "define": ("--define-macro", "-D"),
    "undefine": ("--undefine-macro", "-U"),
    "std": ("--std", "-std"),
    "arch": ("--gpu-architecture", "-arch"),
    "gencode": ("--generate-code", "-gencode", "--cuda-gpu-arch", "--offload-arch"),
    "rdc": ("--relocatable-device-code", "-rdc"),
    "dopt": ("--dopt", "-dopt"),
    "stream": ("--default-stream", "-default-stream"),
    "optimize": ("--optimize",),
}  # fmt: skip
_LISTS = ("response", "forwarded", "system", "forced", "include", "define", "undefine")
# Flags with no value, and the macro that each defines.
_SWITCHES = {
    r"-dc|--device-c|-dlto|--dlink-time-opt|-fgpu-rdc": "__CUDACC_RDC__",
    r"-ewp|--extensible-whole-program": "__CUDACC_EWP__",
    r"-G|--device-debug": "__CUDACC_DEBUG__",
    r"--?(expt-)?extended-lambda": "__CUDACC_EXTENDED_LAMBDA__",
    r"--?expt-relaxed-constexpr": "__CUDACC_RELAXED_CONSTEXPR__",
    r"-O([1-9sgz]|fast)?": "__OPTIMIZE__",
    r"-ffast-math": "__FAST_MATH__",
    r"-fopenmp(=.*)?": "_OPENMP=201511",
}
_OF_COMPILER: dict[Compiler, Flags] = {
    "nvcc": Flags(),
    "clang": Flags(defines=CLANG_DEFINES, undefines=CLANG_UNDEFINES),
    "nvrtc": Flags(defines=("__CUDACC_RTC__",)),
}
_TORCH_MACROS = ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")


class CommandOrigin(NamedTuple):
    """Where a command was written, which decides what its paths mean here."""

    folder: str  # from which its relative paths start, as it was there
    is_windows: bool = False
    moved: tuple[str, str] | None = None  # a folder there, and the same folder here

    def split(self, command: str, source: str) -> list[str]:
        try:
            return shlex.split(re.sub(r'\\(?![",])', "/", command) if self.is_windows else command)
        except ValueError as problem:
            raise InputError(f"cannot read the flags in {source}: {problem}") from problem

    def path_there(self, name: str) -> str:
        """`C:\\src\\a.cu` becomes `/c:/src/a.cu`."""
        if self.is_windows:
            name = re.sub(r"^[A-Za-z]:", lambda drive: f"/{drive[0].lower()}", name.replace("\\", "/"))
        return os.path.normpath(os.path.join(self.folder, name))

    def path(self, name: str) -> str:
        path = self.path_there(name)
        if self.moved and (path == self.moved[0] or path.startswith(os.path.join(self.moved[0], ""))):
            here = os.path.normpath(os.path.join(self.moved[1], os.path.relpath(path, self.moved[0])))
            # A project that was at the root did not bring /usr along.
            return here if self.moved[0] != "/" or os.path.exists(here) else path
        return path


def translate(arguments: Sequence[str], origin: CommandOrigin, compiler: Compiler) -> Flags:
    options = list(_options(arguments, origin, splits_lists=compiler == "nvcc"))
    forwarded = [word for kind, value in options if kind == "forwarded" for word in origin.split(value, "-Xcompiler")]
    if origin.is_windows:
        forwarded = [re.sub(r"^/(?=[DUI])", "-", word) for word in forwarded]
    options[:0] = _options(forwarded, origin, splits_lists=False)
    switches = {value for kind, value in options if kind == "switch"}
    last = dict(options)
    switches |= {"__CUDACC_RDC__"} if last.get("rdc") == "true" else set()
    switches |= {"__OPTIMIZE__"} if last.get("optimize", "0") != "0" else set()
    switches |= {"CUDA_API_PER_THREAD_DEFAULT_STREAM"} if last.get("stream") == "per-thread" else set()
    switches -= {"__CUDACC_DEBUG__"} if "dopt" in last else set()
    flags = Flags(defines=tuple(sorted(switches))).over(_OF_COMPILER[compiler])
    for kind, value in options:
        flags = _with_option(flags, kind, value, origin)
    # nvcc keeps only its last -arch, and every -gencode.
    targets = [value for kind, value in options if kind == "gencode"]
    return _architectures(targets, last.get("arch"), compiler).over(flags)


def torch_defaults(script: str) -> list[str]:
    """The flags that torch puts before those of an extension, but for any that the script may take back."""
    macros = (f"__CUDA_NO_{name}__" for name in _TORCH_MACROS)
    kept = [f"-D{macro}" for macro in macros if macro not in script and "COMMON_NVCC_FLAGS" not in script]
    return [*kept, "--expt-relaxed-constexpr"]


def _with_option(flags: Flags, kind: str, value: str, origin: CommandOrigin) -> Flags:
    if kind in ("system", "include"):
        path = origin.path(value.replace('"', ""))
        # The toolkit's own headers come after ours, which match the compiler.
        is_library = kind == "system" or os.path.isfile(os.path.join(path, "cuda_runtime_api.h"))
        return flags.over(Flags(library_dirs=(path,)) if is_library else Flags(include_dirs=(path,)))
    if kind == "forced":
        name = value.replace('"', "")
        return Flags(forced_includes=(origin.path(name) if os.path.exists(origin.path(name)) else name,)).over(flags)
    if kind in ("define", "undefine"):
        return (Flags(defines=(value,)) if kind == "define" else Flags(undefines=(value,))).over(flags)
    if kind == "std":
        year = {"1y": "14", "1z": "17", "2a": "20", "2b": "23"}.get(value[-2:], value[-2:])
        return flags._replace(std=f"c++{year}") if "++" in value and year in STANDARDS else flags
    return flags


def _options(arguments: Sequence[str], origin: CommandOrigin, splits_lists: bool) -> Iterator[tuple[str, str]]:
    """The kind and the value of each, with response files read in their place."""
    pending, files_read = [each for each in reversed(arguments) if each != "-Xclang" and "\0" not in each], 0
    while pending:
        word = pending.pop()
        yield from (("switch", macro) for flag, macro in _SWITCHES.items() if re.fullmatch(flag, word))
        spellings = ((kind, each) for kind, group in _SPELLINGS.items() for each in group if word.startswith(each))
        kind, spelling = next(spellings, ("", ""))
        if not kind:
            continue
        value = word[len(spelling) :].removeprefix("=") or (pending.pop() if pending else "")
        values = _split_list(value) if splits_lists and kind in _LISTS else [value]
        if kind == "response":
            for name in reversed(values):
                files_read += 1
                if files_read > MAX_RESPONSE_FILES:
                    raise InputError(f"the response file {name} leads to more than {MAX_RESPONSE_FILES} others")
                path = origin.path(name.replace('"', ""))
                words = origin.split(os.fsdecode(read_source(path)).removeprefix("\ufeff"), path)
                pending += (each for each in reversed(words) if "\0" not in each)
        elif kind == "preprocessor":
            pending += reversed(value.split(","))
        else:
            yield from ((kind, each) for each in values if each)


def _split_list(value: str) -> list[str]:
    """`A=1,B="x,y",C=1\\,2` is three values."""
    return [re.sub(r'\\([,"])', r"\1", each) for each in re.findall(r'(?:\\.|"(?:\\.|[^"])*"|[^,])+', value)]


def _architectures(targets: list[str], last_arch: str | None, compiler: Compiler) -> Flags:
    """Code is compiled for the `arch=` of a `-gencode`; its `code=` only says what is made of that PTX."""
    names = [name for each in targets for name in re.findall(r"arch=\W*(\w+)", each) or _without_code(each)]
    if last_arch:
        # `-arch=sm_90a` also embeds PTX for plain sm_90, which later GPUs run.
        names += [last_arch, *[last_arch[:-1]] * (compiler == "nvcc" and bool(re.fullmatch(r".*\d[af]", last_arch)))]
    found, notes = set[Architecture](), []
    for name in dict.fromkeys(names):
        if name in ("all", "all-major"):
            found |= {Architecture(number) for number in NUMBERS if name == "all" or number % 10 == 0}
        elif spelled := re.fullmatch(r"(?:sm|compute|lto)_(\d{2,4})([af]?)", name):
            meant = Architecture(int(spelled[1]), spelled[2])
            found.add(nearest := max((each for each in ALL if each <= meant), default=ALL[0]))
            notes += [f"the build's architecture {name} is not known, so {nearest} stands for it"] * (nearest != meant)
        else:
            found |= {each for each in ALL if each.number >= 80}
            notes.append(f"the build's architecture is {name}, so sm_80 and all later ones stand for it")
    return Flags(architectures=tuple(map(str, _in_order(found))), notes=tuple(notes))


def _without_code(target: str) -> list[str]:
    return [] if "=" in target else target.split(",")


def _in_order(architectures: Iterable[Architecture]) -> list[Architecture]:
    """First the one nearest to sm_80, a later one if there is any, with the most features."""
    ranked = sorted(architectures, key=lambda each: (each.number < 80, abs(each.number - 80), each.suffix or "z"))
    return ranked[:1] + [each for each in ranked[1:] if each.number >= FIRST_WITHOUT_LOCK_STEP]
