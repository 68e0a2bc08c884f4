"""Gives each open `tl.constexpr` a value, since Triton compiles nothing without, and picks the launches to check.

    BLOCK = triton.next_power_of_2(n)        BLOCK is 256, a listed default, and `n` stays open from 129 to 256

Options and settings come first. A flag takes both values, in all combinations if they are few.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from raceproof.core.expression import Expression, Number, variables_in
from raceproof.frontend.python.functions import LibraryName
from raceproof.host.launches import names_in
from raceproof.ir.launch import Launch
from raceproof.project.python import usage as roles
from raceproof.project.python.covering import without_covered
from raceproof.project.python.element_types import DEFAULT_TYPE, type_name
from raceproof.project.python.formulas import interval, operation, substituted, value_at
from raceproof.project.python.records import ConstantArgument, LaunchRecord, ScalarArgument, TensorArgument

# Of flags, for each of up to four configurations. Of more, each value is checked in some combination.
MAX_COMBINATIONS = 8
SOME_COMBINATIONS = "each value of each flag is checked, but not in every combination"
_MAX_EXPANDED = 256
_LARGEST_DEFAULT_TILE = 4096
# The values that are tried in turn. Sizes that are no power of 2 put the masks to work, and several are small.
_ONE_TILE, _TILES = (256, 128, 64, 512, 32, 1024, 16), (32, 16, 64, 8, 128, 4, 256)
_SIZES = (200, 100, 56, 28, 6, 14, 24, 3, 40, 72, 136, 64, 128, 256, 32, 16, 8, 4, 2, 1)
_OPTIONS = {"num_warps": (4, 8, 2, 1), "num_stages": (3, 2, 4, 1), "num_ctas": (1,)}


def _expression(argument: Any) -> Expression | None:
    if isinstance(argument, ConstantArgument) and len(argument.choices) == 1 and isinstance(argument.choices[0], int):
        return Number(int(argument.choices[0]))
    is_number = isinstance(argument, ScalarArgument | ConstantArgument) and isinstance(argument[1], tuple)
    return argument[1] if is_number else None


def under_options(record: LaunchRecord, given: Launch) -> tuple[LaunchRecord, bool]:
    """Also says whether they contradict the wrapper. They then win, and the grid is left open."""
    arguments, knowledge, is_forced = dict(record.arguments), record.knowledge.copy(), False
    for name, value in {**given.arguments, **given.words}.items():
        old = arguments.get(name, ConstantArgument((None,)) if name in _OPTIONS else None)
        known = _expression(old)
        if known is not None and isinstance(value, int):
            fits = knowledge.allows(same := operation("==", known, Number(value)))
            is_forced |= not (fits and knowledge.add(same))
        if isinstance(old, ConstantArgument):
            word = (
                type_name(value) if isinstance(value, str) and isinstance((*old.choices, 0)[0], LibraryName) else None
            )
            arguments[name] = ConstantArgument((LibraryName(f"triton.language.{word}") if word else value,))
        elif isinstance(old, ScalarArgument) and isinstance(value, float):
            arguments[name] = old._replace(dtype=old.dtype if "float" in old.dtype else "float32", value=value)
        elif isinstance(old, ScalarArgument) and isinstance(value, int):
            arguments[name] = old._replace(value=float(value) if "float" in old.dtype else Number(value))
        elif isinstance(old, ScalarArgument | TensorArgument) and (dtype := type_name(str(value))):
            arguments[name] = old._replace(dtype=dtype)
            if any(each.startswith(DEFAULT_TYPE) and not each.endswith(f" {dtype}") for each in record.premises):
                record = replace(record, doubt=f"the wrapper tests an element type, and was not read for {dtype}")
    known_values = {name: each for name, argument in arguments.items() if (each := _expression(argument)) is not None}
    for assumption in given.assumed():
        if names_in(assumption) <= known_values.keys():
            fact = substituted(assumption, known_values)
            is_forced |= not (knowledge.allows(fact) and knowledge.add(fact))
    typed = tuple(f"{name} holds " for name in given.words)
    premises = tuple(each for each in record.premises if not each.startswith(typed))
    sizes = {name: size for name, size in record.sizes.items() if not (is_forced and name.startswith("grid"))}
    return replace(record, arguments=arguments, knowledge=knowledge, sizes=sizes, premises=premises), is_forced


def with_constants(record: LaunchRecord) -> Iterator[LaunchRecord]:
    """Each way to give the open constants their values. None if the path's conditions contradict each other."""
    constants = {name: each for name, each in record.arguments.items() if isinstance(each, ConstantArgument)}
    pending = [name for name, each in constants.items() if len(each.choices) != 1 or each.is_default]
    order = [roles.UNROLLED, roles.TILE, roles.STEERS, "", *_OPTIONS, roles.FLAG]
    pending.sort(key=lambda name: order.index(constants[name].role if constants[name].expression else roles.FLAG))
    tiles = len({each.expression for each in constants.values() if each.role == roles.TILE})
    record = replace(
        record, doubt=record.doubt or _guessed_constant(record, constants) or _unrelated_sizes(record, constants)
    )
    if record.knowledge.allows():
        yield from islice(
            _choose(record, pending, _ONE_TILE if tiles == 1 and not record.has_matrices else _TILES), _MAX_EXPANDED
        )


