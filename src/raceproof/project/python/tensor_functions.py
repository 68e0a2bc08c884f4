"""The functions of torch, NumPy and CuPy that make tensors, and the methods that `TensorView` lacks."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from raceproof.project.python.element_types import ElementType, element_type, type_name
from raceproof.project.python.escapes import places_in
from raceproof.project.python.execution import now
from raceproof.project.python.integers import Integer, Real, ceiling_division, expression_of, extreme
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.shapes import Dimensions, sizes_given
from raceproof.project.python.storages import Contents, Home, forget_contents
from raceproof.project.python.tensors import TensorView, allocated, as_tensor, unknown_tensor

_FILLS: dict[str, Contents] = {"empty": "unwritten", "zeros": (0, 1), "ones": (1, 2), "rand": "any", "randn": "any"}
_UNCHANGED = {"requires_grad_", "pin_memory", "to_local", "share_memory_"}
_COPIES: dict[str, Home] = {"copy": "", "cpu": "cpu", "numpy": "numpy", "copy_to_host": "numpy", "get": "numpy"}
_ELEMENTWISE = {
    "abs", "add", "asin", "clamp", "clip", "cos", "cumsum", "div", "dropout", "exp", "flip", "gelu", "log",
    "masked_fill", "maximum", "minimum", "mul", "neg", "pow", "reciprocal", "relu", "roll", "round", "rsqrt", "sigmoid",
    "log_softmax", "silu", "sin", "softmax", "sqrt", "square", "sub", "tanh", "tril", "triu",
}  # fmt: skip
_KEEP_INTEGERS = {"abs", "add", "clamp", "clip", "flip", "masked_fill", "maximum", "minimum", "mul", "roll", "sub"}
_REDUCTIONS = {"all", "amax", "amin", "any", "logsumexp", "mean", "prod", "std", "sum", "var"}
# These return no part of an argument. Any other function or method with no model may.
_FRESH = {
    "addmm", "allclose", "argmax", "argmin", "argsort", "baddbmm", "bincount", "bmm", "bucketize", "cat", "ceil",
    "concat", "concatenate", "count_nonzero", "cumprod", "dot", "eq", "equal", "floor", "gather", "ge", "get_device",
    "gt", "hstack", "index_select", "isfinite", "isinf", "isnan", "kron", "le", "linspace", "log2", "logical_and",
    "logical_not", "logical_or", "lt", "masked_select", "max", "min", "mm", "multinomial", "ne", "nonzero", "norm",
    "outer",
    "pad", "repeat", "repeat_interleave", "scatter", "scatter_add", "searchsorted", "sign", "sort", "stack",
    "storage_offset", "take", "tile", "topk", "unique", "vstack", "where", *_ELEMENTWISE, *_REDUCTIONS,
} - {"dropout"}  # fmt: skip
_FRESH_MODULES = ("functional", "linalg", "fft", "special", "random", "testing", "cuda", "distributed")
# The models know these options, or they change neither a layout nor what is shared. With any other, no model is used.
_OPTIONS = {
    "alpha", "axis", "chunks", "copy", "descending", "device", "dim", "dtype", "end_dim", "fill_value", "generator",
    "inplace", "keepdim", "keepdims", "layout", "length", "max", "min", "non_blocking", "p", "pin_memory",
    "requires_grad", "shape", "size", "start_dim", "storage_offset", "stream", "stride", "training",
}  # fmt: skip
_OPERANDS = {
    **dict.fromkeys(_ELEMENTWISE - {"flip", "roll", "tril", "triu", "cumsum"}, 1),
    **dict.fromkeys(("add", "maximum", "minimum", "pow", "dot", "matmul", "outer", "round"), 2),
    **dict.fromkeys(("clip", "take", "cumsum", "sum"), 3),
}
_RESHAPING = ("squeeze", "unsqueeze", "transpose", "t", "swapaxes", "swapdims", "as_strided")


def _may_return_argument(name: str, module: str = "") -> bool:
    is_fresh = name in _FRESH or name.startswith("is_") or module in _FRESH_MODULES
    return not is_fresh or name.endswith("_") or "dropout" in name or name in ("diagonal", "matrix_transpose")


class TensorSize(Integer):
    """torch calls `size`, and NumPy reads it."""

    def __init__(self, tensor: TensorView) -> None:
        self._tensor, self.is_test = tensor, False

    @property
    def expression(self) -> Any:  # type: ignore[override]
        return expression_of(self._tensor.numel())

    def __call__(self, dim: Any = None) -> Any:
        return self._tensor.shape if dim is None else self._tensor.shape[dim]


class Address(OpenValue):
    """`tensor.data_ptr()`."""

    def __init__(self, tensor: TensorView) -> None:
        super().__init__(f"{tensor._storage.name}_address", tensor._storage.places)
        self.tensor = tensor._in_place(None)  # whoever gets the address may write there
        now().addresses[self.name] = self.places


class _UnknownMember(OpenValue):
    """A method, or a view such as `x.real`."""

    def __init__(self, tensor: TensorView, name: str) -> None:
        super().__init__(name, tensor._storage.places, is_guess=True)
        self._method, self.may_be_strided = partial(unknown_method, tensor, name), True

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._method(*arguments, **named)


def _modelled(model: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Raises NotImplementedError for an option that no model knows."""
    layout = settled(named.pop("memory_format", named.pop("order", "K")))
    layout = str(getattr(layout, "path", layout)).removeprefix("torch.")
    if not named.keys() <= _OPTIONS or layout not in ("K", "preserve_format", "C", "contiguous_format"):
        raise NotImplementedError
    result = model(*arguments, **named)
    if layout in ("C", "contiguous_format") and isinstance(result, TensorView) and not result.is_contiguous():
        return result.contiguous()._at(result._storage.home)
    return result


