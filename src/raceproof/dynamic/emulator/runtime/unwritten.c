// Tracks which bits of shared and local memory hold nothing that was written. Generated code follows them through
// registers (see shadows.py), and calls `rp_use` where one would be a fault.
//
// Each such bit has an origin: the read that first took it from a place that nobody had written. A copy keeps the
// origin, so the fault is reported at that read however far the value has travelled.

typedef struct {
    Party party;
    u32 time, size;
    u64 address;  // for a variable that lives in registers, its number; for a shuffle, the absent lane
} Origin;

// For each byte: its unwritten bits, and their origin, which is NEVER_READ until a read gives them one.
typedef struct {
    u8 *bits;
    u32 *origins;
} Marks;

enum { NEVER_READ = 0 };

typedef struct Suspicion {
    struct Suspicion *next;
    FaultReport report;
    u32 time;
} Suspicion;

static Origin *origins;
static u32 origin_count = 1, origin_capacity;
static u64 local_bits_at, local_origins_at, last_reads_at;  // places in a thread's local memory
static Suspicion *suspicions;
static u64 loaded_bits;

// A struct's padding counts as written.
static void mark_at_start(const Region *region, u8 *bits) {
    const RegionPlan *described = region->plan;
    memset(bits, described->pads ? 0 : 0xff, region->size);
    for (u64 start = 0; described->pads && start < region->size; start += described->element_size)
        for (FieldPlan *field = (FieldPlan *)described->fields, *end = field + described->field_count; field < end; field++)
            if (start + field->offset + field->size <= region->size) memset(bits + start + field->offset, 0xff, field->size);
}

static bool is_padding(const Region *region, i64 offset) {
    const RegionPlan *described = region->plan;
    if (region->parent || !described->pads) return false;
    offset -= described->skew;
    u64 within = offset - floor_divide(offset, described->element_size) * described->element_size;
    for (FieldPlan *field = (FieldPlan *)described->fields, *end = field + described->field_count; field < end; field++)
        if (within - field->offset < field->size) return false;
    return true;
}

// The marks of a thread's locals follow the locals themselves, so they start afresh with each thread.
static void open_marks(void) {
    local_bits_at = locals_size;
    local_origins_at = (2 * locals_size + 3) & ~3ull;
    last_reads_at = local_origins_at + locals_size * sizeof(u32);
    locals_size = last_reads_at + plan.unset_variable_count * sizeof(u32);
    initial_locals = memcpy(allocate(locals_size), initial_locals, local_bits_at);
    memset(initial_locals + last_reads_at, 0xff, locals_size - last_reads_at);
    for (Region *region = regions + 1; region < regions + plan.region_count; region++) {
        Footprint *known = footprints + (region - regions);
        known->is_private = space_of(region) == SPACE_LOCAL || space_of(region) == SPACE_SHARED;
        if (space_of(region) == SPACE_LOCAL) mark_at_start(region, initial_locals + local_bits_at + region->locals_offset);
        if (space_of(region) == SPACE_SHARED)
            mark_at_start(region, known->unwritten_at_start = allocate(whole_pages(region->size)));
    }
}

OUTLINE void extend_marks(const Region *region, Instance *instance, u32 serial, u64 end) {
    if (!instance->unwritten_bits) {
        instance->unwritten_bits = allocate(whole_pages(region->size));
        instance->origins = allocate(whole_pages(region->size) * sizeof(u32));
    }
    u64 start = instance->marked_for == serial + 1 ? instance->marked : 0;
    instance->marked_for = serial + 1;
    instance->marked = whole_pages(end);
    memcpy(instance->unwritten_bits + start, footprints[region - regions].unwritten_at_start + start,
           instance->marked - start);
    memset(instance->origins + start, NEVER_READ, (instance->marked - start) * sizeof(u32));
}

INLINE bool is_private(u64 address) { return footprints[address >> OFFSET_BITS].is_private; }

// The bytes must be private and in bounds.
INLINE Marks marks_of(u64 address, u64 size) {
    const Region *region = regions + (address >> OFFSET_BITS);
    u64 at = offset_of(own_address(address));
    if (region->plan->space == SPACE_LOCAL) {
        u8 *locals = current->frame->locals;
        at += region->locals_offset;
        return (Marks){locals + local_bits_at + at, (u32 *)(locals + local_origins_at) + at};
    }
    Block *owner = owner_of(address);
    Instance *instance = owner->instances + (region - regions);
    if (!likely(instance->marked_for == owner->serial + 1 && at + size <= instance->marked))
        extend_marks(region, instance, owner->serial, at + size);
    return (Marks){instance->unwritten_bits + at, instance->origins + at};
}

// Says, once for each way, that the run met an unwritten value. A proof needs to know, even if it did no harm.
static void note_unwritten(bool followed, u32 site) {
    static bool noted[2];
    if (!noted[followed]) EMIT(EVENT_UNWRITTEN, followed, site);
    noted[followed] = true;
}

