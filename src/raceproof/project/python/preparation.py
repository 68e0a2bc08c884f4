"""Prepares a Python file: reads the launches of its Triton and Numba kernels, and lists a check for each.

Nothing is compiled here. Each check compiles its own kernel when it is loaded, in its own worker.
"""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from raceproof.core.observations import current, observed
from raceproof.core.source import Location
from raceproof.frontend import KernelEntry, matches
from raceproof.frontend.cuda.architectures import parse_architecture
from raceproof.frontend.cuda.sources import contents_if_readable
from raceproof.host.launches import overlaid
from raceproof.ir.launch import Launch
from raceproof.project.accounting import unknown
from raceproof.project.comments import python_comment_settings
from raceproof.project.languages import version_problem
from raceproof.project.prepared import Prepared, Selected
from raceproof.project.python import settling
from raceproof.project.python.covering import merged
from raceproof.project.python.element_types import DEFAULT_TYPE, type_name
from raceproof.project.python.exploration import Explorer
from raceproof.project.python.files import ProjectFiles, PythonFile
from raceproof.project.python.numba_checks import numba_check
from raceproof.project.python.records import LaunchRecord
from raceproof.project.python.starts import is_kernel_definition
from raceproof.project.python.triton_checks import triton_checks
from raceproof.project.request import KernelSettings, Request, Unit
from raceproof.project.tree import is_shared_folder, walk
from raceproof.results import KernelResult

MAX_LAUNCHES = 64  # of one line and configuration
MAX_SEARCHED_FILES = 50_000


def prepare_python(unit: Unit, request: Request) -> Prepared:
    options, path = unit.options or request.options, os.fspath(unit.source.path)
    capability = parse_architecture(options.arch).number
    files = ProjectFiles(main := PythonFile(path, unit.source.text), unit.root, options.include_dirs)
    definitions = [
        each for each in ast.walk(main.tree) if isinstance(each, ast.FunctionDef) and is_kernel_definition(each, main)
    ]
    read = partial(_read_launches, unit, request, files, main, definitions, capability)
    records = list(unit.captured) or read("float16" if "tl.dot(" in main.text else "float32")
    typed = [each for each in map(type_name, request.launch.words.values()) if each and "float" in each]
    if len(set(typed)) == 1 and any(each.startswith(DEFAULT_TYPE) for record in records for each in record.premises):
        records = read(typed[0])  # the wrapper's tests of a type must agree with the user
    current().is_repeatable &= not unit.captured
    kernels: dict[Location, list[LaunchRecord]] = defaultdict(list)
    for record in records:
        kernels[record.function.location].append(record)
    selected, unchecked, names = list[Selected](), list[KernelResult](), []
    for location, own in sorted(kernels.items()):
        names.append(name := own[0].function.name)
        if not request.kernels or any(matches(each.partition("<")[0], name) for each in request.kernels):
            for found in _checks(own, unit, request, capability):
                selected.append(found) if isinstance(found, Selected) else unchecked.append(
                    unknown(name, location, found)
                )
    for node in definitions if not unit.captured else ():
        if (location := Location(path, node.lineno)) not in kernels and not _is_helper(node, main, unit):
            names.append(node.name)
            if not request.kernels or any(matches(each, node.name) for each in request.kernels):
                unchecked.append(unknown(node.name, location, "only running the program would tell how it is compiled"))
    selected = [each for each in selected if not request.kernels or any(map(each.entry.matches, request.kernels))]
    listed = [*(each.name for each in selected), *(each.name for each in unchecked)]
    return Prepared(
        unit,
        options,
        kernels=tuple(selected),
        unchecked=tuple(unchecked),
        used_patterns=frozenset(each for each in request.kernels if any(matches(each, name) for name in listed)),
        names=tuple(dict.fromkeys(names)),
        dependencies=tuple(
            dict.fromkeys([*(file.path for file in files.read.values() if file), *(at.file for at in kernels)])
        ),
    )


def _read_launches(
    unit: Unit,
    request: Request,
    files: ProjectFiles,
    main: PythonFile,
    kernels: list[ast.FunctionDef],
    capability: int,
    dtype: str,
) -> list[LaunchRecord]:
    """Those of the file's own kernels, from any file. For a file that the user named, also those that it makes."""
    explorer, names = Explorer(files, capability, dtype), {each.name for each in kernels}
    if not (request.no_launches or unit.no_launches):
        explorer.read(main, names)
        for other in _mentioning(unit, main, tuple(sorted(names)), r"\s*(?:\[|\.run\b|\.forall\b)"):
            if file := files.at(other):
                explorer.read(file, names)
    launched = {each.function.location for each in explorer.records}
    for node in kernels:
        is_open = Location(main.path, node.lineno) not in launched or node in explorer.escaped
        if is_open and not _is_helper(node, main, unit):
            explorer.launch_openly(main, node)
    for site, name in explorer.unread.items():
        own = (each for each in explorer.records if each.function.name == name)
        problem = "only running the program would tell the values of this launch"
        explorer.records += [replace(each, site=site, problem=problem) for each in islice(own, 1)]
    return [
        each
        for each in explorer.records
        if each.function.location.file == main.path or (unit.named and each.site and each.site.file == main.path)
    ]


