"""Reads Numba's LLVM. An array argument becomes a pointer with a shape, and perhaps strides, as parameters.

They are named as in Python: `x.size` for one dimension, or else `x.shape[0]`, and `x.strides[0]` in bytes.
"""

import ast
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from raceproof.core.source import Location
from raceproof.frontend.llvm.expressions import Scalars
from raceproof.frontend.llvm.inliner import Activation
from raceproof.frontend.llvm.syntax import Assembly
from raceproof.frontend.numba.compiler import CompiledNumba, NumbaArgument, compile_kernel
from raceproof.frontend.python.functions import DeviceFunction
from raceproof.frontend.python.reading import KernelReader, element_of, program_of
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import BOOL, I32, I64, POINTER, Address, Constant, Type, Value
from raceproof.models import synchronisation

_ATOMIC = re.compile(r"(?:numba\.atomic\.load\.|___numba_atomic_\w+?_(?:nan)?)(add|sub|max|min|inc|dec)\b.*")


def extent_names(name: str, rank: int) -> list[str]:
    return [f"{name}.size"] if rank == 1 else [f"{name}.shape[{axis}]" for axis in range(rank)]


def load_kernel(function: DeviceFunction, arguments: Sequence[NumbaArgument], capability: int, name: str) -> Kernel:
    compiled = compile_kernel(function, arguments, capability)
    reader = _NumbaReader(program_of(compiled.text, function, ()), function)
    result = Address(reader.symbols.local(POINTER, 8, None))
    reader.inline(compiled.symbol, [[result], *([value] for each in arguments for value in reader.parts(each))])
    reader.name_arrays(compiled, function)
    return replace(reader.kernel(name), language="Numba")


class _NumbaReader(KernelReader):
    def parts(self, argument: NumbaArgument) -> list[Value]:
        """The scalars in which Numba passes it."""
        builder, name, element = self.builder, argument.name, element_of(argument.dtype)
        if argument.rank is None:
            return [self.scalar(name + each.path, each.type, each.signed) for each in element.fields]
        data, size = self.pointer(name, argument.dtype), Constant(I64, element.size)
        shape = [self.scalar(each, I64) for each in extent_names(name, argument.rank)]

        def product(factors: list[Value]) -> Value:
            return reduce(lambda a, b: builder.value(I64, ins.Binary, "mul", a, b, True), factors or [Constant(I64, 1)])

        strides = [
            self.scalar(f"{name}.strides[{axis}]", I64)
            if argument.layout == "A"
            else product([*(shape[axis + 1 :] if argument.layout == "C" else shape[:axis]), size])
            for axis in range(argument.rank)
        ]
        null = Constant(POINTER, 0)
        return [null, null, product(shape), size, data, *shape, *strides]

    def name_arrays(self, compiled: CompiledNumba, kernel: DeviceFunction) -> None:
        for symbol, (shape, dtype, file, line) in reversed(compiled.arrays.items()):
            address = self.symbols.address(symbol) if self._program.variable(symbol) else None
            source = next((f for f in kernel.with_callees() if os.path.abspath(f.location.file) == file), None)
            if isinstance(address, Address) and source:
                nodes = (each for each in ast.walk(ast.parse(source.file_text)) if isinstance(each, ast.Assign))
                targets = (each.targets[0] for each in nodes if each.lineno <= line <= (each.end_lineno or 0))
                array = address.allocation
                array.name = next(map(ast.unparse, targets), "shared")
                array.declared_at = Location(source.location.file, line)
                if re.fullmatch(r"bool|[a-z]+\d+", dtype):
                    array.shape, array.element = shape, element_of(dtype)

    def _call_known(
        self, activation: Activation, callee: str | Assembly, arguments: list[Scalars], results: list[Type], *more: Any
    ) -> Scalars:
        builder, values = self.builder, [scalar for argument in arguments for scalar in argument]
        if isinstance(callee, str) and (found := _ATOMIC.fullmatch(callee)):
            op = found[1] if values[1].type.kind == "int" else f"f{found[1]}"
            return [builder.value(results[0], ins.Update, op, *values, Atomicity(Scope.GRID, "relaxed"))]
        match callee, values:
            case "numba.shfl.sync.i32", [mask, Constant(_, number), value, which, clamp]:
                mode = ("idx", "up", "down", "bfly")[number]
                moved = synchronisation.shuffle(builder, mode, mask, value, which, clamp)
                return [moved, synchronisation.shuffle_is_in_range(builder, mode, which, clamp)]
            case "numba.vote.sync", [mask, Constant(_, number), condition]:
                voted = synchronisation.vote(builder, ("all", "any", "uni", "ballot")[number], mask, condition)
                return [builder.resize(voted, I32), builder.resize(voted, BOOL)]
            case "cudaCGGetIntrinsicHandle", _:
                return [Constant(I64, 0)]
            case "cudaCGSynchronize", _:
                builder.effect(ins.Barrier, Scope.GRID)
                return [Constant(I32, 0)]
        return super()._call_known(activation, callee, arguments, results, *more)
