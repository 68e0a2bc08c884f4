"""Compiles CUDA text and reads its kernels, each of which must be valid."""

from functools import cache

from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.printer import show_instruction
from raceproof.ir.validator import validate_kernel


class File:
    """Compiled on first use."""

    def __init__(self, text, instances=(), **options):
        self.text = text
        source = Source("kernels.cu", text.encode())
        self.module = cache(lambda: compile_source(source, CompileOptions(**options), instances))

    def __getitem__(self, name):
        (entry,) = (entry for entry in self.module().kernels if entry.matches(name))
        kernel = self.module().load(entry)
        validate_kernel(kernel)
        return kernel

    def all(self, name, *kinds):
        return [instruction for instruction in self[name].instructions() if isinstance(instruction, kinds)]

    def shown(self, name, *kinds):
        """Those instructions as text, without their results."""
        return [show_instruction(each).rpartition(" = ")[2] for each in self.all(name, *kinds)]

    def line_of(self, text):
        return next(number for number, line in enumerate(self.text.splitlines(), 1) if text in line)
