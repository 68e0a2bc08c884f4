"""Lets the one thread that makes a scalar atomic do the spinning on it, as CUDA code would.

    while tl.atomic_cas(lock, 0, 1) != 0:     do { barrier; if (first) shared = cas(...); barrier; } while (shared);
        pass                                  becomes   barrier; if (first) { while (cas(...)); shared = 0; } barrier;

The rounds that fail do nothing but that atomic and the broadcast of its result, so their barriers order no access that
the first and the last barrier do not. The ordering rules know locks and flags in the second form.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.flow import Flow, Loop
from raceproof.ir.kernel import Kernel
from raceproof.ir.pointsto import PointsTo, may_alias
from raceproof.ir.rewriting import rename_predecessor
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32, Address, Constant, Value

_BITS = (Constant(I32, 0), Constant(I32, 1))
_COMPUTATIONS = (ins.Binary, ins.Compare, ins.Cast, ins.Offset, ins.Geometry)


def spin_in_one_thread(builder: Builder, kernel: Kernel, zeroed: set[str]) -> bool:
    """`zeroed` names the arguments that start as zeros. Says whether it changed anything."""
    flow = Flow(kernel)
    swaps = (each for each in kernel.instructions() if isinstance(each, ins.Update) and each.op in ("cas", "exch"))
    binary = {each for each in swaps if zeroed and _is_zero_or_one(kernel, zeroed, each.address)}
    return sum(_rewrite(builder, flow, loop, binary, kernel.most_threads) for loop in flow.loops) > 0


def _is_zero_or_one(kernel: Kernel, zeroed: set[str], address: Value) -> bool:
    """Whether the word starts at 0, and every write that may reach its array swaps in a word that is 0 or 1."""
    pointers = PointsTo(kernel)
    arrays = pointers.targets(address)
    writers = (
        each
        for each in kernel.instructions()
        for place in each.effects().writes
        if any(may_alias(array, target) for array in arrays for target in pointers.targets(place))
    )
    return all(each.is_argument and each.name in zeroed for each in arrays) and all(
        isinstance(each, ins.Update) and each.op in ("cas", "exch") and each.value in _BITS for each in writers
    )


def _rewrite(builder: Builder, flow: Flow, loop: Loop, binary: set[ins.Update], threads: int) -> bool:
    homes = {each: block for block in flow.order if block in loop.blocks for each in block.instructions}
    steps = [each for each in homes if not isinstance(each, (*_COMPUTATIONS, ins.Jump, ins.Branch, ins.Phi))]
    found, latches = _broadcast_atomic(builder, flow, steps, homes, threads), flow.latches(loop.header)
    if found is None or len(latches) != 1 or any(loop.header.phis()):
        return False
    (atomic, broadcast), (latch,) = found, latches
    if len(latch.instructions) == len(flow.predecessors[latch]) == 1:
        latch = flow.predecessors[latch][0]
    test, exits = latch.instructions[-1], [b for block in loop.blocks for b in block.successors if b not in loop.blocks]
    if not (isinstance(test, ins.Branch) and len(exits) == 1 and exits[0] in latch.successors and atomic.result):
        return False
    comparison = builder.definition(test.condition)
    if not (isinstance(comparison, ins.Compare) and comparison.left is broadcast.result and homes[broadcast] is latch):
        return False
    if not _is_uniform(builder, comparison.right) or builder.definition(comparison.right) in homes:
        return False
    home = homes[atomic]
    position, successors = home.instructions.index(atomic), home.successors
    spin, rest = ins.Block("", [atomic]), ins.Block("", home.instructions[position + 1 :])
    home.instructions[position:] = [ins.Jump(spin, location=atomic.location)]
    builder.block, builder.location = spin, test.location
    op, limit = str(comparison.op), comparison.right
    if op in ("eq", "ne") and limit == _BITS[1] and atomic in binary:
        op, limit = "ne" if op == "eq" else "eq", _BITS[0]  # `== 1` then says that the lock was not taken
    outcome = builder.compare(op, atomic.result, limit)
    builder.effect(ins.Branch, outcome, *((spin, rest) if test.if_false is exits[0] else (rest, spin)))
    for successor in successors:
        rename_predecessor(successor, home, rest)
    latch.instructions[-1] = ins.Jump(exits[0], location=test.location)
    return True


def _broadcast_atomic(
    builder: Builder, flow: Flow, steps: list[ins.Instruction], homes: dict[ins.Instruction, ins.Block], threads: int
) -> tuple[ins.Update | ins.Load, ins.Instruction] | None:
    """The loop's one atomic, and what hands its result to all threads: shared memory, or a shuffle in a single warp."""
    match [each for each in steps if not isinstance(each, ins.Barrier)]:
        case [ins.Update() | ins.Load() as atomic, ins.Store(Address() as place, sent) as store, ins.Load() as last]:
            is_fenced = any(isinstance(each, ins.Barrier) for each in steps[steps.index(store) : steps.index(last)])
            is_passed = (
                is_fenced and last.address == place and _guard(flow, homes[store]) is _guard(flow, homes[atomic])
            )
        case [ins.Update() | ins.Load() as atomic, ins.WarpOperation("shuffle_idx", _, [sent, Constant(_, 0), _])]:
            is_passed = threads == WARP_SIZE
        case _:
            return None
    match builder.definition(_guard(flow, homes[atomic]) or sent):
        case ins.Compare("eq", index, Constant(_, 0)) if isinstance(thread := builder.definition(index), ins.Geometry):
            source = builder.definition(sent)
            is_result = sent is atomic.result or (isinstance(source, ins.Phi) and atomic.result in source.operands())
            if is_passed and is_result and atomic.atomicity and thread.variable == "threadIdx":
                return atomic, next(each for each in reversed(steps) if not isinstance(each, ins.Barrier))
    return None


def _guard(flow: Flow, block: ins.Block) -> Value | None:
    match [source.instructions[-1] for source in flow.predecessors[block]]:
        case [ins.Branch(condition, if_true)] if if_true is block:
            return condition
    return None


def _is_uniform(builder: Builder, value: Value) -> bool:
    """The same in all threads of a block."""
    match source := builder.definition(value):
        case None:
            return True
        case ins.Geometry(variable):
            return variable not in ("threadIdx", "linear")
    return isinstance(source, _COMPUTATIONS) and all(_is_uniform(builder, each) for each in source.operands())
