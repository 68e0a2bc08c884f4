"""Compiles a file again and again, each time without what clang rejected, until it is accepted.

One error often hides others, so this takes rounds. Early rounds take out single statements of host code, to keep the
launches around them. Later rounds take out whole bodies, so that the process ends.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raceproof.frontend import CompileError, CompileOptions, Module, Source, compile_source, is_library_file
from raceproof.frontend.cuda.compiler import INSTANCE_FILE
from raceproof.frontend.cuda.diagnostics import Diagnostic, TextPosition, read_diagnostics
from raceproof.project.recovery.includes import PROBE, Includes
from raceproof.project.recovery.libraries import STAND_INS
from raceproof.project.recovery.mending import Mender
from raceproof.project.text.files import Files

FINE_ROUNDS = 8
MAX_ROUNDS = 20
EXAMPLE_ROUNDS = 4

_RECOVERY_HEADER = str(STAND_INS / "raceproof/recovery.h")


class Compilation:
    """One translation unit. The host side, compiled second, starts from the edits that the device side needed."""

    def __init__(self, source: Source, options: CompileOptions, root: Path | None, with_torch: bool = False) -> None:
        self.files = Files(source)
        self.includes = Includes(self.files, options, root, with_torch)
        self.mender = Mender(self.files)
        self.rejected_instances: dict[str, Diagnostic] = {}
        self.is_fragment = False  # a header on its own, which may lack what its includers declare first
        self._is_mended = False
        self._given = options, root

    def of_another(self, source: Source) -> "Compilation":
        """A compilation of another file in the project, with the same flags."""
        return Compilation(source, *self._given)

    @property
    def lacks_headers(self) -> bool:
        return self.is_fragment or bool(self.includes.missing)

    @property
    def options(self) -> CompileOptions:
        options = self.includes.options
        if not self._is_mended:
            return options
        return replace(options, forced_includes=(_RECOVERY_HEADER, *options.forced_includes))

    def compile(self, instances: Sequence[str] = (), host: bool = False) -> Module:
        """Raises CompileError, with clang's message, if leaving things out does not help."""
        first_failure = None
        for round_number in range(MAX_ROUNDS):
            wanted = [instance for instance in instances if instance not in self.rejected_instances]
            try:
                return self._compile_once(wanted, host)
            except CompileError as failure:
                errors = read_diagnostics(str(failure))
                others = [error for error in errors if not error.message.startswith(PROBE)]
                if self._supply_headers(errors) or (errors and not others):
                    continue
                if self.lacks_headers and self.includes.imply(error.qualified_missing_name for error in others):
                    continue
                if len(others) < len(errors):
                    failure = CompileError("\n".join(error.text for error in others))
                first_failure = first_failure or failure
                if not (self._mend(others, round_number >= FINE_ROUNDS) or self._reject_instances(others, wanted)):
                    break
        raise first_failure or CompileError(f"{self.files.path} includes too many headers that are missing")

    def with_examples(self, module: Module, choices: Sequence[Sequence[str]]) -> Module:
        """For each template, adds the first of its example instances that compiles without any mending."""
        for _ in range(EXAMPLE_ROUNDS):
            left = ([each for each in choice if each not in self.rejected_instances] for choice in choices)
            wanted = [*module.instances, *(choice[0] for choice in left if choice)]
            if len(wanted) == len(module.instances):
                break
            try:
                return self._compile_once(wanted, host=False)
            except CompileError as failure:
                if not self._reject_instances(read_diagnostics(str(failure)), wanted):
                    break
        return module

    def keep_files_of(self, module: Module) -> None:
        self.files.keep_only(file for file in module.dependencies if not is_library_file(file, self.options))

    def _compile_once(self, instances: list[str], host: bool) -> Module:
        options = replace(self.options, host=host, preloaded=self.includes.preloadable())
        return compile_source(self.files.source(), options, instances)

    def _supply_headers(self, errors: list[Diagnostic]) -> bool:
        """Says whether the other errors may now be different: clang stops at a header that it does not find."""
        done: set[tuple[str, int]] = set()
        is_different = False
        for error in errors:
            if not (error.missing_header or error.message.startswith(PROBE)):
                continue
            if self._is_users(error.place):
                if error.place[:2] not in done:
                    has_contents = self.includes.supply(error.place.file, error.place.line, error.missing_header)
                    is_different |= has_contents or bool(error.missing_header)
                    done.add(error.place[:2])
            else:
                self._leave_out_header(error, done)
                is_different |= bool(done)
        return is_different

    def _leave_out_header(self, error: Diagnostic, done: set[tuple[str, int]]) -> None:
        place = next(filter(self._is_users, error.includers), None)
        if place and place[:2] not in done:
            self.includes.leave_out(place.file, place.line)
            done.add(place[:2])

    def _is_users(self, place: TextPosition) -> bool:
        return self.files.exists(place.file) and not is_library_file(place.file, self.includes.options)

    def _mend(self, errors: list[Diagnostic], is_coarse: bool) -> bool:
        placed = []
        for error in errors:
            places = [error.place, *error.callers]
            # The user's template is not at fault for an instance that nothing in the file makes.
            is_requested = places[-1].file == INSTANCE_FILE and not self.lacks_headers
            if not is_requested and (place := next(filter(self._is_users, places), None)):
                placed.append((place, error))
        self.includes.use_stand_ins()
        if self.mender.mend(placed, self.lacks_headers, is_coarse):
            self._is_mended = True
            return True
        done: set[tuple[str, int]] = set()
        for error in errors:
            is_installed = os.path.abspath(error.place.file).startswith(self.includes.options.library_dirs)
            if is_installed and not error.callers:
                self._leave_out_header(error, done)
        return bool(done)

    def _reject_instances(self, errors: list[Diagnostic], wanted: list[str]) -> bool:
        count = len(self.rejected_instances)
        for error in errors:
            for place in (error.place, *error.callers):
                if place.file == INSTANCE_FILE and place.line <= len(wanted):
                    self.rejected_instances.setdefault(wanted[place.line - 1], error)
        return len(self.rejected_instances) > count
