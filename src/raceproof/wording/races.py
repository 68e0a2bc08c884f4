"""Says why the synchronisation that a kernel has does not order the two accesses of a race: one sentence a cause."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from raceproof.core.source import Location
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation, RegisterConflict
from raceproof.ir.flow import Flow
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Triple, rank_of, spelled
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import Value
from raceproof.models.operation_advice import OperationAdvisor
from raceproof.models.operation_rules import Hazard
from raceproof.results import Finding

_ACCESSES = (ins.Load, ins.Store, ins.Update, ins.Copy, ins.Fill, ins.TileAccess, AsyncOperation, RegisterConflict)
_ARRIVAL = "an arrival orders only what precedes it, and only for threads that then wait for that phase of its barrier"
NON_COHERENT = (
    "__ldg, ld.global.nc and surface reads use a cache that is not coherent:"
    " no barrier orders them after a write of the same launch"
)


class Observed(NamedTuple):
    """What only a run can tell of a race."""

    earlier: ins.Instruction
    later: ins.Instruction
    exited: Triple | None  # the earlier thread, if it left before a barrier that the later one passed
    hazard: Hazard | None = None
    later_writes: bool = False


def explained(finding: Finding, kernel: Kernel, observed: Observed | None = None) -> Finding:
    """A finding that has its explanations keeps them."""
    if finding.kind != "race" or finding.witness is None or finding.explanations:
        return finding
    if observed and (advice := _advice(finding, kernel, observed)):
        return replace(finding, explanations=(advice,))
    reasons = _Explainer(finding, kernel, finding.witness.block, observed).reasons()
    return replace(finding, explanations=tuple(reasons))


def _advice(finding: Finding, kernel: Kernel, observed: Observed) -> str | None:
    first, second = finding.accesses
    advisor = OperationAdvisor(_listing(kernel).program, finding.element or "it", first.block == second.block)
    return advisor.advice(observed.earlier, observed.later, observed.hazard, observed.later_writes)


def made_up_values(kernel: Kernel) -> str:
    """For a run that had to make values up: which of the kernel's instructions can be why."""
    causes: dict[str, int] = {}
    for each in kernel.instructions():
        if isinstance(each, ins.Arbitrary) and each.result:
            causes.setdefault(each.what, each.location.line)
        elif isinstance(each, ins.WarpOperation) and each.op.startswith("shuffle"):
            causes.setdefault("a shuffle from a lane that is absent or outside the mask", each.location.line)
    listed = " or ".join(f"{what} (line {line})" for what, line in causes.items())
    return f"the run made up a value for {listed or 'something that nothing defines, such as an unset variable'}"


def _is_asynchronous(instruction: ins.Instruction) -> bool:
    return instruction.effects().completion is not None


def _atomicity(instruction: ins.Instruction) -> Atomicity | None:
    return instruction.effects().atomicity


def _width(access: ins.Instruction) -> int:
    moved = access.value if isinstance(access, ins.Store) else access.result
    return moved.type.size if moved else 0


class _Listing:
    """A kernel's instructions in order, which all its findings share."""

    def __init__(self, kernel: Kernel) -> None:
        self.program = [each for home in Flow(kernel).order for each in home.instructions]
        self.place = {each: index for index, each in enumerate(self.program)}
        self.orders = {each: order for each in self.program if (order := _atomicity(each))}
        self.kinds = set(map(type, self.program))
        self.accesses: dict[Location, list[ins.Instruction]] = defaultdict(list)
        for each in self.program:
            if isinstance(each, _ACCESSES):
                self.accesses[each.location].append(each)


_listing = lru_cache(maxsize=1)(_Listing)


