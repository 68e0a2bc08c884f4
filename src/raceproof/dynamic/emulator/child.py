"""Compiles and runs in a forked process, so that neither LLVM nor a kernel can harm or hang the caller."""

import ctypes
import faulthandler
import gc
import mmap
import os
import resource
import select
import signal
import struct
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from raceproof.dynamic.emulator import libraries
from raceproof.dynamic.emulator.codegen import Code
from raceproof.dynamic.emulator.jit import Loaded, compile_code, load

TICK_SECONDS = 0.2
# The runtime watches the deadline itself, so as to hand over what it found. This is for when it cannot.
GRACE_SECONDS = 1.0
_LENGTH = struct.Struct("<Q")
_COUNTERS = struct.Struct("<QQ")


class Answer(NamedTuple):
    machine_code: bytes  # empty if the job did not compile
    events: memoryview


class ChildError(Exception):
    pass


class OverdueError(Exception):
    pass


class Job(NamedTuple):
    code: Code
    symbols: dict[str, int]
    optimise: bool
    loaded: Loaded | None  # if an earlier job compiled it
    plan: Any


def execute(job: Job, deadline: float, progress: Callable[[int, int], None]) -> Answer:
    """`progress` is given the blocks that have ended, and the accesses made."""
    with mmap.mmap(-1, _COUNTERS.size) as counters:
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0):
            try:
                pid = os.fork()
                if pid == 0:
                    _serve(job, writing, counters)
            finally:
                os.close(writing)
            try:
                return _receive(reading, deadline, lambda: progress(*_COUNTERS.unpack_from(counters)))
            except EOFError:
                ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
                by_signal = ended and ended.si_code != os.CLD_EXITED
                raise ChildError(signal.strsignal(ended.si_status) if ended and by_signal else "no answer") from None
            finally:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _receive(pipe: int, deadline: float, tick: Callable[[], None]) -> Answer:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)

    def read(size: int) -> memoryview:
        view, filled = memoryview(bytearray(size)), 0
        while filled < size:
            while not poller.poll(TICK_SECONDS * 1000):
                if time.monotonic() > deadline + GRACE_SECONDS:
                    raise OverdueError
                tick()
            count = os.readv(pipe, [view[filled:]])
            if not count:
                raise EOFError
            filled += count
        return view

    def message() -> memoryview:
        return read(_LENGTH.unpack(read(_LENGTH.size))[0])

    if error := bytes(message()):
        raise ChildError(error.decode(errors="replace"))
    return Answer(bytes(message()), message())


def _serve(job: Job, pipe: int, counters: mmap.mmap) -> NoReturn:
    try:
        with open(pipe, "wb") as stream:
            try:
                _isolate()
                messages = [b"", *_run(job, counters)]
            except Exception as problem:
                messages = [f"{type(problem).__name__}: {problem}"[:500].encode(errors="replace")]
            for message in messages:
                stream.write(_LENGTH.pack(len(message)))
                stream.write(message)
    finally:
        os._exit(0)


def _isolate() -> None:
    gc.disable()
    faulthandler.disable()
    libraries.runtime().rp_die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    # Ctrl-C is the parent's to handle.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _run(job: Job, counters: mmap.mmap) -> tuple[bytes, Any]:
    machine_code = b"" if job.loaded else compile_code(job.code, job.optimise)
    loaded = job.loaded or load(machine_code, job.symbols)
    job.plan.kernel = loaded.address
    job.plan.stack_size = job.code.stack_size
    job.plan.slot_count = job.code.slot_count
    job.plan.progress = ctypes.addressof(ctypes.c_char.from_buffer(counters))
    size = ctypes.c_uint64()
    events = libraries.runtime().rp_run(ctypes.byref(job.plan), ctypes.byref(size))
    return machine_code, (ctypes.c_char * size.value).from_address(events)
