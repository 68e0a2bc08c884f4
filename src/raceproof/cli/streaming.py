"""Prints confirmed findings while a long check goes on, so that nobody waits for the end to hear of the first.

A short check prints nothing early, and its report is the same however the work was spread.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace

from raceproof.cli.output import emit, is_terminal
from raceproof.cli.reporting import Reporting, accept
from raceproof.pipeline import ExecutionOptions
from raceproof.pipeline.cells import report_in_cells
from raceproof.pipeline.libraries import Relocation
from raceproof.project.merging import is_whole_source
from raceproof.report import text
from raceproof.report.issues import Rule, findings_of
from raceproof.report.sections import Shown
from raceproof.report.sources import Sources
from raceproof.results import KernelResult, Report

PATIENCE_SECONDS = {True: 2.0, False: 8.0}  # on a terminal, and elsewhere
_CONFIRMED: tuple[Rule, ...] = ("divergence", "race", "fault")


class EarlyFindings:
    def __init__(self, reporting: Reporting, execution: ExecutionOptions) -> None:
        self.shown = Shown()
        self._reporting, self._execution = reporting, execution
        self._waiting: list[KernelResult] = []
        self._due = time.monotonic() + PATIENCE_SECONDS[is_terminal(sys.stdout)]

    def execution(self) -> ExecutionOptions:
        """The options with the hooks that feed this, if the report is one that can be begun early."""
        reporting = self._reporting
        if reporting.format_name != "text" or reporting.output or reporting.write_baseline:
            return self._execution
        if reporting.quiet or reporting.verbose:
            return self._execution
        return replace(self._execution, on_result=self._add, on_progress=self._tick)

    def _add(self, result: KernelResult) -> None:
        # The check of a header's kernel with no launch is dropped if another file turns out to launch it.
        is_final = result.launch or is_whole_source(result.location.file)
        if is_final and any(finding.confirmed for finding in findings_of(result)):
            self._waiting.append(result)

    def _tick(self, done: float, total: int) -> None:
        show_progress: Callable[[float, int], None] = self._execution.on_progress or (lambda *_: None)
        if self._waiting and done < total and time.monotonic() >= self._due and (early := self._render()):
            show_progress(total, total)  # which takes the bar off the screen
            emit(early)
        show_progress(done, total)

    def _render(self) -> str:
        kernels, self._waiting = tuple(map(Relocation().of, self._waiting)), []
        report = accept(report_in_cells(Report(kernels)), self._reporting, complete=False)
        style = self._reporting.style
        style = style._replace(fail_on=[rule for rule in _CONFIRMED if rule in style.fail_on])
        return text.render_failing(report, Sources(), style, self.shown)
