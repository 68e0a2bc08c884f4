"""Finds CUDA in the strings that Python code hands to `load_inline`, CuPy or PyCUDA, with the flags beside them.

The file is parsed, never run. The CUDA gets `#line` directives, so that findings name lines of the Python file. A
string whose value only running the program would tell still has its kernels listed.
"""

import ast
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from raceproof.core.errors import InputError
from raceproof.project.commands import CommandOrigin, Compiler, torch_defaults, translate
from raceproof.project.flags import Flags
from raceproof.project.python_calls import LaunchFinder
from raceproof.project.python_sites import PythonLaunch
from raceproof.project.python_values import LiteralEvaluator, NotConstantError, Text


class _CompilerCall(NamedTuple):
    parameters: tuple[str, ...]  # the leading ones, in order
    source: str
    flags: str
    instances: str | None = None
    preamble: str = ""
    compiler: Compiler = "nvcc"


_COMPILERS = {
    "load_inline": _CompilerCall(
        ("name", "cpp_sources", "cuda_sources"), "cuda_sources", "extra_cuda_cflags", None, "#include <torch/types.h>\n"
    ),
    "RawKernel": _CompilerCall(("code", "name", "options"), "code", "options", "name", compiler="nvrtc"),
    "RawModule": _CompilerCall((), "code", "options", "name_expressions", compiler="nvrtc"),
    "SourceModule": _CompilerCall(("source", "nvcc", "options"), "source", "options"),
}
MENTIONS_A_COMPILER = re.compile("|".join(_COMPILERS).encode())


class Embedded(NamedTuple):
    text: bytes  # each line has the number that it has in the Python file
    flags: Flags = Flags()
    instances: tuple[str, ...] = ()
    obstacle: str | None = None
    launches: tuple[PythonLaunch, ...] = ()


def embedded_sources(path: str, contents: bytes) -> list[Embedded]:
    try:
        with warnings.catch_warnings(action="ignore"):
            evaluator = LiteralEvaluator(contents)
            return list(_StringFinder(evaluator, path, torch_defaults(contents.decode("latin-1"))).sources())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
        raise InputError(f"{path} is not valid Python: {problem}") from problem


class _StringFinder:
    def __init__(self, evaluator: LiteralEvaluator, path: str, torch_flags: list[str]) -> None:
        self.evaluator = evaluator
        self.folder = os.path.dirname(path)
        is_library = path.endswith(".py") and os.path.exists(os.path.join(self.folder, "__init__.py"))
        self.launches = LaunchFinder(evaluator, path, is_library)
        self.torch_flags = torch_flags
        self.aliases = {
            node.asname: node.name for node in ast.walk(evaluator.tree) if isinstance(node, ast.alias) and node.asname
        }

    def sources(self) -> Iterator[Embedded]:
        found: dict[tuple[bytes, Flags], list[str]] = {}
        launches: dict[tuple[bytes, Flags], list[PythonLaunch]] = defaultdict(list)
        lines_read: set[int] = set()
        for call in self.evaluator.calls:
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
            signature = _COMPILERS.get(self.aliases.get(name, name))
            for bound in self.evaluator.contexts(call) if signature else ():
                assert signature is not None
                try:
                    text, flags, instances = self._read(call, signature, bound)
                except NotConstantError:
                    continue
                lines_read.update(text.lines)
                key = numbered(text, signature.preamble), flags
                found.setdefault(key, []).extend(instances)
                launches[key] += self._launches(call, signature, bound)
        for key, names in found.items():
            yield Embedded(*key, tuple(dict.fromkeys(names)), launches=tuple(launches[key]))
        for text in self.evaluator.literals_with("__global__"):
            kernels = {
                line for line, code in zip(text.lines, text.text.split("\n"), strict=True) if "__global__" in code
            }
            if not kernels <= lines_read:
                reason = "its source or its flags are put together as the program runs; check the result as a .cu file"
                yield Embedded(numbered(text, ""), obstacle=reason)

    def _launches(self, call: ast.Call, signature: _CompilerCall, bound: Mapping[str, ast.expr]) -> list[PythonLaunch]:
        if signature is _COMPILERS["load_inline"]:  # its launches are in C++
            return []
        if signature is not _COMPILERS["RawKernel"]:
            return list(self.launches.of_module(call, bound))
        names = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "name")]
        return [launch for name in names for launch in self.launches.of_kernel(call, name, bound)]

    def _read(
        self, call: ast.Call, signature: _CompilerCall, bound: Mapping[str, ast.expr]
    ) -> tuple[Text, Flags, list[str]]:
        arguments = dict(zip(signature.parameters, call.args, strict=False))
        arguments |= {keyword.arg or "**": keyword.value for keyword in call.keywords}
        if signature.source not in arguments or "**" in arguments:
            raise NotConstantError

        def texts(name: str | None) -> list[Text]:
            value = self.evaluator.value(arguments[name], bound) if name in arguments else None
            values = value if isinstance(value, list) else [] if value is None else [value]
            if not all(isinstance(each, Text) for each in values):
                raise NotConstantError
            return values

        source = Text.join(Text("\n", (0, 0)), texts(signature.source))
        words = [*self.torch_flags] if signature is _COMPILERS["load_inline"] else []
        words += [word for flag in texts(signature.flags) for word in flag.text.split()]
        for key in ("extra_include_paths", "include_dirs"):
            words += [f"-I{folder.text}" for folder in self._optional(texts, key)]
        instances = [name.text for name in self._optional(texts, signature.instances) if "<" in name.text]
        return source, translate(words, CommandOrigin(self.folder), signature.compiler), instances

    @staticmethod
    def _optional(texts: Callable[[str | None], list[Text]], name: str | None) -> list[Text]:
        """What is lacking here shows later, as a missing header or a template with no instance."""
        try:
            return texts(name)
        except NotConstantError:
            return []


def numbered(source: Text, preamble: str) -> bytes:
    output, following = [preamble], preamble.count("\n") + 1
    is_continued = False
    for line, code in zip(source.lines, source.text.split("\n"), strict=True):
        if code.strip() and line != following and not is_continued:
            output.append("\n" * (line - following) if line > following else f"#line {line}\n")
            following = line
        if code.strip() or is_continued:
            output.append(code + "\n")
            following += 1
        is_continued = code.endswith("\\")
    return "".join(output).encode(errors="replace")
