// expect: race-free
// memory: uninitialised
// args: --block 128 --grid 1
// why: only even elements are written, and 255 less an even byte is odd
__global__ void backwards(int *out, const int *in) {
  __shared__ int s[256];
  s[2 * threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = s[255 - (unsigned char)(2 * in[threadIdx.x])]; // FAULT
}
