"""Parses the Python files of a project, and finds the file that an import names. Nothing is imported."""

import ast
import os
import re
import sys
import warnings
from collections import Counter
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from raceproof.core.errors import InputError
from raceproof.core.observations import is_file
from raceproof.core.python_text import python_text
from raceproof.frontend.cuda.sources import read_source
from raceproof.project.python_values import WRITES_ANY_GLOBAL

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SYNCHRONOUS: dict[type, Any] = {ast.AsyncFunctionDef: ast.FunctionDef, ast.AsyncFor: ast.For, ast.AsyncWith: ast.With}
_SCOPES = (*DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
PACKAGES = ("torch", "triton", "numba", "numpy", "cupy", "math", "functools", "itertools", "operator", "typing")
KEEP_NO_TENSORS = {*PACKAGES, *sys.stdlib_module_names, "einops"}
CONSTRUCTORS = ("__init__", "__post_init__")
REFLECTION = ("eval", "exec", "globals", "locals")
MOVERS = ("set_", "resize_", "resize_as_", "as_strided_", "t_", "transpose_", "squeeze_", "unsqueeze_")
MUTATORS = (
    "append", "extend", "update", "insert", "pop", "popitem", "remove", "add", "discard", "clear", "setdefault", "sort",
    "reverse", "resize", "appendleft", "popleft", "rotate",
)  # fmt: skip


@cache
def assigned_names(*nodes: ast.AST) -> set[str]:
    """Those that the code binds in its own scope."""
    found: set[str] = set()
    for node in nodes:
        if isinstance(node, DEFINITIONS):
            found.add(node.name)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, _SCOPES):
            found |= {each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr)}
        else:
            captured = getattr(node, "rest", None) or getattr(node, "name", None)  # by a pattern or a handler
            found |= assigned_names(*ast.iter_child_nodes(node)) | ({captured} if isinstance(captured, str) else set())
    return found


@cache
def mutated_paths(*nodes: ast.AST) -> set[tuple[str, ...]]:
    """`("self", "table")` for `self.table = {}`, `self.table[key] = 1` or `self.table.append(1)`."""
    found: set[tuple[str, ...]] = set()
    for node in nodes:
        match node:
            case ast.Subscript(_, _, ast.Store() | ast.Del()) | ast.Attribute(_, _, ast.Store() | ast.Del()):
                found.add(path_of(node))
            case ast.Attribute(owner, method) if method in MUTATORS or (method.endswith("_") and method[0] != "_"):
                found.add(path_of(owner))
            case ast.keyword("out", ast.Name(name)):
                found.add((name,))
        found |= set() if isinstance(node, DEFINITIONS) else mutated_paths(*ast.iter_child_nodes(node))
    return found


def path_of(node: ast.expr) -> tuple[str, ...]:
    match node:
        case ast.Attribute(owner, name):
            return *path_of(owner), name
        case ast.Subscript(owner):
            return path_of(owner)
    return (getattr(node, "id", ""),)


def _reflects(node: ast.AST) -> bool:
    parts = () if isinstance(node, DEFINITIONS) else ast.walk(node)
    return any(isinstance(each, ast.Name) and each.id in REFLECTION for each in parts)


def mutated_names(*nodes: ast.AST) -> set[str]:
    return {path[0] for path in mutated_paths(*nodes)}


@cache
def mentioned_names(node: ast.AST) -> set[str]:
    """Variables and attributes alike."""
    parts = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return {each.id if isinstance(each, ast.Name) else each.attr for each in parts}


@cache
def exposed_names(node: ast.AST) -> set[str]:
    """The variables whose tensors a statement could write to: those of which it uses more than the size."""
    match node:
        case ast.Name(name):
            return {name}
        case ast.Attribute(_, "shape" | "size" | "numel" | "dtype") | ast.Call(ast.Name("len" | "print")):
            return set()
    return set() if isinstance(node, DEFINITIONS) else set().union(*map(exposed_names, ast.iter_child_nodes(node)))


@cache
def may_refuse(function: ast.AST) -> bool:
    return any(isinstance(each, ast.Assert | ast.Raise) for each in ast.walk(function))


@cache
def is_generator(node: ast.AST) -> bool:
    parts = (each for each in ast.iter_child_nodes(node) if not isinstance(each, _SCOPES))
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(is_generator, parts))


