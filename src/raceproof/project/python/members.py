"""Attributes, calls and comparisons for each kind of value. Whatever has no model gives an open value.

Python's own methods are reached only on plain data, such as strings, lists and dictionaries.
"""

import operator
import re
from functools import partial
from typing import Any

from raceproof.frontend.python.functions import Constexpr, LibraryName
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.escapes import as_sequence, change_behind, derived, places_in, spoil, unknown_result
from raceproof.project.python.execution import now
from raceproof.project.python.files import PACKAGES
from raceproof.project.python.integers import Integer, all_hold, condition_of, sources_of
from raceproof.project.python.iterators import DictionaryView, SetItems, items_of
from raceproof.project.python.objects import (
    Inherited,
    LibraryObject,
    UserClass,
    UserFunction,
    UserModule,
    UserObject,
    constructor_of,
)
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import below, hold, overlap, within
from raceproof.project.python.shapes import same_items
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensor_functions import Address, tensor_member
from raceproof.project.python.tensors import TensorView, as_tensor, unknown_tensor

# An open value is taken for a tensor once it is asked for one of these.
_OF_TENSORS = frozenset((
    "shape", "size", "stride", "numel", "nelement", "dim", "ndim", "dtype", "device", "is_cuda", "contiguous", "view",
    "is_contiguous", "reshape", "flatten", "ravel", "transpose", "permute", "unsqueeze", "squeeze", "expand", "T", "t",
    "clone", "detach", "to", "astype", "float", "half", "long", "int", "bfloat16", "element_size", "new_empty", "cuda",
    "max", "min", "sum", "all", "any", "chunk", "unbind", "unfold", "unflatten", "as_strided", "mT", "expand_as",
    "add_", "sub_", "mul_", "div_", "copy_", "clamp_", "masked_fill_",
    "new_zeros", "new_full", "is_floating_point", "requires_grad", "zero_", "fill_", "view_as", "data_ptr", "narrow",
    "grad", "mH", "real", "imag", "flat",
))  # fmt: skip
_NAMES_OF_HOLDERS = ("self", "config", "cfg", "args", "ctx")
_ALWAYS_THERE = re.compile(r"triton\.language.*|torch\.(has_)?(cuda|amp|compile)|torch\.cuda\.has_device")
_LABELS = ("__name__", "__qualname__", "__doc__", "__module__", "__signature__", "__wrapped__", "__annotations__")
_TABLES_OF_MEMBERS = ("__dict__", "_buffers", "_parameters", "_modules")


def attribute(owner: Any, name: str) -> Any:
    """Raises AttributeError only for a member that is certainly not there."""
    if name in ("f_locals", "f_globals"):
        now().give_up(name)
    match owner:
        case OpenValue() if name in _OF_TENSORS and name not in owner.members and owner.name not in _NAMES_OF_HOLDERS:
            return attribute(as_tensor(owner), name)
        case OpenValue() if name in _TABLES_OF_MEMBERS:
            return derived(name, owner)
        case OpenValue():
            return attribute(as_tensor(owner), name) if owner.is_tensor else owner.member(name)
        case Integer() if name in _OF_TENSORS and getattr(owner, "stands_for", None) is not None:
            owner.stands_for.require_tensor()
        case TensorView() if not name.startswith("_") or name in owner._members:
            return tensor_member(owner, name)
        case UserObject() | UserClass() if name in _TABLES_OF_MEMBERS and name not in owner.members:
            return unknown_result(name, owner)
        case UserObject() if name == "__class__":
            return owner.kind
        case Inherited(instance, classes) if name == "__init__" and callable(constructor := constructor_of(classes)):
            return partial(constructor, instance)
        case Inherited(instance, classes):
            found = next((each.members[name] for each in classes if name in each.members), UNSET)
            now().maybe_called |= {name} - {"__init__"}  # the base class may have instances of its own
            return _missing(instance, name) if found is UNSET else bound(found, instance, instance.kind)
        case UserModule():
            return _or_open(owner.member(name), name, owner)
        case UserObject() if name not in owner.members and (found := owner.kind.find(name)) is not UNSET:
            is_cached = getattr(found, "results", None) is not None and found.binding == "property"
            return derived(name, owner) if is_cached and id(owner) in now().kept else bound(found, owner, owner.kind)
        case UserClass():
            return _or_open(bound(owner.find(name), None, owner), name, owner)
        case UserFunction(results=dict(results)) if name == "cache_clear":
            return results.clear
        case UserFunction() if name == "__name__":
            return owner.name
        case UserObject() | LibraryObject() | UserFunction():
            if name not in owner.members:
                owner.members[name] = _missing(owner, name)
            return owner.members[name]
        case dict() if name in ("keys", "values", "items"):
            return partial(DictionaryView, owner, name)
        case dict() if name == "get":
            return lambda key, default=None: next(
                (v for each, v in DictionaryView(owner, "items") if equal(key, each)), default
            )
        case dict() if name in ("pop", "setdefault"):
            return partial(_by_key, owner, name)
        case SetItems() if not hasattr(owner, name):
            spoil(owner)
        case Constexpr() if name == "value":
            return owner.value
    if name.startswith(("_", "gi_", "format")) or callable(owner):
        raise TypeError(name)
    return getattr(owner, name)


