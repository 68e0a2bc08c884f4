"""What each way of touching memory or synchronising becomes."""

import re

import pytest

from loaded import File
from raceproof.ir import instructions as ins

EFFECTS = (
    ins.Load, ins.Store, ins.Update, ins.Copy, ins.Fill, ins.TileAccess, ins.Barrier, ins.NamedBarrier,
    ins.WarpOperation, ins.Fence, ins.CommitCopies, ins.WaitCopies, ins.PhaseBarrier, ins.Unmodelled, ins.Trap,
)  # fmt: skip
WINDOW = '"r"((unsigned)__cvta_generic_to_shared(s) + 16)'

# A kernel's body, and its effects. A `_` stands for a register.
MODELLED = {
    "atomicAdd(p, 1); atomicSub(p, 1);": "i32 update add %p 1 grid:relaxed; i32 update add %p -1 grid:relaxed",
    "atomicCAS_system(p, 1, 2);": "i32 update cas %p 2 system:relaxed 1",
    "atomicMax_block((unsigned *)p, 1); atomicMax_block(p, 1);":
        "i32 update umax %p 1 block:relaxed; i32 update smax %p 1 block:relaxed",
    "__threadfence_block(); __threadfence();": "fence block:acq_rel; fence grid:acq_rel",
    "__syncthreads(); __syncthreads_or(n); __syncwarp(3);":
        "barrier block; i32 barrier block or _; warpoperation sync 3",
    "__shfl_down_sync(7, n, 1, 16);": "i32 warpoperation shuffle_down 7 [%n, 1, 4127]",
    "__match_any_sync(7, n); __reduce_min_sync(7, n);":
        "i32 warpoperation match_any 7 [%n]; i32 warpoperation smin 7 [%n]",
    "memset(s, 1, n); __ldg(p);": "fill @s 1 _; i32 load %p non_coherent",
    "__ldg((int2 *)p); __ldcg(p);": "i32 load %p non_coherent; i32 load _ non_coherent; i32 load %p",
    'asm volatile("ld.global.nc.u32 %0, [%1]; ldu.global.u32 %0, [%1];" : "=r"(n) : "l"(p));':
        "i32 load %p non_coherent; i32 load %p non_coherent",
    'asm volatile("barrier.sync 0; barrier.sync.aligned 0; barrier.sync 1;"); __barrier_sync(0);':
        "barrier block unaligned; barrier block; namedbarrier 1 waits unaligned; barrier block unaligned",
    "if (__isShared(s + n) && !__isShared(p)) *p = 1; else __trap();": "store %p 1",
    'asm volatile("bar.sync 0; bar.sync 1, 64; barrier.arrive.aligned 2, %0;" :: "r"(n));':
        "barrier block; namedbarrier 1 64 waits; namedbarrier 2 %n",
    'asm volatile("st.release.cta.global.u32 [%0+-4], 5;" :: "l"(p + 1));': "store %p 5 block:release",
    f'asm volatile("st.volatile.shared.v2.u16 [%0 + %1], {{1, 2}};" :: {WINDOW}, "n"(8));':
        "store @s+24 1 volatile; store @s+26 2 volatile",
    'asm volatile("{ .reg .u64 a; cvta.to.shared.u64 a, %1; ld.acquire.gpu.shared.u8 %0, [a]; }" : "=r"(n) : "l"(s));':
        "i8 load @s grid:acquire",
    'asm volatile("red.release.sys.min.s32 [%0], 1; fence.sc.cta; membar.gl;" :: "l"(p));':
        "i32 update smin %p 1 system:release blind; fence block:acq_rel; fence grid:acq_rel",
    'asm volatile("atom.add.noftz.f16x2 %0, [%1], 0x00020001;" : "=r"(n) : "l"(p));':
        "f16 update fadd %p 1 grid:relaxed; f16 update fadd _ 2 grid:relaxed",
    'asm volatile("{ .reg .pred q; setp.eq.u32 q, 1, 2; @q st.u32 [%0], 1; @!q st.u32 [%0], 2; }" :: "l"(p));':
        "store %p 2",
    f'asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; cp.async.wait_all;"'
    f' :: {WINDOW}, "l"(p), "r"(n));':
        "copy @s+16 %p 16 asynchronous %n; commitcopies; waitcopies 0",
    "__pipeline_memcpy_async(s, p, 8); __pipeline_commit(); __pipeline_wait_prior(1);":
        "copy @s %p 8 asynchronous; commitcopies; waitcopies 1",
    f'asm volatile("{{ .reg .pred q; mbarrier.init.shared.b64 [%0], 2; mbarrier.arrive.shared.b64 _, [%0];"'
    f' "WAIT: mbarrier.try_wait.parity.shared::cta.b64 q, [%0], 0; @!q bra WAIT; }}" :: {WINDOW});':
        "phasebarrier init @s+16 2; i64 phasebarrier arrive @s+16 1; i1 phasebarrier test_parity @s+16 0",
    f'asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%0}}, [%1];" : "=r"(n) : {WINDOW});':
        "tileaccess @s+16 1 16 0 rows 1",
    "fragment<matrix_a, 32, 8, 16, half, col_major> a; load_matrix_sync(a, (half *)p, 40);":
        "tileaccess %p 16 64 80 m32n8k16.a.col.16",
    "fragment<matrix_b, 32, 8, 16, half, row_major> b; load_matrix_sync(b, (half *)p, 8);":
        "tileaccess %p 16 16 16 m32n8k16.b.row.16",
    "fragment<accumulator, 8, 32, 16, float> c; store_matrix_sync((float *)s, c, 48, mem_row_major);":
        "tileaccess writes @s 8 128 192 m8n32k16.c.row.32",
    'asm volatile("vadd.s32.s32.s32 %0, %0, %0; nanosleep.u32 1;" : "+r"(n)); *p = n;': "store %p _",
    "cg::this_thread_block().sync(); cg::this_grid().sync();": "barrier block; barrier grid",
    "cg::thread_group group = cg::this_thread_block(); group.sync();": "barrier block",
    "cg::tiled_partition<32>(cg::this_thread_block()).sync();": "warpoperation sync -1",
    "cg::tiled_partition<64>(cg::this_thread_block()).sync();":
        "warpoperation sync -1; barrier block; namedbarrier _ 64 waits unaligned internal",
    "cuda::atomic_ref<int, cuda::thread_scope_block> a(*p);"
    " a.store(a.load(cuda::memory_order_acquire), cuda::memory_order_release);":
        "i32 load %p block:acquire; store %p _ block:release",
    "atomicAdd((__nv_bfloat16 *)p, __ushort_as_bfloat16(1));": "b16 update fadd %p 1 grid:relaxed",
    "atomicAdd((__nv_bfloat162 *)p, {__ushort_as_bfloat16(1), __ushort_as_bfloat16(2)});":
        "b16 update fadd %p 1 grid:relaxed; b16 update fadd _ 2 grid:relaxed",
    "atomicAdd((half *)p, __ushort_as_half(1));": "f16 update fadd %p 1 grid:relaxed",
    "atomicAdd((half2 *)p, {__ushort_as_half(1), __ushort_as_half(2)});":
        "f16 update fadd %p 1 grid:relaxed; f16 update fadd _ 2 grid:relaxed",
    "atomicCAS((unsigned short *)p, 1, 2);": "i16 update cas %p 2 grid:relaxed 1",
    "cuda::atomic_ref<signed char, cuda::thread_scope_block> a(*(signed char *)p);"
    " a.store(a.load(cuda::memory_order_acquire), cuda::memory_order_release);"
    " auto order = cuda::memory_order_relaxed; a.fetch_max(1, order); a.fetch_sub(2, order);":
        "i8 load %p block:acquire; store %p _ block:release;"
        " i8 update smax %p 1 block:relaxed; i8 update add %p -2 block:relaxed",
    "cuda::atomic_ref<unsigned short> a(*(unsigned short *)p); unsigned short old = 1;"
    " auto order = cuda::memory_order_acq_rel; a.compare_exchange_strong(old, 2, order);"
    " a.fetch_min(old, order); a.exchange(3, order); a.fetch_or(4, order);":
        "i16 update cas %p 2 system:acq_rel 1; i16 update umin %p _ system:acq_rel;"
        " i16 update exch %p 3 system:acq_rel; i16 update or %p 4 system:acq_rel",
    "__shared__ cuda::barrier<cuda::thread_scope_block> b; init(&b, 8); b.arrive_and_wait();":
        "phasebarrier init @b 8; i64 phasebarrier arrive @b 1; i1 phasebarrier test @b _",
    'asm volatile("bar.red.popc.u32 %0, 1, 64, 1;" : "=r"(n));': "i32 namedbarrier 1 64 waits count true",
    "cuda::atomic_ref<int> a(*p); int old = 1; auto relaxed = cuda::memory_order_relaxed;"
    " a.compare_exchange_weak(old, 2, cuda::memory_order_acquire, relaxed); old = 1;"
    " a.compare_exchange_weak(old, 2, cuda::memory_order_release, relaxed);":
        "i32 update cas %p 2 system:acquire 1 relaxed_on_failure; i32 update cas %p 2 system:release 1",
    "__nv_atomic_store_n(p, __nv_atomic_load_n(p, __NV_ATOMIC_ACQUIRE), __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_BLOCK);"
    " __nv_atomic_thread_fence(__NV_ATOMIC_SEQ_CST, __NV_THREAD_SCOPE_DEVICE);":
        "i32 load %p system:acquire; store %p _ block:release; fence grid:acq_rel",
    "__nv_atomic_min(p, 1, __NV_ATOMIC_RELAXED); __nv_atomic_fetch_max((unsigned *)p, 1, __NV_ATOMIC_RELAXED);"
    " __nv_atomic_add((float *)p, 1, __NV_ATOMIC_RELAXED); int old = 1;"
    " __nv_atomic_compare_exchange_n(p, &old, 2, false, __NV_ATOMIC_RELEASE, __NV_ATOMIC_ACQUIRE);":
        "i32 update smin %p 1 system:relaxed; i32 update umax %p 1 system:relaxed;"
        " f32 update fadd %p 1.0 system:relaxed; i32 update cas %p 2 system:acq_rel 1",
}  # fmt: skip

