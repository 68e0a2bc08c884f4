"""Pipelines that are proved for every trip count, each with twins that one edit has broken."""

from dataclasses import replace

import pytest

from differential.omissions import omissions
from hopper_kernels import Pipelines
from raceproof.checker.verdict import check_kernel
from raceproof.ir.launch import Rules
from raceproof.models.operation_rules import Allowance
from raceproof.static.refinement import infer_protocol

# fmt: off
HOPPER = Pipelines({
    "five_stages": (96, """RING(5, 1, 64) SYNC
        if (t == 64) FOR(k, n) { wait(empty + k % 5, k / 5 & 1 ^ 1); FILL(k % 5, 256) }
        if (t < 64) FOR(k, n) { wait(full + k % 5, k / 5 & 1); x += s[k % 5][t]; arrive(empty + k % 5); }""",
        ("k / 5 & 1 ^ 1", "1"), ("x += s[k % 5][t]; arrive(empty + k % 5);",
        "arrive(empty + k % 5); x += s[k % 5][t];"),
        ("RING(5, 1, 64)", "RING(5, 1, 32)"), ("RING(5, 1, 64)", "RING(5, 2, 64)"), ("arrive(", "arrive_relaxed("),
        ("t == 64) FOR(k, n)", "t == 64) FOR(k, n - 1)")),
    "late_fault": (64, """RING(2, 1, 32) SYNC
        if (t == 32) FOR(k, n) { if (k >= 2) wait(empty + k % 2, k / 2 - 1 & 1); FILL(k % 2, 128) }
        if (t < 32) FOR(k, n) { wait(full + k % 2, k / 2 & 1); x += s[k % 2][t]; arrive(empty + k % 2); }""",
        ("k >= 2", "k >= 2 && k != 77"), ("k >= 2", "k >= 2 && k < m"), ("k >= 2", "k > 2")),
    "persistent": (160, """RING(3, 1, 4) SYNC int q = 0, p = 0;
        if (t >= 128) { if (elected()) for (int j = blockIdx.x; j < m; j += gridDim.x) FOR(k, n) {
            wait(empty + q, p ^ 1); FILL(q, 512) NEXT(3) } }
        else for (int j = blockIdx.x; j < m; j += gridDim.x) FOR(k, n) {
            wait(full + q, p); x += s[q][t]; __syncwarp(); if (t % 32 == 0) arrive(empty + q); NEXT(3) }""",
        ("__syncwarp();", ""), ("gridDim.x) FOR(k, n) {\n            wait(full",
        "gridDim.x) FOR(k, n) { if (!k) q = 0; wait(full")),
    "running_count": (64, """RING(3, 1, 32) SYNC int c = 0;
        if (t == 32) FOR(j, m) FOR(k, n) { wait(empty + c % 3, c / 3 & 1 ^ 1); FILL(c % 3, 128) ++c; }
        if (t < 32) FOR(j, m) FOR(k, n) {
            wait(full + c % 3, c / 3 & 1); x += s[c % 3][t]; arrive(empty + c % 3); ++c; }""",
        ("x += s[c % 3][t]", "x += s[k % 3][t]")),
    "triangle": (64, """RING(2, 1, 32) SYNC unsigned c = 0;
        if (t == 32) FOR(j, m) FOR(k, j + 1) { if (c >= 2) wait(empty + c % 2, c / 2 - 1 & 1); FILL(c % 2, 128) ++c; }
        if (t < 32) FOR(j, m) FOR(k, j + 1) {
            wait(full + c % 2, c / 2 & 1); x += s[c % 2][t]; arrive(empty + c % 2); ++c; }""",
        ("t < 32) FOR(j, m) FOR(k, j + 1)", "t < 32) FOR(j, m) FOR(k, j + 2)")),
    "scheduled": (64, """__shared__ int tiles[64]; tiles[t] = in[t]; RING(2, 1, 32) SYNC
        if (t == 32) for (int k = 0; k < 64 && tiles[k] >= 0; ++k) {
            wait(empty + k % 2, k / 2 & 1 ^ 1); FILL(k % 2, 128) }
        if (t < 32) for (int k = 0; k < 64 && tiles[k] >= 0; ++k) {
            wait(full + k % 2, k / 2 & 1); x += s[k % 2][t]; arrive(empty + k % 2); }""",
        ("tiles[k] >= 0", "tiles[k] > 0"), ("FILL(k % 2, 128)", "FILL(k % 2, 128) tiles[63] = 1;")),
    "fetched_ahead": (64, """RING(2, 1, 32) SYNC int q = 0, p = 0, c = 0;
        auto next = [&] { if (c * 2 + (int)blockIdx.x >= 200) return -1; return c++ * 2 + (int)blockIdx.x; };
        if (t == 32) for (int j = next(); j >= 0; j = next()) FOR(k, n) { wait(empty + q, p ^ 1); FILL(q, 128) NEXT(2) }
        else if (t < 32) for (int j = next(); j >= 0; j = next()) {
            FOR(k, n) { wait(full + q, p); x += s[q][t]; arrive(empty + q); NEXT(2) } out[128 + j * 32 + t] = x; }""",
        ("j * 32 + t", "j / 2 * 32 + t"), ("j >= 0; j = next()) FOR", "j >= 0 && j < 198; j = next()) FOR")),
    "plain_mbarriers": (64, """RING(3, 32, 32) SYNC int q = 0, p = 0;
        if (t >= 32) FOR(k, n) { wait(empty + q, p ^ 1); s[q][t - 32] = k; arrive(full + q); NEXT(3) }
        else FOR(k, n) { wait(full + q, p); x += s[q][31 - t]; arrive(empty + q); NEXT(3) }""",
        ("else FOR(k, n)", "else FOR(k, n + (n == 1000))"), ("p ^ 1", "1")),
    "prefetching": (64, """RING(3, 1, 1) SYNC
        if (t == 0) FOR(k, min(n, 3)) { FILL(k, 256) }
        FOR(k, n) {
            wait(full + k % 3, k / 3 & 1); x += s[k % 3][t]; SYNC if (t == 0 && k + 3 < n) { FILL(k % 3, 256) } }""",
        ("; SYNC if", "; if"), ("k + 3 < n", "k + 4 < n"), ("k + 3 < n", "k + 2 < n")),
    "short_last_tile": (64, """RING(1, 1, 1) SYNC
        for (int k = 0; k * 16 < n; ++k) { int rows = min(n - k * 16, 16);
            if (t == 0) { expect(full, rows * 16); load(s[0], in, rows * 16, full); }
            wait(full, k & 1); if (t < rows * 4) x += s[0][t]; SYNC }""",
        ("expect(full, rows * 16)", "expect(full, 256)")),
    "one_product_in_flight": (288, """RING(3, 1, 2) SYNC
        if (t == 256) FOR(k, n) { wait(empty + k % 3, k / 3 & 1 ^ 1); FILL(k % 3, 2304) }
        if (t < 256) { FOR(k, n) { wait(full + k % 3, k / 3 & 1); product(d, s[k % 3]); PRODUCTS(1)
            if (k > 0 && t % 128 == 0) arrive(empty + (k - 1) % 3); } PRODUCTS(0) }""",
        ("PRODUCTS(1)", "PRODUCTS(2)"), ("RING(3, 1, 2)", "RING(3, 1, 1)")),
    "stores": (64, """FOR(k, n) { if (t == 0) DRAIN_READS(1) SYNC s[k % 2][t] = k; FENCE SYNC
            if (t == 0) { store(out + 128 + (k * 2l + blockIdx.x) * 64, s[k % 2], 256); COMMIT } }
            if (t == 0) DRAIN_READS(0)""",
        ("DRAIN_READS(1)", "DRAIN_READS(2)"), ("FENCE", ""), ("if (t == 0) DRAIN_READS(0)", ""), ("COMMIT", ""),
        ("k * 2l + blockIdx.x", "k + blockIdx.x")),
    "stores_in_tiles": (64, """int q = 0, p = 0; FOR(j, m) FOR(k, n) {
            if (t == 0) DRAIN_READS(2) SYNC s[q][t] = k; FENCE SYNC
            if (t == 0) { add_to(out + 128, s[q], 256); COMMIT } NEXT(3) } if (t == 0) DRAIN(0)""",
        ("NEXT(3)", "NEXT(2)")),
    "fence_in_the_issuer": (64, """s[0][t] = t; SYNC
        if (t == 0) { FENCE store(out + 128 + blockIdx.x * 64, s[0], 256); COMMIT DRAIN(0) } SYNC
        x = out[128 + blockIdx.x * 64 + t];""",
        ("s[0][t] = t; SYNC", "FENCE s[0][t] = t;"), ("DRAIN(0)", "DRAIN_READS(0)"),
        ("FENCE store", 'A("fence.proxy.async.global;"); store')),
    "reductions": (64, "s[0][t] = i; FENCE SYNC if (t == 0) { add_to(out + 128, s[0], 256); COMMIT DRAIN(0) }",
        ("add_to", "store")),
    "relay": (96, """RING(2, 1, 32) if (t == 0) { init(done, 32); init(drained, 32); } SYNC
        if (t == 64) FOR(k, n) { wait(empty, k & 1 ^ 1); FILL(0, 128) }
        if (t / 32 == 1) FOR(k, n) { wait(full, k & 1); s[0][t - 32] += 1; FENCE arrive(done); }
        if (t < 32) FOR(k, n) { wait(done, k & 1); x += s[0][31 - t]; arrive(empty); }""",
        ("FENCE arrive", "arrive"), ("wait(done, k & 1)", "wait(full, k & 1)")),
    "taking_turns": (96, """RING(2, 1, 32) SYNC
        if (t == 64) FOR(k, n) { wait(empty + k % 2, k / 2 & 1 ^ 1); FILL(k % 2, 128) }
        if (t < 64) FOR(k, n) if (k % 2 == t / 32) {
            wait(full + k % 2, k / 2 & 1); x += s[k % 2][t % 32]; arrive(empty + k % 2); }""",
        ("x += s[k % 2]", "x += s[0]")),
    "unrolled_consumer": (64, """RING(2, 1, 32) SYNC
        if (t == 32) FOR(k, 2 * n) { wait(empty + k % 2, k / 2 & 1 ^ 1); FILL(k % 2, 128) }
        if (t < 32) FOR(k, n) FOR(q, 2) { wait(full + q, k & 1); x += s[q][t]; arrive(empty + q); }""",
        ("FOR(k, 2 * n)", "FOR(k, n)")),
    "tokens": (64, """RING(1, 64, 1) SYNC
        FOR(k, n) { if (t == 0) { expect_only(full, 256); load(s[0], in, 256, full); }
            wait_token(full, arrive(full)); x += s[0][t]; SYNC }""",
        ("expect_only(full, 256); load(s[0], in, 256, full); }\n            wait_token(full, arrive(full));",
         "load(s[0], in, 256, full); } u64 token = arrive(full); "
         "if (t == 0) expect_only(full, 256); wait_token(full, token);"),
        ("expect_only(full, 256)", "expect_only(full, 128)")),
    "peeking": (64, """RING(2, 1, 32) SYNC
        if (t == 32) FOR(k, n) { wait(empty + k % 2, k / 2 & 1 ^ 1); FILL(k % 2, 128) }
        if (t < 32) FOR(k, n) { if (!peek(full + k % 2, k / 2 & 1)) wait(full + k % 2, k / 2 & 1);
            x += s[k % 2][t]; arrive(empty + k % 2); }""",
        ("peek(full + k % 2, k / 2 & 1)", "peek(full + k % 2, k / 2 & 1 ^ 1)"), ("peek(full + k % 2,", "peek(full,")),
    "elected_and_first": (32, """if (t == 0) { init(full, 1); FENCE } __syncwarp();
        if (elected()) { FILL(0, 128) } wait(full, 0); x = s[0][t];""",
        ("__syncwarp();", "")),
    "named_barriers": (96, """RING(1, 1, 1) SYNC
        if (t >= 64) FOR(k, n) { if (k) meet(1, 96); if (t == 64) { FILL(0, 256) } __syncwarp(); }
        else FOR(k, n) { wait(full, k & 1); x += s[0][t]; if (k + 1 < n) signal(1, 96); }""",
        ("if (k) meet", "if (k > 1) meet"), ("k + 1 < n", "k + 2 < n")),
    "neighbours": (64, """CLUSTER FOR(k, n) {
            put(&s[k % 2][t], block_rank() ^ 1, k); CLUSTER x += s[k % 2][63 - t]; }""",
        ("CLUSTER FOR", "FOR"), ("k % 2][t]", "0][t]"),
        ("CLUSTER x", 'A("barrier.cluster.arrive.relaxed; barrier.cluster.wait;"); x'), ("CLUSTER x", "SYNC x")),
    "any_neighbour": (64, "s[0][t] = t; CLUSTER x = get(&s[0][t], in[i] & 1); CLUSTER",
        ("& 1); CLUSTER", "& 1);"), ("& 1); CLUSTER", "& 1); s[0][t] = 0; CLUSTER")),
    "messages": (32, """RING(1, 32, 1) CLUSTER put(&s[0][t], block_rank() ^ 1, t); release_to(full, block_rank() ^ 1);
        acquire(full, 0); x = s[0][31 - t];""",
        ("release_to", "arrive_in"), ("acquire(", "wait(")),
    "asynchronous_messages": (32, """RING(1, 1, 1) CLUSTER if (t == 0) expect(full, 128);
        send(&s[0][t], block_rank() ^ 1, t, full); wait(full, 0); x = s[0][31 - t];""",
        ("expect(full, 128)", "expect(full, 64)")),
    "multicast": (160, """RING(2, 1, 2) CLUSTER
        if (t == 128) FOR(k, n) { wait(empty + k % 2, k / 2 & 1 ^ 1); expect(full + k % 2, 2304);
            multicast(s[k % 2] + block_rank() * 288, in, 1152, full + k % 2, 3); }
        if (t < 128) FOR(k, n) { wait(full + k % 2, k / 2 & 1); product(d, s[k % 2]); PRODUCTS(0)
            if (t < 2) arrive_in(empty + k % 2, t); }
        __syncwarp(); CLUSTER""",
        ("__syncwarp(); CLUSTER", ""), ("RING(2, 1, 2) CLUSTER", "RING(2, 1, 2) SYNC"), ("% 2, 3)", "% 2, 1)")),
}, "sm_90a")

