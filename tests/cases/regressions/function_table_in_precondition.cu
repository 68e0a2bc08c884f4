// expect: race
// args: --block 32 --grid 1
// why: the replay needs the table to hold the function that the precondition names
typedef int (*Step)(int);
__device__ int twice(int x) { return 2 * x; }
__device__ Step steps[1];
__global__ void apply(int *out) {
  __requires(steps[0] == twice);
  out[threadIdx.x / 2] = steps[0](threadIdx.x); // RACE
}
