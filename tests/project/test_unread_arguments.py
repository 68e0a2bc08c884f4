"""Calls that are not compiled, and may still pass a kernel one buffer twice."""

import pytest

from projects import checks, launches, prepared, write
from raceproof.project.python_aliases import PythonAliases
from raceproof.project.python_values import LiteralEvaluator
from raceproof.project.text.outline import Outline
from raceproof.project.unread_arguments import CallTexts

SHIFT = "__global__ void NAME(float *a, float *b) { a[threadIdx.x] = b[threadIdx.x + 1]; }\n"


def kernels(*names):
    return "".join(SHIFT.replace("NAME", name) for name in names)


def doubted(planned):
    return {name for name, own in planned.items() if any(launch.doubt for launch in own)}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("k<<<(n + 31) / 32, 32>>>(a, b + n, n, n, WIDTH, WIDTH);", "separate"),
        ("float *c, *d; cudaMalloc(&c, 8); cudaMalloc((void **)&d, 8); k<T><<<1, 1>>>(c, d);", "separate"),
        ("auto y = torch::empty_like(x); k(x.data_ptr<T>(), (T *)y.data_ptr(), x.size(0), (T *)a);", "separate"),
        ("cudaFuncSetAttribute(k, 0, 0); k(s.a, s.b);", "separate"),
        ("k<<<1, 1>>>(a, a + n);", "repeating"),
        ("float *c = a + 1, *d = b; k<<<1, 1>>>(a, c);", "repeating"),
        ("float list[64]; k(list, list);", "repeating"),
        ("if (n) b = a; k(a, b);", "repeating"),
        ("auto y = x.view({2, 2}); k(x.data_ptr<float>(), y.data_ptr<float>());", "repeating"),
        ("Pair t = {a, a}; k(t);", "repeating"),
        ("k(a, b); } void outer(float *c) { f(c, c);", "repeating"),
        ("k(a, b); } void outer(float *c, Tensor y) { f(c, c, 1, y, {});", "repeating"),
        ("k(a, x); } void outer(float *c, Tensor y) { f(c, c, 1, y, {});", "separate"),
        ("k(a, x); } void outer(float *c, Tensor y) { f(BOTH(c), y, {c, y});", "repeating"),
        ("k(s); } void outer(float *c, float *d, Tensor y) { f(d, 0, 1, y, {c, c});", "repeating"),
        ("float *c; tie(c) = b; k(a, c); } void outer(float *c, Tensor y) { f(c, c, 1, y, {});", "repeating"),
        ("k(a, global);", "unclear"),
        ("k(a, scratch());", "unclear"),
        ("float *c(a); k(a, c);", "unclear"),
        ("choose(&b); k(a, b);", "unclear"),
        ("rebind(b, a); k(a, b);", "unclear"),
        ("absent::assign(b, a); k(a, b);", "unclear"),
        ("absent::check(b, n); k(a, b);", "separate"),
        ("join(s); k(s.a, s.b);", "unclear"),
        ("} struct S { float *i, *o; S(float *p) : i(p), o(p) {} void g() { k(i, o); } }; void h() {", "repeating"),
        ("} struct S { float *i, *o; S(T p, T q) : i(p), o(q) {} void g() { k(i, o); } }; void h() {", "unclear"),
        ("rebind(a, b); k(b, 0);", "separate"),
        ("k(a, list[a - b]);", "separate"),
        ("auto chosen = k; chosen(a, a);", "unclear"),
    ],
)
def test_the_text_of_a_call_tells_whether_its_buffers_are_separate(body, expected):
    text = f"""
        float *global; float *scratch() {{ return global; }} void rebind(float *&to, float *from);
        void f(float *a, float *b, int n, Tensor x, Pair s) {{ {body} }}"""
    texts = CallTexts([Outline(text)], set)
    found = "repeating" if texts.sharing("k", counts_unclear=False) else "unclear" if texts.sharing("k") else "separate"
    assert found == expected


