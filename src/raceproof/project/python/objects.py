"""The interpreter's modules, scopes, functions and classes.

A module is never run from top to bottom. To look a global up runs just the statements that bind or change it.
"""

import ast
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from raceproof.core.source import Location
from raceproof.project.python.execution import Raised, now
from raceproof.project.python.files import (
    ProjectFiles,
    PythonFile,
    mentioned_names,
    parameters_of,
)
from raceproof.project.python.integers import Integer
from raceproof.project.python.open_values import UNSET, OpenValue, settled

_PLAIN_BASES = ("Module", "Function", "ABC", "NamedTuple", "object")
OPEN_KEYWORDS = "**"  # under this name, a call passes the open value of `**rest`


class CallRunner(Protocol):
    files: ProjectFiles

    def run_block(self, statements: list[ast.stmt], scope: "Namespace") -> Any: ...
    def run_function(self, function: "UserFunction", scope: "Namespace") -> Any: ...
    def module_at(self, stem: str) -> "UserModule": ...
    def left_behind(self, name: str, file: PythonFile, first: Any = UNSET) -> OpenValue: ...
    def as_left(self, module: "UserModule", name: str, value: Any, skipped: range) -> Any: ...

    def joined(self, rest: OpenValue, known: dict[str, Any]) -> OpenValue: ...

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

    @property
    def running(self) -> "Namespace | None":
        """The scope of the statement that is running."""
        return self.scopes[self._running[-1]] if self._running else None

    def run_statement(self, number: int) -> "Namespace":
        if number not in self.scopes and self.file:
            scope = self.scopes[number] = Namespace(self, before=number)
            self._running.append(number)
            walk = now()
            outer = walk.place, walk.handlers, walk.is_asserting, walk.is_decorating  # of the code that needs it
            walk.setups, walk.handlers, walk.is_asserting, walk.is_decorating = walk.setups + 1, 0, False, False
            try:
                self.runner.run_block([self.file.tree.body[number]], scope)
            finally:
                self._running.pop()
                walk.setups -= 1
                walk.place, walk.handlers, walk.is_asserting, walk.is_decorating = outer
        return self.scopes[number]

    def lookup(self, name: str, before: int | None = None) -> Any:
        if self.file is None:
            return UNSET
        if name in self.file.rebound_globals and name not in self.rebound:
            self.rebound[name] = self.runner.left_behind(name, self.file)
        if name in self.rebound:
            return self.rebound[name]
        touched = self.file.touched
        if before is None and self.running and name in self.running.variables:
            return self.running.lookup(name)
        if before is None and self._running and (found := self.lookup(name, self._running[-1])) is not UNSET:
            return found
        end, latest = len(touched) if before is None else before, 0
        for number in reversed(range(end)):
            if name in touched[number] or "*" in touched[number]:
                scope, latest = self.run_statement(number), max(latest, number)
                found = scope.variables.get(name, UNSET)
                for module in scope.starred if found is UNSET else ():
                    found = module(name)
                if isinstance(found, Deferred) and not isinstance(
                    found := found(), list | dict | UserObject | UserModule
                ):
                    return found
                if found is not UNSET:
                    return self.runner.as_left(self, name, found, range(latest + 1, end))
        return UNSET

    def exported(self, name: str) -> Any:
        """For `from module import *`."""
        listed = self.lookup("__all__") if name != "__all__" else ()
        is_public = name in listed if isinstance(listed, list | tuple) else not name.startswith("_")
        return self.member(name) if is_public else UNSET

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
        if name in self.global_names:
            return self.module.lookup(name)
        is_top = self.parent is None and self.before is not None
        # A later statement, or a function, may have assigned to it since this statement did.
        if is_top and is_nested and (found := self.module.lookup(name)) is not UNSET:
            return found
        if is_top and name in self.variables and name in self.module.rebound and self.module.file:
            return self.module.runner.left_behind(name, self.module.file, self.variables[name])
        if name in self.variables and not (self.is_class and is_nested):
            found = self.variables[name]
            return found() if isinstance(found, Deferred) else found
        if self.parent:
            return self.parent.lookup(name, is_nested or self.before is None)
        return UNSET if is_top and is_nested else self.module.lookup(name, self.before)

    def holder_of(self, name: str) -> "Namespace | None":
        """The scope that has it, of those around a function's code. No statement is run."""
        if name in self.variables and not self.is_class:
            return self
        if self.parent:
            return self.parent.holder_of(name)
        running = self.module.running
        return running if running and name in running.variables else None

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
        own = {name: value for name, value in named.items() if name in names[len(spec.posonlyargs) :]}
        given = {**self.defaults, **dict(zip(positional, arguments, strict=False)), **own}
        rest = named.pop(OPEN_KEYWORDS, None)
        bound = {name: given[name] if name in given else open_keyword(name, rest) for name in names}
        if spec.vararg:
            bound[spec.vararg.arg] = arguments[len(positional) :]
        if spec.kwarg:
            bound[spec.kwarg.arg] = {name: value for name, value in named.items() if name not in own and name[0] != "*"}
        bound |= {name[1:]: value for name, value in named.items() if name[0] == "*"}  # of a start, whose rest is open
        if spec.kwarg and rest is not None:
            bound[spec.kwarg.arg] = self.scope.module.runner.joined(rest, bound[spec.kwarg.arg])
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

    def captured(self) -> list[tuple[Namespace, str]]:
        """The variables that it names of the calls, or the statement, around it."""
        names = sorted(mentioned_names(self.node) - parameters_of(self.node))
        return [(scope, name) for name in names if (scope := self.scope.holder_of(name))]


