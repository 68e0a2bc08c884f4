"""Hopper's and Blackwell's operations in the emulator: each rule with a twin that breaks it, and the values moved."""
# ruff: noqa: E501

import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from raceproof.dynamic import DynamicEngine
from raceproof.dynamic.emulator import Buffer, Emulator, Schedule, Setup
from raceproof.frontend import CompileOptions, Source, compile_source
from raceproof.ir.asynchronous import RegisterConflict
from raceproof.ir.buffers import TensorMap
from raceproof.ir.clusters import BlockLifetime
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.passes.launch_binding import bind_launch
from raceproof.ir.validator import validate_kernel

SYNC = "__syncthreads();"
READY = f"if (!t) {{ INIT(bar, 1); INIT(bar + 1, 1); PROXY_FENCE; }} {SYNC}"
PAIR = "if (!t) { INIT(bar, 1); INIT(bar + 1, 1); INIT_FENCE; } RELAXED_CLUSTER_SYNC;"
SEND = "if (!t) { STORE(a + 128 * rank, s, 512); COMMIT; WAIT_GROUPS(0); }"
FILLED = f"for (int i = t; i < 1152; i += 128) s[i] = 0; PROXY_FENCE; {SYNC} float d[4] = {{}}, e[4] = {{}};"
LEFT, RIGHT = "DESCRIBE(s, 128, 256, 0)", "DESCRIBE(s + 1024, 128, 256, 0)"
ISSUE = f"PRODUCT_FENCE; PRODUCT(d, {LEFT}, {RIGHT}); PRODUCT_COMMIT;"
SECOND = ISSUE.replace("(d,", "(e,")
FROM_REGISTERS = f"u32 x[8] = {{}}; PRODUCT_FENCE; PRODUCT_OF_REGISTERS(d, x, {RIGHT}); PRODUCT_COMMIT;"
ARRAYS = (
    "float m[2][4] = {}; for (int i = 0; i < 2; i++) {"
    f" PRODUCT_FENCE; PRODUCT(m[i], {LEFT}, {RIGHT}); PRODUCT_COMMIT; }} PRODUCT_WAIT(1);"
)
COLUMNS = f"if (t < 32) ALLOCATE(&base); {READY} {FILLED} u32 x, own = base + (t / 32 << 21);"
MMA = f"MULTIPLY(base, {LEFT}, {RIGHT}, 16);"
DONE = f"{COLUMNS} if (!t) {{ {MMA} {MMA} TENSOR_COMMIT(bar); }} WAIT(bar, 0);"
AGAIN = f"{SYNC} AFTER_SYNC; if (!t) {{ {MMA} TENSOR_COMMIT(bar + 1); }} WAIT(bar + 1, 0);"
HAND_OVER = "if (!t && rank) { *in_block(s, 0) = 1; ARRIVE_AS(ARRIVAL, bar, 0); } if (!t && !rank) { WAIT_AS(WAITING, bar, 0); *a = *s; }"
REFILL = (
    "if (!t && rank) { USE; ARRIVE_IN(bar + 1, 0); EXPECT(bar, 16); WAIT(bar, 0); }"
    " if (!t && !rank) { WAIT(bar + 1, 0); MULTICAST(s, a + 4, 16, bar, 2); } CLUSTER_SYNC;"
)
ST_ASYNC = (
    'if (!t) { EXPECT(bar, 4); PTX("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], 7, [%1];"'
    " :: WINDOW(in_block(s, rank ^ 1)), WINDOW(in_block(bar, rank ^ 1))); }"
)

