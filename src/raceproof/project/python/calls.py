"""Evaluates calls: of the user's functions, of models, and of unknown code."""

import ast
import builtins
import re
from functools import partial
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python import libraries
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.escapes import (
    attempt,
    change_behind,
    derived,
    from_keeper,
    may_overlap,
    places_in,
    places_seen_by,
    unknown_result,
)
from raceproof.project.python.evaluator import Evaluator
from raceproof.project.python.execution import ANY_FUNCTION, DECIDED, now
from raceproof.project.python.files import (
    path_of,
)
from raceproof.project.python.integers import sources_of
from raceproof.project.python.iterators import items_of
from raceproof.project.python.kernels import DeviceKernel
from raceproof.project.python.objects import OPEN_KEYWORDS, Namespace, UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.places import overlap, within
from raceproof.project.python.snapshots import Snapshot

# These methods of torch's modules, and of named tuples, set no attribute and call none of the user's methods.
_OF_MODULES = (
    "__init__", "_asdict", "_replace", "bfloat16", "buffers", "children", "cuda", "eval", "float", "half", "modules",
    "named_parameters", "parameters", "requires_grad_", "state_dict", "to", "train", "zero_grad",
)  # fmt: skip
_READING = ("get", "items", "keys", "values", "copy", "index", "count")
_VALIDATES = re.compile("check(?!point)|valid|assert|verify|require(?!s_grad)")
_SETS_ENVIRONMENT = re.compile(r"environ(\[.*\] *=[^=]|\.(update|setdefault))|putenv")


class CallReader(Evaluator):
    def _call(self, node: ast.Call, scope: Namespace) -> Any:
        callee, named, rest = self.value(node.func, scope), dict[str, Any](), []
        name = getattr(node.func, "attr", getattr(node.func, "id", "result"))
        given = self.operands(node.args, scope)
        try:
            arguments = spread(node.args, given)
        except TypeError:  # of `*unknown`
            now().given_overlaps |= {name} if any(getattr(each, "is_guess", False) for each in given) else set()
            return unknown_result(name, callee, *given, *(self.value(each.value, scope) for each in node.keywords))
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            if keyword.arg or isinstance(value, dict):
                named.update({keyword.arg: value} if keyword.arg else value)
            else:
                now().premises[f"**{ast.unparse(keyword.value)} overrides no default"] = None
                rest.append(value)
        if rest and _takes_open_keywords(callee):
            named[OPEN_KEYWORDS] = (
                rest[0] if isinstance(rest[0], OpenValue) and not rest[1:] else derived("named", *rest)
            )
        elif rest and not (isinstance(callee, LibraryName) and callee.path.startswith("torch.")):
            return unknown_result(name, callee, *arguments, *named.values(), *rest)
        now().place = scope.place(node)
        if name == "super" and isinstance(callee, OpenValue):
            return libraries.parent_of(scope, arguments)
        if name == "vars" and not arguments:
            now().give_up(name)
        if isinstance(callee, OpenValue) and not isinstance(node.func, ast.Attribute) and not hasattr(builtins, name):
            now().maybe_called |= {ANY_FUNCTION, "__call__", "forward"}
            now().given_overlaps |= {ANY_FUNCTION} if may_overlap(*arguments, *named.values()) else set()
        if _is_left_for_later(callee, node, scope):
            return unknown_result(name, callee, *arguments, *named.values())
        result = self.call(name, callee, [settled(each) for each in arguments], named)
        if isinstance(result, OpenValue) and _reads_an_option(node):
            return now().memo.setdefault(
                ("option", ast.unparse(node) if name != "input" else object()), OpenValue(name)
            )
        if isinstance(result, OpenValue) and result.is_guess:  # unknown code may have called what it was given earlier
            now().escape_times += [Snapshot(each.scope) for each in now().escaped if each.scope.before is None]
        if isinstance(result, OpenValue) and not callable(callee) and _VALIDATES.search(name):
            self.note_unread_test(node, scope, with_sizes=True)
        return result

    def call(self, name: str, callee: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(callee, LibraryName):
            return attempt(name, libraries.call, callee.path, *arguments, **named)
        if isinstance(callee, ElementType):  # np.float32(x)
            return attempt(name, libraries.scalar, callee, *arguments)
        if id(getattr(callee, "__self__", None)) in now().spoiled:  # a method that was bound before
            return unknown_result(name, callee, *arguments, *named.values())
        if isinstance(callee, UserClass) and may_overlap(*arguments, *named.values()):
            now().given_overlaps.add(callee.name)
        if callable(callee):
            return attempt(name, callee, *arguments, **named)
        # It may be a method of one of the file's classes. A backward pass is followed from its forward pass.
        now().unfollowed |= {f".{name}"} - {".backward"}
        if may_overlap(*arguments, *named.values()):
            is_method = isinstance(callee, OpenValue) and callee.owner is not None and not callee.is_guess
            others = () if is_method else ("__call__", "forward", *(each.name for each in now().escaped))
            now().given_overlaps |= {name, *others}
        elif now().escaped and overlap(places_in(callee), places_in(*arguments, *named.values())):
            now().given_overlaps.add(name)  # its object may hold what it is given
        name = callee.name if name == "result" and isinstance(callee, OpenValue) else name
        result = libraries.unknown_call(name, *arguments, **named)
        if DECIDED not in sources_of(callee):
            libraries.undecide(result, *arguments)
        if isinstance(owner := getattr(callee, "owner", None), UserObject | UserClass) and name not in _OF_MODULES:
            result = unknown_result(name, owner, result)  # a method of a library's base class
        elif isinstance(owner, UserObject):
            owner.arguments += (*arguments, *named.values()) if name == "__init__" else ()
        return _of_open_callee(name, callee, result) if isinstance(callee, OpenValue) else result


def _takes_open_keywords(callee: Any) -> bool:
    while isinstance(callee, partial):
        callee = callee.func
    return isinstance(getattr(callee, "__self__", callee), UserFunction | UserClass | UserObject | DeviceKernel)


def _is_left_for_later(callee: Any, call: ast.Call, scope: Namespace) -> bool:
    """A coroutine that is not awaited at once."""
    function, file = getattr(callee, "func", callee), scope.module.file
    home = function.scope.module.file if isinstance(function, UserFunction) else None
    return bool(file and home and function.node in home.coroutines and not isinstance(file.parents[call], ast.Await))


def _reads_an_option(call: ast.Call) -> bool:
    """Any value may come from the user, while another unknown call may be limited to a few."""
    path = path_of(call.func)
    is_free = path[-1] == "parse_args" and "choices=" not in now().memo["text"]
    is_from_environment = path[-1] == "getenv" or path[-2:] == ("environ", "get")
    return is_free or path[-1] == "input" or (is_from_environment and not _SETS_ENVIRONMENT.search(now().memo["text"]))


def _of_open_callee(name: str, callee: OpenValue, result: Any) -> Any:
    """A method may return any part of its owner, and change it."""
    if not isinstance(result, OpenValue):
        return result
    owner = callee.owner if isinstance(callee.owner, OpenValue) else callee
    result.places |= within(places_seen_by(callee.owner, *owner.members.values()))
    result.follows_from |= callee.follows_from - {DECIDED}
    if name not in _READING:
        owner.forget_members()
        owner.has_changed = True
        change_behind(owner, result)
    return from_keeper(result, owner.places)


def spread(nodes: list[ast.expr], values: list[Any]) -> list[Any]:
    pairs = zip(nodes, values, strict=True)
    return [item for node, value in pairs for item in (items_of(value) if isinstance(node, ast.Starred) else [value])]
