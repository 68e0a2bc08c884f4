// Race-free only if no two entries of `target` are equal.
__global__ void scatter(const float *in, const int *target, float *out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[target[i]] = in[i];
}
