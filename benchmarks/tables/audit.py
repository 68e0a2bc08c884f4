"""Sums up what `--audit` said over many results."""

from collections.abc import Iterable
from typing import Any


def print_audit(results: Iterable[dict[str, Any]]) -> None:
    """Each result has a kernel's `notes` and `reason`."""
    said = [text for each in results for text in [*each.get("notes", ()), each.get("reason") or ""]]
    audited, skipped = (sum(text.startswith(start) for text in said) for start in ("audited by", "not audited"))
    mismatches = [text for text in said if "a bug in raceproof" in text]
    print(f"audit: {audited} proofs compared with runs, {skipped} with no run, {len(mismatches)} mismatches")
    for text in mismatches:
        print(f"  {text}")
