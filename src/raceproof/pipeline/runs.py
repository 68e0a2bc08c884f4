"""The tasks behind `raceproof run`, `amplify` and `replay`, which use the dynamic engine alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from raceproof.checker.bad_launches import with_refusals
from raceproof.checker.verdict import unless_doubted
from raceproof.core.errors import InputError
from raceproof.dynamic import commands
from raceproof.dynamic.amplify.result import Amplification
from raceproof.dynamic.replay.witness_file import SavedWitness
from raceproof.host.sharing import Displacement
from raceproof.ir.launch import Launch
from raceproof.pipeline.checking import Checked, CheckTask
from raceproof.pipeline.tasks import Subject
from raceproof.project.buffers import displace
from raceproof.results import KernelResult


class CheckedRun(NamedTuple):
    checked: Checked
    printed: str | None = None
    amplification: Amplification | None = None
    arrays: Mapping[str, NDArray[Any]] = {}
    warnings: tuple[str, ...] = ()

    @property
    def result(self) -> KernelResult:
        return self.checked.result


def _under_launch(result: KernelResult, launch: Launch) -> KernelResult:
    memory = result.memory and with_refusals(result.memory, launch)
    return replace(unless_doubted(result, launch), memory=memory)


def run_once(wanted: CheckTask, keep_arrays: bool, subject: Subject) -> CheckedRun:
    result, arrays, printed, warnings = commands.run_kernel(subject.kernel, subject.launch, subject.rules)
    checked = wanted.complete(subject, _under_launch(result, subject.launch))
    return CheckedRun(checked, printed, arrays=arrays if keep_arrays else {}, warnings=warnings)


def amplify_run(wanted: CheckTask, subject: Subject) -> CheckedRun:
    result, amplification = commands.amplify_kernel(subject.kernel, subject.launch, subject.rules)
    return CheckedRun(wanted.complete(subject, _under_launch(result, subject.launch)), amplification=amplification)


def replay_witness(wanted: CheckTask, saved: SavedWitness, subject: Subject) -> CheckedRun:
    pointers = {parameter.name for parameter in subject.kernel.parameters if parameter.pointee}
    anchors = {*pointers, *(allocation.name for allocation in subject.kernel.allocations)}
    lost = [each[0] for each in saved.displaced if each[0] not in pointers]
    if lost := lost or [each[1] for each in saved.displaced if each[1] not in anchors]:
        raise InputError(f"the witness speaks of {lost[0]}, which is no longer a pointer argument of {saved.kernel}")
    subject = subject._replace(kernel=displace(subject.kernel, [Displacement(*each) for each in saved.displaced]))
    result = commands.replay_saved(subject.kernel, saved, subject.rules.timeout)
    return CheckedRun(wanted.complete(subject._replace(launch=saved.launch, rules=saved.rules, notes=()), result))
