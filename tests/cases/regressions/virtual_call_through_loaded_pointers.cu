// expect: unknown
// memory: unknown
// args: --block 1 --grid 1 --assume "length(holder) == 1"
// why: the object and its table are made up by the run, so following them is no overrun of `holder`
struct Counter {
  int count;
  __device__ virtual void add(int step) { count += step; }
  __device__ virtual void subtract(int step) { count -= step; }
};
__device__ Counter *make() { return new Counter; }
__global__ void use(Counter **holder) { (*holder)->subtract(1); }
