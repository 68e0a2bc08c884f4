"""Launches whose sizes, or whose very call, are in another file of the project."""

import pytest

from projects import checks, prepared, write
from raceproof.project import Request, discover, prepare

NAMES = ("wrapped", "declared", "tested", "bound", "dropped", "shadowed", "counted", "offered")
FILES = {
    "app/kernels.cu": "".join(f"__global__ void {name}(int *a) {{ a[threadIdx.x] = 0; }}\n" for name in NAMES)
    + """
    extern int threads;
    static int size() { return 8; }
    extern "C" void run(dim3 block, int *a) { wrapped<<<size(), block>>>(a); }
    void own(int *a) { declared<<<1, 32>>>(a); }
    void run_tested(int n, int *a) { tested<<<1, n>>>(a); }
    void run_bound(int n, int *a) { bound<<<1, n>>>(a); }
    void run_dropped(int n, int *a) { dropped<<<1, n>>>(a); }
    void run_shadowed(int n, int *a) { shadowed<<<1, n>>>(a); }
    void run_counted(int n, int *a) { threads = n; counted<<<1, threads>>>(a); }
    void run_offered(int n, int *a) { offered<<<1, n>>>(a); }
    void local(int *a) { run_tested(4, a); }
    """,
    "app/main.cpp": """
    #include <GL/gl.h>
    extern "C" void run(dim3, int *);
    void run_bound(int, int *), run_dropped(int, int *), run_counted(int, int *), offer(void (*)(int, int *));
    int threads = 1;
    static int size() { return 16; }
    int main() {
      int *a = nullptr;
      run(dim3(size(), 2), a);
      run_bound(16, a);
      offer(run_bound);
      run_dropped(16, a);
      glCall(run_dropped(32, a));
      run_counted(24, a);
    }
    """,
    "app/other.cu": "__global__ void declared(int *a);\nvoid other(int *a) { declared<<<2, 64>>>(a); }",
    "app/test_sizes.cpp": "void run_tested(int, int *);\nint main() { run_tested(8, nullptr); }",
    "app/library/sum.cpp": "void run_offered(int, int *);\nvoid sum(int *a) { run_offered(8, a); }",
    "elsewhere/main.cpp": "void run_shadowed(int, int *);\nint main() { run_shadowed(8, nullptr); }",
    "elsewhere/library.cpp": "void run_shadowed(int, int *) {}",
    "driver/kernel.cu": 'extern "C" __global__ void shift(int *out, int *in, int n) { out[threadIdx.x] = in[n]; }',
    "driver/main.cpp": """
    #include <cuda.h>
    void start(CUmodule module) {
      CUfunction function;
      CUdeviceptr first;
      cuModuleGetFunction(&function, module, "shift");
      cuMemAlloc(&first, 1024);
      CUdeviceptr second = first + 8;
      int n = 5;
      void *arguments[] = {&first, &second, &n};
      cuLaunchKernel(function, 3, 1, 1, 40, 2, 1, 0, 0, arguments, 0);
    }
    """,
}


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callers")
    write(folder, FILES)
    return {unit.source.path.rpartition("/")[2]: unit for unit in discover([folder], Request())}


@pytest.fixture(scope="module")
def found(units):
    return prepare(units["kernels.cu"], Request())


def test_a_wrapper_is_read_with_the_arguments_of_its_caller(found):
    ((_, launch, *_),) = checks(found)["wrapped"]
    assert (launch.grid, launch.block) == ((8, 1, 1), (16, 2, 1))
    assert launch.origin.endswith("main.cpp:8")
    assert any(file.endswith("app/main.cpp") for file in found.dependencies)


def test_only_calls_that_are_all_read_replace_the_unknown_arguments(found):
    blocks = {name: {check.launch.block[0] for check in own} for name, own in checks(found).items()}
    assert blocks == {
        "wrapped": {16},
        "declared": {32, 64},
        "tested": {4, None},
        "bound": {16, None},
        "dropped": {16, None},
        "shadowed": {None},
        "counted": {24},
        "offered": {None},
    }


def test_the_driver_finds_a_kernel_by_its_name(units):
    ((kernel, launch, *_),) = checks(prepare(units["kernel.cu"], Request()))["shift"]
    assert (launch.grid, launch.block, launch.arguments) == ((3, 1, 1), (40, 2, 1), {"n": 5})
    assert [each[1:] for each in kernel.displaced] == [("out", 8, 0)]