def _guessed_constant(record: LaunchRecord, constants: Mapping[str, ConstantArgument]) -> str | None:
    guessed = record.knowledge.guessed.keys()
    sizes = (
        name
        for name, each in constants.items()
        if each.is_guess or (each.expression and variables_in(each.expression) & guessed)
    )
    return next((f"only running the program would tell {name}; set it with --arg" for name in sizes), None)


def _unrelated_sizes(record: LaunchRecord, constants: Mapping[str, ConstantArgument]) -> str | None:
    """`norm(x, channels)` expects `channels` to fit `x.shape`. A default for each may break that, and no condition."""
    knowledge = record.knowledge
    sizes = {
        name: variables_in(each.expression)
        for name, each in constants.items()
        if each.expression and each.role == roles.STEERS
    }
    settled = {*knowledge.extents, *knowledge.powers, *knowledge.preferred, *knowledge.hardware}
    free = next((name for name, own in sizes.items() if own - settled), None)
    of_input = next((name for name, own in sizes.items() if name != free and own & knowledge.extents), None)
    return free and of_input and f"the defaults for {free} and {of_input} may not fit each other; set them with --arg"


def _choose(record: LaunchRecord, pending: list[str], tiles: tuple[int, ...]) -> Iterator[LaunchRecord]:
    if not pending:
        yield record
        return
    name, argument = pending[0], record.arguments[pending[0]]
    assert isinstance(argument, ConstantArgument)
    expression = argument.expression
    values = argument.choices if expression is None else _values(expression, argument.role, record, tiles)
    for value in values:
        knowledge, premises = record.knowledge.copy(), record.premises
        if expression is not None:
            knowledge.add(operation("==", expression, Number(int(value))))
        if argument.role != roles.FLAG or expression is None:
            premises += (f"{name} is {spelled_constant(value)}, a default that --arg overrides",)
        is_size = argument.role != roles.FLAG and expression is not None and value == values[0]
        chosen = ConstantArgument((value,), None, argument.role, is_default=is_size)
        settled = replace(record, arguments={**record.arguments, name: chosen}, knowledge=knowledge, premises=premises)
        yield from _choose(settled, pending[1:], tiles)


