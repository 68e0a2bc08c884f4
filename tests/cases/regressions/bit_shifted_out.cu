// expect: race
// args: --block 8 --grid 1
// why: the loop ends when its bit is shifted out, after 32 rounds
__global__ void bits(int *a) {
  int rounds = 0;
  for (unsigned bit = 1; bit != 0; bit <<= 1) rounds++;
  if (rounds == 32) a[0] = threadIdx.x; // RACE
}
