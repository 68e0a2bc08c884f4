// Thread block clusters: addresses in other blocks, the lifetime of a block's shared memory, and the cluster's barrier.
//
// The blocks of a cluster start together, and their memory is kept until the last has ended. In a kernel with
// asynchronous operations and no clusters, each block is a cluster of its own.

typedef struct Cluster {
    Block *blocks[MAX_CLUSTER_SIZE];  // by rank
    u32 running;
    u32 arrived, phase;  // of its barrier. A thread that has exited counts as arrived, and is not among these.
    Clock arrivals, completed;
} Cluster;

static Block *block_of_rank(u32 rank) { return block->cluster->blocks[rank]; }

EXPORT u64 rp_map_shared(u64 address, u32 rank) {
    return own_address(address) + (rank == block->rank ? 0 : (u64)(MIN(rank, MAX_CLUSTER_SIZE) + 1) << RANK_SHIFT);
}

// A 32-bit address has the rank and the region above the offset. Since a matrix descriptor keeps only the offset's
// low 18 bits, each region also starts at a place of its own among those.
EXPORT u64 rp_to_window(u64 address) {
    u64 own = own_address(address), id = address >> OFFSET_BITS;
    if (!regions[id].plan || id >= 1 << WINDOW_RANK_SHIFT - WINDOW_BITS) return 0;
    u64 offset = offset_of(own) + WINDOW_BIAS + regions[id].plan->window_start;
    return offset >> WINDOW_BITS ? 0 : (address - own) >> RANK_SHIFT << WINDOW_RANK_SHIFT | id << WINDOW_BITS | offset;
}

EXPORT u64 rp_from_window(u32 window) {
    u64 id = window % (1 << WINDOW_RANK_SHIFT) >> WINDOW_BITS, other = (u64)(window >> WINDOW_RANK_SHIFT) << RANK_SHIFT;
    i64 offset = window % (1 << WINDOW_BITS);
    if (id)
        return id < plan.region_count ? pointer_to(id, offset - WINDOW_BIAS - regions[id].plan->window_start) + other
                                      : 0;
    offset %= WINDOW_BIAS;
    for (u32 *each = shared_regions; each < shared_regions + shared_count; each++) {
        const RegionPlan *region = regions[*each].plan;
        if (!region->is_tensor_memory && offset - region->window_start < region->size)
            return pointer_to(*each, offset - region->window_start) + other;
    }
    return 0;
}

static void report_lifetime(u32 site, const Block *owner, const Record *access, u64 address) {
    Party edge = {site, owner->serial, 0, KIND_WRITE},
          other = {access->site, access->serial, access->agent, access->kind};
    if (site == plan.end_site && owner == block) report_conflict(EVENT_RACE, other, edge, address, 0);
    else report_conflict(EVENT_RACE, edge, other, address, 0);
}

// For an access to another block, which must be known to have started, and must not have ended.
static void check_lifetime(u64 address, u32 kind, u32 site) {
    if (plan.block_scope || regions[address >> OFFSET_BITS].shadow != SHADOW_EXACT) return;
    Block *owner = owner_of(address);
    Record access = record_of_access(kind, site), start = {.serial = owner->serial, .agent = BLOCK_START};
    bool has_started = history[owner->serial].grid_time || is_in_plane(current->clock, PLANE_ORDERED, &start) ||
                       is_in_plane(current->clock, PLANE_WEAK, &start);
    if (!has_started) report_lifetime(plan.start_site, owner, &access, address);
    if (owner->has_ended) report_lifetime(plan.end_site, owner, &access, address);
}

