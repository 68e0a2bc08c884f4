"""Evaluates a role's terms in its current rounds, and keeps the values that its loops carry.

    for (...) { wait(full[n % 4], n / 4 & 1);  ++n; }      // n runs on through the loops around this one

A carried value that keeps growing is forgotten but for its remainder: it becomes a multiple of its period by an unknown
of its own, plus that remainder. That describes more states than the value did, so it is sound.
"""

from functools import cache

from raceproof.core.errors import UndecidedError
from raceproof.smt.booleans import at_most, within
from raceproof.smt.rewriting import Substitution, replacing
from raceproof.smt.terms import Symbol, Term, constant, factors, in_order, monomials, subterms, variable
from raceproof.static.order.pipelines.actions import Action
from raceproof.static.order.pipelines.naming import Naming
from raceproof.static.order.pipelines.path import OpenValueError
from raceproof.static.order.pipelines.roles import Role
from raceproof.static.order.pipelines.script import Script, ScriptLoop
from raceproof.static.order.pipelines.state import Moment
from raceproof.static.order.pipelines.terms import period_in
from raceproof.static.protocol.events import BarrierStep

_LAP = "period"
_MAX_SMALL_STATE = 16
_MAX_PERIOD = 64


def lap_variable() -> Term:
    return variable(Symbol(_LAP, "auxiliary", 0, 1 << 64))


def _counts_rounds(term: Term) -> bool:
    if term.op != "wrap" or term.data[0].bits < 32 or not term.low <= term.args[0].low <= _MAX_PERIOD**2:
        return False
    # A nest of loops also counts the rounds of its outer loop times the length of its inner one.
    parts = dict(monomials(term.args[0]))
    counts = {factor for part in parts if any(map(_is_lap, factors(part))) for factor in factors(part)}
    return bool(counts) and all(scale <= _MAX_PERIOD and counts >= set(factors(part)) for part, scale in parts.items())


def _is_lap(term: Term) -> bool:
    return term.op == "variable" and term.symbol.name == _LAP


class ScriptEvaluator:
    def __init__(self, naming: Naming, script: Script) -> None:
        self.naming = naming
        self._bound = script.counters | naming.names
        self._state = script.state
        self._inputs: dict[Term, tuple[Term, ...]] = {}
        self._results: dict[tuple[Term | None, ...], Term] = {}
        self._token = variable(Symbol("token", "auxiliary", 1 << 8, 1 << 60, 2))  # all of a token but its phase
        self._laps: dict[tuple[Role, Term], Term] = {}
        self._terms: list[Term] = []
        self._state_period = cache(self._find_state_period)

    def learn(self, actions: list[Action]) -> None:
        self._terms += [term for action in actions for term in (action.guard, *action.operands)]

    def given(self, values: dict[Term, Term], term: Term) -> Term:
        if term not in self._inputs:
            self._inputs[term] = in_order(term.variables & self._bound)
        inputs = self._inputs[term]
        if not inputs:
            return term
        key = (term, *map(values.get, inputs))
        if key not in self._results:
            self._results[key] = self._unwrapped(Substitution(values)(term))
        return self._results[key]

    def _unwrapped(self, term: Term) -> Term:
        """A count of rounds that has 32 bits or more is taken not to wrap, as a loop's own counter is."""
        while wrapped := next(filter(_counts_rounds, subterms(term)), None):
            self.naming.protocol.assumptions.add("no loop round runs with a wrapped counter")
            term = replacing(term, {wrapped: wrapped.args[0]})
        return term

    def value(self, moment: Moment, role: Role, term: Term, action: Action) -> Term:
        result = self.given(moment.values[role], term)
        # A value of a loop that did not run may stand in the arm of a choice that is not taken.
        if not result.variables.isdisjoint(self._bound):
            result = moment.path.chosen(result)
        if not result.variables.isdisjoint(self._bound):
            raise UndecidedError("a value that another thread's loop computed", action.event.instruction.location)
        return result

    def holds(self, moment: Moment, role: Role, action: Action) -> bool:
        guard = self.value(moment, role, action.guard, action)
        if self._token in guard.variables:
            raise UndecidedError("a test of an mbarrier's token", action.event.instruction.location)
        return moment.path.holds(guard)

    def give_token(self, moment: Moment, role: Role, step: BarrierStep, parity: int) -> None:
        if (name := self.naming.tokens.get(step)) in self._state:
            moment.values[role] = {**moment.values[role], name: self._token + parity}

    def parity_of(self, token: Term) -> int:
        if (parity := token - self._token) not in (constant(0), constant(1)):
            raise OpenValueError
        return parity.low

    def go_round(self, moment: Moment, role: Role, action: Action) -> None:
        """Starts the first round or the next."""
        loop = action.line
        assert isinstance(loop, ScriptLoop)
        names, counter = [each[0] for each in loop.state], loop.event.counter
        given = [self.value(moment, role, term, action) for term in action.operands]
        state = [self._kept(moment, role, name, value) for name, value in zip(names, given, strict=True)]
        values = {name: value for name, value in moment.values[role].items() if name not in loop.inner_names}
        values.update(zip(names, state, strict=True))
        if not counter.is_constant:
            values[counter] = values[counter] + 1 if action.kind == "repeat" else constant(0)
        moment.values[role] = values
        for name, value in zip(names, state, strict=True):
            if (lap := self._laps.get((role, name))) in value.variables:
                moment.forget(lap)

    def leave(self, moment: Moment, role: Role, action: Action) -> None:
        """What a loop carried stays for the code after it, unless it did not run."""
        loop = action.line
        assert isinstance(loop, ScriptLoop)
        gone = (
            {loop.event.counter} if action.kind == "repeat" else {*loop.inner_names, *(each[0] for each in loop.state)}
        )
        moment.values[role] = {name: value for name, value in moment.values[role].items() if name not in gone}

    def _kept(self, moment: Moment, role: Role, name: Term, value: Term) -> Term:
        path, period = moment.path, self._state_period()
        value = path.chosen(value)
        if self._token in value.variables:
            return self._token + self.parity_of(value)
        floor = max(2 * period, _MAX_SMALL_STATE)
        if not value.is_constant and not path.holds(at_most(0, value)):
            raise OpenValueError
        if value.is_constant and value.low < floor:
            return value
        if path.holds(within(value, 0, floor - 1)):
            return constant(next(each for each in range(floor) if path.holds(at_most(value, each))))
        lap = self._laps.setdefault((role, name), lap_variable())
        return lap * period + floor + (path.remainder(value, period) - floor) % period

    def _find_state_period(self) -> int:
        return max((period_in(self._terms, name) for name in self._state), default=1)
