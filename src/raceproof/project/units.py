"""Prepares a unit for checking, with as many compilations as it takes to see all of its kernels' code."""

import os
from collections.abc import Callable
from dataclasses import replace

from raceproof.core import progress
from raceproof.core.errors import InputError
from raceproof.core.observations import Record, recording
from raceproof.core.source import Location
from raceproof.frontend import CompileOptions, KernelEntry, Module
from raceproof.frontend.cuda.architectures import ALL, Architecture, parse_architecture
from raceproof.project.definitions import kernel_definitions
from raceproof.project.preparation import Preparation
from raceproof.project.prepared import Prepared
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.libraries import installed_torch
from raceproof.project.request import Request, Unit
from raceproof.project.variants.architectures import across_architectures
from raceproof.project.variants.macros import with_hidden_instances


def prepare(unit: Unit, request: Request) -> Prepared:
    """Raises InputError for a unit that cannot be read or compiled. One with no kernel is no error here."""
    if unit.problem:
        raise InputError(unit.problem)
    with recording(Record()) as record:
        if os.fspath(unit.source.path).lower().endswith(".ptx"):
            from raceproof.project.ptx_files import prepare_ptx

            prepared = prepare_ptx(unit, request)
        elif unit.is_python:
            from raceproof.project.python.preparation import prepare_python

            prepared = prepare_python(unit, request)
        else:
            prepared = _prepare_versions(unit, request)
    return replace(prepared, observations=record.answers if record.is_repeatable else None)


def _prepare_versions(unit: Unit, request: Request) -> Prepared:
    options = unit.options or request.options

    def for_architecture(architecture: Architecture, is_new: Callable[[Module, KernelEntry], bool]) -> Preparation:
        progress.allow(progress.COMPILE_SECONDS)
        return _prepare_once(unit, request, replace(options, arch=str(architecture)), is_new, first)

    first = _prepare_once(unit, request, options, lambda *_: True)
    prepared = across_architectures(first, _other_architectures(unit, request, options), for_architecture)
    if not request.one_version:
        return prepared
    firsts = {each.entry.symbol: replace(each, architectures=()) for each in reversed(prepared.kernels)}
    return replace(prepared, kernels=tuple(reversed(firsts.values())))


def kernels_in_text(unit: Unit, request: Request) -> list[tuple[str, Location]]:
    """From the text alone, for a unit that could not be prepared."""
    with recording(Record()):
        files = Compilation(unit.source, unit.options or request.options, unit.root).files
    return [(each.name, each.location) for each in kernel_definitions(files)]


def _prepare_once(
    unit: Unit,
    request: Request,
    options: CompileOptions,
    is_new: Callable[[Module, KernelEntry], bool],
    earlier: Preparation | None = None,
) -> Preparation:
    preparation = Preparation(unit, request, options, is_new, earlier=earlier)
    # The stand-ins compile many times faster than torch's headers, which are read only if kernels need them.
    if preparation.may_need_torch and installed_torch(unit.root):
        with_torch = Preparation(unit, request, options, is_new, with_torch=True)
        if not with_torch.failure and len(with_torch.unchecked) < len(preparation.unchecked):
            return with_torch
    if not preparation.failure:
        preparation.revise(with_hidden_instances(preparation, lambda other: Preparation(unit, request, other, is_new)))
    return preparation


def _other_architectures(unit: Unit, request: Request, options: CompileOptions) -> list[Architecture]:
    """None but the chosen one if the user chose, those of the build if it names some, and else all later ones."""
    if request.arch_given or request.options.arch != CompileOptions.arch:
        return []
    if unit.architectures:
        return sorted(map(parse_architecture, unit.architectures))
    return [each for each in ALL if each > parse_architecture(options.arch)]
