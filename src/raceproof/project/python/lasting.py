"""State that outlasts a call: globals and the attributes of objects, which earlier calls may have changed.

    def tie(self): self.b = self.a            # so `self.b` may be any tensor that the call has not allocated
    def grow(self, n): self.a = empty(n)      # so `self.a` has any size, but is a tensor of its own

A walk takes the first values, and another takes open ones.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

from raceproof.project.python.escapes import places_in, reachable
from raceproof.project.python.execution import now
from raceproof.project.python.files import MUTATORS, PythonFile, path_of
from raceproof.project.python.objects import UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import OUTSIDE
from raceproof.project.python.tensors import TensorView

_ALLOCATES = re.compile(r"(new_)?(empty|zeros|ones|full|randn?|device_array)(_like)?|arange|clone|tensor|to_device")
_CONVERTS = ("cuda", "to", "view", "contiguous")


def left_behind(name: str, file: PythonFile, first: Any = UNSET) -> OpenValue:
    """What the global or attribute may hold, whose first value this is."""
    is_flag = isinstance(first, bool)
    value = OpenValue(name, is_guess=not is_flag, default=first if is_flag else UNSET)
    value.places |= places_in(first) | (frozenset() if name in _holders_of_new_tensors(file) else OUTSIDE)
    return value


def age(value: Any, file: PythonFile) -> None:
    """Lets the objects in it be new, or as the file's functions and their own methods may have left them."""
    changed = []
    for each in reachable(value):
        if isinstance(each, UserObject | UserClass) and not now().memo.get(("aged", each)):
            now().memo["aged", each] = True
            changed += [(each, name, is_rebound) for name, is_rebound in _changed_members(each, file).items()]
    if changed and now().choose(False):
        for owner, name, is_rebound in changed:
            kind = owner.kind if isinstance(owner, UserObject) else owner
            first = settled(owner.members.get(name, kind.find(name)))
            if is_rebound or isinstance(first, list | dict):
                owner.members[name] = left_behind(name, file, first)
            elif isinstance(first, TensorView):
                first._storage.forget()


def _changed_members(owner: UserObject | UserClass, file: PythonFile) -> dict[str, bool]:
    """Each with whether it is assigned anew, and not only changed in place."""
    is_object, found = isinstance(owner, UserObject), dict[str, bool]()
    lineage = owner.kind.lineage() if isinstance(owner, UserObject) else owner.lineage()
    methods = [each.node for kind in lineage for each in kind.members.values() if isinstance(each, UserFunction)]
    for function in dict.fromkeys([*methods, *file.functions]):
        for (*holder, name), is_rebound in _changes(function):
            if holder == ["self"]:
                is_ours = is_object and function in methods and "init__" not in getattr(function, "name", "")
            else:  # an autograd function's context is no object of the user's
                is_ours = holder not in ([], ["ctx"]) and name in owner.members
            found |= {name: is_rebound or found.get(name, False)} if is_ours else {}
    return found


@cache
def _changes(function: ast.AST) -> list[tuple[tuple[str, ...], bool]]:
    """An attribute that gets a second name may be changed through that."""
    found = []
    for node in ast.walk(function):
        match node:
            case ast.Attribute(_, _, ast.Store()) | ast.Subscript(_, _, ast.Store() | ast.Del()):
                found.append((path_of(node), isinstance(node, ast.Attribute)))
            case ast.Attribute(owner, method) if method in MUTATORS or (method.endswith("_") and method[0] != "_"):
                found.append((path_of(owner), False))
    changed = {path[0] for path, _ in found}
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Name(name)], ast.Attribute() | ast.Subscript() as value) if name in changed:
                found.append((path_of(value), False))
    return found


@cache
def _holders_of_new_tensors(file: PythonFile) -> set[str]:
    """The globals and attributes to which functions give nothing but numbers and tensors that no other is given."""
    verdicts: dict[str, bool] = defaultdict(lambda: True)
    for function in (each for each in file.functions if "init__" not in each.name):
        stores = list(_stores(function, file.rebound_globals))
        uses = Counter(getattr(value, "id", value) for _, value in stores)
        for name, value in stores:
            verdicts[name] &= uses[getattr(value, "id", value)] == 1 and _is_new(value, name, function)
    return {name for name, is_new in verdicts.items() if is_new}


def _stores(function: ast.FunctionDef, global_names: set[str]) -> Iterator[tuple[str, ast.expr]]:
    for target, value in _assignments(function):
        if not isinstance(target, ast.Name) or target.id in global_names:
            yield path_of(target)[-1], value
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Attribute(owner, method), arguments, keywords) if method in MUTATORS:
                given = [*arguments[-1:], *(each.value for each in keywords)] if method != "pop" else []
                yield from ((path_of(owner)[-1], each) for each in given)


def _assignments(function: ast.FunctionDef) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Tuple(left)], ast.Tuple(right)) if len(left) == len(right):
                is_swap = sorted(map(ast.unparse, left)) == sorted(map(ast.unparse, right))  # it ties nothing
                yield from zip(left, [ast.Constant(0) for _ in left] if is_swap else right, strict=True)
            case ast.Assign(targets, value):
                yield from ((each, value) for target in targets for each in getattr(target, "elts", [target]))
            case ast.AnnAssign(target, _, ast.expr() as value) | ast.For(target, value) | ast.NamedExpr(target, value):
                yield target, value


def _is_new(value: ast.expr, holder: str, function: ast.FunctionDef, is_local: bool = False) -> bool:
    match value:
        case ast.Constant() | ast.BinOp() | ast.Compare() | ast.Dict([]) | ast.List([]):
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
