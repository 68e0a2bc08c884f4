// Hopper's asynchronous operations as agents, and what they add to the order between accesses.
//
// An operation moves its bytes at once, but as an agent that no clock knows until its completion is observed. Those
// that can only complete in order share an agent: a thread's bulk groups, or its copies onto one mbarrier.
//
// A clock has several planes. The first is the usual one, and each other holds what has passed one kind of fence.
// A fence copies the first plane into its own, and from then on the copy travels wherever the clock does. So a write is
// fenced for a later operation exactly if some fence lies on a chain that orders the two.

enum {
    PLANE_ORDERED,
    PLANE_SHARED_PROXY,
    PLANE_GLOBAL_PROXY,
    PLANE_INITS,          // by fence.mbarrier_init
    PLANE_WEAK,           // came from another block by an arrival or a wait of block scope
    PLANE_TENSOR_DONE,    // by tcgen05.fence::before_thread_sync, or a commit
    PLANE_TENSOR_ISSUED,  // tcgen05 operations that such a fence follows, complete or not
    PLANES,
};
enum { PLANE_HEIGHT = PLANE_SHIFT / FAN_BITS };
enum { TENSOR_PLANES = 1 << PLANE_TENSOR_DONE | 1 << PLANE_TENSOR_ISSUED };

// Who shares an agent, beside the queues of groups.
enum { BULK_SOURCES = QUEUES, TENSOR_CORE, TENSOR_CORE_PAIR, COPIES_AT_BARRIER, SIGNALS_AT_BARRIER, PHASE_ENDS };

typedef struct {
    u32 id, issued;
    u32 thread, role;
    const bool *overshot;  // its mbarrier has had a phase that expected too few bytes
} Agent;

static Table agents, agents_by_id;
static u32 allowances;  // ALLOWANCE_*: those that this run has needed

INLINE Issuer *issuer(void) { return block->issuers + current->id; }

// Where generated code puts the operands of an operation that are too many for a call, and finds its results.
EXPORT u32 *rp_registers(void) { return issuer()->registers; }

static Agent *agent_for(u32 role, u32 thread, u64 barrier) {
    Agent *agent = table_obtain(&agents, (u64)block->serial << 32 | role << 16 | thread, barrier, sizeof(Agent));
    if (agent->id) return agent;
    if (FIRST_OPERATION + block->agent_count >= 1 << PLANE_SHIFT) rp_stop(CAUSE_MEMORY, current->site);
    *agent = (Agent){FIRST_OPERATION + block->agent_count++, 0, thread, role};
    *(Agent **)table_obtain(&agents_by_id, block->serial, agent->id, sizeof agent) = agent;
    return agent;
}

static const Agent *known_agent(u32 serial, u32 id) { return *(Agent **)table_find(&agents_by_id, serial, id); }

static u32 thread_behind(u32 serial, u32 agent) {
    return agent < FIRST_OPERATION ? agent % COPIER : known_agent(serial, agent)->thread;
}

// The accesses with KIND_ASYNC that follow are this agent's, until `end_operation`.
static void begin_operation(const Agent *agent, u32 time) {
    operation = (Operation){agent->id, time};
    if (plan.cluster_size > 1) history[block->serial].published = ++block->time;
}

static void end_operation(void) { operation = (Operation){}; }

// A clock that has only the `kept` planes of this one, and its first plane joined to those in `copied`.
static Clock project_nodes(Clock clock, u32 height, u32 kept, u32 copied) {
    if (!clock) return 0;
    u32 *old = clock_node(clock)->slots, slots[FAN] = {}, any = 0;
    for (u32 slot = 0; slot < FAN; slot++) {
        if (height > PLANE_HEIGHT) slots[slot] = project_nodes(old[slot], height - 1, kept, copied);
        else slots[slot] = join_nodes(kept >> slot & 1 ? old[slot] : 0, copied >> slot & 1 ? old[0] : 0, height - 1);
        any |= slots[slot];
    }
    return any ? new_node(slots) : 0;
}

static void absorb_planes(Clock *clock, Clock other, u32 kept, u32 copied) {
    Clock projected = project_nodes(other, clock_height, kept, copied);
    clock_absorb(clock, projected);
    clock_assign(&projected, 0);
}

static void fence_into(u32 planes) {
    Clock past = own_past();
    absorb_planes(&current->clock, past, 0, planes);
    clock_assign(&past, 0);
}

