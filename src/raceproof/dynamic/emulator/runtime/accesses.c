// Loads and stores. Each checks its bounds, passes the race check of its region, and then moves its bytes.
//
// A kernel's pointer is a region's number and an offset, never a host address, so it can reach only the runtime's
// buffers.

static void log_access(const Region *region, u64 address, u64 size, u32 kind, u32 site) {
    static u64 logged;
    i64 offset = offset_of(address);
    if (logged == plan.log_limit || offset >= (i64)plan.log_high || offset + (i64)size <= (i64)plan.log_low) return;
    logged++;
    charge(9 * sizeof(u64));
    EMIT(EVENT_ACCESS, site, kind, block_number(block->serial), current->id, offset, size, block->phase);
}

static void track_initialisation(Region *region, u64 at, u64 size, u32 kind, bool also_reads) {
    u8 *written = space_of(region) == SPACE_LOCAL ? current->frame->locals_written + region->locals_offset
                                                  : instance_of(region)->written;
    if ((also_reads || !(kind & KIND_WRITE)) && memchr(written + at, 0, size)) region->read_uninitialised = true;
    if (kind & KIND_WRITE && !(kind & KIND_PROBE)) memset(written + at, 1, size);
}

// All that is done once for an access, however many pages it spans.
static Region *begin_access(u64 address, u64 size, u32 kind, u32 site) {
    if (plan.followed) inspect_unfollowed(address, size, kind, site);
    Region *region = region_for(address, size, site);
    current->site = site;
    if (kind & KIND_WRITE && region->shadow == SHADOW_READ_ONLY) {
        if (!region->parent && region->plan->immutable) stop_with(CAUSE_CONSTANT_WRITTEN, site, address, size);
        retry(RETRY_REGION, region - regions);
    }
    if (kind & KIND_PROBE) return region;
    if (rank_part(address)) check_lifetime(address, kind, site);
    accesses += space_of(region) != SPACE_LOCAL;
    if (plan.trace_limit && region->shadow == SHADOW_EXACT) trace_access(address, size, kind, site);
    if (region->path == PATH_OBSERVED) {
        address = own_address(address);
        region->touched_low = MIN(region->touched_low, offset_of(address));
        region->touched_high = MAX(region->touched_high, offset_of(address) + (i64)size);
        if (region - regions == (i64)plan.log_region) log_access(region, address, size, kind, site);
    }
    return region;
}

// Checks the bytes at `at` in the region's window, and gives their place.
static u8 *check_piece(Region *region, u64 at, u64 size, u32 kind, u32 site, const u8 *written, bool also_reads) {
    if (region->shadow == SHADOW_EXACT) check_exactly(region, at, size, kind, site, written);
    else if (region->shadow == SHADOW_SCREEN) screen_any(region, at, size, kind);
    if (plan.track_uninitialised && (space_of(region) == SPACE_SHARED || space_of(region) == SPACE_LOCAL))
        track_initialisation(region, at, size, kind, also_reads);
    return window_data(region) + at;
}

// Reads into `bytes` or writes from them. Without them, it only checks.
OUTLINE void transfer(u64 address, u64 size, u32 kind, u32 site, void *bytes) {
    if (plan.followed && !is_stored(address, size)) return inspect_unfollowed(address, size, kind, site);
    Region *region = begin_access(address, size, kind, site);
    for (u64 done = 0, length; done < size; done += length) {
        u64 at = move_window(region, address + done);
        length = MIN(size - done, region->length - at);
        u8 *piece = bytes ? (u8 *)bytes + done : 0, *place = check_piece(region, at, length, kind, site, piece, false);
        if (piece) memcpy(kind & KIND_WRITE ? place : piece, kind & KIND_WRITE ? piece : place, length);
    }
}

EXPORT u64 rp_load(u64 address, u32 size, u32 site) {
    u64 value = 0;
    transfer(address, size, KIND_READ, site, &value);
    return value;
}

EXPORT void rp_store(u64 address, u64 value, u32 size, u32 site) { transfer(address, size, KIND_WRITE, site, &value); }

