// The fast check, for long runs. It knows only block barriers and keeps one word for each granule of memory, so it
// cannot name a race. It never misses one, though: at the first doubt the run starts again with the exact check.
//
// A cell holds, from the top: an epoch, which is new for each block and after each barrier; the thread that used the
// granule in that epoch, or MANY; and the kinds of use by earlier blocks, by this block's earlier epochs, and now.

enum { READ_USE = 1, WRITE_USE = 2, ATOMIC_USE = 4, USES = 7, EARLIER_SHIFT = 3, FOREIGN_SHIFT = 6 };
enum { EPOCH_SHIFT = 20, MANY = (1 << EPOCH_SHIFT) - (1 << OWNER_SHIFT) };

static bool screening_global;

static void next_epoch(void) {
    static u64 epoch;
    block->stamp = ++epoch << EPOCH_SHIFT;
}

// Notes a use of the granule. False if it may race with an earlier use.
INLINE bool screen_cell(Region *region, u64 *cell, u32 use) {
    screened = true;
    u32 clashing = use == WRITE_USE ? USES : USES & ~use;
    u64 state = *cell, differs = state ^ stamp;
    if (differs >> EPOCH_SHIFT) {
        u64 past = 0;
        if (region->across_blocks) {
            u64 earlier = (state | state >> EARLIER_SHIFT) & USES;
            past = (state & USES << FOREIGN_SHIFT) |
                   earlier << (state < block->first_stamp ? FOREIGN_SHIFT : EARLIER_SHIFT);
        }
        state = stamp | past;
    } else if (differs >> OWNER_SHIFT) {
        clashing |= clashing << FOREIGN_SHIFT;
        if (state & clashing) return false;
        *cell = state | MANY | use;
        return true;
    }
    if (state & clashing << FOREIGN_SHIFT) return false;
    *cell = state | use;
    return true;
}

// Abandons the attempt, and asks for the exact check on this region. In shared memory, that can skip the phases which
// this block has already passed.
_Noreturn OUTLINE void doubt(const Region *region) {
    u32 cleared = space_of(region) == SPACE_SHARED ? block->phase : 0;
    EMIT(EVENT_RETRY, RETRY_REGION, region - regions, block->serial, cleared);
    end_run();
}

INLINE void screen(Region *region, u64 at, u64 size, u32 use) {
    u64 *cell = (u64 *)region->cells + (at >> region->granule_bits);
    u64 *last = (u64 *)region->cells + ((at + size - 1) >> region->granule_bits);
    for (; cell <= last; cell++)
        if (!screen_cell(region, cell, use)) doubt(region);
}

static u32 all_uses(u64 cell) { return (cell | cell >> EARLIER_SHIFT | cell >> FOREIGN_SHIFT) & USES; }

static bool fold_page(Page *page) {
    u64 *cells = at_handle(page->cells), count = PAGE >> page->region->granule_bits;
    for (u64 cell = 1; cell < count && page->region->across_blocks; cell++)
        if (all_uses(cells[cell]) != all_uses(cells[0])) return false;
    page->folded = all_uses(cells[0]) << FOREIGN_SHIFT;
    pool_give(screen_pools + page->region->granule_bits, page->cells);
    page->cells = 0;
    set_length(page->region, 0);
    return true;
}

// Between blocks, only the kinds of use matter. A page that has been used evenly needs no cells until its next use.
static void fold_pages(void) {
    enum { FEW_PAGES = 1 << 10 };
    static u64 threshold = FEW_PAGES, pages_before;
    if (screened_page_count < threshold) return;
    // If it is old pages that keep coming back, let more of them stay.
    bool revisited = 4 * (pages.count - pages_before) < screened_page_count;
    for (Page **link = &screened_pages; *link;) {
        if (fold_page(*link)) {
            *link = (*link)->next_screened;
            screened_page_count--;
        } else {
            link = &(*link)->next_screened;
        }
    }
    threshold = MAX(revisited ? 2 * threshold : threshold, 2 * screened_page_count);
    pages_before = pages.count;
}

// Only cells that are checked across blocks remember the uses of earlier epochs.
static bool may_have_been_written(const Region *region, u64 at, u64 size) {
    u64 *cells = region->cells, uses = 0;
    for (u64 cell = at >> region->granule_bits; cell <= (at + size - 1) >> region->granule_bits; cell++)
        uses |= all_uses(cells[cell]);
    return !region->across_blocks || uses & ~READ_USE;
}

static void screen_any(Region *region, u64 at, u64 size, u32 kind) {
    if (kind & KIND_ASYNC || (kind & KIND_NON_COHERENT && may_have_been_written(region, at, size))) doubt(region);
    if (kind & KIND_ATOMIC) {
        // Atomics are aligned, so those of one width cover either the same bytes or none in common.
        if (region->atomic_width && region->atomic_width != atomic_width(size, kind))
            retry(RETRY_REGION, region - regions);
        region->atomic_width = atomic_width(size, kind);
    }
    bool too_narrow = kind & KIND_THREAD_SCOPE || (kind & KIND_BLOCK_SCOPE && region->across_blocks);
    screen(region, at, size, kind & KIND_ATOMIC && !too_narrow ? ATOMIC_USE : kind & KIND_WRITE ? WRITE_USE : READ_USE);
}
