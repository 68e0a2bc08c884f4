// Lanes that meet: __syncwarp, shuffles, votes and reductions, and the steps of lock-step execution.
//
// A lane with a mask waits for the live lanes that it names. A lane without one is parked until the rest of its warp
// has stopped too; then those that are furthest behind in the program go on together.

// Lanes meet when these words are equal: a mask or a position, above the operation.
enum { OP_BITS = 8, OP_MASK = (1 << OP_BITS) - 1, PLACE_SHIFT = 16 };

static u64 meet(bool masked, u64 meeting, u64 first, u64 second, u64 third, u32 site) {
    WarpState *warp = block->warps + current->id / WARP_SIZE;
    *(masked ? &warp->masked : &warp->parked) |= 1u << current->id % WARP_SIZE;
    block->busy_warps |= 1u << current->id / WARP_SIZE;
    current->meeting = meeting;
    current->operands[0] = first;
    current->operands[1] = second;
    current->operands[2] = third;
    suspend(site);
    return current->result;
}

EXPORT u64 rp_warp(u32 op, u32 mask, u64 first, u64 second, u64 third, u32 site) {
    if (!(mask >> current->id % WARP_SIZE & 1)) report_own_fault(RULE_OWN_LANE, site);
    return meet(true, (u64)mask << PLACE_SHIFT | op, first, second, third, site);
}

EXPORT u64 rp_converge(u32 op, u32 position, u64 first, u64 second, u64 third, u32 site) {
    schedule_dependent |= op == WARP_ACTIVEMASK && !plan.lock_step;
    return meet(false, (u64)position << PLACE_SHIFT | op, first, second, third, site);
}

EXPORT void rp_step(u32 position, u32 site) { rp_converge(WARP_SYNC, position, 0, 0, 0, site); }

// A count of 0 is the whole block. Lanes that may arrive together have the same `instance`.
EXPORT u32 rp_named_barrier(u32 number, u32 count, u32 waits, u32 reduction, u32 vote, u32 internal, u64 instance,
                            u32 site) {
    if (internal && number >= NAMED_BARRIERS) rp_stop(CAUSE_BAD_BARRIER, site);
    if (!internal && number >= PTX_BARRIERS) report_own_fault(RULE_NUMBER, site);
    if (!internal && (count % WARP_SIZE || !(count || waits))) report_own_fault(RULE_COUNT, site);
    u64 meeting = 0xffffffffull << PLACE_SHIFT | number << OP_BITS | WARP_NAMED_BARRIER;
    u64 form = reduction << FORM_REDUCTION_SHIFT | counted_vote(reduction, vote) * FORM_VOTE | waits * FORM_WAITS;
    return vote_result(reduction, meet(true, meeting, instance, count, form, site));
}

static u64 shuffled(u32 op, Thread *warp, u32 lanes, int lane) {
    int distance = warp[lane].operands[1] & 31, segment = warp[lane].operands[2] >> 8 & 31;
    int limit = (lane & segment) | (warp[lane].operands[2] & 31 & ~segment);
    int source = op == WARP_SHUFFLE_UP     ? lane - distance
                 : op == WARP_SHUFFLE_DOWN ? lane + distance
                 : op == WARP_SHUFFLE_XOR  ? lane ^ distance
                                           : (lane & segment) | (distance & ~segment);
    if (op == WARP_SHUFFLE_UP ? source < limit : source > limit) source = lane;
    if (plan.followed) pass_marks(warp, lanes, lane, source);
    if (!(lanes >> source & 1)) {
        invented = true;
        source = lane;
    }
    return warp[source].operands[0];
}

static u32 lanes_holding(Thread *warp, u32 lanes, u64 value) {
    u32 found = 0;
    EACH_BIT(lane, lanes) found |= (u32)(warp[lane].operands[0] == value) << lane;
    return found;
}

static u64 reduced(u32 op, Thread *warp, u32 lanes) {
    static const u8 updates[] = {
        [WARP_ADD] = UPDATE_ADD,   [WARP_SMIN] = UPDATE_SMIN, [WARP_SMAX] = UPDATE_SMAX, [WARP_UMIN] = UPDATE_UMIN,
        [WARP_UMAX] = UPDATE_UMAX, [WARP_AND] = UPDATE_AND,   [WARP_OR] = UPDATE_OR,     [WARP_XOR] = UPDATE_XOR,
    };
    u64 total = warp[__builtin_ctz(lanes)].operands[0];
    u32 agreeing = lanes_holding(warp, lanes, total), ayes = total ? agreeing : lanes & ~agreeing;
    switch (op) {
        case WARP_ACTIVEMASK: return lanes;
        case WARP_BALLOT: return ayes;
        case WARP_ALL: return ayes == lanes;
        case WARP_ANY: return ayes != 0;
        case WARP_UNIFORM: return agreeing == lanes;
        case WARP_MATCH_ALL: return agreeing == lanes ? lanes : 0;
    }
    EACH_BIT(lane, lanes & (lanes - 1)) total = updated(updates[op], SCALAR_INT, 4, total, warp[lane].operands[0]);
    return total;
}

