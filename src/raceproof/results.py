"""What a check finds. Both engines produce these, and every report renders them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from raceproof.core.source import Location
from raceproof.ir.launch import Triple

Verdict = Literal["divergence", "race", "possible-race", "unknown", "conditional", "race-free"]
PROVED: tuple[Verdict, ...] = ("race-free", "conditional")
RACES_NOT_CHECKED = "races were not checked"  # the reason for `unknown` when only memory is
CLEAN_RUN = "the run was clean, but one run proves nothing about other data; try `raceproof amplify`"
MemoryVerdict = Literal["fault", "possible-fault", "unknown", "conditional", "safe"]
FaultKind = Literal["out-of-bounds", "misaligned", "uninitialised", "bad-launch"]
FindingKind = Literal["race", "divergence", FaultKind]
Language = Literal["CUDA", "Triton", "Numba"]
Mode = Literal["read", "write", "atomic", "barrier", "launch"]
# FaialAA's classes: control and data, independent or dependent.
ApproximationClass = Literal["CIDI", "CDDI", "CIDD", "CDDD"]
# One finding stands for each kind and pair of lines.
FindingKey = tuple[str, frozenset[tuple[str, int]]]


class Cell(NamedTuple):
    """Contents that a witness gives to memory at the start of the launch."""

    array: str  # the allocation's name
    offset: int
    size: int
    bits: int  # unsigned, little-endian


class Filling(NamedTuple):
    """The pattern that a witness gives to an array, where no cell says otherwise. See the emulator's `Pattern`."""

    array: str
    kind: Literal["random", "constant", "iota", "permutation", "ascending"]
    low: int
    high: int
    step: int = 1
    pointers_alias: bool = False


@dataclass(frozen=True)
class Witness:
    """A concrete launch in which a finding shows. Memory that it does not list is filled from the seed."""

    block: Triple
    grid: Triple
    arguments: Mapping[str, int | float] = field(default_factory=dict)  # scalars; 0 for a null pointer
    cells: tuple[Cell, ...] = ()
    blocks: tuple[Triple, ...] = ()  # the blocks that suffice to show it; empty: all
    seed: int = 0
    fillings: tuple[Filling, ...] = ()  # with `order`, what a replay found to work
    order: Literal["forward", "reverse", "shuffled"] = "forward"
    # For a memory fault, by array: the bytes from its pointer to the end of its allocation, and those before it.
    lengths: Mapping[str, int] = field(default_factory=dict)
    offsets: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Access:
    """One side of a finding: a thread at a memory access or a barrier."""

    location: Location
    mode: Mode
    thread: Triple
    block: Triple
    values: Mapping[str, int | float] = field(default_factory=dict)  # the thread's variables
    approximated: frozenset[str] = frozenset()  # those of `values` that rest on an approximation
    in_library: Location | None = None  # where it really is, if `location` is the user's line that leads into a library


class Label(NamedTuple):
    """A place that belongs to a finding without being one of its accesses, such as an array's declaration."""

    location: Location
    text: str


class Circumstances(NamedTuple):
    """What it takes for a finding to happen. An input is invented if the witness chose it and nothing fixes it."""

    arguments: tuple[str, ...] = ()  # those of the finding's `values` that bear on it
    invented_sizes: tuple[str, ...] = ()  # arguments, and dimensions such as "blockDim.x"
    invented_contents: tuple[str, ...] = ()  # arrays


class Acceptance(NamedTuple):
    """Why a finding or a verdict does not fail the build."""

    by: Literal["comment", "baseline"]
    reason: str


class Touch(NamedTuple):
    """Bytes of a finding's array that a thread accessed in the witness's run."""

    block: Triple
    thread: Triple
    offset: int
    size: int
    mode: Mode
    line: int


class Picture(NamedTuple):
    """The accesses around a race, in the phase in which it happens."""

    touches: tuple[Touch, ...]
    conflict: tuple[Touch, Touch]  # in the order of the finding's accesses
    element_size: int


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    accesses: tuple[Access, ...]  # two for a race or a divergence, one for a memory fault
    confirmed: bool
    replayed: bool = False
    approximation_class: ApproximationClass = "CIDI"
    approximated: tuple[str, ...] = ()  # source variables
    array: str | None = None
    element: str | None = None  # "tile[1][0]", "p[3].mass"
    values: Mapping[str, int | float] = field(default_factory=dict)  # arguments and invented memory contents
    witness: Witness | None = None
    explanations: tuple[str, ...] = ()  # why the synchronisation that is there does not help
    accepted: Acceptance | None = None
    picture: Picture | None = None  # made only for the HTML report
    labels: tuple[Label, ...] = ()
    circumstances: Circumstances | None = None
    forbidden: bool = False  # a divergence that is a barrier which PTX forbids; `explanations` has the rule
    endless: bool = False  # a divergence that is a wait which never ends; `explanations` says what it lacks
    language: Language = "CUDA"  # in whose words it is told

    @property
    def lines(self) -> frozenset[tuple[str, int]]:
        return frozenset((access.location.file, access.location.line) for access in self.accesses)

    @property
    def key(self) -> FindingKey:
        return self.kind, self.lines


@dataclass(frozen=True)
class MemoryResult:
    """The verdict on a kernel's memory faults. It stands beside the verdict on races, and neither changes the other."""

    verdict: MemoryVerdict
    conditions: tuple[str, ...] = ()
    reason: str | None = None  # with its source line, for `unknown`
    findings: tuple[Finding, ...] = ()
    assumptions: tuple[str, ...] = ()  # those that the verdict on races does not list
    accepted: Acceptance | None = None  # for a verdict with no finding


@dataclass(frozen=True)
class KernelResult:
    """The verdict on one kernel under one launch."""

    name: str
    location: Location
    verdict: Verdict
    method: Literal["static", "amplification", "run"] = "static"
    seconds: float = 0.0
    assumptions: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    reason: str | None = None  # with its source line, for `unknown`
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    launch: str | None = None  # where the source makes this launch
    accepted: Acceptance | None = None  # for a verdict with no finding
    interrupted: bool = False  # the clock, a lack of memory or a crash cut a run short, as `notes` or `reason` says
    memory: MemoryResult | None = None  # None if memory was not checked

    @property
    def races_checked(self) -> bool:
        """If not, `verdict` is `unknown` and counts for nothing."""
        return self.reason != RACES_NOT_CHECKED


class FileError(NamedTuple):
    """An error or a note."""

    file: str  # empty if it concerns no one file
    message: str


class Notice(FileError):
    """A note that the text report shows without being asked."""

    __slots__ = ()


class NotChecked(NamedTuple):
    """A file that may hold kernels and was passed over. It leaves the exit code alone."""

    file: str
    kind: str  # what the summary counts it as: "HIP", "OpenCL", "ignored by git"
    reason: str


@dataclass(frozen=True)
class Report:
    kernels: tuple[KernelResult, ...] = ()
    errors: tuple[FileError, ...] = ()
    notes: tuple[FileError, ...] = ()
    files: tuple[str, ...] = ()  # the user's files that were read
    sources: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # of files that are not on disk
    not_checked: tuple[NotChecked, ...] = ()
    of_folder: bool = False  # the user gave a folder, and wants to hear only of what needs attention

    @property
    def verdict(self) -> Verdict:
        """That of the worst kernel. What an error kept from being checked counts as `unknown`."""
        verdicts: list[Verdict] = ["unknown"] if self.errors or not self.kernels else []
        return min(verdicts + [kernel.verdict for kernel in self.kernels], key=get_args(Verdict).index)
