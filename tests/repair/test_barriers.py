from command import raceproof

SOURCE = """\
__device__ void wait() { __syncthreads(); }
__global__ void k(int *out) {
  __shared__ int s[1024], u[1024];
  int t = threadIdx.x;
  s[t] = t;
  __syncthreads();
  __syncthreads();
  u[t] = s[t ^ 1];
  wait();
  out[blockIdx.x * blockDim.x + t] = u[t ^ 2];
  __syncthreads();
}
__global__ void idle() { wait(); }
"""


def test_each_barrier_is_needed_or_removable_and_a_pair_gets_a_warning(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE)
    done = raceproof("barriers", "k.cu", cwd=tmp_path)
    lines = done.out.splitlines()
    assert done.code == 0
    assert [line.split(": ")[:2] for line in lines if line.startswith("k.cu")] == [
        ["k.cu:1", "needed in k; without it:"],
        ["k.cu:6", "removable"],
        ["k.cu:7", "removable"],
        ["k.cu:11", "removable"],
    ]
    assert any(line.startswith("race: ") and "u[" in line for line in lines)
    assert [line for line in lines if "warning" in line] == [
        "warning: the barriers at k.cu:6 and k.cu:7 can each go, but not both"
    ]


def test_no_barrier_of_a_racy_kernel_is_called_removable(tmp_path):
    (tmp_path / "k.cu").write_text(SOURCE.replace("s[t] = t", "s[t / 2] = t"))
    done = raceproof("barriers", "k.cu", cwd=tmp_path)
    assert done.code == 1
    assert "removable" not in done.out
    assert "k.cu:1: undecided in k" in done.out


def test_no_barrier_is_called_removable_while_an_instance_is_unknown(tmp_path):
    (tmp_path / "k.cu").write_text(
        "template <int N> __device__ int steps(int n) { return N && n ? steps<N>(n - 1) + 1 : 0; }\n"
        "template <int N> __global__ void k(int *out) { __syncthreads(); out[threadIdx.x] = steps<N>(blockDim.x); }\n"
        "template __global__ void k<0>(int *);\n"
        "template __global__ void k<1>(int *);\n"
    )
    done = raceproof("barriers", "k.cu", "--grid", "1", cwd=tmp_path)
    assert (done.code, "k.cu:2: undecided" in done.out, "removable" in done.out) == (3, True, False)
