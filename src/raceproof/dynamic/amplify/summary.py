"""Prints the result of `raceproof amplify`, as text and as JSON."""

from collections.abc import Callable
from typing import Any

from raceproof.core.source import Location
from raceproof.dynamic.amplify.result import Amplification


def describe(amplification: Amplification, source_line: Callable[[Location], str] = lambda place: "") -> str:
    """`source_line` gives the text to show beside each step of a chain."""
    lines = [
        f"access invariant: {'yes' if amplification.invariant else 'no'}",
        f"must stay fixed: {', '.join(['the block and grid sizes', *amplification.configuration])}",
    ]
    if amplification.both_sides:
        lines.append(f"both sides counted: {', '.join(map(str, amplification.both_sides))}")
    if amplification.proved:
        free = ", ".join(amplification.free)
        lines.append(f"race-free for every value of: {free}" if free else "race-free, and it has no other input")
        doubts = ", ".join(amplification.nondeterminism)
        lines.append(f"deterministic: {'yes' if amplification.deterministic else f'not shown, because of {doubts}'}")
    for chain in amplification.chains:
        lines.append(f"{chain.input} reaches {'an address' if chain.reaches == 'address' else 'a branch'}:")
        lines += [f"  {step}  {source_line(step).strip()}".rstrip() for step in chain.steps]
    return "\n".join(lines) + "\n"


def as_json(amplification: Amplification) -> dict[str, Any]:
    def place(location: Location) -> dict[str, Any]:
        return {"file": location.file, "line": location.line}

    return {
        "invariant": amplification.invariant,
        "configuration": list(amplification.configuration),
        "free": list(amplification.free),
        "both_sides": [place(each) for each in amplification.both_sides],
        "chains": [
            {"input": chain.input, "reaches": chain.reaches, "steps": [place(step) for step in chain.steps]}
            for chain in amplification.chains
        ],
        "ran": amplification.ran,
        "proved": amplification.proved,
        "deterministic": amplification.deterministic,
        "nondeterminism": list(amplification.nondeterminism),
    }
