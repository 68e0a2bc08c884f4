"""A launch as Python code writes it, before it is laid against the parameters of a compiled kernel."""

from collections.abc import Mapping
from typing import NamedTuple

from raceproof.core.expression import Expression
from raceproof.core.source import Location


class PythonArray(NamedTuple):
    owner: str  # equal owners mean one allocation
    offset: int | None = 0  # in bytes; None if unknown
    shape: tuple[Expression, ...] | None = None
    item_size: int | None = None
    size: Expression | None = None  # of the whole allocation, in bytes
    line: int = 0  # of the allocation


class PythonLaunch(NamedTuple):
    kernel: str  # a pattern
    place: Location | None = None  # None: it stands for launches that were not read
    sizes: tuple[Expression | None, ...] = ()  # as in DIMENSION_NAMES
    shared: Expression | None = None
    arguments: tuple[tuple[Expression, PythonArray], ...] = ()  # each read both as an integer and as an array
    may_raise_shared: bool = False  # the file sets some kernel's limit on dynamic shared memory
    may_share: frozenset[tuple[int, int]] = frozenset()  # the positions of arguments that may be one array
    limited: frozenset[str] = frozenset()  # the unknowns that the program limits in a way that was not read
    unknowns: Mapping[str, tuple[int, int]] = {}
