"""Evaluates Python expressions over the interpreter's values."""

import ast
import builtins
import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from raceproof.frontend.python.functions import LibraryName
from raceproof.project.python import libraries, members
from raceproof.project.python.element_types import ElementType
from raceproof.project.python.escapes import (
    as_sequence,
    attempt,
    attempt_reading,
    derived,
    from_keeper,
    may_overlap,
    places_in,
    spoil,
    unknown_result,
)
from raceproof.project.python.execution import ANY_FUNCTION, Raised, now
from raceproof.project.python.files import REFLECTION, ProjectFiles, mentioned_names, mutated_names, path_of
from raceproof.project.python.integers import Integer, all_hold, note_as_limited
from raceproof.project.python.members import plain, tested
from raceproof.project.python.objects import Namespace, UserFunction
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import within
from raceproof.project.python.python_builtins import BUILTINS, any_item, arithmetic, distinct_items, has_items, items_of
from raceproof.project.python.shapes import Dimensions
from raceproof.project.python.snapshots import Snapshot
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
_NO_SIZES = {"dtype", "device", "layout", "isinstance"}
_READING = ("get", "items", "keys", "values", "copy", "index", "count")
_VALIDATES = re.compile("check(?!point)|valid|assert|verify|require(?!s_grad)")
_QUERIES = ("len", "size", "stride", "dim", "numel", "is_contiguous", "element_size")


