"""Evaluates Python expressions over the interpreter's values."""

import ast
import builtins
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python import libraries, members
from raceproof.project.python.calls import CallReader, spread
from raceproof.project.python.changes import uses_in
from raceproof.project.python.comprehensions import ComprehensionReader
from raceproof.project.python.escapes import (
    as_sequence,
    attempt,
    attempt_reading,
    changeable_depth,
    current,
    spoil,
    unknown_result,
)
from raceproof.project.python.execution import DECIDED, Raised, now
from raceproof.project.python.files import (
    REFLECTION,
    ProjectFiles,
)
from raceproof.project.python.integers import Integer, all_hold, sources_of
from raceproof.project.python.iterators import items_of
from raceproof.project.python.members import plain, tested
from raceproof.project.python.objects import Namespace, UserFunction, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import ANYWHERE, OUTSIDE
from raceproof.project.python.python_builtins import (
    BUILTINS,
    arithmetic,
    distinct_items,
    open_text,
)
from raceproof.project.python.shapes import Dimensions
from raceproof.project.python.tensors import TensorView

OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
}  # fmt: skip
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.Not: lambda value: members.opposite(value) if isinstance(value, Integer) else not tested(value),
    ast.USub: operator.neg, ast.Invert: operator.invert,
    ast.UAdd: lambda value: value.positive() if isinstance(value, TensorView) else value,
}  # fmt: skip
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: members.equal, ast.Is: members.identical, ast.In: members.contains,
    ast.NotEq: lambda left, right: members.opposite(members.equal(left, right)),
    ast.IsNot: lambda left, right: members.opposite(members.identical(left, right)),
    ast.NotIn: lambda left, right: members.opposite(members.contains(left, right)),
}  # fmt: skip
_CONTAINERS: dict[type, Callable[[Any], Any]] = {
    ast.Tuple: tuple, ast.List: list, ast.Set: distinct_items, ast.SetComp: distinct_items,
}  # fmt: skip
_QUERIES = ("len", "size", "stride", "dim", "numel", "is_contiguous", "element_size")


class ExpressionReader(CallReader, ComprehensionReader):
    files: ProjectFiles
    yielded: list[Any]

    def value(self, node: ast.expr, scope: Namespace) -> Any:
        now().count_step()
        found = settled(self._value(node, scope))
        if (
            isinstance(found, dict)
            and len(found) > 1
            and id(found) not in now().spoiled
            and any(map(members.is_open_key, found))
        ):
            spoil(found)  # two of its keys may be one
        return current(found)

    def _value(self, node: ast.expr, scope: Namespace) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name, scope)
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner, scope), name)
            case ast.Call():
                return self._call(node, scope)
            case ast.BinOp(left, op, right):
                return self.combined(op, self.value(left, scope), self.value(right, scope))
            case ast.UnaryOp(op, operand):
                return attempt_reading("value", _UNARY[type(op)], plain(self.value(operand, scope)))
            case ast.Compare():
                return self._comparison(node, scope)
            case ast.BoolOp():
                return self._short_circuit(node, scope)
            case ast.IfExp(test, body, orelse):
                return self.value(body if self.truth(test, scope) else orelse, scope)
            case ast.Subscript(container, key):
                return attempt_reading("item", members.item_of, self.value(container, scope), self.value(key, scope))
            case ast.Slice(lower, upper, step):
                return slice(*(self.value(each, scope) if each else None for each in (lower, upper, step)))
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                parts = self.operands(items, scope)
                return attempt_reading("items", lambda each: _CONTAINERS[type(node)](spread(items, each)), parts)
            case ast.Dict(keys, values):
                pairs = [(k and self.value(k, scope), self.value(v, scope)) for k, v in zip(keys, values, strict=True)]
                return attempt_reading("table", partial(_table, keys), pairs)
            case ast.GeneratorExp():
                return self._generator(node, scope)
            case ast.ListComp(item) | ast.SetComp(item):
                return self._comprehension(node, _CONTAINERS.get(type(node), list), item, scope)
            case ast.DictComp(key, item):
                return self._comprehension(node, dict, ast.Tuple([key, item]), scope)
            case ast.Lambda():
                return self.function(node, scope)
            case ast.NamedExpr(ast.Name(name), inner):
                found = self.value(inner, scope)
                while scope.is_comprehension and scope.parent:
                    scope = scope.parent
                scope.assign(name, found)
                return found
            case ast.Await(inner):
                return self.value(inner, scope)
            case ast.Yield(part) | ast.YieldFrom(part):
                self.yielded.append(part and self.value(part, scope))
            case ast.JoinedStr(pieces):
                texts = [self.value(each, scope) for each in pieces]
                return "".join(texts) if all(isinstance(each, str) for each in texts) else open_text(*texts)
            case ast.FormattedValue(inner, conversion, spec):
                found, is_plain = (
                    plain(self.value(inner, scope)),
                    conversion < 0 and not (spec and self.value(spec, scope)),
                )
                return str(found) if is_plain and type(found) in (int, str) else open_text(found)
            case _:
                now().give_up("this kind of expression")
        return OpenValue("value", ANYWHERE, is_guess=True)

    def _named(self, name: str, scope: Namespace) -> Any:
        if (found := scope.lookup(name)) is not UNSET:
            return found
        if name in REFLECTION:
            now().give_up(name)
        if name == "__name__":
            return _module_name(scope)
        return BUILTINS[name] if name in BUILTINS else _undefined(name)

    def truth(self, node: ast.expr, scope: Namespace) -> bool:
        value = tested(self.value(node, scope))
        now().place = scope.place(node)
        if isinstance(value, OpenValue) and value.is_guess and isinstance(node, ast.Call):
            self.note_unread_test(node, scope)
        return bool(value)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, LibraryName):
            return libraries.named(f"{owner.path}.{name}")
        if (special := libraries.special_member(owner, name)) is not UNSET:
            return special
        return attempt_reading(name, members.attribute, owner, name)

    def combined(self, op: ast.operator, left: Any, right: Any) -> Any:
        return attempt_reading("value", arithmetic, OPERATORS[type(op)], plain(settled(left)), plain(right))

    def function(self, node: ast.FunctionDef | ast.Lambda, scope: Namespace) -> UserFunction:
        spec = node.args
        last = [*spec.posonlyargs, *spec.args][len(spec.posonlyargs) + len(spec.args) - len(spec.defaults) :]
        pairs = zip([*last, *spec.kwonlyargs], [*spec.defaults, *spec.kw_defaults], strict=True)
        defaults = {name.arg: self.value(each, scope) for name, each in pairs if each}
        for name, default in defaults.items():
            if isinstance(default, list | dict | UserObject) and _may_change(node, name, default, scope):
                unknown_result(name, default, OpenValue(name, OUTSIDE))  # by earlier calls
        return UserFunction(node, scope, defaults)

    def assign(self, target: ast.expr, value: Any, scope: Namespace) -> None:
        match target:
            case ast.Name(name):
                scope.assign(name, value)
            case ast.Attribute(owner, name):
                members.set_attribute(self.value(owner, scope), name, value)
            case ast.Subscript(container, key):
                attempt("item", members.set_item, self.value(container, scope), self.value(key, scope), value)
            case ast.Tuple(targets) | ast.List(targets):
                for each, part in zip(targets, _unpacked(value, targets), strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, part, scope)

    def _comparison(self, node: ast.Compare, scope: Namespace) -> Any:
        left, tests = self.value(node.left, scope), []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value(operand, scope)
            now().place = scope.place(operand)
            try:
                test = _COMPARISONS[type(op)](plain(settled(current(left))), plain(right))
            except Exception:  # no model compares these
                test = now().guess(about=sources_of(left, right))
            if len(node.ops) == 1:
                return test
            if not isinstance(test, Integer) and not test:
                return False
            left = right
            tests += [test] if isinstance(test, Integer) else []
        return all_hold(tests)

    def _short_circuit(self, node: ast.BoolOp, scope: Namespace) -> Any:
        """Tests of integers are joined with no fork."""
        goes_on, tests = isinstance(node.op, ast.And), list[Integer]()
        op = "&&" if goes_on else "||"
        for operand in node.values:
            if tests and not _is_inert(operand):
                if bool(all_hold(tests, op)) is not goes_on:
                    return not goes_on
                tests = []
            value = self.value(operand, scope)
            now().place = scope.place(operand)
            if isinstance(value, Integer) and value.is_test:
                tests.append(value)
                continue
            if tests and not isinstance(value, bool) and bool(all_hold(tests, op)) is not goes_on:
                return not goes_on
            if operand is node.values[-1] and not isinstance(value, bool):
                return value
            if bool(tested(value)) is not goes_on:
                return value
        return all_hold(tests, op)


