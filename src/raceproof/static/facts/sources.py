"""The list of fact sources. A source that is not listed here never reaches a query."""

from raceproof.static.facts.atomics import atomics_of
from raceproof.static.facts.claims import ClaimFacts
from raceproof.static.facts.counters import CounterFacts
from raceproof.static.facts.lane_groups import LaneGroupFacts
from raceproof.static.facts.monotone import MonotoneFacts
from raceproof.static.facts.prefix_sums import PrefixSumFacts
from raceproof.static.questions import FactSource, Questions


def fact_sources(questions: Questions) -> list[FactSource]:
    if not questions.protocol.has_plain_counters:
        return []
    atomics = atomics_of(questions)
    of_atomics = [CounterFacts(atomics), ClaimFacts(atomics), MonotoneFacts(atomics)] if atomics.reads else []
    has_masks = atomics.reads or any(each.ballot for each in questions.protocol.meetings)
    of_scans = [PrefixSumFacts(questions)] if questions.protocol.has_prefix_sums else []
    return [*of_atomics, *of_scans, *([LaneGroupFacts(questions.protocol)] if has_masks else [])]
