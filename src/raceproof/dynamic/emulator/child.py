"""Compiles and runs in a forked process, so that neither LLVM nor a kernel can harm or hang the caller."""

import ctypes
import faulthandler
import gc
import mmap
import os
import pickle
import resource
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from raceproof.core.child import Child, ChildDiedError, wait_for_any
from raceproof.dynamic.emulator import libraries
from raceproof.dynamic.emulator.codegen import Code
from raceproof.dynamic.emulator.jit import Loaded, compile_code, load

TICK_SECONDS = 0.2
# The runtime watches the deadline itself, so as to hand over what it found. This is for when it cannot.
GRACE_SECONDS = 1.0
_COUNTERS = struct.Struct("<QQ")


class ChildReply(NamedTuple):
    machine_code: bytes  # empty if the job did not compile
    events: memoryview


class ChildError(Exception):
    pass


class OverdueError(Exception):
    pass


class ChildJob(NamedTuple):
    code: Code
    symbols: dict[str, int]
    optimise: bool
    loaded: Loaded | None  # if an earlier job compiled it
    plan: Any


def execute(job: ChildJob, deadline: float, progress: Callable[[int, int], None]) -> ChildReply:
    """`progress` is given the blocks that have ended, and the accesses made."""
    with mmap.mmap(-1, _COUNTERS.size) as counters:
        try:
            with Child(lambda: _serve(job, counters)) as child:
                while (payload := child.answer()) is None:
                    if not wait_for_any([child], TICK_SECONDS):
                        if time.monotonic() > deadline + GRACE_SECONDS:
                            raise OverdueError
                        progress(*_COUNTERS.unpack_from(counters))
        except ChildDiedError as death:
            raise ChildError(death) from None
    error, machine_code, events = pickle.loads(payload)
    if error:
        raise ChildError(error)
    return ChildReply(machine_code, memoryview(events))


def _serve(job: ChildJob, counters: mmap.mmap) -> bytes:
    gc.disable()
    faulthandler.disable()
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        machine_code, events = _run(job, counters)
        return pickle.dumps(("", machine_code, pickle.PickleBuffer(events)), protocol=5)
    except Exception as problem:
        return pickle.dumps((f"{type(problem).__name__}: {problem}"[:500], b"", b""))


def _run(job: ChildJob, counters: mmap.mmap) -> tuple[bytes, Any]:
    machine_code = b"" if job.loaded else compile_code(job.code, job.optimise)
    loaded = job.loaded or load(machine_code, job.symbols)
    job.plan.kernel = loaded.address
    job.plan.stack_size = job.code.stack_size
    job.plan.slot_count = job.code.slot_count
    job.plan.progress = ctypes.addressof(ctypes.c_char.from_buffer(counters))
    size = ctypes.c_uint64()
    events = libraries.runtime().rp_run(ctypes.byref(job.plan), ctypes.byref(size))
    return machine_code, (ctypes.c_char * size.value).from_address(events)
