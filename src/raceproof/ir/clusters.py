"""The instructions of thread block clusters, and `elect.sync`.

`Kernel.cluster` is the cluster's size. A block's place in it is arithmetic on `blockIdx`, with x running fastest.
"""

from dataclasses import dataclass
from typing import Literal

from raceproof.ir.effects import Effects, Synchronisation
from raceproof.ir.instructions import Instruction, Pure
from raceproof.ir.values import Value


@dataclass(eq=False)
class MapShared(Pure):
    """`mapa`: the pointer to the same place in the shared memory of the cluster's block `rank`.

    `address` may itself lead to another block. Offsets and window casts keep a pointer's block.
    """

    address: Value
    rank: Value


@dataclass(eq=False)
class ClusterBarrier(Instruction):
    """Half of `barrier.cluster`. A `wait` ends when each thread of the cluster has arrived as often, or has exited.

    A `relaxed` arrival orders only its block's start and the `init`s that its thread has fenced.
    """

    op: Literal["arrive", "wait"]
    relaxed: bool = False
    aligned: bool = False

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.COUNTED)


@dataclass(eq=False)
class BlockLifetime(Pure):
    """Stands in a finding for a block's start or end, which count as writes of its shared memory. No kernel has one."""

    edge: Literal["start", "end"]


@dataclass(eq=False)
class Elect(Instruction):
    """`elect.sync`: the lanes of `mask` meet, and get the i32 number of any one of them, the same for the same mask."""

    mask: Value

    def effects(self) -> Effects:
        return Effects(synchronisation=Synchronisation.LANES_MEET, partners=(self.mask,))