def _missing(owner: UserObject | LibraryObject | UserFunction, name: str) -> Any:
    """A member that a library's class provides, or that code out of sight has set."""
    if isinstance(owner, UserObject) and name in ("register_buffer", "register_parameter", "add_module"):
        return lambda key, value, **_: set_attribute(owner, key, value)
    if isinstance(owner, UserFunction):  # such as `__wrapped__`, or a benchmark's `run`
        now().maybe_called.add(owner.name)
    is_input = (isinstance(owner, LibraryObject) and not owner.arguments) or (
        isinstance(owner, UserObject) and owner.is_given and not owner.kind.has_unread_base
    )
    made = OpenValue(name, is_guess=not is_input)
    made.owner = owner
    made.places |= within(places_in(getattr(owner, "arguments", ())))
    return made


def _by_key(table: dict[Any, Any], method: str, key: Any, *default: Any) -> Any:
    if is_open_key(key) or any(map(is_open_key, table)):
        raise KeyError(key) if method == "pop" and not default else TypeError(key)
    return getattr(table, method)(key, *default)


def is_open_key(key: Any) -> bool:
    """Whether it may equal a key that Python's dictionary takes for another."""
    return (
        any(map(is_open_key, key))
        if isinstance(key, tuple)
        else isinstance(settled(key), Integer | OpenValue) or _has_fields(key)
    )


def _has_fields(value: Any) -> bool:
    """Then it is compared by those."""
    return isinstance(value, UserObject) and bool(value.kind.all_fields())


def _memo_key(key: Any) -> tuple[Any, ...]:
    """Its first part names the item."""
    if isinstance(key, str | int):
        return (key,)
    return "item", key.expression if isinstance(key, Integer) else key.name if isinstance(key, OpenValue) else object()


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, OpenValue):
        change_behind(container, value)
        name, places = _memo_key(key), container.places_at(_memo_key(key))
        derived("item", value)
        hold(places, places_in(value))
        if isinstance(key, str) and not container.is_guess:  # it is no tensor, and no other key names this item
            container.members[name] = value
            container.forget_answers()
        else:
            forget_contents(container.places)
            container.forget_members(only_items=True)
    elif isinstance(container, dict) and container and any(map(is_open_key, (key, *container))):
        raise TypeError(key)
    else:
        container[key] = value


def _or_open(value: Any, name: str, owner: UserModule | UserClass) -> Any:
    if value is UNSET and ("missing", owner, name) not in now().memo:
        now().memo["missing", owner, name] = OpenValue(name, is_guess=True)
        now().memo["missing", owner, name].owner = owner
    return now().memo["missing", owner, name] if value is UNSET else value


