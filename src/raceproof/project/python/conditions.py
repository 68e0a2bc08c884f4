"""Runs `assert`, `if` and `match`. An `assert` holds from there on, and so does the opposite of a test that raises."""

import ast
import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from raceproof.core.expression import variables_in
from raceproof.project.python.escapes import derived
from raceproof.project.python.execution import Raised, now
from raceproof.project.python.expressions import ExpressionReader
from raceproof.project.python.files import assigned_names, mentioned_names
from raceproof.project.python.integers import Integer, condition_of, sources_of
from raceproof.project.python.members import equal, identical, opposite, tested
from raceproof.project.python.objects import Namespace
from raceproof.project.python.open_values import OpenValue
from raceproof.project.python.tensors import TensorView

_MAY_NOT_RETURN = re.compile(r"\.(error|fail|fatal|abort|skip|_?exit)$")  # as `parser.error(...)`


def _is_guess(value: Any) -> bool:
    if isinstance(value, Integer):
        return not variables_in(value.expression).isdisjoint(now().knowledge.guessed)
    return isinstance(value, OpenValue) and value.is_guess


class Leave(NamedTuple):
    how: type[ast.stmt]  # Return, Break or Continue
    value: Any = None


class ConditionReader(ExpressionReader, ABC):
    _depth = 0  # of calls

    @abstractmethod
    def run_block(self, statements: list[ast.stmt], scope: Namespace) -> Leave | None: ...

    def _is_aimed(self, nodes: list[ast.stmt], scope: Namespace) -> bool:
        """Whether the launch that this walk must reach lies in these statements."""
        target = now().target
        if target is None or not nodes or target.file != scope.place(nodes[0]).file:
            return False
        return nodes[0].lineno <= target.line <= (nodes[-1].end_lineno or 0)

    def _assume(self, test: ast.expr, wanted: bool, scope: Namespace) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                return self._assume(inner, not wanted, scope)
            case ast.BoolOp(op, parts) if isinstance(op, ast.And) == wanted:
                for part in parts:
                    self._assume(part, wanted, scope)
                return None
        now().is_asserting, turns = True, len(now().forks)
        try:
            value = tested(self.value(test, scope))
        finally:
            now().is_asserting = False
        if isinstance(value, TensorView) or _is_guess(value) or any(each.is_guess for each in now().forks[turns:]):
            self.note_unread_test(test, scope, with_sizes=not isinstance(value, TensorView))
            now().limit(sources_of(value))
        if isinstance(value, Integer):
            now().demand(condition_of(value if wanted else opposite(value)))
        elif isinstance(value, OpenValue) and value.truth is None:
            value.truth = wanted
        elif not isinstance(value, TensorView) and bool(value) != wanted and not now().target:
            raise Raised
        return None

    def _branch(self, node: ast.If, scope: Namespace) -> Leave | None:
        if self._is_aimed(node.body, scope) or self._is_aimed(node.orelse, scope):
            self.note_unread_test(node.test, scope)
            return self.run_block(node.body if self._is_aimed(node.body, scope) else node.orelse, scope)
        if isinstance(node.body[-1], ast.Raise) and len(node.body) == 1 and not now().handlers:
            now().unfollowed |= mentioned_names(node.body[0])
            self._assume(node.test, False, scope)
            return self.run_block(node.orelse, scope)
        match node.body[-1]:
            case ast.Expr(ast.Call(callee)) if _MAY_NOT_RETURN.search(ast.unparse(callee)):
                self.note_unread_test(node.test, scope)
        target = now().target
        if target and self._depth == 1 and isinstance(node.body[-1], ast.Return) and not now().records:
            self.note_unread_test(node.test, scope)
            return self.run_block(node.orelse, scope)
        return self.run_block(node.body if self.truth(node.test, scope) else node.orelse, scope)

    def _match(self, node: ast.Match, scope: Namespace) -> Leave | None:
        subject = self.value(node.subject, scope)
        for each in node.cases:
            fits = self._is_aimed(each.body, scope) or self._fits(subject, each.pattern, scope)
            if fits and (not each.guard or self.truth(each.guard, scope)):
                return self.run_block(each.body, scope)
        return None

    def _fits(self, subject: Any, pattern: ast.pattern, scope: Namespace) -> bool:
        match pattern:
            case ast.MatchValue(value):
                return bool(equal(subject, self.value(value, scope)))
            case ast.MatchSingleton(constant):
                return bool(identical(subject, constant))
            case ast.MatchOr(patterns):
                return any(self._fits(subject, each, scope) for each in patterns)
            case ast.MatchAs(None, name):
                scope.assign(name or "_", subject)
                return True
        if not isinstance(subject, OpenValue):
            now().give_up("a pattern that takes its subject apart")
        for name in sorted(assigned_names(pattern)):
            scope.assign(name, derived(name, subject))
        return now().guess(is_guess=getattr(subject, "is_guess", True))
