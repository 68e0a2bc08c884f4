"""Finds the barriers that mend one racy kernel, and proves the patched source before it is offered.

1. A candidate barrier is written at every statement boundary near the accesses, and the file is compiled once.
2. `search` finds the smallest set of candidates under which the kernel is proved.
3. The source is patched with that set alone, compiled and proved again. So are other kernels that the patch reaches.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raceproof.core import progress
from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.progress import COMPILE_SECONDS
from raceproof.dynamic.contention import Contention
from raceproof.frontend import is_library_file
from raceproof.ir.launch import rank_of
from raceproof.ir.pointsto import points_to
from raceproof.ir.target import WARP_SIZE
from raceproof.project import PlannedCheck, Request, Unit, plan, prepare
from raceproof.project.listing import suffix_of
from raceproof.project.text.outline import Outline
from raceproof.repair.advice import advise
from raceproof.repair.boundaries import Boundary, boundaries_in
from raceproof.repair.checking import check, severity, worst
from raceproof.repair.patching import Insertion, line_of, mark, patch
from raceproof.repair.search import Search, SearchResult, crosses_blocks
from raceproof.results import PROVED, Finding, KernelResult

SEARCH_TIMEOUTS = 4  # how long a search may take, in time limits for one check


class Fix(NamedTuple):
    insertions: tuple[Insertion, ...] = ()  # none, if there is no fix or it is proved without one
    result: KernelResult | None = None  # of the patched source; None if there is no fix
    fewest: bool = False
    advice: tuple[str, ...] = ()


class OriginalTexts(dict[str, bytes]):
    """The contents of files before any fix."""

    def __init__(self, units: Sequence[Unit]) -> None:
        super().__init__({os.fspath(unit.source.path): unit.source.text for unit in units if unit.source.text})

    def __missing__(self, file: str) -> bytes:
        try:
            return self.setdefault(file, Path(file).read_bytes())
        except OSError as problem:
            raise InputError(f"cannot read {file}: {problem.strerror}") from problem


def fix_kernel(name: str, unit: Unit, units: Sequence[Unit], request: Request, earlier: Sequence[Insertion]) -> Fix:
    """`earlier` are the barriers already chosen for other kernels, and `units` those that may share its headers."""
    return _Fixer(name, unit, request, earlier).fix(units)


class _Fixer:
    def __init__(self, name: str, unit: Unit, request: Request, earlier: Sequence[Insertion]) -> None:
        self.name, self.unit, self.request, self.earlier = name, unit, request, tuple(earlier)
        self.texts = OriginalTexts([unit])

    def _checks(self, patched: Mapping[str, bytes]) -> list[PlannedCheck]:
        checks = _kernels(self.unit, self.request, patched, self.name).get(self.name)
        if not checks:
            raise UndecidedError(f"{self.name} does not compile with barriers between its statements")
        return checks

    def fix(self, units: Sequence[Unit]) -> Fix:
        if self.unit.is_python or suffix_of(os.fspath(self.unit.source.path)) == ".ptx":
            return Fix(advice=("barriers are added to CUDA C++ only; `raceproof check` shows what to change by hand",))
        checks = self._checks(mark(self.texts, self.earlier)[0])
        before = worst(check(*each[:3]) for each in checks)
        if before.verdict == "race-free":
            return Fix((), before, True)
        if before.verdict == "divergence":
            return Fix(advice=tuple(advise(each, False) for each in before.findings if each.kind == "divergence"))
        places = self._places(checks)
        found, search = self._search(places, "__syncthreads", checks)
        if found.choice is None and all(map(_within_warp, before.findings)):
            by_warp = self._search(places, "__syncwarp", checks)[0]
            found = found if by_warp.choice is None else by_warp
        if found.choice is None:
            return Fix(advice=tuple(_explain(found, search)))
        if not found.choice:
            return Fix((), before, True)
        insertions = tuple(sorted(found.choice, key=lambda each: each.place[:2]))
        patched = patch(self.texts, [*self.earlier, *insertions])
        after = worst(check(*each[:3], with_memory=True) for each in self._checks(patched))
        where = ", ".join(f"{e.place.file}:{line_of(self.texts[e.place.file], e.place)}" for e in insertions)
        if after.verdict not in PROVED:
            return Fix(advice=(f"with a barrier after {where}, the patched source is {after.verdict}",))
        if harmed := self._harmed(units, insertions):
            return Fix(advice=(f"a barrier after {where} mends it, but leaves {harmed.name} {harmed.verdict}",))
        return Fix(insertions, after, found.fewest)

    def _places(self, checks: list[PlannedCheck]) -> list[Boundary]:
        """The boundaries in each function that makes an access that can race, or calls one that does."""
        lines: dict[str, set[int]] = defaultdict(set)
        for kernel, launch, rules, *_ in checks:
            effects = Contention(kernel, points_to(kernel, launch.aliases), rules)
            for instruction in filter(effects.matters, kernel.instructions()):
                lines[instruction.location.file].add(instruction.location.line)
                for frame in instruction.location.stack:
                    lines[frame.file].add(frame.line)
        options = self.unit.options or self.request.options
        return [
            place
            for file in lines
            if (file in self.texts or os.path.isfile(file)) and not is_library_file(file, options)
            for place in boundaries_in(file, Outline(self.texts[file].decode("latin-1")), lines[file])
        ]

    def _search(self, places: list[Boundary], call: str, checks: list[PlannedCheck]) -> tuple[SearchResult, Search]:
        marked, positions = mark(self.texts, [*self.earlier, *(Insertion(place, call) for place in places)])
        candidates = {position: each for position, each in positions.items() if each not in self.earlier}
        try:
            checks = self._checks(marked)
        except InputError as problem:
            raise UndecidedError(f"it does not compile with barriers between its statements: {problem}") from problem
        search = Search(checks, candidates, SEARCH_TIMEOUTS * checks[0].rules.timeout)
        return search.run(), search

    def _harmed(self, units: Sequence[Unit], insertions: tuple[Insertion, ...]) -> KernelResult | None:
        """Another kernel, selected or not, that calls a patched function and gets a worse verdict from the patch."""
        marked, positions = mark(self.texts, [*self.earlier, *insertions])
        added = {position for position, each in positions.items() if each in insertions}
        outlines = {file: Outline(self.texts[file].decode("latin-1")) for file, _, _ in added}
        if all(_is_in_kernel(outlines[each.place.file], each.place) for each in insertions):
            units = [self.unit] if "<" in self.name else []
        elif outlines.keys() == {os.fspath(self.unit.source.path)}:
            units = [self.unit]
        request = replace(self.request, kernels=("*", *self.request.kernels))
        for unit in units:
            for name, checks in _kernels(unit, request, marked).items():
                instructions = (each for one in checks for each in one.kernel.instructions())
                if name != self.name and any(each.location[:3] in added for each in instructions):
                    after = worst(check(*each[:3]) for each in checks)
                    if after.verdict != "race-free":
                        unpatched = _kernels(unit, request, mark(self.texts, self.earlier)[0], name)[name]
                        before = worst(check(*each[:3]) for each in unpatched)
                        if severity(after) < severity(before) and (before.verdict in PROVED or after.findings):
                            return after
        return None


def _kernels(
    unit: Unit, request: Request, patched: Mapping[str, bytes], only: str | None = None
) -> dict[str, list[PlannedCheck]]:
    """Compiles the unit with the patched files, and loads those of its kernels that can be loaded."""
    progress.allow(COMPILE_SECONDS)
    source, path = unit.source, os.fspath(unit.source.path)
    headers = {file: text for file, text in patched.items() if file != path}
    source = replace(source, text=patched.get(path, source.text), overlays={**source.overlays, **headers})
    prepared = prepare(replace(unit, source=source), request)
    kernels: dict[str, list[PlannedCheck]] = {}
    for selected in prepared.kernels:
        if only in (None, selected.name):
            try:
                kernels.setdefault(selected.name, []).extend(plan(prepared, selected, request).checks)
            except (UndecidedError, InputError):
                if only:
                    raise
    return {name: checks for name, checks in kernels.items() if checks}


def _is_in_kernel(outline: Outline, place: Boundary) -> bool:
    return any(
        "__global__" in outline.words_in(each.signature)
        and outline.tokens[each.span.start].start < place.offset < outline.tokens[each.span.stop - 1].end
        for each in outline.declarations
        if each.kind == "function"
    )


def _within_warp(finding: Finding) -> bool:
    block = finding.witness.block if finding.witness else (0, 0, 0)
    warps = {(each.block, rank_of(each.thread, block) // WARP_SIZE) for each in finding.accesses}
    return len(warps) == 1


def _explain(found: SearchResult, search: Search) -> list[str]:
    hopeless = [each for each in found.obstacles if crosses_blocks(each) or not search.has_room(each)]
    if hopeless:
        hint = ["--scope block looks for the barriers that the races within a block need"]
        advice = [advise(each, False) for each in hopeless]
        return advice + hint * (any(map(crosses_blocks, hopeless)) and len(hopeless) < len(found.obstacles))
    if found.undecided:
        cause = found.undecided.reason or "an alarm remains that could not be confirmed"
        return [f"no set of barriers could be proved: {cause}"]
    advice = [advise(each, True, search.is_asynchronous(each)) for each in found.obstacles]
    return advice if found.fewest and advice else ["the search for barriers reached its limit"]
