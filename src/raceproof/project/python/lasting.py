"""State that outlasts a call: globals and the attributes of objects, which earlier calls may have changed.

    def tie(self): self.b = self.a            # so `self.b` may be any tensor that the call has not allocated
    def grow(self, n): self.a = empty(n)      # so `self.a` has any size, but is a tensor of its own

A walk takes the first values, and another takes open ones.
"""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from raceproof.project.argument_traces import TENSOR_FACTORIES
from raceproof.project.python.changes import uses_in
from raceproof.project.python.escapes import changeable_depth, places_in, reachable
from raceproof.project.python.execution import now
from raceproof.project.python.files import (
    CONSTRUCTORS,
    DEFINITIONS,
    MOVERS,
    MUTATORS,
    PACKAGES,
    PythonFile,
    assigned_names,
    mentioned_names,
    path_of,
)
from raceproof.project.python.iterators import LazyItems
from raceproof.project.python.objects import LibraryObject, UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import OUTSIDE, within
from raceproof.project.python.snapshots import Snapshot
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensors import TensorView

Path = tuple[str, ...]
_ALLOCATES = re.compile(rf"{TENSOR_FACTORIES}|device_array(_like)?|arange|tensor|to_device")
_CONVERTS = ("cuda", "to", "view", "contiguous")


def left_behind(name: str, file: PythonFile, first: Any = UNSET, key: str = "") -> OpenValue:
    """What the global or attribute may hold, whose first value this is. Functions store to it, or to its `key`."""
    value = OpenValue(name, is_guess=True, default=first if isinstance(first, bool) else UNSET)
    value.places |= within(places_in(first)) | (frozenset() if _stored_names(file).get(key or name) else OUTSIDE)
    return value


def age(value: Any, file: PythonFile, is_any_instance: bool = False) -> None:
    """Lets the objects in it be new, or as the file's functions and their own methods may have left them."""
    steps: list[Callable[[], None]] = []
    code = [*file.functions, *(each for each in file.tree.body if is_any_instance and isinstance(each, ast.Assign))]
    for each in reachable(value):
        if isinstance(each, LazyItems):
            each.is_used = True
        elif isinstance(each, UserObject | UserClass) and not now().memo.get(("aged", each)):
            now().memo["aged", each] = True
            changes = dict.fromkeys([*_changed_members(each, code), *_changed_from_afar(each, file)])
            steps += filter(None, (_ageing(each, file, *change) for change in changes))
    for step in steps if steps and now().choose(False) else ():
        step()
    watch(value)


def watch(value: Any) -> None:
    """If the running call changes it, in whatever way, the next call must be followed too."""
    if isinstance(value, list | dict | UserObject | UserClass | OpenValue) and id(value) not in now().lasting:
        now().lasting[id(value)] = value, Snapshot(value)


def reopen_for_next_call() -> bool:
    """Says whether the call has changed anything that lasts."""
    snapshots = [snapshot for _, snapshot in now().lasting.values() if snapshot.is_outdated()]
    for reopen in [step for snapshot in snapshots for step in snapshot.changes().values()]:
        reopen()
    return bool(snapshots)


def _ageing(owner: UserObject | UserClass, file: PythonFile, path: Path, is_rebound: bool) -> Callable[[], None] | None:
    """The path starts at a member."""
    name, kind = path[0], owner.kind if isinstance(owner, UserObject) else owner

    def reopen() -> None:
        old = owner.members.get(name, first)
        owner.members[name] = left_behind(name, file, old, path[-1])

    match first := settled(owner.members.get(name, kind.find(name))):
        case _ if first is UNSET and is_rebound and not path[1:]:  # it has no first value
            reopen()
            return None
        case TensorView() if not is_rebound or path[1:] not in ((), ("data",)):
            return partial(forget_contents, first._storage.places)
        case OpenValue() if not is_rebound and path[-1] not in _stored_names(file):
            return None
        case TensorView() | OpenValue() | list() | dict() | tuple() | LibraryObject():
            return reopen
    return reopen if is_rebound and not path[1:] else None


