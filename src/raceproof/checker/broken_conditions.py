"""A condition is no excuse for a launch in the source that breaks it.

    k<<<1, 64>>>(out, wide ? 12 : n);       // for a kernel that is race-free if n <= 8

Each such launch is checked by itself, and the verdict stays `conditional` only if all of them are proved.
"""

from dataclasses import replace
from itertools import combinations, islice

from raceproof.checker.outcomes import CONFIRMED, UNSETTLED, Outcome, Recheck, conditions_of, launch_solver
from raceproof.core.expression import ArrayFact, Expression, Number, chain, measured_array, variables_in
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.results import KernelResult
from raceproof.smt.solving.solver import Solver
from raceproof.static.conditions.examples import breaks, spelled_cases
from raceproof.static.conditions.ladders import binary, scaled
from raceproof.static.launch_space import LaunchSpace, assuming, at_one_of, has_value, values_of, with_all_relations
from raceproof.static.strided import NO_OVERLAP

_MAX_CHECKED_ALONE = 3  # the rest are checked together
_MAX_PAIRS = 64
_FAR_APART = 1024


def unless_broken(outcome: Outcome, kernel: Kernel, launch: Launch, recheck: Recheck[Outcome]) -> Outcome:
    if outcome.verdict != "conditional":
        return outcome
    for narrowed in _breaking_launches(conditions_of(outcome), kernel, launch):
        own = recheck(narrowed, "verdict")
        if own.verdict in CONFIRMED:
            return own
        if own.verdict in UNSETTLED and outcome.verdict == "conditional":
            outcome = own
        elif isinstance(own, KernelResult) and own.verdict == outcome.verdict == "conditional":
            outcome = replace(outcome, conditions=tuple(dict.fromkeys(outcome.conditions + own.conditions)))
    return outcome


def _breaking_launches(conditions: list[Expression], kernel: Kernel, launch: Launch) -> list[Launch]:
    examples = {_case_of(each): each for each in launch.examples if any(breaks(each, one) for one in conditions)}
    # What a condition says of a length, the memory check has compared with the host's allocations.
    stated = [each for each in conditions if not any(map(measured_array, variables_in(each)))]
    if not examples and not stated:
        return []
    whole = with_all_relations(launch)
    with launch_solver() as solver:
        space = LaunchSpace(kernel, whole, solver)
        cases = [*examples, *_breaking_cases(stated, whole, space, launch)]
        # An example may be another site's, which passes what this one does not.
        cases = [each for each in cases if not space.rules_out(each)]
        first_rounds = _breaking_first_rounds(stated, kernel, launch, solver)

    def narrowed(case: Expression) -> Launch:
        if each := examples.get(case):
            return replace(launch, block=each.block, grid=each.grid, arguments=each.arguments, examples=())
        return replace(assuming(whole, case), examples=())

    alone, rest = cases[:_MAX_CHECKED_ALONE], cases[_MAX_CHECKED_ALONE:]
    return [*first_rounds, *map(narrowed, [*alone, chain("||", rest)] if rest else alone)]


def _breaking_cases(
    conditions: list[Expression], whole: Launch, space: LaunchSpace, launch: Launch
) -> list[Expression]:
    facts = [each for each in conditions if isinstance(each, ArrayFact)]
    scalars = _scalars(conditions, space)
    zeroed = (each.array for each in facts if each.kind == "distinct" and _is_zeroed(each.array, launch))
    if array := next(zeroed, None):
        return [ArrayFact("range", array, (Number(0), Number(1)))]
    layouts = [each for each in facts if each.kind == NO_OVERLAP]
    if launch.unabridged and (
        (scalars and space.rules_out(*scalars)) or any(_is_tied(each, space) for each in layouts)
    ):
        return [Number(1)]
    strides = variables_in(*layouts)
    spelled = spelled_cases(whole) if scalars or strides else []
    # Only a check can tell whether a stride keeps the elements apart.
    broken = [each for each in spelled if variables_in(each) & strides or (scalars and space.rules_out(each, *scalars))]
    named = variables_in(*scalars)
    bearing = [each for each in spelled if variables_in(each) & named]
    pairs = (chain("&&", two) for two in combinations(bearing, 2) if variables_in(two[0]) != variables_in(two[1]))
    return broken or [each for each in islice(pairs, _MAX_PAIRS) if space.rules_out(each, *scalars)]


def _breaking_first_rounds(
    conditions: list[Expression], kernel: Kernel, launch: Launch, solver: Solver
) -> list[Launch]:
    if not launch.first_rounds or variables_in(*conditions).isdisjoint(launch.unfollowed):
        return []
    first = replace(at_one_of(launch.first_rounds, launch), examples=(), unfollowed=(), switches=())
    space = LaunchSpace(kernel, first, solver)
    return [first] if space.allows() and space.rules_out(*_scalars(conditions, space)) else []


def _scalars(conditions: list[Expression], space: LaunchSpace) -> list[Expression]:
    return [each for each in conditions if not isinstance(each, ArrayFact) and all(map(space.has, variables_in(each)))]


def _is_tied(layout: ArrayFact, space: LaunchSpace) -> bool:
    """Whether two of the strides are always of a like size, as `n` and `2 * n` are."""

    def is_far_below(small: Expression, large: Expression) -> Expression:
        return chain("&&", [binary(">=", small, 1), binary(">=", large, scaled(small, _FAR_APART))])

    pairs = combinations(layout.bounds, 2)
    return any(space.rules_out(chain("||", [is_far_below(*two), is_far_below(*two[::-1])])) for two in pairs)


def _is_zeroed(array: str, launch: Launch) -> bool:
    return array in launch.buffers and launch.buffers[array].contents == "zero"


def _case_of(example: Launch) -> Expression:
    return chain("&&", [Number(1), *(has_value(*each) for each in values_of(example).items())])
