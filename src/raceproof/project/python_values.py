"""Evaluates the expressions of a Python file that depend on constants alone, without running it.

It follows names, formatting and concatenation, as far as kernels' sources and flags are usually built with them. A
string remembers the line of the file that each of its own lines came from.
"""

import ast
import io
import operator
import re
import string
import tokenize
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from raceproof.core.python_text import python_text

MAX_LENGTH = 4 << 20
MAX_STEPS = 100_000
WRITES_ANY_GLOBAL = re.compile(r"globals\(\)(\[.*\] *=[^=]|\.update)|modules\[__name__\]|\bexec\(")

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv}
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_WIDE_FIELD = re.compile(r"%(\(\w*\))?[-#0 +.]*(\d{4}|\*)|\{[^{}\s]*:[^{}\s]*(\d{4}|\{)")


class NotConstantError(Exception):
    """Only running the program would tell."""


@dataclass(frozen=True)
class Text:
    text: str
    lines: tuple[int, ...]  # one for each line of the text

    @staticmethod
    def starting_at(line: int, text: str, step: int = 1) -> "Text":
        return Text(text, tuple(line + step * number for number in range(text.count("\n") + 1)))

    def join(self, parts: list["Text"]) -> "Text":
        pieces = [piece for part in parts for piece in (self, part)][1:]
        if sum(len(piece.text) for piece in pieces) > MAX_LENGTH:
            raise NotConstantError
        lines, is_blank = [0], True
        for piece in pieces:
            lines[-1:] = [piece.lines[0] if is_blank else lines[-1], *piece.lines[1:]]
            is_blank = (is_blank or "\n" in piece.text) and not piece.text.rpartition("\n")[2].strip()
        return Text("".join(piece.text for piece in pieces), tuple(lines))


_NOTHING = Text("", (0,))


def _is_number(node: ast.AST | None) -> bool:
    return isinstance(node, ast.BinOp) or isinstance(getattr(node, "value", None), int)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, list) else value.text if isinstance(value, Text) else value


