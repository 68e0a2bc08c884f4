"""Python's built-in functions and its standard library, as far as wrappers use them."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python import members
from raceproof.project.python.escapes import as_sequence, places_in
from raceproof.project.python.execution import now
from raceproof.project.python.integers import Integer, Real, all_hold, condition_of, extreme, new_integer
from raceproof.project.python.knowledge import SIZES
from raceproof.project.python.objects import DefaultFactory, UserClass, UserFunction, UserModule, UserObject, refuse
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.shapes import Dimensions
from raceproof.project.python.tensors import TensorView, as_tensor

MAX_ITEMS = 4096
_TENSOR_CLASSES = ("Tensor", "ndarray", "DeviceNDArray")


@dataclass
class OpenRange:
    start: Any
    stop: Any
    step: Any

    def has_items(self) -> bool:
        return bool(self.start < self.stop if self.step > 0 else self.start > self.stop)


class _Iterator(list[Any]):
    """The items of `zip` or `map`, which only their first reader gets."""

    is_used = False


def items_of(value: Any) -> list[Any]:
    """Raises TypeError if their number is open or large."""
    if isinstance(value := members.plain(value), OpenValue | TensorView):
        raise TypeError(value)
    if isinstance(value, _Iterator):
        if value.is_used:
            raise TypeError(value)
        value.is_used = True
    items = list(itertools.islice(value, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise TypeError(value)
    return items


def distinct_items(items: Iterable[Any]) -> list[Any]:
    found = members.SetItems()
    for item in items:
        if isinstance(item, LibraryName | TensorView) or not members.contains(item, found):
            found.append(item)
    return found


def _range(*ends: Any) -> Any:
    ends = tuple(OpenValue("count") if isinstance(each, LibraryName | TensorView) else each for each in ends)
    ends = tuple(each.as_integer() if isinstance(each, OpenValue) else members.plain(each) for each in ends)
    if all(isinstance(each, int) for each in ends) and len(range(*ends)) <= MAX_ITEMS:
        return range(*ends)
    return OpenRange(*((0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]))


def _extreme(op: str, *values: Any, **named: Any) -> Any:
    items = [members.plain(each) for each in (values if len(values) > 1 else items_of(values[0]))]
    if named or not any(isinstance(each, Integer | OpenValue) for each in items):
        return (min if op == "min" else max)(items, **named)
    return Real() if any(isinstance(each, float | Real) for each in items) else extreme(op, *items)


def _int(value: Any = 0) -> Any:
    value = members.plain(value)
    if isinstance(value, Real):
        return math.trunc(value)
    return (
        value.as_integer() if isinstance(value, OpenValue) else value + 0 if isinstance(value, Integer) else int(value)
    )


def _float(value: Any) -> Any:
    if isinstance(value, OpenValue | Real):
        return value.as_real() if isinstance(value, OpenValue) else value
    return float(value) if isinstance(value, int | float | str) else Real()


def _len(value: Any) -> Any:
    if isinstance(value, OpenValue) and not value.is_tensor:  # it may as well be a list of tensors
        return value.length()
    if isinstance(value, OpenValue | TensorView):
        return as_tensor(value).shape[0]
    return value.rank() if isinstance(value, Dimensions) else len(value)


def _isinstance(value: Any, kinds: Any) -> bool:
    return any(_is_of(value, each) for each in (kinds if isinstance(kinds, tuple) else (kinds,)))


def _is_of(value: Any, kind: Any) -> bool:
    name = kind.path.rpartition(".")[2] if isinstance(kind, LibraryName) else getattr(kind, "__name__", "")
    is_foreign = isinstance(kind, LibraryName) and not kind.path.startswith(("torch.", "triton.", "numba."))
    if isinstance(kind, OpenValue) or (is_foreign and name not in _TENSOR_CLASSES):
        return now().guess(False, getattr(value, "is_guess", True))
    if isinstance(value, OpenValue):
        if name in _TENSOR_CLASSES:
            value.matters_as_tensor = True
            if not value.is_tensor:
                return now().choose(False, is_default=True)
            is_optional = value.default is None or re.search(rf"\b{value.name} is (not )?None", now().memo["text"])
            return not (is_optional and value.is_none())
        if name in ("bool", "int", "float", "str") and value.default is not UNSET and value.default is not None:
            return type(value.default).__name__ == name
        if (key := ("is", value.name, name or kind.name)) not in now().memo:
            now().memo[key] = now().guess(name in ("bool", "int"), value.is_guess)
        return bool(now().memo[key])
    if isinstance(value, UserObject):
        bases = [base for each in value.kind.lineage() for base in each.bases if not isinstance(base, OpenValue)]
        return kind in (value.kind, *bases)
    match value:
        case TensorView():
            if name.endswith("Tensor") and name != "Tensor":
                now().premises[f"no tensor is a {name}"] = None
            return name in _TENSOR_CLASSES or (
                name == "Parameter" and not value._storage.allocated_at and now().choose()
            )
        case Integer():
            return name == "int" or (name == "bool" and value.is_test)
        case Real():
            return name == "float"
    return name == getattr(value, "class_name", None) or any(each.__name__ == name for each in type(value).__mro__)


def _callable(value: Any) -> bool:
    return now().choose() if isinstance(value, OpenValue) else callable(value) or isinstance(value, LibraryName)


def _getattr(owner: Any, name: str, default: Any = UNSET) -> Any:
    return now().memo["attribute"](owner, name) if default is UNSET or _hasattr(owner, name) else default


def _hasattr(owner: Any, name: str) -> bool:
    if isinstance(owner, LibraryName):
        if name in ("npu", "xpu", "mlu", "mtia") or settled(now().memo["attribute"](owner, name)) is None:
            return False
        return owner.path.startswith("triton") or bool(members.tested(LibraryName(f"{owner.path}.has_{name}")))
    kind = owner.kind if isinstance(owner, UserObject) else owner
    if isinstance(kind, UserClass) and kind.find(name) is not UNSET:
        return True
    if isinstance(owner, UserModule):
        return owner.member(name) is not UNSET
    if hasattr(owner, "members"):
        return (name in owner.members and not isinstance(owner.members[name], OpenValue)) or now().guess(
            is_guess=not isinstance(owner, OpenValue) or owner.is_guess
        )
    return hasattr(owner, name) or name == "size" or (isinstance(owner, TensorView) and now().guess())


def _listing(function: Callable[..., Iterable[Any]], first: int = 0) -> Callable[..., list[Any]]:
    """Makes it eager, and keeps it away from what has no end."""
    return lambda *given, **named: _Iterator(items_of(function(*given[:first], *map(items_of, given[first:]), **named)))


class OpenRows(OpenValue):
    """What `zip` gives for sequences of open length: each item is a tuple with any item of each."""

    def __init__(self, *columns: Any) -> None:
        super().__init__("rows", places_in(*columns), is_guess=True)
        self.columns = columns


def has_items(source: Any) -> bool:
    if isinstance(source, OpenRange):
        return source.has_items()
    return isinstance(source, TensorView) or (bool(source) if isinstance(source, OpenValue) else now().guess())


def any_item(name: str, source: Any, is_guess: bool) -> Any:
    if isinstance(source, OpenRows):  # the items belong together, which is not kept
        return tuple(any_item(name, each, True) for each in source.columns)
    if not isinstance(source, OpenRange):
        return as_sequence(name, source).part(name, is_guess=is_guess)
    item = source.start + new_integer(f"{name}_round", (0, SIZES[1]), is_guess) * source.step
    now().assume(condition_of(item < source.stop if source.step > 0 else item > source.stop))
    return item


def _zip(*columns: Any, **named: Any) -> Any:
    is_open = any(isinstance(each, OpenValue | TensorView | OpenRange) for each in columns)
    return OpenRows(*columns) if is_open else _listing(zip)(*columns, **named)


def _enumerate(items: Any, start: Any = 0) -> Any:
    is_open = isinstance(items, OpenValue | TensorView | OpenRange)
    return OpenRows(None, items) if is_open else list(enumerate(items_of(items), start))


def _marked(binding: str, function: UserFunction) -> UserFunction:
    function.binding = binding
    return function


def _named(name: str, function: Callable[..., Any]) -> Any:
    """So that `isinstance` and `dtype=` know it."""
    named: Any = functools.partial(function)
    named.__name__ = name
    return named


BUILTINS: dict[str, Any] = {
    "range": _range,
    "min": functools.partial(_extreme, "min"),
    "max": functools.partial(_extreme, "max"),
    "int": _named("int", _int),
    "float": _named("float", _float),
    "bool": _named(
        "bool", lambda value: all_hold([value]) if isinstance(value, Integer) else bool(members.tested(value))
    ),
    "str": _named("str", lambda value: str(value) if isinstance(value, str | int) else OpenValue("text")),
    "tuple": _named("tuple", lambda items=(): items if isinstance(items, Dimensions) else tuple(items_of(items))),
    "list": _named("list", lambda items=(): items_of(items)),
    "dict": dict,
    "set": lambda items=(): distinct_items(items_of(items)),
    "len": _len,
    "isinstance": _isinstance,
    "getattr": _getattr,
    "hasattr": _hasattr,
    "setattr": members.set_attribute,
    "callable": _callable,
    "abs": abs,
    "divmod": lambda left, right: (left // right, left % right),
    "slice": slice,
    "print": lambda *_, **__: None,
    "exit": refuse,
    "enumerate": _enumerate,
    "sum": lambda items, start=0: sum(items_of(items), start),
    "any": lambda items: any(items_of(items)),
    "all": lambda items: all(items_of(items)),
    "zip": _zip,
    "reversed": _listing(reversed),
    "sorted": lambda items, **named: sorted(items_of(items), **named),
    "map": _listing(map, 1),
    "filter": _listing(filter, 1),
    **{name: functools.partial(_marked, name) for name in ("staticmethod", "classmethod", "property")},
}


def _real_function(name: str, *values: Any) -> Any:
    return getattr(math, name)(*values) if all(isinstance(each, int | float) for each in values) else Real()


STANDARD_LIBRARY: dict[str, Any] = {
    **{f"math.{name}": functools.partial(_real_function, name) for name in ("sqrt", "log", "log2", "exp", "pow")},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "gcd", "pi", "e", "inf")},
    "math.prod": lambda items: items.numel() if isinstance(items, Dimensions) else math.prod(items_of(items)),
    **{f"operator.{name}": getattr(operator, name) for name in ("add", "sub", "eq", "ne", "lt", "le", "gt", "ge")},
    "operator.mul": lambda left, right: _multiplied(left, right),
    "functools.partial": functools.partial,
    "functools.wraps": lambda _: lambda wrapper: wrapper,
    "functools.reduce": lambda function, items, *start: functools.reduce(function, items_of(items), *start),
    "functools.cached_property": BUILTINS["property"],
    "dataclasses.field": lambda default=UNSET, default_factory=None, **_: _field(default, default_factory),
    "itertools.product": _listing(itertools.product),
    "itertools.chain": _listing(itertools.chain),
    "importlib.import_module": lambda name: _imported(name),
    "typing.TYPE_CHECKING": False,
    "typing.cast": lambda _, value: value,
    "sys.exit": refuse,
    "packaging.version.Version": lambda text: _release(text),
    "packaging.version.parse": lambda text: _release(text),
}


def _imported(name: str) -> LibraryName:
    now().note_import(name)
    return LibraryName(name)


def _field(default: Any, factory: Any) -> Any:
    if default is UNSET and not callable(factory):
        raise TypeError(factory)
    return DefaultFactory(factory) if default is UNSET else default


def _release(text: str) -> tuple[int, ...]:
    return tuple(int(part) for part in text.partition("+")[0].split(".")[:3])


def _multiplied(left: Any, right: Any) -> Any:
    return arithmetic(operator.mul, left, right)


def arithmetic(apply: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Refuses what would take Python long, such as `10 ** 10 ** 10`."""
    numbers = [abs(each) for each in (left, right) if isinstance(each, int)]
    is_repeated = apply is operator.mul and any(isinstance(each, str | list | tuple | bytes) for each in (left, right))
    if is_repeated and max(map(operator.index, (each for each in (left, right) if hasattr(each, "__index__")))) > 4096:
        raise TypeError(apply)
    if any(each >> 256 for each in numbers) or (apply in (operator.pow, operator.lshift) and numbers[1:] > [256]):
        raise TypeError(apply)
    return apply(left, right)