# What some schedule shows (a hazard, a block's edge, "race" or "endless"), or None; and the body.
ONE_BLOCK = [
    (None, f"{READY} if (!t) {{ LOAD(s, a, 512, bar); EXPECT(bar, 512); }} WAIT(bar, 0); b[t] = s[t];"),
    ("race", f"{READY} if (!t) {{ EXPECT(bar, 512); LOAD(s, a, 512, bar); }} WAIT(bar, 1); b[t] = s[t]; WAIT(bar, 0);"),
    ("TOO_FEW_BYTES", f"{READY} if (!t) {{ EXPECT(bar, 256); LOAD(s, a, 512, bar); }} WAIT(bar, 0); b[t] = s[0];"),
    ("endless", f"{READY} if (!t) {{ EXPECT(bar, 528); LOAD(s, a, 512, bar); }} WAIT(bar, 0);"),
    ("endless", f"if (!t) INIT(bar, 129); {SYNC} ARRIVE(bar); WAIT(bar, 0);"),
    ("forbidden", f"{READY} if (!t) {{ EXPECT(bar, 16); LOAD(s, a, 16, bar); ARRIVE(bar); WAIT(bar, 1); }}"),
    (None, f'{READY} if (!t) {{ EXPECT(bar, 16); PTX("mbarrier.complete_tx.shared.b64 [%0], 16;" :: WINDOW(bar)); }} WAIT(bar, 0);'),
    ("forbidden", "if (!t) INIT(bar, 0);"),
    ("PROXY_FENCE", f"if (!t) {{ INIT(bar, 1); EXPECT(bar, 16); LOAD(s, a, 16, bar); }} {SYNC} WAIT(bar, 0);"),
    ("PROXY_FENCE", f"{READY} if (!t) {{ *a = 1; EXPECT(bar, 16); LOAD(s, a, 16, bar); }} WAIT(bar, 0);"),
    (None, f"s[t] = t; PROXY_FENCE; {SYNC} {SEND}"),
    (None, f"s[t] = t; {SYNC} if (!t) PROXY_FENCE; {SEND}"),
    ("PROXY_FENCE", f"s[t] = t; if (!t) PROXY_FENCE; {SYNC} {SEND}"),
    ("PROXY_FENCE", f"s[t] = t; {SYNC} if (t == 1) PROXY_FENCE; {SEND}"),
    ("PROXY_FENCE", f's[t] = t; PTX("fence.proxy.async.global;"); {SYNC} {SEND}'),
    (None, "if (!t) { STORE(a, s, 16); COMMIT; WAIT_SOURCES(0); *s = 1; }"),
    ("race", "if (!t) { STORE(a, s, 16); COMMIT; WAIT_SOURCES(0); *b = *a; }"),
    ("race", "if (!t) { STORE(a, s, 16); COMMIT; } WAIT_GROUPS(0); if (t == 1) *s = 1;"),
    ("end", "if (!t) { STORE(a, s, 16); COMMIT; STORE(b, s, 16); COMMIT; WAIT_GROUPS(1); }"),
    (None, "ADD_ALL(a, s, 16); COMMIT; WAIT_GROUPS(0); atomicAdd(a, 1);"),
    ("race", "ADD_ALL(a, s, 16); COMMIT; WAIT_GROUPS(0); b[t] = *a;"),
    (None, f"if (elected()) s[t / 32] = t; {SYNC} b[t] = s[0];"),
    ("race", "if (elected()) s[t / 32] = t; if (t % 32 == 0) b[t] = s[t / 32];"),
    (None, f"{FILLED} {ISSUE} PRODUCT_WAIT(0); if (!t) s[0] = 1; b[t] = d[0];"),
    ("race", f"{FILLED} {ISSUE} if (!t) s[1087] = 1; PRODUCT_WAIT(0);"),
    (None, f"{FILLED} {ISSUE} if (!t) s[1088] = 1; PRODUCT_WAIT(0);"),
    ("race", f"{FILLED} if (!t) {{ s[0] = 1; PROXY_FENCE; }} {ISSUE} PRODUCT_WAIT(0);"),
    ("race", f"{FILLED} u64 far = (u64)(32 + rank) << 32; PRODUCT_FENCE; PRODUCT(d, DESCRIBE(s, 128, 0, 0) + far, {RIGHT}); PRODUCT_COMMIT; if (!t) s[896] = 1; PRODUCT_WAIT(0);"),
    ("endless", f"{FILLED} if (t < 96) {{ {ISSUE} PRODUCT_WAIT(0); }}"),
    (None, f"{FILLED} {ISSUE} {ISSUE} {SECOND} PRODUCT_WAIT(1); b[t] = d[0]; PRODUCT_WAIT(0);"),
    ("registers", f"{FILLED} {ISSUE} {SECOND} PRODUCT_WAIT(1); b[t] = e[0]; PRODUCT_WAIT(0);"),
    (None, f"{FILLED} {ARRAYS} b[t] = m[0][t % 4]; PRODUCT_WAIT(0);"),
    ("registers", f"{FILLED} {ARRAYS} b[t] = m[1][t % 4]; PRODUCT_WAIT(0);"),
    ("registers", f"{FILLED} {ARRAYS} m[1][t % 4] = 0; PRODUCT_WAIT(0);"),
    (None, f"{FILLED} {FROM_REGISTERS} PRODUCT_WAIT(0); x[1] = 1;"),
    ("registers", f"{FILLED} {FROM_REGISTERS} x[1] = 1; PRODUCT_WAIT(0);"),
    (None, f"{FILLED} {FROM_REGISTERS} x[4 + t % 4] = 1; PRODUCT_WAIT(0);"),
    ("registers", f"{FILLED} {ISSUE.replace('PRODUCT_FENCE;', '')} PRODUCT_WAIT(0);"),
    (None, f"{DONE} AFTER_SYNC; TENSOR_LOAD(x, own); TENSOR_WAIT; BEFORE_SYNC; {AGAIN}"),
    ("TENSOR_FENCE", f"{DONE} TENSOR_LOAD(x, own); TENSOR_WAIT;"),
    ("TENSOR_FENCE", f"{DONE} AFTER_SYNC; TENSOR_LOAD(x, own); TENSOR_WAIT; {AGAIN}"),
    ("race", f"{DONE} AFTER_SYNC; TENSOR_LOAD(x, own); BEFORE_SYNC; {AGAIN} TENSOR_WAIT;"),
    ("race", f"{COLUMNS} if (!t) {{ {MMA} {MMA.replace('16)', '8)')} TENSOR_COMMIT(bar); }} WAIT(bar, 0);"),
]  # fmt: skip
CLUSTER = [
    (None, "s[t] = t; CLUSTER_SYNC; b[128 * rank + t] = in_block(s, rank ^ 1)[t]; CLUSTER_SYNC;"),
    ("race", "s[t] = t; RELAXED_CLUSTER_SYNC; b[128 * rank + t] = in_block(s, rank ^ 1)[t]; CLUSTER_SYNC;"),
    ("start", "in_block(s, rank ^ 1)[t] = t; CLUSTER_SYNC;"),
    ("end", "RELAXED_CLUSTER_SYNC; in_block(s, rank ^ 1)[t] = t;"),
    (None, "if (__nvvm_getctarank(in_block(s, 1) + t) != 1 || __isShared(in_block(s, 1)) != rank) *a = t;"),
    ("endless", 'PTX("barrier.cluster.wait;");'),
    ("forbidden", 'PTX("barrier.cluster.arrive; barrier.cluster.arrive;");'),
    (None, "CLUSTER_SYNC; atomicAdd(in_block(s, 0), 1); CLUSTER_SYNC;"),
    ("race", "CLUSTER_SYNC; atomicAdd_block(in_block(s, 0), 1); CLUSTER_SYNC;"),
    (None, 'PTX("red.relaxed.cluster.global.add.u32 [%0], 1;" :: "l"(a));'),
    (None, PAIR + HAND_OVER.replace("ARRIVAL", '".release.cluster"').replace("WAITING", '".acquire.cluster"')),
    ("SCOPE", PAIR + HAND_OVER.replace("ARRIVAL", '""').replace("WAITING", '".acquire.cluster"')),
    ("SCOPE", PAIR + HAND_OVER.replace("ARRIVAL", '".release.cluster"').replace("WAITING", '""')),
    (None, PAIR + REFILL.replace("USE", "*b = *s")),
    ("SCOPE", PAIR + REFILL.replace("USE", "*s = 99; PROXY_FENCE")),
    ("race", PAIR.replace("INIT_FENCE;", "") + "if (!t) ARRIVE_IN(bar, rank ^ 1); WAIT(bar, 0);"),
    (None, PAIR + "if (!t) ARRIVE_IN(bar, rank ^ 1); WAIT(bar, 0);"),
    ("end", PAIR + "if (!t) ARRIVE_IN(bar, rank ^ 1);"),
    (None, f"{PAIR} {ST_ASYNC} WAIT(bar, 0); b[128 * rank + t] = *s;"),
    ("race", f"{PAIR} {ST_ASYNC} b[128 * rank + t] = *s; WAIT(bar, 0);"),
]  # fmt: skip
RULES = [*((1, *each) for each in ONE_BLOCK), *((2, *each) for each in CLUSTER)]

