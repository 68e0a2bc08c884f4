"""PTX's instructions for clusters and mbarriers, its proxy fences, and `elect.sync`."""

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import ProxyFence
from raceproof.ir.clusters import ClusterBarrier, Elect, MapShared
from raceproof.ir.passes.placeholders import OwnerRank
from raceproof.ir.scopes import Scope
from raceproof.ir.values import BOOL, I32, I64, POINTER, Constant
from raceproof.models.geometry import lane
from raceproof.models.ptx.step import Step, StepModels

CLUSTERS = model = StepModels()


@model("barrier.cluster")
def _barrier(step: Step) -> None:
    op = step.has("arrive", "wait")
    if op is None:
        raise step.refuse()
    step.builder.effect(ClusterBarrier, op, bool(step.has("relaxed")), bool(step.has("aligned")))


@model("mapa")
def _map(step: Step) -> None:
    builder = step.builder
    mapped = builder.value(POINTER, MapShared, step.pointer(step.read(1), step.is_shared), step.read(2, I32))
    step.write(builder.cast("to_window", mapped, I64) if step.is_shared else mapped)


@model("getctarank")
def _rank(step: Step) -> None:
    step.write(step.builder.value(I32, OwnerRank, step.pointer(step.read(1), step.is_shared)))


@model("mbarrier")
def _phase_barrier(step: Step) -> None:
    builder, op = step.builder, step.modifiers[0]
    manner = Scope.CLUSTER if step.has("cluster") else Scope.BLOCK, bool(step.has("relaxed"))
    if op == "init":
        builder.effect(ins.PhaseBarrier, "init", step.address(0), step.read(1, I32))
    elif op == "inval":
        builder.effect(ins.PhaseBarrier, "invalidate", step.address(0))
    elif op in ("expect_tx", "complete_tx"):
        builder.effect(ins.PhaseBarrier, op.replace("tx", "bytes"), step.address(0), step.read(1, I32), manner[0], True)
    elif op in ("arrive", "arrive_drop"):
        address, count = step.address(1), step.read(2, I32) if len(step.operands) > 2 else Constant(I32, 1)
        if step.has("expect_tx"):
            builder.effect(ins.PhaseBarrier, "expect_bytes", address, count, manner[0], True)
            count = Constant(I32, 1)
        step.write(builder.value(I64, ins.PhaseBarrier, op, address, count, *manner))
    elif op in ("test_wait", "try_wait"):
        test, kind = ("test_parity", I32) if step.has("parity") else ("test", I64)
        step.write(builder.value(BOOL, ins.PhaseBarrier, test, step.address(1), step.read(2, kind), *manner))
    elif op == "pending_count":
        step.write_arbitrary()
    else:
        raise step.refuse()


@model("fence.proxy", "membar.proxy")
def _proxy_fence(step: Step) -> None:
    if step.has("async"):
        step.builder.effect(ProxyFence, "shared" if step.is_shared else step.has("global") or "all")
    elif not step.has("alias", "tensormap::generic"):  # these order nothing that is modelled
        raise step.refuse()


@model("fence.mbarrier_init")
def _initialisation_fence(step: Step) -> None:
    step.builder.effect(ProxyFence, "mbarrier_init")


@model("elect")
def _elect(step: Step) -> None:
    leader = step.builder.value(I32, Elect, step.read(1, I32))
    step.write_each([leader, step.builder.compare("eq", lane(step.builder), leader)])
