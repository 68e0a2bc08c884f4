"""Runs Python's simple statements, definitions and imports, and hands the others to the readers that it joins."""

import ast
import operator
import os
import re
from contextlib import nullcontext
from functools import partial
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python import lasting, libraries, top_level
from raceproof.project.python.conditions import Leave
from raceproof.project.python.escapes import attempt, derived, unknown_result
from raceproof.project.python.execution import Raised, TooLong, now
from raceproof.project.python.files import (
    PACKAGES,
    ProjectFiles,
    assigned_names,
    is_generator,
    mentioned_names,
    mutated_names,
)
from raceproof.project.python.handlers import HandlerReader
from raceproof.project.python.loops import LoopReader
from raceproof.project.python.objects import Deferred, Namespace, UserClass, UserFunction, UserModule, UserObject
from raceproof.project.python.open_values import OpenValue
from raceproof.project.python.places import ANYWHERE
from raceproof.project.python.snapshots import Snapshot
from raceproof.project.python.tensors import TensorView, as_tensor

MAX_CALL_DEPTH = 30
_PLAIN_METHODS = (
    "__init__",
    "__post_init__",
    "__call__",
    "__repr__",
    "__str__",
    "__del__",
    "__slots__",
    "__constants__",
    "__doc__",
)
_BASES_WITH_HOOKS = {
    "dict", "list", "tuple", "set", "int", "str", "OrderedDict", "defaultdict", "deque", "UserDict", "UserList",
}  # fmt: skip


