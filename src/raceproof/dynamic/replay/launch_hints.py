"""What a kernel's own assumptions say about its sizes and scalar arguments, as hints for choosing a launch.

The hints need not be exact or complete: every run checks the assumptions themselves.
"""

from raceproof.core.expression import Expression, Name, Number, Operation
from raceproof.ir import instructions as ins
from raceproof.ir.folding import signed_value
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import AXES
from raceproof.ir.values import Constant, Register, Value

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "udiv": "/", "sdiv": "/", "urem": "%", "srem": "%", "shl": "<<", "lshr": ">>",
    "ashr": ">>", "and": "&", "or": "|", "xor": "^", "smin": "min", "umin": "min", "smax": "max", "umax": "max",
    "eq": "==", "ne": "!=", "slt": "<", "ult": "<", "sle": "<=", "ule": "<=", "sgt": ">", "ugt": ">", "sge": ">=",
    "uge": ">=",
}  # fmt: skip
_ON_BOOLEANS = {"&": "&&", "|": "||", "^": "!="}
MAX_DEPTH = 12


class _NotAboutTheLaunchError(Exception):
    pass


def launch_hints(kernel: Kernel) -> tuple[Expression, ...]:
    parameters = {each.register: each.name for each in kernel.parameters if each.register.type.kind == "int"}
    definition = {each.result: each for each in kernel.instructions() if each.result}

    def convert(value: Value, depth: int) -> Expression:
        if isinstance(value, Constant):
            return Number(signed_value(value) if value.type.bits > 1 else value.bits)
        if not isinstance(value, Register) or depth > MAX_DEPTH:
            raise _NotAboutTheLaunchError
        if value in parameters:
            return Name(parameters[value])

        def operation(op: str, *operands: Value) -> Operation:
            return Operation(op, tuple(convert(operand, depth + 1) for operand in operands))

        match step := definition.get(value):
            case ins.Geometry("blockDim" | "gridDim" as variable, axis):
                return Name(f"{variable}.{AXES[axis]}")
            case ins.Binary(op, left, right) | ins.Compare(op, left, right):
                symbol = _OPERATORS[op]
                return operation(_ON_BOOLEANS.get(symbol, symbol) if left.type.bits == 1 else symbol, left, right)
            case ins.Cast("zext" | "sext" | "trunc", inner):
                return convert(inner, depth + 1)
            case ins.Select(condition, if_true, if_false):
                return operation("?:", condition, if_true, if_false)
            case ins.Phi(incoming) if value.type.bits == 1:
                # `a && b` and `a || b`: each operand but the last leaves early with a constant.
                last = [inner for _, inner in incoming if not isinstance(inner, Constant)]
                result = convert(last[0], depth + 1) if len(last) == 1 else Number(1)
                for source, inner in reversed(incoming):
                    branch = source.instructions[-1]
                    if isinstance(inner, Constant) and isinstance(branch, ins.Branch):
                        leaves = convert(branch.condition, depth + 1)
                        if step not in branch.if_true.instructions:
                            leaves = Operation("!", (leaves,))
                        result = Operation("?:", (leaves, Number(inner.bits), result))
                return result
        raise _NotAboutTheLaunchError

    hints = []
    for instruction in kernel.instructions():
        if isinstance(instruction, ins.Assume):
            try:
                hints.append(convert(instruction.condition, 0))
            except _NotAboutTheLaunchError:
                continue
    return tuple(dict.fromkeys(hints))
