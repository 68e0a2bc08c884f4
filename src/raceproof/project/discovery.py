"""Finds the sources under the given paths, and the settings and build flags of each.

The result is a list of units, each complete enough to be compiled in another process and to be a key of the cache.
Nothing is compiled here.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.notebook import Notebook, is_notebook
from raceproof.frontend import Source
from raceproof.frontend.cuda.sources import read_source
from raceproof.project.flags import Flags
from raceproof.project.folders import Folder
from raceproof.project.languages import languages_in, may_launch, missing_extra, uses_gluon
from raceproof.project.listing import PYTHON_SUFFIXES, FolderListing, suffix_of
from raceproof.project.request import KernelSettings, Request, Unit
from raceproof.project.settings import Settings, load_settings, settings_in
from raceproof.project.tree import is_marked, is_shared_folder, project_root
from raceproof.results import NotChecked

if TYPE_CHECKING:
    from raceproof.project.build import Build
    from raceproof.project.setup_script import Extension

MAX_PROJECT_FILES = 100_000  # that are searched for the launches of a file that is checked alone


def discover(paths: Sequence[str | Path], request: Request) -> list[Unit]:
    """A bad path gives a unit whose `problem` says why. Bad settings or a bad build folder raise InputError."""
    finder = _UnitFinder(request)
    paths = paths or finder.settings(".").paths
    if not paths:
        raise InputError("give a file or folder to check, or list `paths` in raceproof.toml")
    names = [os.fspath(path) for path in paths]
    targets: dict[str, _Target] = {}
    passed_over: list[NotChecked] = []
    # What the user names is checked as named, even if a folder above it is given too.
    named = {os.path.realpath(name) for name in names if not os.path.isdir(name)}
    for name in {os.path.realpath(name): name for name in names}.values():
        root = project_root(Path(name))
        if not os.path.isdir(name):
            if not request.as_in_project or finder.would_find(name, root):
                targets[os.path.realpath(name)] = _Target(name, root, named=not request.as_in_project)
            continue
        listing = finder.listing(name)
        passed_over += listing.not_checked
        for file in finder.folder(name, root).sources(listing.files):
            if os.path.realpath(file) not in named:
                targets.setdefault(os.path.realpath(file), _Target(file, root, named=False, folder=name))
    units = list(finder.units(list(targets.values())))
    passed_over = [each for each in dict.fromkeys(passed_over) if os.path.realpath(each.file) not in targets]
    return units + [Unit(Source(each.file), not_checked=each) for each in passed_over]


class _Target(NamedTuple):
    """A file whose kernels are to be checked."""

    file: str
    root: Path
    named: bool
    folder: str | None = None  # the given folder in which it was found


class _UnitFinder:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.settings = cache(self._nearest_settings)
        self._unasked_build = cache(self._nearest_build)
        self.listing = cache(self._list)
        self.folder = cache(lambda path, root: self._folder_of(self.listing(path).files, root))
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

    def _list(self, path: str, limit: int | None = None) -> FolderListing:
        settings = self.settings(os.path.normpath(path))
        # Naming a folder that the settings exclude overrides them.
        patterns = [each for each in settings.exclude if not _is_under(path, each, settings.folder)]
        return FolderListing(path, lambda file: any(_is_under(file, each, settings.folder) for each in patterns), limit)

    def would_find(self, file: str, root: Path) -> bool:
        """Whether a check of the folders above a file would look at it."""
        settings = self.settings(os.path.dirname(file) or ".")
        is_excluded = any(_is_under(file, each, settings.folder) for each in settings.exclude)
        return not is_excluded and bool(not os.path.exists(file) or self._folder_of([file], root).sources([file]))

    def _folder_of(self, files: Iterable[str], root: Path) -> Folder:
        return Folder(files, lambda file: bool((build := self.build(file, root)) and build.compiles(file)))

    def _project(self, targets: list[_Target]) -> tuple[Folder, tuple[str, ...]]:
        """All files of the project that these targets share, so that a part gets the launches that the whole would."""
        root, given = targets[0].root, list(dict.fromkeys(each.folder for each in targets))
        if len(given) == 1 and given[0] and (Path(os.path.abspath(given[0])) == root or not is_marked(root)):
            return self.folder(given[0], root), ()
        files, notes = [], []
        reads_launches = not (self.request.no_launches or self.request.options.gpuverify)
        is_cpp = any(suffix_of(each.file) not in PYTHON_SUFFIXES for each in targets)
        if reads_launches and is_cpp and not is_shared_folder(root):
            listing = self._list(str(root), MAX_PROJECT_FILES)
            files = listing.files if os.path.isabs(targets[0].file) else _relative(listing.files)
            too_large = f"other files were not searched for launches: {root} has over {MAX_PROJECT_FILES:,} files"
            notes = [too_large] * listing.is_too_large
        files = [*files, *(file for folder in given if folder for file in self.listing(folder).files)]
        absolute = cache(os.path.abspath)
        parts = ((os.path.split(file), file) for file in (*files, *(each.file for each in targets)))
        spellings = {(absolute(folder), name): file for (folder, name), file in parts}
        return self._folder_of(spellings.values(), root), tuple(notes)

    def units(self, targets: list[_Target]) -> Iterator[Unit]:
        for root in dict.fromkeys(each.root for each in targets):
            own = [each for each in targets if each.root == root]
            project, notes = self._project(own)
            named = {each.file: each.named for each in own}
            is_whole = own[0].folder is not None and project is self.folder(own[0].folder, root)
            # For each source to compile, the files whose kernels are wanted of it. None stands for all.
            wanted: dict[str, list[str] | None] = {}
            for file in named:
                for source in [file] if is_whole else project.checked_through(file):
                    wanted[source] = None if source in named else [*(wanted.get(source) or ()), *project.closure(file)]
            others = project.callers(list(wanted))
            for file, headers in wanted.items():
                is_named = named.get(file, any(named.get(header) for header in headers or ()))
                only_in = tuple(map(os.path.abspath, headers or ()))
                for unit in self.of_file(file, is_named, root):
                    launched, mentions = others[file]
                    unit = replace(unit, launched_elsewhere=tuple(launched), mentions=mentions, only_in=only_in)
                    yield replace(unit, notes=unit.notes + notes)

    def of_file(self, file: str, named: bool, root: Path) -> list[Unit]:
        settings = self.settings(os.path.dirname(file) or ".")
        build = None if suffix_of(file) in PYTHON_SUFFIXES else self.build(file, root)
        unit = Unit(Source(file), None, root, named, settings.kernels, settings.rules, settings.no_launches)
        try:
            if not os.path.exists(file):
                raise InputError(f"cannot read {file}: No such file or directory")
            if suffix_of(file) in PYTHON_SUFFIXES:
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


def _relative(files: list[str]) -> list[str]:
    """`relpath` is slow, so it is asked once for each folder."""
    prefix = cache(lambda folder: "" if (path := os.path.relpath(folder)) == "." else path + "/")
    return [prefix(folder or "/") + name for folder, _, name in (file.rpartition("/") for file in files)]


def _python_units(unit: Unit, file: str) -> Iterator[tuple[Unit, Flags]]:
    from raceproof.project.notebooks import notebook_sources, python_in
    from raceproof.project.python_strings import MENTIONS_A_COMPILER, embedded_sources

    contents = read_source(file)
    script = None
    if is_notebook(file) and languages_in(contents):
        with contextlib.suppress(InputError):  # which is reported below
            script = python_in(Notebook(file, contents))
    languages = languages_in((script or b"") if is_notebook(file) else contents)
    missing = list(filter(None, (missing_extra(file, language) for language in languages)))
    yield from ((replace(unit, not_checked=each), Flags()) for each in missing)
    if uses_gluon(contents):
        yield replace(unit, not_checked=NotChecked(file, "Gluon", "raceproof does not read Gluon kernels")), Flags()
    if len(languages) > len(missing) or (
        not languages and unit.named and file.endswith(".py") and may_launch(contents)
    ):
        yield replace(unit, source=Source(file, script), is_python=True), Flags()
    if languages and b"__global__" not in contents and not script:
        return
    # Other files with CUDA in a string are mostly tests and generators of code, which must not fail a build.
    is_only_named = not (unit.named or MENTIONS_A_COMPILER.search(contents))
    try:
        sources = list(notebook_sources(file, contents) if is_notebook(file) else embedded_sources(file, contents))
    except InputError as problem:
        if not is_only_named:
            raise
        sources = [NotChecked(file, "unreadable", str(problem))]
    for each in sources:
        if not isinstance(each, NotChecked) and each.obstacle and is_only_named:
            each = NotChecked(file, "Python string", "it has CUDA that is given to no compiler that raceproof knows")
        if isinstance(each, NotChecked):
            yield replace(unit, not_checked=each), Flags()
        else:
            own = replace(unit, source=Source(file, each.text), instances=each.instances, obstacle=each.obstacle)
            yield replace(own, python_launches=each.launches), each.flags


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
