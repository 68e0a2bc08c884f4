"""The static engine: proofs for all sizes and all data, and alarms with witnesses."""

import time

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, validate, with_defaults
from raceproof.results import ApproximationClass
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.terms import forget_terms
from raceproof.static.classes import dependence
from raceproof.static.protocol.events import Protocol
from raceproof.static.refinement import infer_protocol


def _protocol(kernel: Kernel, launch: Launch) -> Protocol:
    validate(launch, kernel)
    forget_terms()
    rules = Rules()
    try:
        return infer_protocol(kernel, with_defaults(launch, kernel)[0], rules, time.monotonic() + rules.timeout)
    except OutOfTimeError:
        raise UndecidedError("inferring the protocol took too long", kernel.location) from None


def describe_protocol(kernel: Kernel, launch: Launch) -> str:
    from raceproof.static.protocol.printer import protocol_text

    return protocol_text(_protocol(kernel, launch))


def classify(kernel: Kernel, launch: Launch) -> ApproximationClass:
    """The class of the accesses that could race: reads of an array that nobody writes are left out, as in FaialAA."""
    protocol = _protocol(kernel, launch)
    for event in protocol.markers(ins.Unmodelled):
        assert isinstance(event.instruction, ins.Unmodelled)
        raise UndecidedError(event.instruction.reason, event.instruction.location)
    touches = [touch for touch in protocol.accesses if not protocol.symbols.pointers.is_read_only(touch.allocation)]
    return dependence([*touches, *protocol.meetings]).approximation_class
