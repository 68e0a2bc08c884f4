"""Rewords the findings in a Triton or Numba kernel, which the engines give in CUDA's terms, and adds advice."""

import re
from dataclasses import replace

from raceproof.results import Finding, KernelResult, Language

_NUMBA_NAMES = {
    "__syncthreads": "cuda.syncthreads()",
    "__syncwarp": "cuda.syncwarp()",
    "use cuda::atomic_ref's load, or start": "start",
}
_PLACE = re.compile(r"^thread (?:\d+|\(.*?\))(?: of block (\d+|\(.*?\)))?")


def in_language(result: KernelResult, language: Language) -> KernelResult:
    if language == "CUDA":
        return result

    def reworded(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        explain = _for_triton if language == "Triton" else _for_numba
        return tuple(replace(each, explanations=explain(each), language=language) for each in findings)

    memory = result.memory and replace(result.memory, findings=reworded(result.memory.findings))
    return replace(result, findings=reworded(result.findings), memory=memory)


def _for_numba(finding: Finding) -> tuple[str, ...]:
    pattern = re.compile("|".join(map(re.escape, _NUMBA_NAMES)))
    return tuple(pattern.sub(lambda found: _NUMBA_NAMES[found[0]], each) for each in finding.explanations)


def _for_triton(finding: Finding) -> tuple[str, ...]:
    if finding.kind == "race":
        is_asynchronous = len({(each.block, each.thread) for each in finding.accesses}) == 1
        return finding.explanations if is_asynchronous else (_race_advice(finding),)
    said = tuple(_PLACE.sub(lambda found: f"program {found[1] or 0}", each) for each in finding.explanations)
    return said + ("no mask keeps this element of the tile inside the tensor",) * (finding.kind == "out-of-bounds")


def _race_advice(finding: Finding) -> str:
    first, second = finding.accesses
    modes = {first.mode, second.mode}
    if modes == {"atomic"}:
        return 'atomics are safe against each other only on the same bytes, and between programs only with scope="gpu"'
    if "atomic" in modes:
        return (
            "an atomic is safe only against other atomics: use tl.atomic_xchg to store, and tl.atomic_add(p, 0) to load"
        )
    if first.block != second.block:
        return (
            "programs run in any order, and tl.debug_barrier() orders only the threads of one: mask each to its own"
            " elements, use an atomic such as tl.atomic_add, or use two launches"
        )
    if first.location == second.location:
        return "two elements of one tile have the same address: mask one out, or use an atomic such as tl.atomic_add"
    return "different threads of the program hold this element in the two tiles: put tl.debug_barrier() between them"
