"""The audit can fail: each fault is put into the static engine, and must be caught on a kernel that has no race."""

import inspect
import sys
import textwrap

import pytest

from raceproof.checker import cross_check
from raceproof.smt import rewriting
from raceproof.static.facts.counters import CounterFacts
from raceproof.static.facts.lane_groups import LaneGroupFacts
from raceproof.static.facts.monotone import MonotoneFacts
from raceproof.static.order import copies, locks
from raceproof.static.order.happens_before import HappensBefore
from raceproof.static.protocol.inference import collectives, invariants, recurrences, registers, trips
from raceproof.static.protocol.inference.memory import Memory
from raceproof.static.protocol.inference.scans.sum_terms import ScanResults
from static_support import Kernels

MEET = 'asm volatile("bar.sync %0, 64;" :: "r"({}) : "memory");'.format
UNGUARDED = (rewriting._instance, "in_domain(parameter, argument)", "TRUE")
# The kernel, its options, and the function that gets the fault, with the text to replace.
FAULTS = {
    "definition_in_round_minus_one": (
        "s[t] = 1; int sum = 0; for (int k = 0; k < n; k++) { sum += s[k + 256];"
        " for (int d = 1; d < 256 - k; d *= 2) SYNC }"
        " a[t] = sum;",
        {},
        UNGUARDED,
    ),
    "definition_delayed_by_a_round": (
        "int last = 0; for (int k = 0; k < n; k++) { a[t * 512 + last] = k;"
        " int d = 1; while (d < 256 - k) d *= 2; last = d; }",
        {},
        UNGUARDED,
    ),
    "definition_for_a_thread_past_the_block": (
        "int d = 1; while (d < 256 - (255 - t) * 4) d *= 2; s[t] = d; SYNC a[t * 2048 + (s[t + 1] & 1023)] = 1;",
        {"block": 256},
        UNGUARDED,
    ),
    "cast_taken_to_fit": (
        "unsigned long long key = (unsigned long long)(t * un) << 32 | un; a[(unsigned)key + t] = 1;",
        {"assume": "un < 1000"},
        (registers._truncated, "value if loses_nothing else", "value if True else"),
    ),
    "one_reset_clears_every_counter": (
        "if (t == 0) u[t / 32] = 0; SYNC unsigned slot = atomicAdd(&u[t / 32], 1);"
        " if (slot < 64) a[t * 64 + slot] = 1;",
        {},
        (CounterFacts._reset_before, "first_thread(store.offset) is not touch.offset", "False"),
    ),
    "store_of_an_exited_warp_lost": (
        f"if (t == 0) s[0] = 1; if (t < 32) {{ {MEET(1)} {MEET(2)} SYNC a[t + 64 * s[0]] = t; }}"
        f" else {{ {MEET(1)} if (t == 32) s[0] = 0; {MEET(2)} }}",
        {},
        (Memory.end_phase, 'term.symbol.role != "thread"', "True"),
    ),
    "chain_of_warp_barriers_ignored": (
        "if (t == 0) s[0] = 5; if (t < 2) __syncwarp(3); if (t == 1 || t == 2) __syncwarp(6); if (t == 2) *a = s[0];",
        {"engine": "static"},
        (HappensBefore.is_complete.func, "self.phases.may_chain_warp_barriers", "False"),
    ),
    "shuffle_taken_to_order": (
        "s[t] = n; int v = __shfl_xor_sync(~0u, m, 1); a[t] = s[t + 64] + v;",
        {},
        (collectives.warp_operation, "orders = is_barrier and", "orders ="),
    ),
    "copy_done_a_group_early": (
        "__pipeline_memcpy_async(&s[t], &in[t], 4); __pipeline_commit(); __pipeline_wait_prior(1); a[t] = s[t + 64];",
        {},
        (copies.Copies.in_flight, "at_most(completed, group)", "at_most(completed + 1, group)"),
    ),
    "lock_without_acquire": (
        "if (t == 0) { while (atomicCAS(&lock, 0, 1)); a[blockIdx.x] += 1; __threadfence(); atomicExch(&lock, 0); }",
        {"grid": 3},
        (
            locks._Lock._acquired,
            "has_acquired(self._atomics.protocol, {held.take: self._takes[held.take]}, event, scope)",
            "TRUE",
        ),
    ),
    "falling_counter_moves_too_far": (
        "a[t * 512 + (atomicSub(b, 1) & 255)] = 1;",
        {},
        (CounterFacts._disjoint, "start - end, other_start - other_end", "start - end + 1, other_start - other_end"),
    ),
    "both_find_the_bit_set": (
        "if (atomicOr(&flag, 4) & 4) a[t] = 1;",
        {},
        (MonotoneFacts._one_is_later, "any_of(_has_taken_in", "all_of(_has_taken_in"),
    ),
    "lane_that_voted_no_has_a_rank": (
        "unsigned mask = __ballot_sync(~0u, t % 3); a[t * 32 + __popc(mask & (1u << t % 32) - 1)] = 1;",
        {},
        (LaneGroupFacts._vote, "meeting.ballot.vote, ", ""),
    ),
    "scan_ends_one_thread_late": (
        "s[t] = in[t] & 1 | 2; SYNC for (int d = 1; d < 64; d *= 2) { int x = t >= d ? s[t - d] : 0; SYNC s[t] += x;"
        " SYNC } a[t * 512 + s[t]] = 1;",
        {},
        (ScanResults._sum_up_to, "sum_before(symbol, place - 1)", "sum_before(symbol, place)"),
    ),
    "invariant_never_tested": (
        "int kept = 0; for (int k = 0; k < 100; k++) if (in[k] != 77) a[t * 512 + (kept++ & 255)] = 1;",
        {},
        (invariants._inductive, "while kept:", "while False:"),
    ),
    "loop_one_round_short": (
        "int k = 0; for (; k < n; k += 2) a[t] = k; b[t * 512 + k % 512] = 1;",
        {},
        (trips.last_round, "linear[1]) + 1", "linear[1])"),
    ),
    "ring_turns_the_wrong_way": (
        "int x = 0, y = 1, z = 2; for (int k = 0; k < n; k++) { a[t * 4 + x] = k; int w = x; x = y; y = z; z = w; }",
        {},
        (recurrences._cycle, "modulo(round_number,", "modulo(-round_number,"),
    ),
}
RACY = {"reduction": ("race", "for (int d = 32; d > 0; d /= 2) if (t < d) s[t] += s[t + d];")}
KERNELS = Kernels({name: ("", body) for name, (body, _, _) in FAULTS.items()} | RACY, "#include <cuda_pipeline.h>\n")


