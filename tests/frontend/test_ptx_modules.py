"""Whole PTX modules as input."""

import contextlib
import re
from pathlib import Path
from random import Random

import pytest

from command import raceproof
from raceproof.checker.verdict import check_kernel
from raceproof.core.errors import InputError, UndecidedError
from raceproof.frontend.ptx.module import PtxModule
from raceproof.frontend.ptx.signature import signature_of
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.validator import validate_kernel

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"
FUNCTIONS = """
.extern .shared .align 16 .b8 first[];
.extern .shared .align 4 .b8 second[];
.global .align 4 .u32 ticket;
.global .align 4 .u32 sum = 2 + 3;
.const .align 4 .f32 weights[2] = {0f3F800000, 2.5};
.extern .func mystery();
.func (.param .b32 result) scaled(.param .b32 value, .param .b32 factor) {
    .reg .b32 %r<3>;
    ld.param.b32 %r0, [value]; ld.param.b32 %r1, [factor];
    mul.lo.s32 %r2, %r0, %r1;
    st.param.b32 [result], %r2;
    ret;
}
.func put(.reg .b64 place, .reg .b32 value) { st.u32 [place], value; }
.func (.reg .b32 result) first_only(.reg .b32 round) {
    .reg .pred first; .reg .b32 kept;
    setp.eq.u32 first, round, 0; @first mov.u32 kept, %tid.x; mov.u32 result, kept;
}
.func forever() { call forever; }
"""
ENTRY = """
.visible .entry {name}(.param .u64 out, .param .u64 other, .param .align 8 .b8 packed[16], .param .u32 n) {{
    .reg .pred %p<3>; .reg .b32 %t, %r<9>; .reg .b64 %out, %other, %own, %rd<9>;
    .shared .align 4 .b8 tile[512];
    ld.param.u64 %out, [out]; ld.param.u64 %other, [other];
    mov.u32 %t, %tid.x;
    mul.wide.u32 %own, %t, 4;
    {body}
    ret;
}}
"""
STORE_AT_R1 = "mul.wide.u32 %rd1, %r1, 4; add.s64 %rd1, %out, %rd1; st.global.u32 [%rd1], %t;"
CALL = (
    "{{ .param .b32 a; .param .b32 b; .param .b32 r; st.param.b32 [a], %t; st.param.b32 [b], {};"
    " call.uni (r), scaled, (a, b); ld.param.b32 %r1, [r]; }}" + STORE_AT_R1
)
EXCHANGE = (
    "mov.u32 %r1, {}; mad.lo.s32 %r1, %t, 4, %r1; st.shared.u32 [%r1], %t; {}"
    " mov.u32 %r2, {}; xor.b32 %r3, %t, 32; mad.lo.s32 %r2, %r3, 4, %r2; ld.shared.u32 %r4, [%r2];"
)
WALK = (
    "add.s64 %rd1, %out, %own; ld.param.u32 %r1, [n]; mov.u32 %r2, 0;"
    " again: st.global.u32 [%rd1], %t; add.s64 %rd1, %rd1, {}; add.s32 %r2, %r2, 1;"
    " setp.lt.s32 %p1, %r2, %r1; @%p1 bra again;"
)
SWITCH = (
    "table: .branchtargets even, odd; and.b32 %r2, %t, 1; brx.idx %r2, table;"
    " even: mov.u32 %r1, %t; bra done; odd: add.s32 %r1, %t, {}; done:" + STORE_AT_R1
)
SHADOWED = "mov.u32 %r1, {}; {{ .reg .b32 %r1; mov.u32 %r1, {}; bra skip; skip: }} {{ bra skip; skip: }}" + STORE_AT_R1
NEXT_OF = (
    "add.s64 %rd1, %out, %own; st.global.u32 [%rd1], %t; {} add.s64 %rd2, %rd2, %own; ld.global.u32 %r1, [%rd2+4];"
)
TWO_VARIABLES = (
    ".shared .u32 v<2>; setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p2, %t, 1;"
    " @%p1 st.shared.u32 [v0], %t; @%p2 st.shared.u32 [{}], %t;"
)
ROWS = {
    "call_spreads": ("race-free", CALL.format(1)),
    "call_collapses": ("race", CALL.format(0)),
    "register_arguments": ("race-free", "add.s64 %rd1, %out, %own; call put, (%rd1, %t);"),
    "register_arguments_meet": ("race", "call put, (%out, %t);"),
    "barrier": ("race-free", EXCHANGE.format("tile", "bar.sync 0;", "tile")),
    "no_barrier": ("race", EXCHANGE.format("tile", "", "tile")),
    "two_arrays": ("race-free", EXCHANGE.format("first", "", "tile")),
    "dynamic_arrays_are_one": ("race", EXCHANGE.format("first", "", "second")),
    "guarded_barrier": ("divergence", "setp.lt.u32 %p1, %t, 16; @%p1 bar.sync 0; bar.sync 0;"),
    "pointer_walks": ("race-free", WALK.format(256)),
    "pointer_walks_into_neighbour": ("race", WALK.format(128)),
    "jump_table": ("race-free", SWITCH.format(64)),
    "jump_table_meets": ("race", SWITCH.format(1)),
    "inner_scope": ("race-free", SHADOWED.format("%t", 0)),
    "inner_scope_is_not_outer": ("race", SHADOWED.format(0, "%t")),
    "guarded_store": ("race-free", "setp.ne.u32 %p1, %t, 0; @!%p1 st.global.u32 [%out], %t;"),
    "guarded_store_of_many": ("race", "setp.ne.u32 %p1, %t, 0; @%p1 st.global.u32 [%out], %t;"),
    "separate_parameters": ("race-free", NEXT_OF.format("mov.u64 %rd2, %other;")),
    "pointer_in_struct": ("race-free", NEXT_OF.format("ld.param.u64 %rd2, [packed+8];")),
    "same_parameter": ("race", NEXT_OF.format("mov.u64 %rd2, %out;")),
    "difference_leads_back": (
        "race",
        NEXT_OF.format("cvta.to.global.u64 %rd3, %other; sub.s64 %rd2, %out, %rd3; add.s64 %rd2, %rd3, %rd2;"),
    ),
    # `other` is an offset here. Taking it for the pointer would give the read an allocation of its own.
    "loaded_pointer_plus_parameter": (
        "race possible-race",
        NEXT_OF.format("ld.param.u64 %rd3, [packed]; ld.global.u64 %rd2, [%rd3]; add.s64 %rd2, %rd2, %other;"),
    ),
    "pointer_from_halves_plus_parameter": (
        "race possible-race conditional",
        NEXT_OF.format(
            "mov.b64 {%r2, %r3}, %out; cvt.u64.u32 %rd2, %r2; cvt.u64.u32 %rd3, %r3; shl.b64 %rd3, %rd3, 32;"
            " add.s64 %rd2, %rd2, %rd3; add.s64 %rd2, %rd2, %other;"
        ),
    ),
    "parameter_comes_back_from_a_table": (
        "race possible-race",
        ".local .align 8 .b8 table[16]; .local .b32 mine; cvta.local.u64 %rd1, mine; st.local.u64 [table], %rd1;"
        " st.local.u64 [table+8], %other; ld.param.u64 %rd2, [packed]; and.b64 %rd2, %rd2, 8; mov.u64 %rd3, table;"
        " add.s64 %rd3, %rd3, %rd2; ld.local.u64 %rd4, [%rd3]; st.u32 [%rd4], %t;",
    ),
    "untagged_pointer_plus_parameter": (
        "race possible-race",
        NEXT_OF.format(
            "ld.param.u64 %rd3, [packed]; ld.global.u64 %rd2, [%rd3]; shl.b64 %rd2, %rd2, 16; shr.s64 %rd2, %rd2, 16;"
            " max.u64 %rd2, %rd2, 4096; add.s64 %rd2, %rd2, %other;"
        ),
    ),
    "registers_do_not_outlive_a_call": (
        "race possible-race",
        f"mov.u32 %r2, 0; again: call (%r1), first_only, (%r2); {STORE_AT_R1}"
        " add.u32 %r2, %r2, 1; setp.lt.u32 %p1, %r2, 2; @%p1 bra again;",
    ),
    "parameter_as_shared_address": (
        "race possible-race conditional",
        EXCHANGE.format("tile", "ld.shared.u32 %r5, [%other]; bar.sync 0;", "tile"),
    ),
    "shared_offset_has_32_bits": (
        "race",
        EXCHANGE.format("tile", "add.s32 %r1, %r1, 8; ld.shared.u32 %r5, [%r1+4294967292]; bar.sync 0;", "tile"),
    ),
    "constant_shared_address": (
        "race possible-race",
        EXCHANGE.format("tile", "mov.u32 %r5, 0; ld.shared.u32 %r5, [%r5]; bar.sync 0;", "tile"),
    ),
    "vector_move": ("race-free", "shl.b32 %r2, %t, 16; mov.v2.u32 {%r1, %r3}, {%r2, %t};" + STORE_AT_R1),
    "vector_move_meets": ("race", "mov.v2.u32 {%r3, %r1}, {%t, 0};" + STORE_AT_R1),
    "even_number_is_true": ("race", "selp.u32 %r1, 0, %t, 2;" + STORE_AT_R1),
    "numbered_variables": ("race-free", TWO_VARIABLES.format("v1")),
    "one_numbered_variable": ("race", TWO_VARIABLES.format("v0")),
    "tickets": ("race-free", "atom.global.add.u32 %r1, [ticket], 1;" + STORE_AT_R1),
    "tickets_repeat": ("race", "atom.global.inc.u32 %r1, [ticket], 7;" + STORE_AT_R1),
    "carry": ("race-free", "add.cc.u32 %r2, %t, -1; addc.u32 %r1, %t, 0;" + STORE_AT_R1),
    "carry_meets": ("race", "add.cc.u32 %r2, %t, -1; subc.u32 %r1, %t, 0;" + STORE_AT_R1),
    "unreachable_unknown": ("race-free", "setp.gt.u32 %p1, %t, 64; @%p1 frobnicate.u32 %r1;"),
    "unknown_instruction": ("unknown", "setp.gt.u32 %p1, %t, 62; @%p1 frobnicate.u32 %r1;"),
    "wide_load_with_sinks": ("unknown", "ld.global.v4.b64 {%rd1, _, _, _}, [%out];"),
    "global_store_to_a_shared_variable": (
        "unknown",
        "cvta.shared.u64 %rd1, tile; add.s64 %rd1, %own, %rd1; st.global.u32 [%rd1], %t;",
    ),
    "global_store_at_a_shared_distance": (
        "race-free",
        "mov.u32 %r2, tile; mad.lo.s32 %r3, %t, 4, %r2; sub.s32 %r1, %r3, %r2;" + STORE_AT_R1,
    ),
    "copy_from_a_shared_variable": (
        "unknown",
        "cvta.shared.u64 %rd1, first; cp.async.ca.shared.global [tile], [%rd1], 4;",
    ),
    "shared_address_without_cvta": ("unknown", "mov.u64 %rd1, tile; add.s64 %rd1, %rd1, %own; st.u32 [%rd1], %t;"),
    "local_store_through_a_parameter": ("unknown", "add.s64 %rd1, %out, %own; st.local.u32 [%rd1], %t;"),
    "shared_store_through_a_parameter": (
        "unknown",
        "add.s64 %rd1, %out, %own; cvta.to.shared.u64 %rd1, %rd1; st.shared.u32 [%rd1], %t;",
    ),
    "local_store_at_a_parameters_distance": (
        "race-free",
        ".local .b8 mine[8]; mov.u64 %rd1, mine; add.s64 %rd1, %rd1, %other; st.local.u8 [%rd1], 0;",
    ),
    "store_to_a_constant": ("unknown", "cvta.const.u64 %rd1, weights; st.u32 [%rd1], 0;"),
    "shared_address_wraps_back": (
        "unknown",
        EXCHANGE.format(
            "tile", "add.u32 %r1, %r1, 0x80000000; ld.shared.u32 %r5, [%r1+0x80000004]; bar.sync 0;", "tile"
        ),
    ),
    "global_address_wraps_back": (
        "unknown",
        "mad.lo.u64 %rd1, %own, 0x1000000000000000, %out; st.global.u32 [%rd1], %t;",
    ),
    "minus_one_without_its_high_bits": (
        "race-free",
        "add.u32 %r1, %t, 0x3fffffff; mov.u32 %r2, tile; mad.lo.u32 %r1, %r1, 4, %r2; st.shared.u32 [%r1+4], %t;",
    ),
    "stride_that_doubles": (
        "race-free",
        "mov.u32 %r1, 4; mov.u32 %r2, tile; again: add.u32 %r3, %r2, %r1; ld.shared.u32 %r4, [%r3];"
        " shl.b32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 512; @%p1 bra again;",
    ),
    "no_body": ("unknown", "call mystery;"),
    "recursion": ("unknown", "call forever;"),
    "through_pointer": ("unknown", "shape: .callprototype ()_ (); call %other, (), shape;"),
    "undeclared": ("unknown", "st.global.u32 [nowhere], %t;"),
    "no_such_label": ("unknown", "bra nowhere;"),
    "short_address": ("unknown", "mov.u32 %r1, ticket; st.global.u32 [%r1], %t;"),
}
TEXT = HEADER + FUNCTIONS + "".join(ENTRY.format(name=name, body=body) for name, (_, body) in ROWS.items())


