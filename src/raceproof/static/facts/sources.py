"""The list of fact sources. A source that is not listed here never reaches a query."""

from raceproof.static.facts.atomics import atomics_of
from raceproof.static.facts.claims import ClaimFacts
from raceproof.static.facts.counters import CounterFacts
from raceproof.static.facts.lane_groups import LaneGroupFacts
from raceproof.static.questions import FactSource, Questions


def fact_sources(questions: Questions) -> list[FactSource]:
    atomics = atomics_of(questions)
    if not atomics.reads:
        return []
    return [CounterFacts(atomics), ClaimFacts(atomics), LaneGroupFacts(questions.protocol.symbols)]
