"""Proves CUDA kernels free of data races, or shows a race that happens."""

from raceproof.core.version import __version__ as __version__

# The command line imports this package too, so the API is loaded only when it is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from raceproof.api import InputError, Report, Run, check, render, run

__all__ = ["InputError", "Report", "Run", "check", "render", "run"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'raceproof' has no attribute {name!r}")
    from raceproof import api

    return getattr(api, name)
