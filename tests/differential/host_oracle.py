"""Builds generated host programs as native code with the bundled compiler, and runs them under host_launch_log.cpp."""

import ctypes
import os
import subprocess
from itertools import count
from pathlib import Path
from typing import NamedTuple

from differential.oracle import HERE, ZIG
from raceproof.frontend import CompileOptions
from raceproof.frontend.cuda.toolchain import language_arguments, prelude

MAX_LAUNCHES = 3000
WORDS = 10  # that the log has for each
POINTERS = ("in", "out", "also")
# Undefined arithmetic ends a run, since no verdict covers what follows.
SANITISED = "signed-integer-overflow,integer-divide-by-zero,shift-exponent,float-cast-overflow"


class ObservedLaunch(NamedTuple):
    grid: int
    block: int
    n: int
    pointers: tuple[tuple[int, int] | None, ...]  # the buffer and the offset of each; None for a null pointer
    sizes: tuple[int, ...]  # of each pointer's buffer
    zeros: tuple[bool, ...]  # whether that holds nothing else


class HostOracle:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._numbers = count()
        built = self.folder / "log.o"
        flags = ["-c", "-O1", "-w", "-fPIC", "-fno-exceptions", "-std=c++20"]
        subprocess.run([ZIG, "c++", *flags, HERE / "host_launch_log.cpp", "-o", built], check=True)
        self._runtime = ctypes.CDLL(self._link(built))
        self._programs = None

    def _link(self, *objects):
        library = str(self.folder / f"host{next(self._numbers)}.so")
        subprocess.run([ZIG, "ld.lld", "-shared", "-Bsymbolic", *objects, "-o", library], check=True)
        return library

    def load(self, source):
        """Replaces the programs that can be run."""
        built = self.folder / "programs.o"
        options = CompileOptions(host=True)
        flags = [*language_arguments(options), "-include", prelude(options), "-c", "-fPIC"]
        flags += ["-fno-exceptions", "-fno-rtti"]
        subprocess.run([ZIG, "clang", *flags, f"-fsanitize={SANITISED}", source, "-o", built], check=True)
        self._programs = ctypes.CDLL(self._link(built, self._runtime._name), os.RTLD_LAZY)

    def run(self, program, n, m, seed):
        """The launches that CUDA would accept, each after its kernel's name."""
        names = (f"{program.prefix}{number}" for number in range(program.kernels))
        kernels = {ctypes.cast(self._programs[f"__device_stub__{name}"], ctypes.c_void_p).value: name for name in names}
        log = (ctypes.c_int64 * (WORDS * MAX_LAUNCHES))()
        entries = (self._programs[program.prefix + name] for name in ("setup", "run"))
        for start in range(0, WORDS * self._runtime.observe(*entries, n, m, seed, log), WORDS):
            kernel, grid, block, *addresses, argument = log[start : start + 7]
            buffers = list(dict.fromkeys(address >> 32 for address in addresses))
            pointers = tuple((buffers.index(each >> 32), each % 2**32) if each else None for each in addresses)
            states = log[start + 7 : start + WORDS]
            sizes, zeros = tuple(each // 2 for each in states), tuple(bool(each % 2) for each in states)
            if 0 < grid * block < 2**31:
                yield kernels[kernel], ObservedLaunch(grid, block, argument, pointers, sizes, zeros)