def open_keyword(name: str, rest: OpenValue | None) -> Any:
    """For a parameter that a call does not name. It may come from `**rest`."""
    return OpenValue(name, is_guess=True) if rest is None else rest.member((name,))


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

    @property
    def has_unread_base(self) -> bool:
        """One that may set any attribute."""
        bases = (base for each in self.lineage() for base in each.bases if not isinstance(base, UserClass))
        return any(
            str(getattr(base, "path", getattr(base, "name", ""))).rpartition(".")[2] not in _PLAIN_BASES
            for base in bases
        )

    def all_fields(self) -> list[str]:
        return list(dict.fromkeys(name for each in reversed(self.lineage()) for name in each.fields))

    def __call__(self, /, *arguments: Any, **named: Any) -> "UserObject":
        if any(each.hooks for each in self.lineage()) or self.derives_from("Enum", "IntEnum", "StrEnum", "Flag"):
            raise ValueError(self)  # so its instance is an open value, and its methods are unknown code
        made = UserObject(self, arguments=(*arguments, *named.values()))
        (constructor_of(self.lineage()) or self.fill_fields)(made, *arguments, **named)
        return made

    def fill_fields(self, made: "UserObject", /, *arguments: Any, **named: Any) -> None:
        """The constructor of a dataclass or a named tuple."""
        rest = named.pop(OPEN_KEYWORDS, None)
        fresh = {name: each for name in self.all_fields() if isinstance(each := self.find(name), DefaultFactory)}
        made.members.update({name: open_keyword(name, rest) for name in self.all_fields() if rest is not None})
        made.members.update({name: each.make() for name, each in fresh.items()})
        defaults = {name: self.find(name) for name in self.all_fields() if name not in made.members}
        made.members.update({name: each for name, each in defaults.items() if each is not UNSET})
        made.members.update(zip(self.all_fields(), arguments, strict=False), **named)
        if callable(finish := made.kind.find("__post_init__")):
            finish(made)


def constructor_of(lineage: list[UserClass]) -> Any:
    """None if none of the classes has one."""
    first = next((each for each in lineage if each.fields or "__init__" in each.members), None)
    return first and first.members.get("__init__", first.fill_fields)


@dataclass(eq=False)
class UserObject:
    kind: UserClass
    members: dict[str, Any] = field(default_factory=dict)
    arguments: tuple[Any, ...] = ()  # a library's base class may keep these in members of its own
    is_given: bool = False  # by a caller out of sight, which may have added attributes

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        method = next(filter(callable, map(self.kind.find, ("__call__", "forward"))))
        return method(self, *arguments, **named)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, UserObject) and bool(self.kind.all_fields()) and now().guess())

    __hash__ = object.__hash__

    def __iter__(self) -> Any:
        if not self.kind.fields:
            raise TypeError(self)
        return (self.members.get(name, self.kind.find(name)) for name in self.kind.all_fields())


class Inherited(NamedTuple):
    """`super()`."""

    instance: UserObject
    classes: list[UserClass]


class LibraryObject:
    """An object of a library's that has just the given members. Any other is open."""

    arguments: tuple[Any, ...] = ()  # those others may be these

    def __init__(self, **members: Any) -> None:
        self.members = members


def refuse(*_: Any, **__: Any) -> None:
    raise Raised("SystemExit")
