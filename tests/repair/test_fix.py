import subprocess

import pytest

from command import COMMAND, raceproof
from raceproof.frontend import Source
from raceproof.project import Request, Unit
from raceproof.project.text.outline import Outline
from raceproof.repair.boundaries import boundaries_in
from raceproof.repair.fixing import OriginalTexts, fix_kernel
from raceproof.repair.patching import Insertion, patch

HEAD = "__global__ void k(int *out, int n) {\n  __shared__ int s[1024];\n  int t = threadIdx.x, v = 0;\n"
TAIL = "  out[blockIdx.x * blockDim.x + t] = v;\n}\n"
EXCHANGE = "  s[t] = t;\n  v += s[t ^ 1];\n"


def fixed(tmp_path, text):
    path = tmp_path / "k.cu"
    path.write_text(text)
    unit = Unit(Source(str(path)))
    fix = fix_kernel("k", unit, [unit], Request(), ())
    return fix, patch(OriginalTexts([unit]), fix.insertions).get(str(path), b"").decode()


def test_one_barrier_goes_on_its_own_line_after_the_comment(tmp_path):
    fix, text = fixed(tmp_path, HEAD + "  s[t] = t;  // mine\n  v = s[t ^ 1];\n" + TAIL)
    assert (fix.result.verdict, fix.fewest) == ("race-free", True)
    assert text == HEAD + "  s[t] = t;  // mine\n  __syncthreads();\n  v = s[t ^ 1];\n" + TAIL


def test_a_loop_that_refills_needs_two(tmp_path):
    fix, _ = fixed(tmp_path, HEAD + f"  for (int r = 0; r < n; r++) {{\n{EXCHANGE}  }}\n" + TAIL)
    assert (len(fix.insertions), fix.fewest) == (2, True)


def test_one_barrier_serves_two_races(tmp_path):
    body = "  __shared__ int u[1024];\n  s[t] = t;\n  u[t] = t;\n  v = s[t ^ 1];\n  v += u[t ^ 2];\n"
    fix, text = fixed(tmp_path, HEAD + body + TAIL)
    assert len(fix.insertions) == 1
    assert "u[t] = t;\n  __syncthreads();\n" in text


def test_three_phases_need_three(tmp_path):
    fix, _ = fixed(tmp_path, HEAD + EXCHANGE + EXCHANGE + TAIL)
    assert (len(fix.insertions), fix.fewest) == (3, True)


def test_a_bare_loop_body_gets_braces(tmp_path):
    loop = "  for (int d = 64; d > 0; d /= 2)\n    if (t < d) s[t] += s[t + d];\n"
    _, text = fixed(tmp_path, HEAD + loop + TAIL)
    assert "d /= 2) {\n    if (t < d) s[t] += s[t + d];\n    __syncthreads();\n  }\n" in text


def test_the_barrier_goes_in_the_caller_if_only_some_threads_call(tmp_path):
    helper = "__device__ void put(int *s, int t) { s[t] = t; }\n"
    _, text = fixed(tmp_path, helper + HEAD + "  if (t < 8) put(s, t);\n  v = s[3];\n  __syncthreads();\n" + TAIL)
    assert text.startswith(helper)
    assert "put(s, t);\n  __syncthreads();\n  v = s[3];" in text


def test_a_warp_barrier_serves_where_a_block_barrier_would_diverge(tmp_path):
    body = f"  __builtin_assume(blockDim.x == 64);\n  if (t < 32) {{\n{EXCHANGE}  }}\n  __syncthreads();\n"
    fix, _ = fixed(tmp_path, HEAD + body + TAIL)
    assert [each.call for each in fix.insertions] == ["__syncwarp"]


