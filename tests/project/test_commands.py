"""Command lines and `compile_commands.json` are read as the compiler would read them."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from projects import checks, prepared, write
from raceproof.core.errors import InputError
from raceproof.frontend import CompileOptions
from raceproof.project import Request, discover
from raceproof.project.commands import CommandOrigin, translate
from raceproof.project.flags import Flags

KERNEL = "__global__ void k(int *a) { a[threadIdx.x] = 1; }\n"
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")

# Flags as a shell would be given them, and the macros that they leave defined.
MACROS = {
    "-DA=1,B -D C -UB --define-macro=A=2": {"A=2", "C"},
    "-UA -DA": {"A"},
    """'-DA="x,y",B' '-DC=1\\,2' '-DD=x y'""": {'A="x,y"', "B", "C=1,2", "D=x y"},
    "-DA=1 -Xcompiler -DA=2,-DB,-UC -DC": {"A=1", "B", "C"},
    """-UA -Xcompiler '-DA -DB' -Xcompiler '"-DC=1,2"'""": {"B", "C=1,2"},
    "-Xptxas -O3 -Xlinker -DA -lineinfo -dw": set(),
    "-rdc=true": {"__CUDACC_RDC__"},
    "--relocatable-device-code true": {"__CUDACC_RDC__"},
    "-rdc=true -rdc=false": set(),
    "-dc -G": {"__CUDACC_RDC__", "__CUDACC_DEBUG__"},
    "-G -dopt on -ewp": {"__CUDACC_EWP__"},
    "-dlto -arch=sm_80": {"__CUDACC_RDC__"},
    "--expt-extended-lambda --expt-relaxed-constexpr": {"__CUDACC_EXTENDED_LAMBDA__", "__CUDACC_RELAXED_CONSTEXPR__"},
    "--default-stream per-thread -O0": {"CUDA_API_PER_THREAD_DEFAULT_STREAM"},
    "-O2 -Xcompiler -fopenmp,-ffast-math": {"__OPTIMIZE__", "_OPENMP=201511", "__FAST_MATH__"},
}
ARCHITECTURES = {
    "-arch=sm_110": ["sm_110"],
    "-arch=sm_80 -arch=sm_90": ["sm_90"],
    "-arch=compute_80 -code=sm_86": ["sm_80"],
    "-arch=sm_90a": ["sm_90a", "sm_90"],
    "-gencode arch=compute_75,code=sm_86": ["sm_75"],
    "-gencode code=sm_90,arch=compute_80": ["sm_80"],
    "-gencode=arch=compute_100f,code=sm_100f -arch=sm_86": ["sm_86", "sm_100f"],
    "-gencode arch=compute_75,code=[compute_75,sm_75] --generate-code=arch=compute_90a,code=sm_90a": [
        "sm_90a",
        "sm_75",
    ],
}


def read(command, folder="/", compiler="nvcc"):
    return translate(shlex.split(command), CommandOrigin(str(folder)), compiler)


def device_preprocessors(command):
    """The commands by which nvcc would preprocess a file for each architecture."""
    done = subprocess.run(["nvcc", "--dryrun", "-c", "a.cu", *shlex.split(command)], capture_output=True, text=True)
    lines = [line[3:] for line in done.stderr.splitlines() if "-D__CUDA_ARCH__=" in line and " -E " in line]
    assert lines, done.stderr
    return [shlex.split(line) for line in lines]


@pytest.mark.parametrize("command", MACROS)
def test_macros(command):
    assert set(read(command).defines) == MACROS[command]


@needs_nvcc
@pytest.mark.parametrize("command", MACROS)
def test_nvcc_defines_those_macros(command):
    words = device_preprocessors(command)[0]
    listing = subprocess.check_output([*words[: words.index("-include")], "-dM", "/dev/null"], text=True)
    defined = dict(re.findall(r"#define (\w+) (.*)", listing))
    names = {each.partition("=")[0] for macros in MACROS.values() for each in macros}
    found = {name if defined[name] == "1" else f"{name}={defined[name]}" for name in names & defined.keys()}
    assert found == {each.removesuffix("=1") for each in MACROS[command]}


@pytest.mark.parametrize("command", ARCHITECTURES)
def test_architectures(command):
    assert (list(read(command).architectures), read(command).notes) == (ARCHITECTURES[command], ())


@needs_nvcc
@pytest.mark.parametrize("command", ARCHITECTURES)
def test_nvcc_compiles_for_those_architectures(command):
    if "compute_110" not in subprocess.check_output(["nvcc", "--list-gpu-arch"], text=True):
        pytest.skip("this nvcc is older than CUDA 13")
    compiled = [re.search(r"compute_(\w+)\.cpp1|$", words[-1])[1] for words in device_preprocessors(command)]
    numbers = [words[1].removeprefix("-D__CUDA_ARCH__=")[:-1] for words in device_preprocessors(command)]
    assert {f"sm_{name or number}" for name, number in zip(compiled, numbers, strict=True)} == {*ARCHITECTURES[command]}


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("native", "sm_80", "sm_121"), ("sm_35", "sm_50", "sm_50"), ("sm_130", "sm_121f", "sm_121f")],
)
def test_an_architecture_that_is_not_known_gets_a_note(name, first, last):
    flags = read(f"-arch={name}")
    assert (flags.architectures[0], flags.architectures[-1]) == (first, last)
    assert name in flags.notes[0]


def test_paths_of_nvcc(tmp_path):
    write(tmp_path, {"flags.rsp": '-I"with space" --options-file more.rsp', "more.rsp": "-DFROM_FILE"})
    command = """-Ione,'"t,wo"' -isystem=/opt/lib -optf flags.rsp -Xcompiler=-Ifirst --pre-include pre.h -std=c++20"""
    folders = tuple(str(tmp_path / name) for name in ("first", "one", "t,wo", "with space"))
    assert read(command, tmp_path) == Flags(folders, ("FROM_FILE",), (), ("pre.h",), ("/opt/lib",), std="c++20")


def test_flags_of_clang(tmp_path):
    write(tmp_path, {"flags.rsp": "-DPAIR=1,2 -iquote q"})
    command = "@flags.rsp --cuda-gpu-arch=sm_80 --offload-arch=sm_90 -std=gnu++1z -Xclang -include-pch -Xclang p"
    flags = read(command, tmp_path, "clang")
    assert (flags.include_dirs, flags.defines[-1], flags.forced_includes) == ((str(tmp_path / "q"),), "PAIR=1,2", ())
    assert (flags.architectures, flags.std) == (("sm_80", "sm_90"), "c++17")


def test_a_response_file_that_names_itself(tmp_path):
    write(tmp_path, {"loop.rsp": "@loop.rsp"})
    with pytest.raises(InputError, match=r"loop\.rsp"):
        read("@loop.rsp", tmp_path)


@pytest.mark.parametrize(
    ("compiler", "kernel"), [("ccache /usr/bin/clang++-18", "by_clang"), ("nvcc -ccbin clang++", "by_nvcc")]
)
def test_the_code_sees_the_compiler_of_its_build(tmp_path, compiler, kernel):
    source = "#if __clang__ && !__NVCC__\n__global__ void by_clang() {}\n#else\n__global__ void by_nvcc() {}\n#endif"
    entry = {"directory": str(tmp_path), "file": "a.cu", "command": f"{compiler} -c a.cu"}
    path = write(tmp_path, {"a.cu": source, "compile_commands.json": json.dumps([entry])})
    assert list(checks(prepared(path))) == [kernel]


@pytest.mark.parametrize(
    ("there", "separator", "flags"),
    [
        ("/docker/project", "/", "-DN={n} -I/docker/project/include -isystem /opt/cuda"),
        ("", "/", "-DN={n} -I../include"),
        ("C:\\Users\\me\\project", "\\", '-Xcompiler="/DN={n} /EHsc" -I"c:\\Users\\me\\project\\include"'),
    ],
    ids=["container", "root", "windows"],
)
def test_a_build_that_was_written_at_another_path(tmp_path, there, separator, flags):
    entries = [
        {
            "directory": separator.join([there, "build"]),
            "file": separator.join([there, "src", folder, "k.cu"]),
            "command": f"nvcc {flags.format(n=folder)} -c k.cu",
        }
        for folder in ("one", "two")
    ]
    files = dict.fromkeys(["src/one/k.cu", "src/two/k.cu", "src/two/new.cu", "include/k.h", ".git/HEAD"], KERNEL)
    write(tmp_path, {**files, "build/compile_commands.json": json.dumps(entries)})
    one, two, unlisted = discover([tmp_path / "src"], Request())
    assert [unit.options.defines for unit in (one, two, unlisted)] == [("N=one",), ("N=two",), ("N=two",)]
    assert one.options.include_dirs == (str(tmp_path / "include"),)
    assert (one.notes, two.notes) == ((), ())
    assert re.search(r"does not list this file, so it has the flags of .*two/k\.cu", unlisted.notes[0])


def test_a_build_of_other_files_gives_no_flags_and_says_so(tmp_path):
    entry = {"directory": "/elsewhere", "file": "other.cu", "command": "nvcc -DN=1 other.cu"}
    path = write(tmp_path, {"a.cu": KERNEL, "compile_commands.json": json.dumps([entry])})
    found = prepared(path)
    assert found.options.defines == ()
    assert "lists no CUDA file that is here" in found.notes[0]


def test_torch_takes_the_operators_of_half_away_unless_the_script_keeps_them(tmp_path):
    source = """
    #include <torch/extension.h>
    #ifdef __CUDA_NO_HALF_OPERATORS__
    __device__ __half operator+(const __half &a, const __half &b) { return __hadd(a, b); }
    __global__ void without(__half *a, at::Half *b) { *a = a[1] + a[2]; *b = b[1] * 2.f + at::Half(*a); }
    #else
    __global__ void with(__half *a) { *a = a[1] + a[2]; }
    #endif
    """
    path = write(tmp_path, {"a.cu": source, "setup.py": 'CUDAExtension("a", ["a.cu"])'})
    assert list(checks(prepared(path))) == ["without"]
    write(tmp_path, {"setup.py": 'CUDAExtension("a", ["a.cu"], extra_compile_args=f("-U__CUDA_NO_HALF_OPERATORS__"))'})
    assert "__CUDA_NO_HALF_OPERATORS__" not in discover([path], Request())[0].options.defines
    script = 'from tools.flags import nvcc\nCUDAExtension("a", ["a.cu"], extra_compile_args=nvcc())'
    write(tmp_path, {"setup.py": script, "tools/flags.py": 'def nvcc(): return ["-U__CUDA_NO_HALF_CONVERSIONS__"]'})
    defines = discover([path], Request())[0].options.defines
    assert "__CUDA_NO_HALF_OPERATORS__" in defines and "__CUDA_NO_HALF_CONVERSIONS__" not in defines


def test_a_build_is_found_unasked_and_options_win(tmp_path):
    entry = {"directory": str(tmp_path / "build"), "file": "../src/a.cu"}
    entries = [
        {**entry, "command": "nvcc -I../include -DN=1 -arch=sm_90 -c ../src/a.cu"},
        {**entry, "arguments": ["nvcc", "-DN=2", "../src/a.cu"]},
    ]
    path = write(
        tmp_path, {"src/a.cu": KERNEL, "src/b.cuh": KERNEL, "build/compile_commands.json": json.dumps(entries)}
    )
    first, second, header = (unit.options for unit in discover([tmp_path], Request()))
    assert (first.include_dirs, first.defines, first.arch) == ((str(tmp_path / "include"),), ("N=1",), "sm_90")
    assert (second.defines, second.arch, header) == (("N=2",), "sm_80", first)
    given = discover([path], Request(CompileOptions(defines=("N=3",)), arch_given=True))[0].options
    assert (given.defines, given.arch) == (("N=3",), "sm_80")


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "does not exist"), ("[", "not valid JSON"), ("{}", "a list"), ('[{"file": 3}]', "entry 1")],
)
def test_a_bad_build(tmp_path, contents, message):
    if contents:
        write(tmp_path, {"compile_commands.json": contents})
    with pytest.raises(InputError, match=message):
        discover([tmp_path], Request(build_dir=tmp_path))
