// Fills memory that the user did not give.
//
// Each value depends only on the seed, the allocation and the offset. So a page can be filled when it is first touched,
// and holds the same whatever the schedule.

static u64 region_count;

static u64 pointer_to(u64 region, i64 offset) { return (region << OFFSET_BITS) + BIAS + offset; }
static i64 offset_of(u64 address) { return (address & ((1ull << OFFSET_BITS) - 1)) - BIAS; }

static i64 floor_divide(i64 x, i64 divisor) { return x / divisor - (x % divisor < 0); }

static u64 new_pointee(Region *holder, i64 offset) {
    if (holder->common_pointee) return holder->common_pointee;
    if (region_count == MAX_REGIONS - 1) rp_stop(CAUSE_ALLOCATIONS, NO_SITE);
    charge(sizeof(Region));
    regions[region_count] = (Region){
        .path = plan.loaded_shadow,
        .shadow = plan.loaded_shadow,
        .granule_bits = 2,
        .across_blocks = !plan.block_scope,
        .parent = holder - regions,
        .parent_offset = offset,
        .plan = holder->plan,
        .size = UNKNOWN_SIZE,
        .salt = combine(holder->salt, holder->plan->pointers_alias ? 0 : offset),
    };
    u64 pointer = pointer_to(region_count++, 0);
    if (holder->plan->pointers_alias) holder->common_pointee = pointer;
    return pointer;
}

// How far above the pattern's least value an integer of element `index` lies.
static u64 pattern_rise(const Region *region, i64 index, i64 offset) {
    const RegionPlan *pattern = region->plan;
    i64 span = pattern->span, rise;
    switch (pattern->filling) {
        case FILLING_RANDOM: return combine(region->salt, offset) % span;
        case FILLING_IOTA: return index - floor_divide(index, span) * span;
        case FILLING_PERMUTATION: {
            i64 run = floor_divide(index, span);
            return permute(index - run * span, span, combine(region->salt, run));
        }
        case FILLING_ASCENDING:
            if (__builtin_mul_overflow(index, (i64)pattern->step, &rise))
                return (index < 0) == ((i64)pattern->step < 0) ? span - 1 : 0;
            return MIN(MAX(rise, 0), span - 1);
        default: return 0;
    }
}

static u64 pattern_scalar(Region *region, u32 scalar, i64 index, i64 offset) {
    if (scalar == SCALAR_POINTER) return new_pointee(region, offset);
    if (is_float(scalar) && region->plan->filling == FILLING_RANDOM)
        return random_float(scalar, combine(region->salt, offset));
    i64 value = region->plan->low + pattern_rise(region, index, offset);
    return is_float(scalar) ? encode_float(scalar, value) : scalar == SCALAR_BOOL ? value & 1 : value;
}

static void fill_fields(Region *region, u8 *bytes, i64 start, i64 size) {
    static const FieldPlan word = {0, 4, SCALAR_INT};
    const RegionPlan *pattern = region->plan;
    bool typed = !region->parent && pattern->field_count;
    const FieldPlan *fields = typed ? (FieldPlan *)pattern->fields : &word;
    i64 stride = typed ? pattern->element_size : 4, count = typed ? pattern->field_count : 1;
    for (i64 index = floor_divide(start, stride); index * stride < start + size; index++) {
        for (const FieldPlan *field = fields; field < fields + count; field++) {
            i64 offset = index * stride + field->offset, width = MIN(field->size, 8), at = offset - start;
            if (at + width <= 0 || at >= size) continue;
            u64 bits = pattern_scalar(region, field->scalar, index, offset);
            if (likely(width == 4 && at >= 0 && at + 4 <= size)) {
                memcpy(bytes + at, &bits, 4);
                continue;
            }
            for (i64 byte = MAX(0, -at); byte < MIN(width, size - at); byte++) bytes[at + byte] = bits >> 8 * byte;
        }
    }
}

// Writes what the region holds at [start, start + size) into zeroed `bytes`.
static void fill_initial(Region *region, u8 *bytes, i64 start, i64 size) {
    const RegionPlan *pattern = region->plan;
    if (!region->parent) start -= pattern->skew;
    i64 given_low = MAX(start, 0), given_high = region->parent ? 0 : MIN(start + size, (i64)pattern->data_size);
    if (given_high - given_low < size) {
        if (pattern->filling != FILLING_NOISE) {
            fill_fields(region, bytes, start, size);
        } else {
            for (i64 at = 0; at < size; at += 8) {
                u64 noise = combine(region->salt, start + at) | 0x0101010101010101;
                memcpy(bytes + at, &noise, MIN(8, size - at));
            }
        }
    }
    if (given_low < given_high)
        memcpy(bytes + (given_low - start), (u8 *)pattern->data + given_low, given_high - given_low);
}
