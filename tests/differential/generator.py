"""Seeded CUDA kernels. Each is built to be race-free, and then in most one detail is made to slip.

The generator does not label its kernels: a slip may be harmless, and runs decide.
"""

from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from differential.scalars import Scalars

PRELUDE = """\
#include <cuda_pipeline_primitives.h>
__shared__ __align__(16) int s[1024], u[1024];
__device__ unsigned ticket, flag, lock;
"""
PARAMETERS = "int *a, int *b, const int *in, int n, int m, int aim"
SYNC = "__syncthreads();"
WAIT = "__pipeline_wait_prior(0);"
FULL = "0xffffffffu"
WHOLE_WARPS = "__builtin_assume(blockDim.x % 32 == 0);"


class Case(NamedTuple):
    seed: int
    family: str
    lines: tuple[str, ...]

    @property
    def name(self):
        return f"kernel_{self.seed}"

    @property
    def text(self):
        return "\n".join([f"__global__ void {self.name}({PARAMETERS}) {{", *self.lines, "}\n"])

    @property
    def warp_sync(self):
        return self.family == "lock_step"


class Kernels(Scalars):
    def __init__(self, seed, slipping=None):
        super().__init__(seed)
        self.slipping = slipping
        self.slips = 0

    def slip(self, right, *wrong):
        """Draws the same random numbers either way, so that the rest of the kernel stays as it was."""
        instead = self.pick(*wrong)
        self.slips += 1
        return instead if self.slips - 1 == self.slipping else right

    def barrier(self):
        right = self.pick(SYNC, SYNC, SYNC, "__syncthreads_count(t & 1);", f"if (B > 1) {SYNC}")
        uniform, varying = self.condition(0, True), self.condition(0)
        self.emit(self.slip(right, "", "", f"if {uniform} {SYNC}", f"if {varying} {SYNC}", "__threadfence();"))

    @contextmanager
    def rounds(self):
        """Perhaps a uniform loop, each round of which ends in a barrier."""
        if self.chance(0.6):
            yield
            return
        with self.loop(uniform=True):
            if self.chance(0.2):
                self.jump(uniform=True)
            yield
            self.emit(self.slip("", f"if {self.condition(0, self.chance(0.7))} {self.pick('break', 'continue')};"))
            self.barrier()

    def one_to_one(self, x):
        """An index that differs between threads, and one that is close to it."""
        c, bit = self.small(1, 5), self.pick(1, 2, 4, 32)
        return self.pick(
            (x, f"{x} + 1"), (x, f"{x} / 2"), (x, f"{x} ^ {bit}"), (x, "t"), (x, f"({x} + in[t & 63])"),
            (f"{x} + {c}", f"{x} + {c - 1}"), (f"{x} * {c + 1}", f"{x} * {c + 1} + {c + 1}"),
            (f"{x} * 2 + (in[t & 63] & 1)", f"{x} * 2 + (in[t & 63] & 3)"), (f"{x} ^ {c}", f"{x} | {c}"),
            (f"{x} + n", f"{x} + m"), (f"({x} << 1) | 1", f"({x} >> 1) | 1"), (f"{x} * (m | 1)", f"{x} * m"),
            (f"{x} + ({x} >> 3)", f"{x} - ({x} >> 3)"), (f"(long long){x} * 2", f"(unsigned char)({x} * 16)"),
            (f"{x} / 4 * 5 + {x} % 4", f"{x} / 4 * 3 + {x} % 4"), (f"({x} * 5u) & 1023", f"({x} * 4u) & 31"),
            (f"({x} & ~3) + (3 - ({x} & 3))", f"({x} & ~3) + (4 - ({x} & 7))"), (f"{x} - 2u + 3", f"({x} - 1) / 2"),
        )  # fmt: skip

    def value(self):
        return self.pick("t", "i", self.expression(1))

    def touch(self, place):
        self.emit(self.pick(f"{place} = {self.value()};", f"{place} += 1;", f"{place} ^= {self.name()};"))

    # The families

    def aimed(self):
        """Two threads race exactly when a computed value equals `aim`, which the campaign takes from a run."""

        def probe():
            value = f"(int){self.pick(self.name(), self.expression(1), *self.mutable)}"
            self.emit(f"if (i == {thread}) b[1] = {value};", f"if (i == {thread} && {value} == aim) b[0] = 1;")

        thread = self.small(1, 3)
        self.emit("if (i == 0) b[0] = 2;")
        self.declare()
        self.pick(self.through_memory, self.through_warp, *[lambda: None] * 6)()
        if self.chance(0.5):
            self.code(self.update)
            probe()
        else:
            self.code(probe)

    def through_memory(self):
        result, array = self.fresh("v"), self.pick("s", "s", "(a + blockIdx.x * B)")
        self.emit(f"{array}[t] = {self.expression(1)};")
        self.code(lambda: self.emit(self.pick(f"{array}[t] = {self.name()};", f"((char *){array})[4 * t] = 3;")), 1)
        place = self.pick("t", "0", "(t + 1) % B", "B - 1 - t")
        self.emit("" if place == "t" else SYNC, f"int {result} = {array}[{place}];")
        self.mutable += [result] * 3

    def through_warp(self):
        result, x, c = self.fresh("v"), f"(int){self.name()}", self.small(0, 5)
        shuffle = f"__shfl{self.pick('', '_up', '_down', '_xor')}_sync({FULL}, {x}, {c}{self.pick('', ', 4', ', 16')})"
        vote = f"{self.pick('__ballot', '__any', '__all')}_sync({FULL}, {self.condition(0)})"
        tally = f"__syncthreads_{self.pick('count', 'and', 'or')}({self.condition(0)})"
        self.emit(WHOLE_WARPS, f"int {result} = {self.pick(shuffle, shuffle, vote, tally)};")
        self.mutable += [result] * 3

    def owned(self):
        array, x = self.pick(("s", "t"), ("a", "i"))
        index, near = self.one_to_one(x)
        for _ in range(self.small(1, 2)):
            self.code(lambda: self.touch(f"{array}[{self.slip(index, near)}]"), self.small(1, 2))

    def phases(self):
        array = self.pick("s", "s", f"(a + blockIdx.x * {self.pick('1024', '2 * B')})")
        index, near = self.one_to_one("t") if array == "s" else ("t", "t + 1")
        with self.rounds():
            with self.block(f"if {self.condition()}") if self.chance(0.4) else nullcontext():
                self.touch(f"{array}[{index}]")
            if self.chance(0.15):
                self.emit(f"if {self.condition(0)} return;")
            self.barrier()
            other = self.pick("(t + 1) % B", "B - 1 - t", "0", "t / 2", near, "in[t & 63] & 1")
            with self.rounds() if self.chance(0.3) else nullcontext():
                self.emit(f"b[i] = {array}[{other}];")

    def chunks(self):
        size, k = self.pick("n", "m", "3", "4"), self.fresh("k")
        kind, less = self.pick("int", "int", "unsigned", "long long"), self.slip("<", "<=")
        opening, index = self.pick(
            (f"for ({kind} {k} = 0; {k} {less} {size}; {k}++)", f"i * {size} + {k}"),
            (f"for (int {k} = {size} - 1; {k} >= {self.slip(0, -1)}; {k}--)", f"i * {size} + {k}"),
            (f"for ({kind} {k} = i * {size}; {k} {less} (i + 1) * {size}; {k}++)", k),
            (f"for ({kind} {k} = i; {k} < 20 * n; {k} += {self.slip('B * gridDim.x', 'B', 'B * gridDim.x - 1')})", k),
            (f"for ({kind} {k} = t; {k} {less} {size}; {k} += B)", f"blockIdx.x * {size} + {k}"),
            (f"for ({kind} {k} = 0; {k} {less} n; {k}++)", f"i * m + {k}"),
            (f"for (int {k} = in[i]; {k} {less} in[i + 1]; {k}++)", k),
            (f"for (int *p = a + i * 4, {k} = 0; {k} {less} 4; {k}++, p++)", "p - a"),
        )
        with self.block(opening):
            self.loops += 1
            self.varying.append(k)
            self.code(lambda: self.touch(f"a[{index}]"), self.small(0, 1))

    def tree(self):
        self.emit("s[t] = in[t & 63];")
        self.barrier()
        less, kind = self.slip("<", "<="), self.pick("int", "unsigned")
        opening, guard, left, right = self.pick(
            (f"{kind} d = B / 2; d > 0; d {self.pick('/= 2', '>>= 1')}", f"t {less} d", "t", "t + d"),
            (f"{kind} d = 1; d < B; d *= 2", f"t % ({self.slip('2 * d', 'd')}) == 0", "t", "t + d"),
            (f"{kind} d = 1; d < B; d <<= 1", "2 * d * t < B", "2 * d * t", f"2 * d * t + {self.slip('d', '2 * d')}"),
            ("int d = 0; d < 5; d++", f"(t ^ (1 << d)) {self.slip('>', '!=')} t", "t", "t ^ (1 << d)"),
        )
        with self.block(f"for ({opening})"):
            self.uniform += ["d"] * 3
            self.emit(f"if ({guard}) s[{left}] += s[{right}];")
            self.barrier()
        self.emit(f"if (t == 0) b[{self.slip('blockIdx.x', '0')}] = s[0] + i;")

    def buffers(self):
        self.emit("int *p = s, *q = u, side = 0;", "s[t] = t;")
        self.barrier()
        with self.loop(uniform=True) as k:
            step, source, target = self.pick(
                (f"{{ int *w = p; p = q; q = {self.slip('w', 'p')}; }}", "p", "q"),
                (f"side = {self.slip('1 - side', '1')};", "(s + side * B)", "(s + (1 - side) * B)"),
                ("side ^= 1;", "(side ? u : s)", f"({self.slip('side', '(side | n)', '(t & 1)')} ? s : u)"),
                ("", f"(s + ({k} & 1) * 512)", f"(s + (~{k} & 1) * 512)"),
                ("side = (side + 1) % 3;", "(s + side * B)", f"(s + (side + {self.slip(1, 3)}) % 3 * B)"),
            )
            self.emit(f"{target}[t] = {source}[(t + 1) % B] + 1;")
            self.barrier()
            self.emit(step)
        self.emit("b[i] = p[t];")

    def widths(self):
        (one, size), (other, other_size) = (
            self.pick(("char", 1), ("short", 2), ("int", 4), ("long long", 8)) for _ in range(2)
        )
        pointer = self.pick("a", "a", f"({self.condition(0)} ? a : b)")
        inner = self.small(0, 8 // other_size - 1) + self.slip(0, 8 // other_size)
        self.code(lambda: self.touch(f"(({one} *){pointer})[i * {8 // size}]"), 1)
        self.touch(f"(({other} *)a)[i * {8 // other_size} + {inner}]")

    def indirect(self):
        shape = self.small(0, 3)
        if shape == 0:
            self.emit(f"s[t] = {self.slip(*self.one_to_one('t'))};")
            self.barrier()
            self.touch(f"u[s[{self.pick('t', 'B - 1 - t', '(t + 1) % B')}]]")
        elif shape == 1:
            self.emit(f"if (t == {self.slip('0', 't / 2 * 2')}) s[0] = {self.pick('in[0]', 'n', 'in[t] + t')};")
            self.barrier()
            with self.block(f"if (s[0] > {self.slip('2', 't')})"):
                self.emit("u[t] = t;", SYNC, "b[i] = u[t ^ 1];")
            self.emit(SYNC, "u[t + s[0]] = t;")
        elif shape == 2:
            self.code(lambda: self.touch(f"a[{self.pick('in[i]', 'in[i] + 1', 'in[i] * 2 + (t & 1)')}]"), 1)
        else:
            self.emit(f"if (in[i] {self.pick('==', '>')} {self.slip('i', '3')}) a[in[i]] = t;")

    def same_value(self):
        for _ in range(self.small(1, 2)):
            right = self.pick("1", "1", "n", "in[0]", "i / 2")
            index = "i / 2" if right == "i / 2" else self.pick("0", "t & 1", "in[t & 63] & 3")
            store = f"a[{index}] = {self.slip(right, 'blockIdx.x', 't & 2', self.expression(1))};"
            self.code(lambda: self.emit(store), 1)  # noqa: B023

    def atomics(self):
        array = self.pick("s", "a")
        for _ in range(self.small(1, 2)):
            place = f"{array}[{self.pick('0', 't & 3', 'in[t & 63] & 7', 'blockIdx.x')}]"
            call = f"atomic{self.pick('Add', 'Max', 'Or')}"
            right = f"{call}{self.pick('', '_system')}(&{place}, 1);"
            line = self.slip(right, f"{call}_block(&{place}, 1);", f"{place} += 1;", f"b[i] = {place};")
            self.code(lambda: self.emit(line), 1)  # noqa: B023
        if self.loops == 0 and self.chance(0.4):
            self.barrier()
            self.emit(f"b[i] = {array}[0];")

    def tickets(self):
        size = self.small(1, 3)
        counter, target = self.pick(("&ticket", "a"), ("(unsigned *)b", "a"), ("(unsigned *)s", "u"))
        if target == "u":
            self.emit("if (t == 0) s[0] = 0;")
            self.barrier()

        def draw():
            right = self.pick(f"atomicAdd({counter}, {size})", f"atomicInc({counter}, 0xffffffffu) * {size}")
            wrong = [f"atomicAdd({counter}, {size - 1})", f"atomicInc({counter}, 2)", f"atomicExch({counter}, t & 1)"]
            self.emit(f"unsigned mine = {self.slip(right, *wrong, f'atomicAdd({counter}, t & 1 ? 1 : -1)')};")
            self.emit(f"{target}[{self.slip('mine', 'mine / 2', 'mine & 3')} + {self.small(0, size - 1)}] = i;")
            self.emit(self.slip("", f"atomicSub({counter}, {size});", f"{target}[mine + {size}] = i;"))

        self.code(draw, 1)

    def fence(self):
        self.emit(self.slip("__threadfence();", "", "__threadfence_block();"))

    def flags(self):
        sender, everyone = self.pick("i == 0", "i == 1"), self.pick("blockIdx.x == 1 && t == 0", "i == 2", "i > 1")
        with self.block(f"if ({sender})"):
            self.emit("a[0] = n;")
            self.fence()
            self.emit(f"atomicExch{self.slip('', '_block')}(&flag, 1);", self.slip("", "a[0] = m;"))
        self.emit(self.slip("", "if (i == 3) atomicExch(&flag, 1);"))
        waits = self.chance(0.5)
        with self.block(f"if ({everyone} && i > 1)"):
            self.emit("while (atomicAdd(&flag, 0) == 0) {}" if waits else "")
            with nullcontext() if waits else self.block(f"if (atomicAdd(&flag, 0) {self.slip('==', '<=')} 1)"):
                self.fence()
                self.emit("b[i] = a[0];")

    def last_block(self):
        self.emit("if (t == 0) a[blockIdx.x] = i;" if self.chance(0.5) else "a[i] = i;")
        self.fence()
        self.barrier()
        with self.block("if (t == 0)"):
            self.fence()
            self.emit(f"s[0] = atomicAdd(&ticket, 1) {self.slip('== gridDim.x - 1', '== 0', '>= gridDim.x - 2')};")
            self.fence()
        self.barrier()
        self.emit("if (s[0]) b[t] = a[t];")

    def locks(self):
        with self.block(f"if ({self.pick('t == 0', 't < 2', 'i % 8 == 1')})"):
            mutex = self.slip("&lock", "(t & 1 ? &lock : &flag)")
            self.emit(f"while (atomicCAS{self.slip('', '_block')}({mutex}, 0, {self.slip(1, 0)}) != 0) {{}}")
            self.fence()
            copies = self.chance(0.3)
            if copies:
                self.emit("__pipeline_memcpy_async(s, &in[t], 4);", "__pipeline_commit();")
                self.emit(self.slip(WAIT, ""))
            self.emit(f"a[{self.pick('0', 'in[t & 63] & 1')}] += 1;")
            self.emit("int mine = atomicAdd(&ticket, 1);", self.slip("", "ticket = 0;"))
            self.fence()
            self.emit(f"atomicExch({mutex}, 0);", WAIT * copies, f"b[mine] = {self.slip('i', 'a[0]')};")

    def warps(self):
        width = self.pick(32, 32, 16, 4)
        mask = FULL if width == 32 else f"{(1 << width) - 1}u << (t & {32 - width})"
        self.emit(WHOLE_WARPS)
        sync = lambda: self.emit(  # noqa: E731
            self.slip(f"__syncwarp({mask});", "", f"__shfl_sync({mask}, t, t);", "__syncwarp(3u << (t & 30));")
        )
        with self.loop(uniform=True) if self.chance(0.4) else nullcontext():
            self.emit(f"s[t] = {self.value()};")
            sync()
            rotated = f"t / {width} * {width} + (t + 1) % {width}"
            right = self.pick(f"t ^ {self.small(1, width - 1)}", rotated, f"t & ~{width - 1}")
            self.emit(f"b[i] = s[{self.slip(right, f't ^ {width}', 't + 1')}];")
            sync()
        if self.chance(0.4):
            self.emit(f"u[__shfl_{self.slip('xor', 'down', 'up')}_sync({FULL}, t, {self.small(1, 9)})] = t;")

    def copies(self):
        words = self.pick(1, 2, 4)
        copy = f"__pipeline_memcpy_async(&{{}}[t * {words}], &in[t * {words}], {4 * words});"
        commit = lambda: self.emit(self.slip("__pipeline_commit();", ""))  # noqa: E731
        if self.chance(0.5):
            with self.rounds():
                self.emit(f"b[i] = s[t * {words}];", copy.format("s"))
                self.emit(self.slip("", copy.format("s"), f"a[i] = s[t * {words}];"))
                commit()
                self.emit(copy.format("u"), "__pipeline_commit();", f"__pipeline_wait_prior({self.slip(1, 2)});")
                self.barrier()
                self.emit(f"b[i] = {self.slip('s', 'u')}[{self.pick('t', '0', f't * {words}')}];")
                self.emit(WAIT)
            return
        self.emit(copy.format("s"))
        commit()
        with self.block(f"for (int k = 0; k < {self.pick('n', '3')}; k++)"):
            self.uniform += ["k"] * 2
            self.emit(copy.format(f"(s + (k + 1) % 2 * {self.pick(512, f'B * {words}')})"))
            commit()
            self.emit(f"__pipeline_wait_prior({self.slip(1, 2)});")
            self.barrier()
            self.emit(f"b[i] += s[k % 2 * 512 + {self.pick('0', f't * {words}')}];")
            self.barrier()
        self.emit(WAIT)

    def lock_step(self):
        self.emit("volatile int *p = s;", "p[t] = t;", self.pick(SYNC, ""))
        other = self.slip(self.pick("t ^ 1", "t & ~31", "t ^ 17"), "t + 1", "t ^ 32")
        shape = self.small(0, 2)
        if shape == 0:
            self.code(lambda: self.emit(f"p[{self.slip('t', 't / 2')}] = p[{other}] + t;"))
        elif shape == 1:
            self.code(lambda: self.emit("p[t] = i;"), 1)
            self.code(lambda: self.emit(f"b[i] = p[{other}];"), 1)
        else:
            with self.block(f"if {self.slip(self.condition(0, True), self.condition(0), '(t & 1)')}"):
                self.code(lambda: self.emit("p[t] = i;"), 1)
            with self.block("else"):
                self.emit(f"b[i] = p[{other}];")

    def tiles(self):
        self.emit("int y = threadIdx.y;")
        if self.chance(0.5):
            pitch = self.slip(self.pick("n", "n + 1", "m"), "n - 1")
            self.emit(f"if (i {self.slip('<', '<=')} n) a[y * ({pitch}) + i] = y;")
            return
        pitch = self.slip(self.pick("B", "B + 1"), "B - 1", "blockDim.y")
        with self.rounds():
            self.emit(f"s[y * ({pitch}) + t] = y + i;")
            self.barrier()
            self.emit("b[i * blockDim.y + y] = s[t * blockDim.y + y];")


WEIGHTS = {
    "aimed": 14, "owned": 5, "phases": 6, "chunks": 3, "tree": 1, "buffers": 2, "widths": 1, "indirect": 2,
    "same_value": 2, "atomics": 2, "tickets": 2, "flags": 1, "last_block": 1, "locks": 1, "warps": 2, "copies": 2,
    "lock_step": 2, "tiles": 1,
}  # fmt: skip


def generate(seed):
    def build(slipping):
        writer = Kernels(seed, slipping)
        (family,) = writer.random.choices(list(WEIGHTS), list(WEIGHTS.values()))
        writer.emit(f"{writer.pick('int', 'int', 'unsigned')} t = threadIdx.x, B = blockDim.x, i = blockIdx.x * B + t;")
        getattr(writer, family)()
        return writer, Case(seed, family, tuple(writer.lines))

    writer, case = build(None)
    return build(writer.random.randrange(writer.slips))[1] if writer.slips and writer.chance(0.7) else case