// A read that is repeated keeps its origin. While blocks run one after another, each reuses the numbers of the last.
static u32 origin_of_read(u64 address, u32 size, u32 kind, u32 site) {
    enum { RECENT = 1 << 14 };
    static u32 recent[RECENT];
    static bool interleaved;
    note_unwritten(true, site);
    if (origin_count > 1 && origins[origin_count - 1].party.serial != block->serial) {
        interleaved |= plan.cluster_size > 1 || !history[origins[origin_count - 1].party.serial].finished;
        if (!interleaved) origin_count = 1;
    }
    Party party = {site, block->serial, current->id, kind};
    u32 *known = recent + combine(combine(address, site), current->id) % RECENT;
    bool repeated = *known && *known < origin_count && origins[*known].address == address &&
                    !memcmp(&origins[*known].party, &party, sizeof party);
    if (!repeated && origin_count >= origin_capacity) {
        if (origin_capacity >= UNSET_VARIABLE / 2) rp_stop(CAUSE_MEMORY, site);
        origin_capacity = MAX(1024, 2 * origin_capacity);
        Origin *grown = allocate(origin_capacity * sizeof(Origin));
        origins = origins ? memcpy(grown, origins, origin_count * sizeof(Origin)) : grown;
    }
    if (!repeated) *known = origin_count++;
    origins[*known] = (Origin){party, block->time, size, address};
    return *known;
}

EXPORT void rp_use(u64 origin, u64 use, u32 site) {
    if (likely(origin == WRITTEN)) return;
    if (use == USE_UNFOLLOWED) return note_unwritten(false, site);
    current->astray |= use != USE_STORE;
    Origin read = origins[origin];
    if (!is_new_fault(FAULT_UNINITIALISED, read.party.site)) return;
    Suspicion *suspicion = allocate(sizeof(Suspicion));
    FaultReport report = {FAULT_UNINITIALISED, fault_count++, read.address, read.size, 1, use, site, read.party};
    *suspicion = (Suspicion){suspicions, report, read.time};
    suspicions = suspicion;
}

// A read of shared memory may yet turn out to race with a write, until its block has ended or passed a barrier.
static void emit_suspicions(void) {
    for (Suspicion *each = suspicions; each; each = each->next) {
        Party party = each->report.party;
        Region *region = regions + (each->report.address >> OFFSET_BITS);
        Record read = {.agent = party.agent, .serial = party.serial, .time = each->time};
        History *past = history + party.serial;
        bool is_shared = region->plan && space_of(region) == SPACE_SHARED;
        if (!is_shared || past->finished || before_barrier(&read, past->barrier_time)) emit_fault(each->report, 0);
    }
}

// Variables that live in registers. Until a value leaves the phis, its origin is UNSET_VARIABLE + its variable's number.

EXPORT void rp_note_read(u64 variable, u32 site) { ((u32 *)(current->frame->locals + last_reads_at))[variable] = site; }

EXPORT u64 rp_name_read(u64 origin, u32 site) {
    if (likely(origin == WRITTEN || origin < UNSET_VARIABLE)) return origin;
    u32 read = ((u32 *)(current->frame->locals + last_reads_at))[origin - UNSET_VARIABLE];
    return origin_of_read(origin - UNSET_VARIABLE, 0, KIND_READ, read == NO_SITE ? site : read);
}

// Memory

// A local that a loop declares is as unwritten in each round as in the first.
EXPORT void rp_declare(u64 address, u32 site) {
    const Region *region = regions + (address >> OFFSET_BITS);
    Marks marks = marks_of(address, region->size);
    memcpy(marks.bits, initial_locals + local_bits_at + region->locals_offset, region->size);
    memset(marks.origins, NEVER_READ, region->size * sizeof(u32));
}

INLINE bool all_written(Marks marks, u64 size) {
    if (size == 4) return !*(u32 *)marks.bits;
    u8 any = 0;
    for (u64 byte = 0; byte < size; byte++) any |= marks.bits[byte];
    return !any;
}

// That of the first byte which has unwritten bits.
OUTLINE u32 first_origin(Marks marks, u64 address, u64 size, u32 kind, u32 site) {
    u64 byte = 0;
    while (!marks.bits[byte]) byte++;
    u32 known = marks.origins[byte];
    return known != NEVER_READ ? known : origin_of_read(address + byte, size - byte, kind, site);
}

// Gives the origin, and leaves the unwritten bits for `rp_loaded_bits`.
EXPORT u64 rp_inspect_load(u64 address, u64 size, u64 alignment, u64 kind, u32 site) {
    loaded_bits = 0;
    if (!inspect_place(address, size, alignment, kind, site) || !is_private(address)) return WRITTEN;
    Marks marks = marks_of(address, size);
    if (likely(all_written(marks, size))) return WRITTEN;
    memcpy(&loaded_bits, marks.bits, MIN(size, sizeof loaded_bits));
    return first_origin(marks, address, size, kind, site);
}

