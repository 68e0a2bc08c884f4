// Whether an mbarrier's phases have the same arrivals, copies and waits in every schedule, so one run stands for all.
//
//     wait(empty, lap ^ 1); expect_tx(full, n); copy(tile, full);     // knows that `full` has ended its last phase
//     wait(full, lap); use(tile); arrive(empty);                      // and the next cannot end before this wait
//
// They do if three things hold. Whatever counts toward a phase is ordered after the end of the phase before. A wait is
// ordered after the end of the phase before its own, and before something that the next phase needs. And a thread
// that expects bytes arrives afterwards, so that no phase can end without them.

typedef struct {
    const Agent *ends;  // its time in a clock is the number of phases that are known to have ended
    u32 serial;
    u32 *waited;        // for each thread, the time of its wait for the last phase, or 0
    u32 barrier_time;   // of the last block barrier before an arrival of this block
    u32 expecting;      // one more than the agent that has expected bytes and not yet arrived
} PhaseOrder;

static void require_ended(const PhaseOrder *order, u64 phases) {
    if (!order->ends) schedule_dependent = true;
    if (schedule_dependent || !phases) return;
    Record end = {.serial = order->serial, .agent = order->ends->id, .time = phases - 1};
    schedule_dependent =
        !is_in_plane(current->clock, PLANE_ORDERED, &end) && !is_in_plane(current->clock, PLANE_WEAK, &end);
}

static void note_wait(PhaseOrder *order, u64 phases) {
    require_ended(order, phases ? phases - 1 : 0);
    if (schedule_dependent) return;
    if (!order->waited) order->waited = allocate(block_size * sizeof(u32));
    order->waited[current->id] = block->time;
}

static void note_contribution(PhaseOrder *order, u64 phase, u32 op) {
    require_ended(order, phase);
    u32 own = clock_key(block->rank, current->id) + 1;
    if (op == PHASE_EXPECT_BYTES) {
        schedule_dependent |= order->expecting && order->expecting != own;
        order->expecting = own;
    } else if (op == PHASE_ARRIVE) {
        if (order->expecting == own) order->expecting = 0;
        if (block->serial == order->serial) order->barrier_time = history[block->serial].barrier_time;
    } else {
        schedule_dependent = true;
    }
}

// `local` and `remote` are what the arrivals of the phase have released. `ends` gets this end.
static void note_end(PhaseOrder *order, u64 phases, Clock local, Clock remote, Clock *ends) {
    schedule_dependent |= order->expecting || !order->ends;
    if (schedule_dependent) return;
    for (u32 thread = 0; order->waited && thread < block_size; thread++) {
        Record wait = {.serial = order->serial, .agent = thread, .time = order->waited[thread]};
        schedule_dependent |= wait.time && !before_barrier(&wait, order->barrier_time) &&
                              !is_in_plane(local, PLANE_ORDERED, &wait) && !is_in_plane(remote, PLANE_WEAK, &wait);
        order->waited[thread] = 0;
    }
    clock_raise(ends, order->serial, order->ends->id, phases);
}
