"""The simple conditions that might rule out an alarm, likeliest and weakest first."""

from collections.abc import Iterator
from itertools import combinations, permutations
from math import prod
from typing import NamedTuple

from raceproof.expression import ArrayFact, Expression, Name, Number, Operation
from raceproof.ir.pointsto import LOADED
from raceproof.launch import AXES, array_names
from raceproof.static.alarms import Alarm
from raceproof.static.logic.booleans import all_of
from raceproof.static.logic.terms import Term, factors, in_order, monomials, subterms
from raceproof.static.protocol import Touch

_MAX_SCALARS = 8
_MULTIPLES = (2, 4, 8, 16, 32, 64, 128, 256)
# Below these a limit would only say that the race needs a launch that is not tiny.
_LEAST_USEFUL_LIMIT = {"blockDim": 4, "gridDim": 65535, "argument": 32}
_GREATEST_MINIMUM = 4096


class Bound(NamedTuple):
    """`name op c`, for some c from the strongest that is of use to one that says nothing."""

    name: str
    op: str
    strongest: int
    useless: int

    def at(self, limit: int) -> Expression:
        return _binary(self.op, Name(self.name), Number(limit))


def _binary(op: str, left: Expression, right: Expression) -> Expression:
    return Operation(op, (left, right))


def _scalars(alarm: Alarm) -> list[Term]:
    """The open sizes and integer arguments that the alarm depends on, those in its addresses first."""
    symbols, conflict = alarm.questions.protocol.symbols, alarm.conflict
    offsets = frozenset[Term]().union(
        *(event.offset.variables for event in conflict.events if isinstance(event, Touch))
    )
    steering = offsets.union(*(event.reached.variables for event in conflict.events), conflict.clash.variables)
    sizes = zip(symbols.thread + symbols.block, symbols.block_size + symbols.grid_size, strict=True)
    steering |= {size for index, size in sizes if index in steering and not size.is_constant}
    integers = [symbols.named[each.name] for each in symbols.kernel.parameters if each.register.type.kind == "int"]
    scalars = [term for term in in_order(steering) if term.symbol.role == "size" or term in integers]
    return sorted(scalars, key=lambda term: term not in offsets)[:_MAX_SCALARS]


def _index_arrays(alarm: Alarm) -> list[str]:
    events, known = alarm.conflict.events, array_names(alarm.questions.protocol.symbols.kernel)
    uses = [event.offset for event in events if isinstance(event, Touch)]
    uses += [
        all_of(*(loop.continues for loop in event.loops if any(loop.counter in use.variables for use in uses)))
        for event in events
    ]
    arrays = [
        term.symbol.subject[0] for term in subterms(*uses) if term.op == "apply" and term.symbol.role == "contents"
    ]
    return [
        array.name
        for array in dict.fromkeys(arrays)
        if array is not LOADED
        and array.name in known
        and array.element
        and [each.type.kind for each in array.element.fields] == ["int"]
    ]


def _extents(alarm: Alarm, scalars: list[Term]) -> Iterator[Expression]:
    """How far the threads of a block, the blocks, and the tiles of all blocks reach along each axis."""
    symbols = alarm.questions.protocol.symbols
    touches = [event for event in alarm.conflict.events if isinstance(event, Touch)]
    for axis, threads, blocks, index in zip(AXES, symbols.block_size, symbols.grid_size, symbols.block, strict=True):
        block_size, grid_size = Name(f"blockDim.{axis}"), Name(f"gridDim.{axis}")
        if threads in scalars:
            yield block_size
        if blocks in scalars or (blocks.low > 1 and threads in scalars):
            steps = {
                abs(scale) // touch.size.low
                for touch in touches
                if touch.size.low
                for monomial, scale in monomials(touch.offset)
                if index in factors(monomial)
            }
            yield grid_size
            yield _binary("*", grid_size, block_size)
            yield from (_binary("*", grid_size, Number(step)) for step in sorted(steps - {0, 1, threads.low}))


def _has_room(alarm: Alarm, array: str) -> bool:
    """Whether the array's type and the elements that it selects allow a different index for each thread."""
    symbols = alarm.questions.protocol.symbols
    element = next(each.element for each in symbols.kernel.allocations if each.name == array)
    in_block = min(prod(size.high for size in symbols.block_size), symbols.most_threads)
    in_grid = in_block * prod(size.high for size in symbols.grid_size)
    if element and element.size < 4 and in_grid > 1 << 8 * element.size:
        return False
    return all(
        touch.allocation.size // touch.size.high
        >= (prod(size.low for size in symbols.block_size + symbols.grid_size * (not touch.copy_of)))
        for touch in alarm.conflict.events
        if isinstance(touch, Touch) and touch.allocation.size and touch.size.high
    )


def candidates(alarm: Alarm) -> Iterator[Expression]:
    scalars = _scalars(alarm)
    names = [Name(term.symbol.name) for term in scalars]
    arguments = [Name(term.symbol.name) for term in scalars if term.symbol.role == "argument"]
    for array in _index_arrays(alarm):
        if _has_room(alarm, array):
            yield ArrayFact("distinct", array)
        yield ArrayFact("sorted", array)
        yield from (ArrayFact("range", array, (Number(0), argument)) for argument in arguments)
    for argument in arguments:
        yield _binary("!=", argument, Number(0))
        yield _binary(">=", argument, Number(0))
        yield _binary(">", argument, Number(0))
    yield from (_binary(">=", larger, smaller) for larger, smaller in permutations(arguments, 2))
    for extent in _extents(alarm, scalars):
        yield from (_binary(">=", argument, extent) for argument in arguments)
    for multiple in _MULTIPLES:
        yield from (
            _binary("==", _binary("%", name, Number(multiple)), Number(0))
            for name in names
            if not name.name.startswith("gridDim")
        )
    for name in names:
        yield _binary("==", _binary("&", name, _binary("-", name, Number(1))), Number(0))
    for argument in arguments:
        yield from (
            _binary(">=", argument, _binary("*", *two)) for two in combinations(arguments, 2) if argument not in two
        )
        yield from (_binary("==", _binary("%", argument, other), Number(0)) for other in names if other != argument)


def bounds(alarm: Alarm) -> Iterator[Bound]:
    for term in _scalars(alarm):
        name, kind = term.symbol.name, term.symbol.name.split(".")[0] if term.symbol.role == "size" else "argument"
        least = max(_LEAST_USEFUL_LIMIT[kind], term.low)
        if least < term.high:
            yield Bound(name, "<=", least, term.high)
        most = min(_GREATEST_MINIMUM if kind == "argument" else 256, term.high)
        if kind != "gridDim" and most > max(term.low, 0):
            yield Bound(name, ">=", most, max(term.low, 0))
