"""Finds the uses of a `wgmma`'s accumulator that may come before the wait for it.

    wgmma(d, a, b); commit_group();
    out[t] = d[0];                        // a RegisterConflict goes here
    wait_group<0>();

A result may be moved freely (through phis, bit casts and local arrays) and passed to a product of the same shape, since
a compiler keeps it in one register throughout. Anything else is a use. If no path leads from a product to a use without
a wait that covers it, nothing is added. Otherwise each value gets a ticket, the number of its group, and the use a
`RegisterConflict` that happens exactly when that group is still in flight.

A left factor in registers is busy too. `slices` keeps the variables that hold one in memory, and a write to such a
register conflicts with a product that is not waited for. A variable that a loop declares anew before the commit gets
other registers, since the compiler unrolls such a loop.

A product also needs a `wgmma.fence` after the kernel's start, and after the last use of its accumulator.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import Fragment, WarpgroupProduct
from raceproof.ir.effects import Queue
from raceproof.ir.flow import Graph
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.values import Allocation, Value


class FactorIn(NamedTuple):
    """Stands for the registers of left factors in a local variable."""

    variable: Allocation
    product: Literal["started", "started in an earlier life", "committed"]


Holder = Value | Allocation | FactorIn
# For each holder, the products that it may be waiting for, each with the fewest commits that can have followed it.
_Busy = dict[Holder, dict[WarpgroupProduct, int]]
WATCHED: tuple[Literal["started", "committed"], ...] = ("started", "committed")
_OLDEST = 64  # no wait leaves this many groups in flight


class Accumulators:
    """Where the results of a kernel's products can go."""

    def __init__(self, kernel: Kernel) -> None:
        self._points_to = PointsTo(kernel)
        self._graph = Graph(kernel.blocks[0])
        self.definitions: dict[Value, ins.Instruction] = {
            each.result: each for each in kernel.instructions() if each.result
        }
        self.products = [each for each in kernel.instructions() if isinstance(each, WarpgroupProduct)]
        self._moves = {each: moves for each in kernel.instructions() if (moves := list(self._moves_of(each)))}
        onward = defaultdict(list)
        for source, target in (move for moves in self._moves.values() for move in moves):
            onward[source].append(target)
        self.reached: dict[WarpgroupProduct, set[Holder]] = {}
        for product in self.products:
            reached = self.reached[product] = set()
            pending: list[Holder] = [product.result] if product.result else []
            while pending:
                if (holder := pending.pop()) not in reached:
                    reached.add(holder)
                    pending += onward[holder]
        self.holders = set[Holder]().union(*self.reached.values())

    def locals_at(self, address: Value) -> frozenset[Allocation]:
        """Empty unless the address surely leads to local memory."""
        targets = self._points_to.targets(address)
        return targets if all(each.space == "local" for each in targets) else frozenset()

    def _moves_of(self, instruction: ins.Instruction) -> Iterator[tuple[Holder, Holder]]:
        sources: list[Holder] = []
        targets: list[Holder] = [instruction.result] if instruction.result else []
        match instruction:
            case Fragment(value) | ins.Cast("bitcast", value):
                sources = [value]
            case ins.Phi(incoming):
                sources = [value for _, value in incoming]
            case ins.Select(_, if_true, if_false):
                sources = [if_true, if_false]
            case ins.Load(address):
                sources = [*self.locals_at(address)]
            case ins.Store(address, value):
                sources, targets = [value], [*self.locals_at(address)]
            case ins.Copy(target, source):
                sources, targets = [*self.locals_at(source)], [*self.locals_at(target)]
        return ((source, target) for source in sources for target in targets)

    def _loaded_from(self, value: Value) -> Value | None:
        match self.definitions.get(value):
            case ins.Cast("bitcast", inner):
                return self._loaded_from(inner)
            case ins.Load(address):
                return address
        return None

    def factor_places(self, product: WarpgroupProduct) -> list[Value]:
        """The addresses of its left factor's registers."""
        places = map(self._loaded_from, product.left) if isinstance(product.left, list) else ()
        return [each for each in places if each and self.locals_at(each)]

    def _overwritten(self, instruction: ins.Instruction) -> Iterator[FactorIn]:
        if not (isinstance(instruction, ins.Store) and self._loaded_from(instruction.value) == instruction.address):
            for address in instruction.effects().writes:
                yield from (FactorIn(each, state) for each in self.locals_at(address) for state in WATCHED)

    def used_by(self, instruction: ins.Instruction) -> list[Holder]:
        """The holders that it reads as numbers, or overwrites."""
        used: list[Holder] = []
        match instruction:
            case ins.Store(address, value) if instruction in self._moves:
                used = [] if value in self.holders else [*self.locals_at(address)]
            case ins.Fill(target):
                used = [*self.locals_at(target)]
            case ins.Copy(target, source) if instruction not in self._moves:
                used = [*self.locals_at(source), *self.locals_at(target)]
            case WarpgroupProduct(left):
                used = [*left] if isinstance(left, list) else []
            case _ if instruction not in self._moves and not isinstance(instruction, ins.Bind):
                used = [*instruction.operands()]
        return [each for each in used if each in self.holders]

    def early_uses(self) -> dict[ins.Instruction, dict[Holder, set[WarpgroupProduct]]]:
        """The uses that some path reaches while one of these products may be in flight."""
        after: dict[ins.Block, _Busy] = {}
        found: dict[ins.Instruction, dict[Holder, set[WarpgroupProduct]]] = defaultdict(lambda: defaultdict(set))
        changed = True
        while changed:
            changed = False
            for block in self._graph.order:
                busy = self._on_entry(block, after)
                for instruction in block.instructions:
                    for holder, product in self._conflicts(instruction, busy) if busy else ():
                        found[instruction][holder].add(product)
                    busy = self._after(instruction, busy)
                changed |= after.get(block) != busy
                after[block] = busy
        return found

    def _on_entry(self, block: ins.Block, after: dict[ins.Block, _Busy]) -> _Busy:
        busy: _Busy = {}
        for source in self._graph.predecessors[block]:
            before = after.get(source, {})
            chosen = {phi.result: dict(phi.incoming)[source] for phi in block.phis() if phi.result} if before else {}
            for holder in dict.fromkeys((*before, *chosen)):
                _merge(busy, holder, before.get(chosen.get(holder, holder), {}))  # type: ignore[arg-type]
        return busy

    def _conflicts(self, instruction: ins.Instruction, busy: _Busy) -> Iterator[tuple[Holder, WarpgroupProduct]]:
        for holder in (*self.used_by(instruction), *self._overwritten(instruction)):
            yield from ((holder, product) for product in busy.get(holder, ()))
        if isinstance(instruction, WarpgroupProduct):
            for holder in instruction.accumulator:
                others = (each for each in busy.get(holder, ()) if _shape(each) != _shape(instruction))
                yield from ((holder, product) for product in others)

    def _after(self, instruction: ins.Instruction, busy: _Busy) -> _Busy:
        """The inner tables are shared between states, and never changed."""
        match instruction:
            case ins.CommitCopies(Queue.PRODUCTS):
                for factor in [each for each in busy if isinstance(each, FactorIn) and each.product != "committed"]:
                    _merge(busy, factor._replace(product="committed"), busy.pop(factor))
                return {
                    holder: {each: min(age + 1, _OLDEST) for each, age in held.items()} for holder, held in busy.items()
                }
            case ins.WaitCopies(pending, Queue.PRODUCTS):
                left = (
                    (holder, {each: age for each, age in held.items() if age <= pending})
                    for holder, held in busy.items()
                )
                return {holder: held for holder, held in left if held}
            case WarpgroupProduct(result=result) if result:
                busy[result] = {instruction: 0}
                for variable in (each for place in self.factor_places(instruction) for each in self.locals_at(place)):
                    _merge(busy, FactorIn(variable, "started"), {instruction: 0})
            case ins.Declare(variable):
                started = busy.pop(FactorIn(variable, "started"), {})
                _merge(busy, FactorIn(variable, "started in an earlier life"), started)
            case ins.Phi():
                pass
            case _:
                if instruction.result:
                    busy.pop(instruction.result, None)
                for source, target in self._moves.get(instruction, ()):
                    _merge(busy, target, busy.get(source, {}))
        return busy


def _shape(product: WarpgroupProduct) -> object:
    return len(product.accumulator), product.types[0], product.right.depth // product.right.element_bytes


def _merge(busy: _Busy, holder: Holder, more: dict[WarpgroupProduct, int]) -> None:
    known = busy.get(holder)
    if more and known is not more:
        busy[holder] = (
            {**known, **{each: min(age, known.get(each, age)) for each, age in more.items()}} if known else more
        )
