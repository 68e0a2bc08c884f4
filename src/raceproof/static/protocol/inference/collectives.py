"""What barriers, shuffles and votes do to the symbolic thread.

    int first = __shfl_sync(~0u, start, 0);

A shuffle gives the source lane's value, which is this thread's term with that lane's number put in, where that lane is
sure to take part. Other results are unknown, but equal for the lanes that are bound to agree.
"""

from raceproof.core.errors import UndecidedError
from raceproof.ir import instructions as ins
from raceproof.ir.clusters import Elect
from raceproof.ir.scopes import Scope
from raceproof.ir.target import WARP_SIZE
from raceproof.ir.values import I32, Type
from raceproof.smt.arithmetic import Width, bit_and, bit_xor, floor_divide, modulo, wrap
from raceproof.smt.booleans import all_of, as_number, at_most, choose, conjuncts, equal, implies, less
from raceproof.smt.rewriting import Substitution, define
from raceproof.smt.terms import TRUE, Symbol, Term, apply, constant, subterms
from raceproof.static.protocol.events import Ballot, BarrierStep, GroupOperation, Marker, Meeting, Shuffle
from raceproof.static.protocol.inference.thread import Thread, natural_width
from raceproof.static.protocol.inference.words import Word, select, word
from raceproof.static.protocol.lane_masks import (
    ALL_LANES,
    ELECTED_LANE,
    has_lane,
    is_from_the_warp,
    is_group,
    is_own_group,
    lies_within,
)
from raceproof.static.protocol.symbols import Domain


def barrier(thread: Thread, instruction: ins.Barrier) -> Word | None:
    thread.emit(Meeting(instruction=instruction, scope=instruction.scope))
    in_step = all(loop.lanes_agree for loop in thread.loops)
    thread.memory.end_phase(
        thread.relevance.allocations if in_step else set(), thread.guard, all_of(*(loop.guard for loop in thread.loops))
    )
    if instruction.reduction is None:
        return None
    symbol = Symbol(
        "a barrier's vote", "opaque", 0, thread.symbols.most_threads if instruction.reduction == "count" else 1
    )
    return word(apply(symbol, [*thread.symbols.block, *(loop.counter for loop in thread.loops)]))


def named_barrier(thread: Thread, instruction: ins.NamedBarrier) -> None:
    number = thread.number(instruction.number, signed=False)
    if number.low == 0 and any(isinstance(other, ins.Barrier) for other in thread.symbols.kernel.instructions()):
        raise UndecidedError(
            "a named barrier that may be barrier 0, which __syncthreads uses too", instruction.location
        )
    count = thread.number(instruction.count, signed=False) if instruction.count else thread.symbols.block_threads
    op = "wait" if instruction.has_arrived else "sync" if instruction.waits else "arrive"
    if not instruction.has_arrived:
        thread.emit(Meeting(instruction=instruction, scope=Scope.WARP, orders=False, operands=(number, count)))
    thread.emit(BarrierStep(instruction=instruction, op=op, allocation=None, which=number, argument=count))
    thread.acquire()


def elect(thread: Thread, instruction: Elect) -> Word:
    symbols, mask = thread.symbols, thread.value(instruction.mask).read(Width(32, False), of_index=False).term
    if any(map(is_group, subterms(mask))):
        return thread.private(ELECTED_LANE.name, Domain(0, WARP_SIZE - 1), instruction)
    in_mask = has_lane(mask, symbols.lane)
    lane = apply(ELECTED_LANE, [symbols.warp, mask, *symbols.block])
    thread.emit(
        Meeting(instruction=instruction, scope=Scope.WARP, mask=mask, in_mask=in_mask, orders=False, elected=lane)
    )
    return word(lane)


