"""Chooses the protocol that the memory check may rest on.

    s[t] = t;  x = a[s[t]];     s[t + 1] = 1000;

Inference takes a load to give what the thread last stored there, which is true only where nothing races. So the race
check's protocol serves if no race was left open on any array whose values steer an address or a branch. Otherwise the
kernel is inferred again, with nothing known of what is loaded from memory that other threads can write.
"""

from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.pointsto import may_alias
from raceproof.ir.values import Allocation
from raceproof.smt.solving.query import UNSAT
from raceproof.smt.solving.solver import Effort, Solver
from raceproof.static.analysis import Analysis, analyse
from raceproof.static.protocol.events import MemoryAccess, Protocol
from raceproof.static.protocol.inference.relevance import Relevance
from raceproof.static.refinement import infer_protocol
from raceproof.static.violations import Violation


def trustworthy_protocol(
    kernel: Kernel, launch: Launch, rules: Rules, solver: Solver, races: Analysis | None
) -> Protocol:
    if races and not races.protocol:
        raise races.undecided[0]
    protocol = races.protocol if races and races.protocol else infer_protocol(kernel, launch, rules, solver.deadline)
    steering = _steering_arrays(protocol)
    if not steering:
        return protocol
    has_blocks = not all(index.is_constant for index in protocol.symbols.block)
    if rules.scope == "block" and has_blocks and any(each.space == "global" for each in steering):
        races = analyse(kernel, launch, rules._replace(scope="grid"), solver)  # other blocks' stores count here
    races = races or analyse(kernel, launch, rules, solver)
    # The race check may have found that barriers match by number, and inferred another protocol for that.
    protocol = races.protocol or protocol
    if _is_free_of_races(steering, races):
        return protocol
    return infer_protocol(protocol.symbols.kernel, launch, rules, solver.deadline, may_race=True)


def _steering_arrays(protocol: Protocol) -> set[Allocation]:
    """The arrays that other threads can write, and whose values may decide where a thread goes or what it touches."""
    pointers = protocol.symbols.pointers
    flowing = Relevance(protocol.symbols.kernel, pointers, ("int", "pointer", "float", "bfloat")).allocations
    return {each for each in flowing if each.space != "local" and not pointers.is_read_only(each)}


def _is_free_of_races(arrays: set[Allocation], races: Analysis) -> bool:
    def is_elsewhere(violation: Violation) -> bool:
        return all(
            isinstance(each, MemoryAccess) and not any(may_alias(each.allocation, array) for array in arrays)
            for each in violation.events
        )

    if races.undecided or races.stopped_early or not all(is_elsewhere(alarm.violation) for alarm in races.alarms):
        return False
    assert races.prover
    # One finding stands for a pair of lines, whatever other arrays race there.
    return all(
        is_elsewhere(each) or races.prover.races.decide(each, Effort.WITNESS).answer is UNSAT
        for each in races.passed_over
    )
