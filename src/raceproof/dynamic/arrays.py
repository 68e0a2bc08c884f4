"""Reads the user's `.npy` files as the contents of a kernel's arrays, and saves a run's results in the same form."""

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from raceproof.core.errors import InputError
from raceproof.core.files import write_atomically
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.ir.values import Allocation, Field

Array = NDArray[Any]
_KINDS = {"int": "iub", "float": "f", "bfloat": "iuV", "pointer": "iu"}


def read_npy(file: BinaryIO) -> Array:
    """Raises ValueError for anything but a .npy file. It never unpickles."""
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except (TokenError, SyntaxError, TypeError, OverflowError, MemoryError) as problem:
        raise ValueError("its header is damaged, or claims more than fits in memory") from problem


def as_npy(array: Any) -> bytes:
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    return content.getvalue()


def save_arrays(arrays: Mapping[str, Array], folder: Path) -> list[Path]:
    """Writes `NAME.npy` for each array."""
    paths = [folder / (re.sub(r"[^\w.\[\]-]+", "_", name) + ".npy") for name in arrays]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, arrays.values(), strict=True):
            write_atomically(path, as_npy(array))
    except OSError as problem:
        raise InputError(f"cannot save arrays in {folder}: {problem.strerror}") from problem
    return paths


def with_arrays_loaded(launch: Launch, kernel: Kernel) -> Launch:
    """The same launch, which no longer depends on any file."""
    allocations = {allocation.name: allocation for allocation in kernel.allocations}
    return replace(launch, arrays={name: load_array(given, allocations[name]) for name, given in launch.arrays.items()})


def load_array(given: "Path | Array", allocation: Allocation) -> Array:
    """The array in little-endian C order. Raises InputError unless it fits the allocation's declared type."""
    name = allocation.name
    if isinstance(given, Path):
        try:
            with given.open("rb") as file:
                array = read_npy(file)
        except (OSError, ValueError) as problem:
            cause = problem.strerror if isinstance(problem, OSError) and problem.strerror else problem
            raise InputError(f"cannot read {given} as a .npy file for {name}: {cause}") from problem
    else:
        array = np.asarray(given)
    if array.dtype.kind not in "iubfcV" or array.dtype.hasobject:
        raise InputError(f"the array for {name} holds {array.dtype}, not numbers")
    element = allocation.element
    if element and element.size > 1 and element.fields:
        scalar = element.fields[0]
        if len({field.type for field in element.fields}) == 1 and array.dtype.kind not in "cV":
            # A struct with one field may be a wrapper of bits, as __half is.
            wrapper = len(element.fields) == 1 and scalar.path
            if array.itemsize != scalar.type.size or not (wrapper or array.dtype.kind in _KINDS[scalar.type.kind]):
                raise InputError(f"{name} is an array of {element.name}: give it {_dtype(scalar)}, not {array.dtype}")
        if array.nbytes % element.size:
            raise InputError(f"the array for {name} has {array.nbytes} bytes: not a whole number of {element.name}")
    if allocation.size is not None and array.nbytes != allocation.size:
        raise InputError(f"{name} has {allocation.size} bytes, and the array for it has {array.nbytes}")
    return np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")


def _dtype(field: Field) -> np.dtype[Any]:
    kind = "f" if field.type.kind == "float" else "i" if field.type.kind == "int" and field.signed else "u"
    return np.dtype(f"<{kind}{field.type.size}" if field.type.size in (1, 2, 4, 8) else f"V{field.type.size}")


def as_array(allocation: Allocation, data: bytes) -> Array:
    """Scalars give one dimension, vectors and uniform structs two, and other structs a structured array."""
    element = allocation.element
    if element is None or not element.fields:
        return np.frombuffer(data, np.uint8).copy()
    data += bytes(-len(data) % element.size)
    types = [_dtype(field) for field in element.fields]
    if len(set(types)) == 1 and len(types) * types[0].itemsize == element.size:
        array = np.frombuffer(data, types[0]).copy()
        outer = allocation.shape if allocation.shape and all(allocation.shape) else (-1,)
        return array.reshape(outer if len(types) == 1 else (*outer, len(types)))
    layout: Any = {
        "names": [field.path.lstrip(".") for field in element.fields],
        "formats": types,
        "offsets": [field.offset for field in element.fields],
        "itemsize": element.size,
    }
    return np.frombuffer(data, np.dtype(layout)).copy()
