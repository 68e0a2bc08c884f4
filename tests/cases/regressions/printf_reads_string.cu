// expect: race
// args: --block 2 --grid 1
// why: %s reads the bytes that thread 1 writes.
__global__ void k(char* text) {
  if (threadIdx.x == 0) printf("%s", text);  // RACE
  if (threadIdx.x == 1) text[0] = 0;  // RACE
}
