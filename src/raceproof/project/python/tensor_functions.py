"""The functions of torch, NumPy and CuPy that work on tensors, and the methods that `TensorView` lacks."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from raceproof.project.python.element_types import ElementType, element_type, type_name
from raceproof.project.python.escapes import (
    SAME_SHAPES,
    holds_code,
    places_in,
    places_seen_by,
    reachable,
    tensors_in,
    unknown_result,
)
from raceproof.project.python.execution import now
from raceproof.project.python.integers import Integer, Real, expression_of
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.shapes import Dimensions, note_as_matched, sizes_given
from raceproof.project.python.storages import Home, forget_contents
from raceproof.project.python.tensor_makers import FILLS, MAKERS, full, new_tensor
from raceproof.project.python.tensors import TensorView, allocated, as_tensor, unknown_tensor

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
_FRESH_MODULES = re.compile(r"\w+\.(nn\.functional|linalg|fft|special|random|testing)|torch\.(cuda|distributed)")
# The models know these options, or they change neither a layout nor what is shared. With any other, no model is used.
_OPTIONS = {
    "alpha", "axis", "chunks", "copy", "descending", "device", "dim", "dtype", "end_dim", "fill_value", "generator",
    "inplace", "keepdim", "keepdims", "layout", "length", "max", "min", "non_blocking", "p", "pin_memory",
    "requires_grad", "shape", "size", "start_dim", "storage_offset", "stream", "stride", "training",
}  # fmt: skip
_OPERANDS = {
    **dict.fromkeys(_ELEMENTWISE - {"flip", "roll", "tril", "triu", "cumsum"}, 1),
    **dict.fromkeys(("add", "maximum", "minimum", "pow", "dot", "matmul", "outer", "round"), 2),
    **dict.fromkeys(("clip", "take", "cumsum"), 3),
}
_TAKE_SIZES = ("broadcast_to", "kthvalue", "layer_norm", "split", "split_with_sizes", "topk", "unflatten", "unfold")
_RESHAPING = ("squeeze", "unsqueeze", "transpose", "t", "swapaxes", "swapdims", "as_strided")


def _may_return_argument(name: str, module: str = "") -> bool:
    is_fresh = name in _FRESH or name.startswith("is_") or _FRESH_MODULES.fullmatch(module)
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
        self.tensor = tensor
        forget_contents(self.places)  # whoever gets the address may write there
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
    if name in _REDUCTIONS:
        return next((each._in_place(None) for each in tensors_in(*arguments[1:])), None)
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
    if name in ("T", "transpose") and tensor._storage.is_numbas:
        raise AttributeError(name)
    if name in _UNCHANGED:
        return lambda *_, **__: tensor
    if name in _COPIES:
        return partial(_copy, tensor, name)
    if name in _ELEMENTWISE:
        return partial(_mapped, tensor, name)
    if name in _REDUCTIONS:
        return partial(_reduced, tensor)
    if name.startswith("new_") and name[4:] in FILLS:
        return partial(new_tensor, FILLS[name[4:]], tensor.dtype)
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
            return partial(full, tensor.dtype)
        case "zero_":
            return partial(tensor.fill_, 0)
        case "item" | "tolist":
            return partial(_contents_of, tensor, name)
        case "is_contiguous":
            return tensor._contiguity
        case "is_cuda" if tensor._storage.home == "cpu":
            return now().guess()  # the default device may be the GPU
        case "requires_grad":
            return tensor._members.setdefault(name, OpenValue(name, default=True))
        case "grad":  # a tensor that may be another may have that one's gradient
            among = frozenset(each for each in tensor._storage.places if each[-1] is ...)
            return tensor._members.setdefault(name, OpenValue(name, among or None))
    return getattr(tensor, name)


def _contents_of(tensor: TensorView, name: str) -> OpenValue:
    """Once the wrapper has read them, the kernel's view of them is tied to this value."""
    value = OpenValue(f"{tensor._storage.name}_{name}", is_guess=tensor._storage.contents != "any")
    tensor._storage.contents = "computed" if tensor._storage.contents == "any" else tensor._storage.contents
    return value


