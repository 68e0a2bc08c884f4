// The exact race check, which names both accesses of a race.
//
// Each four bytes of memory have a list of groups of past accesses: one group for each instruction, kind and set of
// bytes. A new access is compared with every group that it conflicts with. To stay small, a group drops a record once
// any race with it would also be a race with a record that stays. So the pairs of lines found are those that a full log
// would give.

typedef struct {
    Handle older;       // in the same group
    Handle next_group;  // this and the fields down to `room` have meaning in a group's newest record only
    u32 site;
    u8 kind, bytes;  // `bytes` has a bit for each of the four, and MIXED
    u16 agent;
    u32 room;  // how many more records the group takes before it is thinned
    u32 serial, time;
    u32 value;  // of a plain write; for a tile, a digest of how it is dealt to the lanes; an atomic's width; else 0
} Record;

enum { ALL_BYTES = 15, MIXED = 16, FIRST_ROOM = 6 };

static Handle record_pool;
static u32 tile_dealing;  // of the tile that is being accessed

INLINE Record *record_at(Handle handle) { return handle ? at_handle(handle) : 0; }
INLINE bool is_plain_write(u32 kind) { return (kind & ~KIND_ASYNC) == KIND_WRITE; }

INLINE u32 value_mask(u32 bytes) { return ((bytes & ALL_BYTES) * 0x204081 & 0x01010101) * 0xff; }

// Whether the access's thread went on to a block barrier no later than `time`.
INLINE bool before_barrier(const Record *record, u32 time) {
    return record->agent < COPIER && record->time < time && record->time < history[record->serial].left[record->agent];
}

INLINE bool precedes_current(const Record *record) {
    History *past = history + record->serial;
    if (record->serial == block->serial) {
        if (record->agent == current->id || before_barrier(record, past->barrier_time)) return true;
    } else {
        if (!past->published) return false;
        if (before_barrier(record, past->grid_time)) return true;
    }
    if (!current->clock) return false;
    bool known = record->time < clock_time(current->clock, record->serial, record->agent) ||
                 before_barrier(record, clock_time(current->clock, record->serial, WHOLE_BLOCK));
    schedule_dependent |= known && acquired;
    return known;
}

static u32 why_racing(const Region *region, const Record *old, const Record *now, u64 cell);
static u32 why_racing_in_tensor_memory(const Record *old, const Record *now);
static void note_writer(const Record *old, u64 cell);

// An atomic of cluster scope has the kind of one of block scope, and a trait.
static bool cluster_covers(const Record *group, const Record *old, const Record *now) {
    return old->serial / plan.cluster_size == now->serial / plan.cluster_size &&
           (!(group->kind & KIND_BLOCK_SCOPE) || traits_of(group->site) & TRAIT_CLUSTER_SCOPE) &&
           (!(now->kind & KIND_BLOCK_SCOPE) || traits_of(now->site) & TRAIT_CLUSTER_SCOPE);
}

static void check_group(const Region *region, const Record *group, const Record *now, u64 cell) {
    u32 both = group->kind & now->kind, either = group->kind | now->kind, common = group->bytes & now->bytes;
    bool same_bytes = (group->bytes & ALL_BYTES) == now->bytes && group->value == now->value;
    bool atomics = both & KIND_ATOMIC && same_bytes && !(either & KIND_THREAD_SCOPE);
    if (atomics && (!(either & KIND_BLOCK_SCOPE) || !region->across_blocks)) return;
    Party first = {group->site, 0, 0, group->kind}, second = {now->site, now->serial, now->agent, now->kind};
    bool plain = is_plain_write(group->kind) && is_plain_write(now->kind);
    u32 compared = value_mask(common);
    bool all_equal = plain && !(group->bytes & MIXED) && !((group->value ^ now->value) & compared);
    if (group->older && was_reported(all_equal ? EVENT_SAME_VALUE : EVENT_RACE, first, second)) return;
    for (const Record *old = group; old; old = record_at(old->older)) {
        steps += RECORD_STEPS;
        if (old->serial != now->serial ? !region->across_blocks : atomics) continue;
        bool same_warp = old->serial == now->serial && old->agent / WARP_SIZE == now->agent / WARP_SIZE;
        if (both & KIND_TILE && same_warp && old->value == now->value) continue;
        // No synchronisation orders a non-coherent read after another thread's write.
        bool own = old->serial == now->serial && old->agent == now->agent;
        u32 why = WHY_UNORDERED;
        if (now->kind & KIND_NON_COHERENT) why = own ? WHY_NONE : why;
        else if (plan.has_operations)
            why = atomics && cluster_covers(group, old, now) ? WHY_NONE : why_racing(region, old, now, cell);
        else if (precedes_current(old)) continue;
        if (!why) continue;
        u32 differing = plain ? (old->value ^ now->value) & compared : compared;
        History *past = history + old->serial;
        first.serial = old->serial;
        first.agent = old->agent;
        if (why == WHY_UNORDERED && old->serial == now->serial && old->agent < COPIER && old->time < past->barrier_time)
            why = WHY_LEFT_EARLY;
        report_conflict(differing ? EVENT_RACE : EVENT_SAME_VALUE, first, second, cell + __builtin_ctz(compared) / 8,
                        why);
        if (differing || all_equal) return;
    }
}

