"""The launches that Python code makes through CuPy and PyCUDA."""

import textwrap
from functools import cache

import pytest

from command import raceproof
from projects import write
from raceproof.core.expression import show
from raceproof.frontend import CompileOptions, Source
from raceproof.host.relations import MemoryRequest
from raceproof.ir.launch import Launch
from raceproof.project import Request, Unit, prepare
from raceproof.project.python_launches import python_launches
from raceproof.project.python_strings import embedded_sources

CODE = 'extern "C" __global__ void k(const float *x, float *y, int n) { y[threadIdx.x] = x[threadIdx.x + 1]; }'
HEAD = f"import math\nimport cupy as cp\nCODE = {CODE!r}\nk = cp.RawKernel(CODE, 'k')\n"


@cache
def compiled():
    found = prepare(Unit(Source("k.cu", CODE.encode()), CompileOptions()), Request())
    return found.module.load(found.kernels[0].entry)


def launches(python, head=HEAD):
    """None stands for launches that were not read."""
    (source,) = embedded_sources("k.py", (head + textwrap.dedent(python)).encode())
    return [each for site in source.launches for each in (python_launches(site, compiled()) if site.place else [None])]


def test_constants_and_lengths_are_read():
    python = """
        n, unused = 1000, 0
        count = 1 << 10
        x = cp.zeros(count + 1, dtype=cp.float32)
        k((count // 256, 2), (256,), (x, cp.empty_like(x), cp.int32(count)), shared_mem=64)
    """
    ((launch, _, _),) = launches(python)
    assert (launch.block, launch.grid, launch.arguments, launch.shared_bytes) == (
        (256, 1, 1),
        (4, 2, 1),
        {"n": 1024},
        64,
    )
    assert {name: show(each.remaining) for name, each in launch.buffers.items()} == {"x": "4100", "y": "4100"}
    assert (launch.origin, launch.aliases) == ("k.py:9", ())


@pytest.mark.parametrize(
    "blocks", ["(n + 255) // 256", "(n + T - 1) // T", "math.ceil(n / T)", "-(-n // T)", "int(math.ceil(x.size / 256))"]
)
def test_a_grid_that_is_rounded_up_stays_tied_to_its_argument(blocks):
    ((launch, _, _),) = launches(f"T = 256\ndef run(x, y):\n    n = x.size\n    k(({blocks},), (T,), (x, y, n))")
    assert list(map(show, launch.assumptions)) == ["gridDim.x == (n + 255) / 256", "n >= 0"]


@pytest.mark.parametrize(
    "python",
    [
        "def run(x, y, n):\n    blocks = n // 32\n    n = n * 2\n    k((blocks,), (32,), (x, y, n))",
        "def run(x, y, n):\n    k((int(n * 0.5),), (32,), (x, y, n))",
        "def run(x, y, a):\n    blocks = a.n\n    a.n = 7\n    k((blocks,), (32,), (x, y, a.n))",
    ],
)
def test_values_that_may_differ_are_not_tied(python):
    ((launch, _, _),) = launches(python)
    assert not any({"gridDim.x", "n"} <= set(show(each).split()) for each in launch.assumptions)


def test_a_size_that_is_changed_in_a_loop_or_a_branch_is_open():
    for python in (
        "t = 32\nif big: t = 64\nk((1,), (t,), (x, y, 1))",
        "t = 32\nfor i in r:\n k((1,), (t,), (x, y, 1))\n t *= 2",
    ):
        assert launches(python)[0].launch.block == (None, 1, 1)


def test_arrays_that_are_one_are_not_taken_to_be_separate():
    made = "a = cp.zeros(64, cp.float32)\n"
    assert launches(made + "b = a.ravel()\nk((1,), (32,), (a, b, 0))")[0].launch.aliases == (("x", "y"),)
    assert launches("def run(p, q): k((1,), (32,), (p, q, 0))\nrun(a, a)")[0].launch.aliases == (("x", "y"),)
    assert launches(made + "k((1,), (32,), (a, a[8:], 0))")[0].displacements == (("y", "x", 32, 0),)
    for second in ("a[start:]", "a if flag else other"):
        apart, overlapping = launches(made + f"k((1,), (32,), (a, {second}, 0))")
        assert (apart.displacements, overlapping.displacements) == ((), (("y", "x", 0, 4),))
        assert overlapping.launch.doubt


