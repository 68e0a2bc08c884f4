"""Turns the runtime's code for why a run stopped, or diverged, into a sentence for the user."""

from typing import NamedTuple

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.inputs import Setup
from raceproof.dynamic.emulator.outcome import ObservedAccess, RunStop, StopKind
from raceproof.dynamic.emulator.planning import size_of
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AllocateTensorMemory
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Triple, spelled
from raceproof.ir.naming import element_name
from raceproof.ir.values import Allocation


class StopEvent(NamedTuple):
    cause: str  # a name in abi.Cause
    instruction: ins.Instruction | None = None
    thread: Triple = (0, 0, 0)
    block: Triple = (0, 0, 0)
    allocation: Allocation | None = None
    address: int = 0
    amount: int = 0  # a size, a mask or a count


class StuckPhase(NamedTuple):
    """The state of an mbarrier that a thread waits at for ever."""

    is_initialised: int
    phase: int
    expected: int
    missing_arrivals: int
    missing_bytes: int


def describe(event: StopEvent, kernel: Kernel, setup: Setup) -> RunStop:
    kind, reason = _reason(event, setup)
    return RunStop(kind, reason, (event.instruction or kernel).location, event.instruction)


def _reason(event: StopEvent, setup: Setup) -> tuple[StopKind, str]:
    who, limits = f"thread {spelled(event.thread)} of block {spelled(event.block)}", setup.limits
    if event.allocation:
        return _bad_access(event, event.allocation, who, setup)
    match event.cause:
        case "ASSUMPTION":
            return "assumption", f"an assertion or assumption fails in {who}"
        case "TRAP":
            return "trap", f"{who} traps, or reaches code that is marked unreachable"
        case "UNMODELLED" if isinstance(event.instruction, ins.Unmodelled):
            return "unmodelled", event.instruction.reason
        case "UNMODELLED":
            return "unmodelled", "the emulator has no model of this instruction"
        case "DIVISION":
            return "division-by-zero", f"division by zero in {who}"
        case "WILD_POINTER":
            pointer = "a null pointer" if event.address < abi.BIAS else "a wild pointer, which leads to no allocation"
            return "wild-pointer", f"{who} uses {pointer}"
        case "BAD_BARRIER":
            return "trap", f"{who} uses a barrier that does not exist, or that expects no more arrivals"
        case "ENDLESS_WAIT":
            absent = ", though only some blocks ran" if setup.blocks else ""
            return "deadlock", f"endless loop or deadlock: this waits for a change that no thread makes{absent}"
        case "BARRIER_STARVED":
            return "deadlock", f"deadlock: {who} waits at a named barrier that only {event.amount} threads reach"
        case "BARRIER_ZERO":
            return (
                "unmodelled",
                "a barrier 0 with a count or a computed number that meets __syncthreads is not modelled",
            )
        case "STEPS":
            return "steps", f"the run passed its limit of {limits.steps:,} steps, in a long or endless loop"
        case "TIME":
            return "time", f"timeout: the run did not end within {max(limits.seconds, 0):.3g} s"
        case "FOUND":
            return "found", "the run was ended once it had shown a finding"
        case "SYSTEM_MEMORY":
            return "system-memory", "out of memory: the system refused the run more of it (is `ulimit -v` set?)"
        case "ALLOCATIONS":
            return "memory", f"the run needs more than {abi.MAX_REGIONS:,} allocations behind pointers in memory"
    return "memory", f"the run passed its memory limit of {limits.memory / (1 << 20):,.0f} MB"


def _bad_access(event: StopEvent, allocation: Allocation, who: str, setup: Setup) -> tuple[StopKind, str]:
    element = element_name(allocation, abi.offset_of(event.address))
    if event.cause == "MISALIGNED":
        return "trap", f"{who} makes a misaligned access to {element}"
    if event.cause == "CONSTANT_WRITTEN":
        return "trap", f"{who} writes {element}, which is constant"
    size = size_of(allocation, setup)
    extent = f"far outside {allocation.name}" if size is None else f"and {allocation.name} has {size} bytes"
    return "out-of-bounds", f"out of bounds: {who} accesses {event.amount} bytes at {element}, {extent}"


def describe_endless_wait(waiter: ObservedAccess, stuck: StuckPhase | None) -> str:
    who = f"thread {spelled(waiter.thread)} waits here for ever"
    if stuck is None:
        if isinstance(waiter.instruction, ClusterBarrier):
            return f"{who}: every thread of the cluster must arrive at its barrier, or exit"
        if isinstance(waiter.instruction, AllocateTensorMemory):
            return f"{who}: tensor memory has 512 columns, and those that it needs are never freed"
        return f"{who}: all 128 threads of a warpgroup must issue the same wgmma instructions"
    if not stuck.is_initialised:
        return f"{who}: nothing initialises the mbarrier"
    phase = f"{who}: phase {stuck.phase} of the mbarrier"
    if stuck.missing_bytes > 0 and not stuck.missing_arrivals:
        return f"{phase} expects {stuck.missing_bytes} bytes more than its copies bring; expect exactly their sum"
    arrived = stuck.expected - stuck.missing_arrivals
    if arrived:
        return f"{phase} gets {arrived} of its {stuck.expected} arrivals; initialise it with the number that arrive"
    return f"{phase} gets no arrival; check that the wait's parity is that of a phase which some thread completes"


def describe_divergence(split: str, first: ObservedAccess, second: ObservedAccess) -> str:
    one, other = spelled(first.thread), spelled(second.thread)
    if split == "MASK":
        return f"thread {one} waits for a mask that names thread {other}, which waits elsewhere or with another mask"
    reductions = {each.reduction for each in (first.instruction, second.instruction) if isinstance(each, ins.Barrier)}
    if len(reductions) > 1:
        return f"threads {one} and {other} wait at different barriers, which do not reduce alike"
    if split == "ROUNDS":
        return f"threads {one} and {other} wait at this barrier in different loop rounds"
    if first.instruction.location[:3] == second.instruction.location[:3]:
        return f"threads {one} and {other} reach this barrier through different calls"
    return f"threads {one} and {other} wait at different barriers"
