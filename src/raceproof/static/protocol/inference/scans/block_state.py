"""The registers and the memory of a whole block, and what each instruction does to them.

Each instruction is run for all threads before the next. That is one legal schedule, and without a race every schedule
gives the same values, unless a lock or flag decides their order. So after an acquire, and after a `__syncwarp` that
only some lanes are at, shared memory is unknown until the next barrier.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from raceproof.ir import folding
from raceproof.ir import instructions as ins
from raceproof.ir.launch import Triple, coordinates
from raceproof.ir.pointsto import PointsTo, may_alias
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Address, Allocation, Constant, Register, Type, Value
from raceproof.static.protocol.inference.relevance import Relevance
from raceproof.static.protocol.inference.scans.values import (
    Content,
    Data,
    Held,
    Spread,
    Total,
    added,
    has_totals,
    own_part,
    spread_of,
)

_WORD_SIZES = (2, 4, 8, 16)


class Route(NamedTuple):
    """Who executes a piece of code."""

    threads: frozenset[int]
    choices: frozenset[object] = frozenset()  # the unknown branches that the whole block took alike to get here
    is_doubtful: bool = False  # data decides, thread by thread, which of `threads` really come


class _StoredValue(NamedTuple):
    kind: Type
    content: Content
    choices: frozenset[object]  # it is there only if these were made


class BlockState:
    def __init__(self, size: Triple, pointers: PointsTo, relevance: Relevance) -> None:
        self.registers: dict[Register, Held] = {}
        self.repeating: set[Register] = set()  # assigned in a loop that is run round by round, so no term names them
        self.calm_under: frozenset[object] | None = frozenset()  # the choices under which no acquire is in effect
        self._size, self._pointers, self._relevance = size, pointers, relevance
        self._threads = size[0] * size[1] * size[2]
        self._memory: dict[Allocation, dict[tuple[int, int], _StoredValue]] = {}

    def held(self, value: Value) -> Held:
        if isinstance(value, Register):
            return self.registers.get(value) or Data(value, Spread.THREAD)
        return value if isinstance(value, Constant | Address) else {0: None}

    def content(self, held: Held, thread: int) -> Content:
        if isinstance(held, Data):
            is_named = held.origin not in self.repeating and held.origin.type.kind == "int"
            return own_part(held, thread) if is_named else None
        return held.get(thread) if isinstance(held, dict) else held

    def is_calm(self, route: Route) -> bool:
        return self.calm_under is not None and self.calm_under <= route.choices

    def forget(self, addresses: Iterable[Value]) -> None:
        targets = {target for address in addresses for target in self._pointers.targets(address)}
        for allocation in [each for each in self._memory if any(may_alias(each, target) for target in targets)]:
            del self._memory[allocation]

    def execute(self, instruction: ins.Instruction, route: Route) -> None:
        effects, result = instruction.effects(), instruction.result
        if isinstance(instruction, ins.Store) and not instruction.atomicity:
            self._store(instruction, route)
        elif effects.writes:
            self.forget(effects.writes)
        if isinstance(instruction, ins.Barrier) and not route.is_doubtful and not self.is_calm(route):
            self.calm_under = route.choices
        is_warp_barrier = isinstance(instruction, ins.WarpOperation) and instruction.op == "sync"
        if effects.acquires or (is_warp_barrier and not self._has_whole_warps(route)):
            self.calm_under = None
        if result in self._relevance.registers and result and not isinstance(instruction, ins.Phi):
            spread = self._spread(instruction)
            self.registers[result] = settled(self._result(instruction, result.type, route), Data(result, spread))

    def _has_whole_warps(self, route: Route) -> bool:
        warps = {thread // WARP_SIZE for thread in route.threads}
        lanes = sum(min(WARP_SIZE, self._threads - warp * WARP_SIZE) for warp in warps)
        return not route.is_doubtful and lanes == len(route.threads)

    def _spread(self, instruction: ins.Instruction) -> Spread:
        """Of its result, in case that is unknown."""
        match instruction:
            case ins.Geometry():
                return Spread.BLOCK
            case ins.WarpOperation("ballot" | "add", mask) if mask:
                return max(Spread.WARP, spread_of(self.held(mask)))  # each half of a warp may vote by itself
            case ins.Load(address) if not all(map(self._pointers.is_read_only, self._pointers.targets(address))):
                return Spread.THREAD
            case ins.Binary() | ins.Compare() | ins.Cast() | ins.Select() | ins.Offset() | ins.Compute() | ins.Load():
                return max((spread_of(self.held(each)) for each in instruction.operands()), default=Spread.BLOCK)
        return Spread.THREAD

    def _result(self, instruction: ins.Instruction, kind: Type, route: Route) -> Held | None:
        operands = list(map(self.held, instruction.operands()))
        match instruction:
            case ins.Geometry("blockDim", axis):
                return Constant(kind, self._size[axis])
            case ins.Geometry("threadIdx", axis):
                return {each: Constant(kind, coordinates(each, self._size)[axis]) for each in route.threads}
            case ins.Geometry("linear"):
                return {each: Constant(kind, each) for each in route.threads}
            case ins.Load(address, None):
                return self._load(self.held(address), kind, route)
            case ins.WarpOperation(op, mask) if op.startswith("shuffle") and mask and not route.is_doubtful:
                return self._shuffle(instruction, self.held(mask), route)
            case ins.Select(condition, if_true, if_false) if not isinstance(self.held(condition), Data):
                test, *arms = map(self.held, (condition, if_false, if_true))
                if isinstance(test, Constant):
                    return arms[test.bits]
                is_data = any(isinstance(arm, Data) for arm in arms) and not any(map(has_totals, arms))
                return None if is_data else self._each(_selected, [test, *arms], route)
            case ins.Binary("add" | "sub" as op, left, right) if any(map(has_totals, operands)):
                sides = [self.held(left), self.held(right)]
                return self._each(lambda *two: _summed(op, *two), sides, route)
            case ins.Cast("bitcast", value) if value.type == kind:
                return operands[0]
            case ins.Binary() | ins.Compare() | ins.Cast() | ins.Offset():
                if not any(isinstance(each, Data) for each in operands):
                    return self._each(lambda *known: _folded(instruction, kind, *known), operands, route)
        return None

    def _each(self, compute: Callable[..., Content], operands: list[Held], route: Route) -> Held | None:
        if all(isinstance(each, Constant | Address) for each in operands):
            result = compute(*operands)
            return None if isinstance(result, Total) else result
        return {thread: compute(*[self.content(each, thread) for each in operands]) for thread in route.threads}

    def _shuffle(self, shuffle: ins.WarpOperation, mask: Held, route: Route) -> Held:
        value, *how = map(self.held, shuffle.arguments)
        result: dict[int, Content] = dict.fromkeys(route.threads)
        for thread in route.threads:
            known = [each.bits for held in (mask, *how) if isinstance(each := self.content(held, thread), Constant)]
            if len(known) == 3:
                lane = _source_lane(shuffle.op, thread % WARP_SIZE, *known[1:])
                source = thread - thread % WARP_SIZE + lane
                if source in route.threads and known[0] >> lane & 1:
                    result[thread] = self.content(value, source)
        return result

    def _place(self, address: Content, thread: int, route: Route) -> tuple[Allocation, tuple[int, int], bool] | None:
        """The allocation, the word in it with its owner, and whether this run shows what that holds."""
        if not isinstance(address, Address):
            return None
        space = address.allocation.space
        is_followed = space == "local" or (space == "shared" and self.is_calm(route))
        return address.allocation, (thread if space == "local" else 0, address.offset), is_followed

    def _load(self, address: Held, kind: Type, route: Route) -> Held | None:
        result: dict[int, Content] = dict.fromkeys(route.threads)
        for thread in () if isinstance(address, Data) else route.threads:
            place = self._place(self.content(address, thread), thread, route)
            stored = self._memory.get(place[0], {}).get(place[1]) if place and place[2] else None
            if stored and stored.kind == kind and stored.choices <= route.choices:
                result[thread] = stored.content
        return result

    def _store(self, store: ins.Store, route: Route) -> None:
        address, value, kind = self.held(store.address), self.held(store.value), store.value.type
        places = (
            {}
            if isinstance(address, Data)
            else {thread: self._place(self.content(address, thread), thread, route) for thread in route.threads}
        )
        if not places or not all(place and place[1][1] % kind.size == 0 for place in places.values()):
            return self.forget([store.address])
        for thread, place in places.items():
            assert place
            allocation, (owner, start), is_followed = place
            words = self._memory.setdefault(allocation, {})
            # Words are aligned, so one that overlaps this starts inside it, or at the start of a wider slot.
            for other in {*range(start + 1, start + kind.size), *(start - start % size for size in _WORD_SIZES)}:
                if (old := words.get((owner, other))) and other + old.kind.size > start:
                    del words[owner, other]
            content = self.content(value, thread) if is_followed and not route.is_doubtful else None
            words[owner, start] = _StoredValue(kind, content, route.choices)


def settled(held: Held | None, unknown: Data) -> Held:
    """A register that is unknown for some threads and holds no sum becomes data of its own, which sums can be of."""
    is_lost = isinstance(held, dict) and None in held.values() and not has_totals(held)
    return unknown if held is None or is_lost else held


def _selected(test: Content, if_false: Content, if_true: Content) -> Content:
    return (if_true if test.bits else if_false) if isinstance(test, Constant) else None


def _summed(op: str, left: Content, right: Content) -> Content:
    if isinstance(left, Constant) and isinstance(right, Constant):
        return folding.evaluate_binary(op, left, right)
    return added(left, right, 1 if op == "add" else -1)


def _folded(instruction: ins.Instruction, kind: Type, *operands: Content) -> Content:
    match instruction, operands:
        case ins.Binary(op), (Constant() as left, Constant() as right):
            return folding.evaluate_binary(op, left, right)
        case ins.Compare(op), (Constant() as left, Constant() as right):
            return folding.evaluate_comparison(op, left, right)
        case ins.Cast("zext" | "trunc" | "sext" as op), (Constant() as value,):
            return folding.constant(kind, folding.signed_value(value) if op == "sext" else value.bits)
        case ins.Offset(_, indices, distance), (Address() as base, *positions):
            numbers = [folding.signed_value(each) for each in positions if isinstance(each, Constant)]
            if len(numbers) == len(indices):
                distance += sum(number * scale for number, (_, scale) in zip(numbers, indices, strict=True))
                return base._replace(offset=base.offset + distance)
    return None


def _source_lane(op: str, lane: int, distance: int, packed: int) -> int:
    """As PTX defines `shfl.sync`."""
    distance, segment = distance % WARP_SIZE, (packed >> 8) % WARP_SIZE
    limit = lane & segment | packed % WARP_SIZE & ~segment
    source = {
        "shuffle_idx": lane & segment | distance & ~segment,
        "shuffle_up": lane - distance,
        "shuffle_down": lane + distance,
        "shuffle_xor": lane ^ distance,
    }[op]
    return source if (source >= limit if op == "shuffle_up" else source <= limit) else lane
