"""What is read from a Triton kernel's wrapper. Nothing is compiled here."""

import pytest

from python_kernels import PythonSource
from raceproof.core.expression import parse, show
from raceproof.ir.launch import Launch

pytest.importorskip("triton")

COPY = """
@triton.jit
def copy(src, dst, n, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * stride + tl.arange(0, BLOCK)
    tl.store(dst + i, tl.load(src + i, mask=i < n), mask=i < n)
"""


def wrapped(folder, wrapper, **options):
    return PythonSource(folder, COPY + wrapper, **options)


def test_shapes_and_strides_become_relations_between_arguments(tmp_path):
    source = wrapped(
        tmp_path,
        """
def run(x):
    x = x.view(-1, x.shape[-1])
    rows, cols = x.shape
    if cols > 4096:
        raise ValueError("too wide")
    copy[lambda meta: (triton.cdiv(rows, meta["BLOCK"]),)](x, torch.empty_like(x), cols, x.stride(0), BLOCK=64)
""",
    )
    assert {"stride == n", "n <= 4096", "gridDim.x == (x_dim0 + 63) / 64"} <= source.assumed()
    assert show(source.launches()[0].buffers["dst"].remaining) == "x_dim0 * n * 4"


def test_a_tile_size_takes_a_listed_default_and_leaves_the_size_open(tmp_path):
    wrapper = "def run(x, y):\n    copy[(1,)](x, y, x.numel(), 2, triton.next_power_of_2(x.numel()))"
    source = wrapped(tmp_path, wrapper)
    assert {"n >= 129", "n <= 256"} <= source.assumed()
    assert "BLOCK is 256, a default that --arg overrides" in source.launches()[0].premises
    assert {"n >= 1025", "n <= 2048"} <= wrapped(tmp_path, wrapper, launch=Launch(arguments={"BLOCK": 2048})).assumed()
    for given in (Launch(arguments={"n": 5000}), Launch(assumptions=(parse("n > 4096 && n < 6000"),))):
        assert wrapped(tmp_path, wrapper, launch=given).selected()[0].compiled.variant.arguments[-1].value == 8192


@pytest.mark.parametrize(
    ("second", "aliases", "distance"),
    [
        ("x", (("src", "dst"),), None),
        ("x.view(-1).contiguous().detach()", (("src", "dst"),), None),
        ("x[3:]", (), 12),
        ("x.clone()", (), None),
    ],
)
def test_views_of_one_tensor_are_not_taken_to_be_apart(tmp_path, second, aliases, distance):
    source = wrapped(tmp_path, f"x = torch.zeros(64)\ncopy[(2,)](x, {second}, 32, 16, 16)")
    launch, displacements = source.selected()[0].compiled.started
    assert launch.aliases == aliases
    assert [each.constant for each in displacements] == [distance] * bool(distance)


def test_the_result_of_an_unknown_call_may_be_a_view_of_its_argument(tmp_path):
    source = wrapped(tmp_path, "from einops import rearrange\ndef run(x):\n    copy[(2,)](x, rearrange(x), 32, 16, 16)")
    launch, (displacement,) = source.selected()[0].compiled.started
    assert displacement.scale == 4 and "only running it would tell" in launch.doubt


def test_each_path_and_each_caller_makes_its_launch(tmp_path):
    source = wrapped(
        tmp_path,
        """
def run(x, in_place=False):
    out = x if in_place else torch.empty_like(x)
    for block in (16, 32):
        copy[(2,)](x, out, 32, 16, block)
""",
    )
    found = {(each.name, bool(each.compiled.started.launch.aliases)) for each in source.selected()}
    assert found == {(f"copy<BLOCK={block}>", shared) for block in (16, 32) for shared in (True, False)}


def test_the_backward_pass_gets_what_the_forward_pass_saved(tmp_path):
    source = wrapped(
        tmp_path,
        """
class Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        assert x.dim() == 3 and x.dtype == torch.bfloat16
        ctx.save_for_backward(x)
        ctx.width = x.shape[2]
        return x * 2

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        copy[(4,)](dy, x, ctx.width, dy.stride(1), 32)
""",
    )
    assert "stride == n" in source.assumed()
    assert source.selected()[0].compiled.variant.arguments[0].dtype == "bfloat16"


