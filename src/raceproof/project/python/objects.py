"""The interpreter's modules, scopes, functions and classes.

A module is never run from top to bottom. To look a global up runs just the statements that bind or change it.
"""

import ast
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from raceproof.core.source import Location
from raceproof.project.python.execution import Raised, now
from raceproof.project.python.files import (
    ProjectFiles,
    PythonFile,
    exposed_names,
    guards_of,
    lent_names,
    mentioned_names,
    mutated_names,
)
from raceproof.project.python.integers import Integer
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import ANYWHERE
from raceproof.project.python.tensors import TensorView


class CallRunner(Protocol):
    files: ProjectFiles

    def run_block(self, statements: list[ast.stmt], scope: "Namespace") -> Any: ...
    def run_function(self, function: "UserFunction", scope: "Namespace") -> Any: ...
    def module_at(self, stem: str) -> "UserModule": ...
    def left_behind(self, name: str, file: PythonFile, first: Any = UNSET) -> OpenValue: ...
    def age(self, value: Any, file: PythonFile) -> None: ...
    def watch(self, value: Any) -> None: ...


@dataclass(eq=False)
class UserModule:
    runner: CallRunner
    stem: str  # its path less any `.py`
    file: PythonFile | None
    scopes: dict[int, "Namespace"] = field(default_factory=dict)
    _running: list[int] = field(default_factory=list)

    @property
    def rebound(self) -> dict[str, Any]:
        """The globals that functions and other modules assign to."""
        return self.scopes.setdefault(-1, Namespace(self)).variables

    def run_statement(self, number: int) -> "Namespace":
        if number not in self.scopes and self.file:
            scope = self.scopes[number] = Namespace(self, before=number)
            self._running.append(number)
            place = now().place
            now().setups += 1
            try:
                self.runner.run_block([self.file.tree.body[number]], scope)
            finally:
                self._running.pop()
                now().setups -= 1
                now().place = place
        return self.scopes[number]

    def lookup(self, name: str, before: int | None = None) -> Any:
        if self.file is None:
            return UNSET
        if name in self.file.rebound_globals and name not in self.rebound:
            self.rebound[name] = self.runner.left_behind(name, self.file)
        if name in self.rebound:
            return self.rebound[name]
        touched = self.file.touched
        if before is None and self._running and (found := self.lookup(name, self._running[-1])) is not UNSET:
            return found
        end, latest = len(touched) if before is None else before, 0
        for number in reversed(range(end)):
            if name in touched[number] or "*" in touched[number]:
                scope, latest = self.run_statement(number), max(latest, number)
                found = scope.variables.get(name, UNSET)
                for module in scope.starred if found is UNSET else ():
                    found = module(name)
                if found is not UNSET:
                    return found() if isinstance(found, Deferred) else self._since(name, found, range(latest + 1, end))
        return UNSET

    def _since(self, name: str, value: Any, skipped: range) -> Any:
        """The global as the skipped statements, and functions that may have run, leave it."""
        assert self.file
        statements, held = self.file.tree.body, settled(value)
        is_changed = any(file and name in file.changed_imports for file in self.runner.files.read.values())
        if isinstance(held, TensorView):
            is_changed |= self.file.moves_tensors
            variables = (each for scope in self.scopes.values() for each in scope.variables.items())
            views = {key for key, each in variables if isinstance(each, TensorView) and each._storage is held._storage}
            if name in self.file.mutated_globals or any(exposed_names(statements[n]) & views for n in skipped):
                held._storage.forget()
        elif isinstance(held, Integer | OpenValue):
            is_changed |= isinstance(held, OpenValue) and name in self.file.mutated_globals
            mentions = (mentioned_names(statements[n]) for n in skipped if isinstance(held, OpenValue))
            is_changed |= any(name in each and each & self.file.changers for each in mentions)
        elif isinstance(held, UserFunction) and ("state", held) not in now().memo:
            now().memo["state", held] = True
            held.forget_state()
        if isinstance(held, Integer | OpenValue | TensorView):
            for number in guards_of(self.file, name, skipped, isinstance(held, TensorView)):
                self.run_statement(number)
        if isinstance(held, dict | list | UserObject | UserClass | UserFunction):
            is_changed |= name in self.file.mutated_globals
            is_changed |= isinstance(held, dict) and any(key in self.file.stored_keys for key in held)
            is_changed |= isinstance(held, dict | list | UserObject) and any(
                name in lent_names(statements[n], isinstance(held, UserObject)) for n in skipped
            )
        if not is_changed:
            self.runner.age(held, self.file)
            return value
        if (self, name) not in now().memo:
            now().memo[self, name] = self.runner.left_behind(name, self.file, held) if now().choose(False) else value
        self.runner.watch(now().memo[self, name])
        return now().memo[self, name]

    def member(self, name: str) -> Any:
        stem = os.path.join(self.stem, name)
        is_module = self.runner.files.source_of(stem) or (self.file is None and os.path.isdir(stem))
        key = ("importing", self, name)
        if key not in now().memo:  # a package may import its own submodule, or modules each other
            now().memo[key] = True
            found = self.lookup(name)
            del now().memo[key]
            if found is not UNSET:
                return found
        return self.runner.module_at(stem) if is_module else UNSET


