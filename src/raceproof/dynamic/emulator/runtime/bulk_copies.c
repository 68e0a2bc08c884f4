// Bulk and tensor copies (TMA), their reductions and multicasts, and st.async.

enum { MAX_BULK_BYTES = 256 << 10, SWIZZLE_UNIT = 16 };

static u8 in_transit[MAX_BULK_BYTES];

// A swizzle takes its pattern from the address. Each region is taken to start where the pattern does.
INLINE u64 swizzled(u64 address, u64 swizzle) {
    return swizzle ? address ^ (address >> 3 & swizzle - SWIZZLE_UNIT) : address;
}

// How one side of a copy is accessed.
typedef struct {
    u32 kind, site;
    u32 update, scalar, element_size;  // of a reduction
    u64 tile;                          // where a store's bytes come from
} Side;

static void reduce_into(u64 address, u64 size, const Side *side, const u8 *bytes) {
    for (u64 done = 0; done < size; done += side->element_size) {
        u64 old = 0, value = 0;
        Region *region = begin_access(address + done, side->element_size, side->kind, side->site);
        u64 at = move_window(region, address + done);
        u8 *place = check_piece(region, at, side->element_size, side->kind, side->site, 0, true);
        memcpy(&old, place, side->element_size);
        memcpy(&value, bytes + done, side->element_size);
        value = updated(side->update, side->scalar, side->element_size, old, value);
        memcpy(place, &value, side->element_size);
    }
}

static void move_span(u64 address, u64 size, const Side *side, u8 *bytes) {
    spend(CHUNK_STEPS / 8 + size / 8, side->site);
    if (side->kind & KIND_ATOMIC) reduce_into(address, size, side, bytes);
    else if (size) transfer(address, size, side->kind, side->site, bytes);
}

static void move_tile(u64 address, u64 size, u64 swizzle, const Side *side) {
    if (!swizzle) return move_span(address, size, side, in_transit);
    for (u64 done = 0; done < size; done += SWIZZLE_UNIT)
        move_span(swizzled(address + done, swizzle), SWIZZLE_UNIT, side, in_transit + done);
}

// Elements outside the tensor are not touched. A load fills them in.
static void move_box(u64 tensor, const TensorPlan *map, const int *corner, u64 size, const Side *side) {
    const AxisPlan *axes = (AxisPlan *)map->axes;
    u64 element = axes[0].stride, row_size = axes[0].count * element;
    i64 first = MAX(corner[0], 0), last = MIN(corner[0] + (i64)axes[0].count, (i64)axes[0].size);
    if (!(side->kind & KIND_WRITE)) memset(in_transit, map->fill, size);
    for (u64 row = 0; first < last && row < size / row_size; row++) {
        __int128 offset = first * element;
        bool inside = true;
        for (u64 axis = 1, rest = row; axis < map->rank; rest /= axes[axis++].count) {
            i64 index = corner[axis] + (i64)(rest % axes[axis].count * axes[axis].step);
            inside &= index >= 0 && index < (i64)axes[axis].size;
            offset += (__int128)index * axes[axis].stride;
        }
        if (!inside) continue;
        if (offset >= BIAS / 2) stop_with(CAUSE_WILD_POINTER, side->site, ~0ull, row_size);
        u64 start = row * row_size + (first - corner[0]) * element, length = (last - first) * element;
        for (u64 done = 0; plan.followed && side->kind & KIND_WRITE && done < length; done += element) {
            u64 source = swizzled(side->tile + start + done, map->swizzle);
            rp_inspect_copy(tensor + offset + done, source, element, element, 1, 1, side->site);
        }
        move_span(tensor + offset, length, side, in_transit + start);
    }
}

static void require_aligned(u64 address, u64 alignment, u64 size, u32 site) {
    if (address % alignment && plan.followed) report_fault(FAULT_MISALIGNED, address, size, alignment, KIND_READ, site);
    if (address % alignment) stop_with(CAUSE_MISALIGNED, site, address, size);
}

// `map` counts from 1, and the box is on the side that lies in global memory. Without a `barrier`, the copy joins a
// group. `update` is one more than an UPDATE_*, or 0.
EXPORT void rp_bulk_copy(u64 target, u64 source, u64 size, u32 map_number, u64 barrier, u32 ranks, u32 pair, u32 update,
                         u32 scalar, u32 element_size, u32 site) {
    const TensorPlan *map = map_number ? (TensorPlan *)plan.tensor_maps + map_number - 1 : 0;
    const int *corner = (int *)issuer()->registers;
    bool loads = barrier;
    u64 tile = loads ? target : source;
    if (plan.followed) inspect_place(tile, size, 1, loads ? KIND_WRITE : KIND_READ, site);
    region_for(tile, size, site);
    if (size > MAX_BULK_BYTES) stop_with(CAUSE_OUT_OF_BOUNDS, site, tile, size);
    require_aligned(tile, map ? TILE_ALIGNMENT : BULK_ALIGNMENT, size, site);
    require_aligned(loads ? source : target, BULK_ALIGNMENT, size, site);
    require_aligned(tile + size, BULK_ALIGNMENT, size, site);
    Side reading = {KIND_ASYNC, site};
    Side writing = {KIND_ASYNC | KIND_WRITE | (update ? KIND_ATOMIC : 0), site, update - 1, scalar, element_size};
    writing.tile = source;
    if (plan.followed && !loads && !map) rp_inspect_copy(target, source, size, size, 1, 1, site);
    u32 parity = loads ? owner_of(barrier)->rank & 1 : 0;
    EACH_BIT(rank, ranks == NO_MULTICAST ? 1 : ranks) {
        if (ranks != NO_MULTICAST) {
            target = rp_map_shared(target, rank);
            barrier = rp_map_shared(barrier, pair ? (rank & ~1) | parity : rank);
        }
        // PTX wants the mbarrier in the target's block. A run goes on if it is not, but proves nothing.
        schedule_dependent |= loads && !pair && owner_of(target) != owner_of(barrier);
        Landing *landing = loads ? begin_on_barrier(barrier, size, 0, site) : 0;
        if (!loads) begin_operation(agent_of_queue(BULK_SOURCES), issuer()->issued[GROUPS_BULK]);
        if (map && loads) move_box(source, map, corner, size, &reading);
        else move_tile(source, size, map ? map->swizzle : 0, &reading);
        if (!loads) begin_operation(agent_of_queue(GROUPS_BULK), issuer()->issued[GROUPS_BULK]++);
        operation.supersedes = !update;
        if (map && !loads) move_box(target, map, corner, size, &writing);
        else move_tile(target, size, map ? map->swizzle : 0, &writing);
        if (loads) end_on_barrier(landing);
        else end_operation();
    }
}

EXPORT void rp_async_store(u64 target, u64 value, u32 size, u64 barrier, u32 update, u32 site) {
    require_aligned(target, size, size, site);
    schedule_dependent |= owner_of(target) != owner_of(barrier);
    Landing *landing = begin_on_barrier(barrier, size, 0, site);
    Side writing = {KIND_ASYNC | KIND_WRITE | (update ? KIND_ATOMIC : 0), site, update - 1, SCALAR_INT, size};
    operation.supersedes = !update;
    move_span(target, size, &writing, (u8 *)&value);
    end_on_barrier(landing);
}
