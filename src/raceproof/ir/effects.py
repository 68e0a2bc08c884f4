"""What an instruction does besides computing its result. Every analysis asks `Instruction.effects()` for this.

There is no default: an instruction class that does not declare its effects cannot even be defined.
"""

from enum import Enum, Flag, auto
from typing import NamedTuple

from raceproof.ir.scopes import Atomicity
from raceproof.ir.values import Value

MAX_ACCESS_BYTES = 16  # the widest load or store


def needed_alignment(size: int, promised: int = MAX_ACCESS_BYTES) -> int:
    """That of the widest access which moves part of `size` bytes, at an address that the source promises is aligned."""
    return min(promised, size & -size or 1, MAX_ACCESS_BYTES)


class MemoryRange(NamedTuple):
    """One range of memory that an instruction accesses."""

    address: Value
    extent: tuple[Value, ...] = ()  # the operands that decide how many bytes
    reads: bool = False
    writes: bool = False
    alignment: int = 1  # the instruction faults unless the address is a multiple of this

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.address, *self.extent)


class Synchronisation(Flag):
    NONE = 0
    BARRIER = auto()  # all threads of the block or the grid wait here
    WARP_BARRIER = auto()
    COUNTED = auto()  # a named barrier or an mbarrier, which orders whichever threads arrive
    COMPLETES = auto()  # commits asynchronous operations, or waits for them
    LANES_MEET = auto()  # the lanes of a mask wait for each other, which alone orders nothing


class Queue(Enum):
    """A thread has one list of committed groups for each of these."""

    COPIES = auto()  # cp.async
    BULK = auto()  # cp.async.bulk
    PRODUCTS = auto()  # wgmma
    TENSOR_LOADS = auto()  # tcgen05.ld, whose wait is a commit and a wait for all groups
    TENSOR_STORES = auto()  # tcgen05.st, likewise


class InGroup(NamedTuple):
    """The operation ends when its thread has committed it to a group of this queue, and waited for that group."""

    queue: Queue


class OnBarrier(NamedTuple):
    """The operation counts the bytes that it wrote at this mbarrier, and is over for those who see that phase end.

    It releases only its own accesses, not those that its thread made before. A multicast with `pair` counts
    each block's bytes in that block of its pair whose rank is as even or odd as that of `address`.
    """

    address: Value
    pair: bool = False


class UntilCommit(NamedTuple):
    """The operation is over for those who see the arrival of any later `tcgen05.commit` of its thread."""

    blocks: int  # its `cta_group`, which the commit must name too


# How the end of an asynchronous operation is observed. Until then it counts as a thread of its own.
Completion = InGroup | OnBarrier | UntilCommit
IN_COPY_GROUP = InGroup(Queue.COPIES)


class Effects(NamedTuple):
    memory: tuple[MemoryRange, ...] = ()
    atomicity: Atomicity | None = None  # of its accesses, or of a fence
    synchronisation: Synchronisation = Synchronisation.NONE
    partners: tuple[Value, ...] = ()  # the operands that decide whom it waits for
    completion: Completion | None = None  # set if its accesses go on after it
    unknown: bool = False  # it may do anything at all

    @property
    def reads(self) -> list[Value]:
        return [each.address for each in self.memory if each.reads]

    @property
    def writes(self) -> list[Value]:
        return [each.address for each in self.memory if each.writes]

    @property
    def addresses(self) -> list[Value]:
        return [each.address for each in self.memory]

    @property
    def synchronises(self) -> bool:
        """It orders accesses by waiting, or leaves some to be waited for. Fences and atomics are not among these."""
        return bool(self.synchronisation & ~Synchronisation.LANES_MEET or self.completion or self.unknown)

    @property
    def orders_by_memory(self) -> bool:
        """A fence, or an atomic that acquires or releases."""
        return self.atomicity is not None and self.atomicity.order != "relaxed"

    @property
    def acquires(self) -> bool:
        """After it the thread may see any store of another thread, wherever that stands in the program."""
        return Synchronisation.COUNTED in self.synchronisation or bool(self.atomicity and self.atomicity.acquires)


NO_EFFECTS = Effects()
