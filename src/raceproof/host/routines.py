"""A host function in the form in which it is run: constants are terms, and types are widths and offsets.

The text is parsed by `frontend.llvm`. A variable that is written once and whose address is never taken, as most
parameters are, needs no memory: each load from it is replaced by the value that was stored.
"""

import struct
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, assert_never, cast

from raceproof.frontend.llvm import syntax
from raceproof.frontend.llvm.layout import Aggregate, Array, LlvmType, Struct, size_of
from raceproof.frontend.llvm.program import LlvmFunction
from raceproof.frontend.llvm.syntax import Statement
from raceproof.host import build, layouts, terms
from raceproof.host.terms import HostTerm
from raceproof.ir.flow import loop_body, reverse_postorder
from raceproof.ir.values import POINTER, Constant, Type, Undefined

MAX_CONSTANT_BYTES = 2048

Operand = HostTerm | str  # a constant, or the name of a register


class NotFollowedError(Exception):
    """Host code that cannot be followed. The kernels that it may launch are left open."""


class HostInstruction(NamedTuple):
    op: str  # LLVM's, or a group of them: "arithmetic", "float", "resize", "same_bits", "opaque"
    result: str
    bits: int  # of the result; 0 if it has none, or has that of an operand
    operands: tuple[Operand, ...] = ()
    detail: Any = None
    targets: tuple[str, ...] = ()  # for a branch: one for each case, then the default
    position: str = ""  # a DILocation
    gives_pointer: bool = False


class ElementStep(NamedTuple):
    """The detail of `getelementptr`. Its operands are the base, and the indices that vary."""

    distance: HostTerm  # the constant part, in bytes
    strides: tuple[int, ...]
    record: str  # the name of the struct that the base points to, if it has one


class CallShape(NamedTuple):
    """The detail of a call. Its operands are the callee, and the arguments."""

    copied: dict[int, int]  # the size of each argument that is passed by value in memory, by its position
    is_pointer: tuple[bool, ...]  # for each argument


class RoutineParameter(NamedTuple):
    register: str
    bits: int
    is_pointer: bool


class Routine(NamedTuple):
    parameters: list[RoutineParameter]
    blocks: dict[str, list[HostInstruction]]
    order: list[str]  # reverse postorder
    loops: dict[str, list[str]]  # by header, in that order


def float_constant(bits: int, value: float) -> HostTerm:
    try:
        return terms.constant(bits, int.from_bytes(struct.pack({32: "<f", 64: "<d"}[bits], value), "little"))
    except (OverflowError, KeyError):
        return terms.lost(bits)


