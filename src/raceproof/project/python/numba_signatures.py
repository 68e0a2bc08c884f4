"""Reads the types that `@cuda.jit("void(float32[:, ::1], int32)")` declares, given as a string or as an expression."""

import ast

from raceproof.project.python.element_types import type_name
from raceproof.project.python.kernels import DeviceKernel

Declared = tuple[str, int, str]  # the element type, the number of dimensions, and the layout


def declared_types(kernel: DeviceKernel) -> list[Declared]:
    """Empty if there is no signature, or there are several. Raises ValueError for one that cannot be read."""
    signature = kernel.options.get("signature")
    if isinstance(signature, list) and len(signature) == 1:
        signature = signature[0]
    if signature is None or isinstance(signature, list):
        return []
    calls = [each.args[0] for each in kernel.node.decorator_list if isinstance(each, ast.Call) and each.args]
    node = ast.parse(signature.strip(), mode="eval").body if isinstance(signature, str) else calls[-1]
    node = node.elts[0] if isinstance(node, ast.List) else node
    return [_declared(each) for each in (node.args if isinstance(node, ast.Call) else getattr(node, "elts", [node]))]


def _declared(node: ast.expr) -> Declared:
    word = ast.unparse(node.value if isinstance(node, ast.Subscript) else node).rpartition(".")[2]
    if (dtype := type_name(word)) is None:
        raise ValueError(word)
    if not isinstance(node, ast.Subscript):
        return dtype, 0, ""
    steps = [getattr(each, "step", None) for each in getattr(node.slice, "elts", [node.slice])]
    return dtype, len(steps), "C" if steps[-1] else "F" if steps[0] else "A"
