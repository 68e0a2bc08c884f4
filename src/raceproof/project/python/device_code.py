"""Describes a kernel for its compiler: its text, and the values of the globals and helpers that it names."""

import ast
from functools import cache
from typing import Any

from raceproof.frontend.python.functions import Constexpr, DeviceFunction, LibraryName, Unreadable
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.execution import now
from raceproof.project.python.files import assigned_names
from raceproof.project.python.integers import Integer
from raceproof.project.python.kernels import DeviceKernel
from raceproof.project.python.objects import Namespace, UserClass, UserModule
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.usage import ParameterUsage, UsageReader

_TRITON_TYPES = {"bool": "int1", "float8_e5m2": "float8e5", "float8_e4m3fn": "float8e4nv"}
_usages: dict[ast.AST, ParameterUsage] = {}
_globals: dict[ast.AST, dict[str, set[str]]] = {}


def described(kernel: DeviceKernel) -> DeviceFunction:
    key, node, scope = ("described", kernel.function), kernel.node, kernel.function.scope
    if key in now().memo:
        found: DeviceFunction = now().memo[key]
        return found
    assert scope.module.file
    location = scope.place(node)._replace(column=0)
    made = now().memo[key] = DeviceFunction(node.name, location, node.end_lineno or 0, scope.module.file.text)
    made.options = {name: value for name, value in kernel.options.items() if isinstance(value, bool | int | str)}
    made.defaults = {name: constant(value, kernel) for name, value in kernel.function.defaults.items()}
    for name, members in global_names(node).items():
        if (value := scope.lookup(name, is_nested=True)) is not UNSET:
            made.names[name] = constant(value, kernel, members)
    return made


def global_names(node: ast.FunctionDef) -> dict[str, set[str]]:
    """The globals, each with all attributes that the function reads."""
    if node not in _globals:
        nodes = [each for part in (node.args, *node.body) for each in ast.walk(part)]
        own = {each.arg for each in nodes if isinstance(each, ast.arg)} | assigned_names(*node.body)
        attributes = {each.attr for each in nodes if isinstance(each, ast.Attribute)}
        _globals[node] = {each.id: attributes for each in nodes if isinstance(each, ast.Name) and each.id not in own}
    return _globals[node]


@cache
def only_loaded(node: ast.FunctionDef) -> set[str]:
    """The parameters of a Triton kernel that it names nowhere but in `tl.load(p + ...)` and `p += ...`."""
    loaded: set[ast.expr] = set()
    for each in ast.walk(node):
        match each:
            case ast.Call(ast.Attribute(ast.Name("tl"), "load"), [address, *_]):
                while isinstance(address, ast.BinOp):
                    address = address.left
                loaded.add(address)
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load))
    return {each.arg for each in node.args.args} - {each.id for each in names if each not in loaded}


def constant(value: Any, kernel: DeviceKernel, members: set[str] | None = None) -> Any:
    """As `Rebuilder` takes it. An open integer takes a listed default."""
    match value := settled(value):
        case None | bool() | int() | float() | str() | LibraryName():
            return value
        case Integer():
            return value.__index__()
        case OpenValue() if kernel.language == "Numba" and not value.is_guess:
            return value.__index__()
        case Constexpr(inner):
            return inner if (inner := constant(inner, kernel)) == Unreadable() else Constexpr(inner)
        case DeviceKernel():
            return described(value)
        case ElementType() if kernel.language == "Numba":
            return LibraryName(f"numpy.{value.resolved()}")
        case ElementType():
            return LibraryName(f"triton.language.{_TRITON_TYPES.get(value.resolved(), value.resolved())}")
        case tuple() | list() if Unreadable() not in (items := tuple(constant(each, kernel) for each in value)):
            return items
        case UserModule() | UserClass() if members:
            found = {
                name: value.member(name) if isinstance(value, UserModule) else value.find(name) for name in members
            }
            named = {
                name: constant(each, kernel, members - {name}) for name, each in found.items() if each is not UNSET
            }
            return {name: each for name, each in sorted(named.items()) if each != Unreadable()}
    return Unreadable()


def usage_of(kernel: DeviceKernel) -> ParameterUsage:
    node = kernel.node
    if node not in _usages:
        _usages[node] = ParameterUsage()  # for a function that calls itself
        _usages[node] = UsageReader(node, lambda callee: _helper(callee, kernel.function.scope)).usage
    return _usages[node]


def global_value(node: ast.expr, scope: Namespace) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return scope.lookup(name, is_nested=True)
        case ast.Attribute(owner, name) if (found := global_value(owner, scope)) is not UNSET:
            return now().memo["attribute"](found, name) if isinstance(found, UserModule | LibraryName) else UNSET
    return UNSET


def _helper(callee: ast.expr, scope: Namespace) -> tuple[ast.FunctionDef, ParameterUsage] | None:
    found = global_value(callee, scope)
    return (found.node, usage_of(found)) if isinstance(found, DeviceKernel) else None


def fingerprint(value: Any) -> Any:
    """Equal for values that compile alike."""
    if isinstance(value, DeviceFunction):
        own = [(each.location, each.names) for each in value.with_callees()]
        return tuple((place, repr(sorted((name, _shallow(v)) for name, v in names.items()))) for place, names in own)
    return _shallow(value)


def _shallow(value: Any) -> str:
    return str(value.location) if isinstance(value, DeviceFunction) else repr(value)
