// Sums 256 values per block. The barrier stands inside the branch, so half of the threads miss it.
__global__ void reduce(const float *in, float *out) {
    __shared__ float partial[256];
    partial[threadIdx.x] = in[blockIdx.x * 256 + threadIdx.x];
    __syncthreads();
    for (int half = 128; half > 0; half /= 2) {
        if (threadIdx.x < half) {
            partial[threadIdx.x] += partial[threadIdx.x + half];
            __syncthreads();
        }
    }
    __syncthreads();
    if (threadIdx.x == 0) out[blockIdx.x] = partial[0];
}

void launch(const float *in, float *out, int blocks) { reduce<<<blocks, 256>>>(in, out); }
