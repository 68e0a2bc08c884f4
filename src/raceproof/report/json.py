"""Renders a report as JSON, for scripts. Its keys are a promise to them: add new ones, and change none."""

import json
import math
from collections.abc import Mapping
from typing import Any

from raceproof.core.notebook import split_cell_file
from raceproof.core.source import Frame, Location
from raceproof.report.sources import Sources
from raceproof.results import Acceptance, Access, Circumstances, Finding, KernelResult, MemoryResult, Report

SCHEMA = 1


def render(report: Report, sources: Sources) -> str:
    return dumps(report, [kernel_object(kernel) for kernel in report.kernels])


def dumps(report: Report, kernels: list[dict[str, Any]], **more: object) -> str:
    """The envelope that every command's JSON shares."""
    whole = {
        "schema": SCHEMA,
        "errors": [error._asdict() for error in report.errors],
        "notes": [note._asdict() for note in report.notes],
        "not_checked": [each._asdict() for each in report.not_checked],
        "kernels": kernels,
        **more,
    }
    return json.dumps(whole, indent=2, allow_nan=False) + "\n"


def kernel_object(kernel: KernelResult) -> dict[str, Any]:
    return {
        "name": kernel.name,
        **_place(kernel.location),
        "verdict": kernel.verdict,
        "method": kernel.method,
        "seconds": round(kernel.seconds, 3),
        "launch": kernel.launch,
        "assumptions": kernel.assumptions,
        "conditions": kernel.conditions,
        "reason": kernel.reason,
        "notes": kernel.notes,
        "accepted": _acceptance(kernel.accepted),
        "findings": [_finding(finding) for finding in kernel.findings],
        "memory": _memory(kernel.memory) if kernel.memory else None,
    }


def _memory(memory: MemoryResult) -> dict[str, Any]:
    return {
        "verdict": memory.verdict,
        "assumptions": memory.assumptions,
        "conditions": memory.conditions,
        "reason": memory.reason,
        "accepted": _acceptance(memory.accepted),
        "findings": [_finding(finding) for finding in memory.findings],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    witness, needs = finding.witness, finding.circumstances or Circumstances()
    return {
        "kind": finding.kind,
        "confirmed": finding.confirmed,
        "replayed": finding.replayed,
        "class": finding.approximation_class,
        "approximated": finding.approximated,
        "array": finding.array,
        "element": finding.element,
        "values": _values(finding.values),
        "launch": {"block": witness.block, "grid": witness.grid} if witness else None,
        "invented": {"sizes": needs.invented_sizes, "contents": needs.invented_contents},
        "explanations": finding.explanations,
        "accepted": _acceptance(finding.accepted),
        "accesses": [_access(access) for access in finding.accesses],
        "labels": [{**_place(at), "text": text} for at, text in finding.labels],
    }


def _access(access: Access) -> dict[str, Any]:
    return {
        **_place(access.location),
        "column": access.location.column,
        "mode": access.mode,
        "thread": access.thread,
        "block": access.block,
        "values": _values(access.values),
        "approximated": sorted(access.approximated),
        "stack": [{"function": call.function, **_place(call)} for call in access.location.stack],
        "in_library": _in_library(access.in_library) if access.in_library else None,
    }


def _in_library(where: Location) -> dict[str, Any]:
    return {**_place(where), "stack": [{"function": call.function, **_place(call)} for call in where.stack]}


def _place(where: Location | Frame) -> dict[str, str | int]:
    file, cell = split_cell_file(where.file)
    return {"file": file, **({"cell": cell} if cell else {}), "line": where.line}


def _acceptance(acceptance: Acceptance | None) -> dict[str, str] | None:
    return acceptance._asdict() if acceptance else None


def _values(values: Mapping[str, int | float]) -> dict[str, int | float | str]:
    """JSON has no infinity and no NaN."""
    return {name: value if math.isfinite(value) else str(value) for name, value in values.items()}
