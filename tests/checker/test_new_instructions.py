"""An instruction that someone adds and half forgets cannot reach a proof."""

from dataclasses import dataclass

import pytest

from raceproof.checker.verdict import check_kernel
from raceproof.ir import instructions as ins
from raceproof.ir.effects import Effects, MemoryRange, Synchronisation
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.rewriting import rewritten
from raceproof.ir.values import Value
from static_support import Kernels

KERNEL = Kernels({"own_element": ("", "a[t] = 1; b[0] = 2;")}).file["own_element"]
LAUNCH = Launch((64, 1, 1), (1, 1, 1))


def test_an_instruction_without_declared_effects_cannot_be_defined():
    with pytest.raises(TypeError, match="Prefetch must declare its effects"):

        class Prefetch(ins.Instruction):
            pass


@pytest.mark.parametrize("engine", ["auto", "static", "dynamic"])
@pytest.mark.parametrize(
    "effects",
    [
        lambda address: Effects((MemoryRange(address, writes=True),)),
        lambda address: Effects((MemoryRange(address, reads=True),)),
        lambda _: Effects(synchronisation=Synchronisation.BARRIER),
        lambda _: Effects(unknown=True),
    ],
    ids=["writes", "reads", "synchronises", "unknown"],
)
def test_an_instruction_that_no_engine_models_gives_unknown(effects, engine):
    @dataclass(eq=False)
    class Novelty(ins.Instruction):
        address: Value

        def effects(self):
            return effects(self.address)

    first, last = (each for each in KERNEL.instructions() if isinstance(each, ins.Store))
    assert check_kernel(KERNEL, LAUNCH, Rules(engine=engine)).verdict == "race-free"
    changed = rewritten(KERNEL, {last: Novelty(first.address, location=last.location)})
    assert check_kernel(changed, LAUNCH, Rules(engine=engine)).verdict == "unknown"
