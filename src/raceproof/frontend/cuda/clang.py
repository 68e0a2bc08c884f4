"""Runs clang as a process of its own, within limits on time, memory and output."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from raceproof.core import observations
from raceproof.frontend.cuda.toolchain import clang_command

MAX_SECONDS = 300
MAX_MEMORY_BYTES = 6 << 30
MAX_OUTPUT_BYTES = 512 << 20
SLOW_CPU_SECONDS = (10.0, 80.0)  # when a compilation is examined for a reason why it will never end

_POLL_SECONDS = 0.5
# These would add the host's headers or flags behind the user's back.
_IGNORED_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS")


class ClangResult(NamedTuple):
    succeeded: bool
    message: str


@contextlib.contextmanager
def clang_process(arguments: list[str], stdout: int, stderr: int, seconds: int) -> Iterator[subprocess.Popen[bytes]]:
    """The process ends with the `with` statement, or after `seconds` of CPU time."""
    environment = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    command = [*clang_command(), "-fno-crash-diagnostics", "-fno-color-diagnostics", *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, env=environment) as process:
        limits = {resource.RLIMIT_AS: MAX_MEMORY_BYTES, resource.RLIMIT_FSIZE: MAX_OUTPUT_BYTES}
        for kind, limit in {**limits, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}.items():
            # Clang may be done already, or the user's own limit may be lower.
            with contextlib.suppress(OSError, ValueError):
                resource.prlimit(process.pid, kind, (limit, limit))
        try:
            yield process
        finally:
            process.kill()


def run_clang(
    arguments: list[str],
    meanwhile: Callable[[], object] = lambda: None,
    when_slow: Callable[[float], str | None] = lambda _: None,
) -> ClangResult:
    """`when_slow` is given the CPU time used so far. If it returns an error, the compilation ends with that."""
    deadline, checkpoints = time.monotonic() + MAX_SECONDS, list(SLOW_CPU_SECONDS)
    with clang_process(arguments, subprocess.DEVNULL, subprocess.PIPE, MAX_SECONDS) as process:
        meanwhile()
        while (message := _errors_once_ended(process)) is None:
            if time.monotonic() > deadline:
                return _cut_short(f"clang did not finish within {MAX_SECONDS} s")
            if checkpoints and _cpu_seconds(process.pid) > checkpoints[0] and (error := when_slow(checkpoints.pop(0))):
                return ClangResult(False, error)
    if "out of memory" in message or "bad_alloc" in message:
        return _cut_short(f"clang needed more than {MAX_MEMORY_BYTES >> 30} GB of memory")
    if process.returncode < 0:
        return _cut_short(f"clang crashed ({signal.strsignal(-process.returncode)})\n{message[:2000]}".strip())
    return ClangResult(process.returncode == 0, message)


def _cut_short(message: str) -> ClangResult:
    """On another day clang may get further, so no result that follows from this is cached."""
    observations.current().is_repeatable = False
    return ClangResult(False, message)


def _errors_once_ended(process: subprocess.Popen[bytes]) -> str | None:
    try:
        return process.communicate(timeout=_POLL_SECONDS)[1].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        return None


def _cpu_seconds(pid: int) -> float:
    with open(f"/proc/{pid}/stat") as status:
        user, system = status.read().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
