// Switches between the threads of a block, which all run on one host thread.
//
// At a block barrier, generated code saves its registers in the thread's frame and goes on with the next thread itself.
// A thread that waits anywhere else, as in a shuffle, keeps the stack that it is on (a fiber), and the next gets
// another.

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
static Fiber *running_fiber, *free_fibers;
static Frame *free_frames;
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

_Static_assert(__builtin_offsetof(Frame, resume) == FRAME_RESUME && sizeof(Frame) == FRAME_SLOTS, "see abi.py");

OUTLINE Frame *new_frame(void) {
    Frame *frame = allocate(sizeof(Frame) + plan.slot_count * sizeof(u64));
    *frame = (Frame){
        .locals = allocate(locals_size),
        .locals_written = plan.track_uninitialised ? allocate(locals_size) : 0,
        .group_ends = allocate(plan.group_count * sizeof(u32)),
        .geometry = {[6] = plan.block_x, plan.block_y, plan.block_z, plan.grid_x, plan.grid_y, plan.grid_z},
    };
    frame->geometry[13] = plan.grid_x * plan.grid_y * plan.grid_z;
    return frame;
}

// The frame of a current thread that is at its start or at a block barrier.
INLINE Frame *current_frame(void) {
    screened = false;
    if (current->frame) return current->frame;
    Frame *frame = current->at_barrier = current->frame = free_frames ? free_frames : new_frame();
    free_frames = frame->next_free;
    frame->resume = 0;
    memcpy(frame->geometry, thread_indices[current->id], 3 * sizeof(u32));
    memcpy(frame->geometry + 3, block->index, 3 * sizeof(u32));
    frame->geometry[12] = current->id;
    if (locals_size) memcpy(frame->locals, initial_locals, locals_size);
    if (frame->locals_written) memset(frame->locals_written, 0, locals_size);
    return frame;
}

// For a thread that exits or waits at a block barrier. Gives the next thread's frame, unless that has its own stack.
INLINE Frame *hand_over(void) {
    if (!block->ready.first || block->ready.first->fiber) return 0;
    enter(pop(&block->ready));
    return current_frame();
}

static void switch_to(void **save, Thread *next);

static void fiber_main(void) {
    for (;;) {
        ((void (*)(u64, Frame *))plan.kernel)(plan.arguments, current_frame());
        running_fiber->next_free = free_fibers;
        free_fibers = running_fiber;
        switch_to(&running_fiber->stack_pointer, pop(&block->ready));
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
    fiber->stack_pointer = top - 2 - SAVED_REGISTERS;
    return fiber;
}

// With no next thread, the scheduler goes on.
static void switch_to(void **save, Thread *next) {
    if (!next) return switch_stacks(save, scheduler_stack);
    enter(next);
    running_fiber = next->fiber;
    next->fiber = 0;
    if (!running_fiber) {
        running_fiber = free_fibers ? free_fibers : new_fiber();
        free_fibers = running_fiber->next_free;
    }
    switch_stacks(save, running_fiber->stack_pointer);
}

// Returns once something has made the current thread ready again.
static void suspend(u32 site) {
    bool was_screened = screened;
    steps += SWITCH_STEPS;
    current->site = site;
    current->fiber = running_fiber;
    current->at_barrier = 0;
    switch_to(&running_fiber->stack_pointer, pop(&block->ready));
    current->at_barrier = current->frame;
    screened = was_screened;
}

// Stops a thread after a fault. It has not exited, so no barrier that waits for it will open.
_Noreturn static void freeze(u32 site) {
    enum { STEPS_AFTER_FAULT = 1 << 24 };
    if (!faulted) plan.max_steps = MIN(plan.max_steps, steps + STEPS_AFTER_FAULT);
    faulted = true;
    block->faulted_warps |= 1u << current->id / WARP_SIZE;
    suspend(site);
    abort();
}

// Lets the block's other ready threads run first.
static void give_way(u32 site) {
    if (!block->ready.first) return;
    push(&block->ready, current);
    suspend(site);
}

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
    spend(1, site);
    idle_rounds++;
    someone_polled = true;
    polling_site = site;
    yield(site);
}

// Of this rotation of the blocks: whether a thread waits for others of its cluster, and whether one may yet give up.
static bool someone_awaits, someone_may_give_up;

// For a wait that only the thread's cluster can end. No other block needs to be started for it.
static void await_others(u32 site, const struct PhaseBarrier *barrier, bool for_ever) {
    spend(1, site);
    idle_rounds++;
    someone_awaits = true;
    someone_may_give_up |= !for_ever;
    current->awaited = barrier;
    yield(current->awaited_at = site);
}

// Ends a round of a loop that may be waiting for another thread. It is, if it read just what it read the round before.
// A `stateless` loop changes nothing itself, so it can only be waiting.
EXPORT void rp_poll(u32 stateless, u32 round_steps, u32 site) {
    bool same = current->polled == current->polled_before && (current->polled || stateless);
    bool only_tested = current->awaited && current->polled && current->polled == current->tested;
    current->polled_before = current->polled;
    current->polled = current->tested = 0;
    if (same && only_tested) {
        await_others(current->awaited_at, current->awaited, stateless);
    } else if (same) {
        wait_for_change(site);
    } else if ((rp_fuel -= round_steps) <= 0) {
        someone_polled = true;
        rp_refuel(site);
    }
}

INLINE void note_polled(u64 address, u64 value) { current->polled = combine(current->polled + address, value); }

static void note_tested(u64 address, u64 phase, const struct PhaseBarrier *incomplete, u32 site) {
    note_polled(address, phase);
    current->tested = combine(current->tested + address, phase);
    current->awaited = incomplete;
    current->awaited_at = site;
}
