"""Words the reasons why a kernel was not checked, and the notes on what was left out of a file.

A kernel that is found is always named. Where an option would get it checked, the reason says which.
"""

import os
from collections.abc import Iterable

from raceproof.core.source import Location
from raceproof.project.definitions import KernelDefinition
from raceproof.project.merging import NOT_CHECKED
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.includes import Includes
from raceproof.project.recovery.mending import Cause
from raceproof.results import KernelResult

MAX_LISTED = 5


def _listing(items: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - MAX_LISTED
    return ", ".join(distinct[:MAX_LISTED]) + (f" and {more} more" if more > 0 else "")


def _where(cause: Cause) -> str:
    return f"{os.path.normpath(cause.place.file)}:{cause.place.line}"


def unknown(name: str, location: Location, reason: str) -> KernelResult:
    return KernelResult(name, location, "unknown", reason=f"{location}: {reason}")


def explain_loss(cause: Cause, includes: Includes) -> str:
    """For a kernel that depends on code which does not compile."""
    if not cause.is_missing:
        return f"it depends on code that does not compile ({_where(cause)}: {cause.message})"
    if cause.name:
        lack = "may be defined by a missing header" if cause.message.startswith("#if") else "is not declared"
        what = f"it depends on {cause.name} ({_where(cause)}), which {lack}"
    else:
        what = f"it depends on code that does not compile as it is ({_where(cause)}: {cause.message})"
    # Headers of which nothing is known are the likelier home of a name.
    headers = sorted(includes.missing, key=lambda each: (each.library is not None, each.has_stand_in))
    supply = f"supply {_listing(each.header for each in headers)} with -I" if headers else "supply it with -include"
    if cause.name and cause.name.isupper():
        supply += f", or use -D {cause.name}=..." + f" or -U {cause.name}" * cause.message.startswith("#if")
    return f"{what}; {supply}"


def explain_absence(definition: KernelDefinition, compilation: Compilation, cause: Cause | None) -> str:
    """For a kernel of which the compiler made nothing."""
    launch = compilation.mender.losses.mentioned.get(definition.outline.name(definition.declaration))
    condition = definition.condition_hint()
    if cause:
        return f"{NOT_CHECKED} {explain_loss(cause, compilation.includes)}"
    if definition.template_parameters:
        why = (
            f"its use at {_where(launch)} does not compile ({launch.message})" if launch else "nothing instantiates it"
        )
        also = f" ({condition}, if need be)" if condition else ""
        return f"{NOT_CHECKED} it is a template, and {why}; name an instance with {definition.instance_hint()}{also}"
    return f"{NOT_CHECKED} {condition or 'clang made no code of it; launch it, or take away `static` or `inline`'}"


def explain_lost_launch(definition: KernelDefinition, cause: Cause) -> str:
    return (
        f"the code at {_where(cause)} does not compile ({cause.message}) and may use another instance;"
        f" name it with {definition.instance_hint()}"
    )


def file_notes(compilation: Compilation) -> list[str]:
    includes, losses = compilation.includes, compilation.mender.losses
    notes = []
    if includes.found:
        folders = (folder or "." for folder in includes.found.values())
        notes.append(f"found {_listing(includes.found)} in {_listing(folders)}")
    if replaced := [each.header for each in includes.missing if each.has_stand_in]:
        notes.append(f"used raceproof's own stand-ins for {_listing(replaced)}")
    if absent := [each.header for each in includes.missing if not each.has_stand_in]:
        notes.append(f"went on without the missing {_listing(absent)}")
    if includes.implied:
        notes.append(f"included {_listing(includes.implied)} for names that the file uses and does not declare")
    notes += [
        f"{each.header} may be any of {_listing(each.candidates)}; choose with -I"
        for each in includes.missing
        if each.candidates
    ]
    if losses.host_code:
        first = losses.host_code[0]
        notes.append(
            f"left out host code that does not compile, at {_listing(map(_where, losses.host_code))} ({first.message})"
        )
    return notes
