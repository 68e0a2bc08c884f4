"""Finds the functions of CuTe that compute only types, so that their calls need not be read.

    auto layout = composition(Layout<_64, _1>{}, Layout<_8, _2>{});       // thousands of calls, and no value

Such a function is straight-line code that touches only its own variables, calls only its like, and returns nothing or
bytes that nothing has written. Unoptimised, these are most of a kernel that uses CuTe. They are recognised in the text,
which is much faster than parsing them.
"""

import re
from enum import Enum, auto

from raceproof.frontend.llvm.program import NAME, LlvmProgram

_LIBRARY = re.compile(r"_Z+NK?R?(?:4cute|7cutlass)")
_STATEMENT = re.compile(r"\n  (?:(%\d+) = )?(\w+) (.*)")
_ADDRESS = re.compile(r", ptr (%\d+)(?:, align|, i\d)")
_CALLEE = re.compile(rf"@({NAME})\(")
_BY_VALUE = re.compile(r"byval\(.*?\) align \d+ ([^,) ]+)")
_VALUE = re.compile(r"%\d+")
_ONLY_COMPUTE = frozenset(
    ("add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "icmp", "sext", "zext", "trunc")
)
_MAX_DEPTH = 150


class _Does(Enum):
    SOMETHING = auto()
    ONLY_RETURN = auto()
    NOTHING = auto()


class HollowFunctions:
    def __init__(self, program: LlvmProgram) -> None:
        self._program = program
        self._known: dict[str, _Does] = {}

    def __contains__(self, symbol: str) -> bool:
        return self._does(symbol, 0) is _Does.NOTHING

    def _does(self, symbol: str, depth: int) -> _Does:
        if symbol not in self._known:
            self._known[symbol] = _Does.SOMETHING  # for a recursive call
            if _LIBRARY.match(symbol) and self._program.defines(symbol) and depth < _MAX_DEPTH:
                self._known[symbol] = self._read(self._program.text_of(f"@{symbol}"), depth)
        return self._known[symbol]

    def _read(self, text: str, depth: int) -> _Does:
        # `homes` has the variable that each of the function's own addresses lies in.
        homes = {each: each for each in _BY_VALUE.findall(text[: text.index("\n")])}
        written, empty = set(homes), set[str]()
        for result, op, rest in _STATEMENT.findall(text):
            address = (
                found[1] if op in ("load", "store", "getelementptr") and (found := _ADDRESS.search(rest)) else None
            )
            home = homes.get(address or "")
            if op == "alloca":
                homes[result] = result
            elif op == "getelementptr":
                homes.update({result: home} if home else {})
            elif op in ("load", "store") and home and not rest.startswith(("volatile", "atomic")):
                if op == "load" and home not in written:
                    empty.add(result)
                elif op == "store" and rest.partition(", ptr %")[0].rpartition(" ")[2] not in empty:
                    written.add(home)
            elif op == "call" and (callee := _CALLEE.search(rest)):
                does = self._does(callee[1], depth + 1)
                if does is _Does.SOMETHING or not all(each in homes for each in _BY_VALUE.findall(rest)):
                    return _Does.SOMETHING
                empty.update([result] * (does is _Does.NOTHING))
            elif op == "ret":
                is_empty = rest.startswith("void") or (rest[0] == "%" and not empty.isdisjoint(_VALUE.findall(rest)))
                return _Does.NOTHING if is_empty else _Does.ONLY_RETURN
            elif op not in _ONLY_COMPUTE:
                break
        return _Does.SOMETHING