def _mangle(kind: ast.ClassDef) -> None:
    """`self.__size` is another attribute in each class."""
    targets = (getattr(each, "targets", [getattr(each, "target", each)])[0] for each in kind.body)
    own = {getattr(each, "id", getattr(each, "name", "")) for each in targets}
    for each in ast.walk(kind):
        field = {ast.Attribute: "attr", ast.Name: "id", ast.FunctionDef: "name"}.get(type(each), "")
        if re.fullmatch(r"__\w*[^_]", name := getattr(each, field, "")) and (field == "attr" or name in own):
            setattr(each, field, f"_{kind.name}{name}")


class PythonFile:
    """Raises InputError if it cannot be read or parsed."""

    def __init__(self, path: str, contents: bytes | None = None) -> None:
        self.path = path
        try:
            self.text = python_text(read_source(path) if contents is None else contents)
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
            line = f":{problem.lineno}" if isinstance(problem, SyntaxError) and problem.lineno else ""
            raise InputError(f"{path}{line}: not valid Python: {getattr(problem, 'msg', problem)}") from problem
        self.coroutines: set[ast.AST] = set()
        for node in ast.walk(self.tree) if "async " in self.text else ():
            self.coroutines |= {node} if isinstance(node, ast.AsyncFunctionDef) else set()
            node.__class__ = _SYNCHRONOUS.get(type(node), type(node))  # a coroutine is read as a function
        for node in ast.walk(self.tree) if "self.__" in self.text else ():
            if isinstance(node, ast.ClassDef):
                _mangle(node)

    @cached_property
    def touched(self) -> list[set[str]]:
        """For each statement at the top level, the globals that it binds or changes. `*` may be any."""
        return [
            {"*"} if _reflects(each) else assigned_names(each) | mutated_names(each) | self._keepers(each)
            for each in self.tree.body
        ]

    def _keepers(self, statement: ast.stmt) -> set[str]:
        """`library.register(x)` may change what that package or object gives later."""
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(callee), [ast.Name(), *_] | [_, ast.Name(), *_])):
                name = path_of(callee)[0]
                return {name} if self.imports.get(name, "").partition(".")[0] not in KEEP_NO_TENSORS else set()
        return set()

    @cached_property
    def imports(self) -> dict[str, str]:
        """The module that each imported name comes from."""
        statements = (each for each in ast.walk(self.tree) if isinstance(each, ast.Import | ast.ImportFrom))
        return {
            each.asname or each.name.partition(".")[0]: getattr(statement, "module", None) or each.name
            for statement in statements
            for each in statement.names
        }

    @cached_property
    def renamed(self) -> dict[str, str]:
        """What each name stands for that an `import ... as` binds."""
        statements = (each for each in ast.walk(self.tree) if isinstance(each, ast.Import | ast.ImportFrom))
        return {
            each.asname: ".".join(filter(None, (getattr(statement, "module", None), each.name)))
            for statement in statements
            for each in statement.names
            if each.asname
        }

    @cached_property
    def moves_tensors(self) -> bool:
        """Whether a function gives some tensor other memory or another shape, as with `x.data = y` or `x.set_(y)`."""
        attributes = (each for node in self.functions for each in ast.walk(node) if isinstance(each, ast.Attribute))
        return any(each.attr in MOVERS or (each.attr == "data" and type(each.ctx) is ast.Store) for each in attributes)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    @cached_property
    def changers(self) -> set[str]:
        """The functions that change what they are given."""
        return {each.name for each in self.functions if mutated_names(*each.body) & parameters_of(each)}

    @cached_property
    def reassigned(self) -> set[str]:
        """The globals that the top level may assign to more than once."""
        statements = [each for each in self.tree.body if not isinstance(each, ast.Import | ast.ImportFrom)]
        counts = Counter(name for each in statements for name in assigned_names(each) | mutated_names(each))
        loops = (each for each in statements if isinstance(each, ast.For | ast.While))
        return {name for name, count in counts.items() if count > 1} | assigned_names(*loops)

    @cached_property
    def changes_configurations(self) -> bool:
        """Of a kernel's autotuner, after it is made."""
        statements = (*self.tree.body, *(each for function in self.functions for each in function.body))
        paths = mutated_paths(*statements) if ".configs" in self.text else ()
        return any({"configs", "kwargs", "num_warps"} & set(path[1:]) and path[0] != "self" for path in paths)

    @cached_property
    def writes_any_global(self) -> bool:
        return bool(WRITES_ANY_GLOBAL.search(self.text))

    @cached_property
    def functions(self) -> list[ast.FunctionDef]:
        return [each for each in ast.walk(self.tree) if isinstance(each, ast.FunctionDef)]

    @cached_property
    def changed_imports(self) -> set[str]:
        """The globals of other modules that this one changes, as with `settings.BLOCK = 64`."""
        imported = {each.asname or each.name: each.name for each in ast.walk(self.tree) if isinstance(each, ast.alias)}
        paths = mutated_paths(*self.tree.body, *(statement for each in self.functions for statement in each.body))
        return {name for first, *rest in paths if first in imported for name in (imported[first], *rest)}

    @cached_property
    def rebound_globals(self) -> set[str]:
        """Functions assign to these, so they may hold anything."""
        nodes = ast.walk(self.tree) if "global " in self.text else ()
        return {name for each in nodes if isinstance(each, ast.Global) for name in each.names}

    @cached_property
    def mutated_globals(self) -> set[str]:
        """Functions change what these hold, as with `settings["block"] = 64`, also by a second name or in a callee."""
        found: set[str] = set()
        for function in self.functions:
            changed = mutated_names(*function.body)
            for node in ast.walk(function):
                match node:
                    case ast.Assign([ast.Name(second_name)], value) if second_name in changed:
                        changed.add(path_of(value)[0])
                    case ast.Call(ast.Name(callee), arguments, keywords) if callee in self.changers:
                        changed.update(path_of(each)[0] for each in (*arguments, *(each.value for each in keywords)))
            found |= changed - assigned_names(*function.body) - parameters_of(function)
        return found