// The block's end follows whatever any of its threads knew when it exited.
static void check_end(void) {
    block->has_ended = true;
    for (u32 *id = shared_regions; id < shared_regions + shared_count; id++) {
        Instance *instance = block->instances + *id;
        for (u64 cell = 0; regions[*id].shadow == SHADOW_EXACT && cell < instance->ready / 4; cell++) {
            for (Record *group = record_at(((Handle *)instance->cells)[cell]); group;
                 group = record_at(group->next_group)) {
                for (Record *old = group; old; old = record_at(old->older)) {
                    if (old->serial == block->serial ? old->agent < FIRST_OPERATION : plan.block_scope) continue;
                    steps += RECORD_STEPS;
                    if (before_barrier(old, history[old->serial].grid_time)) continue;
                    if (!is_in_plane(block->at_end, PLANE_ORDERED, old))
                        report_lifetime(plan.end_site, block, old, pointer_to(*id, 4 * cell));
                }
            }
        }
    }
    clock_assign(&block->at_end, 0);
}

static void open_cluster_barrier(Cluster *cluster) {
    u32 live = 0;
    for (u32 rank = 0; rank < plan.cluster_size; rank++) live += cluster->blocks[rank]->live;
    if (!cluster->arrived || cluster->arrived < live) return;
    clock_assign(&cluster->completed, clock_share(cluster->arrivals));
    cluster->arrived = 0;
    cluster->phase++;
    note_change();
}

static void leave_cluster(void) {
    clock_absorb(&block->at_end, current->clock);
    clock_assign(&issuer()->tensor_fenced, 0);
    block->cluster->arrived -= issuer()->cluster_arrivals > block->cluster->phase;
    open_cluster_barrier(block->cluster);
}

// The lanes of a warp must all arrive at one aligned instruction.
static void check_alignment(u32 aligned, u32 site) {
    Issuer *own = issuer();
    own->cluster_site = site;
    own->cluster_aligned = aligned;
    for (u32 id = current->id & -WARP_SIZE; id < MIN(block_size, (current->id | WARP_SIZE - 1) + 1); id++) {
        Issuer *lane = block->issuers + id;
        if (lane->cluster_arrivals != own->cluster_arrivals) continue;
        current->site = site;
        if (lane->cluster_site != site && (aligned || lane->cluster_aligned))
            report_forbidden(RULE_CLUSTER_ALIGNED, &(Thread){.id = id, .site = lane->cluster_site}, current);
    }
}

EXPORT void rp_cluster_arrive(u32 relaxed, u32 aligned, u32 site) {
    Cluster *cluster = block->cluster;
    if (issuer()->cluster_arrivals++ > cluster->phase) report_own_fault(RULE_CLUSTER_ARRIVAL, site);
    schedule_dependent |= issuer()->cluster_arrivals > issuer()->cluster_waits + 1;
    check_alignment(aligned, site);
    if (relaxed) {
        clock_raise(&cluster->arrivals, block->serial, BLOCK_START, 1);
        clock_absorb(&cluster->arrivals, current->fenced[IN_CLUSTER]);
        absorb_planes(&cluster->arrivals, current->clock, 1 << PLANE_INITS | TENSOR_PLANES, 0);
    } else {
        absorb_own_past(&cluster->arrivals);
    }
    cluster->arrived++;
    open_cluster_barrier(cluster);
}

// A thread that has not arrived since its last wait holds up the very phase that it waits for.
EXPORT void rp_cluster_wait(u32 site) {
    u32 phase = issuer()->cluster_waits = MAX(issuer()->cluster_waits + 1, issuer()->cluster_arrivals);
    while (block->cluster->phase < phase) await_others(site, 0, true);
    clock_absorb(&current->clock, block->cluster->completed);
}

// Any lane may be elected, so the schedule chooses.
EXPORT u32 rp_elect(u32 mask, u32 site) {
    u32 lanes = rp_warp(WARP_BALLOT, mask, 1, 0, 0, site), count = __builtin_popcount(lanes);
    u32 turn = plan.turns == TURNS_FORWARD   ? 0
               : plan.turns == TURNS_REVERSE ? count - 1
                                             : scramble(plan.schedule_seed + 1) % count;
    while (turn--) lanes &= lanes - 1;
    schedule_dependent = true;
    return __builtin_ctz(lanes);
}
