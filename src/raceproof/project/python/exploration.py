"""Walks every path of a file's wrappers that leads to a launch, and gathers the records.

Walks start where no caller is in sight: at the top level, and at functions that no walk has entered. A launch that no
path reaches, perhaps on this architecture, is then walked to by force, and a kernel with no launch gets an open one.
"""

import ast
import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

from raceproof.core.source import Location
from raceproof.project.python.escapes import attempt
from raceproof.project.python.execution import (
    ANY_FUNCTION,
    RUNNING,
    Impossible,
    InputGuess,
    Raised,
    Relearn,
    TooLong,
    Walk,
    now,
)
from raceproof.project.python.files import (
    DEFINITIONS,
    ProjectFiles,
    PythonFile,
    assigned_names,
    mentioned_names,
    path_of,
)
from raceproof.project.python.kernels import DeviceKernel
from raceproof.project.python.lasting import age, reopen_for_next_call
from raceproof.project.python.libraries import apply_function
from raceproof.project.python.objects import Namespace, UserClass, UserFunction, UserModule, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue
from raceproof.project.python.overlaps import overlapping
from raceproof.project.python.places import root, within
from raceproof.project.python.records import LaunchRecord, record_launch
from raceproof.project.python.statements import WrapperReader
from raceproof.project.python.tensors import as_tensor

MAX_PATHS = 96  # from one start
MAX_WALKS = 400  # with those that raise or start again
PARAMETER_TYPES = "a parameter has the type that its annotation, its default or its uses suggest"
FORCED = "no path was found to this launch on this architecture, so it is checked as if the tests before it passed"


class Start(NamedTuple):
    statement: int  # of the top level
    chain: tuple[ast.FunctionDef | ast.ClassDef, ...] = ()  # a function, or a class and its method


class Callers(NamedTuple):
    """What the calls of a start that were not followed may pass."""

    are_in_sight: bool = False  # so its arguments may not be free to take every value
    may_overlap: bool = False


_NO_CALLERS = Callers()


def is_kernel_definition(node: ast.AST, file: PythonFile | None = None) -> bool:
    """By the look of its decorators."""
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    names = [ast.unparse(each.func if isinstance(each, ast.Call) else each) for each in decorators]
    parts = [name.partition(".") for name in names]
    names += [file.renamed.get(first, first) + dot + rest for first, dot, rest in parts] if file else []
    return any(name.endswith(("triton.jit", "cuda.jit")) or name == "jit" for name in names)


class Explorer:
    def __init__(self, files: ProjectFiles, capability: int, default_dtype: str) -> None:
        self._files, self._capability, self._default_dtype = files, capability, default_dtype
        self.records: list[LaunchRecord] = []
        self.unread: dict[Location, str] = {}  # launches that no walk could make, each with its kernel's name
        self._entered: set[ast.AST] = set()
        self._named: set[ast.AST] = set()  # the starts of the file that is being read
        self.escaped: set[ast.AST] = set()  # the functions and kernels that unknown code is given
        self._unfollowed: set[str] = set()  # names of functions that may be called out of sight
        self._given_overlaps: set[str] = set()  # those that may then be given one tensor twice
        self._leading: set[str] = set()  # the names of those that lead to a launch

    def read(self, file: PythonFile, kernel_names: set[str]) -> None:
        """Records the launches that the file's code makes."""
        starts = list(_starts(file))
        nodes = {start: start.chain[-1] if start.chain else file.tree.body[start.statement] for start in starts}
        sites = {start: _sites(node, kernel_names) for start, node in nodes.items()}
        mentions = {start: mentioned_names(node) for start, node in nodes.items()}
        names = {s: {each.name for each in s.chain} or assigned_names(nodes[s]) for s in starts}
        launching = [start for start in starts if sites[start] or _hands_on(nodes[start], kernel_names)]
        for start in launching:
            callers = (each for each in starts if _may_call(each, mentions[each], start, names[start]))
            launching += [each for each in callers if each not in launching]
        # A layer calls the layers that its constructor makes, with no mention of their classes.
        makers = {each.chain[0] for each in launching if each.chain[1:] and each.chain[1].name == "__init__"}
        holders = [each for each in starts if each.chain[1:] and each.chain[0] in makers]
        holders += [each for each in starts if launching and each not in holders and _passes_twice(nodes[each])]
        self._named = set(nodes.values())
        self._leading = kernel_names.union(*(names[each] for each in launching))
        for start in (each for each in holders if each not in launching):
            entered = set(self._entered)
            self._explore(file, partial(_enter, start))
            self._entered = entered  # those layers may have other users
        while launching:
            start = min(
                launching, key=lambda each: sum(_may_call(o, mentions[o], each, names[each]) for o in launching)
            )
            launching.remove(start)
            name = getattr(nodes[start], "name", "")
            is_called = name in self._unfollowed or (len(start.chain) > 1 and f".{name}" in self._unfollowed)
            if (is_called or nodes[start] not in self._entered) and (start.chain or _calls(nodes[start])):
                is_called |= len(start.chain) == 1 and name in _called_names(file)
                may_overlap = ANY_FUNCTION in self._given_overlaps and _is_a_value(file, nodes[start])
                may_overlap |= name in self._given_overlaps
                enter = partial(_enter, start, callers=Callers(is_called, may_overlap))
                if not self._explore(file, enter):
                    self._unfollowed |= mentions[start] - kernel_names
                    self._given_overlaps |= mentions[start]
        for start, lines in sites.items():
            for line in lines:
                if (site := Location(file.path, line)) not in self._reached():
                    self._explore(file, partial(_enter, start), site)

        for node in ast.walk(file.tree):
            match node:
                case ast.Call(ast.Subscript(ast.Name(name))) if name in kernel_names:
                    self.unread |= {} if (site := Location(file.path, node.lineno)) in self._reached() else {site: name}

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
                tuned = {name for each in kernel.layers for name in _set_by(each)}
                names = [each.arg for each in kernel.function.parameters if each.arg not in tuned]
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
            walk.memo |= {"record": record_launch, "text": file.text}
            enter(reader.module_at(file.path.removesuffix(".py"), file.path))
            for later in walk.memo.get("later", ()):
                attempt("backward", later)
            self._call_escaped(walk, reader)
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
            self.escaped |= {each.node for each in walk.escaped}
            self._unfollowed |= walk.unfollowed | {each.name for each in walk.escaped}
        return None

    def _call_escaped(self, walk: Walk, reader: WrapperReader) -> None:
        """Those with a name in the file are starts of their own. A closure exists only in this walk."""
        wrapped = [each for each in walk.memo.get("wrapped", ()) if each.node not in reader.entered]
        for function in dict.fromkeys([*walk.escaped, *wrapped]):
            is_local = function.node not in self._named and not is_kernel_definition(function.node)
            if is_local and mentioned_names(function.node) & self._leading:
                function(
                    **_open_arguments(
                        function, 0, Callers(function not in wrapped, function.name in walk.given_overlaps)
                    )
                )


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


