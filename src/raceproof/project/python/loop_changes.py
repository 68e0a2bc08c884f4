"""Sees what a round of a loop has changed, where the loop's own text does not show it."""

from typing import Any

from raceproof.project.python.integers import Integer
from raceproof.project.python.objects import UserObject
from raceproof.project.python.tensors import TensorView, is_same


def numbers_in(value: Any, depth: int = 3) -> dict[tuple[Any, ...], Any]:
    """The integers that a value holds, each under its path."""
    if isinstance(value, int | Integer):
        return {(): getattr(value, "expression", value)}
    parts = (
        value.members if isinstance(value, UserObject) else dict(enumerate(value)) if isinstance(value, list) else value
    )
    if not depth or not isinstance(parts, dict):
        return {}
    return {(repr(key), *path): n for key, part in parts.items() for path, n in numbers_in(part, depth - 1).items()}


def has_moved(tensor: Any, earlier: list[TensorView]) -> bool:
    """As by `x = x[step:]`, which goes further in each round."""
    offsets = [each._offset for each in earlier if isinstance(tensor, TensorView) and each._storage is tensor._storage]
    return bool(offsets) and not any(is_same(each, tensor._offset) for each in offsets)
