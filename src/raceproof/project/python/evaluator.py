"""What the readers of calls, comprehensions and statements need of the reader of expressions."""

import ast
from abc import ABC, abstractmethod
from typing import Any

from raceproof.project.python.files import (
    mentioned_names,
)
from raceproof.project.python.integers import note_as_limited
from raceproof.project.python.objects import Namespace
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.tensors import TensorView

_NO_SIZES = {"dtype", "device", "layout", "isinstance"}


class Evaluator(ABC):
    @abstractmethod
    def value(self, node: ast.expr, scope: Namespace) -> Any: ...

    @abstractmethod
    def truth(self, node: ast.expr, scope: Namespace) -> bool: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, scope: Namespace) -> None: ...

    def operands(self, nodes: list[ast.expr], scope: Namespace) -> list[Any]:
        """A starred list is copied, since a later operand may change it."""
        values = ((each, self.value(each.value if isinstance(each, ast.Starred) else each, scope)) for each in nodes)
        return [
            list(value) if isinstance(node, ast.Starred) and type(value) is list else value for node, value in values
        ]

    @staticmethod
    def note_unread_test(test: ast.expr, scope: Namespace, with_sizes: bool = False) -> None:
        """`ids.max() < n` and `library.supports(n)` limit what they name. No finding may rest on those values."""
        with_sizes &= not mentioned_names(test) & _NO_SIZES
        for value in (settled(scope.lookup(each.id)) for each in ast.walk(test) if isinstance(each, ast.Name)):
            if isinstance(value, TensorView):
                value._storage.contents = "computed"
            elif isinstance(value, OpenValue):
                value.is_guess = True
            note_as_limited(*value.shape if with_sizes and isinstance(value, TensorView) else [value])