class _Explainer:
    def __init__(self, finding: Finding, kernel: Kernel, block: Triple, observed: Observed | None) -> None:
        self.accesses = first, second = finding.accesses
        self.observed, self.element = observed, finding.element or "it"
        self.listing = listing = _listing(kernel)
        self.program, self.place = listing.program, listing.place
        seen = {observed.earlier, observed.later} & self.place.keys() if observed else set()
        sites = seen or {*listing.accesses[first.location], *listing.accesses[second.location]}
        self.sites = sorted(sites, key=self.place.__getitem__)
        self.between = self.program[self.place[self.sites[0]] : self.place[self.sites[-1]]] if self.sites else []
        self.same_block = first.block == second.block
        self.same_thread = self.same_block and first.thread == second.thread
        self.warps = [rank_of(access.thread, block) // WARP_SIZE for access in self.accesses]
        self.same_warp = self.same_block and self.warps[0] == self.warps[1]
        self.too_narrow = f"block scope does not cover block {spelled(max(first.block, second.block))}"

    def reasons(self) -> Iterator[str]:
        if any(isinstance(site, ins.Load) and site.non_coherent for site in self.sites):
            yield NON_COHERENT
            return
        if operation := next(
            (each for each in self.sites if isinstance(each, AsyncOperation | RegisterConflict)), None
        ):
            other = next((each for each in self.sites if each is not operation), operation)
            advisor = OperationAdvisor(self.program, self.element, self.same_block)
            modes = [each.mode for each in self.accesses if each.location == other.location]
            yield advisor.unconfirmed(operation, other, any(mode != "read" for mode in modes))
            return
        if any(map(_is_asynchronous, self.sites)):
            yield from self._copies()
        elif self.observed and self.observed.exited:
            thread = spelled(self.observed.exited)
            yield f"thread {thread} exits before the barrier, so the barrier does not order its access"
        else:
            yield from self._barriers()
        if self.same_thread:
            return
        if any(isinstance(site, ins.Load | ins.Store) and site.volatile for site in self.sites):
            lanes = ": the lanes of a warp do not run in lock-step" if self.same_warp else ""
            yield f"volatile orders nothing{lanes}"
        yield from self._atomics()

    def _copies(self) -> Iterator[str]:
        """Speaks of the last wait before the other access."""
        other = next((site for site in self.sites if not _is_asynchronous(site)), self.sites[-1])
        before = self.program[: self.place[other]]
        wait = next((each for each in reversed(before) if isinstance(each, ins.WaitCopies)), None)
        since = before[self.place[wait] :] if wait else []
        is_shared = self.same_thread or any(isinstance(each, ins.Barrier | ins.NamedBarrier) for each in since)
        if is_shared and self.observed and not _is_asynchronous(self.observed.earlier):
            yield "an asynchronous copy touches its bytes from its start, which nothing orders after the other access"
            return
        if not wait and ins.PhaseBarrier in self.listing.kinds:
            yield "a barrier or pipeline covers a copy only for threads that wait for the phase in which it was made"
        elif wait and wait.pending:
            groups = "one group" if wait.pending == 1 else f"{wait.pending} groups"
            yield f"the wait at line {wait.location.line} leaves {groups} in flight, and any copy not yet committed"
        elif not wait or is_shared:
            yield "an asynchronous copy touches its bytes until its thread has waited for its committed group"
        if wait and not is_shared:
            yield "a wait covers only its own thread's copies: other threads need a barrier after it"

    def _barriers(self) -> Iterator[str]:
        operations = [each for each in self.between if isinstance(each, ins.WarpOperation) and each.op != "activemask"]
        sync = next((each for each in operations if each.op == "sync"), None)
        counting = not self.listing.kinds.isdisjoint((ins.NamedBarrier, ins.PhaseBarrier))
        if not self.same_block:
            if any(isinstance(each, ins.Barrier) and each.scope is Scope.BLOCK for each in self.between):
                yield "__syncthreads orders only the threads of one block"
        elif sync and self.same_warp:
            line = sync.location.line
            yield f"the warp barrier at line {line} orders only lanes in its mask that pass it between the accesses"
        elif sync:
            yield "a warp barrier orders only one warp, and these threads are in warps {} and {}".format(*self.warps)
        elif self.same_warp and any(isinstance(site, ins.TileAccess) for site in self.sites):
            yield "a tensor core's load or store is shared out among the lanes, and is no __syncwarp"
        elif counting:
            yield _ARRIVAL
        elif operations and self.same_warp:
            shuffles = any(each.op.startswith("shuffle") for each in operations)
            yield f"a {'shuffle' if shuffles else 'warp vote or reduction'} orders no memory"

    def _atomics(self) -> Iterator[str]:
        modes = {access.mode for access in self.accesses}
        if modes == {"atomic"} and len(widths := sorted({_width(site) for site in self.sites if _atomicity(site)})) > 1:
            sizes = " and ".join(map(str, widths))
            yield f"atomics are safe against each other only on exactly the same bytes, and these have {sizes} bytes"
            return
        if modes == {"atomic"}:
            by_thread = any(own.scope is Scope.THREAD for own in map(_atomicity, self.sites) if own)
            yield "thread scope covers no other thread" if by_thread or self.same_block else self.too_narrow
            return
        if modes == {"atomic", "read"} and self._starts_a_swap_loop():
            yield (
                "the first read of a compare-and-swap loop needs to be atomic too:"
                " use cuda::atomic_ref's load, or start from any guess and let the swap correct it"
            )
            return
        if "atomic" in modes:
            yield "an atomic is safe only against other atomics, not against a plain access"
        yield from self._signals()

    def _starts_a_swap_loop(self) -> bool:
        """Whether the plain read gives the value that a compare-and-swap expects."""
        definitions: dict[Value | None, ins.Instruction] = {each.result: each for each in self.program if each.result}
        pending = [each.expected for each in self.program if isinstance(each, ins.Update) and each.expected]
        sources: set[ins.Instruction] = set()
        while pending:
            source = definitions.get(pending.pop())
            if source and source not in sources:
                sources.add(source)
                pending += source.operands() if isinstance(source, ins.Phi | ins.Cast) else ()
        return any(isinstance(site, ins.Load) and not site.atomicity and site in sources for site in self.sites)

    def _signals(self) -> Iterator[str]:
        """What is missing from a hand-over through other atomics."""
        orders = self.listing.orders
        if not orders:
            return
        signals = [
            each for each in orders if not isinstance(each, ins.Fence | ins.PhaseBarrier) and each not in self.sites
        ]
        used = {value for each in self.program if not isinstance(each, ins.Bind) for value in each.operands()}
        reads = [each for each in signals if each.result in used]
        if not reads or not self.sites:
            is_ticket = any(site in orders and site.result in used for site in self.sites)
            if not is_ticket and any(isinstance(each, ins.Fence) for each in orders):
                yield "a fence alone orders nothing between threads: it needs an atomic that the other thread reads"
            return
        earlier, later = self._in_order()
        if self.place[signals[-1]] < self.place[earlier]:
            return  # no atomic follows the access, so those before it hand out slots and no data
        acquires = [order for order in self._orders(reads[0], later) if order.acquires]
        releases = [order for order in self._orders(earlier, signals[-1]) if order.releases]
        if not acquires and not releases:
            yield "relaxed atomics order no other memory: fence before the writer's atomic and after the reader's"
        elif not acquires:
            yield "nothing acquires what was released: the reader needs a fence after its atomic"
        elif not releases:
            yield "nothing releases the earlier access: the writer needs a fence before its atomic"
        elif any(isinstance(each, ins.Update) and each.relaxed_on_failure for each in reads) and len(acquires) == 1:
            yield "a compare_exchange that fails has its second order, which is relaxed and acquires nothing"
        elif not self.same_block and any(order.scope is Scope.BLOCK for order in acquires + releases):
            yield f"a fence's {self.too_narrow}"

    def _in_order(self) -> tuple[ins.Instruction, ins.Instruction]:
        """Without a run, a write is taken to be meant to come first."""
        if self.observed and self.observed.earlier in self.place and self.observed.later in self.place:
            return self.observed.earlier, self.observed.later
        sites = sorted(self.sites, key=lambda site: isinstance(site, ins.Load))
        return sites[0], sites[-1]

    def _orders(self, first: ins.Instruction, last: ins.Instruction) -> Iterator[Atomicity]:
        return filter(None, map(_atomicity, self.program[self.place[first] : self.place[last] + 1]))
