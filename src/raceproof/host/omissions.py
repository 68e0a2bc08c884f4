"""Records where a launch allows more than its site does, so that a finding can be held against the difference.

    if (n == 32 * k) k<<<(a * b + 63) / 64, 64>>>(n, (int)sqrtf(m));

The guard on `n` and the formula for the grid could be said, and are left out since they would slow most proofs. The
square root cannot be said at all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from raceproof.host import build, terms, walks
from raceproof.host.cases import LaunchCase
from raceproof.host.equations import integer_subjects, relate_in_full
from raceproof.host.guards import has_unread_guard, is_tested_unread, lost_leaves
from raceproof.host.launches import fixed_values, with_values
from raceproof.host.terms import HostTerm
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.pointsto import points_to
from raceproof.static.protocol.inference.relevance import relevance_of

MAX_TERMS = 600
_HALVING = (("sdiv", 2), ("udiv", 2), ("ashr", 1), ("lshr", 1))


def with_omissions(launch: Launch, case: LaunchCase, kernel: Kernel, dropped_relations: bool) -> Launch:
    values = _open_values(case, kernel)
    computed_tests = [fact for fact in case.facts if _is_computed(fact)]
    unfollowed = [
        name for name, term in values.items() if _is_computed(term) or is_tested_unread([term], computed_tests)
    ]
    unfollowed = [name for name in unfollowed if _steers(name, kernel)]
    is_abridged = dropped_relations or has_unread_guard(values.values(), case.facts)
    first = _in_first_rounds(case, [values[name] for name in unfollowed])
    return replace(
        launch,
        unfollowed=tuple(unfollowed),
        unabridged=_in_full(launch, case, case, kernel) if is_abridged else (),
        first_rounds=_in_full(launch, case, first, kernel) if first else (),
        examples=tuple(_last_rounds(launch, case, kernel)),
    )


def _open_values(case: LaunchCase, kernel: Kernel) -> dict[str, HostTerm]:
    sizes = {name: size for name, size in zip(DIMENSION_NAMES, case.sizes, strict=True) if not size.is_constant}
    return {each.name: each.term for each in integer_subjects(case, kernel)} | sizes


def _in_full(launch: Launch, whole: LaunchCase, part: LaunchCase, kernel: Kernel) -> tuple[Launch, ...]:
    """All relations of a part of the case, unless they are too many. Only arguments that steer the kernel count."""
    named = dict(zip((each.name for each in kernel.parameters), part.arguments, strict=True))
    subjects = (each for each in integer_subjects(whole, kernel) if _steers(each.name, kernel))
    arguments = [each._replace(term=named[each.name]) for each in subjects]
    sizes = {name: size for name, size in zip(DIMENSION_NAMES, part.sizes, strict=True) if launch.size(name) is None}
    values = [*(each.term for each in arguments), *sizes.values()]
    leaves = {leaf for each in values for leaf in walks.leaves(each)}
    groups = (group for group in walks.independent(part.facts) if any(walks.leaves(fact) & leaves for fact in group))
    facts = [fact for group in groups for fact in group]
    if len(walks.subterms([*values, *facts], walks.is_leaf)) > MAX_TERMS:
        return ()
    related = relate_in_full(arguments, sizes, facts, kernel)
    return (replace(related, block=launch.block, grid=launch.grid, arguments=launch.arguments),)


def _counters(roots: Iterable[HostTerm]) -> list[HostTerm]:
    symbols = (each for each in walks.subterms(roots, walks.is_leaf) if each.op == "symbol")
    return [each for each in symbols if each.value.start and not each.origins and not each.is_pointer]


def _in_first_rounds(case: LaunchCase, unfollowed: list[HostTerm]) -> LaunchCase | None:
    """With each loop's numbers as they are on entry, if that leaves nothing of these values unfollowed."""
    if not _counters(unfollowed):
        return None
    while counters := _counters([*case.sizes, *case.arguments, *case.facts]):
        starts = {each: each.value.start for each in counters}
        case, unfollowed = case.where(starts), [walks.substitute(each, starts) for each in unfollowed]
    is_tested = is_tested_unread(unfollowed, list(filter(_is_computed, case.facts)))
    return None if is_tested or any(map(_is_computed, unfollowed)) or terms.FALSE in case.facts else case


def _last_rounds(launch: Launch, case: LaunchCase, kernel: Kernel) -> Iterator[Launch]:
    """`for (int i = n; i >= 0; i--)` does pass its 0, although no round of it can be followed."""
    values = _open_values(case, kernel)
    for counter in _counters(values.values()):
        for last in _last_values(counter, case.facts):
            there = {counter: terms.constant(counter.bits, last)}
            known = {name: walks.substitute(term, there) for name, term in values.items()}
            numbers = {name: each.signed for name, each in known.items() if each.is_constant}
            is_usual = all(number >= (name in DIMENSION_NAMES) for name, number in numbers.items())
            if numbers and is_usual and all(walks.substitute(fact, there) is not terms.FALSE for fact in case.facts):
                yield with_values(Launch(), fixed_values(launch) | numbers)
                break


def _last_values(counter: HostTerm, facts: list[HostTerm]) -> list[int]:
    """The first of these that the facts allow is the counter's last."""
    if counter.value.step in _HALVING:
        return [1]
    if counter.value.step not in (("add", 1), ("add", -1)):
        return []
    step = counter.value.step[1]
    tests = (fact for fact in facts if fact.op in build.COMPARISONS and fact.op != "eq" and counter in fact.args)
    ends = (side for test in tests for side in (test.args if test.op == "ne" else [test.args[step > 0]]))
    return next(([each.signed, each.signed - step] for each in ends if each.is_constant), [])


def _is_computed(term: HostTerm) -> bool:
    """Whether code in sight works a part of it out by steps that were not followed. Unseen code may give any value."""
    return any(
        leaf.value.is_computed if leaf.op == "symbol" else leaf.op == "of" and leaf.value.startswith(terms.FLOAT)
        for leaf in lost_leaves([term])
    )


def _steers(name: str, kernel: Kernel) -> bool:
    """A size always does."""
    parameter = kernel.parameter(name)
    return parameter is None or parameter.register in relevance_of(kernel, points_to(kernel, ())).registers
