"""Translates LLVM's arithmetic, casts and memory accesses into the kernel IR. Calls and branches are in `inliner`.

The IR has only scalars, so a struct or vector is carried as the list of its scalars, and a load of one becomes several.
"""

from collections.abc import Callable
from typing import cast

from raceproof.frontend.llvm.layout import (
    Aggregate,
    Array,
    LlvmType,
    Struct,
    alignment_of,
    scalar_count,
    scalar_types,
    scalars_of,
    size_of,
)
from raceproof.frontend.llvm.syntax import BINARY, FLOAT_BINARY, FLOAT_CASTS, Statement
from raceproof.ir import instructions as ins
from raceproof.ir.builder import Builder
from raceproof.ir.scopes import Atomicity, Order, Scope
from raceproof.ir.values import I64, POINTER, Constant, Type, Undefined, Value
from raceproof.models import floats

Scalars = list[Value]

_SCOPES: dict[str, Scope] = {
    "singlethread": Scope.THREAD,
    "block": Scope.BLOCK,
    "cluster": Scope.CLUSTER,
    "device": Scope.GRID,
    "": Scope.SYSTEM,
}
_ORDERS: dict[str, Order] = {
    "acquire": "acquire", "release": "release", "acq_rel": "acq_rel", "seq_cst": "acq_rel",
}  # fmt: skip
_UPDATES = {
    "xchg": "exch", "min": "smin", "max": "smax", "uinc_wrap": "inc", "udec_wrap": "dec",
}  # fmt: skip


def _binary(builder: Builder, statement: Statement, left: Scalars, right: Scalars) -> Scalars:
    exact = "nsw" in statement.flags
    return [builder.value(a.type, ins.Binary, statement.op, a, b, exact) for a, b in zip(left, right, strict=True)]


def _float_arithmetic(builder: Builder, statement: Statement, *operands: Scalars) -> Scalars:
    return [floats.arithmetic(builder, statement.op, *lane) for lane in zip(*operands, strict=True)]


def _compare(builder: Builder, statement: Statement, left: Scalars, right: Scalars) -> Scalars:
    lanes = zip(left, right, strict=True)
    if statement.op == "icmp":
        return [builder.compare(statement.detail, *lane) for lane in lanes]
    return [floats.compare(builder, statement.detail, *lane) for lane in lanes]


def _cast(builder: Builder, statement: Statement, values: Scalars) -> Scalars:
    op, result = statement.op, scalar_types(statement.type)[0]
    if op in FLOAT_CASTS:
        return [floats.convert(builder, value, result, signed="si" in op) for value in values]
    if op == "to_window":
        return [builder.resize(builder.cast(op, value, I64), result) for value in values]
    if op == "from_window":
        return [builder.cast(op, value, POINTER) for value in values]
    return [builder.resize(value, result, signed=op == "sext") for value in values]


def _bitcast(builder: Builder, statement: Statement, values: Scalars) -> Scalars:
    types = scalar_types(statement.type)
    result, bits = types[0], values[0].type.bits
    if result.bits >= bits:
        step = result.bits // bits
        return [builder.concatenate(values[start : start + step], result) for start in range(0, len(values), step)]
    return [builder.extract(value, first, result) for value in values for first in range(0, bits, result.bits)]


