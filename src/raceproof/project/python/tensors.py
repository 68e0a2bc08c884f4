"""Tensors and arrays as a wrapper sees them: a shape, strides and an offset into some storage, and no contents.

The public methods are those of torch and NumPy. An input is taken to be contiguous and not empty.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

from raceproof.core.expression import show
from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python.element_types import ElementType, element_type
from raceproof.project.python.execution import InputGuess, now
from raceproof.project.python.integers import (
    Integer,
    Real,
    condition_of,
    extreme,
    new_integer,
)
from raceproof.project.python.knowledge import INT32, SIZES
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import with_held
from raceproof.project.python.shapes import (
    Dimensions,
    InputRank,
    completed,
    dense_strides,
    is_same,
    note_as_matched,
    regrouped_strides,
    require,
    sizes_given,
)
from raceproof.project.python.storages import Contents, Home, TensorStorage, forget_contents
from raceproof.project.python.views import StridedView

CONTIGUOUS = "the wrapper's tensors are contiguous and not empty"
_ARRAY_PACKAGES = re.compile("numpy|cupy|numba")


class NoViewError(Exception):
    """The strides allow no view with that shape."""


@dataclass(eq=False)
class Device:
    type: str = "cuda"

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Device) and self.type == other.type == "cuda":
            now().premises["the wrapper uses one GPU"] = None
        return isinstance(other, Device) and self.type == other.type

    def __hash__(self) -> int:
        return hash(self.type)

    @property
    def index(self) -> Any:
        if "device" not in now().memo:
            now().memo["device"] = new_integer("device", (0, 63))
        return now().memo["device"]


@dataclass(eq=False)
class TensorView(StridedView):
    device, is_cuda = Device(), True

    def _become(self, other: "TensorView") -> "TensorView":
        vars(self).update(vars(other), _members=dict(other._members))
        return self

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def contiguous(self, **_: Any) -> "TensorView":
        if self.is_contiguous():
            return self
        made = allocated(self.shape, self.dtype, self._copied(self.dtype))
        made._storage.home, made._storage.follows_numpy = self._storage.home, self._storage.follows_numpy
        made._storage.uncopied = self._contiguity(), self
        return made

    def clone(self, **_: Any) -> "TensorView":
        return self._like(self.dtype, self._copied(self.dtype))

    def _copied(self, dtype: ElementType) -> Contents:
        """What a copy holds. A narrow type may wrap its elements, and `expand` repeats them."""
        contents = self._storage.contents
        if contents in ("any", "computed", "unwritten", (0, 1), (1, 2)):
            return contents
        if dtype is not self.dtype and not dtype.is_wide:
            return "computed"
        if isinstance(contents, tuple) or self._is_whole():
            return contents
        return "distinct" if self.is_contiguous() else "computed"

    def _like(self, dtype: ElementType, contents: Contents = "computed") -> "TensorView":
        """A transposed tensor's copy is transposed too."""
        made = allocated(self.shape, dtype, contents)
        made._storage.home, made._storage.follows_numpy = self._storage.home, self._storage.follows_numpy
        if self._is_permuted and not self.is_contiguous():
            made._is_permuted, made._is_dense = True, self._is_dense
            made._strides = self._strides if self._is_dense else _open_strides("stride", len(self.shape), SIZES)
        return made

    def to(self, *arguments: Any, dtype: Any = None, copy: bool = False, device: Any = None, **_: Any) -> "TensorView":
        for each in map(settled, arguments):
            if isinstance(each, TensorView | ElementType) or (isinstance(each, OpenValue) and "type" in each.name):
                dtype = each.dtype if isinstance(each, TensorView) else each
            elif isinstance(each, str | Device | OpenValue):
                device = each
            if isinstance(each, LibraryName) or (isinstance(each, str) and "Tensor" in each):
                raise TypeError(each)
        copy = copy or [each for each in arguments if isinstance(each, bool)][1:] == [True]  # after `non_blocking`
        storage, is_to_host = self._storage, isinstance(device, str | Device) and device in ("cpu", Device("cpu"))
        moves = settled(device) is not None and is_to_host != (storage.home in ("cpu", "numpy"))
        if dtype is None or self.dtype == dtype:
            made = self.clone() if copy or moves else self
        else:
            made = self._like(element_type(dtype), self._copied(element_type(dtype)))
        is_unsure = (not storage.home and storage.contents != "any") or bool(re.fullmatch("cuda:[1-9]", str(device)))
        if made is self and device is not None and is_unsure and self._is_whole():
            made = self.clone()._at("device")  # it may have been there already
            made._storage.places |= storage.places
        if moves and not is_to_host:
            now().premises["a tensor that is made with no device is on the CPU"] = None
        return made._at("cpu" if is_to_host else "device") if moves else made

    def positive(self) -> "TensorView":
        return self.clone() if self._storage.follows_numpy else self

    def _at(self, home: Home) -> "TensorView":
        self._storage.home = home
        return self

    def astype(self, dtype: Any, copy: bool = True) -> "TensorView":
        return self.to(dtype=dtype, copy=copy)

    def view(self, *sizes: Any, **named: Any) -> "TensorView":
        sizes = sizes or tuple(named.values())
        if isinstance(sizes[0], ElementType):
            if sizes[0].itemsize != self.dtype.itemsize:
                raise TypeError(sizes)
            if self._storage.contents not in ("unwritten", (0, 1)):
                forget_contents(self._storage.places)
            return replace(self, dtype=sizes[0], _members={})
        wanted, origin = sizes_given(sizes), self.shape.origin
        if origin and len(wanted) > 1:
            origin.at_least(2)
        shape = completed(wanted, self.numel())
        if len(shape) == len(self.shape) and all(map(is_same, shape, self.shape)):
            return self._view(shape, self._strides)
        strides = dense_strides(shape) if self.is_contiguous() else regrouped_strides(self.shape, self._strides, shape)
        if strides is None:
            raise NoViewError
        return self._view(shape, strides, origin=shape.origin)

    def reshape(self, *sizes: Any, **named: Any) -> "TensorView":
        try:
            return self.view(*sizes, **named)
        except NoViewError:
            return self.contiguous().view(*sizes, **named)

    def flatten(self, start_dim: Any = 0, end_dim: Any = -1) -> "TensorView":
        if (start_dim, end_dim) == (0, -1):
            return (self.clone() if self._storage.follows_numpy else self).reshape(-1)
        first, last, shape = self.shape.axis(start_dim), self.shape.axis(end_dim) + 1, tuple(self.shape)
        return self.reshape(*shape[:first], math.prod(shape[first:last]), *shape[last:])

    def __getitem__(self, key: Any) -> "TensorView":
        keys = [settled(each) for each in (key if isinstance(key, tuple) else (key,))]
        is_number = any(isinstance(each, TensorView) and not each.shape for each in keys)  # as torch reads it
        if not is_number and any(isinstance(each, TensorView | list) for each in keys):
            return unknown_tensor("gathered", dtype=self.dtype)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        is_matched = type(key) is int or (isinstance(key, slice) and isinstance(settled(value), TensorView))
        self[key]._in_place(value) if is_matched else self._in_place(None)

    def fill_(self, value: Any) -> "TensorView":
        is_known = isinstance(value, int | float) and value == int(value)
        is_known = is_known and (0 <= value < 128 or self.dtype.is_wide)
        self._storage.forget()
        self._storage.contents = (int(value), int(value) + 1) if is_known and self._is_whole() else "computed"
        return self

    def _elementwise(self, other: Any = None) -> "TensorView":
        if isinstance(other := settled(other), OpenValue):
            other.matters_as_tensor = True
            other = as_tensor(other) if other.is_tensor else other
        if isinstance(other, list | tuple):
            raise TypeError(other)
        if not isinstance(other, TensorView) or other is self:
            return self._like(self._real_type() if isinstance(other, float | Real) else self.dtype)
        longer, shorter = sorted((self, other), key=lambda each: -len(each.shape))
        padded = [1] * (len(longer.shape) - len(shorter.shape)) + list(shorter.shape)
        for a, b in zip(longer.shape, padded, strict=True):
            note_as_matched([a], [b])
        shape = Dimensions.of(list(map(_broadcast, longer.shape, padded)), longer.shape.origin)
        made = allocated(shape, self.dtype.promoted(other.dtype))
        if any(each._is_permuted and not each.is_contiguous() for each in (self, other)):
            made._is_permuted, made._strides = True, _open_strides("stride", len(shape), SIZES)
        return made

    def _real_type(self) -> ElementType:
        return ElementType(is_guess=True) if self.dtype.holds_integers else self.dtype

    def _divided(self, other: Any) -> "TensorView":
        return (made := self._elementwise(other))._like(made._real_type())

    def _test(self, other: Any) -> "TensorView":
        return self._elementwise(other)._like(ElementType("bool"))

    def _in_place(self, other: Any) -> "TensorView":
        if isinstance(other := settled(other), TensorView):
            note_as_matched(self.shape, other.shape)
        self._storage.forget()
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _elementwise
    __truediv__ = __rtruediv__ = _divided
    __floordiv__ = __mod__ = __pow__ = __and__ = __or__ = __neg__ = __invert__ = _elementwise
    __iadd__ = __isub__ = __imul__ = __itruediv__ = _in_place
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _test  # type: ignore[assignment]
    __hash__ = object.__hash__
    __iter__ = None

    def __bool__(self) -> bool:
        return now().guess()

    def __matmul__(self, other: Any) -> "TensorView":
        rows, columns = self.shape[:-1], as_tensor(other).shape[-1]
        require(self.shape[-1] == tuple(as_tensor(other).shape)[-2:][0])
        batches = zip(tuple(self.shape)[-3::-1], tuple(as_tensor(other).shape)[-3::-1], strict=False)
        if not 2 <= len(as_tensor(other).shape) <= len(self.shape) or any(
            is_same(a, 1) > is_same(b, 1) for a, b in batches
        ):
            return unknown_tensor("product", dtype=self.dtype)
        return allocated(Dimensions([*rows, columns]), self.dtype)


