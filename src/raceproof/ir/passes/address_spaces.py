"""Answers `__isShared(p)` and its kin, by which libraries choose between an instruction and a fallback.

    if (__isShared(barrier)) mbarrier_arrive(barrier); else generic_arrive(barrier);

The pointer is traced back to the variables and arguments that it may come from. If they all lie in the space that is
asked for, or none does, the test is a constant. A pointer of unknown origin may lead to global memory, or to any space
whose address the kernel has stored or cast. A test that stays undecided gets an arbitrary result, so both arms count.
"""

from collections.abc import Iterator

from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.clusters import MapShared
from raceproof.ir.folding import FALSE, TRUE
from raceproof.ir.passes.placeholders import InSpace
from raceproof.ir.rewriting import as_value
from raceproof.ir.values import POINTER, Address, Register, Undefined, Value

_UNKNOWN = "unknown"
CLUSTER = "cluster"  # the shared memory of any block in the cluster, the thread's own included


def origins(builder: Builder, pointer: Value) -> Iterator[Value]:
    """The pointers that this one is an offset from, or a choice among."""
    seen, pending = set(), [pointer]
    while pending:
        value = pending.pop()
        if value in seen or type(value) is Undefined:
            continue
        seen.add(value)
        match builder.definition(value):
            case ins.Offset(base):
                pending.append(base)
            case ins.Phi(incoming):
                pending += [each for _, each in incoming]
            case ins.Select(_, if_true, if_false):
                pending += [if_true, if_false]
            case _:
                yield value


def _spaces(builder: Builder, pointer: Value, parameters: set[Register]) -> set[str]:
    def space_of(origin: Value) -> str:
        match builder.definition(origin):
            case None if type(origin) is Address:
                return origin.allocation.space
            case None if origin in parameters:
                return "global"
            case ins.Cast("from_window"):
                return "shared"
            case MapShared():
                return CLUSTER
        return _UNKNOWN

    return set(map(space_of, origins(builder, pointer)))


def _spaces_of_lost_pointers(builder: Builder, blocks: list[ins.Block], parameters: set[Register]) -> set[str]:
    """Global memory, and the space of each pointer that is stored or cast to an integer, and so may come back."""
    found = {"global"}
    for block in blocks:
        for each in block.instructions:
            match each:
                case ins.Store(value=value) | ins.Update(value=value) | ins.Cast("bitcast", value) if (
                    value.type == POINTER
                ):
                    found |= _spaces(builder, value, parameters)
    return found


def decide_spaces(builder: Builder, blocks: list[ins.Block], parameters: set[Register]) -> bool:
    changed, of_lost = False, set[str]()
    for block in blocks:
        for position, test in enumerate(block.instructions):
            if type(test) is not InSpace or not test.result:
                continue
            spaces = _spaces(builder, test.pointer, parameters)
            if _UNKNOWN in spaces:
                of_lost = of_lost or _spaces_of_lost_pointers(builder, blocks, parameters)
                spaces = (spaces | of_lost) - {_UNKNOWN}
            if test.space == CLUSTER:
                spaces = {CLUSTER if each == "shared" else each for each in spaces}
            elif CLUSTER in spaces:
                spaces.add("shared")
            if spaces == {test.space} or test.space not in spaces:
                answer = TRUE if test.space in spaces else FALSE
                block.instructions[position] = builder.definitions[test.result] = as_value(test, answer)
                changed = True
    return changed


def give_up_on_spaces(blocks: list[ins.Block]) -> None:
    for block in blocks:
        for position, test in enumerate(block.instructions):
            if type(test) is InSpace:
                what = f"whether a pointer leads to {test.space} memory"
                block.instructions[position] = ins.Arbitrary(what, [], location=test.location, result=test.result)