class LiteralEvaluator:
    def __init__(self, contents: bytes) -> None:
        self.source = python_text(contents)
        self.tree = ast.parse(self.source)
        self.calls: list[ast.Call] = []
        self._scopes: dict[ast.AST, tuple[ast.AST, ...]] = {}  # innermost first
        self._bindings: dict[tuple[ast.AST, str], list[ast.AST | None]] = defaultdict(list)  # None: to anything
        self._changed: set[str] = set()
        self._global: set[str] = set()
        self._imported: dict[str, str] = {}
        self._steps = 0
        self._index(self.tree, ())
        if WRITES_ANY_GLOBAL.search(self.source):
            self._global |= {
                name
                for (scope, name), (first, *_) in self._bindings.items()
                if scope is self.tree and _is_number(first)
            }
        self.functions = {node.name for node in self._scopes if isinstance(node, ast.FunctionDef)}
        # The value of each assignment that is in no loop, branch or function, with the statement's last line.
        self._at_top: dict[ast.AST | None, int] = {
            each.value: each.end_lineno or 0 for each in self.tree.body if isinstance(each, ast.Assign)
        }

    def _index(self, node: ast.AST, scopes: tuple[ast.AST, ...], assigned: ast.AST | None = None) -> None:
        self._scopes[node] = scopes
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                self._bindings[scopes[0], name].append(assigned)
            case ast.MatchAs(_, str(name)) | ast.MatchStar(str(name)) | ast.MatchMapping(_, _, str(name)):
                self._bindings[scopes[0], name].append(None)
            case ast.arg(name):
                self._bindings[scopes[0], name].append(node)
            case ast.alias(name, other):
                self._bindings[scopes[0], other or name].append(None)
                self._imported[other or name] = name
            case ast.Global(names) | ast.Nonlocal(names):
                self._global.update(names)
            case ast.Subscript(ast.Name(name), _, ast.Store() | ast.Del()):
                self._changed.add(name)
            case ast.Attribute(_, name, ast.Store() | ast.Del()):
                self._changed.add(f".{name}")
            case ast.Call(function):
                self.calls.append(node)
                if isinstance(function, ast.Attribute) and function.attr in (
                    "append",
                    "extend",
                    "insert",
                    "update",
                    "pop",
                    "remove",
                ):
                    self._changed.add(getattr(function.value, "id", None) or getattr(function.value, "attr", ""))
        inner = (node, *scopes) if isinstance(node, _SCOPES) else scopes
        for child in ast.iter_child_nodes(node):
            self._index(child, inner, node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None)

    def scope(self, node: ast.AST) -> ast.AST:
        """The function, class or module around a node."""
        return self._scopes[node][0]

    def home(self, use: ast.Name) -> ast.AST:
        """The scope that a name belongs to."""
        first, *outer = self._scopes[use]
        seen = (
            first,
            *(each for each in outer if not isinstance(each, ast.ClassDef)),
        )  # a method sees none of its class's
        return next((each for each in seen if (each, use.id) in self._bindings), self.tree)

    def is_bound_once(self, use: ast.Name) -> bool:
        return use.id not in self._global and len(self._bindings.get((self.home(use), use.id), [None])) == 1

    def is_global(self, use: ast.Name) -> bool:
        """Whether some function may bind it in an outer scope."""
        return use.id in self._global

    def is_from_outside(self, use: ast.Name) -> bool:
        """Whether nothing in the file assigns it."""
        return use.id in self._imported or (self.home(use), use.id) not in self._bindings

    def is_assigned(self, attribute: ast.Attribute) -> bool:
        return f".{attribute.attr}" in self._changed

    def assignments(self, use: ast.Name) -> list[ast.expr]:
        """The expressions that a name is given anywhere."""
        return [each for each in self._bindings.get((self.home(use), use.id), ()) if isinstance(each, ast.expr)]

    def module_of(self, node: ast.AST) -> str | None:
        """`cupy` for `cp.random.rand`, after `import cupy as cp`."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return self._imported.get(node.id) if isinstance(node, ast.Name) else None

    def binding(self, use: ast.Name) -> ast.AST | None:
        """The expression or parameter that a name surely stands for where it is used.

        A name that is bound several times is followed only in a script's own statements, which run in order. That is
        how a notebook's cells reuse one name.
        """
        bindings = [None] if use.id in self._global else self._bindings.get((self.home(use), use.id), [None])
        if len(bindings) == 1:
            return bindings[0]
        if self._scopes[use] != (self.tree,) or not all(each in self._at_top for each in bindings):
            return None
        return next((each for each in reversed(bindings) if self._at_top[each] < use.lineno), None)

    def contexts(self, call: ast.Call) -> Iterator[Mapping[str, ast.expr]]:
        """The arguments of the function around a call, once for each call of that function."""
        function = self._scopes[call][0]
        if not isinstance(function, ast.FunctionDef):
            yield {}
            return
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        defaults = dict(zip(reversed(names), reversed(function.args.defaults), strict=False))
        callers = [each for each in self.calls if getattr(each.func, "id", None) == function.name]
        for caller in callers:
            if all(each.arg for each in caller.keywords):
                keywords = {each.arg or "": each.value for each in caller.keywords}
                yield defaults | dict(zip(names, caller.args, strict=False)) | keywords
        if not callers:
            yield {}

    def literals_with(self, word: str) -> Iterator[Text]:
        """The strings that hold a word, other than docstrings. What an f-string fills in is left as a name."""
        skipped: set[ast.AST] = set()
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Expr):
                skipped.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                skipped.update(node.values)
                text = "".join(str(each.value) if isinstance(each, ast.Constant) else "VALUE" for each in node.values)
                if word in text:
                    yield Text.starting_at(node.lineno, text)
            elif isinstance(node, ast.Constant) and node not in skipped and word in repr(node.value):
                yield self._literal(node)

    def value(self, node: ast.AST, bound: Mapping[str, ast.expr]) -> Any:
        """A Text, number, None, list or dict. Raises NotConstantError."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise NotConstantError
        try:
            return self._value(node, bound)
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, RecursionError) as problem:
            raise NotConstantError from problem

    def _value(self, node: ast.AST, bound: Mapping[str, ast.expr]) -> Any:
        match node:
            case ast.Constant(value):
                return self._literal(node) if isinstance(value, str) else value
            case ast.Name(name) if name not in self._changed:
                binding = self.binding(node)
                if isinstance(binding, ast.arg):
                    return self.value(bound[name], {})
                if binding is not None:
                    return self.value(binding, bound)
            case ast.Attribute(ast.Name(owner), name) if (self._changed | self._global).isdisjoint((name, f".{name}")):
                # A subclass may bind the name again, so only one class in the file may have it.
                (holder,) = (each for each, own in self._bindings if own == name and isinstance(each, ast.ClassDef))
                (binding,) = self._bindings[holder, name]
                is_own = owner == holder.name or (owner in ("self", "cls") and holder in self._scopes[node])
                if is_own and binding is not None:
                    return self.value(binding, {})
            case ast.List(items) | ast.Tuple(items):
                return [self.value(item, bound) for item in items]
            case ast.Dict(keys, values) if all(keys):
                pairs = zip(filter(None, keys), values, strict=True)
                return {_plain(self.value(key, bound)): self.value(each, bound) for key, each in pairs}
            case ast.JoinedStr(parts):
                return self._formatted(node.lineno, parts, bound)
            case ast.IfExp(test, if_true, if_false):
                return self.value(if_true if _plain(self.value(test, bound)) else if_false, bound)
            case ast.BinOp(left, op, right):
                return _operate(self.value(left, bound), op, self.value(right, bound))
            case ast.Call(function, arguments, keywords):
                values = [self.value(each, bound) for each in arguments]
                named = {each.arg or "": _plain(self.value(each.value, bound)) for each in keywords}
                return self._call(function, values, named.pop("", {}) | named, bound)
        raise NotConstantError

    def _call(self, function: ast.expr, values: list[Any], named: dict[str, Any], bound: Mapping[str, ast.expr]) -> Any:
        name = getattr(function, "attr", None) or getattr(function, "id", None)
        if name in ("dedent", "Template", "tuple", "list"):
            return values[0]
        if not isinstance(function, ast.Attribute):
            raise NotConstantError
        subject = self.value(function.value, bound)
        if name in ("strip", "lstrip", "rstrip") and not values:
            return subject
        if name == "join":
            return subject.join(values[0])
        if name in ("substitute", "safe_substitute"):
            return _rewritten(subject, getattr(string.Template(subject.text), name), _plain(values), named)
        if name in ("format", "replace"):
            return _rewritten(subject, getattr(subject.text, name), _plain(values), named)
        raise NotConstantError

    def _formatted(self, line: int, parts: list[ast.expr], bound: Mapping[str, ast.expr]) -> Text:
        pieces = []
        for part in parts:
            if isinstance(part, ast.Constant):
                pieces.append(Text.starting_at(line, str(part.value)))
                line = pieces[-1].lines[-1]
                continue
            if not isinstance(part, ast.FormattedValue) or part.format_spec or part.conversion != -1:
                raise NotConstantError
            value = self.value(part.value, bound)
            if not isinstance(value, Text | int | float):
                raise NotConstantError
            spelled = str(_plain(value))
            pieces.append(value if isinstance(value, Text) and "\n" in spelled else Text(spelled, (line,)))
        return _NOTHING.join(pieces)

    def _literal(self, node: ast.Constant) -> Text:
        """Goes by the source's own lines, since escapes add line ends and take them away."""
        pieces = []
        segment = ast.get_source_segment(self.source, node) or ""
        for token in tokenize.generate_tokens(io.StringIO(f"({segment})").readline):
            if token.type == tokenize.STRING and (
                spelled := re.fullmatch(r"(\w*)('''|\"\"\"|'|\")(.*)\2", token.string, re.S)
            ):
                prefix, quote, body = spelled.groups()
                for number, physical in enumerate(re.findall(r".*\n|.+", body), node.lineno + token.start[0] - 1):
                    text = ast.literal_eval(f"{prefix}{quote}{physical} {quote}")[:-1]
                    pieces.append(Text.starting_at(number, text, step=0))
        found = _NOTHING.join(pieces)
        return found if found.text == node.value else Text.starting_at(node.lineno, str(node.value))


def _operate(left: Any, op: ast.operator, right: Any) -> Any:
    if isinstance(left, Text) and isinstance(op, ast.Mod):
        return _rewritten(left, left.text.__mod__, (_plain(right),), {})
    if isinstance(left, Text) and isinstance(right, Text) and isinstance(op, ast.Add):
        return _NOTHING.join([left, right])
    if isinstance(left, list) and isinstance(op, ast.Add) and len(left) < 1000:
        return left + right
    if isinstance(left, int) and isinstance(right, int) and max(abs(left), abs(right)) < 1 << 64:
        return _ARITHMETIC[type(op)](left, right)
    raise NotConstantError


def _rewritten(subject: Text, rewrite: Any, values: tuple[Any, ...], named: dict[str, Any]) -> Text:
    """Lines can be traced only through a change that adds none."""
    if _WIDE_FIELD.search(subject.text) or len(subject.text) * len(repr((values, named))) > 64 * MAX_LENGTH:
        raise NotConstantError
    text = rewrite(*values, **named)
    if len(text) > MAX_LENGTH or text.count("\n") != subject.text.count("\n"):
        raise NotConstantError
    return Text(text, subject.lines)
