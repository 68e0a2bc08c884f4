"""Reads the items of a value. `zip`, `map` and generator expressions are as lazy as in Python."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from raceproof.frontend.python.functions import Constexpr
from raceproof.project.python.execution import now

MAX_ITEMS = 4096


class SetItems(list[Any]):
    """Stands for a set. What would depend on its order has no model."""

    def _refuse(self, *_: Any) -> Any:
        raise TypeError(self)

    __lt__ = __le__ = __gt__ = __ge__ = pop = copy = _refuse


class LazyItems:
    """Only its first reader gets the items. `sources` gives all that those may come from."""

    def __init__(self, items: Iterable[Any], sources: Callable[[], Iterable[Any]]) -> None:
        self._items, self._sources, self._given = items, sources, list[Any]()
        self.is_used = False

    def __iter__(self) -> Iterator[Any]:
        if self.is_used:
            raise TypeError(self)
        self.is_used = True
        return self._read()

    def _read(self) -> Iterator[Any]:
        for item in self._items:
            self._given.append(item)
            yield item
        self._sources = tuple

    def parts(self) -> list[Any]:
        return [*self._given, *self._sources()]


class DictionaryView:
    """Its `keys`, `values` or `items`."""

    def __init__(self, table: dict[Any, Any], kind: str) -> None:
        self.table, self._kind = table, kind

    def __iter__(self) -> Iterator[Any]:
        return _while_unspoiled(getattr(self.table, self._kind)(), self.table)

    def __len__(self) -> int:
        return len(items_of(iter(self)))

    def __eq__(self, other: object) -> bool:
        raise TypeError(other)

    __hash__ = object.__hash__


def iterate(value: Any) -> Iterator[Any]:
    """Raises TypeError, at once or at some item, if their number is open."""
    value = value.value if isinstance(value, Constexpr) else value
    if not hasattr(value, "__iter__"):
        raise TypeError(value)
    if isinstance(value, SetItems) and len(value) > 1:
        now().premises["a set gives its items in the order in which they were added"] = None
        now().doubt_from_here("the order of a set")
    return _while_unspoiled(iter(value), value)


def _while_unspoiled(items: Iterable[Any], container: Any) -> Iterator[Any]:
    for item in items:
        if id(container) in now().spoiled:
            break
        yield item
    if id(container) in now().spoiled:
        raise TypeError(container)


def items_of(value: Any, in_any_order: bool = False) -> list[Any]:
    """Raises TypeError if their number is open or large."""
    is_set = in_any_order and isinstance(value, SetItems)
    items = list(itertools.islice(_while_unspoiled(value, value) if is_set else iterate(value), MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise TypeError(value)
    return items
