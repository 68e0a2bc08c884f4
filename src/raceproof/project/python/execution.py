"""One walk through a wrapper. Where it branches on something open, a script says which way to go.

Nothing is ever undone: to take another path, `exploration` starts a new walk with another script.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raceproof.core.expression import Expression, Name, variables_in
from raceproof.core.source import Location
from raceproof.project.python.files import PACKAGES
from raceproof.project.python.formulas import Interval, negation, value_at
from raceproof.project.python.knowledge import PathKnowledge

MAX_STEPS = 60_000
_USUAL_SIZE = 32
ANY_FUNCTION = "*"  # that the file treats as a value
DECIDED = "*"  # among the sources of a guess: known code computed it from constants, so it has just one value


# These pass the handlers that turn a model's failure into an open value, so they are no `Exception`s.
class Raised(BaseException):
    """The wrapper raises an exception here."""

    def __init__(self, kind: str = "") -> None:
        self.kind = kind  # the name of its class, if that is known


class Impossible(BaseException):
    """The conditions of this path contradict each other."""


class TooLong(BaseException):
    pass


class Relearn(BaseException):
    """An input turns out to be other than it was taken for, so the walk starts again."""

    def __init__(self, name: str, guess: "InputGuess") -> None:
        self.name, self.guess = name, guess


class InputGuess(NamedTuple):
    """That an input is a tensor, of how many dimensions, and whether the wrapper says so."""

    rank: int = 1
    is_stated: bool = False


class PathSplit(NamedTuple):
    place: Location
    outcome: bool
    is_default: bool  # it picks a default, so the other way is taken only if this one raises
    is_guess: bool = False  # the program decides it by a step that was not read
    is_decided: bool = False  # and always in the same way


Turns = frozenset[PathSplit]


class MatchedSizes(NamedTuple):
    """The variables in the shapes of two tensors, which an operation may refuse if the shapes `differ`."""

    one: set[str]
    other: set[str]
    differ: Expression
    place: Location


@dataclass
class Walk:
    place: Location  # of the node that is being evaluated
    capability: int
    default_dtype: str
    script: tuple[bool, ...] = ()
    guesses: Mapping[str, InputGuess] = field(default_factory=dict)
    target: Location | None = None  # a launch to reach, even against conditions that are false here
    forks: list[PathSplit] = field(default_factory=list)
    other_guesses: list[tuple[str, InputGuess]] = field(default_factory=list)  # worth a walk of their own
    knowledge: PathKnowledge = field(default_factory=PathKnowledge)
    premises: dict[str, None] = field(default_factory=dict)
    records: list[Any] = field(default_factory=list)
    storages: list[Any] = field(default_factory=list)
    unfollowed: set[str] = field(default_factory=set)  # names of functions that may be called where the walk cannot see
    maybe_called: set[str] = field(default_factory=set)  # names of those that an unknown callee may stand for
    given_overlaps: set[str] = field(default_factory=set)  # those that may then be given one tensor twice
    escaped: dict[Any, frozenset[Any]] = field(default_factory=dict)  # unknown code has each function, and these places
    escape_times: list[Any] = field(default_factory=list)  # a snapshot of each moment at which those may have run
    kept: dict[int, Any] = field(default_factory=dict)  # objects that unknown code was given
    sources: dict[str, frozenset[str]] = field(
        default_factory=dict
    )  # for a guessed variable, those that it follows from
    matched: list[MatchedSizes] = field(default_factory=list)
    spoiled: dict[int, tuple[Any, Any]] = field(default_factory=dict)  # lists and dictionaries, with their stand-ins
    held: dict[Any, frozenset[Any]] = field(default_factory=dict)  # for a place, those of what was put there
    optional_imports: list[int] = field(default_factory=list)  # of packages that may be absent, each with `setups`
    addresses: dict[str, frozenset[Any]] = field(default_factory=dict)  # variables from `data_ptr()`, and their places
    lasting: dict[int, Any] = field(default_factory=dict)  # a snapshot of each global and instance, when first seen
    demands: list[set[str]] | None = None  # in a loop of open length, the variables of each test that must pass
    setups: int = 0  # the top-level statements and constructors that are running
    problem: str | None = None  # since this step, the walk may differ from the program
    doubt: str | None = None  # since this step, no run may take the path
    handlers: int = 0  # the `try` statements that are running
    memo: dict[Any, Any] = field(default_factory=dict)
    steps: int = 0
    is_called_unseen: bool = False  # the running function is, at a moment that is not known
    is_decorating: bool = False
    is_asserting: bool = False  # the test that is being evaluated raises if it fails
    _names: set[str] = field(default_factory=set)

    def unique(self, wanted: str) -> str:
        name = base = re.sub(r"\W+", "_", wanted).strip("_")[:40] or "value"
        number = 1
        while name in self._names:
            number += 1
            name = f"{base}_{number}"
        self._names.add(name)
        return name

    def uncertain_steps(self) -> int:
        """Grows with each launch and each open value."""
        return len(self.records) + len(self._names)

    def variable(self, name: str, bounds: Interval) -> Name:
        name = self.unique(name) if name in self.knowledge.bounds else name
        self.knowledge.bounds[name] = bounds
        return Name(name)

    def choose(self, first: bool = True, is_default: bool = False) -> bool:
        outcome = self.script[len(self.forks)] if len(self.forks) < len(self.script) else first
        self.forks.append(PathSplit(self.place, outcome, is_default))
        return outcome

    def guess(self, first: bool = True, is_guess: bool = True, about: Iterable[str] = ()) -> bool:
        """A choice that the program makes by a step that was not read. A launch that needs it confirms nothing."""
        outcome, is_decided = self.choose(first), is_guess and DECIDED in self.limit(about)
        self.forks[-1] = self.forks[-1]._replace(is_guess=is_guess, is_decided=is_decided)
        return outcome

    def limit(self, names: Iterable[str]) -> list[str]:
        """The program rules out some values of these variables in a way that is not kept, and so of their sources."""
        found = sorted(names)
        for name in found:
            found += sorted(self.sources.get(name, frozenset()).difference(found))
            self.knowledge.guessed.setdefault(name, str(self.place))
        return found

    def doubt_from_here(self, what: str) -> None:
        self.doubt = (
            self.doubt or f"it rests on {what} at {self.place._replace(column=0)}, which only running it would tell"
        )

    def decide(self, condition: Expression) -> bool:
        if (known := self.knowledge.truth(condition)) is not None:
            return known
        # Ordinary sizes come first, in case not all paths can be taken.
        usual = {name: min(max(_USUAL_SIZE, low), high) for name, (low, high) in self.knowledge.bounds.items()}
        guessed = variables_in(condition) & self.knowledge.guessed.keys()
        outcome = self.guess(bool(value_at(condition, usual)), bool(guessed), guessed)
        self.assume(condition if outcome else negation(condition))
        return outcome

    def assume(self, condition: Expression) -> None:
        if not self.knowledge.add(condition):
            raise Impossible

    def require(self, condition: Expression, error: str = "") -> None:
        """Python or torch raises unless it holds. That path matters only if a handler awaits it."""
        if self.handlers and not self.decide(condition):
            raise Raised(error)
        self.demand(condition)

    def demand(self, condition: Expression) -> None:
        """The call ends unless it holds."""
        if (
            self.demands is not None
            and self.knowledge.truth(condition) is None
            and self.knowledge.allows(negation(condition))
        ):
            self.demands.append(variables_in(condition))
        self.assume(condition)

    def assume_not_empty(self, condition: Expression) -> None:
        if self.knowledge.truth(condition) is None:
            self.premises["no size that the wrapper allocates or rounds is 0"] = None
        self.require(condition) if self.handlers else self.assume(condition)

    def note_import(self, name: str, is_in_project: bool = False) -> None:
        """For one whose failure a handler may await."""
        if not is_in_project and name.partition(".")[0] not in (*PACKAGES, *sys.stdlib_module_names):
            self.optional_imports.append(self.setups)
        elif self.handlers:
            self.premises[f"the import from {name} succeeds"] = None

    def give_up(self, what: str) -> None:
        """For code that no open value stands for. Every kernel that this walk's start launches is then `unknown`."""
        self.problem = self.problem or f"raceproof does not follow {what} ({self.place._replace(column=0)})"

    def count_step(self) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise TooLong


RUNNING: ContextVar[Walk] = ContextVar("execution")
now = RUNNING.get
