"""The values that describe a job: the options of the command, and each piece of source that they apply to.

They are immutable and hold no open file, because they travel to workers and make up the key of the cache.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raceproof.frontend import CompileOptions, Source
from raceproof.ir.launch import Launch, Rules
from raceproof.project.python_sites import PythonLaunch
from raceproof.results import NotChecked


@dataclass(frozen=True)
class Request:
    """The options of one command. Each wins over settings, comments and launches in the source."""

    options: CompileOptions = field(default_factory=CompileOptions)
    kernels: tuple[str, ...] = ()  # names, globs and template instances; none: all
    launch: Launch = field(default_factory=Launch)
    rules: Mapping[str, Any] = field(default_factory=dict)  # only those fields of Rules that the user gave
    build_dir: Path | None = None
    no_launches: bool = False
    arch_given: bool = False  # `options.arch` is the user's choice, not the default
    settings_file: Path | None = None  # None: the nearest one above each path
    no_settings: bool = False
    as_in_project: bool = False  # treat a named file as if it had been found in a folder
    one_version: bool = False  # of a kernel whose code differs between architectures, take only the first
    examples: bool = False  # give each template that nothing instantiates an instance with ordinary arguments


def chosen_checks(text: str) -> tuple[str, ...]:
    """Reads a list such as `races,memory` for `Rules.checks`. Raises ValueError."""
    names = {name.strip() for name in text.split(",")}
    if not names <= set(Rules().checks):
        raise ValueError("expected races, memory, or both")
    return tuple(name for name in Rules().checks if name in names)


@dataclass(frozen=True)
class KernelSettings:
    """What a settings file or a comment says of the kernels that match a pattern."""

    pattern: str
    origin: str
    common: Launch = field(default_factory=Launch)  # holds for each launch
    launches: tuple[Launch, ...] = ()  # stand in for those in the source
    rules: Mapping[str, Any] = field(default_factory=dict)
    instances: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unit:
    """One source file or Python string, with the flags and settings that apply to it."""

    source: Source
    options: CompileOptions | None = None  # None: the request's
    root: Path | None = None  # the tree in which missing headers are sought
    named: bool = True  # the user named this file, not a folder above it
    kernel_settings: tuple[KernelSettings, ...] = ()
    rules: Mapping[str, Any] = field(default_factory=dict)
    no_launches: bool = False
    instances: tuple[str, ...] = ()  # template instances that Python code asks for
    python_launches: tuple[PythonLaunch, ...] = ()
    is_python: bool = False  # its kernels are Triton's or Numba's
    captured: tuple[Any, ...] = ()  # records of launches that a program really made, which stand in for its source's
    launched_elsewhere: tuple[str, ...] = ()  # kernels that other files declare and launch
    mentions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # other files that name each of its functions
    architectures: tuple[str, ...] = ()  # that its build or settings name; none: `options.arch` and all later ones
    notes: tuple[str, ...] = ()  # on how its flags were found
    only_in: tuple[str, ...] = ()  # it is compiled only for the kernels in these files, by absolute path; none: all
    obstacle: str | None = None  # why its kernels can only be listed
    problem: str | None = None  # why it cannot be read; `prepare` raises this
    not_checked: NotChecked | None = None  # it is passed over, and only named in the report
