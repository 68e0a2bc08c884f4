"""Which tensors may overlap, and which launches are sure, after steps that the interpreter has no model of."""

import pytest

from python_kernels import PythonSource

pytest.importorskip("triton")

PREAMBLE = """
import enum, functools, library
@triton.jit
def shift(src, dst):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(dst + i, tl.load(src + i + 1))
@triton.jit
def stamp(out, step):
    tl.store(out + tl.program_id(0) * step + tl.arange(0, 32), tl.program_id(0))
def move(a, b):
    shift[(2,)](a, b)
def go(step):
    stamp[(2,)](torch.empty(4096), step)
def new():
    return torch.empty(99)
"""
RUN = "def run(x, y, n):\n "
PAIR = (
    "class M:\n def __init__(self): self.a, self.b = new(), new()\n def run(self): move(self.a, self.b)\n def f(self): "
)


@pytest.mark.parametrize(
    ("wrapper", "shares"),
    [
        (RUN + "move(library.pool.get(), library.pool.get())", True),
        (RUN + "move(x.take(), x.take())", True),
        (RUN + "move(x.take(), y.take())", False),
        (RUN + "library.keep(x); move(x, library.fetch())", True),
        (RUN + "move(x, library.fetch())", False),
        (RUN + "y['a'] = x; move(x, y.get('a'))", True),
        (RUN + "y['a'] = new(); y['b'] = new(); move(y['a'], y['b'])", False),
        (RUN + "for each in x: move(each, x[0])", True),
        (RUN + "for a, b in zip(x, y): move(a, b)", False),
        (RUN + "move(x[0], x[-1])", True),
        (RUN + "assert len(x) == 2; move(x[0], x[1])", False),
        (
            "class Inner:\n def forward(self, a, b): move(a, b)\n"
            "class Outer:\n def __init__(self): self.layer = Inner()\n def forward(self, x): self.layer(x, x)",
            True,
        ),
        (RUN + "if x is y: move(x, y)", True),
        (RUN + "if x is not y: move(x, y)", False),
        (RUN + "assert x.data_ptr() == y.data_ptr(); move(x, y)", True),
        (RUN + "for i in range(n):\n  if i: move(last, x)\n  last = x", True),
        (RUN + "for i in range(n):\n  if i: move(last, x)\n  last = new()", False),
        (RUN + "a = []\n for i in range(n):\n  if a: move(a[-1], x)\n  a.append(x)", True),
        (RUN + "move(x.float(), x[:, :n].contiguous())", True),
        (RUN + "a = torch.empty(256); move(a, a[::2].reshape(-1, 4))", True),
        (RUN + "a = torch.empty(64, 8); move(a, a.t().reshape(-1))", False),
        ("OLD = None\n" + RUN + "global OLD\n if OLD is not None: move(OLD, x)\n OLD = x", True),
        ("OLD = None\n" + RUN + "global OLD\n if OLD is None: OLD = torch.empty(99)\n move(OLD, x)", False),
        ("once = functools.lru_cache(None)(new)\nmove(once(), once())", True),
        (RUN + "library.run(move, x, x)", True),
        (RUN + "library.run(move, x, y)", False),
        (RUN + "[move(each, each) for each in x]", True),
        (RUN + "move(x, library.run(lambda _: x, 1))", True),
        (RUN + "move((x + y)[0], x[0])", True),
        ("def run(*rest): move(rest[0], rest[-1])", True),
        ("a = new()\npool = library.Pool()\npool.put(a)\nmove(a, pool.get())", True),
        (PAIR + "self.b.data = self.a.data", True),
        (PAIR + "setattr(self, 'b', self.a)", True),
        ("S = library.State()\n" + RUN + "move(x, S.last); S.last = x", True),
        ("def op(a, b): move(a, b)\n" + RUN + "getattr(library.MODULES[__name__], 'op')(x, x)", True),
        (RUN + "a = x.a; library.swap(x); move(a, x.b)", True),
        (RUN + "move(library.BUFFERS[0], library.BUFFERS[0])", True),
        (RUN + "move(x, library.at_address(x.data_ptr() + 4))", True),
        (PAIR + "self.b = self.a", True),
        (PAIR + "self.b = self.a = torch.empty(9)", True),
        (PAIR + "self.b = torch.empty(9)", False),
        (PAIR + "self.a, self.b = self.b, self.a", False),
    ],
)
def test_tensors_are_apart_only_if_each_step_keeps_them_so(tmp_path, wrapper, shares):
    started = [each.compiled.started for each in PythonSource(tmp_path, PREAMBLE + wrapper).selected("shift")]
    assert started and any(each.launch.aliases or each.displacements for each in started) == shares


