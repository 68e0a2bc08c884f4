"""Reads `raceproof.toml`, or `[tool.raceproof]` in `pyproject.toml`.

Every key is checked, and an unknown one is an error: a misspelt assumption must not be dropped in silence.
"""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from raceproof.core import expression
from raceproof.core.errors import InputError
from raceproof.frontend import is_instance
from raceproof.frontend.cuda.sources import read_source
from raceproof.ir.buffers import MAP_ELEMENTS, MAX_MAP_RANK, TensorMap
from raceproof.ir.launch import OPEN, Launch, Sizes, as_word
from raceproof.project.flags import Flags
from raceproof.project.request import KernelSettings

VERSION = 1

_RULE_KEYS = ("scope", "warp-sync", "engine", "timeout")
_LAUNCH_KEYS = ("block", "grid", "shared", "args", "assume", "cluster", "tensor-maps")
_MAP_KEYS = ("type", "box", "sizes", "strides", "element-strides", "interleave", "swizzle", "buffer")
_KERNEL_KEYS = (*_LAUNCH_KEYS, *_RULE_KEYS, "instances", "launches")
_FLAG_KEYS = ("include-dirs", "defines", "undefines", "forced-includes", "arch", "std")
_TOP_KEYS = ("version", "paths", "exclude", "build-dir", "no-launches", *_FLAG_KEYS, *_RULE_KEYS, "kernels")


@dataclass(frozen=True)
class Settings:
    folder: str = "."  # to which its paths were relative
    paths: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    flags: Flags = field(default_factory=Flags)
    build_dir: str | None = None
    no_launches: bool = False
    rules: Mapping[str, Any] = field(default_factory=dict)
    kernels: tuple[KernelSettings, ...] = ()


def settings_in(folder: str) -> Settings | None:
    own, shared = (os.path.normpath(os.path.join(folder, name)) for name in ("raceproof.toml", "pyproject.toml"))
    if os.path.isfile(own):
        return load_settings(own)
    if os.path.isfile(shared) and b"raceproof" in read_source(shared):
        return load_settings(shared, is_required=False)
    return None


def load_settings(path: str, is_required: bool = True) -> Settings | None:
    import tomllib

    try:
        document: Any = tomllib.loads(read_source(path).decode("utf-8-sig", errors="replace"))
        repr(document)  # fails on an integer of thousands of digits, as a message about it would
    except (ValueError, RecursionError) as problem:
        raise InputError(f"{path} is not valid TOML: {problem}") from problem
    prefix = ""
    if os.path.basename(path) == "pyproject.toml":
        tools = document.get("tool")
        document, prefix = tools.get("raceproof") if isinstance(tools, dict) else None, "tool.raceproof."
        if document is None and is_required:
            raise InputError(f"{path} has no [tool.raceproof] table")
        if document is None:
            return None
    if isinstance(document, dict) and document.get("version", VERSION) != VERSION:
        raise InputError(f"{path}: version is {document['version']!r}, and this raceproof reads version {VERSION}")
    table = _Table(document, _TOP_KEYS, path, prefix, path)
    build_dir = table.get("build-dir", "a string", _is_text)
    arch = table.get("arch", 'a string such as "sm_90"', _is_text)
    kernels = table.get("kernels", "a table of kernels", lambda value: isinstance(value, dict)) or {}
    return Settings(
        os.path.dirname(path) or ".",
        tuple(map(table.path, table.texts("paths"))),
        table.texts("exclude"),
        Flags(
            tuple(map(table.path, table.texts("include-dirs"))),
            table.texts("defines"),
            table.texts("undefines"),
            tuple(
                table.path(name) if os.path.exists(table.path(name)) else name
                for name in table.texts("forced-includes")
            ),
            architectures=(arch,) if arch else (),
            std=table.get("std", 'a string such as "c++20"', _is_text),
        ),
        build_dir and table.path(build_dir),
        bool(table.get("no-launches", "true or false", _is_flag)),
        table.rules(),
        tuple(
            read_kernel_settings(name, each, path, path, f"{prefix}kernels.{name}.") for name, each in kernels.items()
        ),
    )


def read_kernel_settings(pattern: str, contents: Any, origin: str, file: str, prefix: str = "") -> KernelSettings:
    table = _Table(contents, _KERNEL_KEYS, origin, prefix, file)
    launches = []
    listed = table.get("launches", "a list of tables", lambda value: isinstance(value, list)) or []
    for number, each in enumerate(listed, 1):
        inner = _Table(each, (*_LAUNCH_KEYS, "name"), origin, f"{prefix}launches[{number}].", file)
        launches.append(inner.launch(inner.get("name", "a string", _is_text) or f"{origin}, launch {number}"))
    instances = table.texts("instances")
    for instance in instances:
        if not is_instance(instance):
            table.fail("instances", f"{instance!r} is not a template instance such as 'reduce<float, 256>'")
    return KernelSettings(pattern, origin, table.launch(None), tuple(launches), table.rules(), instances)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and "\0" not in value


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_sizes(value: Any) -> bool:
    sizes = value if isinstance(value, list) else [value]
    return 1 <= len(sizes) <= 3 and all(_is_count(size) and size for size in sizes)


def _is_box(value: Any) -> bool:
    is_list = isinstance(value, list) and 1 <= len(value) <= MAX_MAP_RANK
    return is_list and all(_is_count(size) and 1 <= size <= 256 for size in value)


