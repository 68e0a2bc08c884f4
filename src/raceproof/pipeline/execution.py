"""How a command's work is spread, shown and stopped."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from raceproof.pipeline.workers import GIB
from raceproof.results import KernelResult


class Shard(NamedTuple):
    number: int = 1
    total: int = 1


@dataclass(frozen=True)
class ExecutionOptions:
    """None of it changes a verdict, short of running out of memory or time."""

    jobs: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    memory_bytes: int = 8 * GIB  # for each worker
    shard: Shard = field(default_factory=Shard)
    scheduler: str | None = None  # a Dask cluster's address
    on_progress: Callable[[float, int], None] | None = None  # takes the files done and their number
    # Takes each verdict as it comes, before those of several files or architectures are joined.
    on_result: Callable[[KernelResult], None] | None = None
    time_limit: float | None = None  # seconds for all the work, after which the rest is `unknown`
    is_interrupted: Callable[[], bool] | None = None  # once this holds, the rest is `unknown` too
