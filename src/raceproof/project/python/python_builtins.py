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
from raceproof.project.python.escapes import as_sequence, derived, places_in
from raceproof.project.python.execution import Raised, now
from raceproof.project.python.files import PACKAGES
from raceproof.project.python.integers import Integer, Real, all_hold, condition_of, extreme, new_integer, sources_of
from raceproof.project.python.iterators import MAX_ITEMS, LazyItems, SetItems, items_of, iterate
from raceproof.project.python.knowledge import SIZES
from raceproof.project.python.objects import DefaultFactory, UserClass, UserFunction, UserModule, UserObject, refuse
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.shapes import Dimensions
from raceproof.project.python.tensors import TensorView, as_tensor

_TENSOR_CLASSES = ("Tensor", "ndarray", "DeviceNDArray")


@dataclass
class OpenRange:
    start: Any
    stop: Any
    step: Any

    @property
    def sources(self) -> frozenset[str]:
        return sources_of(self.start, self.stop, self.step)

    def __bool__(self) -> bool:
        return bool(self.start < self.stop if self.step > 0 else self.start > self.stop)


def distinct_items(items: Iterable[Any]) -> list[Any]:
    found = SetItems()
    for item in items:
        if isinstance(item, LibraryName | TensorView) or not members.contains(item, found):
            found.append(item)
    return found


def _range(*ends: Any) -> Any:
    ends = tuple(
        OpenValue("count", is_guess=True) if isinstance(each, LibraryName | TensorView) else each for each in ends
    )
    ends = tuple(each.as_integer() if isinstance(each, OpenValue) else members.plain(each) for each in ends)
    if all(isinstance(each, int) for each in ends) and len(range(*ends)) <= MAX_ITEMS:
        return range(*ends)
    return OpenRange(*((0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]))


def _extreme(op: str, *values: Any, **named: Any) -> Any:
    items = [members.plain(each) for each in (values if len(values) > 1 else items_of(values[0], not named))]
    if named or len(items) < 2 or not any(isinstance(each, Integer | OpenValue) for each in items):
        return (min if op == "min" else max)(items, **named)
    return Real(*items) if any(isinstance(each, float | Real) for each in items) else extreme(op, *items)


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
    return float(value) if isinstance(value, int | float | str) else Real(value)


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
        answers = now().memo.setdefault(("is", value.name), {})
        if (key := name or kind.name) not in answers:
            answers[key] = now().guess(name in ("bool", "int"), value.is_guess or any(answers.values()))
        return bool(answers[key])
    known = _is_surely_of(value, kind, name)
    return now().guess(False) if known is None else known


def _is_surely_of(value: Any, kind: Any, name: str) -> bool | None:
    """None unless both the value's class and those below `kind` are known."""
    is_builtin = name in ("bool", "int", "float", "str", "tuple", "list", "dict") and not isinstance(kind, LibraryName)
    match value:
        case UserObject():
            bases = [base for each in value.kind.lineage() for base in each.bases if not isinstance(base, OpenValue)]
            is_open = value.kind.has_unread_base or value.kind.derives_from("NamedTuple")
            if isinstance(kind, UserClass):  # a protocol, or an abstract class, may accept others
                is_open = kind.has_unread_base or (kind.derives_from("ABC") and ".register(" in now().memo["text"])
            return kind in (value.kind, *bases) or (None if is_open else False)
        case TensorView() if name in _TENSOR_CLASSES:
            return True if name == "Tensor" and not value._storage.follows_numpy else now().guess()
        case TensorView():
            if name.endswith("Tensor"):
                now().premises[f"no tensor is a {name}"] = None
            return name == "Parameter" and not value._storage.allocated_at and now().choose()
        case _ if isinstance(kind, UserClass) or name in _TENSOR_CLASSES:
            return None if isinstance(value, LibraryName) else False
        case Integer() | Real() if is_builtin:
            if name == "bool" and getattr(value, "is_test", False):
                return None  # `test + 0` is a test here too
            return name == ("float" if isinstance(value, Real) else "int")
        case SetItems() | LibraryName():
            return None
        case _ if is_builtin:
            return any(each.__name__ == name for each in type(value).__mro__)
        case None | int() | float() | str() | Integer() | Real() if isinstance(kind, LibraryName):
            return False
    return name == getattr(value, "class_name", None) or None


def _callable(value: Any) -> bool:
    if isinstance(value, LibraryName) and value.path.partition(".")[0] not in PACKAGES:
        value = members.tested(value)
    if isinstance(value, OpenValue):
        return value.ask("callable", True)
    if isinstance(value, UserObject):
        return any(value.kind.find(name) is not UNSET for name in ("__call__", "forward"))
    return callable(value) or isinstance(value, LibraryName)


def _getattr(owner: Any, name: str, default: Any = UNSET) -> Any:
    if isinstance(owner, UserModule | UserObject | UserClass) and not isinstance(name, str):
        return derived("member", owner, default)
    if not isinstance(name, str):
        raise TypeError(name)
    return now().memo["attribute"](owner, name) if default is UNSET or _hasattr(owner, name) else default


