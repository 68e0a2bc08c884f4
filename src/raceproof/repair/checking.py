"""Checks one variant of a kernel during a repair. There are many checks, so each restarts the worker's deadline."""

from collections.abc import Iterable
from dataclasses import replace
from typing import get_args

from raceproof.checker.verdict import check_kernel
from raceproof.core import progress
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.results import KernelResult, MemoryVerdict, Verdict


def check(kernel: Kernel, launch: Launch, rules: Rules, with_memory: bool = False) -> KernelResult:
    """A search for barriers concerns races alone."""
    progress.allow(2 * rules.timeout + 10)
    both = with_memory and "memory" in rules.checks
    return check_kernel(kernel, launch, rules._replace(checks=Rules().checks if both else ("races",)))


def severity(result: KernelResult) -> int:
    """Lower is worse."""
    return get_args(Verdict).index(result.verdict)


def worst(results: Iterable[KernelResult]) -> KernelResult:
    """For races and for memory, which may come from different launches."""
    every = list(results)
    memories = (each.memory for each in every if each.memory)
    memory = min(memories, key=lambda each: get_args(MemoryVerdict).index(each.verdict), default=None)
    return replace(min(every, key=severity), memory=memory)