def _broadcast(one: Any, other: Any) -> Any:
    return other if is_same(one, 1) else one if is_same(other, 1) else extreme("max", one, other)


def allocated(shape: Dimensions, dtype: ElementType, contents: Contents = "computed") -> TensorView:
    for size in shape:
        if isinstance(size, Integer):
            require(size >= 0)
            if len(shape) > 1:  # with an empty dimension, the strides would be 0
                now().assume_not_empty(condition_of(size >= 1))
    name = now().unique("allocation")
    storage = TensorStorage(name, math.prod(shape), dtype, shape.origin, now().place, contents)
    return TensorView(shape, dtype, storage, dense_strides(shape))


def unknown_tensor(name: str, view_of: TensorView | None = None, dtype: ElementType | None = None) -> TensorView:
    """The result of an operation that has no model."""
    made = as_tensor(OpenValue(name, None if view_of is None else view_of._storage.places, is_guess=True))
    made.dtype = made._storage.dtype = dtype or made.dtype
    return made


def as_tensor(value: Any) -> TensorView:
    while isinstance(value, OpenValue) and isinstance(value.value, OpenValue):
        value = value.value
    if isinstance(value, OpenValue) and not isinstance(value.value, TensorView):
        if value.value is not UNSET:
            value.require_tensor()
        value.value = _input(value)
    tensor = settled(value)
    if not isinstance(tensor, TensorView):
        raise TypeError(value)
    return tensor


