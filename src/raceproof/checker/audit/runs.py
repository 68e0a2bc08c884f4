"""Chooses the audit's runs, and says what they showed."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from random import Random

from raceproof.checker.audit.claims import ClaimTester, MismatchError
from raceproof.checker.audit.pairs import PairAudit
from raceproof.checker.audit.threads import ProtocolIndex, ThreadAudit
from raceproof.core.errors import UndecidedError
from raceproof.dynamic import DynamicEngine
from raceproof.dynamic.emulator import STEPS_PER_SECOND, Emulator
from raceproof.dynamic.emulator.inputs import TraceRequest
from raceproof.dynamic.initial_memory import BrokenAssumptionError
from raceproof.dynamic.replay import guesses
from raceproof.dynamic.replay.findings import Judge
from raceproof.ir.launch import DIMENSION_NAMES
from raceproof.results import Finding, Witness
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.static.analysis import Prover

_MAX_BLOCKS = 4
_TRACED_STEPS = 12_000  # in one run
_TRACED_THREADS = 12  # in each block
_RUN_STEPS = 2 * STEPS_PER_SECOND


@dataclass
class AuditResult:
    mismatch: UndecidedError | None = None
    findings: tuple[Finding, ...] = ()  # a race in one of the runs
    runs: int = 0
    tested: Counter[str] = field(default_factory=Counter)
    obstacle: str = "no launch was found that meets the assumptions"

    @property
    def note(self) -> str:
        if not self.runs:
            return f"not audited: {self.obstacle}"
        counts = (self.tested[kind] for kind in ("an access", "a value", "a fact", "an ordering"))
        return "audited by {} runs: {} accesses, {} values, {} facts and {} unordered pairs".format(self.runs, *counts)


def audit(prover: Prover, engine: DynamicEngine) -> AuditResult:
    result, runner, random = AuditResult(), engine.runner, Random(engine.rules.seed)
    index, pairs = ProtocolIndex(prover.protocol), PairAudit(prover)
    emulator = Emulator(engine.kernel, engine.rules, index.watched)
    try:
        for witness in _launches(engine, random):
            try:
                prepared = runner.prepare(witness)
            except BrokenAssumptionError:
                continue
            request = _trace_request(prepared.witness, random)
            run = runner.run(prepared, emulator, _RUN_STEPS, trace=request, variables=False)
            if run.races or run.divergence:
                # The protocol holds only up to a race. One that rests on made-up values is no finding either.
                result.findings = (
                    engine.replay(prepared.witness).findings if Judge(runner).outcome(prepared, run).findings else ()
                )
                if result.findings:
                    break
            elif run.trace and not (run.stop and run.stop.kind == "assumption"):
                tester = ClaimTester(prover.questions.solver)
                threads = ThreadAudit(index, prepared.witness, run.trace, tester)
                threads.run()
                pairs.run(threads, tester, random)
                result.runs += 1
                result.tested += tester.tested
            result.obstacle = str(run.stop or "each run raced on values that it had made up")
    except MismatchError as mismatch:
        launch = f"<<<{witness.grid}, {witness.block}>>>{''.join(f', {k} = {v}' for k, v in witness.arguments.items())}"
        reason = f"the audit refutes the proof, which is a bug in raceproof: {mismatch}, with {launch}"
        result.mismatch = UndecidedError(reason, mismatch.location)
    except OutOfTimeError:
        result.obstacle = "it ran out of time"
    except UndecidedError as problem:
        result.obstacle = str(problem)
    return result


def _launches(engine: DynamicEngine, random: Random) -> Iterator[Witness]:
    """Usual sizes, then odd ones with arguments that differ from each other, each with other contents."""
    runner = engine.runner
    usual, *_ = wishes = list(guesses.launches(engine.kernel, runner.fixed.names))[:2]
    for edge in (5, 33):
        odd = {name: random.randint(1, 2 * edge) for name in usual if name not in DIMENSION_NAMES}
        sizes = dict(zip(DIMENSION_NAMES, (edge, 3, 2, 2, 2, 1), strict=True))
        wishes.append(odd | sizes | runner.fixed.names)
    fillings = guesses.fillings(runner.taint, runner.arrays.inventable())
    made = set()
    for number, wished in enumerate(wishes):
        if witness := runner.choose(wished, 0.5):
            contents, reverse = fillings[(0, 2, 5, 0)[number] % len(fillings)], number % 2
            blocks = guesses.sample_of_blocks(witness.grid, _MAX_BLOCKS)
            witness = replace(witness, blocks=blocks, fillings=contents, order="reverse" if reverse else "forward")
            if repr(witness) not in made:
                made.add(repr(witness))
                yield witness


def _trace_request(witness: Witness, random: Random) -> TraceRequest:
    """The threads at the edges of the block and of a warp, where off-by-one faults show, and a few others."""
    size, blocks = prod(witness.block), len(witness.blocks) or prod(witness.grid)
    edges = {rank for rank in (0, 1, 2, 31, 32, size // 2, size - 1) if rank < size}
    threads = edges | set(random.sample(range(size), min(size, _TRACED_THREADS - len(edges))))
    return TraceRequest(threads, max(_TRACED_STEPS // (len(threads) * blocks), 50))
