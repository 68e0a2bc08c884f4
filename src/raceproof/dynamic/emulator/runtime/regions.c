// Where the bytes of each allocation are kept, with their shadow.
//
// Global and constant memory is paged, and a page appears when it is first touched. Shared memory has one instance
// for each resident block, and local memory one for each thread that has started.

enum { PAGE = 1024 };

typedef struct Page {
    struct Page *next_screened;
    Region *region;
    Handle cells;  // none while every cell of the screen would hold `folded`
    u32 folded;
    u8 data[PAGE];
} Page;

static Table pages;
static Page *screened_pages;  // those that have cells
static u64 screened_page_count;
static Handle screen_pools[3];  // by granule
static u32 *shared_regions, shared_count;
static u8 *initial_locals;
static u64 locals_size;

static u32 space_of(const Region *region) { return region->parent ? SPACE_GLOBAL : region->plan->space; }

INLINE u32 atomic_width(u64 size, u32 kind) { return kind & KIND_HALF_OF_ATOMIC ? 2 * size : size; }

static u64 shadow_size(const Region *region, u64 bytes) {
    if (region->shadow == SHADOW_SCREEN) return (bytes >> region->granule_bits) * sizeof(u64);
    return region->shadow == SHADOW_EXACT ? bytes / 4 * sizeof(Handle) : 0;
}

static u64 whole_pages(u64 bytes) { return (bytes + PAGE - 1) / PAGE * PAGE; }

// A pointer into another block of the cluster has one more than that block's rank high up in its offset.
INLINE u64 rank_part(u64 address) {
    if (likely(plan.cluster_size == 1)) return 0;
    const Region *region = regions + (address >> OFFSET_BITS);
    u64 part = offset_of(address) + (1ull << RANK_SHIFT - 1) >> RANK_SHIFT;
    return region->plan && space_of(region) == SPACE_SHARED && part <= plan.cluster_size ? part : 0;
}

INLINE u64 own_address(u64 address) { return address - (rank_part(address) << RANK_SHIFT); }
INLINE Block *owner_of(u64 address) { return rank_part(address) ? block_of_rank(rank_part(address) - 1) : block; }

// Far offsets are refused well before they could reach a neighbouring region.
static bool in_bounds(const Region *region, i64 offset, u64 size) {
    if (region->size == UNKNOWN_SIZE)
        return offset > -(i64)(BIAS / 2) && offset < (i64)(BIAS / 2) && size < BIAS / 2 - offset;
    return offset >= 0 && (u64)offset <= region->size && size <= region->size - offset;
}

static Region *region_for(u64 address, u64 size, u32 site) {
    Region *region = regions + (address >> OFFSET_BITS);
    address = own_address(address);
    if (!region->plan) stop_with(CAUSE_WILD_POINTER, site, address, size);
    if (!in_bounds(region, offset_of(address), size)) stop_with(CAUSE_OUT_OF_BOUNDS, site, address, size);
    return region;
}

static void set_length(Region *region, u64 length) {
    region->length = length;
    region->screened_words = region->path == SHADOW_SCREEN && region->granule_bits == 2 ? length / 4 : 0;
    region->plain_words = region->path <= SHADOW_READ_ONLY ? length / 4 : 0;
}

static Instance *instance_of(const Region *region) { return owner_of(region->window)->instances + (region - regions); }

static void show_instance(Region *region) {
    Instance *instance = instance_of(region);
    region->data = instance->data;
    region->cells = instance->cells;
    set_length(region, MIN(instance->ready, region->size));
}

static void extend_instance(Region *region, u64 address) {
    u64 offset = offset_of(own_address(address));
    region->window = address - offset;
    Instance *instance = instance_of(region);
    u64 ready = MAX(instance->ready, whole_pages(offset + 1));
    memcpy(instance->data + instance->ready, region->initial + instance->ready, ready - instance->ready);
    if (instance->written) memset(instance->written + instance->ready, 0, ready - instance->ready);
    instance->ready = ready;
    show_instance(region);
}

static void give_cells(Page *page) {
    u64 size = shadow_size(page->region, PAGE);
    if (page->region->shadow == SHADOW_EXACT) {
        page->cells = pool_take(&(Handle){0}, size);
        return;
    }
    page->cells = pool_take(screen_pools + page->region->granule_bits, size);
    u64 *cells = at_handle(page->cells);
    for (u64 cell = 0; cell < size / sizeof *cells; cell++) cells[cell] = page->folded;
    page->next_screened = screened_pages;
    screened_pages = page;
    screened_page_count++;
}

