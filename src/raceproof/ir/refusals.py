"""A launch in the source that CUDA refuses, or may refuse, because it passes a limit."""

from collections.abc import Mapping
from typing import NamedTuple

from raceproof.core.source import Location


class Refusal(NamedTuple):
    location: Location
    description: str | None  # of a launch that is refused; None if it is only not known that there is none
    condition: str | None = None  # under which it is accepted; None if it never is
    values: Mapping[str, int] = {}  # the arguments of the launch that is described
    is_certain: bool = True  # or else the host code may guard against it, in a way that was not followed
