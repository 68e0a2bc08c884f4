"""Closed forms for the values that a loop carries, each as a function of the round.

    for (i = t, d = 1; i < n; i += 64, d *= 2) swap(in, out);

In round `k`, `i` is `t + 64 * k`, `d` is `2**k`, and `in` depends on `k % 2`. Each form is recognised from how one
round changes the value, or is guessed and checked by induction. A value with no form becomes an unknown function.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from functools import partial

from raceproof.ir.instructions import PhaseBarrier
from raceproof.ir.values import Register
from raceproof.smt.arithmetic import Width, floor_divide, modulo, quotient, shift_factor, unwrapped, wrap
from raceproof.smt.booleans import equal, minimum, negate
from raceproof.smt.rewriting import Substitution, assuming
from raceproof.smt.terms import (
    FALSE,
    TRUE,
    ZERO,
    Symbol,
    Term,
    apply,
    constant,
    in_order,
    monomials,
    subterms,
    variable,
)
from raceproof.static.protocol.inference import trips
from raceproof.static.protocol.inference.words import Word, select, word
from raceproof.static.protocol.symbols import Domain

_MAX_PERIOD = 8
_MAX_SHIFT = 8
_MAX_GROUP = 4
_MAX_GUESSED_SIZE = 300

Form = Callable[[Term], Word]


@dataclass(eq=False)
class Carried:
    register: Register
    name: str
    width: Width
    first: Word
    current: Term  # a variable that stands for its value in a trial round
    never_wraps: bool  # its step is signed arithmetic, or it is a pointer
    following: Term = ZERO  # its value in the next round
    form: Form | None = None
    grows: bool = False  # its form may leave the type's range
    exact: bool = True
    is_state: bool = False  # it has no closed form, and `order.pipelines` follows it round by round

    def at(self, round_number: Term) -> Word:
        assert self.form
        return self.form(round_number)


def solve(carried: list[Carried], trial_round: Term) -> None:
    """Gives every value a form. `trial_round` is the counter that `following` may mention."""
    for each in carried:
        # Signed steps promise nothing about a value that passes through a wrap on its way round.
        wraps = (term for term in subterms(each.following) if term.op == "wrap" and each.current in term.variables)
        each.never_wraps &= each.register.type.kind == "pointer" or not any(wraps)
    everything = {each.current: each for each in carried}
    unsolved = dict(everything)
    solved: dict[Term, Carried] = {}

    def in_closed_form(term: Term, round_number: Term) -> Term:
        forms = {
            old: solved[old].at(round_number).read(solved[old].width).term
            for old in in_order(term.variables & solved.keys())
        }
        return Substitution({**forms, trial_round: round_number})(term)

    progress = True
    while progress:
        progress = False
        for each in list(unsolved.values()):
            each.form = (
                _affine(each, {*unsolved, *solved, trial_round})
                or _geometric(each)
                or _delayed(each, unsolved, in_closed_form)
                or _periodic(each, everything, trial_round)
                or _inductive(each, everything, trial_round)
            )
            if each.form:
                solved[each.current] = unsolved.pop(each.current)
                progress = True
    for each in _frozen(list(unsolved.values()), {*solved, trial_round}):
        del unsolved[each.current]
    for each in unsolved.values():
        each.exact = False
        each.form = _approximated(each, everything, trial_round)


def keep_as_state(
    carried: list[Carried], wanted: Container[object], ranges: Mapping[object, Domain], trial_round: Term
) -> None:
    """Gives each wanted value that has no closed form, and those that it depends on, one function for all rounds."""
    everything = {each.current: each for each in carried}

    def is_lost(each: Carried) -> bool:
        # The token of the round before is named by a function that only the trial round knows.
        return not each.exact or any(map(_is_token, subterms(each.following)))

    chosen = (each for each in carried if each.register in wanted and is_lost(each))
    for each in dict.fromkeys(source for start in chosen for source in _with_sources(start, everything)):
        if is_lost(each) and each.register.type.kind == "int":
            bounds = ranges.get(each.register, each.width)
            symbol = Symbol(each.name, "opaque", bounds.low, max(bounds.high, bounds.low + 1), subject=each.register)
            each.form = partial(_applied, symbol, _inputs(each, everything, trial_round))
            each.exact, each.is_state, each.grows = False, True, False


def _is_token(term: Term) -> bool:
    return term.op == "apply" and isinstance(term.symbol.subject, PhaseBarrier)


def _applied(symbol: Symbol, arguments: tuple[Term, ...], round_number: Term) -> Word:
    return word(apply(symbol, [*arguments, round_number]))


def _step(carried: Carried) -> Term:
    step = carried.following - carried.current
    return step if carried.never_wraps else unwrapped(carried.following, carried.width.bits) - carried.current


def _affine(carried: Carried, changing: set[Term]) -> Form | None:
    step = _step(carried)
    if not step.variables.isdisjoint(changing):
        return None
    if not carried.never_wraps and (step.is_constant or (carried.width.signed and _is_scalar(step))):
        step = wrap(step, Width(carried.width.bits, True))
    carried.grows = step is not constant(0)
    return lambda round_number: word(carried.first.term + step * round_number)


def _is_scalar(step: Term) -> bool:
    """Whether it is made of arguments alone, which unlike sizes may be meant as negative."""
    return all(part.op == "variable" and part.symbol.role == "argument" for part, _ in monomials(step))


def _geometric(carried: Carried) -> Form | None:
    first, current, following = carried.first, carried.current, carried.following
    unsigned = Width(carried.width.bits, False)
    for shift in range(1, _MAX_SHIFT + 1):

        def scale(round_number: Term, shift: int = shift) -> Term:
            return shift_factor(round_number * shift, unsigned.bits)

        if unwrapped(following, unsigned.bits) is current * (1 << shift):
            carried.grows = True
            return lambda round_number: word(first.term * scale(round_number))
        for width in (unsigned, Width(unsigned.bits, True)):
            start = first.read(width, of_index=False).term
            for divide in (floor_divide, quotient):
                if following is divide(wrap(current, width), constant(1 << shift)):
                    return lambda round_number: word(divide(start, scale(round_number)))
    return None


def _delayed(
    carried: Carried, unsolved: dict[Term, Carried], in_closed_form: Callable[[Term, Term], Term]
) -> Form | None:
    """A value that is computed afresh in each round, from others that have forms."""
    if not carried.following.variables.isdisjoint(unsolved):
        return None

    def form(round_number: Term) -> Word:
        if round_number.high == 0:
            return carried.first
        return select(equal(round_number, 0), carried.first, word(in_closed_form(carried.following, round_number - 1)))

    return form


def _with_sources(carried: Carried, everything: dict[Term, Carried]) -> list[Carried]:
    """The value first, and all that its changes depend on."""
    group = [carried]
    for member in group:
        sources = map(everything.__getitem__, in_order(member.following.variables & everything.keys()))
        group += [source for source in sources if source not in group]
    return group


def _periodic(carried: Carried, everything: dict[Term, Carried], trial_round: Term) -> Form | None:
    """Swapped buffers, toggles and rings: values that return to where they began."""
    group = _with_sources(carried, everything)
    if any(trial_round in member.following.variables for member in group):
        return None
    states = [tuple(member.first.term for member in group)]
    for _ in range(_MAX_PERIOD):
        advance = Substitution({member.current: value for member, value in zip(group, states[-1], strict=True)})
        state = tuple(wrap(advance(member.following), member.width, True) for member in group)
        if state == states[0]:
            return lambda round_number: _cycle([word(each[0]) for each in states], round_number)
        if any(value.depth > states[0][0].depth + 4 for value in state):
            return None
        states.append(state)
    return None


def _cycle(values: list[Word], round_number: Term) -> Word:
    position = modulo(round_number, len(values))
    result = values[-1]
    for index in reversed(range(len(values) - 1)):
        result = select(equal(position, index), values[index], result)
    return result


def _guess(group: list[Carried], followings: list[Term]) -> list[Term] | None:
    """The steps of values that grow evenly together, guessed from the first round and checked by induction."""
    widths, firsts = [each.width for each in group], [each.first.term for each in group]

    def advanced(state: list[Term]) -> list[Term]:
        now = Substitution({each.current: wrap(value, each.width) for each, value in zip(group, state, strict=True)})
        return [unwrapped(now(following), width.bits) for following, width in zip(followings, widths, strict=True)]

    steps = [following - first for following, first in zip(advanced(firsts), firsts, strict=True)]
    if not all(step.is_constant for step in steps):
        return None
    number = variable(Symbol("round", "counter", 0, trips.ENDLESS))
    state = [first + step * number for first, step in zip(firsts, steps, strict=True)]
    errors = (following - value - step for following, value, step in zip(advanced(state), state, steps, strict=True))
    return (
        steps
        if all(modulo(error, 1 << width.bits) is ZERO for error, width in zip(errors, widths, strict=True))
        else None
    )


def _inductive(carried: Carried, everything: dict[Term, Carried], trial_round: Term) -> Form | None:
    """A queue's head and tail, say: they test each other, maybe under one condition that the loop does not change."""
    group = _with_sources(carried, everything)
    followings, changing = [each.following for each in group], {trial_round, *everything}
    if len(group) > _MAX_GROUP or any(
        each.size > _MAX_GUESSED_SIZE or trial_round in each.variables for each in followings
    ):
        return None
    fixed = next(
        (term for term in subterms(*followings) if term.op in ("<=0", "==0") and term.variables.isdisjoint(changing)),
        TRUE,
    )
    arms = [
        _guess(group, [assuming(each, fixed, truth) if fixed is not TRUE else each for each in followings])
        for truth in (TRUE, FALSE)
    ]
    if arms[0] is None or arms[1] is None:
        return None
    if_true, if_false, first = arms[0][0], arms[1][0], carried.first.term
    return lambda number: select(fixed, word(first + if_true * number), word(first + if_false * number))


