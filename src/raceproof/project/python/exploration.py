"""Walks every path of a file's wrappers that leads to a launch, and gathers the records.

Walks start where no caller is in sight: at the top level, and at functions that no walk has entered. A launch that no
path reaches, perhaps on this architecture, is then walked to by force, and a kernel with no launch gets an open one.
"""

import ast
import heapq
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from raceproof.core.source import Location
from raceproof.project.python.entries import Callers, enter_start, run_afterwards
from raceproof.project.python.execution import (
    ANY_FUNCTION,
    RUNNING,
    Impossible,
    InputGuess,
    Raised,
    Relearn,
    TooLong,
    Walk,
)
from raceproof.project.python.files import (
    ProjectFiles,
    PythonFile,
    assigned_names,
    mentioned_names,
)
from raceproof.project.python.kernels import DeviceKernel
from raceproof.project.python.objects import Namespace, UserModule
from raceproof.project.python.open_values import UNSET, OpenValue
from raceproof.project.python.overlaps import overlapping
from raceproof.project.python.places import root
from raceproof.project.python.records import LaunchRecord, record_launch
from raceproof.project.python.starts import (
    Start,
    called_names,
    hands_on,
    has_calls,
    is_a_value,
    launch_lines,
    may_be_looked_up,
    may_call,
    passes_twice,
    starts_of,
)
from raceproof.project.python.statements import WrapperReader

MAX_PATHS = 96  # from one start
MAX_WALKS = 400  # with those that raise or start again
FORCED = "no path was found to this launch on this architecture, so it is checked as if the tests before it passed"


