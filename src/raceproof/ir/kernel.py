"""A kernel with every call inlined, in SSA form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from raceproof.core.source import Location
from raceproof.ir.instructions import Block, Instruction
from raceproof.ir.target import NVIDIA, Target
from raceproof.ir.values import Allocation, Register


@dataclass(eq=False)
class Parameter:
    """A scalar or pointer argument. A struct argument is split into these, named `p.width` or `p.dims[2]`."""

    name: str
    register: Register
    signed: bool = False
    pointee: Allocation | None = None  # for a pointer; it has the parameter's name
    position: int = 0  # which of the source's arguments it is, or is part of
    offset: int = 0  # its bytes' place in that argument


@dataclass(eq=False)
class Kernel:
    name: str  # as the source spells it: "reduce<float, 256>"
    location: Location
    parameters: list[Parameter]
    allocations: list[Allocation]  # all that it can name: pointees, variables, and local arrays
    blocks: list[Block]  # the entry first, which nothing jumps to; all are reachable
    max_threads: int | None = None  # from `__launch_bounds__`
    # Pointer arguments put `constant + scale * NAME_offset` bytes after another: anchor, constant, scale.
    displaced: tuple[tuple[Parameter, str, int, int], ...] = ()
    target: Target = NVIDIA
    # In blocks: from `__cluster_dims__`, or from the launch once `passes.launch_binding` has run. None: no clusters.
    cluster: tuple[int, int, int] | None = None
    language: Literal["CUDA", "Triton", "Numba"] = "CUDA"  # only for the wording of reports
    premises: tuple[str, ...] = ()  # what its code was simplified under, which each result lists

    @property
    def most_threads(self) -> int:
        """In one block."""
        return self.max_threads or self.target.max_threads

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def parameter(self, name: str) -> Parameter | None:
        return next((parameter for parameter in self.parameters if parameter.name == name), None)
