"""Compiles CUDA text and runs it in the emulator."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from raceproof.dynamic.emulator import Buffer, Emulator, Setup
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import Rules


def triple(size):
    return (size, 1, 1) if isinstance(size, int) else (*size, 1, 1)[:3]


class Kernels:
    """A file of kernels, compiled on first use."""

    def __init__(self, text):
        self.text = text
        self.module = cache(self._compile)
        self.emulator = cache(self._emulator)

    def _compile(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernels.cu")
            path.write_text(self.text)
            return compile_source(Source(str(path)), CompileOptions())

    def kernel(self, name):
        return self.module().load(next(entry for entry in self.module().kernels if entry.name == name))

    def _emulator(self, name, rules):
        return Emulator(self.kernel(name), rules)

    def run(self, name, block=1, grid=1, rules=None, arrays=None, progress=None, **setup):
        buffers = {key: Buffer(array.tobytes(), array.nbytes) for key, array in (arrays or {}).items()}
        setup["buffers"] = {**buffers, **setup.get("buffers", {})}
        return self.emulator(name, rules or Rules()).run(Setup(triple(block), triple(grid), **setup), progress)

    def compute(self, name, block=1, grid=1, arguments=None, options=None, **arrays):
        """The arrays after a run that must be clean."""
        run = self.run(name, block, grid, arrays=arrays, outputs=arrays, arguments=arguments or {}, **options or {})
        assert (run.stop, run.races) == (None, ())
        return {
            key: np.frombuffer(run.outputs[key].data, array.dtype).reshape(array.shape) for key, array in arrays.items()
        }

    def marked(self, conflict):
        """The comments that end the two lines."""
        lines = self.text.splitlines()
        sides = (conflict.first, conflict.second)
        return sorted(lines[side.instruction.location.line - 1].partition("// ")[2] for side in sides)

    def pairs(self, run):
        assert run.stop is None
        return sorted(map(self.marked, run.races))
