"""Says why the synchronisation that a kernel has does not prevent what a run found."""

from collections.abc import Iterator

from raceproof.dynamic.emulator.inputs import Setup
from raceproof.dynamic.emulator.outcome import Side
from raceproof.dynamic.emulator.program import Program
from raceproof.ir import instructions as ins
from raceproof.launch import WARP_SIZE, Triple


def spelled(index: Triple) -> str:
    return str(index if any(index[1:]) else index[0])


def of_divergence(split: str, first: Side, second: Side) -> str:
    one, other = spelled(first.thread), spelled(second.thread)
    if split == "MASK":
        return f"thread {one} waits for a mask that names thread {other}, which waits elsewhere or with another mask"
    if split == "ROUNDS":
        return f"threads {one} and {other} wait at this barrier in different loop rounds"
    if first.instruction.location[:3] == second.instruction.location[:3]:
        return f"threads {one} and {other} reach this barrier through different calls"
    return f"threads {one} and {other} wait at different barriers"


def of_race(program: Program, setup: Setup, first: Side, second: Side, left_early: bool) -> Iterator[str]:
    accesses = first.instruction, second.instruction
    low, high = sorted(program.site[access] for access in accesses)
    between = program.sites[low:high]
    if any(isinstance(access, ins.Copy) and access.asynchronous for access in accesses):
        yield _of_copy(program, first, second)
    elif left_early:
        yield f"thread {spelled(first.thread)} exits before the barrier, so the barrier does not order its access"
    elif first.block != second.block:
        if any(isinstance(site, ins.Barrier) and site.scope == "block" for site in between):
            yield "__syncthreads orders only the threads of one block"
    elif operations := {site.op for site in between if isinstance(site, ins.WarpOperation)} - {"activemask"}:
        if _warp(first, setup) != _warp(second, setup):
            if "sync" in operations:
                yield "__syncwarp and a tile's sync order only their own lanes, and these are in different warps"
        elif "sync" not in operations:
            yield f"a {'shuffle' if any('shuffle' in op for op in operations) else 'vote'} orders no memory"
    if any(isinstance(access, ins.Load | ins.Store) and access.volatile for access in accesses):
        yield "volatile orders nothing, and does not make an access atomic"
    yield from _of_atomics(program, first, second)


def _warp(side: Side, setup: Setup) -> int:
    x, y, z = side.thread
    return (x + setup.block[0] * (y + setup.block[1] * z)) // WARP_SIZE


def _of_copy(program: Program, first: Side, second: Side) -> str:
    pending = min((site.pending for site in program.sites if isinstance(site, ins.WaitCopies)), default=0)
    copy = first.instruction
    if not (isinstance(copy, ins.Copy) and copy.asynchronous):
        return "an asynchronous copy touches its bytes from its start, and nothing orders that after the other access"
    if pending:
        groups = "one group" if pending == 1 else f"{pending} groups"
        return f"the wait leaves {groups} in flight, and covers only copies that were committed before it"
    if (first.thread, first.block) == (second.thread, second.block):
        return "the copy is in flight until its thread has committed it and waited for its group"
    return "a wait covers only the thread's own copies: other threads need a barrier after it"


def _atomicity(instruction: ins.Instruction) -> ins.Atomicity | None:
    return instruction.atomicity if isinstance(instruction, ins.Load | ins.Store | ins.Update | ins.Fence) else None


def _of_atomics(program: Program, first: Side, second: Side) -> Iterator[str]:
    own = [_atomicity(side.instruction) for side in (first, second)]
    if all(own):
        for atomicity, other in zip(own, (second, first), strict=True):
            if atomicity and atomicity.scope in ("block", "thread"):
                covered = f"block {spelled(other.block)}" if atomicity.scope == "block" else "another thread"
                yield f"{atomicity.scope} scope does not cover {covered}"
                return
    elif any(own):
        yield "only one of the two accesses is atomic"
    elif program.signals:
        yield from _of_signals(program, first, second)


def _of_signals(program: Program, first: Side, second: Side) -> Iterator[str]:
    """The kernel looks at the result of an atomic, so it may mean to order these accesses by that."""
    orders = [(number, order) for number, site in enumerate(program.sites) if (order := _atomicity(site))]
    releases = [order for number, order in orders if order.releases and number > program.site[first.instruction]]
    acquires = [order for number, order in orders if order.acquires and number < program.site[second.instruction]]
    if not any(order.releases or order.acquires for _, order in orders):
        yield "atomicAdd and its family are relaxed: without fences they order no other memory"
    elif not releases:
        yield "no fence or release follows the first access, so no atomic write publishes it"
    elif not acquires or all(number < program.site[program.signals[0]] for number, order in orders if order.acquires):
        yield "no fence or acquire follows the atomic read, so it orders nothing after it"
    elif first.block != second.block and any(all(o.scope == "block" for o in side) for side in (releases, acquires)):
        yield f"block scope does not cover block {spelled(second.block)}"
