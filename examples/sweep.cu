// Sums the rows of a 32-column matrix. One round's reads race with the next round's write.
__global__ void sweep(const float *in, float *out, int rounds) {
    __shared__ float tile[32];
    float sum = 0;
    for (int r = 0; r < rounds; r++) {
        tile[threadIdx.x] = in[r * 32 + threadIdx.x];
        __syncthreads();
        for (int k = 0; k < 32; k++) sum += tile[k];
    }
    out[threadIdx.x] = sum;
}

void launch(const float *in, float *out, int rounds) { sweep<<<1, 32>>>(in, out, rounds); }
