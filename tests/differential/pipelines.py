"""Seeded rings of stages, with bulk copies, mbarriers and clusters. In most, one detail is made to slip.

A program is a list of steps, each a macro of tests/hopper.h with arguments that mean the same in C and in Python. So
one list gives both the kernel and the steps that `pipeline_oracle` runs. Thread 0 produces, and the others consume.
"""

from random import Random
from typing import NamedTuple

CONSUMERS = 2
STAGE_BYTES = 32  # in two halves, of which consumer `c` reads half `c - 1`


class Step(NamedTuple):
    op: str
    arguments: tuple[str, ...] = ()
    guard: str = "1"


class Ring(NamedTuple):
    seed: int
    slip: str
    blocks: int
    stages: int
    tiles: int
    start: list[Step]
    produce: list[Step]  # for each tile `k`, in stage `s`
    consume: list[Step]
    end: list[Step]


def _step(op, *arguments, guard="1"):
    return Step(op, tuple(map(str, arguments)), guard)


def generate(seed):
    random = Random(seed)
    blocks, stages = random.choice((1, 1, 2)), random.randint(1, 3)
    by_copy, stores_back = blocks == 2 or random.random() < 0.75, random.random() < 0.4
    lap, full, empty = f"k / {stages}", "s", f"{stages} + s"
    sync = "CLUSTER_SYNC" if blocks == 2 else "SYNC"
    start = [_step("INIT", each, 1, guard="t == 0") for each in range(stages)]
    start += [_step("INIT", stages + each, CONSUMERS * blocks, guard="t == 0") for each in range(stages)]
    start += [_step(random.choice(("PROXY_FENCE", "INIT_FENCE")), guard="t == 0"), _step(sync)]
    produce = [
        random.choice(
            (_step("WAIT", empty, f"({lap} + 1) % 2"), _step("WAIT", empty, f"({lap} - 1) % 2", guard=f"k >= {stages}"))
        )
    ]
    if by_copy:
        halves = [("rank", 3)] if blocks == 2 else [(0, 0), (1, 0)]
        copies = [_step("COPY", "s", half, full, mask) for half, mask in halves]
        copies.insert(random.randint(0, len(copies)), _step("EXPECT", full, STAGE_BYTES))
        produce += copies
    else:
        produce += [_step("WRITE", "s", 0), _step("WRITE", "s", 1), _step("PROXY_FENCE"), _step("ARRIVE", full)]
    consume = [_step("WAIT", full, f"{lap} % 2"), _step("READ", "s", "t - 1")]
    if stores_back:
        consume += [_step("SEND", "s", "t - 1"), _step("COMMIT"), _step("WAIT_SOURCES")]
    consume += [_step("ARRIVE", empty)] + [_step("ARRIVE_IN", empty, "1 - rank")] * (blocks == 2)
    end = [_step(sync)] * (blocks == 2)
    parts = [start, produce, consume, end]
    slip = _slip(random, parts) if random.random() < 0.75 else "none"
    return Ring(seed, slip, blocks, stages, 2 * stages + random.randint(1, 2), *parts)


def _slip(random, parts):
    steps = random.choices(parts, [bool(each) * weight for each, weight in zip(parts, (1, 3, 3, 1), strict=True)])[0]
    position = random.randrange(len(steps))
    step, how = steps[position], random.choice(("drop", "swap", "alter"))
    if how == "swap" and position:
        steps[position - 1 : position + 1] = step, steps[position - 1]
    elif how == "alter" and step.op in ("INIT", "EXPECT", "WAIT"):
        which, number = step.arguments
        choices = {"INIT": (f"{number} + 1", "1"), "EXPECT": ("16", "48"), "WAIT": ("0", f"1 - {number}")}[step.op]
        steps[position] = step._replace(arguments=(which, random.choice(choices)))
    else:
        how = "drop"
        del steps[position]
    return f"{how} {step.op}"


_TEXT = {
    "SYNC": "__syncthreads()",
    "INIT": "INIT(bar + {}, {})",
    "EXPECT": "EXPECT(bar + {}, {})",
    "WAIT": "WAIT(bar + {}, {})",
    "ARRIVE": "ARRIVE(bar + {})",
    "ARRIVE_IN": "ARRIVE_IN(bar + {}, {})",
    "READ": "sum += ring[{}][{}][0]",
    "WRITE": "ring[{}][{}][0] = k",
    "SEND": "STORE(sent + ((k * 2 + rank) * 4 + t) * 4, ring[{}][{}], 16)",
    "WAIT_SOURCES": "WAIT_SOURCES(0)",
}


def _statements(steps):
    for op, arguments, guard in steps:
        text = _TEXT.get(op, op)
        if op == "COPY":
            text = "MULTICAST" if arguments[-1] != "0" else "LOAD"
            text += "(ring[{0}][{1}], in + (k * 2 + {1}) * 4, 16, bar + {2}" + (
                ", {3})" if arguments[-1] != "0" else ")"
            )
        yield f"    {f'if ({guard}) ' * (guard != '1')}{text.format(*arguments)};"


def source(ring):
    """The kernel `ring<seed>`, for one cluster."""
    loop = f"for (int k = 0; k < tiles; k++) {{ const int s = k % {ring.stages};"
    return "\n".join(
        [
            "__global__ void" + " __cluster_dims__(2)" * (ring.blocks == 2),
            f"ring{ring.seed}(int *out, int *sent, const int *in, int tiles) {{",
            f"  __shared__ alignas(128) int ring[{ring.stages}][2][4]; __shared__ u64 bar[{2 * ring.stages}];",
            "  const int t = threadIdx.x, rank = blockIdx.x; int sum = 0;",
            *_statements(ring.start),
            f"  if (t == 0) {loop}",
            *_statements(ring.produce),
            f"  }} else {loop}",
            *_statements(ring.consume),
            "  }",
            *_statements(ring.end),
            "  out[rank * 4 + t] = sum;",
            "}\n",
        ]
    )
