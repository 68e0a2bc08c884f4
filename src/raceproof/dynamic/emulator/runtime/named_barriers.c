// PTX's numbered barriers (bar.sync, bar.arrive, bar.red), and the rules for their use.
//
// The lanes of a warp first meet each other, in warps.c. The warp then arrives here as one.

// What a lane leaves in its operands while it waits for its warp.
enum { NAMED_INSTANCE, NAMED_COUNT, NAMED_FORM };
enum { FORM_WAITS = 1, FORM_VOTE = 2, FORM_REDUCTION_SHIFT = 2 };

static u32 warp_count(void) { return (block_size + WARP_SIZE - 1) / WARP_SIZE; }

static bool release_named(NamedBarrier *barrier) {
    u32 expected = barrier->expected;
    for (u32 warp = 0; !barrier->expected && warp < warp_count(); warp++)
        expected += block->warps[warp].live ? WARP_SIZE : 0;
    if (!barrier->arrived || barrier->arrived < expected) return false;
    for (Thread *thread = barrier->waiting.first; thread; thread = thread->next) {
        clock_absorb(&thread->clock, barrier->arrivals.clock);
        thread->result = barrier->votes;
    }
    move_all(&block->ready, &barrier->waiting);
    clock_assign(&barrier->completed, barrier->arrivals.clock);
    barrier->arrivals.clock = 0;
    close_phase(&barrier->arrivals);
    barrier->arrived = barrier->votes = barrier->warps = 0;
    barrier->phase++;
    return true;
}

// A count of 0 is the whole block.
static u32 threads_counted(u32 count) { return count ? count : warp_count() * WARP_SIZE; }

static u32 reduction_of(const Thread *lane) { return lane->operands[NAMED_FORM] >> FORM_REDUCTION_SHIFT; }

static Thread earlier_arrival(u32 number, u32 warp) {
    return (Thread){.id = block->arrivals[number][warp].thread, .site = block->arrivals[number][warp].site};
}

static void check_lanes_agree(Thread *warp, u32 lanes) {
    Thread *first = warp + __builtin_ctz(lanes);
    EACH_BIT(lane, lanes) {
        Thread *other = warp + lane;
        if (reduction_of(other) != reduction_of(first)) report_forbidden(RULE_ONE_REDUCTION, first, other);
        if (other->operands[NAMED_INSTANCE] != first->operands[NAMED_INSTANCE])
            report_forbidden(RULE_ALIGNED, first, other);
        if (threads_counted(other->operands[NAMED_COUNT]) != threads_counted(first->operands[NAMED_COUNT]))
            report_forbidden(RULE_WHOLE_WARP, first, other);
    }
}

// Compares a warp that arrives with those that have arrived in this phase.
static void check_warps_agree(u32 number, Thread *lane) {
    NamedBarrier *barrier = block->named + number;
    if (!barrier->warps) return;
    u32 warp = lane->id / WARP_SIZE;
    bool again = barrier->warps >> warp & 1;
    Thread earlier = earlier_arrival(number, again ? warp : __builtin_ctz(barrier->warps));
    if (again) report_forbidden(RULE_ONE_ARRIVAL, &earlier, lane);
    if (reduction_of(lane) != barrier->reduction) report_forbidden(RULE_ONE_REDUCTION, &earlier, lane);
    if (threads_counted(lane->operands[NAMED_COUNT]) != threads_counted(barrier->expected))
        report_forbidden(RULE_ONE_COUNT, &earlier, lane);
}

// Some warps wait at __syncthreads, which is barrier 0, while others have arrived at barrier 0 by its number.
static void report_barrier_zero(void) {
    if (block->barrier.whole_grid) return;
    Thread earlier = earlier_arrival(0, __builtin_ctz(block->named[0].warps));
    current = block->waiting.first;
    current->site = block->barrier.site;
    if (threads_counted(block->named[0].expected) != threads_counted(0))
        report_forbidden(RULE_ONE_COUNT, &earlier, current);
    rp_stop(CAUSE_BARRIER_ZERO, earlier.site);
}

// Once a warp has arrived without waiting, each warp goes as far as it can before the next one is released. That shows
// a second arrival which nothing keeps from coming too early.
static bool warps_run_ahead;

// As on the hardware, a warp arrives once all its live lanes have, and counts as a full one.
static void arrive_named(u32 number, Thread *warp, u32 lanes) {
    NamedBarrier *barrier = block->named + number;
    Thread *first = warp + __builtin_ctz(lanes);
    if (number < PTX_BARRIERS) {
        check_lanes_agree(warp, lanes);
        check_warps_agree(number, first);
        if (!block->arrivals) block->arrivals = allocate(PTX_BARRIERS * sizeof *block->arrivals);
        block->arrivals[number][first->id / WARP_SIZE] = (Arrival){first->id, first->site};
        warps_run_ahead |= !(first->operands[NAMED_FORM] & FORM_WAITS);
    }
    block->named_in_use |= 1ull << number;
    barrier->expected = first->operands[NAMED_COUNT];
    barrier->reduction = reduction_of(first);
    barrier->warps |= 1u << first->id / WARP_SIZE;
    barrier->arrived += WARP_SIZE;
    EACH_BIT(lane, lanes) {
        u64 form = warp[lane].operands[NAMED_FORM];
        add_arrival(&barrier->arrivals, warp + lane);
        barrier->votes += (form & FORM_VOTE) != 0;
        warp[lane].arrived_in = barrier->phase;
        push(form & FORM_WAITS ? &barrier->waiting : &block->ready, warp + lane);
    }
    if (!number && block->barrier.arrived) report_barrier_zero();
    release_named(barrier);
}

EXPORT void rp_await_named(u32 number, u32 site) {
    NamedBarrier *barrier = block->named + number;
    if (barrier->phase != current->arrived_in) return clock_absorb(&current->clock, barrier->completed);
    push(&barrier->waiting, current);
    suspend(site);
}