def float_value(term: HostTerm) -> float | None:
    if not term.is_constant or term.bits not in (32, 64):
        return None
    return float(struct.unpack("<f" if term.bits == 32 else "<d", term.value.to_bytes(term.bits // 8, "little"))[0])


def _width(kind: LlvmType) -> int:
    return kind.bits if isinstance(kind, Type) else kind.size * 8


class Lowering:
    """Raises NotFollowedError."""

    def __init__(self, address_of: Callable[[str], HostTerm], launches: Callable[[str], bool]) -> None:
        self._address_of = address_of
        self._launches = launches
        self._stored: dict[str, Operand] = {}  # what stands for each variable without memory, and for its loads

    def routine(self, function: LlvmFunction) -> Routine:
        self._stored = {}
        kept = {label: self._kept(block, function.assigned_once) for label, block in function.blocks.items()}
        blocks = {label: list(map(self._instruction, block)) for label, block in kept.items()}
        for block in blocks.values():
            if block[-1].op == "invoke" and not self._matters(blocks, block[-1].targets[1]):
                block[-1] = block[-1]._replace(targets=block[-1].targets[:1])
        order = reverse_postorder(next(iter(blocks)), lambda label: blocks[label][-1].targets)
        parameters = [
            RoutineParameter(each.name, _width(each.type), each.type == POINTER) for each in function.arguments
        ]
        return Routine(parameters, blocks, order, _loops(blocks, order))

    def _matters(self, blocks: dict[str, list[HostInstruction]], handler: str) -> bool:
        """Whether an exception that arrives here may be caught, or runs a destructor that launches a kernel."""
        if any(each.op == "landingpad" and each.detail for each in blocks[handler]):
            return blocks[handler][-1].op != "unreachable"
        cleanups = reverse_postorder(handler, lambda label: blocks[label][-1].targets)
        callees = (each.operands[0] for label in cleanups for each in blocks[label] if each.op in ("call", "invoke"))
        return any(
            isinstance(each, HostTerm) and each.op == "object" and self._launches(each.value.name) for each in callees
        )

    def _kept(self, statements: list[Statement], assigned_once: set[str]) -> list[Statement]:
        """Takes out the variables that need no memory."""
        block = []
        for each in statements:
            address = each.operands[-1] if each.op in ("load", "store") else each.result
            if type(address) is not str or address not in assigned_once:
                block.append(each)
            elif each.op == "store":
                self._stored[address] = self._operand(each.operands[0])
            elif each.op == "load":
                self._stored[each.result] = self._stored[address]
        return block

    def _operand(self, operand: syntax.Operand) -> Operand:
        return self._stored.get(operand, operand) if type(operand) is str else self.constant(operand)

    def constant(self, operand: syntax.Operand) -> HostTerm:
        match operand:
            case Constant(kind, bits):
                return terms.constant(kind.bits, bits)
            case syntax.GlobalName(name):
                return self._address_of(name)
            case Undefined(kind) | syntax.Filled(kind, False):
                return terms.lost(_width(kind) or 8)
            case syntax.Filled(kind) | syntax.Composite(kind) if not 0 < size_of(kind) <= MAX_CONSTANT_BYTES:
                raise NotFollowedError
            case syntax.Filled(kind):
                return terms.constant(_width(kind), 0)
            case syntax.Composite(kind, members):
                cells: dict[int, HostTerm] = {}
                for member, (of, offset, _) in zip(members, cast(Aggregate, kind).members(), strict=False):
                    cells.update(layouts.pieces(self.constant(member), offset) if size_of(of) else ())
                return layouts.bytes_of(cells, 0, size_of(kind))
            case bytes():
                return terms.lost(8 * len(operand))
            case Statement("getelementptr"):
                (base,), step = self._element_step(operand)
                return build.moved(cast(HostTerm, base), step.distance)
            case Statement("inttoptr" | "ptrtoint", kind, [inner]):
                return build.resize("zext" if kind == POINTER else "trunc", self.constant(inner), _width(kind))
            case Statement() | str():
                raise NotFollowedError
        assert_never(operand)

    def _element_step(self, statement: Statement) -> tuple[tuple[Operand, ...], ElementStep]:
        base, *indices = map(self._operand, statement.operands)
        kind: LlvmType = Array(statement.detail, 0)
        varying, distance, strides = [], 0, []
        for index in indices:
            if isinstance(index, HostTerm) and index.is_constant:
                kind, offset, _ = cast(Aggregate, kind).member(index.signed)
                distance += offset
            else:
                kind, stride, _ = cast(Aggregate, kind).member(1)
                varying.append(index)
                strides.append(stride)
        record = statement.detail.name if isinstance(statement.detail, Struct) else ""
        return (base, *varying), ElementStep(terms.constant(64, distance), tuple(strides), record)

    def _instruction(self, statement: Statement) -> HostInstruction:
        op, kind, detail = statement.op, statement.type, statement.detail
        if op == "getelementptr":
            return HostInstruction(op, statement.result, 64, *self._element_step(statement))
        operands, bits = tuple(map(self._operand, statement.operands)), _width(kind)
        targets: tuple[str, ...] = ()
        is_scalar = isinstance(kind, Type)
        match op:
            case "load":
                detail = "volatile" in statement.flags or "atomic" in statement.flags
            case "alloca":
                detail = size_of(kind), kind.name if isinstance(kind, Struct) else ""
            case "call" | "invoke":
                target, types = detail.target, detail.argument_types
                callee = terms.lost(64) if isinstance(target, syntax.Assembly) else self._operand(target)
                copied = {at: size_of(types[at]) for at in detail.by_value}
                is_pointer = tuple(each == POINTER or at in copied for at, each in enumerate(types))
                operands, targets, detail = (callee, *operands), tuple(detail.labels), CallShape(copied, is_pointer)
            case "br":
                targets = (*detail[1:], detail[0])
            case "icmp" if is_scalar:
                bits = 1
            case "fcmp" if is_scalar:
                op, bits, detail = "float", 1, f"fcmp.{detail}"
            case _ if op in syntax.BINARY and is_scalar:
                op, detail = "arithmetic", op + ".nsw" * ("nsw" in statement.flags)
            case _ if (op in syntax.FLOAT_BINARY or op in syntax.FLOAT_CASTS or op == "fneg") and is_scalar:
                op, detail = "float", op
            case "zext" | "sext" | "trunc" | "ptrtoint" | "inttoptr" if is_scalar:
                op, detail = "resize", op
            case "bitcast" | "freeze":
                op = "same_bits"
            case "extractvalue":
                offset = 0
                for index in detail:
                    kind, step, _ = cast(Aggregate, kind).member(index)
                    offset += step
                bits, detail = _width(kind), offset
            case "select" if is_scalar:
                bits = 0
            case "cmpxchg":
                bits = Struct([kind, Type("int", 1)]).size * 8
            case "extractelement":
                op, bits = "opaque", _width(cast(Array, kind).element)
            case "insertelement" | "insertvalue":
                op = "opaque"
            case "store" | "phi" | "ret" | "resume" | "unreachable" | "landingpad" | "fence" | "atomicrmw":
                pass
            case "variable_alloca":
                count = operands[0]
                is_fixed = isinstance(count, HostTerm) and count.is_constant
                size = size_of(kind) * cast(HostTerm, count).value if is_fixed else None
                op, operands, detail = "alloca", (), (size, "")
            case _:
                raise NotFollowedError
        return HostInstruction(
            op, statement.result, bits, operands, detail, targets, statement.position, kind == POINTER
        )


def _loops(blocks: dict[str, list[HostInstruction]], order: list[str]) -> dict[str, list[str]]:
    rank = {label: index for index, label in enumerate(order)}
    sources = defaultdict(list)
    for label in order:
        for target in blocks[label][-1].targets:
            sources[target].append(label)
    loops = {}
    for header in order:
        if latches := [source for source in sources[header] if rank[source] >= rank[header]]:
            loops[header] = sorted(loop_body(header, latches, sources.__getitem__), key=rank.__getitem__)
            if loops[header][0] != header:
                raise NotFollowedError  # a jump into the middle of a loop
    return loops
