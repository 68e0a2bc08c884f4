"""Finds the sources under the given paths."""

from collections.abc import Sequence
from pathlib import Path

from raceproof.frontend import Source
from raceproof.project.request import Request, Unit


def discover(paths: Sequence[str | Path], request: Request) -> list[Unit]:
    """A bad path gives a unit whose `problem` says why. Bad settings or a bad build folder raise InputError."""
    units = []
    for path in map(Path, paths):
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.suffix in (".cu", ".cuh"))
            units += [Unit(Source(file), request.options, path, named=False) for file in files]
        else:
            units.append(Unit(Source(path), request.options, problem=None if path.exists() else "no such file"))
    return units
