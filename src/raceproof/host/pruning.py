"""Drops the relations that would cost a solver more than they tell it. That only leaves more open."""

from collections.abc import Collection

from raceproof.core.expression import Expression, Name, Number, Operation, walk
from raceproof.host.launches import names_in

MAX_NODES = 48


def is_unwieldy(relation: Expression, host_variables: Collection[str]) -> bool:
    """Long, or a wrap around what nothing bounds: a hash, say, or a product of sizes that were read from a file."""
    parts = list(walk(relation))
    wrapped = [
        part.operands[0]
        for part in parts
        if isinstance(part, Operation) and part.op in ("%", "+") and isinstance(last := part.operands[-1], Number)
        if last.value >= 1 << 32
    ]
    is_hard = any(
        not names_in(inner).isdisjoint(host_variables) or any(map(_is_product, walk(inner))) for inner in wrapped
    )
    return is_hard or len(parts) > MAX_NODES


def _is_product(part: Expression) -> bool:
    return isinstance(part, Operation) and part.op == "*" and not any(isinstance(x, Number) for x in part.operands)


def without_loose_bounds(relations: list[Expression], host_variables: Collection[str]) -> list[Expression]:
    """Drops `n <= i` if nothing bounds `i` from above, as after a loop over `i`."""
    loose = set(host_variables)
    for relation in relations:
        loose -= names_in(relation) - {_greater_side(relation)}
    return [relation for relation in relations if _greater_side(relation) not in loose]


def _greater_side(relation: Expression) -> str | None:
    if not isinstance(relation, Operation) or relation.op not in ("<", "<=", ">", ">="):
        return None
    side = relation.operands[relation.op[0] == "<"]
    return side.name if isinstance(side, Name) else None


def connected(relations: list[Expression], host_variables: Collection[str]) -> list[Expression]:
    """Those that bear on a size or an argument, directly or through host variables."""
    names = {relation: names_in(relation) for relation in relations}
    reached = {name for each in names.values() for name in each if name not in host_variables}
    while more := {name for each in names.values() if each & reached for name in each} - reached:
        reached |= more
    return [relation for relation, each in names.items() if each & reached or not each]
