"""Closed forms for a loop that fetches its next item at the end of a round, and stops when there was none.

    for (tile = next(); tile >= 0; tile = next())      // next(): return n < total ? place(n++) : -1;

If one outcome of a test makes the next round leave the loop, then every round but the last two had the other outcome.
So the values of the round before follow the simpler recurrence without that test, and one true step from there gives
the values of any round that runs.
"""

from dataclasses import replace
from functools import partial

from raceproof.smt.arithmetic import wrap
from raceproof.smt.booleans import equal
from raceproof.smt.rewriting import Substitution, assuming
from raceproof.smt.terms import FALSE, TRUE, Term, monomials
from raceproof.static.protocol.inference.recurrences import Carried, solve
from raceproof.static.protocol.inference.words import Word, select, word


def solve_fetched_ahead(carried: list[Carried], continues: Term, trial_round: Term) -> None:
    """Gives forms to the values that have none, if the loop is of that kind."""
    lost = [each for each in carried if not each.exact]
    tests = (part.args[0] for each in lost for part, _ in monomials(each.following) if part.op == "choice")
    for test in dict.fromkeys(tests):
        for ending, other in ((TRUE, FALSE), (FALSE, TRUE)):
            last = {each.current: wrap(assuming(each.following, test, ending), each.width) for each in lost}
            if Substitution({old: new for old, new in last.items() if new.is_constant})(continues) is not FALSE:
                continue
            plain = [
                replace(each, following=assuming(each.following, test, other), form=None, exact=True)
                for each in carried
            ]
            solve(plain, trial_round)
            unknown = {each.current for each in plain if not each.exact}
            for each in lost:
                if each.following.variables.isdisjoint(unknown) and not each.following.has_applications:
                    each.form, each.exact, each.grows = partial(_one_step_on, each, plain, trial_round), True, False
            return


def _one_step_on(carried: Carried, plain: list[Carried], trial_round: Term, number: Term) -> Word:
    if number.high == 0:
        return carried.first
    sources = (each for each in plain if each.current in carried.following.variables)
    before = {each.current: each.at(number - 1).read(each.width).term for each in sources}
    following = Substitution({**before, trial_round: number - 1})(carried.following)
    return select(equal(number, 0), carried.first, word(following))
