"""Finds a file's flags in `compile_commands.json`.

That file holds absolute paths, and is often written in a container, on another machine or on Windows. Its entries are
then matched to the files here by their trailing folders.
"""

import json
import os
import re
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from raceproof.core.errors import InputError
from raceproof.project.commands import CommandOrigin, translate
from raceproof.project.flags import Flags
from raceproof.project.tree import closest

NAME = "compile_commands.json"
MAX_BYTES = 512 << 20
MAX_SAMPLED = 100  # entries, to find where the project has moved

_ON_WINDOWS = re.compile(r"[A-Za-z]:[/\\]")


class _Command(NamedTuple):
    entry: dict[str, Any]
    origin: CommandOrigin


class Build:
    def __init__(self, place: str) -> None:
        """The place is the file, or the folder that has it."""
        self.path = os.path.join(place, NAME) if os.path.isdir(place) else place
        self._commands: dict[str, list[_Command]] = defaultdict(list)  # by the file's path where they were written
        for number, entry in enumerate(self._load(), 1):
            if not _is_entry(entry):
                raise InputError(f"{self.path}: entry {number} lacks a file, a directory, or a command or arguments")
            beside = CommandOrigin(os.path.dirname(self.path), bool(_ON_WINDOWS.match(entry["directory"])))
            origin = beside._replace(folder=beside.path_there(entry["directory"]))
            if _is_cuda(entry):
                self._commands[os.path.abspath(origin.path_there(entry["file"]))].append(_Command(entry, origin))
        self._moved: tuple[str, str] | None = None
        self._searched: set[str] = set()
        self._files = self._files_here()

    def _load(self) -> list[Any]:
        if not os.path.isfile(self.path):
            raise InputError(f"{self.path} does not exist; CMake writes it with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        try:
            if os.path.getsize(self.path) > MAX_BYTES:
                raise InputError(f"{self.path} is larger than the limit of {MAX_BYTES >> 20} MB")
            with open(self.path, encoding="utf-8-sig", errors="surrogateescape") as file:
                entries = json.load(file)
        except OSError as problem:
            raise InputError(f"cannot read {self.path}: {problem.strerror}") from problem
        except (ValueError, RecursionError) as problem:
            raise InputError(f"{self.path} is not valid JSON: {problem}") from problem
        if not isinstance(entries, list):
            raise InputError(f"{self.path} must hold a list of compile commands")
        return entries

    def _files_here(self) -> dict[str, str]:
        """From the real path of each listed file that exists, to the path under which it is listed."""
        here = {listed: CommandOrigin("", moved=self._moved).path(listed) for listed in self._commands}
        return {os.path.realpath(path): listed for listed, path in here.items() if os.path.exists(path)}

    def compiles(self, file: str) -> bool:
        return os.path.realpath(file) in self._files

    def relocate(self, file: str, root: Path) -> None:
        """If nothing that it lists is in the file's project, finds the folder above the file that it is for."""
        folder = os.path.dirname(os.path.realpath(file))
        if self._moved or folder in self._searched:
            return
        self._searched.add(folder)
        if any(path.startswith(os.path.join(os.path.realpath(root), "")) for path in self._files):
            return
        votes = Counter(
            (str(there), str(here))
            for listed in map(Path, islice(self._commands, MAX_SAMPLED))
            for there in listed.parents
            for here in Path(os.path.realpath(file)).parents
            if here != there and os.path.exists(here / listed.relative_to(there))
        )
        # The move that finds the most files, and of those the one that matches the most trailing folders.
        ranked = sorted(votes, key=lambda move: (-votes[move], move[0].count("/") if move[0] != "/" else 0))
        if ranked:
            self._moved = ranked[0]
            self._files = self._files_here()

    def flags(self, file: str) -> list[Flags]:
        """Each distinct way in which the file is compiled. One that is not listed takes its nearest neighbour's."""
        path = os.path.realpath(file)
        if path in self._files:
            return list(dict.fromkeys(map(self._translate, self._commands[self._files[path]])))
        if not self._files:
            return [Flags(notes=(f"no flags were taken from {self.path}, which lists no CUDA file that is here",))]
        neighbour = closest(self._files, path)[0]
        note = f"{self.path} does not list this file, so it has the flags of {os.path.relpath(neighbour)}"
        return [Flags(notes=(note,) * file.endswith(".cu")).over(self.flags(neighbour)[0])]

    def _translate(self, command: _Command) -> Flags:
        origin = command.origin._replace(moved=self._moved)
        arguments = command.entry.get("arguments") or origin.split(command.entry["command"], self.path)
        # A launcher such as ccache may come first.
        programs = (re.search(r"(nvcc|clang)[^/\\]*$", word) for word in arguments[:3] if not word.startswith("-"))
        is_clang = next((found[1] == "clang" for found in programs if found), False)
        return translate(arguments[1:], origin, "clang" if is_clang else "nvcc")


def _is_entry(entry: Any) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("arguments", []), list):
        return False
    texts = [entry.get("file"), entry.get("directory"), *(entry.get("arguments") or [entry.get("command")])]
    return all(isinstance(text, str) and "\0" not in text for text in texts)


def _is_cuda(entry: dict[str, Any]) -> bool:
    command = entry.get("command") or " ".join(entry.get("arguments", ()))
    return entry["file"].endswith(".cu") or any(mark in command for mark in ("-x cu", "-xcu", "-x=cu"))
