"""Whatever a kernel does, the run ends with a line and a reason."""

import multiprocessing
import os

import numpy as np
import pytest

from emulated import Kernels
from raceproof.core.errors import InputError
from raceproof.dynamic.emulator import ZEROS, Limits, child, libraries
from raceproof.ir.launch import Rules

KERNELS = Kernels(r"""
__device__ void elsewhere();
__device__ const int fixed[2] = {1, 2};
__global__ void faults(int *a, int which, int zero, long long far) {
  __shared__ int s[4];
  extern __shared__ int rest[];
  int own[4] = {};
  a[0] = threadIdx.x;
  if (which == 1) a[1] = 7 / zero; // 1
  if (which == 2) a[1] = *(int *)far; // 2
  if (which == 3) a[far] = 1; // 3
  if (which == 4) s[zero - 1] = 1; // 4
  if (which == 5) a[1] = own[zero + 4]; // 5
  if (which == 6) rest[zero + 2] = 1; // 6
  if (which == 7) __trap(); // 7
  if (which == 8) elsewhere(); // 8
  if (which == 9) while (true) {} // 9
  if (which == 10) while (!atomicAdd(a + 1, 0)) {} // 10
  if (which == 11) for (unsigned i = 0;; i++) s[threadIdx.x] = i; // 11
  if (which == 12) for (long long i = 1;; i++) a[i * 4096] = 1; // 12
  if (which == 13) memset(a, 0, far); // 13
  if (which == 14) ((int *)fixed)[zero] = 3; // 14
  if (which == 15) atomicAdd((int *)((char *)a + 5), 1); // 15
  if (which == 17) printf("%s", (char *)far); // 17
}
__global__ void asserts(int *a, int n) {
  a[0] = threadIdx.x;
  __syncthreads();
  assert(n > 0);
}
__global__ void overruns(int *a, int *b, int index) {
  int own[2] = {};
  a[0] = blockIdx.x; // across blocks
  if (threadIdx.x == 0) b[blockIdx.x] = 1, b[-1] = own[index]; // before the fault
  __syncwarp();
  __syncthreads();
  a[1] = b[blockIdx.x] + threadIdx.x;
}
__global__ void copies(const int *in, int *out) { out[threadIdx.x] = in[threadIdx.x]; }
__global__ void chatter() { for (int i = 0; i < 40000; i++) printf("%d some forty characters of output, or so\n", i); }
""")
HOST_ADDRESS = id(KERNELS)


@pytest.mark.parametrize(
    ("which", "far", "limits", "kind", "words"),
    [
        (1, 0, {}, "division-by-zero", "thread 0 of block 0"),
        (2, 0, {}, "wild-pointer", "null pointer"),
        pytest.param(2, HOST_ADDRESS | 1 << 60, {}, "wild-pointer", "wild pointer", id="host address"),
        (3, 1 << 42, {}, "wild-pointer", "wild pointer"),
        (3, -(1 << 41) + 1, {}, "out-of-bounds", "far outside a"),
        (4, 0, {}, "out-of-bounds", "s[-1], and s has 16 bytes"),
        (5, 0, {}, "out-of-bounds", "own[4]"),
        (6, 0, {}, "out-of-bounds", "has 8 bytes"),
        (7, 0, {}, "trap", "traps"),
        (8, 0, {}, "unmodelled", "elsewhere"),
        (9, 0, {}, "deadlock", "endless loop"),
        (10, 0, {}, "deadlock", "no thread makes"),
        (11, 0, {"steps": 10**6}, "steps", "1,000,000 steps"),
        (11, 0, {"seconds": 0.3}, "time", "0.3 s"),
        (12, 0, {"memory": 32 << 20}, "memory", "32 MB"),
        (13, 1 << 40, {"memory": 32 << 20}, "memory", "32 MB"),
        (13, -1, {}, "out-of-bounds", "far outside a"),
        (14, 0, {}, "trap", "fixed[0], which is constant"),
        (15, 0, {}, "trap", "misaligned"),
        (17, 1 << 60, {}, "wild-pointer", "wild pointer"),
    ],
)
def test_stop(which, far, limits, kind, words):
    arguments = {"which": which, "far": far}
    stop = KERNELS.run("faults", 2, arguments=arguments, limits=Limits(**limits), shared_bytes=8, pattern=ZEROS).stop
    assert stop.kind == kind
    assert words in stop.reason
    assert KERNELS.text.splitlines()[stop.location.line - 1].endswith(f"// {which}")