LAPS = f"{READY} for (int k = 0; k < 3; k++) {{ if (!t) {{ EXPECT(bar, 512); LOAD(s, a, 512, bar); }} WAIT(bar, k & 1);"
AMPLIFIED = {
    "laps": (True, f"{LAPS} b[t] += s[t]; {SYNC} }}"),
    "stored": (True, f"s[t] = b[t]; PROXY_FENCE; {SYNC} {SEND}"),
    "a_wait_may_miss_its_phase": (False, f"{LAPS} }}"),
    "either_arrival_may_count": (False, f"{READY} if (t < 2) {{ s[t] = t; ARRIVE(bar); }} if (t == 2) {{ STORE(a, s + 4, 16); COMMIT; WAIT_GROUPS(0); }}"),
    "any_lane": (False, f"if (elected()) s[t / 32] = t; if (t % 32 == 0) b[t] = s[t / 32]; PROXY_FENCE; {SYNC} {SEND}"),
}  # fmt: skip

VALUES = """
__global__ void shifted(const __grid_constant__ Map from, const __grid_constant__ Map to, int *a, int *b) {
  __shared__ alignas(1024) int s[8 * 32]; __shared__ u64 bar;
  INIT(&bar, 1); PROXY_FENCE; EXPECT(&bar, 1024); LOAD_BOX(s, from, -4, 6, &bar); WAIT(&bar, 0);
  STORE_BOX(to, 12, 0, s); COMMIT; WAIT_GROUPS(0);
}
// `a` is 64 x 64 and `b` is 8 x 64. With `how` 1 the left factor is read transposed, and with 2 from registers.
__global__ void product(const __grid_constant__ Map left, const __grid_constant__ Map right, u32 *a, u32 *b, float *c, int how) {
  __shared__ alignas(1024) short s[64 * 64], r[8 * 64]; __shared__ u64 bar;
  const int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4;
  if (!t) { INIT(&bar, 1); PROXY_FENCE; EXPECT(&bar, 9216); LOAD_BOX(s, left, 0, 0, &bar); LOAD_BOX(r, right, 0, 0, &bar); }
  __syncthreads();
  WAIT(&bar, 0);
  float d[4] = {};
  volatile u64 hidden = DESCRIBE(r, 16, 1024, 1);
  for (int k = 0; k < 4; k++) {
    const u32 *own = a + row * 32 + k * 8 + t % 4, x[4] = {own[0], own[256], own[4], own[260]};
    PRODUCT_FENCE;
    if (how == 0) PRODUCT(d, DESCRIBE(s, 16, 1024, 1) + 2 * k, DESCRIBE(r, 16, 1024, 1) + 2 * k);
    if (how == 1) PRODUCT_AS("1, 0", d, DESCRIBE(s + 1024 * k, 16, 1024, 1), (hidden ^ how - 1) + 2 * k);
    if (how == 2) PRODUCT_OF_REGISTERS(d, x, DESCRIBE(r + 16 * k, 16, 1024, 1));
    PRODUCT_COMMIT;
    PRODUCT_WAIT(0);
  }
  for (int i = 0; i < 4; i++) c[(row + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];
}
"""
START = (
    "__shared__ alignas(128) int s[1152]; __shared__ u64 bar[2]; __shared__ u32 base;"
    " const int t = threadIdx.x, rank = blockIdx.x;"
)


