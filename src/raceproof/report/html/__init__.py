"""Renders a report as one HTML page that needs no other file.

The page shows the user's code. The template escapes every value, and no value is ever marked as markup.
"""

from collections import Counter

import jinja2

from raceproof.core.version import __version__
from raceproof.report import phrases
from raceproof.report.html.listing import Listings
from raceproof.report.html.picture import draw
from raceproof.report.sources import Sources, printable
from raceproof.results import Report


def render(report: Report, sources: Sources) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    tally = Counter(kernel.verdict for kernel in report.kernels)
    return environment.get_template("page.html").render(
        report=report,
        kernels=sorted(report.kernels, key=lambda kernel: phrases.VERDICTS.index(kernel.verdict)),
        tally=[(verdict, tally[verdict]) for verdict in phrases.VERDICTS if tally[verdict]],
        phrases=phrases,
        listings=Listings(sources),
        draw=draw,
        version=__version__,
    )


def _visible(value: object) -> object:
    if type(value) is not str:
        return value
    return "\n".join(map(printable, value.replace("\t", "    ").split("\n")))
