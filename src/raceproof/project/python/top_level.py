"""What a global holds where it is read, though the walk has skipped most statements of the top level.

SIZES = [32]
for row in [SIZES]: row[0] = 16       # it may change the global, so it is run first
def shrink(): SIZES[0] //= 2          # it may have run at any time, so another walk takes `SIZES` as open
"""

import ast
from typing import Any

from raceproof.project.python.changes import Trace, uses_in
from raceproof.project.python.escapes import changeable_depth, forget_state, reachable
from raceproof.project.python.execution import now
from raceproof.project.python.files import PythonFile, exposed_names, guards_of, mentioned_names, mutated_names, path_of
from raceproof.project.python.integers import Integer
from raceproof.project.python.lasting import age, left_behind, watch
from raceproof.project.python.objects import UserClass, UserFunction, UserModule, UserObject
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensors import TensorView

_CONTAINERS = (list, dict, UserObject)


def as_left(module: UserModule, name: str, value: Any, skipped: range) -> Any:
    """The global as the skipped statements, and functions that may have run, leave it."""
    file, held = module.file, settled(value)
    assert file
    if now().is_called_unseen and not now().setups and name in file.reassigned and not _is_code(held):
        return now().memo.setdefault(("at any time", module, name), left_behind(name, file, held))
    if (key := ("is changed", module, name, skipped)) not in now().memo:
        now().memo[key] = False  # for the statements that are run meanwhile
        now().memo[key] = _catch_up(module, file, name, held, skipped)
    if not now().memo[key]:
        age(held, file)
        return value
    if (module, name) not in now().memo:
        now().memo[module, name] = left_behind(name, file, held) if now().choose(False) else value
    watch(now().memo[module, name])
    return now().memo[module, name]


def _is_code(value: Any) -> bool:
    return isinstance(getattr(value, "function", value), UserFunction | UserClass | UserModule)


def _catch_up(module: UserModule, file: PythonFile, name: str, held: Any, skipped: range) -> bool:
    """Runs the skipped statements that bear on it. Says whether other code may have changed it too."""
    if isinstance(held, UserModule):
        has_state = held.file and (held.file.mutated_globals or held.file.rebound_globals)
        for number in skipped if has_state else ():
            if isinstance(statement := file.tree.body[number], ast.Expr) and name in mentioned_names(statement):
                module.run_statement(number)
        return False
    if module is not now().memo["script"]:  # a module that the script only imports may change it
        module.runner.files.read_imports(now().memo["script"].file)
    is_changed = any(each and name in each.changed_imports for each in module.runner.files.read.values())
    is_changed |= file.writes_any_global and not _is_code(held)
    if isinstance(held, UserFunction) and ("state", held) not in now().memo:
        now().memo["state", held] = True
        forget_state(held)
    if isinstance(held, Integer | OpenValue | TensorView):
        for number in guards_of(file, name, skipped, isinstance(held, TensorView)):
            module.run_statement(number)
    if isinstance(held, TensorView):
        _catch_up_tensor(module, file, name, held, skipped)
        return is_changed or file.moves_tensors
    for other, value in {name: held, **_other_names(module, held)}.items():
        if depth := changeable_depth(value):
            trace = uses_in(file).of_global(
                other, depth, any(isinstance(each, UserObject) for each in reachable(value))
            )
            is_changed |= _catch_up_container(module, file, other, value, trace, skipped)
    return is_changed


def _variables(module: UserModule) -> list[tuple[str, Any]]:
    return [(name, settled(each)) for scope in module.scopes.values() for name, each in scope.variables.items()]


def _other_names(module: UserModule, held: Any) -> dict[str, Any]:
    """The globals that share a container with it."""

    def containers(value: Any) -> set[int]:
        tuning = (getattr(each, "configs", each) for each in getattr(value, "layers", ()))  # of a kernel
        return {id(each) for each in reachable(value, *tuning) if isinstance(each, _CONTAINERS)}

    own = containers(held)
    return {name: each for name, each in _variables(module) if own and own & containers(each)}


def _catch_up_tensor(module: UserModule, file: PythonFile, name: str, held: TensorView, skipped: range) -> None:
    views = {key for key, each in _variables(module) if isinstance(each, TensorView) and each._storage is held._storage}
    statements = {number: file.tree.body[number] for number in skipped}
    if name in file.mutated_globals or any(exposed_names(each) & views for each in statements.values()):
        forget_contents(held._storage.places)
    second_names = [
        each for each in statements.values() if isinstance(each, ast.Assign) and _is_one_of(each.value, views)
    ]
    views |= {path_of(target)[0] for each in second_names for target in each.targets}
    for number in (number for number, each in statements.items() if mutated_names(each) & views):
        module.run_statement(number)


def _is_one_of(value: ast.expr, names: set[str]) -> bool:
    return isinstance(value, ast.Name) and value.id in names


def _catch_up_container(
    module: UserModule, file: PythonFile, name: str, held: Any, trace: Trace, skipped: range
) -> bool:
    uses, statements = uses_in(file), file.tree.body
    changes = [each for each in trace.changes if each.is_in_sight or isinstance(held, _CONTAINERS)]
    if _is_code(held):  # to hand it on changes nothing
        changes = [
            each
            for each in changes
            if not isinstance(each.node, ast.Call) or "setattr" in mentioned_names(each.node.func)
        ]
    direct = [each for each in changes if not uses.function_around(each.node)]
    if direct or any(each.is_in_sight for each in changes):
        for number in sorted(uses.statements_around(trace.uses).intersection(skipped)):
            if not _is_script_part(statements[number]):
                module.run_statement(number)
    is_changed = False
    for change in changes:
        outer = [change.node, *uses.enclosing(change.node)][-1]
        if change in direct and not (_is_script_part(outer) and any(statements[n] is outer for n in skipped)):
            continue
        if not change.is_in_sight:
            now().premises[f"code that is not followed leaves {name} as it is"] = None
        elif not (isinstance(held, UserObject | UserClass) and _is_own_member(change.node)):  # `age` sees to those
            is_changed = True
    return is_changed


def _is_script_part(statement: ast.AST) -> bool:
    """It does not run where the file is imported."""
    return isinstance(statement, ast.If) and "__name__" in mentioned_names(statement.test)


def _is_own_member(node: ast.AST) -> bool:
    return isinstance(node, ast.expr) and path_of(node)[0] == "self"
