"""Joins the results of a kernel whose code differs between architectures, so that the worst verdict counts.

Versions with the same outcome are reported once. A version that is race-free is left out if another is not, unless
its verdict on memory would be lost with it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from raceproof.results import KernelResult, MemoryResult

ARCHITECTURE = "the architecture is "  # begins an assumption


def join_versions(
    results: Mapping[int, KernelResult], architectures: Mapping[int, str], unchecked: Iterable[KernelResult]
) -> dict[int, KernelResult]:
    """The first two are by position in the report. Gives the results that remain, each at its first position."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for position, result in results.items():
        alike[_subject(result), _outcome(result), result.memory and _outcome(result.memory)].append(position)
    unproved = {_subject(result) for result in (*results.values(), *unchecked) if result.verdict != "race-free"}
    unsafe = {_subject(result) for result in results.values() if result.memory and result.memory.verdict != "safe"}
    joined = {}
    for positions in alike.values():
        first = results[positions[0]]
        subjects = [_subject(first), (first.name, first.location, None)]
        is_outdone = not unproved.isdisjoint(subjects) or _subject(first) in unsafe
        if first.verdict != "race-free" or not is_outdone or _memory_adds(first, results.values()):
            stated = (each for at in positions for each in results[at].assumptions if not each.startswith(ARCHITECTURE))
            names = " or ".join(dict.fromkeys(architectures[at] for at in positions))
            joined[positions[0]] = replace(first, assumptions=(*dict.fromkeys(stated), ARCHITECTURE + names))
    return joined


def _outcome(result: KernelResult | MemoryResult) -> Hashable:
    return result.verdict, result.conditions, result.reason, tuple(finding.key for finding in result.findings)


def _memory_adds(result: KernelResult, versions: Iterable[KernelResult]) -> bool:
    """Whether its verdict on memory says something that the versions which are reported anyway do not."""
    if result.memory is None or result.memory.verdict == "safe":
        return False
    reported = (each for each in versions if _subject(each) == _subject(result) and each.verdict != "race-free")
    return all(each.memory is None or _outcome(each.memory) != _outcome(result.memory) for each in reported)


def _subject(result: KernelResult) -> Hashable:
    return result.name, result.location, result.launch