def test_arrays_that_may_be_one_confirm_nothing():
    for second in ("cp.reshape(a, 64)", "a.T.ravel()", "a.astype(cp.float32, copy=False)"):
        apart, overlapping = launches(f"a = cp.zeros((8, 8), cp.float32)\nk((1,), (32,), (a, {second}, 0))")
        assert (apart.shares_buffers, bool(overlapping.launch.doubt)) == (False, True)


@pytest.mark.parametrize(
    "hidden",
    [
        "q = Queue()\nq.put(a)\nb = q.get()",
        "q = []\nq += (a,)\nb = q[0]",
        "q = (a,) * 2\nb = q[1]",
        "q = [0]\nq[:] = [a]\nb = q[0]",
        "match a:\n case b: pass",
        "b = a.astype('f4', 'K', 'unsafe', True, False)",
    ],
)
def test_an_array_is_followed_through_containers(hidden):
    assert any(each.displacements for each in launches(f"a = cp.zeros(64, 'f4')\n{hidden}\nk((1,), (32,), (a, b, 0))"))


@pytest.mark.parametrize(
    "python",
    [
        "t = 32\nmatch 16:\n case t: pass\nk((1,), (t,), (x, y, 1))",
        "t = 32\nglobals()['t'] = 16\nk((1,), (t,), (x, y, 1))",
        "class C:\n t = 32\n def f(self): k((1,), (t,), (x, y, 1))\nt = 16",
    ],
)
def test_a_name_is_not_taken_for_a_value_that_it_has_lost(python):
    assert launches(python)[0].launch.block[0] in (None, 16)


@pytest.mark.parametrize(
    ("start", "count", "is_exact"),
    [("", "n", True), ("if n < 32: ", "n", False), ("", "n % 32", False), ("for i in range(32): ", "i", False)],
)
def test_a_number_that_python_limits_unread_leaves_only_a_lower_bound(start, count, is_exact):
    (found,) = launches(f"a = cp.zeros(32, cp.float32)\ndef run(n):\n {start}k((1,), (32,), (a, y, {count}))")
    assert bool(found.launch.buffers["x"].remaining) == is_exact


@pytest.mark.parametrize("use", ["benchmark(k)", "table = {'k': k}", "k(*shape, (x, y, 1))", "k(g, b, arguments())"])
def test_a_kernel_that_is_put_to_another_use_is_also_left_open(use):
    read, unread = launches(f"k((1,), (32,), (x, y, 1))\n{use}")
    assert (read.launch.block, unread) == ((32, 1, 1), None)


def test_modules_and_pycuda_are_read():
    head = f"import cupy as cp\nCODE = {CODE!r}\n"
    (cupy,) = launches(
        "m = cp.RawModule(code=CODE)\nm.get_function('k')(grid=(2,), block=(8, 4), args=(x, y, 1))", head
    )
    (pycuda,) = launches("f = SourceModule(CODE).get_function('k')\nf(x, y, np.int32(5), block=(8, 4, 1))", head)
    assert (cupy.launch.block, cupy.launch.grid) == ((8, 4, 1), (2, 1, 1))
    assert (pycuda.launch.block, pycuda.launch.grid, pycuda.launch.arguments) == ((8, 4, 1), (1, 1, 1), {"n": 5})


def test_each_launch_gets_its_verdict(tmp_path):
    calls = "a = cp.ones(33, 'float32')\nk((1,), (32,), (a, a.copy(), 0))\nk((1,), (32,), (a, a, 0))\n"
    write(tmp_path, {"k.py": HEAD + calls})
    kernels = raceproof("check", "k.py", "--format", "json", cwd=tmp_path).json["kernels"]
    assert [(each["launch"], each["verdict"]) for each in kernels] == [("k.py:6", "race-free"), ("k.py:7", "race")]


def test_a_launch_past_a_limit_is_refused_and_an_open_one_gets_a_condition():
    def refusals(call):
        (source,) = embedded_sources("k.py", (HEAD + call).encode())
        ((launch, _, _),) = python_launches(source.launches[0], compiled(), MemoryRequest(Launch(), 100_000))
        return [each.description or each.condition for each in launch.refusals]

    assert refusals("k(((n + 255) // 256,), (32, 32), (x, y, n), shared_mem=48 * 1024)") == []
    assert refusals("k((1,), (64, 32), (x, y, n))") == ["a block has 2,048 threads, and the kernel may have 1,024"]
    assert refusals("k((1, rows), (t,), (x, y, n))") == ["blockDim.x <= 1024", "gridDim.y <= 65535"]
    assert "50,000 bytes" in refusals("k((1,), (1,), (x, y, n), shared_mem=50000)")[0]
