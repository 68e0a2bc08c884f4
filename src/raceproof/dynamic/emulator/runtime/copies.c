// memmove, memset, and asynchronous copies.
//
// An asynchronous copy moves its bytes at once, but as another agent, whose time counts the thread's copies. So it
// is unordered with everything, its own thread included, until a wait teaches that thread's clock about it.

enum { CHUNK = 256 };

// In lock-step, the lanes meet at `position` between reading and writing.
EXPORT void rp_copy(u64 target, u64 source, u64 size, u64 source_size, u32 kind, u32 position, u32 site) {
    source_size = MIN(size, source_size);
    if (plan.followed && !(is_stored(target, size) && (!source_size || is_stored(source, source_size)))) return;
    if (source_size) region_for(source, source_size, site);
    if (size) region_for(target, size, site);
    bool backwards = target > source && target - source < size;
    for (u64 done = 0, length; done < size; done += length) {
        u8 bytes[CHUNK];
        if (done) spend(CHUNK_STEPS, site);
        length = MIN(CHUNK, size - done);
        u64 start = backwards ? size - done - length : done;
        u64 read = start < source_size ? MIN(length, source_size - start) : 0;
        if (read) transfer(source + start, read, kind | KIND_READ, site, bytes);
        memset(bytes + read, 0, length - read);
        if (plan.lock_step) rp_step(position, site);
        transfer(target + start, length, kind | KIND_WRITE, site, bytes);
    }
    if (kind & KIND_ASYNC) current->copies++;
}

EXPORT void rp_fill(u64 target, u32 byte, u64 size, u32 site) {
    u8 bytes[CHUNK];
    memset(bytes, byte, CHUNK);
    if (plan.followed && !is_stored(target, size)) return;
    if (size) region_for(target, size, site);
    for (u64 done = 0; done < size; done += CHUNK) {
        if (done) spend(CHUNK_STEPS, site);
        transfer(target + done, MIN(CHUNK, size - done), KIND_WRITE, site, bytes);
    }
}

EXPORT void rp_commit_copies(void) {
    current->frame->group_ends[current->groups++ % plan.group_count] = current->copies;
}

EXPORT void rp_wait_copies(u32 pending) {
    if (current->groups <= pending) return;
    u32 done = current->frame->group_ends[(current->groups - pending - 1) % plan.group_count];
    if (done) clock_raise(&current->clock, block->serial, COPIER + current->id, done);
}
