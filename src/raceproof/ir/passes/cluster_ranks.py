"""Answers which block of the cluster a pointer leads to, where the pointer can be traced to its `mapa` or its variable.

    int *theirs = cluster.map_shared_rank(tile, r);
    cluster.query_shared_rank(theirs + 4);              // r
    __isShared(theirs);                                 // whether r is the block's own rank

That is sound because an offset never leads to another block. A rank that cannot be traced becomes `Unmodelled`.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.clusters import MapShared
from raceproof.ir.passes.placeholders import ClusterPlace, InSpace, OwnerRank
from raceproof.ir.rewriting import as_value
from raceproof.ir.values import I32, Address, Value


def decide_ranks(builder: Builder, blocks: list[ins.Block]) -> bool:
    changed = False
    for block in blocks:
        if not any(type(each) in (InSpace, OwnerRank) for each in block.instructions):
            continue
        builder.block, instructions, block.instructions = block, block.instructions, []
        for each in instructions:
            builder.location = each.location
            if (result := each.result) and (answer := _answer(builder, each)):
                each = builder.definitions[result] = as_value(each, answer)
                changed = True
            block.instructions.append(each)
    return changed


def _answer(builder: Builder, question: ins.Instruction) -> Value | None:
    if not isinstance(question, InSpace | OwnerRank):
        return None
    pointer = question.pointer
    while isinstance(step := builder.definition(pointer), ins.Offset):
        pointer = step.base
    match question, step:
        case OwnerRank(), MapShared(_, rank):
            return rank
        case OwnerRank(), None if type(pointer) is Address:
            return builder.value(I32, ClusterPlace, "block", None)
        case InSpace(_, "shared"), MapShared(_, rank):
            return builder.compare("eq", rank, builder.value(I32, ClusterPlace, "block", None))
    return None


def give_up_on_ranks(blocks: list[ins.Block]) -> None:
    reason = "the rank of a pointer that cannot be traced to one mapa is not modelled"
    for block in blocks:
        for position, each in reversed(list(enumerate(block.instructions))):
            if type(each) is OwnerRank:
                unknown = ins.Arbitrary(reason, location=each.location, result=each.result)
                block.instructions[position : position + 1] = ins.Unmodelled(reason, location=each.location), unknown
