"""Finds the mbarrier operations whose outcome a run itself can show to be the same in every schedule.

    while (!mbarrier_try_wait_parity(full, lap)) {}       // how often it tries leaves no trace
    if (mbarrier_test_wait(full, lap)) use(tile);          // this branch depends on timing

The emulator follows the order of phases only in a kernel with asynchronous operations (runtime/phase_order.c).
"""

from collections import Counter

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AsyncOperation
from raceproof.ir.flow import Flow, Loop
from raceproof.ir.folding import TRUE
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Value


def followed_barriers(kernel: Kernel) -> set[ins.Instruction]:
    """All the kernel's mbarrier operations, or none."""
    if not any(isinstance(each, AsyncOperation) for each in kernel.instructions()):
        return set()
    flow = Flow(kernel)
    steps = {
        each: block for block in kernel.blocks for each in block.instructions if isinstance(each, ins.PhaseBarrier)
    }
    uses = Counter(
        value for each in kernel.instructions() if not isinstance(each, ins.Bind) for value in each.operands()
    )
    tests = ((each, flow.innermost.get(block)) for each, block in steps.items() if each.op.startswith("test"))
    return set(steps) if all(loop and _only_waits(test, loop, uses) for test, loop in tests) else set()


def _only_waits(test: ins.PhaseBarrier, loop: Loop, uses: Counter[Value]) -> bool:
    """Whether the loop does nothing but repeat the test until it succeeds."""
    body = [each for block in loop.blocks for each in block.instructions if each is not test]
    branches = [each for each in body if isinstance(each, ins.Branch)]
    if len(branches) != 1 or not all(isinstance(each, ins.Pure) for each in body):
        return False
    if any(isinstance(each, ins.Phi | ins.Arbitrary) for each in body) or not test.result or uses[test.result] != 1:
        return False
    condition, on_success = branches[0].condition, branches[0].if_true
    match next((each for each in body if each.result is condition), None):
        case ins.Binary("xor", inner, flip) if flip == TRUE and uses[condition] == 1:
            condition, on_success = inner, branches[0].if_false
    return condition is test.result and on_success not in loop.blocks
