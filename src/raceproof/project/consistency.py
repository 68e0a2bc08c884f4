"""Whether anything at all satisfies a launch."""

import time

from raceproof.core.errors import InputError, UndecidedError
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch

MAX_SECONDS = 1.0


def is_consistent(kernel: Kernel, launch: Launch) -> bool:
    """False only if its assumptions provably contradict each other or CUDA's limits."""
    if not launch.assumptions:
        return True
    from raceproof.smt.booleans import all_of
    from raceproof.smt.solving.backend import OutOfTimeError
    from raceproof.smt.solving.solver import Solver
    from raceproof.static.assumptions import Assumptions
    from raceproof.static.protocol.symbols import Symbols

    try:
        symbols = Symbols(kernel, launch, {})
        with Solver(time.monotonic() + MAX_SECONDS) as solver:
            return not solver.refutes(all_of(Assumptions(symbols, launch.assumed()).condition, *symbols.facts))
    except (UndecidedError, OutOfTimeError):
        return True
    except InputError:
        return False
