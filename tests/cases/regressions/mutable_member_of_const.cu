// expect: race
// args: --block 2 --grid 1
// why: a mutable member of a const object can be written.
struct Cache { mutable int last; constexpr Cache() : last(0) {} };
__device__ const Cache cache;
__global__ void k() { cache.last = threadIdx.x; }  // RACE
