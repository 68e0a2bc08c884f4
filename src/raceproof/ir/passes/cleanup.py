"""Folds constants, and removes the instructions and blocks that are then of no use.

    if (THREADS >= 512) { s[t] += s[t + 256]; __syncthreads(); }     // gone in the instance with THREADS = 256
    assert(n > 0);                                                   // becomes `assume n > 0`

Only two things are ever removed: code that no execution reaches, and instructions without an effect whose result
nothing uses. A load stays even if its value is unused, because it can still race.
"""

from collections import Counter
from dataclasses import replace

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import Fragment, RegisterConflict
from raceproof.ir.builder import Builder
from raceproof.ir.clusters import MapShared
from raceproof.ir.flow import Graph
from raceproof.ir.folding import FALSE, TRUE
from raceproof.ir.operands import substitute
from raceproof.ir.passes.placeholders import ClusterPlace, DescriptorPart, InSpace
from raceproof.ir.rewriting import bypass, pruned_graph, rename_predecessor
from raceproof.ir.values import Address, Constant, Register, Undefined, Value

PURE = frozenset((
    ins.Binary, ins.Compare, ins.Cast, ins.Select, ins.Phi, ins.Offset, ins.Compute, ins.Arbitrary, ins.Geometry,
    ins.OtherThread, InSpace, ClusterPlace, DescriptorPart, Fragment, MapShared,
))  # fmt: skip
REMARKS = (ins.Bind, ins.VariableRead, ins.Declare)  # they compute nothing and access no memory


def fold_constants(builder: Builder) -> bool:
    """Replaces each value that its operands decide, and each branch on a constant. Says whether more may follow."""
    graph, replacements = pruned_graph(builder.entry), dict[Register, Value]()
    live: set[tuple[ins.Block, ins.Block]] = set()
    loop_phis, pruned = [], False
    for block in graph.order:
        is_header = bool(graph.latches(block))
        sources = graph.predecessors[block]
        if sources and not is_header and not any((source, block) in live for source in sources):
            continue
        builder.block, instructions, block.instructions = block, block.instructions, []
        for instruction in instructions:
            if replacements:
                substitute(instruction, replacements)
            builder.location, result = instruction.location, instruction.result
            if result is None:
                pruned |= _keep_effect(builder, instruction)
                continue
            value = None
            if type(instruction) is ins.Phi:
                if not is_header:
                    instruction.incoming = [pair for pair in instruction.incoming if (pair[0], block) in live]
                if (value := _only_value(instruction)) is None and is_header:
                    loop_phis.append(instruction)
            value = builder.place(instruction) if value is None else value
            if value is not result:
                replacements[result] = value
        live.update((block, successor) for successor in block.successors)
    for phi in loop_phis:
        substitute(phi, replacements)
    return pruned or any(_only_value(phi) is not None for phi in loop_phis)


def _only_value(phi: ins.Phi) -> Value | None:
    values = {value for _, value in phi.incoming if value is not phi.result}
    if not values and phi.result:
        return Undefined(phi.result.type)
    return values.pop() if len(values) == 1 else None


def _keep_effect(builder: Builder, instruction: ins.Instruction) -> bool:
    """Adds the instruction unless it does nothing. Returns whether it was a branch that always goes one way."""
    if type(instruction) is ins.Branch and type(instruction.condition) is Constant:
        builder.effect(ins.Jump, instruction.if_true if instruction.condition.bits else instruction.if_false)
        return True
    match instruction:
        case ins.Assume(Constant(_, 1)) | RegisterConflict(Constant(_, 0)) | ins.Bind(_, Undefined()):
            pass
        case ins.Bind(_, Address(allocation)) if allocation.space == "local":
            pass
        case ins.Copy(size=Constant(_, 0)) | ins.Fill(size=Constant(_, 0)):
            pass
        case ins.NamedBarrier(Constant(_, 0), None, True, None):
            builder.effect(ins.Barrier, unaligned=instruction.unaligned)
        case ins.Copy(source_size=Constant() as read, size=Constant() as written) if read.bits == written.bits:
            builder.block.instructions.append(replace(instruction, source_size=None))
        case _:
            builder.block.instructions.append(instruction)
    return False


