"""PTX's integer and bit instructions, and those that move a value of any type."""

from raceproof.ir.folding import constant
from raceproof.ir.values import BOOL, F32, I8, I16, I32, Constant, Value
from raceproof.models import integers
from raceproof.models.ptx.conversion import convert
from raceproof.models.ptx.parser import TYPES
from raceproof.models.ptx.step import Step, StepModels

INTEGER_ARITHMETIC = model = StepModels()
CARRY = "carry flag"

_UNSIGNED_COMPARISONS = {
    "lt": "ult", "le": "ule", "gt": "ugt", "ge": "uge", "lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge",
}  # fmt: skip

model("cvt")(convert)


@model("mov")
def _move(step: Step) -> None:
    if step.has("v2", "v4", "v8"):
        step.write_each(step.value(each, step.type) for each in step.elements(1))
    else:
        step.write(step.read(1))


@model("selp")
def _select(step: Step) -> None:
    step.write(step.builder.select(step.read(3, BOOL), step.read(1), step.read(2)))


def _add(step: Step, op: str, left: Value, right: Value) -> None:
    """With the carry in and out that the instruction asks for."""
    builder, carries_in = step.builder, step.opcode.endswith("c")
    if not (carries_in or step.has("cc", "sat")):
        step.write(builder.binary(op, left, right))
        return
    exact = integers.wide_binary(builder, op, left, right, signed=bool(step.has("sat")))
    if carries_in:
        exact = builder.binary(op, exact, builder.resize(step.registers[CARRY], exact.type))
    if step.has("cc") and CARRY in step.registers:
        step.registers[CARRY] = builder.extract(exact, left.type.bits, BOOL)
    step.write(
        integers.saturate(builder, exact, True, I32, True) if step.has("sat") else builder.resize(exact, left.type)
    )


@model("add", "sub", "addc", "subc")
def _sum(step: Step) -> None:
    _add(step, step.opcode[:3], step.read(1), step.read(2))


@model("mul", "mad", "madc", "mul24", "mad24")
def _product(step: Step) -> None:
    builder, left, right, is_short = step.builder, step.read(1), step.read(2), step.opcode.endswith("24")
    if is_short:
        left, right = (integers.low_24_bits(builder, each, step.signed) for each in (left, right))
    if step.has("hi", "wide"):
        product = integers.wide_binary(builder, "mul", left, right, step.signed)
        if step.has("hi"):
            product = builder.extract(product, 16 if is_short else left.type.bits, left.type)
    else:
        product = builder.binary("mul", left, right)
    if step.opcode.startswith("mad"):
        _add(step, "add", product, step.read(3, product.type))
    else:
        step.write(product)


@model("div", "rem", "min", "max")
def _by_signedness(step: Step) -> None:
    result = step.builder.binary(("s" if step.signed else "u") + step.opcode, *step.sources())
    step.write(step.builder.binary("smax", result, 0) if step.has("relu") else result)


@model("and", "or", "xor")
def _bitwise(step: Step) -> None:
    step.write(step.builder.binary(step.opcode, *step.sources()))


@model("not", "cnot", "neg", "abs")
def _unary(step: Step) -> None:
    builder, value = step.builder, step.read(1)
    if step.opcode == "cnot":
        step.write(builder.resize(builder.compare("eq", value, 0), value.type))
    elif step.opcode == "abs":
        step.write(integers.absolute(builder, value))
    else:
        step.write(builder.binary("xor", value, -1) if step.opcode == "not" else builder.binary("sub", 0, value))


@model("shl", "shr")
def _shift(step: Step) -> None:
    builder, amount = step.builder, step.read(2, I32)
    if step.type.bits < 32:
        amount = builder.binary("umin", amount, step.type.bits)
    op = "shl" if step.opcode == "shl" else "ashr" if step.signed else "lshr"
    step.write(builder.binary(op, step.read(1), builder.resize(amount, step.type)))


