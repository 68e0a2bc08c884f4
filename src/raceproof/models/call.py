"""The tables in which models of functions are registered, and the `Call` that a model is given.

A model stands in for a call: it emits IR instructions through a builder, and returns the call's results.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from raceproof.ir.builder import Builder
from raceproof.ir.values import Type, Value


class NoModelError(Exception):
    """The call becomes `Unmodelled`, with this message as the reason."""


class Call(NamedTuple):
    """Structs and vectors are split into their scalars, both in `arguments` and in `results`."""

    builder: Builder
    name: str
    arguments: list[Value]
    results: list[Type]
    alignments: tuple[int, ...] = ()  # of the pointer arguments that have one, in order

    @property
    def result(self) -> Type:
        return self.results[0]

    def arbitrary(self, what: str) -> list[Value]:
        return [self.builder.arbitrary(what, kind, *self.arguments) for kind in self.results]


Model = Callable[..., Value | list[Value] | None]


class Models:
    """A table from patterns for names to models. A model takes the call, then the groups of its pattern."""

    def __init__(self) -> None:
        self._entries: list[tuple[str, str, Model]] = []

    def __call__(self, pattern: str) -> Callable[[Model], Model]:
        def register(model: Model) -> Model:
            # Only patterns whose plain start fits a name are ever compiled, which keeps start-up short.
            start = re.split(r"\w?[?*]|\\[a-z]|[^\w\\.]|(?<!\\)\.", pattern, maxsplit=1)[0].replace("\\", "")
            self._entries.append((start, pattern, model))
            return model

        return register

    def lower(self, call: Call) -> list[Value] | None:
        """The call's results, or None if no pattern matches the whole of its name."""
        for start, pattern, model in self._entries:
            if call.name.startswith(start) and (found := re.fullmatch(pattern, call.name)):
                returned = model(call, *found.groups())
                return [] if returned is None else returned if isinstance(returned, list) else [returned]
        return None


# Functions that have no body: LLVM's intrinsics, libdevice, and those that our headers declare.
external = Models()
# Functions in NVIDIA's and clang's headers whose body is not read, and those after whose body something is added.
replaced = Models()
extended = Models()
