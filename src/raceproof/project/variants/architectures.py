"""Checks a kernel on each architecture for which the project gives it other code, or the first that it needs.

    __global__ void reverse(float *x) {
    #if __CUDA_ARCH__ >= 900
        ...                      // empty for sm_80, so a proof there says nothing of the code that runs
    #endif
    }

The file is compiled once for each class of architectures that `distinctions` finds. Each distinct version of a kernel
is then checked, except one that could not be built or does nothing, where another version can and does.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Location
from raceproof.frontend import CompileError, KernelEntry, Module
from raceproof.frontend.cuda.architectures import Architecture, parse_architecture
from raceproof.frontend.cuda.diagnostics import TextPosition, read_diagnostics
from raceproof.frontend.cuda.toolchain import is_own_file
from raceproof.frontend.llvm.own_code import OwnCode
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.values import Address
from raceproof.project import accounting
from raceproof.project.merging import is_absence
from raceproof.project.preparation import Preparation
from raceproof.project.prepared import Prepared, Selected, joined
from raceproof.project.variants.distinctions import MENTION, Test, from_on, tests_in
from raceproof.project.variants.requirements import required_by_code, suggested_by_error
from raceproof.results import KernelResult

# Prepares the unit for an architecture, with only those kernels that the function accepts.
Prepare = Callable[[Architecture, Callable[[Module, KernelEntry], bool]], Preparation]

# How a project says that it does not support an architecture.
_REFUSAL = re.compile(r"#\s*error|static assertion failed")


def across_architectures(first: Preparation, others: Sequence[Architecture], prepare: Prepare) -> Prepared:
    """Adds to the first preparation of a unit the versions of its kernels on the other architectures."""
    builds = [_Build(first)]
    tests = list(builds[0].tests()) if others else []
    while architecture := _next_class(others, builds, tests):
        builds.append(_build(architecture, builds, prepare))
        # It may have read headers that the others did not.
        tests += builds[-1].tests()
    compiled = [build for build in builds if build.prepared]
    if len(builds) == 1 or not compiled:
        return first.result()
    base, *later = (build.preparation.result() for build in compiled)
    versions: dict[str, list[_Version]] = defaultdict(list)
    for build in compiled:
        for selected in build.preparation.result().kernels:
            versions[selected.entry.symbol].append(_Version(build, selected))
    kernels = [selected for each in versions.values() for selected in _to_check(each, builds[0])]
    unchecked: dict[tuple[str, Location], KernelResult] = {}
    for result in (result for build in builds for result in _unchecked(build, builds, kernels)):
        unchecked.setdefault((result.name, result.location), result)
    # An error on only some architectures is either excused, or the reason why a kernel is unchecked.
    errors = tuple(error for error in base.errors if all(error in each.errors for each in later))
    kernels.sort(key=lambda each: (each.location.file != first.files.path, each.location[:2]))
    return replace(joined(base, later), kernels=tuple(kernels), unchecked=tuple(unchecked.values()), errors=errors)


class _Build:
    """The unit, prepared for one architecture."""

    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.architecture = parse_architecture(preparation.compilation.options.arch)
        self.prepared = None if preparation.failure else preparation.result()
        self.losses = preparation.losses
        self._own_code: dict[Module, OwnCode] = {}

    def tests(self) -> Iterator[Test]:
        options = self.preparation.compilation.options
        own = [outline.text for file, outline in self.preparation.files.originals() if is_own_file(file, options)]
        yield from tests_in([*own, *(f"#define {each.replace('=', ' ', 1)}" for each in options.defines)])
        errors = [error.message for error in self.prepared.errors] if self.prepared else [str(self.preparation.failure)]
        errors += [cause.text for cause in self.losses.values()]
        yield from map(from_on, [*self.required, *suggested_by_error("\n".join(errors))])

    @cached_property
    def required(self) -> list[Architecture]:
        """By any of its code, if this one is too early for it."""
        module = self.preparation.module
        required = required_by_code(module.program.calls_out()) if module else []
        return [each for each in required if each > self.architecture]

    def own_code(self, module: Module, entry: KernelEntry) -> object:
        options = self.preparation.compilation.options
        if module not in self._own_code:
            self._own_code[module] = OwnCode(module.program, lambda file: is_own_file(file, options))
        return self._own_code[module].of_kernel(entry.symbol)

    def is_written_for_it(self, place: TextPosition) -> bool:
        """Whether an `#if` on the architecture chose this line. An error there does not say that another is needed."""
        files = self.preparation.files
        outline = files.original(place.file) if files.exists(place.file) else None
        around = outline.directives.around(outline.offset(place.line, 1)) if outline else []
        return any(MENTION.search(word) for each in around for word in files.expanded(each.tested()))


class _Version(NamedTuple):
    """A kernel as one build has it."""

    build: _Build
    selected: Selected

    @property
    def source(self) -> Prepared:
        return self.selected.variant or self.build.preparation.result()

    @property
    def module(self) -> Module:
        assert isinstance(self.source.module, Module)
        return self.source.module

    @property
    def can_be_built(self) -> bool:
        required = self.build.required and required_by_code("\n".join(self.module.callees(self.selected.entry)))
        return not required or required[-1] <= self.build.architecture

    @property
    def does_nothing(self) -> bool:
        try:
            return _is_stub(self.module.load(self.selected.entry))
        except UndecidedError:
            return False


def _next_class(candidates: Sequence[Architecture], builds: list[_Build], tests: list[Test]) -> Architecture | None:
    """The first architecture that answers the tests otherwise than all which have been compiled."""
    known = [[test(build.architecture) for test in tests] for build in builds]
    return next((each for each in candidates if [test(each) for test in tests] not in known), None)


def _build(architecture: Architecture, earlier: list[_Build], prepare: Prepare) -> _Build:
    """Only the kernels with new code are kept, so host code is not read again for the others."""
    known = defaultdict(list)
    for build in earlier:
        for selected in build.prepared.kernels if build.prepared else ():
            known[selected.entry.symbol].append(_Version(build, selected))

    def is_new(module: Module, entry: KernelEntry) -> bool:
        code = earlier[0].own_code(module, entry)
        same = (each for each in known[entry.symbol] if each.build.own_code(each.module, entry) == code)
        return not any(each.can_be_built for each in same)

    return _Build(prepare(architecture, is_new))


def _to_check(versions: list[_Version], first: _Build) -> Iterator[Selected]:
    if len(versions) > 1:
        versions = [each for each in versions if each.can_be_built] or versions[:1]
    if len(versions) > 1:
        versions = [each for each in versions if not each.does_nothing] or versions[:1]
    names = tuple(str(each.build.architecture) for each in versions)
    for each in versions:
        variant = each.selected.variant
        if each.build is not first and not variant:
            variant = replace(each.source, kernels=(), unchecked=(), notes=())
        yield replace(each.selected, variant=variant, architectures=names)


def _unchecked(build: _Build, builds: list[_Build], kernels: list[Selected]) -> Iterator[KernelResult]:
    """The kernels that this build could not check, and that are not meant for another architecture instead."""
    checked = {each.location[:2] for each in kernels}
    if failure := build.preparation.failure:
        errors = read_diagnostics(str(failure))
        is_fault = not errors or any(_is_fault(build, each.place, builds) for each in errors)
        if is_fault and not _REFUSAL.search(str(failure)):
            reason = f"it was not checked for {build.architecture}: {_first_line(failure)}"
            yield from (accounting.unknown(each.name, each.location, reason) for each in kernels)
        return
    earlier = {each.location[:2] for other in builds[: builds.index(build)] for each in other.preparation.unchecked}
    for result in build.preparation.unchecked:
        place, cause = result.location[:2], build.losses.get(result)
        if place not in checked:
            yield from [result] * (place not in earlier)
        elif cause is None:
            # Code that was left out may launch another instance. If it is merely absent here, that is no loss.
            yield from [result] * (not is_absence(result))
        elif not _REFUSAL.search(cause.text) and _is_fault(build, cause.place, builds):
            yield replace(result, reason=f"{result.reason} (for {build.architecture})")


def _is_fault(build: _Build, place: TextPosition, builds: list[_Build]) -> bool:
    """Code that fails only on an earlier architecture needs a later one, unless it was written for the earlier."""
    is_earlier = any(other.prepared and other.architecture > build.architecture for other in builds)
    return not is_earlier or build.is_written_for_it(place)


def _first_line(failure: CompileError) -> str:
    lines = str(failure).splitlines()
    return next((line for line in lines if "error: " in line), lines[0])


def _is_stub(kernel: Kernel) -> bool:
    """Whether the kernel is empty, but for a message and a trap."""
    harmless = (ins.Bind, ins.Geometry, ins.Binary, ins.Compare, ins.Cast, ins.Select, ins.Phi, ins.Print, ins.Assume)
    return all(
        isinstance(each, (*harmless, ins.VariableRead, ins.Declare, ins.Jump, ins.Branch, ins.Exit, ins.Trap))
        or (type(each) is ins.Store and type(each.address) is Address and each.address.allocation.space == "local")
        for each in kernel.instructions()
    )