static void synchronise_lanes(Thread *warp, u32 lanes) {
    Clock joined = 0, previous = 0;
    EACH_BIT(lane, lanes) {
        if (warp[lane].clock != previous) clock_absorb(&joined, previous = warp[lane].clock);
    }
    // Dropping the old clocks first lets the new one be changed in place.
    EACH_BIT(lane, lanes) clock_assign(&warp[lane].clock, 0);
    block->time++;
    EACH_BIT(lane, lanes) clock_raise(&joined, block->serial, warp[lane].id, block->time);
    EACH_BIT(lane, lanes) warp[lane].clock = clock_share(joined);
    clock_assign(&joined, 0);
}

static void complete_meeting(Thread *warp, u32 lanes) {
    u64 meeting = warp[__builtin_ctz(lanes)].meeting;
    u32 op = meeting & OP_MASK;
    if (op == WARP_NAMED_BARRIER) return arrive_named((u8)(meeting >> OP_BITS), warp, lanes);
    if (plan.followed && op > WARP_SHUFFLE_XOR) pool_marks(warp, lanes, op == WARP_BALLOT);
    if (op == WARP_SYNC) {
        synchronise_lanes(warp, lanes);
    } else if (op >= WARP_SHUFFLE_IDX && op <= WARP_SHUFFLE_XOR) {
        EACH_BIT(lane, lanes) warp[lane].result = shuffled(op, warp, lanes, lane);
    } else if (op == WARP_MATCH_ANY) {
        EACH_BIT(lane, lanes) warp[lane].result = lanes_holding(warp, lanes, warp[lane].operands[0]);
    } else {
        u64 result = reduced(op, warp, lanes);
        EACH_BIT(lane, lanes) warp[lane].result = result;
    }
    u32 flip = plan.turns == TURNS_FORWARD ? 0 : plan.turns == TURNS_REVERSE ? 31 : plan.schedule_seed % WARP_SIZE;
    for (u32 turn = 0; turn < WARP_SIZE; turn++) {
        u32 lane = turn ^ flip;
        if (lanes >> lane & 1) push(&block->ready, warp + lane);
    }
}

static u32 lanes_at(Thread *warp, u32 lanes, u64 meeting) {
    u32 found = 0;
    EACH_BIT(lane, lanes) found |= (u32)(warp[lane].meeting == meeting) << lane;
    return found;
}

static void release_lanes(WarpState *state, Thread *warp, bool others_to_come) {
    bool released = false;
    for (u32 unseen = state->masked; unseen;) {
        u64 meeting = warp[__builtin_ctz(unseen)].meeting;
        u32 present = lanes_at(warp, unseen, meeting);
        unseen &= ~present;
        if (present != (meeting >> PLACE_SHIFT & state->live)) continue;
        state->masked &= ~present;
        complete_meeting(warp, present);
        released = true;
    }
    if (released || !state->parked || others_to_come) return;
    u64 earliest = ~0ull;
    EACH_BIT(lane, state->parked) earliest = MIN(earliest, warp[lane].meeting);
    u32 present = lanes_at(warp, state->parked, earliest);
    state->parked &= ~present;
    complete_meeting(warp, present);
}

// No thread of the block is ready.
static void release_warps(void) {
    u32 incomplete = block->faulted_warps;
    for (Thread *thread = block->yielded.first; plan.lock_step && thread; thread = thread->next)
        incomplete |= 1u << thread->id / WARP_SIZE;
    for (u32 turn = 0; block->busy_warps && turn < warp_count(); turn++) {
        if (warps_run_ahead && block->ready.first) return;
        u32 warp = plan.turns == TURNS_REVERSE ? warp_count() - 1 - turn : turn;
        WarpState *state = block->warps + warp;
        if (!(block->busy_warps >> warp & 1)) continue;
        release_lanes(state, block->threads + warp * WARP_SIZE, incomplete >> warp & 1);
        if (!(state->masked | state->parked)) block->busy_warps &= ~(1u << warp);
    }
}

// Nothing in the block can move. Does a mask name a lane that waits elsewhere?
static void check_masks(void) {
    EACH_BIT(index, block->busy_warps) {
        WarpState *state = block->warps + index;
        Thread *warp = block->threads + index * WARP_SIZE;
        if (!state->masked) continue;
        Thread *waiting = warp + __builtin_ctz(state->masked);
        u32 absent = waiting->meeting >> PLACE_SHIFT & state->live & ~lanes_at(warp, state->masked, waiting->meeting);
        Thread *elsewhere = warp + __builtin_ctz(absent);
        if (elsewhere->at_barrier) elsewhere->site = block->barrier.site;
        report_divergence(SPLIT_MASK, waiting, elsewhere);
    }
}
