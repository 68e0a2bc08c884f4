"""Joins the results of a kernel whose code differs between architectures, so that the worst verdict counts.

Versions with the same outcome are reported once. A version that is race-free is left out if another is not.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

from raceproof.results import KernelResult

ARCHITECTURE = "the architecture is "  # begins an assumption


def join_versions(
    results: Mapping[int, KernelResult], architectures: Mapping[int, str], unchecked: Iterable[KernelResult]
) -> dict[int, KernelResult]:
    """The first two are by position in the report. Gives the results that remain, each at its first position."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for position, result in results.items():
        findings = tuple(finding.key for finding in result.findings)
        alike[_subject(result), result.verdict, result.conditions, result.reason, findings].append(position)
    unproved = {_subject(result) for result in (*results.values(), *unchecked) if result.verdict != "race-free"}
    joined = {}
    for positions in alike.values():
        first = results[positions[0]]
        if first.verdict != "race-free" or unproved.isdisjoint([_subject(first), (first.name, first.location, None)]):
            stated = (each for at in positions for each in results[at].assumptions if not each.startswith(ARCHITECTURE))
            names = " or ".join(dict.fromkeys(architectures[at] for at in positions))
            joined[positions[0]] = replace(first, assumptions=(*dict.fromkeys(stated), ARCHITECTURE + names))
    return joined


def _subject(result: KernelResult) -> Hashable:
    return result.name, result.location, result.launch
