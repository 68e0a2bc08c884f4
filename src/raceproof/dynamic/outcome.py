"""What a replay or a search found, and why it stopped."""

from dataclasses import dataclass

from raceproof.results import Finding, Verdict


@dataclass(frozen=True)
class ReplayOutcome:
    """What one or several runs showed."""

    findings: tuple[Finding, ...] = ()  # confirmed and replayed, each with a witness that shows it again
    notes: tuple[str, ...] = ()
    stopped: str | None = None  # why a run did not finish
    alarms: tuple[Finding, ...] = ()  # unconfirmed: they rest on an untaken branch or on a value with no model
    voided: bool = False  # the first witness breaks an assumption, so it stands for no legal launch
    too_long: bool = False  # a run needed more time than it was given

    @property
    def verdict(self) -> Verdict:
        """Runs alone prove nothing, so this is never `race-free`."""
        if any(finding.kind == "divergence" for finding in self.findings):
            return "divergence"
        return "race" if self.findings else "possible-race" if self.alarms else "unknown"
