"""Takes one wait, fence, commit or arrival out of a kernel's IR."""

from dataclasses import replace

from differential.mutants import Mutant
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import ProxyFence, TensorCoreCommit, TensorCoreFence
from raceproof.ir.clusters import ClusterBarrier
from raceproof.ir.folding import TRUE


def omissions(kernel):
    for old in kernel.instructions():
        match old:
            case ins.PhaseBarrier("test" | "test_parity"):
                passed = ins.Select(TRUE, TRUE, TRUE, location=old.location, result=old.result)
                yield Mutant("wait", old, [passed])
            case ins.PhaseBarrier("arrive" | "arrive_drop") if old.result:
                token = ins.Arbitrary("a token", location=old.location, result=old.result)
                yield Mutant("arrival", old, [token])
            case ins.PhaseBarrier("arrive" | "arrive_drop" | "arrive_copies" | "expect_bytes") | TensorCoreCommit():
                yield Mutant("arrival", old, [])
            case ins.WaitCopies() | ins.CommitCopies():
                yield Mutant("group", old, [])
            case ProxyFence() | TensorCoreFence() | ins.Fence():
                yield Mutant("fence", old, [])
            case ClusterBarrier("arrive", relaxed=False):
                yield Mutant("barrier", old, [replace(old, relaxed=True)])
            case ClusterBarrier("wait") | ins.WarpOperation("sync"):
                yield Mutant("barrier", old, [])
            case ins.Barrier(reduction=None) | ins.NamedBarrier(reduction=None):
                yield Mutant("barrier", old, [])
