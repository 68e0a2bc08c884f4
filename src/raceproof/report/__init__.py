"""Renders a `Report` in each format, and decides whether it fails a build.

Nothing here runs an engine or changes a verdict. Comments and baselines only mark findings as accepted.
"""

from importlib import import_module

from raceproof.report.sources import Sources
from raceproof.results import Report

FORMATS = ("text", "concise", "json", "sarif", "github", "html")


def render(report: Report, format_name: str = "text") -> str:
    """The report as the command line would print it."""
    if format_name not in FORMATS:
        raise ValueError(f"the formats are {', '.join(FORMATS)}, not {format_name!r}")
    return str(import_module(f"{__name__}.{format_name}").render(report, Sources(report.sources)))
