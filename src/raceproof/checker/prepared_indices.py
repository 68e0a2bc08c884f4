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

from raceproof.core import progress
from raceproof.core.errors import UndecidedError
from raceproof.core.expression import ArrayFact, Item, walk
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, with_defaults
from raceproof.results import Filling, Finding, KernelResult
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.static.index_arrays import arrays_that_must_agree
from raceproof.static.refinement import infer_protocol

_MAX_RUNS = 4  # for one finding


def unless_guessed(result: KernelResult, kernel: Kernel, launch: Launch, rules: Rules) -> KernelResult:
    speaks_of_contents = launch.arrays or any(
        isinstance(part, Item) or (isinstance(part, ArrayFact) and part.is_about_contents)
        for each in launch.assumptions
        for part in walk(each)
    )
    if launch.origin is None or speaks_of_contents or rules.engine != "auto":
        return result
    launch = with_defaults(launch, kernel)[0]
    if result.verdict == "race" and (findings := _as_guesses(result.findings, kernel, launch, rules)):
        result = replace(result, verdict="possible-race", findings=findings)
    memory = result.memory
    if memory and memory.verdict == "fault" and (findings := _as_guesses(memory.findings, kernel, launch, rules)):
        result = replace(result, memory=replace(memory, verdict="possible-fault", findings=findings))
    return result


def _as_guesses(findings: tuple[Finding, ...], kernel: Kernel, launch: Launch, rules: Rules) -> tuple[Finding, ...]:
    """Nothing, unless every confirmed one is a guess."""
    confirmed = [each for each in findings if each.confirmed]
    if not all(each.witness and each.approximation_class.endswith("DD") for each in confirmed):
        return ()
    deadline = time.monotonic() + rules.timeout
    progress.allow(progress.time_allowed(rules.timeout))
    try:
        arrays = arrays_that_must_agree(confirmed, infer_protocol(kernel, launch, rules, deadline))
    except (UndecidedError, OutOfTimeError, RecursionError):
        return ()
    if not arrays:
        return ()
    from raceproof.dynamic import DynamicEngine, MemoryEngine

    engine = (DynamicEngine if findings[0].kind == "race" else MemoryEngine)(kernel, launch, rules, deadline)

    def can_be_avoided(finding: Finding) -> bool:
        witness = finding.witness
        assert witness
        cells = tuple(each for each in witness.cells if each.array not in arrays)
        others = tuple(each for each in witness.fillings if each.array not in arrays)
        runs = (engine.run_once(replace(witness, cells=cells, fillings=others + each)) for each in _plain(arrays))
        return any(not run.stopped and all(each.key != finding.key for each in run.findings) for run in runs)

    if not all(map(can_be_avoided, confirmed)):
        return ()
    return tuple(_unconfirmed(each, arrays) if each.confirmed else each for each in findings)


def _plain(arrays: list[str]) -> Iterator[tuple[Filling, ...]]:
    """All zeros, and then ones in each array in turn, since a length may have to be positive."""
    for ones in [None, *arrays][:_MAX_RUNS]:
        yield tuple(Filling(name, "constant", int(name == ones), int(name == ones) + 1) for name in arrays)


def _unconfirmed(finding: Finding, arrays: list[str]) -> Finding:
    remark = f"it depends on what the program puts in {', '.join(arrays)}; to check that, give the data with --arg"
    return replace(finding, confirmed=False, replayed=False, explanations=(*finding.explanations, remark))
