"""Chooses the variables that a report shows for a thread at an access or a barrier."""

from collections import Counter
from collections.abc import Iterator

from raceproof.dynamic.emulator.program import EmulatedProgram, Variable
from raceproof.ir import instructions as ins
from raceproof.ir.values import Constant, Value


def shown_variables(program: EmulatedProgram, instruction: ins.Instruction) -> list[Variable]:
    """The variables in scope that are set by then, and that decide the instruction's address or whether it runs.

    Of two with one name, the later counts.
    """
    variables, stack, block = list(program.variables), instruction.location.stack, program.block_of[instruction]
    steering = _sources(program, [*instruction.effects().addresses, *_conditions(program, block)])
    assignments = Counter(program.slot.values())

    def bears_on_it(bind: ins.Bind) -> bool:
        if isinstance(bind.value, Constant):
            # Its uses are folded away. In a helper, it tells which call this is.
            return bool(stack) and bind.location.stack == stack and assignments[program.slot[bind]] == 1
        definition = program.definitions.get(bind.value)
        return bind.value in steering or (isinstance(definition, ins.Cast) and definition.value in steering)

    shown = [
        variables[slot]
        for bind, slot in program.slot.items()
        if program.site[bind] < program.site[instruction]
        and program.flow.dominates(program.block_of[bind], block)
        and stack[len(stack) - len(bind.location.stack) :] == bind.location.stack
        and bears_on_it(bind)
    ]
    return sorted(shown, key=lambda variable: len(variable.stack))


def _conditions(program: EmulatedProgram, block: ins.Block) -> Iterator[Value]:
    """Those of the branches that decide whether the block runs, or how often."""
    flow = program.flow
    loops = list(flow.loops_around(block))
    for head in flow.order:
        branch, meeting = head.instructions[-1], flow.post_dominator.get(head)
        if isinstance(branch, ins.Branch):
            guards = head is not block and flow.dominates(head, block)
            leaves = any(head in loop.blocks and not loop.blocks.issuperset(head.successors) for loop in loops)
            if leaves or (guards and not (meeting and flow.dominates(meeting, block))):
                yield branch.condition


def _sources(program: EmulatedProgram, pending: list[Value]) -> set[Value]:
    found = set()
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            if definition := program.definitions.get(value):
                pending += definition.operands()
    return found