def test_configurations_come_from_other_modules_with_their_heuristics(tmp_path):
    (tmp_path / "tuning.py").write_text(
        "import triton\nSIZES = [32]\nSIZES.append(64)\n"
        "def configs():\n    return [triton.Config({'BLOCK': b}, num_warps=2) for b in SIZES]\n"
    )
    source = PythonSource(
        tmp_path,
        """
        from tuning import configs

        @triton.autotune(configs(), key=["n"])
        @triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
        @triton.jit
        def fill(out, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
            tl.store(out + tl.arange(0, BLOCK), 1, mask=None if EVEN else tl.arange(0, BLOCK) < n)

        def run(x):
            fill[(1,)](x, x.numel())
        """,
    )
    names = {each.name for each in source.selected()}
    assert names == {f"fill<BLOCK={block}, EVEN={even}>" for block in (32, 64) for even in (True, False)}
    assert str(tmp_path / "tuning.py") in source.prepared.dependencies


def test_contents_hold_only_until_something_may_write_them(tmp_path):
    source = wrapped(
        tmp_path,
        "x = torch.zeros(64, dtype=torch.int32)\ndef run(y):\n"
        "    copy[(1,)](y, x, 64, 64, 64)\n    copy[(1,)](y, x, 64, 64, 32)",
    )
    known = {
        each.name: "range(dst, 0, 1)" in map(show, each.compiled.started.launch.assumptions)
        for each in source.selected()
    }
    assert known == {"copy<BLOCK=64>": True, "copy<BLOCK=32>": False}


def test_a_launch_for_another_gpu_is_checked_all_the_same(tmp_path):
    source = wrapped(
        tmp_path,
        "def run(x, y):\n    if torch.cuda.get_device_capability()[0] >= 10:\n        copy[(3,)](x, y, 8, 8, 8)",
    )
    assert source.launches()[0].grid == (3, 1, 1)
    assert any("no path was found" in each for each in source.launches()[0].premises)


def test_a_kernel_with_no_launch_is_left_open(tmp_path):
    launch = wrapped(tmp_path, "").launches()[0]
    assert launch.origin is None and launch.grid == (None, None, None) and not launch.arguments


@pytest.mark.parametrize(
    "wrapper", ["while True:\n    pass", "x = 10 ** 10 ** 10", "def f():\n    return f()\nx = f()"]
)
def test_endless_wrappers_end(tmp_path, wrapper):
    assert wrapped(tmp_path, f"{wrapper}\ndef run(a, b):\n    copy[(1,)](a, b, x, 8, 8)").selected()


def test_a_launch_that_cannot_be_read_is_not_hidden_by_one_that_can(tmp_path):
    source = wrapped(
        tmp_path,
        "def run(x, y, rest):\n    copy[(1,)](x, y, 8, 8, 8)\n    copy[(2,)](*rest)",
    )
    (result,) = source.prepared.unchecked
    assert source.selected() and "model.py:10, only running the program" in result.reason


def test_a_decorator_that_wraps_the_wrapper_is_followed(tmp_path):
    source = wrapped(
        tmp_path,
        """
import functools

def flat(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x.view(-1))
    return wrapper

@flat
def run(x):
    copy[(1,)](x, x.clone(), x.shape[0], 1, 64)

run(torch.ones(6, 8))
""",
    )
    assert source.launches()[0].arguments == {"n": 48}


def test_a_test_for_a_tensor_makes_none_of_a_number(tmp_path):
    source = wrapped(
        tmp_path,
        "def run(x, y, n):\n"
        "    x, y, n = (each.clone() if isinstance(each, torch.Tensor) else each for each in (x, y, n))\n"
        "    copy[(1,)](x, y, n, 1, 64)",
    )
    assert {each.compiled.variant.arguments[2].kind for each in source.selected()} == {"scalar"}
    assert all(each.buffers["src"].allocated_at for each in source.launches())
