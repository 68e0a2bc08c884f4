// PTX's mbarrier objects: arrivals, transaction bytes, and the operations that are yet to complete on them.
//
// In the forward schedule an operation completes as late as it can: when no thread can go on without it. In the reverse
// one it completes at once, and in a shuffled one a coin decides.

// What a phase hands on, by how strong a wait must be to receive it.
typedef struct {
    Clock any_wait;      // remote and relaxed arrivals as accesses, what commits release, and what only fences let pass
    Clock acquire;       // own block's arrivals, and completed copies
    Clock cluster_wide;  // other blocks' arrivals of cluster scope
} Handover;

typedef struct PhaseBarrier {
    bool valid, overshot;
    i64 expected, pending;  // arrivals
    i64 bytes;              // expected and not yet come; negative if they came first
    u64 phase;
    u64 bytes_set_up;  // what `init` left in memory
    Arrivals arrivals;
    Clock landed;  // copies whose bytes have been counted
    Handover open, completed;
    PhaseOrder order;
} PhaseBarrier;

// The end of a copy, or the arrival of a tcgen05.commit, that is still to come.
typedef struct Landing {
    struct Landing *next;
    PhaseBarrier *barrier;
    u32 bytes, arrivals;
    u64 phase;  // in which it started
    Clock clock;
} Landing;

static Table phase_barriers;
static Landing *landings, **last_landing = &landings, *free_landings;

static PhaseBarrier *barrier_at(u64 address) {
    return table_obtain(&phase_barriers, own_address(address), owner_of(address)->serial, sizeof(PhaseBarrier));
}

// A phase that expects too few bytes could end with any of them missing, so it completes no copy.
static void end_phase_if_due(PhaseBarrier *barrier) {
    note_change();
    if (barrier->pending || barrier->bytes > 0) return;
    Handover *open = &barrier->open, *completed = &barrier->completed;
    barrier->overshot |= barrier->bytes < 0;
    schedule_dependent |= barrier->overshot;
    if (plan.has_operations)
        note_end(&barrier->order, barrier->phase + 1, barrier->arrivals.clock, open->any_wait, &open->any_wait);
    if (!barrier->bytes) clock_absorb(&barrier->arrivals.clock, barrier->landed);
    clock_assign(&completed->acquire, clock_share(barrier->arrivals.clock));
    clock_assign(&completed->any_wait, clock_share(open->any_wait));
    clock_assign(&completed->cluster_wide, clock_share(open->cluster_wide));
    close_phase(&barrier->arrivals);
    barrier->pending = barrier->expected;
    barrier->phase++;
}

static void remove_landing(Landing **link) {
    Landing *done = *link;
    schedule_dependent |= done->phase != done->barrier->phase;
    if (!(*link = done->next)) last_landing = link;
    clock_assign(&done->clock, 0);
    done->next = free_landings;
    free_landings = done;
}

// Completes the oldest operation that can complete, on `only` if that is given. All copies onto its barrier go with it.
static bool land(const PhaseBarrier *only) {
    Landing **link = &landings;
    for (; *link; link = &(*link)->next) {
        PhaseBarrier *barrier = (*link)->barrier;
        if (barrier->valid && barrier->pending >= (*link)->arrivals && (!only || barrier == only)) break;
    }
    if (!*link) return false;
    PhaseBarrier *barrier = (*link)->barrier;
    if ((*link)->arrivals) {
        barrier->pending--;
        clock_absorb(&barrier->open.any_wait, (*link)->clock);
        remove_landing(link);
    } else {
        while (*link) {
            if ((*link)->barrier != barrier || (*link)->arrivals) {
                link = &(*link)->next;
                continue;
            }
            barrier->bytes -= (*link)->bytes;
            clock_absorb(&barrier->landed, (*link)->clock);
            remove_landing(link);
        }
    }
    end_phase_if_due(barrier);
    return true;
}

