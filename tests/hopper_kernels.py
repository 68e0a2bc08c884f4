"""Short spellings of Hopper's and Blackwell's instructions, from which the tests of pipelines build kernels."""

from loaded import File
from raceproof.checker.verdict import check_kernel
from raceproof.core.expression import parse
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.passes.launch_binding import bind_launch

PRELUDE = r"""
typedef unsigned u32;
typedef unsigned long long u64;
#define D __device__ __forceinline__
#define A(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define FENCE A("fence.proxy.async;");
#define SYNC __syncthreads();
#define CLUSTER A("barrier.cluster.arrive; barrier.cluster.wait;");
#define COMMIT A("cp.async.bulk.commit_group;");
#define DRAIN(n) A("cp.async.bulk.wait_group " #n ";");
#define DRAIN_READS(n) A("cp.async.bulk.wait_group.read " #n ";");
#define PRODUCTS(n) asm volatile("wgmma.wait_group.sync.aligned " #n ";" : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w));
#define BEFORE A("tcgen05.fence::before_thread_sync;");
#define AFTER A("tcgen05.fence::after_thread_sync;");
#define FOR(k, n) for (int k = 0; k < (n); ++k)
D u32 sh(const void *p) { return __cvta_generic_to_shared(p); }
D u32 in_block(const void *p, u32 rank) {
  u32 a; asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(a) : "r"(sh(p)), "r"(rank)); return a; }
D u32 block_rank() { u32 r; asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(r)); return r; }
D bool elected() {
  u32 e; asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(e)); return e; }
D void init(u64 *b, u32 n) { A("mbarrier.init.shared.b64 [%0], %1;", "r"(sh(b)), "r"(n)); }
D u64 arrive(u64 *b) {
  u64 token; asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(token) : "r"(sh(b))); return token; }
D void arrive_relaxed(u64 *b) { A("mbarrier.arrive.relaxed.cta.shared.b64 _, [%0];", "r"(sh(b))); }
D void arrive_in(u64 *b, u32 rank) { A("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(in_block(b, rank))); }
D void release_to(u64 *b, u32 rank) {
  A("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", "r"(in_block(b, rank))); }
D void expect(u64 *b, u32 n) { A("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(sh(b)), "r"(n)); }
D void expect_only(u64 *b, u32 n) { A("mbarrier.expect_tx.shared.b64 [%0], %1;", "r"(sh(b)), "r"(n)); }
#define SPIN(test, kind, b, x) A("{ .reg .pred p; L: " test " p, [%0], %1; @!p bra L; }", "r"(sh(b)), kind(x))
D void wait(u64 *b, u32 parity) { SPIN("mbarrier.try_wait.parity.shared.b64", "r", b, parity); }
D void acquire(u64 *b, u32 parity) { SPIN("mbarrier.try_wait.parity.acquire.cluster.shared.b64", "r", b, parity); }
D void wait_token(u64 *b, u64 token) { SPIN("mbarrier.try_wait.shared.b64", "l", b, token); }
D bool peek(u64 *b, u32 parity) {
  u32 e; asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                      : "=r"(e) : "r"(sh(b)), "r"(parity)); return e; }
#define BULK "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
D void load(void *to, const void *from, u32 n, u64 *b) {
  A(BULK " [%0], [%1], %2, [%3];", "r"(sh(to)), "l"(from), "r"(n), "r"(sh(b))); }
D void multicast(void *to, const void *from, u32 n, u64 *b, unsigned short mask) {
  A(BULK ".multicast::cluster [%0], [%1], %2, [%3], %4;", "r"(sh(to)), "l"(from), "r"(n), "r"(sh(b)), "h"(mask)); }
D void store(void *to, const void *from, u32 n) {
  A("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;", "l"(to), "r"(sh(from)), "r"(n)); }
D void add_to(void *to, const void *from, u32 n) {
  A("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%0], [%1], %2;", "l"(to), "r"(sh(from)), "r"(n)); }
D void put(const int *p, u32 rank, int x) { A("st.shared::cluster.u32 [%0], %1;", "r"(in_block(p, rank)), "r"(x)); }
D int get(const int *p, u32 rank) {
  int x; asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(x) : "r"(in_block(p, rank))); return x; }
D void send(const int *p, u32 rank, int x, u64 *b) {
  A("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];",
    "r"(in_block(p, rank)), "r"(x), "r"(in_block(b, rank))); }
D void meet(int id, int threads) { A("bar.sync %0, %1;", "r"(id), "r"(threads)); }
D void signal(int id, int threads) { A("bar.arrive %0, %1;", "r"(id), "r"(threads)); }
D u64 describe(const void *p) { return (sh(p) & 0x3ffff) >> 4 | 8ull << 16 | 16ull << 32; }
D void product(float4 &d, const int *tile) {  // 2048 bytes of A, then 256 of B
  asm volatile("wgmma.fence.sync.aligned;"
               "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;"
               "wgmma.commit_group.sync.aligned;"
               : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "l"(describe(tile)), "l"(describe(tile + 512))); }
#if __CUDA_ARCH__ >= 1000
D void allocate(u32 *p) { A("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;", "r"(sh(p))); }
D void deallocate(u32 cells) { A("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;", "r"(cells)); }
D void multiply(u32 cells, const int *tile) {  // 4096 bytes of A, then 512 of B, into 16 columns
  A("{ .reg .pred p; setp.ne.b32 p, 1, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, p; }", "r"(cells),
    "l"(describe(tile) | 1ull << 46), "l"(describe(tile + 1024) | 1ull << 46), "r"(1 << 4 | 2 << 17 | 8 << 24)); }
D void commit(u64 *b) { A("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];", "r"(sh(b))); }
D int cell(u32 cells) {
  int x; asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1]; tcgen05.wait::ld.sync.aligned;"
                      : "=r"(x) : "r"(cells + (threadIdx.x / 32 % 4 << 21))); return x; }
#endif
#define START __shared__ __align__(128) int s[5][1152]; __shared__ u64 full[5], empty[5], done[2], drained[2]; \
  const int t = threadIdx.x, i = blockIdx.x * blockDim.x + t; int x = 0; float4 d = {};
#define RING(stages, fills, frees) \
  if (t == 0) { FOR(j, stages) { init(full + j, fills); init(empty + j, frees); } FENCE }
#define FILL(q, bytes) expect(full + (q), bytes); load(s[q], in, bytes, full + (q));
#define NEXT(stages) if (++q == stages) q = 0, p ^= 1;
"""


