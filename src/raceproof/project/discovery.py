"""Finds the sources under the given paths, and the settings and build flags of each.

The result is a list of units, each complete enough to be compiled in another process and to be a key of the cache.
Nothing is compiled here.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from raceproof.core.errors import InputError
from raceproof.frontend import Source
from raceproof.frontend.cuda.sources import read_source
from raceproof.project.flags import Flags
from raceproof.project.request import KernelSettings, Request, Unit
from raceproof.project.settings import Settings, load_settings, settings_in
from raceproof.project.tree import project_root

if TYPE_CHECKING:
    from raceproof.project.build import Build
    from raceproof.project.setup_script import Extension


def discover(paths: Sequence[str | Path], request: Request) -> list[Unit]:
    """A bad path gives a unit whose `problem` says why. Bad settings or a bad build folder raise InputError."""
    finder = _UnitFinder(request)
    paths = paths or finder.settings(".").paths
    if not paths:
        raise InputError("give a file or folder to check, or list `paths` in raceproof.toml")
    names = [os.fspath(path) for path in paths]
    # What the user names is checked as named, even if a folder above it is given too.
    seen = {os.path.realpath(name) for name in names if not os.path.isdir(name)}
    units: list[Unit] = []
    for name in {os.path.realpath(name): name for name in names}.values():
        if os.path.isdir(name):
            found = [unit for unit in finder.in_folder(name) if os.path.realpath(unit.source.path) not in seen]
            seen.update(os.path.realpath(unit.source.path) for unit in found)
            units += found
        else:
            units += finder.of_file(name, named=True, root=project_root(Path(name)))
    return units


class _UnitFinder:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.settings = cache(self._nearest_settings)
        self._unasked_build = cache(self._nearest_build)
        self._build = cache(_load_build)
        self._extensions = cache(_load_extensions)
        self._given = load_settings(os.fspath(request.settings_file)) if request.settings_file else None
        if request.build_dir:
            self._build(os.fspath(request.build_dir))

    def _nearest_settings(self, folder: str) -> Settings:
        if self._given or self.request.no_settings:
            return self._given or Settings()
        parent = _parent(folder)
        return settings_in(folder) or (self.settings(parent) if parent else Settings())

    def _nearest_build(self, folder: str, root: Path) -> str | None:
        for place in (os.path.join(folder, "build"), folder):
            if os.path.isfile(os.path.join(place, "compile_commands.json")):
                return os.path.normpath(place)
        parent = _parent(folder)
        # Outside the project, only a `build` beside the file's own folder or its parent is likely to be the project's.
        is_near = len(Path(os.path.abspath(folder)).parts) > len(root.parts) - 2
        return self._unasked_build(parent, root) if parent and is_near else None

    def build(self, file: str, root: Path) -> "Build | None":
        folder = os.path.dirname(file) or "."
        asked = self.request.build_dir or self.settings(folder).build_dir
        place = os.fspath(asked) if asked else self._unasked_build(folder, root)
        if place is None:
            return None
        build = self._build(place)
        if asked or Path(os.path.abspath(place)).is_relative_to(root):
            build.relocate(file, root)
            return build
        return build if build.compiles(file) else None

    def _scripted(self, file: str, root: Path) -> list[Flags]:
        folders = (each for each in Path(os.path.abspath(file)).parents if each.is_relative_to(root))
        script = next((each / "setup.py" for each in folders if os.path.isfile(each / "setup.py")), None)
        if script is None:
            return [Flags()]
        from raceproof.project.setup_script import flags_for

        return flags_for(file, self._extensions(os.fspath(script)))

    def in_folder(self, path: str) -> Iterator[Unit]:
        from raceproof.project.folders import Folder

        root, settings = project_root(Path(path)), self.settings(os.path.normpath(path))
        # Naming a folder that the settings exclude overrides them.
        patterns = [each for each in settings.exclude if not _is_under(path, each, settings.folder)]
        folder = Folder(path, lambda file: any(_is_under(file, pattern, settings.folder) for pattern in patterns))
        sources = folder.sources(lambda file: bool((build := self.build(file, root)) and build.compiles(file)))
        elsewhere, mentions = folder.launched_elsewhere(sources), folder.mentions(sources)
        for file in sources:
            for unit in self.of_file(file, named=False, root=root):
                yield replace(unit, launched_elsewhere=elsewhere[file], mentions=mentions[file])

    def of_file(self, file: str, named: bool, root: Path) -> list[Unit]:
        settings = self.settings(os.path.dirname(file) or ".")
        build = None if file.endswith(".py") else self.build(file, root)
        unit = Unit(Source(file), None, root, named, settings.kernels, settings.rules, settings.no_launches)
        try:
            if not os.path.exists(file):
                raise InputError(f"cannot read {file}: No such file or directory")
            if file.endswith(".py"):
                variants = list(_python_units(unit, file))
            elif self.request.options.gpuverify:
                variants = [_with_gpuverify_header(unit, file)]
            else:
                variants = [(unit, flags) for flags in (build.flags(file) if build else self._scripted(file, root))]
        except InputError as problem:
            return [replace(unit, problem=str(problem))]
        return [self._with_flags(each, settings.flags.over(flags)) for each, flags in variants]

    def _with_flags(self, unit: Unit, flags: Flags) -> Unit:
        options = flags.under(self.request.options, self.request.arch_given)
        return replace(unit, options=options, architectures=flags.architectures, notes=flags.notes)


def _python_units(unit: Unit, file: str) -> Iterator[tuple[Unit, Flags]]:
    from raceproof.project.python_strings import MENTIONS_A_COMPILER, embedded_sources

    contents = read_source(file)
    # Other files with CUDA in a string are mostly tests and generators of code, which must not fail a build.
    is_only_named = not (unit.named or MENTIONS_A_COMPILER.search(contents))
    try:
        sources = embedded_sources(file, contents)
    except InputError:
        if not is_only_named:
            raise
        return
    for each in sources:
        own = replace(unit, source=Source(file, each.text), instances=each.instances, obstacle=each.obstacle)
        yield replace(own, is_only_named=is_only_named), each.flags


def _with_gpuverify_header(unit: Unit, file: str) -> tuple[Unit, Flags]:
    from raceproof.frontend.cuda.gpuverify import read_header

    header = read_header(file)
    stated = KernelSettings("*", f"{file}:2", header.launch)
    rules = {"scope": header.scope, "warp_sync": header.warp_sync, **unit.rules}
    return replace(unit, kernel_settings=(stated, *unit.kernel_settings), rules=rules), Flags(defines=header.defines)


def _load_build(place: str) -> "Build":
    from raceproof.project.build import Build

    return Build(place)


def _load_extensions(script: str) -> "list[Extension]":
    from raceproof.project.setup_script import read_extensions

    return read_extensions(script)


def _parent(folder: str) -> str | None:
    """None at the top of a repository or of the file system."""
    parent = os.path.normpath(os.path.join(folder, ".."))
    is_top = os.path.abspath(parent) == os.path.abspath(folder) or os.path.exists(os.path.join(folder, ".git"))
    return None if is_top else parent


def _is_under(path: str, pattern: str, folder: str) -> bool:
    relative, pattern = os.path.relpath(path, folder), os.path.normpath(pattern)
    return fnmatch(relative, pattern) or fnmatch(relative, f"{pattern}/*")