def put_in(monkeypatch, function, old, new):
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    made = {}
    exec(source[source.index("def ") :].replace(old, new), vars(sys.modules[function.__module__]), made)
    monkeypatch.setattr(function, "__code__", made[function.__name__].__code__)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_caught(name, monkeypatch):
    _, options, fault = FAULTS[name]
    sound = KERNELS.check(name, **options)
    assert sound.verdict in ("race-free", "possible-race") and "a bug" not in str(sound)
    put_in(monkeypatch, *fault)
    faulty = KERNELS.check(name, **options)
    assert faulty.verdict == "unknown" and "the audit refutes" in faulty.reason
    assert "a bug in raceproof" in faulty.reason


def test_one_run_overrules_a_false_proof_without_the_audit(monkeypatch):
    monkeypatch.setattr("raceproof.static.checks.races.RaceCheck.violations", lambda _: iter(()))
    result = KERNELS.check("reduction", audit=False)
    assert result.verdict == "race" and result.findings[0].replayed and cross_check.OVERRULED in result.notes


def test_audit_says_what_it_compared():
    (note,) = KERNELS.check("loop_one_round_short").notes
    assert note.startswith("audited by 4 runs: ") and " 0 " not in note


def test_a_row_that_an_exited_lane_should_name_ends_the_audit_of_that_run():
    body = """__shared__ __align__(16) unsigned rows[64][4]; if (t >= 5) return; rows[t][0] = n; SYNC
      unsigned r, address = __cvta_generic_to_shared(rows[t]);
      asm volatile("ldmatrix.sync.aligned.x1.trans.m8n8.shared.b16 {%0}, [%1];" : "=r"(r) : "r"(address));
      a[t] = r;"""
    result = Kernels({"rows": ("", body)}).check("rows")
    assert result.verdict == "race-free" and any("audited" in note for note in result.notes)
    assert "all lanes of a warp reach each ldmatrix and stmatrix" in result.assumptions
