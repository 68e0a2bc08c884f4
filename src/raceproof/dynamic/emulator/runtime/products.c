// wgmma: the bytes that a matrix descriptor covers, and the product itself.
//
// All 128 threads of a warpgroup issue a product, and what it reads must be ordered before each of them. The first to
// come reads the matrices and notes who had written them. The others need only compare their clocks with those writers.

enum { MAX_ROWS = 256, MAX_DEPTH = 64, DENSE_DEPTH = 32, CORE_ROWS = 8, CORE_BYTES = 16, PRODUCT_ROWS = 64 };
enum { WRITER_PLACES = 1 << 11 };

// As `SharedMatrix` in the IR. Generated code fills these in before each operation.
typedef struct {
    u64 address, rows, depth, element_size, leading, stride, swizzle, transposed;
} Matrix;

typedef struct Writers {
    u32 count;
    bool overflowed;
    u16 places[WRITER_PLACES];  // a hash table of numbers in `found`, counted from 1
    struct {
        Record record;
        u64 cell;
    } found[WRITER_PLACES / 2];
} Writers;

typedef struct Product {
    struct Product *next;
    u32 warpgroup, number;
    Matrix matrices[2];
    Writers writers;
    float left[PRODUCT_ROWS][DENSE_DEPTH], right[MAX_ROWS][DENSE_DEPTH];
} Product;

static Matrix described[2];
static Product *free_products;

EXPORT void rp_describe(u32 which, u64 address, u32 rows, u32 depth, u32 element_size, u32 leading, u32 stride,
                        u32 swizzle, u32 transposed) {
    described[which] =
        (Matrix){address, MIN(rows, MAX_ROWS), depth, element_size, leading, stride, swizzle, transposed};
}

static void note_writer(const Record *old, u64 cell) {
    Writers *writers = operation.writers;
    u32 place = combine(old->site, clock_key(old->serial, old->agent)) % WRITER_PLACES;
    for (; writers->places[place]; place = (place + 1) % WRITER_PLACES) {
        Record *known = &writers->found[writers->places[place] - 1].record;
        if (known->site != old->site || known->serial != old->serial || known->agent != old->agent) continue;
        if (old->time <= known->time) return;
        break;
    }
    if (!writers->places[place] && writers->count < WRITER_PLACES / 2) writers->places[place] = ++writers->count;
    if (writers->places[place]) writers->found[writers->places[place] - 1] = (typeof(*writers->found)){*old, cell};
    else writers->overflowed = true;
}

// Where the 16 bytes lie that start at this row and this byte along K. They run along the rows if it is transposed.
static u64 place_in(const Matrix *matrix, u64 row, u64 byte) {
    u64 width = MAX(matrix->swizzle, CORE_BYTES), offset;
    if (matrix->transposed) {
        u64 across = row * matrix->element_size, along = byte / matrix->element_size;
        offset = across % width + along % CORE_ROWS * width;
        offset += across / width * (matrix->swizzle ? matrix->leading : matrix->stride);
        offset += along / CORE_ROWS * (matrix->swizzle ? matrix->stride : matrix->leading);
    } else {
        offset = row / CORE_ROWS * matrix->stride + row % CORE_ROWS * width;
        offset += matrix->swizzle ? byte : byte / CORE_BYTES * matrix->leading;
    }
    return swizzled(matrix->address + offset, matrix->swizzle);
}

static void read_matrix(const Matrix *matrix, u8 (*bytes)[MAX_DEPTH], u32 site) {
    u64 size = matrix->element_size, rows_each = matrix->transposed ? CORE_BYTES / size : 1;
    require_aligned(matrix->address, CORE_BYTES, CORE_BYTES, site);
    for (u64 row = 0; row < matrix->rows; row += rows_each) {
        for (u64 byte = 0; byte < matrix->depth; byte += CORE_BYTES / rows_each) {
            u8 core[CORE_BYTES];
            transfer(place_in(matrix, row, byte), CORE_BYTES, KIND_ASYNC, site, core);
            for (u64 each = 0; each < rows_each; each++)
                memcpy(bytes[row + each] + byte, core + each * size, CORE_BYTES / rows_each);
        }
    }
    spend(matrix->rows * matrix->depth, site);
}

