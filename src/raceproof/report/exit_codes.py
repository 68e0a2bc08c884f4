"""The exit code of a report: a confirmed finding outranks bad input, which outranks an unsettled kernel.

Findings that a comment or the baseline accepts do not count.
"""

from collections.abc import Collection

from raceproof.report.fingerprints import issues_of
from raceproof.results import KernelResult, Report, Verdict

FAILING: tuple[Verdict, ...] = ("divergence", "race", "possible-race", "unknown", "conditional")
CONFIRMED, BAD_INPUT, UNSETTLED = 1, 2, 3


def open_verdicts(kernel: KernelResult) -> set[Verdict]:
    """What remains against a kernel once its accepted findings are set aside."""
    return {verdict for finding, verdict in issues_of(kernel) if not (finding or kernel).accepted}


def exit_code(report: Report, fail_on: Collection[Verdict] = FAILING) -> int:
    failing = {verdict for kernel in report.kernels for verdict in open_verdicts(kernel)}.intersection(fail_on)
    if failing & {"race", "divergence"}:
        return CONFIRMED
    if report.errors:
        return BAD_INPUT
    return UNSETTLED if failing else 0
