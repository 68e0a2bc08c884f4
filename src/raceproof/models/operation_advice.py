"""Names the rule that a race with one of Hopper's operations breaks, and its usual fix, in one sentence."""

from collections.abc import Sequence

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import (
    AsyncOperation,
    AsyncStore,
    BulkCopy,
    FreeTensorMemory,
    RegisterConflict,
    TensorCoreCommit,
    TensorCoreOperation,
    WarpgroupProduct,
)
from raceproof.ir.clusters import BlockLifetime, MapShared
from raceproof.ir.effects import OnBarrier
from raceproof.ir.values import Address, Value
from raceproof.models.operation_rules import Hazard

_ORDINARY = ins.Store | ins.Update | ins.Copy | ins.Fill | ins.TileAccess | ins.PhaseBarrier
_TENSOR_CORE = {"multiply": "mma", "copy": "cp", "shift": "shift", "load": "ld", "store": "st"}


def _named(instruction: ins.Instruction) -> str:
    match instruction:
        case BulkCopy(reduction=reduction):
            noun = "bulk reduction" if reduction else "bulk copy"
        case AsyncStore():
            noun = "asynchronous store"
        case WarpgroupProduct():
            noun = "wgmma"
        case TensorCoreOperation(op):
            noun = f"tcgen05.{_TENSOR_CORE[op]}"
        case TensorCoreCommit():
            noun = "tcgen05.commit"
        case ins.PhaseBarrier(op):
            noun = "arrival" if op.startswith("arrive") else "mbarrier operation"
        case _:
            noun = "write" if instruction.effects().writes else "read"
    return f"the {noun} at line {instruction.location.line}"


def _is_set_up(instruction: ins.Instruction) -> bool:
    return isinstance(instruction, ins.PhaseBarrier) and instruction.op == "init"


