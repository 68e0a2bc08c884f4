"""Whether two expressions in a Python file may be views of one array.

    a, b = x, x[1:];  ext.shift(a, b)       # both lead to `x`

A value is traced back through every assignment, argument and `return` of the file, in any order. So the answer is
"no" only if nothing in sight derives the two from one array, and a "yes" can confirm no race.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import combinations

from raceproof.project.python_sizes import called_name
from raceproof.project.python_values import LiteralEvaluator

# What these give may be, or lie in, what they are called on or given.
_PASSES_ON = re.compile(
    r"m?T|data|data_ptr|ptr|gpudata|real|imag|base|flat|contiguous|to|cuda|float|half|bfloat16|type_as|detach|view\w*"
    r"|reshape\w*|flatten|ravel|(un)?squeeze|narrow|select|transpose|permute|t|expand\w*|as_\w+|as\w*array|chunk|\w*split"
    r"|unbind|swapaxes|moveaxis|flip\w*|diagonal|broadcast\w+|atleast_\w+|(from|to)_?[dD]lpack|\w+[^_]_|Out|InOut"
    r"|list|tuple|dict|zip|enumerate|reversed|sorted|iter|next|get|pop|items|values|getattr|u?int(64|p)?|max|min"
    r"|nullcontext|require|ndarray|MemoryPointer|UnownedMemory"
)
# These give their third argument, or their second.
_BINARY = re.compile(r"add|subtract|multiply|divide|power|m(ax|in)imum|matmul|dot")
_UNARY = re.compile(r"a?(sin|cos|tan)h?|exp|log|sqrt|square|abs|negative")
_ALLOCATES = re.compile(
    r"(empty|zeros|ones|full)(_like)?|arange|linspace|eye|rand\w*|uniform|normal|standard_normal|permutation|array|copy"
    r"|clone|astype|to_gpu\w*|mem_alloc\w*|alloc|In|concatenate|[hv]?stack|tile|repeat|pad|where|(arg)?sort|(cum)?sum"
    rf"|mean|clip|load\w*|len|u?int\w*|float\d*|{_BINARY.pattern}|{_UNARY.pattern}"
)
_COPIES_ELEMENTS = re.compile(r"set(_async)?|get|fill|reshape|view|copy\w+|memcpy\w+")
_MAY_NOT_COPY = {"out", "copy", "memptr", "gpudata", "base"}  # as keywords
_MEASURES = {"shape", "size", "numel", "stride", "strides", "dim", "ndim", "len", "range", "int32", "float32"}
_LIBRARIES = {"torch", "torch.nn.functional", "numpy", "cupy", "math"}


class PythonAliases:
    def __init__(self, evaluator: LiteralEvaluator, doubts_calls: bool = False) -> None:
        """With `doubts_calls`, a call that is not known to allocate may give its owner's array or an argument."""
        self._evaluator, self._doubts_calls = evaluator, doubts_calls
        self._sources: dict[Hashable, list[ast.expr]] = defaultdict(list)  # by variable, or by an attribute's name
        self._swaps: list[set[Hashable]] = []
        self._functions: dict[str, list[ast.FunctionDef | ast.Lambda]] = defaultdict(list)
        self._fields: dict[str, list[str]] = {}  # of each class, as a dataclass takes them
        nodes = list(ast.walk(evaluator.tree))
        for node in nodes:
            self._declare(node)
        for node in nodes:
            self._declare_other_name(node)
        for node in nodes:
            self._note(node)
        for call in evaluator.calls if doubts_calls else ():
            self._note_kept(call)

    def _declare(self, node: ast.AST) -> None:
        match node:
            case ast.FunctionDef("__init__"):
                self._functions[getattr(self._evaluator.scope(node), "name", "")].append(node)
            case ast.FunctionDef("forward"):  # that of an autograd function is called as `apply`
                self._functions["forward"].append(node)
                self._functions["apply"].append(node)
            case ast.FunctionDef(name):
                self._functions[name].append(node)
                self._sources[name] += _returned(node) if _has_decorator(node, "property") else ()
            case ast.Assign([ast.Name(name)], ast.Lambda() as function):
                self._functions[name].append(function)
            case ast.ClassDef(name):
                self._fields[name] = [ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)]

    def _declare_other_name(self, node: ast.AST) -> None:
        """`step = run`, or `layer = Layer()` for a class whose objects are called."""
        match node:
            case ast.Assign([ast.Name(name) | ast.Attribute(_, name)], ast.Name(known)) if known in self._functions:
                self._functions[name] = [*self._functions[name], *self._functions[known]]
            case ast.Assign([ast.Name(name) | ast.Attribute(_, name)], ast.Call(ast.Name(kind))):
                for method in (*self._functions["__call__"], *self._functions["forward"]):
                    if getattr(self._evaluator.scope(method), "name", "") == kind:
                        self._functions[name].append(method)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Assign([ast.Tuple(left)], ast.Tuple(right)) if self._is_swap(left, right):
                self._swaps.append(set(map(self._variable, left)))
            case ast.Assign([first, *others], value):
                self._assign(first, value)
                for each in others:
                    self._assign(each, first)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value:
                self._assign(target, value)
            case ast.For(target, value) | ast.comprehension(target, value):
                self._assign_items(target, value)
            case ast.Call(ast.Attribute(owner, "append" | "extend" | "insert" | "setdefault" | "update"), arguments):
                self._sources[self._variable(owner)] += arguments
            case ast.Match(subject):
                for pattern in (each for each in ast.walk(node) if isinstance(each, ast.pattern)):
                    for name in filter(None, (getattr(pattern, "name", None), getattr(pattern, "rest", None))):
                        self._sources[self._evaluator.scope(node), name].append(subject)
            case ast.withitem(value, target) | ast.AugAssign(
                target, _, ast.List() | ast.Tuple() | ast.Dict() as value
            ) if target:
                self._assign(target, value)
            case ast.Call(_, [ast.Name(name), _, *_]) if called_name(node) == "partial":
                # Its later calls are not traced, so any parameter may get what this one is given.
                for function in self._functions.get(name, ()):
                    self._pass(ast.Call(node.func, [ast.Starred(ast.List(node.args[1:]))], node.keywords), function)
            case ast.Call(ast.Name("setattr"), [_, ast.Constant(name), value]):
                self._sources[name].append(value)
            case ast.Call(_, arguments, keywords):
                for function in self._called(node):
                    self._pass(node, function)
                self._pass_after_function([*arguments, *(each.value for each in keywords)])
                is_record = called_name(node)[:1].isupper() and not self._called(node)
                fields = zip(self._fields.get(called_name(node), ()), arguments, strict=False)
                for field, value in (*fields, *((each.arg, each.value) for each in keywords)) if is_record else ():
                    self._sources[field].append(value)

    def _note_kept(self, call: ast.Call) -> None:
        """An unknown method may keep its arguments in its object."""
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        is_known = (
            self._called(call)
            or _ALLOCATES.fullmatch(called_name(call))
            or _COPIES_ELEMENTS.fullmatch(called_name(call))
        )
        if owner and not is_known and self._evaluator.module_of(owner) not in _LIBRARIES:
            self._sources[self._variable(owner)] += [*call.args, *(each.value for each in call.keywords)]

    def _is_swap(self, left: list[ast.expr], right: list[ast.expr]) -> bool:
        are_variables = all(isinstance(each, ast.Name | ast.Attribute) for each in left)
        return are_variables and sorted(map(ast.unparse, left)) == sorted(map(ast.unparse, right))

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case (ast.Tuple(left) | ast.List(left), ast.Tuple(right) | ast.List(right)) if len(left) == len(right):
                for pair in zip(left, right, strict=True):
                    self._assign(*pair)
            case ast.Tuple(parts) | ast.List(parts), ast.Call() if called_name(value) in self._functions:
                for result in self._results(value):
                    self._assign(target, result) if isinstance(result, ast.Tuple) else self._unpack(parts, value)
            case ast.Tuple(parts) | ast.List(parts), _:
                self._unpack(parts, value)
            case ast.Starred(inner) | ast.Subscript(inner), _:
                # `x[i] = y` copies elements into an array, and keeps `y` in a list.
                is_copy = isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice | ast.Tuple)
                self._assign(inner, value) if not is_copy or isinstance(value, ast.List | ast.Tuple) else None
            case _:
                self._sources[self._variable(target)].append(value)

    def _unpack(self, parts: list[ast.expr], value: ast.expr) -> None:
        for part in parts:
            self._assign(part, value)

    def _assign_items(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(value, ast.Call) and called_name(value) == "zip":
            value = ast.List([ast.Tuple(value.args)])
        for item in value.elts if isinstance(value, ast.List | ast.Tuple) else [value]:
            self._assign(target, item)

    def _pass(self, call: ast.Call, function: ast.FunctionDef | ast.Lambda) -> None:
        listed = function.args
        is_method = isinstance(self._evaluator.scope(function), ast.ClassDef) and not _has_decorator(function, "static")
        takes_context = [each.arg for each in listed.args[:1]] == ["ctx"]
        names = [each.arg for each in (*listed.posonlyargs, *listed.args)][is_method or takes_context :]
        rest = [each.arg for each in (listed.vararg, listed.kwarg) if each]
        for at, value in enumerate(call.args):
            for name in names[at:] + rest if isinstance(value, ast.Starred) else names[at : at + 1] or rest:
                self._sources[function, name].append(value)
        for keyword in call.keywords:
            for name in [keyword.arg, *rest] if keyword.arg else names + rest:
                self._sources[function, name].append(keyword.value)
        for parameter, default in zip(reversed(listed.args), reversed(listed.defaults), strict=False):
            self._sources[function, parameter.arg].append(default)

    def _pass_after_function(self, values: list[ast.expr]) -> None:
        """`benchmark(f, x, y)` and `Thread(target=f, args=(x, y))` are taken to call `f(x, y)`."""
        for at, value in enumerate(values):
            rest = values[at + 1 :]
            arguments = rest[0].elts if rest and isinstance(rest[0], ast.Tuple) else rest
            for function in self._functions.get(value.id, ()) if isinstance(value, ast.Name) else ():
                self._pass(ast.Call(value, arguments, []), function)

    def _called(self, call: ast.expr) -> list[ast.FunctionDef | ast.Lambda]:
        return self._functions.get(called_name(call), []) if isinstance(call, ast.Call) else []

    def _results(self, call: ast.expr) -> list[ast.expr]:
        return [each for function in self._called(call) for each in _returned(function)]

    def _variable(self, node: ast.expr) -> Hashable:
        if isinstance(node, ast.Name):
            return self._evaluator.tree if self._evaluator.is_global(node) else self._evaluator.home(node), node.id
        return node.attr if isinstance(node, ast.Attribute) else node

    def may_share(self, first: ast.expr, second: ast.expr) -> bool:
        match first, second:
            case ast.Attribute(one, name), ast.Attribute(other, same) if name == same:
                return self.may_share(one, other)
        # A swap keeps two arrays apart.
        swaps = [each for each in self._swaps if not {self._variable(first), self._variable(second)} <= each]
        return not self._owners(first, swaps).isdisjoint(self._owners(second, swaps))

    def _owners(self, value: ast.expr, swaps: list[set[Hashable]]) -> set[Hashable]:
        """The variables and calls that a value may come from. Each call has its own copy of a function's."""
        found: set[Hashable] = set()
        pending: list[tuple[ast.expr, ast.expr | None]] = [(value, None)]  # each with the call that returns it
        seen = set(pending)
        for node, call in pending:
            inner = list(self._parts(node))
            is_variable = isinstance(node, ast.Name | ast.Attribute)
            if is_variable and not inner and not _is_number(node):
                variable = self._variable(node)
                group = {variable}.union(*(each for each in swaps if variable in each))
                inner = [each for member in group for each in self._sources.get(member, ())]
                is_local = isinstance(node, ast.Name) and variable != (self._evaluator.tree, node.id)
                if not (inner and all(map(_is_number, inner))):
                    found.update((member, call if is_local else None) for member in group)
            context = None if any(_has_decorator(each, "cache") for each in self._called(node)) else call or node
            fresh = [(each, call) for each in inner] + [(each, context) for each in self._results(node)]
            found.update([(node, call)] * (not (is_variable or _is_number(node))))
            pending += (each for each in fresh if each not in seen)
            seen.update(fresh)
        return found

    def _parts(self, node: ast.expr) -> Iterator[ast.expr]:
        """Those whose array an expression may give."""
        match node:
            case ast.Subscript(inner) | ast.Starred(inner) | ast.NamedExpr(_, inner) | ast.ListComp(inner):
                yield inner
            case ast.DictComp(_, inner) | ast.GeneratorExp(inner):
                yield inner
            case ast.Attribute(inner, name) if _PASSES_ON.fullmatch(name):
                yield inner
            case ast.IfExp(_, first, second):
                yield from (first, second)
            case ast.Tuple(items) | ast.List(items) | ast.BoolOp(_, items) | ast.Dict(_, items):
                yield from items
            case ast.BinOp(left, _, right):
                # Arithmetic makes a new array, and moves an address.
                yield from (
                    each for each in (left, right) if re.search(r"ptr|gpudata|\.data\b|^[\[({]", ast.unparse(each))
                )
            case ast.Call(function, arguments, keywords):
                is_method = isinstance(function, ast.Attribute) and not self._evaluator.module_of(function)
                if (
                    _PASSES_ON.fullmatch(called_name(node))
                    or any(each.arg == "copy" for each in keywords)
                    or (called_name(node) in ("astype", "array") and arguments[2:])
                ):
                    yield from [function.value] if is_method and isinstance(function, ast.Attribute) else arguments
                name = called_name(node)
                if self._doubts_calls and not (self._called(node) or _ALLOCATES.fullmatch(name)):
                    is_stateless = self._evaluator.module_of(function) in _LIBRARIES
                    yield from (*arguments, *(each.value for each in keywords))
                    yield from () if is_stateless else [getattr(function, "value", function)]
                yield from arguments[2:] if _BINARY.fullmatch(name) else arguments[1:] if _UNARY.fullmatch(name) else ()
                yield from (each.value for each in keywords if each.arg in _MAY_NOT_COPY or name == "dict")

    def given_one_array(self, name: str) -> bool:
        """Whether a call of a function or method with this name may be."""
        calls = (each for each in self._evaluator.calls if called_name(each) == name)
        return any(
            self.may_share(*pair)
            for call in calls
            if self._evaluator.module_of(getattr(call.func, "value", call.func)) not in _LIBRARIES
            or ".ops." in ast.unparse(call.func)
            for pair in combinations([*call.args, *(each.value for each in call.keywords)], 2)
        )


def _returned(function: ast.FunctionDef | ast.Lambda) -> list[ast.expr]:
    if isinstance(function, ast.Lambda):
        return [function.body]
    return [each.value for each in ast.walk(function) if isinstance(each, ast.Return | ast.Yield) and each.value]


def _has_decorator(function: ast.AST, word: str) -> bool:
    return any(word in ast.unparse(each) for each in getattr(function, "decorator_list", ()))


def _is_number(value: ast.expr) -> bool:
    if isinstance(value, ast.BinOp):
        return _is_number(value.left) and _is_number(value.right)
    if isinstance(value, ast.UnaryOp):
        return _is_number(value.operand)
    inner = value.value if isinstance(value, ast.Subscript) else value
    inner = inner.func if isinstance(inner, ast.Call) else inner
    name = getattr(inner, "attr", "" if inner is value else getattr(inner, "id", ""))
    return isinstance(value, ast.Constant) or name in _MEASURES
