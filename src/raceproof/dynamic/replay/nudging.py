"""Checks that a race does not come from the emulator's own rounding, before it counts as confirmed.

    cells[(int)(x * 0.01f - 64.0f)] += 1;

The run is repeated with each inexact result moved up or down by as much as a GPU may differ (see `dynamic.rounding`).
The race stands if the same two threads meet every time. Up to 16 such operations, every two of them are tried in all
four combinations of directions.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

from raceproof.dynamic.emulator import Divergence, Emulator, ObservedConflict, RunRecord
from raceproof.dynamic.rounding import tolerances
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.ir.instructions import Instruction

Observed = ObservedConflict | Divergence

MAX_THREAD_PAIRS = 4
_MAX_PATTERN_BITS = 4
_SPARE_STEPS = 1 << 24


def steps_to_repeat(steps: int) -> int:
    """The budget of a nudged run, which may take longer than the one that it repeats."""
    return 2 * steps + _SPARE_STEPS


class Nudger:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    @cached_property
    def _emulator(self) -> Emulator:
        taint, kernel = self._runner.taint, self._runner.emulator.kernel
        return Emulator(
            kernel, self._runner.rules, tolerances=tolerances(kernel, taint.computations_reaching(taint.steering))
        )

    def surviving(self, found: Sequence[Observed], prepared: PreparedRun, steps: int) -> list[Observed]:
        """Those that show however the floats are rounded. `steps` is what the run that showed them took."""
        by_threads: dict[object, list[Observed]] = {}
        for each in found:
            by_threads.setdefault(_threads(each), []).append(each)
        groups = list(by_threads.values())[:MAX_THREAD_PAIRS]
        return [each for group in groups for each in self._surviving_for_one_pair(group, prepared, steps)]

    def _surviving_for_one_pair(self, left: list[Observed], prepared: PreparedRun, steps: int) -> list[Observed]:
        threads, sought = _threads(left[0]), _lines(left[-1])

        def run(up: dict[Instruction, bool]) -> RunRecord:
            return self._runner.run(
                prepared,
                self._emulator,
                steps_to_repeat(steps),
                nudges=up,
                only_threads=threads,
                sought=sought,
                variables=False,
            )

        def shown(record: RunRecord) -> list[Observed]:
            again: list[Observed] = [*record.races, *([record.divergence] if record.divergence else [])]
            return [
                each for each in left if any(type(each) is type(new) and _lines(each) == _lines(new) for new in again)
            ]

        watched = self._emulator.tolerances
        first = run(dict.fromkeys(watched, True))
        left = shown(first)
        for pattern in _other_patterns(first.inexact):
            left = left and shown(run(dict.fromkeys(watched, False) | pattern))
        return left


def _other_patterns(inexact: Sequence[Instruction]) -> Iterator[dict[Instruction, bool]]:
    """All down, and then for each bit of the operations' numbers, up where it is set and up where it is not."""
    if inexact:
        yield {}
        for bit in range(min((len(inexact) - 1).bit_length(), _MAX_PATTERN_BITS)):
            for wanted in (0, 1):
                yield {each: number >> bit & 1 == wanted for number, each in enumerate(inexact)}


def _threads(found: Observed) -> frozenset[tuple[tuple[int, int, int], tuple[int, int, int]]]:
    return frozenset((side.block, side.thread) for side in (found.first, found.second))


def _lines(found: Observed) -> frozenset[tuple[str, int]]:
    return frozenset(side.instruction.location[:2] for side in (found.first, found.second))