def warp_operation(thread: Thread, instruction: ins.WarpOperation, result: Type | None) -> Word | None:
    mask = thread.value(instruction.mask).read(Width(32, False), of_index=False).term if instruction.mask else None
    given_mask = mask
    if mask and instruction.op != "sync" and is_from_the_warp(mask) and not is_own_group(mask, thread.symbols):
        thread.assumptions.add("the lanes in a mask that comes from a vote give that same mask")
    if instruction.op.startswith("shuffle"):
        shuffle = Shuffle(instruction=instruction, source=_source_lane(thread, instruction), mask=mask)
        shuffle.is_whole_group = mask is not None and _are_sure_to_come(thread, mask, by_keys=True)
        thread.leave_in(thread.trail.shuffles, shuffle)
    if mask is None or ((instruction.op != "sync" or is_group(mask)) and _are_sure_to_come(thread, mask)):
        # These lanes are here by construction, but which they are is up to the scheduler, so they order nothing.
        here = thread.emit(
            GroupOperation(instruction=instruction, in_mask=_names_own_lane(thread, mask) if mask else TRUE)
        )
        if (
            result
            and mask
            and is_group(mask)
            and instruction.op == "shuffle_idx"
            and (value := _from_leader(thread, instruction, mask, here))
        ):
            return value
        mask = None
    else:
        is_own, is_barrier = is_own_group(mask, thread.symbols), instruction.op == "sync"
        in_mask = _names_own_lane(thread, mask)
        orders = is_barrier and not any(map(is_group, subterms(mask)))
        meeting = Meeting(instruction=instruction, scope=Scope.WARP, mask=mask, in_mask=in_mask, orders=orders)
        meeting.checks_mask = not is_own and (is_barrier or not is_from_the_warp(mask))
        thread.emit(meeting)
    if instruction.op == "sync":
        thread.memory.see_other_threads()
    if result is None:
        return None
    name, width = f"a warp's {instruction.op.replace('_', ' ')}", natural_width(result)
    if instruction.op in ("activemask", "match_any"):
        group = thread.private(name, Domain(1, ALL_LANES), instruction)
        thread.group_guards[group.term] = (thread.guard, thread.rounds)
        thread.waits_before[group.term] = len(thread.waits)
        for key in instruction.arguments[:1]:
            thread.group_keys[group.term] = wrap(thread.value(key).term, natural_width(key.type))
        return group
    if mask is None:
        own = thread.private(name, width, instruction)
        thread.group_votes[given_mask] += [own.term] * (not instruction.op.startswith("shuffle"))
        if instruction.op == "ballot":
            thread.own_votes[own.term] = all_of(thread.guard, thread.condition(instruction.arguments[0]))
        return own
    if instruction.op.startswith("shuffle") and instruction.result in thread.relevance.registers:
        return _shuffle(thread, instruction, mask, name, width)
    if instruction.op == "shuffle_idx":
        return _from_lane(thread, instruction, mask, name, width)
    if instruction.op.startswith("shuffle"):
        return thread.private(name, width, instruction)
    among = [thread.symbols.warp, mask, *thread.symbols.block]
    if instruction.op != "ballot":
        return thread.opaque(name, width, among, instruction)
    voters = thread.opaque(name, Domain(0, ALL_LANES), among, instruction)
    meeting.ballot = Ballot(thread.condition(instruction.arguments[0]), voters.term)
    thread.own_votes[voters.term] = all_of(thread.guard, meeting.ballot.vote)
    return voters


def _names_own_lane(thread: Thread, mask: Term) -> Term:
    """Given that a thread's bit is set in its own group, and in its own ballot just if it voted yes."""
    symbols = thread.symbols
    own_bits = {
        part: thread.own_votes.get(part, TRUE)
        for part in subterms(mask)
        if part in thread.own_votes or is_own_group(part, symbols)
    }
    if mask in own_bits:
        return own_bits[mask]
    known = (equal(as_number(has_lane(part, symbols.lane)), as_number(bit)) for part, bit in own_bits.items())
    return implies(all_of(*known), has_lane(mask, symbols.lane))


def _are_sure_to_come(thread: Thread, mask: Term, by_keys: bool = False) -> bool:
    """Whether the mask holds only active lanes, which no test of a lane's own has parted since they were found.

    With `by_keys`, a test of the value by which lanes were matched is known not to part them.
    """
    groups = {each for each in subterms(mask) if each in thread.group_guards}
    whole = {group for group in groups if _is_still_whole(thread, group, mask, by_keys)}
    votes = (vote for among, own in thread.group_votes.items() if among and _is_made_of(among, whole) for vote in own)
    return bool(whole) and lies_within(mask, whole | (thread.own_votes.keys() & votes))