class _Table:
    def __init__(self, contents: Any, keys: tuple[str, ...], origin: str, prefix: str, file: str) -> None:
        self._contents, self._origin, self._prefix, self._file = contents, origin, prefix, file
        if not isinstance(contents, dict):
            raise InputError(f"{origin}: {prefix.rstrip('.')} must be a table")
        for key in contents:
            if key not in keys:
                import difflib

                close = difflib.get_close_matches(key, keys, 1)
                hint = f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(keys)}"
                raise InputError(f"{origin}: unknown key {prefix}{key}; {hint}")

    def fail(self, key: str, problem: str) -> NoReturn:
        raise InputError(f"{self._origin}: {self._prefix}{key}: {problem}")

    def get(self, key: str, wanted: str, is_right: Callable[[Any], bool]) -> Any:
        value = self._contents.get(key)
        if value is not None and not is_right(value):
            self.fail(key, f"must be {wanted}, not {value!r:.60}")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        is_right = lambda value: isinstance(value, list) and all(map(_is_text, value))  # noqa: E731
        return tuple(self.get(key, "a list of strings", is_right) or ())

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(os.path.dirname(self._file), name))

    def rules(self) -> dict[str, Any]:
        found = {
            "scope": self.get("scope", '"block" or "grid"', lambda value: value in ("block", "grid")),
            "warp_sync": self.get("warp-sync", "true or false", _is_flag),
            "engine": self.get("engine", '"auto", "static" or "dynamic"', lambda v: v in ("auto", "static", "dynamic")),
            "timeout": self.get("timeout", "a positive number", lambda v: type(v) in (int, float) and 0 < v < math.inf),
        }
        return {name: value for name, value in found.items() if value is not None}

    def _sizes(self, key: str) -> Sizes:
        sizes = self.get(key, "a positive integer, or a list of up to three", _is_sizes)
        x, y, z, *_ = [*(sizes if isinstance(sizes, list) else [sizes]), 1, 1]
        return OPEN if sizes is None else (x, y, z)

    def launch(self, origin: str | None) -> Launch:
        arguments: dict[str, int | float] = {}
        arrays: dict[str, Path] = {}
        words: dict[str, str] = {}
        for name, value in (self.get("args", "a table", lambda value: isinstance(value, dict)) or {}).items():
            if isinstance(value, int | float):
                arguments[name] = int(value) if isinstance(value, bool) else value
            elif _is_text(value) and value.endswith(".npy"):
                arrays[name] = Path(self.path(value))
            elif _is_text(value) and (word := as_word(value)) is not None:
                words[name] = word
            else:
                hint = '; quote a name that has a dot, as in "p.width"' * isinstance(value, dict)
                self.fail(f"args.{name}", f"must be a number or a .npy file, not {value!r:.60}{hint}")
        texts = self.texts("assume")
        try:
            assumptions = tuple(map(expression.parse, texts))
        except InputError as problem:
            self.fail("assume", str(problem))
        shared = self.get("shared", "a number of bytes", _is_count)
        launch = Launch(
            self._sizes("block"),
            self._sizes("grid"),
            shared,
            arguments,
            arrays,
            assumptions,
            origin=origin,
            words=words,
        )
        x, y, z = self._sizes("cluster")
        stated = self.get("tensor-maps", "a table of tensor maps", lambda value: isinstance(value, dict)) or {}
        maps = {
            name: _Table(each, _MAP_KEYS, self._origin, f"{self._prefix}tensor-maps.{name}.", self._file).tensor_map()
            for name, each in stated.items()
        }
        return replace(launch, cluster=(x, y, z) if x and y and z else None, tensor_maps=maps)

    def tensor_map(self) -> TensorMap:
        kind = self.get("type", f"one of {', '.join(MAP_ELEMENTS)}", lambda v: _is_text(v) and v in MAP_ELEMENTS)
        box = self.get("box", f"a list of up to {MAX_MAP_RANK} integers from 1 to 256", _is_box)
        if kind is None or box is None:
            self.fail("box" if kind else "type", "is missing")
        rank = len(box)
        steps = self.get("element-strides", f"{rank} positive integers", lambda v: _is_box(v) and len(v) == rank)
        return TensorMap(
            kind,
            MAP_ELEMENTS[kind],
            self._expressions("sizes", rank),
            self._expressions("strides", rank - 1),
            tuple(box),
            tuple(steps or [1] * rank),
            self.get("interleave", "0, 16 or 32", lambda value: _is_count(value) and value in (0, 16, 32)) or 0,
            self.get("swizzle", "0, 32, 64 or 128", lambda value: _is_count(value) and value in (0, 32, 64, 128)) or 0,
            buffer=self.get("buffer", "a string", _is_text) or "",
        )

    def _expressions(self, key: str, count: int) -> tuple[expression.Expression | None, ...]:
        def is_right(value: Any) -> bool:
            return isinstance(value, list) and len(value) == count and all(_is_count(v) or _is_text(v) for v in value)

        listed = self.get(key, f"a list of {count} integers or expressions", is_right)
        try:
            return (None,) * count if listed is None else tuple(expression.parse(str(each)) for each in listed)
        except InputError as problem:
            self.fail(key, str(problem))
