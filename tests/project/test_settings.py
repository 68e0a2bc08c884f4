"""Settings files, comments above kernels, and GPUVerify's header."""

import re
from pathlib import Path

import pytest

from projects import checks, prepared, write
from raceproof.core.errors import InputError
from raceproof.core.expression import show
from raceproof.frontend import CompileOptions
from raceproof.ir.launch import Launch
from raceproof.project import Request, discover

SOURCE = """
__global__ void rows(int *a, int width, int pitch) { a[threadIdx.x] = WIDTH; }
// Not a setting: raceproof: --block 1
// raceproof: --assume 'n > 0' --warp-sync
/* raceproof: --grid 2,3 --arg m=0x10 */
__global__ void commented(int *a, int n, int m) {}
// raceproof: --kernel 'tile<8>'
// raceproof: launch --block 8
// raceproof: launch --block=16
template <int N> __global__ void tile(int *a) {}
template <class T> __global__ void typed(T *a) {}
void run(int *a) { rows<<<1, 7>>>(a, 1, 1); commented<<<9, 32>>>(a, 4, 4); }
"""

SETTINGS = """
paths = ["src"]
defines = ["WIDTH=4"]
scope = "block"

[kernels.rows]
assume = ["pitch >= width"]
timeout = 5
launches = [{ name = "small", block = [16, 16], args = { width = 8 } }, { block = 64 }]

[kernels."typed<double>"]
shared = 128

[kernels."*"]
args = { m = 1 }
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return prepared(write(tmp_path_factory.mktemp("settings"), {"src/a.cu": SOURCE, "raceproof.toml": SETTINGS}))


def test_stated_launches_stand_in_for_those_in_the_source(found):
    small, large = checks(found)["rows"]
    assert (small.launch.origin, small.launch.block, small.launch.arguments) == ("small", (16, 16, 1), {"width": 8})
    assert (large.launch.block, list(map(show, large.launch.assumptions))) == ((64, 1, 1), ["pitch >= width"])
    assert (large.rules.scope, large.rules.timeout) == ("block", 5)


def test_a_comment_wins_over_the_file_and_the_source(found):
    (check,) = checks(found)["commented"]
    assert (check.launch.block, check.launch.grid, check.launch.arguments) == ((32, 1, 1), (2, 3, 1), {"n": 4, "m": 16})
    assert check.rules.warp_sync


def test_instances(found):
    planned = checks(found)
    assert [check.launch.block[0] for check in planned["tile<8>"]] == [8, 16]
    assert planned["typed<double>"][0].launch.shared_bytes == 128


def test_options_win_over_all(found):
    request = Request(launch=Launch(grid=(5, 1, 1), arguments={"n": -1}), rules={"warp_sync": False})
    (check,) = checks(found, request)["commented"]
    assert (check.launch.grid, check.launch.arguments["n"], check.launch.assumptions) == ((5, 1, 1), -1, ())
    assert not check.rules.warp_sync


def test_pyproject_gives_paths(tmp_path, monkeypatch):
    write(tmp_path, {"pyproject.toml": '[tool.raceproof]\npaths = ["src"]\ninclude-dirs = ["inc"]', "src/a.cu": ""})
    monkeypatch.chdir(tmp_path)
    (unit,) = discover([], Request())
    assert (unit.source.path, unit.options.include_dirs) == ("src/a.cu", ("inc",))
    with pytest.raises(InputError, match="give a file or folder"):
        discover([], Request(no_settings=True))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("paths = [", "not valid TOML"),
        ("include_dirs = []", "unknown key include_dirs; did you mean include-dirs?"),
        ('defines = "A"', "defines: must be a list of strings"),
        ("version = 2", "reads version 1"),
        ("timeout = true", "timeout: must be a positive number"),
        ("[kernels]\nk = 3", "kernels.k must be a table"),
        ("[kernels.k]\nblock = [1, 2, 3, 4]", "kernels.k.block: must be"),
        ('[kernels.k]\nassume = ["n >"]', "kernels.k.assume: cannot read"),
        ("[kernels.k]\nlaunches = [{ blocks = 1 }]", "kernels.k.launches[1].blocks; did you mean block?"),
        ('[kernels.k]\nargs = { n = "many" }', "kernels.k.args.n: must be a number"),
    ],
)
def test_bad_settings(tmp_path, contents, message):
    write(tmp_path, {"raceproof.toml": contents})
    with pytest.raises(InputError, match=re.escape(message)) as raised:
        discover([tmp_path], Request())
    assert "raceproof.toml" in str(raised.value)


@pytest.mark.parametrize(
    ("comment", "message"),
    [
        ("--blok 3", "--blok is not one of"),
        ("--assume 'n", "quotation"),
        ("--arg m=1", "k has no argument m"),
        ("--warp-sync=false", "takes no value"),
    ],
)
def test_bad_comments(tmp_path, comment, message):
    path = write(tmp_path, {"a.cu": f"// raceproof: {comment}\n__global__ void k(int n) {{}}"})
    with pytest.raises(InputError, match=f"a.cu:1: .*{message}"):
        checks(prepared(path))


def test_a_comment_on_other_code_is_not_that_of_the_next_kernel(tmp_path):
    source = """
        __global__ void first() {}  // raceproof: --block 1
        #if 0
        // raceproof: --block 2
        __global__ void old() {}
        #endif
        #ifdef SERIAL
        // raceproof: --block 3
        #else
        // raceproof: --grid 2
        __global__ void k() {}
        #endif
    """
    (check,) = checks(prepared(write(tmp_path, {"a.cu": source})))["k"]
    assert (check.launch.block[0], check.launch.grid[0]) == (None, 2)


@pytest.mark.parametrize(
    ("text", "defines"), [('[tool]\nraceproof = { defines = ["A"] }', ("A",)), ('dependencies = ["raceproof"]', ())]
)
def test_pyproject_is_read_however_it_spells_the_table(tmp_path, text, defines):
    (unit,) = discover([write(tmp_path, {"a.cu": "", "pyproject.toml": text})], Request())
    assert unit.options.defines == defines


def test_gpuverify_header(tmp_path):
    source = (
        "//pass\n//--blockDim=[512,512] --gridDim=4 --only-intra-group -DN=2\n__global__ void k(int *a) { *a = N; }"
    )
    request = Request(CompileOptions(gpuverify=True), launch=Launch(block=(32, 4, 1)))
    (check,) = checks(prepared(write(tmp_path, {"a.cu": source}), request), request)["k"]
    assert (check.launch.block, check.launch.grid, check.rules.scope) == ((32, 4, 1), (4, 1, 1), "block")


def test_the_manuals_example_is_valid(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    write(tmp_path, {"raceproof.toml": re.search(r"```toml\n(.*?)```", manual, re.S)[1], "a.cu": ""})
    (unit,) = discover([tmp_path], Request(build_dir=None))
    assert [len(each.launches) for each in unit.kernel_settings] == [0, 2, 0]
