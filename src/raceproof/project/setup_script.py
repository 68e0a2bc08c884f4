"""Reads the flags that a torch extension's `setup.py` passes to nvcc, as far as they are constants.

Such projects rarely have a `compile_commands.json`. The script is parsed, never run.
"""

import ast
import os
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from raceproof.core.errors import InputError
from raceproof.frontend.cuda.sources import contents_if_readable, read_source
from raceproof.project.commands import CommandOrigin, torch_defaults, translate
from raceproof.project.flags import Flags
from raceproof.project.python_values import LiteralEvaluator, NotConstantError, Text


class Extension(NamedTuple):
    sources: tuple[str, ...]  # real paths; none if only running the script would tell
    flags: Flags


def read_extensions(path: str) -> list[Extension]:
    """A script that cannot be parsed gives none, and is no error: a file can be checked without its build."""
    try:
        contents = read_source(path)
        if b"CUDAExtension" not in contents:
            return []
        with warnings.catch_warnings(action="ignore"):
            evaluator = LiteralEvaluator(contents)
            calls = (call for call in evaluator.calls if ast.unparse(call.func).endswith("CUDAExtension"))
            defaults = torch_defaults(b"".join([contents, *_own_modules(path, evaluator.tree)]).decode("latin-1"))
            return [_extension(evaluator, call, os.path.dirname(path), defaults) for call in calls]
    except (InputError, SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _own_modules(path: str, script: ast.AST) -> Iterator[bytes]:
    """The project's files that the script imports, which may hold its flags."""
    nodes = list(ast.walk(script))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    modules += [each.name for node in nodes if isinstance(node, ast.Import) for each in node.names]
    for module in modules:
        yield contents_if_readable(os.path.join(os.path.dirname(path), *module.split(".")) + ".py")


def flags_for(file: str, extensions: list[Extension]) -> list[Flags]:
    """The flags of each extension that lists the file. A lone extension also covers headers and unlisted sources."""
    listing = [each.flags for each in extensions if os.path.realpath(file) in each.sources]
    lone = [each.flags for each in extensions if len(extensions) == 1 and not (each.sources and file.endswith(".cu"))]
    return list(dict.fromkeys(listing or lone)) or [Flags()]


def _extension(evaluator: LiteralEvaluator, call: ast.Call, folder: str, defaults: list[str]) -> Extension:
    arguments = dict(zip(("name", "sources"), call.args, strict=False))
    arguments |= {keyword.arg or "": keyword.value for keyword in call.keywords}

    def texts(name: str) -> list[str]:
        return [each.text for each in _items(evaluator, arguments.get(name)) if isinstance(each, Text)]

    words = [word for each in texts("extra_compile_args") for word in each.split()]
    words += [f"-I{each}" for each in texts("include_dirs")]
    for macro in _items(evaluator, arguments.get("define_macros")):
        match macro:
            case [Text(name), None]:
                words.append(f"-D{name}")
            case [Text(name), Text(value) | int(value)]:
                words.append(f"-D{name}={value}")
    sources = tuple(os.path.realpath(os.path.join(folder, each)) for each in texts("sources") if each.endswith(".cu"))
    return Extension(sources, translate([*defaults, *words], CommandOrigin(folder), "nvcc"))


def _items(evaluator: LiteralEvaluator, node: ast.expr | None) -> Iterator[Any]:
    """The constants in a list, or in the one that a dict has for nvcc."""
    match node:
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                yield from _items(evaluator, value if isinstance(key, ast.Constant) and key.value == "nvcc" else None)
        case ast.List(items):
            yield from (_constant(evaluator, item) for item in items)
        case ast.BinOp(left, ast.Add(), right):
            yield from (*_items(evaluator, left), *_items(evaluator, right))
        case ast.expr():
            found = _constant(evaluator, node)
            found = found.get("nvcc") if isinstance(found, dict) else found
            yield from found if isinstance(found, list) else ()


def _constant(evaluator: LiteralEvaluator, node: ast.expr) -> Any:
    try:
        return evaluator.value(node, {})
    except NotConstantError:
        return None
