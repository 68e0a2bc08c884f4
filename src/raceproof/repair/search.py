"""Finds the smallest set of candidate barriers under which a kernel is proved.

Sets are tried by increasing size. If a set leaves a race, any larger set that works must add a barrier between that
race's two accesses, so only those barriers are tried next. Most sets are refuted in milliseconds, by running the
witnesses of earlier failures again. Only the rest are given to the prover.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from raceproof.ir import instructions as ins
from raceproof.project import PlannedCheck
from raceproof.repair.candidates import CandidateKernel, Choice, Pair, Refutation
from raceproof.repair.checking import severity
from raceproof.repair.patching import Insertion
from raceproof.results import Finding, KernelResult

MAX_BARRIERS = 12
MAX_SETS_PER_SIZE = 250
MAX_PROOFS = 40
PATIENCE = 2  # a set of this size grows further only if it has removed a race


class SearchResult(NamedTuple):
    choice: Choice | None
    fewest: bool  # every smaller set was shown to fail; without a choice, the search ran to its end
    obstacles: tuple[Finding, ...] = ()  # without a choice: the races that no candidate removed
    undecided: KernelResult | None = None  # without a choice: a set with no race left, but with no proof either


class Search:
    def __init__(
        self, checks: Sequence[PlannedCheck], positions: Mapping[tuple[str, int, int], Insertion], seconds: float
    ) -> None:
        self._cases = [CandidateKernel(each, positions) for each in checks]
        self._costs = {marker: cost for case in self._cases for marker, cost in case.costs().items()}
        self._deadline = time.monotonic() + seconds
        self._proofs = 0
        self._fewest = True
        self._seen: list[KernelResult] = []

    def run(self) -> SearchResult:
        """A proof under conditions is the answer only if a few more barriers do not lift them."""
        level: list[Choice] = [frozenset()]
        conditional: SearchResult | None = None
        original: set[Pair] = set()
        for size in range(MAX_BARRIERS + 1):
            failures: list[tuple[Choice, Refutation]] = []
            limit = MAX_SETS_PER_SIZE if self._fewest else MAX_SETS_PER_SIZE // 5
            for choice in level[:limit]:
                if time.monotonic() > self._deadline or self._proofs >= MAX_PROOFS:
                    return conditional or self._give_up(finished=False)
                failure = self._refute(choice)
                if failure is None:
                    result, failure = self._prove(choice)
                    if result.verdict == "race-free":
                        return SearchResult(choice, self._fewest)
                    if result.verdict == "conditional":
                        conditional = conditional or SearchResult(choice, self._fewest)
                    if any(_is_beyond_barriers(each, failure.case) for each in result.findings):
                        return conditional or self._give_up(finished=True)
                if size == 0:
                    original = {_unordered(race) for race in (self._refute(choice) or failure).races}
                if failure.diverges or not failure.races:
                    continue
                if size < PATIENCE or not original <= set(map(_unordered, failure.races)):
                    failures.append((choice, failure))
                else:
                    self._fewest = False
            if conditional and size >= len(conditional.choice or ()) + PATIENCE:
                break
            self._fewest &= len(level) <= limit
            level = self._grow(failures)
        return conditional or self._give_up(finished=not level)

    def _refute(self, choice: Choice) -> Refutation | None:
        return next(filter(None, (case.refute(choice) for case in self._cases)), None)

    def _prove(self, choice: Choice) -> tuple[KernelResult, Refutation]:
        self._proofs += 1
        results = {}
        for case in self._cases:
            results[case] = case.prove(choice)
            if results[case].verdict in ("race", "divergence"):
                break
        case, result = min(results.items(), key=lambda each: severity(each[1]))
        self._seen.append(result)
        self._fewest &= result.verdict not in ("unknown", "possible-race")
        races = [each for each in result.findings if each.confirmed or result.verdict == "possible-race"]
        pairs = tuple((each.accesses[0].location, each.accesses[1].location) for each in races)
        return result, Refutation(result.verdict == "divergence", pairs, case)

    def _grow(self, failures: list[tuple[Choice, Refutation]]) -> list[Choice]:
        """Sets with one barrier more, those that leave fewest races first."""
        ranked: dict[Choice, tuple[int, tuple[int, ...], list[tuple[str, int, int]]]] = {}
        for choice, failure in failures:
            options = [failure.case.between(race, choice) for race in failure.races]
            for marker in min(options, key=len):
                grown = choice | {marker}
                left = sum(marker not in each for each in options)
                costs = tuple(map(sum, zip(*(self._costs[each] for each in grown), strict=True)))
                ranked.setdefault(grown, (left, costs, sorted(each.place[:3] for each in grown)))
        return sorted(ranked, key=ranked.__getitem__)

    def _give_up(self, finished: bool) -> SearchResult:
        racy = [each for each in self._seen if each.verdict in ("race", "possible-race")]
        obstacles = min(
            (each.findings for each in racy),
            key=lambda found: (not any(map(crosses_blocks, found)), len(found)),
            default=(),
        )
        undecided = next((each for each in self._seen[1:] if each.verdict in ("unknown", "possible-race")), None)
        return SearchResult(None, finished, obstacles, undecided)

    def is_asynchronous(self, finding: Finding) -> bool:
        places = {access.location for access in finding.accesses}
        copies = (each for case in self._cases for each in case.kernel.instructions() if isinstance(each, ins.Copy))
        return any(each.completion and each.location in places for each in copies)

    def has_room(self, finding: Finding) -> bool:
        """Whether any statement boundary lies between the accesses."""
        race = (finding.accesses[0].location, finding.accesses[1].location)
        return any(case.between(race, frozenset()) for case in self._cases)


def crosses_blocks(finding: Finding) -> bool:
    return finding.confirmed and finding.accesses[0].block != finding.accesses[1].block


def _is_beyond_barriers(finding: Finding, case: CandidateKernel) -> bool:
    lacks_scope = all(access.mode == "atomic" for access in finding.accesses)
    return crosses_blocks(finding) and (lacks_scope or not case.orders_indirectly)


def _unordered(race: Pair) -> Pair:
    return min(race), max(race)
