"""Checks the launches that a program really makes of Triton kernels, for wrappers that are too dynamic to read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Unpack

from raceproof.api import InputError, Options, check_captured
from raceproof.project.languages import version_problem
from raceproof.results import Report

if TYPE_CHECKING:
    from raceproof.project.python.capturing import LaunchRecorder


class CapturedLaunches:
    def __init__(self, recorder: "LaunchRecorder") -> None:
        self._recorder = recorder

    def __len__(self) -> int:
        """The number of different launches, with one for each autotune configuration."""
        return len(self._recorder.records)

    def check(self, **options: Unpack[Options]) -> Report:
        """Takes the options of `raceproof.check`. Raises InputError if nothing was captured."""
        records = tuple(self._recorder.records.values())
        if not records:
            raise InputError("no launch of a Triton kernel was captured")
        return check_captured(records[0].function.location.file, records, options)


@contextmanager
def capture_triton(interpret: bool = False) -> Iterator[CapturedLaunches]:
    """Within it, a Triton launch is recorded and needs no GPU.

    The kernel does not run, so its outputs keep what they held. With `interpret`, Triton's interpreter runs it on
    torch's CPU tensors, where an access out of bounds is a real one.
    """
    if problem := version_problem("Triton"):
        raise InputError(problem)
    from raceproof.project.python.capturing import LaunchRecorder

    recorder = LaunchRecorder(interpret)
    with recorder.installed():
        yield CapturedLaunches(recorder)