@pytest.mark.parametrize(
    ("wrapper", "sure", "doubted"),
    [
        (RUN + "go(32 if library.fits(n) else 16)", set(), {16, 32}),
        (RUN + "if library.is_verbose(3): print()\n go(16)", {16}, set()),
        (RUN + "go(32 if x else 16)", {16, 32}, set()),
        (RUN + "go(32 if x.ndim < 3 else 16)", {16, 32}, set()),
        (RUN + "go(32 if n > 2**34 else 16)", set(), {16, 32}),
        ("go(library.step())", set(), {None}),
        ("import os\ngo(int(os.getenv('STEP')))", {None}, set()),
        (RUN + "library.run(go, 32)", set(), {None}),
        (RUN + "library.validate(n); go(n)", set(), {None}),
        (RUN + "assert x.shape[1] == library.WIDTH; go(x.shape[1])", set(), {None}),
        (RUN + "assert x; s = 16\n for each in x: s = 32\n go(s)", set(), {None}),
        ("go(32 if library.IS_FAST else 16)", {16, 32}, set()),
        ("go(32 if hasattr(library, 'fast') else 16)", {16, 32}, set()),
        (RUN + "assert n in library.SIZES; go(n)", set(), {None}),
        (RUN + "go(32); stamp[library.grid(n)](x, 16)", {32}, {16}),
        (RUN + "for i in range(n): go(32 - i); break", set(), {None}),
        (RUN + "try: s = [32][n]\n except IndexError: s = 16\n go(s)", {16, 32}, set()),
        ("class M(enum.Enum): A = 1; B = 1\ngo(32 if M.A == 1 or M.A is not M.B else 16)", {16}, set()),
        ("def less():\n global S; S = 16\n" + RUN + "global S; S = 32; less(); go(S)", {16}, set()),
        ("go(torch.arange(10, 0, -1).numel())", {10}, set()),
        ("go(torch.empty(256).unfold(0, 32, 16).stride(0))", set(), {None}),
        ("go(torch.empty(32, 2).t().clone(memory_format=torch.contiguous_format).stride(0))", {32}, set()),
    ],
)
def test_a_launch_that_rests_on_a_guess_confirms_nothing(tmp_path, wrapper, sure, doubted):
    launches = PythonSource(tmp_path, PREAMBLE + wrapper).launches("stamp")
    assert {each.arguments.get("step") for each in launches if not each.doubt} == sure
    assert {each.arguments.get("step") for each in launches if each.doubt} == doubted


@pytest.mark.parametrize(
    ("result", "verdict"),
    [("tl.cumsum(v, 0)", "race-free"), ("tl.gather(v, 15 - i, 0)", "race-free"), ("tl.cumsum(v, 0, True)", "race")],
)
def test_a_copy_races_only_if_a_shuffle_can_bring_it_to_the_store(tmp_path, result, verdict):
    """Triton reverses a scan over the whole warp, so the upper lanes' copies are stored."""
    kernel = f"@triton.jit\ndef k(x):\n i = tl.arange(0, 16); v = tl.load(x + i); tl.store(x + i, {result})\n"
    assert PythonSource(tmp_path, kernel + "k[(1,)](torch.empty(16))").verdicts() == {verdict}
