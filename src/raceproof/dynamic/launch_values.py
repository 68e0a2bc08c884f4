"""A launch's sizes, scalar arguments and assumptions, as constraints on bounded integers.

This tells which of them have only one possible value, which amplification relies on, and whether given values make a
legal launch. `solving` searches for such values.
"""

from collections.abc import Iterator
from contextlib import suppress
from math import prod
from typing import NamedTuple

from raceproof.core.expression import ArrayFact, Expression, Item, Name, Number, Operation, evaluate, show
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import AXES, DIMENSION_NAMES, Launch, array_names
from raceproof.ir.lengths import stated_lengths
from raceproof.ir.values import Type

Place = tuple[str, int]  # an array and an index


class Valuation(NamedTuple):
    """Values for sizes, scalar arguments and single array elements. A pointer has 0 for null, and otherwise 1."""

    names: dict[str, int]
    items: dict[Place, int]

    def of(self, expression: Expression) -> int:
        """Raises KeyError if it has no value for a part."""
        return evaluate(expression, self.names.__getitem__, lambda array, index: self.items[array, index])

    def satisfies(self, expression: Expression) -> bool:
        try:
            return bool(self.of(expression))
        except (KeyError, ZeroDivisionError):
            return False


def integer_range(kind: Type, signed: bool) -> tuple[int, int]:
    """The least and the greatest value."""
    low = -(1 << kind.bits - 1) if signed and kind.bits > 1 else 0
    return low, low + (1 << kind.bits) - 1


class LaunchConstraints:
    """A launch as relations over bounded integers."""

    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.kernel = kernel
        self.any_size = launch.any_size and None not in launch.block
        self.bounds = {name: (1, limit) for name, limit in zip(DIMENSION_NAMES, kernel.target.max_sizes, strict=True)}
        for parameter in kernel.parameters:
            if parameter.pointee:
                self.bounds[parameter.name] = (int(parameter.name in launch.arrays), 1)
            elif parameter.register.type.kind == "int":
                self.bounds[parameter.name] = integer_range(parameter.register.type, parameter.signed)
        self.bounds.update(launch.host_variables)
        self.bounds.update(stated_lengths(kernel, launch))
        self.bounds.setdefault("warpSize", (kernel.target.warp_size,) * 2)
        given = {name: launch.size(name) for name in DIMENSION_NAMES} | dict(launch.arguments)
        for name, value in given.items():
            if value is not None and name in self.bounds:
                self.bounds[name] = (int(value), int(value))
        assumed = [self._normalise(part) for part in launch.assumed()]
        self.facts = [part for part in assumed if isinstance(part, ArrayFact) and part.is_about_contents]
        self.relations = [part for part in assumed if not isinstance(part, ArrayFact)]
        for axis, size in zip(AXES, kernel.cluster or (), strict=False):
            rest = Operation("%", (Name(f"gridDim.{axis}"), Number(size)))
            self.relations += [Operation("==", (rest, Number(0)))] * (size > 1)
        self.item_bounds = {
            allocation.name: integer_range(element.fields[0].type, element.fields[0].signed)
            for allocation in kernel.allocations
            if (element := allocation.element) and [each.type.kind for each in element.fields] == ["int"]
        }

    def _normalise(self, expression: Expression) -> Expression:
        """`p.dims[2]` may be an argument, and a bare name may be a variable in memory."""
        match expression:
            case Item() if self.kernel.parameter(show(expression)):
                return Name(show(expression))
            case Item(array, position):
                return Item(array, self._normalise(position))
            case Name(name) if name not in self.bounds and name in array_names(self.kernel):
                return Item(name, Number(0))
            case Operation(op, operands):
                return Operation(op, tuple(map(self._normalise, operands)))
            case ArrayFact(kind, array, bounds):
                return ArrayFact(kind, array, tuple(map(self._normalise, bounds)))
        return expression

    def fixed(self) -> Valuation:
        """What has one value: by an option, a launch site, or a chain of equations."""
        known = Valuation({name: low for name, (low, high) in self.bounds.items() if low == high}, {})
        equations = list(self._equations())
        for _ in equations:
            for unknown, value in equations:
                with suppress(KeyError, ZeroDivisionError):
                    if isinstance(unknown, Name):
                        known.names.setdefault(unknown.name, known.of(value))
                    elif isinstance(unknown, Item):
                        known.items.setdefault((unknown.array, known.of(unknown.position)), known.of(value))
        return known

    def _equations(self) -> Iterator[tuple[Expression, Expression]]:
        pointers = {Name(parameter.name) for parameter in self.kernel.parameters if parameter.pointee}
        for relation in self.relations:
            match relation:
                case Operation("==", (left, right)):
                    yield from ((left, right), (right, left))
                case Operation("!", (operand,)):
                    yield operand, Number(0)
                case Operation("!=", (Name() as pointer, Number(0))) | (Name() as pointer) if pointer in pointers:
                    yield pointer, Number(1)

    def holds(self, values: Valuation) -> bool:
        names = values.names
        threads = prod(names[name] for name in DIMENSION_NAMES[:3])
        return (
            all(low <= names[name] <= high for name, (low, high) in self.bounds.items())
            and (self.any_size or threads <= self.kernel.most_threads)
            and all(
                names[f"blockDim.{axis}"] * names[f"gridDim.{axis}"] < 1 << 31 or self._given(axis) for axis in "xyz"
            )
            and all(map(values.satisfies, self.relations))
        )

    def _given(self, axis: str) -> bool:
        return all(len(set(self.bounds[f"{variable}.{axis}"])) == 1 for variable in ("blockDim", "gridDim"))
