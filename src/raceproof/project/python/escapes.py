"""What code that the interpreter does not follow may do with all that it can reach.

    sizes = [32]
    heapq.heappush(sizes, n)        # no model, so from here on `sizes` reads as an open value
    library.run(step)               # `step` is also checked with open arguments

It may write to each tensor and return a view of it, keep it and return it later, change each list, dictionary and
object, and call each function.
"""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from raceproof.core.expression import Name, variables_in, walk
from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python.changes import MAX_DEPTH, uses_in
from raceproof.project.python.execution import DECIDED, now
from raceproof.project.python.files import KEEP_NO_TENSORS, may_refuse, mentioned_names, path_of
from raceproof.project.python.integers import Integer, Real, sources_of
from raceproof.project.python.iterators import DictionaryView, LazyItems, SetItems
from raceproof.project.python.objects import LibraryObject, Namespace, UserClass, UserFunction, UserModule, UserObject
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.places import (
    ANY_KEY,
    ANYWHERE,
    OUTSIDE,
    Places,
    below,
    hold,
    overlap,
    root,
    with_held,
    within,
)
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensors import TensorView, as_tensor

SAME_SHAPES = "code that is not followed leaves the shape and the storage of each tensor as they are"
_CONSTANTS = (
    int,
    float,
    str,
    bytes,
    range,
    type(None),
    tuple,
    list,
    dict,
    DictionaryView,
    BuiltinMethodType,
    ModuleType,
)


def reachable(*roots: Any, through_closures: bool = False) -> Iterator[Any]:
    seen, pending = set[int](), list(reversed(roots))
    while pending:
        if id(value := settled(pending.pop())) not in seen:
            seen.add(id(value))
            pending += reversed(_parts(value, through_closures))
            yield value


def _parts(value: Any, through_closures: bool) -> list[Any]:
    match value:
        case list() | dict() if id(value) in now().spoiled:
            return [*_items(value), now().spoiled[id(value)][1]]
        case tuple() | list() | dict():
            return _items(value)
        case DictionaryView():
            return [value.table]
        case LazyItems():
            return value.parts()
        case FunctionType():  # a model, such as that of a bound method
            return [cell.cell_contents for cell in value.__closure__ or ()]
        case TensorView():
            return list(value._members.values())
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case BuiltinMethodType() | MethodType():
            return [value.__self__]
        case UserObject():
            return [*value.members.values(), value.kind]
        case UserClass():
            return [*value.members.values(), *value.bases]
        case LibraryObject():
            return list(value.members.values())
        case UserFunction() if through_closures:
            return [*value.members.values(), *value.defaults.values(), value.scope]
        case Namespace():
            return [*value.variables.values(), value.parent]
        case OpenValue() if through_closures:
            return list(value.members.values())
    return []


def _items(container: Any) -> list[Any]:
    return [*container.values(), *container] if isinstance(container, dict) else list(container)


def changeable_depth(value: Any, limit: int = MAX_DEPTH) -> int:
    """How many levels of it can be changed in place: 1 for a list of numbers."""
    if isinstance(value := settled(value), OpenValue) or not limit:
        return limit
    if isinstance(value, UserFunction):
        return int(limit == MAX_DEPTH)
    if not isinstance(value, tuple | list | dict | UserObject | UserClass | LibraryObject):
        return 0
    parts = _items(value) if isinstance(value, tuple | list | dict) else value.members.values()
    inner = max((changeable_depth(each, limit - 1) for each in parts), default=0)
    return inner + (inner > 0 or not isinstance(value, tuple))


def holds_code(*values: Any) -> bool:
    """Whether a library that is given these may run the user's code. An object's methods are not counted."""
    if any(isinstance(each, partial) and isinstance((*each.args, None)[0], UserClass) for each in values):  # `apply`
        return True
    plain = (each for each in map(settled, values) if not isinstance(each, UserObject | UserClass))
    return any(
        isinstance(getattr(each, "function", each), UserFunction | LazyItems) or holds_code(*_parts(each, False))
        for each in plain
    )


def tensors_in(*values: Any) -> list[TensorView]:
    every = (as_tensor(each) if isinstance(each, OpenValue) and each.is_tensor else each for each in reachable(*values))
    return [each for each in every if isinstance(each, TensorView)]


def places_in(*values: Any) -> Places:
    found: Places = frozenset()
    for each in reachable(*values):
        if isinstance(each, LibraryName) and (package := each.path.partition(".")[0]) not in KEEP_NO_TENSORS:
            found |= with_held(within(root(f"package {package}")))
        elif isinstance(each, UserModule):
            found |= OUTSIDE
        elif isinstance(each, Integer | Real):
            found |= _places_of_number(each)
        elif isinstance(each, OpenValue | TensorView):
            found |= each.places if isinstance(each, OpenValue) else each._storage.places
    return found


