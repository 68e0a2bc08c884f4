"""Runs `for` and `while`.

A loop with an open number of rounds runs for any one round, with all that a round changes left open. If that round
changes something else, this is opened too and the round runs again.
"""

import ast
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from raceproof.core.expression import variables_in
from raceproof.project.python.conditions import ConditionReader, Leave
from raceproof.project.python.escapes import derived, spoil, tensors_in
from raceproof.project.python.execution import now
from raceproof.project.python.files import assigned_names, mentioned_names, mutated_names
from raceproof.project.python.integers import Integer
from raceproof.project.python.iterators import iterate
from raceproof.project.python.members import opposite
from raceproof.project.python.objects import Namespace
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import ANYWHERE, with_held
from raceproof.project.python.python_builtins import OpenRange, any_item, has_items
from raceproof.project.python.shapes import is_same
from raceproof.project.python.snapshots import Place, Snapshot, open_entry
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensors import TensorView

MAX_ROUNDS = 64
MAX_LAUNCHING_ROUNDS = 8
_MAX_ROTATION = 3


class LoopReader(ConditionReader):
    def _for(self, node: ast.For, scope: Namespace) -> Leave | None:
        source = self.value(node.iter, scope)
        if isinstance(source, range) and len(source) > (MAX_LAUNCHING_ROUNDS if _launches(node) else MAX_ROUNDS):
            source = OpenRange(source.start, source.stop, source.step)
        items = (item for each in [source] for item in iterate(each))
        while True:
            try:
                item = next(items, UNSET)
            except Exception:  # the number of items is open, perhaps since an earlier round
                if not has_items(source):
                    break
                return self._any_round(node, partial(self._enter_round, node, source), scope)
            if item is UNSET:
                break
            self.assign(node.target, item, scope)
            if (left := self.run_block(node.body, scope)) and left.how is not ast.Continue:
                return left if left.how is ast.Return else None
        return self.run_block(node.orelse, scope)

    def _enter_round(self, node: ast.For, source: Any, scope: Namespace) -> None:
        item = any_item(getattr(node.target, "id", "item"), source, _may_stop(node))
        self.assign(node.target, item, scope)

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
        forget_contents(ANYWHERE)
        tensors = [name for name in rebound if isinstance(settled(variables.get(name)), TensorView)]
        opened: dict[Place, Callable[[], None]] = {
            (id(variables), name): partial(open_entry, variables, name)
            for name in rebound
            if name in variables and name not in tensors
        }
        own = {(id(variables), name) for name in assigned_names(node)}
        if len(tensors) > _MAX_ROTATION:
            opened |= {(id(variables), name): partial(open_entry, variables, name) for name in tensors}
        rounds = 1 + len(tensors) * (len(tensors) <= _MAX_ROTATION)  # they may swap roles in each round
        first, numbers = len(now().records), set(now().knowledge.bounds)
        demands: list[set[str]] = []
        unbound = [name for name in rebound if name not in variables and name not in scope.global_names]
        variables.update({name: derived(name) for name in unbound})  # a later round may read an earlier one's
        while (rounds := rounds - 1) >= 0:
            for reopen in opened.values():
                reopen()
            held, before = tensors_in(*variables.values()), Snapshot(scope)
            known = len(now().knowledge.facts)
            enter(scope)
            entered = now().knowledge.facts[known:]
            outer, now().demands = now().demands, demands
            try:
                left = self.run_block(node.body, scope)
            finally:
                now().demands = outer
            before.carry_over()
            for record in now().records[first:]:
                record.places = {storage: with_held(places) for storage, places in record.places.items()}
            if left and left.how is ast.Return:
                return left
            changes = {
                place: step
                for place, step in (before.changes() | before.spoilings()).items()
                if place not in (*own, *opened)
            }
            for name in tensors:
                if (id(variables), name) not in opened and _has_moved(settled(variables.get(name)), held):
                    changes[id(variables), name] = partial(open_entry, variables, name)
            opened, rounds = opened | changes, max(rounds, bool(changes))
        if of_rounds := [each for each in demands if each - numbers]:  # they have passed in all rounds
            now().limit(set().union(*of_rounds, *map(variables_in, entered)))
        for test in _exits_of(node):  # they have passed in all rounds, and only one was read
            self.note_unread_test(test, scope, with_sizes=True)
        for reopen in opened.values():
            reopen()
        for name in sorted(assigned_names(node) & variables.keys()):  # the last round need not be this one
            if isinstance(left_over := variables[name], Integer) and variables_in(left_over.expression) - numbers:
                open_entry(variables, name)
        return self.run_block(node.orelse, scope) if node.orelse and now().guess() else None


def _has_moved(tensor: Any, earlier: list[TensorView]) -> bool:
    """As by `x = x[step:]` or `x = empty(len(x) // 2)`, which go further in each round."""

    def layout(each: TensorView) -> list[Any]:
        return [each._offset, *each.shape, *each._strides]

    if not isinstance(tensor, TensorView):
        return True
    alike = [each for each in earlier if each._storage is tensor._storage] or earlier
    return not any(
        len(each.shape) == len(tensor.shape) and all(map(is_same, layout(each), layout(tensor))) for each in alike
    )


@cache
def _exits_of(loop: ast.For | ast.While) -> list[ast.expr]:
    """The tests that change from round to round and may end the call, with what the loop runs over."""
    guards = [
        each
        for each in ast.walk(loop)
        if isinstance(each, ast.Assert)
        or (isinstance(each, ast.If) and isinstance(each.body[-1], ast.Raise | ast.Return))
    ]
    tests = [each.test for each in guards if mentioned_names(each.test) & assigned_names(loop)]
    return [*tests, loop.iter] if tests and isinstance(loop, ast.For) else tests


@cache
def _may_stop(loop: ast.For) -> bool:
    """Then no run may come to a late round."""
    return any(isinstance(each, ast.Break | ast.Return) for each in ast.walk(loop))


@cache
def _launches(loop: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) and isinstance(each.func, ast.Subscript) for each in ast.walk(loop))
