"""Triton kernels, each safe one with a racy twin."""

import pytest

import raceproof
from python_kernels import PythonSource
from raceproof.core.errors import UndecidedError

pytest.importorskip("triton")


def in_place(folder, body, size=16):
    return PythonSource(
        folder,
        f"""
        @triton.jit
        def kernel(p, q):
            i = tl.arange(0, {size})
            x = tl.load(p + i)
            {body}

        kernel[(1,)](torch.ones({size}, dtype=torch.int32), torch.empty(4096, dtype=torch.int32))
        """,
    )


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("tl.store(p + i, x + 1)", "race-free"),
        ("tl.store(p + i, x - tl.sum(x))", "race-free"),
        # Every thread stores its own copy, and so may store the element before or after its change.
        ("tl.store(p + i, x + 1); tl.store(q + tl.arange(0, 8)[:, None] * 16 + i[None, :], x[None, :])", "race"),
    ],
)
def test_a_copy_of_an_element_races_only_if_its_value_is_used(tmp_path, body, verdict):
    assert in_place(tmp_path, body).verdicts() == {verdict}


@pytest.mark.parametrize(("barrier", "verdict"), [("pass", "race"), ("tl.debug_barrier()", "race-free")])
def test_every_thread_reads_a_scalar_that_one_of_them_changes(tmp_path, barrier, verdict):
    body = f"n = tl.load(q); {barrier}; tl.store(q, n + 1); tl.store(p + i, n)"
    assert in_place(tmp_path, body, 128).verdicts() == {verdict}


@pytest.mark.parametrize(
    ("column", "mask", "verdict"),
    [
        ("inside // rows", "(r < M) & (c < N)", "race-free"),
        ("inside // 8", "(r < M) & (c < N)", "conditional"),
        ("inside // rows", "r < M", "race"),
    ],
)
def test_tiles_in_grouped_order(tmp_path, column, mask, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        @triton.jit
        def tiles(out, M, N):
            per_group = 8 * tl.cdiv(N, 32)
            first = tl.program_id(0) // per_group * 8
            rows = min(tl.cdiv(M, 32) - first, 8)
            inside = tl.program_id(0) % per_group
            r = (first + inside % rows) * 32 + tl.arange(0, 32)[:, None]
            c = {column} * 32 + tl.arange(0, 32)[None, :]
            tl.store(out + r * N + c, tl.program_id(0), mask={mask})

        def run(M, N):
            tiles[(triton.cdiv(M, 32) * triton.cdiv(N, 32),)](torch.empty((M, N), dtype=torch.int32), M, N)
        """,
    )
    result = source.results()[0]
    assert result.verdict == verdict and bool(result.findings) == (verdict != "race-free")


@pytest.mark.parametrize(
    ("order", "taken", "verdict"),
    [("acq_rel", 1, "race-free"), ("relaxed", 1, "race"), ("acq_rel", 2, "possible-race")],
)
@pytest.mark.parametrize("warps", [1, 4])
def test_a_branch_under_a_lock_is_taken_by_the_whole_program(tmp_path, warps, order, taken, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        @triton.jit
        def accumulate(total, lock, started):
            i = tl.arange(0, 128)
            while tl.atomic_cas(lock, 0, {taken}, sem="{order}") == 1:
                pass
            x = i + tl.program_id(0)
            if tl.load(started) == 0:
                tl.atomic_xchg(started, 1)
            else:
                x += tl.load(total + i)
            tl.store(total + i, x)
            tl.debug_barrier()
            tl.atomic_xchg(lock, 0, sem="{order}")

        def run(n):
            new = lambda size: torch.zeros(size, dtype=torch.int32)
            accumulate[(n,)](new(128), new(1), new(1), num_warps={warps})
        """,
    )
    assert source.verdicts() == {verdict}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(("step", "verdict"), [(16, "race-free"), (8, "race")])
def test_descriptors_from_the_host(tmp_path, arch, step, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        from triton.tools.tensor_descriptor import TensorDescriptor

        @triton.jit
        def stamp(out):
            out.store([tl.program_id(0) * {step}, 0], tl.full((16, 32), tl.program_id(0), tl.int32))

        stamp[(4,)](TensorDescriptor.from_tensor(torch.empty((64, 32), dtype=torch.int32), [16, 32]))
        """,
        arch,
    )
    assert source.verdicts() == {verdict}


def test_a_finding_in_a_helper_of_another_file_has_its_calls(tmp_path):
    (tmp_path / "parts.py").write_text(
        "import triton\nimport triton.language as tl\nSLOT = tl.constexpr(3)\n\n"
        "@triton.jit\ndef put(p):\n    tl.store(p + SLOT, tl.program_id(0))\n"
    )
    source = PythonSource(
        tmp_path, "import parts\n@triton.jit\ndef kernel(p):\n    parts.put(p)\nkernel[(2,)](torch.empty(4))"
    )
    (finding,) = source.results()[0].findings
    place = finding.accesses[0].location
    assert (finding.element, place.file, place.line) == ("p[3]", str(tmp_path / "parts.py"), 7)
    assert [(call.function, call.line) for call in place.stack] == [("kernel", 6)]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("tl.store(p + tl.arange(0, 3), 1)", "Triton does not compile it: .*power of 2"),
        ("tl.static_assert(64 <= 32)", "a static_assert fails; give other constants with --arg"),
        ("tl.store(p, FROM_A_FILE)", "only running the program would tell what FROM_A_FILE is"),
        ("tl.store(p, tl.core.builtins.eval('1'))", "which is not for device code"),
        ("tl.store(p, p.__class__)", "could run Python"),
    ],
)
def test_a_kernel_that_cannot_be_compiled_says_why(tmp_path, line, reason):
    text = f"FROM_A_FILE = open('size').read()\n@triton.jit\ndef kernel(p):\n    {line}\nkernel[(1,)](torch.empty(4))"
    with pytest.raises(UndecidedError, match=reason):
        PythonSource(tmp_path, text).results()


def test_what_is_taken_on_trust_on_hopper_is_listed(tmp_path):
    text = """
    @triton.jit
    def kernel(x):
        tile = tl.make_tensor_descriptor(x, [64, 64], [64, 1], [32, 32])
        tile.store([0, 0], tile.load([0, 0]) + 1)
    kernel[(1,)](torch.ones(64, 64))
    """
    (result,) = raceproof.check(PythonSource(tmp_path, text).path, arch="sm_90", jobs=1, checks="races").kernels
    listed = " ".join(result.assumptions)
    assert "picks lane 0" in listed and "no fence.mbarrier_init" in listed


@pytest.mark.parametrize(("last", "is_replaced"), [("pass", True), ("tl.store(slots + i, 0)", False)])
def test_vector_loads_of_indices_are_left_out_only_where_the_layout_cannot_matter(tmp_path, last, is_replaced):
    text = f"""
    @triton.jit
    def kernel(slots, bins):
        i = tl.arange(0, 512)
        tl.atomic_add(bins + tl.load(slots + i), 1)
        {last}
    kernel[(1,)](torch.randint(9, (512,)), torch.zeros(9))
    """
    _, launch = PythonSource(tmp_path, text).selected()[-1].compiled.load()
    assert any("vector loads" in each for each in launch.premises) == is_replaced