def test_a_launch_that_does_not_compile_keeps_its_shared_buffer(tmp_path):
    source = kernels("same", "apart", "wrapped", "by_macro", "inactive", "in_template", "in_lambda", "in_object")
    source += """
        #include "absent.h"
        #define TWICE(p) by_macro<<<1, 32>>>(p, p + ABSENT_SIZE)
        static void start(float *a, float *b, int) { wrapped<<<1, 32>>>(a, b); }
        void one(float *a) { LOGGED(same<<<1, 32>>>(a, a)); }
        void two(float *a, float *b) { LOGGED(apart<<<1, 32>>>(a, b)); }
        void three(float *a) { start(a, a, ABSENT_SIZE); }
        void four(float *a) { TWICE(a); }
        void five(float *a) {
        #ifdef ABSENT_OPTION
          inactive<<<1, 32>>>(a, a);
        #endif
        }
        void seven(float *a, float *b) {
          auto go = [](float *p, float *q, int) { in_lambda<<<1, 32>>>(p, q); };
          go(a, b, 1); go(a, a, ABSENT_SIZE);
        }
        struct Starter { void operator()(float *p, float *q, int) { in_object<<<1, 32>>>(p, q); } };
        void eight(float *a, float *b) { Starter starter; starter(a, b, 1); starter(a, a, ABSENT_SIZE); }
        template <class T> void six(T *a) { in_template<<<1, 32>>>(a, a); }
        """
    planned = launches(write(tmp_path, {"lacking.cu": source}))
    assert doubted(planned) == planned.keys() - {"apart"}


def test_a_file_whose_only_launch_does_not_compile(tmp_path):
    source = kernels("k") + '#include "absent.h"\nvoid f(float *a) { LOGGED(k<<<1, 32>>>(a, a)); }'
    assert doubted(launches(write(tmp_path, {"lacking.cu": source}))) == {"k"}


def test_code_that_does_not_compile_acts_through_macros_and_functions(tmp_path):
    source = kernels("by_macro", "by_function", "sized", "through_another", "by_parameter")
    source += """
        #include "absent.h"
        #define JOIN b = a
        static float *kept;
        static int threads = 32;
        static void keep(float *p) { kept = p; }
        static void widen() { threads = 64; }
        static void start(float *a, float *b, int n) { through_another<<<1, n>>>(a, b); }
        static void start_wide(float *a, float *b) { start(a, b, 64); }
        template <class F> void twice(F go) { go(32); LOGGED(go(64)); }
        void one(float *a, float *b) { LOGGED(JOIN); by_macro<<<1, 32>>>(a, b); }
        void two(float *a) { LOGGED(keep(a)); by_function<<<1, 32>>>(a, kept); }
        void three(float *a, float *b) { LOGGED(widen()); sized<<<1, threads>>>(a, b); }
        void four(float *a, float *b) { start(a, b, 32); LOGGED(start_wide(a, b)); }
        void five(float *a, float *b) { twice([=](int n) { by_parameter<<<1, n>>>(a, b); }); }
        """
    planned = launches(write(tmp_path, {"lacking.cu": source}))
    assert doubted(planned) >= {"by_macro", "by_function"}
    for name in ("sized", "through_another", "by_parameter"):
        assert None in [launch.block[0] for launch in planned[name]]


def test_a_file_that_is_not_followed_passes_one_buffer_twice(tmp_path):
    source = kernels("same", "apart")
    source += "void one(float *a, float *b) { same<<<1, 32>>>(a, b); }\n"
    source += "void two(float *a, float *b) { apart<<<1, 32>>>(a, b); }\n"
    caller = "void one(float *, float *), two(float *, float *);\nvoid f(float *a, float *b) { one(a, a); two(a, b); }"
    assert doubted(launches(write(tmp_path, {"kernels.cu": source, "caller.cpp": caller}))) == {"same"}


def test_only_the_arguments_that_repeat_a_buffer_are_joined(tmp_path):
    source = kernels("same", "apart", "in_struct", "by_method")
    source += """
        struct Two { float *p, *q; };
        struct Large { float *p, *q, *r; };
        Large one(Two two, float *a, float *b, float *c) {
          same<<<1, 32>>>(a, b); apart<<<1, 32>>>(c, a); apart<<<1, 32>>>(two.p, two.q); return {};
        }
        void other(float *a, Two two) { in_struct<<<1, 32>>>(two.p, two.q); }
        struct Runner { float *kept; void run(float *a, float *b); };
        void Runner::run(float *a, float *b) { by_method<<<1, 32>>>(a, kept); }
        """
    caller = """void f(float *a, float *b, Two two, Runner runner) {
        one(two, a, a, b); other(b, {a, a}); runner.run(a, a); }"""
    planned = launches(write(tmp_path, {"kernels.cu": source, "caller.cpp": caller}))
    assert doubted(planned) == planned.keys() - {"apart"}


