"""The functions of torch, NumPy and CuPy that make tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from raceproof.project.python.element_types import ElementType, element_type
from raceproof.project.python.execution import now
from raceproof.project.python.integers import Integer, Real, ceiling_division, extreme
from raceproof.project.python.iterators import items_of
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.shapes import Dimensions, sizes_given
from raceproof.project.python.storages import Contents
from raceproof.project.python.tensors import TensorView, allocated, as_tensor

FILLS: dict[str, Contents] = {"empty": "unwritten", "zeros": (0, 1), "ones": (1, 2), "rand": "any", "randn": "any"}
NUMPY_SCALARS = "NumPy's scalars compute as Python's numbers do"


def new_tensor(contents: Contents, default: Any, *sizes: Any, dtype: Any = None, **named: Any) -> TensorView:
    sizes = sizes or (named.get("size", named.get("shape")),)
    if len(sizes) == 2 and not isinstance(last := settled(sizes[-1]), int | Integer | OpenValue):  # NumPy's type
        sizes, dtype = sizes[:1], last
    if isinstance(default, str) and "float" in default and "set_default_dtype" in now().memo["text"]:
        default = ElementType(is_guess=True)
    kind = element_type(default if settled(dtype) is None else dtype)
    may_wrap = contents in ("distinct", "permutation") and not kind.is_wide
    return allocated(sizes_given(sizes), kind, "computed" if may_wrap else contents)


def full(default: Any, size: Any = None, fill_value: Any = None, dtype: Any = None, **named: Any) -> TensorView:
    default = "int64" if isinstance(default, str) and isinstance(fill_value, int) else default
    return new_tensor("any", default, named.get("shape", size), dtype=dtype).fill_(fill_value)


def _like(contents: Contents, model: Any, dtype: Any = None, **named: Any) -> TensorView:
    tensor = as_tensor(model)
    kind = tensor.dtype if settled(dtype) is None else element_type(dtype)
    return (
        allocated(sizes_given([named["shape"]]), kind, contents) if "shape" in named else tensor._like(kind, contents)
    )


def _arange(*ends: Any, dtype: Any = None, **_: Any) -> TensorView:
    start, stop, step = (0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]
    count = ceiling_division(stop - start, step) if step > 0 else ceiling_division(start - stop, -step)
    return new_tensor("distinct", "int64", extreme("max", count, 0), dtype=dtype)


def _randint(*arguments: Any, dtype: Any = None, size: Any = None, **_: Any) -> TensorView:
    *ends, size = arguments if size is None else (*arguments, size)
    if len(ends) == 1 and len(arguments) == 2 and not isinstance(size, tuple | list):
        raise TypeError(size)  # NumPy's gives one number
    low, high = ends if len(ends) == 2 else (0, ends[0])
    return new_tensor(
        (low, high) if isinstance(low, int) and isinstance(high, int) else "any", "int64", size, dtype=dtype
    )


def _from_data(real: str, copies: bool, data: Any, dtype: Any = None, **named: Any) -> TensorView:
    data, sizes = settled(data), []
    if isinstance(data, TensorView | OpenValue):
        return as_tensor(data).to(dtype=dtype, copy=named.get("copy", copies), device=named.get("device"))
    kinds = {real if isinstance(each, float | Real) else "int64" if _is_integer(each) else "" for each in _leaves(data)}
    is_plain = len(kinds) == 1 and all(kinds) and NUMPY_SCALARS not in now().premises
    while isinstance(data, list | tuple | range):
        sizes.append(len(data))
        data = data[0] if data else 0.0
    sizes += data.shape if isinstance(data := settled(data), TensorView) else ()
    return new_tensor("computed", kinds.pop() if is_plain else ElementType(is_guess=True), sizes, dtype=dtype)


def _is_integer(value: Any) -> bool:
    return type(value) is int or (isinstance(value, Integer) and not value.is_test)


def _leaves(data: Any) -> list[Any]:
    is_nested = isinstance(data := settled(data), list | tuple | range)
    return [leaf for each in items_of(data) for leaf in _leaves(each)] if is_nested else [data]


def _makers(real: str) -> dict[str, Callable[..., Any]]:
    return {
        **{name: partial(new_tensor, contents, real) for name, contents in FILLS.items()},
        **{f"{name}_like": partial(_like, contents) for name, contents in FILLS.items()},
        "full": partial(full, real),
        "full_like": lambda model, fill_value, **named: _like("any", model, **named).fill_(fill_value),
        "arange": _arange,
        "randint": _randint,
        "randperm": partial(new_tensor, "permutation", "int64"),
        "permutation": partial(new_tensor, "permutation", "int64"),
        "random": partial(new_tensor, "any", real),
        "tensor": partial(_from_data, real, True),
        "array": partial(_from_data, real, True),
        **dict.fromkeys(("as_tensor", "asarray", "from_numpy"), partial(_from_data, real, False)),
        "Parameter": lambda data, requires_grad=True: replace(as_tensor(data), _members={}),
        "ascontiguousarray": lambda data, dtype=None: _from_data(real, False, data, dtype).contiguous(),
        "empty_strided": lambda size, stride, **named: _strided(sizes_given([size]), stride, real, named),
        "where": lambda test, *choices: reduce(TensorView._elementwise, choices, as_tensor(test))._like(
            ElementType(is_guess=True)
        ),
        "matmul": lambda left, right: as_tensor(left) @ right,
        "Size": lambda sizes: sizes_given([sizes]),
        "dtype": element_type,
    }


def _strided(shape: Dimensions, strides: Any, real: str, named: dict[str, Any]) -> TensorView:
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return new_tensor("unwritten", real, length, dtype=named.get("dtype")).as_strided(shape, strides)


MAKERS = {"torch": _makers("float32"), "numpy": _makers("float64"), "cupy": _makers("float64")}
