"""Lays out the picture of a race: a row for each thread, a column for each address, and the conflict marked."""

from collections import defaultdict
from typing import NamedTuple

from raceproof.ir.launch import Triple
from raceproof.report.phrases import position_text
from raceproof.results import Finding, Picture, Touch

CELL = 18
GAP = 10  # where threads or addresses are left out
MAX_COLUMNS = 36
CHARACTER_WIDTH = 6.7


class Tick(NamedTuple):
    at: int
    label: str
    in_conflict: bool


class GridCell(NamedTuple):
    x: int
    y: int
    mode: str  # "read", "write", "atomic", or "both" for a read and a write
    description: str
    in_conflict: bool


class Drawing(NamedTuple):
    """The grid starts at (0, 0); labels lie to the left of it and above."""

    left: int
    top: int
    width: int
    height: int
    rows: list[Tick]
    columns: list[Tick]
    cells: list[GridCell]
    caption: str
    cell: int = CELL


def draw(finding: Finding) -> Drawing:
    picture = finding.picture or _bare(finding)
    unit = min(picture.element_size, *(touch.size for touch in picture.touches))
    clash = max(touch.offset for touch in picture.conflict) // unit
    covered = defaultdict(list)
    for touch in picture.touches:
        first, last = touch.offset // unit, (touch.offset + touch.size - 1) // unit
        for column in range(max(first, min(clash, last) - MAX_COLUMNS), min(last, max(clash, first) + MAX_COLUMNS) + 1):
            covered[(touch.block, touch.thread), column].append(touch)
    nearest = sorted({column for _, column in covered}, key=lambda column: (abs(column - clash), column))
    addresses = sorted(nearest[:MAX_COLUMNS])
    threads = sorted({thread for thread, _ in covered}, key=lambda thread: (thread[0][::-1], thread[1][::-1]))
    xs = _spread([(0, column) for column in addresses])
    ys = _spread([((block, thread[1:]), thread[0]) for block, thread in threads])
    racers = {(touch.block, touch.thread) for touch in picture.conflict}

    def address(column: int) -> str:
        if not finding.picture:
            return finding.element or finding.array or ""
        return str(column) if unit == picture.element_size else f"+{column * unit}"

    rows = [Tick(y, _thread_label(thread, threads), thread in racers) for y, thread in zip(ys, threads, strict=True)]
    columns = [Tick(x, address(column), column == clash) for x, column in zip(xs, addresses, strict=True)]
    cells = [
        GridCell(
            across.at,
            down.at,
            _mode(touches),
            _describe(down, across, touches),
            down.in_conflict and across.in_conflict,
        )
        for thread, down in zip(threads, rows, strict=True)
        for column, across in zip(addresses, columns, strict=True)
        if (touches := covered.get((thread, column)))
    ]
    left, top = (round(CHARACTER_WIDTH * max(len(tick.label) for tick in ticks)) + 14 for ticks in (rows, columns))
    scale = "element number" if unit == picture.element_size else "byte offset"
    caption = f"Accesses to {finding.array} near the race, by {scale}, in the phase of the replay in which it happens."
    if not finding.picture:
        caption = "The two accesses of the finding. No run gave the others."
    return Drawing(left, top, xs[-1] + CELL, ys[-1] + CELL, rows, columns, cells, caption)


def _bare(finding: Finding) -> Picture:
    first, second = (Touch(each.block, each.thread, 0, 1, each.mode, each.location.line) for each in finding.accesses)
    return Picture((first, second), (first, second), 1)


def _spread(items: list[tuple[object, int]]) -> list[int]:
    """A coordinate for each (group, number), with a gap wherever the numbering breaks."""
    places = [0]
    for position in range(1, len(items)):
        group, number = items[position - 1]
        places.append(places[-1] + CELL + (0 if items[position] == (group, number + 1) else GAP))
    return places


def _thread_label(thread: tuple[Triple, Triple], threads: list[tuple[Triple, Triple]]) -> str:
    blocks = [block for block, _ in threads]
    label = f"thread {position_text(thread[1], [index for _, index in threads])}"
    return f"block {position_text(thread[0], blocks)}, {label}" if any(map(any, blocks)) else label


def _mode(touches: list[Touch]) -> str:
    modes = {touch.mode for touch in touches}
    return modes.pop() if len(modes) == 1 else "both"


def _describe(row: Tick, column: Tick, touches: list[Touch]) -> str:
    accesses = dict.fromkeys(f"{touch.mode} on line {touch.line}" for touch in touches)
    return f"{row.label}, at {column.label}: {', '.join(accesses)}"
