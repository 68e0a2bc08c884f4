"""Keeps the verdict on each kernel and launch under the digest of what was asked (see `identity`).

So an edit rechecks only the kernels whose code it changed, a stopped command resumes, and instances with the same code
are checked once. A result that the clock cut short is shared only within the command that found it.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raceproof.pipeline.identity import Quotations, identity_of, moved
from raceproof.pipeline.stored import read_stored, write_stored
from raceproof.pipeline.tasks import NEAR_THE_LIMIT, Subject
from raceproof.results import KernelResult, MemoryResult

TRANSIENT = re.compile(r"time ?out|timed out|time limit|out of time|internal error|out of memory", re.IGNORECASE)


class _StoredVerdict(NamedTuple):
    result: KernelResult
    quotations: Quotations


def is_proved(result: KernelResult) -> bool:
    return not result.interrupted and result.verdict == "race-free" and _memory(result).verdict == "safe"


def was_cut_short(result: KernelResult) -> bool:
    texts = (result.reason or "", _memory(result).reason or "", *result.notes)
    return result.interrupted or (not is_proved(result) and any(map(TRANSIENT.search, texts)))


def _memory(result: KernelResult) -> MemoryResult:
    return result.memory or MemoryResult("safe")


class KernelCache(NamedTuple):
    passing: Path  # a folder that goes when the command ends
    lasting: Path | None = None
    installation: str = ""  # identifies the code that wrote what is in `lasting`

    def result(self, subject: Subject, check: Callable[[], KernelResult]) -> KernelResult:
        if any(isinstance(array, Path) for array in subject.launch.arrays.values()):
            return check()
        identity = identity_of(subject.kernel, subject.launch, subject.rules)
        name = hashlib.sha256((self.installation + identity.digest).encode()).hexdigest()
        for folder in filter(None, (self.lasting, self.passing)):
            known = read_stored(folder / name)
            if isinstance(known, _StoredVerdict) and (
                result := moved(known.result, known.quotations, identity.quotations)
            ):
                return replace(result, seconds=0.0)
        result = self._sharing_answers(subject, check)
        if was_cut_short(result):
            folder = self.passing
        elif is_proved(result) or result.seconds < NEAR_THE_LIMIT * subject.rules.timeout:
            folder = self.lasting or self.passing
        else:
            return result
        with contextlib.suppress(OSError):
            write_stored(folder / name, _StoredVerdict(result, identity.quotations))
        return result

    def _sharing_answers(self, subject: Subject, check: Callable[[], KernelResult]) -> KernelResult:
        """The instances and launches of one function ask the solver much the same."""
        from raceproof.smt.solving.shared_answers import shared_through

        function = hashlib.sha256(ascii(subject.kernel.location).encode()).hexdigest()
        with shared_through(self.passing / f"{function}.answers"):
            return check()
