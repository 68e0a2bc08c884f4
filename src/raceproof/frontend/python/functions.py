"""Device functions cut out of a Python file, with the globals that they name. The file itself is never run.

    SCALE = tl.constexpr(2)           DeviceFunction("double", ..., names={"SCALE": Constexpr(2),
    @triton.jit                                                            "tl": LibraryName("triton.language")})
    def double(p): ...

These are plain values, which travel between workers. `Rebuilder` makes Python functions of them for a compiler.
"""

import ast
import importlib
import linecache
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location

_REFLECTION = ("eval", "exec", "compile", "open", "globals", "locals", "vars", "__import__", "breakpoint", "getattr")


@dataclass(frozen=True)
class LibraryName:
    """Something that an installed package defines, such as `triton.language.float32`."""

    path: str


@dataclass(frozen=True)
class Constexpr:
    value: Any


@dataclass(frozen=True)
class Unreadable:
    """A global whose value only running the program would tell."""


@dataclass(eq=False)
class DeviceFunction:
    name: str
    location: Location  # of its `def`
    last_line: int
    file_text: str = field(repr=False)
    options: dict[str, Any] = field(default_factory=dict)  # those of its decorator
    defaults: dict[str, Any] = field(default_factory=dict)
    names: dict[str, Any] = field(default_factory=dict, repr=False)  # may lead back to this function

    def with_callees(self) -> list["DeviceFunction"]:
        found = [self]
        for function in found:
            found += [each for each in _functions_in(function.names) if each not in found]
        return found

    def definition(self) -> ast.FunctionDef:
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(self.file_text))
        return next(each for each in nodes if isinstance(each, ast.FunctionDef) and each.lineno == self.location.line)


def _functions_in(value: Any) -> list[DeviceFunction]:
    match value:
        case DeviceFunction():
            return [value]
        case Constexpr():
            return _functions_in(value.value)
        case dict():
            return _functions_in(list(value.values()))
        case tuple() | list():
            return [function for each in value for function in _functions_in(each)]
    return []


def _is_plain_lookup(call: ast.Call) -> bool:
    match call:
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
            return not name.startswith("_")
    return False


class Rebuilder:
    """`decorate` turns a plain function into the compiler's own kind. Only `packages` may be imported."""

    def __init__(
        self,
        packages: tuple[str, ...],
        decorate: Callable[[FunctionType, DeviceFunction], Any],
        constexpr: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self._packages, self._decorate, self._constexpr = packages, decorate, constexpr
        self._built: dict[DeviceFunction, Any] = {}

    def value(self, described: Any) -> Any:
        match described:
            case DeviceFunction():
                return self._built.get(described) or self._function(described)
            case LibraryName(path):
                return self._imported(path)
            case Constexpr(inner):
                return self._constexpr(self.value(inner))
            case tuple() | list():
                return type(described)(map(self.value, described))
            case dict():  # a module of the user's, with those of its members that the kernel names
                module = ModuleType("module")
                vars(module).update({name: self.value(each) for name, each in described.items()})
                return module
        return described

    def _imported(self, path: str) -> Any:
        first, *rest = path.split(".")
        if first not in self._packages:
            raise UndecidedError(f"it uses {path}, and raceproof does not import {first}")
        found = importlib.import_module(first)
        for name in rest:
            try:
                found = self._member(found, name)
            except AttributeError:
                try:
                    found = importlib.import_module(f"{found.__name__}.{name}")
                except (ImportError, AttributeError):
                    raise UndecidedError(f"the installed {first} has no {path}") from None
        return found

    def _member(self, owner: Any, name: str) -> Any:
        found = getattr(owner, name)
        if isinstance(found, ModuleType) and not found.__name__.startswith(self._packages):
            raise UndecidedError(f"it uses the module {found.__name__}, which is not for device code")
        home = str(getattr(found, "__module__", None) or self._packages[0])
        if callable(found) and not home.startswith((*self._packages, "builtins")):
            raise UndecidedError(f"it uses {home}.{name}, which is not for device code")
        return found

    def _function(self, described: DeviceFunction) -> Any:
        """Only the bare `def` is executed, which runs none of the user's code."""
        file, node = described.location.file, described.definition()
        linecache.cache[file] = (len(described.file_text), None, described.file_text.splitlines(True), file)
        arguments = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        annotations = {each.arg: ast.unparse(each.annotation) for each in arguments if each.annotation}
        for each in arguments:
            each.annotation = None
        node.decorator_list, node.returns, node.args.defaults = [], None, []
        node.args.kw_defaults = [None] * len(node.args.kwonlyargs)
        scope: dict[str, Any] = {"__name__": "kernels"}
        exec(compile(ast.Module([node], []), file, "exec"), scope)
        function = scope.pop(node.name)
        defaults = {name: self.value(each) for name, each in described.defaults.items()}
        function.__annotations__ = annotations
        function.__defaults__ = tuple(defaults[each.arg] for each in node.args.args if each.arg in defaults)
        function.__kwdefaults__ = {
            each.arg: defaults[each.arg] for each in node.args.kwonlyargs if each.arg in defaults
        }
        readable = {name: each for name, each in described.names.items() if each != Unreadable()}
        self._built[described] = scope[node.name] = built = self._decorate(function, described)
        scope.update({name: self.value(each) for name, each in readable.items()})
        self._refuse_reflection(described.definition(), scope, file)  # Triton reads defaults and annotations anew
        return built

    def _refuse_reflection(self, function: ast.FunctionDef, scope: dict[str, Any], file: str) -> None:
        """A compiler evaluates constant expressions in Python, so they must not lead out of the language."""

        def resolved(node: ast.expr) -> Any:
            if isinstance(node, ast.Attribute) and isinstance(owner := resolved(node.value), ModuleType):
                is_own = owner.__name__ == "module" or not hasattr(owner, node.attr)
                return getattr(owner, node.attr, None) if is_own else self._member(owner, node.attr)
            return scope.get(node.id) if isinstance(node, ast.Name) and node.id not in local_names else None

        nodes = [each for part in (function.args, *function.body) for each in ast.walk(part)]
        local_names = {each.arg for each in nodes if isinstance(each, ast.arg)}
        owners = {each.value for each in nodes if isinstance(each, ast.Attribute)}
        plain_lookups = {each.func for each in nodes if isinstance(each, ast.Call) and _is_plain_lookup(each)}
        for node in nodes:
            if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Load):
                is_reflection = (
                    node.attr.startswith("__") if isinstance(node, ast.Attribute) else node.id in _REFLECTION
                ) and node not in plain_lookups
                if is_reflection or (isinstance(resolved(node), ModuleType) and node not in owners):
                    reason = f"{ast.unparse(node)} could run Python while the kernel is compiled"
                    raise UndecidedError(reason, Location(file, node.lineno))