def load(text, name=None):
    module = PtxModule(text.encode(), "k.ptx")
    return module.load(next(entry for entry in module.kernels if name in (None, entry.name)))


@pytest.mark.parametrize("name", ROWS)
def test_verdict(name):
    kernel = load(TEXT, name)
    validate_kernel(kernel)
    result = check_kernel(kernel, Launch((64, 1, 1), (1, 1, 1)), Rules(timeout=120, audit=True, checks=("races",)))
    assert result.verdict in ROWS[name][0].split(), result
    assert "a bug in raceproof" not in str(result)


OWN_WORD = "mov.u32 %r1, tile; mad.lo.s32 %r1, %t, 4, %r1; "
STORE_R2 = " add.s64 %rd1, %out, %own; st.global.u32 [%rd1], %r2;"
BIT_FIELD = OWN_WORD + (
    "ld.shared.u32 %r2, [%r1]; or.b32 %r2, %r2, 255; st.shared.u32 [%r1], %r2; ld.shared.u32 %r2, [%r1];"
    " shl.b32 %r2, %r2, {}; shr.u32 %r2, %r2, 28;" + STORE_R2
)


@pytest.mark.parametrize(
    ("body", "is_fault"),
    [
        (OWN_WORD + "ld.shared.u32 %r2, [%r1];" + STORE_R2, True),
        (OWN_WORD + "st.shared.u8 [%r1], %t; ld.shared.u32 %r2, [%r1];" + STORE_R2, False),
        (BIT_FIELD.format(20), True),
        (BIT_FIELD.format(24), False),
        (OWN_WORD + "st.shared.u32 [%r1], %t; and.b32 %r1, %r1, 65535; ld.shared.u32 %r2, [%r1];", False),
    ],
    ids=["unwritten_word", "maybe_padding", "unwritten_bit_field", "written_bit_field", "low_half_of_an_address"],
)
def test_only_bits_that_matter_are_a_fault(body, is_fault):
    kernel = load(HEADER + ENTRY.format(name="k", body=body))
    result = check_kernel(kernel, Launch((64, 1, 1), (1, 1, 1)), Rules(timeout=120, checks=("memory",)))
    assert (result.memory.verdict == "fault") == is_fault