@dataclass
class Deferred:
    """An imported name, which is looked up only if it is used."""

    find: Callable[[], Any]

    def __call__(self) -> Any:
        return self.find()


@dataclass(eq=False)
class Namespace:
    module: UserModule
    parent: "Namespace | None" = None
    before: int | None = None  # for a statement at the top level, its number
    variables: dict[str, Any] = field(default_factory=dict)
    outer_names: set[str] = field(default_factory=set)  # declared `nonlocal`
    global_names: set[str] = field(default_factory=set)
    is_class: bool = False  # its functions do not see its names
    is_comprehension: bool = False
    starred: list[Callable[[str], Any]] = field(default_factory=list)

    def lookup(self, name: str, is_nested: bool = False) -> Any:
        if name in self.variables and not (self.is_class and is_nested):
            found = self.variables[name]
            return found() if isinstance(found, Deferred) else found
        if self.parent:
            return self.parent.lookup(name, is_nested or self.before is None)
        return self.module.lookup(name, None if is_nested else self.before)

    def assign(self, name: str, value: Any) -> None:
        if name in self.global_names:
            self.module.rebound[name] = value
            return
        scope: Namespace | None = self
        while scope and name in self.outer_names and (scope is self or name not in scope.variables):
            scope = scope.parent
        (scope or self).variables[name] = value

    def place(self, node: ast.stmt | ast.expr) -> Location:
        return Location(self.module.file.path if self.module.file else "", node.lineno, node.col_offset + 1)


@dataclass(eq=False)
class UserFunction:
    node: ast.FunctionDef | ast.Lambda
    scope: Namespace
    defaults: dict[str, Any]
    members: dict[str, Any] = field(default_factory=dict)
    binding: str = "method"  # in a class: or "staticmethod", "classmethod", "property"
    results: dict[Any, Any] | None = None  # under `functools.cache`, which hands out one tensor again and again

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "lambda")

    @property
    def parameters(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args, *self.node.args.kwonlyargs]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        spec, names = self.node.args, [each.arg for each in self.parameters]
        positional = names[: len(names) - len(spec.kwonlyargs)]
        own = {name: value for name, value in named.items() if name in names}
        bound = {**self.defaults, **dict(zip(positional, arguments, strict=False)), **own}
        if spec.vararg:
            bound[spec.vararg.arg] = arguments[len(positional) :]
        if spec.kwarg:
            bound[spec.kwarg.arg] = {name: value for name, value in named.items() if name not in own and name[0] != "*"}
        bound |= {name[1:]: value for name, value in named.items() if name[0] == "*"}  # of a start, whose rest is open
        bound |= {name: OpenValue(name) for name in names if name not in bound}
        results = {} if self.results is None else self.results
        key = () if self.results is None else tuple(_cache_key(bound[name]) for name in sorted(bound))
        shared = (each for each, result in results.items() if not isinstance(result, int | Integer))
        key = next((each for each in shared if _may_equal(each, key)), key)
        if key not in results:
            results[key] = self.scope.module.runner.run_function(
                self, Namespace(self.scope.module, self.scope, variables=bound)
            )
        if self.results is not None:
            self.scope.module.runner.watch(results[key])
        return results[key]

    def forget_state(self) -> None:
        """Opens the variables that a closure changes in the call which made it, since it may have run unseen."""
        if self.scope.before is None and isinstance(self.node, ast.FunctionDef):
            rebound = {name for each in ast.walk(self.node) if isinstance(each, ast.Nonlocal) for name in each.names}
            changed = rebound | (mutated_names(*self.node.body) - {each.arg for each in self.parameters})
            for name in sorted(changed & self.scope.variables.keys()):
                self.scope.variables[name] = OpenValue(name, ANYWHERE, is_guess=True)


