"""Runs a function in a forked process, so that a hang or a crash cannot harm the caller.

A fork inherits all that the parent has imported and compiled, so only the answer crosses a pipe. The child leads a
process group, which holds whatever it starts, such as clang. The whole group is killed when the parent ends the child,
and also when the parent itself dies.
"""

import contextlib
import fcntl
import os
import select
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

_LENGTH_BYTES = 8
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# The parent's ends of all pipes. A child must not hold its siblings' open, even those of another thread.
_parent_ends: set[int] = set()
_forking = threading.Lock()


class ChildDiedError(Exception):
    """The child ended without an answer. The message names the signal or the exit code."""


class Child:
    """Starts at once, or raises OSError. The owner must call `end`, or use it in a `with` statement."""

    def __init__(self, work: Callable[[], bytes]) -> None:
        self._received = bytearray()
        self._exit_code: int | None = None
        self.pid = 0
        try:
            self._start(work)
        except BaseException:
            if self.pid:  # a Ctrl-C that was held back during the fork
                self.end()
            raise

    def _start(self, work: Callable[[], bytes]) -> None:
        with _exclusively(), contextlib.ExitStack() as child_ends, contextlib.ExitStack() as unless_started:
            self._answers, answers_out = os.pipe()
            child_ends.callback(os.close, answers_out)
            unless_started.callback(os.close, self._answers)
            lifeline_in, self._lifeline = os.pipe()
            child_ends.callback(os.close, lifeline_in)
            unless_started.callback(os.close, self._lifeline)
            self.pid = os.fork()
            _parent_ends.update((self._answers, self._lifeline))
            if self.pid == 0:
                _serve(work, answers_out, lifeline_in)
            unless_started.pop_all()
            # Both sides do this, so that the group exists whichever runs first.
            with contextlib.suppress(OSError):
                os.setpgid(self.pid, self.pid)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def fileno(self) -> int:
        return self._answers

    def answer(self) -> bytes | None:
        """What the work returned, or None if that has not all arrived. Never blocks. Raises ChildDiedError."""
        # The pipe alone does not tell: it stays open for as long as a child of the child holds it.
        has_exited = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        while wait_for_any([self], 0):
            chunk = os.read(self._answers, 2**20)
            self._received += chunk
            if len(self._received) == _LENGTH_BYTES + int.from_bytes(self._received[:_LENGTH_BYTES]):
                return bytes(memoryview(self._received)[_LENGTH_BYTES:])
            if not chunk:
                has_exited = True
                break
        if has_exited:
            code = self.end()
            raise ChildDiedError(signal.strsignal(-code) if code < 0 else f"exit code {code}")
        return None

    def end(self) -> int:
        """Kills the child's group, and gives the child's exit code: negative for a signal."""
        with _exclusively():
            if self._exit_code is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(self.pid, signal.SIGKILL)
                for pipe in (self._answers, self._lifeline):
                    _parent_ends.remove(pipe)
                    os.close(pipe)
                self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            return self._exit_code


def wait_for_any(children: Sequence[Child], seconds: float) -> bool:
    """Waits until one of them has written or ended, or the time is up. Says whether one has."""
    poller = select.poll()
    for child in children:
        poller.register(child, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


@contextlib.contextmanager
def _exclusively() -> Iterator[None]:
    """Neither another thread nor Ctrl-C may come between a fork and the record of its pipes."""
    with _forking:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(work: Callable[[], bytes], answers: int, lifeline: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        _die_with_parent(lifeline)
        while _parent_ends:
            os.close(_parent_ends.pop())
        _forking.release()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, set())
        with contextlib.suppress(OSError):
            os.dup2(2, 1)  # standard output belongs to the report
        payload = work()
        with open(answers, "wb", closefd=False) as stream:
            stream.write(len(payload).to_bytes(_LENGTH_BYTES))
            stream.write(payload)
    finally:
        os._exit(1)


def _die_with_parent(lifeline: int) -> None:
    """Has Linux kill this whole process group when the pipe's other end closes, even if the parent was killed."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
