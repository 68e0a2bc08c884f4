"""Says why the synchronisation that a kernel has does not order the two accesses of a race."""

from collections.abc import Iterator
from dataclasses import replace

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Flow
from raceproof.ir.kernel import Kernel
from raceproof.launch import WARP_SIZE
from raceproof.results import Access, Finding

_ACCESSES = (ins.Load, ins.Store, ins.Update, ins.Copy, ins.Fill, ins.TileAccess)


def explained(finding: Finding, kernel: Kernel) -> Finding:
    if finding.kind != "race" or finding.witness is None:
        return finding
    reasons = _Explainer(finding, kernel, finding.witness.block).reasons()
    return replace(finding, explanations=tuple(dict.fromkeys((*finding.explanations, *reasons))))


def _block_name(access: Access) -> str:
    return str(access.block[0]) if access.block[1:] == (0, 0) else str(access.block)


class _Explainer:
    def __init__(self, finding: Finding, kernel: Kernel, block: tuple[int, int, int]) -> None:
        flow = Flow(kernel)
        self.accesses = first, second = finding.accesses
        self.program = [(home, each) for home in flow.order for each in home.instructions]
        places = [
            index
            for index, (_, each) in enumerate(self.program)
            if isinstance(each, _ACCESSES) and each.location in (first.location, second.location)
        ]
        self.sites = [self.program[index][1] for index in places]
        self.everything = [each for _, each in self.program]
        self.between = self.everything[places[0] : places[-1]] if places else []
        self.same_block = first.block == second.block
        self.same_thread = self.same_block and first.thread == second.thread
        ranks = (x + block[0] * (y + block[1] * z) for x, y, z in (first.thread, second.thread))
        self.warps = [rank // WARP_SIZE for rank in ranks]
        self.same_warp = self.same_block and self.warps[0] == self.warps[1]

    def reasons(self) -> Iterator[str]:
        yield from self._copies()
        if not self.same_thread:
            yield from self._barriers()
            yield from self._atomics()

    def _copies(self) -> Iterator[str]:
        if not any(isinstance(site, ins.Copy) and site.asynchronous for site in self.sites):
            return
        waits = [each for each in self.everything if isinstance(each, ins.WaitCopies)]
        for wait in waits:
            if wait.pending:
                groups = "one group" if wait.pending == 1 else f"{wait.pending} groups"
                yield f"the wait at line {wait.location.line} leaves {groups} in flight, besides uncommitted copies"
        if waits and not self.same_thread:
            yield "a wait covers only its own thread's copies: other threads need a barrier after it"
        elif not waits:
            yield "an asynchronous copy touches its bytes until its thread has waited for it"

    def _barriers(self) -> Iterator[str]:
        for each in self.between:
            line = each.location.line
            if isinstance(each, ins.Barrier) and each.scope == "block" and not self.same_block:
                yield "__syncthreads orders only the threads of one block"
            elif isinstance(each, ins.WarpOperation) and each.op == "sync" and self.same_warp:
                yield f"the warp barrier at line {line} orders only lanes in its mask that pass it between the accesses"
            elif isinstance(each, ins.WarpOperation) and each.op == "sync" and self.same_block:
                yield "a warp barrier orders only one warp, and these threads are in warps {} and {}".format(
                    *self.warps
                )
            elif isinstance(each, ins.WarpOperation) and self.same_warp:
                yield f"a {'shuffle' if each.op.startswith('shuffle') else 'warp vote or reduction'} orders no memory"
        if any(isinstance(site, ins.Load | ins.Store) and site.volatile for site in self.sites):
            yield "volatile orders nothing" + (
                ": the lanes of a warp do not run in lock-step" if self.same_warp else ""
            )

    def _atomics(self) -> Iterator[str]:
        modes = [access.mode for access in self.accesses]
        narrow = f"block scope does not cover block {_block_name(max(self.accesses, key=lambda access: access.block))}"
        if modes == ["atomic", "atomic"]:
            yield narrow if not self.same_block else "thread scope covers no other thread"
            return
        if "atomic" in modes:
            yield "an atomic is safe only against other atomics, not against a plain access"
        signals = [
            index
            for index, each in enumerate(self.everything)
            if isinstance(each, ins.Update | ins.Load | ins.Store) and each.atomicity and each not in self.sites
        ]
        atomicities = [
            (index, each.atomicity)
            for index, each in enumerate(self.everything)
            if isinstance(each, ins.Fence | ins.Update | ins.Load | ins.Store) and each.atomicity
        ]
        if not signals:
            if any(isinstance(each, ins.Fence) for each in self.everything):
                yield "a fence alone orders nothing between threads: it needs an atomic that the other thread reads"
            return
        acquires = [atomicity for index, atomicity in atomicities if atomicity.acquires and index >= signals[0]]
        releases = [atomicity for index, atomicity in atomicities if atomicity.releases and index <= signals[-1]]
        if not acquires and not releases:
            yield "relaxed atomics order no other memory: fence before the writer's atomic and after the reader's"
        elif not acquires:
            yield "nothing acquires what was released: the reader needs a fence after its atomic"
        elif not releases:
            yield "nothing releases the earlier access: the writer needs a fence before its atomic"
        elif not self.same_block and any(atomicity.scope == "block" for atomicity in acquires + releases):
            yield f"a fence's {narrow}"