@model("shf")
def _funnel_shift(step: Step) -> None:
    low, high, amount = step.sources()
    step.write(integers.funnel_shift(step.builder, high, low, amount, bool(step.has("l")), bool(step.has("clamp"))))


@model("popc", "clz", "brev")
def _bit_function(step: Step) -> None:
    step.write(step.builder.compute(step.opcode, step.type, step.read(1)))


@model("bfind")
def _find_highest(step: Step) -> None:
    builder, value = step.builder, step.read(1)
    if step.signed:
        value = builder.binary("xor", value, builder.binary("ashr", value, value.type.bits - 1))
    zeros = builder.compute("clz", value.type, value)
    found = zeros if step.has("shiftamt") else builder.binary("sub", value.type.bits - 1, zeros)
    step.write(builder.select(builder.truth(value), found, -1))


@model("fns")
def _find_nth(step: Step) -> None:
    step.write(integers.find_nth_set(step.builder, *step.sources()))


@model("bfe")
def _extract_field(step: Step) -> None:
    step.write(integers.extract_field(step.builder, step.read(1), step.read(2, I32), step.read(3, I32), step.signed))


@model("bfi")
def _insert_field(step: Step) -> None:
    step.write(integers.insert_field(step.builder, step.read(1), step.read(2), step.read(3, I32), step.read(4, I32)))


@model("prmt")
def _permute(step: Step) -> None:
    if len(step.modifiers) > 1:
        step.write_arbitrary()
    else:
        step.write(integers.permute_bytes(step.builder, *step.sources()))


@model("lop3")
def _truth_table(step: Step) -> None:
    builder, (*inputs, table) = step.builder, step.sources()
    if type(table) is not Constant or len(inputs) != 3:
        step.write_arbitrary()
        return
    result: Value = Constant(I32, 0)
    for row in range(8):
        if table.bits >> row & 1:
            a, b, c = (builder.binary("xor", each, (row >> 2 - n & 1) - 1) for n, each in enumerate(inputs))
            result = builder.binary("or", result, builder.binary("and", builder.binary("and", a, b), c))
    step.write(result)


@model("sad")
def _sum_of_differences(step: Step) -> None:
    left, right, total = step.sources()
    step.write(step.builder.binary("add", integers.absolute_difference(step.builder, left, right, step.signed), total))


@model("dp4a", "dp2a")
def _dot_product(step: Step) -> None:
    builder, (first, second, total) = step.builder, step.sources()
    left = integers.lanes_of(builder, first, I8 if step.opcode == "dp4a" else I16)
    right = integers.lanes_of(builder, second, I8)[2 if step.has("hi") else 0 :][: len(left)]
    step.write(integers.dot_product(builder, left, right, total, (step.type_names[0][0] == "s", step.signed)))


@model("setp", "set")
def _compare(step: Step) -> None:
    op = step.modifiers[0]
    if op not in ("eq", "ne"):
        op = "s" + op if step.signed and op in ("lt", "le", "gt", "ge") else _UNSIGNED_COMPARISONS[op]
    write_comparison(step, [step.builder.compare(op, step.read(1), step.read(2))])


def write_comparison(step: Step, outcomes: list[Value]) -> None:
    """The end of `setp` and `set`, given the outcome for each lane of the operands."""
    builder = step.builder
    if step.opcode == "setp" and len(outcomes) == 1:
        outcomes.append(builder.negation(outcomes[0]))
    if combination := step.has("and", "or", "xor"):
        outcomes = [builder.binary(combination, outcome, step.read(3, BOOL)) for outcome in outcomes]
    if step.opcode == "setp":
        step.write_each(outcomes)
        return
    name = step.type_names[0]
    lane = I16 if len(outcomes) > 1 else TYPES[name]
    truth = constant(
        lane, {"f16": 0x3C00, "bf16": 0x3F80}.get(name.removesuffix("x2"), 0x3F800000 if lane == F32 else -1)
    )
    step.write(builder.concatenate([builder.select(outcome, truth, 0) for outcome in outcomes], TYPES[name]))