def _values(expression: Expression, role: str, record: LaunchRecord, tiles: tuple[int, ...]) -> list[Any]:
    knowledge, constants = record.knowledge, record.arguments.values()
    count = sum(_is_defaulted(each) and each.role in (roles.STEERS, "") for each in constants)  # type: ignore[union-attr]
    sizes = _SIZES if count < 3 else _SIZES[4:] + _SIZES[:4]

    def allows(value: int) -> bool:
        return knowledge.allows(operation("==", expression, Number(value)))

    if role == roles.FLAG:
        return [value for value in (True, False) if allows(int(value))]
    names = variables_in(expression)
    wished = [value_at(expression, knowledge.preferred)] if names <= knowledge.preferred.keys() else []
    usual = {**_OPTIONS, roles.UNROLLED: (4, 2, 8, 3, 1, 16, *tiles)}.get(role) or (
        tiles + tuple(1 << n for n in range(21)) if role == roles.TILE else sizes
    )
    first = next(filter(allows, (*wished, *usual)), None)
    if first is None:
        near = operation("<=", expression, Number(1 << 16))
        example = knowledge.example(near) or knowledge.example(operation("!=", expression, Number(0)))
        return [value_at(expression, example)] if example and names <= example.keys() else []
    # `min(next_power_of_2(n), 1024)` behaves differently at its limit, where a loop takes more rounds.
    limit = interval(expression, knowledge.bounds)[1]
    is_capped = role == roles.TILE and getattr(expression, "op", "") == "min" and tiles is _ONE_TILE
    return [first, limit] if is_capped and first < limit <= _LARGEST_DEFAULT_TILE and allows(limit) else [first]


def spelled_constant(value: Any) -> str:
    return str(getattr(value, "path", getattr(value, "name", value))).rpartition("language.")[2]


def constants_of(record: LaunchRecord) -> dict[str, str]:
    arguments = record.arguments.items()
    return {name: spelled_constant(each.choices[0]) for name, each in arguments if isinstance(each, ConstantArgument)}


def _features(record: LaunchRecord) -> frozenset[tuple[str, str]]:
    """What makes it another kernel to compile, or gives it other aliases, less the sizes that took a default."""
    arguments, storages = record.arguments, dict[str, str]()
    found: Mapping[str, str] = {
        **{name: value for name, value in constants_of(record).items() if not _is_defaulted(arguments[name])},
        **{
            name: f"{each.dtype} in {storages.setdefault(each.storage, name)}"
            for name, each in arguments.items()
            if isinstance(each, TensorArgument)
        },
    }
    return frozenset(found.items())


def _is_defaulted(argument: Any) -> bool:
    return isinstance(argument, ConstantArgument) and argument.is_default


def _largest_default(record: LaunchRecord) -> int:
    tiles = (each for each in record.arguments.values() if isinstance(each, ConstantArgument) and each.is_default)
    return max((each.choices[0] for each in tiles if each.role == roles.TILE), default=0)


def selection(records: list[LaunchRecord]) -> list[LaunchRecord]:
    """Of the records of one launch in the source, with their constants settled."""
    if any(0 < _largest_default(each) <= max(_ONE_TILE) for each in records):
        # Other paths only choose more warps for larger tiles, which is a matter of the listed default.
        records = [each for each in records if _largest_default(each) <= max(_ONE_TILE)]
    configurations: dict[Hashable, list[LaunchRecord]] = defaultdict(list)
    for record in records:
        values = constants_of(record)
        configurations[tuple(values.get(name) for name in record.tuned)].append(record)
    chosen: list[LaunchRecord] = []
    for group in configurations.values():
        kinds = list(dict.fromkeys(map(_features, group)))
        if len(kinds) > max(MAX_COMBINATIONS // -(-len(configurations) // 4), 2):
            missing, every, kinds = set().union(*kinds), kinds, []
            while missing:
                kinds.append(max(every, key=lambda kind: len(kind & missing)))
                missing -= kinds[-1]
            group = [replace(each, premises=(*each.premises, SOME_COMBINATIONS)) for each in group]
        chosen += without_covered([each for each in group if _features(each) in kinds])
    return chosen
