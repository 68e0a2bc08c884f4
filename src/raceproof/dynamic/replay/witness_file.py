"""Witness files: JSON with all that a replay needs besides the source. docs/witnesses.md describes the format."""

import base64
import io
import json
import math
import os
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from raceproof.core.errors import InputError
from raceproof.core.expression import Expression, Name, parse, renamed, show, walk
from raceproof.frontend import CompileOptions
from raceproof.ir.buffers import MAX_MAP_RANK, TensorMap
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules, Triple
from raceproof.ir.lengths import MAX_BYTES
from raceproof.results import Finding, Witness

FORMAT = "raceproof-witness"
VERSION = 1
MAX_FILE_BYTES = 1 << 30
MAX_CELL_BYTES = 64
MAX_BOX_ELEMENTS = 256  # of a tensor map


@dataclass(frozen=True)
class SavedWitness:
    file: str
    kernel: str
    options: CompileOptions
    rules: Rules
    launch: Launch  # what the contents must honour; the witness has the sizes and the arguments
    witness: Witness
    lines: frozenset[tuple[str, int]]
    displaced: tuple[tuple[str, str, int, int], ...] = ()  # as in `Kernel`, with each pointer's name

    @property
    def binding(self) -> Launch:
        """What must be known of the launch as the kernel is loaded."""
        maps = self.launch.tensor_maps.items()
        shapes = {
            name: each._replace(sizes=(None,) * each.rank, strides=(None,) * (each.rank - 1)) for name, each in maps
        }
        return Launch(cluster=self.launch.cluster, tensor_maps=shapes)

    @property
    def is_for_memory(self) -> bool:
        return self.rules.checks == ("memory",)