INLINE u32 differing_bytes(u32 first, u32 second) {
    u32 bytes = 0;
    for (u32 byte = 0; byte < 4; byte++) bytes |= ((first ^ second) >> 8 * byte & 0xff ? 1 : 0) << byte;
    return bytes;
}

// The values that the newer records of one class hold.
typedef struct {
    u64 class, pass;
    u32 value, varying;
} Kept;

// Records of one class are ordered alike, so whatever races with an old one races with the newer ones too. But a write
// is benign against an equal write, so an old record stays if it is the first whose value differs in some byte.
static bool is_redundant(u64 class, u32 value, u64 pass) {
    enum { PLACES = 1 << 12 };
    static Kept table[PLACES];
    Kept *kept = table + (class + (class >> AGENT_BITS) * 1031) % PLACES;
    if (kept->pass != pass || kept->class != class) {
        *kept = (Kept){class, pass, value, 0};
        return false;
    }
    u32 varying = kept->varying;
    kept->varying |= differing_bytes(value, kept->value);
    return varying == kept->varying;
}

// Writes that precede the newest one, and are kept because they differ from it in the `varying` bytes.
typedef struct {
    u32 values[4], count, varying;
} Predecessors;

// If the old access is ordered before the newest, whatever races with the old one races with the newest too. Dropping
// it keeps the groups short for memory that many threads use under a lock.
static bool is_superseded(const Region *region, const Record *newest, const Record *old, Predecessors *kept) {
    if (newest->kind & (KIND_ASYNC | KIND_TILE)) return false;
    if (old->serial != newest->serial && (newest->kind & KIND_ATOMIC || !region->across_blocks)) return false;
    if (!precedes_current(old)) return false;
    u32 differing = differing_bytes(old->value, newest->value);
    if (differing & ~kept->varying) {
        kept->varying |= differing;
        kept->values[kept->count++] = old->value;
        return false;
    }
    if (!differing) return true;
    // The kept writes follow this one too, unless they hold the same value or have raced with it.
    for (u32 index = 0; index < kept->count; index++)
        if (kept->values[index] == old->value) return false;
    Party party = {newest->site, 0, 0, newest->kind};
    return !was_reported(EVENT_RACE, party, party);
}

// Drops the records that are no longer needed. The group's newest record is the current access.
static void thin_group(const Region *region, Record *group) {
    static u64 pass;
    pass++;
    u32 count = 1;
    Predecessors kept = {};
    // A non-coherent read races with any write but its own thread's, however well that write is ordered.
    bool order_helps = !(plan.has_stale_reads && group->kind & KIND_WRITE && space_of(region) == SPACE_GLOBAL);
    // Of two equal writes that nothing orders, one may have a proxy fence behind it and the other none.
    bool own_fences = plan.has_operations && is_plain_write(group->kind);
    is_redundant(clock_key(group->serial, group->agent), group->value, pass);
    for (Handle *link = &group->older; *link;) {
        Record *old = record_at(*link);
        History *past = history + old->serial;
        bool unpublished = old->time >= past->published;
        u64 class = clock_key(old->serial, old->agent);
        // What a finished block never released is unordered with all that is to come, so it is all one class. So are
        // the accesses that one block made before a barrier.
        if (past->finished && (past->published ? unpublished && old->agent < COPIER : true)) class = ~0ull;
        else if (order_helps && !own_fences && unpublished && before_barrier(old, past->barrier_time))
            class = clock_key(old->serial, WHOLE_BLOCK);
        bool harmless = past->finished && !region->across_blocks;
        harmless |= order_helps && !own_fences && before_barrier(old, past->grid_time);
        if (harmless || is_redundant(class, old->value, pass) ||
            (order_helps && is_superseded(region, group, old, &kept))) {
            Handle dropped = *link;
            *link = old->older;
            pool_give(&record_pool, dropped);
        } else {
            link = &old->older;
            count++;
        }
    }
    group->room = MAX(count, FIRST_ROOM);
}