def _set_by(layer: Any) -> list[str]:
    configs = getattr(layer, "configs", None)
    first = configs[0] if isinstance(configs, list) and configs else None
    return list(layer if isinstance(layer, dict) else getattr(first, "members", {}).get("kwargs", ()))


def _starts(file: PythonFile) -> Iterator[Start]:
    def under(nodes: list[Any], number: int) -> Iterator[Start]:
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                yield from (Start(number, (node, each)) for each in node.body if isinstance(each, ast.FunctionDef))
            elif isinstance(node, ast.FunctionDef):
                yield from [Start(number, (node,))] * (not is_kernel_definition(node, file))
            elif isinstance(node, ast.stmt | ast.ExceptHandler):
                yield from under(list(ast.iter_child_nodes(node)), number)

    for number, node in enumerate(file.tree.body):
        yield from [Start(number)] * (not isinstance(node, DEFINITIONS))
        yield from under([node], number)


def _may_call(caller: Start, mentions: set[str], callee: Start, names: set[str]) -> bool:
    if caller.chain[1:] and callee.chain[1:] and caller.chain[0] is callee.chain[0]:
        method = callee.chain[1].name
        return caller != callee and (method in mentions or (caller.chain[1].name, method) == ("forward", "backward"))
    return caller != callee and bool(mentions & names)


@cache
def _called_names(file: PythonFile) -> set[str]:
    return {getattr(each.func, "id", "") for each in ast.walk(file.tree) if isinstance(each, ast.Call)} - {""}


def _passes_twice(node: ast.AST) -> bool:
    """Whether a call has two arguments from one variable. Its callee may launch, by a name that does not show that."""
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
        given = (path_of(getattr(each, "func", each)) for each in (*call.args, *(each.value for each in call.keywords)))
        names = [path[: 1 + (path[0] == "self")] for path in given if path[0] and not {"shape", "size"} & set(path)]
        if len(set(names)) < len(names):
            return True
    return False


def _is_a_value(file: PythonFile, function: ast.AST) -> bool:
    """Whether it may be in a table or a variable, or be found by its name."""
    callees = {each.func for each in ast.walk(file.tree) if isinstance(each, ast.Call)}
    words = {getattr(each, "id", getattr(each, "value", None)) for each in ast.walk(file.tree) if each not in callees}
    decorators = set().union(*map(mentioned_names, getattr(function, "decorator_list", ())))
    return getattr(function, "name", "") in words or any(each.name in decorators for each in file.functions)


def _hands_on(node: ast.AST, kernel_names: set[str]) -> bool:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    parts = (part for call in calls for each in (call.func, *call.args, *call.keywords) for part in ast.walk(each))
    return any(isinstance(each, ast.Name) and each.id in kernel_names for each in parts)


