// memory: out-of-bounds
// args: --block 1 --grid 1
// why: %s reads on to a zero, and the array has none.
__global__ void k() {
  char text[2] = {'o', 'k'};
  printf("%s", text);  // FAULT
}
