// expect: race-free
// memory: safe
// args: --block 32 --grid 1
// why: a row of a tile of bytes is 16 bytes long, so the second tile starts 16 bytes past a 32-byte boundary
#include <mma.h>
using namespace nvcuda::wmma;
__device__ __align__(32) unsigned char factors[16][32];
__global__ void second_tile() {
  fragment<matrix_a, 16, 16, 16, unsigned char, row_major> tile;
  load_matrix_sync(tile, &factors[0][16], 32);
}
