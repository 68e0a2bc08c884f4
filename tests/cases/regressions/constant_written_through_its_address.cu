// expect: race possible-race
// why: the host passes the address of the table, so a thread writes the entry that its neighbour reads
__constant__ float table[64];
__global__ void shift(float *out) { out[threadIdx.x] = table[threadIdx.x + 1]; }
void run() {
  float *out;
  cudaGetSymbolAddress((void **)&out, table);
  shift<<<1, 32>>>(out);
}