def _frozen(unsolved: list[Carried], changing: set[Term]) -> list[Carried]:
    """Values that step together while a test on them holds. Once it fails they stand still, so it fails for good."""
    tests = (part.args[0] for each in unsolved for part, _ in monomials(each.following) if part.op == "choice")
    test = next((test for test in tests if test.op == "<=0" and test.variables.isdisjoint(changing)), None)
    if test is None:
        return []
    moving = changing | {each.current for each in unsolved}
    for condition in (test, negate(test)):
        stepping: dict[Carried, Form] = {}
        for each in unsolved:
            trial = replace(each, following=assuming(each.following, condition, TRUE))
            if assuming(each.following, condition, FALSE) is each.current and (
                form := _affine(trial, moving) or _geometric(trial)
            ):
                stepping[each] = form
        if stepping and test.variables & moving <= {each.current for each in stepping}:
            step = variable(Symbol("step", "counter", 0, trips.ENDLESS))
            holds = Substitution({each.current: form(step).read(each.width).term for each, form in stepping.items()})(
                condition
            )
            last = trips.first_failure(holds, step)
            if last is None:
                return []
            for each, form in stepping.items():
                each.form = partial(_until, form, last)
            return list(stepping)
    return []


def _until(form: Form, last: Term, round_number: Term) -> Word:
    return form(minimum(round_number, last))


