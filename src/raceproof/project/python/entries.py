"""Enters a start with open arguments, and then what may run after it: backward passes, and closures that escaped."""

import ast
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from raceproof.project.python.escapes import attempt, closures_of, derived, places_in, reachable
from raceproof.project.python.execution import (
    now,
)
from raceproof.project.python.files import (
    assigned_names,
    mentioned_names,
)
from raceproof.project.python.lasting import age, left_behind, reopen_for_next_call
from raceproof.project.python.libraries import apply_function
from raceproof.project.python.objects import Namespace, UserClass, UserFunction, UserModule, UserObject, constructor_of
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import overlap, root, within
from raceproof.project.python.starts import Start, is_kernel_definition
from raceproof.project.python.statements import WrapperReader
from raceproof.project.python.tensors import as_tensor

PARAMETER_TYPES = "a parameter has the type that its annotation, its default or its uses suggest"


class Callers(NamedTuple):
    """What the calls of a start that were not followed may pass."""

    are_in_sight: bool = False  # so its arguments may not be free to take every value
    may_overlap: bool = False
    are_unknown: bool = False  # unknown code is given it
    may_have_tied: bool = False  # the constructor of its class may have been given one tensor twice
    uncalled: frozenset[ast.AST] = frozenset()  # the lambdas of a statement that no walk has entered


_NO_CALLERS = Callers()


def run_afterwards(entered: set[ast.AST], named: set[ast.AST], leading: set[str]) -> None:
    """Each walk runs either the backward passes or one closure, since what one asserts says nothing of another.

    The functions that are `named` in the file are starts of their own. A closure exists only in this walk.
    """
    walk, done = now(), set[UserFunction]()

    def waiting() -> list[UserFunction]:
        wrapped = [each for each in walk.memo.get("wrapped", ()) if each.node not in entered]
        local = (
            each for each in dict.fromkeys([*walk.escaped, *wrapped]) if each not in done and each.node not in named
        )
        return [each for each in local if not _is_kernel(each) and _may_launch(each, leading)]

    while walk.memo.get("later") or waiting():
        later, closures = walk.memo.pop("later", []), waiting()
        done.update(closures)
        if later and (not closures or walk.choose()):
            for backward in later:
                attempt("backward", backward)
            continue
        function = next((each for each in closures[:-1] if walk.choose()), closures[-1])
        for reopen in [step for each in walk.escape_times for step in each.changes().values()]:
            reopen()
        walk.is_called_unseen = function in walk.escaped
        given = _open_arguments(function, 0, Callers(walk.is_called_unseen, function.name in walk.given_overlaps))
        own = places_in(*(scope.variables[name] for scope, name in function.captured()))
        for value in (each for each in given.values() if isinstance(each, OpenValue)):
            getattr(settled(value), "_storage", value).places |= {
                each for each in walk.escaped.get(function, ()) if overlap([each], own)
            }
        function(**given)


def _is_kernel(function: UserFunction) -> bool:
    return is_kernel_definition(function.node, function.scope.module.file)


def _may_launch(function: UserFunction, leading: set[str]) -> bool:
    return any(mentioned_names(each.node) & leading or _is_kernel(each) for each in closures_of(function))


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
        value.places |= places_in(default)
        now().premises[PARAMETER_TYPES] = None
        value.may_be_none = not annotation or default is None or "None" in annotation or "Optional" in annotation
        if (value.is_tensor and not value.may_be_none) or (annotation.endswith("Tensor") and default is UNSET):
            as_tensor(value)
        elif isinstance(default, tuple | list | dict) or callable(default) or hasattr(default, "resolved"):
            found[name] = default
            now().premises[f"{name} has its default value"] = None
    return found