@cache
def module():
    kernels = (
        f"__global__ void {'__cluster_dims__(2)' * (blocks > 1)} k{number}(int *a, int *b) {{ {START}\n{body}\n}}\n"
        for number, (blocks, _, body) in enumerate(RULES)
    )
    text = (Path(__file__).parent.parent / "hopper.h").read_text() + VALUES + "".join(kernels)
    text += "".join(
        f"__global__ void {name}(int *a, int *b) {{ {START}\n{body}\n}}\n" for name, (_, body) in AMPLIFIED.items()
    )
    return compile_source(Source("hopper.cu", text.encode()), CompileOptions(arch="sm_100a"))


def emulator(name, **tensor_maps):
    kernel = module().load(next(entry for entry in module().kernels if entry.name == name))
    kernel = bind_launch(kernel, Launch(tensor_maps=tensor_maps))
    validate_kernel(kernel)
    return Emulator(kernel, Rules())


def shown(run):
    if run.divergence:
        return {"endless" if run.divergence.endless else "forbidden"}
    assert run.stop is None or run.races

    def kind(race):
        for side in (race.first.instruction, race.second.instruction):
            if isinstance(side, BlockLifetime | RegisterConflict):
                return getattr(side, "edge", "registers")
        return race.hazard.name if race.hazard else "race"

    return set(map(kind, run.races))