@pytest.mark.parametrize(("fence", "verdict"), [("wgmma.fence.sync.aligned;", "race-free"), ("", "race")])
def test_a_product_needs_its_fence(fence, verdict):
    body = f"""
        .shared .align 128 .b8 factors[4096]; mov.u64 %rd1, factors; and.b64 %rd1, %rd1, 0x3ffff;
        shr.u64 %rd1, %rd1, 4; or.b64 %rd1, %rd1, 0x1000080000; mov.v4.b32 {{%r1, %r2, %r3, %r4}}, {{0, 0, 0, 0}};
        {fence} wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%r1, %r2, %r3, %r4}}, %rd1, %rd1, 1, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
    kernel = load(HEADER + ENTRY.format(name="k", body=body))
    assert (
        check_kernel(kernel, Launch((128, 1, 1), (1, 1, 1)), Rules(timeout=120, checks=("races",))).verdict == verdict
    )


def test_a_counter_needs_a_readable_initialiser():
    with pytest.raises(UndecidedError, match="the initialiser of sum"):
        load(HEADER + FUNCTIONS + ENTRY.format(name="k", body="atom.global.add.u32 %r1, [sum], 1;"))


def test_parameters_and_variables_get_types_from_their_use():
    body = "ld.param.u64 %rd1, [packed+8]; ld.param.u16 %r1, [packed+2]; ld.const.f32 %r2, [weights+4];"
    kernel = load(HEADER + FUNCTIONS + ENTRY.format(name="k", body=body + "st.global.f64 [%rd1], %other;"))
    assert {each.name: str(each.register.type) for each in kernel.parameters} == {
        "out": "i64", "other": "i64", "packed.at2": "i16", "packed.at8": "ptr", "n": "i32",
    }  # fmt: skip
    pointee, weights = kernel.allocations
    assert pointee.element.name == "double"
    assert (weights.shape, weights.initial.hex(), weights.immutable) == ((2,), "0000803f00002040", False)


def test_a_mangled_name_gives_the_instance_and_its_arguments():
    name, (numbers, flag, count) = signature_of("_ZN2ns6reduceIfLj256EEEvPKT_bj")
    assert name == "ns::reduce<float, 256>"
    assert numbers.is_pointer and numbers.element.name == "float"
    assert not (flag.is_pointer or count.signed)
    assert signature_of("_Znonsense") == ("_Znonsense", ())


def test_findings_lead_to_the_source_and_to_the_ptx(tmp_path):
    (tmp_path / "moved here.cu").write_text("\n" * 20)
    body = """.loc 1 9 3
    .loc 1 4 5, function_name $L__name, inlined_at 1 9 3
    .loc 2 700 1, function_name $L__name+8, inlined_at 1 4 5
    .loc 1 0 0
    st.global.u32 [%out], %t;"""
    files = '.file 1 "/build/{x}//moved here.cu", 1, 2\n.file 2 "/usr/local/cuda/include/cuda_fp16.hpp"\n'
    text = HEADER + ENTRY.format(name="k", body=body) + files + ".section .debug_str { $L__name: .b8 95,0 }"
    (tmp_path / "k.ptx").write_text(text)
    done = raceproof("check", "k.ptx", "--block", "2", "--format", "json", cwd=tmp_path)
    access = done.json["kernels"][0]["findings"][0]["accesses"][0]
    places = [(each["file"], each["line"]) for each in (access, *access["stack"])]
    assert places == [
        ("moved here.cu", 4),
        ("moved here.cu", 9),
        ("k.ptx", text.split("\n").index(body.split("\n")[-1]) + 1),
    ]


def test_a_file_as_windows_saves_it_with_one_broken_kernel(tmp_path):
    required = ENTRY.format(name="one", body="st.global.u32 [%out], %t;").replace(") {", ") .reqntid 1 {", 1)
    text = "// caf\xe9 {\n" + HEADER + ENTRY.format(name="broken", body="add.s32 %r1 %t;") + required
    (tmp_path / "a b.ptx").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode("latin-1"))
    done = raceproof("check", tmp_path, "--grid", "1", "--format", "json")
    assert done.verdicts == {"broken": "unknown", "one": "race-free"}
    assert "a b.ptx:12: cannot read this PTX" in next(filter(None, (each["reason"] for each in done.json["kernels"])))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__global__ void k() {}", "does not start with .version"),
        (HEADER.replace("64", "32"), "k.ptx:3: .* only 64-bit addresses"),
        (HEADER + ".entry k() {\n{ ret; }", "k.ptx:4: .* a brace is never closed"),
        (HEADER + "\n.global .u32 x[", "k.ptx:5: cannot read this PTX"),
        (HEADER + ".entry k() {} .entry k() {}", "k is defined twice"),
    ],
)
def test_errors_name_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def mutated(text, random):
    words = re.findall(r"\w+|\W", text)
    for _ in range(random.randint(1, 3)):
        position = random.randrange(len(words))
        spare = random.choice([*[random.choice(words)] * 3, "", "0", "9" * 30, "1.5", "{", "}", "[", "(", "-", "\0"])
        words[position : position + random.randint(0, 2)] = [spare]
    return "".join(words)


def test_damaged_modules_give_an_error_or_a_valid_kernel():
    cases = [path.read_text() for path in sorted((Path(__file__).parents[1] / "cases").rglob("*.ptx"))]
    seeds = [*cases, *(HEADER + FUNCTIONS + ENTRY.format(name="k", body=body) for _, body in ROWS.values())]
    random, loaded = Random(0), 0
    for _ in range(1500):
        with contextlib.suppress(InputError, UndecidedError):
            module = PtxModule(mutated(random.choice(seeds), random).encode(), "k.ptx")
            for entry in module.kernels:
                validate_kernel(module.load(entry))
                loaded += 1
    assert loaded > 150


def test_a_module_with_no_address_size_and_32_bit_pointers_is_unknown(tmp_path):
    path = tmp_path / "old.ptx"
    path.write_text(
        ".version 1.4\n.target sm_20\n.entry old(.param .u32 out) {\n.reg .u32 %r<2>;\n"
        "ld.param.u32 %r0, [out];\nmov.u32 %r1, %tid.x;\nst.global.u32 [%r0], %r1;\nret;\n}\n"
    )
    (kernel,) = raceproof("check", path, "--format", "json").json["kernels"]
    assert kernel["verdict"] == "unknown" and "32-bit addresses" in kernel["reason"]


def test_no_condition_speaks_of_the_bits_of_a_float():
    body = "ld.param.f32 %r1, [packed]; add.u32 %r1, %r1, %t;" + STORE_AT_R1
    kernel = load(HEADER + ENTRY.format(name="k", body=body))
    memory = check_kernel(kernel, Launch((64, 1, 1), (1, 1, 1)), Rules(timeout=120, checks=("memory",))).memory
    assert (memory.verdict, memory.conditions) == ("conditional", ("in_bounds(out)",))


def test_a_witness_of_ptx_has_no_cuda_program(tmp_path):
    (tmp_path / "k.ptx").write_text(HEADER + ENTRY.format(name="k", body="st.shared.u32 [tile], %t;"))
    raceproof("check", str(tmp_path / "k.ptx"), "--block", "2", "--save-witness", str(tmp_path / "saved"))
    assert [each.name for each in (tmp_path / "saved").iterdir()] == ["k-k-1.json"]
