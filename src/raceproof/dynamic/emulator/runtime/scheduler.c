// Starts blocks, gives them turns, and holds the entry point `rp_run`.
//
// A block runs to its end before the next starts, which keeps memory small. More are started only while the resident
// ones wait for something: a grid barrier, or a flag that they keep reading.

enum {
    MAX_IDLE_ROUNDS = 1 << 21,
    IDLE_ROUNDS_PER_TURN = 1 << 14,
    MAX_WAITING_THREADS = 1 << 18,  // more than any GPU holds at once
    MAX_ABANDONED_BLOCKS = 4,
    MAX_INTERLEAVED_BLOCKS = 4,
    RESTLESS_ROTATIONS = 256,
    // A cluster is stuck after this many rotations with no change. A loop that may give up gets many more rounds.
    STALLED_ROTATIONS = 8,
    STALLED_ROUNDS = 1 << 19,
};

static Block *resident, *free_blocks;
static u32 *thread_order;
static u64 started, finished, abandoned;

static u64 in_turn(u64 turn, u64 count) {
    if (plan.turns == TURNS_SHUFFLED) return permute(turn, count, plan.schedule_seed);
    return plan.turns == TURNS_REVERSE ? count - 1 - turn : turn;
}

// The blocks of a cluster have consecutive serials. Without clusters, each block is one.
static u64 block_number(u32 serial) {
    u64 index = in_turn(serial / plan.cluster_size, plan.block_count / plan.cluster_size);
    if (plan.chosen) index = ((u64 *)plan.chosen)[index];
    if (plan.cluster_size == 1) return index;
    u64 rank = in_turn(serial % plan.cluster_size, plan.cluster_size), number = 0, stride = 1;
    u64 grid[] = {plan.grid_x, plan.grid_y, plan.grid_z}, cluster[] = {plan.cluster_x, plan.cluster_y, plan.cluster_z};
    for (u32 axis = 0; axis < 3; stride *= grid[axis++]) {
        number += (index % (grid[axis] / cluster[axis]) * cluster[axis] + rank % cluster[axis]) * stride;
        index /= grid[axis] / cluster[axis];
        rank /= cluster[axis];
    }
    return number;
}

static void check_limits(u32 site) {
    volatile u64 *progress = (u64 *)plan.progress;
    progress[0] = finished;
    progress[1] = accesses;
    next_check = MIN(steps + SLICE, plan.max_steps);
    if (steps > plan.max_steps || (block && block->time > UINT32_MAX / 2)) rp_stop(CAUSE_STEPS, site);
    if (nanoseconds(CLOCK_MONOTONIC) > plan.deadline_ns) rp_stop(CAUSE_TIME, site);
    if (accesses > enough_accesses) rp_stop(CAUSE_FOUND, site);
    if (steps > plan.patience) retry(RETRY_LONG_RUN, 0);
}

OUTLINE void drop_clocks(Thread *thread) {
    clock_assign(&thread->clock, 0);
    for (u32 level = 0; level < LEVELS; level++) {
        clock_assign(thread->fenced + level, 0);
        clock_assign(thread->observed + level, 0);
    }
}

EXPORT Frame *rp_exit(void) {
    Thread *thread = current;
    block->live--;
    block->warps[thread->id / WARP_SIZE].live &= ~(1u << thread->id % WARP_SIZE);
    block->left[thread->id] = history[block->serial].barrier_time;
    block->screened_thread_left |= screened;
    if (block->cluster) leave_cluster();
    if (clocks_in_use) drop_clocks(thread);
    thread->frame->next_free = free_frames;
    free_frames = thread->frame;
    note_change();
    return hand_over();
}

static Block *new_block(void) {
    Block *made = free_blocks;
    if (made) {
        free_blocks = made->next;
        *made = (Block){.threads = made->threads, .instances = made->instances, .left = made->left,
                        .arrivals = made->arrivals, .issuers = made->issuers, .group_ends = made->group_ends};
    } else {
        made = allocate(sizeof(Block));
        made->threads = allocate(block_size * sizeof(Thread));
        made->instances = new_instances();
    }
    if (!made->left) made->left = allocate(block_size * sizeof(u32));
    return made;
}