def _may_equal(one: Any, other: Any) -> bool:
    """The path forks on keys that hold open values."""
    if type(one) is type(other) is tuple:
        return len(one) == len(other) and all(map(_may_equal, one, other))
    return one == other or (not (isinstance(one, str) and isinstance(other, str)) and now().guess(False))


def _cache_key(value: Any) -> Any:
    if isinstance(value := settled(value), tuple | dict):
        return tuple(map(_cache_key, value.items() if isinstance(value, dict) else value))
    if isinstance(value, Integer):
        return value.expression
    return str(value + 0) if isinstance(value, int) else repr(value) if isinstance(value, str) else id(value)


@dataclass
class DefaultFactory:
    """Of a dataclass's field."""

    make: Callable[[], Any]


@dataclass(eq=False)
class UserClass:
    name: str
    bases: list[Any]
    members: dict[str, Any]
    fields: list[str]  # annotated names, which a dataclass or a NamedTuple takes as arguments
    hooks: list[str]  # methods that Python calls unasked, such as `__getattr__` or a property's setter

    def lineage(self) -> list["UserClass"]:
        """The order in which members are sought: a class comes after all that inherit from it."""
        every = [self, *(each for base in self.bases if isinstance(base, UserClass) for each in base.lineage())]
        return [each for n, each in enumerate(every) if each not in every[n + 1 :]]

    def find(self, name: str) -> Any:
        return next((each.members[name] for each in self.lineage() if name in each.members), UNSET)

    def derives_from(self, *names: str) -> bool:
        """From a library's class with one of these names."""
        bases = (base for each in self.lineage() for base in each.bases)
        return any(str(getattr(base, "path", "")).rpartition(".")[2] in names for base in bases)

    def all_fields(self) -> list[str]:
        return list(dict.fromkeys(name for each in reversed(self.lineage()) for name in each.fields))

    def __call__(self, /, *arguments: Any, **named: Any) -> "UserObject":
        if any(each.hooks for each in self.lineage()) or self.derives_from("Enum", "IntEnum", "StrEnum", "Flag"):
            raise TypeError(self)  # so its instance is an open value, and its methods are unknown code
        made = UserObject(self, arguments=(*arguments, *named.values()))
        if self.find("__init__") is UNSET:
            fresh = {name: each for name in self.all_fields() if isinstance(each := self.find(name), DefaultFactory)}
            made.members.update({name: each.make() for name, each in fresh.items()})
            made.members.update(zip(self.all_fields(), arguments, strict=False), **named)
        for name, given in (("__init__", (arguments, named)), ("__post_init__", ((), {}))):
            if callable(method := self.find(name)):
                method(made, *given[0], **given[1])
        return made


@dataclass(eq=False)
class UserObject:
    kind: UserClass
    members: dict[str, Any] = field(default_factory=dict)
    arguments: tuple[Any, ...] = ()  # a library's base class may keep these in members of its own

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        method = next(filter(callable, map(self.kind.find, ("__call__", "forward"))))
        return method(self, *arguments, **named)

    def __iter__(self) -> Any:
        if not self.kind.fields:
            raise TypeError(self)
        return (self.members.get(name, self.kind.find(name)) for name in self.kind.all_fields())


class LibraryObject:
    """An object of a library's that has just the given members. Any other is open."""

    def __init__(self, **members: Any) -> None:
        self.members = members


def refuse(*_: Any, **__: Any) -> None:
    raise Raised
