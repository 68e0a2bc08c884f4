"""Guesses at launch sizes and memory contents that are likely to show a race, the most promising first.

Contents depend on how the kernel uses an array: loop bounds should be small, and indices should collide.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from raceproof.dynamic.contention import placing
from raceproof.dynamic.emulator import Pattern
from raceproof.dynamic.taint import Taint
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation
from raceproof.ir.folding import signed_value
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Triple
from raceproof.ir.values import Allocation, Constant, Value
from raceproof.results import Filling

_SMALL = Pattern("random", 0, 64)
_TINY = Pattern("random", 0, 4)
_BITS = Pattern("random", 0, 2)
_SIGNED = Pattern("random", -4, 5)
_BYTES = Pattern("random", 0, 1 << 12)
_ZERO = Pattern("constant", 0, 1, pointers_alias=True)
_ONE = Pattern("constant", 1, 2, pointers_alias=True)
_COUNTING = Pattern("iota", 1, 1 << 14)
_IDENTITY = Pattern("iota", 0, 1 << 30)
_ROWS = Pattern("ascending", 0, 1 << 20, 2)

# For arrays that bound loops, that serve as indices, and all others.
_RECIPES = (
    (_SMALL, _SMALL, _SMALL),
    (_ZERO, _ZERO, _COUNTING),
    (_ROWS, _TINY, _BYTES),
    (_ONE, _ONE, _ONE),
    (_ZERO, _ZERO, _ZERO),
    (_TINY, _BITS, _SIGNED),
    (_ROWS, _IDENTITY, _BITS),
    (_COUNTING, _BYTES, _COUNTING),
)
MAX_CONSTANTS = 3
_SMALL_ARGUMENT = 1 << 10
_PIPELINE_ROUNDS = 13


def fillings(taint: Taint, arrays: Iterable[Allocation]) -> list[tuple[Filling, ...]]:
    """Ways to fill `arrays`. In the first, a variable that has an initialiser holds it."""
    bounds = taint.of(*(region.branch for region in taint.regions.values() if region.is_loop))
    indices = taint.of(*placing(taint.block_of))
    role = {each.allocation: 1 for each in indices} | {each.allocation: 0 for each in bounds}
    arrays = list(arrays)
    recipes = [*_RECIPES, *((_ROWS, pattern, pattern) for pattern in _compared_constants(taint))]
    made = [
        tuple(
            Filling(array.name, *_fitted(recipe[role.get(array, 2)], array))
            for array in arrays
            if index or array.initial is None
        )
        for index, recipe in enumerate(recipes)
    ]
    return list(dict.fromkeys(made))


def _fitted(pattern: Pattern, array: Allocation) -> Pattern:
    """A `bool` holds only 0 or 1."""
    if array.element and array.element.name == "bool":
        low = min(max(pattern.low, 0), pattern.kind == "constant")
        return pattern._replace(low=int(low), high=2)
    return pattern


def _compared_constants(taint: Taint) -> list[Pattern]:
    """Fills with the constants that the kernel compares its data with, since random contents never hit those."""
    values: dict[int, None] = {}
    for compare in taint.block_of:
        if isinstance(compare, ins.Compare) and any(each.kind == "contents" for each in taint.of(compare.result)):
            for side in (compare.left, compare.right):
                if isinstance(side, Constant) and side.bits > 1:
                    values[signed_value(side) + (compare.op in ("sgt", "ugt"))] = None
    return [Pattern("constant", value, value + 1) for value in values if abs(value) < 1 << 62][:MAX_CONSTANTS]


def launches(kernel: Kernel, fixed: dict[str, int]) -> Iterator[dict[str, int]]:
    """Values to try for the sizes and integer arguments. The runner moves them to meet the assumptions."""
    axes = sum(fixed.get(name) != 1 for name in DIMENSION_NAMES[1:3]) + 1
    shapes = [each.shape for each in kernel.allocations if each.space == "shared" and each.shape and all(each.shape)]
    tile = min(shapes[0][-1], kernel.target.max_threads) if shapes else 128
    edges = {1: (64, tile, 4, 256), 2: (8, min(tile & ~1, 32) or 1, 2, 16), 3: (4, 8, 2, 4)}[axes]
    rounds = _a_few_laps(kernel)
    for edge, blocks, scale in zip(edges, (2, 2, 2, 1), (1.0, 2.0, 0.4, 0.0), strict=True):
        wished = dict(zip(DIMENSION_NAMES, (edge, edge, edge, blocks, blocks, blocks), strict=True))
        wished |= (rounds if scale == 1 else {}) | fixed
        span = min(wished["blockDim.x"] * wished["gridDim.x"], 1 << 20)
        for parameter in kernel.parameters:
            if parameter.register.type.kind == "int":
                flag = parameter.register.type.bits <= 8
                wished.setdefault(parameter.name, int(scale >= 1) if flag else max(int(span * scale), 2))
        yield wished


def _a_few_laps(kernel: Kernel) -> dict[str, int]:
    """Values for the arguments that bound a pipeline's loops: enough to wrap its ring, and few enough to end."""
    if not any(isinstance(each, AsyncOperation) for each in kernel.instructions()):
        return {}
    names: dict[Value, str] = {each.register: each.name for each in kernel.parameters}
    steps = {
        each.left: each.right.bits
        for each in kernel.instructions()
        if isinstance(each, ins.Binary) and each.op == "add" and isinstance(each.right, Constant)
    }
    tests = (each for each in kernel.instructions() if isinstance(each, ins.Compare) and each.right in names)
    return {
        names[each.right]: _PIPELINE_ROUNDS * steps[each.left] for each in tests if 0 < steps.get(each.left, 0) <= 1024
    }


def ragged_launches(kernel: Kernel, fixed: dict[str, int]) -> Iterator[dict[str, int]]:
    """The same, and also with odd arguments that all differ, so that last blocks and tiles are partly filled."""
    arguments = [each.name for each in kernel.parameters if each.register.type.bits > 8 and each.name not in fixed]
    wishes = list(launches(kernel, fixed))
    # The first launches are tried with every fill, so they stay small even in a large grid.
    for limit in (_SMALL_ARGUMENT, 1 << 62):
        for wished in wishes:
            sizes = {name: min(wished[name], limit) for name in arguments if name in wished}
            yield wished | {name: max(size - 2 * n - 3, 1) for n, (name, size) in enumerate(sizes.items())}
            yield wished | sizes


def sample_of_blocks(grid: Triple, limit: int) -> tuple[Triple, ...]:
    """The whole grid (as no blocks) if it is within `limit`, or else its first blocks along each axis and its last."""
    if prod(grid) <= limit:
        return ()
    corner = [(x, y, z) for z, y, x in product(*(range(min(size, 2)) for size in reversed(grid))) if x + y + z < 2]
    return tuple(dict.fromkeys([*corner, (grid[0] - 1, grid[1] - 1, grid[2] - 1)]))
