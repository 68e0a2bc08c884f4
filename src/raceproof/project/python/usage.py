"""Tells from a kernel's own text what its parameters are, for those that the wrapper leaves open.

    slot = tl.load(slots + i)        # `slots` is a pointer, and holds integers, since `slot` is part of an address
    if HAS_BIAS: ...                 # a flag
    tl.arange(0, BLOCK)              # the size of a tile

This only chooses defaults, which the result lists, so a wrong answer cannot make a verdict wrong.
"""

import ast
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

# The roles in which a value can be used.
POINTER, STEERS, TILE, FLAG, TYPE, INDICES, DESCRIPTOR = "pointer", "steers", "tile", "flag", "type", "indices", "map"
UNROLLED = "unrolled"  # it counts the rounds of a `tl.static_range`
OPTIONAL = "optional"  # it is compared with `None`
TESTED = "tested"  # what is loaded through it decides a branch or a mask
Origin = tuple[str, bool]  # a parameter, and whether the value was loaded through it

_POINTER_KEYWORDS = ("pointer", "base")
_SHAPED = ("arange", "zeros", "full", "reshape", "broadcast_to", "static_range")
_INTEGER_ATOMICS = ("atomic_cas", "atomic_xchg", "atomic_and", "atomic_or", "atomic_xor")


@dataclass
class ParameterUsage:
    roles: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    compared_with: dict[str, list[ast.expr]] = field(default_factory=lambda: defaultdict(list))
    ranks: dict[str, int] = field(default_factory=dict)  # of Numba's arrays and Triton's descriptors
    returned: set[Origin] = field(default_factory=set)
    has_matrices: bool = False  # some tile has two dimensions


