"""Reports the two specialisations of a Triton launch as one result, where they come out alike."""

from collections.abc import Hashable
from dataclasses import replace

from raceproof.results import KernelResult

BOTH = "Triton compiles it at its most or its least specialised"
LEAST = "this is the kernel that Triton compiles when it knows no size or address to be a multiple of 16"
MOST = "this is the kernel that Triton compiles when sizes and addresses are multiples of 16"


def join_specialisations(results: list[KernelResult]) -> list[KernelResult]:
    outcomes = {note: {_outcome(each) for each in results if note in each.notes} for note in (LEAST, MOST)}
    alike, joined = outcomes[LEAST] & outcomes[MOST], []
    for result in results:
        if _outcome(result) not in alike:
            joined.append(result)
        elif MOST not in result.notes:
            joined.append(replace(result, notes=tuple(note for note in result.notes if note != LEAST)))
    return joined


def _outcome(result: KernelResult) -> Hashable:
    verdicts = [each for each in (result, result.memory) if each]
    said = tuple((each.verdict, each.conditions, frozenset(found.key for found in each.findings)) for each in verdicts)
    return result.name, result.location, result.launch, said
