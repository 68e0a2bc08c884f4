"""What the text report says of each thread, for races that a run has shown."""

from command import raceproof

SOURCE = """
__device__ int twice(int k) { return 2 * k; }
__device__ int last(int *s) {
  for (int step = 4; step > 0; step /= 2) __syncwarp();
  return s[0];
}
__global__ void k(int *out) {
  __shared__ int s[64];
  int k = threadIdx.x + 1, unrelated = twice(k + 7), wanted = threadIdx.x % 2;
  out[threadIdx.x] = last(s);
  if (wanted == 0) s[k - 1] = unrelated;
}
"""


def test_the_write_comes_first_with_only_the_variables_that_lead_to_it(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text(SOURCE)
    text = raceproof("check", path, "--block", "2", "--grid", "1").out
    labels = [line.rpartition("^ ")[2] for line in text.splitlines() if "^ " in line]
    assert labels == ["thread 0 writes, when k = 1, wanted = 0", "thread 1 reads"]
