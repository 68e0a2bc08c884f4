"""Evaluates comprehensions and generator expressions. Of an open number of rounds, any one is run."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from raceproof.project.python.escapes import (
    attempt_reading,
    derived,
    unknown_result,
)
from raceproof.project.python.evaluator import Evaluator
from raceproof.project.python.execution import Raised, now
from raceproof.project.python.files import (
    assigned_names,
    mentioned_names,
    mutated_names,
)
from raceproof.project.python.integers import Integer
from raceproof.project.python.iterators import LazyItems, items_of, iterate
from raceproof.project.python.objects import Namespace
from raceproof.project.python.open_values import UNSET, OpenValue
from raceproof.project.python.python_builtins import (
    OpenRange,
    any_item,
    has_items,
)
from raceproof.project.python.snapshots import Snapshot
from raceproof.project.python.tensors import TensorView


class ComprehensionReader(Evaluator):
    def _generator(self, node: ast.GeneratorExp, scope: Namespace) -> Any:
        source, loops = self.value(node.generators[0].iter, scope), node.generators
        if isinstance(source, OpenValue | TensorView | OpenRange | Integer):
            with self.perhaps_not_run("a generator"):
                return self._comprehension(node, list, node.elt, scope, source)
            return derived("items", source, *self._named_in(node, scope))
        inner, first = Namespace(scope.module, scope, is_comprehension=True), iterate(source)
        names, named = sorted(mentioned_names(node)), self._named_in(node, scope)

        def rounds(rest: list[ast.comprehension], items: Iterator[Any]) -> Iterator[Any]:
            for item in items:
                self.assign(rest[0].target, item, inner)
                if all(self.truth(test, inner) for test in rest[0].ifs):
                    yield from (
                        rounds(rest[1:], iterate(self.value(rest[1].iter, inner)))
                        if rest[1:]
                        else [self.value(node.elt, inner)]
                    )

        def sources() -> list[Any]:
            return [source, *named, *(held.variables[name] for name in names if (held := scope.holder_of(name)))]

        return LazyItems(rounds(loops, first), sources)

    @staticmethod
    def _named_in(node: Any, scope: Namespace) -> list[Any]:
        own = assigned_names(*(each.target for each in node.generators))
        return list(map(scope.lookup, sorted({each.id for each in ast.walk(node) if isinstance(each, ast.Name)} - own)))

    @contextmanager
    def perhaps_not_run(self, what: str) -> Iterator[None]:
        """For code that the walk runs at once, and the program later or never. What it asserts need not hold after."""
        walk = now()
        walk.handlers += 1
        try:
            yield
        except Raised:
            walk.doubt_from_here(f"whether {what} runs")
        finally:
            walk.handlers -= 1

    def _comprehension(
        self, node: Any, kind: Callable[[Any], Any], item: ast.expr, scope: Namespace, source: Any = UNSET
    ) -> Any:
        before: list[Snapshot] = []  # each loop of open length
        items = [self.value(item, each) for each in self._rounds(node.generators, scope, before, source)]
        if not before:
            return attempt_reading("items", kind, items)
        # One round has run. The others are unknown code, which is given all that the comprehension names.
        now().unfollowed |= mentioned_names(node)
        for reopen in before[0].changes().values():
            reopen()
        (unknown_result if mutated_names(node) else derived)("items", *self._named_in(node, scope))
        return derived("items", *items)

    def _rounds(
        self, loops: list[ast.comprehension], scope: Namespace, before: list[Snapshot], source: Any = UNSET
    ) -> Iterator[Namespace]:
        """All rounds share their variables, so a lambda that is made in one sees the last."""
        if not loops:
            yield scope
            return
        inner = Namespace(scope.module, scope, scope.before, is_comprehension=True)
        source = self.value(loops[0].iter, scope) if source is UNSET else source
        try:
            items = items_of(source)
        except TypeError:
            before.append(Snapshot(scope))
            items = [any_item("item", source, True)] if has_items(source) else []
        for item in items:
            self.assign(loops[0].target, item, inner)
            if all(self.truth(test, inner) for test in loops[0].ifs):
                yield from self._rounds(loops[1:], inner, before)
