"""Wrappers that hide an alias, a write or a launch from a simple reading. Nothing is compiled here."""

import pytest

from python_kernels import PythonSource

pytest.importorskip("triton")

KERNELS = """
@triton.jit
def shift(src, dst):
    i = tl.program_id(0) * 32 + tl.arange(0, 32)
    tl.store(dst + i, tl.load(src + i + 1))
@triton.jit
def scatter(slots, out):
    tl.store(out + tl.load(slots + tl.program_id(0)), tl.program_id(0))
@triton.jit
def stamp(out, step):
    tl.store(out + tl.program_id(0) * step + tl.arange(0, 32), tl.program_id(0))
"""
GO = "from importlib import import_module\ndef go(x, step):\n    stamp[(2,)](x, step)\n"
HOLDER = "class M:\n    step = 32\n    def run(self, x):\n        stamp[(2,)](x, self.step)\n"


def may_share(folder, wrapper):
    started = [each.compiled.started for each in PythonSource(folder, KERNELS + wrapper).selected("shift")]
    assert started
    return any(each.launch.aliases or each.displacements for each in started)


def steps(folder, wrapper):
    """None stands for one that is open."""
    return {each.arguments.get("step") for each in PythonSource(folder, KERNELS + wrapper).launches("stamp")}


@pytest.mark.parametrize("annotation", ["", ": torch.Tensor"])
@pytest.mark.parametrize(
    ("second", "shares"),
    [
        *((each, True) for each in ("torch.flatten(x)", "x.data", "x[0]", "x.chunk(2)[0]", "x.mul_(2)", "lib.f(y, x)")),
        *((each, True) for each in ("x.swapdims(0, 0)", "torch.add(y, y, out=x)", "F.relu(x, inplace=True)")),
        *((each, True) for each in ("torch.ops.mine.f(x)", "torch.einsum('i->i', x)", "x.resolve_neg()")),
        ("F.dropout(x, 0.1, training=False)", True),
        *((each, False) for each in ("torch.cat([x, x])", "x.to('cpu').to('cuda')")),
        *((each, False) for each in ("F.relu(x)", "F.dropout(x, 0.1)", "x * 2", "y.data", "torch.flatten(y)")),
    ],
)
def test_a_result_may_be_its_argument(tmp_path, annotation, second, shares):
    imports = "import lib, torch.nn.functional as F\n"
    wrapper = f"{imports}def run(x{annotation}, y: torch.Tensor):\n    shift[(2,)](x, {second})"
    assert may_share(tmp_path, wrapper) == shares


def test_an_update_in_place_keeps_the_tensor(tmp_path):
    assert may_share(tmp_path, "def run(x):\n    y = x\n    y += 1\n    shift[(2,)](x, y)")


@pytest.mark.parametrize(("rotation", "shares"), [("b, c = c, a", True), ("a, b, c = b, c, a", False)])
def test_buffers_may_meet_in_a_later_round(tmp_path, rotation, shares):
    buffers = "a, b, c = torch.empty(99), torch.empty(99), torch.empty(99)"
    wrapper = f"def run(n):\n    {buffers}\n    for i in range(n):\n        shift[(2,)](a, b)\n        {rotation}"
    assert may_share(tmp_path, wrapper) == shares


def test_a_slice_that_moves_in_each_round_may_be_anywhere(tmp_path):
    wrapper = (
        "def run(n):\n    x = torch.empty(256)\n    for i in range(n):\n        stamp[(2,)](x, 32)\n        x = x[64:]"
    )
    launches = PythonSource(tmp_path, KERNELS + wrapper).launches("stamp")
    assert any(each.size_variables for each in launches)


@pytest.mark.parametrize(
    ("making", "is_distinct"),
    [
        ("slots = torch.arange(8).int()\nprint(slots)", True),
        ("slots = torch.arange(4).expand(2, 4).contiguous()", False),
        ("slots = torch.arange(8)\nslots.numpy()[0] = 1", False),
        ("slots = torch.arange(512).to(torch.uint8)", False),
        ("slots = torch.arange(8)\ntorch.distributed.broadcast(slots, 0)", False),
        ("def halve(t):\n    t //= 2\nslots = torch.arange(8)\nhalve(slots)", False),
        ("slots = torch.arange(8)\nhead = slots[:2]\nhead.zero_()", False),
    ],
)
def test_contents_are_known_only_until_something_may_change_them(tmp_path, making, is_distinct):
    source = PythonSource(tmp_path, f"{KERNELS}{making}\nscatter[(8,)](slots, torch.empty(8))")
    assert ("distinct(slots)" in source.assumed("scatter")) == is_distinct


@pytest.mark.parametrize(("arguments", "is_distinct"), [("slots, x", True), ("x, slots", False)])
def test_a_kernel_that_only_loads_from_a_tensor_leaves_its_contents(tmp_path, arguments, is_distinct):
    wrapper = f"def run(x):\n    slots = torch.arange(64)\n    shift[(1,)]({arguments})\n    scatter[(8,)](slots, x)"
    assert ("distinct(slots)" in PythonSource(tmp_path, KERNELS + wrapper).assumed("scatter")) == is_distinct


