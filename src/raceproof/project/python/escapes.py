"""What code that the interpreter does not follow may do with all that it can reach.

    sizes = [32]
    heapq.heappush(sizes, n)        # no model, so from here on `sizes` reads as an open value
    library.run(step)               # `step` is also checked with open arguments

It may write to each tensor and return a view of it, keep it and return it later, change each list, dictionary and
object, and call each function.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from types import BuiltinMethodType
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python.execution import now
from raceproof.project.python.files import KEEP_NO_TENSORS, mentioned_names
from raceproof.project.python.formulas import variables_in
from raceproof.project.python.integers import Integer, note_as_limited
from raceproof.project.python.objects import LibraryObject, Namespace, UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.places import ANY_KEY, OUTSIDE, Places, below, hold, overlap, root, with_held, within
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensors import TensorView, as_tensor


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
    every = (as_tensor(each) if isinstance(each, OpenValue) and each.is_tensor else each for each in reachable(*values))
    return [each for each in every if isinstance(each, TensorView)]


def places_in(*values: Any) -> Places:
    found: Places = frozenset()
    for each in reachable(*values):
        if isinstance(each, LibraryName) and (package := each.path.partition(".")[0]) not in KEEP_NO_TENSORS:
            found |= with_held(within(root(f"package {package}")))
        elif isinstance(each, Integer) and now().addresses:
            found = found.union(*(now().addresses.get(name, ()) for name in variables_in(each.expression)))
        elif isinstance(each, OpenValue | TensorView):
            found |= each.places if isinstance(each, OpenValue) else each._storage.places
    return found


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
    parts = [each for value in map(settled, values) for each in _parts(value, False) or [value]]
    return any(overlap(*pair) for pair in combinations(map(places_in, parts), 2))


def as_sequence(name: str, value: Any) -> OpenValue:
    """For one whose items are not known. A sum of open values was taken for a number, and may join two lists."""
    if isinstance(value, Integer):
        operands = (now().memo.get(("places", each), frozenset()) for each in variables_in(value.expression))
        return OpenValue(name, frozenset().union(*operands), is_guess=True)
    return value if isinstance(value, OpenValue) else derived(name, value)


def derived(name: str, *inputs: Any) -> OpenValue:
    """The result of an operation with no model. It may be a view of a tensor in the inputs, or have written to it."""
    tensors_in(*inputs)  # those that an earlier walk found to be tensors become so now
    result = OpenValue(name, places_in(*inputs).union(*map(_seen_by, inputs)), is_guess=True)
    forget_contents(result.places)
    for each in reachable(*inputs):
        if isinstance(function := getattr(each, "function", each), UserFunction):  # a kernel has one too
            now().escaped[function] = None
            function.forget_state()
            now().given_overlaps |= {function.name} if may_overlap(*inputs) else set()
    return result


def unknown_result(name: str, *inputs: Any) -> OpenValue:
    """Of a call with no model, which may also change what it is given."""
    result = derived(name, *inputs)
    for each in list(reachable(*inputs)):
        if isinstance(each, list | dict):
            result.places |= spoil(each, *inputs).places
        elif isinstance(each, OpenValue):
            hold(below(each.places, ANY_KEY), result.places)
            each.forget_members()
        elif isinstance(each, UserObject | UserClass):
            kinds = int | str | Integer | TensorView | None
            plain = (key for key, held in each.members.items() if isinstance(settled(held), kinds))
            each.members.update({key: OpenValue(key, result.places, is_guess=True) for key in plain})
        elif isinstance(each, LibraryName):
            hold(places_in(each), result.places)
        if isinstance(each, UserObject):
            each.arguments += (result,)
    return result


def from_keeper(result: OpenValue, keeper: Places) -> OpenValue:
    """For the result of an object or package, which may keep what it is given and hand it out at any later call."""
    hold(below(keeper, ANY_KEY), result.places)
    result.places = with_held(result.places | within(keeper))
    forget_contents(result.places)
    return result


def spoil(container: list[Any] | dict[Any, Any], *added: Any) -> OpenValue:
    """From here on it reads as an open value, by whichever name."""
    stand_in = derived("items", container, *added)
    now().spoiled[id(container)] = container, stand_in
    return stand_in


def attempt(name: str, apply: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Runs a model. If that is given what it does not cover, the call is one of unknown code."""
    try:
        return apply(*arguments, **named)
    except Exception as problem:
        _note_failure(problem, arguments)
        return _strided(unknown_result(name, getattr(apply, "__self__", apply), *arguments, *named.values()))


def attempt_reading(name: str, apply: Callable[..., Any], /, *arguments: Any) -> Any:
    """For an operation that changes no list, dictionary or object."""
    try:
        return apply(*arguments)
    except Exception as problem:
        _note_failure(problem, arguments)
        return _strided(derived(name, *arguments))


def _note_failure(problem: Exception, arguments: tuple[Any, ...]) -> None:
    if isinstance(problem, LookupError | StopIteration | ValueError):  # the program may raise too, as for a missing key
        note_as_limited(*map(settled, arguments))


def _strided(result: OpenValue) -> OpenValue:
    result.may_be_strided = True
    return result
