"""How far an atomic, a fence or a barrier reaches."""

from enum import IntEnum
from typing import Literal, NamedTuple


class Scope(IntEnum):
    """A set of threads around one thread. Each holds those before it, so scopes are compared with `<` and `>`."""

    THREAD = 0
    WARP = 1
    BLOCK = 2
    CLUSTER = 3
    GRID = 4  # CUDA's "device": no other launch is taken to run
    SYSTEM = 5

    def __str__(self) -> str:
        return self.name.lower()


Order = Literal["relaxed", "acquire", "release", "acq_rel"]


class Atomicity(NamedTuple):
    scope: Scope
    order: Order

    @property
    def acquires(self) -> bool:
        return self.order in ("acquire", "acq_rel")

    @property
    def releases(self) -> bool:
        return self.order in ("release", "acq_rel")
