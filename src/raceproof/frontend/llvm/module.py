"""A compiled file: lists its kernels, and loads one at a time as IR.

A module is made in one worker process and used in others, so it holds only text until a kernel is asked for.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from raceproof.core.source import Location
from raceproof.frontend.llvm.conventions import INSTANCE_PREFIX, Conventions
from raceproof.frontend.llvm.names import matches

if TYPE_CHECKING:
    from raceproof.frontend.llvm.program import LlvmProgram
    from raceproof.ir.kernel import Kernel


class KernelEntry(NamedTuple):
    name: str  # as the source spells it: "reduce<float, 256>"
    location: Location
    symbol: str  # the mangled name
    requested_as: tuple[str, ...] = ()  # those of the `instances` given to `compile_source` that mean this kernel
    in_library: bool = False  # defined in one of NVIDIA's headers, as the kernels of Thrust are

    def matches(self, pattern: str) -> bool:
        return pattern in self.requested_as or matches(pattern, self.name)


class Module:
    """LLVM text, of which only the parts that a kernel needs are ever parsed."""

    def __init__(
        self, text: str, path: str, conventions: Conventions, instances: tuple[str, ...], dependencies: tuple[str, ...]
    ) -> None:
        self.text = text
        self.path = path
        self.conventions = conventions
        self.instances = instances
        self.dependencies = dependencies  # the user's files that were read, the source first

    def __getstate__(self) -> dict[str, Any]:
        return {name: held for name, held in vars(self).items() if name != "program"}

    @cached_property
    def program(self) -> "LlvmProgram":
        from raceproof.frontend.llvm.program import LlvmProgram

        return LlvmProgram(self.text, self.path, self.conventions)

    @cached_property
    def kernels(self) -> list[KernelEntry]:
        """In source order. A library's own kernels are left out unless they were asked for."""
        program = self.program
        symbols = [program.function_held_by(f"{INSTANCE_PREFIX}{number}") for number in range(len(self.instances))]
        entries = []
        for symbol, subprogram in program.kernels():
            requested = tuple(name for name, meant in zip(self.instances, symbols, strict=True) if meant == symbol)
            if subprogram is None:
                entries.append(KernelEntry(symbol, Location(self.path, 1), symbol, requested))
                continue
            file = program.debug.file(subprogram)
            if requested or not file.is_library:
                location = Location(file.name, int(program.debug.node(subprogram).get("line", 1)))
                name = program.debug.qualified_name(subprogram)
                entries.append(KernelEntry(name, location, symbol, requested, file.is_library))
        return sorted(entries, key=lambda entry: (entry.location.file != self.path, entry.location[:2]))

    def callees(self, entry: KernelEntry) -> set[str]:
        """The symbols and the inline assembly that the kernel calls, directly or not."""
        from raceproof.frontend.llvm.reader import callees_of

        return callees_of(self.program, entry.symbol, entry.location)

    def load(self, entry: KernelEntry) -> "Kernel":
        """Raises UndecidedError if the kernel is past a limit."""
        from raceproof.frontend.llvm.reader import read_kernel

        return read_kernel(self.program, entry.symbol, entry.name, entry.location)
