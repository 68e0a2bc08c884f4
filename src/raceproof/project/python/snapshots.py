"""Sees what some code has changed, whatever the name or the function through which it did so.

A loop's next round, or the handler of a `try`, may find each such place in any state, so it is made an open value.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from raceproof.project.python.escapes import derived, places_in, reachable, spoil
from raceproof.project.python.execution import now
from raceproof.project.python.integers import Integer
from raceproof.project.python.iterators import LazyItems
from raceproof.project.python.objects import LibraryObject, Namespace, UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import hold
from raceproof.project.python.tensors import TensorView, unknown_tensor

_HOLDERS = (UserObject, UserClass, UserFunction, LibraryObject, OpenValue)
Place = tuple[int, Any]  # a table's identity and a key; no key for a whole list or dictionary


class Snapshot:
    def __init__(self, scope: Any) -> None:
        """Of all that a scope can reach, or of the parts of a value."""
        is_scope = isinstance(scope, Namespace)
        every = list(reachable(scope, *(scope.module.scopes.values() if is_scope else ()), through_closures=is_scope))
        self._unspoiled = [each for each in every if isinstance(each, list | dict) and id(each) not in now().spoiled]
        self._unread = [each for each in every if isinstance(each, LazyItems) and not each.is_used]
        self._containers = [(each, _items(each)) for each in every if isinstance(each, list | dict)]
        self._variables = [(each.variables, dict(each.variables)) for each in every if isinstance(each, Namespace)]
        self._tensors = [(each, _layout(each)) for each in every if isinstance(each, TensorView)]
        self._variables += [(each._members, dict(each._members)) for each, _ in self._tensors]
        self._members = [(each.members, dict(each.members)) for each in every if isinstance(each, _HOLDERS)]
        self._rebound = (scope.module.rebound, set(scope.module.rebound)) if is_scope else ({}, set())

    def changes(self) -> dict[Place, Callable[[], Any]]:
        """Each with the step that opens it."""
        found: dict[Place, Callable[[], Any]] = {}
        for container, old in self._containers:
            if id(container) not in now().spoiled and not _is_unchanged(old, _items(container)):
                found[id(container), None] = partial(spoil, container, old)
        found |= {(id(each), None): lambda: None for each in self._unread if each.is_used}  # it stays so
        for tensor, layout in self._tensors:
            if not _is_unchanged(layout, _layout(tensor)):
                found[id(tensor), None] = partial(_open_tensor, tensor)
        for table, before in (*self._variables, *self._members):
            for key, held in before.items():
                if not _is_unchanged([held], [table.get(key, UNSET)]):
                    found[id(table), key] = partial(open_entry, table, key, held)
        for table, before in self._members:  # to read an attribute that nothing has set also adds one
            added = (key for key, held in table.items() if key not in before and getattr(held, "owner", None) is None)
            found |= {(id(table), key): partial(open_entry, table, key) for key in added}
        table, known = self._rebound  # to read a global adds an open value
        assigned = (key for key, held in table.items() if key not in known and not getattr(held, "is_guess", False))
        return found | {(id(table), key): partial(open_entry, table, key) for key in assigned}

    def spoilings(self) -> dict[Place, Callable[[], Any]]:
        """The lists and dictionaries that unknown code has changed. They are open already."""
        return {(id(each), None): lambda: None for each in self._unspoiled if id(each) in now().spoiled}

    def is_outdated(self) -> bool:
        """Also if unknown code has changed a list, or a method an open value whose items were read."""
        items = (held for table, _ in self._members for key, held in table.items() if isinstance(key, tuple))
        is_renewed = any(isinstance(each, OpenValue) and getattr(each.owner, "has_changed", False) for each in items)
        return is_renewed or bool(self.changes() or self.spoilings())

    def carry_over(self) -> None:
        """In a loop's next round, each entry that was opened stands for what this round has put there."""
        for table, before in (*self._variables, *self._members):
            for key, old in before.items():
                if isinstance(old, OpenValue) and old.is_guess and table.get(key, old) is not old:
                    hold(old.own_places, places_in(table[key]))


def open_entry(table: dict[Any, Any], key: Any, *earlier: Any) -> None:
    table[key] = derived(str(key), table.get(key), *earlier)


def _layout(tensor: TensorView) -> list[Any]:
    return [tensor._storage, tensor._offset, *tensor.shape, *tensor._strides]


def _open_tensor(tensor: TensorView) -> None:
    tensor._become(unknown_tensor("changed", tensor))


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_unchanged(old: list[Any], new: list[Any]) -> bool:
    return list(map(_identity, old)) == list(map(_identity, new))


def _identity(value: Any) -> Any:
    value = settled(value)
    return value.expression if isinstance(value, Integer) else repr(value) if type(value) in (int, str) else id(value)