@cache
def parameters_of(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    return {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}


@cache
def guards_of(file: PythonFile, name: str, statements: range, is_tensor: bool) -> list[int]:
    """Those at the top level that stop the script for some values of a global, or of one that is computed from it."""
    checkers = {each.name for each in file.functions if all(map(_is_guard, each.body))}
    related, found = {name}, []
    for number in statements:
        statement = file.tree.body[number]
        if not isinstance(statement, DEFINITIONS) and (names := mentioned_names(statement)) & related:
            related |= assigned_names(statement) if isinstance(statement, ast.Assign) and not is_tensor else set()
            is_guard = _is_guard(statement) or (isinstance(statement, ast.Expr) and names & checkers)
            found += [number] if is_guard and (not is_tensor or names & {"shape", "size", "numel"}) else []
    return found


def _is_guard(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return isinstance(statement.body[-1], ast.Raise) or "exit" in mentioned_names(statement.body[-1])
    return isinstance(statement, ast.Assert)


class ProjectFiles:
    def __init__(self, main: PythonFile, root: Path | None, search: tuple[str, ...] = ()) -> None:
        self._root, self._search = os.path.abspath(root or os.path.dirname(main.path)), search
        self._is_relative = not os.path.isabs(main.path)
        self.locate, self.read_imports = cache(self._locate), cache(self._read_imports)
        self.read: dict[str, PythonFile | None] = {os.path.abspath(main.path): main}

    def at(self, path: str) -> PythonFile | None:
        path = os.path.abspath(path)
        if path not in self.read:
            try:
                self.read[path] = PythonFile(os.path.relpath(path) if self._is_relative else path)
            except InputError:
                self.read[path] = None
        return self.read[path]

    def _read_imports(self, file: PythonFile) -> None:
        """Of the project's modules that it imports whole, perhaps only for what they do."""
        for node in (each for each in file.tree.body if isinstance(each, ast.Import | ast.ImportFrom)):
            package = getattr(node, "module", None)
            for name in (".".join(filter(None, (package, each.name))) for each in node.names):
                stem = name.partition(".")[0] not in KEEP_NO_TENSORS and self.locate(
                    name, file.path, getattr(node, "level", 0)
                )
                if stem and (path := self.source_of(stem)):
                    self.at(path)

    def _locate(self, module: str, importer: str, level: int) -> str | None:
        """The module's path less any `.py`, or None if it is not in the project."""
        folders = [str(each) for each in Path(os.path.abspath(importer)).parents]
        if level:
            return os.path.join(folders[min(level, len(folders)) - 1], *module.split(".")).rstrip("/")
        # Python looks beside a script, and above the top of a package.
        tops = [each for each in folders if not is_file(os.path.join(each, "__init__.py"))]
        tops = [each for each in tops if each == tops[0] or Path(each).is_relative_to(self._root)]
        others = [os.path.join(self._root, each) for each in ("", "src", "python")]
        for folder in (*tops, *others, *self._search):
            if self.source_of(stem := os.path.join(folder, *module.split("."))):
                return stem
        return None

    @staticmethod
    def source_of(stem: str) -> str | None:
        return next(filter(is_file, (stem + ".py", os.path.join(stem, "__init__.py"))), None)