class ExpressionReader:
    files: ProjectFiles
    yielded: list[Any]

    def value(self, node: ast.expr, scope: Namespace) -> Any:
        now().count_step()
        found = settled(self._value(node, scope))
        return settled(now().spoiled[id(found)][1]) if id(found) in now().spoiled else found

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
                parts = [self.value(each.value if isinstance(each, ast.Starred) else each, scope) for each in items]
                return attempt_reading("items", lambda each: _CONTAINERS[type(node)](_spread(items, each)), parts)
            case ast.Dict(keys, values):
                pairs = [(k and self.value(k, scope), self.value(v, scope)) for k, v in zip(keys, values, strict=True)]
                return attempt_reading("table", partial(_table, keys), pairs)
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.SetComp(item):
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
            case _:  # the text of an f-string matters to no launch
                now().unfollowed |= mentioned_names(node)
        return OpenValue("value")

    def _named(self, name: str, scope: Namespace) -> Any:
        if (found := scope.lookup(name)) is not UNSET:
            return found
        if name in REFLECTION:
            now().give_up(name)
        return "__main__" if name == "__name__" else BUILTINS[name] if name in BUILTINS else _undefined(name)

    def truth(self, node: ast.expr, scope: Namespace) -> bool:
        value = tested(self.value(node, scope))
        now().place = scope.place(node)
        if isinstance(value, OpenValue) and value.is_guess and isinstance(node, ast.Call):
            self.note_unread_test(node, scope)
        return bool(value)

    @staticmethod
    def note_unread_test(test: ast.expr, scope: Namespace, with_sizes: bool = False) -> None:
        """`ids.max() < n` and `library.supports(n)` limit what they name. No finding may rest on those values."""
        with_sizes &= not mentioned_names(test) & _NO_SIZES
        for value in (settled(scope.lookup(each.id)) for each in ast.walk(test) if isinstance(each, ast.Name)):
            if isinstance(value, TensorView):
                value._storage.contents = "computed"
            elif isinstance(value, OpenValue):
                value.is_guess = True
            note_as_limited(*value.shape if with_sizes and isinstance(value, TensorView) else [value])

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
            if isinstance(default, list | dict) and name in mutated_names(*ast.iter_child_nodes(node)):
                spoil(default)  # by earlier calls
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

    def _comprehension(self, node: Any, kind: Callable[[Any], Any], item: ast.expr, scope: Namespace) -> Any:
        before: list[Snapshot] = []  # each loop of open length
        items = [self.value(item, each) for each in self._rounds(node.generators, scope, before)]
        if not before:
            return attempt_reading("items", kind, items)
        # One round has run. The others are unknown code, which is given all that the comprehension names.
        now().unfollowed |= mentioned_names(node)
        for reopen in before[0].changes().values():
            reopen()
        names = sorted({each.id for each in ast.walk(node) if isinstance(each, ast.Name)})
        (unknown_result if mutated_names(node) else derived)("items", *map(scope.lookup, names))
        return derived("items", *items)

    def _rounds(self, loops: list[ast.comprehension], scope: Namespace, before: list[Snapshot]) -> Iterator[Namespace]:
        """All rounds share their variables, so a lambda that is made in one sees the last."""
        if not loops:
            yield scope
            return
        inner = Namespace(scope.module, scope, scope.before, is_comprehension=True)
        source = self.value(loops[0].iter, scope)
        try:
            items = items_of(source)
        except TypeError:
            before.append(Snapshot(scope))
            items = [any_item("item", source, True)] if has_items(source) else []
        for item in items:
            self.assign(loops[0].target, item, inner)
            if all(self.truth(test, inner) for test in loops[0].ifs):
                yield from self._rounds(loops[1:], inner, before)

    def _comparison(self, node: ast.Compare, scope: Namespace) -> Any:
        left, tests = self.value(node.left, scope), []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            right = self.value(operand, scope)
            now().place = scope.place(operand)
            try:
                test = _COMPARISONS[type(op)](plain(settled(left)), plain(right))
            except Exception:  # no model compares these
                test = now().guess()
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

    def _call(self, node: ast.Call, scope: Namespace) -> Any:
        callee, named = self.value(node.func, scope), dict[str, Any]()
        name = getattr(node.func, "attr", getattr(node.func, "id", "result"))
        given = [self.value(each.value if isinstance(each, ast.Starred) else each, scope) for each in node.args]
        try:
            arguments = _spread(node.args, given)
        except TypeError:  # of `*unknown`
            now().given_overlaps |= {name} if any(getattr(each, "is_guess", False) for each in given) else set()
            return unknown_result(name, callee, *given, *(self.value(each.value, scope) for each in node.keywords))
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            if keyword.arg or isinstance(value, dict):
                named.update({keyword.arg: value} if keyword.arg else value)
            else:
                if isinstance(callee, UserFunction) and isinstance(value, OpenValue):
                    lacking = [
                        each.arg for each in callee.parameters[len(arguments) :] if each.arg not in callee.defaults
                    ]
                    named = {**{each: value.member((each,)) for each in lacking}, **named}
                now().premises[f"**{ast.unparse(keyword.value)} overrides no default"] = None
        now().place = scope.place(node)
        if name == "super" and isinstance(callee, OpenValue):
            return libraries.parent_of(scope)
        if isinstance(callee, OpenValue) and not isinstance(node.func, ast.Attribute) and not hasattr(builtins, name):
            now().given_overlaps |= {ANY_FUNCTION} if may_overlap(*arguments, *named.values()) else set()
        result = self.call(name, callee, [settled(each) for each in arguments], named)
        if isinstance(result, OpenValue) and _reads_an_option(node):
            return OpenValue(name)
        if isinstance(result, OpenValue) and not callable(callee) and _VALIDATES.search(name):
            self.note_unread_test(node, scope, with_sizes=True)
        return result

    def call(self, name: str, callee: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(callee, LibraryName):
            return attempt(name, libraries.call, callee.path, *arguments, **named)
        if isinstance(callee, ElementType):  # np.float32(x)
            return attempt(name, BUILTINS["float" if callee.is_floating_point else "int"], *arguments)
        if callable(callee):
            return attempt(name, callee, *arguments, **named)
        # It may be a method of one of the file's classes. A backward pass is followed from its forward pass.
        now().unfollowed |= {f".{name}"} - {".backward"}
        if may_overlap(*arguments, *named.values()):
            is_method = isinstance(callee, OpenValue) and callee.owner is not None and not callee.is_guess
            others = () if is_method else ("__call__", "forward", *(each.name for each in now().escaped))
            now().given_overlaps |= {name, *others}
        name = callee.name if name == "result" and isinstance(callee, OpenValue) else name
        result = libraries.unknown_call(name, *arguments, **named)
        return _of_open_callee(name, callee, result) if isinstance(callee, OpenValue) else result


def _reads_an_option(call: ast.Call) -> bool:
    """Any value may come from the user, while another unknown call may be limited to a few."""
    path = path_of(call.func)
    is_free = path[-1] == "parse_args" and "choices=" not in now().memo["text"]
    return is_free or path[-1] in ("getenv", "input") or path[-2:] == ("environ", "get")


def _undefined(name: str) -> OpenValue:
    """A built-in function with no model, or a name from a `*` import."""
    if ("undefined", name) not in now().memo or hasattr(builtins, name):
        now().memo["undefined", name] = OpenValue(name)
    found: OpenValue = now().memo["undefined", name]
    return found


def _of_open_callee(name: str, callee: OpenValue, result: Any) -> Any:
    """A method may return any part of its owner, and change it."""
    if not isinstance(result, OpenValue):
        return result
    owner = callee.owner if isinstance(callee.owner, OpenValue) else callee
    result.places |= within(places_in(callee.owner, *owner.members.values()))
    if name not in _READING:
        owner.forget_members()
        owner.has_changed = True
    return from_keeper(result, owner.places)


def _spread(nodes: list[ast.expr], values: list[Any]) -> list[Any]:
    pairs = zip(nodes, values, strict=True)
    return [item for node, value in pairs for item in (items_of(value) if isinstance(node, ast.Starred) else [value])]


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
        case ast.BinOp(_, ast.FloorDiv() | ast.Mod(), divisor) if not isinstance(divisor, ast.Constant):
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
