"""The simple conditions that might rule out an alarm, the most natural first."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, pairwise, permutations
from math import gcd, prod

from raceproof.core.expression import ArrayFact, Expression, Name, Number, walk
from raceproof.ir import instructions as ins
from raceproof.ir.launch import AXES, array_names
from raceproof.ir.pointsto import LOADED
from raceproof.ir.scopes import Scope
from raceproof.smt.arithmetic import DIVISIONS
from raceproof.smt.booleans import all_of, conjuncts
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.terms import Term, constant, factors, in_order, monomials, subterms
from raceproof.static.alarms import Suspicion
from raceproof.static.conditions.ladders import Ladder, Use, binary, is_one, only, scaled
from raceproof.static.conditions.pigeonholes import has_too_few_values
from raceproof.static.protocol.events import MemoryAccess

_MAX_SCALARS = 12
_MULTIPLES = (2, 4, 8, 16, 32, 64, 128, 256)
# Below these a limit would only say that the race needs a launch that is not tiny.
_LEAST_BLOCK, LEAST_ARGUMENT, _LEAST_GRID = 4, 32, 65535
_LEAST_REACH = 3
_LARGE = 4096
_FAR_LIMITS = [(1 << bits) - less for bits in range(63, 11, -1) for less in (0, 1)]


def _at_most(subject: Expression, limit: int) -> Expression:
    return binary("<=", subject, limit)


def _at_least(subject: Expression, limit: int) -> Expression:
    return binary(">=", subject, limit)


def _is_positive(subject: Expression, strictly: int) -> Expression:
    return binary(">" if strictly else ">=", subject, 0)


def _covers(stride: Expression, extent: Expression, scale: int) -> Expression:
    return binary(">=", stride, scaled(extent, scale))


def _is_multiple(subject: Expression, of: Expression | int) -> Expression:
    return binary("==", binary("%", subject, of), 0)


def _is_below(array: str, end: Expression, scale: int) -> Expression:
    return ArrayFact("range", array, (Number(0), scaled(end, scale)))


def _may_come_round(part: Term) -> bool:
    """Places repeat through a remainder, a clamp of the round, or a test of it: `k < 4 ? k : k - 4`."""
    if part.op in ("choice", "min", "max"):
        tested = part.args[0] if part.op == "choice" else part
        return any(each.symbol.role == "counter" for each in tested.variables)
    return part.op in DIVISIONS and not is_uniform(part)


def _name(term: Term) -> Name:
    return Name(term.symbol.name)


def _coarseness(index: Term) -> tuple[int, int]:
    """A guess at its place among the dimensions: later digits, and later thread and block numbers, are coarser."""
    divisors = sum(len(term.args[1].variables) + 1 for term in subterms(index) if term.op in ("/", "//"))
    return divisors, min(each.serial for each in index.variables if not is_uniform(each))


class Candidates:
    def __init__(self, suspicion: Suspicion) -> None:
        self._violation = violation = suspicion.violation
        self._questions = suspicion.questions
        self._symbols = symbols = suspicion.questions.protocol.symbols
        self._touches = [event for event in violation.events if isinstance(event, MemoryAccess)]
        self._tests = [part for event in violation.events for part in conjuncts(event.reached)]
        self._summands = [summand for touch in self._touches for summand in monomials(touch.offset)]
        offsets = [touch.offset for touch in self._touches]
        guessed = {term for term in subterms(*offsets) if term.op == "apply" and term.symbol.approximated}
        self._placing = {term for term in subterms(*offsets, known=guessed) if term.op == "variable"}
        divisors = [term.args[1] for term in subterms(*offsets) if term.op in DIVISIONS]
        self._placing -= {each for term in divisors for each in term.variables if each.symbol.role == "argument"}
        roots = (*offsets, *(event.reached for event in violation.events), violation.condition)
        steering = {term for root in roots for term in root.variables}
        sizes = zip(symbols.thread + symbols.block, symbols.block_size + symbols.grid_size, strict=True)
        steering |= {size for index, size in sizes if index in steering and not size.is_constant}
        integers = [symbols.named[each.name] for each in symbols.kernel.parameters if each.register.type.kind == "int"]
        scalars = [term for term in in_order(steering) if term.symbol.role == "size" or term in integers]
        scalars = sorted(scalars, key=lambda term: term not in self._placing)[:_MAX_SCALARS]
        self._arguments = [term for term in scalars if term.symbol.role == "argument" and term.high > 1]
        self._block = [size for size in symbols.block_size if size in scalars]
        self._grid = [size for size in symbols.grid_size if size in scalars]
        self._stated = {part for whole in symbols.launch.assumptions for part in walk(whole)}

    def __iter__(self) -> Iterator[Ladder]:
        # A race in shared memory usually means a block that is larger than its tile.
        in_shared = any(touch.allocation.space == "shared" for touch in self._touches)
        yield from map(only, self.ignored_axes())
        yield from self._block_limits() if in_shared else ()
        yield from self._about_arrays()
        yield from self._signs()
        yield from self._far_limits()
        yield from self._relations()
        yield from self._layout()
        yield from self._extents(usual=True)
        yield from self._multiples()
        yield from self._extents(usual=False)
        yield from self._products()
        yield from () if in_shared else self._block_limits()
        yield from self._other_bounds()

    def ignored_axes(self) -> Iterator[Expression]:
        """A kernel that never asks which block or thread it is along an axis may be meant for one only."""
        symbols, across = self._symbols, self._violation.pair.scope > Scope.BLOCK
        asks = ("blockIdx",) if across else ("threadIdx", "linear")
        reads = [each for each in symbols.kernel.instructions() if isinstance(each, ins.Geometry)]
        asked = {each.axis for each in reads if each.variable in asks}
        for axis, size in enumerate(symbols.grid_size if across else symbols.block_size):
            if not size.is_constant and size.low == 1:
                ignored = axis not in asked and _name(size) not in self._stated if axis else not asked
                yield from [is_one(size.symbol.name)] * ignored

    def _block_limits(self) -> Iterator[Ladder]:
        for size in self._block:
            if rungs := range(size.high - 1, max(_LEAST_BLOCK, size.low) - 1, -1):
                yield Ladder(rungs, partial(_at_most, _name(size)), limits=size.symbol.name)
        if len(self._block) > 1:
            threads = binary("*", *map(_name, self._block[:2]))
            threads = binary("*", threads, _name(self._block[2])) if self._block[2:] else threads
            yield Ladder(
                range(self._symbols.most_threads - 1, self._symbols.target.warp_size - 1, -1),
                partial(_at_most, threads),
                "extra",
            )

    def _about_arrays(self) -> Iterator[Ladder]:
        for array in self._index_arrays():
            yield only(ArrayFact("sorted", array))
            if self._has_room(array) and not has_too_few_values(self._questions, array):
                yield only(ArrayFact("distinct", array))
            for each in self._arguments:
                scales = [1] if self._step(each) else [4, 2, 1]  # it may count vectors
                yield Ladder(scales, partial(_is_below, array, _name(each)), "extra" if self._step(each) else "alone")
            for length in self._row_lengths():
                yield only(ArrayFact("range", array, (Number(0), Number(length))), "alone")

    def _row_lengths(self) -> list[int]:
        """In elements: the constant steps by which the number of a block moves the address."""
        unit = gcd(*(touch.allocation.element.size for touch in self._touches if touch.allocation.element)) or 1
        steps = {scale // unit for part, scale in self._summands if part in self._symbols.block}
        return sorted(step for step in steps if step > 1)[:1]

    def _index_arrays(self) -> list[str]:
        known = array_names(self._symbols.kernel)
        uses = [touch.offset for touch in self._touches]
        uses += [
            all_of(*(loop.continues for loop in event.loops if any(loop.counter in use.variables for use in uses)))
            for event in self._violation.events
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

    def _has_room(self, array: str) -> bool:
        """Whether the array's type and the elements that it selects allow a different index for each thread."""
        symbols = self._symbols
        element = next(each.element for each in symbols.kernel.allocations if each.name == array)
        in_block = min(prod(size.high for size in symbols.block_size), symbols.most_threads)
        in_grid = in_block * prod(size.high for size in symbols.grid_size)
        if element and element.size < 4 and in_grid > 1 << 8 * element.size:
            return False
        return all(
            touch.allocation.size // touch.size.high
            >= (prod(size.low for size in symbols.block_size + symbols.grid_size * (not touch.copy_of)))
            for touch in self._touches
            if touch.allocation.size and touch.size.high
        )

    def _signs(self) -> Iterator[Ladder]:
        for argument in self._arguments:
            if argument.low <= 0:
                yield only(binary("!=", _name(argument), 0), "alone" if argument.low else "usual")
            if argument.low < 0:
                yield Ladder([0, 1], partial(_is_positive, _name(argument)))

    def _step(self, argument: Term) -> int:
        """The bytes by which the argument spreads threads or rounds apart, or 0 if it is no stride."""
        spread = [(part, scale) for part, scale in self._summands if part.op == "product" and not is_uniform(part)]
        return gcd(*(scale for part, scale in spread if argument in part.variables and argument in self._placing))

    def _in_rows(self, stride: Term) -> list[tuple[Term, int]]:
        """The summands of the address that neither this stride nor another argument multiplies."""
        return [
            (part, scale)
            for part, scale in self._summands
            if stride not in part.variables and not any(factor in self._arguments for factor in factors(part))
        ]

    def _runs_along(self, stride: Term, variables: list[Term]) -> bool:
        """Whether one of these moves the address within a row, and not only from row to row."""
        in_rows = [part for part, _ in self._in_rows(stride)]
        moving = [each for each in variables if each in self._placing and not is_uniform(each)]
        return any(each in part.variables for each in moving for part in in_rows)

    def _counts_rows(self, test: Term, stride: Term) -> bool:
        """Whether it bounds the number that the stride multiplies."""
        parts = [part for part, _ in monomials(test.args[0]) if not is_uniform(part)] if test.op == "<=0" else []
        return any(stride * part in dict(self._summands) for part in parts)

    def _unit(self, stride: Term) -> int:
        elements = (touch.allocation.element.size for touch in self._touches if touch.allocation.element)
        return gcd(self._step(stride), *elements) or 1

    def _relations(self) -> Iterator[Ladder]:
        for larger, smaller in permutations(self._arguments, 2):
            tests = (test for test in self._tests if smaller in test.variables and not self._counts_rows(test, larger))
            bounded = [each for test in tests for each in test.variables]
            is_width = larger in self._placing and not self._step(smaller) and self._runs_along(larger, bounded)
            # A pitch in bytes has to be a multiple of a width in elements.
            finest = gcd(*(scale for _, scale in self._in_rows(larger)))
            most = max(finest // (self._step(larger) or finest or 1), 1) if is_width else 1
            use: Use = "usual" if is_width else "extra" if self._step(larger) else "alone"
            yield Ladder(range(1, most + 1), partial(_covers, _name(larger), _name(smaller)), use)
            yield from [only(binary(">", _name(larger), _name(smaller)))] * (is_width and most == 1)

    def _layout(self) -> Iterator[Ladder]:
        """Where each dimension has a stride of its own, each stride spans the finer dimension."""
        pairs = (part.args[::order] for part, _ in self._summands if part.op == "product" for order in (1, -1))
        indices = {
            stride: index
            for stride, index, *more in pairs
            if stride in self._arguments and not (more or is_uniform(index))
        }
        strides = sorted(indices, key=lambda stride: _coarseness(indices[stride]))
        if strides and all(is_uniform(part) or part.op == "product" for part, _ in self._summands):
            most = max(touch.size.high for touch in self._touches) // self._step(strides[0])
            yield from [Ladder(range(2, most + 1), partial(_at_least, _name(strides[0])))] * (1 < most <= _LARGE)
        for finer, coarser in pairwise(strides):
            index = indices[finer]
            limits = [index.args[1]] if index.op in ("%", "mod") else [t for t in self._tests if index in subterms(t)]
            for size in self._arguments:
                if size not in strides and any(size in limit.variables for limit in limits):
                    yield only(binary(">=", _name(coarser), binary("*", _name(size), _name(finer))))

    def _extents(self, usual: bool) -> Iterator[Ladder]:
        """An argument reaches as far as the threads of a block, or the tiles of all blocks, along an axis."""
        symbols = self._symbols
        axes = zip(AXES, symbols.thread, symbols.block_size, symbols.block, symbols.grid_size, strict=True)
        for axis, thread, threads, index, blocks in axes:
            block_size, grid_size = Name(f"blockDim.{axis}"), Name(f"gridDim.{axis}")
            tile = max((abs(scale) for part, scale in self._summands if index in factors(part)), default=1)
            for argument in self._arguments:
                along = argument in self._placing and self._runs_along(argument, [thread, index])
                if usual != (along and grid_size not in self._stated):
                    continue
                covers = partial(_covers, _name(argument))
                use: Use = "usual" if usual else "extra" if argument in self._placing else "alone"
                if threads in self._block:
                    yield Ladder([1], partial(covers, block_size), use)
                if blocks in self._grid or (blocks.low > 1 and threads in self._block):
                    most = max(tile // self._unit(argument), 1)
                    if threads is not constant(most):
                        yield Ladder(range(1, most + 1), partial(covers, grid_size), use)
                    if threads is constant(most) or not threads.is_constant:
                        scales = range(1, 2 if threads.is_constant else most + 1)
                        yield Ladder(scales, partial(covers, binary("*", grid_size, block_size)), use)

    def _multiples(self) -> Iterator[Ladder]:
        for term in self._arguments + self._block:
            is_size = term in self._block
            most = min(term.high, self._symbols.target.warp_size if is_size else term.high)
            if rungs := [each for each in _MULTIPLES if each <= most and term.stride % each]:
                raises = term.symbol.name if is_size else None
                yield Ladder(rungs, partial(_is_multiple, _name(term)), "extra" if is_size else "usual", raises)
        for name in map(_name, self._block + self._arguments + self._grid):
            yield only(binary("==", binary("&", name, binary("-", name, 1)), 0), "extra")

    def _products(self) -> Iterator[Ladder]:
        names = list(map(_name, self._arguments))
        for argument in (_name(each) for each in self._arguments if each in self._placing):
            others = [name for name in names if name != argument]
            for two in combinations(others, 2):
                yield only(binary(">=", argument, binary("*", *two)), "extra")
            for other in others + list(map(_name, self._block + self._grid)):
                yield only(_is_multiple(argument, other), "alone" if other in others else "extra")

    def _far_limits(self) -> Iterator[Ladder]:
        """Types and 24-bit products bring limits that few launches come near."""
        for term in self._arguments + self._grid:
            least = max(_LEAST_GRID if term in self._grid else _LARGE, term.low)
            if rungs := [limit for limit in _FAR_LIMITS if least <= limit < term.high]:
                yield Ladder(rungs, partial(_at_most, _name(term)))

    def reaches(self) -> Iterator[list[Ladder]]:
        """A small argument that says how far a thread reaches from its own place: a radius, a channel, a group's width.

        Not where places repeat, since a limit would then only keep a ring from coming round.
        """
        parts = subterms(*(touch.offset for touch in self._touches))
        if any(map(_may_come_round, parts)):
            return
        loops = [loop for touch in self._touches for loop in touch.loops if loop.counter in self._placing]
        reaching = self._placing.union(*(loop.continues.variables for loop in loops))
        for term in self._arguments:
            rungs = range(min(LEAST_ARGUMENT, term.high - 1), max(_LEAST_REACH, term.low) - 1, -1)
            if rungs and term in reaching and not self._step(term):
                sign = [Ladder([0, 1], partial(_is_positive, _name(term)))] * (term.low < 0)
                yield [*sign, Ladder(rungs, partial(_at_most, _name(term)))]

    def _other_bounds(self) -> Iterator[Ladder]:
        for term in self._arguments:
            if rungs := range(min(_LARGE, term.high) - 1, max(LEAST_ARGUMENT, term.low) - 1, -1):
                yield Ladder(rungs, partial(_at_most, _name(term)), "alone")
        for term in self._arguments + self._block:
            most = _LARGE if term in self._arguments else _MULTIPLES[-1]
            if rungs := range(max(term.low, 0) + 1, min(most, term.high) + 1):
                yield Ladder(rungs, partial(_at_least, _name(term)), "alone")
