"""A progress bar on standard error. It appears only on a terminal, and only once the work has taken a moment."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from raceproof.cli.output import is_terminal

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 0.7


class _Bar:
    def __init__(self) -> None:
        self._started = time.monotonic()
        self._due = self._started + PATIENCE_SECONDS
        self._shown: Progress | None = None

    def update(self, done: float, total: int) -> None:
        if done >= total:
            self.close()
        elif time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            self._shown = self._shown or _start(total)
            self._shown.tasks[0].start_time = self._started
            self._shown.update(self._shown.task_ids[0], completed=done, refresh=True)

    def close(self) -> None:
        if self._shown:
            self._shown.stop()
            self._shown = None


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float, int], None] | None]:
    with contextlib.closing(_Bar()) as bar:
        yield bar.update if is_terminal(sys.stderr) else None


def _start(total: int) -> "Progress":
    from rich import progress
    from rich.console import Console

    count = [progress.MofNCompleteColumn(), progress.TextColumn("files")] if total > 1 else []
    columns = [progress.BarColumn(), progress.TaskProgressColumn(), *count, progress.TimeElapsedColumn()]
    # No thread refreshes it, because this process forks.
    bar = progress.Progress(
        progress.SpinnerColumn(),
        *columns,
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
