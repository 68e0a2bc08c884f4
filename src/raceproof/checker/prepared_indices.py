"""Withdraws the confirmation of a finding that needs index arrays which no program would have prepared so.

    out[start[b] + row * width[b] + t] = x;         // `start` holds the running sums of the sizes
    out[t + rank_in(sorted, key)] = key;            // a search, which needs its array sorted

Such arrays must agree with each other, or with themselves, in a way that no simple condition says. The program that
launches the kernel fills them by steps that were not read, so a witness that invents their contents is a guess. A
finding stays confirmed if it also shows with plain contents, or if its threads update what they find in memory.
This only turns `race` into `possible-race` and `fault` into `possible-fault`, so it never gives a proof.
"""

import time
from collections.abc import Iterator
from dataclasses import replace

from raceproof.checker.outcomes import Outcome, as_guess
from raceproof.core import progress
from raceproof.core.errors import UndecidedError
from raceproof.core.expression import ArrayFact, Item, walk
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, with_defaults
from raceproof.results import Filling, Finding
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.smt.solving.solver import Solver
from raceproof.static.facts.sources import fact_sources
from raceproof.static.index_arrays import arrays_that_must_agree
from raceproof.static.questions import Questions
from raceproof.static.refinement import infer_protocol

_MAX_RUNS = 4  # for one finding


def unless_guessed(outcome: Outcome, kernel: Kernel, launch: Launch, rules: Rules) -> Outcome:
    speaks_of_contents = launch.arrays or any(
        isinstance(part, Item) or (isinstance(part, ArrayFact) and part.is_about_contents)
        for each in launch.assumptions
        for part in walk(each)
    )
    if outcome.verdict not in ("race", "fault") or speaks_of_contents or rules.engine != "auto":
        return outcome
    confirmed = [each for each in outcome.findings if each.confirmed]
    arrays = _guessed_arrays(confirmed, kernel, with_defaults(launch, kernel)[0], rules)
    remark = f"it depends on what the program puts in {', '.join(arrays)}; to check that, give the data with --arg"
    return as_guess(outcome, remark) if arrays else outcome


def _guessed_arrays(findings: list[Finding], kernel: Kernel, launch: Launch, rules: Rules) -> list[str]:
    """None, unless every finding is a guess."""
    if not all(each.witness and each.approximation_class.endswith("DD") for each in findings):
        return []
    deadline = time.monotonic() + rules.timeout
    progress.allow(progress.time_allowed(rules.timeout))
    try:
        with Solver(deadline) as solver:
            protocol = infer_protocol(kernel, launch, rules, deadline)
            arrays = arrays_that_must_agree(findings, Questions(protocol, solver, fact_sources))
    except (UndecidedError, OutOfTimeError, RecursionError):
        return []
    if not arrays:
        return []
    from raceproof.dynamic import DynamicEngine, MemoryEngine

    engine = (DynamicEngine if findings[0].kind == "race" else MemoryEngine)(kernel, launch, rules, deadline)

    def can_be_avoided(finding: Finding) -> bool:
        witness = finding.witness
        assert witness
        cells = tuple(each for each in witness.cells if each.array not in arrays)
        others = tuple(each for each in witness.fillings if each.array not in arrays)
        runs = (engine.run_once(replace(witness, cells=cells, fillings=others + each)) for each in _plain(arrays))
        return any(not run.stopped and all(each.key != finding.key for each in run.findings) for run in runs)

    return arrays if all(map(can_be_avoided, findings)) else []


def _plain(arrays: list[str]) -> Iterator[tuple[Filling, ...]]:
    """All zeros, and then ones in each array in turn, since a length may have to be positive."""
    for ones in [None, *arrays][:_MAX_RUNS]:
        yield tuple(Filling(name, "constant", int(name == ones), int(name == ones) + 1) for name in arrays)
