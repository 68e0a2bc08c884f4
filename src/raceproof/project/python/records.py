"""Writes down a launch as the interpreter meets it, in plain values that outlive the walk."""

import ast
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from raceproof.core.expression import Expression, Name, Number, Operation, variables_in
from raceproof.core.source import Location
from raceproof.frontend.python.functions import DeviceFunction, Unreadable
from raceproof.project.python import usage as roles
from raceproof.project.python.device_code import constant, described, global_value, only_loaded, usage_of
from raceproof.project.python.element_types import ElementType, type_name
from raceproof.project.python.escapes import places_in
from raceproof.project.python.execution import Turns, now
from raceproof.project.python.formulas import ONE, interval, operation
from raceproof.project.python.integers import Integer, Real, expression_of, new_integer
from raceproof.project.python.kernels import DeviceKernel, HostDescriptor, Language
from raceproof.project.python.knowledge import INT32, SIZES, PathKnowledge
from raceproof.project.python.members import plain
from raceproof.project.python.numba_signatures import declared_types
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import Places
from raceproof.project.python.storages import Contents, TensorStorage
from raceproof.project.python.tensors import CONTIGUOUS, TensorView, as_tensor

_USUAL_BLOCK = 64
TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "launch_cooperative_grid")


class ScalarArgument(NamedTuple):
    dtype: str
    value: Expression | float | None  # None: any float
    steers: bool = False  # it reaches an address, a mask or a loop's bound
    is_specialised: bool = True


class TensorArgument(NamedTuple):
    dtype: str
    storage: str
    offset: Expression  # in elements
    length: Expression  # of the storage, in elements
    is_length_exact: bool = True  # or else the input may have more dimensions than the wrapper reads
    allocated_at: Location | None = None
    contents: Contents = "any"
    shape: tuple[Expression, ...] = ()  # where the kernel is given them: for Numba's arrays and Triton's descriptors
    strides: tuple[Expression, ...] = ()
    block: tuple[Expression, ...] = ()  # for a descriptor
    layout: str = ""  # Numba's: "C", "F" or "A"
    is_specialised: bool = True


class ConstantArgument(NamedTuple):
    """A `tl.constexpr` or an option. One that is open has an expression, or else some values to try."""

    choices: tuple[Any, ...] = ()
    expression: Expression | None = None
    role: str = ""
    is_default: bool = False
    is_guess: bool = False  # the program may never pass some of the choices


class TupleArgument(NamedTuple):
    members: tuple[str, ...]  # their names among the arguments


PassedArgument = ScalarArgument | TensorArgument | ConstantArgument | TupleArgument


@dataclass
class LaunchRecord:
    language: Language
    function: DeviceFunction
    site: Location | None
    parameters: tuple[str, ...]
    arguments: dict[str, PassedArgument] = field(default_factory=dict)  # with the options
    sizes: dict[str, Expression] = field(default_factory=dict)  # such as "gridDim.x" and "shared"; the rest are open
    tuned: tuple[str, ...] = ()  # the arguments that an autotuner sets
    knowledge: PathKnowledge = field(default_factory=PathKnowledge)
    path: PathKnowledge = field(default_factory=PathKnowledge)  # also of the variables that the launch does not mention
    premises: tuple[str, ...] = ()
    has_matrices: bool = False  # some tile has two dimensions
    is_captured: bool = False
    places: dict[str, Places] = field(default_factory=dict)  # of each storage
    written: set[str] = field(default_factory=set)  # the storages that the kernel may write to
    turns: Turns = frozenset()  # of the path to it
    doubt: str | None = None  # why the program may never make it
    problem: str | None = None  # why it cannot be checked

    def expressions(self) -> list[Expression]:
        found = list(self.sizes.values())
        for each in self.arguments.values():
            if isinstance(each, TensorArgument):
                found += [each.offset, each.length, *each.shape, *each.strides, *each.block]
            found += _numbers([each])
        return found


def _numbers(arguments: Iterable[Any]) -> list[Expression]:
    values = (each[1] for each in arguments if isinstance(each, ScalarArgument | ConstantArgument))
    return [each for each in values if isinstance(each, Name | Number | Operation)]


def record_launch(
    kernel: DeviceKernel, grid: Any, configured: Iterable[tuple[dict[str, Any], tuple[str, ...]]]
) -> None:
    site, tensors = now().place._replace(column=0), list[TensorView]()
    names = tuple(each.arg for each in kernel.function.parameters)
    file = kernel.function.scope.module.file
    if file and file.changes_configurations:
        now().give_up("a change to an autotuner's configurations")
    blank = LaunchRecord(kernel.language, described(kernel), site if grid is not UNSET else None, names)
    try:
        for values, tuned in configured:
            record = LaunchRecord(kernel.language, blank.function, blank.site, names, tuned=tuned)
            writer = _RecordWriter(kernel, record)
            writer.write(values, grid)
            tensors += writer.tensors
    except Exception:  # a model was given what it does not cover
        blank.problem = "only running the program would tell the configurations or the arguments of this launch"
        now().records.append(blank)
    for tensor in tensors:
        tensor._in_place(None)