def _output_by_position(name: str, *arguments: Any) -> TensorView | None:
    """NumPy takes `out` after the operands."""
    for out in map(settled, arguments[_OPERANDS.get(name, len(arguments)) :][:1]):
        return as_tensor(out)._in_place(None) if isinstance(out, TensorView | OpenValue) else None
    return None


def _method(tensor: TensorView, name: str, model: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if tensor._storage.follows_numpy and (out := _output_by_position(name, tensor, *arguments)) is not None:
        return out
    try:
        return _modelled(model, *arguments, **named)
    except NotImplementedError:
        return unknown_method(tensor, name, *arguments, **named)


def _reduced(tensor: TensorView, dim: Any = None, keepdim: bool = False, axis: Any = None, **named: Any) -> TensorView:
    if (
        isinstance(dim := axis if dim is None else dim, bool)
        or (isinstance(dim, tuple | list) and not dim)
        or isinstance(keepdim, ElementType)
    ):
        raise NotImplementedError
    given = range(len(tensor.shape)) if dim is None else map(tensor.shape.axis, sizes_given([dim]))
    axes, keeps = set(given), keepdim or named.get("keepdims")
    sizes = [1 if n in axes else size for n, size in enumerate(tensor.shape) if keeps or n not in axes]
    return allocated(Dimensions(sizes), element_type(named.get("dtype") or tensor._real_type()))


def _mapped(
    tensor: TensorView, name: str, *others: Any, inplace: Any = False, training: Any = True, **named: Any
) -> TensorView:
    """A dropout that is switched off returns its argument."""
    if name == "dropout":
        training, inplace = (*others[1:], *(training, inplace)[len(others[1:]) :])
        if not isinstance(rate := settled((*others, named.get("p", 0.5))[0]), int | float):
            raise NotImplementedError
        inplace = inplace or not rate
    elif name in ("relu", "silu") and others:
        inplace = others[0]
    elif name == "cumsum" and len(tensor.shape) > 1 and not (others or named.keys() & {"dim", "axis"}):
        raise NotImplementedError  # NumPy flattens it
    if inplace or not training:
        return tensor._in_place(None)
    operands = [each for each in (*others, named.get("min"), named.get("max")) if not isinstance(each, tuple | list)]
    made = reduce(TensorView._elementwise, operands, tensor)
    if name not in _KEEP_INTEGERS or named.get("dtype"):
        made.dtype = made._storage.dtype = element_type(named.get("dtype") or made._real_type())
    return made


def _new(contents: Contents, default: Any, *sizes: Any, dtype: Any = None, **named: Any) -> TensorView:
    sizes = sizes or (named.get("size", named.get("shape")),)
    if len(sizes) == 2 and not isinstance(last := settled(sizes[-1]), int | Integer | OpenValue):  # NumPy's type
        sizes, dtype = sizes[:1], last
    if isinstance(default, str) and "float" in default and "set_default_dtype" in now().memo["text"]:
        default = ElementType()
    return allocated(sizes_given(sizes), element_type(default if settled(dtype) is None else dtype), contents)


def _full(default: Any, size: Any = None, fill_value: Any = None, dtype: Any = None, **named: Any) -> TensorView:
    default = "int64" if isinstance(default, str) and isinstance(fill_value, int) else default
    return _new("any", default, named.get("shape", size), dtype=dtype).fill_(fill_value)


def _like(contents: Contents, model: Any, dtype: Any = None, **named: Any) -> TensorView:
    tensor = as_tensor(model)
    kind = tensor.dtype if settled(dtype) is None else element_type(dtype)
    return (
        allocated(sizes_given([named["shape"]]), kind, contents) if "shape" in named else tensor._like(kind, contents)
    )


def _arange(*ends: Any, dtype: Any = None, **_: Any) -> TensorView:
    start, stop, step = (0, ends[0], 1) if len(ends) == 1 else (*ends, 1)[:3]
    count = ceiling_division(stop - start, step) if step > 0 else ceiling_division(start - stop, -step)
    return _new("distinct", "int64", extreme("max", count, 0), dtype=dtype)


def _randint(*arguments: Any, dtype: Any = None, size: Any = None, **_: Any) -> TensorView:
    *ends, size = arguments if size is None else (*arguments, size)
    if len(ends) == 1 and len(arguments) == 2 and not isinstance(size, tuple | list):
        raise TypeError(size)  # NumPy's gives one number
    low, high = ends if len(ends) == 2 else (0, ends[0])
    return _new((low, high) if isinstance(low, int) and isinstance(high, int) else "any", "int64", size, dtype=dtype)


def _from_data(real: str, copies: bool, data: Any, dtype: Any = None, **named: Any) -> TensorView:
    data, sizes = settled(data), []
    if isinstance(data, TensorView | OpenValue):
        return as_tensor(data).to(dtype=dtype, copy=named.get("copy", copies), device=named.get("device"))
    while isinstance(data, list | tuple | range):
        sizes.append(len(data))
        data = data[0] if data else 0.0
    sizes += data.shape if isinstance(data := settled(data), TensorView) else ()
    return _new("computed", real if isinstance(data, float | Real) else "int64", sizes, dtype=dtype)


def _makers(real: str) -> dict[str, Callable[..., Any]]:
    return {
        **{name: partial(_new, contents, real) for name, contents in _FILLS.items()},
        **{f"{name}_like": partial(_like, contents) for name, contents in _FILLS.items()},
        "full": partial(_full, real),
        "full_like": lambda model, fill_value, **named: _like("any", model, **named).fill_(fill_value),
        "arange": _arange,
        "randint": _randint,
        "randperm": partial(_new, "permutation", "int64"),
        "permutation": partial(_new, "permutation", "int64"),
        "random": partial(_new, "any", real),
        "tensor": partial(_from_data, real, True),
        "array": partial(_from_data, real, True),
        **dict.fromkeys(("as_tensor", "asarray", "from_numpy", "Parameter"), partial(_from_data, real, False)),
        "ascontiguousarray": lambda data, dtype=None: _from_data(real, False, data, dtype).contiguous(),
        "empty_strided": lambda size, stride, **named: _strided(sizes_given([size]), stride, real, named),
        "where": lambda test, *choices: reduce(TensorView._elementwise, choices, as_tensor(test))._like(ElementType()),
        "matmul": lambda left, right: as_tensor(left) @ right,
        "Size": lambda sizes: sizes_given([sizes]),
        "dtype": element_type,
    }


def _strided(shape: Dimensions, strides: Any, real: str, named: dict[str, Any]) -> TensorView:
    length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    return _new("unwritten", real, length, dtype=named.get("dtype")).as_strided(shape, strides)


MAKERS = {"torch": _makers("float32"), "numpy": _makers("float64"), "cupy": _makers("float64")}


def tensor_member(tensor: TensorView, name: str) -> Any:
    try:
        found = _tensor_attribute(tensor, name)
    except AttributeError:
        return _UnknownMember(tensor, name)
    is_method = callable(found) and not isinstance(found, TensorSize) and name not in tensor._members
    return partial(_method, tensor, name, found) if is_method else found


def _copy(tensor: TensorView, name: str, target: Any = None, **_: Any) -> TensorView:
    if isinstance(settled(target), TensorView | OpenValue) or (name == "copy" and not tensor.is_contiguous()):
        raise NotImplementedError
    if tensor._storage.home == "cpu" and name in ("cpu", "numpy"):  # these share its memory
        return tensor if name == "cpu" else tensor._in_place(None).clone()._at("numpy")
    return tensor.clone()._at(_COPIES[name] or tensor._storage.home)


def _tensor_attribute(tensor: TensorView, name: str) -> Any:
    """Raises AttributeError for a name that is no known member of a tensor."""
    if name in tensor._members:
        return tensor._members[name]
    if name in _UNCHANGED:
        return lambda *_, **__: tensor
    if name in _COPIES:
        return partial(_copy, tensor, name)
    if name in _ELEMENTWISE:
        return partial(_mapped, tensor, name)
    if name in _REDUCTIONS:
        return partial(_reduced, tensor)
    if name.startswith("new_") and name[4:] in _FILLS:
        return partial(_new, _FILLS[name[4:]], tensor.dtype)
    if name.endswith("_as"):
        method = _tensor_attribute(tensor, "to" if name == "type_as" else name[:-3])
        return lambda other: method(as_tensor(other) if name == "type_as" else as_tensor(other).shape)
    if dtype := type_name(name):
        return lambda: tensor.to(dtype=dtype)
    match name:
        case "size":
            return TensorSize(tensor)
        case "ndim":
            return tensor.dim()
        case "T" | "mT":
            return tensor.transpose() if name == "T" or tensor._storage.follows_numpy else tensor.transpose(-2, -1)
        case "data":
            return replace(tensor)
        case "detach":
            return partial(replace, tensor)
        case "cuda":
            return lambda *_, **__: tensor.to(device=tensor.device)
        case "data_ptr":
            key = (tensor._storage, expression_of(tensor._offset))
            return lambda: now().memo.setdefault(key, Address(tensor))
        case "itemsize":
            return tensor.dtype.itemsize
        case "nbytes":
            return tensor.dtype.itemsize * tensor.numel()
        case "ravel":
            return lambda: tensor.contiguous().view(-1)
        case "t" | "nelement" | "type":
            return getattr(tensor, {"t": "transpose", "nelement": "numel", "type": "to"}[name])
        case "new_full":
            return partial(_full, tensor.dtype)
        case "zero_":
            return partial(tensor.fill_, 0)
        case "item" | "tolist":
            return lambda: OpenValue(f"{tensor._storage.name}_{name}", is_guess=tensor._storage.contents != "any")
        case "requires_grad" | "grad":
            return tensor._members.setdefault(name, OpenValue(name, default=UNSET if name == "grad" else True))
    return getattr(tensor, name)


def unknown_method(tensor: TensorView, name: str, *arguments: Any, **named: Any) -> Any:
    if name.endswith("_") and name[:-1] in _RESHAPING:
        return tensor._become(as_tensor(library_function(f"torch.{name[:-1]}", tensor, *arguments, **named)))
    if name in ("set_", "resize_", "resize_as_") or (name == "resize" and tensor._storage.follows_numpy):
        return tensor._become(
            unknown_tensor(name, as_tensor((*arguments, named.get("source"))[0]) if name == "set_" else tensor)
        )
    if _may_return_argument(name) or name == "sort":
        forget_contents(places_in(tensor, *(() if name.endswith("_") else (*arguments, *named.values()))))
    if named.get("inplace"):
        return tensor._in_place(None)
    if name.endswith("_"):
        if name[:-1] in ("copy", *_ELEMENTWISE):
            tensor._elementwise(*arguments[:1])  # for the shapes that it asks for
        return tensor
    if name in ("max", "min") and not arguments and not named:
        return _reduced(tensor)
    if name == "argsort":
        return tensor._like(ElementType("int64"), "permutation" if is_single_row(tensor) else "computed")
    return _unknown_view(name, tensor) if _may_return_argument(name) else OpenValue(name, is_guess=True)


def _unknown_view(name: str, *given: Any) -> OpenValue:
    result = OpenValue(name, places_in(*given), is_guess=True)
    forget_contents(result.places)
    result.may_be_strided, result.may_be_none = bool(given), not given
    return result


def is_single_row(tensor: TensorView) -> bool:
    origin = tensor.shape.origin
    return len(tensor.shape) == 1 and (origin is None or origin.guess.is_stated or origin.is_counted)


def library_function(path: str, /, *arguments: Any, **named: Any) -> Any:
    """`torch.sum(x)` is `x.sum()`."""
    package, (module, name) = path.partition(".")[0], path.split(".")[-2:]
    if name == "swap_tensors":
        now().give_up(path)
    if (out := settled(named.pop("out", None))) is not None:
        is_resized = any(size == 0 for size in as_tensor(out).shape if isinstance(size, int))
        return unknown_method(out, "resize_") if is_resized else as_tensor(out)._in_place(None)
    if package != "torch" and (out := _output_by_position(name, *arguments)) is not None:
        return out
    if name in MAKERS[package]:
        return _modelled(MAKERS[package][name], *arguments, **named)
    first = settled(arguments[0]) if arguments else None
    may_return_it = _may_return_argument(name, module) or "inplace" in named
    may_return_it |= package != "torch" and module == "cuda"
    may_return_it |= module == "functional" and any(each is True for each in arguments)
    is_method = hasattr(TensorView, name) or name in _ELEMENTWISE or name.endswith("_")
    if isinstance(first, OpenValue) and ((may_return_it and is_method) or first.is_tensor):
        first = as_tensor(first)
    if package != "torch" and name == "flip":  # NumPy's is a view
        return _unknown_view(name, first)
    if name == "prod" and isinstance(first, tuple | list):
        return first.numel() if isinstance(first, Dimensions) else math.prod(first)
    if name in ("ceil", "floor") and isinstance(first, int | float | Integer | Real):
        return getattr(math, name)(first)
    if isinstance(first, TensorView) and ".ops." not in path:
        is_known = callable(member := tensor_member(first, name)) and not isinstance(member, _UnknownMember)
        if is_known or name in ("real", "imag") or not isinstance(member, OpenValue):
            return member(*arguments[1:], **named) if is_known else member
        if not isinstance(result := unknown_method(first, name, *arguments[1:], **named), OpenValue):
            return result
    if may_return_it:
        return _unknown_view(name, *arguments, *named.values())
    return OpenValue(name, is_guess=True)
