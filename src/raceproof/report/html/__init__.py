"""Renders a report as one HTML page that needs no other file.

The page shows the user's code. The template escapes every value, and no value is ever marked as markup.
"""

from collections import Counter

import jinja2

from raceproof.core.version import __version__
from raceproof.report import phrases
from raceproof.report.grouping import urgency
from raceproof.report.html.listing import Listings
from raceproof.report.html.picture import draw
from raceproof.report.issues import findings_of, issues_of
from raceproof.report.sources import Sources, printable
from raceproof.report.summary import summary_line
from raceproof.results import KernelResult, Report

_BADGES = (
    *phrases.VERDICTS[:2],
    "fault",
    *phrases.VERDICTS[2:-1],
    "possible-fault",
    "conditional-fault",
    "race-free",
    "safe",
    "unproved-memory",
)


def render(report: Report, sources: Sources) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    tally = Counter(badge for kernel in report.kernels for badge in _badges(kernel))
    return environment.get_template("page.html").render(
        report=report,
        summary=summary_line(report),
        kernels=sorted(report.kernels, key=lambda kernel: min(map(urgency, issues_of(kernel)), default=(2,))),
        tally=[(verdict, tally[verdict]) for verdict in _BADGES if tally[verdict]],
        badges=_badges,
        findings_of=findings_of,
        phrases=phrases,
        listings=Listings(sources),
        draw=draw,
        version=__version__,
    )


def _badges(kernel: KernelResult) -> list[str]:
    """The verdict on races, and that on memory if it has a finding or stands alone."""
    on_memory = [issue.rule for issue in issues_of(kernel) if issue.memory]
    if not kernel.races_checked:
        return [*on_memory[:1]] or ["safe"]
    return [kernel.verdict, *(rule for rule in on_memory[:1] if rule != "unproved-memory")]


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return "\n".join(map(printable, value.replace("\t", "    ").split("\n")))