REFUSED = {
    'asm volatile("multimem.st.b32 [%0], 1;" :: "l"(p));': "multi-device memory (multimem)",
    'asm volatile("tensormap.replace.tile.rank.global.b1024.b32 [%0], 1;" :: "l"(p));': "a tensor map that the kernel",
    'asm volatile("st.u32 [%0], 1; discard.global.L2 [%0], 128;" :: "l"(p));': "the PTX instruction discard.global.L2",
    'asm volatile("st.shared.u32 [table], 1;");': "uses table, which it does not declare",
    'asm volatile("st.u32;");': "the PTX instruction st.u32",
    'asm volatile("ld.u32 %0, [[;" : "=r"(n));': "cannot be read",
}

BODIES = [*MODELLED, *REFUSED]
FILE = File(
    """
    #include <cooperative_groups.h>
    #include <cuda/barrier>
    #include <cuda_pipeline.h>
    #include <mma.h>
    namespace cg = cooperative_groups;
    using namespace nvcuda::wmma;
    __shared__ int s[64];
    """
    + "".join(f"__global__ void k{number}(int *p, int n) {{ {body} }}\n" for number, body in enumerate(BODIES))
)


@pytest.mark.parametrize("number", range(len(MODELLED)))
def test_modelled(number):
    effects = re.sub(r"%\d+", "_", "; ".join(FILE.shown(f"k{number}", *EFFECTS)))
    assert effects == MODELLED[BODIES[number]], BODIES[number]


@pytest.mark.parametrize("number", range(len(MODELLED), len(BODIES)))
def test_refused_by_name(number):
    (effect,) = FILE.all(f"k{number}", *EFFECTS)
    assert REFUSED[BODIES[number]] in effect.reason
    assert effect.location.line == FILE.line_of(f"k{number}(")