def _module_name(scope: Namespace) -> str:
    if scope.module is not now().memo["script"]:
        return scope.module.stem.rpartition("/")[2]
    if now().memo.get("is in a function"):
        now().premises["the file has run as a script"] = None
    return "__main__"


def _may_change(function: ast.AST, name: str, value: Any, scope: Namespace) -> bool:
    assert scope.module.file
    return bool(uses_in(scope.module.file).of_variable(function, name, changeable_depth(value)).changes)


def _undefined(name: str) -> OpenValue:
    """A built-in function with no model, or a name from a `*` import."""
    if ("undefined", name) not in now().memo or hasattr(builtins, name):
        now().memo["undefined", name] = OpenValue(name, is_guess=True)
        now().memo["undefined", name].follows_from = frozenset([DECIDED] * (hasattr(builtins, name) and name != "open"))
    found: OpenValue = now().memo["undefined", name]
    return found


def _table(keys: list[ast.expr | None], pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    table: dict[Any, Any] = {}
    for node, (key, value) in zip(keys, pairs, strict=True):
        table.update({key: value} if node else value)
    return table


def _is_inert(node: ast.AST) -> bool:
    """Whether it does no harm to evaluate it where Python would have skipped it."""
    match node:
        case ast.Call(callee) if getattr(callee, "attr", getattr(callee, "id", "")) not in _QUERIES:
            return False
        case ast.BinOp(_, ast.FloorDiv() | ast.Mod() | ast.Div(), divisor) if not isinstance(divisor, ast.Constant):
            return False
        case ast.Subscript(_, index) if any(isinstance(each, ast.Name) for each in ast.walk(index)):
            return False
    return not isinstance(node, ast.NamedExpr) and all(map(_is_inert, ast.iter_child_nodes(node)))


def _unpacked(value: Any, targets: list[ast.expr]) -> list[Any]:
    star = next((n for n, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    if isinstance(value, Dimensions):
        value.unpacked(len(targets), star is not None)
    try:
        items = items_of(value)
    except TypeError:
        whole = as_sequence("item", value)
        names = [getattr(each, "id", "item") for each in targets]
        if star is not None:
            return [whole.part(name, is_guess=True) for name in names]
        return [whole.members.setdefault((n,), whole.part(name, (n,))) for n, name in enumerate(names)]
    if len(items) < len(targets) - 1 if star is not None else len(items) != len(targets):
        raise Raised
    end = len(items) - (len(targets) - 1 - (star or 0))
    return items if star is None else [*items[:star], items[star:end], *items[end:]]
