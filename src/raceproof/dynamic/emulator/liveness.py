"""Finds the registers whose values are still needed after a block barrier.

Other threads run in the same function meanwhile, so these are kept in the thread's frame.
"""

from collections import defaultdict

from raceproof.dynamic.emulator.program import EmulatedProgram
from raceproof.ir import instructions as ins
from raceproof.ir.values import Register


def outliving_barriers(program: EmulatedProgram) -> list[Register]:
    """Parameters are left out, since all threads share them."""
    if not any(isinstance(site, ins.Barrier) for site in program.sites):
        return []
    registers = [site.result for site in program.sites if site.result]
    # A set of registers is a bit mask, which keeps this fast on large kernels.
    index: dict[object, int] = {register: number for number, register in enumerate(registers)}

    def bit(value: object) -> int:
        return 1 << index[value] if isinstance(value, Register) and value in index else 0

    for_phis: dict[ins.Block, int] = defaultdict(int)
    for site in program.sites:
        for source, value in site.incoming if isinstance(site, ins.Phi) else ():
            for_phis[source] |= bit(value)
    operands = {site: [] if isinstance(site, ins.Phi) else list(site.operands()) for site in program.sites}
    live_in: dict[ins.Block, int] = defaultdict(int)
    outliving, changed = 0, True
    while changed:
        changed = False
        for block in reversed(program.flow.order):
            live = for_phis[block]
            for successor in block.successors:
                live |= live_in[successor]
            for site in reversed(block.instructions):
                live &= ~bit(site.result)
                if isinstance(site, ins.Barrier):
                    outliving |= live
                for operand in operands[site]:
                    live |= bit(operand)
            changed |= live != live_in[block]
            live_in[block] = live
    return [register for register in registers if outliving & bit(register)]