def _input(value: OpenValue) -> TensorView:
    if value.matters_as_tensor:
        value.require_tensor()
    owner = value.owner
    while isinstance(owner, OpenValue):  # `x[0]` is a view, if `x` turns out to be a tensor
        owner.matters_as_tensor = True
        if isinstance(owner.value, TensorView):
            owner.require_tensor()
        owner = owner.owner
    rank, dtype = InputRank(value.name, now().guesses.get(value.name, InputGuess())), ElementType()
    now().premises[CONTIGUOUS] = None
    now().premises |= (
        {} if rank.guess.is_stated else {"the wrapper's tensors have as few dimensions as their uses allow": None}
    )
    sizes = [new_integer(f"{value.name}_dim{axis}", SIZES, value.is_guess) for axis in range(rank.guess.rank)]
    now().knowledge.extents.update(show(size.expression) for size in sizes)
    shape = Dimensions.of(sizes, rank)
    storage = TensorStorage(value.name, math.prod(sizes), dtype, rank, None, "any", places=with_held(value.places))
    storage.contents = "computed" if value.is_guess else "any"
    storage.follows_numpy = "torch" not in now().memo["text"] and bool(_ARRAY_PACKAGES.search(now().memo["text"]))
    if value.may_be_strided and now().choose(False):
        return TensorView(shape, dtype, storage, _open_strides(f"{value.name}_stride", len(sizes), INT32), 0, True)
    return TensorView(shape, dtype, storage, dense_strides(shape))


def _open_strides(name: str, rank: int, bounds: tuple[int, int]) -> list[Integer]:
    return [new_integer(f"{name}{axis}", bounds, is_guess=True) for axis in range(rank)]