def test_another_program_says_nothing_of_a_wrapper_with_the_same_name(tmp_path):
    source = kernels("k") + "void one(float *a, float *b) { k<<<1, 32>>>(a, b); }\nint main() {}"
    other = "void f(float *a) { one(a, a); }\n#ifndef TESTING\nint main() {}\n#endif\n"
    assert not doubted(launches(write(tmp_path, {"kernels.cu": source, "other.cpp": other})))


def test_python_passes_an_extension_one_tensor_twice(tmp_path):
    source = "#include <torch/extension.h>\n" + kernels("same", "apart")
    for name in ("same", "apart"):
        source += f"""void run_{name}(torch::Tensor x, torch::Tensor y) {{
            {name}<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>()); }}\n"""
    source += 'PYBIND11_MODULE(ext, m) { m.def("one", &run_same); m.def("two", &run_apart, "Shifts"); }'
    script = "import ext\ndef step(x, y):\n    ext.one(x, x)\n    ext.two(x, y)\n"
    planned = checks(prepared(write(tmp_path, {"ext.cu": source, "train.py": script})))
    assert doubted({name: [check.launch for check in own] for name, own in planned.items()}) == {"same"}


@pytest.mark.parametrize(
    ("script", "is_repeating"),
    [
        ("ext.f(x, out=x[1:])", True),
        ("y = x.view(-1); ext.f(x, y.contiguous())", True),
        ("a, b = x.chunk(2); ext.f(a, b)", True),
        ("a = b = torch.zeros(4); ext.f(a, b)", True),
        ("def g(a, b): ext.f(a, b)\ng(x, x)", True),
        ("def g(a, b): ext.f(a, b)\ng(x, y)", False),
        ("n = x.shape[0]; y = x.clone(); ext.f(x, y, n, n, x.size(1))", False),
        ("a, b = make(), make(); ext.f(a, b); torch.f(a, a)", False),
        ("def same(a): return a\next.f(x, same(x))", True),
        ("def make(): return torch.zeros(4)\next.f(make(), make())", False),
        ("for a, b in [(x, y), (x, x)]: ext.f(a, b)", True),
        ("for a, b in [(x, y), (y, z)]: ext.f(a, torch.add(b, 1, out=a))", True),
        ("for _ in range(9): ext.f(a, b); a, b = b, a", False),
        ("for _ in range(9): ext.f(a, c); a, b = b, a; c = b", True),
        ("class M:\n def __init__(self, x): self.a = self.b = x\nm = M(x); ext.f(m.a, m.b)", True),
        ("g = lambda a, b: ext.f(a, b)\ng(x, x)", True),
        ("def g(a, b): ext.f(a, b)\npartial(g, x)(x)", True),
        ("class Pair(NamedTuple):\n a: Tensor\n b: Tensor\np = Pair(x, x); ext.f(p.a, p.b)", True),
        ("@cache\ndef space(): return torch.zeros(4)\next.f(space(), space())", True),
        ("class G(Function):\n @staticmethod\n def forward(ctx, a, b): ext.f(a, b)\nG.apply(x, x)", True),
        ("def g(a, b): ext.f(a, b)\nThread(target=g, args=(x, x))", True),
        ("def g(a, b): ext.f(a, b)\nbenchmark(g, x, y)", False),
        ("class M(Module):\n def forward(self, a, b): ext.f(a, b)\nm = M(); m(x, x)", True),
        ("d = dict(a=x); ext.f(x, d['a'])", True),
        ("ext.f(one.weight, other.weight)", False),
    ],
)
def test_views_in_python_lead_back_to_their_tensor(script, is_repeating):
    assert PythonAliases(LiteralEvaluator(f"import torch\n{script}".encode())).given_one_array("f") == is_repeating
