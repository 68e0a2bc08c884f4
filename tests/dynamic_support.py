"""Kernels from strings, and launches from keywords, for the dynamic engine's tests."""

import time
from functools import cache

from raceproof.core.expression import parse
from raceproof.dynamic import DynamicEngine
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.launch import OPEN, Launch, Rules, with_defaults


@cache
def _module(text):
    return compile_source(Source("k.cu", text.encode()), CompileOptions())


def kernel_in(text, name):
    module = _module(text)
    return module.load(next(entry for entry in module.kernels if entry.name == name))


def launch(block=None, grid=None, assume=(), arrays=None, aliases=(), **arguments):
    return Launch(
        (block, 1, 1) if block else OPEN,
        (grid, 1, 1) if grid else OPEN,
        arguments=arguments,
        arrays=arrays or {},
        assumptions=tuple(map(parse, assume)),
        aliases=aliases,
    )


def engine(kernel, start, **rules):
    return DynamicEngine(kernel, with_defaults(start, kernel)[0], Rules(**rules), time.monotonic() + 60)


def line_with(text, part):
    (number,) = (number for number, line in enumerate(text.splitlines(), 1) if part in line)
    return number
