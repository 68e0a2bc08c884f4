"""Notes what a run of clang depended on, for the result cache, which cannot watch another process.

That is each file that clang read, and each place where it would have found a header sooner, had one been there.
"""

import os
import re
from collections.abc import Collection
from pathlib import Path

from raceproof.core.observations import digest, note_change_since_start, observed
from raceproof.frontend.cuda.options import CompileOptions
from raceproof.frontend.cuda.toolchain import system_folders

# It also matches `__has_include(<name>)`, of which clang's list of files shows nothing if the answer is no.
_INCLUDE = re.compile(rb'include(?:_next)?\s*\(?\s*[<"]([^<>"\n\0]{1,200})[>"]')


def note_inputs(read: Collection[str], options: CompileOptions) -> None:
    """`read` are all the files that clang read or complained of."""
    folders = (*options.include_dirs, *options.library_dirs)
    own = [file for file in read if not file.startswith(system_folders())]
    # A macro may name a header, and then only the list of files shows it.
    searched = [os.path.join(folder, "") for folder in (*folders, *system_folders())]
    names = {file.removeprefix(folder) for file in read for folder in searched if file.startswith(folder)}
    beside = sorted({os.path.dirname(file) for file in own if not file.startswith(options.library_dirs)})
    found = [
        *_headers_among(tuple(sorted(names)), (*beside, *folders)),
        *_headers_among(options.forced_includes, ("", *folders)),
    ]
    for file in own:
        digest(file)
        found += [file, *_headers_named_in(file, folders)]
    for file in found:
        note_change_since_start(file)


@observed
def _headers_named_in(file: str, folders: tuple[str, ...]) -> tuple[str, ...]:
    names = _INCLUDE.findall(Path(file).read_bytes()) if digest(file) else []
    return _existing(tuple(map(os.fsdecode, names)), (os.path.dirname(file), *folders))


@observed
def _headers_among(names: tuple[str, ...], folders: tuple[str, ...]) -> tuple[str, ...]:
    return _existing(names, folders)


def _existing(names: tuple[str, ...], folders: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders for name in names)))