class _StoredMap(NamedTuple):
    """A `TensorMap`, with its expressions as text. An open one is empty."""

    element_type: str
    element_bytes: int
    sizes: tuple[str, ...]
    strides: tuple[str, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int
    swizzle: int
    fills_with_nan: bool
    buffer: str


class _StoredLaunch(NamedTuple):
    shared_bytes: int | None = None
    assumptions: tuple[str, ...] = ()
    host_variables: Mapping[str, tuple[int, int]] = {}
    aliases: tuple[tuple[str, ...], ...] = ()
    arrays: Mapping[str, str] = {}  # .npy files in base 64
    cluster: tuple[int, ...] = ()
    tensor_maps: Mapping[str, _StoredMap] = {}


class _Stored(NamedTuple):
    file: str
    kernel: str
    options: CompileOptions
    rules: Rules
    launch: _StoredLaunch
    witness: Witness
    lines: tuple[tuple[str, int], ...] = ()
    displaced: tuple[tuple[str, str, int, int], ...] = ()


def record(
    file: str | Path, options: CompileOptions, kernel: Kernel, launch: Launch, rules: Rules, finding: Finding
) -> SavedWitness:
    """Reads the launch's arrays, so that the result stands alone."""
    if finding.witness is None:
        raise InputError(f"this finding in {kernel.name} has no witness")
    if launch.arrays:
        from raceproof.dynamic.arrays import with_arrays_loaded

        launch = with_arrays_loaded(launch, kernel)
    if finding.kind not in ("race", "divergence"):
        # The rules then say what the witness is for. Other witnesses are for races, as those of the first release are.
        rules, launch = rules._replace(checks=("memory",)), launch.with_sizes()
    displaced = tuple((each[0].name, *each[1:]) for each in kernel.displaced)
    return SavedWitness(os.fspath(file), kernel.name, options, rules, launch, finding.witness, finding.lines, displaced)


def dumps(saved: SavedWitness) -> str:
    launch = saved.launch
    # Host variables may have names that are no C identifiers.
    names = {name: name if name.isidentifier() else f"__host{n}" for n, name in enumerate(launch.host_variables)}
    stored = _StoredLaunch(
        launch.shared_bytes,
        tuple(show(renamed(assumption, names)) for assumption in launch.assumptions),
        {names[name]: bounds for name, bounds in launch.host_variables.items()},
        launch.aliases,
        {name: _encode_array(array) for name, array in launch.arrays.items()},
        launch.cluster or (),
        {name: _stored_map(each, names, set(launch.size_variables)) for name, each in launch.tensor_maps.items()},
    )
    whole = _Stored(
        saved.file,
        saved.kernel,
        saved.options,
        saved.rules,
        stored,
        saved.witness,
        (*sorted(saved.lines),),
        saved.displaced,
    )
    return json.dumps({"format": FORMAT, "version": VERSION, **_plain(whole)}, indent=1) + "\n"


def load(path: str | Path) -> SavedWitness:
    try:
        if not os.path.isfile(path) and os.path.exists(path):
            raise InputError(f"{path} is not a regular file")
        if os.path.getsize(path) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB for a witness")
        content = json.loads(Path(path).read_bytes())
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise InputError(f"{path} is not a raceproof witness")
        if content.get("version") != VERSION:
            raise InputError(f"{path} has format version {content.get('version')}, and this raceproof reads {VERSION}")
        stored: _Stored = _typed(content, _Stored, "the witness")
        _check(stored.witness)
        launch = Launch(
            shared_bytes=stored.launch.shared_bytes,
            arrays={name: _decode_array(text) for name, text in stored.launch.arrays.items()},
            assumptions=tuple(map(parse, stored.launch.assumptions)),
            host_variables=stored.launch.host_variables,
            aliases=stored.launch.aliases,
            cluster=_loaded_cluster(stored.launch.cluster),
            tensor_maps={name: _loaded_map(each) for name, each in stored.launch.tensor_maps.items()},
        )
    except OSError as problem:
        raise InputError(f"cannot read {path}: {problem.strerror}") from problem
    except (ValueError, RecursionError) as problem:
        raise InputError(f"{path} is not a valid witness: {problem}") from problem
    return SavedWitness(
        stored.file,
        stored.kernel,
        stored.options,
        stored.rules,
        launch,
        stored.witness,
        frozenset(stored.lines),
        stored.displaced,
    )


def _stored_map(layout: TensorMap, names: Mapping[str, str], left_out: set[str]) -> _StoredMap:
    def text(number: Expression | None) -> str:
        if number is None or any(isinstance(part, Name) and part.name in left_out for part in walk(number)):
            return ""
        return show(renamed(number, names))

    texts = {"sizes": tuple(map(text, layout.sizes)), "strides": tuple(map(text, layout.strides))}
    return _StoredMap(**{field: texts.get(field, getattr(layout, field)) for field in _StoredMap._fields})  # type: ignore[arg-type]


def _loaded_map(stored: _StoredMap) -> TensorMap:
    ranks = {len(stored.box), len(stored.sizes), len(stored.strides) + 1, len(stored.element_strides)}
    counts_fit = all(0 < each <= MAX_BOX_ELEMENTS for each in (*stored.box, *stored.element_strides))
    if len(ranks) > 1 or len(stored.box) > MAX_MAP_RANK or not counts_fit or stored.element_bytes not in (1, 2, 4, 8):
        raise ValueError("a tensor map has an impossible shape")
    sizes, strides = (
        tuple(parse(each) if each else None for each in texts) for texts in (stored.sizes, stored.strides)
    )
    return TensorMap(**{**stored._asdict(), "sizes": sizes, "strides": strides})


def _loaded_cluster(sizes: tuple[int, ...]) -> Triple | None:
    if sizes and (len(sizes) != 3 or min(sizes) < 1):
        raise ValueError("the cluster has an impossible size")
    return (sizes[0], sizes[1], sizes[2]) if sizes else None


def _check(witness: Witness) -> None:
    for block in witness.blocks:
        if not all(0 <= index < size for index, size in zip(block, witness.grid, strict=True)):
            raise ValueError(f"the block {block} is outside the grid")
    for cell in witness.cells:
        if not (0 < cell.size <= MAX_CELL_BYTES and 0 <= cell.bits < 1 << 8 * cell.size and abs(cell.offset) < 1 << 62):
            raise ValueError(f"a cell of {cell.array} has an impossible size, value or offset")
    if any(abs(size) > MAX_BYTES for size in (*witness.lengths.values(), *witness.offsets.values())):
        raise ValueError("an array has an impossible length or offset")
    for filling in witness.fillings:
        if not -(1 << 63) <= filling.low < filling.high < 1 << 63 or not 0 <= filling.step < 1 << 32:
            raise ValueError(f"the filling of {filling.array} has an impossible range")


def _encode_array(array: Any) -> str:
    from raceproof.dynamic.arrays import as_npy

    return base64.b64encode(as_npy(array)).decode()


def _decode_array(text: str) -> Any:
    from raceproof.dynamic.arrays import read_npy

    return read_npy(io.BytesIO(base64.b64decode(text)))


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping) or hasattr(value, "_asdict"):
        return {key: _plain(held) for key, held in (value if isinstance(value, Mapping) else value._asdict()).items()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _typed(value: Any, kind: Any, where: str) -> Any:
    """Reads what `_plain` wrote for a value of this type. Raises ValueError for anything else."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return _typed(value, type(value) if type(value) in parts else parts[-1], where)
    if origin is tuple and isinstance(value, list) and (parts[-1] is ... or len(parts) == len(value)):
        kinds = [parts[0]] * len(value) if parts[-1] is ... else parts
        return tuple(_typed(item, inner, where) for item, inner in zip(value, kinds, strict=True))
    if origin is Mapping and isinstance(value, dict):
        return {key: _typed(held, parts[1], where) for key, held in value.items()}
    if isinstance(value, dict) and (is_dataclass(kind) or hasattr(kind, "_fields")):
        hints = typing.get_type_hints(kind)
        try:
            return kind(**{name: _typed(value[name], hints[name], name) for name in hints if name in value})
        except TypeError as problem:
            raise ValueError(f"{where} is incomplete") from problem
    if kind is float and (type(value) is int or value in ("inf", "-inf", "nan")):
        return float(value)
    if type(value) is kind or (origin is Literal and value in parts):
        return value
    raise ValueError(f"{where} has the wrong type")