EXPORT u64 rp_loaded_bits(u32 site) { return loaded_bits; }

// The bits of a value that is wider than a word repeat.
static void mark_bytes(u64 address, u64 size, u64 origin, u64 bits, u32 site) {
    Marks marks = is_private(address) ? marks_of(address, size) : (Marks){};
    for (u64 byte = 0; byte < size; byte++) {
        u8 unwritten = origin == WRITTEN ? 0 : bits >> 8 * (byte % 8);
        if (marks.bits) {
            marks.bits[byte] = unwritten;
            marks.origins[byte] = origin;
        } else if (unwritten && !is_padding(regions + (address >> OFFSET_BITS), offset_of(address) + byte)) {
            return rp_use(origin, USE_STORE, site);
        }
    }
}

EXPORT void rp_inspect_store(u64 address, u64 size, u64 alignment, u64 origin, u64 bits, u64 kind, u32 site) {
    if (!size || !inspect_place(address, size, alignment, kind, site)) return;
    if (origin != WRITTEN) mark_bytes(address, size, origin, bits, site);
    else if (is_private(address) && size == 4) *(u32 *)marks_of(address, size).bits = 0;
    else if (is_private(address)) memset(marks_of(address, size).bits, 0, size);
}

// Gives the origin of the old value. An update that `replaces` it leaves its own operand, and any other a mix of both.
EXPORT u64 rp_inspect_update(u64 address, u64 size, u64 origin, u64 replaces, u32 site) {
    u64 old = rp_inspect_load(address, size, size, KIND_ATOMIC | KIND_WRITE, site);
    rp_inspect_store(address, size, 1, replaces ? origin : MIN(origin, old), ~0ull, KIND_ATOMIC | KIND_WRITE, site);
    return old;
}

EXPORT void rp_inspect_copy(u64 target, u64 source, u64 size, u64 source_size, u64 target_alignment,
                            u64 source_alignment, u32 site) {
    source_size = MIN(size, source_size);
    bool readable = source_size && inspect_place(source, source_size, source_alignment, KIND_READ, site);
    Marks from = readable && is_private(source) ? marks_of(source, source_size) : (Marks){};
    if (!from.bits || all_written(from, source_size))
        return rp_inspect_store(target, size, target_alignment, WRITTEN, 0, KIND_WRITE, site);
    if (!inspect_place(target, size, target_alignment, KIND_WRITE, site)) return;
    bool backwards = target > source && target - source < size;
    for (u64 done = 0; done < size; done++) {
        u64 byte = backwards ? size - 1 - done : done;
        u8 bits = byte < source_size ? from.bits[byte] : 0;
        Marks one = {from.bits + byte, from.origins + byte};
        mark_bytes(target + byte, 1, bits ? first_origin(one, source + byte, 1, KIND_READ, site) : WRITTEN, bits, site);
    }
    spend(size, site);
}

// For the instructions that generated code does not follow: what they write counts as written.
static void inspect_unfollowed(u64 address, u64 size, u32 kind, u32 site) {
    if (((u8 *)plan.followed)[site] || kind & KIND_PROBE) return;
    if (kind & KIND_WRITE) rp_inspect_store(address, size, 1, WRITTEN, 0, kind, site);
    else if (inspect_place(address, size, 1, kind, site) && is_private(address) && !all_written(marks_of(address, size), size))
        note_unwritten(false, site);
}

// Shuffles and votes. Each lane offers the marks of its operand before they meet, and takes those of its result after.

EXPORT void rp_offer(u64 origin, u64 bits, u32 site) {
    current->offered = (LaneMarks){origin, origin == WRITTEN ? 0 : bits};
}

EXPORT u64 rp_take(u32 site) {
    loaded_bits = current->taken.bits;
    u32 origin = current->taken.origin;
    return origin != WRITTEN && origin >= UNSET_VARIABLE ? origin_of_read(origin - UNSET_VARIABLE, 0, KIND_READ, site) : origin;
}

static void pass_marks(Thread *warp, u32 lanes, u32 lane, u32 source) {
    warp[lane].taken = lanes >> source & 1 ? warp[source].offered : (LaneMarks){UNSET_VARIABLE + source, ~0u};
}

// A ballot has one bit for each lane. Every other result depends on all lanes.
static void pool_marks(Thread *warp, u32 lanes, bool is_ballot) {
    LaneMarks pooled = {WRITTEN, 0};
    EACH_BIT(lane, lanes) {
        pooled.origin = MIN(pooled.origin, warp[lane].offered.origin);
        if (warp[lane].offered.origin != WRITTEN) pooled.bits |= is_ballot ? 1u << lane : ~0u;
    }
    EACH_BIT(lane, lanes) warp[lane].taken = pooled;
}
