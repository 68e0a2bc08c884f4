"""Generates LLVM code for the instructions that touch only registers.

Where LLVM leaves a result undefined, or x86 would fault, the code gives what a GPU gives: wide shifts, division of the
least integer by -1, and conversions of NaN.
"""

import struct
from dataclasses import replace

from raceproof.dynamic.emulator import abi
from raceproof.dynamic.emulator.inputs import Tolerance
from raceproof.dynamic.emulator.writer import Writer, llvm_type
from raceproof.ir import instructions as ins
from raceproof.ir.values import F32, F64, Constant, Register, Type, Value
from raceproof.models.floats import FRACTION_BITS
from raceproof.models.functions import implementation

_DIVISIONS = ("udiv", "sdiv", "urem", "srem")


def binary(out: Writer, instruction: ins.Binary) -> str:
    op, bits = instruction.op, instruction.left.type.bits
    integer, left, right = f"i{bits}", out.value(instruction.left), out.value(instruction.right)
    known = instruction.right.bits if isinstance(instruction.right, Constant) else None
    if op in ("smin", "smax", "umin", "umax"):
        return out.call(integer, f"llvm.{op}.{integer}", f"{integer} {left}", f"{integer} {right}")
    if op in ("shl", "lshr", "ashr") and (known is None or known >= bits):
        fits = out.let(f"icmp ult {integer} {right}, {bits}")
        emptied = out.let(f"ashr {integer} {left}, {bits - 1}") if op == "ashr" else "0"
        return f"select i1 {fits}, {integer} {out.let(f'{op} {integer} {left}, {right}')}, {integer} {emptied}"
    if op in _DIVISIONS and (known in (None, 0, (1 << bits) - 1) or bits > 64):
        return _division(out, instruction, left, right)
    return f"{op} {integer} {left}, {right}"


def _division(out: Writer, instruction: ins.Binary, left: str, right: str) -> str:
    op, bits = instruction.op, instruction.left.type.bits
    integer, extension = f"i{bits}", "sext" if op[0] == "s" else "zext"
    usable = out.let(f"icmp ne {integer} {right}, 0")
    out.run("rp_require", f"i32 {out.resize(usable, 1, 32)}", abi.Cause["DIVISION"], out.program.site[instruction])
    if op[0] == "s":
        # The host faults on the least integer over -1, where a GPU wraps.
        negates = out.let(f"icmp eq {integer} {right}, -1")
        usable = out.let(f"xor i1 {usable}, {negates}")
        left = out.let(f"select i1 {negates}, {integer} {out.let(f'sub {integer} 0, {left}')}, {integer} {left}")
    right = out.let(f"select i1 {usable}, {integer} {right}, {integer} 1")
    if bits <= 64:
        return f"{op} {integer} {left}, {right}"
    # LLVM expands a division this wide in place, and leaves a narrower one to a library that may be absent.
    wide = bits + 128
    left, right = (out.resize(operand, bits, wide, extension) for operand in (left, right))
    return f"trunc i{wide} {out.let(f'{op} i{wide} {left}, {right}')} to {integer}"


def cast(out: Writer, instruction: ins.Cast, type: Type) -> str:
    if instruction.op == "to_window" and out.program.has_operations:
        return out.from_bits(out.let(out.call("i64", "rp_to_window", out.word(instruction.value))), 64, type)
    if instruction.op == "from_window" and out.program.has_operations:
        return out.call("i64", "rp_from_window", out.word(instruction.value, 32))
    if instruction.op == "to_window":
        address = out.bits(instruction.value)
        region = out.let(f"shl i64 {out.let(f'lshr i64 {address}, {abi.OFFSET_BITS}')}, {abi.WINDOW_BITS}")
        biased = out.let(f"and i64 {address}, {(1 << abi.OFFSET_BITS) - 1}")
        offset = out.let(f"add i64 {biased}, {abi.WINDOW_BIAS - abi.BIAS}")
        fits = out.let(f"icmp ult i64 {offset}, {1 << abi.WINDOW_BITS}")
        window = out.let(f"select i1 {fits}, i64 {out.let(f'or i64 {region}, {offset}')}, i64 0")
        return out.from_bits(window, 64, type)
    if instruction.op == "from_window":
        window = out.resize(out.bits(instruction.value, 32), 32, 64)
        region = out.let(f"shl i64 {out.let(f'lshr i64 {window}, {abi.WINDOW_BITS}')}, {abi.OFFSET_BITS}")
        biased = out.let(f"and i64 {window}, {(1 << abi.WINDOW_BITS) - 1}")
        return f"add i64 {region}, {out.let(f'add i64 {biased}, {abi.BIAS - abi.WINDOW_BIAS}')}"
    if instruction.op == "bitcast":
        return f"bitcast {out.typed(instruction.value)} to {llvm_type(type)}"
    return f"{instruction.op} {out.typed(instruction.value)} to {llvm_type(type)}"


