"""Whatever our parsers are given, they return a result or raise the error that is shown to the user."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from differential.strategies import examples
from raceproof.core import expression
from raceproof.core.errors import InputError
from raceproof.core.source import Location
from raceproof.frontend.cuda.gpuverify import read_header
from raceproof.ir.builder import Builder
from raceproof.ir.values import F32, I16, I32, I64, Register
from raceproof.models.call import Call, NoModelError
from raceproof.models.ptx.effects import EFFECTS
from raceproof.models.ptx.float_arithmetic import FLOAT_ARITHMETIC
from raceproof.models.ptx.integer_arithmetic import INTEGER_ARITHMETIC
from raceproof.models.ptx.lowering import lower_assembly
from raceproof.project.settings import Settings, load_settings


def one_of(words):
    return st.sampled_from(words.split())


def soup(words, separator=" "):
    return st.lists(one_of(words) | one_of(words) | st.text(max_size=2), max_size=12).map(separator.join)


C_WORDS = """n p.x a[0] 0 7 08 0x1F 0b1 1u 1.5 1e9 'a' "s" L'a' ( ) [ ] { } , ; + - * / % << >> < == && || ! ~ ? : = ++
-> . # #pragma #line /* */ // \\ int struct typedef sizeof min max distinct range sorted ) ; int b = ("""
OPERATORS = one_of("+ - * / % << >> < <= > >= == != & ^ | && ||")
expressions = st.recursive(
    one_of("n m p.x a[1] blockDim.x 0 3 010 0xffffffffffu true"),
    lambda inner: (
        st.builds("({} {} {})".format, inner, OPERATORS, inner)
        | st.builds("{} {} {}".format, inner, OPERATORS, inner)
        | st.builds("{} {}".format, one_of("- ! ~ +"), inner)
        | st.builds("({} ? {} : {})".format, inner, inner, inner)
        | st.builds("{}({}, {})".format, one_of("min max"), inner, inner)
        | st.builds("a[{}]".format, inner)
    ),
    max_leaves=8,
)


@examples(500)
@given(soup(C_WORDS) | st.builds("{} {} {}".format, expressions, one_of(C_WORDS), expressions))
@example("(" * 1500 + "n" + ")" * 1500)
@example("n" + "+n" * 1900)
@example("n) ; } (n")
@example("n), (m")
@example("0x" + "f" * 3900)
def test_any_assumption_is_read_or_refused(text):
    with suppress(InputError):
        assert expression.show(expression.parse(text))


@examples(150)
@given(expressions)
def test_a_shown_assumption_reads_back_the_same(text):
    parsed = expression.parse(text)
    assert expression.parse(expression.show(parsed)) == parsed


OPCODES = st.sampled_from(sorted({*EFFECTS, *FLOAT_ARITHMETIC, *INTEGER_ARITHMETIC, "bra", "mma"}))
MODIFIERS = one_of(
    """.b32 .u32 .s32 .u64 .s64 .b64 .u16 .b8 .b128 .f32 .f16 .f16x2 .pred .lo .hi .wide .cc .sat .rn .lt .eq .and .add
    .cas .v2 .v4 .global .shared .sync .arrive .async .cg .wait_group .idx .ballot .gpu .cta .acquire .init .to .x4"""
)
OPERANDS = one_of("$0 $1 $2 $3 $4 $9 p !p r 0 1 -1 64 99999999999999999999 0f3F800000 1.5 1.0e999 %tid.x %laneid _ L")
OPERANDS |= one_of("[$3] [$1+4] [$3+-4] [r] [0] [] {$0,$1} {} {{$0}} $0|p ($1) [$3,{$1}] [[$3]]")
instructions = st.builds(
    "{}{}{} {};".format,
    st.sampled_from(["", "", "@p ", "@!p ", "L: ", "@$1 "]),
    OPCODES,
    st.lists(MODIFIERS, max_size=4).map("".join),
    st.lists(OPERANDS, max_size=5).map(", ".join),
)
PTX_WORDS = '.reg .pred .b32 .pragma r<4> r<-1> r< { } [ ] ( ) , ; : @ ! | - + $0 ${0:x} 0f1 0x 09 mov.b32 /* // "'


@examples(1000)
@given(st.lists(instructions, min_size=1, max_size=2).map(" ".join) | soup(PTX_WORDS))
@example("mov.b32 $0, " + "{" * 5000)
def test_any_inline_ptx_is_lowered_or_refused(text):
    arguments = [Register("given", kind) for kind in (I32, F32, I64, I16)]
    call = Call(Builder(Location("a.cu", 1)), "asm", arguments, [I32])
    with suppress(NoModelError):
        (result,) = lower_assembly(call, ".reg .pred p; .reg .b32 r; " + text, "=r,r,f,l,h")
        assert result.type == I32


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers")


FLAGS = "--blockDim= --gridDim= --warp-sync --warp-sync= --only-intra-group -D = [ ] , * 0 16 -1 ² 1e3 \0 \r"


@examples(200)
@given(text=soup(FLAGS, "") | soup(FLAGS))
def test_any_gpuverify_header_is_read_or_refused(folder, text):
    (folder / "kernel.cu").write_bytes(b"//pass\n//" + text.encode())
    with suppress(InputError):
        launch = read_header(folder / "kernel.cu").launch
        assert all(size is None or type(size) is int for size in launch.block + launch.grid)


TOP_KEYS = "version paths exclude build-dir no-launches include-dirs defines forced-includes arch std scope timeout"
KERNEL_KEYS = "block grid shared args assume instances launches name engine warp-sync timeout"
SCALARS = one_of("0 1 -1 64 true 1.5 nan inf 1979-05-27 07:32:00") | st.just("9" * 5000) | st.just("0x" + "f" * 5000)
SCALARS |= (one_of("block static a.npy n>0 n> f<1> f< .. \0") | st.text(max_size=3)).map(json.dumps)


def tables(keys, values):
    pairs = st.dictionaries(one_of(keys), values, max_size=2)
    return pairs.map(lambda table: "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}")


values = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]") | tables(KERNEL_KEYS, inner),
    max_leaves=4,
)
documents = st.builds("{} = {}".format, one_of(TOP_KEYS + " kernels kernels.k"), values)
documents |= st.builds("[kernels.k]\n{} = {}".format, one_of(KERNEL_KEYS), values)


@examples(400)
@given(contents=documents.map(str.encode) | st.binary(max_size=20))
def test_any_settings_file_is_read_or_refused(folder, contents):
    (folder / "raceproof.toml").write_bytes(contents)
    with suppress(InputError):
        assert isinstance(load_settings(str(folder / "raceproof.toml")), Settings)