def _is_helper(kernel: ast.FunctionDef, file: PythonFile, unit: Unit) -> bool:
    """Whether it is only for other device functions to call. No kernel returns a value."""
    if any(isinstance(each, ast.Return) and each.value for each in ast.walk(kernel)):
        return True
    if any("device=True" in ast.unparse(each) for each in kernel.decorator_list):
        return True
    others = (each for each in ast.walk(file.tree) if is_kernel_definition(each, file) and each is not kernel)
    is_called = any(getattr(node, "id", None) == kernel.name for each in others for node in ast.walk(each))
    return is_called or bool(_mentioning(unit, file, (kernel.name,), r"\("))


def _mentioning(unit: Unit, main: PythonFile, names: tuple[str, ...], then: str) -> list[str]:
    """The project's other files that may import one of the names and use it so."""
    if not names or unit.root is None or is_shared_folder(unit.root):
        return []
    folder, stem = os.path.split(os.path.abspath(main.path).removesuffix(".py"))
    module = os.path.basename(folder) if stem == "__init__" else stem
    pattern = re.compile(rf"(?<!def )\b(?:{'|'.join(names)}){then}".encode())
    found = _importers(os.fspath(unit.root), module, os.path.basename(folder), names)
    return [each for each in found if each != os.path.abspath(main.path) and pattern.search(contents_if_readable(each))]


@observed
def _importers(root: str, module: str, package: str, names: tuple[str, ...]) -> tuple[str, ...]:
    texts = current().scratch.setdefault((_importers, root), {})
    for file in () if texts else (each for each in islice(walk(root), MAX_SEARCHED_FILES) if each.endswith(".py")):
        with suppress(OSError), open(file, "rb") as stream:
            texts[os.path.abspath(file)] = stream.read(1 << 22) if os.path.isfile(file) else b""
    imports = re.compile(
        rf"^\s*(?:from|import)\b.*\b(?:{re.escape(module)}|{re.escape(package)})\b".encode(), re.MULTILINE
    )
    wanted = [name.encode() for name in names]
    return tuple(
        file
        for file, text in texts.items()
        if any(name in text and b"def " + name + b"(" not in text for name in wanted) and imports.search(text)
    )


def _checks(records: list[LaunchRecord], unit: Unit, request: Request, capability: int) -> Iterator[Selected | str]:
    """For one kernel. A string says why a launch of it cannot be checked."""
    function = records[0].function
    if problem := version_problem(records[0].language):
        yield problem
        return
    yield from dict.fromkeys(
        f"at {each.site}, {each.problem}" if each.site else each.problem for each in records if each.problem
    )
    settings = [each for each in unit.kernel_settings if matches(each.pattern, function.name)]
    settings += filter(None, [python_comment_settings(function.name, function.location, function.file_text)])
    common = Launch()
    for each in settings:
        common = overlaid(common, each.common)
    stated = next((each.launches for each in reversed(settings) if each.launches), (Launch(),))
    records, chosen = merged([each for each in records if not each.problem]), []
    for launch in stated:
        given = overlaid(overlaid(common, launch), request.launch)
        for site in dict.fromkeys(each.site for each in records):
            fitted = [settling.under_options(each, given) for each in records if each.site == site]
            usable = [each for each, is_forced in fitted if not is_forced] or [each for each, _ in fitted]
            own = settling.selection([settled for each in usable for settled in settling.with_constants(each)])
            configurations = {tuple(map(settling.constants_of(each).get, each.tuned)) for each in own}
            if len(own) > (limit := MAX_LAUNCHES * len(configurations)):
                yield f"{site} makes {len(own)} different launches, and only the first {limit} are checked"
            chosen += [(each, launch) for each in own[:limit]]
    if records and not chosen:
        yield "the wrapper's conditions rule out each of its launches"
    constants = [settling.constants_of(record) for record, _ in chosen]
    varying = [name for each in constants for name in each if len({other.get(name) for other in constants}) > 1]
    for (record, launch), values in zip(chosen, constants, strict=True):
        shown = ", ".join(f"{name}={values[name]}" for name in dict.fromkeys(varying) if name in values)
        name = f"{function.name}<{shown}>" if shown else function.name
        settled = frozenset(record.arguments) | {"num_warps", "num_stages"}
        rest = (*(replace(each, launches=()) for each in settings), KernelSettings("*", launch.origin or "", launch))
        is_triton = record.language == "Triton"
        for check in triton_checks(record, name, capability) if is_triton else [numba_check(record, name, capability)]:
            entry = KernelEntry(name, function.location, function.name)
            yield check if isinstance(check, str) else Selected(entry, rest, compiled=check, settled=settled)
