"""Takes paths to results: compiles files and examines kernels in worker processes, through a cache.

survey = run_task(paths, request, task)   # a task is any function of one kernel under one launch
report = check_paths(paths, request)      # with the task that gives verdicts
"""

from raceproof.pipeline.checking import check_paths
from raceproof.pipeline.execution import ExecutionOptions, Shard
from raceproof.pipeline.survey import Survey, run_task
from raceproof.pipeline.tasks import Subject, TaskAnswer

__all__ = ["ExecutionOptions", "Shard", "Subject", "Survey", "TaskAnswer", "check_paths", "run_task"]
