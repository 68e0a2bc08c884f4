"""Compiles the host side of a unit and finds the launches of its kernels, if it has any."""

import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

from raceproof.frontend import CompileError, KernelEntry
from raceproof.project.merging import UNREAD_LAUNCH
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.dependence import Dependence
from raceproof.project.text.files import Edit, Files

if TYPE_CHECKING:
    from raceproof.project.host.sites import Site

MAX_SITES = 2000

_LAUNCH = re.compile(r"<<<|cudaLaunch\w*Kernel|cudaGraph\w*KernelNode")


class KernelLaunches(NamedTuple):
    sites: tuple[tuple[str, "Site"], ...] = ()  # each with where it is
    unread: str | None = None  # a note, if there may be others


def base_name(name: str) -> str:
    """`reduce` for `ops::reduce<float, 256>`."""
    return name.partition("<")[0].rpartition("::")[2].strip()


def find_launches(
    compilation: Compilation, entries: list[KernelEntry], dependence: Dependence, launched_elsewhere: Collection[str]
) -> tuple[dict[str, KernelLaunches], list[str]]:
    """By the kernel's symbol, and with notes on the whole file."""
    files = compilation.files
    if not entries or not any(_LAUNCH.search(files.current(file).text) for file, _ in files.originals()):
        return {}, []
    from raceproof.project.host.reader import read_launches

    _keep_unused_wrappers(files)
    try:
        text = compilation.compile(host=True).text
    except CompileError as failure:
        first = next((line for line in str(failure).splitlines() if "error" in line), str(failure))
        return {}, [f"launches were not read, as the host code does not compile: {first}"]
    doubts = {
        word: f"from code that was left out at {_at(cause.place)}"
        for word, cause in compilation.mender.losses.mentioned.items()
    }
    for word, cause in dependence.doubtful_host_words().items():
        doubts.setdefault(
            word, f"otherwise, as a missing header may define {cause.name} (tested at {_at(cause.place)})"
        )
    doubts |= dict.fromkeys(_launched_from_device_code(files), "from device code")
    launches = read_launches(text, doubts.keys() | _declared_for_other_files(files))
    doubts |= dict.fromkeys(launched_elsewhere, "from another file")
    for name in _launched_by_unused_templates(files, launches.functions):
        doubts.setdefault(name, "from a template that this file does not instantiate")
    found = {}
    for entry in entries:
        sites = launches.sites.get(entry.symbol, [])
        # A macro may paste a kernel's name together.
        how = doubts.get(base_name(entry.name)) or (doubts.get("##") if "<<<" in doubts else None)
        if entry.symbol in launches.unread or len(sites) > MAX_SITES:
            how = how or "through a pointer, or from code that was not followed"
        named = tuple((_origin(files, site), site) for site in sites[:MAX_SITES])
        found[entry.symbol] = KernelLaunches(named, how and f"{UNREAD_LAUNCH} {how}, so this check leaves all open")
    return found, []


def _at(place: tuple[str, int, int]) -> str:
    return f"{os.path.normpath(place[0])}:{place[1]}"


def _origin(files: Files, site: "Site") -> str:
    places = [f"{files.spellings.get(file, file)}:{line}" for file, line in site.places] or [files.path]
    return places[0] if places[0] == places[-1] else f"{places[0]}, called from {places[-1]}"


def _keep_unused_wrappers(files: Files) -> None:
    """Clang would not compile a static or inline function that nothing calls."""
    outline = files.current(files.path)
    starts = [
        outline.tokens[each.span.start].start
        for each in outline.declarations
        if files.is_host_function(outline, each)
        and not each.is_template
        and outline.at(each.head) not in ("extern", "[")
        if any(map(_LAUNCH.match, files.expanded(outline.words_in(each.span))))
    ]
    if starts:
        files.edit(files.path, [Edit(start, start, "__attribute__((used)) ") for start in starts])


def _launched_by_unused_templates(files: Files, compiled: set[str]) -> set[str]:
    outline = files.original(files.path)
    names: set[str] = set()
    for each in outline.declarations:
        is_template = each.is_template or (each.owner and each.owner.is_template)
        if is_template and each.kind == "function" and outline.name(each) not in {*compiled, "operator"}:
            words = files.expanded(outline.words_in(each.span))
            is_live = not outline.directives.around(outline.tokens[each.head].start)
            names |= words - {"<<<", "##"} if is_live and any(map(_LAUNCH.match, words)) else set()
    return names


def _launched_from_device_code(files: Files) -> set[str]:
    names: set[str] = set()
    for file, outline in files.originals():
        for each in outline.declarations if "<<<" in outline.text or file == files.path else ():
            if each.kind == "function" and each.body and files.is_device_code(outline, each):
                words = files.expanded(outline.words_in(each.body))
                names |= words - {"<<<"} if "<<<" in words else set()
    return names


def _declared_for_other_files(files: Files) -> set[str]:
    """Functions that a header announces, or that a library offers to other languages."""
    names = set()
    main = files.original(files.path)
    is_program = any(main.name(each) == "main" for each in main.declarations)
    defined = {main.name(each) for each in main.declarations if each.kind == "function" and not each.is_template}
    for file, outline in files.originals():
        if file != files.path and defined.isdisjoint(re.findall(r"(\w+)\s*\(", outline.text)):
            continue
        for each in outline.declarations:
            is_announced = file != files.path and each.kind == "other" and each.parameters is not None
            is_exported = not is_program and outline.at(each.head + 1) == '"C"'
            if (is_announced or is_exported) and "static" not in outline.words_in(each.signature):
                names.add(outline.name(each))
    return names & defined