def _unmatched(record: LaunchRecord) -> str | None:
    """Why the launch may be one that torch refuses: it sets one size against another that an operation related."""
    # That an input is long enough is a condition, whatever its length is related to.
    inputs = {
        each.length for each in record.arguments.values() if isinstance(each, TensorArgument) and not each.allocated_at
    }
    numbers = [*_numbers(record.arguments.values()), *record.sizes.values()]
    used = set().union(
        *(_not_broadcast(each) for each in record.expressions() if each not in inputs or each in numbers)
    )
    matched = (each for each in now().matched if each.one & used and each.other & used)
    places = (each.place for each in matched if now().knowledge.allows(each.differ))
    return next((f"the operation at {each._replace(column=0)} may refuse its shapes" for each in places), None)


def _not_broadcast(size: Expression) -> set[str]:
    """Its variables, but for those of a size that broadcasting gave."""
    if isinstance(size, Operation):
        return set() if size.op == "max" else set().union(*map(_not_broadcast, size.operands))
    return variables_in(size)


def _uncopied(values: dict[str, Any]) -> dict[str, TensorView]:
    """`x[:, :k].contiguous()` is no copy if `k` is the whole width. That matters where `x` is passed too."""

    def origins(tensor: TensorView) -> list[TensorStorage]:
        return [tensor._storage, *(origins(tensor._storage.uncopied[1]) if tensor._storage.uncopied else ())]

    tensors = {name: each for name, each in values.items() if isinstance(each, TensorView)}
    given = list(tensors.values())
    for name, tensor in tensors.items():
        others = {storage for each in given if each._storage is not tensor._storage for storage in origins(each)}
        while (step := tensor._storage.uncopied) and not others.isdisjoint(origins(step[1])) and step[0]:
            tensor = tensors[name] = replace(
                tensor, _storage=step[1]._storage, _offset=tensor._offset + step[1]._offset
            )
    return tensors