BLACKWELL = Pipelines({
    "two_accumulators": (192, """__shared__ u32 base; RING(2, 1, 1)
        if (t == 0) FOR(j, 2) { init(done + j, 1); init(drained + j, 128); }
        if (t < 32) allocate(&base); BEFORE SYNC AFTER const u32 cells = base; int q = 0, p = 0;
        if (t == 128) FOR(j, m) FOR(k, n) { wait(empty + q, p ^ 1); FILL(q, 4608) NEXT(2) }
        if (t == 128) FOR(j, 2) { wait(empty + q, p ^ 1); NEXT(2) }
        if (t == 160) FOR(j, m) { wait(drained + j % 2, j / 2 & 1 ^ 1); AFTER
            FOR(k, n) { wait(full + q, p); multiply(cells + j % 2 * 16, s[q]); commit(empty + q); NEXT(2) }
            commit(done + j % 2); }
        if (t < 128) FOR(j, m) {
            wait(done + j % 2, j / 2 & 1); AFTER x += cell(cells + j % 2 * 16); BEFORE arrive(drained + j % 2); }
        __syncwarp(); SYNC if (t < 32) deallocate(cells);""",
        ("FOR(j, 2) { wait", "FOR(j, 1) { wait"),
        ("BEFORE arrive", "arrive"), ("AFTER x +=", "x +="), ("commit(empty + q)", "arrive(empty + q)"),
        ("multiply(cells + j % 2 * 16", "multiply(cells"), ("__syncwarp(); SYNC", "")),
}, "sm_100a")
# fmt: on


