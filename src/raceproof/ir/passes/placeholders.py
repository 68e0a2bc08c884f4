"""Instructions that stand for a question which the passes settle. None is left in a kernel that is checked."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.effects import Completion, Effects, MemoryRange, Synchronisation
from raceproof.ir.values import Value


@dataclass(eq=False)
class InSpace(ins.Pure):
    """`__isShared(pointer)` and its kin. `address_spaces` answers it once it knows where the pointer comes from."""

    pointer: Value
    space: str


@dataclass(eq=False)
class OwnerRank(ins.Pure):
    """`getctarank`: the i32 rank of the block that the pointer leads to. `cluster_ranks` answers it."""

    pointer: Value


@dataclass(eq=False)
class UnknownCallee(ins.Instruction):
    """Reached if a called pointer is none of the `candidates`. `indirect_calls` removes it or gives up on it."""

    pointer: Value
    candidates: frozenset[Value]
    names: tuple[str, ...]  # of the candidates; none if the pointer could also name a function that is not among them

    def effects(self) -> Effects:
        return Effects(unknown=True)


@dataclass(eq=False)
class DescriptorPart(ins.Pure):
    """The pointer in a matrix descriptor's low 14 bits, or the i64 of its other bits. See `descriptors`."""

    part: Literal["start", "layout"]
    descriptor: Value


@dataclass(eq=False)
class ProductFence(ins.Instruction):
    """`wgmma.fence`, which only `busy_registers` needs."""

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COMPLETES)


# These wait for `launch_binding`, since only a launch settles them.


class Usage(NamedTuple):
    writes: bool
    atomic_bytes: int = 0  # for an atomic update whose scope is at least the device


@dataclass(eq=False)
class DeviceLaunch(ins.Instruction):
    """Starts a grid of `child`, which may use the memory behind these pointers, and these variables."""

    child: str
    pointers: list[tuple[Value, Usage]]
    variables: list[tuple[str, Usage]]
    stream: Value

    def effects(self) -> Effects:
        return Effects(unknown=True)


@dataclass(eq=False)
class ClusterPlace(ins.Pure):
    """An i32 that follows from the cluster's size: along `axis`, or over all three if that is None.

    `size` counts a cluster's blocks and `block` is the block's place among them. `clusters` and `cluster` are the same
    for the grid's clusters.
    """

    variable: Literal["size", "block", "clusters", "cluster"]
    axis: int | None


@dataclass(eq=False)
class TensorCopy(ins.Instruction):
    """A `BulkCopy` between `shared` and a box. `handle` is the map's first eight bytes, which show its origin."""

    loads: bool
    shared: Value
    handle: Value
    corner: tuple[Value, ...]
    completion: Completion
    reduction: str | None = None  # as PTX spells it, since the map has the type
    multicast: Value | None = None

    def effects(self) -> Effects:
        return Effects((MemoryRange(self.shared, (), not self.loads, self.loads),), unknown=True)