def _places_of_number(number: Integer | Real) -> Places:
    """It may be an address, or a tensor that was computed from inputs which were taken for numbers."""
    names = sources_of(number)
    found: Places = frozenset().union(*(now().addresses.get(name, ()) for name in names))
    is_computed = isinstance(number, Real) or not isinstance(number.expression, Name)
    if is_computed and any(("places", name) in now().memo or name not in now().knowledge.bounds for name in names):
        now().memo["number", id(number)] = number  # so that no other takes its identity
        found |= root(f"number {id(number)}", is_allocated=True)
    return found


def places_seen_by(*values: Any) -> Places:
    """Also those that their functions and methods may return."""
    return places_in(*values).union(*map(_seen_by, reachable(*values)))


def _seen_by(function: Any) -> Places:
    """A function may return any global or input, and what it names of the call that made it."""
    if isinstance(function, UserClass):  # it may keep one instance
        return root(f"class {function.name}")
    if not isinstance(function := getattr(function, "func", function), UserFunction):
        return frozenset()
    scope, names, found = function.scope, mentioned_names(function.node), OUTSIDE
    while scope.parent or scope.variables:
        found |= places_in(*(each for name, each in scope.variables.items() if name in names))
        scope = scope.parent or Namespace(scope.module)
    return found


def may_overlap(*values: Any) -> bool:
    """Whether two of them, or of their items, may be or lie in one tensor."""
    parts = [each for value in map(settled, values) for each in _separate(value)]
    return any(overlap(*pair) for pair in combinations(map(places_in, parts), 2))


def _separate(value: Any) -> list[Any]:
    if isinstance(value, Integer) and getattr(value.expression, "op", "") == "+":  # it may join two lists
        return [as_sequence("items", Integer(each)) for each in walk(value.expression) if isinstance(each, Name)]
    return [value] if isinstance(value, TensorView) else _parts(value, False) or [value]


def as_sequence(name: str, value: Any) -> OpenValue:
    """For one whose items are not known. A sum of open values was taken for a number, and may join two lists."""
    if isinstance(value, Integer):
        operands = (now().memo.get(("places", each), frozenset()) for each in variables_in(value.expression))
        return OpenValue(name, places_in(value).union(*operands), is_guess=True)
    return value if isinstance(value, OpenValue) else derived(name, value)


def derived(name: str, *inputs: Any) -> OpenValue:
    """The result of an operation with no model. It may be a view of a tensor in the inputs, or have written to it."""
    tensors_in(*inputs)  # those that an earlier walk found to be tensors become so now
    every = list(reachable(*inputs))
    result = OpenValue(name, places_seen_by(*inputs), is_guess=True)
    is_decided = inputs and all(isinstance(each, _CONSTANTS) or DECIDED in sources_of(each) for each in every)
    result.follows_from = sources_of(*every) - {DECIDED} | ({DECIDED} if is_decided else set())
    inner = (held for each in every for held in (each.may_be if isinstance(each, OpenValue) else [each]))
    result.may_be = tuple({id(each): each for each in inner if isinstance(each, list | dict | UserObject)}.values())
    forget_contents(result.places)
    for each in every:
        if isinstance(each, LazyItems):
            each.is_used = True
        elif isinstance(function := getattr(each, "function", each), UserFunction):  # a kernel has one too
            now().escaped[function] = now().escaped.get(function, frozenset()) | places_in(*inputs)
            _after_unseen_run(function)
            if may_refuse(function.node):
                now().limit(sources_of(*every) - {DECIDED})
            now().given_overlaps |= {function.name} if may_overlap(*inputs) else set()
    return result


def closures_of(function: UserFunction) -> list[UserFunction]:
    """It, and the functions that it may call by the variables around it."""
    found = [function]
    for each in found:
        held = reachable(*(scope.variables[name] for scope, name in each.captured()))
        inner = (getattr(value, "function", value) for value in held)
        found += dict.fromkeys(value for value in inner if isinstance(value, UserFunction) and value not in found)
    return found


def _after_unseen_run(function: UserFunction) -> None:
    module = function.scope.module
    assert module.file
    for name in sorted(module.file.rebound_globals & module.rebound.keys()):
        module.rebound[name] = module.runner.left_behind(name, module.file, module.rebound[name])
    forget_state(function, with_globals=True)


def forget_state(function: UserFunction, with_globals: bool = False) -> None:
    """Opens what it may change of the variables around it, since it may have run unseen."""
    for each in closures_of(function):
        assert each.scope.module.file
        rebound = {name for node in ast.walk(each.node) if isinstance(node, ast.Nonlocal) for name in node.names}
        for scope, name in (pair for pair in each.captured() if with_globals or pair[0].before is None):
            if isinstance(value := settled(scope.variables[name]), LazyItems):
                value.is_used = True
            depth, is_code = changeable_depth(value), isinstance(value, UserFunction | UserClass)
            changes = uses_in(each.scope.module.file).of_variable(each.node, name, depth).changes if depth else ()
            if name in rebound:
                scope.variables[name] = OpenValue(name, ANYWHERE, is_guess=True)
            elif is_code:
                if any(
                    isinstance(change.node, ast.Attribute) and path_of(change.node)[0] == name for change in changes
                ):
                    _open_members(value, ANYWHERE)
            elif any(change.is_in_sight or not isinstance(value, OpenValue) for change in changes):
                _change(OpenValue(name, ANYWHERE, is_guess=True), value)


