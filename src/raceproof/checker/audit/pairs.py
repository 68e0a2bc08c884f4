"""Holds what the static engine says of two accesses against pairs of accesses in a run.

Their bytes need not overlap, so a kernel without a race tests the ordering rules and the facts as well as one with.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, zip_longest
from random import Random

from raceproof.checker.audit.claims import ClaimTester, MismatchError
from raceproof.checker.audit.threads import PredictedAccess, ThreadAudit
from raceproof.checker.audit.valuation import RunValuation
from raceproof.ir.scopes import Scope
from raceproof.smt.booleans import all_of
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, apply
from raceproof.static.analysis import Prover
from raceproof.static.order.rule import AccessPair
from raceproof.static.pairs import Pair
from raceproof.static.protocol.events import MemoryAccess

_MAX_PAIRS = 1500  # of each kind, in one run
_MAX_FORMULAS = 150
_MAX_COSTLY_FORMULAS = 25


class PairAudit:
    def __init__(self, prover: Prover) -> None:
        self._prover = prover
        self._symbols = prover.protocol.symbols
        self._pairs: dict[Scope, Pair] = {pair.scope: pair for pair in prover.races.pairs}
        self._most_formulas = _MAX_FORMULAS if prover.order.is_complete else _MAX_COSTLY_FORMULAS
        self._formulas: dict[AccessPair, tuple[Term, Term]] = {}

    def run(self, threads: ThreadAudit, tester: ClaimTester, random: Random) -> None:
        """Raises MismatchError."""
        for is_unordered, sampled in ((True, _unordered(threads)), (False, _any_pairs(threads, random))):
            for accesses, first, second in islice(self._in_turn(sampled, random), _MAX_PAIRS):
                twins = {self._symbols.twin(term): value for term, value in second.variables.items() if _is_own(term)}
                valuation = RunValuation({**first.variables, **twins}, threads.table)
                unordered, facts = self._formulas[accesses]
                if not tester.can_hold("a fact", facts, valuation):
                    raise _mismatch("a fact that the proof may use is false for", first, second)
                if is_unordered and not tester.can_hold("an ordering", all_of(unordered, facts), valuation):
                    raise _mismatch("the proof takes these to be ordered, and in a run nothing orders", first, second)

    def _in_turn(
        self, sampled: Iterator[tuple[PredictedAccess, PredictedAccess]], random: Random
    ) -> Iterator[tuple[AccessPair, PredictedAccess, PredictedAccess]]:
        """Those that the proof is about, one for each pair of events before a second for any, first rounds first."""
        groups: dict[AccessPair, list[tuple[AccessPair, PredictedAccess, PredictedAccess]]] = defaultdict(list)
        for two in sampled:
            first, second = sorted(two, key=lambda each: each.access.position)
            pair = self._pairs.get(_relation(first, second))
            both_atomic = first.access.atomicity and second.access.atomicity  # facts about their results
            if pair and (both_atomic or self._prover.races.may_clash(pair, first.access, second.access)):
                accesses = AccessPair(pair, first.access, second.access)
                groups[accesses].append((accesses, first, second))
        chosen = random.sample(list(groups), min(len(groups), self._most_formulas))
        for accesses in chosen:
            self._formulas[accesses] = self._formulas.get(accesses) or self._claims(accesses)
            rest = groups[accesses][2:]
            groups[accesses][2:] = random.sample(rest, len(rest))
        return (each for turn in zip_longest(*map(groups.__getitem__, chosen)) for each in turn if each)

    def _claims(self, accesses: AccessPair) -> tuple[Term, Term]:
        """The condition for being unordered, and all facts that a query about the two accesses would hold."""
        (pair, one, other, _), order = accesses, self._prover.order
        apart = order.phases.are_apart(pair, one, other)
        cheap = FALSE if apart else order.unordered_by_cheap_rules(accesses)
        costly = FALSE if cheap is FALSE else order.unordered_by_costly_rules(accesses._replace(premise=cheap))
        if not self._prover.races.may_clash(pair, one, other):
            cheap = costly = TRUE  # the proof does not ask what orders them
        parts = [accesses.reached, cheap, costly, pair.first(one.offset), pair.second(other.offset)]
        parts += [side(each.loaded) for side, each in ((pair.first, one), (pair.second, other)) if each.loaded]
        # Joined by "and" the parts could cancel, so a dummy function holds them.
        facts = self._prover.questions.facts_about(apply(Symbol("query", "auxiliary", 0, 1), parts))
        return all_of(cheap, costly), facts


def _is_own(term: Term) -> bool:
    return term.symbol.role in ("thread", "block", "counter")


def _relation(one: PredictedAccess, other: PredictedAccess) -> Scope:
    if one.traced.block != other.traced.block:
        return Scope.GRID
    return Scope.THREAD if one.traced.named_by == other.traced.named_by else Scope.BLOCK


def _unordered(threads: ThreadAudit) -> Iterator[tuple[PredictedAccess, PredictedAccess]]:
    for late in filter(None, threads.executions):
        for early in filter(None, map(threads.executions.__getitem__, late.traced.unordered)):
            # Which lane moves which bytes of a tile is no matter of order, and a copy does not race with itself.
            is_one_copy = early.access.instruction is late.access.instruction and early.variables == late.variables
            if not (early.access.tile and late.access.tile) and not is_one_copy:
                yield early, late


def _any_pairs(threads: ThreadAudit, random: Random) -> Iterator[tuple[PredictedAccess, PredictedAccess]]:
    by_event: dict[MemoryAccess, list[PredictedAccess]] = defaultdict(list)
    for execution in filter(None, threads.executions):
        by_event[execution.access].append(execution)
    written = [executions for access, executions in by_event.items() if access.writes]
    for executions in by_event.values():
        for others in random.sample(written, min(len(written), 8)):
            yield executions[0], others[-1]
            yield executions[-1], others[0]
            yield from ((random.choice(executions), random.choice(others)) for _ in range(12))


def _mismatch(what: str, first: PredictedAccess, second: PredictedAccess) -> MismatchError:
    one, other = (f"thread {each.traced.thread} of block {each.traced.block}" for each in (first, second))
    return MismatchError(
        f"{what} {one} here and {other} at {second.access.instruction.location}", first.access.instruction.location
    )
