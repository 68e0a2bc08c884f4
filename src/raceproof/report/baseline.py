"""Reads and writes the file of findings that a project already knows, so that only new ones fail its build.

Entries are matched by fingerprint, and a known finding fails again if its verdict has become worse.
"""

import json
import os
from dataclasses import replace
from typing import NamedTuple

from raceproof.core.errors import InputError
from raceproof.report.fingerprints import issues
from raceproof.report.phrases import VERDICTS, counted, headline
from raceproof.report.sources import Sources
from raceproof.results import Acceptance, FileError, Report, Verdict

FORMAT = "raceproof-baseline"
VERSION = 1
_KNOWN = Acceptance("baseline", "in the baseline")


class Baseline(NamedTuple):
    path: str
    verdicts: dict[str, Verdict]  # by fingerprint


def render(report: Report, sources: Sources, path: str) -> str:
    """The baseline to be kept at `path`. It holds no line number, so it changes only when the findings do."""
    root = _root(path)
    entries = {}
    for issue in sorted(issues(report, sources, root), key=lambda issue: VERDICTS.index(issue.verdict), reverse=True):
        if not (issue.finding and issue.finding.accepted and issue.finding.accepted.by == "comment"):
            entries[issue.fingerprint] = {
                "file": os.path.relpath(issue.kernel.location.file, root),
                "kernel": issue.kernel.name,
                "verdict": issue.verdict,
                "about": headline(issue.finding) if issue.finding else None,
                "fingerprint": issue.fingerprint,
            }
    findings = sorted(entries.values(), key=lambda entry: (entry["file"], entry["kernel"], entry["fingerprint"]))
    return json.dumps({"format": FORMAT, "version": VERSION, "findings": findings}, indent=2) + "\n"


def load(path: str) -> Baseline:
    try:
        with open(path, "rb") as stream:
            content = json.loads(stream.read())
        if content["format"] != FORMAT:
            raise KeyError("format")
        if content["version"] != VERSION:
            raise InputError(f"{path} is a baseline of version {content['version']}; this release reads {VERSION}")
        verdicts = {entry["fingerprint"]: VERDICTS[VERDICTS.index(entry["verdict"])] for entry in content["findings"]}
    except OSError as problem:
        raise InputError(f"cannot read the baseline {path}: {problem.strerror}") from problem
    except (ValueError, KeyError, TypeError, RecursionError) as problem:
        raise InputError(f"{path} is not a raceproof baseline; --write-baseline makes one") from problem
    return Baseline(path, verdicts)


def apply(report: Report, sources: Sources, baseline: Baseline, complete: bool = True) -> Report:
    """Accepts what the baseline knows, unless it has grown worse. Only a `complete` check can miss an entry."""
    found = issues(report, sources, _root(baseline.path))
    known = {
        id(issue.finding or issue.kernel)
        for issue in found
        if issue.fingerprint in baseline.verdicts
        and VERDICTS.index(issue.verdict) >= VERDICTS.index(baseline.verdicts[issue.fingerprint])
    }
    kernels = tuple(
        replace(
            kernel,
            accepted=_KNOWN if id(kernel) in known else None,
            findings=tuple(
                replace(finding, accepted=finding.accepted or _KNOWN) if id(finding) in known else finding
                for finding in kernel.findings
            ),
        )
        for kernel in report.kernels
    )
    notes = report.notes
    gone = baseline.verdicts.keys() - {issue.fingerprint for issue in found}
    if gone and complete:
        notes += (FileError(baseline.path, f"this check did not find {counted(len(gone), 'finding')} of the baseline"),)
    return replace(report, kernels=kernels, notes=notes)


def _root(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))
