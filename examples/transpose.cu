// Transposes a square matrix through shared memory. Race-free for any number of tiles.
constexpr int TILE = 16;

__global__ void transpose(const float *in, float *out) {
    __shared__ float tile[TILE][TILE + 1];
    int width = gridDim.x * TILE;
    tile[threadIdx.y][threadIdx.x] = in[(blockIdx.y * TILE + threadIdx.y) * width + blockIdx.x * TILE + threadIdx.x];
    __syncthreads();
    out[(blockIdx.x * TILE + threadIdx.y) * width + blockIdx.y * TILE + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

void launch(const float *in, float *out, int tiles) { transpose<<<dim3(tiles, tiles), dim3(TILE, TILE)>>>(in, out); }