static u32 size_of_factor(u32 type) {
    return type == FACTOR_TF32 ? 4 : type == FACTOR_F16 || type == FACTOR_BF16 ? 2 : 1;
}

static float decode_factor(u32 type, const u8 *bytes) {
    u32 bits = 0;
    memcpy(&bits, bytes, size_of_factor(type));
    switch (type) {
        case FACTOR_F16: return decode_float(SCALAR_HALF, bits);
        case FACTOR_BF16: return float_of_bits(bits << 16);
        case FACTOR_TF32: return float_of_bits(bits & -(1 << 13));
        case FACTOR_E5M2: return decode_float(SCALAR_HALF, bits << 8);
        case FACTOR_E4M3:
            if ((bits & 0x7f) == 0x7f) return __builtin_nanf("");
            return 256 * decode_float(SCALAR_HALF, (bits & 0x80) << 8 | (bits & 0x7f) << 7);
        case FACTOR_S8: return (int8_t)bits;
        default: return bits;
    }
}

static void load_factor(const Matrix *matrix, u32 type, float (*values)[DENSE_DEPTH], u32 site) {
    static u8 bytes[MAX_ROWS][MAX_DEPTH];
    read_matrix(matrix, bytes, site);
    for (u64 row = 0; row < matrix->rows; row++)
        for (u32 byte = 0, size = size_of_factor(type); byte < DENSE_DEPTH; byte += size)
            values[row][byte / size] = decode_factor(type, bytes[row] + byte);
}

// How many products every thread of the warpgroup has issued. A thread that does not exist has issued none.
static u32 issued_by_all(u32 warpgroup) {
    u32 first = warpgroup * WARPGROUP_SIZE, least = first + WARPGROUP_SIZE > block_size ? 0 : ~0u;
    for (u32 id = first; least && id < first + WARPGROUP_SIZE; id++)
        least = MIN(least, block->issuers[id].issued[GROUPS_PRODUCTS]);
    steps += WARPGROUP_SIZE;
    return least;
}

// No product is over before all its threads have issued it.
static void await_warpgroup(u32 products, u32 site) {
    u32 warpgroup = current->id / WARPGROUP_SIZE, *known = block->products_issued + warpgroup;
    while (*known < products && (*known = issued_by_all(warpgroup)) < products) await_others(site, 0, true);
}

static void retire_products(bool all) {
    for (Product **link = &block->products; *link;) {
        Product *product = *link;
        if (all || product->number < issued_by_all(product->warpgroup)) {
            *link = product->next;
            product->next = free_products;
            free_products = product;
        } else {
            link = &product->next;
        }
    }
}

static void check_writers(const Writers *writers, u32 site) {
    Record now = record_of_access(KIND_ASYNC, site);
    for (u32 index = 0; index < writers->count; index++) {
        const Record *old = &writers->found[index].record;
        u64 cell = writers->found[index].cell;
        u32 why = why_racing(regions + (cell >> OFFSET_BITS), old, &now, cell);
        Party writer = {old->site, old->serial, old->agent, old->kind},
              reader = {site, now.serial, current->id, now.kind};
        if (why) report_conflict(EVENT_RACE, writer, reader, cell, why);
    }
    spend(writers->count * CELL_STEPS, site);
}

