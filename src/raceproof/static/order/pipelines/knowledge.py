"""Which accesses each role, barrier and group of operations is ordered after.

    ring[k % 2][t] = x;      // two items for this role: stage 0 and stage 1

An item is one site of one role at one stage. Only its latest execution is tracked: whoever is ordered after that is
ordered after the earlier ones too. So knowledge is a finite set of bits, and executing an item clears its bits in every
holder. Marks are items that stand for no access, but for the end of a phase, a wait, or a block's start.

An item has three bits. The first says that it is ordered before ordinary accesses. The second says so for the async
proxy: an ordinary access gets it from a proxy fence. The third says so for asynchronous writes alone, which is what the
allowances for CUTLASS give. In tensor memory the second comes instead from the fence before a synchronisation, and the
third from the fence after it.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import TensorCoreOperation
from raceproof.ir.footprints import TENSOR_MEMORY
from raceproof.ir.values import Allocation
from raceproof.static.order.pipelines.roles import Role
from raceproof.static.order.pipelines.script import Site
from raceproof.static.protocol.events import MemoryAccess

_BITS = 3


class BarrierPlace(NamedTuple):
    block: int
    allocation: Allocation
    offset: int


class TrackedItem(NamedTuple):
    site: Site
    role: Role
    stage: int | None  # None: any
    owner: int | None  # the block whose memory it touches; None: any
    barrier: BarrierPlace | None


class Items:
    """Numbers the items, and keeps masks of their first bits by kind."""

    def __init__(self, blocks: int) -> None:
        self.bits: dict[Hashable, int] = {}
        self.accesses = self.reads = self.tensor = self.inits = self.in_async_proxy = 0
        self.signals = 0  # the marks that any synchronisation passes on, as they say only what has happened
        self.ordinary = {"shared": 0, "global": 0}
        self.data_of: dict[Allocation, int] = defaultdict(int)
        self.of_role: dict[Role, int] = defaultdict(int)
        self.of_operation: dict[str, int] = defaultdict(int)  # in tensor memory
        self.on_barrier: dict[BarrierPlace, int] = defaultdict(int)  # what an arrival there passes on in any case
        self.holding_up: dict[BarrierPlace, int] = defaultdict(int)  # what must precede the end of a phase
        self.outliving = [0] * blocks  # accesses to each block's memory that its own end does not wait for

    def mark(self, *name: Hashable, is_signal: bool = True) -> int:
        if name not in self.bits:
            self.bits[name] = 1 << _BITS * len(self.bits)
            self.signals |= self.bits[name] * is_signal
        return self.bits[name]

    def bit(self, item: TrackedItem) -> int:
        if item not in self.bits:
            self.bits[item] = 1 << _BITS * len(self.bits)
            self._classify(item, self.bits[item])
        return self.bits[item]

    def _classify(self, item: TrackedItem, bit: int) -> None:
        touch = item.site.members[0]
        instruction, space = touch.instruction, touch.allocation.space
        self.accesses |= bit
        self.of_role[item.role] |= bit
        if touch.allocation.name == TENSOR_MEMORY:
            self.tensor |= bit
            self.of_operation[instruction.op if isinstance(instruction, TensorCoreOperation) else "free"] |= bit
        else:
            self.reads |= bit * (not touch.writes)
            self.in_async_proxy |= bit * touch.uses_async_proxy
            self.ordinary[space] |= bit * (not touch.uses_async_proxy)
            self.data_of[touch.allocation] |= bit * (not isinstance(instruction, ins.PhaseBarrier))
        if isinstance(instruction, ins.PhaseBarrier) and item.barrier:
            self.inits |= bit * (instruction.op == "init")
            self.on_barrier[item.barrier] |= bit * (touch.mode == "atomic")
        if space == "shared" and (touch.is_operation or item.owner != item.role.block):
            for block in range(len(self.outliving)) if item.owner is None else [item.owner]:
                self.outliving[block] |= bit

    def once_over(self, bit: int) -> int:
        """The bits that the end of the access gives."""
        return bit | (bit & self.in_async_proxy) << 1 | self.for_refills(bit)

    def for_refills(self, known: int) -> int:
        """What of it holds for an asynchronous write even without a fence, or across blocks at block scope."""
        return ((known | known >> 2) & (self.reads | self.in_async_proxy)) << 2

    def visible(self, known: int, touch: MemoryAccess) -> int:
        """The first bits of the items that the access may count on."""
        if not touch.uses_async_proxy:
            # Freeing tensor memory is not asynchronous, so it needs no fence.
            return known & ~self.tensor | known >> 2 & self.tensor if touch.asynchronous else known
        return known >> 1 & ~self.tensor | known >> 2 & (-1 if touch.writes else self.tensor)

    @staticmethod
    def with_all_bits(first_bits: int) -> int:
        return first_bits * ((1 << _BITS) - 1)

    def released(self, known: int) -> int:
        """Each thread needs its own fence after a synchronisation, so that bit is not passed on."""
        return known & ~(self.tensor << 2)


class Knowledge:
    def __init__(self) -> None:
        self.executed = 0
        self._held: dict[Hashable, int] = {}

    def copy(self) -> "Knowledge":
        other = Knowledge()
        other.executed, other._held = self.executed, dict(self._held)
        return other

    def frozen(self) -> Hashable:
        return self.executed, frozenset(self._held.items())

    def __getitem__(self, holder: Hashable) -> int:
        return self._held.get(holder, 0)

    def add(self, holder: Hashable, bits: int) -> None:
        if bits:
            self._held[holder] = self._held.get(holder, 0) | bits

    def take(self, holder: Hashable) -> int:
        return self._held.pop(holder, 0)

    def renew(self, bit: int) -> None:
        """The item executes again, and nobody is ordered after that yet."""
        if self.executed & bit:
            self.forget(bit)
        self.executed |= bit

    def forget(self, first_bits: int) -> None:
        others = ~Items.with_all_bits(first_bits)
        self.executed &= others
        self._held = {holder: rest for holder, bits in self._held.items() if (rest := bits & others)}

    def lacks(self, known: int, first_bits: int) -> bool:
        return bool(self.executed & first_bits & ~known)
