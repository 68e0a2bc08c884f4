"""Runs `try` and `with`.

A handler is taken where the body raises, and also where the walk sees no failure, since any step may have one.
The body may then have stopped anywhere, so all that it changes is open.
"""

import ast
import builtins
import re

from raceproof.project.python.conditions import ConditionReader, Leave
from raceproof.project.python.escapes import derived
from raceproof.project.python.execution import Raised, now
from raceproof.project.python.files import KEEP_NO_TENSORS, PACKAGES, assigned_names, path_of
from raceproof.project.python.objects import Deferred, Namespace, UserFunction
from raceproof.project.python.snapshots import Snapshot, open_entry

_MAY_CATCH = re.compile("suppress|[rR]aises|ignor|catch(?!_warnings)")


class HandlerReader(ConditionReader):
    def _with(self, node: ast.With, scope: Namespace) -> Leave | None:
        for item in node.items:
            entered = self.value(item.context_expr, scope)
            self.assign(item.optional_vars or ast.Constant(None), derived("entered", entered), scope)
            manager = getattr(item.context_expr, "func", item.context_expr)
            if _MAY_CATCH.search(ast.unparse(manager)) or _catches_in_sight(manager, scope):
                return self._caught(ast.Try(node.body, [ast.ExceptHandler(None, None, [])], [], []), scope)
            if _package_of(manager, scope) not in PACKAGES and ast.unparse(manager) != "open":
                now().premises[f"{ast.unparse(manager)} swallows no exception"] = None
        return self.run_block(node.body, scope)

    def _try(self, node: ast.Try | ast.TryStar, scope: Namespace) -> Leave | None:
        if not node.handlers and any(
            _package_of(each, scope) not in KEEP_NO_TENSORS for each in _callees(node.finalbody)
        ):
            again = ast.ExceptHandler(None, None, [ast.copy_location(ast.Raise(), node)])
            node = ast.Try(node.body, [again], [], node.finalbody)  # what ends it may launch, also after a failure
        try:
            left = self._caught(node, scope) if node.handlers else self.run_block(node.body, scope)
        except Raised:
            if left := self.run_block(node.finalbody, scope):
                return left
            raise
        return self.run_block(node.finalbody, scope) or left

    def _caught(self, node: ast.Try | ast.TryStar, scope: Namespace) -> Leave | None:
        before, steps, launches = Snapshot(scope), now().uncertain_steps(), len(now().records)
        imports = len(now().optional_imports)
        now().handlers += 1
        try:
            try:
                left = self.run_block(node.body, scope)
            finally:
                now().handlers -= 1
        except Raised as raised:
            for handler in node.handlers:
                if _catches(handler, raised):
                    return self.run_block(handler.body, scope)
            raise
        may_lack = now().setups in now().optional_imports[imports:]
        may_fail = now().uncertain_steps() > steps
        for handler in node.handlers:
            is_for_import = _is_for_imports(handler) or (
                isinstance(node.body[0], ast.Import | ast.ImportFrom) and not may_fail
            )
            is_possible = may_lack or not is_for_import  # that other imports succeed is a listed assumption
            is_possible &= _matters(handler, node, left)
            place = (scope.place(node.body[0]), node.handlers.index(handler), 0)
            place = (*place[:2], int(place in now().memo))
            if is_possible and place not in now().memo:  # two choices for each walk, or the paths would multiply
                # Any launch may fail, and any package be absent, but other steps need not.
                is_guess = may_fail and not may_lack and len(now().records) == launches
                now().memo[place] = now().guess(False, is_guess)
            if self._is_aimed(handler.body, scope) or (is_possible and now().memo[place]):
                if not (may_fail or may_lack):
                    now().doubt_from_here("a failure")
                for reopen in before.changes().values():
                    reopen()
                for name in sorted(assigned_names(*node.body) & scope.variables.keys()):
                    if not isinstance(scope.variables[name], Deferred | UserFunction):
                        open_entry(scope.variables, name)
                return self.run_block(handler.body, scope)
        return left or self.run_block(node.orelse, scope)


def _catches(handler: ast.ExceptHandler, raised: Raised) -> bool:
    """The path forks unless both classes are Python's own."""
    names = [ast.unparse(each) for each in getattr(handler.type, "elts", [handler.type]) if each]
    if not names or {"BaseException", raised.kind} & set(names):
        return True
    if "Exception" in names and raised.kind not in ("SystemExit", "KeyboardInterrupt"):
        return True
    own, *caught = (getattr(builtins, name, None) for name in (raised.kind, *names))
    if isinstance(own, type) and all(caught):
        return any(each in own.__mro__ for each in caught)
    return now().guess()


def _package_of(node: ast.expr, scope: Namespace) -> str:
    assert scope.module.file
    return scope.module.file.imports.get(path_of(node)[0], "").partition(".")[0]


def _catches_in_sight(manager: ast.expr, scope: Namespace) -> bool:
    """A generator with a handler, or a class whose `__exit__` returns a value."""
    assert scope.module.file
    file, name = scope.module.file, path_of(manager)[-1]
    exits = (f for f in file.functions if f.name == "__exit__" and getattr(file.parents[f], "name", "") == name)
    results = (each.value for function in exits for each in ast.walk(function) if isinstance(each, ast.Return))
    code = (each for function in file.functions if function.name == name for each in ast.walk(function))
    returns_value = any(each and ast.unparse(each) not in ("False", "None") for each in results)
    return returns_value or any(isinstance(each, ast.ExceptHandler) for each in code)


def _callees(statements: list[ast.stmt]) -> list[ast.expr]:
    return [each.func for statement in statements for each in ast.walk(statement) if isinstance(each, ast.Call)]


def _is_for_imports(handler: ast.ExceptHandler) -> bool:
    return getattr(handler.type, "id", "") in ("ImportError", "ModuleNotFoundError")


def _matters(handler: ast.ExceptHandler, node: ast.Try | ast.TryStar, left: Leave | None) -> bool:
    """Not if it only raises, or returns what the body did."""
    match handler.body:
        case [ast.Return(ast.Constant(value))]:
            return left is None or left.value is not value
        case [ast.Raise()]:
            return bool(node.finalbody or now().handlers)
    return True
