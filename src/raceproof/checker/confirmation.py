"""Puts what the static engine left open to the emulator."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from raceproof.checker.cross_check import is_beyond_runs
from raceproof.dynamic import DynamicEngine, ReplayOutcome
from raceproof.results import Finding, FindingKey, Witness
from raceproof.smt.solving.backend import OutOfTimeError
from raceproof.static.analysis import MAX_ALARMS
from raceproof.static.witnesses import AlarmReport

_RETRIED_ALARMS = 3


class Confirmation:
    def __init__(self, engine: DynamicEngine, alarms: list[AlarmReport]) -> None:
        self.notes: list[str] = []
        self._engine = engine
        self._alarms = alarms
        self._findings: dict[FindingKey, Finding] = {}
        self._ran_clean: set[AlarmReport] = set()
        self._cut_short: Finding | None = None
        self._fruitless: list[tuple[Witness, ReplayOutcome]] = []

    @property
    def has_replay(self) -> bool:
        return any(finding.replayed for finding in self._findings.values())

    @property
    def found_by_run_alone(self) -> bool:
        return self.has_replay and not any(map(self._is_replayed, self._alarms))

    @property
    def has_divergence(self) -> bool:
        return any(finding.kind == "divergence" and finding.confirmed for finding in self._findings.values())

    def replay_alarms(self, until_one_shows: bool = False) -> None:
        for alarm in self._alarms:
            if until_one_shows and self.has_replay:
                return
            if not self._is_replayed(alarm) and len(self._findings) < MAX_ALARMS:
                self._replay(alarm, alarm.finding)

    def amplify(self) -> tuple[str, ...] | None:
        """What the proof assumes, if one run gives a proof."""
        if self.has_replay:
            return None
        amplification = self._engine.amplify()
        self._add(amplification.outcome.findings)
        self.notes += amplification.outcome.notes if amplification.proved else ()
        return amplification.assumptions if amplification.proved else None

    def try_other_witnesses(self) -> None:
        with suppress(OutOfTimeError):
            for alarm in self._alarms[:_RETRIED_ALARMS]:
                for finding in () if self.has_replay else alarm.other_findings():
                    if self._replay(alarm, finding):
                        break

    def search(self) -> None:
        """Tries other witnesses, then small launches, and then gives a long run the time that it needs."""
        self.try_other_witnesses()
        if not self.has_replay:
            self._add(self._engine.search().findings)
        if self._cut_short and not (self.has_replay or any(alarm.exact for alarm in self._alarms)):
            assert self._cut_short.witness
            self._add(self._engine.replay_at_length(self._cut_short.witness, self._cut_short.lines).findings)

    def findings(self) -> list[Finding]:
        """A run that finished outweighs the static engine; one that stopped says nothing against an exact alarm."""
        for alarm in self._alarms:
            ran_clean = alarm in self._ran_clean
            if alarm.exact and ran_clean and not self.has_replay:
                self.notes.append(f"the alarm at {alarm.finding.accesses[0].location} did not replay")
            # A stall says only where a pipeline's proof broke off, which a finding of a run explains better.
            is_needless = len(self._findings) >= MAX_ALARMS or alarm.violation.reason is not None
            if not self._is_replayed(alarm) and not (self.has_replay and is_needless):
                self._add([replace(alarm.finding, confirmed=alarm.exact and not ran_clean)])
        return list(self._findings.values())

    def _add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if is_beyond_runs(finding, self._engine.launch) and all(
                each.violation.key != finding.key for each in self._alarms
            ):
                continue
            known = self._findings.get(finding.key)
            if known is None or (finding.replayed, finding.confirmed) > (known.replayed, known.confirmed):
                self._findings[finding.key] = finding

    def _is_replayed(self, alarm: AlarmReport) -> bool:
        known = self._findings.get(alarm.violation.key)
        return known is not None and known.replayed

    def _replay(self, alarm: AlarmReport, candidate: Finding) -> bool:
        assert candidate.witness
        # Alarms often share their smallest witness.
        outcome = next((outcome for witness, outcome in self._fruitless if witness == candidate.witness), None)
        outcome = outcome or self._engine.replay(candidate.witness, lines=candidate.lines)
        if outcome.findings:
            self.notes += outcome.notes
        else:
            self._fruitless.append((candidate.witness, outcome))
        self._cut_short = self._cut_short or (candidate if outcome.too_long else None)
        if (outcome.stopped is None and not outcome.alarms) or outcome.voided:
            self._ran_clean.add(alarm)
        self._add(outcome.findings)
        return self._is_replayed(alarm)
