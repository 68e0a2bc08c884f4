"""Finds every launch of every kernel in the host side of a file."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from raceproof.host import terms
from raceproof.host.interpreter import Interpreter
from raceproof.host.program import HostProgram, kernel_of
from raceproof.host.routines import NotFollowedError
from raceproof.host.sites import Site

MAX_ROOTS = 2000
MAX_FILE_STEPS = 600_000


@dataclass
class Launches:
    """By the kernel's symbol."""

    sites: dict[str, list[Site]] = field(default_factory=lambda: defaultdict(list))
    unread: set[str] = field(default_factory=set)  # kernels that may also be launched in ways that were not read


def read_launches(program: HostProgram, called_elsewhere: Collection[str]) -> Launches:
    """A function is run with its callers' arguments, unless it may have others: then it is run on unknown ones too."""
    reader = _Reader(program)
    functions = [name for name in program.bodies if name in program.reaching and not kernel_of(name)]
    for name in functions:
        users = [user for user in program.users[name] if user != name]
        if not users or program.source_name(name) in called_elsewhere or any(u in program.globals for u in users):
            reader.start_at(name)
    for name in functions:
        if name not in reader.entered and program.is_visible_outside(name):
            reader.start_at(name)
    # The file may never take the branch to a kernel's launch, which still shows how the kernel is meant to be started.
    for name in functions:
        kernels = [kernel for used in program.references[name] if (kernel := kernel_of(used))]
        if any(kernel not in reader.launches.sites for kernel in kernels):
            reader.start_at(name, only=[kernel for kernel in kernels if kernel not in reader.launches.sites])
    return reader.launches


class _Reader:
    def __init__(self, program: HostProgram) -> None:
        self.program = program
        self.launches = Launches()
        self.entered: set[str] = set()
        self._started: set[str] = set()
        self._steps = 0

    def start_at(self, root: str, only: list[str] | None = None) -> None:
        pending = [root]
        while pending:
            name = pending.pop()
            if name in self._started or name not in self.program.reaching:
                continue
            self._started.add(name)
            if kernel := kernel_of(name):
                self.launches.unread.add(kernel)
            else:
                pending += self._run(name, only)

    def _run(self, name: str, only: list[str] | None) -> list[str]:
        """Gives the functions and kernels that may be called from where nobody looked."""
        if name not in self.program.bodies or len(self._started) > MAX_ROOTS or self._steps > MAX_FILE_STEPS:
            return self.program.references[name]
        interpreter = Interpreter(self.program)
        try:
            interpreter.run(name)
        except (NotFollowedError, RecursionError):
            return self.program.references[name]
        finally:
            self._steps += interpreter.steps
        self.entered |= interpreter.entered
        pending = list(reversed(interpreter.sites))
        while pending:
            site = pending.pop()
            target = site.configuration.kernel
            if target.op == "ite":
                for arm, fact in zip(target.args[1:], (target.args[0], terms.negation(target.args[0])), strict=True):
                    facts = (*site.facts, *terms.conjuncts(fact))
                    pending.append(site._replace(configuration=site.configuration._replace(kernel=arm), facts=facts))
            elif target.op == "object" and (kernel := kernel_of(target.value[0])):
                if only is None or kernel in only:
                    self.launches.sites[kernel].append(site)
            else:
                interpreter.memory.leak([target])
        return [each.value[0] for each in interpreter.memory.escaped if each.value[1] is None]
