"""What loads, stores, atomics and copies do to the symbolic thread.

    float *p = flag ? a : b;  p[t] = 0;

A pointer is split into the places that it may lead to, each an allocation and an offset under a condition, and each
place gives one event. Where the term does not show the allocation, every target from the points-to analysis gets an
event with no condition.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.effects import MAX_ACCESS_BYTES, Completion
from raceproof.ir.pointsto import LOADED, may_alias
from raceproof.ir.scopes import Atomicity, Scope
from raceproof.ir.values import I32, Allocation, Type, Value
from raceproof.results import Mode
from raceproof.smt.arithmetic import Width, modulo
from raceproof.smt.booleans import all_of, given, less, negate
from raceproof.smt.polynomials import is_uniform
from raceproof.smt.terms import FALSE, TRUE, Symbol, Term, constant, monomials, variable
from raceproof.static.protocol.events import BarrierStep, Event, MemoryAccess, Tile
from raceproof.static.protocol.inference.cluster_places import any_block, holds_a_distance, split_owner
from raceproof.static.protocol.inference.memory import History, PastWrite
from raceproof.static.protocol.inference.settled_reads import settled_reads
from raceproof.static.protocol.inference.tensor_memory import from_slot
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import INDEX_FITS, Word, as_index, select, word
from raceproof.static.protocol.symbols import value_width

_MAX_ALTERNATIVES = 16


class Place(NamedTuple):
    condition: Term
    allocation: Allocation
    offset: Term
    certain: bool = True  # the condition tells when the pointer leads here
    pointer: Value | None = None
    owner: Term | None = None  # the rank of the block whose shared memory it is, unless that is the thread's own


def _has_base(term: Term) -> bool:
    return any(part.symbol.role == "address" for part in term.variables)


def _mixed_allocations(address: Term, base: Term) -> set[Allocation]:
    """Those among which arithmetic chooses, as in `a + c * (b - a)`. None unless it can take the base away again."""
    pending, seen = [address - base], set[Term]()
    while pending:
        if (part := pending.pop()) not in seen and _has_base(part) and part.op not in ("apply", "mod", "%"):
            seen.add(part)
            pending += part.args[part.op == "choice" :]
    found = {each.symbol.subject for each in seen if each.op == "variable"}
    return found if base in seen and len(found) > 1 else set()


def _places(thread: Thread, pointer: Value, address: Term, condition: Term, budget: int) -> Iterator[Place]:
    parts = [monomial for monomial, scale in monomials(address) if scale == 1]
    bases = [part for part in parts if part.op == "variable" and part.symbol.role == "address"]
    choices = [part for part in parts if part.op == "choice" and any(map(_has_base, part.args[1:]))]
    blocks = [part for part in parts if part.op == "choice" and holds_a_distance(part)]
    targets = thread.symbols.pointers.targets(pointer)
    is_window = pointer in thread.symbols.pointers.from_window  # even a constant may then lead to a variable
    mixed = _mixed_allocations(address, bases[0]) if len(bases) == 1 else set()
    targets |= mixed
    if (split := blocks or ([] if bases else choices)) and budget > 1:
        test, if_true, if_false = split[0].args
        for arm, taken in ((if_true, test), (if_false, negate(test))):
            if all_of(thread.guard, condition, taken) is not FALSE:
                yield from _places(thread, pointer, address - split[0] + arm, all_of(condition, taken), budget // 2)
    elif len(bases) == 1 and not (choices or mixed) and (LOADED not in targets or bases[0].symbol.subject in targets):
        offset, owner = split_owner(thread, address - bases[0])
        yield Place(given(condition, thread.guard), bases[0].symbol.subject, offset, True, pointer, owner)
    elif not address.is_constant or LOADED in targets or is_window:
        certain = len(targets) == 1 and (_has_base(address) or not is_window)
        for target in sorted(targets, key=lambda allocation: allocation.name):
            start = constant(0) if target is LOADED else thread.symbols.base(target)
            offset, owner = split_owner(thread, address - start)
            if owner is None and target.space == "shared" and thread.symbols.maps_shared_memory:
                offset, owner = thread.private("an offset", Width(32, True)).term, any_block(thread)
            elif is_window and not (_has_base(address) or address.has_applications):
                offset = thread.private("an offset", Width(32, True)).term  # a variable may even start at 0
            yield Place(condition, target, offset, certain, pointer, owner)
    else:
        thread.assumptions.add("null pointers are not followed")
        null_access = Event(instruction=thread.instruction)
        thread.leave_in(thread.trail.null_accesses, null_access, all_of(thread.guard, condition))


def places(thread: Thread, pointer: Value) -> list[Place]:
    return list(_places(thread, pointer, thread.value(pointer).term, TRUE, _MAX_ALTERNATIVES))


def touch_place(
    thread: Thread, instruction: ins.Instruction, place: Place, mode: Mode, size: Term, **details: Any
) -> None:
    if thread.probing:
        return
    is_private = place.allocation.space in ("local", "constant")
    offset, fits = as_index(place.offset)
    if fits is FALSE:
        offset, fits = place.offset, TRUE
    if fits is not TRUE and not is_private:
        thread.assumptions.add(INDEX_FITS)
    touch = MemoryAccess(
        instruction=instruction, allocation=place.allocation, mode=mode, offset=offset, size=size, fits=fits, **details
    )
    touch.copy_of = tuple(thread.symbols.block) if place.allocation.space == "shared" else ()
    touch.pointer, touch.wrapped_offset, touch.certain = place.pointer, place.offset, place.certain
    touch.owner = place.owner
    if is_private:
        thread.leave_in(thread.trail.private, touch, all_of(thread.guard, place.condition))
    else:
        thread.emit(touch, all_of(thread.guard, place.condition))


def _is_contested(thread: Thread, place: Place) -> bool:
    is_shared = place.allocation.space != "local" and not thread.symbols.pointers.is_read_only(place.allocation)
    return (thread.may_race and is_shared) or place.owner is not None


def clobber(thread: Thread, place: Place, size: int) -> None:
    thread.memory.forget(place.allocation, (place.offset.low, place.offset.high + size))
    _clobber_aliases(thread, place)


def _clobber_aliases(thread: Thread, place: Place) -> None:
    if place.allocation is LOADED:
        for allocation in thread.symbols.kernel.allocations:
            if may_alias(allocation, LOADED) and not allocation.immutable:
                thread.memory.forget(allocation)
    if place.allocation.space == "global" and place.allocation is not LOADED:
        thread.memory.forget(LOADED)


def _keeps_own_stores(thread: Thread, place: Place) -> bool:
    # In lock-step the other lanes' stores arrive with no barrier.
    lock_step = thread.rules.warp_sync and place.allocation.space != "local"
    return place.certain and not lock_step and place.owner is None


def _only_constant_offsets(entry: PastWrite | None) -> bool:
    while entry and entry.offset.is_constant:
        entry = entry.earlier
    return entry is None


def _is_settled(thread: Thread, load: ins.Load) -> bool:
    return not thread.rules.warp_sync and load in settled_reads(thread.symbols.kernel)


def _read(thread: Thread, instruction: ins.Load, place: Place, loaded: Type) -> Word:
    allocation, symbols = place.allocation, thread.symbols
    if loaded == I32 and (address := from_slot(thread, allocation, place.offset)):
        return address
    name, width = f"{allocation.name}[]", value_width(allocation, loaded)
    if instruction in thread.fixed_tables and instruction.result in thread.relevance.registers:
        kept = thread.of_block(name, width, (allocation, loaded), place.offset)
        store = thread.table_stores.get((thread.fixed_tables[instruction], allocation))
        return thread.memory.from_every_thread(allocation, store, place.offset, loaded, TRUE, kept) if store else kept
    latest = thread.memory.history.get(allocation, History()).latest
    own = object()

    def unknown_contents(since: PastWrite | None) -> Word:
        if allocation.space != "local" and thread.after_acquire and _is_settled(thread, instruction):
            among, key = symbols.block, own
        elif allocation.space == "local" or thread.after_acquire:
            among, key = symbols.thread + symbols.block, own
        else:
            # Threads that read one address in one phase see one value: a write between their loads would race.
            per_block = allocation.space == "shared" or thread.rules.scope == "block"
            among, key = [*(symbols.block if per_block else ())], since or latest or own
        return thread.opaque(name, width, among, instruction, (key, loaded), place.offset)

    idle = instruction.result not in thread.relevance.registers and latest is not None
    if (
        idle
        and not (latest and latest.read and latest.offset is place.offset)
        and not (allocation.space == "local" and place.offset.is_constant and _only_constant_offsets(latest))
    ):
        return unknown_contents(None)
    known = all_of(thread.guard, place.condition, *(loop.guard for loop in thread.loops))
    return thread.memory.load(place.allocation, place.offset, loaded, known, unknown_contents)


def load(thread: Thread, instruction: ins.Load, loaded: Type) -> Word:
    found, atomicity = places(thread, instruction.address), instruction.atomicity
    # A non-coherent load may miss any earlier store, even its own thread's.
    may_be_stale = instruction.non_coherent and not all(
        thread.symbols.pointers.is_read_only(place.allocation) for place in found
    )
    is_plain = found and all(place.certain and not _is_contested(thread, place) for place in found)
    if atomicity or may_be_stale or not is_plain:
        result = thread.private("an atomic load" if atomicity else "a load", natural_width(loaded), instruction)
    else:
        result = _read(thread, instruction, found[-1], loaded)
        for place in found[-2::-1]:
            result = select(place.condition, _read(thread, instruction, place, loaded), result)
    for place in found:
        details = {"atomicity": atomicity, "loaded": result.term}
        touch_place(thread, instruction, place, "atomic" if atomicity else "read", constant(loaded.size), **details)
    if atomicity and atomicity.acquires:
        thread.acquire()
    return result


def store(thread: Thread, instruction: ins.Store) -> None:
    stored, atomicity = instruction.value.type, instruction.atomicity
    value = thread.value(instruction.value)
    for place in places(thread, instruction.address):
        mode: Mode = "atomic" if atomicity else "write"
        touch_place(thread, instruction, place, mode, constant(stored.size), atomicity=atomicity, value=value.term)
        if _keeps_own_stores(thread, place) and not atomicity:
            thread.memory.store(place.allocation, all_of(thread.guard, place.condition), place.offset, stored, value)
            if entry := thread.memory.history[place.allocation].latest:
                thread.table_stores[instruction, place.allocation] = entry
            _clobber_aliases(thread, place)
        else:
            clobber(thread, place, stored.size)


def update(thread: Thread, instruction: ins.Update) -> Word:
    kind, found = instruction.value.type, places(thread, instruction.address)
    width = value_width(found[0].allocation, kind) if found else natural_width(kind)
    result = thread.private("an atomic's result", width, instruction)
    details = {"atomicity": instruction.atomicity, "value": thread.value(instruction.value).term, "loaded": result.term}
    if instruction.expected:
        details["expected"] = thread.value(instruction.expected).term
    for place in found:
        touch_place(thread, instruction, place, "atomic", constant(kind.size), **details)
        clobber(thread, place, kind.size)
    if instruction.atomicity.acquires:
        thread.acquire()
    return result


def copy(thread: Thread, instruction: ins.Copy) -> None:
    size = thread.number(instruction.size, signed=False)
    read_size = thread.number(instruction.source_size, signed=False) if instruction.source_size else size
    sources, completion = places(thread, instruction.source), instruction.completion
    for place in sources:
        touch_place(thread, instruction, place, "read", read_size, completion=completion)
    plain = len(sources) == 1 and sources[0].certain and size.is_constant and read_size is size and not completion
    plain = plain and not _is_contested(thread, sources[0])
    value = None
    if plain and thread.symbols.pointers.is_read_only(sources[0].allocation):
        source = sources[0]
        value = thread.function(f"{source.allocation.name}:{size.low}", Type("int", 64), [source.offset]).term
    reader = thread.memory.reader(sources[0].allocation, sources[0].offset, thread.guard) if plain else None
    for place in places(thread, instruction.target):
        touch_place(thread, instruction, place, "write", size, completion=completion, value=value)
        if reader and _keeps_own_stores(thread, place):
            thread.memory.write(place.allocation, all_of(thread.guard, place.condition), place.offset, size.low, reader)
            _clobber_aliases(thread, place)
        else:
            clobber(thread, place, size.high)


def fill(thread: Thread, instruction: ins.Fill) -> None:
    size, byte = thread.number(instruction.size, signed=False), modulo(thread.value(instruction.byte).term, 256)

    def repeated(length: int) -> Term:
        return byte * int.from_bytes(b"\1" * length)

    for place in places(thread, instruction.target):
        value = repeated(min(size.low, MAX_ACCESS_BYTES)) if size.is_constant else byte
        touch_place(thread, instruction, place, "write", size, value=value)
        if size.is_constant and _keeps_own_stores(thread, place):
            guard = all_of(thread.guard, place.condition)
            thread.memory.write(
                place.allocation, guard, place.offset, size.low, lambda _, kind: word(repeated(kind.size))
            )
            _clobber_aliases(thread, place)
        else:
            clobber(thread, place, size.high)


def tile(thread: Thread, instruction: ins.TileAccess) -> None:
    row = variable(Symbol("tile row", "counter", 0, instruction.rows - 1))
    pitch = thread.value(instruction.pitch).read(Width(instruction.pitch.type.bits, True)).term
    lane, matrices = thread.symbols.lane, instruction.matrices
    if matrices and not is_uniform(thread.guard):
        thread.assumptions.add("all lanes of a warp reach each ldmatrix and stmatrix")
    for place in places(thread, instruction.address):
        dealing = (place.offset, modulo(lane, 8) if matrices else pitch)
        tile = Tile(instruction.layout, dealing, bool(matrices), thread.guard)
        takes_part = less(lane, 8 * matrices) if matrices else TRUE
        place = place._replace(offset=place.offset + row * pitch, condition=all_of(place.condition, takes_part))
        mode: Mode = "write" if instruction.writes else "read"
        touch_place(thread, instruction, place, mode, constant(instruction.row_size), tile=tile)
        if instruction.writes:
            thread.memory.forget(place.allocation)
            _clobber_aliases(thread, place)


def barrier_step(
    thread: Thread, instruction: ins.Instruction, op: str, place: Place, argument: Term | None = None, **details: Any
) -> None:
    step = BarrierStep(
        instruction=instruction, op=op, allocation=place.allocation, which=place.offset, argument=argument, **details
    )
    step.owner = place.owner
    thread.emit(step, all_of(thread.guard, place.condition))


def pipeline_step(thread: Thread, instruction: ins.PipelineStep) -> None:
    for place in places(thread, instruction.state):
        role = thread.value(instruction.role).term if instruction.role else None
        barrier_step(thread, instruction, instruction.op, place, role)


def barrier_places(thread: Thread, address: Value) -> list[Place]:
    found = places(thread, address)
    if any(place.allocation.space != "shared" or not place.certain for place in found):
        raise UndecidedError("an mbarrier that may lie outside its shared variable", thread.instruction.location)
    return found


def touch_barrier(
    thread: Thread, instruction: ins.Instruction, place: Place, completion: Completion | None = None
) -> None:
    """Whatever the scope of its ordering, an operation on an mbarrier is atomic for all who can reach the barrier."""
    atomicity = Atomicity(Scope.CLUSTER if thread.symbols.cluster_blocks > 1 else Scope.BLOCK, "relaxed")
    touch_place(thread, instruction, place, "atomic", constant(8), atomicity=atomicity, completion=completion)


def phase_barrier(thread: Thread, instruction: ins.PhaseBarrier, kind: Type | None) -> Word | None:
    result = thread.private("an mbarrier's answer", natural_width(kind), instruction) if kind else None
    argument = thread.value(instruction.argument).term if instruction.argument else None
    for place in barrier_places(thread, instruction.address):
        if instruction.op in ("init", "invalidate"):
            touch_place(thread, instruction, place, "write", constant(8), value=argument)
        else:
            touch_barrier(thread, instruction, place)
        barrier_step(thread, instruction, instruction.op, place, argument, result=result.term if result else None)
    thread.acquire()
    return result