def bound(member: Any, instance: UserObject | None, kind: UserClass) -> Any:
    if not isinstance(member, UserFunction) or member.binding == "staticmethod":
        return member
    if member.binding == "classmethod":
        return partial(member, kind)
    if instance is None:
        return member
    return member(instance) if member.binding == "property" else partial(member, instance)


def set_attribute(owner: Any, name: Any, value: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(name)
    if name.startswith("__") and name.endswith("__") and name not in _LABELS:
        now().give_up(f"an assignment to {name}")
    elif isinstance(owner, TensorView) and name in ("data", "shape"):
        owner._become(as_tensor(value) if name == "data" else owner.view(value))
    elif isinstance(owner, TensorView) and name in ("dtype", "strides"):
        owner._become(unknown_tensor(name, owner))
    elif isinstance(owner, TensorView) and name in ("real", "imag", "flat"):
        owner._in_place(value)
    elif isinstance(owner, TensorView):
        owner._members[name] = value
        hold(below(owner._storage.places, name), places_in(value))  # a view leads back to it
    elif isinstance(owner, OpenValue) and name == "data" and isinstance(value, TensorView | OpenValue):
        as_tensor(owner)._become(as_tensor(value))
    elif isinstance(owner, OpenValue):
        hold(owner.places_at(name), places_in(value))
        owner.forget_answers()
        change_behind(owner, value)
        owner.members[name] = derived(name, value) if owner.is_guess else value  # it may have a setter
    elif isinstance(owner, LibraryName):
        unknown_result(name, owner, value)
        if isinstance(value, UserFunction) and owner.path.partition(".")[0] in PACKAGES:
            now().give_up(f"another {owner.path}.{name}")
    elif (
        isinstance(owner, UserObject)
        and isinstance(owner.kind.find(name), OpenValue)
        and name not in owner.kind.all_fields()
    ):
        unknown_result(name, owner, value)  # the class may hold a descriptor
    elif isinstance(owner, UserModule):
        owner.rebound[name] = value
    elif isinstance(getattr(owner, "members", None), dict):
        owner.members[name] = value
    elif name not in _LABELS:
        now().give_up(f"an assignment to {name}")


def plain(value: Any) -> Any:
    """A `tl.constexpr` computes as its value does."""
    return value.value if isinstance(value, Constexpr) else value


def tested(value: Any) -> Any:
    """For a test of its truth. What a package defines may be a setting, such as `torch.backends.cudnn.enabled`."""
    if isinstance(value, LibraryName) and "." in value.path and not _ALWAYS_THERE.fullmatch(value.path):
        if value not in now().memo:
            now().memo[value] = OpenValue(value.path)
        return settled(now().memo[value])
    return plain(value)


def equal(left: Any, right: Any) -> Any:
    left, right = plain(settled(left)), plain(settled(right))
    if isinstance(left, SetItems) and isinstance(right, SetItems):
        return len(left) == len(right) and all(contains(each, right) for each in left)
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return isinstance(left, list) == isinstance(right, list) and same_items(left, right)
    if isinstance(left, Address) and isinstance(right, Address):
        return _start_together(left.tensor, right.tensor)
    if left is None or right is None:
        return identical(left, right)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, TensorView) or (isinstance(one, OpenValue) and one.is_tensor):
            return as_tensor(one) == other
        if getattr(one, "stands_for", None) is not None and isinstance(other, str | UserObject):
            return now().guess(False)  # it was taken for a number by another comparison
    if left is not right and not any(isinstance(each, OpenValue) for each in (left, right)):
        are_methods = isinstance(left, partial) and isinstance(right, partial) and left.func is right.func
        if are_methods or _has_fields(left) or _has_fields(right):
            return now().guess()
        if any(isinstance(each, LibraryName) and not each.path.startswith("triton.language") for each in (left, right)):
            return (type(left) is type(right) and left == right) or now().guess(False)
    return (
        right == left
        if isinstance(right, OpenValue | ElementType) and not isinstance(left, OpenValue)
        else left == right
    )


