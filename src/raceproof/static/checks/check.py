"""What a check is: a list of every way in which one kind of fault could happen. All refuted is a proof."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from raceproof.core.errors import UndecidedError
from raceproof.smt.solving.solver import Effort
from raceproof.static.questions import Decision, Questions
from raceproof.static.violations import Violation


class Check(ABC):
    # Whether its formulas mean something only if the checks before it pass.
    presumes_earlier_checks = False

    def __init__(self, questions: Questions) -> None:
        self.questions = questions

    @abstractmethod
    def violations(self) -> Iterator[Violation | UndecidedError]:
        """All that could be a fault, and a reason for each part of the kernel that cannot be put as a violation."""

    def decide(self, violation: Violation, effort: Effort) -> Decision:
        return self.questions.decide(violation, effort)

    @abstractmethod
    def undecided(self, violation: Violation) -> str:
        """Completes "the solver could not decide whether ..."."""
