"""An assertion for test suites."""

from typing import Unpack

from raceproof.api import Options, PathLike, check
from raceproof.report import exit_codes, render
from raceproof.results import Report


def assert_race_free(code: PathLike, **options: Unpack[Options]) -> Report:
    """Fails with the full report unless every kernel is proved race-free, or its findings are suppressed."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = check(code, **options)
    if exit_codes.exit_code(report, exit_codes.RACE_RULES):
        raise AssertionError(f"not proved race-free:\n\n{render(report)}")
    return report
