"""Names the arguments of a call that is known only by its text."""

from typing import NamedTuple


class ArgumentPair(NamedTuple):
    """Two positions whose pointers may share a buffer. They are equal for one argument that holds both pointers."""

    out_of: int  # arguments in the call; the positions say nothing of a function with another number of parameters
    first: int
    second: int


ANY_ARGUMENTS = ArgumentPair(-1, 0, 0)
