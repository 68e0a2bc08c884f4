"""Compiles a unit, selects its kernels, and accounts for those that cannot be checked."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raceproof.errors import InputError
from raceproof.frontend import CompileError, CompileOptions, KernelEntry, Module, is_instance, is_library_file, matches
from raceproof.project import accounting
from raceproof.project.comments import comment_settings
from raceproof.project.definitions import Definition, kernel_definitions
from raceproof.project.host_side import HostSide, base_name, read_host_side
from raceproof.project.merging import NOT_CHECKED
from raceproof.project.recovery.compilation import Compilation
from raceproof.project.recovery.dependence import Dependence, reaching_lost_bodies
from raceproof.project.recovery.host_code import ANY
from raceproof.project.recovery.libraries import TORCH, installed_torch
from raceproof.project.recovery.mending import Cause
from raceproof.project.request import KernelSettings, Request, Unit
from raceproof.results import FileError, KernelResult
from raceproof.source import Location

if TYPE_CHECKING:
    from raceproof.host.sites import Site


@dataclass(frozen=True)
class Selected:
    """A kernel to check."""

    entry: KernelEntry
    settings: tuple[KernelSettings, ...] = ()  # later ones win
    sites: tuple[tuple[str, "Site"], ...] = ()  # its launches in host code, each with where it is
    unread: str | None = None  # a note, if it may have other launches
    variant: "Prepared | None" = None  # the unit under other macros, if only they make this instance

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def location(self) -> Location:
        return self.entry.location


@dataclass(frozen=True)
class Prepared:
    unit: Unit
    options: CompileOptions  # as compiled, with the folders of the libraries that were found
    module: Module | None = None  # None if there is nothing to check
    kernels: tuple[Selected, ...] = ()
    unchecked: tuple[KernelResult, ...] = ()  # `unknown`, with what would check them
    errors: tuple[FileError, ...] = ()  # in device code, where other kernels could still be checked
    notes: tuple[str, ...] = ()  # about the whole file: what was left out
    used_patterns: frozenset[str] = frozenset()  # those of `Request.kernels` that matched
    names: tuple[str, ...] = ()  # of all its kernels, selected or not
    dependencies: tuple[str, ...] = ()  # the user's files that were read
    missing_headers: tuple[str, ...] = ()  # that the flags do not lead to; the result may change when one appears


def prepare(unit: Unit, request: Request) -> Prepared:
    """Raises InputError for a unit that cannot be read or compiled. One with no kernel is no error here."""
    if unit.problem:
        raise InputError(unit.problem)
    preparation = _Preparation(unit, request, with_torch=False)
    prepared = preparation.run()
    # The stand-ins compile many times faster than torch's headers, which are read only if kernels need them.
    if preparation.may_need_torch and installed_torch(unit.root):
        try:
            return max(prepared, _Preparation(unit, request, with_torch=True).run(), key=lambda each: len(each.kernels))
        except CompileError:
            pass
    return _with_variant(prepared, preparation)


def _with_variant(prepared: Prepared, preparation: "_Preparation") -> Prepared:
    """Takes the instances of templates that are used only under an `#if` from a compilation in which it holds."""
    options = prepared.unit.options or preparation.request.options
    settled = {*preparation.files.macros, *options.undefines, *(each.partition("=")[0] for each in options.defines)}
    needs = (each.macros_for_use() for each in preparation.unused_templates)
    macros = next((own for own in needs if own and settled.isdisjoint(each.partition("=")[0] for each in own)), None)
    if not macros:
        return prepared
    unit = replace(prepared.unit, options=replace(options, defines=(*options.defines, *macros)))
    try:
        variant = _Preparation(unit, preparation.request, with_torch=False).run()
    except CompileError:
        return prepared
    note = f"it was compiled with -D {' -D '.join(macros)}, without which nothing launches it"
    shared = replace(variant, kernels=(), unchecked=(), notes=(note,))
    added = [
        replace(selected, variant=shared)
        for selected in variant.kernels
        if not selected.entry.requested_as
        and any(each.holds(selected.location) for each in preparation.unused_templates)
    ]
    replaced = [each for each in preparation.unused_templates if any(each.holds(one.location) for one in added)]
    kept = [one for one in prepared.kernels if not any(each.holds(one.location) for each in replaced)]
    return replace(
        prepared,
        kernels=(*kept, *added),
        unchecked=tuple(one for one in prepared.unchecked if not any(each.holds(one.location) for each in replaced)),
        dependencies=tuple(dict.fromkeys(prepared.dependencies + variant.dependencies)),
        missing_headers=tuple(dict.fromkeys(prepared.missing_headers + variant.missing_headers)),
    )


class _Preparation:
    def __init__(self, unit: Unit, request: Request, with_torch: bool) -> None:
        self.unit, self.request = unit, request
        self.compilation = Compilation(unit.source, unit.options or request.options, unit.root, with_torch)
        self.compilation.is_fragment = not unit.named and not os.fspath(unit.source.path).endswith((".cu", ".py"))
        self.files = self.compilation.files
        self.definitions = list(kernel_definitions(self.files))
        self.comments = [(each, settings) for each in self.definitions if (settings := comment_settings(each))]
        self.unchecked: list[KernelResult] = []
        self.unused_templates: list[Definition] = []
        self.may_need_torch = False

    def run(self) -> Prepared:
        if self.unit.obstacle:
            return self._only_listed(self.unit.obstacle)
        if not (self.unit.named or self.definitions or "__global__" in "".join(self.compilation.options.defines)):
            return self._prepared(None, [], HostSide())
        try:
            module = self._compile()
        except CompileError as failure:
            first = next((line for line in str(failure).splitlines() if "error: " in line), None)
            if not (self.compilation.lacks_headers and self.definitions and first):
                raise
            self.may_need_torch = self._lacks_torch()
            headers = ", ".join(dict.fromkeys(each.header for each in self.compilation.includes.missing))
            return self._only_listed(f"the file does not compile without {headers or 'its includers'}: {first}")
        losses = self.compilation.mender.losses
        dependence = Dependence(self.compilation.includes, losses)
        lost_bodies = reaching_lost_bodies(module.text, losses.bodies)
        faults = [cause for cause in losses.device_code.values() if not cause.is_missing]
        entries, has_sound_kernel = [], False
        for entry in module.kernels:
            cause = lost_bodies.get(entry.symbol) or (
                None if entry.in_library else dependence.of_kernel(*entry.location[:2])
            )
            has_sound_kernel |= cause is None
            if ANY in entry.symbol or not self._is_wanted(entry):
                continue
            if cause is None:
                entries.append(entry)
                continue
            self._list(entry.name, entry.location, accounting.explain_loss(cause, self.compilation.includes))
            faults += [] if cause.is_missing else [cause]
        faults += self._list_absent(module, dependence)
        if not module.kernels and not self.definitions and not self.compilation.lacks_headers:
            faults += losses.host_code
        messages = list(dict.fromkeys(cause.text for cause in faults))
        if messages and not has_sound_kernel:
            raise CompileError("\n".join(messages[:10]))
        self.may_need_torch = self._lacks_torch() and bool(losses.device_code or losses.changed or self.unchecked)
        errors = tuple(FileError(self.files.path, message) for message in messages[:10])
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
        return not self.request.kernels or any(map(entry.matches, self.request.kernels))

    def _selects(self, pattern: str, name: str) -> bool:
        """For a kernel that has no instances to match."""
        return matches(pattern.partition("<")[0], name)

    def _list(self, name: str, location: Location, reason: str) -> None:
        self.unchecked.append(accounting.unknown(name, location, reason))

    def _wanted_definitions(self) -> list[Definition]:
        patterns = self.request.kernels
        return [each for each in self.definitions if not patterns or any(self._selects(p, each.name) for p in patterns)]

    def _only_listed(self, reason: str) -> Prepared:
        for each in self._wanted_definitions():
            self._list(each.name, each.location, f"{NOT_CHECKED} {reason}")
        return self._prepared(None, [], HostSide())

    def _list_absent(self, module: Module, dependence: Dependence) -> list[Cause]:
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
            if cause or not (has_twin or (self.compilation.options.gpuverify and entries)):
                self._list(each.name, location, accounting.explain_absence(each, self.compilation, cause))
                faults += [cause] if cause and not cause.is_missing else []
        return faults

    def _settings_for(self, entry: KernelEntry) -> tuple[KernelSettings, ...]:
        from_file = [each for each in self.unit.kernel_settings if entry.matches(each.pattern)]
        return (*from_file, *(settings for each, settings in self.comments if each.holds(entry.location)))

    def _with_launches(self, module: Module, entries: list[KernelEntry], dependence: Dependence) -> Prepared:
        host = HostSide()
        options = self.compilation.options
        if not (self.request.no_launches or self.unit.no_launches):
            host = read_host_side(self.compilation, entries, dependence, self.unit)
        kernels = [Selected(each, self._settings_for(each), *host.launches.get(each.symbol, ())) for each in entries]
        return replace(self._prepared(module, kernels, host), options=options)

    def _prepared(self, module: Module | None, kernels: list[Selected], host: HostSide) -> Prepared:
        entries = module.kernels if module else []
        includes = self.compilation.includes
        listed = [result.name for result in self.unchecked]
        absent = [each.name for each in self.definitions if not any(each.holds(entry.location) for entry in entries)]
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
            notes=(*accounting.file_notes(self.compilation), *host.notes) if kernels or listed else (),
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
                    if not is_library_file(file, includes.options)
                }.values()
            )[::-1],
            missing_headers=tuple(dict.fromkeys([*(each.header for each in includes.missing), *includes.found])),
        )