static void show_page(Region *region, u64 address) {
    u64 given = region->parent || region->has_cells ? 0 : MIN(region->plan->data_size, region->size) / PAGE * PAGE;
    if (region->shadow == SHADOW_READ_ONLY && (u64)offset_of(address) < given) {
        region->window = address - offset_of(address);
        region->data = (u8 *)region->plan->data;
        set_length(region, given);
        return;
    }
    steps += WINDOW_STEPS;
    u64 start = address / PAGE * PAGE;
    u64 length = region->size == UNKNOWN_SIZE ? PAGE : MIN(PAGE, region->size - offset_of(start));
    Page *page = table_find(&pages, start, 0);
    if (!page) {
        page = table_obtain(&pages, start, 0, sizeof(Page));
        page->region = region;
        fill_initial(region, page->data, offset_of(start), length);
        spend(PAGE_STEPS, current ? current->site : NO_SITE);
    }
    if (!page->cells && region->shadow >= SHADOW_SCREEN) give_cells(page);
    region->window = start;
    set_length(region, length);
    region->data = page->data;
    region->cells = at_handle(page->cells);
}

// Moves the region's window over `address`, which is in bounds, and gives the place in it.
INLINE u64 move_window(Region *region, u64 address) {
    if (address - region->window >= region->length) {
        if (space_of(region) == SPACE_SHARED) extend_instance(region, address);
        else show_page(region, address);
    }
    return address - region->window;
}

INLINE u8 *window_data(const Region *region) {
    return space_of(region) == SPACE_LOCAL ? current->frame->locals + region->locals_offset : region->data;
}

static Instance *new_instances(void) {
    Instance *instances = allocate(plan.region_count * sizeof(Instance));
    for (u32 *id = shared_regions; id < shared_regions + shared_count; id++) {
        u64 size = whole_pages(regions[*id].size);
        instances[*id].data = allocate(size);
        instances[*id].cells = allocate(shadow_size(regions + *id, size));
        if (plan.track_uninitialised) instances[*id].written = allocate(size);
    }
    return instances;
}

static void open_region(u32 id, const RegionPlan *described) {
    Region *region = regions + id;
    bool is_private = described->space == SPACE_SHARED || described->space == SPACE_LOCAL;
    bool observed = (is_private && plan.track_uninitialised) || id == plan.log_region ||
                    (described->wanted && described->size == UNKNOWN_SIZE);
    *region = (Region){
        .window = pointer_to(id, 0),
        .path = observed                          ? PATH_OBSERVED
                : described->space == SPACE_LOCAL ? PATH_LOCAL
                                                  : described->shadow,
        .shadow = described->shadow,
        .granule_bits = described->granule_bits,
        .across_blocks =
            (!is_private || (described->space == SPACE_SHARED && plan.cluster_size > 1)) && !plan.block_scope,
        .plan = described,
        .size = described->size,
        .salt = described->salt,
        .touched_low = INT64_MAX,
        .touched_high = INT64_MIN,
    };
    if (described->space == SPACE_SHARED) {
        shared_regions[shared_count++] = id;
        region->initial = allocate(whole_pages(region->size));
        fill_initial(region, region->initial, 0, region->size);
    } else if (described->space == SPACE_LOCAL) {
        region->locals_offset = locals_size;
        region->length = region->size;
        locals_size += region->size;
    }
}

static void overlay_cell(const CellPlan *cell) {
    Region *region = regions + (cell->address >> OFFSET_BITS);
    i64 offset = offset_of(cell->address);
    if (!region->plan || !in_bounds(region, offset, 1)) return;
    region->has_cells = true;
    if (space_of(region) == SPACE_SHARED) {
        region->initial[offset] = cell->byte;
    } else if (space_of(region) == SPACE_LOCAL) {
        initial_locals[region->locals_offset + offset] = cell->byte;
    } else {
        u64 at = move_window(region, cell->address);
        region->data[at] = cell->byte;
    }
}

static void open_regions(void) {
    region_count = plan.region_count;
    shared_regions = allocate(region_count * sizeof(u32));
    for (u32 id = 1; id < plan.region_count; id++) open_region(id, (RegionPlan *)plan.regions + id);
    initial_locals = allocate(locals_size);
    for (Region *region = regions + 1; region < regions + plan.region_count; region++)
        if (space_of(region) == SPACE_LOCAL)
            fill_initial(region, initial_locals + region->locals_offset, 0, region->size);
    for (u64 cell = 0; cell < plan.cell_count; cell++) overlay_cell((CellPlan *)plan.cells + cell);
}

static void emit_contents(Region *region) {
    i64 low = 0, high = region->size;
    if (region->size == UNKNOWN_SIZE) {
        bool touched = region->touched_low < region->touched_high;
        low = touched ? region->touched_low : 0;
        high = touched ? region->touched_high : 0;
    }
    u64 size = high - low, words = 3 + (size + 7) / 8;
    if (size > MAX(plan.max_memory, region->plan->data_size)) rp_stop(CAUSE_MEMORY, NO_SITE);
    u64 *event = memset(add_event(EVENT_OUTPUT, words), 0, 8 * words);
    event[0] = region - regions;
    event[1] = low;
    event[2] = size;
    for (i64 offset = low, length; offset < high; offset += length) {
        u64 address = pointer_to(region - regions, offset), within = address % PAGE;
        Page *page = table_find(&pages, address - within, 0);
        u8 *target = (u8 *)(event + 3) + (offset - low);
        length = MIN((i64)(PAGE - within), high - offset);
        if (page) memcpy(target, page->data + within, length);
        else fill_initial(region, target, offset, length);
    }
}