def test_a_fix_that_makes_another_kernel_diverge_is_not_offered(tmp_path):
    text = """
__device__ int exchange(int *s, int t, int other) { s[t] = t; return s[other]; }
__global__ void k(int *out) {
  __shared__ int s[1024];
  out[blockIdx.x * blockDim.x + threadIdx.x] = exchange(s, threadIdx.x, threadIdx.x ^ 1);
}
__global__ void neighbour() {
  __shared__ int s[1024];
  if (threadIdx.x < 5) exchange(s, threadIdx.x, threadIdx.x);
  __syncthreads();
}
"""
    fix, _ = fixed(tmp_path, text)
    assert fix.insertions == ()
    assert "neighbour" in fix.advice[0]


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("  if (t == 0) out[-1] = blockIdx.x;\n", "is between blocks"),
        ("  s[t / 2] = t;\n", "two writers in one statement"),
        ("  s[t] = s[t ^ 1];\n", "read into a local variable"),
        ("  if (t == 0) s[0] = 1;\n  else v = s[0];\n", "two sides of a branch"),
        ("  if (t < 5) __syncthreads();\n  else __syncthreads();\n", "wait at different barriers"),
    ],
)
def test_it_says_why_no_barrier_helps(tmp_path, body, advice):
    fix, _ = fixed(tmp_path, HEAD + body + TAIL)
    assert (fix.result, fix.insertions) == (None, ())
    assert advice in fix.advice[0]


@pytest.mark.parametrize(
    ("body", "marked"),
    [
        ("a; b;", "@ a; @ b; @"),
        ("if (c) a; else if (d) b; else { e; }", "@ if (c) { @ a; @ } else if (d) { @ b; @ } else { @ e; @ } @"),
        ("for (;;) if (c) a;", "@ for (;;) { @ if (c) { @ a; @ } @ } @"),
        ("do { a; } while (c);", "@ do { @ a; @ } while (c); @"),
        ("if (c) TWO(a);", "@ if (c) TWO(a); @"),
        ("EACH(i) a; EACH(i) { b; }", "@ EACH(i) a; @ EACH(i) { @ b; @ } @"),
        ("int x[] = {1, 2}; f([&] { a; });", "@ int x[] = {1, 2}; @ f([&] { @ a; @ }); @"),
        ("a;\n#pragma unroll\nfor (;;) {}", "@ a;\n@\n#pragma unroll\nfor (;;) {} @"),
    ],
)
def test_places_are_statement_boundaries(body, marked):
    text = f"__device__ void f() {{ {body} }}"
    insertions = [Insertion(place, "B") for place in boundaries_in("f.cu", Outline(text), [1])]
    patched = patch({"f.cu": text.encode()}, insertions)["f.cu"].decode()
    assert patched.replace("B();", "@") == f"__device__ void f() {{ {marked} }}"


def test_a_function_that_the_host_calls_too_has_no_places():
    assert boundaries_in("f.cu", Outline("__host__ __device__ void f() { a; b; }"), [1]) == []


def test_the_diff_and_the_written_file_keep_encoding_and_line_ends(tmp_path):
    def encoded(text):
        return b"\xef\xbb\xbf" + text.rstrip().replace("\n", "\r\n").encode("latin-1")

    path = tmp_path / "my kernel.cu"
    path.write_bytes(encoded(HEAD + "  s[t] = t; // caf\xe9\n  v = s[t ^ 1];\n" + TAIL))
    before = path.read_bytes()
    shown = subprocess.run([*COMMAND, "fix", path.name], cwd=tmp_path, capture_output=True)
    assert (shown.returncode, path.read_bytes()) == (1, before)
    assert b"   s[t] = t; // caf\xe9\r\n+  __syncthreads();\r\n" in shown.stdout
    written = subprocess.run([*COMMAND, "fix", "--write", path.name], cwd=tmp_path, capture_output=True)
    assert (written.returncode, written.stdout) == (0, shown.stdout)
    assert path.read_bytes() == encoded(HEAD + "  s[t] = t; // caf\xe9\n  __syncthreads();\n  v = s[t ^ 1];\n" + TAIL)


def test_a_header_that_two_kernels_share_is_patched_once(tmp_path):
    (tmp_path / "swap.cuh").write_text("__device__ int swap(int *s, int t) {\n  s[t] = t;\n  return s[t ^ 1];\n}\n")
    kernel = HEAD + "  v = swap(s, t);\n" + TAIL
    (tmp_path / "k.cu").write_text('#include "swap.cuh"\n' + kernel + kernel.replace("void k", "void other"))
    done = raceproof("fix", "--write", "k.cu", cwd=tmp_path)
    assert done.code == 0
    assert "mend it too" in done.err
    assert (tmp_path / "swap.cuh").read_text().count("__syncthreads") == 1
