"""A PTX file: lists its kernels, and loads one at a time as IR."""

from functools import cached_property
from io import BytesIO, TextIOWrapper
from typing import TYPE_CHECKING

from raceproof.core.source import Location
from raceproof.frontend.llvm.module import KernelEntry
from raceproof.frontend.ptx.outline import read_outline
from raceproof.frontend.ptx.signature import signature_of

if TYPE_CHECKING:
    from raceproof.ir.kernel import Kernel


class PtxModule:
    def __init__(self, contents: bytes, path: str) -> None:
        """Raises InputError for a file that is not PTX."""
        self.path = path
        self.outline = read_outline(TextIOWrapper(BytesIO(contents), "utf-8-sig", "replace").read(), path)

    @cached_property
    def kernels(self) -> list[KernelEntry]:
        return [
            KernelEntry(signature_of(symbol).name, Location(self.path, function.line), symbol, (symbol,))
            for symbol, function in self.outline.functions.items()
            if function.is_kernel and function.body
        ]

    def directives(self, entry: KernelEntry) -> dict[str, list[int]]:
        return self.outline.functions[entry.symbol].directives

    def load(self, entry: KernelEntry) -> "Kernel":
        """Raises UndecidedError for a kernel that cannot be read, or is past a limit."""
        from raceproof.frontend.ptx.reader import read_ptx_kernel

        return read_ptx_kernel(self.outline, self.outline.functions[entry.symbol], entry.location)
