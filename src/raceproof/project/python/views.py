"""The operations that give another view of the same storage: each only computes a shape, strides and an offset."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from raceproof.project.python.element_types import ElementType
from raceproof.project.python.integers import (
    all_hold,
    as_stride,
    ceiling_division,
)
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.shapes import (
    Dimensions,
    dense_strides,
    is_same,
    require,
    sizes_given,
    sliced,
)
from raceproof.project.python.storages import TensorStorage


@dataclass(eq=False)
class StridedView:
    shape: Dimensions
    dtype: ElementType
    _storage: TensorStorage
    _strides: Sequence[Any]
    _offset: Any = 0
    _is_permuted: bool = False  # its strides need not fall from the first axis to the last
    _is_dense: bool = False  # it is a contiguous tensor with its axes in another order
    _members: dict[str, Any] = field(default_factory=dict)  # the attributes that the program has given it

    def _view(self, shape: Sequence[Any], strides: Sequence[Any], step: Any = 0, origin: Any = None) -> Self:
        sizes, offset = Dimensions.of(shape, origin), self._offset + step
        return replace(self, shape=sizes, _strides=list(strides), _offset=offset, _is_dense=False, _members={})

    def numel(self) -> Any:
        return self.shape.numel()

    def dim(self) -> int:
        return self.shape.rank()

    def stride(self, dim: Any = None) -> Any:
        strides, origin = Dimensions.of(list(map(as_stride, self._strides)), self.shape.origin), self.shape.origin
        if origin and not origin.is_counted:
            origin.at_least(2)
        stride = strides if dim is None else strides[dim]
        if origin and (dim is None or dim >= 0):  # counted from the end, it says nothing of the first dimensions
            origin.is_counted = True
        return stride

    def is_contiguous(self, **_: Any) -> bool:
        """For all sizes."""
        dense = zip(self.shape, self._strides, dense_strides(self.shape), strict=True)
        return all(is_same(size, 1) or is_same(stride, wanted) for size, stride, wanted in dense)

    def _contiguity(self, **_: Any) -> Any:
        """The test of whether it is contiguous."""
        axes = zip(self.shape, self._strides, dense_strides(self.shape), strict=True)
        return self.is_contiguous() or all_hold([all_hold([size == 1, a == b], "||") for size, a, b in axes])

    def _is_whole(self) -> bool:
        return is_same(math.prod(self.shape), self._storage.length) and self.is_contiguous()

    def permute(self, *axes: Any) -> Self:
        given = sizes_given(axes)
        order = [self.shape.unpacked(len(given), False).axis(each) for each in given]
        return self._permuted(order)

    def _permuted(self, order: list[int]) -> Self:
        shape = tuple(self.shape)
        made = self._view([shape[n] for n in order], [self._strides[n] for n in order], origin=self.shape.origin)
        made._is_permuted, made._is_dense = True, self.is_contiguous() or self._is_dense
        return made

    def transpose(self, first: Any = None, second: Any = None) -> Self:
        if first is None:  # NumPy's, and `T`
            if self.shape.origin:
                self.shape.origin.at_least(2)
            return self._permuted(list(reversed(range(len(self.shape)))))
        if self._storage.follows_numpy:
            return self.permute(first, second)
        order, (one, other) = list(range(len(self.shape))), map(self.shape.axis, (first, second))
        order[one], order[other] = other, one
        return self._permuted(order)

    def unsqueeze(self, dim: Any) -> Self:
        position = operator.index(dim) % (len(self.shape) + 1)
        return self[(*[slice(None)] * position, None)]

    def squeeze(self, dim: Any = None) -> Self:
        axes = range(len(self.shape)) if dim is None else [self.shape.axis(dim)]
        kept = [n for n, size in enumerate(self.shape) if n not in axes or size != 1]
        return self._view([tuple(self.shape)[n] for n in kept], [self._strides[n] for n in kept])

    def expand(self, *sizes: Any) -> Self:
        wanted = sizes_given(sizes)
        own = self[(None,) * (len(wanted) - len(self.shape))]
        kept = [
            is_same(new, -1) or is_same(new, old) or bool(old == new)
            for new, old in zip(wanted, own.shape, strict=True)
        ]
        for old, keeps in zip(own.shape, kept, strict=True):
            require(keeps or old == 1)
        shape = [old if keeps else new for new, old, keeps in zip(wanted, own.shape, kept, strict=True)]
        return self._view(shape, [stride if keeps else 0 for stride, keeps in zip(own._strides, kept, strict=True)])

    def as_strided(self, size: Any, stride: Any, storage_offset: Any = None) -> Self:
        step = 0 if storage_offset is None else storage_offset - self._offset
        return replace(self._view(sizes_given([size]), sizes_given([stride]), step), _is_permuted=True)

    def narrow(self, dim: Any, start: Any, length: Any) -> Self:
        start = start + self.shape[dim] if start < 0 else start
        require(all_hold([start >= 0, length >= 0, start + length <= self.shape[dim]]))
        return self.select(dim, slice(start, start + length))

    def select(self, dim: Any, index: Any) -> Self:
        return self[(*[slice(None)] * self.shape.axis(dim), index)]

    def chunk(self, chunks: Any, dim: Any = 0) -> list[Self]:
        size = ceiling_division(self.shape[dim], chunks)
        parts = [self.select(dim, slice(size * n, size * (n + 1))) for n in range(min(chunks, 64))]
        return [each for n, each in enumerate(parts) if not n or size * n < self.shape[dim]]

    def __getitem__(self, key: Any) -> Self:
        keys = [settled(each) for each in (key if isinstance(key, tuple) else (key,))]
        if any(isinstance(each, bool | StridedView | list) for each in keys):
            raise TypeError(key)
        used = sum(each is not None and each is not ... for each in keys)
        if self.shape.origin:
            self.shape.origin.at_least(used + any(each is ... for each in keys))
        rest, at = [slice(None)] * (len(self.shape) - used), [n for n, each in enumerate(keys) if each is ...]
        keys = keys[: at[0]] + rest + keys[at[0] + 1 :] if at else keys + rest
        axes, shape, strides, step = zip(self.shape, self._strides, strict=True), [], [], 0
        for each in keys:
            size, stride = (1, 1) if each is None else next(axes)
            if isinstance(each, slice):
                start, size, every = sliced(each, size)
                step, stride = step + start * stride, stride * every
            elif each is not None:
                if isinstance(each, OpenValue):  # it may as well be a tensor of indices
                    each.is_guess = True
                position = each + size if each < 0 else each
                require(all_hold([position >= 0, position < size]))
                step += position * stride
                continue
            shape.append(size)
            strides.append(stride)
        for n in reversed(
            [n for n, each in enumerate(k for k in keys if k is None or isinstance(k, slice)) if each is None]
        ):
            strides[n] = shape[n + 1] * strides[n + 1] if shape[n + 1 :] else 1
        keeps_rank = all(isinstance(each, slice) for each in keys)
        return self._view(shape, strides, step, self.shape.origin if keeps_rank else None)
