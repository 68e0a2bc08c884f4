// What generated kernels call. Both the product and the oracle compile it; only the oracle's side has no PTX.

#ifdef __CUDACC__
#define COPIED(Type)
#define EITHER(host, ...) asm volatile(__VA_ARGS__)
#define SHARED(pointer) "r"((unsigned)__cvta_generic_to_shared(pointer))
#define RAISED(counter) ++counter
#else
// No verdict covers a round with a wrapped counter, so a division by zero voids that run.
#define RAISED(counter) (++counter, (void)(1 / (counter || sizeof counter < 4 || (decltype(counter))-1 < 0)), counter)
#endif

struct Item { int key; short low, high; int more[2]; COPIED(Item) };
struct Parts { int high, low; };
struct Matrix {
  int *first, pitch;
  __device__ int &operator()(int row, int column) const { return first[row * pitch + column]; }
};

__device__ inline Parts split(int whole, int base) { return {whole / base, whole % base}; }
__device__ inline int twice(int x) { return 2 * x; }
__device__ inline int halved(int x) { return x / 2; }
template <class T> __device__ void advance(T &x, int step) { if (step > 0) x += step; }
template <class T> __device__ T clamped(T x, int limit) { if (x < 0) return 0; if (x > limit) return limit; return x; }
__device__ inline void meet(bool wanted) { if (!wanted) return; __syncthreads(); }

#define BINARY(name, host, text) \
  __device__ inline unsigned name(unsigned x, unsigned y) { \
    unsigned z; EITHER(z = host, text : "=r"(z) : "r"(x), "r"(y)); return z; \
  }
BINARY(ptx_mad, x * 3 + y, "mad.lo.s32 %0, %1, 3, %2;")
BINARY(ptx_high, (long long)(int)x * (int)y >> 32, "mul.hi.s32 %0, %1, %2;")
BINARY(ptx_shift, y > 31 ? 0 : x << y, "shl.b32 %0, %1, %2;")
BINARY(ptx_field, (x + y) >> 1 & 7, "{ .reg .u32 w; add.u32 w, %1, %2; bfe.u32 %0, w, 1, 3; }")
BINARY(ptx_logic, (x & y) | 4, "lop3.b32 %0, %1, %2, 4, 0xea;")
BINARY(ptx_select, (int)x < (int)y ? x : 5, "{ .reg .pred p; setp.lt.s32 p, %1, %2; selp.b32 %0, %1, 5, p; }")

__device__ inline int load_global(int *p) { int x; EITHER(x = *p, "ld.global.u32 %0, [%1];" : "=r"(x) : "l"(p) : "memory"); return x; }
__device__ inline int load_shared(int *p) { int x; EITHER(x = *p, "ld.shared.u32 %0, [%1];" : "=r"(x) : SHARED(p) : "memory"); return x; }
__device__ inline void store_global(int *p, int x) { EITHER(*p = x, "st.global.u32 [%0+4], %1;" :: "l"(p - 1), "r"(x) : "memory"); }
__device__ inline void store_shared(int *p, int x) { EITHER(*p = x, "st.shared.u32 [%0], %1;" :: SHARED(p), "r"(x) : "memory"); }
__device__ inline void store_if(int wanted, int *p, int x) {
  EITHER(if (wanted) *p = x, "{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.u32 [%1], %2; }" :: "r"(wanted), "l"(p), "r"(x) : "memory");
}
__device__ inline void reduce_add(int *p, int x) { EITHER(atomicAdd(p, x), "red.add.s32 [%0], %1;" :: "l"(p), "r"(x) : "memory"); }
#define NAMED(name, place, arrival, text) \
  __device__ inline void name(int id, int count) { EITHER(named_barrier(place, id, count, arrival), text :: "r"(id), "r"(count) : "memory"); }
NAMED(bar_sync, PLACE, WAITS, "bar.sync %0, %1;")
NAMED(bar_arrive, PLACE, ARRIVES, "bar.arrive %0, %1;")
NAMED(bar_reduce, PLACE, REDUCES, "{ .reg .pred p; bar.red.or.pred p, %0, %1, 1; }")
NAMED(unaligned_sync, 0, WAITS, "barrier.sync %0, %1;")
__device__ inline void unaligned_block() { EITHER(block_barrier(0, SYNC, false), "barrier.sync 0;" ::: "memory"); }
