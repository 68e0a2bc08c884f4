// Threads run on small stacks of their own, and hand the processor straight to the next one that is ready.
// A thread takes a stack only when it starts, so a kernel that never waits uses just one.

#ifndef __x86_64__
#error "the emulator needs an x86-64 processor"
#endif

__attribute__((naked, noinline)) static void switch_stacks(void **save, void *load) {
    __asm__(
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

enum { SAVED_REGISTERS = 6, OWNER_SHIFT = 9 };

static void *scheduler_stack;
static Fiber *free_fibers;
static u32 (*thread_indices)[3];

INLINE void push(Queue *queue, Thread *thread) {
    thread->next = 0;
    if (queue->first) queue->last->next = thread;
    else queue->first = thread;
    queue->last = thread;
}

INLINE Thread *pop(Queue *queue) {
    Thread *thread = queue->first;
    if (thread) queue->first = thread->next;
    return thread;
}

static void move_all(Queue *target, Queue *source) {
    if (!source->first) return;
    if (target->first) target->last->next = source->first;
    else target->first = source->first;
    target->last = source->last;
    source->first = 0;
}

INLINE void enter(Thread *thread) {
    current = thread;
    stamp = block->stamp | thread->id << OWNER_SHIFT;
}

static void run_thread(Fiber *fiber) {
    memcpy(fiber->geometry, thread_indices[current->id], 3 * sizeof(u32));
    memcpy(fiber->geometry + 3, block->index, 3 * sizeof(u32));
    fiber->geometry[12] = current->id;
    if (frame_size) memcpy(fiber->locals, initial_frame, frame_size);
    if (fiber->locals_written) memset(fiber->locals_written, 0, frame_size);
    current->screened_before = screened;
    ((void (*)(u64, u32 *, u64 *))plan.kernel)(plan.arguments, fiber->geometry, fiber->variables);
    thread_ended(current);
}

INLINE void switch_to(void **save, Thread *next);

static void fiber_main(void) {
    for (Fiber *fiber = current->fiber;;) {
        run_thread(fiber);
        Thread *next = pop(&block->ready);
        if (next && !next->fiber) {
            next->fiber = fiber;
            enter(next);
        } else {
            fiber->next_free = free_fibers;
            free_fibers = fiber;
            switch_to(&fiber->stack_pointer, next);
        }
    }
}

OUTLINE Fiber *new_fiber(void) {
    // The odd stride spreads the tops of the stacks over the cache's sets. Kernels do not recurse, so the size holds.
    enum { BATCH = 64, STAGGER = 5 * 64, TOUCHED = 8192 };
    static u8 *stacks;
    static u64 made;
    u64 stride = plan.stack_size + STAGGER;
    charge(MAX(TOUCHED, plan.stack_size / 8));
    if (made % BATCH == 0) {
        stacks = reserve(BATCH * stride);
        madvise(stacks, BATCH * stride, MADV_NOHUGEPAGE);
    }
    void **top = (void **)(stacks + (made++ % BATCH + 1) * stride);
    top[-2] = fiber_main;
    Fiber *fiber = allocate(sizeof(Fiber));
    *fiber = (Fiber){
        .stack_pointer = top - 2 - SAVED_REGISTERS,
        .locals = allocate(frame_size),
        .locals_written = plan.track_uninitialised ? allocate(frame_size) : 0,
        .variables = allocate(plan.variable_count * sizeof(u64)),
        .group_ends = allocate(plan.group_count * sizeof(u32)),
        .geometry = {[6] = plan.block_x, plan.block_y, plan.block_z, plan.grid_x, plan.grid_y, plan.grid_z},
    };
    return fiber;
}

// With no next thread, the scheduler goes on.
INLINE void switch_to(void **save, Thread *next) {
    if (next) {
        enter(next);
        if (!next->fiber) {
            next->fiber = free_fibers ? free_fibers : new_fiber();
            free_fibers = next->fiber->next_free;
        }
    }
    switch_stacks(save, next ? next->fiber->stack_pointer : scheduler_stack);
}

// Returns once something has made the current thread ready again.
INLINE void suspend(u32 site) {
    current->site = site;
    switch_to(&current->fiber->stack_pointer, pop(&block->ready));
}

// Lets the block's other ready threads run first.
static void give_way(u32 site) {
    if (!block->ready.first) return;
    push(&block->ready, current);
    suspend(site);
}

enum { SLICE = 1 << 14 };

static u64 idle_rounds;      // of waiting loops, since anything last changed
static bool someone_polled;  // in this rotation of the blocks
static u32 polling_site;

static void yield(u32 site) {
    push(&block->yielded, current);
    suspend(site);
}

EXPORT void rp_refuel(u32 site) {
    steps += SLICE - rp_fuel;
    rp_fuel = SLICE;
    idle_rounds = 0;
    check_limits(site);
    block->preempted = true;
    yield(site);
}

static void wait_for_change(u32 site) {
    if (++steps % SLICE == 0) check_limits(site);
    idle_rounds++;
    someone_polled = true;
    polling_site = site;
    yield(site);
}

// Ends a round of a loop that may be waiting for another thread. It is, if it read just what it read the round before.
// A `stateless` loop changes nothing itself, so it can only be waiting.
EXPORT void rp_poll(u32 stateless, u32 site) {
    bool same = current->polled == current->polled_before && (current->polled || stateless);
    current->polled_before = current->polled;
    current->polled = 0;
    if (same) {
        wait_for_change(site);
    } else if (--rp_fuel <= 0) {
        someone_polled = true;
        rp_refuel(site);
    }
}

INLINE void note_polled(u64 address, u64 value) { current->polled = combine(current->polled + address, value); }