def _hasattr(owner: Any, name: str) -> bool:
    if not isinstance(name, str):
        return now().guess()
    if isinstance(owner, LibraryName):
        if name in ("npu", "xpu", "mlu", "mtia") or settled(now().memo["attribute"](owner, name)) is None:
            return False
        if owner.path.startswith("triton"):
            now().premises[f"{owner.path} has {name}"] = None
        return owner.path.startswith("triton") or bool(members.tested(LibraryName(f"{owner.path}.has_{name}")))
    kind = owner.kind if isinstance(owner, UserObject) else owner
    if isinstance(kind, UserClass) and kind.find(name) is not UNSET:
        return True
    if isinstance(owner, UserModule):
        return owner.member(name) is not UNSET
    if hasattr(owner, "members"):
        is_read = isinstance(owner, OpenValue) and not owner.is_guess and not now().handlers  # and that did not raise
        is_set = name in owner.members and (is_read or not isinstance(owner.members[name], OpenValue))
        return is_set or (owner.ask(("has", name), True) if isinstance(owner, OpenValue) else now().guess())
    if isinstance(owner, TensorView):
        return name == "size" or name in owner._members or hasattr(owner, name) or now().guess()
    if isinstance(owner, Integer | Real):
        return hasattr(0 if isinstance(owner, Integer) else 0.0, name)
    return (
        hasattr(owner, name) if type(owner) in (type(None), bool, int, float, str, tuple, list, dict) else now().guess()
    )


def _lazy(function: Callable[..., Iterable[Any]], first: int = 0) -> Callable[..., LazyItems]:
    """The arguments from the `first` on are sequences."""
    return lambda *given, **named: LazyItems(
        function(*given[:first], *map(iterate, given[first:]), **named), lambda: given
    )


def _next(items: LazyItems, *default: Any) -> Any:
    for item in itertools.chain(iterate(items), default):
        return item
    raise Raised("StopIteration")


def _text(value: Any) -> Any:
    return str(value) if isinstance(value, str | int) else open_text(value)


def open_text(*parts: Any) -> OpenValue:
    made = OpenValue("text", is_guess=True)
    made.follows_from = sources_of(*parts)
    return made


class OpenRows(OpenValue):
    """What `zip` gives for sequences of open length: each item is a tuple with any item of each."""

    def __init__(self, *columns: Any) -> None:
        super().__init__("rows", places_in(*columns), is_guess=True)
        self.columns = columns


def has_items(source: Any) -> bool:
    return isinstance(source, TensorView) or (
        bool(source) if isinstance(source, OpenValue | OpenRange) else now().guess()
    )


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
    return OpenRows(*columns) if is_open else _lazy(zip)(*columns, **named)


def _enumerate(items: Any, start: Any = 0) -> Any:
    is_open = isinstance(items, OpenValue | TensorView | OpenRange)
    return OpenRows(None, items) if is_open else LazyItems(enumerate(iterate(items), start), lambda: [items])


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
    "str": _named("str", _text),
    "tuple": _named("tuple", lambda items=(): items if isinstance(items, Dimensions) else tuple(items_of(items))),
    "list": _named("list", lambda items=(): items_of(items)),
    "dict": dict,
    "set": lambda items=(): distinct_items(items_of(items, True)),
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
    "sum": lambda items, start=0: sum(items_of(items, True), start),
    "any": lambda items: any(map(members.tested, iterate(items))),
    "all": lambda items: all(map(members.tested, iterate(items))),
    "zip": _zip,
    "reversed": lambda items: _lazy(iter)(items_of(items)[::-1]),
    "iter": lambda items: _lazy(iter)(items),
    "next": _next,
    "sorted": lambda items, **named: sorted(items_of(items, not named), **named),
    "map": _lazy(map, 1),
    "filter": lambda test, items: _lazy(filter, 1)(members.tested if test is None else test, items),
    **{name: functools.partial(_marked, name) for name in ("staticmethod", "classmethod", "property")},
}


def _real_function(name: str, *values: Any) -> Any:
    if isinstance(values[0], Integer) and name in ("sqrt", "log", "log2"):
        now().require(condition_of(values[0] >= (name != "sqrt")), "ValueError")
    return getattr(math, name)(*values) if all(isinstance(each, int | float) for each in values) else Real(*values)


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
    "itertools.product": _lazy(itertools.product),
    "itertools.chain": _lazy(itertools.chain),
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
    if isinstance(left, str) and not all(
        isinstance(each, str | int | float) for each in (right if isinstance(right, tuple) else [right])
    ):
        raise TypeError(apply)  # the text of a value is not that of its model
    if any(isinstance(each, SetItems) for each in (left, right)):
        raise TypeError(apply)
    if is_repeated and max(map(operator.index, (each for each in (left, right) if hasattr(each, "__index__")))) > 4096:
        raise TypeError(apply)
    if any(each >> 256 for each in numbers) or (apply in (operator.pow, operator.lshift) and numbers[1:] > [256]):
        raise TypeError(apply)
    return apply(left, right)
