// Finds accesses that are out of bounds or misaligned, in a run of an instrumented kernel (see instrumentation.py).
//
// A fault is reported once for each kind and line, and the thread goes on, so that one run shows the later ones too.
// An access outside the runtime's own buffers is then left out: a write is lost, and a read gives zeros.

// What a region's accesses have touched without a fault. Another access inside it needs no check of its bounds.
typedef struct {
    u64 low, high;  // addresses
    u32 alignment;  // the greatest that any of them needed
    bool is_private;
    u8 *unwritten_at_start;  // shared; see unwritten.c
} Footprint;

static Footprint footprints[MAX_REGIONS];
static u64 fault_count;  // numbers the faults in the order in which they happen

typedef struct {
    u64 fault, order, address, size, alignment, use, use_site;
    Party party;
} FaultReport;

static void emit_fault(FaultReport report, const u64 *variables) {
    Region *region = regions + (report.address >> OFFSET_BITS);
    u64 head[] = {report.fault, report.order, own_address(report.address), region->parent, region->parent_offset,
                  report.size,  report.alignment, report.use, report.use_site};
    u64 count = sizeof head / sizeof *head;
    u64 *event = memcpy(add_event(EVENT_FAULT, count + 5 + (variables ? plan.variable_count : 0)), head, sizeof head);
    put_party(event + count, report.party, variables);
}

// Whether this is the first such fault at the site's line. If it is the one that was sought, the run ends soon.
static bool is_new_fault(u32 fault, u32 site) {
    enum { AFTER_SOUGHT = 1 << 20, AFTER_OVERRUN = 1 << 24 };
    u64 line = ((u32 *)plan.lines)[site], key = EVENT_FAULT << 8 | fault;
    if (table_find(&reported, line, key)) return false;
    table_obtain(&reported, line, key, 1);
    if ((line << 32 | line) == plan.sought) enough_accesses = MIN(enough_accesses, accesses + AFTER_SOUGHT);
    if (fault == FAULT_OUT_OF_BOUNDS) enough_accesses = MIN(enough_accesses, 2 * accesses + AFTER_OVERRUN);
    return true;
}

// A thread that an uninitialised value has led astray has that fault, and is not blamed for where it ends up.
OUTLINE void report_fault(u32 fault, u64 address, u64 size, u32 alignment, u32 kind, u32 site) {
    if (current->astray || !is_new_fault(fault, site)) return;
    Party party = {site, block->serial, current->id, kind};
    emit_fault((FaultReport){fault, fault_count++, address, size, alignment, 0, NO_SITE, party}, current->frame->slots);
}

static bool is_stored(u64 address, u64 size) {
    Region *region = regions + (address >> OFFSET_BITS);
    return region->plan && in_bounds(region, offset_of(own_address(address)), size);
}

// A global array of no declared size is unbounded for the runtime, and has the bounds that the launch states, if any.
static bool is_allocated(u64 address, u64 size) {
    Region *region = regions + (address >> OFFSET_BITS);
    if (!is_stored(address, size)) return false;
    i64 offset = offset_of(own_address(address));
    return region->parent || (offset >= (i64)region->plan->first_byte && offset + (i64)size <= (i64)region->plan->end);
}

OUTLINE bool widen_footprint(u64 address, u64 size, u32 alignment, u32 kind, u32 site) {
    Footprint *known = footprints + (address >> OFFSET_BITS);
    address = own_address(address);
    if (!is_allocated(address, size)) {
        report_fault(FAULT_OUT_OF_BOUNDS, address, size, alignment, kind, site);
        return false;
    }
    if (address & (alignment - 1)) report_fault(FAULT_MISALIGNED, address, size, alignment, kind, site);
    known->low = known->high ? MIN(known->low, address) : address;
    known->high = MAX(known->high, address + size);
    known->alignment = MAX(known->alignment, alignment);
    return true;
}

// False if the access is out of bounds.
INLINE bool inspect_place(u64 address, u64 size, u32 alignment, u32 kind, u32 site) {
    const Footprint *known = footprints + (address >> OFFSET_BITS);
    bool inside = address >= known->low && address < known->high && size <= known->high - address;
    if (likely(inside && alignment <= known->alignment && !(address & (alignment - 1)))) return true;
    return widen_footprint(address, size, alignment, kind, site);
}

EXPORT void rp_inspect_place(u64 address, u64 size, u64 alignment, u64 kind, u32 site) {
    inspect_place(address, size, alignment, kind, site);
}

// For an instruction whose bytes only its own model knows. `transfer` checks their bounds.
EXPORT void rp_inspect_alignment(u64 address, u64 alignment, u64 kind, u32 site) {
    Footprint *known = footprints + (address >> OFFSET_BITS);
    known->alignment = MAX(known->alignment, alignment);
    if (address & (alignment - 1) && is_allocated(address, 1))
        report_fault(FAULT_MISALIGNED, address, alignment, alignment, kind, site);
}

static void emit_footprints(void) {
    for (Footprint *known = footprints + 1; known < footprints + plan.region_count; known++)
        if (known->high) EMIT(EVENT_FOOTPRINT, known->low, known->high - known->low, known->alignment);
}
