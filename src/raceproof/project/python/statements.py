"""Runs Python statements. An `assert` holds from there on, and a path that raises ends.

A loop with an open number of rounds runs once, for any round: what its body changes may then hold anything.
"""

import ast
import operator
import os
from functools import cache, partial
from typing import Any, NamedTuple

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python import libraries
from raceproof.project.python.execution import Raised, TooLong, now
from raceproof.project.python.expressions import ExpressionReader
from raceproof.project.python.files import ProjectFiles, assigned_names, mentioned_names, mutated_names
from raceproof.project.python.integers import Integer, condition_of, new_integer
from raceproof.project.python.knowledge import SIZES
from raceproof.project.python.loop_changes import has_moved, numbers_in
from raceproof.project.python.members import attempt, equal, opposite, plain, tensors_in, unknown_result
from raceproof.project.python.objects import Deferred, Namespace, UserClass, UserFunction, UserModule
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.python_builtins import OpenRange, items_of
from raceproof.project.python.tensors import TensorView, as_tensor

MAX_CALL_DEPTH = 30
MAX_ROUNDS = 64
MAX_LAUNCHING_ROUNDS = 8


class Leave(NamedTuple):
    how: type[ast.stmt]  # Return, Break or Continue
    value: Any = None


class WrapperReader(ExpressionReader):
    """For one walk."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self.entered: set[ast.AST] = set()
        self._depth = 0
        self._modules: dict[str, UserModule] = {}
        now().memo["attribute"] = self.attribute

    def module_at(self, stem: str, path: str | None = None) -> UserModule:
        stem = os.path.abspath(stem).removesuffix("/__init__")
        if stem not in self._modules:
            path = path or self.files.source_of(stem)
            self._modules[stem] = UserModule(self, stem, self.files.at(path) if path else None)
        return self._modules[stem]

    def run_function(self, function: UserFunction, scope: Namespace) -> Any:
        if self._depth >= MAX_CALL_DEPTH:
            raise TooLong
        node, place = function.node, now().place
        self.entered.add(node)
        self._depth += 1
        try:
            if isinstance(node, ast.Lambda):
                return self.value(node.body, scope)
            left = self.run_block(node.body, scope)
            return left.value if left else None
        finally:
            self._depth -= 1
            now().place = place

    def run_block(self, statements: list[ast.stmt], scope: Namespace) -> Leave | None:
        for statement in statements:
            now().place = scope.place(statement)
            if left := self._run(statement, scope):
                return left
        return None

    def _run(self, node: ast.stmt, scope: Namespace) -> Leave | None:
        match node:
            case ast.Expr(ast.Yield(value) | ast.YieldFrom(value)):
                return Leave(ast.Return, unknown_result("generated", value and self.value(value, scope)))
            case ast.Expr(value):
                self.value(value, scope)
            case ast.Assign(targets, value):
                found = _named(self.value(value, scope), targets[0])
                for target in targets:
                    self.assign(target, found, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                old, step = self.value(target, scope), self.value(value, scope)
                if isinstance(old, OpenValue):
                    old.matters_as_tensor = True
                    old = as_tensor(old) if old.is_tensor else old
                new = old._in_place(step) if isinstance(old, TensorView) else self.combined(op, old, step)
                if isinstance(old, list | dict) and type(new) is type(old):  # its other names see the change
                    new = _refilled(old, new)
                self.assign(target, new, scope)
            case ast.Delete(targets):
                for entry in (each for each in targets if isinstance(each, ast.Subscript)):
                    attempt("item", operator.delitem, self.value(entry.value, scope), self.value(entry.slice, scope))
            case ast.Return(value):
                return Leave(ast.Return, self.value(value, scope) if value else None)
            case ast.Break() | ast.Continue():
                return Leave(type(node))
            case ast.Raise():
                raise Raised
            case ast.Assert(test):
                self._assume(test, True, scope)
            case ast.If():
                return self._branch(node, scope)
            case ast.For():
                return self._for(node, scope)
            case ast.While():
                return self._while(node, scope)
            case ast.With(items, body):
                for item in items:
                    entered = self.value(item.context_expr, scope)
                    self.assign(item.optional_vars or ast.Constant(None), unknown_result("entered", entered), scope)
                return self.run_block(body, scope)
            case ast.Try():
                return self._try(node, scope)
            case ast.Match(subject, cases):
                found = self.value(subject, scope)
                for each in cases:
                    fits = self._is_aimed(each.body, scope) or self._fits(found, each.pattern, scope)
                    if fits and (not each.guard or self.truth(each.guard, scope)):
                        return self.run_block(each.body, scope)
            case ast.FunctionDef(name):
                scope.assign(name, self._decorated(self.function(node, scope), node, scope))
            case ast.ClassDef(name, bases):
                inner = Namespace(scope.module, scope, scope.before)
                self.run_block(node.body, inner)
                fields = [each.target for each in node.body if isinstance(each, ast.AnnAssign)]
                parents = [self.value(each, scope) for each in bases]
                scope.assign(name, UserClass(name, parents, inner.variables, list(map(ast.unparse, fields))))
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Nonlocal(names):
                scope.outer_names.update(names)
        return None

    def _decorated(self, value: Any, node: ast.FunctionDef, scope: Namespace) -> Any:
        """A decorator with no model is taken to leave the function as it is."""
        for decorator in reversed(node.decorator_list):
            if isinstance(value, UserFunction) and mentioned_names(decorator) & {"cache", "lru_cache"}:
                value.results = {}
            result = self.call("decorated", self.value(decorator, scope), [value], {})
            value = value if isinstance(result, OpenValue) or result is None else result
        return value

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Namespace) -> None:
        def imported(name: str, level: int = 0) -> Any:
            is_known = not level and name.partition(".")[0] in libraries.PACKAGES
            stem = None if is_known else self.files.locate(name, scope.place(node).file, level)
            return self.module_at(stem) if stem else libraries.named(name)

        def member(name: str) -> Any:
            assert isinstance(node, ast.ImportFrom)
            return imported(node.module or "", node.level) if name == "*" else self.attribute(member("*"), name)

        for each in node.names:
            top = each.name.partition(".")[0]
            if isinstance(node, ast.Import):
                scope.assign(each.asname or top, Deferred(partial(imported, each.name if each.asname else top)))
            elif each.name != "*":
                scope.assign(each.asname or each.name, Deferred(partial(member, each.name)))
            elif isinstance(module := member("*"), UserModule):
                scope.starred.append(module.member)
            elif isinstance(module, LibraryName):
                scope.starred.append(partial(libraries.starred, module))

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
        now().is_asserting = True
        try:
            value = plain(self.value(test, scope))
        finally:
            now().is_asserting = False
        if isinstance(value, Integer):
            now().assume(condition_of(value if wanted else opposite(value)))
        elif isinstance(
            value, TensorView
        ):  # such as `ids.max() < n`, which says something of contents that is not read
            names = (each.id for each in ast.walk(test) if isinstance(each, ast.Name))
            for tensor in tensors_in(*map(scope.lookup, names)):
                tensor._storage.contents = "computed"
        elif isinstance(value, OpenValue) and value.truth is None:
            value.truth = wanted
        elif bool(value) != wanted and not now().target:
            raise Raised
        return None

    def _branch(self, node: ast.If, scope: Namespace) -> Leave | None:
        if self._is_aimed(node.body, scope) or self._is_aimed(node.orelse, scope):
            return self.run_block(node.body if self._is_aimed(node.body, scope) else node.orelse, scope)
        if isinstance(node.body[-1], ast.Raise) and len(node.body) == 1:
            self._assume(node.test, False, scope)
            return self.run_block(node.orelse, scope)
        target = now().target
        if target and self._depth == 1 and isinstance(node.body[-1], ast.Return) and not now().records:
            return self.run_block(node.orelse, scope)
        return self.run_block(node.body if self.truth(node.test, scope) else node.orelse, scope)

    def _fits(self, subject: Any, pattern: ast.pattern, scope: Namespace) -> bool:
        match pattern:
            case ast.MatchValue(value):
                return bool(equal(subject, self.value(value, scope)))
            case ast.MatchSingleton(constant):
                return bool(equal(subject, constant))
            case ast.MatchOr(patterns):
                return any(self._fits(subject, each, scope) for each in patterns)
            case ast.MatchAs(None, name):
                scope.assign(name or "_", subject)
                return True
        for name in filter(None, (getattr(each, "name", None) for each in ast.walk(pattern))):
            scope.assign(name, unknown_result(name, subject, 0))
        return now().choose()

    def _try(self, node: ast.Try, scope: Namespace) -> Leave | None:
        """A handler is also taken where the body may fail unseen, and then finds the variables as they were."""
        before, steps = dict(scope.variables), now().uncertain_steps()
        try:
            left = self.run_block(node.body, scope)
        except Raised:
            if not node.handlers:
                raise
            handler = next((each for each in node.handlers[1:] if now().choose(False)), node.handlers[0])
            left = self.run_block(handler.body, scope)
        else:
            may_lack = any(self._is_optional(each, scope) for each in node.body)
            may_fail = now().uncertain_steps() > steps
            for handler in node.handlers:
                is_possible = (may_lack or (may_fail and not _is_for_imports(handler))) and _matters(handler, left)
                if is_possible and handler not in now().memo:  # one choice for each walk, or the paths would multiply
                    now().memo[handler] = now().choose(False)
                if self._is_aimed(handler.body, scope) or (is_possible and now().memo[handler]):
                    scope.variables.update(before)
                    left = self.run_block(handler.body, scope)
                    break
            else:
                left = left or self.run_block(node.orelse, scope)
        return self.run_block(node.finalbody, scope) or left

    def _is_optional(self, node: ast.stmt, scope: Namespace) -> bool:
        """Whether it imports a package that need not be installed."""
        match node:
            case ast.Import([ast.alias(name), *_]) | ast.ImportFrom(str(name), _, 0):
                is_known = name.partition(".")[0] in libraries.PACKAGES
                return not is_known and not self.files.locate(name, scope.place(node).file, 0)
        return False

    def _for(self, node: ast.For, scope: Namespace) -> Leave | None:
        source = self.value(node.iter, scope)
        if isinstance(source, range) and len(source) > (MAX_LAUNCHING_ROUNDS if _launches(node) else MAX_ROUNDS):
            source = OpenRange(source.start, source.stop, source.step)
        try:
            items = items_of(source)
        except TypeError:
            return self._any_round(node, partial(self._any_item, node.target, source), scope)
        for item in items:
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
        for _ in range(MAX_LAUNCHING_ROUNDS if _launches(node) else MAX_ROUNDS):
            test = self.value(node.test, scope)
            if isinstance(test, OpenValue | TensorView) or (isinstance(test, Integer) and _launches(node)):
                break
            if opposite(test):
                return self.run_block(node.orelse, scope)
            if (left := self.run_block(node.body, scope)) and left.how is not ast.Continue:
                return left if left.how is ast.Return else None
        return self._any_round(node, partial(self._assume, node.test, True), scope)

    def _any_round(self, node: ast.For | ast.While, enter: Any, scope: Namespace) -> Leave | None:
        if not now().choose():
            return self.run_block(node.orelse, scope)
        changed = {name for name in assigned_names(*node.body) | mutated_names(*node.body) if name in scope.variables}
        tensors = {name for name in changed if isinstance(settled(scope.variables[name]), TensorView)}
        for storage in now().storages:
            storage.forget()
        own = assigned_names(node)
        rebound = tensors & assigned_names(*node.body)
        rounds = 1 + min(len(rebound), 3)  # they may swap roles in each round
        while (rounds := rounds - 1) >= 0:
            self._forget(changed - tensors, scope)
            held = tensors_in(*scope.variables.values())
            numbers = {name: numbers_in(each) for name, each in scope.variables.items() if name not in own}
            enter(scope)
            if (left := self.run_block(node.body, scope)) and left.how is ast.Return and now().choose():
                return left
            altered = {name for name, old in numbers.items() if old.items() - numbers_in(scope.variables[name]).items()}
            if altered - changed:  # by a function that the body calls
                changed, rounds = changed | altered, rounds + 1
            self._forget({name for name in rebound if has_moved(settled(scope.variables[name]), held)}, scope)
        self._forget(changed - tensors, scope)
        return None

    @staticmethod
    def _forget(names: set[str], scope: Namespace) -> None:
        for name in sorted(names):
            old = scope.variables.get(name, UNSET)
            scope.assign(name, unknown_result(name, old, 0))


@cache
def _launches(loop: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) and isinstance(each.func, ast.Subscript) for each in ast.walk(loop))


def _is_for_imports(handler: ast.ExceptHandler) -> bool:
    return getattr(handler.type, "id", "") in ("ImportError", "ModuleNotFoundError")


def _matters(handler: ast.ExceptHandler, left: Leave | None) -> bool:
    """Not if it raises, or returns what the body did."""
    match handler.body:
        case [ast.Return(ast.Constant(value))]:
            return left is None or left.value is not value
    return not isinstance(handler.body[-1], ast.Raise)


def _refilled(container: Any, contents: Any) -> Any:
    container.clear()
    container.extend(contents) if isinstance(container, list) else container.update(contents)
    return container


def _named(value: Any, target: ast.expr) -> Any:
    """An unknown result takes the name of its variable, for reports."""
    is_new = isinstance(value, OpenValue) and value.is_guess and not value.members
    if is_new and isinstance(target, ast.Name) and not value.name.startswith(target.id):
        value.name = now().unique(target.id)
    return value
