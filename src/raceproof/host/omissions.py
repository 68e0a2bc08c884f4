"""Records where a launch allows more than its site does, so that a finding can be held against the difference.

    if (n == 32 * k) k<<<(a * b + 63) / 64, 64>>>(n, (int)sqrtf(m));

The guard on `n` and the formula for the grid could be said, and are left out since they would slow most proofs. The
square root cannot be said at all.
"""

from collections.abc import Iterator
from dataclasses import replace

from raceproof.host import terms, walks
from raceproof.host.cases import LaunchCase
from raceproof.host.equations import OpenArgument, integer_subjects, relate_in_full
from raceproof.host.guards import has_unread_guard, is_tested_unread, lost_leaves
from raceproof.host.integers import bounds_in
from raceproof.host.terms import HostTerm
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.ir.pointsto import points_to
from raceproof.static.protocol.inference.relevance import relevance_of

MAX_TERMS = 600


def with_omissions(launch: Launch, case: LaunchCase, kernel: Kernel, dropped_relations: bool) -> Launch:
    arguments = integer_subjects(case, kernel)
    sizes = {name: size for name, size in zip(DIMENSION_NAMES, case.sizes, strict=True) if not size.is_constant}
    values = {each.name: each.term for each in arguments} | sizes
    launch = replace(launch, examples=tuple(_last_rounds(launch, arguments, case.facts)))
    computed_tests = [fact for fact in case.facts if _is_computed(fact)]
    unfollowed = [
        name for name, term in values.items() if _is_computed(term) or is_tested_unread([term], computed_tests)
    ]
    is_abridged = dropped_relations or has_unread_guard(values.values(), case.facts)
    if not unfollowed and not is_abridged:
        return launch
    arguments = [each for each in arguments if _steers(each, kernel)]
    wanted = {*sizes, *(each.name for each in arguments)}
    launch = replace(launch, unfollowed=tuple(name for name in unfollowed if name in wanted))
    leaves = {leaf for name in wanted for leaf in walks.leaves(values[name])}
    groups = (group for group in walks.independent(case.facts) if any(walks.leaves(fact) & leaves for fact in group))
    facts = [fact for group in groups for fact in group]
    if not is_abridged or len(walks.subterms([*map(values.__getitem__, wanted), *facts], walks.is_leaf)) > MAX_TERMS:
        return launch
    whole = relate_in_full(arguments, sizes, facts, kernel)
    return replace(
        launch, unabridged=(replace(whole, block=launch.block, grid=launch.grid, arguments=launch.arguments),)
    )


def _last_rounds(launch: Launch, arguments: list[OpenArgument], facts: list[HostTerm]) -> Iterator[Launch]:
    """`for (int i = n; i >= 0; i--)` does pass its 0, although no round of it can be followed."""
    for name, term, signed in arguments:
        if term.op == "symbol" and term.value.carried and not term.value.is_computed:
            low, _ = bounds_in(facts).get((term, signed), (-1, -1))
            is_end = low > 0 or (low == 0 and signed)
            yield from [Launch(launch.block, launch.grid, arguments={**launch.arguments, name: low})] * is_end


def _is_computed(term: HostTerm) -> bool:
    """Whether code in sight works a part of it out by steps that were not followed. Unseen code may give any value."""
    return any(
        leaf.value.is_computed or leaf.value.name.startswith("llvm.")
        if leaf.op == "symbol"
        else leaf.op == "of" and leaf.value.startswith(terms.FLOAT)
        for leaf in lost_leaves([term])
    )


def _steers(argument: OpenArgument, kernel: Kernel) -> bool:
    parameter = kernel.parameter(argument.name)
    return parameter is not None and parameter.register in relevance_of(kernel, points_to(kernel, ())).registers