def _changed_members(owner: UserObject | UserClass, code: Sequence[ast.AST]) -> list[tuple[Path, bool]]:
    """Each with whether it is assigned anew, and not only changed in place."""
    found, methods = [], _methods(owner.kind if isinstance(owner, UserObject) else owner)
    methods += [each for method in methods for each in _nested(method)]
    for function in dict.fromkeys([*methods, *code]):
        is_method = isinstance(owner, UserObject) and function in methods
        for path, is_rebound in _changes(function):
            if path[0] == "self" and path[1:] and is_method and getattr(function, "name", "") not in CONSTRUCTORS:
                names = sorted(owner.members) if path[1] == "*" else [path[1]]
                found += [((name, *path[2:]), is_rebound) for name in names]
            # An autograd function's context is no object of the user's.
            for start in range(1 + (path[0] in ("self", "ctx")), len(path)):
                found += [(path[start:], is_rebound)] * (path[start] in owner.members)
    return list(dict.fromkeys(found))


def _changed_from_afar(owner: UserObject | UserClass, file: PythonFile) -> Iterator[tuple[Path, bool]]:
    """By a function that is given one of its containers, or by another package that a method hands it to."""
    uses = uses_in(file)
    for name, held in owner.members.items():
        if isinstance(held, TensorView) and _moves_parameters(file):
            yield (name, "data"), True
        for change in (
            uses.of_attribute(name, changeable_depth(held)).changes if isinstance(held, list | dict | tuple) else ()
        ):
            if getattr(uses.function_around(change.node), "name", CONSTRUCTORS[0]) in CONSTRUCTORS:
                continue
            if change.is_in_sight:
                yield (name,), False
            else:
                now().premises[f"code that is not followed leaves {name} as it is"] = None
    for method in _methods(owner.kind) if isinstance(owner, UserObject) else ():
        callees = _given_itself(method)
        if any(each.name in callees and "setattr" in mentioned_names(each) for each in file.functions):
            yield from (((name,), True) for name in sorted(owner.members))
        if any(file.imports.get(each, PACKAGES[0]).partition(".")[0] not in PACKAGES for each in callees):
            now().premises[f"code that is not followed leaves the attributes of {owner.kind.name} as they are"] = None  # type: ignore[union-attr]


@cache
def _nested(function: ast.AST) -> list[ast.AST]:
    return [
        each for each in ast.walk(function) if isinstance(each, ast.FunctionDef | ast.Lambda) and each is not function
    ]


@cache
def _moves_parameters(file: PythonFile) -> bool:
    """As with `for each in model.parameters(): each.data = ...`."""
    functions = (each for each in file.functions if mentioned_names(each) & {"parameters", "named_parameters"})
    return any(path[1:] == ("data",) and is_rebound for each in functions for path, is_rebound in _changes(each))


def _methods(kind: UserClass) -> list[ast.AST]:
    return [each.node for base in kind.lineage() for each in base.members.values() if isinstance(each, UserFunction)]


@cache
def _given_itself(method: ast.AST) -> set[str]:
    """The first names of the callees that it passes `self` to."""
    calls = (each for each in ast.walk(method) if isinstance(each, ast.Call))
    return {path_of(each.func)[0] for each in calls if any(getattr(given, "id", "") == "self" for given in each.args)}


@cache
def _changes(function: ast.AST) -> list[tuple[Path, bool]]:
    """An attribute that gets a second name may be changed through that."""
    found = []
    for node in ast.walk(function):
        match node:
            case ast.Attribute(owner, "__dict__") | ast.Call(ast.Name("vars"), [owner]):
                found.append(((*path_of(owner), "*"), True))
            case ast.Attribute(_, _, ast.Store() | ast.Del()) | ast.Subscript(_, _, ast.Store() | ast.Del()):
                found.append((path_of(node), isinstance(node, ast.Attribute)))
            case ast.Attribute(owner, method) if method in MOVERS:
                found.append(((*path_of(owner), "data"), True))
            case ast.Attribute(owner, method) if method in MUTATORS or (method.endswith("_") and method[0] != "_"):
                found.append((path_of(owner), False))
            case ast.Call() if named := _store_by_name(node):
                found.append((named[0], True))
    changed = {path[0] for path, _ in found}
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(name)], ast.Attribute() | ast.Subscript() as value) if name in changed:
                found += [((*path_of(value), *path[1:]), is_new) for path, is_new in found if path[0] == name]
    return found


