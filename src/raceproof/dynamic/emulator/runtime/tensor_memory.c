// Blackwell's tensor memory and the tcgen05 operations. They are checked for races, and move no values.
//
// An access's `value` tells the operation's kind, and for a multiplication its accumulator and shape.

enum { COLUMNS_EACH = 32, TENSOR_OP_BITS = 3 };
// Not a plain write, so that two of them are never taken to store the same value.
enum { KIND_CELLS_WRITTEN = KIND_WRITE | KIND_THREAD_SCOPE };

static bool is_pipelined(const Record *old, const Record *now) {
    u32 first = old->value % (1 << TENSOR_OP_BITS), second = now->value % (1 << TENSOR_OP_BITS);
    return second == TENSOROP_MULTIPLY && (first == TENSOROP_COPY || old->value == now->value);
}

static u32 why_racing_in_tensor_memory(const Record *old, const Record *now) {
    Clock fenced = issuer()->tensor_fenced;
    bool complete = precedes_current(old);
    // Freeing is not asynchronous, and the columns pass to their next owner through the allocator.
    if (!(old->kind & KIND_ASYNC)) return complete || block->allocated_at > old->time ? WHY_NONE : WHY_UNORDERED;
    if (is_in_plane(fenced, PLANE_TENSOR_DONE, old)) return WHY_NONE;
    if (!(now->kind & KIND_ASYNC))
        return complete || is_in_plane(current->clock, PLANE_TENSOR_DONE, old) ? WHY_NONE : WHY_UNORDERED;
    const Agent *agent = known_agent(old->serial, old->agent);
    bool own_block = old->serial == block->serial,
         own_warp = own_block && agent->thread / WARP_SIZE == current->id / WARP_SIZE;
    if (complete && own_warp && agent->role < TENSOR_CORE) return WHY_NONE;
    bool in_order = (own_block && old->agent == now->agent) || is_in_plane(fenced, PLANE_TENSOR_ISSUED, old);
    if (in_order && is_pipelined(old, now)) return WHY_NONE;
    return complete || is_in_plane(current->clock, PLANE_TENSOR_DONE, old) ? WHY_TENSOR_FENCE : WHY_UNORDERED;
}

static void raise_in_planes(Clock *clock, const Agent *agent, u32 planes) {
    EACH_BIT(plane, planes) clock_raise(clock, block->serial, plane << PLANE_SHIFT | agent->id, agent->issued);
}

EXPORT void rp_tensor_fence(u32 after) {
    if (after) return clock_assign(&issuer()->tensor_fenced, clock_share(current->clock));
    fence_into(1 << PLANE_TENSOR_DONE);
    for (u32 role = TENSOR_CORE; issuer()->uses_tensor_core && role <= TENSOR_CORE_PAIR; role++)
        raise_in_planes(&current->clock, agent_for(role, current->id, 0), 1 << PLANE_TENSOR_ISSUED);
}

// The calls for the operation's matrices and cells follow, and then `rp_end_tensor_operation`.
EXPORT void rp_begin_tensor_operation(u32 op, u32 blocks, u64 accumulator, u32 shape) {
    if (op == TENSOROP_LOAD || op == TENSOROP_STORE) {
        u32 queue = op == TENSOROP_LOAD ? GROUPS_TENSOR_LOADS : GROUPS_TENSOR_STORES;
        begin_operation(agent_of_queue(queue), issuer()->issued[queue]++);
    } else {
        Agent *agent = agent_for(blocks == 2 ? TENSOR_CORE_PAIR : TENSOR_CORE, current->id, 0);
        begin_operation(agent, agent->issued++);
        issuer()->uses_tensor_core = true;
    }
    operation.value = (op == TENSOROP_MULTIPLY ? combine(own_address(accumulator), shape) << TENSOR_OP_BITS : 0) | op;
}

EXPORT void rp_end_tensor_operation(void) { end_operation(); }

EXPORT void rp_read_described(u32 site) {
    static u8 bytes[MAX_ROWS][MAX_DEPTH];
    read_matrix(described, bytes, site);
}

static u32 column_mask(u32 first, u32 count) {
    u32 low = first / COLUMNS_EACH, high = (first + count + COLUMNS_EACH - 1) / COLUMNS_EACH;
    return (1u << high) - (1u << low);
}

static u32 first_column(u64 address) { return offset_of(own_address(address)) % LANE_BYTES / 4; }

static void touch_cells(u64 address, u32 lanes, u32 columns, u32 kind, u32 site) {
    u32 first = first_column(address);
    if (first + columns > LANE_BYTES / 4 || column_mask(first, columns) & ~owner_of(address)->columns_ever) {
        if (plan.followed) report_fault(FAULT_OUT_OF_BOUNDS, address, 4ull * columns, 1, kind, site);
        stop_with(CAUSE_OUT_OF_BOUNDS, site, address, 4ull * columns);
    }
    for (u32 lane = 0; lane < lanes; lane++) transfer(address + lane * LANE_BYTES, 4 * columns, kind, site, 0);
}

EXPORT void rp_touch_cells(u64 address, u32 lanes, u32 columns, u32 writes, u32 site) {
    touch_cells(address, lanes, columns, KIND_ASYNC | (writes ? KIND_CELLS_WRITTEN : 0), site);
}

// It blocks until the columns are free.
EXPORT u32 rp_allocate_columns(u32 count, u32 site) {
    if (count < COLUMNS_EACH || count > LANE_BYTES / 4 || count & count - 1) rp_stop(CAUSE_TRAP, site);
    for (;; await_others(site, 0, true)) {
        for (u32 first = 0; first < LANE_BYTES / 4; first += count) {
            if (block->columns & column_mask(first, count)) continue;
            block->columns_ever |= block->columns |= column_mask(first, count);
            block->allocated_at = ++block->time;
            return first;
        }
    }
}

EXPORT void rp_free_columns(u64 address, u32 lanes, u32 count, u32 site) {
    touch_cells(address, lanes, count, KIND_CELLS_WRITTEN, site);
    block->columns &= ~column_mask(first_column(address), count);
    note_change();
}

// What the thread knows comes before its operations, and so before their end.
EXPORT void rp_tensor_commit(u64 barrier, u32 ranks, u32 blocks, u32 site) {
    rp_tensor_fence(false);
    Agent *agent = agent_for(blocks == 2 ? TENSOR_CORE_PAIR : TENSOR_CORE, current->id, 0);
    EACH_BIT(rank, ranks == NO_MULTICAST ? 1 : ranks) {
        Landing *landing = begin_on_barrier(ranks == NO_MULTICAST ? barrier : rp_map_shared(barrier, rank), 0, 1, site);
        absorb_own_past(&landing->clock);
        raise_in_planes(&landing->clock, agent, 1 << PLANE_ORDERED | 1 << PLANE_TENSOR_DONE);
        end_on_barrier(landing);
    }
}
