"""Checks the promises that the IR's types make in words. A failure is a fault in whatever built the kernel."""

from collections.abc import Iterator

from raceproof.ir import instructions as ins
from raceproof.ir.flow import Graph
from raceproof.ir.footprints import Shape
from raceproof.ir.kernel import Kernel
from raceproof.ir.printer import show_instruction
from raceproof.ir.values import BOOL, I8, I32, I64, POINTER, Address, Register, Type

_TERMINATORS = (ins.Jump, ins.Branch, ins.Exit, ins.Trap)


class InvalidKernelError(Exception):
    pass


def validate_kernel(kernel: Kernel) -> None:
    for problem in _structure_problems(kernel):
        raise InvalidKernelError(f"{kernel.name}: {problem}")
    for instruction, problem in _instruction_problems(kernel):
        raise InvalidKernelError(f"{instruction.location}: {problem}: {show_instruction(instruction)}")


def _structure_problems(kernel: Kernel) -> Iterator[str]:
    for names in ([each.name for each in kernel.allocations], [each.name for each in kernel.parameters]):
        if len(set(names)) != len(names):
            yield f"a name is used twice among {names}"
    for block in kernel.blocks:
        ends = [isinstance(each, _TERMINATORS) for each in block.instructions]
        is_phi = [isinstance(each, ins.Phi) for each in block.instructions]
        if ends.count(True) != 1 or not ends[-1]:
            yield f"{block.name} does not end with its only terminator"
        if is_phi != sorted(is_phi, reverse=True):
            yield f"{block.name} has a phi after another instruction"
        if kernel.blocks[0] in block.successors or len(set(block.successors)) != len(block.successors):
            yield f"{block.name} jumps to the entry, or twice to one block"
    if set(Graph(kernel.blocks[0]).order) != set(kernel.blocks):
        yield "its blocks are not those that the entry reaches"


def _instruction_problems(kernel: Kernel) -> Iterator[tuple[ins.Instruction, str]]:
    graph = Graph(kernel.blocks[0])
    order, rank, predecessors = graph.order, graph.rank, graph.predecessors
    home = {parameter.register: order[0] for parameter in kernel.parameters}
    allocations = set(kernel.allocations)

    def is_available(value: object, block: ins.Block) -> bool:
        if not isinstance(value, Register):
            return not isinstance(value, Address) or value.allocation in allocations
        return value in home and graph.dominates(home[value], block)

    for block in order:
        for each in block.instructions:
            if not isinstance(each, ins.Phi) and not all(is_available(value, block) for value in each.operands()):
                yield each, "an operand is not defined here"
            if not _is_well_typed(each, each.result.type if each.result else None):
                yield each, "the types do not fit"
            if each.result in home:
                yield each, "the register is assigned twice"
            if each.result:
                home[each.result] = block
    for block in order:
        for each in block.instructions:
            if isinstance(each, ins.Phi):
                if sorted(rank.get(source, -1) for source, _ in each.incoming) != [
                    rank[s] for s in predecessors[block]
                ]:
                    yield each, "the phi's blocks are not the predecessors"
                elif not all(is_available(value, source) for source, value in each.incoming):
                    yield each, "an operand is not defined on its edge"


def _is_well_typed(instruction: ins.Instruction, result: Type | None) -> bool:
    for name in ("address", "base", "source", "format"):
        held = getattr(instruction, name, None)
        if held is not None and (held.address if isinstance(held, Shape) else held).type != POINTER:
            return False
    match instruction:
        case ins.Binary(_, left, right):
            return left.type == right.type == result and left.type.kind == "int"
        case ins.Compare(_, left, right):
            return left.type == right.type and left.type.kind in ("int", "pointer") and result == BOOL
        case ins.Cast(op, value):
            return result is not None and _is_valid_cast(op, value.type, result)
        case ins.Select(condition, if_true, if_false):
            return condition.type == BOOL and if_true.type == if_false.type == result
        case ins.Phi(incoming):
            return all(value.type == result for _, value in incoming)
        case ins.Offset(_, indices):
            return result == POINTER and all(index.type.kind == "int" for index, _ in indices)
        case ins.Update(op, _, value, _, expected):
            return value.type == result and (expected.type if expected else None) == (result if op == "cas" else None)
        case ins.Copy(target, _, size):
            return target.type == POINTER and size.type.kind == "int"
        case ins.Fill(target, byte, size):
            return (target.type, byte.type, size.type.kind) == (POINTER, I8, "int")
        case ins.Branch(condition) | ins.Assume(condition):
            return condition.type == BOOL
        case ins.Barrier(_, reduction, vote):
            return (vote.type if vote else None, result) == ((BOOL, I32) if reduction else (None, None))
        case ins.WarpOperation(op, mask, arguments):
            if op.startswith("shuffle") and [result, *(each.type for each in arguments)] != [I32] * 4:
                return False
            return mask is None or mask.type == I32
        case ins.Geometry():
            return result == I32
        case ins.Load() | ins.Compute() | ins.Arbitrary():
            return result is not None
    return True


def _is_valid_cast(op: str, source: Type, result: Type) -> bool:
    match op:
        case "bitcast":
            return source.bits == result.bits and source != result
        case "to_window":
            return (source, result) == (POINTER, I64)
        case "from_window":
            return source in (I32, I64) and result == POINTER
    return source.kind == result.kind == "int" and (source.bits > result.bits) == (op == "trunc") and source != result
