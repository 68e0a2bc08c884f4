"""Lists the sources under a folder, and names each file that may hold a kernel and is passed over.

Only what the settings exclude, Python environments and tools' own folders are left out without a word.
"""

import contextlib
import os
import re
from collections.abc import Callable
from functools import cached_property
from itertools import islice

from raceproof.core.errors import InputError
from raceproof.frontend.cuda.sources import MAX_SOURCE_BYTES, read_source
from raceproof.project.tree import walk
from raceproof.results import NotChecked

PYTHON_SUFFIXES = (".py", ".ipynb")
_HEADER_SUFFIXES = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".icc", ".ipp", ".tcc", ".tpp", ".txx")
_CPP_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx", *_HEADER_SUFFIXES)
SOURCE_SUFFIXES = (*_CPP_SUFFIXES, *PYTHON_SUFFIXES, ".ptx")
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_KERNEL = re.compile(rb"__global__|@triton\.jit|@cuda\.jit|\.entry\b")
# By suffix: the language, what marks a kernel in it, and why it is not checked.
_FOREIGN = {
    ".hip": ("HIP", rb"__global__", "an AMD GPU may have 64 lanes a warp; give it as a path to check it with 32"),
    ".cl": ("OpenCL", rb"kernel", "raceproof does not read OpenCL"),
    ".metal": ("Metal", rb"kernel", "raceproof does not read Metal"),
    ".cuf": ("CUDA Fortran", rb"(?i)global", "raceproof does not read CUDA Fortran"),
    **dict.fromkeys(
        (".rs", ".go", ".java", ".jl", ".pyx"),
        ("other language", rb"__global__\s+void", "it has CUDA in a string; check that as a .cu file"),
    ),
    **dict.fromkeys(
        (".in", ".jinja", ".j2", ".mako", ".tmpl", ".template"),
        ("template", rb"__global__", "it is a template for a source file; check what is made from it"),
    ),
}


def suffix_of(file: str) -> str:
    return os.path.splitext(file)[1].lower()


class FolderListing:
    def __init__(self, path: str, is_excluded: Callable[[str], bool], limit: int | None = None) -> None:
        """With more than `limit` files under it, the listing is empty and `is_too_large`."""
        self._closed: list[tuple[str, str]] = []
        names = list(islice(walk(path, with_hidden=limit is None, on_closed=self._note_closed), limit))
        self.is_too_large = len(names) == limit
        self._is_excluded = is_excluded
        self._passed_over: list[NotChecked] = []
        self.files: list[str] = []
        names = [] if self.is_too_large else names
        repositories = [os.path.dirname(name) for name in names if os.path.basename(name) == ".gitignore"]
        ignored = _ignored_by_git(path, repositories) if names else ()
        start = len(os.path.join(path, ""))
        for name in names:
            suffix = suffix_of(name)
            if suffix not in (*SOURCE_SUFFIXES, *_FOREIGN) or is_excluded(file := os.path.normpath(name)):
                continue
            if (name + "/").startswith(ignored):
                self._passed_over.append(NotChecked(file, "ignored by git", "give it as a path to check it"))
            elif "/." in "/" + os.path.dirname(name[start:]):
                self._passed_over.append(NotChecked(file, "in a hidden folder", "give it as a path to check it"))
            elif suffix in _FOREIGN:
                self._passed_over.append(NotChecked(file, _FOREIGN[suffix][0], _FOREIGN[suffix][2]))
            else:
                self.files.append(file)

    def _note_closed(self, folder: str, reason: str) -> None:
        self._closed.append((os.path.normpath(folder), reason))

    @cached_property
    def not_checked(self) -> list[NotChecked]:
        found = [each for each in self._passed_over if _may_hold_a_kernel(each.file)]
        found += [NotChecked(name, "folder", reason) for name, reason in self._closed if not self._is_excluded(name)]
        # A `.cu` file that cannot be read is an error, in its turn.
        for file in (file for file in self.files if suffix_of(file) != ".cu"):
            try:
                read_source(file)
            except InputError as problem:
                found += [NotChecked(file, "unreadable", str(problem))] * _may_hold_a_kernel(file)
        return found


def _may_hold_a_kernel(file: str) -> bool:
    if not os.path.isfile(file):
        return False
    if suffix_of(file) == ".cu":
        return True
    with contextlib.suppress(OSError), open(file, "rb") as stream:
        text = stream.read(4 * MAX_SOURCE_BYTES).replace(b"\0", b"")  # so that UTF-16 reads as ASCII
        return bool(re.search(_FOREIGN[suffix_of(file)][1] if suffix_of(file) in _FOREIGN else _KERNEL, text))
    return True


def _ignored_by_git(path: str, nested: list[str]) -> tuple[str, ...]:
    """The files and folders, each with a final `/`. None if git cannot tell, or if the path itself is ignored."""
    import subprocess

    # A repository's own configuration could name a monitor program, which git would run.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--others", "--ignored", "--exclude-standard"]
    # A hook's GIT_DIR and its kin would make git take the wrong folder for the top of the repository.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_REPOSITORY_VARIABLES)}
    ignored = []
    for folder in {path, *(each for each in nested if os.path.exists(os.path.join(each, ".git")))}:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                [*command, "--directory"], cwd=folder, env=environment, capture_output=True, timeout=60
            )
            names = [os.fsdecode(name).rstrip("/") for name in done.stdout.split(b"\0") if name]
            ignored += [os.path.join(folder, name, "") for name in names] if "." not in names else []
    return tuple(ignored)
