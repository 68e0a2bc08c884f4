"""Finds the template that keeps a slow compilation from ending.

    template <int N, long A> __device__ int f() { return N ? f<N - 1, 2 * A>() + f<N - 1, 2 * A + 1>() : A; }

`f<40, 1>` is only 40 deep, so clang's limit on depth never stops its 2^40 instances. A second clang lists the
instantiations as it makes them. If one of the user's templates passes a limit, that becomes an ordinary error at its
line, and recovery leaves the template out and keeps the file's other kernels.
"""

import math
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from raceproof.frontend.cuda.clang import clang_process

MAX_RECURSIVE_INSTANCES = 10_000  # of one template, from one use


class _Instantiation(NamedTuple):
    template: str  # where it is defined, as FILE:LINE:COLUMN
    use: str  # likewise


def find_runaway(arguments: list[str], seconds: float, is_users: Callable[[str], bool]) -> str | None:
    """An error in clang's form, if one shows within this much CPU time. `is_users` takes a file's name."""
    listing = [*arguments, "-fsyntax-only", "-Xclang", "-templight-dump"]
    is_users = cache(is_users)
    with clang_process(listing, subprocess.PIPE, subprocess.DEVNULL, math.ceil(seconds)) as process:
        stack: list[_Instantiation] = []
        recursions: Counter[str] = Counter()
        for event in _events(process.stdout or ()):
            if event is None:
                stack.pop()
                if not stack:
                    recursions.clear()
                continue
            if is_users(event.template.rsplit(":", 2)[0]) and any(event.template == each.template for each in stack):
                recursions[event.template] += 1
            stack.append(event)
            if recursions[event.template] > MAX_RECURSIVE_INSTANCES:
                return _error(stack)
    return None


def _events(lines: Iterable[bytes]) -> Iterator[_Instantiation | None]:
    """Each instantiation as it begins, and None as it ends. Clang writes a YAML document of five lines for each."""
    fields: dict[bytes, bytes] = {}
    for line in lines:
        key, _, value = line.partition(b":")
        fields[key] = value.strip()
        if key == b"poi" and fields.get(b"kind") == b"TemplateInstantiation":
            places = (fields[name][1:-1].decode(errors="replace").replace("''", "'") for name in (b"orig", b"poi"))
            yield _Instantiation(*places) if fields[b"event"] == b"Begin" else None


def _error(stack: list[_Instantiation]) -> str:
    innermost, *outer = dict.fromkeys(each.use for each in reversed(stack))
    message = f"{innermost}: error: a template instantiates itself more than {MAX_RECURSIVE_INSTANCES} times"
    return "\n".join([message, *(f"{use}: note: in the instantiation requested here" for use in outer)])