def opposite(test: Any) -> Any:
    return test.negated() if isinstance(test, Integer) else test if isinstance(test, TensorView) else not test


def identical(left: Any, right: Any) -> Any:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, LibraryName) and isinstance(other, bool | None) and tested(one) is not one:
            return identical(tested(one), other)
        if isinstance(one, OpenValue) and other is None:
            return one.is_none()
        if isinstance(one, OpenValue | Integer) and isinstance(other, bool):
            if isinstance(one, Integer) and not one.is_test and one.stands_for is None:
                return False
            is_none = other is False and isinstance(one, OpenValue) and one.default is not False and one.is_none()
            return not is_none and bool(one) is other
        if isinstance(one, ElementType):
            return other is not None and one == other
    if left is right:
        return True
    if all(isinstance(each, OpenValue | TensorView) for each in (left, right)):
        return _are_one(left, right)
    if any(isinstance(each, OpenValue | Integer | str | LibraryName) or type(each) is int for each in (left, right)):
        return not any(isinstance(each, TensorView | bool | None) for each in (left, right)) and equal(left, right)
    return False


def _are_one(left: Any, right: Any) -> bool:
    """A wrapper that asks whether two of its inputs are one expects that they may be."""
    is_input = [isinstance(each, OpenValue) or each._storage.allocated_at is None for each in (left, right)]
    may_overlap = overlap(places_in(left), places := places_in(right))
    if not (all(is_input) or may_overlap) or getattr(left, "_storage", 0) is getattr(right, "_storage", 1):
        return False
    if (key := frozenset((id(left), id(right)))) in now().memo or not now().guess(False, may_overlap):
        now().memo[key] = left, right
        return False
    kept, lost = (right, left) if isinstance(left, OpenValue) else (left, right)
    places |= places_in(left)
    if isinstance(lost, OpenValue):
        lost.value = kept
    else:
        lost._become(kept)
    getattr(kept, "_storage", kept).places = places  # for the views that were taken before
    return True


def _start_together(one: TensorView, other: TensorView) -> Any:
    return one._offset == other._offset if one._storage is other._storage else _are_one(one, other)


def contains(item: Any, container: Any) -> Any:
    if isinstance(item, str) and isinstance(whole := tested(container), OpenValue):
        return whole.ask(("in", item), False)
    if isinstance(container, OpenValue | LibraryName) or (isinstance(container, str) and not isinstance(item, str)):
        return now().guess(False, about=sources_of(item) | getattr(container, "follows_from", frozenset()))
    if (
        isinstance(container, str | bytes | range)
        and isinstance(item, str | bytes | int)
        and not hasattr(item, "origin")
    ):
        return item in container
    choices = [plain(each) for each in items_of(container, in_any_order=True)]
    if isinstance(item, Integer | OpenValue) and choices and all(type(each) is int for each in choices):
        return all_hold([item == each for each in choices], "||")
    return any(equal(item, each) for each in choices)


def item_of(container: Any, key: Any) -> Any:
    if isinstance(container, LibraryName) and container.path in ("sys.argv", "os.environ"):
        container = tested(container)
    if isinstance(container, Integer):
        return as_sequence("item", container)
    if isinstance(container, OpenValue) and not hasattr(container, "__getitem__"):
        if container.is_tensor or any(isinstance(each, slice) for each in (key if isinstance(key, tuple) else [key])):
            return as_tensor(container)[key]
        return container.member(_memo_key(key))
    if isinstance(container, dict) and (is_open_key(key) or isinstance(key, ElementType)):
        return next(value for each, value in container.items() if equal(key, each))
    if (
        isinstance(container, list | tuple)
        and isinstance(key, OpenValue | Integer)
        and not hasattr(container, "origin")
    ):
        now().require(condition_of((key >= -len(container)) & (key < len(container))), "IndexError")
        return next(
            (each for n, each in enumerate(container[:-1]) if (key == n) | (key == n - len(container))), container[-1]
        )
    return operator.getitem(container, plain(key))
