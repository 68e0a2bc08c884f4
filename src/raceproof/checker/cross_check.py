"""Puts a static proof to the emulator before it is believed.

With `--audit` every claim is compared with a few runs. Without it, a proof that rests on more than block barriers and
affine indices still gets one small run, since the rules for the rest are where a fault is likeliest.
"""

import time
from typing import TYPE_CHECKING, NamedTuple

from raceproof.core import progress
from raceproof.core.errors import UndecidedError
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.scopes import Scope
from raceproof.results import Finding
from raceproof.smt.arithmetic import DIVISIONS
from raceproof.smt.terms import Term, subterms
from raceproof.static.analysis import Prover
from raceproof.static.strided import no_overlap_facts
from raceproof.static.witnesses import AlarmReport

if TYPE_CHECKING:
    from raceproof.dynamic import DynamicEngine

OVERRULED = "a run overrules the static proof of this kernel, which is a bug in raceproof"
_SECONDS = 20  # beside `--timeout`, so that a slow proof is checked like any other


class CrossCheck(NamedTuple):
    findings: tuple[Finding, ...] = ()  # they overrule the proof
    mismatch: UndecidedError | None = None  # so does this
    notes: tuple[str, ...] = ()
    interruptions: tuple[str, ...] = ()  # what this machine did to cut its runs short


def cross_check(prover: Prover, rules: Rules) -> CrossCheck:
    if not rules.audit and (rules.engine == "static" or _is_elementary(prover)):
        return CrossCheck()
    engine = _engine(prover, rules)
    return _run(prover, engine)._replace(interruptions=tuple(engine.shortfalls.interruptions))


def is_beyond_runs(finding: Finding, launch: Launch) -> bool:
    """Runs choose strides with no regard to `no_overlap`, so their own races on such an array count for nothing."""
    return finding.kind == "race" and any(fact.array == finding.array for fact in no_overlap_facts(launch))


def _run(prover: Prover, engine: "DynamicEngine") -> CrossCheck:
    launch = prover.protocol.symbols.launch
    if not engine.rules.audit:
        findings = tuple(each for each in engine.spot_check().findings if not is_beyond_runs(each, launch))
        return CrossCheck(findings, notes=(OVERRULED,) if findings else ())
    from raceproof.checker.audit.runs import audit

    prover.questions.solver.deadline = engine.deadline
    result = audit(prover, engine)
    result.findings = tuple(each for each in result.findings if not is_beyond_runs(each, launch))
    notes = (OVERRULED,) if result.findings else () if result.mismatch else (result.note,)
    return CrossCheck(result.findings, result.mismatch, notes)


def refuted_alarm(prover: Prover, alarms: list[AlarmReport], rules: Rules) -> UndecidedError | None:
    """An alarm that is called exact claims that its witness races, so the audit runs that too."""
    exact = next((alarm.finding for alarm in alarms if alarm.exact), None) if rules.audit else None
    if exact is None or exact.witness is None:
        return None
    outcome = _engine(prover, rules).replay(exact.witness, exact.lines)
    if outcome.findings or outcome.alarms or outcome.stopped:
        return None
    reason = "the audit refutes an alarm, which is a bug in raceproof: it is called exact, and its witness runs clean"
    return UndecidedError(reason, exact.accesses[0].location)


def _engine(prover: Prover, rules: Rules) -> "DynamicEngine":
    # The emulator is slow to import, and most proofs do without it.
    from raceproof.dynamic import DynamicEngine

    progress.allow(rules.timeout + 2 * _SECONDS)
    symbols = prover.protocol.symbols
    return DynamicEngine(symbols.kernel, symbols.launch, rules, time.monotonic() + _SECONDS)


def _is_elementary(prover: Prover) -> bool:
    protocol = prover.protocol
    if not prover.order.is_complete or any(each.scope is Scope.WARP and each.orders for each in protocol.meetings):
        return False
    contested = [each for each in protocol.accesses if not protocol.symbols.pointers.is_read_only(each.allocation)]
    barriers = [each for each in protocol.meetings if each.orders]
    loops = {loop for barrier in barriers for loop in barrier.loops}
    terms = subterms(
        *(each.offset for each in contested),
        *(each.reached for each in (*contested, *barriers)),
        *(loop.last_round for loop in loops),
    )
    return all(map(_is_affine, terms))


def _is_affine(term: Term) -> bool:
    return term.op not in ("apply", "2**", "bitand") and not (term.op in DIVISIONS and not term.args[1].is_constant)
