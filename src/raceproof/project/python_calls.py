"""Reads the launches that Python code makes of a kernel from CuPy or PyCUDA.

    add = cp.RawKernel(source, "add")
    add(((n + 255) // 256,), (256,), (x, x, cp.int32(n)))

gives `blockDim.x == 256`, `gridDim.x == (n + 255) / 256`, and that the first two arguments are one array. A kernel
object that is put to any other use may be launched out of sight, and is also checked with everything left open.
"""

import ast
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import cast

from raceproof.core.expression import Expression, Number
from raceproof.core.source import Location
from raceproof.project.python_aliases import PythonAliases
from raceproof.project.python_sites import PythonLaunch
from raceproof.project.python_sizes import PythonSizes, called_name
from raceproof.project.python_values import LiteralEvaluator, NotConstantError, Text

_CUPY_PARAMETERS = ("grid", "block", "args")
_PROPERTIES = ("attributes", "compile", "num_regs", "shared_size_bytes", "max_dynamic_shared_size_bytes", "get_global")


class LaunchFinder:
    def __init__(self, evaluator: LiteralEvaluator, file: str, is_library: bool) -> None:
        """Others may call the functions of a library with any arguments."""
        self._evaluator, self._file, self._is_library = evaluator, file, is_library
        self._aliases = PythonAliases(evaluator, doubts_calls=True)
        nodes = list(ast.walk(evaluator.tree))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._may_raise_shared = "max_dynamic_shared_size_bytes" in evaluator.source.lower()
        self._reads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]

    def of_module(self, made: ast.Call, bound: Mapping[str, ast.expr]) -> Iterator[PythonLaunch]:
        for use in self._uses(made):
            method = self._parents.get(use) if use else None
            call = self._parents.get(method) if isinstance(method, ast.Attribute) else None
            if isinstance(call, ast.Call) and called_name(call) == "get_function" and call.args:
                yield from self.of_kernel(call, call.args[0], bound)
            elif getattr(method, "attr", "") not in _PROPERTIES:
                yield PythonLaunch("*")

    def of_kernel(self, made: ast.Call, name: ast.expr, bound: Mapping[str, ast.expr]) -> Iterator[PythonLaunch]:
        try:
            kernel = self._evaluator.value(name, bound)
        except NotConstantError:
            kernel = None
        if not isinstance(kernel, Text):
            yield PythonLaunch("*")
            return
        for use in self._uses(made):
            call = self._parents.get(use) if use else None
            if isinstance(call, ast.Call) and call.func is use:
                function = self._evaluator.scope(call)
                contexts = [bound] if function is self._evaluator.scope(made) else list(self._evaluator.contexts(call))
                contexts += [{}] * (self._is_library or self._is_passed_on(function) or not contexts)
                yield from (
                    self._launch(kernel.text, call, PythonSizes(self._evaluator, each, function)) for each in contexts
                )
            elif getattr(call, "attr", "") not in _PROPERTIES:
                yield PythonLaunch(kernel.text)

    def _is_passed_on(self, function: ast.AST) -> bool:
        """Whether it is used otherwise than by a call that lists each argument."""
        for read in (each for each in self._reads if each.id == getattr(function, "name", None)):
            call = self._parents[read]
            if not isinstance(call, ast.Call) or call.func is not read or not all(each.arg for each in call.keywords):
                return True
        return bool(getattr(function, "decorator_list", None))

    def _uses(self, value: ast.expr) -> Iterator[ast.expr | None]:
        """The expressions that stand for a value. None for one that only may."""
        match self._parents[value]:
            case ast.Assign([ast.Name(name)]) if not isinstance(self._evaluator.scope(value), ast.ClassDef):
                for read in (each for each in self._reads if each.id == name):
                    binding = self._evaluator.binding(read)
                    if binding is value or (binding is None and value in self._evaluator.assignments(read)):
                        yield read if binding else None
            case _:
                yield value

    def _launch(self, kernel: str, call: ast.Call, values: PythonSizes) -> PythonLaunch:
        given = {each.arg: each.value for each in call.keywords}
        if None in given or any(isinstance(each, ast.Starred) for each in call.args):
            return PythonLaunch(kernel)
        if "block" in given and "args" not in given:  # PyCUDA
            given = {"grid": ast.Tuple([]), **given, "args": ast.Tuple(call.args)}
        else:
            given |= dict(zip(_CUPY_PARAMETERS, call.args, strict=False))
        listed = values.resolved(given["args"]) if given.keys() >= {*_CUPY_PARAMETERS} else None
        if not isinstance(listed, ast.Tuple) or any(isinstance(each, ast.Starred) for each in listed.elts):
            return PythonLaunch(kernel)
        sizes: list[Expression | None] = []
        for stated in (values.integers(given["block"]), values.integers(given["grid"])):
            sizes += [None] * 3 if stated is None else [*stated, *[Number(1)] * 3][:3]
        shared = given.get("shared_mem") or given.get("shared")
        arrays = [values.array(each) for each in listed.elts]
        arguments = tuple(zip(map(values.integer, listed.elts), arrays, strict=True))
        shared_size = values.integer(shared) if shared else Number(0)
        pairs = combinations(enumerate(cast(ast.expr, values.resolved(each)) for each in listed.elts), 2)
        return PythonLaunch(
            kernel,
            Location(self._file, call.lineno),
            tuple(sizes),
            shared_size,
            arguments,
            self._may_raise_shared,
            frozenset((one, two) for (one, first), (two, second) in pairs if self._aliases.may_share(first, second)),
            values.limited(self._tests_before(call)),
            values.unknowns,
        )

    def _tests_before(self, call: ast.Call) -> Iterator[ast.expr]:
        for node in ast.walk(self._evaluator.scope(call)):
            if isinstance(node, ast.If | ast.While | ast.Assert | ast.IfExp) and node.lineno <= call.lineno:
                yield node.test