@pytest.mark.parametrize("number", range(len(RULES)))
def test_rule(number):
    blocks, expected, body = RULES[number]
    kernel = emulator(f"k{number}")
    setups = (
        Setup((128, 1, 1), (blocks, 1, 1), schedule=Schedule(order)) for order in ("forward", "reverse", "shuffled")
    )
    found = set().union(*(shown(kernel.run(setup)) for setup in setups))
    assert expected in found if expected else not found, body


@pytest.mark.parametrize("name", AMPLIFIED)
def test_one_run_proves_only_what_no_schedule_changes(name):
    kernel = module().load(next(entry for entry in module().kernels if entry.name == name))
    engine = DynamicEngine(kernel, Launch((128, 1, 1), (1, 1, 1)), Rules(), time.monotonic() + 120)
    assert engine.amplify().proved == AMPLIFIED[name][0]


def computed(kernel, threads, arrays, **setup):
    buffers = {name: Buffer(array.tobytes(), array.nbytes) for name, array in arrays.items()}
    run = kernel.run(Setup((threads, 1, 1), (1, 1, 1), buffers=buffers, outputs=arrays, **setup))
    assert (run.stop, run.races) == (None, ())
    return {
        name: np.frombuffer(run.outputs[name].data, each.dtype).reshape(each.shape) for name, each in arrays.items()
    }


def tensor_map(element, size, box, buffer):
    return TensorMap(element, size, (None, None), (None,), box, (1, 1), swizzle=128, buffer=buffer)


def test_a_box_is_cut_to_its_tensor():
    maps = {"from": tensor_map("INT32", 4, (32, 8), "a"), "to": tensor_map("INT32", 4, (32, 8), "b")}
    a, b = np.arange(1, 401, dtype=np.int32).reshape(10, 40), np.full((10, 40), -1, np.int32)
    tensors = dict.fromkeys(maps, ((40, 4), (10, 160)))
    result = computed(emulator("shifted", **maps), 1, {"a": a, "b": b}, tensors=tensors)["b"]
    b[:8, 12:] = 0
    b[:4, 16:] = a[6:, :24]
    assert (result == b).all()


@pytest.mark.parametrize("how", range(3))
def test_a_product_of_swizzled_boxes_is_computed(how):
    maps = {"left": tensor_map("FLOAT16", 2, (64, 64), "a"), "right": tensor_map("FLOAT16", 2, (64, 8), "b")}
    a, b = (np.random.default_rng(rows).integers(-4, 5, (rows, 64)).astype(np.float16) for rows in (64, 8))
    arrays = {"a": a, "b": b, "c": np.zeros((64, 8), np.float32)}
    tensors = dict.fromkeys(maps, ((64, 2), (64, 128)))
    result = computed(emulator("product", **maps), 128, arrays, tensors=tensors, arguments={"how": how})["c"]
    assert (result == (a.T if how == 1 else a).astype(np.float32) @ b.T.astype(np.float32)).all()
