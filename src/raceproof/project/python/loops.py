"""Runs `for` and `while`.

A loop with an open number of rounds runs for any one round, with all that a round changes left open. If that round
changes something else, this is opened too and the round runs again.
"""

import ast
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from raceproof.project.python.conditions import ConditionReader, Leave
from raceproof.project.python.escapes import spoil, tensors_in
from raceproof.project.python.execution import now
from raceproof.project.python.files import assigned_names, mutated_names
from raceproof.project.python.integers import Integer, condition_of, new_integer
from raceproof.project.python.knowledge import SIZES
from raceproof.project.python.members import opposite
from raceproof.project.python.objects import Namespace
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.python_builtins import OpenRange, items_of
from raceproof.project.python.shapes import is_same
from raceproof.project.python.snapshots import Place, Snapshot, open_entry
from raceproof.project.python.tensors import TensorView

MAX_ROUNDS = 64
MAX_LAUNCHING_ROUNDS = 8
_MAX_ROTATION = 3


class LoopReader(ConditionReader):
    def _for(self, node: ast.For, scope: Namespace) -> Leave | None:
        source = self.value(node.iter, scope)
        if isinstance(source, range) and len(source) > (MAX_LAUNCHING_ROUNDS if _launches(node) else MAX_ROUNDS):
            source = OpenRange(source.start, source.stop, source.step)
        try:
            items = items_of(source)
        except TypeError:
            if not (source.has_items() if isinstance(source, OpenRange) else now().choose()):
                return self.run_block(node.orelse, scope)
            return self._any_round(node, partial(self._any_item, node.target, source), scope)
        for item in source if isinstance(source, list) else items:  # the body may add to a list
            self.assign(node.target, item, scope)
            if (left := self.run_block(node.body, scope)) and left.how is not ast.Continue:
                return left if left.how is ast.Return else None
        return self.run_block(node.orelse, scope)

    def _any_item(self, target: ast.expr, source: Any, scope: Namespace) -> None:
        name = getattr(target, "id", "item")
        if not isinstance(source, OpenRange):
            shared = [source] if isinstance(source, TensorView) else getattr(source, "sources", ())
            return self.assign(target, OpenValue(name, shared, getattr(source, "is_guess", True)), scope)
        item = source.start + new_integer(f"{name}_round", (0, SIZES[1])) * source.step
        now().assume(condition_of(item < source.stop if source.step > 0 else item > source.stop))
        return self.assign(target, item, scope)

    def _while(self, node: ast.While, scope: Namespace) -> Leave | None:
        records = len(now().records)
        for _ in range(MAX_LAUNCHING_ROUNDS if _launches(node) else MAX_ROUNDS):
            test = self.value(node.test, scope)
            launches = _launches(node) or len(now().records) > records
            if isinstance(test, OpenValue | TensorView) or (isinstance(test, Integer) and launches):
                break
            if opposite(test):
                return self.run_block(node.orelse, scope)
            if (left := self.run_block(node.body, scope)) and left.how is not ast.Continue:
                return left if left.how is ast.Return else None
        if not self.truth(node.test, scope):
            return self.run_block(node.orelse, scope)
        return self._any_round(node, partial(self._assume, node.test, True), scope)

    def _any_round(self, node: ast.For | ast.While, enter: Callable[..., None], scope: Namespace) -> Leave | None:
        variables, rebound = scope.variables, sorted(assigned_names(*node.body))
        for name in rebound if scope.before is not None else ():  # an earlier statement of the top level has these
            variables.update({} if (found := scope.lookup(name)) is UNSET else {name: found})
        for name in sorted(mutated_names(*node.body) & variables.keys()):
            if isinstance(variables[name], list | dict):
                spoil(variables[name])
        for storage in now().storages:
            storage.forget()
        tensors = [name for name in rebound if isinstance(settled(variables.get(name)), TensorView)]
        opened: dict[Place, Callable[[], None]] = {
            (id(variables), name): partial(open_entry, variables, name)
            for name in rebound
            if name in variables and name not in tensors
        }
        own = {(id(variables), name) for name in assigned_names(node)}
        rounds = 1 + min(len(tensors), _MAX_ROTATION)  # they may swap roles in each round
        while (rounds := rounds - 1) >= 0:
            for reopen in opened.values():
                reopen()
            held, before = tensors_in(*variables.values()), Snapshot(scope)
            enter(scope)
            if (left := self.run_block(node.body, scope)) and left.how is ast.Return:
                return left
            changes = {place: step for place, step in before.changes().items() if place not in (*own, *opened)}
            opened, rounds = opened | changes, rounds + bool(changes)
            for name in tensors:
                if _has_moved(settled(variables.get(name)), held):
                    open_entry(variables, name)
        for reopen in opened.values():
            reopen()
        return self.run_block(node.orelse, scope) if node.orelse and now().choose() else None


def _has_moved(tensor: Any, earlier: list[TensorView]) -> bool:
    """As by `x = x[step:]`, which goes further in each round."""
    views = [each for each in earlier if isinstance(tensor, TensorView) and each._storage is tensor._storage]
    return bool(views) and not any(is_same(each._offset, tensor._offset) for each in views)


@cache
def _launches(loop: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) and isinstance(each.func, ast.Subscript) for each in ast.walk(loop))