static Product *issue_product(u32 left_type, u32 right_type, u32 site) {
    u32 warpgroup = current->id / WARPGROUP_SIZE, number = issuer()->issued[GROUPS_PRODUCTS]++;
    begin_operation(agent_of_queue(GROUPS_PRODUCTS), number);
    Product *product = block->products;
    while (product && (product->warpgroup != warpgroup || product->number != number ||
                       memcmp(product->matrices, described, sizeof described)))
        product = product->next;
    if (product && !product->writers.overflowed) {
        check_writers(&product->writers, site);
    } else {
        if (!product) {
            issuer()->issued[GROUPS_PRODUCTS]--;
            retire_products(false);
            issuer()->issued[GROUPS_PRODUCTS]++;
            product = free_products ? free_products : allocate(sizeof(Product));
            free_products = product->next;
            memset(product, 0, __builtin_offsetof(Product, writers.found));
            product->next = block->products;
            product->warpgroup = warpgroup;
            product->number = number;
            memcpy(product->matrices, described, sizeof described);
            block->products = product;
            operation.writers = &product->writers;
        }
        if (described[0].rows) load_factor(described, left_type, product->left, site);
        load_factor(described + 1, right_type, product->right, site);
    }
    end_operation();
    note_change();
    return product;
}

// The four lanes of a quad hold two rows of a left factor that is in registers.
static void gather_rows(u32 type, float rows[2][DENSE_DEPTH], u32 site) {
    u32 size = size_of_factor(type), words[2][DENSE_DEPTH / 4];
    rp_warp(WARP_ALL, ~0u, 0, 0, 0, site);
    for (u32 lane = 0; lane < 4 && (current->id | 3) < block_size; lane++) {
        u32 *own = block->issuers[(current->id & ~3) + lane].registers + MAX_ACCUMULATORS;
        for (u32 part = 0; part < 4; part++) words[part % 2][part / 2 * 4 + lane] = own[part];
    }
    rp_warp(WARP_ALL, ~0u, 0, 0, 0, site);
    for (u32 half = 0; half < 2; half++)
        for (u32 byte = 0; byte < DENSE_DEPTH; byte += size)
            rows[half][byte / size] = decode_factor(type, (u8 *)words[half] + byte);
}

static void add_to_accumulator(u32 *registers, u32 index, u32 scalar, double sum, bool accumulates) {
    if (scalar == SCALAR_INT) {
        registers[index] = (accumulates ? registers[index] : 0) + (u32)(i64)sum;
    } else if (scalar == SCALAR_FLOAT) {
        registers[index] = bits_of_float(sum + (accumulates ? float_of_bits(registers[index]) : 0));
    } else {
        u16 *half = (u16 *)registers + index;
        *half = encode_float(SCALAR_HALF, sum + (accumulates ? decode_float(SCALAR_HALF, *half) : 0));
    }
}

// The accumulator is in the thread's registers. A left factor with no rows follows it there.
EXPORT void rp_multiply(u32 scalar, u32 left_type, u32 right_type, u32 accumulates, u32 negated, u32 sparse, u32 site) {
    Matrix matrices[2] = {described[0], described[1]};
    float rows[2][DENSE_DEPTH];
    if (!matrices[0].rows) gather_rows(left_type, rows, site);
    memcpy(described, matrices, sizeof matrices);
    Product *product = issue_product(left_type, right_type, site);
    u32 lane = current->id % WARP_SIZE, top = current->id % WARPGROUP_SIZE / WARP_SIZE * 16 + lane / 4;
    for (u32 half = 0; matrices[0].rows && half < 2; half++)
        memcpy(rows[half], product->left[top + 8 * half], sizeof *rows);
    u32 depth = DENSE_DEPTH / size_of_factor(right_type), count = matrices[1].rows / 2;
    for (u32 index = 0; index < count; index++) {
        const float *row = rows[index / 2 % 2], *column = product->right[index / 4 * 8 + lane % 4 * 2 + index % 2];
        double sum = 0;
        for (u32 along = 0; along < depth; along++) sum += (double)row[along] * column[along];
        add_to_accumulator(issuer()->registers, index, scalar, negated ? -sum : sum, accumulates);
    }
    invented |= sparse || right_type == FACTOR_B1;
    spend(count * depth, site);
}

EXPORT void rp_register_conflict(u32 happens, u32 product_site, u32 site) {
    Party product = {product_site, block->serial, current->id, KIND_WRITE | KIND_ASYNC};
    if (happens) report_conflict(EVENT_RACE, product, (Party){site, block->serial, current->id, KIND_READ}, 0, 0);
}
