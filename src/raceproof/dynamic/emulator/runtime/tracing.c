// The record of a small run that the audit compares with the static engine's claims: for chosen threads, their loop
// rounds, the values of watched instructions, their accesses, and a sample of the earlier ones that nothing orders.

enum { SAMPLED_PAIRS = 6 };

static Record *traced_accesses;
static u64 traced_access_count;
static u32 *trace_lengths;
// The thread whose address an access uses, as an offset from the current one. Only ldmatrix sets it.
static i64 named_by;

static bool is_traced(void) {
    if (!plan.trace_limit || !((u8 *)plan.traced_threads)[current->id]) return false;
    if (!trace_lengths) {
        trace_lengths = allocate(plan.block_count * block_size * sizeof(u32));
        traced_accesses = allocate(plan.block_count * plan.traced_thread_count * plan.trace_limit * sizeof(Record));
    }
    u32 *length = trace_lengths + block->serial * block_size + current->id;
    return *length < plan.trace_limit && ++*length;
}

EXPORT void rp_trace(u32 event, u32 site, u64 value) {
    if (is_traced()) EMIT(event, site, block_number(block->serial), current->id, value);
}

static void trace_access(u64 address, u64 size, u32 kind, u32 site) {
    if (!is_traced()) return;
    u64 words[7 + SAMPLED_PAIRS] = {
        site, block_number(block->serial), current->id, current->id + named_by, kind, address, size,
    };
    u64 length = 7, count = traced_access_count;
    // Every scale of distance is equally likely, so that neighbours in one phase and other blocks both come up.
    for (u32 sample = 0; count && sample < SAMPLED_PAIRS; sample++) {
        u64 random = combine(count, sample), reach = 2ull << random % (64 - __builtin_clzll(count));
        u64 earlier = count - 1 - (random >> 8) % MIN(reach, count);
        if (!precedes_current(traced_accesses + earlier)) words[length++] = earlier;
    }
    memcpy(add_event(EVENT_TRACED_ACCESS, length), words, length * sizeof(u64));
    traced_accesses[traced_access_count++] = record_of_access(kind, site);
}
