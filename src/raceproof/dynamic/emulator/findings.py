"""Turns what a run found into the findings that reports render."""

from collections.abc import Mapping

from raceproof.dynamic.emulator.outcome import Conflict, Divergence, Side
from raceproof.ir.naming import element_name
from raceproof.results import Access, Finding, Witness


def to_finding(
    found: Conflict | Divergence, witness: Witness | None = None, values: Mapping[str, int | float] | None = None
) -> Finding:
    """It is confirmed and replayed unless it involves a probe. `values` defaults to the witness's arguments."""
    conflict = found if isinstance(found, Conflict) else None
    happened = not (conflict and conflict.probed)
    if values is None:
        values = witness.arguments if witness else {}
    first, second = _access(found.first), _access(found.second)
    return Finding(
        kind="race" if conflict else "divergence",
        accesses=(second, first) if first.mode == "read" else (first, second),
        confirmed=happened,
        replayed=happened,
        array=conflict.allocation.name if conflict else None,
        element=element_name(conflict.allocation, conflict.offset) if conflict else None,
        values=dict(values),
        witness=witness,
        explanations=(found.reason,) if isinstance(found, Divergence) else (),
    )


def _access(side: Side) -> Access:
    return Access(side.instruction.location, side.mode, side.thread, side.block, side.values)