def test_a_host_address_leads_nowhere():
    stop = KERNELS.run("faults", arguments={"which": 2, "far": HOST_ADDRESS}).stop
    assert stop.kind in ("wild-pointer", "out-of-bounds")


def test_a_race_before_a_stop_is_kept_and_progress_is_shown(monkeypatch):
    monkeypatch.setattr(child, "TICK_SECONDS", 0.02)
    seen = []
    run = KERNELS.run("faults", 2, arguments={"which": 11}, limits=Limits(seconds=0.5), progress=seen.append)
    assert (run.stop.kind, len(run.races)) == ("time", 1)
    assert {(progress.blocks_done, progress.blocks) for progress in seen} == {(0, 1)}


@pytest.mark.parametrize("warp_sync", [False, True])
def test_other_threads_go_on_after_a_fault_until_they_need_its_thread(warp_sync):
    run = KERNELS.run("overruns", 64, 1000, Rules(warp_sync=warp_sync), arguments={"index": 2})
    assert "thread 0 of block 0 accesses 4 bytes at own[2]" in run.stop.reason
    assert ([KERNELS.marked(race) for race in run.races], run.divergence) == ([["across blocks"] * 2], None)


def test_a_failed_assumption_voids_the_run():
    void, kept = (KERNELS.run("asserts", 2, arguments={"n": n}) for n in (0, 1))
    assert (void.stop.kind, void.races, kept.stop, len(kept.races)) == ("assumption", (), None, 1)


def test_the_end_of_a_given_buffer():
    run = KERNELS.run("copies", 301, arrays={"in": np.zeros(300, "i4")})
    assert "thread 300 of block 0 accesses 4 bytes at in[300], and in has 1200 bytes" in run.stop.reason


@pytest.mark.parametrize(
    ("block", "grid", "blocks", "words"),
    [
        (1024, (2**31 - 1, 65535, 65535), (), "threads, and a run is limited"),
        (1, 2**30, (), "blocks, and a run is limited"),
        ((64, 64), 1, (), "CUDA allows no launch"),
        (1, 0, (), "CUDA allows no launch"),
        (1, 2, ((2, 0, 0),), "outside the grid"),
    ],
)
def test_launches_that_are_refused(block, grid, blocks, words):
    stop = KERNELS.run("copies", block, grid, blocks=blocks).stop
    assert (stop.kind, words in stop.reason) == ("launch", True)


def test_an_unknown_array_is_bad_input():
    with pytest.raises(InputError, match="no array missing"):
        KERNELS.run("copies", outputs=["missing"])


def test_printed_text_is_bounded():
    run = KERNELS.run("chatter")
    assert run.stop is None
    assert 100_000 < len(run.printed) <= 1 << 20


def test_a_crash_of_the_child_is_a_stop(monkeypatch):
    monkeypatch.setattr(child, "_run", lambda *_: os.abort())
    assert KERNELS.run("copies").stop.kind == "crash"


def test_a_child_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(child, "GRACE_SECONDS", 0)
    monkeypatch.setattr(child, "_run", lambda *_: os.read(os.pipe()[0], 1))
    assert KERNELS.run("copies", limits=Limits(seconds=0.1)).stop.kind == "time"


def test_a_library_is_built_once_and_again_if_damaged(tmp_path, monkeypatch):
    def build(_):
        with (tmp_path / "builds").open("a") as builds:
            builds.write("x")
        return b"library"

    monkeypatch.setattr(libraries, "_build", build)
    path = tmp_path / "cache" / "runtime.so"
    workers = [multiprocessing.get_context("fork").Process(target=libraries._cached, args=(path, None)) for _ in "abc"]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert (tmp_path / "builds").read_text() == "x"
    path.write_bytes(b"L" + path.read_bytes()[1:])
    assert libraries._cached(path, None) == b"library"