def remove_unused(builder: Builder, blocks: list[ins.Block]) -> Counter[Register]:
    """Removes the pure instructions that nothing needs, and counts the uses of the other registers."""
    uses: Counter[Register] = Counter()
    pending = [each for block in blocks for each in block.instructions if type(each) not in PURE]
    while pending:
        for value in pending.pop().operands():
            if type(value) is Register:
                if value in uses:
                    uses[value] += 1
                    continue
                uses[value] = 1
                if type(definition := builder.definitions.get(value)) in PURE and definition:
                    pending.append(definition)
    for block in blocks:
        block.instructions = [each for each in block.instructions if type(each) not in PURE or each.result in uses]
    return uses


def remove_settled_reads(blocks: list[ins.Block]) -> bool:
    """Removes each `VariableRead` of a variable that has turned out to be written before every use."""
    instructions = [each for block in blocks for each in block.instructions]
    settled = {each.variable for each in instructions if type(each) is ins.VariableRead}
    for each in instructions if settled else ():
        settled -= {value.variable for value in each.operands() if type(value) is Undefined}
    for block in blocks if settled else ():
        block.instructions = [
            each for each in block.instructions if type(each) is not ins.VariableRead or each.variable not in settled
        ]
    return bool(settled)


def merge_blocks(entry: ins.Block) -> bool:
    """Joins straight runs of blocks and skips empty ones. Returns whether a branch went with them."""
    graph, merged, changed = pruned_graph(entry), set(), False
    for block in graph.order:
        while block not in merged and type(last := block.instructions[-1]) is ins.Jump:
            follower = last.target
            if len(graph.predecessors[follower]) != 1 or type(follower.instructions[0]) is ins.Phi:
                break
            block.instructions[-1:] = follower.instructions
            merged.add(follower)
            for successor in block.successors:
                graph.predecessors[successor] = [block if s is follower else s for s in graph.predecessors[successor]]
                rename_predecessor(successor, follower, block)
    graph = pruned_graph(entry)
    # The block before a loop and the one that ends a round stay, so that a loop keeps one way in and one way back.
    headers = set(filter(graph.latches, graph.order))
    for block in reversed(graph.order):
        jump = block.instructions[0]
        if type(jump) is not ins.Jump or jump.target in headers:
            continue
        for source in list(graph.predecessors[block]):
            if jump.target not in source.successors:
                bypass(graph, source, block, jump.target)
            elif all(dict(phi.incoming)[source] == dict(phi.incoming)[block] for phi in jump.target.phis()):
                source.instructions[-1] = ins.Jump(jump.target, location=source.instructions[-1].location)
                changed = True
    return changed


def thread_jumps(graph: Graph, uses: Counter[Register]) -> bool:
    """Clang compiles `if (a && b)` to a branch on a phi, which is false when it comes from the test of `a`.

    An edge that brings a constant goes straight to the arm that it selects, which gives the nested `if`s of the source.
    """
    changed, headers = False, set(filter(graph.latches, graph.order))
    for block in graph.order:
        match block.instructions:
            case [ins.Phi(incoming, result=Register() as phi), ins.Branch(condition, if_true, if_false)]:
                if condition is not phi or uses[phi] != 1 or headers & {block, if_true, if_false}:
                    continue
                for source, value in incoming:
                    target = if_true if value == TRUE else if_false
                    if value in (TRUE, FALSE) and target not in source.successors:
                        bypass(graph, source, block, target)
                        changed = True
    return changed


def state_assertions(builder: Builder, blocks: list[ins.Block]) -> bool:
    """Turns a branch to a failed assertion into the assumption that it is not taken."""

    def fails(block: ins.Block) -> bool:
        first = next(each for each in block.instructions if type(each) not in PURE and type(each) not in REMARKS)
        return type(first) is ins.Assume and first.condition == FALSE

    changed = False
    for block in blocks:
        branch = block.instructions[-1]
        if type(branch) is ins.Branch and (fails(branch.if_false) or fails(branch.if_true)):
            builder.block, builder.location, holds = block, branch.location, fails(branch.if_false)
            block.instructions.pop()
            builder.effect(ins.Assume, branch.condition if holds else builder.negation(branch.condition))
            builder.effect(ins.Jump, branch.if_true if holds else branch.if_false)
            changed = True
    return changed