static void start_block(void) {
    // The screen takes an older epoch to be another block's, which fails once two blocks run in turns.
    if (resident && screening_global) retry(RETRY_EVERYTHING, 0);
    charge(sizeof(History));
    block = new_block();
    block->serial = started++;
    block->live = block_size;
    block->time = 1;
    block->next = resident;
    resident = block;
    u64 number = block_number(block->serial);
    block->index[0] = number % plan.grid_x;
    block->index[1] = number / plan.grid_x % plan.grid_y;
    block->index[2] = number / plan.grid_x / plan.grid_y;
    next_epoch();
    block->first_stamp = block->stamp;
    history[block->serial].left = memset(block->left, 0xff, block_size * sizeof(u32));
    for (u32 turn = 0; turn < block_size; turn++) {
        Thread *thread = block->threads + thread_order[turn];
        *thread = (Thread){.id = thread_order[turn], .site = NO_SITE};
        push(&block->ready, thread);
    }
    for (u32 warp = 0; warp < warp_count(); warp++)
        block->warps[warp].live = ~0u >> (WARP_SIZE - MIN(WARP_SIZE, block_size - warp * WARP_SIZE));
    spend(block_size * plan.thread_steps, NO_SITE);
}

static void start_cluster(void) {
    if (!plan.has_operations) return start_block();
    Cluster *cluster = allocate(sizeof(Cluster));
    for (; cluster->running < plan.cluster_size; cluster->running++) {
        start_block();
        block->cluster = cluster;
        block->rank = in_turn(cluster->running, plan.cluster_size);
        cluster->blocks[block->rank] = block;
        if (!block->issuers) {
            block->issuers = allocate(block_size * sizeof(Issuer));
            block->group_ends = allocate(block_size * QUEUES * plan.group_count * sizeof(u32));
        }
        memset(block->issuers, 0, block_size * sizeof(Issuer));
    }
}

static void finish_block(void) {
    for (u32 *id = shared_regions; id < shared_regions + shared_count; id++) {
        Instance *instance = block->instances + *id;
        if (regions[*id].shadow == SHADOW_EXACT) forget_accesses(instance->cells, instance->ready / 4);
        instance->ready = 0;
    }
    EACH_BIT(number, block->named_in_use) {
        clock_assign(&block->named[number].arrivals.clock, 0);
        clock_assign(&block->named[number].completed, 0);
    }
    history[block->serial].finished = true;
    // Other blocks may yet ask which of its threads a barrier covered.
    if (history[block->serial].published) block->left = 0;
    block->next = free_blocks;
    free_blocks = block;
    finished++;
    fold_pages();
}

static void end_block(void) {
    Cluster *cluster = block->cluster;
    if (!cluster) return finish_block();
    check_end();
    retire_products(true);
    if (--cluster->running) return;
    clock_assign(&cluster->arrivals, 0);
    clock_assign(&cluster->completed, 0);
    for (u32 rank = 0; rank < plan.cluster_size; rank++) {
        block = cluster->blocks[rank];
        finish_block();
    }
}

_Noreturn static void report_standstill(void) {
    check_masks();
    EACH_BIT(number, block->named_in_use) {
        NamedBarrier *barrier = block->named + number;
        if ((current = barrier->waiting.first)) stop_with(CAUSE_BARRIER_STARVED, current->site, 0, barrier->arrived);
    }
    abort();
}

static bool at_grid_barrier(const Block *waiting) { return all_at_barrier(waiting) && waiting->barrier.whole_grid; }

// Runs the current block until it ends, waits for other blocks, or has had its share of time.
static void take_turn(void) {
    for (u32 *id = shared_regions; id < shared_regions + shared_count; id++) {
        regions[*id].window = pointer_to(*id, 0);
        show_instance(regions + *id);
    }
    block->preempted = false;
    for (u64 idle_before = idle_rounds; !block->preempted && idle_rounds <= idle_before + IDLE_ROUNDS_PER_TURN;) {
        move_all(&block->ready, &block->yielded);
        i64 fuel = rp_fuel;
        if (block->ready.first) switch_to(&scheduler_stack, pop(&block->ready));
        if (fuel != rp_fuel) idle_rounds = 0;
        if (block->busy_warps) release_warps();
        EACH_BIT(number, block->named_in_use) release_named(block->named + number);
        if (block->named[0].arrived && block->barrier.arrived) report_barrier_zero();
        if (all_at_barrier(block) && !block->barrier.whole_grid) release_block();
        if (block->ready.first) continue;
        if (block->live && !block->yielded.first && !block->faulted_warps && !at_grid_barrier(block))
            report_standstill();
        return;
    }
}

