// Tensor cores' loads and stores. Unless the run asks for their values, they are only checked, and it is `invented`.

// Any lane may touch any byte, so each is taken to touch them all.
EXPORT void rp_tile(u64 address, u32 rows, u64 row_size, u64 pitch, u32 layout, u64 fragment, u32 kind, u32 site) {
    if (fragment && plan.tensor_values) move_fragment(address, pitch, layout_of(fragment), kind, site);
    else invented = true;
    // In a long run two lanes stand for the rest. If one of the rest exits before a barrier, the run starts again.
    if (plan.sample_lanes && current->id % WARP_SIZE > 1 && !(~block->warps[current->id / WARP_SIZE].live & 3)) {
        screened = true;
        return;
    }
    tile_dealing = combine(combine(layout, address), pitch);
    for (u64 row = 0; row < rows; row++) {
        u64 start = address + row * pitch;
        if ((start ^ address) >> OFFSET_BITS) stop_with(CAUSE_WILD_POINTER, site, start, row_size);
        transfer(start, row_size, kind | KIND_TILE, site, 0);
    }
    rp_fuel -= rows * row_size;
}

// ldmatrix and stmatrix. Each lane moves two 16-bit elements of each 8 x 8 matrix, from rows that other lanes name.
EXPORT void rp_matrix_rows(u64 address, u32 matrices, u32 transposed, u32 has_model, u32 kind, u32 site) {
    u32 lane = current->id % WARP_SIZE, size = transposed ? 2 : 4;
    invented |= !(has_model && plan.tensor_values);
    for (u32 matrix = 0; matrix < matrices; matrix++) {
        for (u32 part = 0; part <= transposed; part++) {
            u32 row = transposed ? lane % 4 * 2 + part : lane / 4, column = transposed ? lane / 4 : lane % 4 * 2;
            u64 start = rp_warp(WARP_SHUFFLE_IDX, ~0u, address, 8 * matrix + row, WARP_SIZE - 1, site);
            tile_dealing = lane;
            named_by = (i64)(8 * matrix + row) - lane;
            transfer(start + 2 * column, size, kind | KIND_TILE, site, 0);
            if (has_model && plan.tensor_values) move_element(start + 2 * column, 4 * matrix + 2 * part, size, kind, site);
            named_by = 0;
        }
    }
}
