"""What arithmetic, casts and built-in variables do to the symbolic thread.

Integers are exact. Floats, and integer terms that grow too large, become unknown functions of their operands: equal
operands give equal results, and nothing else is known.
"""

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import POINTER, Register, Type, Value
from raceproof.smt.arithmetic import Width, floor_divide, modulo, unwrapped
from raceproof.smt.booleans import all_of, any_of, as_number, at_most, choose, differ, either, maximum, minimum, negate
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import (
    FALSE,
    TRUE,
    ZERO,
    Term,
    combine,
    constant,
    constant_part,
    factors,
    in_order,
    monomials,
    remembered,
)
from raceproof.static.protocol.events import Binding, Fact
from raceproof.static.protocol.inference import words
from raceproof.static.protocol.inference.clamped_floats import clamped_range
from raceproof.static.protocol.inference.lane_counts import counted_lanes
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import Word, word
from raceproof.static.protocol.symbols import MAX_ADDRESS

# Arithmetic that steers nothing is kept only to compare stored values, which is hopeless past this size.
_MAX_IDLE_SIZE = 40
_MAX_DEPTH = 60
_MAX_SUMMANDS = 80
# Data that goes through many of these is being hashed or packed.
_MIXING = ("xor", "or", "shl")
_MAX_MIXED_SIZE = 400
_MAX_IDLE_MIXED_SIZE = 8


def binary(thread: Thread, instruction: ins.Binary, result: Type) -> Word:
    op, bits = instruction.op, result.bits
    if bits == 1 and op in ("and", "or", "xor"):
        first, second = thread.condition(instruction.left), thread.condition(instruction.right)
        joined = (
            either(first, negate(second), second) if op == "xor" else (all_of if op == "and" else any_of)(first, second)
        )
        return word(as_number(joined))
    left, right = thread.value(instruction.left), thread.value(instruction.right)
    relevant = instruction.result in thread.relevance.registers
    if _is_too_complex(left.term, op, relevant) or _is_too_complex(right.term, op, relevant):
        return thread.function(f"{op}:{bits}", result, [left.term, right.term])
    if op == "mul" and relevant:
        thread.strides.update(operand.term for operand in (left, right) if _is_stride(operand.term))
    if op[1:] in ("div", "rem"):
        nonzero = _is_nonzero(right.read(Width(bits, op[0] == "s"), of_index=False).term)
        if nonzero is FALSE and thread.guard is TRUE and not thread.loops:
            raise UndecidedError("division by zero", instruction.location)
        if not relevant or nonzero is FALSE:
            return (
                words.binary(op, left, right, bits)
                if nonzero is TRUE
                else thread.function(f"{op}:{bits}", result, [left.term, right.term])
            )
        _assume(thread, instruction, nonzero, "integer divisors are not zero", of_divisor=True)
    if instruction.no_signed_wrap and op in ("add", "sub", "mul") and not words.is_hashing(op, left, right, bits):
        value, fits = words.without_overflow(op, left, right, bits)
        if relevant:
            _assume(thread, instruction, fits, "signed arithmetic does not overflow")
        return value
    return words.binary(op, left, right, bits)


def _is_nonzero(term: Term) -> Term:
    """Factor by factor, since the solver does not look into products."""
    summands = [monomial for monomial, _ in monomials(term)]
    parts = factors(summands[0]) if len(summands) == 1 and not constant_part(term) else ()
    return all_of(differ(term, 0), *(differ(part, 0) for part in parts))


def _is_too_complex(term: Term, op: str, relevant: bool) -> bool:
    if term.has_applications and op in _MIXING:
        return term.size > (_MAX_MIXED_SIZE if relevant else _MAX_IDLE_MIXED_SIZE)
    return term.depth > _MAX_DEPTH or len(term.args) > _MAX_SUMMANDS if relevant else term.size > _MAX_IDLE_SIZE


def _is_stride(term: Term) -> bool:
    return term.op == "sum" and is_uniform(term)


def _assume(
    thread: Thread, instruction: ins.Instruction, condition: Term, default: str, of_divisor: bool = False
) -> None:
    if condition is not TRUE and not thread.probing:
        thread.emit(Fact(instruction=instruction, condition=condition, implicit=True, of_divisor=of_divisor))
        thread.assumptions.add(default)


def compare(thread: Thread, instruction: ins.Compare) -> Word:
    left, right = thread.value(instruction.left), thread.value(instruction.right)
    if right.term is ZERO and _is_generic(thread, instruction.left):
        left = _tested_for_null(thread, instruction.left)
    elif left.term is ZERO and _is_generic(thread, instruction.right):
        right = _tested_for_null(thread, instruction.right)
    return word(as_number(words.compare(instruction.op, left, right, instruction.left.type.bits)))


def _is_generic(thread: Thread, value: Value) -> bool:
    """Whether it is a pointer, or the number that a plain cast makes of one to shared memory."""
    cast = thread.relevance.definitions.get(value) if isinstance(value, Register) else None
    if value.type != POINTER and isinstance(cast, ins.Cast) and cast.op == "bitcast" and cast.value.type == POINTER:
        return all(each.space == "shared" for each in thread.symbols.pointers.targets(cast.value))
    return value.type == POINTER


def _tested_for_null(thread: Thread, pointer: Value) -> Word:
    if pointer in thread.symbols.pointers.from_window:
        return word(constant(1))  # even the window's first byte has a generic address
    shared = {each for each in thread.symbols.kernel.allocations if each.space == "shared"}
    if thread.has_bare_window_pointer and (not shared or shared & thread.symbols.pointers.targets(pointer)):
        return thread.private("a pointer into the shared window", natural_width(POINTER))
    value = thread.value(pointer)
    return word(_as_generic(value.term), value.low)


