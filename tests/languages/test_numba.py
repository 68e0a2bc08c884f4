"""Numba kernels, each safe one with a racy or faulty twin."""

import pytest

from python_kernels import PythonSource

pytest.importorskip("numba")


@pytest.mark.parametrize(("barrier", "verdict"), [("cuda.syncthreads()", "race-free"), ("pass", "race")])
def test_a_transpose_through_shared_memory(tmp_path, barrier, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        TILE = 16

        @cuda.jit
        def transpose(a, out):
            tile = cuda.shared.array((TILE, 17), float32)
            x, y = cuda.grid(2)
            tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
            if y < a.shape[0] and x < a.shape[1]:
                tile[ty, tx] = a[y, x]
            {barrier}
            row, col = cuda.blockIdx.x * TILE + ty, cuda.blockIdx.y * TILE + tx
            if row < out.shape[0] and col < out.shape[1]:
                out[row, col] = tile[tx, ty]

        def run(a):
            rows, cols = a.shape
            out = cuda.device_array((cols, rows), np.float32)
            transpose[(math.ceil(cols / TILE), math.ceil(rows / TILE)), (TILE, TILE)](cuda.to_device(a), out)
        """,
    )
    (result,) = source.results()
    assert result.verdict == verdict
    assert all(finding.element.startswith("tile[") and finding.element.count("[") == 2 for finding in result.findings)


@pytest.mark.parametrize(("update", "verdict"), [("cuda.atomic.max(best, 0, v)", "race-free"), ("best[0] = v", "race")])
def test_device_functions_shuffles_and_atomics(tmp_path, update, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        @cuda.jit(device=True)
        def warp_max(v):
            for distance in (16, 8, 4, 2, 1):
                v = max(v, cuda.shfl_down_sync(0xFFFFFFFF, v, distance))
            return v

        @cuda.jit
        def largest(x, best):
            v = warp_max(math.exp(x[cuda.grid(1)]))
            if cuda.laneid == 0:
                {update}

        largest[4, 64](np.random.rand(256), np.zeros(1))
        """,
    )
    assert [each.name for each in source.selected()] == ["largest"]
    assert source.verdicts() == {verdict}


@pytest.mark.parametrize(
    ("moved", "views", "verdict"),
    [
        ("cuda.to_device", "x[::2], x[1::2]", "race-free"),
        ("cuda.to_device", "x[:64], x[1:65]", "race"),
        ("np.asarray", "x[:64], x[1:65]", "race-free"),
    ],
)
def test_views_share_memory_unless_they_are_copied_from_the_host(tmp_path, moved, views, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        @cuda.jit
        def bump(a, b):
            i = cuda.grid(1)
            a[i] = b[i] + 1

        x = {moved}(np.random.rand(128))
        bump[2, 32]({views})
        """,
    )
    assert source.verdicts() == {verdict}


@pytest.mark.parametrize(
    ("pair", "shares"),
    [
        ("h, h", False),
        ("cuda.to_device(h), d", False),
        ("cuda.to_device(d), d", True),
        ("m := cuda.mapped(h), m", True),
    ],
)
def test_only_host_arrays_are_copied(tmp_path, pair, shares):
    text = f"@cuda.jit\ndef k(a, b):\n    a[0] = b[1]\nh = np.ones(8)\nd = cuda.to_device(h)\nk[1, 1]({pair})"
    assert bool(PythonSource(tmp_path, text).launches()[0].aliases) == shares


@pytest.mark.parametrize(("index", "verdict"), [("i - 1", "safe"), ("i + 1", "fault"), ("i - 65", "fault")])
def test_an_array_has_the_length_of_its_shape_and_a_negative_index_counts_from_its_end(tmp_path, index, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        @cuda.jit
        def shift(x, out):
            i = cuda.grid(1)
            out[i] = x[{index}]

        shift[2, 32](np.ones(64), np.empty(64))
        """,
        checks=("memory",),
    )
    assert source.results()[0].memory.verdict == verdict


@pytest.mark.parametrize(("barrier", "verdict"), [("grid.sync()", "race-free"), ("cuda.syncthreads()", "race")])
def test_dynamic_shared_memory_and_a_barrier_across_the_grid(tmp_path, barrier, verdict):
    source = PythonSource(
        tmp_path,
        f"""
        @cuda.jit("void(int32[:], int32[:])")
        def rotate(x, out):
            grid, own = cuda.cg.this_grid(), cuda.shared.array(0, int32)
            i = cuda.grid(1)
            own[cuda.threadIdx.x] = i
            x[i] = own[cuda.threadIdx.x]
            {barrier}
            out[i] = x[(i + 1) % x.size]

        def run(x):
            assert x.size == 64
            rotate[2, 32, 0, 128](x, cuda.device_array_like(x))
        """,
    )
    assert source.verdicts() == {verdict}