class _RecordWriter:
    def __init__(self, kernel: DeviceKernel, record: LaunchRecord) -> None:
        self._kernel, self._record, self._usage = kernel, record, usage_of(kernel)
        self._is_triton = kernel.language == "Triton"
        self._premises: dict[str, None] = {}
        self.tensors: list[TensorView] = []  # those that it may write to

    def write(self, values: dict[str, Any], grid: Any) -> None:
        kernel, record = self._kernel, self._record
        record.has_matrices = self._usage.has_matrices
        values |= _uncopied(values)
        declared = declared_types(kernel) if not self._is_triton else []
        for position, parameter in enumerate(kernel.function.parameters):
            name, annotation = parameter.arg, ast.unparse(parameter.annotation) if parameter.annotation else ""
            value = settled(values[name]) if name in values else OpenValue(name)
            is_optional = isinstance(value, OpenValue) and roles.OPTIONAL in self._usage.roles[name]
            value = values[name] = None if is_optional and value.is_none() else value
            if self._is_triton and "constexpr" in annotation:
                record.arguments[name] = self._constant(name, plain(value))
            else:
                stated = declared[position] if position < len(declared) else None
                self._add(name, position, plain(value), stated or (annotated_type(annotation) * self._is_triton, 0, ""))
        for name in TRITON_OPTIONS if self._is_triton else ():
            if name not in record.arguments and settled(values.get(name)) is not None:
                record.arguments[name] = self._constant(name, plain(settled(values[name])))
        if grid is not UNSET:
            self._add_sizes(grid, {name: settled(value) for name, value in values.items()})
        self._free_strides([name for name, value in values.items() if getattr(value, "is_stride", False)])
        knowledge = now().knowledge.copy()
        sizes = [each for name, each in record.sizes.items() if name != "shared"]
        if all(knowledge.add(operation(">=", each, ONE)) for each in sizes):
            record.knowledge = knowledge.about(variables_in(*record.expressions()))
            record.path = PathKnowledge() if now().target else knowledge
            record.premises = tuple(now().premises | self._premises)
            record.problem = now().problem or record.problem
            record.turns, record.doubt = frozenset(now().forks), record.doubt or now().doubt or _unmatched(record)
            now().records.append(record)

    def _free_strides(self, names: list[str]) -> None:
        """Leaves open the strides of an input with a size that the wrapper never looks at, as it trusts keys to be
        shaped like queries. Products of such sizes would hide the condition that says so, `no_overlap(k, ...)`.
        """
        arguments, knowledge = self._record.arguments, now().knowledge
        strides = {name: each for name in names if isinstance(each := arguments.get(name), ScalarArgument)}
        numbers = _numbers(each for name, each in arguments.items() if name not in strides)
        read = variables_in(*knowledge.facts, *knowledge.powers.values(), *self._record.sizes.values(), *numbers)
        unread = {name for name in knowledge.extents - read if knowledge.bounds[name] == SIZES}
        for name, stride in strides.items():
            if isinstance(stride.value, Operation) and variables_in(stride.value) & unread:
                if (key := ("stride", stride.value)) not in now().memo:
                    now().memo[key] = new_integer(name, SIZES).expression
                arguments[name] = stride._replace(value=now().memo[key])

    def _add_sizes(self, grid: Any, values: dict[str, Any]) -> None:
        if self._is_triton:
            parts = {"gridDim": settled(grid(values) if callable(grid) else grid)}
        else:
            parts = {"gridDim": grid[0], "blockDim": grid[1]}
            self._record.sizes["shared"] = expression_of(grid[3] if len(grid) > 3 else 0)
        for variable, given in parts.items():
            if isinstance(given := settled(given), tuple | list) or not self._is_triton:
                sizes = [*(given if isinstance(given, tuple | list) else [given]), 1, 1]
                self._record.sizes |= {
                    f"{variable}.{axis}": expression_of(plain(sizes[n])) for n, axis in enumerate("xyz")
                }
            elif getattr(given, "is_guess", True):
                self._record.doubt = "only running the program would tell its grid"

    def _is_specialised(self, name: str, position: int) -> bool:
        options = (self._kernel.options.get(f"do_not_specialize{ending}") for ending in ("", "_on_alignment"))
        return not any(name in each or position in each for each in options if isinstance(each, list | tuple))

    def _add(self, name: str, position: int, value: Any, stated: tuple[str, int, str]) -> None:
        used, (dtype, rank, _) = self._usage.roles[name], stated
        arguments, is_specialised = self._record.arguments, self._is_specialised(name, position)
        is_memory = (
            roles.POINTER in used if self._is_triton else bool(rank) or (not dtype and name in self._usage.ranks)
        )
        if (isinstance(value, OpenValue) and (is_memory or value.is_tensor)) or isinstance(value, TensorView):
            arguments[name] = self._tensor(name, as_tensor(value), stated)._replace(is_specialised=is_specialised)
        elif isinstance(value, Integer | Real) and is_memory:  # the result of arithmetic on a tensor
            if (operand := getattr(value, "stands_for", None)) is not None:
                operand.require_tensor()
            arguments[name] = self._tensor(name, as_tensor(OpenValue(name, places_in(value), is_guess=True)), stated)
        elif isinstance(value, HostDescriptor):
            for size in map(expression_of, value.members["block_shape"]):
                now().knowledge.preferred.update(dict.fromkeys(variables_in(size), _USUAL_BLOCK))
            value.members["block_shape"] = list(map(operator.index, value.members["block_shape"]))
            parts = (tuple(map(expression_of, value.members[each])) for each in ("shape", "strides", "block_shape"))
            fields = dict(zip(("shape", "strides", "block"), parts, strict=True))
            arguments[name] = self._tensor(name, value.members["base"], stated)._replace(**fields)  # type: ignore
        elif isinstance(value, tuple):
            members = tuple(f"{name}_{number}" for number in range(len(value)))
            arguments[name] = TupleArgument(members)
            for member, each in zip(members, value, strict=True):
                self._usage.roles[member] = used
                self._add(member, position, plain(settled(each)), ("", 0, ""))
        elif isinstance(value, float | Real) or "float" in dtype or isinstance(getattr(value, "default", 0), float):
            real = dtype or ("float32" if self._is_triton else "float64")
            arguments[name] = ScalarArgument(real, value if isinstance(value, float) else None)
        elif isinstance(value, int | Integer | OpenValue):
            expression = expression_of(value)
            is_flag = isinstance(value, bool) or getattr(settled(value), "is_test", False)
            low, high = interval(expression, now().knowledge.bounds)
            is_wide = not self._is_triton or low > INT32[1] or high < INT32[0]
            dtype = dtype or ("bool" if is_flag else "int64" if is_wide else "int32")
            arguments[name] = ScalarArgument(dtype, expression, roles.STEERS in used, is_specialised)
        else:
            arguments[name] = self._constant(name, value)

    def _tensor(self, name: str, tensor: TensorView, stated: tuple[str, int, str]) -> TensorArgument:
        is_written = not self._is_triton or name not in only_loaded(self._kernel.node)
        self.tensors += [tensor] * is_written
        if tensor._storage.home == "numpy" and not self._is_triton:
            original, tensor = tensor._storage, tensor.clone()
            tensor._storage.allocated_at = original.allocated_at
        storage, is_index = tensor._storage, roles.INDICES in self._usage.roles[name]
        self._record.places[storage.name] = storage.places
        self._record.written |= {storage.name} if is_written else set()
        dtype = tensor.dtype.resolved(stated[0] or ("int32" if is_index else None))
        if stated[1] and (dtype != stated[0] or (not tensor.shape.origin and len(tensor.shape) != stated[1])):
            self._record.problem = f"{name} is not of the signature's type, and Numba does not check that"
        if not tensor.dtype.stated and not stated[0]:
            self._premises[f"{name} holds {dtype}"] = None
        if not tensor.shape and storage.rank and not storage.rank.guess.is_stated:
            self._record.doubt = f"only running the program would tell what {name} is an item of"
        if storage.allocated_at is None:
            self._premises[CONTIGUOUS] = None
        if "int" in dtype and storage.contents not in ("any", "computed", "unwritten"):
            self._premises[f"no earlier call or autotuning run has changed what the wrapper put in {name}"] = None
        shape = strides = tuple[Expression, ...]()
        if not self._is_triton:
            if origin := tensor.shape.origin:
                origin.exactly(stated[1]) if stated[1] else origin.at_least(self._usage.ranks.get(name, 1))
                origin.is_counted = True
            shape, strides = (tuple(map(expression_of, each)) for each in (tensor.shape, tensor._strides))
        rank = storage.rank
        is_exact = rank is None or rank.guess.is_stated or rank.is_counted
        is_exact |= rank is not None and rank.guess.rank == 1 and not self._usage.has_matrices and self._is_flat()
        sizes = expression_of(tensor._offset), expression_of(storage.length)
        layout = "" if self._is_triton else stated[2] or ("C" if tensor.is_contiguous() else "A")
        steers = is_index or (roles.TESTED in self._usage.roles[name] and "float" not in dtype)
        held = (storage.allocated_at, "any" if storage.contents == "computed" and not steers else storage.contents)
        return TensorArgument(dtype, storage.name, *sizes, is_exact, *held, shape, strides, layout=layout)

    def _is_flat(self) -> bool:
        """Whether the kernel seems to take `shape[0]` for the number of elements: no tile's size is a row's."""
        tiles = [name for name, used in self._usage.roles.items() if roles.TILE in used]
        sized = [name for name, used in self._usage.roles.items() if roles.STEERS in used and roles.POINTER not in used]
        return len(tiles) == 1 and len(sized) == 2

    def _constant(self, name: str, value: Any) -> ConstantArgument:
        used, kernel = self._usage.roles[name], self._kernel
        role = next((each for each in (roles.UNROLLED, roles.TILE, roles.STEERS, roles.FLAG) if each in used), "")
        if isinstance(value, Real) or (isinstance(value, OpenValue) and isinstance(value.default, float)):
            return ConstantArgument((getattr(value, "default", 0.5),), is_default=True)
        if isinstance(value, OpenValue):
            compared = (
                constant(plain(global_value(each, kernel.function.scope)), kernel)
                for each in self._usage.compared_with[name]
            )
            choices = [each for each in compared if each != Unreadable() and each not in value.excluded]
            choices += [value.default] * isinstance(value.default, str)
            if roles.TYPE in used and not choices:
                choices = [constant(ElementType(), kernel)]
            if (
                choices
                and role not in (roles.TILE, roles.UNROLLED)
                and not (role == roles.STEERS and isinstance(choices[0], int))
            ):
                other = max(choices) + 1 if all(type(each) is int for each in choices) else None
                choices += [0 if 0 not in choices else other] * (len(set(choices)) == 1 and other is not None)
                choices += ["other"] * (len(set(choices)) == 1 and isinstance(choices[0], str))
                return ConstantArgument(tuple(dict.fromkeys(choices)), is_default=True, is_guess=value.is_guess)
            if value.truth is not None and role in (roles.FLAG, ""):
                return ConstantArgument((value.truth,), role=roles.FLAG)
            value = value.as_integer()
        if isinstance(value, Integer):
            role = roles.FLAG if value.is_test else name if name in TRITON_OPTIONS and not role else role
            return ConstantArgument((), value.expression, role, is_default=True)
        known = constant(value, kernel)
        if known == Unreadable():
            self._record.problem = f"only running the program would tell what is passed for {name}"
        return ConstantArgument((known,), role=role)


def annotated_type(annotation: str) -> str:
    """Triton takes `n: tl.int64` for the argument's type."""
    return type_name(annotation.rpartition(".")[2]) or "" if annotation.startswith(("tl.", "triton.")) else ""
