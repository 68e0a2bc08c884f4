"""A compiled unit and the kernels chosen from it: what one worker hands to the workers that check those kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

from raceproof.core.observations import Question
from raceproof.core.source import Location
from raceproof.frontend import CompileOptions, KernelEntry
from raceproof.project.host_side import NO_LAUNCHES, KernelLaunches
from raceproof.project.request import KernelSettings, Unit
from raceproof.results import FileError, KernelResult

if TYPE_CHECKING:
    from raceproof.ir.kernel import Kernel
    from raceproof.ir.launch import Launch


class KernelSource(Protocol):
    """What a front end makes of a file."""

    def load(self, entry: KernelEntry) -> "Kernel": ...


class CompiledCheck(Protocol):
    """A Triton or Numba kernel, which is compiled for one launch."""

    @property
    def notes(self) -> tuple[str, ...]: ...

    def load(self) -> "tuple[Kernel, Launch]": ...


@dataclass(frozen=True)
class Selected:
    """A kernel to check."""

    entry: KernelEntry
    settings: tuple[KernelSettings, ...] = ()  # later ones win
    launches: KernelLaunches = NO_LAUNCHES  # in host code
    variant: "Prepared | None" = None  # the unit under other macros or for another GPU, if the kernel is from there
    architectures: tuple[str, ...] = ()  # for which it has a version to check, if the file was compiled for several
    compiled: CompiledCheck | None = None  # stands in for the unit's module and for `launches`
    settled: frozenset[str] = frozenset()  # the arguments whose given values `compiled` has taken in already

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
    module: KernelSource | None = None  # None if there is nothing to check
    kernels: tuple[Selected, ...] = ()
    unchecked: tuple[KernelResult, ...] = ()  # `unknown`, with what would check them
    errors: tuple[FileError, ...] = ()  # in device code, where other kernels could still be checked
    notes: tuple[str, ...] = ()  # about the whole file: what was left out
    used_patterns: frozenset[str] = frozenset()  # those of `Request.kernels` that matched
    names: tuple[str, ...] = ()  # of all its kernels, selected or not
    dependencies: tuple[str, ...] = ()  # the user's files that were read
    # All that it depends on in the file system. None if it might come out otherwise even so.
    observations: Mapping[Question, object] | None = None


def joined(first: Prepared, others: Sequence[Prepared]) -> Prepared:
    """The first, with the files and kernel names of other compilations of its unit."""
    every = (first, *others)
    return replace(
        first,
        used_patterns=frozenset(pattern for each in every for pattern in each.used_patterns),
        names=tuple(dict.fromkeys(name for each in every for name in each.names)),
        dependencies=tuple(dict.fromkeys(file for each in every for file in each.dependencies)),
    )
