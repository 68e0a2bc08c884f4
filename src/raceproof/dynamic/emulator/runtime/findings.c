// Reports conflicts and divergence, once for each pair of places.
//
// The variables of a conflict's earlier side are gone by the time it is found. So each conflict carries a key for
// that access, and a second run, which is given the keys, keeps the variables whenever it makes such an access.

typedef struct {
    u32 site, serial, agent, kind;
} Party;

static Table reported, watches;
static u64 finding_count, race_count, enough_accesses = ~0ull;

static u64 watch_key(Party party, u64 cell) {
    return combine(combine(party.site, cell), clock_key(party.serial, party.agent));
}

static void open_watches(void) {
    for (u64 index = 0; index < plan.watch_count; index++)
        table_obtain(&watches, ((u64 *)plan.watches)[index], 0, plan.variable_count * sizeof(u64));
}

static void keep_variables(Party party, u64 cell) {
    u64 *kept = table_find(&watches, watch_key(party, own_address(cell)), 0);
    if (kept) memcpy(kept, current->frame->slots, plan.variable_count * sizeof(u64));
}

// Races are told apart by their lines, and equal writes by their instructions.
static void pair_key(u32 tag, Party first, Party second, u64 key[2]) {
    u32 *lines = (u32 *)plan.lines;
    u64 one = tag == EVENT_RACE ? lines[first.site] : first.site;
    u64 other = tag == EVENT_RACE ? lines[second.site] : second.site;
    key[0] = MIN(one, other) << 32 | MAX(one, other);
    key[1] = tag << 8 | ((first.kind | second.kind) & KIND_PROBE);
}

static bool was_reported(u32 tag, Party first, Party second) {
    u64 key[2];
    pair_key(tag, first, second, key);
    return table_find(&reported, key[0], key[1]);
}

static u64 *put_party(u64 *words, Party party, const u64 *variables) {
    u64 head[] = {party.site, block_number(party.serial), thread_behind(party.serial, party.agent), party.kind,
                  variables != 0};
    memcpy(words, head, sizeof head);
    if (variables) memcpy(words + 5, variables, plan.variable_count * sizeof(u64));
    return words + 5 + (variables ? plan.variable_count : 0);
}

static void report_conflict(u32 tag, Party first, Party second, u64 address, u32 why) {
    if (was_reported(tag, first, second)) return;
    u64 key[2];
    pair_key(tag, first, second, key);
    table_obtain(&reported, key[0], key[1], 1);
    Region *region = regions + (address >> OFFSET_BITS);
    u64 watch = watch_key(first, own_address(address) & ~3ull), *kept = table_find(&watches, watch, 0);
    u64 head[] = {own_address(address), region->parent, region->parent_offset, watch, why};
    race_count += tag == EVENT_RACE;
    u64 words = 15 + (kept ? 2 * plan.variable_count : 0);
    charge(8 * words);
    u64 *event = memcpy(add_event(tag, words), head, sizeof head);
    put_party(put_party(event + 5, first, kept), second, kept ? current->frame->slots : 0);
    // Races near the one that was sought save replays of their own.
    enum { FURTHER_ACCESSES = 1 << 20 };
    if (tag == EVENT_RACE && key[0] == plan.sought) enough_accesses = accesses + accesses / 4 + FURTHER_ACCESSES;
    if (++finding_count == plan.last_finding) end_run();
}

// A thread that has gone on since is given without a frame, and so without variables.
_Noreturn static void end_in_divergence(u32 split, u32 rule, const Thread *first, const Thread *second) {
    u64 *event = add_event(EVENT_DIVERGENCE, 12 + 2 * plan.variable_count);
    *event++ = split;
    *event++ = rule;
    event = put_party(event, (Party){first->site, block->serial, first->id}, first->frame ? first->frame->slots : 0);
    put_party(event, (Party){second->site, block->serial, second->id}, second->frame ? second->frame->slots : 0);
    end_run();
}

_Noreturn static void report_divergence(u32 split, const Thread *first, const Thread *second) {
    end_in_divergence(split, 0, first, second);
}

_Noreturn static void report_forbidden(u32 rule, const Thread *first, const Thread *second) {
    end_in_divergence(SPLIT_FORBIDDEN, rule, first, second);
}

_Noreturn static void report_own_fault(u32 rule, u32 site) {
    current->site = site;
    report_forbidden(rule, current, current);
}