def test_a_race_is_not_confirmed_on_contents_that_the_wrapper_rules_out(tmp_path):
    def launch(slots):
        return PythonSource(tmp_path, f"{KERNELS}scatter[(8,)]({slots}, torch.empty(8))").launches("scatter")[0]

    assert launch("torch.arange(0, 256, 32)").computed == ("slots",)
    assert not launch("torch.randperm(8)").computed and len(launch("torch.randperm(8)").assumptions) == 2
    tested = "@triton.jit\ndef k(on, out):\n    if tl.load(on) != 0:\n        tl.store(out, 1)\n"
    source = PythonSource(tmp_path, f"{tested}k[(8,)](torch.tensor([0]), torch.empty(8))")
    assert source.launches()[0].computed == ("on",)


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        (GO + "def run(x):\n    try:\n        go(x, 32)\n    except RuntimeError:\n        go(x, 16)", {16, 32}),
        (
            GO + "try:\n    import apex\n    S = 32\nexcept ImportError:\n    S = 16\ndef run(x):\n    go(x, S)",
            {16, 32},
        ),
        (GO + "try:\n    import torch\n    S = 32\nexcept ImportError:\n    S = 16\ndef run(x):\n    go(x, S)", {32}),
        (GO + "def run(x):\n    match 'b':\n        case 'a': go(x, 16)\n        case _: go(x, 32)", {32}),
        *(
            (f"{GO}try: import_module('{name}'); S = 32\nexcept ImportError: S = 16\ngo(0, S)", found)
            for name, found in (("triton", {32}), ("apex", {16, 32}))
        ),
        (HOLDER, {32}),
        (HOLDER + "class Small(M):\n    step = 16", {16, 32}),
    ],
)
def test_handlers_cases_and_subclasses_make_their_launches(tmp_path, wrapper, expected):
    assert steps(tmp_path, wrapper) == expected


@pytest.mark.parametrize(
    "wrapper",
    [
        HOLDER + "    def shrink(self):\n        self.step = 16",
        HOLDER + "        self.step //= 2",
        GO + "C = {'step': 32}\ndef shrink():\n    C['step'] = 16\ndef run(x):\n    go(x, C['step'])",
        GO + "def run(x):\n    go(x, 32)\n    torch.utils.checkpoint.checkpoint(go, x, 16)",
        GO + "def run(x, others):\n    go(x, 32)\n    return [go(y, 16) for y in others]",
        GO + "def run(x, rest):\n    go(x, 32)\n    go(*rest)",
        GO + "def run(x, s, n):\n    s.at = [32]\n    for i in range(n):\n        go(x, s.at[0])\n        s.at[0] -= 1",
    ],
)
def test_what_unfollowed_code_may_change_is_left_open(tmp_path, wrapper):
    assert None in steps(tmp_path, wrapper)


@pytest.mark.parametrize("guard", ["assert step >= 32", "if step < 32: sys.exit(1)"])
def test_a_guard_at_the_top_level_holds(tmp_path, guard):
    wrapper = f"import sys\nstep = int(sys.argv[1])\n{guard}\nstamp[(2,)](torch.empty(128), step)"
    assert "step >= 32" in PythonSource(tmp_path, KERNELS + wrapper).assumed("stamp")


@pytest.mark.parametrize(
    "wrapper",
    [
        "def run(x):\n    shift[(2,)](x.data, x.mul_(2))",
        "@functools.lru_cache\ndef scratch():\n    return torch.empty(9)\nshift[(2,)](scratch(), scratch())",
        "def run(x):\n    y = torch.empty_like(x)\n    y.set_(x)\n    shift[(2,)](x, y)",
        "def run(x):\n    y = torch.empty_like(x)\n    y.data = x\n    shift[(2,)](x, y)",
    ],
)
def test_a_tensor_may_be_handed_out_twice_or_take_another_storage(tmp_path, wrapper):
    assert may_share(tmp_path, f"import functools\n{wrapper}")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = torch.empty(2, 32); y.transpose_(0, 1); go(y, y.stride(0) + 1)", {2}),
        ("a = [32]; b = a; b += [16]; go(x, a[-1])", {16}),
        ("a = [32, 16]; del a[0]; go(x, a[0])", {16}),
        ("go(x, {64: 16}.get(n, 32))", {16, 32}),
        ("go(x, [32, 32, 32, 16][n])", {16, 32}),
        (
            "s = 32\n    def less():\n        nonlocal s\n        s -= 1\n    for i in range(n): go(x, s); less()",
            {32, None},
        ),
    ],
)
def test_changes_in_place_and_open_keys_are_followed(tmp_path, body, expected):
    assert steps(tmp_path, f"{GO}def run(x, n):\n    {body}") == expected


def test_a_table_that_the_top_level_hands_to_a_function_may_have_changed(tmp_path):
    wrapper = "C = {'s': 32}\ndef less(c):\n    c['s'] = 16\nless(C)\nstamp[(2,)](torch.empty(99), C['s'])"
    assert None in steps(tmp_path, wrapper)


@pytest.mark.parametrize(
    ("body", "premise"),
    [
        ("go(x, 32 if x.dtype == torch.float32 else 16)", "out holds float32"),
        ("go(x, 16 if torch.cuda.get_device_capability()[0] >= 9 else 32)", "a GPU of sm_80"),
        ("go(x, step=32, **more)", "**more overrides no default"),
    ],
)
def test_a_default_that_chooses_a_path_is_listed(tmp_path, body, premise):
    (launch, *_) = PythonSource(tmp_path, f"{KERNELS}{GO}def run(x, more):\n    {body}").launches("stamp")
    assert any(premise in each for each in launch.premises)
