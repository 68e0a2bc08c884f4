// Ending a run, allocating memory within its limits, hash tables, and the list of events that goes back to Python.

static jmp_buf run_ended;

// Events are [tag, number of words, words...].
static u64 *events;
static u64 event_words, event_capacity;

static u64 *add_event(u64 tag, u64 words) {
    if (event_words + words + 2 > event_capacity) {
        event_capacity = 2 * event_capacity + words + 1024;
        events = realloc(events, event_capacity * sizeof(u64));
        if (!events) abort();
    }
    u64 *event = events + event_words;
    event_words += words + 2;
    event[0] = tag;
    event[1] = words;
    return event + 2;
}

#define EMIT(tag, ...)                                                       \
    do {                                                                     \
        u64 words_[] = {__VA_ARGS__};                                        \
        memcpy(add_event(tag, sizeof words_ / 8), words_, sizeof words_);    \
    } while (0)

_Noreturn static void end_run(void) { _longjmp(run_ended, 1); }

// After one thread's fault the others go on for a while, since their races with it are real. The first fault remains
// the reason for the stop, unless an assumption fails or the machine gets in the way.
_Noreturn static void stop_with(u32 cause, u32 site, u64 address, u64 size) {
    Region *region = regions + (address >> OFFSET_BITS);
    operation = (Operation){};
    u64 where = block ? block_number(block->serial) : 0;
    u64 who = current ? current->id : 0;
    if (!faulted || cause == CAUSE_ASSUMPTION || cause == CAUSE_TIME || cause == CAUSE_SYSTEM_MEMORY)
        EMIT(EVENT_STOP, cause, site, where, who, address, size, region->parent, region->parent_offset);
    if (cause >= CAUSE_TRAP && cause <= CAUSE_BAD_BARRIER) freeze(site);
    end_run();
}

_Noreturn EXPORT void rp_stop(u32 cause, u32 site) { stop_with(cause, site, 0, 0); }

EXPORT void rp_require(u32 holds, u32 cause, u32 site) {
    if (!holds) rp_stop(cause, site);
}

// A cheap way of checking does not suffice for this run.
_Noreturn OUTLINE void retry(u32 reason, u64 region) {
    EMIT(EVENT_RETRY, reason, region, 0, 0);
    end_run();
}

INLINE void spend(u64 count, u32 site) {
    if ((steps += count) >= next_check) check_limits(site);
}

static u8 *arena;
static u64 arena_size, arena_used, memory_used;

// Addresses only: pages are provided as they are touched. Null if the system refuses.
static void *try_to_reserve(u64 size) {
    void *start = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? 0 : start;
}

static void *reserve(u64 size) {
    void *start = try_to_reserve(size);
    if (!start) rp_stop(CAUSE_SYSTEM_MEMORY, NO_SITE);
    return start;
}

static void charge(u64 size) {
    if (size > plan.max_memory - memory_used) rp_stop(CAUSE_MEMORY, current ? current->site : NO_SITE);
    memory_used += size;
}

// Under a limit on addresses (`ulimit -v`), the arena leaves a third of what can be had for stacks and events.
static void open_arena(void) {
    enum { SMALL_RUN = 8 << 20 };
    u64 wanted = (plan.max_memory + 2 * SMALL_RUN) / 2 * 3;
    while (wanted > 2 * SMALL_RUN && !(arena = try_to_reserve(wanted))) wanted -= wanted / 8;
    if (!arena) rp_stop(CAUSE_SYSTEM_MEMORY, NO_SITE);
    arena_size = wanted / 3 * 2 & -SMALL_RUN;
    munmap(arena + arena_size, wanted - arena_size);
    madvise(arena + SMALL_RUN, arena_size - SMALL_RUN, MADV_HUGEPAGE);
    arena_used = 8;
}

// Zeroed, and never given back.
static void *allocate(u64 size) {
    size = (size + 7) & ~7ull;
    charge(size);
    if (size > arena_size - arena_used) rp_stop(CAUSE_SYSTEM_MEMORY, current ? current->site : NO_SITE);
    arena_used += size;
    return arena + arena_used - size;
}

INLINE void *at_handle(Handle handle) { return arena + 8 * (u64)handle; }

// A pool is a list of free objects of one size, linked through their first four bytes.
INLINE Handle pool_take(Handle *pool, u64 size) {
    Handle taken = *pool;
    if (!taken) return ((u8 *)allocate(size) - arena) / 8;
    *pool = *(Handle *)at_handle(taken);
    return taken;
}

INLINE void pool_give(Handle *pool, Handle given) {
    *(Handle *)at_handle(given) = *pool;
    *pool = given;
}

INLINE u64 scramble(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

INLINE u64 combine(u64 digest, u64 x) { return scramble(digest * 0x9e3779b97f4a7c15 + x + 1); }

// The place of `index` in a shuffle of [0, count): a bijection on a power of two, repeated until it lands inside.
static u64 permute(u64 index, u64 count, u64 seed) {
    if (count < 2) return 0;
    u32 bits = 64 - __builtin_clzll(count - 1);
    u64 mask = ~0ull >> (64 - bits);
    do {
        for (u32 round = 0; round < 3; round++) {
            u64 key = combine(seed, round);
            index = (index * (key | 1) + (key >> 32)) & mask;
            index ^= index >> (bits + 1) / 2;
        }
    } while (index >= count);
    return index;
}

typedef struct {
    u64 first, second;
    void *value;
} Entry;

// Maps pairs of words to zeroed objects.
typedef struct {
    Entry *entries;
    u64 capacity, count;
} Table;

INLINE Entry *table_entry(const Table *table, u64 first, u64 second) {
    for (u64 place = scramble(first + second * 0x9e3779b97f4a7c15);; place++) {
        Entry *entry = table->entries + (place & (table->capacity - 1));
        if (!entry->value || (entry->first == first && entry->second == second)) return entry;
    }
}

INLINE void *table_find(const Table *table, u64 first, u64 second) {
    return table->count ? table_entry(table, first, second)->value : 0;
}

static void *table_obtain(Table *table, u64 first, u64 second, u64 size) {
    if (2 * table->count >= table->capacity) {
        u64 capacity = MAX(64, 4 * table->capacity);
        Table grown = {allocate(capacity * sizeof(Entry)), capacity, table->count};
        for (Entry *old = table->entries; old < table->entries + table->capacity; old++)
            if (old->value) *table_entry(&grown, old->first, old->second) = *old;
        *table = grown;
    }
    Entry *entry = table_entry(table, first, second);
    if (!entry->value) {
        *entry = (Entry){first, second, allocate(size)};
        table->count++;
    }
    return entry->value;
}

static u64 nanoseconds(clockid_t which) {
    struct timespec now;
    clock_gettime(which, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}
