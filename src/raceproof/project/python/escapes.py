"""What code that the interpreter does not follow may do with all that it can reach.

    sizes = [32]
    heapq.heappush(sizes, n)        # no model, so from here on `sizes` reads as an open value
    library.run(step)               # `step` is also checked with open arguments

It may write to each tensor and return a view of it, change each list, dictionary and object, and call each function.
"""

from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinMethodType
from typing import Any

from raceproof.project.python.execution import now
from raceproof.project.python.integers import Integer
from raceproof.project.python.objects import LibraryObject, Namespace, UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.tensors import TensorView, as_tensor

_RELATED = (int, Integer, OpenValue, tuple, list, dict, UserObject, UserClass)


def reachable(*roots: Any, through_closures: bool = False) -> Iterator[Any]:
    seen, pending = set[int](), list(reversed(roots))
    while pending:
        if id(value := settled(pending.pop())) not in seen:
            seen.add(id(value))
            pending += reversed(_parts(value, through_closures))
            yield value


def _parts(value: Any, through_closures: bool) -> list[Any]:
    match value:
        case tuple() | list():
            return list(value)
        case dict():
            return list(value.values())
        case partial():
            return [value.func, *value.args, *value.keywords.values()]
        case BuiltinMethodType():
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


def tensors_in(*values: Any) -> list[TensorView]:
    found: list[TensorView] = []
    for value in reachable(*values):
        if isinstance(value, OpenValue) and value.is_tensor:
            value = as_tensor(value)
        found += value.sources if isinstance(value, OpenValue) else [value] if isinstance(value, TensorView) else []
    return found


def derived(name: str, *inputs: Any) -> OpenValue:
    """The result of an operation with no model. It may be a view of a tensor in the inputs, or have written to it."""
    tensors = tensors_in(*inputs)
    for tensor in tensors:
        tensor._in_place(None)
    is_related = any(isinstance(each, _RELATED) for each in inputs)
    result = OpenValue(name, tensors, is_guess=is_related or bool(tensors))
    for each in reachable(*inputs):
        if isinstance(function := getattr(each, "function", each), UserFunction):  # a kernel has one too
            now().escaped[function] = None
        result.inputs += [each, *each.inputs] if isinstance(each, OpenValue) and each.value is UNSET else []
    return result


def unknown_result(name: str, *inputs: Any) -> OpenValue:
    """Of a call with no model, which may also change what it is given."""
    result = derived(name, *inputs)
    for each in list(reachable(*inputs)):
        if isinstance(each, list | dict):
            spoil(each, *inputs)
        elif isinstance(each, UserObject | UserClass):
            numbers = (key for key, held in each.members.items() if isinstance(settled(held), int | str | Integer))
            each.members.update({key: OpenValue(key, is_guess=True) for key in numbers})
    return result


def spoil(container: list[Any] | dict[Any, Any], *added: Any) -> None:
    """From here on it reads as an open value, by whichever name."""
    stand_in = derived("items", container, *added)
    now().spoiled[id(container)] = container, stand_in


def attempt(name: str, apply: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Runs a model. If that is given what it does not cover, the call is one of unknown code."""
    try:
        return apply(*arguments, **named)
    except Exception:
        return unknown_result(name, getattr(apply, "__self__", apply), *arguments, *named.values())


def attempt_reading(name: str, apply: Callable[..., Any], /, *arguments: Any) -> Any:
    """For an operation that changes no list, dictionary or object."""
    try:
        return apply(*arguments)
    except Exception:
        return derived(name, *arguments)