// Gives each resident block a turn. Says whether they all wait at a barrier of the grid.
static bool rotate(void) {
    bool all_waiting = true;
    for (Block **link = &resident; (block = *link);) {
        take_turn();
        if (block->faulted_warps && !block->ready.first && !block->yielded.first) {
            *link = block->next;
            if (++abandoned == MAX_ABANDONED_BLOCKS) end_run();
        } else if (block->live) {
            all_waiting &= at_grid_barrier(block);
            link = &block->next;
        } else {
            *link = block->next;
            end_block();
        }
    }
    return all_waiting && resident;
}

// After a rotation in which threads waited for their cluster. Operations complete once nothing else moves.
static void unstall(u64 rotations) {
    static u64 stalls;
    bool busy = something_changed;
    for (Block *each = resident; each; each = each->next) busy |= each->preempted;
    if ((!busy || rotations % RESTLESS_ROTATIONS == 0) && land(0)) busy = true;
    stalls = busy || someone_polled ? 0 : stalls + 1;
    if (stalls > STALLED_ROTATIONS && (!someone_may_give_up || idle_rounds > STALLED_ROUNDS))
        report_endless_wait(resident);
}

static void run_blocks(void) {
    for (u64 rotations = 1; resident || started < plan.block_count; rotations++) {
        if (!resident) start_cluster();
        something_changed = someone_polled = someone_paused = someone_awaits = someone_may_give_up = false;
        bool at_grid = rotate();
        if (someone_awaits) unstall(rotations);
        else if (landings) land(0);
        u64 count = started - finished, wanted = 0;
        if (at_grid && abandoned) return;
        if (at_grid && started == plan.block_count) release_grid(resident);
        else if (at_grid) wanted = plan.block_count;
        else if (resident && someone_polled && count * block_size < MAX_WAITING_THREADS)
            wanted = !something_changed || rotations % RESTLESS_ROTATIONS == 0 ? 1 + count / 2 : 0;
        if (someone_paused && count < MAX_INTERLEAVED_BLOCKS) wanted = MAX(wanted, 1);
        for (; wanted && started < plan.block_count; wanted--) start_cluster();
        if (idle_rounds > MAX_IDLE_ROUNDS + 16 * count * block_size) rp_stop(CAUSE_ENDLESS_WAIT, polling_site);
    }
}

static void prepare(void) {
    block_size = plan.block_x * plan.block_y * plan.block_z;
    thread_order = allocate(block_size * sizeof *thread_order);
    thread_indices = allocate(block_size * sizeof *thread_indices);
    for (u32 id = 0; id < block_size; id++) {
        thread_order[id] = in_turn(id, block_size);
        thread_indices[id][0] = id % plan.block_x;
        thread_indices[id][1] = id / plan.block_x % plan.block_y;
        thread_indices[id][2] = id / plan.block_x / plan.block_y;
    }
    size_clocks();
    open_regions();
    if (plan.followed) open_marks();
    open_watches();
    screening_global = plan.loaded_shadow == SHADOW_SCREEN;
    for (Region *region = regions + 1; region < regions + plan.region_count; region++) {
        screening_global |= region->shadow == SHADOW_SCREEN && space_of(region) == SPACE_GLOBAL;
    }
}

// Makes the run, and gives its events and their size in bytes.
EXPORT u64 *rp_run(const Plan *given, u64 *size) {
    plan = *given;
    u64 began = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    rp_fuel = SLICE;
    if (!_setjmp(run_ended)) {
        history = reserve(plan.block_count * sizeof(History));
        open_arena();
        prepare();
        run_blocks();
        report_surplus();
        current = 0;
        for (Region *region = regions + 1; region < regions + plan.region_count; region++)
            if (region->plan->wanted && !faulted) emit_contents(region);
    }
    for (u64 id = 1; id < plan.region_count; id++)
        if (regions[id].read_uninitialised) EMIT(EVENT_UNINITIALISED, id);
    if (allowances) EMIT(EVENT_ALLOWANCES, allowances);
    emit_suspicions();
    emit_footprints();
    u64 spent = nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - began;
    EMIT(EVENT_SUMMARY, invented, schedule_dependent, accesses, steps + SLICE - rp_fuel, spent, memory_used);
    *size = event_words * sizeof(u64);
    return events;
}
