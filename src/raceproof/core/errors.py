"""The failures that are reported to the user by their message, never as a traceback."""

from raceproof.core.source import Location


class InputError(Exception):
    """Bad usage or bad input. The message names the cause; the exit code is 2."""


class UndecidedError(Exception):
    """A kernel has no answer: an unmodelled construct, a limit or a timeout. Its verdict is `unknown`."""

    def __init__(self, reason: str, location: Location | None = None) -> None:
        super().__init__(reason, location)
        self.reason = reason
        self.location = location

    def __str__(self) -> str:
        return f"{self.location}: {self.reason}" if self.location else self.reason
