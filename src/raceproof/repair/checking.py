"""Checks one variant of a kernel during a repair. There are many checks, so each restarts the worker's deadline."""

from collections.abc import Iterable
from typing import get_args

from raceproof.checker.verdict import check_kernel
from raceproof.core import progress
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.results import KernelResult, Verdict


def check(kernel: Kernel, launch: Launch, rules: Rules) -> KernelResult:
    progress.allow(2 * rules.timeout + 10)
    return check_kernel(kernel, launch, rules)


def severity(result: KernelResult) -> int:
    """Lower is worse."""
    return get_args(Verdict).index(result.verdict)


def worst(results: Iterable[KernelResult]) -> KernelResult:
    return min(results, key=severity)
