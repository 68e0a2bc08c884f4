"""How text is laid out for a terminal: its width, its colours, and how much is said."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Collection
from typing import NamedTuple

from raceproof.report.exit_codes import FAILING
from raceproof.report.issues import Rule
from raceproof.report.sources import printable

# Takes a text and its role: a verdict, a rule, "error", "note", "title" or "margin".
Paint = Callable[[str, str], str]

DEFAULT_WIDTH = 120
LEAST_WIDTH = 40
TAB = "    "
_ON_ONE_LINE = re.compile(r" = |<<<[\w ,()]*>>>")


def plain(text: str, role: str) -> str:
    return text


class Style(NamedTuple):
    verbose: bool = False
    width: int = DEFAULT_WIDTH
    paint: Paint = plain  # colour is left to the caller, so the layout is the same in a file
    fail_on: Collection[Rule] = FAILING  # what fails the run is what needs attention

    def wrapped(self, text: str, indent: int) -> list[str]:
        """The lines of a text that starts in column `indent`, without that margin. No path or name is split."""
        room = max(self.width - indent, LEAST_WIDTH // 2)
        first, *rest = (printable(line.replace("\t", TAB)) for line in text.rstrip().split("\n"))
        first = _ON_ONE_LINE.sub(lambda found: found[0].replace(" ", "\0"), first)
        lines = textwrap.wrap(first, room, break_long_words=False, break_on_hyphens=False)
        # Further lines are a compiler's, whose carets must stay where they are.
        return [*(line.replace("\0", " ") for line in lines or [""]), *rest]

    def paragraph(self, lead: str, role: str, text: str, indent: int | None = None) -> list[str]:
        """A text after a painted word such as `note:`. Its other lines start at `indent`, or below its first."""
        first, *rest = self.wrapped(text, len(lead) + 1)
        margin = " " * (len(lead) + 1 if indent is None else indent)
        return [f"{self.paint(lead, role)} {first}", *(margin + line for line in rest)]


def columns(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