class WrapperReader(LoopReader, HandlerReader):
    """For one walk."""

    left_behind = staticmethod(lasting.left_behind)
    as_left, watch = staticmethod(top_level.as_left), staticmethod(lasting.watch)

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self.yielded = []
        self.entered: set[ast.AST] = set()
        self._modules: dict[str, UserModule] = {}
        now().memo["attribute"] = self.attribute

    @staticmethod
    def joined(rest: OpenValue, known: dict[str, Any]) -> OpenValue:
        """The `**kwargs` of a function that is given both."""
        made = derived(rest.name, rest, known) if known else rest
        made.members |= {(name,): each for name, each in known.items()}
        return made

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
            if is_generator(node):
                return self._generated(function, scope)
            left = self.run_block(node.body, scope)
            return left.value if left else None
        finally:
            self._depth -= 1
            now().place = place

    def _generated(self, function: UserFunction, scope: Namespace) -> OpenValue:
        """A generator runs to its end at once. That is wrong if it changes what its caller can see."""
        node, walk = function.node, now()
        assert isinstance(node, ast.FunctionDef)
        first, launches = len(self.yielded), len(walk.records)
        before = Snapshot(scope.parent or scope), Snapshot(tuple(scope.variables.values()))
        is_entered = any("contextmanager" in mentioned_names(each) for each in node.decorator_list)
        with nullcontext() if is_entered else self.perhaps_not_run(f"the generator {node.name}"):
            self.run_block(node.body, scope)
        items, self.yielded[first:] = self.yielded[first:], []
        if any(each.changes() for each in before) or mutated_names(*node.body) - assigned_names(*node.body):
            walk.give_up(f"what the generator {node.name} changes")
        for record in walk.records[launches:]:
            record.doubt = f"only running the program would tell how far the generator {node.name} runs"
        # It may also run after its caller has changed what it reads.
        return derived("generated", *items, *[function] * (len(walk.records) > launches))

    def run_block(self, statements: list[ast.stmt], scope: Namespace) -> Leave | None:
        for statement in statements:
            now().place = scope.place(statement)
            if left := self._run(statement, scope):
                return left
        return None

    def _run(self, node: ast.stmt, scope: Namespace) -> Leave | None:
        match node:
            case ast.Expr(value):
                self.value(value, scope)
            case ast.Assign(targets, value):
                found = _named(self.value(value, scope), targets[0])
                for target in targets:
                    self.assign(target, found, scope)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self.assign(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                target = self._fixed(target, scope)
                old, step = self.value(target, scope), self.value(value, scope)
                if isinstance(old, OpenValue):
                    old.matters_as_tensor = True
                    old = as_tensor(old) if old.is_tensor else old
                new = old._in_place(step) if isinstance(old, TensorView) else self.combined(op, old, step)
                if isinstance(old, list | dict) and type(new) is type(old):  # its other names see the change
                    new = _refilled(old, new)
                elif isinstance(old, list | dict | OpenValue) and isinstance(new, OpenValue):
                    unknown_result("items", old, step)
                self.assign(target, new, scope)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target, scope)
            case ast.Return(value):
                return Leave(ast.Return, self.value(value, scope) if value else None)
            case ast.Break() | ast.Continue():
                return Leave(type(node))
            case ast.Raise(error):
                now().unfollowed |= mentioned_names(node)
                if now().handlers and error:  # a handler may change what the exception holds
                    held = (scope.lookup(each.id) for each in ast.walk(error) if isinstance(each, ast.Name))
                    unknown_result("error", *(each for each in held if isinstance(each, list | dict)))
                raise Raised(getattr(getattr(error, "func", error), "id", ""))
            case ast.Assert(test, message):
                now().unfollowed |= mentioned_names(message) if message else set()
                if not now().handlers:
                    self._assume(test, True, scope)
                elif not self.truth(test, scope):
                    raise Raised("AssertionError")
            case ast.If():
                return self._branch(node, scope)
            case ast.For():
                return self._for(node, scope)
            case ast.While():
                return self._while(node, scope)
            case ast.With():
                return self._with(node, scope)
            case ast.Try() | ast.TryStar():
                return self._try(node, scope)
            case ast.Match():
                return self._match(node, scope)
            case ast.FunctionDef(name):
                scope.assign(name, self._decorated(self.function(node, scope), node, scope))
            case ast.ClassDef(name, bases):
                inner = Namespace(scope.module, scope, scope.before, is_class=True)
                self.run_block(node.body, inner)
                parents = [self.value(each, scope) for each in bases]
                self.operands([each.value for each in node.keywords], scope)
                annotated = [each for each in node.body if isinstance(each, ast.AnnAssign)]
                fields = [each.target for each in annotated if "ClassVar" not in ast.unparse(each.annotation)]
                made = UserClass(name, parents, inner.variables, list(map(ast.unparse, fields)), _hooks_of(node))
                if not (node.decorator_list or made.has_unread_base or made.derives_from("NamedTuple")):
                    made.fields = []
                _make_enumerators(made)
                scope.assign(name, self._decorated(made, node, scope))
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.Nonlocal(names):
                scope.outer_names.update(names)
            case ast.Global(names):
                scope.global_names.update(names if scope.before is None else ())
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                now().give_up("this kind of statement")
        return None

    def _fixed(self, target: Any, scope: Namespace) -> Any:
        """So that `f().count += 1` calls `f` once."""
        match target:
            case ast.Attribute(owner, name):
                return ast.Attribute(ast.Constant(self.value(owner, scope)), name)
            case ast.Subscript(container, key):
                return ast.Subscript(ast.Constant(self.value(container, scope)), ast.Constant(self.value(key, scope)))
        return target

    def _delete(self, target: ast.expr, scope: Namespace) -> None:
        match target:
            case ast.Subscript(container, key):
                attempt("item", operator.delitem, self.value(container, scope), self.value(key, scope))
            case ast.Attribute(owner, name):
                getattr(self.value(owner, scope), "members", {}).pop(name, None)
            case ast.Tuple(targets) | ast.List(targets):
                for each in targets:
                    self._delete(each, scope)

    def _decorated(self, value: Any, node: ast.FunctionDef | ast.ClassDef, scope: Namespace) -> Any:
        """A decorator with no model is taken to leave the function as it is."""
        for decorator in reversed(node.decorator_list):
            if isinstance(value, UserFunction) and "cached_property" in mentioned_names(decorator):
                value.results = {}
            if "abstractmethod" in mentioned_names(decorator):
                return OpenValue(node.name, ANYWHERE, is_guess=True)  # a class out of sight supplies it
            apply, shown = self.value(decorator, scope), ast.unparse(getattr(decorator, "func", decorator))
            result, wrapped = value, len(now().memo.get("wrapped", ()))
            if callable(apply) or not isinstance(value, UserClass):
                now().is_decorating = True
                result = self.call(shown.rpartition(".")[2], apply, [value], {})
                now().is_decorating = False
            is_lost = isinstance(result, OpenValue) or result is None
            is_skipped = (result is value and not callable(apply)) or len(now().memo.get("wrapped", ())) > wrapped
            if (is_lost or is_skipped) and not shown.endswith("dataclass"):
                kind = "class" if isinstance(node, ast.ClassDef) else "function"
                now().premises[f"@{shown} leaves its {kind} as it is"] = None
            value = value if is_lost else result
        return value

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Namespace) -> None:
        def imported(name: str, level: int = 0) -> Any:
            is_known = not level and name.partition(".")[0] in PACKAGES
            stem = None if is_known else self.files.locate(name, scope.place(node).file, level)
            return self.module_at(stem) if stem else libraries.named(name)

        def member(name: str) -> Any:
            assert isinstance(node, ast.ImportFrom)
            module = imported(node.module or "", node.level)
            if isinstance(module, UserModule) and module.file and name in module.rebound:  # before or after the import
                return self.left_behind(name, module.file, module.rebound[name])
            return module if name == "*" else self.attribute(module, name)

        for each in node.names:
            source, level = (each.name, 0) if isinstance(node, ast.Import) else (node.module or "", node.level)
            if now().handlers:
                now().note_import(
                    source or each.name, bool(level or self.files.locate(source, scope.place(node).file, 0))
                )
            top = each.name.partition(".")[0]
            if isinstance(node, ast.Import):
                scope.assign(each.asname or top, Deferred(partial(imported, each.name if each.asname else top)))
            elif each.name != "*":
                scope.assign(each.asname or each.name, Deferred(partial(member, each.name)))
            elif isinstance(module := member("*"), UserModule):
                scope.starred.append(module.exported)
            elif isinstance(module, LibraryName):
                scope.starred.append(partial(libraries.starred, module))
                now().premises[f"the * import from {module.path} hides no other name"] = None


