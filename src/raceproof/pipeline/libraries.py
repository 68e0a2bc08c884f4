"""Moves a finding that lies in a library, such as the project's copy of CUTLASS, to the user's line that leads there.

That is the line that the user can change. The access keeps its place in the library too.
"""

import os
import re
from dataclasses import replace
from functools import cache

from raceproof.core.source import Location
from raceproof.frontend.cuda.nvcc_view import is_in_nvidia_library
from raceproof.results import Access, Finding, FindingKey, KernelResult

_VENDORED = {"third_party", "third-party", "thirdparty", "3rdparty", "external", "vendor", "_deps", "site-packages"}


class Relocation:
    def __init__(self) -> None:
        self._is_nvidia = cache(is_in_nvidia_library)

    def of(self, kernel: KernelResult) -> KernelResult:
        memory = kernel.memory and replace(kernel.memory, findings=self._findings(kernel.memory.findings, kernel))
        return replace(kernel, findings=self._findings(kernel.findings, kernel), memory=memory)

    def _findings(self, findings: tuple[Finding, ...], kernel: KernelResult) -> tuple[Finding, ...]:
        """Several lines of a library may become one of the user's. The best evidence comes first, and stays."""
        moved = tuple(replace(f, accesses=tuple(self._access(each, kernel) for each in f.accesses)) for f in findings)
        if not any(access.in_library for finding in moved for access in finding.accesses):
            return findings
        kept: dict[FindingKey, Finding] = {}
        for finding in moved:
            kept.setdefault(finding.key, finding)
        return tuple(kept.values())

    def _access(self, access: Access, kernel: KernelResult) -> Access:
        where = access.location
        calls = [Location(*call[1:], where.stack[depth:]) for depth, call in enumerate(where.stack, 1)]
        # If the kernel is the library's too, only its launch is the user's.
        launches = re.findall(r"(?:^|called from )(.+?):(\d+)", kernel.launch or "")
        places = [where, *calls, *(Location(file, int(line)) for file, line in launches)]
        own = next((place for place in places if not self._is_library(place.file, kernel.location.file)), where)
        return access if own is where else replace(access, location=own, in_library=where)

    def _is_library(self, file: str, kernel_file: str) -> bool:
        folders, own = (set(os.path.abspath(each).split("/")) for each in (file, kernel_file))
        return bool((folders - own) & _VENDORED) or self._is_nvidia(file)
