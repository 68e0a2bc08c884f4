"""Generates host programs that move pointers and sizes about, and launch kernels with them.

Each program has a namespace of its own, so that many compile together, and each launch in its text has its own kernel.
A *closed* program takes no input, so one run shows all that it can do.
"""

from random import Random
from typing import NamedTuple

PRELUDE = """\
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>
// The oracle defines these, and the reader sees no body.
int input();
void note(), exchange(int **, int **), renew(int **), change(int *), call_with(void (*)(int *, int *), int *, int *);
int *choose(int *, int *);
#define KERNEL(name) extern "C" __global__ void name(const int *in, int *out, const int *also, int n) { \\
  out[threadIdx.x] = in[n] + also[n]; }
#define TIMES8(code) code code code code code code code code
#define BULK { volatile int waste = 0; TIMES8(TIMES8(TIMES8(waste = waste + 1; waste = waste + 1;))) }
static int *fresh(size_t bytes = 4096) { int *made; cudaMalloc(&made, bytes); return made; }
"""
DECLARATIONS = """\
struct State { int *a, *b, count; int *pair[2]; State *next; };
struct Stage { int *from, *to; virtual void turn() { std::swap(from, to); } };
struct InPlace : Stage { void turn() override { to = from; } };
static int *g0, *g1, level = 3;
int *shown;
static dim3 team(64);"""
SETUP = "g0 = fresh(); g1 = fresh(); shown = fresh(); level = 3;"
START = """\
  int *p0 = fresh(), *p1 = fresh(), *p2, **pp = &p1, *table[4], i0 = 0, i1 = 1;
  unsigned u = 1;
  cudaMalloc(&p2, 4096);
  for (int i = 0; i < 4; i++) cudaMalloc(&table[i], 4096);
  State t = {fresh(), fresh(), 2, {fresh(), fresh()}, &t}, s = {fresh(), fresh(), 1, {fresh(), fresh()}, &t};"""
MAX_DEPTH = 3


class GeneratedProgram(NamedTuple):
    seed: int
    is_closed: bool
    kernels: int
    lines: tuple[str, ...]

    @property
    def prefix(self):
        return f"program{self.seed}_"

    @property
    def text(self):
        kernels = " ".join(f"KERNEL(${number})" for number in range(self.kernels))
        body = "\n".join(("namespace $space {", kernels, *self.lines, "}\n"))
        return body.replace("$", self.prefix)


class _Scope(NamedTuple):
    pointers: tuple[str, ...]  # `#` stands for an index
    integers: tuple[str, ...]  # that may be assigned
    readable: tuple[str, ...]
    states: tuple[str, ...] = ()
    depth: int = 0
    in_loop: bool = False

    def inner(self, *readable, in_loop=None):
        in_loop = self.in_loop if in_loop is None else in_loop
        return self._replace(readable=self.readable + readable * 3, depth=self.depth + 1, in_loop=in_loop)


def generate_host_program(seed):
    return _Writer(seed).program()