def _select(builder: Builder, _: Statement, condition: Scalars, if_true: Scalars, if_false: Scalars) -> Scalars:
    conditions = condition * (len(if_true) // len(condition))
    return [builder.select(*lane) for lane in zip(conditions, if_true, if_false, strict=True)]


def _member_range(statement: Statement) -> slice:
    kind, first = statement.type, 0
    for index in statement.detail:
        kind, _, before = cast(Aggregate, kind).member(index)
        first += before
    return slice(first, first + scalar_count(kind))


def _insert_value(_: Builder, statement: Statement, whole: Scalars, part: Scalars) -> Scalars:
    changed = list(whole)
    changed[_member_range(statement)] = part
    return changed


def _extract_element(builder: Builder, _: Statement, vector: Scalars, index: Scalars) -> Scalars:
    chosen = vector[0]
    for number, lane in enumerate(vector[1:], 1):
        chosen = builder.select(builder.compare("eq", index[0], number), lane, chosen)
    return [chosen]


def _insert_element(builder: Builder, _: Statement, vector: Scalars, new: Scalars, index: Scalars) -> Scalars:
    return [builder.select(builder.compare("eq", index[0], number), new[0], old) for number, old in enumerate(vector)]


def _shuffle_vector(_: Builder, __: Statement, first: Scalars, second: Scalars, choices: Scalars) -> Scalars:
    lanes = first + second
    return [lanes[choice.bits] if type(choice) is Constant else Undefined(first[0].type) for choice in choices]


def _element_address(builder: Builder, statement: Statement, base: Scalars, *positions: Scalars) -> Scalars:
    kind: LlvmType = Array(statement.detail, 0)
    indices, distance = [], 0
    for (position,) in positions:
        if isinstance(kind, Struct):
            kind, offset, _ = kind.member(cast(Constant, position).bits)
            distance += offset
        else:
            kind = cast(Array, kind).element
            indices.append((position, size_of(kind)))
    return [builder.value(POINTER, ins.Offset, base[0], indices, distance)]


def _atomicity(statement: Statement) -> Atomicity | None:
    _, scope, order = statement.detail
    if statement.op in ("load", "store") and "atomic" not in statement.flags:
        return None
    if statement.op in ("atomicrmw", "cmpxchg") and (scope, order) == ("", "seq_cst"):
        # Clang writes `atomicAdd` and its family so, but CUDA defines them as relaxed.
        return Atomicity(Scope.GRID, "relaxed")
    return Atomicity(_SCOPES[scope], _ORDERS.get(order, "relaxed"))


def _promised_alignment(statement: Statement) -> int:
    return statement.alignments[-1] if statement.alignments else alignment_of(statement.type)


def _load(builder: Builder, statement: Statement, address: Scalars) -> Scalars:
    # Clang writes `__ldg` as an invariant load.
    manner = _atomicity(statement), "volatile" in statement.flags, "invariant" in statement.flags
    return builder.load_vector(address[0], scalars_of(statement.type), _promised_alignment(statement), *manner)


def _store(builder: Builder, statement: Statement, values: Scalars, address: Scalars) -> Scalars:
    manner = _atomicity(statement), "volatile" in statement.flags
    placed = [(offset, value) for (offset, _), value in zip(scalars_of(statement.type), values, strict=True)]
    builder.store_vector(address[0], placed, _promised_alignment(statement), *manner)
    return []


def _update(builder: Builder, statement: Statement, address: Scalars, values: Scalars) -> Scalars:
    op = _UPDATES.get(statement.detail[0], statement.detail[0])
    kind: Type = values[0].type
    atomicity, size = _atomicity(statement), len(values) * kind.size
    return [
        builder.value(
            kind,
            ins.Update,
            op,
            builder.offset(address[0], lane * kind.size),
            value,
            atomicity,
            whole_size=0 if lane else size,
        )
        for lane, value in enumerate(values)
    ]


def _compare_and_swap(builder: Builder, statement: Statement, address: Scalars, old: Scalars, new: Scalars) -> Scalars:
    found = builder.value(new[0].type, ins.Update, "cas", address[0], new[0], _atomicity(statement), old[0])
    return [found, builder.compare("eq", found, old[0])]


def _fence(builder: Builder, statement: Statement) -> Scalars:
    builder.effect(ins.Fence, _atomicity(statement))
    return []


LOWERINGS: dict[str, Callable[..., Scalars]] = {
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys((*FLOAT_BINARY, "fneg"), _float_arithmetic),
    **dict.fromkeys(("icmp", "fcmp"), _compare),
    **dict.fromkeys((*FLOAT_CASTS, "trunc", "zext", "sext", "ptrtoint", "ptrtoaddr", "inttoptr"), _cast),
    **dict.fromkeys(("to_window", "from_window"), _cast),
    **dict.fromkeys(("addrspacecast", "freeze"), lambda _, __, values: values),
    "bitcast": _bitcast,
    "select": _select,
    "extractvalue": lambda _, statement, whole: whole[_member_range(statement)],
    "insertvalue": _insert_value,
    "extractelement": _extract_element,
    "insertelement": _insert_element,
    "shufflevector": _shuffle_vector,
    "getelementptr": _element_address,
    "load": _load,
    "store": _store,
    "atomicrmw": _update,
    "cmpxchg": _compare_and_swap,
    "fence": _fence,
}
