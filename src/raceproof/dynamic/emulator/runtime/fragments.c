// The values of mma and wmma, in a run that asks for them. ir/fragments.py says how the lanes hold a matrix.
//
// Generated code passes a thread's registers through its staging area: operands go in before an operation, and results
// come out after. Sums are taken in double precision and rounded once, where the hardware's order is unspecified.

enum { MAX_OPERAND_BYTES = 3 * MAX_FRAGMENT_BYTES, MAX_RESULT_BYTES = MAX_FRAGMENT_BYTES };
enum { MAX_FRAGMENT_ROWS = 32, MAX_FRAGMENT_COLUMNS = 32 };

// As `FragmentLayout`. `type` is a FACTOR_*.
typedef struct {
    u8 type, element_size, rows, columns, run, size, transposed, unused;
} Layout;

typedef struct {
    u8 operands[MAX_OPERAND_BYTES], results[MAX_RESULT_BYTES];
    u32 operand_origins[MAX_OPERAND_BYTES], result_origins[MAX_RESULT_BYTES];  // for each byte, if it is unwritten
    bool awaits_product;
} Staging;

static Staging *staging_of(const Frame *frame) {
    static Table stagings;
    static const Frame *last_frame;
    static Staging *last;
    if (frame != last_frame) last = table_obtain(&stagings, (u64)(last_frame = frame), 0, sizeof(Staging));
    return last;
}

INLINE Layout layout_of(u64 packed) { return __builtin_bit_cast(Layout, packed); }

EXPORT void rp_put_fragment(u32 offset, u32 size, u64 value) {
    if (plan.tensor_values) memcpy(staging_of(current->frame)->operands + offset, &value, size);
}

EXPORT u64 rp_get_fragment(u32 offset, u32 size, u32 scalar) {
    u64 value = 0;
    if (!plan.tensor_values) return rp_invent(scalar);
    memcpy(&value, staging_of(current->frame)->results + offset, size);
    return value;
}

EXPORT void rp_mark_fragment(u64 offset, u64 size, u64 origin, u64 bits, u32 site) {
    if (origin == WRITTEN) return;
    if (!plan.tensor_values) return note_unwritten(false, site);
    for (u64 byte = 0; byte < size; byte++)
        if ((u8)(bits >> 8 * byte)) staging_of(current->frame)->operand_origins[offset + byte] = origin;
}

// As `rp_inspect_load` does.
EXPORT u64 rp_fragment_marks(u64 offset, u64 size, u32 site) {
    u32 origin = WRITTEN, *marks = staging_of(current->frame)->result_origins + offset;
    loaded_bits = 0;
    for (u64 byte = 0; byte < size; byte++) {
        if (marks[byte]) origin = MIN(origin, marks[byte]);
        if (marks[byte]) loaded_bits |= 0xffull << 8 * byte;
    }
    return origin;
}

static u32 any_origin(const u32 *marks, u32 size) {
    for (u32 byte = 0; byte < size; byte++)
        if (marks[byte]) return marks[byte];
    return 0;
}

// Moves the bytes at `offset` of the thread's fragment to or from memory. The caller has checked them for races.
static void move_element(u64 address, u32 offset, u32 size, u32 kind, u32 site) {
    Staging *own = staging_of(current->frame);
    if (plan.followed && kind & KIND_WRITE) {
        u64 bits = 0, origin = any_origin(own->operand_origins + offset, size);
        for (u32 byte = 0; byte < size; byte++) bits |= own->operand_origins[offset + byte] ? 0xffull << 8 * byte : 0;
        rp_inspect_store(address, size, 1, origin ? origin : WRITTEN, bits, kind, site);
        memset(own->operand_origins + offset, 0, size * sizeof(u32));
    } else if (plan.followed) {
        u32 origin = rp_inspect_load(address, size, 1, kind, site);
        for (u32 byte = 0; byte < size; byte++) own->result_origins[offset + byte] = (u8)(loaded_bits >> 8 * byte) ? origin : 0;
    }
    Region *region = regions + (address >> OFFSET_BITS);
    for (u32 done = 0, length; done < size && is_stored(address, size); done += length) {
        u64 at = move_window(region, address + done);
        length = MIN(size - done, region->length - at);
        if (kind & KIND_WRITE) memcpy(window_data(region) + at, own->operands + offset + done, length);
        else memcpy(own->results + offset + done, window_data(region) + at, length);
    }
    steps += CELL_STEPS;
}

typedef struct {
    u32 row, column;
} Position;

INLINE Position position_of(Layout layout, u32 lane, u32 index) {
    u32 run = index / layout.run, down = layout.rows / 8;
    return (Position){lane / 4 + run % down * 8, ((run / down * 4 + lane % 4) * layout.run + index % layout.run) % layout.columns};
}

