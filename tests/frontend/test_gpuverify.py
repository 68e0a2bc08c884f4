"""GPUVerify's conventions, and what old CUDA had."""

import pytest

from command import raceproof
from loaded import File
from raceproof.core.errors import InputError
from raceproof.frontend.cuda.gpuverify import read_header
from raceproof.ir import instructions as ins
from raceproof.ir.launch import OPEN


def header_of(tmp_path, flags):
    (tmp_path / "k.cu").write_bytes(f"//pass\r\n{flags}\r\n".encode())
    return read_header(tmp_path / "k.cu")


def test_header(tmp_path):
    header = header_of(
        tmp_path, "//--blockDim=[16, 4] --gridDim=64 --warp-sync=32 --only-intra-group -DN=3 -D M --no-inline"
    )
    assert (header.launch.block, header.launch.grid) == ((16, 4, 1), (64, 1, 1))
    assert (header.defines, header.scope, header.warp_sync) == (("N=3", "M"), "block", True)


def test_no_header_leaves_all_open(tmp_path):
    header = header_of(tmp_path, "int x = --blockDim=3;")
    assert (header.launch.block, header.scope, header.warp_sync) == (OPEN, "grid", False)


@pytest.mark.parametrize("flag", ["--blockDim=big", "--gridDim=[1,2,3,4]", "--warp-sync=16"])
def test_bad_header(tmp_path, flag):
    with pytest.raises(InputError, match=r"k\.cu:2: --"):
        header_of(tmp_path, f"// {flag}")


def test_preconditions_work_in_any_file():
    file = File("""
    __axiom(gridDim.y == 1);
    __global__ void k(int *p, int n) {
      __requires(__implies(n > 0, __is_pow2(n)));
      __assume(p[threadIdx.x] != __other_int(p[threadIdx.x]));
      for (int i = 0; __invariant(__no_write(p)), i < n; i++) __ensures(n == 3);
    }""")
    assert [each.location.line for each in file.all("k", ins.Assume)] == [2, 4, 5]
    assert len(file.all("k", ins.OtherThread)) == 1


def test_a_files_own_names_win():
    file = File("""
    __device__ int texture;
    __device__ void __assume(int x) { texture = x; }
    __global__ void k(int n) { __assume(n); __requires(n > 0); }""")
    assert file.shown("k", ins.Store, ins.Assume) == ["store @texture %n", "assume %0"]


def test_references_work_in_any_file():
    file = File("""
    texture<uchar4, 2, cudaReadModeNormalizedFloat> colours;
    surface<void, 2> image;
    __global__ void k() { surf2Dwrite(__shfl_xor(tex2D(colours, 0, 0).x, 1), image, 8, 3); }
    int main() { colours.normalized = true; cudaBindTextureToArray(colours, nullptr); }""")
    assert [each.what for each in file.all("k", ins.Arbitrary)] == ["a texture fetch"]
    assert [each.mask for each in file.all("k", ins.WarpOperation)] == [None]
    assert file.shown("k", ins.Store)[0].startswith(f"store @image+{8 + (3 << 21)} ")


def test_legacy_cuda():
    file = File(
        """
        typedef unsigned int size_t;
        __device__ float3 operator+(float3 a, float3 b) { return a; }
        __device__ float abstract(float2);
        __device__ void writer(float *);
        __global__ void k(float3 *p, size_t n, curandState *state) {
          __assert(n == 1);
          p[n] = normalize(p[0] + p[1] * saturate(curand_uniform(state) + abstract(make_float2(1.f))));
          writer(&p->x);
        }""",
        gpuverify=True,
    )
    assert file["k"].parameter("n").register.type.bits == 32
    assert not file.all("k", ins.Assume)
    assert [each.reason for each in file.all("k", ins.Unmodelled)] == ["writer is called, and has no body in this file"]
    assert any(store.startswith("store %state ") for store in file.shown("k", ins.Store))


def test_header_may_fix_a_block_that_cuda_forbids(tmp_path):
    (tmp_path / "k.cu").write_text(
        "//pass\n//--blockDim=2048 --gridDim=1\n__global__ void k(int *p) { p[threadIdx.x % 1024] = threadIdx.x; }"
    )
    done = raceproof("check", "--gpuverify", tmp_path / "k.cu", "--format", "json")
    assert done.verdicts == {"k": "race"}