// The place of an access that needs no more than the screen, or null.
INLINE u8 *fast_place(u64 address, u64 size, bool writes) {
    Region *region = regions + (address >> OFFSET_BITS);
    u64 at = address - region->window;
    if (!likely(at < region->length && at + size <= region->length)) return 0;
    if (region->path == SHADOW_SCREEN) screen(region, at, size, writes ? WRITE_USE : READ_USE);
    else if (region->path == PATH_LOCAL) return current->frame->locals + region->locals_offset + at;
    else if (region->path > (writes ? SHADOW_NONE : SHADOW_READ_ONLY)) return 0;
    accesses++;
    __builtin_assume(region->data + at != 0);
    return region->data + at;
}

#define SIZED_ACCESSES(linkage, load, store, size)               \
    linkage u64 load(u64 address, u32 site) {                    \
        u8 *place = fast_place(address, size, false);            \
        if (!place) return rp_load(address, size, site);         \
        u64 value = 0;                                           \
        memcpy(&value, place, size);                             \
        return value;                                            \
    }                                                            \
    linkage void store(u64 address, u64 value, u32 site) {       \
        u8 *place = fast_place(address, size, true);             \
        if (!place) return rp_store(address, value, size, site); \
        memcpy(place, &value, size);                             \
    }

SIZED_ACCESSES(EXPORT, rp_load1, rp_store1, 1)
SIZED_ACCESSES(EXPORT, rp_load2, rp_store2, 2)
SIZED_ACCESSES(OUTLINE, load_any_word, store_any_word, 4)
SIZED_ACCESSES(EXPORT, rp_load8, rp_store8, 8)

// An aligned word is by far the commonest access. Rotating makes any other one's index too large.
INLINE u64 word_index(const Region *region, u64 address) {
    return __builtin_rotateright64(address - region->window, 2);
}

EXPORT u64 rp_load4(u64 address, u32 site) {
    Region *region = regions + (address >> OFFSET_BITS);
    u64 index = word_index(region, address);
    if (likely(index < region->screened_words)) {
        if (!likely(screen_cell(region, (u64 *)region->cells + index, READ_USE))) return load_any_word(address, site);
    } else if (index >= region->plain_words) {
        return load_any_word(address, site);
    }
    accesses++;
    return ((u32 *)region->data)[index];
}

EXPORT void rp_store4(u64 address, u64 value, u32 site) {
    Region *region = regions + (address >> OFFSET_BITS);
    u64 index = word_index(region, address);
    if (likely(index < region->screened_words)) {
        if (!likely(screen_cell(region, (u64 *)region->cells + index, WRITE_USE)))
            return store_any_word(address, value, site);
    } else if (index >= region->plain_words || region->path == SHADOW_READ_ONLY) {
        return store_any_word(address, value, site);
    }
    accesses++;
    ((u32 *)region->data)[index] = value;
}

EXPORT u64 rp_load_non_coherent(u64 address, u32 size, u32 site) {
    u64 value = 0;
    // Memory that nobody writes cannot be stale.
    u8 *place = regions[address >> OFFSET_BITS].path == SHADOW_READ_ONLY ? fast_place(address, size, false) : 0;
    if (place && size == 4) return *(u32 *)place;
    if (place) memcpy(&value, place, size);
    else transfer(address, size, KIND_READ | KIND_NON_COHERENT, site, &value);
    return value;
}

EXPORT u64 rp_load_volatile(u64 address, u32 size, u32 site) {
    u64 value = rp_load(address, size, site);
    note_polled(address, value);
    return value;
}

// Only the part that lies inside an allocation counts.
EXPORT void rp_probe(u64 address, u64 size, u32 kind, u32 site) {
    Region *region = regions + (address >> OFFSET_BITS);
    if (!region->plan || (!region->parent && region->plan->immutable)) return;
    i64 low = offset_of(address), high = low + size;
    if (region->size != UNKNOWN_SIZE) {
        low = MAX(low, 0);
        high = MIN(high, (i64)region->size);
    }
    if (low < high && in_bounds(region, low, high - low))
        transfer(pointer_to(region - regions, low), high - low, kind | KIND_PROBE, site, 0);
}