class UsageReader:
    """`helper` gives the definition and the usage of the device function that a name stands for."""

    def __init__(
        self, function: ast.FunctionDef, helper: Callable[[ast.expr], tuple[ast.FunctionDef, ParameterUsage] | None]
    ) -> None:
        self.usage, self._helper = ParameterUsage(), helper
        names = [each.arg for each in (*function.args.args, *function.args.kwonlyargs)]
        self._parameters = set(names)
        self._origins: dict[str, set[Origin]] = defaultdict(set, {name: {(name, False)} for name in names})
        self._bases: dict[str, set[str]] = defaultdict(set, {name: {name} for name in names})
        nodes = [each for statement in function.body for each in ast.walk(statement)]
        for _ in range(3):  # so that values come round loops
            for node in nodes:
                self._follow(node)
        for node in nodes:
            self._note(node)

    def _follow(self, node: ast.AST) -> None:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
                for target, value in zip(targets, values, strict=True):
                    self._follow(ast.Assign([target], value))
            case (
                ast.Assign([target, *_], value)
                | ast.AugAssign(target, _, value)
                | ast.AnnAssign(target, _, ast.expr() as value)
                | ast.For(target, value)
            ) if not isinstance(target, ast.Subscript):
                for name in (each.id for each in ast.walk(target) if isinstance(each, ast.Name)):
                    self._origins[name] |= self._origins_of(value)
                    self._bases[name] |= set() if isinstance(node, ast.AugAssign) else self._bases_of(value)

    def _origins_of(self, node: ast.AST) -> set[Origin]:
        match node:
            case ast.Name(name):
                return self._origins[name]
            case ast.Attribute(_, "dtype" | "shape" | "size") | ast.Compare():
                return set()
            case ast.Subscript(ast.Name(name)) if name in self._parameters:
                return {(name, True)}
            case ast.Call(ast.Attribute(_, "load" | "atomic_add"), [address, *_]):
                return {(name, True) for name in self._bases_of(address)}
            case ast.Call(callee, arguments) if found := self._helper(callee):
                given = self._given(node, found[0])
                return {
                    each
                    for name, is_loaded in found[1].returned
                    if name in given
                    for each in (
                        [(b, True) for b in self._bases_of(given[name])] if is_loaded else self._origins_of(given[name])
                    )
                }
            case ast.Call(ast.Attribute(_, "where"), [_, *arguments]):
                return set().union(*map(self._origins_of, arguments))
        return set().union(*map(self._origins_of, ast.iter_child_nodes(node)))

    def _bases_of(self, node: ast.AST) -> set[str]:
        """The parameters that an address may start from."""
        match node:
            case ast.Name(name):
                return self._bases[name]
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                return self._bases_of(left) or self._bases_of(right)
            case ast.Subscript(inner) | ast.Call(ast.Attribute(inner, "to" | "advance"), _) if self._bases_of(inner):
                return self._bases_of(inner)
            case ast.IfExp(_, one, other) | ast.Call(ast.Attribute(_, "where"), [_, one, other]):
                return self._bases_of(one) | self._bases_of(other)
            case ast.Call(
                ast.Attribute(_, "multiple_of" | "max_contiguous" | "advance" | "make_block_ptr"), [inner, *_]
            ):
                return self._bases_of(inner)
        return set()

    @staticmethod
    def _given(call: ast.Call, callee: ast.FunctionDef) -> dict[str, ast.expr]:
        named = {each.arg: each.value for each in call.keywords if each.arg}
        return dict(zip((each.arg for each in callee.args.args), call.args, strict=False)) | named

    def _mark(self, role: str, *nodes: ast.AST) -> None:
        for node in nodes:
            if role in (POINTER, DESCRIPTOR, INDICES):
                for name in self._bases_of(node):
                    self.usage.roles[name].add(role)
            elif role == TESTED:
                for name in (name for name, is_loaded in self._origins_of(node) if is_loaded):
                    self.usage.roles[name].add(role)
            elif role in (FLAG, TYPE, OPTIONAL):
                self.usage.roles[node.id if isinstance(node, ast.Name) else ""].add(role)
            else:
                for name, is_loaded in self._origins_of(node):
                    self.usage.roles[name].add(INDICES if is_loaded else role)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Return(ast.expr() as value):
                self.usage.returned |= self._origins_of(value)
            case ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test):
                self._mark(FLAG, test)
                self._mark(TESTED, test)
            case ast.keyword("mask", test):
                self._mark(TESTED, test)
            case ast.BoolOp(_, parts):
                self._mark(FLAG, *parts)
            case ast.Compare(left, [op], [right]):
                if isinstance(left, ast.Name) and isinstance(op, ast.Eq | ast.NotEq | ast.In):
                    self.usage.compared_with[left.id] += getattr(right, "elts", [right])
                if isinstance(left, ast.Name) and isinstance(op, ast.Is | ast.IsNot):
                    self.usage.roles[left.id].add(OPTIONAL)
                for name, is_loaded in self._origins_of(left) | self._origins_of(right):
                    is_bound = not isinstance(op, ast.Eq | ast.NotEq)
                    self.usage.roles[name] |= {TESTED} if is_loaded else {STEERS} if is_bound else set()
            case ast.Attribute(ast.Name(name), "shape" | "size" | "ndim" | "strides") if name in self._parameters:
                self.usage.ranks.setdefault(name, 1)
            case ast.Assign([ast.Tuple(targets)], ast.Attribute(ast.Name(name), "shape")):
                self._has_rank(name, len(targets))
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), ast.Constant(int(axis))):
                self._has_rank(name, axis + 1)
            case ast.Subscript():
                self._note_index(node)
            case ast.Call():
                self._note_call(node)

    def _has_rank(self, name: str, rank: int) -> None:
        self.usage.ranks[name] = max(self.usage.ranks.get(name, 1), rank)

    def _note_index(self, node: ast.Subscript) -> None:
        owner, keys = node.value, getattr(node.slice, "elts", [node.slice])
        if any(isinstance(each, ast.Constant) and each.value is None for each in keys):
            self.usage.has_matrices = True
            return
        self._mark(STEERS, node.slice)
        while isinstance(owner, ast.Subscript):
            owner, keys = owner.value, [*keys, owner]
        if isinstance(owner, ast.Name) and owner.id in self._parameters:
            self._has_rank(owner.id, len(keys))

    def _note_call(self, call: ast.Call) -> None:
        name = getattr(call.func, "attr", getattr(call.func, "id", ""))
        named = {each.arg: each.value for each in call.keywords}
        first = [*call.args[:1], *(named[each] for each in _POINTER_KEYWORDS if each in named)]
        self._mark(TYPE, *(call.args[:1] if name == "to" else ()), *([named["dtype"]] if "dtype" in named else ()))
        if found := self._helper(call.func):
            self.usage.has_matrices |= found[1].has_matrices
            for parameter, value in self._given(call, found[0]).items():
                for role in found[1].roles[parameter]:
                    self._mark(role, value)
                    for base in self._bases_of(value) if role == TESTED else ():
                        self.usage.roles[base].add(role)
                if isinstance(value, ast.Name):
                    self.usage.compared_with[value.id] += found[1].compared_with[parameter]
                    if parameter in found[1].ranks:
                        self._has_rank(value.id, found[1].ranks[parameter])
        elif name in ("load", "store") and first and isinstance(first[0], ast.List):
            assert isinstance(call.func, ast.Attribute)
            self._mark(STEERS, first[0])
            self._mark(DESCRIPTOR, call.func.value)
        elif name in ("load", "store", "make_block_ptr", "make_tensor_descriptor") or name.startswith("atomic_"):
            is_made = name.startswith("make")
            self._mark(POINTER, *first)
            self._mark(STEERS, *first, *(call.args + list(named.values()) if is_made else ()))
            self._mark(INDICES, *(first if name in _INTEGER_ATOMICS else ()))
            shapes = [named["block_shape"]] if "block_shape" in named else call.args[-2 + ("desc" in name) :][:1]
            self._mark(TILE, *(shapes if is_made else ()))
            self.usage.has_matrices |= is_made
        elif name in _SHAPED:
            self._mark(UNROLLED if name == "static_range" else TILE, *call.args[: 2 if "range" in name else 1])
        elif name == "range":
            self._mark(STEERS, *call.args)
        elif name == "len" and first and isinstance(first[0], ast.Name):
            self._has_rank(first[0].id, 1)
        elif isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value).endswith("atomic") and call.args[1:]:
            self._note_index(ast.Subscript(call.args[0], call.args[1]))
