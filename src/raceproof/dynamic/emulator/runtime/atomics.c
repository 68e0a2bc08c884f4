// Atomic accesses and fences, and the order that release and acquire give.
//
// A releasing write leaves its thread's clock at the address, and an acquiring read of that address joins it to the
// reader's. A relaxed write leaves the clock of the thread's last fence, and what a relaxed read finds waits for the
// reader's next fence. Each is kept for the same block, for its cluster, and for the whole device.

// What an atomic read of one place would acquire. A store that is no update starts a new sequence.
typedef struct {
    Clock clock;
    u64 sequence;
} Released;

// By address, and then by `level_key`.
static Table releases;

static u32 levels_of(u32 kind) {
    if (kind & KIND_CLUSTER_SCOPE) return IN_CLUSTER + 1;
    return kind & KIND_THREAD_SCOPE ? 0 : kind & KIND_BLOCK_SCOPE ? IN_BLOCK + 1 : LEVELS;
}

static u32 widest_level(u64 address) {
    if (space_of(regions + (address >> OFFSET_BITS)) != SPACE_SHARED) return IN_DEVICE;
    return plan.cluster_size > 1 ? IN_CLUSTER : IN_BLOCK;
}

// Every block of a cluster knows a place in shared memory by the address that the others use.
static u64 place_key(u64 address) {
    bool in_cluster = plan.cluster_size > 1 && widest_level(address) == IN_CLUSTER;
    return in_cluster ? own_address(address) + ((u64)owner_of(address)->rank + 1 << RANK_SHIFT) : address;
}

static u32 levels_at(u64 address, u32 kind) {
    Region *region = regions + (address >> OFFSET_BITS);
    if (space_of(region) == SPACE_LOCAL) return 0;
    return MIN(levels_of(kind), widest_level(address) + 1);
}

static Clock own_past(void) {
    Clock clock = 0;
    clock_absorb_thread(&clock, current);
    if (history[block->serial].barrier_time)
        clock_raise(&clock, block->serial, WHOLE_BLOCK, history[block->serial].barrier_time);
    if (plan.cluster_size > 1) {
        clock_raise(&clock, block->serial, BLOCK_START, 1);
        history[block->serial].published = block->time;
    }
    return clock;
}

static void absorb_own_past(Clock *clock) {
    Clock past = own_past();
    clock_absorb(clock, past);
    clock_assign(&past, 0);
}

static void acquire(Clock clock) {
    acquired |= clock != 0;
    clock_absorb(&current->clock, clock);
}

static bool coin(void) {
    static u64 count;
    return plan.turns == TURNS_SHUFFLED && !plan.lock_step && combine(plan.schedule_seed, count++) & 1;
}

static bool someone_paused;  // in this rotation of the blocks

// If blocks run strictly one after another, each acquire happens to follow all that earlier blocks did, which hides
// races. So a shuffled schedule sometimes lets other blocks run between an acquire and the code after it.
static void maybe_pause(u32 kind) {
    if (!(kind & ORDER_ACQUIRE) || levels_of(kind) != LEVELS || !coin()) return;
    someone_paused = block->preempted = true;
    yield(current->site);
}

EXPORT void rp_fence(u32 kind) {
    u32 levels = levels_of(kind);
    for (u32 level = 0; kind & ORDER_ACQUIRE && level < levels; level++) {
        acquire(current->observed[level]);
        clock_assign(current->observed + level, 0);
    }
    if (kind & ORDER_RELEASE) {
        Clock past = own_past();
        for (u32 level = 0; level < levels; level++) clock_assign(current->fenced + level, clock_share(past));
        clock_assign(&past, 0);
    }
    maybe_pause(kind);
}

// The second half of a key of `releases`. It holds the width, since only atomics on the same bytes synchronise.
static u64 level_key(u32 level, u32 width) {
    u64 who = level == IN_BLOCK ? block->serial : level == IN_CLUSTER ? block->serial / plan.cluster_size : 0;
    return (u64)(width * LEVELS + level) << 32 | who;
}

// The entry that holds the place's current sequence: each block has its own shared memory.
static u64 head_key(u64 address, u32 width) { return level_key(widest_level(address), width); }

static void after_read(u64 address, u32 size, u32 kind) {
    u32 width = atomic_width(size, kind);
    address = place_key(address);
    Released *head = table_find(&releases, address, head_key(address, width));
    for (u32 level = 0; head && level < levels_at(address, kind); level++) {
        Released *released = table_find(&releases, address, level_key(level, width));
        if (!released || released->sequence != head->sequence) continue;
        if (kind & ORDER_ACQUIRE) acquire(released->clock);
        else clock_absorb(current->observed + level, released->clock);
    }
}

