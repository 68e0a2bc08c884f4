"""Places each PTX instruction at the source line that its `.loc` names, with the PTX line as the outermost frame."""

import os
import re
from functools import cache

from raceproof.core.observations import is_file
from raceproof.core.source import Frame, Location
from raceproof.frontend.ptx.body import BodyStatement, SourcePoint

# Headers of the toolkit, of its wheels and of the system. Code from these is placed at the user's call.
_LIBRARY = re.compile(r"(/cuda[-\d.]*/|/CUDA/v[\d.]+/|/nvidia/\w+/|/targets/[-\w]+/|^/usr/)(.*/)?include/")
_MAX_FRAMES = 50


class SourceMap:
    def __init__(self, path: str, files: dict[int, str]) -> None:
        self._path = path
        self._files = files
        self._file = cache(self._find_file)

    def location(self, statement: BodyStatement, function: str, callers: tuple[Frame, ...]) -> Location:
        points: list[SourcePoint] = []
        point = statement.source
        for _ in range(_MAX_FRAMES):
            if point:
                points += [point] * bool(self._file(point.file))
                point = point.inlined_at
        frames = [Frame(function, self._file(each.file), each.line, each.column) for each in points]
        frames += [Frame(function, self._path, statement.line), *callers]
        return Location(frames[0].file, frames[0].line, frames[0].column, tuple(frames[1:]))

    def _find_file(self, number: int) -> str:
        """Empty for a library's. PTX is often moved with its source, so the module's folder is tried too."""
        name = self._files.get(number, "")
        if not name or _LIBRARY.search(name):
            return ""
        folder = os.path.dirname(self._path)
        candidates = (os.path.join(folder, name), os.path.join(folder, os.path.basename(name)))
        return os.path.normpath(next(filter(is_file, candidates), name))
