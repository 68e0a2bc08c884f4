"""Tells from a file's text where walks may start, and which of those starts may lead to a launch."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from raceproof.project.python.files import (
    DEFINITIONS,
    PythonFile,
    mentioned_names,
    parameters_of,
    path_of,
)


class Start(NamedTuple):
    statement: int  # of the top level
    chain: tuple[ast.FunctionDef | ast.ClassDef, ...] = ()  # a function, or a class and its method


def is_kernel_definition(node: ast.AST, file: PythonFile | None) -> bool:
    """By the look of its decorators."""
    decorators = node.decorator_list if isinstance(node, ast.FunctionDef) else []
    names = [ast.unparse(each.func if isinstance(each, ast.Call) else each) for each in decorators]
    parts = [name.partition(".") for name in names]
    names += [file.renamed.get(first, first) + dot + rest for first, dot, rest in parts] if file else []
    return any(name.endswith(("triton.jit", "cuda.jit")) or name == "jit" for name in names)


def starts_of(file: PythonFile) -> Iterator[Start]:
    def under(nodes: list[Any], number: int) -> Iterator[Start]:
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                inner = under(node.body, number)
                yield from (each if each.chain[1:] else Start(number, (node, *each.chain)) for each in inner)
            elif isinstance(node, ast.FunctionDef):
                yield from [Start(number, (node,))] * (not is_kernel_definition(node, file))
            elif isinstance(node, ast.stmt | ast.ExceptHandler):
                yield from under(list(ast.iter_child_nodes(node)), number)

    for number, node in enumerate(file.tree.body):
        yield from [Start(number)] * (not isinstance(node, DEFINITIONS) or _runs_functions(node, file))
        yield from under([node], number)


def _runs_functions(definition: ast.AST, file: PythonFile) -> bool:
    """Whether the body of a class itself calls one of the file's."""
    parts = (*definition.keywords, *definition.body) if isinstance(definition, ast.ClassDef) else ()
    nodes = (each for part in parts if not isinstance(part, DEFINITIONS) for each in ast.walk(part))
    callees = {getattr(each.func, "id", "") for each in nodes if isinstance(each, ast.Call)}
    return any(each.name in callees for each in file.functions)


def may_call(caller: Start, mentions: set[str], callee: Start, names: set[str]) -> bool:
    if caller.chain[1:] and callee.chain[1:] and caller.chain[0] is callee.chain[0]:
        method = callee.chain[1].name
        return caller != callee and (method in mentions or (caller.chain[1].name, method) == ("forward", "backward"))
    return caller != callee and bool(mentions & names)


@cache
def called_names(file: PythonFile) -> set[str]:
    return {getattr(each.func, "id", "") for each in ast.walk(file.tree) if isinstance(each, ast.Call)} - {""}


def passes_twice(node: ast.AST) -> bool:
    """Whether a call has two arguments from one variable. Its callee may launch, by a name that does not show that."""
    assignments = (each for each in ast.walk(node) if isinstance(each, ast.Assign))
    parameters = parameters_of(node) if isinstance(node, ast.FunctionDef) else set()
    origins = {path_of(each.targets[0]): _origin(each.value) for each in assignments}
    origins = {name: origin for name, origin in origins.items() if origin and origin[0] in parameters}
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
        given = map(_origin, (*call.args, *(each.value for each in call.keywords)))
        names = [origins.get(each, each) for each in given if each]
        if len(set(names)) < len(names):
            return True
    return False


def _origin(value: ast.expr) -> tuple[str, ...]:
    """The variable that it may be a view of, if any."""
    path = path_of(getattr(value, "func", value))
    return path[: 1 + (path[0] == "self")] if path[0] and not {"shape", "size", "numel"} & set(path) else ()


@cache
def _words_not_called(file: PythonFile) -> set[object]:
    """The names and constants of the file, but for callees."""
    uncalled = (each for each, parent in file.parents.items() if getattr(parent, "func", None) is not each)
    return {getattr(each, "id", getattr(each, "value", None)) for each in uncalled}


def is_a_value(file: PythonFile, function: ast.AST) -> bool:
    """Whether it may be in a table or a variable, or be found by its name."""
    decorators = set().union(*map(mentioned_names, getattr(function, "decorator_list", ())))
    return getattr(function, "name", "") in _words_not_called(file) or any(
        each.name in decorators for each in file.functions
    )


@cache
def may_be_looked_up(file: PythonFile, start: Start) -> bool:
    """By a string, as with `getattr(self, name)` or `methodcaller("run")`."""
    for call in (each for each in file.parents if isinstance(each, ast.Call)):
        if path_of(call.func)[-1] in ("getattr", "methodcaller", "attrgetter") and call.args:
            key, *_ = call.args[path_of(call.func)[-1] == "getattr" :] or call.args
            is_own = start.chain[1:] and ast.unparse(call.args[0]) == "self" and call in ast.walk(start.chain[0])
            if key.value == start.chain[-1].name if isinstance(key, ast.Constant) else is_own:
                return True
    return False


def hands_on(node: ast.AST, kernel_names: set[str]) -> bool:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    parts = (part for call in calls for each in (call.func, *call.args, *call.keywords) for part in ast.walk(each))
    return any(isinstance(each, ast.Name) and each.id in kernel_names for each in parts)


def has_calls(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def launch_lines(node: ast.AST, kernel_names: set[str]) -> list[int]:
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