static void after_write(u64 address, u32 size, u32 kind, bool continues_sequence) {
    u32 width = atomic_width(size, kind);
    address = place_key(address);
    Released *head = table_find(&releases, address, head_key(address, width));
    if (head && !continues_sequence) {
        head->sequence++;
        clock_assign(&head->clock, 0);
    }
    Clock past = kind & ORDER_RELEASE ? own_past() : 0;
    for (u32 level = 0; level < levels_at(address, kind); level++) {
        Clock given = past ? past : current->fenced[level];
        if (!given || (level == IN_CLUSTER && plan.cluster_size == 1)) continue;
        head = table_obtain(&releases, address, head_key(address, width), sizeof(Released));
        Released *released = table_obtain(&releases, address, level_key(level, width), sizeof(Released));
        if (released->sequence != head->sequence) clock_assign(&released->clock, 0);
        released->sequence = head->sequence;
        clock_absorb(&released->clock, given);
        if (level == IN_DEVICE) history[block->serial].published = ++block->time;
    }
    clock_assign(&past, 0);
}

static bool something_changed;  // in this rotation of the blocks

static void note_change(void) {
    something_changed = true;
    idle_rounds = 0;
}

// An acquire takes effect first, so that it orders the access that makes it.
static u8 *atomic_place(u64 address, u32 size, u32 kind, u32 site, bool reads, u64 expected) {
    if (coin()) give_way(site);
    Region *region = begin_access(address, size, kind, site);
    if (address % size) stop_with(CAUSE_MISALIGNED, site, address, size);
    u64 at = move_window(region, address);
    if (kind & ORDER_RELAXED_ON_FAILURE && memcmp(window_data(region) + at, &expected, size)) kind &= ~ORDER_ACQUIRE;
    if (reads && !(kind & ORDER_BLIND)) after_read(address, size, kind);
    return check_piece(region, at, size, kind, site, 0, reads);
}

EXPORT u64 rp_load_atomic(u64 address, u32 size, u32 kind, u32 site) {
    u64 value = 0;
    memcpy(&value, atomic_place(address, size, kind, site, true, 0), size);
    note_polled(address, value);
    maybe_pause(kind);
    return value;
}

EXPORT void rp_store_atomic(u64 address, u64 value, u32 size, u32 kind, u32 site) {
    u8 *place = atomic_place(address, size, kind, site, false, 0);
    if (memcmp(place, &value, size)) note_change();
    memcpy(place, &value, size);
    after_write(address, size, kind, false);
}

static u64 updated(u32 op, u32 scalar, u32 size, u64 old, u64 value) {
    u32 unused = 64 - 8 * size;
    bool less = (i64)(old << unused) < (i64)(value << unused);
    switch (op) {
        case UPDATE_ADD: return old + value;
        case UPDATE_SUB: return old - value;
        case UPDATE_AND: return old & value;
        case UPDATE_OR: return old | value;
        case UPDATE_XOR: return old ^ value;
        case UPDATE_NAND: return ~(old & value);
        case UPDATE_INC: return old >= value ? 0 : old + 1;
        case UPDATE_DEC: return old == 0 || old > value ? value : old - 1;
        case UPDATE_SMIN: return less ? old : value;
        case UPDATE_SMAX: return less ? value : old;
        case UPDATE_UMIN: return MIN(old, value);
        case UPDATE_UMAX: return MAX(old, value);
        case UPDATE_EXCH:
        case UPDATE_CAS: return value;
    }
    double left = decode_float(scalar, old), right = decode_float(scalar, value);
    switch (op) {
        case UPDATE_FADD: return encode_float(scalar, left + right);
        case UPDATE_FSUB: return encode_float(scalar, left - right);
        case UPDATE_FMIN: return encode_float(scalar, least(left, right));
        default: return encode_float(scalar, greatest(left, right));
    }
}

static u32 flushed_bits(u32 bits) { return bits_of_float(flushed(float_of_bits(bits))); }

// A compare-and-swap that fails conflicts as a write does, but releases nothing.
EXPORT u64 rp_update(u64 address, u64 value, u64 expected, u32 op, u32 scalar, u32 size, u32 kind, u32 site) {
    u8 *place = atomic_place(address, size, kind, site, true, expected);
    u64 old = 0;
    memcpy(&old, place, size);
    note_polled(address, old);
    if (op == UPDATE_CAS && old != expected) return old;
    // In global memory, the hardware's f32 addition flushes subnormals.
    bool sums_floats = scalar == SCALAR_FLOAT && (op == UPDATE_FADD || op == UPDATE_FSUB);
    if (sums_floats && space_of(regions + (address >> OFFSET_BITS)) == SPACE_GLOBAL)
        value = flushed_bits(updated(op, scalar, size, flushed_bits(old), flushed_bits(value)));
    else value = updated(op, scalar, size, old, value);
    if (memcmp(&old, &value, size)) note_change();
    memcpy(place, &value, size);
    after_write(address, size, kind, true);
    maybe_pause(kind);
    return old;
}