static void move_fragment(u64 address, u64 pitch, Layout layout, u32 kind, u32 site) {
    for (u32 index = 0, size = layout.element_size; index * size < layout.size; index++) {
        Position at = position_of(layout, current->id % WARP_SIZE, index);
        u64 distance = layout.transposed ? at.column * pitch + at.row * size : at.row * pitch + at.column * size;
        move_element(address + distance, index * size, size, kind, site);
    }
}

typedef struct {
    double values[MAX_FRAGMENT_ROWS][MAX_FRAGMENT_COLUMNS];
    u32 origins[MAX_FRAGMENT_ROWS][MAX_FRAGMENT_COLUMNS], row_origins[MAX_FRAGMENT_ROWS];
} WholeMatrix;

static double decode_element(u32 type, const u8 *bytes) {
    if (type == FACTOR_F64) return *(double *)bytes;
    if (type == FACTOR_F32) return *(float *)bytes;
    return type == FACTOR_S32 ? (double)*(int *)bytes : (double)decode_factor(type, bytes);
}

static u64 encode_element(u32 type, double x, bool saturates) {
    if (type == FACTOR_S32) return saturates ? (i64)MIN(MAX(x, INT32_MIN), INT32_MAX) : (i64)x;
    double largest = type == FACTOR_F16 ? 65504 : __FLT_MAX__;
    if (saturates) x = x == x ? MIN(MAX(x, -largest), largest) : 0;
    return encode_float(type == FACTOR_F16 ? SCALAR_HALF : type == FACTOR_F32 ? SCALAR_FLOAT : SCALAR_DOUBLE, x);
}

static void gather_matrix(WholeMatrix *matrix, Layout layout, Staging *const *lanes, u32 start) {
    memset(matrix->row_origins, 0, sizeof matrix->row_origins);
    for (u32 index = 0, size = layout.element_size; index < layout.rows * layout.columns / WARP_SIZE; index++) {
        for (u32 lane = 0, offset = start + index * size; lane < WARP_SIZE; lane++) {
            Position at = position_of(layout, lane, index);
            u32 origin = lanes[lane] && plan.followed ? any_origin(lanes[lane]->operand_origins + offset, size) : 0;
            matrix->values[at.row][at.column] = lanes[lane] ? decode_element(layout.type, lanes[lane]->operands + offset) : 0;
            matrix->origins[at.row][at.column] = origin;
            if (origin) matrix->row_origins[at.row] = origin;
        }
    }
}

// An element of the result is unwritten if its addend is, or anything in its row of one factor or column of the other.
static void multiply_for_warp(Layout left, Layout right, Layout addend, Layout result, bool saturates) {
    static WholeMatrix a, b, c;
    Staging *lanes[WARP_SIZE] = {};
    u32 live = block->warps[current->id / WARP_SIZE].live;
    EACH_BIT(lane, live) lanes[lane] = staging_of(block->threads[(current->id & -WARP_SIZE) + lane].frame);
    invented |= ~live != 0;
    gather_matrix(&a, left, lanes, 0);
    gather_matrix(&b, right, lanes, left.size);
    gather_matrix(&c, addend, lanes, left.size + right.size);
    EACH_BIT(lane, live) {
        for (u32 index = 0, size = result.element_size; index * size < result.size; index++) {
            Position at = position_of(result, lane, index);
            double sum = c.values[at.row][at.column];
            for (u32 along = 0; along < left.columns; along++) sum += a.values[at.row][along] * b.values[at.column][along];
            u64 bits = encode_element(result.type, sum, saturates);
            memcpy(lanes[lane]->results + index * size, &bits, size);
            u32 origin = c.origins[at.row][at.column] ?: a.row_origins[at.row] ?: b.row_origins[at.column];
            for (u32 byte = 0; byte < size; byte++) lanes[lane]->result_origins[index * size + byte] = origin;
        }
        if (plan.followed) memset(lanes[lane]->operand_origins, 0, sizeof lanes[lane]->operand_origins);
        lanes[lane]->awaits_product = false;
    }
    steps += 2 * result.rows * result.columns * left.columns;
}

// The first lane to go on after they have met computes the results of all.
EXPORT void rp_warp_product(u64 left, u64 right, u64 addend, u64 result, u32 saturates, u32 site) {
    if (!plan.tensor_values) return;
    staging_of(current->frame)->awaits_product = true;
    rp_warp(WARP_ALL, ~0u, 0, 0, 0, site);
    if (staging_of(current->frame)->awaits_product)
        multiply_for_warp(layout_of(left), layout_of(right), layout_of(addend), layout_of(result), saturates);
}