class _Writer:
    def __init__(self, seed):
        self.seed = seed
        self.random = random = Random(seed)
        self.is_closed = random.random() < 0.5
        self.mixing = random.choice((0, 0.1, 0.3))  # how often a pointer is copied, which may join two
        self.lengths = Random(f"lengths {seed}")
        self.kernels = 0
        self.names = 0
        self.helpers = []

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def program(self):
        random = self.random
        groups = [
            (("p0", "p1", "p2"), ""),
            (("p0", "p1", "(*pp)"), ""),
            (("table[# & 3]", "table[0]", "table[1]", "table[# & 3]"), ""),
            (("s.a", "s.b", "s.pair[# & 1]", "s.next->a", "t.a"), ""),
            (("g0", "g1", "shown"), ""),
            (("heap->a", "heap->b", "heap->next->b"), "State *heap = new State{fresh(), fresh(), 0, {p2, p2}, &t};"),
            (("stage->from", "stage->to"), f"Stage *stage = new {random.choice(('Stage', 'InPlace'))};"
                " stage->from = fresh(); stage->to = fresh();"),
            (("v[# & 1]", "v[0]", "v.back()"), "std::vector<int *> v; v.push_back(fresh()); v.push_back(fresh());"),
            (("many[# & 15]", "many[# & 15]", "many[3]"), "int *many[40];"
                " for (int i = 0; i < 40; i++) many[i] = fresh();"),
        ]  # fmt: skip
        chosen = random.sample(groups, random.choice((1, 2, 2, 3)))
        pointers = tuple(pointer for group, _ in chosen for pointer in group)
        inputs = () if self.is_closed else ("m", "m", "input()")
        scope = _Scope(pointers, ("i0", "i1", "s.count", "level"), inputs, ("s", "t"))
        body = self.block(scope, random.randint(3, 7)) + self.launch(scope)
        setup = [] if self.is_closed or random.random() < 0.6 else self.block(self.global_scope(), 2)
        lines = [
            *DECLARATIONS.splitlines(),
            *self.helpers,
            'extern "C" void $setup() {',
            *_indented([SETUP, *setup]),
            "}",
            'extern "C" void $run(int n, int m) {',
            *([] if setup else [f"  {SETUP}"]),
            *START.splitlines(),
            *_indented([made for _, made in chosen if made] + body),
            "}",
        ]
        return GeneratedProgram(self.seed, self.is_closed, self.kernels, tuple(lines))

    def global_scope(self):
        return _Scope(("g0", "g1", "shown"), ("level",), (), depth=2)

    # Expressions

    def integer(self, scope, depth=2):
        random = self.random
        if depth == 0 or random.random() < 0.45:
            return random.choice((*scope.integers, *scope.readable, str(random.randrange(4))))
        left, right = self.integer(scope, depth - 1), random.choice((1, 1, 2, 3))
        op = random.choice(("+", "+", "-", "^", "&", "%", "/", ">>", "*"))
        return f"({left} {op} {self.integer(scope, 0) if op in '+^' and random.random() < 0.4 else right})"

    def test(self, scope):
        op = self.random.choice(("==", "!=", "<", ">", "&"))
        return f"({self.integer(scope, 1)} {op} {self.random.choice((0, 1, 1, 2, 3, 18))})"

    def place(self, scope):
        return self.random.choice(scope.pointers).replace("#", self.integer(scope, 1))

    def places(self, scope, count):
        """As different as the scope allows."""
        pool = list(dict.fromkeys(scope.pointers)) + [each for each in scope.pointers if "#" in each]
        picked = self.random.sample(pool, count) if len(pool) >= count else self.random.choices(pool, k=count)
        return [each.replace("#", self.integer(scope, 1)) for each in picked]

    def pointer(self, scope):
        first, second = self.places(scope, 2)
        return self.random.choice((
            first, first, first,
            f"{first} + {self.random.choice((1, 64))}",
            f"{first} + ({self.integer(scope, 1)} & 7) * 16",
            f"({self.test(scope)} ? {first} : {second})",
            f"choose({first}, {second})",
            f"(int *)(((size_t){first} + 63) & ~(size_t)63)",
            f"(int *)((size_t){first} + 8)",
        ))  # fmt: skip

    def size(self, scope):
        count = "n" if "m" in scope.readable and self.random.random() < 0.7 else f"({self.integer(scope)} + 100)"
        return count, self.random.choice((
            "1", "1", "2",
            f"({count} + 31) / 32",
            f"({count} + 31u) >> 5",
            f"(({count} + 63) & ~63) / 64",
            f"1 << ({count} & 3)",
            f"ceil({count} / 32.0)",
            f"(int)ceilf((float){count} / 48)",
            f"(unsigned)floor(({count} + 2.5) / 3) + 1",
            f"(int)roundf({count} * 0.25f)",
            f"(int)(({count} + 9.0f) / 10)",
            f"(int)ceil({count} / (double)({self.integer(scope, 1)} | 1))",
            f"(int)sqrt((double)({count} & 255))",
        ))  # fmt: skip

    def length(self, scope):
        number = self.lengths.choice((*scope.integers, *scope.readable, *["n"] * 3 * ("m" in scope.readable)))
        return self.lengths.choice(("4096", "512", f"({number} & 7) * 512 + 256", f"{number} * 1024u"))

    # Statements

    def block(self, scope, count):
        kinds = [self.move] * 5 + [self.count] * 2 + [self.launch] * 2 + [self.external]
        kinds += [self.loop] * 3 + [self.branch] * 2 + [self.call] * 2 if scope.depth < MAX_DEPTH else []
        return [line for _ in range(count) for line in self.random.choice(kinds)(scope)]

    def nested(self, head, scope, tail="}", extra=()):
        return [head + " {", *_indented([*self.block(scope, self.random.randint(1, 3)), *extra]), tail]

    def move(self, scope):
        random = self.random
        first, second, third = self.places(scope, 3)
        if random.random() < self.mixing:
            copies = [f"{first} = {self.pointer(scope)};"] * 5 + [f"memcpy(&{first}, &{second}, sizeof(int *));"]
            copies += ["{} = {};".format(*random.sample(scope.states, 2))] if len(scope.states) > 1 else []
            return [random.choice(copies)]
        moves = [
            f"std::swap({first}, {second});",
            f"std::swap({first}, {second});",
            f"{{ int **d = &{first}, **e = &{second}, **f = &{third}, *old = *d; *d = *e; *e = *f; *f = old; }}",
            f"{first} += {random.choice((1, 64))};",
            f"{first} += 16; {second} += 16;",
            f"cudaMalloc(&{first}, {self.length(scope)});",
            f"{first} = fresh({self.length(scope)});",
            f"cudaMemset({first}, 0, {self.lengths.choice((64, 4096, 4096))});",
        ]
        moves += [f"pp = &{random.choice(('p0', 'p1', 'p2', 's.a', 'g0'))};"] * 2 * ("(*pp)" in scope.pointers)
        moves += ["stage->turn();"] * 3 * ("stage->to" in scope.pointers)
        moves += [f"s.next = &{random.choice('st')};"] * ("s.next->a" in scope.pointers)
        return [random.choice(moves)]

    def count(self, scope):
        random = self.random
        name, other = random.choice(scope.integers), random.choice(scope.integers)
        steps = [f"{name} = {self.integer(scope)} % 1000;", f"{name}++;", f"{name} ^= 1;", f"{name} = 1 - {name};"]
        steps += [f"{name} = ({name} + 1) % 3;", f"{name} /= 2;", f"std::swap({name}, {other});"]
        steps += ["u <<= 2;", "u *= 3;", "u += 1u << 30;"] if "i0" in scope.integers else []
        return [random.choice(steps)]

    def external(self, scope):
        first, second = self.places(scope, 2)
        calls = ["note();", "note();", f"renew(&{first});", f"change(&{self.random.choice(scope.integers)});"]
        calls += ["cudaDeviceSynchronize();"] + [f"exchange(&{first}, &{second});"] * bool(self.mixing)
        # What a function with no body does to a number is an input.
        return [self.random.choice([each for each in calls if not (self.is_closed and "change" in each)])]

    def branch(self, scope):
        random = self.random
        if scope.in_loop and random.random() < 0.3:
            return [f"if {self.test(scope)} {random.choice(('break', 'continue'))};"]
        if random.random() < 0.15:
            arms = (self.nested(f"case {case}:", scope.inner(), random.choice(("}", "} break;"))) for case in (0, 1))
            return [f"switch ({self.integer(scope)} & 3) {{", *_indented(line for arm in arms for line in arm), "}"]
        lines = self.nested(f"if {self.test(scope)}", scope.inner())
        return lines + (self.nested("else", scope.inner()) if random.random() < 0.3 else [])

    def loop(self, scope):
        random, counter = self.random, self.name("k")
        bounds = [2, 3, 20, 37][: 4 if scope.depth < 2 else 2] + ["m"] * 4 * ("m" in scope.readable)
        head = random.choice((
            *[f"for (int {counter} = 0; {counter} < {random.choice(bounds)}; {counter}++)"] * 4,
            f"for (int {counter} = {random.choice(bounds)}; {counter} > 0; {counter} -= 2)",
            f"for (int {counter} = 1; {counter} < {random.choice(bounds)}; {counter} *= 2)",
            f"for (int {counter} = 1 << 18; {counter}; {counter} >>= 1)",
        ))  # fmt: skip
        inner = scope.inner(counter, in_loop=True)
        return self.nested(head, inner, extra=self.launch(inner) + self.move(inner) if random.random() < 0.6 else ())

    def call(self, scope):
        random, name = self.random, self.name("f")
        first, second = self.places(scope, 2)
        way = random.choice(
            ("plain", "plain", "recursive", "recursive", "bulky", "lambda", "callback", "state", "jump")
        )
        if way == "lambda":
            kind = random.choice(("auto", "std::function<void()>"))
            body = self.nested(f"{kind} {name} = [&]", scope.inner(in_loop=False), "};")
            return ["{", *_indented([*body, f"{name}();"]), "}"]
        inner = _Scope(("x", "y", "x", "y", "g0"), ("level",), ("k", "k"), depth=scope.depth + 1)
        if way == "callback":
            self.define(f"void {name}(int *x, int *y)", self.launch(inner._replace(readable=())))
            call = random.choice(
                ("call_with({}, ", "{{ void (*later[])(int *, int *) = {{{0}, {0}}}; later[level & 1](")
            )
            return [f"{call.format(name)}{first}, {second});" + " }" * ("later" in call)]
        if way == "state" and scope.states:
            inner = inner._replace(pointers=("x->a", "x->b", "x->next->a", "x->pair[# & 1]"), integers=("x->count",))
            self.define(f"void {name}(State *x, int k)", self.block(inner, 3) + ["BULK"] * (random.random() < 0.3))
            return [f"{name}(&{random.choice(scope.states)}, {self.integer(scope)});"]
        body = self.block(inner, random.randint(1, 3))
        if way == "recursive":
            again = random.choice(("y, x", "x, y", "x, y", *["y, y"] * bool(self.mixing)))
            body.insert(random.choice((0, len(body))), f"if (k > 0) {name}({again}, k - 1);")
        elif way == "jump":
            body = [
                "if (k & 1) goto inside;",
                "while (k-- > 0) {",
                "  inside: {",
                *_indented(_indented(body)),
                "  }",
                "}",
            ]
        reference = random.choice(("", "&"))
        self.define(f"void {name}(int *{reference}x, int *{reference}y, int k)", body + ["BULK"] * (way == "bulky"))
        return [f"{name}({first}, {second}, {self.integer(scope)} & {3 if scope.depth else 7});"]

    def define(self, signature, body):
        self.helpers += [f"static {signature} {{", *_indented(body), "}"]

    def launch(self, scope):
        random, kernel = self.random, f"${self.kernels}"
        self.kernels += 1
        first, second, third = self.places(scope, 3)
        first = self.pointer(scope) if random.random() < self.mixing else first
        third = third if random.random() < 0.3 else "nullptr"
        count, grid = self.size(scope)
        n = random.choice((count, count, self.integer(scope), "u" if "i0" in scope.integers else "0"))
        block, way = random.choice(("32", "team", f"{self.test(scope)} ? 32 : 64")), random.random()
        if way < 0.08:
            self.kernels += 1
            kernels = f"void (*kernels[])(const int *, int *, const int *, int) = {{{kernel}, ${self.kernels - 1}}};"
            chosen = f"kernels[{self.integer(scope, 1)} & 1]"
            return [f"{{ {kernels} {chosen}<<<{grid}, {block}>>>({first}, {second}, {third}, {n}); }}"]
        if way < 0.2:
            values = (
                f"int *a0 = {first}, *a1 = {second}, *a2 = {third}, a3 = {n}; void *all[] = {{&a0, &a1, &a2, &a3}};"
            )
            return [f"{{ {values} cudaLaunchKernel((void *){kernel}, dim3({grid}), dim3({block}), all, 0, 0); }}"]
        return [f"{kernel}<<<{grid}, {block}>>>({first}, {second}, {third}, {n});"]


def _indented(lines):
    return [f"  {line}" for line in lines]
