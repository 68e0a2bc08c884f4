"""Uses of Hopper's and Blackwell's operations that a proof could pass over, each beside the kernel that is right."""

from dataclasses import replace

import pytest

from hopper_kernels import Pipelines
from raceproof.checker.verdict import check_kernel
from raceproof.ir.launch import Rules
from raceproof.static.checks.pipelines import WAITS_END

OWN = "int *o = out + 1024 + blockIdx.x * 512;"
MEET = "RING(1, 32, 1) SYNC arrive(full); wait(full, 0);"
COPY = 'A("cp.async.ca.shared.global [%0], [%1], 4;", "r"(sh(&s[{0}][t])), "l"(in + t + {0}));'.format
COPIED = 'A("cp.async.wait_all;");'
PRODUCT_FENCE, PRODUCT_COMMIT = 'A("wgmma.fence.sync.aligned;");', 'A("wgmma.commit_group.sync.aligned;");'
OF_REGISTERS = """asm volatile(
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1, 0;"
    : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(describe(s[0])));"""

# fmt: off
RACY = Pipelines({
    "reads_around_a_store": (32,
        OWN + "if (t == 0) { x = o[0]; store(o, s[0], 256); x += o[64]; COMMIT DRAIN(0) }", ("o[64]", "o[1]")),
    "reads_around_a_copy": (32, f"{MEET} x = s[0][t]; {COPY(0)} x += s[1][t]; {COPIED}", ("s[1]", "s[0]")),
    "writes_around_a_copy": (32, f"{MEET} s[0][t] = 1; {COPY(0)} s[1][t] = 2; {COPIED}", ("s[1]", "s[0]")),
    "two_copies": (32, f"{MEET} {COPY(0)} {COPY(1)} {COPIED}", ("s[1]", "s[0]")),
    "factor": (128, f"""u32 a[4] = {{1, 2, 3, 4}}; {PRODUCT_FENCE} {OF_REGISTERS} x = in[t];
        {PRODUCT_COMMIT} PRODUCTS(0) x += a[0];""", ("x = in[t]", "a[0] = in[t]")),
    "factor_in_a_loop": (128, f"""{PRODUCT_FENCE} FOR(k, 4) {{ u32 a[4]; FOR(j, 4) a[j] = in[k + j]; {OF_REGISTERS} }}
        {PRODUCT_COMMIT} PRODUCTS(0)""", ("FOR(k, 4) { u32 a[4];", "u32 a[4]; FOR(k, 4) {")),
    "whole_warpgroup": (256, "if (t < 128) { product(d, s[0]); PRODUCTS(0) }", ("t < 128", "t < 64")),
    "arrivals_by_data": (256,
        "RING(1, 128, 1) SYNC if (t < 128) { if (in[t] > 0) arrive(full); else arrive(full); } else wait(full, 0);",
        ("else arrive(full);", "")),
    "own_tile_after_three_remote_ones": (32,
        "CLUSTER " + "put(&s[0][t], block_rank() ^ 1, i); CLUSTER " * 3 + "x = s[0][t];", ("CLUSTER x", "x")),
    "polling": (64, """RING(2, 32, 1) SYNC if (t < 32) arrive(full);
        if (t == 32) while (!peek(full, 0) && !peek(full + 1, 0)) {}""", ("RING(2, 32", "RING(2, 33")),
}, "sm_90a")

UNDEFINED = Pipelines({
    "overwritten": (32, """RING(1, 1, 1) SYNC if (t == 0) full[1] = 0; FENCE SYNC
        if (t == 0) { FILL(0, 128) } wait(full, 0);""", ("full[1]", "full[0]")),
    "mbarrier_of_the_target": (32, """RING(1, 1, 1) CLUSTER if (t == 0) expect(full, 128);
        A("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];",
          "r"(in_block(&s[0][t], block_rank() ^ 1)), "r"(t), "r"(in_block(full, block_rank() ^ 1)));
        wait(full, 0); CLUSTER""", ("in_block(full, block_rank() ^ 1)", "sh(full)")),
    "mask": (32, """RING(1, 1, 1) CLUSTER
        if (t == 0) { expect(full, 128); if (block_rank() == 0) multicast(s[0], in, 128, full, 3); }
        wait(full, 0); CLUSTER""", ("full, 3", "full, 15")),
    "base_offset": (128, f"u32 a[4] = {{}}; {PRODUCT_FENCE} {OF_REGISTERS} {PRODUCT_COMMIT} PRODUCTS(0)",
        ("describe(s[0])", "describe(s[0]) | 1ull << 49")),
}, "sm_90a")

BLACKWELL = Pipelines({
    "lanes": (128, """__shared__ u32 base; if (t < 32) allocate(&base); BEFORE SYNC AFTER const u32 cells = base;
        x = cell(cells); BEFORE SYNC AFTER if (t < 32) deallocate(cells);""",
        ("cell(cells)", "cell(cells - (t / 32 << 21))")),
}, "sm_100a")

SIZES = Pipelines({
    "store": (32, OWN + "s[0][t] = t; FENCE SYNC if (t == 0) { store(o, s[0], (n & 7) * 16); COMMIT DRAIN(0) }",
        ("* 16", "* 8")),
    "reduction": (32, OWN + "s[0][t] = t; FENCE SYNC if (t == 0) { add_to(o, s[0], 32); COMMIT DRAIN(0) }",
        ("32)", "24)")),
}, "sm_90a")
# fmt: on


def rows(kind, *tables):
    return [pytest.param(kernels, name, id=name) for kernels in tables for name in getattr(kernels, kind)]


@pytest.mark.parametrize(("kernels", "name"), rows("safe", RACY, UNDEFINED, BLACKWELL))
def test_the_right_use_is_proved(kernels, name):
    result = kernels.check(name)
    assert (result.verdict, result.method) == ("race-free", "static"), result
    assert (WAITS_END in result.assumptions) == (name in ("arrivals_by_data", "polling"))


@pytest.mark.parametrize("name", RACY.broken)
def test_the_slip_is_shown(name):
    result = RACY.check(name)
    assert result.verdict in ("race", "divergence") and result.findings[0].replayed, result


@pytest.mark.parametrize(("kernels", "name"), rows("broken", UNDEFINED, BLACKWELL))
def test_what_ptx_leaves_undefined_is_not_proved(kernels, name):
    assert kernels.check(name).verdict in ("unknown", "possible-race")


@pytest.mark.parametrize("name", SIZES.bodies)
def test_a_bulk_size_is_a_multiple_of_16(name):
    memory = SIZES.check(name, checks=("memory",)).memory
    assert any(each.kind == "misaligned" for each in memory.findings) == (name in SIZES.broken), memory


def test_with_an_open_block_size_a_run_shows_an_endless_wait():
    kernel, launch = RACY.launched("two_copies")
    result = check_kernel(kernel, replace(launch, block=(None, 1, 1)), Rules(timeout=120, checks=("races",)))
    assert result.verdict == "divergence" and result.findings[0].endless, result


def test_an_unconfirmed_alarm_mentions_the_proxy_fence():
    kernels = Pipelines(
        {"unfenced": (32, OWN + "s[0][t] = t; SYNC\nif (t == 0) { store(o, s[0], 128); COMMIT DRAIN(0) }")}, "sm_90a"
    )
    (finding,) = kernels.check("unfenced", engine="static").findings
    assert "fence.proxy.async" in finding.explanations[0]
