"""Prepares source lines for the HTML page: cut into pieces by syntax colour, with a finding's accesses marked."""

from collections import defaultdict
from functools import cache
from itertools import groupby, pairwise
from typing import NamedTuple

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, String

from raceproof.report.phrases import access_label, call_lines
from raceproof.report.sources import Sources
from raceproof.results import Finding, KernelResult

CONTEXT_LINES = 3
MAX_KERNEL_LINES = 120
MAX_COLUMNS = 400
_STYLES = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword, "keyword"),
    (Name.Builtin, "builtin"),
    (Number, "literal"),
    (String, "literal"),
)


class Piece(NamedTuple):
    text: str
    style: str
    marked: bool


class ListedLine(NamedTuple):
    number: int
    pieces: list[Piece]
    labels: list[str]


class Listing(NamedTuple):
    file: str
    lines: list[ListedLine]


class Listings:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._lines = cache(sources.lines)

    def of_kernel(self, kernel: KernelResult) -> Listing:
        file, first = kernel.location[:2]
        depth, count = 0, 0
        for line in self._lines(file)[first - 1 : first - 1 + MAX_KERNEL_LINES]:
            depth, count = depth + line.count("{") - line.count("}"), count + 1
            if depth <= 0 and "}" in line:
                break
        return self._listing(file, first, first + count - 1, {}, {})

    def of_finding(self, finding: Finding) -> list[Listing]:
        """The surroundings of both accesses, and of each call that leads to them."""
        spans, labels = defaultdict(list), defaultdict(list)
        for access in finding.accesses:
            where = access.location
            labels[where[:2]].append(access_label(access, finding))
            spans[where[:2]].append(self._sources.span(where))
            labels[where[:2]] += call_lines(access)[: bool(access.in_library)]
            for call in where.stack:
                labels[call.file, call.line].append(f"{call.function} makes the call that leads to line {where.line}")
        for label in finding.labels:
            labels[label.location[:2]].append(label.text)
        listings = []
        for file, places in groupby(sorted(labels), key=lambda place: place[0]):
            stretches: list[list[int]] = []
            for _, number in places:
                if not stretches or number - CONTEXT_LINES > stretches[-1][1] + CONTEXT_LINES:
                    stretches.append([max(number - CONTEXT_LINES, 1), 0])
                stretches[-1][1] = number + CONTEXT_LINES
            listings += [self._listing(file, first, last, spans, labels) for first, last in stretches]
        return listings

    def _listing(
        self,
        file: str,
        first: int,
        last: int,
        spans: dict[tuple[str, int], list[tuple[int, int]]],
        labels: dict[tuple[str, int], list[str]],
    ) -> Listing:
        texts = [text[:MAX_COLUMNS] for text in self._lines(file)[first - 1 : last]]
        # An excerpt may start inside a comment, whose opening the lexer has to see.
        before = "\n".join(self._lines(file)[max(first - 1 - MAX_KERNEL_LINES, 0) : first - 1])
        opening = "/*" if before.rfind("/*") > before.rfind("*/") else ""
        styles = _styles(opening + "\n".join(texts) + "\n")
        lines, start = [], len(opening)
        for number, text in enumerate(texts, first):
            pieces = _pieces(text, styles[start : start + len(text)], spans.get((file, number), []))
            lines.append(ListedLine(number, pieces, list(dict.fromkeys(labels.get((file, number), [])))))
            start += len(text) + 1
        return Listing(file, lines)


def _styles(code: str) -> list[str]:
    """One for each character."""
    styles = []
    for _, kind, token in get_lexer_by_name("cuda").get_tokens_unprocessed(code):
        styles += [next((style for family, style in _STYLES if kind[: len(family)] == family), "")] * len(token)
    return styles


def _pieces(text: str, styles: list[str], spans: list[tuple[int, int]]) -> list[Piece]:
    looks = [(style, any(start <= at < end for start, end in spans)) for at, style in enumerate(styles)]
    cuts = [at for at in range(len(looks)) if at == 0 or looks[at] != looks[at - 1]]
    return [Piece(text[start:end], *looks[start]) for start, end in pairwise([*cuts, len(text)])]
