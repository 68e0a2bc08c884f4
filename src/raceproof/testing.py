"""Assertions for test suites."""

from typing import Unpack

from raceproof.api import InputError, Options, PathLike, check
from raceproof.report import exit_codes, text
from raceproof.report.layout import Style
from raceproof.report.sources import Sources
from raceproof.results import Report


def assert_race_free(code: PathLike, **options: Unpack[Options]) -> Report:
    """Fails with the full report unless every kernel is proved race-free, or its findings are suppressed."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = check(code, **options)
    if not all(kernel.races_checked for kernel in report.kernels):
        raise InputError("assert_race_free needs the check for races, which the options have turned off")
    if exit_codes.exit_code(report, exit_codes.RACE_RULES):
        raise AssertionError(f"not proved race-free:\n\n{_in_full(report)}")
    return report


def assert_safe(code: PathLike, **options: Unpack[Options]) -> Report:
    """Fails with the full report unless every kernel is proved free of races and of memory faults.

    A proof that needs a length is no pass: state the length, as in `assume="length(x) == n"`. With `checks="memory"`,
    races are left out.
    """
    __tracebackhide__ = True
    report = check(code, **options)
    if any(kernel.memory is None for kernel in report.kernels if kernel.verdict != "unknown"):
        raise InputError("assert_safe needs the memory check, which the options or settings have turned off")
    if exit_codes.exit_code(report, (*exit_codes.FAILING, "unproved-memory")):
        raise AssertionError(f"not proved safe:\n\n{_in_full(report)}")
    return report


def _in_full(report: Report) -> str:
    return text.render(report, Sources(report.sources), Style(verbose=True))
