"""Finds where a project starts, and which files are in it.

With no `-I`, a header is sought anywhere under that root, so the root must not reach into the user's other projects.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

from raceproof.core.observations import current, observed

MAX_INDEXED_FILES = 500_000

_ROOT_MARKS = (".git", ".hg", "raceproof.toml")
_PACKAGE_MARKS = ("pyproject.toml", "setup.py", "CMakeLists.txt", "Makefile", "compile_commands.json", "include")
_SKIPPED = ("node_modules", "__pycache__", "site-packages", "CMakeFiles", ".git", ".hg", ".ipynb_checkpoints", ".cache")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_SHARED_FOLDERS = ("/", "/usr", "/usr/local", "/opt", "/tmp", "/home")


def project_root(path: Path) -> Path:
    """The repository around a path.

    Without one, goes up to the first folder that has a build file or `include`, and on while each parent has one too.
    """
    start = Path(os.path.abspath(path if path.is_dir() else path.parent))
    folders = [each for each in (start, *start.parents) if not is_shared_folder(each)]
    for folder in folders:
        if any(os.path.exists(folder / mark) for mark in _ROOT_MARKS):
            return folder
    root = None
    for depth, folder in enumerate(folders):
        if any(os.path.exists(folder / mark) for mark in _PACKAGE_MARKS):
            root = folder
        elif root or depth >= 3:
            break
    return root or (Path.cwd() if Path.cwd() in folders else start)


def is_marked(root: Path) -> bool:
    """Whether something in a folder says that a project starts there."""
    return any(os.path.exists(root / mark) for mark in (*_ROOT_MARKS, *_PACKAGE_MARKS))


def is_shared_folder(folder: Path) -> bool:
    """Whether it holds many things besides one project."""
    return str(folder) in (*_SHARED_FOLDERS, os.path.expanduser("~"))


def walk(
    folder: str, with_hidden: bool = False, on_closed: Callable[[str, str], None] = lambda *_: None
) -> Iterator[str]:
    """The files under a folder in a fixed order, without Python environments and the folders of tools.

    Links to folders come last, so that a folder is visited once and under its own name if it has one. `on_closed` is
    told of each folder that cannot be entered, and why.
    """
    top, visited, starts = Path(os.path.realpath(folder)), set(), [folder]

    def refused(problem: OSError) -> None:
        on_closed(problem.filename, f"cannot be read: {problem.strerror}")

    for start in starts:
        if top.parent.is_relative_to(target := os.path.realpath(start)) and target != str(top):
            on_closed(start, "it links to a folder above the one that is checked")
            continue
        for parent, folders, names in os.walk(start, onerror=refused):
            real = target + parent[len(start.rstrip("/")) :].rstrip("/")
            is_environment = parent != folder and any(mark in names or mark in folders for mark in _ENVIRONMENT_MARKS)
            if real in visited or is_environment:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if name not in _SKIPPED and (with_hidden or name[0] != "."))
            starts += filter(os.path.islink, (os.path.join(parent, name) for name in folders))
            yield from (os.path.join(parent, name) for name in sorted(names))


def closest(files: Iterable[str], to: str) -> list[str]:
    """Those that share the most folders with a file."""
    closeness = {file: len(os.path.commonpath([file, to])) for file in files}
    most = max(closeness.values(), default=0)
    return [file for file, close in closeness.items() if close == most]


@observed
def files_in(folder: str, suffixes: tuple[str, ...]) -> tuple[str, ...]:
    """Those directly in it. Empty if it is gone."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return tuple(os.path.join(folder, name) for name in names if name.endswith(suffixes))


@observed
def folders_in(folder: str) -> tuple[str, ...]:
    """Those directly in it that can be listed."""
    paths = (os.path.join(folder, name) for name in sorted(next(os.walk(folder), (folder, [], []))[1]))
    return tuple(path for path in paths if os.access(path, os.R_OK))


@observed
def _files_named(root: str, name: str) -> tuple[str, ...]:
    """In any case of letters. The tree is walked once for all names."""
    index = current().scratch.get((_files_named, root))
    if index is None:
        index = current().scratch[_files_named, root] = defaultdict(list)
        for path in islice(walk(root), MAX_INDEXED_FILES):
            index[os.path.basename(path).lower()].append(path)
    return tuple(filter(os.path.isfile, index.get(name.lower(), ())))


def nearest_headers(root: Path | None, header: str, includer: str) -> list[str]:
    """The files that an `#include` may mean, of those that share the most folders with the including file."""
    ending = "/" + os.path.normpath(header.replace("\\", "/"))
    named = _files_named(os.path.abspath(root), os.path.basename(ending)) if root else ()
    beside = os.path.abspath(os.path.dirname(includer) + ending) if os.path.dirname(includer) else ""
    exact = [path for path in named if path.endswith(ending)]
    # Code written on Windows may have the case wrong.
    candidates = exact or [
        path for path in named if path.lower().endswith(ending.lower()) or path.lower() == beside.lower()
    ]
    includer = os.path.abspath(includer)
    return closest([path for path in candidates if path != includer], includer)
