"""Cuts down the records of a launch, which many paths and callers make, to few that allow all that they do."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from raceproof.core.expression import Expression, Name, Number, variables_in
from raceproof.core.source import Location
from raceproof.project.python.device_code import fingerprint
from raceproof.project.python.execution import Turns
from raceproof.project.python.formulas import chain, negation, operation, substituted
from raceproof.project.python.knowledge import PathKnowledge
from raceproof.project.python.records import (
    ConstantArgument,
    LaunchRecord,
    ScalarArgument,
    TensorArgument,
    TupleArgument,
)


def _identity(record: LaunchRecord) -> Hashable:
    arguments = [(name, fingerprint(each)) for name, each in record.arguments.items()]
    return fingerprint(record.function), record.site, repr(arguments), repr(record.sizes), record.problem


def _is_reached(record: LaunchRecord) -> bool:
    """A walk sees only plain contradictions, so its path may be one that no run takes."""
    rest = variables_in(*record.path.facts) - record.knowledge.bounds.keys()
    return not rest or record.path.about(rest).allows()


def merged(records: list[LaunchRecord]) -> list[LaunchRecord]:
    """Paths that make one and the same launch become one record, which holds under the conditions of any."""
    groups: dict[Hashable, list[LaunchRecord]] = defaultdict(list)
    for record in records:
        # What only one outcome of a decided test allows must not be lent to the other.
        apart = (
            (record.knowledge.bounds, record.knowledge.facts) if any(turn.is_decided for turn in record.turns) else ()
        )
        groups[_identity(record), repr((apart, record.knowledge.powers)), bool(record.doubt)].append(record)
    found, paths = [], defaultdict[Location | None, set[Turns]](set)
    for record in records:
        paths[record.site].add(record.turns)
    for group in (each for each in groups.values() if any(map(_is_reached, each))):
        premises = tuple(dict.fromkeys(each for record in group for each in record.premises))
        knowledge, doubt = _either([each.knowledge for each in group]), _doubt(group, paths[group[0].site])
        joined = replace(group[0], knowledge=knowledge, premises=premises, doubt=doubt)
        found.append(replace(joined, path=PathKnowledge(), turns=frozenset()))
    return found


def _doubt(group: list[LaunchRecord], paths: set[Turns]) -> str | None:
    """The paths lead to its line. A launch is in doubt if only guesses keep each of its own from being another."""
    own, doubt = dict.fromkeys(each.turns for each in group if not each.doubt), group[0].doubt
    if own and (needed := [turn for turn in frozenset.intersection(*own) if turn.is_decided]):
        return f"it rests on a test at {min(needed).place} that only running it would tell"
    for path in own:
        opposite = {turn._replace(outcome=not turn.outcome) for turn in path} - path
        partings = (opposite & other for other in paths if other not in own)
        guessed = [min(each) for each in partings if each and all(turn.is_guess for turn in each)]
        if not guessed:
            return None
        doubt = f"it rests on a test at {min(guessed).place} that only running it would tell"
    return doubt


def _either(paths: list[PathKnowledge]) -> PathKnowledge:
    names = dict.fromkeys(name for path in paths for name in path.bounds)
    ends = {name: [end for path in paths for end in path.bounds.get(name, ())] for name in names}
    bounds = {name: (min(each), max(each)) for name, each in ends.items()}
    cases: list[set[Expression]] = []
    for path in paths:
        case = set(path.facts)
        for name, (low, high) in path.bounds.items():
            case |= {operation(">=", Name(name), Number(low))} if low > bounds[name][0] else set()
            case |= {operation("<", Name(name), Number(high + 1))} if high < bounds[name][1] else set()
        cases.append(case)
    for case in cases:  # (a and b) or (a and not b) is a
        halves = [case - {fact} for fact in case if case - {fact} | {negation(fact)} in cases]
        cases += [half for half in halves if half not in cases]
    cases = [case for n, case in enumerate(cases) if case not in cases[:n] and not any(other < case for other in cases)]
    common = set.intersection(*cases)
    rest = chain("||", (chain("&&", sorted(case - common, key=repr)) for case in cases))
    joined = replace(
        paths[0], bounds=bounds, facts=[], guessed={k: v for each in paths for k, v in each.guessed.items()}
    )
    for fact in (*sorted(common, key=repr), rest):
        joined.add(fact)
    return joined


def without_covered(records: list[LaunchRecord]) -> list[LaunchRecord]:
    """A test's `add(x, y)` with 1,000 elements adds nothing to a benchmark's with any number."""
    kept: dict[Hashable, list[LaunchRecord]] = defaultdict(list)
    for record in sorted(merged(records), key=lambda each: -len(variables_in(*each.expressions()))):
        alike = kept[_outline(record)]
        if not any(_covers(each, record) for each in alike):
            alike[:] = [*(each for each in alike if not _covers(record, each)), record]
    return [record for alike in kept.values() for record in alike]


def _outline(record: LaunchRecord) -> Hashable:
    """All but its integers, the values of its floats, and the names and places of its storages."""
    storages: dict[str, int] = {}
    parts: list[Hashable] = []
    for each in record.arguments.values():
        match each:
            case TensorArgument():
                number = storages.setdefault(each.storage, len(storages))
                contents = each.contents if "int" in each.dtype or each.contents == "unwritten" else None
                parts.append((each.dtype, number, each.is_length_exact, contents, each.layout, len(each.shape)))
            case ScalarArgument():
                parts.append((each.dtype, each.value if each.steers and not isinstance(each.value, tuple) else None))
            case ConstantArgument() | TupleArgument():
                parts.append(repr(list(map(fingerprint, each[0]))))
    return fingerprint(record.function), tuple(record.arguments), tuple(parts), tuple(record.sizes)


def _is_sure(record: LaunchRecord) -> bool:
    return not record.doubt and record.knowledge.guessed.keys().isdisjoint(record.knowledge.bounds)


def _covers(wide: LaunchRecord, narrow: LaunchRecord) -> bool:
    """Whether, for all values of the narrow one's variables, some of the wide one's give the same launch."""
    pairs = list(zip(wide.expressions(), narrow.expressions(), strict=False))
    if len(wide.expressions()) != len(narrow.expressions()) or _is_sure(narrow) > _is_sure(wide):
        return False
    values = {name: Number(low) for name, (low, high) in wide.knowledge.bounds.items() if low == high}
    chosen: dict[str, Expression] = {**{own.name: other for own, other in pairs if isinstance(own, Name)}, **values}
    same = wide.knowledge.bounds.keys() & narrow.knowledge.bounds.keys()
    chosen = {**{name: Name(name) for name in same}, **chosen}
    if not wide.knowledge.bounds.keys() <= chosen.keys():
        return False
    needed = [operation("==", substituted(own, chosen), other) for own, other in pairs]
    needed += [substituted(fact, chosen) for fact in wide.knowledge.spelled_out()]
    for name, (low, high) in wide.knowledge.bounds.items():
        needed += [operation(">=", chosen[name], Number(low)), operation("<=", chosen[name], Number(high))]
    return not narrow.knowledge.allows(negation(chain("&&", needed)))