def _inputs(carried: Carried, everything: dict[Term, Carried], trial_round: Term) -> tuple[Term, ...]:
    sources = _with_sources(carried, everything)
    inputs = frozenset[Term]().union(*(source.first.term.variables | source.following.variables for source in sources))
    return in_order(inputs - {trial_round, *everything})


def _approximated(carried: Carried, everything: dict[Term, Carried], trial_round: Term) -> Form:
    """An unknown function of all that the value depends on, so that it is uniform if those are."""
    arguments = _inputs(carried, everything, trial_round)
    step, first, width = _step(carried), carried.first, carried.width
    if carried.never_wraps and carried.current not in _bare(step) and (step.low >= 0 or step.high <= 0):
        low, high = (0, width.high - width.low) if step.low >= 0 else (width.low - width.high, 0)
        drift = Symbol(carried.name, "opaque", low, high, step.stride or 1)
        return lambda round_number: select(
            equal(round_number, 0),
            first,
            word(first.term + apply(drift, [*arguments, round_number]), width.low, width.high),
        )
    following = wrap(carried.following, width)
    later = Symbol(carried.name, "opaque", following.low, following.high, following.stride or 1)
    return lambda round_number: select(equal(round_number, 0), first, word(apply(later, [*arguments, round_number])))


def _bare(term: Term) -> tuple[Term, ...]:
    return term.args if term.op == "sum" else (term,)