def _hooks_of(node: ast.ClassDef) -> list[str]:
    """The methods that Python calls unasked, and that the interpreter does not."""
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    setters = [each.name for each in methods if any("setter" in mentioned_names(part) for part in each.decorator_list)]
    special = [name for name in sorted(assigned_names(*node.body)) if name.startswith("__") and name.endswith("__")]
    if re.search(r"InitVar|KW_ONLY|kw_only=|init=False", " ".join(map(ast.unparse, (*fields, *node.decorator_list)))):
        special.append("__new__")  # its fields are not its constructor's parameters
    if any(mentioned_names(base) & _BASES_WITH_HOOKS for base in node.bases):
        special.append("__len__")
    if any(each.arg == "metaclass" and "ABCMeta" not in mentioned_names(each) for each in node.keywords):
        special.append("__new__")
    return [name for name in (*setters, *special) if name not in _PLAIN_METHODS]


def _make_enumerators(kind: UserClass) -> None:
    """A member of a plain `Enum` equals only itself. With `int` or `str` for a base, its value stands for it."""
    made: dict[Any, UserObject] = {}  # two names for one value are one member
    for name, value in kind.members.items() if kind.derives_from("Enum") and not kind.hooks else ():
        if not name.startswith("_") and not callable(value):
            key = value if isinstance(value, int | str) else object()
            kind.members[name] = made.setdefault(key, UserObject(kind, {"name": name, "value": value}))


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