class Explorer:
    def __init__(self, files: ProjectFiles, capability: int, default_dtype: str) -> None:
        self._files, self._capability, self._default_dtype = files, capability, default_dtype
        self.records: list[LaunchRecord] = []
        self.unread: dict[Location, str] = {}  # launches that no walk could make, each with its kernel's name
        self._entered: set[ast.AST] = set()
        self._named: set[ast.AST] = set()  # the starts of the file that is being read
        self.escaped: set[ast.AST] = set()  # the functions and kernels that unknown code is given
        self._unfollowed: set[str] = set()  # names of functions that may be called out of sight
        self._maybe_called: set[str] = set()  # of those that an unknown callee may stand for
        self._given_overlaps: set[str] = set()  # those that may then be given one tensor twice
        self._leading: set[str] = set()  # the names of those that lead to a launch

    def read(self, file: PythonFile, kernel_names: set[str]) -> None:
        """Records the launches that the file's code makes."""
        starts = list(starts_of(file))
        nodes = {start: start.chain[-1] if start.chain else file.tree.body[start.statement] for start in starts}
        sites = {start: launch_lines(node, kernel_names) for start, node in nodes.items()}
        mentions = {start: mentioned_names(node) for start, node in nodes.items()}
        names = {s: {each.name for each in s.chain} or assigned_names(nodes[s]) for s in starts}
        launching = [start for start in starts if sites[start] or hands_on(nodes[start], kernel_names)]
        for start in launching:
            callers = (each for each in starts if may_call(each, mentions[each], start, names[start]))
            launching += [each for each in callers if each not in launching]
        # A layer calls the layers that its constructor makes, with no mention of their classes.
        makers = {each.chain[0] for each in launching if each.chain[1:] and each.chain[1].name == "__init__"}
        holders = [each for each in starts if each.chain[1:] and each.chain[0] in makers]
        holders += [each for each in starts if launching and each not in holders and passes_twice(nodes[each])]
        self._named = set(nodes.values())
        self._leading = kernel_names.union(*(names[each] for each in launching))
        for start in (each for each in holders if each not in launching):
            entered = set(self._entered)
            self._explore(file, partial(enter_start, start))
            self._entered = entered  # those layers may have other users
        passed_over: list[Start] = []  # all their callers seemed to be followed
        while launching or (launching := [each for each in passed_over if self._has_other_callers(file, each)]):
            start = min(launching, key=lambda each: sum(may_call(o, mentions[o], each, names[each]) for o in launching))
            launching.remove(start)
            passed_over = [each for each in passed_over if each != start]
            if start.chain and nodes[start] in self._entered and not self._has_other_callers(file, start):
                passed_over.append(start)
                continue
            enter = partial(enter_start, start, callers=self._callers(file, start))
            if (start.chain or has_calls(nodes[start])) and not self._explore(file, enter):
                self._unfollowed |= mentions[start] - kernel_names
                self._given_overlaps |= mentions[start]
        for start, lines in sites.items():
            for line in lines:
                if (site := Location(file.path, line)) not in self._reached():
                    self._explore(file, partial(enter_start, start), site)

        for node in ast.walk(file.tree):
            match node:
                case ast.Call(ast.Subscript(ast.Name(name) | ast.Attribute(_, name))) if name in kernel_names:
                    self.unread |= {} if (site := Location(file.path, node.lineno)) in self._reached() else {site: name}

    def _is_called_unseen(self, start: Start) -> bool:
        name = start.chain[-1].name
        return name in self._unfollowed or (len(start.chain) > 1 and f".{name}" in self._unfollowed)

    def _has_other_callers(self, file: PythonFile, start: Start) -> bool:
        """Than those that were followed."""
        function = start.chain[-1]
        may_be_value = ANY_FUNCTION in self._maybe_called and not start.chain[1:] and is_a_value(file, function)
        is_autograd = function.name == "forward" and bool(function.decorator_list)  # to call an object runs none
        may_be_called = may_be_value or (function.name in self._maybe_called and not is_autograd)
        return may_be_called or self._is_called_unseen(start) or may_be_looked_up(file, start)

    def _callers(self, file: PythonFile, start: Start) -> Callers:
        if not start.chain:
            lambdas = (each for each in ast.walk(file.tree.body[start.statement]) if isinstance(each, ast.Lambda))
            return Callers(uncalled=frozenset(lambdas) - self._entered)
        function = start.chain[-1]
        are_in_sight = self._is_called_unseen(start) or (len(start.chain) == 1 and function.name in called_names(file))
        may_overlap = ANY_FUNCTION in self._given_overlaps and is_a_value(file, function)
        may_overlap |= function.name in self._given_overlaps
        return Callers(are_in_sight, may_overlap, function in self.escaped, start.chain[0].name in self._given_overlaps)

    def _reached(self) -> set[Location | None]:
        return {each.site for each in self.records}

    def launch_openly(self, file: PythonFile, node: ast.FunctionDef) -> None:
        """For a kernel that nothing launches."""
        statement = next(n for n, each in enumerate(file.tree.body) if node in ast.walk(each))

        def launch(module: UserModule) -> None:
            scope = module.run_statement(statement)
            if node.name not in scope.variables:
                module.runner.run_block([node], scope := Namespace(module))
            if isinstance(kernel := scope.lookup(node.name), DeviceKernel) and not kernel.options.get("device"):
                defaults = kernel.function.defaults
                names = kernel.untuned()
                among = root("overlapping arguments") if node.name in self._given_overlaps else None
                kernel.launch(
                    UNSET, **{name: OpenValue(name, among, default=defaults.get(name, UNSET)) for name in names}
                )

        first = len(self.records)
        self._explore(file, launch)
        for record in self.records[first:] if node in self.escaped else ():
            record.doubt = "unknown code is given the kernel, and only running it would tell how it is launched"

    def _explore(self, file: PythonFile, enter: Callable[[UserModule], Any], target: Location | None = None) -> bool:
        """Says whether each walk could follow the code.

        Paths that take a turn which no path has yet taken come first, then those with the fewest other turns.
        """
        numbers, taken = count(), set[tuple[Location, bool]]()
        waiting: list[Any] = [(0, 0, next(numbers), (), {}, None)]
        tried, found, paths, problem = set(), list[LaunchRecord](), 0, None
        for _ in range(MAX_WALKS):
            while waiting and not waiting[0][0] and waiting[0][-1] in taken:
                heapq.heapreplace(waiting, (1, *waiting[0][1:]))
            if not waiting or paths >= MAX_PATHS:
                break
            _, turns, _, script, guesses, _ = heapq.heappop(waiting)
            walk = Walk(Location(file.path, 1), self._capability, self._default_dtype, script, guesses, target)
            ending = self._walk(walk, file, enter)
            others = [(ending.name, ending.guess)] if isinstance(ending, Relearn) else walk.other_guesses
            for name, guess in others:
                revised = _revised(guesses, name, guess)
                if (key := (script, frozenset(revised.items()))) not in tried:
                    tried.add(key)
                    heapq.heappush(waiting, (0, turns - 1, next(numbers), script, revised, None))
            if isinstance(ending, Relearn):
                continue
            paths += ending is None or bool(walk.records)
            found += [*walk.records, *filter(None, map(overlapping, walk.records))]
            if isinstance(ending, TooLong):
                walk.give_up("so many steps, or calls so deep")
            problem = problem or walk.problem
            taken.update(fork[:2] for fork in walk.forks)
            outcomes = tuple(fork.outcome for fork in walk.forks)
            for n, fork in list(enumerate(walk.forks))[len(script) :]:
                if not fork.is_default or (ending is not None and n == len(outcomes) - 1):
                    turn = (*outcomes[:n], not fork.outcome), guesses, (fork.place, not fork.outcome)
                    heapq.heappush(waiting, (0, turns + 1, next(numbers), *turn))
        if problem:
            found += {each.site: replace(each, problem=problem) for each in found}.values()
        if waiting:
            _add_premise(found, f"the launch is one that {paths} of the wrapper's paths make; it has more")
        if target:
            found = [each for each in found if each.site == target]
            _add_premise(found, FORCED)
        self.records += found
        return not problem

    def _walk(self, walk: Walk, file: PythonFile, enter: Callable[[UserModule], Any]) -> BaseException | None:
        token = RUNNING.set(walk)
        try:
            reader = WrapperReader(self._files)
            module = reader.module_at(file.path.removesuffix(".py"), file.path)
            walk.memo |= {"record": record_launch, "text": file.text, "script": module}
            try:
                enter(module)
            except Raised:
                walk.memo.pop("later", None)
                run_afterwards(reader.entered, self._named, self._leading)  # a closure may have run before that
                raise
            run_afterwards(reader.entered, self._named, self._leading)
        except (Raised, Impossible, TooLong, Relearn) as ending:
            return ending
        except RecursionError:
            return TooLong()
        except Exception:  # a model was given what it does not cover, where no open value can take its place
            walk.give_up("this step")
            return Raised()
        finally:
            RUNNING.reset(token)
            self._entered |= reader.entered
            self._given_overlaps |= walk.given_overlaps
            self._maybe_called |= walk.maybe_called
            self.escaped |= {each.node for each in walk.escaped}
            self._unfollowed |= walk.unfollowed | {each.name for each in walk.escaped}
        return None


def _revised(guesses: dict[str, InputGuess], name: str, guess: InputGuess) -> dict[str, InputGuess]:
    """An input with three dimensions or more is likely to be shaped as another is, as keys are as queries."""
    revised = {**guesses, name: guess}
    most = max((each.rank for each in revised.values() if each.is_stated), default=0)
    return {
        key: each if each.is_stated or not 2 < each.rank < most else InputGuess(most) for key, each in revised.items()
    }


def _add_premise(records: list[LaunchRecord], premise: str) -> None:
    for record in records:
        record.premises += (premise,)