def _store_by_name(call: ast.Call) -> tuple[Path, ast.expr] | None:
    match call:
        case ast.Call(ast.Name("setattr") | ast.Attribute(_, "__setattr__"), [owner, name, value]) | ast.Call(
            ast.Attribute(owner, "register_buffer" | "register_parameter"), [name, value, *_]
        ):
            return (*path_of(owner), str(name.value) if isinstance(name, ast.Constant) else "*"), value
    return None


@cache
def _stored_names(file: PythonFile) -> dict[str, bool]:
    """The globals and attributes that functions store to, with whether they get only what no other is given."""
    verdicts: dict[str, bool] = {}
    for function in (each for each in file.functions if each.name not in CONSTRUCTORS):
        stores = list(_stores(function, file.rebound_globals))
        uses = Counter(_origin(value) for _, value in stores)
        for loop in (each for each in ast.walk(function) if isinstance(each, ast.For | ast.While)):  # in each round
            uses.update(
                {_origin(value) for _, value in _assignments(loop) if isinstance(value, ast.Name)}
                - assigned_names(loop)
            )
        for name, value in stores:
            is_new = uses[_origin(value)] == 1 and _is_new(value, name, function)
            verdicts[name] = is_new and verdicts.get(name, True)
    for name, value in (pair for each in file.tree.body if not isinstance(each, DEFINITIONS) for pair in _named(each)):
        if name in file.rebound_globals and isinstance(value, ast.Name | ast.Subscript | ast.Attribute):
            verdicts[name] = False  # its first value is another's
    return verdicts


def _named(statement: ast.stmt) -> Iterator[tuple[str, ast.expr]]:
    return ((path_of(target)[-1], value) for target, value in _assignments(statement))


def _origin(value: ast.expr) -> Any:
    match value:
        case ast.Call(ast.Attribute(owner, method)) if method in _CONVERTS:
            return _origin(owner)
    return getattr(value, "id", value)


def _stores(function: ast.FunctionDef, global_names: set[str]) -> Iterator[tuple[str, ast.expr]]:
    for target, value in _assignments(function):
        if not isinstance(target, ast.Name) or target.id in global_names:
            yield path_of(target)[-1], value
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Attribute(owner, method), arguments, keywords) if method in MUTATORS:
                given = [*arguments[-1:], *(each.value for each in keywords)] if method != "pop" else []
                yield from ((path_of(owner)[-1], each) for each in given)
            case ast.Call(ast.Attribute(_, "set_"), [value, *_]):
                yield "data", value
            case ast.Call() if named := _store_by_name(node):
                yield named[0][-1], named[1]


def _assignments(function: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Tuple(left)], ast.Tuple(right)) if len(left) == len(right):
                is_swap = sorted(map(ast.unparse, left)) == sorted(map(ast.unparse, right))  # it ties nothing
                yield from zip(left, [ast.Constant(0) for _ in left] if is_swap else right, strict=True)
            case ast.Assign(targets, value):
                yield from ((each, value) for target in targets for each in getattr(target, "elts", [target]))
            case ast.AugAssign(target, _, ast.List() | ast.Tuple() as value):
                yield target, value
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value) | ast.NamedExpr(target, value):
                yield target, value


def _is_new(value: ast.expr, holder: str, function: ast.FunctionDef, is_local: bool = False) -> bool:
    match value:
        case ast.BinOp(left, _, right):  # unless it joins sequences
            return not any(isinstance(each, ast.List | ast.Tuple) for each in (left, right))
        case ast.Constant() | ast.Compare() | ast.Dict([]) | ast.List([]):
            return True
        case ast.Call(ast.Attribute(owner, method)) if method in _CONVERTS:
            return _is_new(owner, holder, function, is_local)
        case ast.Call(ast.Attribute(owner, "get")) | ast.Subscript(owner) if is_local:
            return path_of(owner)[-1] == holder  # `buffer = cache.get(key)`, before it is filled in
        case ast.Call(callee):
            return bool(_ALLOCATES.fullmatch(path_of(callee)[-1]))
        case ast.Name(name) if not is_local and name not in {each.arg for each in function.args.args}:
            given = [each for target, each in _assignments(function) if getattr(target, "id", "") == name]
            return bool(given) and all(_is_new(each, holder, function, True) for each in given)
    return False