KERNEL = 'extern "C" __global__ void k(int *a) { a[threadIdx.x] = 0; }\n'
WRAPPED = {
    "k.cu": f'#include "k.h"\n{KERNEL}void run(int n) {{ k<<<1, n>>>(nullptr); }}',
    "k.h": "void run(int n);",
}
LOOKUP = '#include <cuda.h>\nvoid %s(CUmodule m) { CUfunction f; cuModuleGetFunction(&f, m, "k"); %s; }'
LAUNCH = "void *a = 0, *all[] = {&a}; cuLaunchKernel(f, 1, 1, 1, %d, 1, 1, 0, 0, all, 0)"
LOOKED_UP = {"k.cu": KERNEL, "main.cpp": LOOKUP % ("start", LAUNCH % 8)}
HIDDEN_CALLS = {
    "in_a_method_of_that_name": WRAPPED
    | {
        "main.cpp": '#include "k.h"\nint main() { run(8); }',
        "plan.cpp": '#include "k.h"\nstruct Plan { void run(); };\nvoid Plan::run() { ::run(16); }',
    },
    "through_a_third_file": WRAPPED
    | {
        "step.cpp": '#include "k.h"\nvoid step(int n) { run(n); }\nvoid warm_up() { step(8); }',
        "main.cpp": "void step(int);\nint main() { step(16); }",
    },
    "from_an_inner_folder": WRAPPED
    | {
        "main.cpp": '#include "k.h"\nvoid step(int n) { run(n); }\nint main() { step(8); }',
        "lib/more.cpp": "void step(int);\nvoid more() { step(16); }",
    },
    "by_an_overload_for_a_missing_type": {
        "k.cu": '#include "absent.h"\n'
        + KERNEL
        + "static int size(int) { return 8; }\nstatic int size(absent::Real) { return 16; }\n"
        + "void run() { k<<<1, size(1.5)>>>(nullptr); }",
    },
    "of_a_wrapper_with_specifiers": {
        "k.cu": KERNEL + "auto run(int n) noexcept -> void { k<<<1, n>>>(nullptr); }\nvoid usual() { run(8); }",
        "other.cpp": "void run(int) noexcept;\nvoid other() { run(16); }",
    },
    "from_an_overload": {
        "k.cu": KERNEL + "void run(int n) { k<<<1, n>>>(nullptr); }\nvoid usual() { run(8); }",
        "other.cpp": "void run(int);\nvoid run() { run(16); }",
    },
    "of_a_declared_kernel_through_a_pointer": {
        "k.cu": KERNEL + "void usual() { k<<<1, 8>>>(nullptr); }",
        "other.cuh": "__global__ void k(int *);\nvoid other() { auto chosen = k; chosen<<<1, 16>>>(nullptr); }",
    },
    "by_name_from_c": LOOKED_UP | {"other.c": LOOKUP % ("other", LAUNCH % 16)},
    "by_a_handle_that_is_passed_on": LOOKED_UP | {"other.cpp": LOOKUP % ("other", "void use(CUfunction); use(f)")},
}


@pytest.mark.parametrize("way", HIDDEN_CALLS)
def test_a_call_that_is_easy_to_miss_is_covered(tmp_path, way):
    write(tmp_path, HIDDEN_CALLS[way])
    (unit,) = discover([tmp_path / "k.cu"], Request())
    blocks = {check.launch.block[0] for check in checks(prepare(unit, Request()))["k"]}
    assert 8 in blocks and blocks & {16, None}


def test_a_program_that_passes_only_pointers_is_followed(tmp_path):
    pair = "struct Pair { int *a, *b; };\n"
    files = {
        "k.cu": pair + "__global__ void k(Pair p) { *p.a = *p.b; }\nvoid run(Pair p) { k<<<1, 1>>>(p); }",
        "main.cpp": pair + "void run(Pair);\nint main() { Pair p{new int}; p.b = p.a; run(p); }",
    }
    assert [check.launch.aliases for check in checks(prepared(write(tmp_path, files)))["k"]] == [(("p.a", "p.b"),)]


@pytest.mark.parametrize(
    ("check", "is_exact"), [("assert(n % 32 == 0)", False), ("WHOLE(n)", False), ("assert(n > 0)", True)]
)
def test_a_size_that_a_caller_which_is_not_followed_checks_shows_no_fault(tmp_path, check, is_exact):
    files = {
        "k.cu": KERNEL + "void run(int n) { int *a; cudaMalloc(&a, 4L * n); k<<<(n + 31) / 32, 32>>>(a); }",
        "library.cpp": f"#define WHOLE(n) assert(~n & 1)\nvoid run(int);\nvoid offered(int n) {{ {check}; run(n); }}",
    }
    (only,) = checks(prepared(write(tmp_path, files)))["k"]
    assert (only.launch.buffers["a"].remaining is not None) == is_exact


@pytest.mark.parametrize("main", ["int main() { step(0, 0); }", ""], ids=["followed", "not followed"])
def test_a_neighbour_may_pass_one_buffer_twice_to_a_caller(tmp_path, main):
    files = {
        "k.cu": "__global__ void k(int *a, int *b) { *a = *b; }\nvoid run(int *a, int *b) { k<<<1, 2>>>(a, b); }",
        "main.cpp": "void run(int *, int *);\nvoid step(int *a, int *b) { run(a, b); }\n" + main,
        "other.cpp": "void step(int *, int *);\nvoid in_place(int *a) { step(a, a); }",
    }
    assert any(check.launch.doubt for check in checks(prepared(write(tmp_path, files)))["k"])
