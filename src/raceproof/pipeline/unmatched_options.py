"""Finds the `--kernel`, `--arg` and `--assume` options that fit no kernel at all, which is most likely a misspelling.

An option that fits only some of a project's kernels is no error, and applies to those.
"""

from raceproof.pipeline.tasks import UnitAnswers
from raceproof.project import Request

MAX_NAMES = 12


def unfit_options(units: list[UnitAnswers]) -> list[str]:
    """The message for each --arg or --assume that fits none of the kernels which could be loaded."""
    unfit = [kernel.unfit for unit in units for kernel in unit.kernels if kernel and kernel.unfit is not None]
    if not unfit:
        return []
    suffix = "; it fits no other kernel either" if len(unfit) > 1 else ""
    return [message + suffix for option, message in unfit[0].items() if all(option in other for other in unfit)]


def all_loaded(units: list[UnitAnswers]) -> bool:
    return all(kernel and kernel.unfit is not None for unit in units for kernel in unit.kernels)


def unmatched_kernels(units: list[UnitAnswers], request: Request) -> list[str]:
    names = list(dict.fromkeys(name for unit in units for name in unit.names))
    if not names and any(unit.errors for unit in units):
        return []
    unmatched = [pattern for pattern in request.kernels if not any(pattern in unit.used_patterns for unit in units)]
    return [f"--kernel {pattern} matches no kernel; {_candidates(pattern, names)}" for pattern in unmatched]


def _candidates(pattern: str, names: list[str]) -> str:
    if len(names) <= MAX_NAMES:
        return f"the kernels are {', '.join(names)}" if names else "there is none"
    import difflib

    return f"the closest of {len(names)} are {', '.join(difflib.get_close_matches(pattern, names, 3, cutoff=0))}"
