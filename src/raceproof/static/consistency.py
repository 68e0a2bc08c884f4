"""Refuses assumptions that contradict each other, since from those every kernel would be proved."""

from raceproof.core.errors import InputError, UndecidedError
from raceproof.core.expression import show
from raceproof.smt.booleans import all_of
from raceproof.smt.rewriting import definitions
from raceproof.smt.solving.query import UNSAT, Answer
from raceproof.smt.terms import FALSE, Term
from raceproof.static.premises import assertions, broken_by_every_launch, defaults
from raceproof.static.questions import Questions


class ContradictionError(InputError):
    pass


def require_consistency(questions: Questions) -> None:
    protocol, assumptions = questions.protocol, questions.assumptions
    limits, kernel = all_of(*protocol.symbols.facts), protocol.symbols.kernel
    # Assertions may have narrowed the sizes until no block is small enough, or no grid holds whole clusters.
    are_met = limits is not FALSE and protocol.symbols.cluster_blocks == 1
    if are_met and questions.launch is limits and not assumptions.stated:
        return

    def decide(condition: Term) -> Answer:
        condition = all_of(condition, definitions(condition), assumptions.first_elements)
        return questions.solver.decide(all_of(condition, assumptions.about_elements(condition)))

    answer = decide(questions.launch)
    if answer is UNSAT:
        parties = [f"'{show(part)}'" for part in assumptions.stated]
        by_themselves = parties and decide(all_of(limits, assumptions.condition)) is UNSAT
        if (protocol.facts or not parties) and not by_themselves:
            parties.append(f"the assertions in {kernel.name}")
        raise ContradictionError(
            f"contradictory assumptions: no launch that is left open satisfies {' and '.join(parties)}"
        )
    if answer.model is None:
        raise UndecidedError("the solver could not tell whether the assumptions contradict each other", kernel.location)


def require_a_covered_launch(questions: Questions) -> None:
    """The last step of a proof: in some launch, all threads and rounds keep the assertions and the defaults."""
    stated = assertions(questions.protocol)
    if not (broken := broken_by_every_launch(questions, [*stated, *defaults(questions.protocol)])):
        return
    if (failed := broken_by_every_launch(questions, stated)) and failed.is_certain:
        raise ContradictionError(
            f"contradictory assumptions: in every launch that is left open, a thread fails the assertion at"
            f" {failed.event.instruction.location}"
        )
    launches = "is left open" if broken.is_certain else "was tried"
    raise UndecidedError(f"{broken.breach} in every launch that {launches}", broken.event.instruction.location)
