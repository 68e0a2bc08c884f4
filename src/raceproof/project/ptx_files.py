"""Prepares a `.ptx` file. It has no host code, so only options, settings and its own directives describe a launch."""

import os
from dataclasses import replace

from raceproof.frontend import KernelEntry
from raceproof.frontend.cuda.sources import read_source
from raceproof.frontend.ptx.module import PtxModule
from raceproof.frontend.ptx.outline import as_triple
from raceproof.ir.launch import Launch
from raceproof.project.prepared import Prepared, Selected
from raceproof.project.request import KernelSettings, Request, Unit


def prepare_ptx(unit: Unit, request: Request) -> Prepared:
    path = os.fspath(unit.source.path)
    module = PtxModule(read_source(path) if unit.source.text is None else unit.source.text, path)
    wanted = [each for each in module.kernels if not request.kernels or any(map(each.matches, request.kernels))]
    return Prepared(
        unit,
        replace(unit.options or request.options, arch=module.outline.target),
        module,
        tuple(Selected(entry, _settings(module, entry, unit)) for entry in wanted),
        used_patterns=frozenset(each for each in request.kernels if any(entry.matches(each) for entry in wanted)),
        names=tuple(entry.name for entry in module.kernels),
        dependencies=(path,),
    )


def _settings(module: PtxModule, entry: KernelEntry, unit: Unit) -> tuple[KernelSettings, ...]:
    """The driver refuses any block but that of `.reqntid`."""
    stated = tuple(each for each in unit.kernel_settings if entry.matches(each.pattern))
    if not (required := module.directives(entry).get("reqntid")):
        return stated
    return (KernelSettings(entry.symbol, str(entry.location), Launch(block=as_triple(required))), *stated)