class OperationAdvisor:
    """`program` is the kernel's instructions in order, and `element` the one on which the two sides meet."""

    def __init__(self, program: Sequence[ins.Instruction], element: str, same_block: bool) -> None:
        self._program = program
        self._element = element
        self._same_block = same_block

    def advice(
        self, earlier: ins.Instruction, later: ins.Instruction, hazard: Hazard | None, writes: bool
    ) -> str | None:
        """None for a race that involves none of this. `writes` says whether the later side does."""
        for one, other in ((earlier, later), (later, earlier)):
            if isinstance(one, RegisterConflict):
                return self._registers(one)
            if isinstance(one, BlockLifetime):
                return self._lifetime(one, other)
        if hazard:
            return self._hazard(hazard, earlier, later)
        if _is_set_up(earlier) != _is_set_up(later):
            barrier = "__syncthreads" if self._same_block else "a cluster barrier"
            return f"an mbarrier's init is a plain write; put {barrier} between it and every other thread's use"
        if isinstance(earlier, AsyncOperation):
            return self._in_flight(earlier, later, writes)
        if isinstance(later, AsyncOperation):
            if earlier.effects().writes:
                return (
                    f"{_named(later)} may start before {_named(earlier)}; order them with a barrier,"
                    " and put fence.proxy.async after the write"
                )
            return (
                f"{_named(later)} may overwrite {self._element} before {_named(earlier)}; start it only after a barrier"
                " or an mbarrier phase at which every reader has arrived"
            )
        return None

    def unconfirmed(self, operation: ins.Instruction, other: ins.Instruction, writes: bool) -> str:
        """With no run, it is not known which side comes first. `writes` says whether the other side does."""
        in_flight = self.advice(operation, other, None, writes) or ""
        in_async_proxy = isinstance(operation, AsyncOperation) and not isinstance(operation, AsyncStore)
        if not (in_async_proxy and writes and isinstance(other, _ORDINARY)):
            return in_flight
        if _is_set_up(other):
            return f"{in_flight}, and fence.mbarrier_init or fence.proxy.async before {_named(operation)}"
        return (
            f"if {_named(other)} is meant to precede {_named(operation)}, it needs fence.proxy.async after it, and then"
            f" a barrier or an arrival; if it is meant to follow, {in_flight}"
        )

    def _registers(self, conflict: RegisterConflict) -> str:
        if conflict.unfenced:
            return "a wgmma needs wgmma.fence before it, when it is the first or its registers have been used since"
        return (
            f"the registers of the wgmma at line {conflict.product.line} are busy until a wait covers its group;"
            " commit it, and put wgmma.wait_group before this use"
        )

    def _lifetime(self, lifetime: BlockLifetime, other: ins.Instruction) -> str:
        if lifetime.edge == "start":
            return f"{_named(other)} may reach a block that has not started; put a cluster barrier before it"
        if self._same_block and isinstance(other, AsyncOperation):
            return (
                f"the block may end while {_named(other)} still uses its shared memory; {self._wait_for(other)} first"
            )
        return (
            f"a block may end before {_named(other)} reaches its shared memory; end the kernel with a cluster barrier"
        )

    def _hazard(self, hazard: Hazard, earlier: ins.Instruction, later: ins.Instruction) -> str:
        match hazard:
            case Hazard.PROXY_FENCE if _is_set_up(earlier):
                return (
                    f"{_named(later)} uses the async proxy, and no proxy fence follows the mbarrier's init;"
                    " put fence.mbarrier_init or fence.proxy.async after it"
                )
            case Hazard.PROXY_FENCE:
                return (
                    f"{_named(later)} uses the async proxy, and no proxy fence follows {_named(earlier)};"
                    " put fence.proxy.async after the write, before the barrier or arrival that hands it on"
                )
            case Hazard.TENSOR_FENCE:
                fix = "put tcgen05.fence::before_thread_sync before the arrival, and ::after_thread_sync after the wait"
            case Hazard.SCOPE:
                fix = "give the arrival .release.cluster and the wait .acquire.cluster"
            case Hazard.TOO_FEW_BYTES:
                fix = "such a phase completes no copy, so expect exactly the sum of their sizes"
        return f"{hazard.value}; {fix}"

    def _in_flight(self, operation: AsyncOperation, later: ins.Instruction, writes: bool) -> str:
        done = (
            "refilled" if isinstance(later, BulkCopy) else "freed" if isinstance(later, FreeTensorMemory) else "written"
        )
        busy = "read" if isinstance(operation, WarpgroupProduct) else "use" if writes else "write"
        sentence = f"{self._element} is {done if writes else 'read'} while {_named(operation)} may still {busy} it"
        release = self._next_arrival(operation) if isinstance(operation, WarpgroupProduct) else None
        if release:
            return f"{sentence}; wait for it before you arrive on `{release}`, and for that phase before you refill"
        return f"{sentence}; {self._wait_for(operation)} first"

    def _wait_for(self, operation: AsyncOperation) -> str:
        match operation:
            case AsyncOperation(completion=OnBarrier(address)):
                name = self._variable(address)
                return f"wait for the phase of {f'`{name}`' if name else 'its mbarrier'} that counts its bytes"
            case BulkCopy():
                return "commit it and wait for its group in the thread that started it (`.read` frees only the source)"
            case TensorCoreOperation("load" | "store" as op):
                return f"wait with tcgen05.wait::{_TENSOR_CORE[op]}"
            case TensorCoreOperation():
                return "follow it with tcgen05.commit, and wait for that mbarrier"
        return "commit it and wait with wgmma.wait_group"

    def _next_arrival(self, after: ins.Instruction) -> str | None:
        following = self._program[self._program.index(after) :] if after in self._program else ()
        arrival = next((each for each in following if isinstance(each, ins.PhaseBarrier) and each.op == "arrive"), None)
        return self._variable(arrival.address) if arrival else None

    def _variable(self, address: Value) -> str | None:
        """The name of the shared variable, unless that is the dynamic memory, which holds much else."""
        definitions = {each.result: each for each in self._program if isinstance(each, ins.Offset | MapShared)}
        while step := definitions.get(address):  # type: ignore[arg-type]
            address = step.base if isinstance(step, ins.Offset) else step.address
        return address.allocation.name if isinstance(address, Address) and address.allocation.size else None
