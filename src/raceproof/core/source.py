"""Places in the user's source."""

from typing import NamedTuple


class Frame(NamedTuple):
    """A call on the way to an instruction: `function` makes it at `file:line`."""

    function: str
    file: str
    line: int
    column: int = 0


class Location(NamedTuple):
    """A position in the user's code. Code inside NVIDIA's headers is placed at the user's call."""

    file: str
    line: int
    column: int = 0
    stack: tuple[Frame, ...] = ()  # innermost first

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"