def enter_start(start: Start, module: UserModule, callers: Callers = _NO_CALLERS) -> None:
    now().memo["is in a function"], now().is_called_unseen = bool(start.chain), callers.are_unknown
    scope = module.run_statement(start.statement)
    if not start.chain:
        held = reachable(*scope.variables.values()) if callers.uncalled else ()
        now().memo.setdefault("wrapped", []).extend(
            each for each in held if isinstance(each, UserFunction) and each.node in callers.uncalled
        )
        return
    reader, (outer, *inner) = module.runner, start.chain
    assert isinstance(reader, WrapperReader)
    if outer.name not in scope.variables:  # it lies in an arm that was not taken
        reader.run_block([outer], scope)
    node = start.chain[-1]
    assert isinstance(node, ast.FunctionDef)
    kind = scope.lookup(outer.name)
    if inner and isinstance(kind, UserClass):
        scope = Namespace(module, scope, scope.before, kind.members, is_class=True)
    function = reader.function(node, scope)
    call: Callable[[], Any]
    if not inner or not isinstance(kind, UserClass):
        is_wrapped = isinstance(kind, UserFunction) and kind.node is not node and kind.parameters
        function = kind if is_wrapped and now().choose(False) else function
        call = partial(_call_with_closures, function, _open_arguments(function, 0, callers))
    elif kind.derives_from("Function") and node.name == "forward":
        given = _open_arguments(function, kind.find("setup_context") is UNSET, callers)
        call = partial(attempt, "apply", apply_function, kind, *(v for name, v in given.items() if name[0] != "*"))
    elif any(ast.unparse(each) == "staticmethod" for each in node.decorator_list):
        is_after_forward = kind.derives_from("Function")  # which may have kept one tensor twice
        given = _open_arguments(function, 0, callers._replace(may_overlap=callers.may_overlap or is_after_forward))
        call = partial(function, **given)
    else:
        call = partial(function, _any_instance(kind, node, module, callers), **_open_arguments(function, 1, callers))
    call()
    derived(
        "globals", *(each for each in module.rebound.values() if isinstance(each, UserFunction))
    )  # others call these
    if node.name != "__init__" and reopen_for_next_call():
        call()


def _any_instance(kind: UserClass, method: ast.FunctionDef, module: UserModule, callers: Callers) -> UserObject:
    """Of the class or of one that inherits the method. It is new, or earlier calls have changed it."""
    assert module.file
    subclasses = [each for each in module.file.parents if isinstance(each, ast.ClassDef) and each.bases]
    classes = [module.lookup(each.name) for each in subclasses]
    heirs = [each for each in classes if isinstance(each, UserClass) and each is not kind]
    heirs = [each for each in heirs if getattr(each.find(method.name), "node", None) is method]
    instance = UserObject(next((each for each in heirs if now().choose(False)), kind), is_given=True)
    for hook in (hook for each in instance.kind.lineage() for hook in each.hooks):
        if not hook.startswith("__") or "attr" in hook:
            now().give_up(f"what {hook} does to the attributes of {kind.name}")
    if method.name == "__init__":
        return instance
    if isinstance(constructor := constructor_of(instance.kind.lineage()), UserFunction):
        now().setups += 1
        constructor(
            instance,
            **_open_arguments(
                constructor, 1, callers._replace(may_overlap=callers.may_overlap or callers.may_have_tied)
            ),
        )
        now().setups -= 1
    elif constructor:
        for name in instance.kind.all_fields():
            if (default := instance.kind.find(name)) is UNSET or isinstance(default, int | float | str | None):
                instance.members[name] = OpenValue(name, default=default)
        if callable(finish := instance.kind.find("__post_init__")):
            finish(instance)
    for node, found in zip(subclasses, classes, strict=True):  # one that a function makes may override anything
        if found is UNSET and any(kind.name in mentioned_names(base) for base in node.bases) and now().choose(False):
            instance.members |= {name: left_behind(name, module.file) for name in sorted(assigned_names(*node.body))}
    age(instance, module.file, is_any_instance=True)
    return instance


def _call_with_closures(function: UserFunction, arguments: dict[str, Any]) -> None:
    """A factory's result is called too."""
    made = function(**arguments)
    for each in made.values() if isinstance(made, dict) else made if isinstance(made, tuple | list) else (made,):
        if isinstance(each, UserFunction):
            each(**_open_arguments(each, 0))