// Starts an operation that completes on the mbarrier, and checks its own access to that.
static Landing *begin_on_barrier(u64 address, u32 bytes, u32 arrivals, u32 site) {
    if (own_address(address) % sizeof(u64)) stop_with(CAUSE_MISALIGNED, site, address, sizeof(u64));
    PhaseBarrier *barrier = barrier_at(address);
    Agent *agent = agent_for(COPIES_AT_BARRIER, current->id, (u64)barrier);
    agent->overshot = &barrier->overshot;
    begin_operation(agent, agent->issued++);
    transfer(address, sizeof(u64), KIND_ASYNC | KIND_ATOMIC | KIND_WRITE, site, 0);
    Landing *landing = free_landings ? free_landings : allocate(sizeof(Landing));
    free_landings = landing->next;
    *landing = (Landing){0, barrier, bytes, arrivals, barrier->phase};
    require_ended(&barrier->order, barrier->phase);
    clock_raise(&landing->clock, block->serial, agent->id, agent->issued);
    return landing;
}

static void end_on_barrier(Landing *landing) {
    end_operation();
    *last_landing = landing;
    last_landing = &landing->next;
    if (plan.turns == TURNS_REVERSE || coin()) land(landing->barrier);
}

static void set_up(PhaseBarrier *barrier, u64 address, bool valid, u64 count, u32 site) {
    transfer(address, sizeof count, KIND_WRITE, site, &count);
    if (valid && (!count || count > MAX_ARRIVALS)) report_own_fault(RULE_ARRIVAL_COUNT, site);
    Clock *clocks[] = {&barrier->arrivals.clock, &barrier->landed, &barrier->open.any_wait, &barrier->open.cluster_wide,
                       &barrier->completed.any_wait, &barrier->completed.acquire, &barrier->completed.cluster_wide};
    for (u32 index = 0; index < sizeof clocks / sizeof *clocks; index++) clock_assign(clocks[index], 0);
    *barrier = (PhaseBarrier){.valid = valid, .expected = count, .pending = count, .bytes_set_up = count};
    if (plan.has_operations) {
        // Phases are counted from 0 again, so each use of the address gets an agent of its own.
        barrier->order.ends = agent_for(PHASE_ENDS, current->id, ++block->time);
        barrier->order.serial = block->serial;
    }
    note_change();
}

static bool test_phase(PhaseBarrier *barrier, u64 address, u32 op, u64 argument, u32 manner, u32 site) {
    bool complete = op == PHASE_TEST ? barrier->phase != argument : (barrier->phase ^ argument) & 1;
    note_tested(address, barrier->phase, complete ? 0 : barrier, site);
    if (!complete) return false;
    if (plan.has_operations) note_wait(&barrier->order, barrier->phase);
    Handover *completed = &barrier->completed;
    clock_absorb(&current->clock, completed->any_wait);
    if (manner & MANNER_RELAXED) {
        clock_absorb(current->observed + IN_BLOCK, completed->acquire);
        if (manner & MANNER_CLUSTER) clock_absorb(current->observed + IN_CLUSTER, completed->cluster_wide);
        absorb_planes(&current->clock, completed->acquire, TENSOR_PLANES, 0);
    } else {
        clock_absorb(&current->clock, completed->acquire);
        if (manner & MANNER_CLUSTER) clock_absorb(&current->clock, completed->cluster_wide);
    }
    return true;
}

static void release_at(PhaseBarrier *barrier, bool remote, u32 manner) {
    if (!remote && !(manner & MANNER_RELAXED)) return add_arrival(&barrier->arrivals, current);
    Clock past = manner & MANNER_RELAXED ? clock_share(current->fenced[remote ? IN_CLUSTER : IN_BLOCK]) : own_past();
    if (!remote) clock_absorb(&barrier->arrivals.clock, past);
    else if (manner & MANNER_CLUSTER) clock_absorb(&barrier->open.cluster_wide, past);
    if (remote) absorb_planes(&barrier->open.any_wait, past, 1 << PLANE_WEAK, 1 << PLANE_WEAK);
    absorb_planes(&barrier->open.any_wait, current->clock, TENSOR_PLANES, 0);
    clock_assign(&past, 0);
}

// An access that releases nothing else is still known to those who see its phase end, as well as to its own thread.
static Agent *signal_at(PhaseBarrier *barrier, u64 address, u32 site) {
    Agent *agent = agent_for(SIGNALS_AT_BARRIER, current->id, (u64)barrier);
    begin_operation(agent, agent->issued++);
    transfer(address, sizeof(u64), KIND_ASYNC | KIND_ATOMIC | KIND_WRITE, site, 0);
    end_operation();
    clock_raise(&current->clock, block->serial, agent->id, agent->issued);
    return agent;
}

