"""Confirms a finding only for sizes and arguments that the host code can pass.

    k<<<z / 64 + 1, 64>>>(out, (int)(z / 64));       // the relation between the two is too costly for most proofs
    k<<<1, 64>>>(out, 1 << (32 - __builtin_clz(n))); // this is a power of two, but the reader did not follow that

A launch allows more than its site does, which is sound for a proof. So a witness is compared with the relations that
were left out, and if it breaks them the kernel is checked again with all of them. A value that was not followed has no
relations to compare: the finding then has to show for a value that the source is seen to pass. If hardly any is seen,
and the value is no switch, it is enough that none of a few unlike values gives a proof.
"""

from collections.abc import Collection, Iterable, Iterator

from raceproof.checker.outcomes import (
    CONFIRMED,
    UNSETTLED,
    Outcome,
    Recheck,
    as_guess,
    conditions_of,
    launch_solver,
)
from raceproof.core.expression import Expression, Name, Number, Operation, chain, variables_in
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import DIMENSION_NAMES, Launch
from raceproof.results import Finding
from raceproof.static.conditions.examples import spelled_cases
from raceproof.static.launch_space import (
    LaunchSpace,
    assuming,
    at_one_of,
    has_value,
    integers,
    values_of,
    with_all_relations,
)

_BREAKS_A_RELATION = "the host code relates the sizes and arguments in a way that this launch may not meet"
_ARGUMENTS = (4, 33, 1024)
_SIZES = {"blockDim.x": (32, 64, 256)}
_OTHER_SIZES = (2, 4, 8)
_MAX_EXAMPLES = 64


def unless_impossible(outcome: Outcome, kernel: Kernel, launch: Launch, recheck: Recheck[Outcome]) -> Outcome:
    if launch.unabridged and _is_doubtful(outcome, kernel, whole := with_all_relations(launch)):
        outcome, launch = _rechecked(outcome, kernel, whole, recheck), whole
    findings = _witnessed(outcome)
    switches: list[str] = _switches(findings, launch)
    fixed = values_of(launch)
    names = [name for name in dict.fromkeys((*launch.unfollowed, *switches)) if name not in fixed]
    if names and outcome.verdict == "conditional":
        named = variables_in(*conditions_of(outcome))
        names = [name for name in names if name in named]
    if not names or not findings or _has_an_example(findings, launch, names):
        return outcome
    guess = as_guess(outcome, f"it depends on which values the host code gives {', '.join(names)}")
    if outcome.verdict == "conditional":
        return guess
    if not switches and len(launch.examples) <= 1:
        samples = (recheck(_granting(wishes, kernel, launch), "proof") for wishes in _samples(names))
        if all(each.verdict in CONFIRMED + UNSETTLED for each in samples):
            return outcome
    seen = (recheck(each, "findings") for each in _seen_launches(launch, names))
    return next((each for each in seen if each.verdict in CONFIRMED), guess)


def _switches(findings: list[Finding], launch: Launch) -> list[str]:
    """The arguments that turn these findings on and off, if each of them has one."""
    places = ([access.location for access in each.accesses] for each in findings)
    deciding = [[each.argument for each in launch.switches if each.decides(own)] for own in places]
    return [name for own in deciding for name in own] if all(deciding) else []


def _witnessed(outcome: Outcome) -> list[Finding]:
    return [each for each in outcome.findings if each.confirmed and each.witness]


def _values(finding: Finding) -> dict[str, int]:
    assert finding.witness
    return integers((*finding.witness.block, *finding.witness.grid), finding.witness.arguments.items())


def _is_doubtful(outcome: Outcome, kernel: Kernel, whole: Launch) -> bool:
    """Whether a witness may break the relations. Under conditions, only the values that they name count."""
    if not (findings := _witnessed(outcome)):
        return False
    named = variables_in(*conditions_of(outcome)) if outcome.verdict == "conditional" else None
    claims = [
        [has_value(name, value) for name, value in _values(each).items() if named is None or name in named]
        for each in findings
    ]
    with launch_solver() as solver:
        space = LaunchSpace(kernel, whole, solver)
        return not all(space.allows(*each) for each in claims if each)


def _rechecked(outcome: Outcome, kernel: Kernel, whole: Launch, recheck: Recheck[Outcome]) -> Outcome:
    """Those relations are hard for the solver, so a launch near the witness's, with few values open, goes first."""
    if outcome.verdict == "conditional":
        return as_guess(outcome, _BREAKS_A_RELATION)  # a second proof would cost more than this finding is worth
    wishes = [[has_value(*each)] for each in _values(_witnessed(outcome)[0]).items()]
    near = recheck(_granting(wishes, kernel, whole), "findings")
    if near.verdict in CONFIRMED:
        return near
    general = recheck(whole, "verdict")
    return as_guess(outcome, _BREAKS_A_RELATION) if general.verdict == "unknown" else general


def _granting(wishes: Iterable[list[Expression]], kernel: Kernel, launch: Launch) -> Launch:
    """Of each list of wishes, the first that the launch still allows."""
    granted: list[Expression] = []
    with launch_solver() as solver:
        space = LaunchSpace(kernel, launch, solver)
        for options in wishes:
            granted += next(([each] for each in options if space.allows(*granted, each)), [])
    return assuming(launch, *granted)


def _has_an_example(findings: list[Finding], launch: Launch, names: Collection[str]) -> bool:
    """Whether the source is seen to pass the values that one of the witnesses has for these names."""
    spelled, examples = spelled_cases(launch), list(map(values_of, launch.examples))
    for witnessed in map(_values, findings):
        values = {name: witnessed.get(name) for name in names}
        if any(values.items() <= each.items() for each in examples) or all(
            value is not None and has_value(name, value) in spelled for name, value in values.items()
        ):
            return True
    return False


def _seen_launches(launch: Launch, names: list[str]) -> Iterator[Launch]:
    """Narrower ones, in which these values are the source's own."""
    if launch.first_rounds:
        yield at_one_of(launch.first_rounds, launch)
    if examples := [values for values in map(values_of, launch.examples) if values.keys() >= set(names)]:
        cases = (chain("&&", (has_value(name, each[name]) for name in names)) for each in examples[:_MAX_EXAMPLES])
        yield assuming(launch, chain("||", dict.fromkeys(cases)))


def _samples(names: list[str]) -> Iterator[list[list[Expression]]]:
    """Each name is to have a value, or else to lie above or below it."""
    values = (_SIZES.get(name, _OTHER_SIZES) if name in DIMENSION_NAMES else _ARGUMENTS for name in names)
    for sample in zip(*values, strict=True):
        yield [
            [Operation(op, (Name(name), Number(value))) for op in ("==", ">=", "<=")]
            for name, value in zip(names, sample, strict=True)
        ]
