"""Python that the interpreter does not model exactly. A step below 32 races."""

import pytest

from python_kernels import PythonSource

pytest.importorskip("triton")

PREAMBLE = """
import contextlib, dataclasses, heapq, numbers, library
@triton.jit
def stamp(out, step):
    tl.store(out + tl.program_id(0) * step + tl.arange(0, 32), tl.program_id(0))
def go(step):
    stamp[(2,)](torch.empty(4096), step)
"""
RUN = "def run(n):\n "


def steps(folder, wrapper):
    """None stands for one that is open, and "unknown" for a launch that is not checked."""
    source = PythonSource(folder, PREAMBLE + wrapper)
    return {each.arguments.get("step") for each in source.launches()} | {r.verdict for r in source.prepared.unchecked}


@pytest.mark.parametrize(
    "wrapper",
    [
        RUN + "a = [32]; heapq.heappush(a, 16); go(a[0])",
        RUN + "c = {'s': 32}; c.update(n); go(c['s'])",
        RUN + "d = {2: 32}; d[n] = 16; go(d[2])",
        RUN + "go(32); library.launch(stamp, 16)",
        RUN + "s = 32\n try:\n  s = 16; library.f(); s = 32\n except KeyError: go(s)\n go(32)",
        "def f(a=[]):\n a.append(1); return 48 - 16 * len(a)\n" + RUN + "go(f())",
        "def counter():\n v = [33]\n def take():\n  v[0] -= 1; return v[0]\n return take\n"
        "def run(n):\n take = counter()\n for i in range(n): go(take())",
        "s = 32\nfor i in range(library.n):\n go(s); s -= 1",
        "L = [32]\n" + RUN + "go(L[0]); heapq.heappush(L, 16)",
        RUN + "t = torch.empty(32, 16)\n for i in range(n): go(t.shape[0]); t.t_()",
        RUN + "s = 32\n try: library.a(); s = 16; library.b(); s = 64\n finally: go(s)",
        "class C:\n s = 32\n @classmethod\n def less(cls): cls.s = 16\n" + RUN + "go(C.s)",
        "S = [32]\ndef small(a): a[0] = 16\n" + RUN + "go(S[0]); small(S)",
        "S = {'a': [32]}\n" + RUN + "inner = S['a']; go(inner[0]); inner[0] = 16",
        "def make():\n s = 32\n def step():\n  nonlocal s; s -= 1; return s + 1\n return step\nstep = make()\n"
        + (RUN + "go(step())"),
        RUN + "go(32); assert n > 99, go(16)",
        RUN + "go(32); raise ValueError(go(16))",
        "class C:\n s = 48\n" + RUN + "C.s -= 16; go(C.s)",
        "class C:\n def __setattr__(self, k, v): library.f(self, k, v // 2)\n" + RUN + "c = C(); c.s = 32; go(c.s)",
    ],
)
def test_what_unknown_code_can_reach_is_open(tmp_path, wrapper):
    assert None in steps(tmp_path, wrapper)


@pytest.mark.parametrize(
    "wrapper",
    [
        "S = 32\nglobals()['S'] = 16\ngo(S)",
        RUN + "go(32); f = lambda k: f(k) if k else go(16); f(1)",
        "def g(c):\n c[0] = 16; yield; c[0] = 32\n" + RUN + "c = [32]\n for _ in g(c): go(c[0])",
    ],
)
def test_what_no_open_value_stands_for_is_unknown(tmp_path, wrapper):
    assert "unknown" in steps(tmp_path, wrapper)


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        ("def g():\n go(32); yield; go(16)\nlist(g())", {16, 32}),
        ("async def f(): go(16)\ngo(32)", {16, 32}),
        (RUN + "go(32); library.later([lambda: go(16)], n)", {16, 32}),
        ("go([lambda: s for s in (32, 16)][0]())", {16}),
        ("class C(dict): pass\n" + RUN + "go(32 if C() else 16)", {16, 32}),
        ("go(16 * len({1, 1}))", {16}),
        ("A = {'s': 32}\nB = A\nB['s'] = 16\ngo(A['s'])", {16}),
        (RUN + "s = 32; later = (s for _ in [0]); s = 16; go(max(later))", {16}),
        ("s = 16\nclass C:\n s = 32\n def f(self): return s\ngo(C().f())", {16}),
        ("@dataclasses.dataclass\nclass C:\n s: int = dataclasses.field(default=16)\ngo(C().s)", {16}),
        (RUN + "try:\n  assert n > 2; go(32)\n except AssertionError: go(16)", {16, 32}),
        (RUN + "try: raise KeyError\n except ValueError: go(16)\n except LookupError: go(32)", {32}),
        (RUN + "try: raise KeyError\n finally: go(16)", {16}),
        (RUN + "with contextlib.suppress(KeyError): raise KeyError\n go(16)", {16}),
        (RUN + "assert n > 0\n for i in range(n): go(32); return\n go(16)", {32}),
        (RUN + "go(32 if n and 7 % n == 9 or n else 16)", {16, 32}),
        (RUN + "go(16 if n % 2 == 0 and [0, 1][1 - n % 2] == 0 else 32)", {32}),
        (RUN + "go(16 if isinstance(3, numbers.Integral) else 32)", {16, 32}),
        ("class A: s = 32\nclass B(A): pass\nclass C(A): s = 16\nclass D(B, C): pass\ngo(D.s)", {16}),
    ],
)
def test_the_launches_are_those_that_python_makes(tmp_path, wrapper, expected):
    assert steps(tmp_path, wrapper) == expected
