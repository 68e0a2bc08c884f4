"""Builds the memory that a run starts with, from the user's arrays, a witness's cells and invented fills.

A race counts only in a launch that the user allows. So invented contents are made to meet `range`, `distinct` and
`sorted`, and a witness that cannot meet them is not run.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.expression import Item, show, walk
from raceproof.dynamic.emulator import Buffer, Pattern
from raceproof.dynamic.launch_values import LaunchConstraints, Place, Valuation
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.ir.pointsto import LOADED, PointsTo
from raceproof.ir.values import Allocation, Field
from raceproof.results import Cell, Filling

if TYPE_CHECKING:
    from raceproof.dynamic.arrays import Array

MAX_SORTED_PREFIX = 1 << 20


class BrokenAssumptionError(Exception):
    """A witness cannot be run within what the launch assumes."""


class ElementFacts(NamedTuple):
    """What holds for every element of an array."""

    low: int
    high: int  # excluded
    distinct: bool
    sorted: bool


class InitialMemory(NamedTuple):
    buffers: dict[str, Buffer]
    cells: tuple[Cell, ...]
    lengths: dict[str, int]  # invented contents meet their assumptions from index 0 up to here only


class LaunchArrays:
    """The arrays of one kernel under one launch."""

    def __init__(self, kernel: Kernel, launch: Launch, points_to: PointsTo, constraints: LaunchConstraints) -> None:
        self._follows_pointers = any(
            LOADED in points_to.targets(address)
            for instruction in kernel.instructions()
            for address in (*instruction.effects().reads, *instruction.effects().writes)
        )
        self.launch, self.constraints = launch, constraints
        self.by_name = {allocation.name: allocation for allocation in kernel.allocations}
        self._holder = {name: pointee.name for name, pointee in points_to.pointees.items()}
        self.counters = {
            target
            for update in kernel.instructions()
            if isinstance(update, ins.Update) or (isinstance(update, ins.Store) and update.atomicity)
            for target in points_to.targets(update.address)
            if target.initial is not None and target.space == "global"
        }

    def holder(self, name: str) -> str:
        """The name under which a run knows this array, which differs for aliased arguments."""
        return self._holder.get(name, name)

    @cached_property
    def given(self) -> dict[str, "Array"]:
        if not self.launch.arrays:
            return {}
        from raceproof.dynamic.arrays import load_array

        return {self.holder(name): load_array(array, self.by_name[name]) for name, array in self.launch.arrays.items()}

    def inventable(self) -> Iterator[Allocation]:
        for name, allocation in self.by_name.items():
            free = not allocation.immutable and allocation not in self.counters and name not in self.given
            # Shared memory starts as noise, in which a pointer would lead nowhere.
            filled = allocation.space in ("global", "constant") or (
                allocation.space == "shared" and has_pointers(allocation)
            )
            if free and filled and self.holder(name) == name:
                yield allocation

    def can_hold(self, cell: Cell) -> bool:
        """False for an array that the user gave, and for a number in the place of a pointer that is followed."""
        allocation = self.by_name.get(cell.array)
        if allocation is None or self.holder(cell.array) in self.given:
            return False
        field = field_at(allocation, cell.offset)
        return not (self._follows_pointers and cell.bits and field and field.type.kind == "pointer")

    def _width(self, name: str) -> int:
        element = self.by_name[name].element
        return element.size if element else 1

    def _integers(self, name: str) -> "Array":
        signed = self.constraints.item_bounds[name][0] < 0
        return self.given[self.holder(name)].reshape(-1).view(f"<{'i' if signed else 'u'}{self._width(name)}")

    def known_items(self, values: Valuation, cells: tuple[Cell, ...]) -> dict[Place, int]:
        """The values that the user's arrays and these cells give to the arrays that assumptions speak of."""
        parts = [part for whole in (*self.constraints.relations, *self.constraints.facts) for part in walk(whole)]
        spoken_of = {part.array for part in parts if isinstance(part, Item)} | {f.array for f in self.constraints.facts}
        items = {}
        for name in spoken_of:
            width, (low, _) = self._width(name), self.constraints.item_bounds[name]
            for cell in cells:
                if self.holder(cell.array) == self.holder(name):
                    if cell.size % width or cell.offset % width:
                        raise BrokenAssumptionError(f"it sets part of an element of {name}")
                    raw = cell.bits.to_bytes(cell.size, "little")
                    for start in range(0, cell.size, width):
                        value = int.from_bytes(raw[start : start + width], "little", signed=low < 0)
                        items[name, (cell.offset + start) // width] = value
        for part in parts:
            if isinstance(part, Item) and self.holder(part.array) in self.given:
                try:
                    index = values.of(part.position)
                    items[part.array, index] = int(self._integers(part.array)[index])
                except (KeyError, IndexError, ZeroDivisionError) as problem:
                    raise InputError(f"the array given for {part.array} does not fix {show(part)}") from problem
        return items

    def facts(self, values: Valuation) -> dict[str, ElementFacts]:
        found: dict[str, ElementFacts] = {}
        for fact in self.constraints.facts:
            name, (least, greatest) = self.holder(fact.array), self.constraints.item_bounds[fact.array]
            known = found.get(name, ElementFacts(least, greatest + 1, False, False))
            if fact.kind == "range":
                try:
                    low, high = map(values.of, fact.bounds)
                except (KeyError, ZeroDivisionError) as problem:
                    raise BrokenAssumptionError(f"{show(fact)} has no value") from problem
                known = known._replace(low=max(low, known.low), high=min(high, known.high))
            found[name] = known._replace(
                distinct=known.distinct or fact.kind == "distinct", sorted=known.sorted or fact.kind == "sorted"
            )
        return found

    def memory(self, values: Valuation, cells: tuple[Cell, ...], fillings: tuple[Filling, ...]) -> InitialMemory:
        """`values` holds the elements of `cells` that assumptions speak of."""
        patterns = {filling.array: Pattern(*filling[1:]) for filling in fillings if filling.array in self.by_name}
        buffers = {name: Buffer(pattern=pattern) for name, pattern in patterns.items()}
        buffers |= {name: Buffer(array.tobytes(), array.nbytes) for name, array in self.given.items()}
        items = {(self.holder(name), index): value for (name, index), value in values.items.items()}
        if any(items[self.holder(name), index] != value for (name, index), value in values.items.items()):
            raise BrokenAssumptionError("it gives two values to one element of aliased arrays")
        lengths = {}
        for name, facts in self.facts(values).items():
            if name in self.given:
                self._check_given(name, facts)
                continue
            if facts.low >= facts.high:
                raise BrokenAssumptionError(f"no value lies in the range of {name}")
            own = {index: value for (array, index), value in items.items() if array == name}
            pattern = _within(patterns.get(name, Pattern()), facts)
            if facts.sorted:
                buffers[name], lengths[name] = _sorted(pattern, facts, own, self._width(name))
            elif facts.distinct:
                pattern = _distinct(pattern, facts, own)
                buffers[name], lengths[name] = Buffer(pattern=pattern), pattern.high - pattern.low
                items |= {(name, index): value for index, value in own.items()}
            else:
                buffers[name] = Buffer(pattern=pattern)
        solved = [
            Cell(name, index * (width := self._width(name)), width, value % (1 << 8 * width))
            for (name, index), value in items.items()
        ]
        every = [*(cell._replace(array=self.holder(cell.array)) for cell in cells), *solved]
        return InitialMemory(
            buffers, tuple(dict.fromkeys(cell for cell in every if cell.array not in self.given)), lengths
        )

    def _check_given(self, name: str, facts: ElementFacts) -> None:
        values = self._integers(name)
        problem = None
        if values.size and not facts.low <= int(values.min()) <= int(values.max()) < facts.high:
            problem = f"range({name}, {facts.low}, {facts.high})"
        elif facts.sorted and (values[1:] < values[:-1]).any():
            problem = f"sorted({name})"
        elif facts.distinct and len(set(values.tolist())) < values.size:
            problem = f"distinct({name})"
        if problem:
            raise InputError(f"the array given for {name} breaks the assumption {problem}")

    def overran(self, memory: InitialMemory, touched: Mapping[str, range]) -> str | None:
        """An array that the run used beyond the stretch in which its contents meet the assumptions."""
        for name, length in memory.lengths.items():
            span = touched.get(name, range(0))
            if span.start < 0 or span.stop > length * self._width(name):
                return name
        return None


def field_at(allocation: Allocation, offset: int) -> Field | None:
    element = allocation.element
    return next((each for each in element.fields if each.offset == offset % element.size), None) if element else None


def has_pointers(allocation: Allocation) -> bool:
    return bool(allocation.element and any(field.type.kind == "pointer" for field in allocation.element.fields))


def _within(pattern: Pattern, facts: ElementFacts) -> Pattern:
    low = min(max(pattern.low, facts.low), facts.high - 1)
    return pattern._replace(low=low, high=min(max(low + pattern.high - pattern.low, low + 1), facts.high))


def _distinct(pattern: Pattern, facts: ElementFacts, own: dict[int, int]) -> Pattern:
    """A pattern of distinct values. `own` holds elements that are already set.

    Where one of those takes a value that the pattern has elsewhere, that other element is added to `own` with a spare.
    """
    low = max(facts.low, 0) if facts.high > 0 and facts.low < -(1 << 30) else facts.low
    high = min(facts.high, low + (1 << 40))
    if not own:
        shuffled = pattern.kind == "random" and high - low <= 1 << 16
        return Pattern("permutation" if shuffled else "iota", low, high)
    spare = sorted({low + index for index in own if 0 <= index < high - low} - set(own.values()))
    for value in list(own.values()):
        if low <= value < high and value - low not in own:
            if not spare:
                raise BrokenAssumptionError("its elements leave no room for distinct values")
            own[value - low] = spare.pop()
    return Pattern("iota", low, high)


def _sorted(pattern: Pattern, facts: ElementFacts, own: dict[int, int], width: int) -> tuple[Buffer, int]:
    """Ascending contents that include the elements in `own`, and the length up to which they can ascend."""
    step = max(pattern.step if pattern.kind != "constant" else 0, facts.distinct)
    high = min(facts.high, 1 << 62)
    if own and not 0 <= min(own) <= max(own) < MAX_SORTED_PREFIX:
        raise BrokenAssumptionError("it sets an element too far into a sorted array")
    values: list[int] = []
    for index in sorted(own):
        while len(values) < index:
            ceiling = own[index] - (index - len(values)) * facts.distinct
            values.append(min(values[-1] + step if values else pattern.low, ceiling))
        values.append(own[index])
    ascending = zip([facts.low - facts.distinct, *values], values, strict=False)
    if any(later < earlier + facts.distinct for earlier, later in ascending):
        raise BrokenAssumptionError("its elements leave no room for ascending values")
    low = values[-1] - (len(values) - 1) * step if values else pattern.low
    data = b"".join((value % (1 << 8 * width)).to_bytes(width, "little") for value in values)
    length = (high - 1 - low) // step + 1 if facts.distinct else 1 << 60
    return Buffer(data, pattern=Pattern("ascending", low, high, step)), length