def rows(kind):
    return [pytest.param(kernels, name, id=name) for kernels in (HOPPER, BLACKWELL) for name in getattr(kernels, kind)]


@pytest.mark.parametrize(("kernels", "name"), rows("safe"))
def test_proved(kernels, name):
    result = kernels.check(name)
    assert (result.verdict, result.method) == ("race-free", "static"), result


@pytest.mark.parametrize(("kernels", "name"), rows("broken"))
def test_a_broken_twin_is_not_proved(kernels, name):
    assert kernels.check(name, engine="static").verdict not in ("race-free", "conditional")


@pytest.mark.parametrize("name", ["relay", "messages"])
def test_the_audit_agrees(name):
    result = HOPPER.check(name, audit=True)
    assert result.verdict == "race-free" and any(note.startswith("audited by") for note in result.notes), result


def test_each_step_of_a_ring_is_needed():
    kernel, launch = HOPPER.launched("five_stages")
    mutants = list(omissions(kernel))
    assert sorted({mutant.kind for mutant in mutants}) == ["arrival", "barrier", "fence", "wait"]
    for mutant in mutants:
        result = check_kernel(mutant.applied_to(kernel), launch, Rules(timeout=120, checks=("races",)))
        assert result.verdict in ("race", "divergence") and result.findings[0].replayed, mutant


def test_what_cutlass_relies_on_is_noted():
    assert set(HOPPER.check("multicast", engine="static").notes) == {
        Allowance.PRODUCT_WAIT.value,
        Allowance.REMOTE_ARRIVAL.value,
    }
    assert HOPPER.check("five_stages", engine="static").notes == (Allowance.UNFENCED_READ.value,)
    assert not HOPPER.check("stores", engine="static").notes


def test_an_open_block_size_is_unknown():
    kernel, launch = HOPPER.launched("five_stages")
    result = check_kernel(kernel, replace(launch, block=(None, 1, 1)), Rules(engine="static", checks=("races",)))
    assert result.verdict == "unknown" and "--block" in result.reason


def test_a_stage_that_wraps_has_its_range():
    kernel, launch = HOPPER.launched("persistent")
    protocol = infer_protocol(kernel, launch, Rules(), float("inf"))
    steps = [each for each in protocol.accesses if each.allocation.name == "empty" and each.mode == "atomic"]
    assert {(each.offset.low, each.offset.high) for each in steps} == {(0, 16)}
