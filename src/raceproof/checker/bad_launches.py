"""Adds the launches that CUDA refuses to a kernel's verdict on memory."""

from dataclasses import replace
from typing import get_args

from raceproof.ir.launch import Launch
from raceproof.ir.refusals import Refusal
from raceproof.results import Access, Finding, MemoryResult, MemoryVerdict


def with_refusals(memory: MemoryResult, launch: Launch) -> MemoryResult:
    if not launch.refusals:
        return memory
    if launch.origin is None and any(_verdict(each) == "fault" for each in launch.refusals):
        memory = MemoryResult("fault")  # no launch starts the kernel, so what open sizes show is beside the point
    verdict = min([memory.verdict, *map(_verdict, launch.refusals)], key=get_args(MemoryVerdict).index)
    is_conditional = verdict == "conditional"
    shown = [each for each in launch.refusals if is_conditional or each.condition is None]
    conditions = (*memory.conditions, *(each.condition for each in shown if each.condition))
    # A finding that only shows why a condition is needed goes with its condition.
    kept = memory.findings if is_conditional or memory.verdict != "conditional" else ()
    findings = {finding.key: finding for each in reversed(shown) if (finding := _finding(each))}
    return replace(
        memory,
        verdict=verdict,
        conditions=tuple(dict.fromkeys(conditions)) if is_conditional else (),
        reason=memory.reason if verdict == memory.verdict else None,
        findings=(*reversed(findings.values()), *kept),
    )


def _verdict(refusal: Refusal) -> MemoryVerdict:
    return "conditional" if refusal.condition else "fault" if refusal.is_certain else "possible-fault"


def _finding(refusal: Refusal) -> Finding | None:
    if refusal.description is None:
        return None
    access = Access(refusal.location, "launch", (0, 0, 0), (0, 0, 0))
    doubt = ("the host code may guard against this with a value that was not followed",) * (not refusal.is_certain)
    explanations = (refusal.description, *doubt)
    return Finding("bad-launch", (access,), refusal.is_certain, values=refusal.values, explanations=explanations)