def unknown_result(name: str, *inputs: Any) -> OpenValue:
    """Of a call with no model, which may also change what it is given."""
    result = derived(name, *inputs)
    _change(result, *inputs)
    return result


def _change(result: OpenValue, *inputs: Any) -> None:
    """Each of them may now hold anything, and any tensor that the result may."""
    for each in list(reachable(*inputs)):
        if isinstance(each, TensorView | OpenValue):
            now().premises[SAME_SHAPES] = None
        if isinstance(each, list | dict):
            stand_in = OpenValue("items", result.places | places_in(each), is_guess=True)
            stand_in.follows_from, now().spoiled[id(each)] = result.follows_from, (each, stand_in)
            result.places |= stand_in.places
        elif isinstance(each, OpenValue):
            hold(below(each.places, ANY_KEY), result.places)
            each.forget_members()
            change_behind(each, result)
        elif isinstance(each, UserObject | UserClass | LibraryObject):
            _open_members(each, result.places)
            now().kept[id(each)] = each
        elif isinstance(each, UserModule):
            now().give_up("a module that is handed on")
        elif isinstance(each, LibraryName):
            hold(places_in(each), result.places)
        if isinstance(each, UserObject):
            each.arguments += (result,)


def change_behind(changed: OpenValue, *added: Any) -> None:
    """An open value is changed, and with it what it may stand for."""
    behind, changed.may_be = [each for each in changed.may_be if id(each) not in now().spoiled], ()
    if behind:
        _change(OpenValue("items", changed.places | places_in(*added), is_guess=True), *behind)


def _open_members(holder: UserObject | UserClass | UserFunction | LibraryObject, places: Places) -> None:
    for key, held in holder.members.items():
        if isinstance(settled(held), int | float | str | tuple | Integer | Real | TensorView | OpenValue | None):
            holder.members[key] = OpenValue(key, places | places_in(held), is_guess=True)


def from_keeper(result: OpenValue, keeper: Places) -> OpenValue:
    """For the result of an object or package, which may keep what it is given and hand it out at any later call."""
    hold(below(keeper, ANY_KEY), result.places)
    result.places = with_held(result.places | within(keeper))
    forget_contents(result.places)
    for function in list(now().escaped):
        _after_unseen_run(function)
    for each in now().kept.values():
        _open_members(each, result.places)
    return result


def spoil(container: list[Any] | dict[Any, Any], *added: Any) -> OpenValue:
    """From here on it reads as an open value, by whichever name."""
    stand_in = derived("items", container, *added)
    now().spoiled[id(container)] = container, stand_in
    return stand_in


def current(value: Any, depth: int = MAX_DEPTH) -> Any:
    """With its stand-in for each list or dictionary in it that was spoiled."""
    spoiled = now().spoiled
    if not spoiled or not depth or type(value) not in (tuple, list, dict, SetItems):
        return value
    if id(value) in spoiled:
        return settled(spoiled[id(value)][1])
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    renewed = {key: new for key, old in pairs if (new := current(old, depth - 1)) is not old}
    if isinstance(value, tuple):
        return tuple(renewed.get(n, old) for n, old in enumerate(value)) if renewed else value
    for key, new in renewed.items():
        value[key] = new
    return value


def attempt(name: str, apply: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Runs a model. If that is given what it does not cover, the call is one of unknown code."""
    try:
        return apply(*map(current, arguments), **named)
    except Exception as problem:
        _note_failure(problem, arguments)
        return _strided(unknown_result(name, getattr(apply, "__self__", apply), *arguments, *named.values()))


def attempt_reading(name: str, apply: Callable[..., Any], /, *arguments: Any) -> Any:
    """For an operation that changes no list, dictionary or object."""
    try:
        return apply(*map(current, arguments))
    except Exception as problem:
        _note_failure(problem, arguments)
        return _strided(derived(name, *arguments))


def _note_failure(problem: Exception, arguments: tuple[Any, ...]) -> None:
    """The program may raise too, as for a missing key."""
    if isinstance(problem, LookupError | StopIteration | ValueError | ArithmeticError):
        now().limit(sources_of(*map(settled, arguments)) - {DECIDED})
        if arguments and all(isinstance(each, _CONSTANTS) for each in reachable(*arguments)):
            now().doubt_from_here("a step that may raise")


def _strided(result: OpenValue) -> OpenValue:
    result.may_be_strided = True
    return result