def unknown_method(tensor: TensorView, name: str, *arguments: Any, **named: Any) -> Any:
    if holds_code(*arguments, *named.values()):
        return unknown_result(name, tensor, *arguments, *named.values())
    note_as_matched(*(each.shape for each in tensors_in(tensor, *arguments, *named.values())))
    if name in _TAKE_SIZES:
        note_as_matched(
            tensor.shape,
            [
                each
                for each in reachable(*arguments, *named.values())
                if isinstance(each, Integer) or (isinstance(each, int) and each > 1)
            ],
        )
    if name.endswith("_") and name[:-1] in _RESHAPING:
        return tensor._become(as_tensor(library_function(f"torch.{name[:-1]}", tensor, *arguments, **named)))
    if name in ("set_", "resize_", "resize_as_", "resize"):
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
        return tensor._in_place(None)
    if name in ("max", "min") and not arguments and not named:
        return _reduced(tensor)
    if name == "argsort":
        return tensor._like(ElementType("int64"), "permutation" if is_single_row(tensor) else "computed")
    given = (*arguments, *named.values())
    if _may_return_argument(name) or "out" in named:
        return _unknown_view(name, tensor, *given)
    return (
        _unknown_view(name, *given)
        if tensor._storage.follows_numpy and places_in(*given)
        else OpenValue(name, is_guess=True)
    )


def _unknown_view(name: str, *given: Any) -> OpenValue:
    result = OpenValue(name, places_seen_by(*given), is_guess=True)
    forget_contents(result.places)
    result.may_be_strided, result.may_be_none = bool(given), not given
    return result


def is_single_row(tensor: TensorView) -> bool:
    origin = tensor.shape.origin
    return len(tensor.shape) == 1 and (origin is None or origin.guess.is_stated or origin.is_counted)


def _may_be_in_place(name: str, arguments: tuple[Any, ...]) -> bool:
    """The activations take `inplace` last, and `normalize` takes `out`."""
    is_activation = re.search("elu|hard|threshold|mish", name)
    is_flag = any(each is True or (is_activation and not isinstance(each, float | bool)) for each in arguments[1:])
    return is_flag or (name == "normalize" and len(arguments) > 4)


def library_function(path: str, /, *arguments: Any, **named: Any) -> Any:
    """`torch.sum(x)` is `x.sum()`."""
    package, (module, _, name) = path.partition(".")[0], path.rpartition(".")
    if name in ("swap_tensors", "vector_to_parameters"):
        now().give_up(path)
    if (out := settled(named.pop("out", None))) is not None:
        now().premises[SAME_SHAPES] = None
        is_resized = any(size == 0 for size in as_tensor(out).shape if isinstance(size, int))
        return unknown_method(out, "resize_") if is_resized else as_tensor(out)._in_place(None)
    if package != "torch" and (out := _output_by_position(name, *arguments)) is not None:
        return out
    if name in MAKERS[package]:
        return _modelled(MAKERS[package][name], *arguments, **named)
    first = settled(arguments[0]) if arguments else None
    for each in (
        each for each in map(settled, arguments) if isinstance(each, OpenValue) and module.endswith("functional")
    ):
        each.matters_as_tensor = True  # for the shapes that it asks for
    may_return_it = _may_return_argument(name, module) or "inplace" in named
    may_return_it |= package != "torch" and not named.keys() <= _OPTIONS  # such as `overwrite_x`
    may_return_it |= module.endswith("functional") and _may_be_in_place(name, arguments)
    is_method = hasattr(TensorView, name) or name in _ELEMENTWISE or name.endswith("_")
    if isinstance(first, OpenValue) and ((may_return_it and is_method) or first.is_tensor):
        first = as_tensor(first)
    if package != "torch" and name in ("flip", "matrix_power", "size", "tril", "triu"):  # these are not torch's
        return _unknown_view(name, first)
    if package != "torch" and name in _FRESH - _OPERANDS.keys() and tensors_in(*arguments[1:]):  # one may be `out`
        return _unknown_view(name, *arguments[1:])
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
    note_as_matched(*(each.shape for each in tensors_in(*arguments, *named.values())))
    if may_return_it:
        return _unknown_view(name, *arguments, *named.values())
    return OpenValue(name, is_guess=True)
