"""PTX's instructions that touch memory or synchronise."""

from raceproof.ir import instructions as ins
from raceproof.ir.effects import MAX_ACCESS_BYTES
from raceproof.ir.scopes import Atomicity, Order
from raceproof.ir.values import BOOL, I32, I64, POINTER, Constant, Value
from raceproof.models import integers, memory, synchronisation, tensor, textures
from raceproof.models.ptx.parser import TYPES, NamedOperand
from raceproof.models.ptx.step import SINK, Step, StepModels
from raceproof.models.runtime import end_thread

EFFECTS = model = StepModels()

_ORDERS: dict[str | None, Order] = {
    "relaxed": "relaxed", "acquire": "acquire", "release": "release", "acq_rel": "acq_rel", "sc": "acq_rel",
}  # fmt: skip
_UPDATES = ("add", "and", "or", "xor", "exch", "cas", "inc", "dec", "min", "max")


def _atomicity(step: Step, default: Order) -> Atomicity:
    order = next((_ORDERS[modifier] for modifier in step.modifiers if modifier in _ORDERS), default)
    return Atomicity(memory.SCOPES[step.has(*memory.SCOPES) or "gpu"], order)


def _manner(step: Step) -> tuple[Atomicity | None, bool]:
    is_atomic = step.has("relaxed", "acquire", "release")
    return _atomicity(step, "relaxed") if is_atomic else None, bool(step.has("volatile"))


def _vector(step: Step, position: int) -> list[Value]:
    """An operand's values: several if the instruction is for vectors."""
    if step.has("v2", "v4", "v8"):
        return [step.value(each, step.type) for each in step.elements(position)]
    return [step.read(position)]


@model("ld", "ldu")
def _load(step: Step) -> None:
    builder, address, kind = step.builder, step.address(1), step.type
    count = int((step.has("v2", "v4", "v8") or "v1")[1])
    if count * kind.size > MAX_ACCESS_BYTES and NamedOperand(SINK) in step.elements(0):
        raise step.refuse()  # this form leaves the elements of its sinks unread
    manner = *_manner(step), step.opcode == "ldu" or bool(step.has("nc"))
    values = builder.load_vector(address, [(n * kind.size, kind) for n in range(count)], None, *manner)
    if count == 1:
        step.write(values[0], step.signed)
    else:
        step.write_each(values, step.signed)


@model("st")
def _store(step: Step) -> None:
    builder, address = step.builder, step.address(0)
    placed = [(number * step.type.size, value) for number, value in enumerate(_vector(step, 1))]
    builder.store_vector(address, placed, None, *_manner(step))


@model("atom", "red")
def _update(step: Step) -> None:
    builder, first, op = step.builder, int(step.opcode == "atom"), step.has(*_UPDATES)
    if op is None:
        raise step.refuse()
    address, expected = step.address(first), step.read(first + 1) if op == "cas" else None
    if op in ("min", "max") or (op == "add" and step.is_float):
        op = ("f" if step.is_float else "s" if step.signed else "u") + op
    part, found, offset = TYPES[step.type_names[-1].removesuffix("x2")], [], 0
    vector = _vector(step, first + 1 + (op == "cas"))
    for whole in vector:
        lanes = []
        for value in integers.lanes_of(builder, whole, part):
            target, atomicity = builder.offset(address, offset), _atomicity(step, "relaxed")
            manner = {"blind": not first, "whole_size": 0 if offset else len(vector) * step.type.size}
            lanes.append(builder.value(part, ins.Update, op, target, value, atomicity, expected, **manner))
            offset += part.size
        found.append(builder.concatenate(lanes, step.type))
    if first and len(found) == 1:
        step.write(found[0])
    elif first:
        step.write_each(found)


@model("fence", "membar")
def _fence(step: Step) -> None:
    step.builder.effect(ins.Fence, _atomicity(step, "acq_rel"))


@model("cvta")
def _convert_address(step: Step) -> None:
    builder = step.builder
    if not step.is_shared:
        step.write(step.read(1))
    elif step.has("to"):
        step.write(builder.cast("to_window", step.read(1, POINTER), I64))
    else:
        step.write(step.pointer(step.read(1), shared=True))


@model("isspacep")
def _is_in_space(step: Step) -> None:
    step.write(memory.is_in_space(step.builder, step.read(1, POINTER), step.modifiers[0].removesuffix("::cta")))


@model("cp")
def _copy(step: Step) -> None:
    builder = step.builder
    if step.has("commit_group"):
        builder.effect(ins.CommitCopies)
    elif step.has("wait_group", "wait_all"):
        memory.wait_for_copies(builder, step.read(0, I32) if step.has("wait_group") else None)
    elif step.has("mbarrier"):
        builder.effect(ins.PhaseBarrier, "arrive_copies" if step.has("noinc") else "track_copies", step.address(0))
    elif step.has("ca", "cg"):
        size, read = step.read(2, I32), None
        if len(step.operands) > 3 + bool(step.has("L2::cache_hint")):
            extra = step.operands[3]
            is_predicate = type(extra) is NamedOperand and step.register(extra.text).type == BOOL
            read = builder.select(step.read(3, BOOL), Constant(I32, 0), size) if is_predicate else step.read(3, I32)
        memory.copy_asynchronously(builder, step.address(0, shared=True), step.address(1, shared=False), size, read)
    else:
        raise step.refuse()


