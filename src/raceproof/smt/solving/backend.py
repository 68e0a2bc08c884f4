"""The one wrapper around z3. It speaks SMT-LIB text to the C library, which is far cheaper than z3's Python objects."""

import ctypes
import re
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

Status = Literal["sat", "unsat", "unknown"]

# Limits count z3's steps, so that answers do not depend on the machine's load. Its nonlinear engine does not always
# count, so the clock backs them up.
_SLOWEST_STEPS_PER_SECOND = 100_000
_VALUE = re.compile(r"\(t\d+\s+(?:(\d+)|\(- (\d+)\)|#x(\w+)|#b(\d+))\)")
_ERROR_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint)(lambda context, code: None)


class OutOfTimeError(Exception):
    pass


@cache
def _library() -> ctypes.CDLL:
    spec = find_spec("z3")
    assert spec and spec.origin
    library = ctypes.CDLL(str(Path(spec.origin).parent / "lib" / "libz3.so"))
    library.Z3_mk_context.restype = ctypes.c_void_p
    library.Z3_eval_smtlib2_string.restype = ctypes.c_char_p
    return library


_library()  # at import, so that forked workers inherit it


class Z3:
    """One solver, on whose stack each query lives between a push and a pop."""

    def __init__(self, logic: str, deadline: float) -> None:
        self.deadline = deadline
        self._context = ctypes.c_void_p(_library().Z3_mk_context(None))
        _library().Z3_set_error_handler(self._context, _ERROR_HANDLER)
        self._depth = 0
        self._send(f"(set-logic {logic})")

    def close(self) -> None:
        _library().Z3_del_context(self._context)

    def _send(self, commands: str) -> str:
        answer: str = _library().Z3_eval_smtlib2_string(self._context, commands.encode()).decode()
        if "(error" in answer and "resource limit" not in answer and "canceled" not in answer:
            raise RuntimeError(f"z3 refused a query: {answer.strip()}")
        return answer

    def start(self, script: str) -> None:
        """Replaces the current query."""
        self._send(f"(pop {self._depth})(push){script}")
        self._depth = 1

    def extend(self, script: str) -> None:
        self._send(script)

    def check(self, steps: int, assuming: str = "") -> Status:
        seconds = min(self.deadline - time.monotonic(), 1 + steps / _SLOWEST_STEPS_PER_SECOND)
        if seconds <= 0:
            raise OutOfTimeError
        answer = self._send(
            f"(set-option :rlimit {steps})(set-option :timeout {int(seconds * 1000) + 1})"
            f"(check-sat-assuming ({assuming}))(set-option :rlimit 0)"
        ).strip()
        return "sat" if answer == "sat" else "unsat" if answer == "unsat" else "unknown"

    def values(self, names: list[str]) -> list[int] | None:
        """Bit-vectors come as unsigned numbers."""
        found = _VALUE.findall(self._send(f"(get-value ({' '.join(names)}))")) if names else []
        if len(found) != len(names):
            return None
        return [
            int(plain)
            if plain
            else -int(negative)
            if negative
            else int(hexadecimal, 16)
            if hexadecimal
            else int(bits, 2)
            for plain, negative, hexadecimal, bits in found
        ]
