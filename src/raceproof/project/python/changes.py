"""Finds where a file's text may change a list, a dictionary or an object, under whatever name it gets there.

    TABLE = [[32], [32]]
    for row in TABLE: shrink(row)        # `row` lies one level inside it, and so does the parameter of `shrink`
    def shrink(sizes): sizes[0] = 16     # a change

The value is followed through variables, attributes, containers, arguments and results, in any order. Only the uses that
are listed here as harmless are taken to be so.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from raceproof.project.python.files import (
    DEFINITIONS,
    MUTATORS,
    PythonFile,
    assigned_names,
    mentioned_names,
    parameters_of,
    path_of,
)

MAX_DEPTH = 4
_ONLY_LOOK = {
    "abs", "all", "any", "bool", "callable", "float", "hasattr", "id", "int", "isinstance", "issubclass", "len",
    "print", "range", "repr", "round", "str", "super", "type",
    "add_argument", "count", "debug", "expand", "format", "index", "info", "join", "keys", "new_empty", "new_zeros",
    "parametrize", "permute", "repeat", "reshape", "view", "warning",
}  # fmt: skip
_READING_PACKAGES = ("torch", "triton", "numba", "numpy", "cupy", "math", "typing", "json", "logging", "os", "copy")
_CHANGING_PACKAGES = ("bisect", "heapq", "operator", "random")
# Each gives new containers, this many deep, around the items of its argument.
_COPIERS = {
    **dict.fromkeys(("min", "max", "next", "get", "getattr"), 0),
    **dict.fromkeys(("copy", "dict", "filter", "iter", "list", "reversed", "set", "sorted", "sum", "tuple"), 1),
    **{"values": 1, "chain": 1, "items": 2, "enumerate": 2, "product": 2, "zip": 2},
}
_HARMLESS_PARENTS = (
    ast.Compare, ast.UnaryOp, ast.FormattedValue, ast.Slice, ast.Subscript, ast.Expr, ast.If, ast.IfExp, ast.While,
    ast.Assert, ast.Raise, ast.ExceptHandler, ast.MatchValue, ast.MatchClass, ast.arg, ast.comprehension, ast.AnnAssign,
    *DEFINITIONS,
)  # fmt: skip

# An expression, and how many items or attributes deep it lies in the value. Below 0, it is a container around it.
Use = tuple[ast.AST, int]


class Change(NamedTuple):
    node: ast.AST
    is_in_sight: bool = True  # or else unknown code is only given the value


class Trace(NamedTuple):
    uses: frozenset[ast.AST]
    changes: frozenset[Change]


class FileUses:
    def __init__(self, file: PythonFile) -> None:
        self._file = file
        self._variables: dict[tuple[ast.AST, str], list[ast.Name]] = defaultdict(list)
        self._attributes: dict[str, list[ast.Attribute]] = defaultdict(list)
        self._classes = {each.name: each for each in file.parents if isinstance(each, ast.ClassDef)}
        for node, parent in file.parents.items():
            if isinstance(node, ast.Name) and (isinstance(node.ctx, ast.Load) or isinstance(parent, ast.AugAssign)):
                self._variables[self._home(node, node.id), node.id].append(node)
            elif isinstance(node, ast.Attribute):
                self._attributes[node.attr].append(node)
        self.of_global, self.of_attribute = cache(self._of_global), cache(self._of_attribute)
        self.of_variable, self.statements_around = cache(self._of_variable), cache(self._statements_around)

    def _of_global(self, name: str, depth: int, has_methods: bool) -> Trace:
        """The value has `depth` levels that can be changed. If it `has_methods`, to call it runs one."""
        return self._trace(self._variables.get((self._file.tree, name), ()), depth, has_methods)

    def _of_attribute(self, name: str, depth: int) -> Trace:
        return self._trace((each for each in self._attributes.get(name, ()) if isinstance(each.ctx, ast.Load)), depth)

    def _of_variable(self, function: ast.AST, name: str, depth: int) -> Trace:
        """From the places where this function names it."""
        return self._trace((each for each in ast.walk(function) if getattr(each, "id", "") == name), depth)

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        """Innermost first, up to the statement of the top level."""
        while (node := self._file.parents[node]) is not self._file.tree:
            yield node

    def function_around(self, node: ast.AST) -> ast.FunctionDef | ast.Lambda | None:
        """A function's decorators and defaults lie outside it."""
        for outer in self.enclosing(node):
            if isinstance(outer, ast.FunctionDef | ast.Lambda) and node in _body_of(outer):
                return outer
            node = outer
        return None

    def _statements_around(self, nodes: frozenset[ast.AST]) -> set[int]:
        """Those of the top level that hold one of the nodes, or may call a function that does."""
        direct, names = set[ast.AST](), set[str]()
        for node in nodes:
            outer = [node, *self.enclosing(node)]
            if not isinstance(self.function_around(node), ast.FunctionDef):
                direct.add(outer[-1])
            names |= {each.name for each in outer if isinstance(each, DEFINITIONS)}
        definitions: list[ast.FunctionDef | ast.ClassDef] = [*self._file.functions, *self._classes.values()]
        while callers := {each.name for each in definitions if mentioned_names(each) & names} - names:
            names |= callers
        return {
            number
            for number, statement in enumerate(self._file.tree.body)
            if statement in direct
            or any(mentioned_names(each) & names for each in getattr(statement, "decorator_list", [statement]))
        }

    def _home(self, node: ast.AST, name: str) -> ast.AST:
        function = None if name in self._file.rebound_globals else self.function_around(node)
        while function and name not in parameters_of(function) | assigned_names(*_body_of(function)):
            function = self.function_around(function)
        return function or self._file.tree

    def _trace(self, reads: Iterable[ast.AST], depth: int, has_methods: bool = True) -> Trace:
        pending: list[Use] = [(each, 0) for each in reads]
        seen, changes = set(pending), set[Change]()
        for node, level in pending:
            if not has_methods and getattr(self._file.parents[node], "func", None) is node:
                continue
            for step in self._next(node, level, depth) if level > -MAX_DEPTH else [Change(node, False)]:
                if isinstance(step, Change):
                    changes.add(step)
                elif step[1] < depth and step not in seen:
                    seen.add(step)
                    pending.append(step)
        return Trace(frozenset(node for node, _ in seen), frozenset(changes))

    def _next(self, node: ast.AST, level: int, depth: int) -> Iterator[Use | Change]:
        parent, copied = self._file.parents[node], level if level + 1 < depth else depth  # a copy shares the items
        match parent:
            case ast.Subscript(owner, _, context) | ast.Attribute(owner, _, context) if owner is node:
                call = self._file.parents[parent]
                if not isinstance(context, ast.Load) or getattr(parent, "attr", "") in (*MUTATORS, "__dict__"):
                    yield from [Change(parent)] if level >= 0 else [(call, level + 1)] * isinstance(call, ast.Call)
                    if isinstance(context, ast.Load) and getattr(call, "func", None) is not parent:
                        yield parent, level  # a method that is kept for later
                elif isinstance(parent, ast.Attribute) and isinstance(call, ast.Call) and call.func is parent:
                    yield from self._as_owner(call, parent.attr, level, depth)
                else:
                    yield parent, copied if isinstance(getattr(parent, "slice", None), ast.Slice) else level + 1
            case ast.Call(callee) if callee is node:
                for name in ("__call__", "forward"):
                    yield from self._as_first_parameter(name, level)
            case ast.Call():
                yield from self._as_argument(parent, node, level, depth)
            case ast.Starred() | ast.keyword(None):
                yield parent, level + 1
            case ast.AugAssign(target):
                yield from [Change(parent)] * (level >= 0) if target is node else self._held_by(target, copied)
            case ast.Assign(targets, value) if value is node:
                yield from (use for each in targets for use in self._held_by(each, level))
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value is node:
                yield from (*self._held_by(target, level), *[(parent, level)] * isinstance(parent, ast.expr))
            case ast.withitem(_, target):
                yield from self._held_by(target, level) if target else ()
            case ast.For(target, source) | ast.comprehension(target, source) if source is node:
                yield from self._held_by(target, level + 1)
            case ast.Dict(keys, values) if node in values and keys[values.index(node)] is None:
                yield parent, copied
            case ast.Tuple() | ast.List() | ast.Set() | ast.Dict() | ast.ListComp() | ast.SetComp() | ast.DictComp():
                yield parent, level - 1
            case ast.GeneratorExp():
                yield parent, level - 1
            case ast.BinOp():
                yield parent, copied
            case ast.keyword() | ast.BoolOp() | ast.Await():
                yield parent, level
            case ast.IfExp(test) if test is not node:
                yield parent, level
            case ast.Return() | ast.Yield() | ast.YieldFrom():
                yield from self._as_result(parent, level - isinstance(parent, ast.Yield))
            case ast.arguments():
                yield from self._as_parameters(self._file.parents[parent], None, level)
            case _ if not isinstance(parent, _HARMLESS_PARENTS):
                yield Change(parent, False)

    def _held_by(self, target: ast.expr, level: int) -> Iterator[Use]:
        match target:
            case ast.Name(name):
                yield from ((each, level) for each in self._variables.get((self._home(target, name), name), ()))
                if isinstance(next(each for each in (*self.enclosing(target), None) if _is_scope(each)), ast.ClassDef):
                    yield from self._held_by(ast.Attribute(target, name), level)
            case ast.Attribute(_, name):
                yield from ((each, level) for each in self._attributes.get(name, ()) if isinstance(each.ctx, ast.Load))
            case ast.Subscript(owner) | ast.Starred(owner):
                yield from self._held_by(owner, level - 1)
            case ast.Tuple(parts) | ast.List(parts):
                yield from (use for each in parts for use in self._held_by(each, level + 1))

    def _as_result(self, node: ast.AST, level: int) -> Iterator[Use]:
        name = getattr(self.function_around(node), "name", "")
        variables = (each for (_, own), reads in self._variables.items() if own == name for each in reads)
        for read in (*variables, *self._attributes.get(name, ())):
            call = self._file.parents[read]
            yield call if getattr(call, "func", None) is read else read, level  # a property is not called

    def _as_owner(self, call: ast.Call, method: str, level: int, depth: int) -> Iterator[Use | Change]:
        yield from self._as_first_parameter(method, level)
        if method in _COPIERS:
            yield call, level + 1 - _COPIERS[method] if level + 1 < depth else depth
        elif method not in _ONLY_LOOK and not self._functions(method):
            yield Change(call, level >= 0 and method.startswith("__"))

    def _as_argument(self, call: ast.Call, argument: ast.AST, level: int, depth: int) -> Iterator[Use | Change]:
        path = path_of(call.func)
        name, package = path[-1], self._file.imports.get(path[0], "").partition(".")[0]
        if not package and (functions := self._functions(name)):
            place = getattr(argument, "arg", None)
            if argument in call.args and not any(isinstance(each, ast.Starred) for each in call.args):
                place = call.args.index(argument)
            yield from (use for each in functions for use in self._as_parameters(each, place, level))
        elif not package and name in self._classes:
            yield call, level - 1
        elif name in MUTATORS and isinstance(call.func, ast.Attribute) and not package:
            is_spread = name in ("extend", "update") and not isinstance(argument, ast.keyword)
            if not is_spread or level + 1 < depth:
                yield from self._held_by(call.func.value, level - (not is_spread))
        elif name in _COPIERS:
            yield call, level + 1 - _COPIERS[name] if level + 1 < depth else depth
            if isinstance(argument, ast.keyword) or (name in ("get", "getattr", "min", "max") and call.args[1:]):
                yield call, level - (name == "dict")
        elif name == "shuffle" or name.endswith("object_list") or (name in ("setattr", "delattr", "vars")):
            yield from [Change(call)] * (level >= 0 and argument in call.args[:1])
        elif not (name in _ONLY_LOOK or package in _READING_PACKAGES or isinstance(call.func, ast.Subscript)):
            yield Change(call, package in _CHANGING_PACKAGES)

    def _functions(self, name: str) -> list[ast.FunctionDef]:
        """Those that a call by this name may run."""
        name, kind = "forward" if name == "apply" else name, self._classes.get(name)
        found = [each for each in getattr(kind, "body", ()) if getattr(each, "name", "") == "__init__"]
        return found + [each for each in self._file.functions if each.name == name]

    def _as_first_parameter(self, method: str, level: int) -> Iterator[Use]:
        for function in self._functions(method):
            for first in function.args.args[:1]:
                yield from ((each, level) for each in self._variables.get((function, first.arg), ()))

    def _as_parameters(self, function: ast.AST, place: int | str | None, level: int) -> Iterator[Use]:
        """The place is a position, a keyword, or None for any."""
        assert isinstance(function, ast.FunctionDef | ast.Lambda)
        spec, is_method = function.args, isinstance(self._file.parents[function], ast.ClassDef)
        names = [each.arg for each in (*spec.posonlyargs, *spec.args, *spec.kwonlyargs)]
        if place is not None:
            names = [place] if isinstance(place, str) else names[place : place + 1 + is_method]
        rest = [each.arg for each in (spec.vararg, spec.kwarg) if each]
        for name in (*names, *rest):
            yield from ((each, level - (name in rest)) for each in self._variables.get((function, name), ()))


def _body_of(function: ast.FunctionDef | ast.Lambda) -> list[ast.stmt] | list[ast.expr]:
    return function.body if isinstance(function, ast.FunctionDef) else [function.body]


def _is_scope(node: ast.AST | None) -> bool:
    return node is None or isinstance(node, DEFINITIONS)


uses_in = cache(FileUses)
