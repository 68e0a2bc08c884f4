// Vector clocks over every agent of the launch. An access is known to a clock if its time is less than its agent's.
//
// A clock is a trie whose nodes are shared and counted, so that handing one on costs nothing, and joining two costs
// only as much as they differ. That keeps a chain through a million threads linear.

enum { FAN_BITS = 4, FAN = 1 << FAN_BITS };

typedef struct {
    u32 references;
    u32 slots[FAN];  // times in a leaf, and clocks above
} ClockNode;

static Handle clock_pool;
static bool clocks_in_use;
static u32 clock_height;  // levels above the leaves
static u32 agent_bits;

static void size_clocks(void) {
    agent_bits = plan.has_operations ? PLANE_SHIFT + FAN_BITS : AGENT_BITS;
    while ((plan.block_count << agent_bits) > 1ull << FAN_BITS * (clock_height + 1)) clock_height++;
}

INLINE ClockNode *clock_node(Clock clock) { return at_handle(clock); }
INLINE u64 clock_key(u32 serial, u32 agent) { return (u64)serial << agent_bits | agent; }

INLINE Clock clock_share(Clock clock) {
    if (clock) clock_node(clock)->references++;
    return clock;
}

static void drop_node(Clock clock, u32 height) {
    if (!clock || --clock_node(clock)->references) return;
    for (u32 slot = 0; height && slot < FAN; slot++) drop_node(clock_node(clock)->slots[slot], height - 1);
    pool_give(&clock_pool, clock);
}

// Takes over the caller's reference to `value`.
INLINE void clock_assign(Clock *clock, Clock value) {
    if (*clock) drop_node(*clock, clock_height);
    *clock = value;
}

static Clock new_node(const u32 *slots) {
    Clock clock = pool_take(&clock_pool, sizeof(ClockNode));
    clocks_in_use = true;
    steps += NODE_STEPS;
    clock_node(clock)->references = 1;
    memcpy(clock_node(clock)->slots, slots, FAN * sizeof(u32));
    return clock;
}

static u32 clock_time(Clock clock, u32 serial, u32 agent) {
    u64 key = clock_key(serial, agent);
    for (int height = clock_height; clock && height >= 0; height--)
        clock = clock_node(clock)->slots[key >> FAN_BITS * height & (FAN - 1)];
    return clock;
}

static void clock_raise(Clock *clock, u32 serial, u32 agent, u32 time) {
    u64 key = clock_key(serial, agent);
    for (int height = clock_height; height >= 0; height--) {
        if (!*clock) {
            *clock = new_node((u32[FAN]){0});
        } else if (clock_node(*clock)->references > 1) {
            ClockNode *shared = clock_node(*clock);
            *clock = new_node(shared->slots);
            shared->references--;
            for (u32 slot = 0; height && slot < FAN; slot++) clock_share(shared->slots[slot]);
        }
        clock = clock_node(*clock)->slots + (key >> FAN_BITS * height & (FAN - 1));
    }
    *clock = MAX(*clock, time);
}

static Clock join_nodes(Clock first, Clock second, u32 height) {
    if (!first || !second || first == second) return clock_share(first ? first : second);
    steps += NODE_STEPS;
    u32 *left = clock_node(first)->slots, *right = clock_node(second)->slots, slots[FAN];
    for (u32 slot = 0; slot < FAN; slot++)
        slots[slot] = height ? join_nodes(left[slot], right[slot], height - 1) : MAX(left[slot], right[slot]);
    Clock same = !memcmp(slots, right, sizeof slots) ? second : !memcmp(slots, left, sizeof slots) ? first : 0;
    if (!same) return new_node(slots);
    for (u32 slot = 0; height && slot < FAN; slot++) drop_node(slots[slot], height - 1);
    return clock_share(same);
}

INLINE void clock_absorb(Clock *clock, Clock other) {
    if (other && other != *clock) clock_assign(clock, join_nodes(*clock, other, clock_height));
}

// Adds a thread's own accesses so far, and its clock. Its block's barriers are left out, since the block knows those.
static void clock_absorb_thread(Clock *clock, Thread *thread) {
    clock_absorb(clock, thread->clock);
    clock_raise(clock, block->serial, thread->id, ++block->time);
}
