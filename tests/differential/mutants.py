"""Small faults put into a kernel's IR: a barrier dropped, an index shifted, a guard loosened, an atomic made plain."""

from dataclasses import replace
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.ir.pointsto import PointsTo
from raceproof.ir.rewriting import rewritten
from raceproof.ir.values import Constant, Register

LOOSER = {"slt": "sle", "sgt": "sge", "ult": "ule", "ugt": "uge", "eq": "uge"}


class Mutant(NamedTuple):
    kind: str
    original: ins.Instruction
    replacement: list[ins.Instruction]

    def applied_to(self, kernel):
        mutated = rewritten(kernel, {})
        for block in mutated.blocks:
            if self.original in block.instructions:
                position = block.instructions.index(self.original)
                block.instructions[position : position + 1] = self.replacement
        return mutated


def mutants(kernel):
    points_to = PointsTo(kernel)

    def targets(address):
        return {each for each in points_to.targets(address) if getattr(each, "space", "global") != "local"}

    stores = [each for each in kernel.instructions() if isinstance(each, ins.Store | ins.Update)]
    written = set().union(*(targets(each.address) for each in stores))
    guards = {each.condition for each in kernel.instructions() if isinstance(each, ins.Branch)}
    for old in kernel.instructions():
        match old:
            case ins.Barrier(reduction=None) | ins.WarpOperation("sync") | ins.WaitCopies() | ins.Fence():
                yield Mutant("barrier dropped", old, [])
            case ins.Offset(indices=[*outer, (index, scale)]) if targets(old.result) & written:
                yield Mutant("index shifted", old, [replace(old, constant=old.constant + scale)])
                half = _binary("ashr", index, Constant(index.type, 1), old)
                halved = replace(old, indices=[*outer, (half.result, scale)])
                yield Mutant("index halved", old, [half, halved])
            case ins.Compare(op) if op in LOOSER and old.result in guards:
                yield Mutant("guard loosened", old, [replace(old, op=LOOSER[op])])
            case ins.Update():
                yield Mutant("atomic made plain", old, _plain(old))


def _binary(op, left, right, place):
    return ins.Binary(op, left, right, location=place.location, result=Register("mutated", left.type))


def _plain(update):
    found = update.result or Register("found", update.value.type)
    load = ins.Load(update.address, location=update.location, result=found)
    changes = [_binary("add", found, update.value, update)] if update.op == "add" else []
    stored = changes[0].result if changes else update.value
    return [load, *changes, ins.Store(update.address, stored, location=update.location)]
