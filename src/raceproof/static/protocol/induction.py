"""Checks a guessed closed form for something that an inner loop moves on to a goal that each outer round sets.

    for (k = 0; k < n; k++) for (; next < k + 4; next++) ...

Such a value forgets its past: it is where one jump from its first value to the last round's goal would take it.
"""

import time

from raceproof.smt.booleans import all_of, choose, differ, equal
from raceproof.smt.rewriting import at, rebuild
from raceproof.smt.solving.solver import Solver
from raceproof.smt.terms import Term, subterms

_MAX_SIZE = 3000
_SECONDS = 60  # the solver's step limit comes long before


def may_catch_up(step: Term) -> bool:
    return not step.has_applications and step.size < _MAX_SIZE and any(term.op == "max" for term in subterms(step))


def after_jump(first: Term, jump: Term, counter: Term) -> Term:
    """The guess for the counter's round. `jump` is where that round would end if it started from `first`."""
    done: dict[Term, Term] = {}
    for term in subterms(jump):
        # A goal that has wrapped is behind the value, so it moves it no further.
        args = [done[arg] for arg in term.args]
        is_goal = term.op == "wrap" and counter in term.variables
        done[term] = args[0] if is_goal else rebuild(term, args) if args else term
    return choose(equal(counter, 0), first, at(done[jump], counter, counter - 1))


def is_kept(guess: Term, following: Term, counter: Term, premise: Term) -> bool:
    """Whether a round in which the premise holds leads from the guess to the next round's."""
    with Solver(time.monotonic() + _SECONDS) as solver:
        return solver.refutes(all_of(premise, differ(at(guess, counter, counter + 1), following)))
