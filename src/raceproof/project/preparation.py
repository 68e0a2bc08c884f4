"""Compiles a unit once, selects its kernels, and reads their launches.

Every `__global__` function in the text is accounted for: it is either selected, or listed as `unknown` with the reason
why the compiler made nothing usable of it.
"""

import os
from collections.abc import Callable
from dataclasses import replace

from raceproof.core.source import Location
from raceproof.frontend import CompileError, CompileOptions, KernelEntry, Module, is_instance, is_library_file, matches
from raceproof.frontend.cuda.diagnostics import Diagnostic, abridged, read_diagnostics
from raceproof.project import accounting
from raceproof.project.comments import comment_settings
from raceproof.project.definitions import KernelDefinition, kernel_definitions
from raceproof.project.host_side import NO_LAUNCHES, HostSide, base_name, read_host_side
from raceproof.project.merging import NOT_CHECKED, is_whole_source
from raceproof.project.prepared import Prepared, Selected
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.dependence import DoubtedNames, reaching_lost_bodies
from raceproof.project.recovery.host_code import ANY
from raceproof.project.recovery.libraries import TORCH
from raceproof.project.recovery.mending import Cause
from raceproof.project.request import KernelSettings, Request, Unit
from raceproof.results import FileError, KernelResult


class Preparation:
    """Does its work when it is made. Of the kernels that are asked for, it keeps those for which `is_new` holds."""

    def __init__(
        self,
        unit: Unit,
        request: Request,
        options: CompileOptions,
        is_new: Callable[[Module, KernelEntry], bool],
        with_torch: bool = False,
        earlier: "Preparation | None" = None,
    ) -> None:
        self.unit, self.request, self.given_options, self._is_new = unit, request, options, is_new
        self.compilation = Compilation(unit.source, options, unit.root, with_torch)
        if earlier:
            self.compilation.includes.learn_from(earlier.compilation.includes)
        self.compilation.is_fragment = not unit.named and not is_whole_source(os.fspath(unit.source.path))
        self.files = self.compilation.files
        self.definitions = list(kernel_definitions(self.files))
        self.comments = [(each, settings) for each in self.definitions if (settings := comment_settings(each))]
        self.unchecked: list[KernelResult] = []
        self.unused_templates: list[KernelDefinition] = []
        self._notes: list[str] = []
        self.losses: dict[KernelResult, Cause] = {}  # for each unchecked kernel that does not compile, why
        self.may_need_torch = False
        self.module: Module | None = None
        self.failure: CompileError | None = None
        try:
            self._result = self._run()
        except CompileError as failure:
            self.failure = failure

    def result(self) -> Prepared:
        if self.failure:
            raise self.failure
        return self._result

    def revise(self, result: Prepared) -> None:
        self._result, self.unchecked = result, list(result.unchecked)

    def _run(self) -> Prepared:
        if self.unit.obstacle:
            return self._only_listed(self.unit.obstacle)
        if not (self.unit.named or self.definitions or "__global__" in "".join(self.compilation.options.defines)):
            return self._prepared(None, [], HostSide())
        try:
            module = self.module = self._compile()
        except CompileError as failure:
            first = next((line for line in str(failure).splitlines() if "error: " in line), None)
            if not (self.compilation.lacks_headers and self.definitions and first):
                raise
            self.may_need_torch = self._lacks_torch()
            headers = ", ".join(dict.fromkeys(each.header for each in self.compilation.includes.missing))
            reason = f"the file does not compile without {headers or 'its includers'}: {first}"
            return self._only_listed(reason, next(map(_as_cause, read_diagnostics(str(failure))), None))
        losses = self.compilation.mender.losses
        dependence = DoubtedNames(self.compilation.includes, losses)
        lost_bodies = reaching_lost_bodies(module.text, losses.bodies)
        faults = [cause for cause in losses.device_code.values() if not (cause.is_missing or cause.is_host_call)]
        entries, has_sound_kernel = [], False
        for entry in module.kernels:
            cause = lost_bodies.get(entry.symbol) or (
                None if entry.in_library else dependence.of_kernel(*entry.location[:2])
            )
            cause = cause or dependence.of_template_arguments(entry.name)
            has_sound_kernel |= cause is None
            if ANY in entry.symbol or not self._is_wanted(entry):
                continue
            if cause is None:
                entries += [entry] * self._is_new(module, entry)
                continue
            self._list(entry.name, entry.location, accounting.explain_loss(cause, self.compilation.includes), cause)
            faults += [] if cause.is_missing else [cause]
        faults += self._list_absent(module, dependence)
        if not module.kernels and not self.definitions and not self.compilation.lacks_headers:
            faults += losses.host_code
        messages = list(dict.fromkeys(cause.text for cause in faults))
        if messages and not has_sound_kernel:
            raise CompileError("\n".join(messages[:10]))
        self.may_need_torch = self._lacks_torch() and bool(losses.device_code or losses.changed or self.unchecked)
        errors = tuple(FileError(self.files.path, abridged(message)) for message in messages[:10])
        return replace(self._with_launches(module, entries, dependence), errors=errors)

    def _lacks_torch(self) -> bool:
        return any(each.library is TORCH for each in self.compilation.includes.missing)

    def _compile(self) -> Module:
        """An instance is asked only of a file that has the template."""
        settings = [*self.unit.kernel_settings, *(settings for _, settings in self.comments)]
        stated = [name for each in settings for name in (each.pattern, *each.instances) if is_instance(name)]
        known = {base_name(each.name) for each in self.definitions}
        has_macro_kernels = any(each.declaration.kind != "function" for each in self.definitions)
        wanted = [name for name in (*self.unit.instances, *stated) if base_name(name) in known]
        wanted += [
            name
            for name in self.request.kernels
            if is_instance(name) and (base_name(name) in known or has_macro_kernels or "::" in name.partition("<")[0])
        ]
        instances = list(dict.fromkeys(wanted))
        module = self.compilation.compile(instances)
        for name, error in self.compilation.rejected_instances.items():
            if base_name(name) in known and (self.unit.named or name not in self.request.kernels):
                raise CompileError(f"cannot instantiate {name}:\n{error.text}")
        self.compilation.keep_files_of(module)
        self.definitions = list(kernel_definitions(self.files))
        unused = self.unused_templates = [
            each
            for each in self._wanted_definitions()
            if each.template_parameters
            and not any(each.holds(entry.location) and ANY not in entry.symbol for entry in module.kernels)
        ]
        if defaults := [f"{each.name}<>" for each in unused if each.has_default_instance]:
            module = self.compilation.compile(instances + defaults)
        if self.request.examples:
            module = self.compilation.with_examples(module, [each.example_instances() for each in unused])
        return module

    def _is_wanted(self, entry: KernelEntry) -> bool:
        patterns = self.request.kernels
        return self._is_in_scope(entry.location.file) and (not patterns or any(map(entry.matches, patterns)))

    def _is_in_scope(self, file: str) -> bool:
        return not self.unit.only_in or os.path.abspath(file) in self.unit.only_in

    def _selects(self, pattern: str, name: str) -> bool:
        """For a kernel that has no instances to match."""
        return matches(pattern.partition("<")[0], name)

    def _list(self, name: str, location: Location, reason: str, cause: Cause | None = None) -> None:
        self.unchecked.append(accounting.unknown(name, location, reason))
        if cause:
            self.losses[self.unchecked[-1]] = cause

    def _wanted_definitions(self) -> list[KernelDefinition]:
        patterns = self.request.kernels
        in_scope = [each for each in self.definitions if self._is_in_scope(each.file)]
        return [each for each in in_scope if not patterns or any(self._selects(p, each.name) for p in patterns)]

    def _only_listed(self, reason: str, cause: Cause | None = None) -> Prepared:
        for each in self._wanted_definitions():
            self._list(each.name, each.location, f"{NOT_CHECKED} {reason}", cause)
        return self._prepared(None, [], HostSide())

    def _list_absent(self, module: Module, dependence: DoubtedNames) -> list[Cause]:
        """Lists the kernels of which the compiler made nothing. Gives the faults in the source that are why."""
        losses, faults = self.compilation.mender.losses, []
        entries = [entry for entry in module.kernels if ANY not in entry.symbol]
        compiled = {(base_name(entry.name), os.path.abspath(entry.location.file)) for entry in entries}
        asks_for_instances = bool(self.request.kernels) and all(map(is_instance, self.request.kernels))
        for each in self._wanted_definitions():
            name, location = base_name(each.name), each.location
            if any(each.holds(entry.location) for entry in entries):
                bogus = any(ANY in entry.symbol and each.holds(entry.location) for entry in module.kernels)
                lost = losses.mentioned.get(name) or (losses.host_code[0] if bogus and losses.host_code else None)
                if lost and each.template_parameters and not asks_for_instances:
                    self._list(each.name, location, accounting.explain_lost_launch(each, lost))
                continue
            cause = losses.device_code.get((os.path.abspath(each.file), location.line))
            cause = cause or (None if each.template_parameters else dependence.of_kernel(*location[:2]))
            has_twin = (name, os.path.abspath(each.file)) in compiled and each.condition_hint()
            if self.compilation.options.gpuverify and entries and not (cause or has_twin):
                # GPUVerify's verdict on a file is about the kernels that the file instantiates.
                self._notes.append(f"{each.name} is {accounting.explain_absence(each, self.compilation, None)}")
            elif cause or not has_twin:
                self._list(each.name, location, accounting.explain_absence(each, self.compilation, cause), cause)
                faults += [cause] if cause and not cause.is_missing else []
        return faults

    def _settings_for(self, entry: KernelEntry) -> tuple[KernelSettings, ...]:
        from_file = [each for each in self.unit.kernel_settings if entry.matches(each.pattern)]
        return (*from_file, *(settings for each, settings in self.comments if each.holds(entry.location)))

    def _with_launches(self, module: Module, entries: list[KernelEntry], dependence: DoubtedNames) -> Prepared:
        host = HostSide()
        options = self.compilation.options
        if not (self.request.no_launches or self.unit.no_launches):
            host = read_host_side(self.compilation, entries, dependence, self.unit)
        kernels = [
            Selected(each, self._settings_for(each), host.launches.get(each.symbol, NO_LAUNCHES)) for each in entries
        ]
        return replace(self._prepared(module, kernels, host), options=options)

    def _prepared(self, module: Module | None, kernels: list[Selected], host: HostSide) -> Prepared:
        entries = module.kernels if module else []
        includes = self.compilation.includes
        listed = [result.name for result in self.unchecked]
        absent = [each.name for each in self.definitions if not any(each.holds(entry.location) for entry in entries)]
        notes = (*self.unit.notes, *accounting.file_notes(self.compilation), *self._notes, *host.notes)
        read = [
            *(module.dependencies if module else ()),
            *(file for file, _ in self.files.originals()),
            *host.other_files,
        ]
        return Prepared(
            self.unit,
            self.compilation.options,
            module,
            tuple(kernels),
            tuple(self.unchecked),
            notes=notes if kernels or listed else (),
            used_patterns=frozenset(
                pattern
                for pattern in self.request.kernels
                if any(entry.matches(pattern) for entry in entries) or any(self._selects(pattern, n) for n in listed)
            ),
            names=tuple(dict.fromkeys([*(entry.name for entry in entries), *absent])),
            dependencies=tuple(
                {
                    os.path.abspath(file): file
                    for file in reversed(read)
                    if not is_library_file(file, includes.options) and self._is_in_scope(file)
                }.values()
            )[::-1],
        )


def _as_cause(error: Diagnostic) -> Cause:
    return Cause(error.place, error.message, error.text, is_missing=True)
