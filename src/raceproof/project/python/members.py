"""Attributes, calls and comparisons for each kind of value. Whatever has no model gives an open value.

Python's own methods are reached only on plain data, such as strings, lists and dictionaries.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from raceproof.frontend.python.functions import Constexpr, LibraryName
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.execution import now
from raceproof.project.python.files import mentioned_names
from raceproof.project.python.integers import Integer, all_hold
from raceproof.project.python.objects import LibraryObject, UserClass, UserFunction, UserModule, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.shapes import same_items
from raceproof.project.python.tensor_functions import tensor_attribute, unknown_method
from raceproof.project.python.tensors import TensorView, as_tensor

# An open value is taken for a tensor once it is asked for one of these.
_OF_TENSORS = frozenset((
    "shape", "size", "stride", "numel", "nelement", "dim", "ndim", "dtype", "device", "is_cuda", "contiguous", "view",
    "is_contiguous", "reshape", "flatten", "ravel", "transpose", "permute", "unsqueeze", "squeeze", "expand", "T", "t",
    "clone", "detach", "to", "astype", "float", "half", "long", "int", "bfloat16", "element_size", "new_empty", "cuda",
    "max", "min", "sum", "all", "any", "chunk", "unbind", "unfold", "unflatten", "as_strided", "mT", "expand_as",
    "add_", "sub_", "mul_", "div_", "copy_", "clamp_", "masked_fill_",
    "new_zeros", "new_full", "is_floating_point", "requires_grad", "zero_", "fill_", "view_as", "data_ptr", "narrow",
))  # fmt: skip
_NAMES_OF_HOLDERS = ("self", "config", "cfg", "args", "ctx")


def tensors_in(*values: Any) -> list[TensorView]:
    found: list[TensorView] = []
    for value in map(settled, values):
        if isinstance(value, tuple | list | dict):
            found += tensors_in(*(value.values() if isinstance(value, dict) else value))
        if isinstance(value, OpenValue) and value.is_tensor:
            value = as_tensor(value)
        found += value.sources if isinstance(value, OpenValue) else [value] if isinstance(value, TensorView) else []
    return found


def unknown_result(name: str, *inputs: Any) -> OpenValue:
    """Of an operation with no model, which may return a view of a tensor that it is given, or write to it."""
    tensors = tensors_in(*inputs)
    for tensor in tensors:
        tensor._in_place(None)
    is_related = any(isinstance(each, Integer | OpenValue | tuple | list | int) for each in inputs)
    result = OpenValue(name, tensors, is_guess=is_related or bool(tensors))
    for each in inputs:
        _leave_unfollowed(each)
        if isinstance(each, dict | UserObject) and each:
            now().premises["code that was not read changes no dictionary or object that it is given"] = None
        result.inputs += [each, *each.inputs] if isinstance(each, OpenValue) and each.value is UNSET else []
    return result


def _leave_unfollowed(value: Any) -> None:
    """A function that reaches unknown code may be called with anything."""
    if isinstance(value, partial):
        _leave_unfollowed(value.func)
    elif isinstance(value, UserFunction):
        now().unfollowed |= mentioned_names(value.node) if value.name == "lambda" else {value.name}


def attempt(name: str, apply: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    try:
        return apply(*arguments, **named)
    except Exception:  # a model was given what it does not cover
        now().unfollowed |= mentioned_names(apply.node) if isinstance(apply, UserFunction) else set()
        return unknown_result(name, getattr(apply, "__self__", None), *arguments, *named.values())


def attribute(owner: Any, name: str) -> Any:
    """Raises AttributeError only for a member that is certainly not there."""
    match owner:
        case OpenValue() if name in _OF_TENSORS and name not in owner.members and owner.name not in _NAMES_OF_HOLDERS:
            return attribute(as_tensor(owner), name)
        case OpenValue():
            return attribute(as_tensor(owner), name) if owner.is_tensor else owner.member(name)
        case Integer() if name in _OF_TENSORS and getattr(owner, "stands_for", None) is not None:
            owner.stands_for.require_tensor()
        case TensorView() if not name.startswith("_"):
            try:
                return tensor_attribute(owner, name)
            except AttributeError:
                return partial(unknown_method, owner, name)
        case UserModule():
            return _or_open(owner.member(name), name)
        case UserObject() if name not in owner.members and (found := owner.kind.find(name)) is not UNSET:
            return bound(found, owner, owner.kind)
        case UserObject() if name in ("register_buffer", "register_parameter"):
            return lambda key, value, **_: owner.members.update({key: value})
        case UserClass():
            return _or_open(bound(owner.find(name), None, owner), name)
        case UserFunction() if name == "__name__":
            return owner.name
        case UserObject() | LibraryObject() | UserFunction():
            if name not in owner.members:
                owner.members[name] = OpenValue(name)
            return owner.members[name]
        case dict() if name == "get":
            return lambda key, default=None: next((v for each, v in owner.items() if equal(key, each)), default)
        case Constexpr() if name == "value":
            return owner.value
    if name.startswith(("_", "gi_", "format")) or callable(owner):
        raise TypeError(name)
    return getattr(owner, name)


def _or_open(value: Any, name: str) -> Any:
    return OpenValue(name) if value is UNSET else value


def bound(member: Any, instance: UserObject | None, kind: UserClass) -> Any:
    if not isinstance(member, UserFunction) or member.binding == "staticmethod":
        return member
    if member.binding == "classmethod":
        return partial(member, kind)
    if instance is None:
        return member
    return member(instance) if member.binding == "property" else partial(member, instance)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, TensorView) and name in ("data", "shape"):
        owner._become(as_tensor(value) if name == "data" else owner.view(value))
    elif isinstance(owner, TensorView):
        owner._members[name] = value
    elif isinstance(getattr(owner, "members", None), dict):
        owner.members[name] = value


def plain(value: Any) -> Any:
    """A `tl.constexpr` computes as its value does."""
    return value.value if isinstance(value, Constexpr) else value


def equal(left: Any, right: Any) -> Any:
    left, right = plain(settled(left)), plain(settled(right))
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return same_items(left, right)
    if left is None or right is None:
        return identical(left, right)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, TensorView) or (isinstance(one, OpenValue) and one.is_tensor):
            return as_tensor(one) == other
    if any(isinstance(each, LibraryName) and not each.path.startswith("triton.language") for each in (left, right)):
        return (type(left) is type(right) and left == right) or now().choose(False)
    return (
        right == left
        if isinstance(right, OpenValue | ElementType) and not isinstance(left, OpenValue)
        else left == right
    )


def opposite(test: Any) -> Any:
    return test.negated() if isinstance(test, Integer) else test if isinstance(test, TensorView) else not test


def identical(left: Any, right: Any) -> Any:
    for one, other in ((left, right), (right, left)):
        if isinstance(one, OpenValue) and other is None:
            return one.is_none()
        if isinstance(one, OpenValue | Integer) and isinstance(other, bool):
            return bool(one) is other
        if isinstance(one, ElementType):
            return other is not None and one == other
    return left is right or (isinstance(left, LibraryName) and left == right)


def contains(item: Any, container: Any) -> Any:
    if isinstance(container, OpenValue | LibraryName) or (isinstance(container, str) and not isinstance(item, str)):
        return now().choose(False)
    if isinstance(container, str | range) and isinstance(item, str | int) and not hasattr(item, "origin"):
        return item in container
    choices = [plain(each) for each in container]
    if isinstance(item, Integer | OpenValue) and choices and all(type(each) is int for each in choices):
        return all_hold([item == each for each in choices], "||")
    return any(equal(item, each) for each in choices)


def item_of(container: Any, key: Any) -> Any:
    if isinstance(container, OpenValue):
        if container.is_tensor or any(isinstance(each, slice) for each in (key if isinstance(key, tuple) else [key])):
            return as_tensor(container)[key]
        return container.member(key if isinstance(key, str | int) else "item")
    if isinstance(container, dict) and isinstance(key, OpenValue | Integer | ElementType):
        return next(value for each, value in container.items() if equal(key, each))
    if (
        isinstance(container, list | tuple)
        and isinstance(key, OpenValue | Integer)
        and not hasattr(container, "origin")
    ):
        return next((each for n, each in enumerate(container[:-1]) if key == n), container[-1])
    return operator.getitem(container, plain(key))
