"""The kernel IR as text, for people and snapshot tests."""

import dataclasses
import struct

from raceproof.core.source import Location
from raceproof.ir import instructions as ins
from raceproof.ir.effects import InGroup, Queue
from raceproof.ir.folding import signed_value
from raceproof.ir.footprints import TensorBox
from raceproof.ir.kernel import Kernel
from raceproof.ir.scopes import Scope
from raceproof.ir.values import BOOL, F32, F64, Address, Allocation, Constant, Register, Undefined


def show_kernel(kernel: Kernel, lines: bool = False) -> str:
    """With `lines`, each instruction is followed by its source line."""
    parameters = ", ".join(f"{parameter.register.type} %{parameter.name}" for parameter in kernel.parameters)
    text = [f"kernel {kernel.name}({parameters})", *(f"  {_allocation(each)}" for each in kernel.allocations)]
    for block in kernel.blocks:
        text.append(f"{block.name}:")
        for instruction in block.instructions:
            text.append(f"  {show_instruction(instruction)}" + (f"  ; {instruction.location.line}" if lines else ""))
    return "\n".join(text)


def _allocation(allocation: Allocation) -> str:
    element = allocation.element.name if allocation.element else "byte"
    shape = "".join(f"[{size or ''}]" for size in allocation.shape)
    return f"{allocation.space}{' const' if allocation.immutable else ''} {element} @{allocation.name}{shape}"


def show_instruction(instruction: ins.Instruction) -> str:
    words = [type(instruction).__name__.lower()]
    for field in dataclasses.fields(instruction):
        held = getattr(instruction, field.name)
        is_usual = held is Queue.COPIES or (held is Scope.BLOCK and isinstance(instruction, ins.PhaseBarrier))
        if not field.kw_only and held is not None and held is not False and held != [] and not is_usual:
            words.append(field.name if held is True else show(held))
    result = f"{show(instruction.result)} = {instruction.result.type} " if instruction.result else ""
    return result + " ".join(words)


def show(held: object) -> str:
    """A value, or any other field of an instruction."""
    match held:
        case Register(name):
            return f"%{name}"
        case Constant(kind, bits) if kind in (F32, F64):
            return repr(struct.unpack("<f" if kind == F32 else "<d", bits.to_bytes(kind.size, "little"))[0])
        case Constant(kind, bits):
            return ("false", "true")[bits] if kind == BOOL else str(signed_value(held))
        case Undefined():
            return "undefined"
        case Allocation(name):
            return name
        case Address(allocation, offset):
            return f"@{allocation.name}{offset:+}" if offset else f"@{allocation.name}"
        case ins.Block(name):
            return name
        case InGroup(Queue.COPIES):
            return "asynchronous"
        case InGroup(queue) | (Queue() as queue):
            return queue.name.lower()
        case TensorBox(address, corner, _, name):
            return f"{name}({show(address)}){show(list(corner))}"
        case Location():
            return f"line {held.line}"
        case tuple():
            return ":".join(map(show, held))
        case list():
            return f"[{', '.join(map(show, held))}]"
    return str(held)