@model("bar", "barrier")
def _barrier(step: Step) -> None:
    builder, unaligned = step.builder, step.opcode == "barrier" and not step.has("aligned")
    if step.has("warp"):
        builder.effect(ins.WarpOperation, "sync", step.read(0, I32))
    elif op := step.has("popc", "and", "or"):
        count = step.read(2, I32) if len(step.operands) > 3 else None
        result = synchronisation.reducing_barrier(builder, op, step.read(1, I32), count, step.read(-1, BOOL), unaligned)
        step.write(result if op == "popc" else builder.truth(result))
    else:
        count = step.read(1, I32) if len(step.operands) > 1 else None
        synchronisation.barrier(builder, step.read(0, I32), count, not step.has("arrive"), unaligned)


def _mask(step: Step) -> Value | None:
    return step.read(-1, I32) if step.has("sync") else None


@model("shfl")
def _shuffle(step: Step) -> None:
    builder, mode = step.builder, step.has(*synchronisation.SHUFFLES) or ""
    which, clamp = step.read(2, I32), step.read(3, I32)
    results = [synchronisation.shuffle(builder, mode, _mask(step), step.read(1, I32), which, clamp)]
    if len(step.elements(0)) > 1:
        results.append(synchronisation.shuffle_is_in_range(builder, mode, which, clamp))
    step.write_each(results)


@model("vote")
def _vote(step: Step) -> None:
    step.write(
        synchronisation.vote(step.builder, step.has(*synchronisation.VOTES) or "", _mask(step), step.read(1, BOOL))
    )


@model("match")
def _match(step: Step) -> None:
    step.write_each(
        synchronisation.match(step.builder, "all" if step.has("all") else "any", step.read(2, I32), step.read(1))
    )


@model("redux")
def _reduce(step: Step) -> None:
    op = step.has(*_UPDATES)
    if op is None or step.is_float:
        raise step.refuse()
    if op in ("min", "max"):
        op = ("s" if step.signed else "u") + op
    step.write(step.builder.value(I32, ins.WarpOperation, op, step.read(2, I32), [step.read(1)]))


@model("activemask")
def _active_mask(step: Step) -> None:
    step.write(step.builder.value(I32, ins.WarpOperation, "activemask", None))


@model("ldmatrix", "stmatrix")
def _matrix_rows(step: Step) -> None:
    if not step.has("m8n8"):
        raise step.refuse()
    words = [step.opcode, *step.modifiers]
    if step.opcode == "stmatrix":
        tensor.access_rows(step.builder, words, step.address(0), step.fragment(1), [])
    else:
        step.write_each(tensor.access_rows(step.builder, words, step.address(1), [], step.declared_types(0)))


@model("mma", "wmma.mma")
def _multiply(step: Step) -> None:
    operands = [value for position in (1, 2, 3) for value in step.fragment(position)]
    step.write_each(tensor.multiply(step.builder, [step.opcode, *step.modifiers], operands, step.declared_types(0)))


@model("wmma")
def _tile(step: Step) -> None:
    builder, stride = step.builder, step.read(2, I32) if len(step.operands) > 2 else None
    if step.has("store"):
        tensor.access_tile(builder, step.modifiers, step.address(0), stride, step.fragment(1), [])
    else:
        step.write_each(
            tensor.access_tile(builder, step.modifiers, step.address(1), stride, [], step.declared_types(0))
        )


@model("tex", "tld4")
def _texture(step: Step) -> None:
    step.write_arbitrary(textures.TEXEL)


@model("suld", "sust")
def _surface(step: Step) -> None:
    writes = step.opcode == "sust"
    if not step.has("b"):
        raise step.refuse()
    handle, _, (place,) = step.memory(0 if writes else 1)
    coordinates = [step.value(each, I32) for each in (place if type(place) is list else [place])]
    # A layer comes first, and a fourth coordinate is padding.
    order = {"1d": (0,), "2d": (0, 1), "3d": (0, 1, 2), "a1d": (1, 0), "a2d": (1, 2, 0)}
    position = [coordinates[axis] for axis in order[step.has(*order) or ""]]
    surface, clamps = step.value(handle[0], POINTER), bool(step.has("clamp"))
    if writes:
        textures.write_surface(
            step.builder, surface, position, clamps, [step.value(each, step.type) for each in step.elements(1)]
        )
    else:
        step.write_each(
            textures.read_surface(step.builder, surface, position, clamps, [step.type] * len(step.elements(0)))
        )


@model("trap", "exit")
def _end(step: Step) -> None:
    end_thread(step.builder, ins.Trap if step.opcode == "trap" else ins.Exit)


@model("nanosleep", "prefetch", "prefetchu", "applypriority", "pmevent", "brkpt", "setmaxnreg", "griddepcontrol")
def _no_effect(_: Step) -> None:
    pass