// The first arrival at a phase that lacked only bytes. PTX forbids it, but it is held back until that phase ends, since
// the race that its thread then runs into says more. It is reported if there is none.
static struct {
    u32 site, serial, thread;
    bool happened;
} surplus;

static void await_room(const PhaseBarrier *barrier, u32 site) {
    if (!barrier->pending && !surplus.happened) surplus = (typeof(surplus)){site, block->serial, current->id, true};
    while (!barrier->pending) await_others(site, barrier, true);
}

static void report_surplus(void) {
    if (!surplus.happened || race_count || faulted) return;
    static Block then;
    block = &then;
    then.serial = surplus.serial;
    Thread thread = {.id = surplus.thread, .site = surplus.site};
    report_forbidden(RULE_ARRIVAL_COUNT, &thread, &thread);
}

// Setting one up is a plain write and using it an atomic one, so a use that nothing orders after the set-up is a race.
EXPORT u64 rp_phase_barrier(u64 address, u32 op, u64 argument, u32 manner, u32 site) {
    PhaseBarrier *barrier = barrier_at(address);
    if (op == PHASE_INIT || op == PHASE_INVALIDATE) {
        set_up(barrier, address, op == PHASE_INIT, argument, site);
        return 0;
    }
    bool tests = op == PHASE_TEST || op == PHASE_TEST_PARITY, remote = owner_of(address) != block;
    u32 kind = KIND_ATOMIC | (plan.has_operations ? 0 : KIND_BLOCK_SCOPE) | (tests ? KIND_READ : KIND_WRITE);
    Agent *signal = !tests && (remote || manner & MANNER_RELAXED) ? signal_at(barrier, address, site) : 0;
    u64 bytes = barrier->bytes_set_up;
    if (!signal) transfer(address, sizeof bytes, kind, site, tests ? &bytes : 0);
    // A store has overwritten the mbarrier. The run goes on as if it had not, but proves nothing.
    schedule_dependent |= barrier->valid && bytes != barrier->bytes_set_up;
    while (!barrier->valid) await_others(site, barrier, true);
    if (tests) return test_phase(barrier, address, op, argument, manner, site);
    if (manner & MANNER_ARRIVES) await_room(barrier, site);
    if (signal) clock_raise(&barrier->open.any_wait, block->serial, signal->id, signal->issued);
    u64 token = barrier->phase;
    if (plan.has_operations) note_contribution(&barrier->order, token, op);
    if (op == PHASE_EXPECT_BYTES || op == PHASE_COMPLETE_BYTES) {
        barrier->bytes += op == PHASE_EXPECT_BYTES ? argument : -argument;
    } else if (op == PHASE_TRACK_COPIES || op == PHASE_ARRIVE_COPIES) {
        clock_raise(&barrier->arrivals.clock, block->serial, COPIER + current->id, current->copies);
        barrier->pending -= op == PHASE_ARRIVE_COPIES;
    } else {
        if ((i64)argument > barrier->pending) report_own_fault(RULE_ARRIVAL_COUNT, site);
        release_at(barrier, remote, manner);
        if (op == PHASE_ARRIVE_DROP) barrier->expected -= argument;
        barrier->pending -= argument;
    }
    end_phase_if_due(barrier);
    return token;
}

// Of the threads that wait for ever, one whose phase lacks bytes tells most about the cause, and then one whose phase
// has had some of its arrivals.
static u32 telling(const PhaseBarrier *barrier) {
    return !barrier ? 0 : barrier->bytes > 0 ? 3 : barrier->pending < barrier->expected ? 2 : 1;
}

// A wait that follows a race may be that race's doing, so then it is no finding of its own.
_Noreturn static void report_endless_wait(Block *blocks) {
    Block *chosen = 0;
    for (Block *each = blocks; each; each = each->next) {
        for (Thread *thread = each->yielded.first; thread; thread = thread->next) {
            if (chosen && telling(thread->awaited) <= telling(current->awaited)) continue;
            chosen = each;
            current = thread;
        }
    }
    block = chosen;
    report_surplus();
    if (faulted || race_count) rp_stop(CAUSE_ENDLESS_WAIT, current->site);
    const PhaseBarrier *barrier = current->awaited;
    if (barrier)
        EMIT(EVENT_STUCK_PHASE, barrier->valid, barrier->phase, barrier->expected, barrier->pending, barrier->bytes);
    current->site = current->awaited_at;
    report_divergence(SPLIT_ENDLESS, current, current);
}