def offset(out: Writer, instruction: ins.Offset) -> str:
    base = address = out.value(instruction.base)
    reach = abs(instruction.constant)
    for index, scale in instruction.indices:
        step = out.let(f"mul i64 {out.bits(index, 64, 'sext')}, {scale}")
        address = out.let(f"add i64 {address}, {step}")
        reach += abs(scale) << out.program.extended_from.get(index, index.type.bits)
    if reach < abi.BIAS // 8:
        return f"add i64 {address}, {instruction.constant}"
    # A huge index must not carry the pointer into another allocation.
    address = out.let(f"add i64 {address}, {instruction.constant}")
    moved = out.let(f"lshr i64 {out.let(f'xor i64 {address}, {base}')}, {abi.OFFSET_BITS}")
    return f"select i1 {out.let(f'icmp eq i64 {moved}, 0')}, i64 {address}, i64 {abi.WILD_POINTER}"


def _suffix(type: Type) -> str:
    return f"{'f' if type.kind == 'float' else 'i'}{type.bits}"


def _narrow_name(type: Type) -> str | None:
    return "bfloat" if type.kind == "bfloat" else "half" if type == ("float", 16) else None


def compute(out: Writer, instruction: ins.Compute, type: Type) -> str:
    how, first, result = implementation(instruction.function), instruction.arguments[0], llvm_type(type)
    if how.symbol == "fpext" and (narrow := _narrow_name(first.type)):
        return out.call("float", f"rp_from_{narrow}", out.word(first, 32))
    if how.symbol == "fptrunc" and (narrow := _narrow_name(type)):
        single = out.typed(first)
        if first.type == F64:
            single = f"float {out.let(out.call('float', 'rp_to_odd_float', single))}"
        return out.from_bits(out.let(out.call("i32", f"rp_to_{narrow}", single)), 32, type)
    if how.kind == "identity":
        return f"bitcast {out.typed(first)} to {result}"
    if how.kind in ("instruction", "comparison"):
        opcode = how.symbol if how.kind == "instruction" else f"fcmp {how.symbol}"
        return f"{opcode} {llvm_type(first.type)} {', '.join(map(out.value, instruction.arguments))}"
    if how.symbol in ("sitofp", "uitofp") and first.type.bits > 64:
        wide = first.type.bits + 128
        return f"{how.symbol} i{wide} {out.bits(first, wide, 'sext' if how.symbol[0] == 's' else 'zext')} to {result}"
    if how.kind == "conversion":
        return f"{how.symbol} {out.typed(first)} to {result}"
    overloads = {"intrinsic": [type], "conversion_intrinsic": [type, first.type], "library": []}[how.kind]
    arguments = [*map(out.typed, instruction.arguments), *["i1 false"] * how.false_flag]
    call = out.call(result, ".".join([how.symbol, *map(_suffix, overloads)]), *arguments)
    if how.kind == "conversion_intrinsic" and 64 in (type.bits, first.type.bits):
        is_nan = out.let(f"fcmp uno {out.typed(first)}, 0.0")
        return f"select i1 {is_nan}, {result} {1 << type.bits - 1}, {result} {out.let(call)}"
    return call


def compute_with_tolerance(out: Writer, instruction: ins.Compute, type: Type, tolerance: Tolerance) -> str:
    """The same, with each value that a GPU may compute differently passed through runtime/rounding.c."""
    site = out.program.site[instruction]

    def flushable(value: Value) -> Value:
        if value.type != F32:
            return value
        register = Register("", F32)
        out.define(register, out.call("float", "rp_flushable", out.typed(value), site))
        return register

    def double(value: Value) -> str:
        return f"double {out.let(f'fpext {out.typed(value)} to double')}" if value.type == F32 else out.typed(value)

    operands = list(map(flushable, instruction.arguments))
    expression = compute(out, replace(instruction, arguments=operands), type)
    if type not in (F32, F64):
        return expression
    result = Register("", type)
    out.define(result, expression)
    if tolerance.fusable:
        unit = _double_constant(2.0 ** -FRACTION_BITS[type])
        moved = out.call("double", "rp_product", *map(double, [result, *operands]), unit, site)
    else:
        bound = map(_double_constant, (tolerance.relative, tolerance.absolute))
        moved = out.call("double", "rp_approximate", double(result), *bound, site)
    if type == F64:
        return moved
    return out.call("float", "rp_flushable", f"float {out.let(f'fptrunc double {out.let(moved)} to float')}", site)


def _double_constant(number: float) -> str:
    return f"double 0x{struct.pack('>d', number).hex()}"
