// Barriers of the block and the grid.
//
// A block barrier needs no vector clock: the block notes its time, and every access before that time is ordered.
// Threads that meet must agree on the barrier's `instance`, a hash of its site and their loop rounds, or they have
// diverged.

INLINE u32 counted_vote(u32 reduction, u32 vote) { return reduction == REDUCE_AND ? !vote : vote; }

INLINE u32 vote_result(u32 reduction, u32 votes) {
    return reduction == REDUCE_COUNT ? votes : reduction == REDUCE_AND ? !votes : votes != 0;
}

EXPORT void rp_vote(u32 reduction, u32 vote) { block->barrier.votes += counted_vote(reduction, vote); }

EXPORT u32 rp_votes(u32 reduction) { return vote_result(reduction, block->barrier.result); }

OUTLINE Frame *arrive(u64 instance, u32 site) {
    if (!block->barrier.arrived++) {
        block->barrier.site = site;
        block->barrier.instance = instance;
    } else if (block->barrier.instance != instance) {
        current->site = site;
        block->waiting.first->site = block->barrier.site;
        report_divergence(block->barrier.site == site ? SPLIT_ROUNDS : SPLIT_BARRIERS, block->waiting.first, current);
    }
    push(&block->waiting, current);
    return hand_over();
}

// The usual case is spelled out for speed.
EXPORT Frame *rp_barrier(u64 instance, u32 site) {
    Block *own = block;
    Thread *thread = current, *next = own->ready.first;
    if (!likely(own->barrier.instance == instance && next && next->at_barrier)) return arrive(instance, site);
    Frame *frame = next->at_barrier;
    Thread *later = next->next;
    own->barrier.arrived++;
    own->waiting.last->next = thread;
    own->waiting.last = thread;
    own->ready.first = later;
    screened = false;
    current = next;
    stamp = own->stamp | next->id << OWNER_SHIFT;
    if (later) __builtin_prefetch((u8 *)later->at_barrier + FRAME_SLOTS);
    return frame;
}

EXPORT Frame *rp_grid_barrier(u64 instance, u32 site) {
    block->barrier.whole_grid = true;
    return rp_barrier(instance, site);
}

static bool all_at_barrier(const Block *waiting) { return waiting->live && waiting->barrier.arrived == waiting->live; }

static void gather_clocks(Clock *gathered) {
    block->waiting.last->next = 0;
    for (Thread *thread = block->waiting.first; thread && clocks_in_use; thread = thread->next)
        clock_absorb(gathered, thread->clock);
}

static void release_barrier(Clock gathered) {
    // The screen takes a barrier to order all earlier accesses, which is wrong for those of a thread that has exited.
    if (block->screened_thread_left) retry(RETRY_EVERYTHING, 0);
    next_epoch();
    history[block->serial].barrier_time = ++block->time;
    block->phase++;
    block->barrier.result = block->barrier.votes;
    block->barrier.arrived = block->barrier.votes = 0;
    block->barrier.instance = 0;
    block->barrier.whole_grid = false;
    for (Thread *thread = block->waiting.first; thread && gathered; thread = thread->next)
        clock_assign(&thread->clock, clock_share(gathered));
    move_all(&block->ready, &block->waiting);
}

static void release_block(void) {
    Clock gathered = 0;
    gather_clocks(&gathered);
    release_barrier(gathered);
    clock_assign(&gathered, 0);
}

static void release_grid(Block *blocks) {
    Clock gathered = 0;
    for (block = blocks; block; block = block->next) gather_clocks(&gathered);
    for (block = blocks; block; block = block->next) {
        release_barrier(gathered);
        history[block->serial].grid_time = history[block->serial].published = block->time;
    }
    clock_assign(&gathered, 0);
}

static void add_arrival(Arrivals *arrivals, Thread *thread) {
    clock_absorb_thread(&arrivals->clock, thread);
    arrivals->members += combine(0, thread->id);
}

// If the phases of a counted barrier have different members, another schedule may group them differently.
static void close_phase(Arrivals *arrivals) {
    schedule_dependent |= arrivals->members_before && arrivals->members != arrivals->members_before;
    arrivals->members_before = arrivals->members;
    arrivals->members = 0;
}
