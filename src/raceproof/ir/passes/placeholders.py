"""Instructions that stand for a question which the passes settle. None is left in a finished kernel."""

from dataclasses import dataclass

from raceproof.ir import instructions as ins
from raceproof.ir.effects import Effects
from raceproof.ir.values import Value


@dataclass(eq=False)
class InSpace(ins.Pure):
    """`__isShared(pointer)` and its kin. `address_spaces` answers it once it knows where the pointer comes from."""

    pointer: Value
    space: str


@dataclass(eq=False)
class UnknownCallee(ins.Instruction):
    """Reached if a called pointer is none of the `candidates`. `indirect_calls` removes it or gives up on it."""

    pointer: Value
    candidates: frozenset[Value]

    def effects(self) -> Effects:
        return Effects(unknown=True)
