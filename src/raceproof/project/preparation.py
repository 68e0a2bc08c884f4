"""Compiles a unit and selects its kernels."""

from dataclasses import dataclass
from typing import Any

from raceproof.errors import InputError
from raceproof.frontend import CompileOptions, Module, compile_source, is_instance, matches
from raceproof.project.request import Request, Unit

from raceproof.results import FileError, KernelResult
from raceproof.source import Location


@dataclass(frozen=True)
class Selected:
    """A kernel to check."""

    entry: Any

    @property
    def name(self) -> str:
        return str(self.entry.name)

    @property
    def location(self) -> Location:
        return Location(*self.entry.location)


@dataclass(frozen=True)
class Prepared:
    unit: Unit
    options: CompileOptions  # as compiled, with the include folders that were found
    module: Module | None = None  # None if there is nothing to check
    kernels: tuple[Selected, ...] = ()
    unchecked: tuple[KernelResult, ...] = ()  # `unknown`, with what would check them
    errors: tuple[FileError, ...] = ()  # in device code, where other kernels could still be checked
    notes: tuple[str, ...] = ()  # about the whole file: what was left out
    used_patterns: frozenset[str] = frozenset()  # those of `Request.kernels` that matched
    names: tuple[str, ...] = ()  # of all its kernels, selected or not
    dependencies: tuple[str, ...] = ()  # the user's files that were read
    missing_headers: tuple[str, ...] = ()  # the result may change when one appears


def prepare(unit: Unit, request: Request) -> Prepared:
    """Raises InputError for a unit that cannot be read or compiled. One with no kernel is no error here."""
    if unit.problem:
        raise InputError(unit.problem)
    options = unit.options or request.options
    module = compile_source(unit.source, options, [pattern for pattern in request.kernels if is_instance(pattern)])
    patterns = request.kernels or ("*",)
    return Prepared(
        unit,
        options,
        module,
        tuple(Selected(entry) for entry in module.kernels if any(matches(each, entry.name) for each in patterns)),
        used_patterns=frozenset(
            each for each in request.kernels if any(matches(each, entry.name) for entry in module.kernels)
        ),
        names=tuple(entry.name for entry in module.kernels),
        dependencies=tuple(map(str, module.dependencies)),
    )
