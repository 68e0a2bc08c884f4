"""Gives each issue an identity that survives edits elsewhere in its file, for baselines and SARIF.

It is a digest of the file, the kernel and the text of the finding's lines, without comments and spaces. Line numbers
are left out. Saved baselines hold these digests, so the way that a version is made must not change.

Version 1 also covers the conditions, and takes a finding's lines inside a library. Version 2 leaves the conditions out,
since a later release may word them differently, and takes the user's lines.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from raceproof.core.notebook import split_cell_file
from raceproof.report.issues import Issue
from raceproof.report.sources import Sources
from raceproof.results import KernelResult

_NOT_CODE = re.compile(r"//.*|/\*.*?\*/|\s+")
_NOT_PYTHON_CODE = re.compile(r"#.*|\s+")  # in which `//` divides


def fingerprints(issues: Sequence[Issue], sources: Sources, version: Literal[1, 2], root: str = os.curdir) -> list[str]:
    """One for each issue. Paths count from `root`. Lines with equal text are told apart by their order in the file."""
    described = []
    places = defaultdict(set)
    for issue in issues:
        kernel, finding = issue.kernel, issue.finding
        parts: list[object] = [file_from(root, kernel), kernel.name]
        accesses = finding.accesses if finding else ()
        lines = [((version == 1 and each.in_library) or each.location)[:2] for each in accesses] or [
            kernel.location[:2]
        ]
        if finding:
            not_code = _NOT_CODE if finding.language == "CUDA" else _NOT_PYTHON_CODE
            parts += [finding.kind, sorted(not_code.sub("", sources.line(*line)) for line in lines)]
        elif issue.memory:
            parts.append(["memory"])
        description = json.dumps(parts + sorted(issue.conditions if version == 1 else ()))
        place = tuple(sorted(set(lines)))
        places[description].add(place)
        described.append((description, place))
    return [_digest(f"{description}{sorted(places[description]).index(place)}") for description, place in described]


def file_from(root: str, kernel: KernelResult) -> str:
    """Without a notebook's cell, whose number changes as a line's does."""
    return os.path.relpath(split_cell_file(kernel.location.file)[0] or root, root)


def _digest(text: str) -> str:
    import hashlib  # every check imports this module, and few need a fingerprint

    return hashlib.sha256(text.encode()).hexdigest()[:32]
