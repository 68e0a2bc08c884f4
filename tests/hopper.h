// Short names for Hopper's and Blackwell's PTX, for the tests' kernels.
typedef unsigned u32;
typedef unsigned long long u64;
struct alignas(64) Map { u64 opaque[16]; };

#define PTX(...) asm volatile(__VA_ARGS__)
#define WINDOW(p) "r"((u32)__cvta_generic_to_shared(p))
#define CLUSTER_SYNC PTX("barrier.cluster.arrive; barrier.cluster.wait;")
#define RELAXED_CLUSTER_SYNC PTX("barrier.cluster.arrive.relaxed; barrier.cluster.wait;")
#define PROXY_FENCE PTX("fence.proxy.async;")
#define INIT_FENCE PTX("fence.mbarrier_init.release.cluster;")
#define INIT(bar, count) PTX("mbarrier.init.shared.b64 [%0], %1;" ::WINDOW(bar), "r"(count))
#define ARRIVE(bar) PTX("mbarrier.arrive.shared.b64 _, [%0];" ::WINDOW(bar))
#define EXPECT(bar, bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::WINDOW(bar), "r"(bytes))
#define WAIT_AS(how, bar, parity) \
  PTX("{ .reg .pred p; L: mbarrier.try_wait.parity" how ".shared.b64 p, [%0], %1; @!p bra L; }" ::WINDOW(bar), "r"(parity))
#define WAIT(bar, parity) WAIT_AS("", bar, parity)
#define ARRIVE_AS(how, bar, rank)                                                                          \
  PTX("{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive" how ".shared::cluster.b64 _, [a]; }" \
      ::WINDOW(bar), "r"(rank))
#define ARRIVE_IN(bar, rank) ARRIVE_AS("", bar, rank)
#define ON_BARRIER ".shared::cluster.global.mbarrier::complete_tx::bytes"
#define LOAD(to, from, bytes, bar) \
  PTX("cp.async.bulk" ON_BARRIER " [%0], [%1], %2, [%3];" ::WINDOW(to), "l"(from), "r"(bytes), WINDOW(bar))
#define MULTICAST(to, from, bytes, bar, mask)                                        \
  PTX("cp.async.bulk" ON_BARRIER ".multicast::cluster [%0], [%1], %2, [%3], %4;" \
      ::WINDOW(to), "l"(from), "r"(bytes), WINDOW(bar), "h"((unsigned short)(mask)))
#define LOAD_BOX(to, map, x, y, bar)                                            \
  PTX("cp.async.bulk.tensor.2d" ON_BARRIER " [%0], [%1, {%2, %3}], [%4];" \
      ::WINDOW(to), "l"(&map), "r"(x), "r"(y), WINDOW(bar))
#define STORE(to, from, bytes) \
  PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to), WINDOW(from), "r"(bytes))
#define STORE_BOX(map, x, y, from) \
  PTX("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(x), "r"(y), WINDOW(from))
#define ADD_ALL(to, from, bytes) \
  PTX("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], %2;" ::"l"(to), WINDOW(from), "r"(bytes))
#define COMMIT PTX("cp.async.bulk.commit_group;")
#define WAIT_GROUPS(n) PTX("cp.async.bulk.wait_group " #n ";")
#define WAIT_SOURCES(n) PTX("cp.async.bulk.wait_group.read " #n ";")

#define DESCRIBE(p, leading, stride, swizzle) \
  ((__cvta_generic_to_shared(p) & 0x3ffff) >> 4 | (u64)(leading) << 12 | (u64)(stride) << 28 | (u64)(swizzle) << 62)
#define PRODUCT_FENCE PTX("wgmma.fence.sync.aligned;")
#define PRODUCT_COMMIT PTX("wgmma.commit_group.sync.aligned;")
#define PRODUCT_WAIT(n) PTX("wgmma.wait_group.sync.aligned " #n ";")
#define M64N8K16 "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, "
#define ACCUMULATOR(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define PRODUCT_AS(transposes, d, a, b) PTX(M64N8K16 "%4, %5, 1, 1, 1, " transposes ";" : ACCUMULATOR(d) : "l"(a), "l"(b))
#define PRODUCT(d, a, b) PRODUCT_AS("0, 0", d, a, b)
#define PRODUCT_OF_REGISTERS(d, a, b) \
  PTX(M64N8K16 "{%4, %5, %6, %7}, %8, 1, 1, 1, 0;" : ACCUMULATOR(d) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

#define ALLOCATE(p) PTX("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" ::WINDOW(p))
#define BEFORE_SYNC PTX("tcgen05.fence::before_thread_sync;")
#define AFTER_SYNC PTX("tcgen05.fence::after_thread_sync;")
#define MULTIPLY(d, a, b, n) \
  PTX("tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, 1;" ::"r"(d), "l"(a), "l"(b), "r"(16 | (n) << 14 | 8 << 24))
#define TENSOR_COMMIT(bar) PTX("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::WINDOW(bar))
#define TENSOR_LOAD(x, at) PTX("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];" : "=r"(x) : "r"(at))
#define TENSOR_WAIT PTX("tcgen05.wait::ld.sync.aligned;")

template <class T> __device__ T *in_block(T *p, int rank) { return (T *)__nvvm_mapa(p, rank); }
__device__ inline bool elected() {
  u32 leader;
  PTX("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(leader));
  return leader;
}
