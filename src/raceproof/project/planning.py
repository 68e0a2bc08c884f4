"""Lists the launches under which one kernel is checked."""

from collections.abc import Mapping
from typing import NamedTuple

from raceproof.ir.kernel import Kernel
from raceproof.launch import Launch, Rules
from raceproof.project.preparation import Prepared, Selected
from raceproof.project.request import Request


class Check(NamedTuple):
    kernel: Kernel  # its own for a launch that passes pointers into one buffer
    launch: Launch
    rules: Rules
    notes: tuple[str, ...] = ()  # for this check's result


class Plan(NamedTuple):
    checks: tuple[Check, ...]  # at least one
    unfit: Mapping[str, str]  # options such as "--arg n" that name what this kernel lacks, and the error for each


def plan(prepared: Prepared, selected: Selected, request: Request) -> Plan:
    """Raises UndecidedError for a kernel that cannot be loaded, and InputError for bad options or settings."""
    assert prepared.module is not None
    return Plan((Check(prepared.module.load(selected.entry), request.launch, Rules(**request.rules)),), {})