@remembered
def _as_generic(pointer: Term) -> Term:
    """A variable may lie at 0 in the window of its space, but no pointer to it is null."""
    if pointer.op == "sum":
        parts = ((_as_generic(part) if scale == 1 else part, scale) for part, scale in monomials(pointer))
        return combine(parts, constant_part(pointer))
    if pointer.op == "choice" and pointer.depth < _MAX_DEPTH:
        return choose(pointer.args[0], *map(_as_generic, pointer.args[1:]))
    is_base = pointer.op == "variable" and pointer.symbol.role == "address" and not pointer.symbol.subject.is_argument
    return pointer + pointer.stride if is_base and not pointer.low else pointer


def cast(thread: Thread, instruction: ins.Cast, result: Type) -> Word:
    value, source = thread.value(instruction.value), instruction.value.type
    match instruction.op:
        case "zext" | "sext":
            return value.read(Width(source.bits, instruction.op == "sext"))
        case "trunc" if result.bits < 32:
            return value.read(Width(result.bits, value.low < 0 and result.bits > 1))
        case "trunc":
            return _truncated(value, Width(result.bits, thread.relevance.is_read_signed(instruction.result)))
        case "from_window":
            is_bare = all(each.symbol.role not in ("address", "auxiliary") for each in value.term.variables)
            thread.has_bare_window_pointer |= is_bare
            return word(unwrapped(value.term, 32), 0, MAX_ADDRESS)
    return value


def _truncated(value: Word, width: Width) -> Word:
    """Dropping high bits is no sum or product, so no default lets the value be taken to fit."""
    if any(part.symbol.role == "address" and part.symbol.subject.space == "shared" for part in value.term.variables):
        return value  # a shared address has no high bits
    other_reading = Width(width.bits, not width.signed)
    loses_nothing = other_reading.low <= value.low and value.high <= other_reading.high
    return value if loses_nothing else value.read(width, of_index=False)


def offset(thread: Thread, instruction: ins.Offset) -> Word:
    base = thread.value(instruction.base).term
    parts = [(thread.number(index, signed=True), scale) for index, scale in instruction.indices]
    return word(combine([(base, 1), *parts], instruction.constant), 0, Width(64, True).high)


def geometry(thread: Thread, instruction: ins.Geometry) -> Word:
    symbols = thread.symbols
    if instruction.variable == "linear":
        return word(symbols.rank, 0, symbols.most_threads - 1)
    if instruction.variable == "blocks":
        return word(symbols.grid_size[0] * symbols.grid_size[1] * symbols.grid_size[2])
    axes = {
        "threadIdx": symbols.thread,
        "blockIdx": symbols.block,
        "blockDim": symbols.block_size,
        "gridDim": symbols.grid_size,
    }
    return word(axes[instruction.variable][instruction.axis])


def compute(thread: Thread, instruction: ins.Compute, result: Type) -> Word:
    name, arguments = instruction.function, instruction.arguments
    if name in ("popc", "clz", "ctz", "brev"):
        bits = arguments[0].type.bits
        value = thread.value(arguments[0]).read(Width(bits, False), of_index=False).term
        if instruction.result in thread.relevance.registers and not value.has_applications:
            return word(_bit_function(name, value, bits))
        if (name, bits) == ("popc", WARP_SIZE) and (count := counted_lanes(thread, value)):
            return word(count, 0, WARP_SIZE)
        return thread.function(f"{name}:{bits}", result, [value], None if name == "brev" else bits)
    signature = ",".join(str(argument.type) for argument in arguments)
    found = thread.function(f"{name}:{signature}", result, [thread.value(argument).term for argument in arguments])
    if ends := clamped_range(instruction, thread.relevance.definitions):
        signed = found.read(Width(result.bits, True), of_index=False).term
        return word(minimum(maximum(signed, constant(ends[0])), constant(ends[1])), *ends)
    return found


def _bit_function(name: str, value: Term, bits: int) -> Term:
    used = range(min(value.high.bit_length(), bits))
    if name == "clz":
        return combine([(as_number(at_most(1 << bit, value)), -1) for bit in used], bits)
    digits = [modulo(floor_divide(value, 1 << bit), 2) for bit in used]
    if name == "ctz":
        result = constant(bits)
        for bit in reversed(used):
            result = choose(differ(digits[bit], 0), constant(bit), result)
        return result
    return combine([(digit, 1 if name == "popc" else 1 << bits - 1 - bit) for bit, digit in enumerate(digits)])


def other_thread(thread: Thread, instruction: ins.OtherThread) -> Word:
    value = thread.value(instruction.value)
    own = [term for term in in_order(value.term.variables) if term.symbol.role in ("thread", "block")]
    return value._replace(term=Substitution({term: thread.symbols.twin(term) for term in own})(value.term))


def bind(thread: Thread, instruction: ins.Bind) -> None:
    if thread.probing:
        return
    value = thread.value(instruction.value)
    core = value.term
    while core.op == "wrap":
        core = core.args[0]
    if core.op == "apply" and core.symbol.role == "opaque":
        core.symbol.variable = core.symbol.variable or instruction.name
    if instruction.value.type.kind == "int":
        width = Width(instruction.value.type.bits, instruction.signed and instruction.value.type.bits > 1)
        steers = instruction.value in thread.relevance.registers
        thread.emit(
            Binding(instruction=instruction, name=instruction.name, value=value.read(width).term, steers=steers)
        )


def arbitrary(thread: Thread, instruction: ins.Arbitrary, result: Type) -> Word:
    return thread.private(instruction.what, natural_width(result), instruction)