def _is_still_whole(thread: Thread, group: Term, mask: Term, by_keys: bool) -> bool:
    guard, rounds = thread.group_guards[group]
    # Lanes that alone have gone into a barrier or a warp operation may be waiting there for the others.
    waits = thread.waits[thread.waits_before[group] :]
    loops = {loop for around in (thread.loops, *(each.loops for each in waits)) for loop in around}
    entered = (test for loop in loops if loop.counter not in rounds for test in (loop.guard, loop.continues))
    guards = (thread.guard, *(each.guard for each in waits), *entered)
    tests = {test for each in guards for test in conjuncts(each)}.difference(conjuncts(guard))
    key = thread.group_keys.get(group, group) if by_keys else group
    alike = {group, key, *thread.group_votes[group], *thread.group_votes[mask], thread.symbols.warp}
    return set(subterms(*tests, known=alike)).isdisjoint({*thread.symbols.thread_variables, *thread.own_placeholders})


def _is_made_of(mask: Term, groups: set[Term]) -> bool:
    return all(each in groups for each in subterms(mask) if is_group(each))


def _source_lane(thread: Thread, instruction: ins.WarpOperation) -> Term:
    lane = thread.symbols.lane
    distance, packed = (thread.value(argument).term for argument in instruction.arguments[1:])
    distance, segment = modulo(distance, WARP_SIZE), modulo(floor_divide(packed, 256), WARP_SIZE)
    first = bit_and(lane, segment)
    limit = first + bit_and(modulo(packed, WARP_SIZE), -segment - 1)
    source = {
        "shuffle_idx": first + bit_and(distance, -segment - 1),
        "shuffle_up": lane - distance,
        "shuffle_down": lane + distance,
        "shuffle_xor": bit_xor(lane, distance),
    }[instruction.op]
    return choose(at_most(limit, source) if instruction.op == "shuffle_up" else at_most(source, limit), source, lane)


def _from_lane(thread: Thread, instruction: ins.WarpOperation, mask: Term, name: str, width: Width) -> Word:
    """Unknown, but the same for all lanes that ask one source."""
    symbols = thread.symbols
    return thread.opaque(
        name, width, [symbols.warp, _source_lane(thread, instruction), mask, *symbols.block], instruction
    )


def _shuffle(thread: Thread, instruction: ins.WarpOperation, mask: Term, name: str, width: Width) -> Word:
    """The value as the source lane computes it, where that lane is sure to take part."""
    symbols, source = thread.symbols, _source_lane(thread, instruction)
    unknown = _from_lane(thread, instruction, mask, name, width)
    value = thread.value(instruction.arguments[0])
    guard = all_of(thread.guard, *(loop.guard for loop in thread.loops))
    in_step = all(loop.lanes_agree for loop in thread.loops)
    if symbols.rank is not symbols.thread[0] or value.term.depth > 12 or not in_step:
        return unknown
    rank = symbols.warp * WARP_SIZE + source
    there = Substitution({symbols.rank: rank})
    present = all_of(less(rank, symbols.block_size[0]), there(guard), has_lane(mask, source))
    return select(present, word(there(value.term)), unknown)


def _from_leader(thread: Thread, instruction: ins.WarpOperation, group: Term, here: Marker) -> Word | None:
    """A broadcast from the group's lowest lane, which is here too with the same mask, though maybe in another round."""
    symbols = thread.symbols
    lane = thread.function(f"ctz:{WARP_SIZE}", I32, [group], WARP_SIZE).term
    asked, packed = (thread.value(argument).term for argument in instruction.arguments[1:])
    from_lowest = asked is lane and packed is constant(WARP_SIZE - 1)
    all_come = thread.group_guards.get(group) == (thread.guard, thread.rounds)
    if not (from_lowest and all_come) or thread.probing or symbols.rank is not symbols.thread[0]:
        return None
    counters = [loop.counter for loop in thread.loops if not loop.counter.is_constant]
    own = [term for term in (*symbols.thread, *symbols.block, *counters) if not term.is_constant]
    rounds = {counter: apply(Symbol("a leader's round", "opaque", 0, counter.high), own) for counter in counters}
    leader = Substitution({symbols.rank: symbols.warp * WARP_SIZE + lane, **rounds})
    value, width = thread.value(instruction.arguments[0]), natural_width(I32)

    def fact(result: Term) -> Term:
        present = all_of(leader(all_of(symbols.inside, here.reached)), equal(leader(group), group))
        return implies(here.reached, all_of(present, equal(result, leader(value.read(width).term))))

    return word(define(Symbol("a leader's value", "opaque", width.low, width.high), own, fact))
