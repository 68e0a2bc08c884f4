"""What a worker tells its parent while it runs, through shared memory: how far it is, and how long it may take."""

import mmap
import time

COMPILE_SECONDS = 600.0  # what a worker may take for one file

_FRACTION, _ALLOWANCE, _DEADLINE = range(3)
_current: "Gauge | None" = None


class Gauge:
    """Made before a fork; the child calls `attach`, and the parent reads."""

    def __init__(self, seconds: float) -> None:
        self._cells = memoryview(mmap.mmap(-1, 24)).cast("d")
        self.allow(seconds)

    def attach(self) -> None:
        global _current
        _current = self

    def allow(self, seconds: float) -> None:
        self._cells[_ALLOWANCE] = seconds
        self._cells[_DEADLINE] = time.monotonic() + seconds

    @property
    def allowance(self) -> float:
        return self._cells[_ALLOWANCE]

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._cells[_DEADLINE]

    @property
    def fraction(self) -> float:
        return self._cells[_FRACTION]

    @fraction.setter
    def fraction(self, fraction: float) -> None:
        self._cells[_FRACTION] = min(max(fraction, 0.0), 1.0)


def report(fraction: float) -> None:
    """Moves the progress bar, if there is one."""
    if _current:
        _current.fraction = fraction


def time_allowed(timeout: float) -> float:
    """The engines stop by themselves at the timeout; a worker is killed only if they fail to."""
    return 1.1 * timeout + 3


def allow(seconds: float) -> None:
    """Sets the time from now after which this worker is killed."""
    if _current:
        _current.allow(seconds)