EXPORT void rp_proxy_fence(u32 covers) {
    if (covers == COVERS_MBARRIER_INIT) {
        clock_raise(&current->clock, block->serial, PLANE_INITS << PLANE_SHIFT | current->id, ++block->time);
        return;
    }
    fence_into((covers != COVERS_GLOBAL) << PLANE_SHARED_PROXY | (covers != COVERS_SHARED) << PLANE_GLOBAL_PROXY);
}

static bool is_in_plane(Clock clock, u32 plane, const Record *record) {
    return record->time < clock_time(clock, record->serial, plane << PLANE_SHIFT | record->agent) ||
           before_barrier(record, clock_time(clock, record->serial, plane << PLANE_SHIFT | WHOLE_BLOCK));
}

static u32 why_not_ordered(const Record *old, const Record *now) {
    if (is_in_plane(current->clock, PLANE_WEAK, old)) {
        bool refills = now->kind & KIND_WRITE && traits_of(now->site) & TRAIT_ASYNC_PROXY;
        if (!refills || (old->kind & KIND_WRITE && !(traits_of(old->site) & TRAIT_ASYNC_PROXY))) return WHY_SCOPE;
        allowances |= 1 << ALLOWANCE_REMOTE_ARRIVAL;
        return WHY_NONE;
    }
    const bool *overshot = old->agent >= FIRST_OPERATION ? known_agent(old->serial, old->agent)->overshot : 0;
    return overshot && *overshot ? WHY_TOO_FEW_BYTES : WHY_UNORDERED;
}

// WHY_NONE if the current access may follow the old one, with which it conflicts.
static u32 why_racing(const Region *region, const Record *old, const Record *now, u64 cell) {
    if (region->plan->is_tensor_memory) return why_racing_in_tensor_memory(old, now);
    if (operation.writers) note_writer(old, cell);
    u32 traits = traits_of(old->site);
    if (traits & TRAIT_INIT && is_in_plane(current->clock, PLANE_INITS, old)) return WHY_NONE;
    if (!precedes_current(old)) return why_not_ordered(old, now);
    if (traits & TRAIT_PRODUCT) allowances |= 1 << ALLOWANCE_PRODUCT_WAIT;
    if (traits & TRAIT_ASYNC_PROXY || !(traits_of(now->site) & TRAIT_ASYNC_PROXY)) return WHY_NONE;
    u32 plane = space_of(region) == SPACE_SHARED ? PLANE_SHARED_PROXY : PLANE_GLOBAL_PROXY;
    if (is_in_plane(current->clock, plane, old)) return WHY_NONE;
    if (old->kind & KIND_WRITE) return WHY_PROXY_FENCE;
    allowances |= 1 << ALLOWANCE_UNFENCED_READ;
    return WHY_NONE;
}

// Groups

// A warpgroup issues a product as one, and a warp a load or store of tensor memory.
static u32 threads_issuing(u32 queue) {
    return queue == GROUPS_PRODUCTS ? WARPGROUP_SIZE : queue == GROUPS_BULK || queue == BULK_SOURCES ? 1 : WARP_SIZE;
}

static Agent *agent_of_queue(u32 queue) { return agent_for(queue, current->id & -threads_issuing(queue), 0); }

static u32 *group_end(u32 queue, u32 group) {
    u32 ring = current->id * QUEUES + queue;
    return block->group_ends + ring * plan.group_count + group % plan.group_count;
}

EXPORT void rp_commit_group(u32 queue) { *group_end(queue, issuer()->groups[queue]++) = issuer()->issued[queue]; }

EXPORT void rp_wait_group(u32 queue, u32 pending, u32 sources_only, u32 site) {
    u32 groups = issuer()->groups[queue], done = groups > pending ? *group_end(queue, groups - pending - 1) : 0;
    if (!done) return;
    if (queue == GROUPS_PRODUCTS) await_warpgroup(done, site);
    else if (queue != GROUPS_BULK) rp_warp(WARP_ALL, ~0u, 0, 0, 0, site);
    if (queue == GROUPS_BULK) clock_raise(&current->clock, block->serial, agent_of_queue(BULK_SOURCES)->id, done);
    if (!sources_only) clock_raise(&current->clock, block->serial, agent_of_queue(queue)->id, done);
}
