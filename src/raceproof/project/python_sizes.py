"""Follows the integers and arrays that Python code gives to a launch, without running it.

    n = x.size                          # an unknown that is at least 0
    y = cp.empty(n, dtype=cp.float32)   # 4 * n bytes of its own
    blocks = (n + 255) // 256           # an expression over that unknown

Whatever is not understood becomes a new unknown, so the result covers every value that the program can have.
"""

import ast
from collections.abc import Iterable, Mapping
from functools import reduce

from raceproof.core.expression import Expression, Name, Number, Operation
from raceproof.project.python_sites import PythonArray
from raceproof.project.python_values import LiteralEvaluator

_MAX_STEPS = 2000
_LARGEST = (1 << 63) - 1
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*"}
_LITERALS = (ast.List, ast.Tuple, ast.Dict)
_CONVERSIONS = ("int", "int32", "int64", "uint32", "uint64", "intc", "intp")
_ITEM_SIZES = {
    **{f"{kind}{bits}": bits // 8 for kind in ("int", "uint", "float", "complex") for bits in (8, 16, 32, 64, 128)},
    **{"float": 8, "int": 8, "bool": 1, "bool_": 1, "half": 2, "single": 4, "double": 8},
}
# Each function that takes a shape first, and where it takes the type.
_FACTORIES = {"zeros": 1, "empty": 1, "ones": 1, "full": 2}
_SAME_ADDRESS = ("reshape", "ravel", "view", "squeeze", "data_ptr", "data", "ptr", "gpudata")


def called_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


class PythonSizes:
    """For one launch. `bound` holds the arguments of the function around it."""

    def __init__(self, evaluator: LiteralEvaluator, bound: Mapping[str, ast.expr], function: ast.AST) -> None:
        self.unknowns: dict[str, tuple[int, int]] = {}  # with their least and greatest values
        self._evaluator, self._bound, self._function = evaluator, bound, function
        self._names: dict[str, Name] = {}
        self._computed: set[str] = set()
        self._spelled: dict[str, set[str]] = {}  # the variables behind each unknown
        self._steps = 0

    def resolved(self, node: ast.AST) -> ast.AST:
        """What a name stands for, as far as that is sure."""
        while isinstance(node, ast.Name) and (binding := self._evaluator.binding(node)) and self._has_time():
            if not isinstance(binding, ast.arg):
                node = binding
            elif self._evaluator.scope(binding) is self._function and node.id in self._bound:
                node = self._bound[node.id]
            else:
                break
        return node

    def _has_time(self) -> bool:
        self._steps += 1
        return self._steps < _MAX_STEPS

    def _key(self, node: ast.AST) -> str:
        """Two expressions with one key have one value."""
        node = self.resolved(node)
        if isinstance(node, ast.Name):
            home = self._evaluator.home(node)
            return f"{node.id} {getattr(home, 'lineno', 0)} {0 if self._evaluator.is_bound_once(node) else node.lineno}"
        if isinstance(node, ast.Attribute):
            return f"{self._key(node.value)}.{node.attr} {node.lineno * self._evaluator.is_assigned(node)}"
        return f"{type(node).__name__} {[getattr(node, at, 0) for at in ('lineno', 'col_offset', 'end_col_offset')]}"

    def _unknown(self, key: str, spelled: ast.AST, least: int = -_LARGEST) -> Name:
        if key not in self._names:
            words = "".join(each if each.isalnum() and each.isascii() else " " for each in ast.unparse(spelled)).split()
            name = stem = "host." + ("_".join(words)[:30] or "value")
            while name in self.unknowns:
                name = f"{stem}_{len(self.unknowns) + len(name)}"
            self._spelled[name] = self._variables(spelled)
            self._names[key], self.unknowns[name] = Name(name), (least, _LARGEST)
        return self._names[key]

    def integers(self, node: ast.AST) -> list[Expression] | None:
        """The members of a tuple of sizes. A quotient among them is positive, or nothing would be launched."""
        found = self.resolved(node)
        if isinstance(found, ast.Tuple) and not any(isinstance(each, ast.Starred) for each in found.elts):
            return [self.integer(each, is_size=True) for each in found.elts]
        return None

    def integer(self, written: ast.AST, is_size: bool = False) -> Expression:
        node = self.resolved(written)
        match node if self._has_time() else None:
            case ast.Constant(int(value)):
                return Number(int(value))
            case ast.UnaryOp(ast.USub(), ast.BinOp(ast.UnaryOp(ast.USub(), top), ast.FloorDiv(), bottom)) if is_size:
                return self._rounded_up(top, bottom) or self._unknown(self._key(node), written)
            case ast.UnaryOp(ast.USub(), operand):
                return operation("-", Number(0), self.integer(operand))
            case ast.BinOp(left, op, right) if found := self._arithmetic(left, op, right, is_size):
                return found
            case ast.Call(_, arguments, []) if found := self._call(called_name(node), arguments, is_size):  # type: ignore[arg-type]
                return found
            case ast.Attribute(owner, "size"):
                shape = self.array(owner).shape
                return product(shape) if shape else self._unknown(f"{self._key(owner)} size", written, 0)
            case ast.Subscript(ast.Attribute(owner, "shape"), ast.Constant(int(axis))):
                return self._extent(owner, axis, written)
        unknown = self._unknown(self._key(node), written)
        is_rebound = isinstance(node, ast.Name) and not (
            isinstance(self._evaluator.binding(node), ast.arg) or self._evaluator.is_from_outside(node)
        )
        is_own = isinstance(node, ast.Call) and called_name(node) in self._evaluator.functions
        is_listed = isinstance(node, ast.Subscript) and isinstance(self.resolved(node.value), _LITERALS)
        if (
            is_rebound
            or is_own
            or is_listed
            or not isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        ):
            self._computed.add(unknown.name)
        return unknown

    def limited(self, tests: Iterable[ast.expr]) -> frozenset[str]:
        """The unknowns that cannot have every value, as they were computed or some test may speak of them."""
        tested = {name for each in tests for name in self._variables(each)}
        return frozenset(self._computed.union(name for name, own in self._spelled.items() if own & tested))

    def _variables(self, node: ast.AST) -> set[str]:
        """Those that an expression is computed from."""
        found, pending = set[str](), [node]
        for name in (each for part in pending for each in ast.walk(part) if isinstance(each, ast.Name)):
            if name.id not in found and not self._evaluator.module_of(name):
                found.add(name.id)
                pending += self._evaluator.assignments(name)
        return found

    def _arithmetic(self, left: ast.expr, op: ast.operator, right: ast.expr, is_size: bool) -> Expression | None:
        if not isinstance(op, ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.LShift | ast.Pow):
            return None
        if any(map(self._may_be_a_fraction, (left, right))):
            return None
        first, second = self.integer(left), self.integer(right)
        if type(op) in _OPERATORS:
            return operation(_OPERATORS[type(op)], first, second)
        if isinstance(op, ast.FloorDiv) and is_size:
            return operation("/", first, second)  # C and Python round a positive quotient alike
        if not isinstance(second, Number) or second.value <= 0:
            return None
        if isinstance(op, ast.FloorDiv):
            lowered = operation("/", operation("-", first, Number(second.value - 1)), second)
            if isinstance(first, Number):
                return Number(first.value // second.value)
            return Operation("?:", (Operation("<", (first, Number(0))), lowered, operation("/", first, second)))
        if second.value > 62 or not isinstance(first, Number) or abs(first.value) > _LARGEST:
            return None
        return Number(first.value**second.value if isinstance(op, ast.Pow) else first.value << second.value)

    def _may_be_a_fraction(self, node: ast.AST) -> bool:
        match self.resolved(node):
            case ast.Constant(value):
                return not isinstance(value, int)
            case ast.BinOp(left, op, right):
                return isinstance(op, ast.Div) or any(map(self._may_be_a_fraction, (left, right)))
        return not self._has_time()

    def _call(self, name: str, arguments: list[ast.expr], is_size: bool) -> Expression | None:
        if name in self._evaluator.functions and name != "cdiv":
            return None
        match name, arguments, self.resolved(arguments[0]) if arguments else None:
            case "ceil", [_], ast.BinOp(top, ast.Div(), bottom) if is_size:
                return self._rounded_up(top, bottom)
            case "cdiv", [top, bottom], _ if is_size:
                return self._rounded_up(top, bottom)
            case "len", [owner], _:
                return self._extent(owner, 0, owner)
            case (("min" | "max"), [first, second], _) if not any(map(self._may_be_a_fraction, arguments)):
                return operation(name, self.integer(first, is_size), self.integer(second, is_size))
            case _, [inner], _ if name in _CONVERSIONS and not self._may_be_a_fraction(inner):
                return self.integer(inner, is_size)
        return None

    def _rounded_up(self, top: ast.expr, bottom: ast.expr) -> Expression | None:
        divisor = self.integer(bottom)
        if not isinstance(divisor, Number) or divisor.value <= 0 or self._may_be_a_fraction(top):
            return None
        return operation("/", operation("+", self.integer(top), Number(divisor.value - 1)), divisor)

    def _extent(self, owner: ast.expr, axis: int, written: ast.AST) -> Expression:
        shape = None if self._evaluator.is_assigned(ast.Attribute(owner, "shape")) else self.array(owner).shape
        return shape[axis] if shape and axis < len(shape) else self._unknown(f"{self._key(owner)} {axis}", written, 0)

    def array(self, written: ast.AST) -> PythonArray:
        """What is sure of it. `python_aliases` says which others it may overlap."""
        node = self.resolved(written)
        own = PythonArray(self._key(node))
        match node if self._has_time() else None:
            case ast.Attribute(owner, name) | ast.Call(ast.Attribute(owner, name)) if name in _SAME_ADDRESS:
                return (
                    own if self._evaluator.module_of(owner) else self.array(owner)._replace(shape=None, item_size=None)
                )
            case ast.Subscript(owner, index):
                return self._part(self.array(owner), index)
            case ast.Call() as call:
                shape, item_size = self._made(call)
                size = operation("*", product(shape), Number(item_size)) if shape and item_size else None
                return own._replace(shape=shape, item_size=item_size, size=size, line=call.lineno)
        return own

    def _part(self, whole: PythonArray, index: ast.expr) -> PythonArray:
        if not isinstance(index, ast.Slice) or index.step:
            return PythonArray(whole.owner, None)
        start = self.integer(index.lower) if index.lower else Number(0)
        if start == Number(0):
            return whole._replace(shape=None)
        row = product(whole.shape[1:]) if whole.shape else None
        match start, row, whole.item_size, whole.offset:
            case Number(rows), Number(items), int(item_size), int(offset) if rows > 0:
                return whole._replace(offset=offset + rows * items * item_size, shape=None)
        return PythonArray(whole.owner, None)

    def _made(self, call: ast.Call) -> tuple[tuple[Expression, ...] | None, int | None]:
        """The shape and the item size of the array that one of CuPy's functions makes."""
        name, arguments = called_name(call), call.args
        keywords = {each.arg: each.value for each in call.keywords}
        if name == "astype" and isinstance(call.func, ast.Attribute) and len(arguments) == 1 and not keywords:
            return self.array(call.func.value).shape, self._item_size(arguments[0])
        if not (arguments and keywords.keys() <= {"dtype"} and self._evaluator.module_of(call.func) == "cupy"):
            return None, None
        place = _FACTORIES.get(name.removesuffix("_like"), len(arguments))
        kind = keywords.get("dtype") or (arguments[place] if place < len(arguments) else None)
        item_size = self._item_size(kind) if kind else None if name.startswith("full") else 8
        if name.endswith("_like") and name.removesuffix("_like") in _FACTORIES:
            like = self.array(arguments[0])
            return like.shape, item_size if kind else like.item_size
        if name in ("rand", "randn"):
            sizes = self.integers(ast.Tuple(arguments))
        elif name in _FACTORIES or (name in ("arange", "random") and len(arguments) == 1):
            is_number = not isinstance(self.resolved(arguments[0]), ast.Name | ast.Attribute | ast.Call | ast.Subscript)
            is_number |= name == "arange" or self._key(arguments[0]) in self._names
            is_number |= getattr(self.resolved(arguments[0]), "attr", "") == "size"
            sizes = self.integers(arguments[0]) or ([self.integer(arguments[0])] if is_number else None)
        else:
            return None, None
        return tuple(sizes) if sizes else None, item_size

    def _item_size(self, kind: ast.AST) -> int | None:
        node = self.resolved(kind)
        return _ITEM_SIZES.get(
            str(getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "value", ""))
        )


def product(factors: tuple[Expression, ...]) -> Expression:
    return reduce(lambda left, right: operation("*", left, right), factors) if factors else Number(1)


def operation(op: str, left: Expression, right: Expression) -> Expression:
    """With constants folded."""
    if isinstance(left, Number) and isinstance(right, Number) and (op != "/" or right.value):
        a, b = left.value, right.value
        return Number({"+": a + b, "-": a - b, "*": a * b, "/": a // (b or 1), "min": min(a, b), "max": max(a, b)}[op])
    if op == "*" and Number(1) in (left, right):
        return left if right == Number(1) else right
    match op, left, right:
        case "-", Operation("+", (inner, Number(added))), Number(taken):  # `n + 256 - 1`
            return operation("+", inner, Number(added - taken))
    return Operation(op, (left, right))