def _calls(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def _sites(node: ast.AST, kernel_names: set[str]) -> list[int]:
    """The lines that look like launches."""
    lines = []
    for each in ast.walk(node):
        match each:
            case ast.Call(ast.Subscript()) | ast.Call(ast.Call(ast.Attribute(_, "forall"))):
                lines.append(each.lineno)
            case ast.Subscript(ast.Name(name)) | ast.Attribute(ast.Name(name), "run" | "forall") if (
                name in kernel_names
            ):
                lines.append(each.lineno)
    return sorted(set(lines))


def _open_arguments(function: UserFunction, skipped: int, callers: Callers = _NO_CALLERS) -> dict[str, Any]:
    found: dict[str, Any] = {}
    spec, nodes = function.node.args, list(ast.walk(function.node))
    spread = {
        each.value for each in nodes if isinstance(each, ast.Starred | ast.keyword) and not getattr(each, "arg", None)
    }
    read = {each.id for each in nodes if isinstance(each, ast.Name) and each not in spread}
    for rest in filter(None, (spec.vararg, spec.kwarg)):
        if rest.arg in read:
            found[f"*{rest.arg}"] = OpenValue(rest.arg)
        else:
            now().premises[f"*{'*' * (rest is spec.kwarg)}{rest.arg} overrides no default"] = None
    for parameter in function.parameters[skipped:]:
        name, annotation = parameter.arg, ast.unparse(parameter.annotation) if parameter.annotation else ""
        default = function.defaults.get(name, {"bool": False, "float": 0.5}.get(annotation, UNSET))
        value = found[name] = OpenValue(
            name, is_guess=callers.are_in_sight or ("Literal[" in annotation and "'" not in annotation), default=default
        )
        value.places |= within(root("overlapping arguments")) if callers.may_overlap else frozenset()
        now().premises[PARAMETER_TYPES] = None
        value.may_be_none = not annotation or default is None or "None" in annotation or "Optional" in annotation
        if (value.is_tensor and not value.may_be_none) or (annotation.endswith("Tensor") and default is UNSET):
            as_tensor(value)
        elif isinstance(default, tuple | list | dict) or callable(default) or hasattr(default, "resolved"):
            found[name] = default
            now().premises[f"{name} has its default value"] = None
    return found


def _enter(start: Start, module: UserModule, callers: Callers = _NO_CALLERS) -> None:
    scope = module.run_statement(start.statement)
    if not start.chain:
        return
    reader, (outer, *inner) = module.runner, start.chain
    assert isinstance(reader, WrapperReader)
    if outer.name not in scope.variables:  # it lies in an arm that was not taken
        reader.run_block([outer], scope)
    node = start.chain[-1]
    assert isinstance(node, ast.FunctionDef)
    function, kind = reader.function(node, scope), scope.lookup(outer.name)
    call: Callable[[], Any]
    if not inner or not isinstance(kind, UserClass):
        is_wrapped = isinstance(kind, UserFunction) and kind.node is not node and kind.parameters
        function = kind if is_wrapped and now().choose(False) else function
        call = partial(_call_with_closures, function, _open_arguments(function, 0, callers))
    elif kind.derives_from("Function") and node.name == "forward":
        given = _open_arguments(function, kind.find("setup_context") is UNSET, callers)
        call = partial(attempt, "apply", apply_function, kind, *(v for name, v in given.items() if name[0] != "*"))
    elif any(ast.unparse(each) == "staticmethod" for each in node.decorator_list):
        call = partial(function, **_open_arguments(function, 0, callers))
    else:
        call = partial(function, _any_instance(kind, node, module, callers), **_open_arguments(function, 1, callers))
    call()
    if node.name != "__init__" and reopen_for_next_call():
        call()


def _any_instance(kind: UserClass, method: ast.FunctionDef, module: UserModule, callers: Callers) -> UserObject:
    """Of the class or of one that inherits the method. It is new, or earlier calls have changed it."""
    assert module.file
    classes = (
        module.lookup(each.name) for each in module.file.tree.body if isinstance(each, ast.ClassDef) and each.bases
    )
    heirs = [each for each in classes if isinstance(each, UserClass) and each is not kind]
    heirs = [each for each in heirs if getattr(each.find(method.name), "node", None) is method]
    instance = UserObject(next((each for each in heirs if now().choose(False)), kind))
    for hook in (hook for each in instance.kind.lineage() for hook in each.hooks):
        if not hook.startswith("__") or "attr" in hook:
            now().give_up(f"what {hook} does to the attributes of {kind.name}")
    if method.name == "__init__":
        return instance
    if isinstance(constructor := instance.kind.find("__init__"), UserFunction):
        now().setups += 1
        constructor(instance, **_open_arguments(constructor, 1, callers))
        now().setups -= 1
    elif instance.kind.derives_from("NamedTuple") or "dataclass" in mentioned_names(module.file.tree):
        for name in instance.kind.all_fields():
            if (default := instance.kind.find(name)) is UNSET or isinstance(default, int | float | str | None):
                instance.members[name] = OpenValue(name, default=default)
        if callable(finish := instance.kind.find("__post_init__")):
            finish(instance)
    age(instance, module.file, is_any_instance=True)
    return instance


def _call_with_closures(function: UserFunction, arguments: dict[str, Any]) -> None:
    """A factory's result is called too."""
    made = function(**arguments)
    for each in made.values() if isinstance(made, dict) else made if isinstance(made, tuple | list) else (made,):
        if isinstance(each, UserFunction):
            each(**_open_arguments(each, 0))