class Pipelines:
    """`rows` maps a name to a block size, a kernel's body, and edits that each make it racy or leave it waiting.

    An edit replaces the first occurrence of some text. A body that uses the cluster runs in clusters of two.
    """

    def __init__(self, rows, arch):
        self.bodies = {}
        for name, (block, body, *edits) in rows.items():
            self.bodies[name] = block, body
            for number, (old, new) in enumerate(edits, 1):
                assert old in body, (name, old)
                self.bodies[f"{name}_broken_{number}"] = block, body.replace(old, new, 1)
        self.safe = list(rows)
        self.broken = [name for name in self.bodies if name not in rows]
        kernels = (
            f"__global__ void {name}(int *out, const int *in, int n, int m) {{ START\n{body}\nout[i] = x + d.x; }}\n"
            for name, (_, body) in self.bodies.items()
        )
        self.file = File(PRELUDE + "".join(kernels), arch=arch)

    def launched(self, name, assume=None):
        block, _ = self.bodies[name]
        cluster = (2 if "CLUSTER" in self.bodies[name.split("_broken")[0]][1] else 1, 1, 1)
        assumptions = (parse(assume),) if assume else ()
        launch = Launch((block, 1, 1), (2, 1, 1), assumptions=assumptions, cluster=cluster)
        return bind_launch(self.file[name], launch), launch

    def check(self, name, assume=None, **rules):
        return check_kernel(*self.launched(name, assume), Rules(**{"timeout": 120, "checks": ("races",), **rules}))
