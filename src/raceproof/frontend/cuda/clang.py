"""Runs clang within limits on time and memory."""

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Callable
from typing import NamedTuple

from raceproof.frontend.cuda.toolchain import clang_command

MAX_SECONDS = 300
MAX_MEMORY_BYTES = 6 << 30
MAX_OUTPUT_BYTES = 512 << 20

# These would add the host's headers or flags behind the user's back.
_IGNORED_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "CCC_OVERRIDE_OPTIONS")


class Outcome(NamedTuple):
    succeeded: bool
    message: str


def run_clang(arguments: list[str], meanwhile: Callable[[], object] | None = None) -> Outcome:
    environment = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    command = [*clang_command(), "-fno-crash-diagnostics", "-fno-color-diagnostics", *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment
    ) as process:
        limits = {resource.RLIMIT_AS: MAX_MEMORY_BYTES, resource.RLIMIT_FSIZE: MAX_OUTPUT_BYTES}
        for kind, limit in {**limits, resource.RLIMIT_CPU: MAX_SECONDS, resource.RLIMIT_CORE: 0}.items():
            # Clang may be done already, or the user's own limit may be lower.
            with contextlib.suppress(OSError, ValueError):
                resource.prlimit(process.pid, kind, (limit, limit))
        try:
            if meanwhile:
                meanwhile()
            message = process.communicate(timeout=MAX_SECONDS)[1].decode(errors="replace").strip()
        except subprocess.TimeoutExpired:
            return Outcome(False, f"clang did not finish within {MAX_SECONDS} s")
        finally:
            process.kill()
    if "out of memory" in message or "bad_alloc" in message:
        message = f"clang needed more than {MAX_MEMORY_BYTES >> 30} GB of memory"
    elif process.returncode < 0:
        message = f"clang crashed ({signal.strsignal(-process.returncode)})\n{message[:2000]}".strip()
    return Outcome(process.returncode == 0, message)
