"""The `raceproof` command. This module only starts and ends the process; `group` finds the subcommand.

A small file is checked in a fraction of a second, so the time to start and to exit counts, and imports are put off.
"""

import gc
import os
import signal
import sys
from typing import NoReturn


class _Stopped(BaseException):
    """A signal asked the process to end. Unwinding ends the workers and removes temporary files."""


def main() -> NoReturn:
    # The imports make many objects and no garbage, and NumPy needs no pool of threads here.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A standard stream that was closed would otherwise lend its number to a worker's pipe.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _stop)
        from raceproof.cli.group import execute

        code = execute(sys.argv[1:])
    except _Stopped as stop:
        # Dying of the signal, unlike an exit code, also stops a shell loop around this command.
        signal.signal(stop.args[0], signal.SIG_DFL)
        signal.raise_signal(stop.args[0])
        code = 128 + stop.args[0]
    # All output is flushed by now, and tearing the interpreter down would only cost time.
    os._exit(code)


def _stop(number: int, _: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)
    raise _Stopped(number)