INLINE void add_to_group(const Region *region, Record *group, const Record *now) {
    if (group->agent != now->agent || group->serial != now->serial || group->value != now->value) {
        Handle moved = pool_take(&record_pool, sizeof(Record));
        *record_at(moved) = *group;
        group->older = moved;
        if (group->value != now->value) group->bytes |= MIXED;
        group->room--;
    }
    group->agent = now->agent;
    group->serial = now->serial;
    group->time = now->time;
    group->value = now->value;
    if (!group->room) thin_group(region, group);
}

static void check_cell(const Region *region, Handle *groups, const Record *now, u64 cell) {
    if (watches.count) keep_variables((Party){now->site, now->serial, now->agent}, cell);
    Record *own = 0;
    for (Record *group = record_at(*groups); group; group = record_at(group->next_group)) {
        steps += RECORD_STEPS;
        if (group->site == now->site && group->kind == now->kind && (group->bytes & ALL_BYTES) == now->bytes)
            own = group;
        if ((group->kind | now->kind) & KIND_WRITE && group->bytes & now->bytes) check_group(region, group, now, cell);
    }
    if (own) return add_to_group(region, own, now);
    Handle added = pool_take(&record_pool, sizeof(Record));
    *record_at(added) = *now;
    record_at(added)->next_group = *groups;
    *groups = added;
}

static void forget_accesses(Handle *cells, u64 count) {
    for (Handle *cell = cells; cell < cells + count; cell++) {
        while (*cell) {
            Handle record = *cell;
            *cell = record_at(record)->next_group;
            for (Handle older; record; record = older) {
                older = record_at(record)->older;
                pool_give(&record_pool, record);
            }
        }
    }
}

static bool is_left_out(void) {
    u64 *wanted = (u64 *)plan.only_threads, own = block_number(block->serial) * MAX_THREADS + current->id;
    return own != wanted[0] && own != wanted[1];
}

INLINE Record record_of_access(u32 kind, u32 site) {
    Record now = {.site = site, .kind = kind, .room = FIRST_ROOM, .serial = block->serial};
    now.agent = current->id + (kind & KIND_ASYNC ? COPIER : 0);
    now.time = kind & KIND_ASYNC ? current->copies : block->time;
    if (kind & KIND_ASYNC && operation.agent) {
        now.agent = operation.agent;
        now.time = operation.time;
    }
    return now;
}

// `written` holds the bytes of a plain write.
static void check_exactly(const Region *region, u64 at, u64 size, u32 kind, u32 site, const u8 *written) {
    if (block->phase < region->plan->cleared_phases && block->serial == region->plan->cleared_block) return;
    if (plan.only_threads && is_left_out()) return;
    Record now = record_of_access(kind, site);
    for (u64 done = 0, length; done < size; done += length) {
        u64 skipped = (at + done) % 4;
        length = MIN(4 - skipped, size - done);
        now.bytes = ((1 << length) - 1) << skipped;
        now.value = kind & KIND_TILE ? tile_dealing : kind & KIND_ATOMIC ? atomic_width(size, kind) : operation.value;
        for (u64 byte = 0; is_plain_write(kind) && byte < length; byte++)
            now.value |= (u32)written[done + byte] << 8 * (skipped + byte);
        Handle *groups = (Handle *)region->cells + (at + done) / 4;
        check_cell(region, groups, &now, region->window + at + done - skipped);
        if (operation.supersedes && length == 4 && !race_count) {
            forget_accesses(groups, 1);
            check_cell(region, groups, &now, region->window + at + done);
        }
        spend(CELL_STEPS, site);
    }
}
