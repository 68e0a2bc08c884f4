"""Seeded kernels for the memory checks. Each is built to be safe, and then in most one detail is made to slip.

They keep to the C that `memory_oracle` interprets. As for races, runs decide what a slip amounts to.
"""

from typing import NamedTuple

from differential.slips import FULL, SYNC, Slips

PRELUDE = "#include <cuda_pipeline_primitives.h>\n"
PARAMETERS = "int *a, const int *in, int n, int m"
MAX_THREADS = 64
FAMILIES = {"tails": 4, "tiles": 6, "locals": 4, "vectors": 4, "shuffles": 3, "gathers": 2, "counts": 1}


class MemoryCase(NamedTuple):
    seed: int
    family: str
    lines: tuple[str, ...]
    lengths: dict[str, str]  # of `a`, `in` and the dynamic shared array `d`, as expressions

    @property
    def name(self):
        return f"kernel_{self.seed}"

    @property
    def text(self):
        return "\n".join([f"__global__ void {self.name}({PARAMETERS}) {{", *self.lines, "}\n"])


class MemoryKernels(Slips):
    def write(self):
        (family,) = self.random.choices(list(FAMILIES), list(FAMILIES.values()))
        self.lengths = {"a": "n", "in": "n"}
        self.emit("int t = threadIdx.x, B = blockDim.x, i = blockIdx.x * B + t;")
        getattr(self, family)()
        return family

    def below(self, x, end):
        right = self.pick(f"{x} < {end}", f"{x} <= {end} - 1", f"{end} > {x}", f"!({x} >= {end})", f"{end} - ({x}) > 0")
        return self.slip(right, f"{x} <= {end}", f"{x} < {end} + m", f"{x} != {end}", f"{x} < {end} - 1", "1")

    def shared(self, times=1):
        """Declares an array with `times` elements for each thread."""
        if self.chance(0.4):
            each = f"blockDim.x * {times}"
            self.lengths["d"] = self.slip(each, f"{each} - 1", f"{each} / 4", "32", "n")
            self.emit("extern __shared__ int d[];")
            return "d"
        self.emit(f"__shared__ int s[{self.slip(MAX_THREADS * times, 32 * times, MAX_THREADS * times - 1, 8)}];")
        return "s"

    def output(self, value, guard="i < n"):
        forms = f"a[i] = {value};", f"atomicAdd(&a[0], {value});", f"if ({value} > 3) a[i] = 1;"
        self.emit(f"if ({guard}) {{ {self.pick(*forms)} }}")

    def tails(self):
        c = self.small(1, 4)
        match self.pick("guard", "stencil", "stride", "chunk", "matrix", "clamp", "reverse", "pointer"):
            case "guard":
                self.emit(f"if (!({self.below('i', 'n')})) return;", f"a[i] = in[{self.slip('i', 'i + 1', 'i ^ 1')}];")
            case "stencil":
                lower = self.slip(f"i >= {c}", f"i > {c - 2}", "1")
                self.emit(f"if ({lower} && {self.below(f'i + {c}', 'n')}) a[i] = in[i - {c}] + in[i + {c}];")
            case "stride":
                self.emit(f"for (int k = i; k < {self.slip('n', 'n + 1', 'n + m')}; k += B * gridDim.x)")
                self.emit(f"  a[k] = in[{self.slip('k', 'k + t', 'i + 1', 'k / 2 * 2 + 1')}];")
            case "chunk":
                self.emit(f"for (int k = 0; k < {c}; k++)")
                self.emit(f"  if ({self.slip(f'i * {c} + k < n', f'i * {c} < n', 'i + k < n')}) a[i * {c} + k] = k;")
            case "matrix":
                self.lengths["in"] = self.slip("n * m", "n * n", "n * m - 1")
                index = self.slip(self.pick("i * m + k", "k * n + i"), "k * m + i", "i * n + k")
                self.emit(f"if ({self.below('i', 'n')}) for (int k = 0; k < m; k++) a[i] = in[{index}];")
            case "clamp":
                index = self.pick(f"min(i + {c}, n - 1)", "i % n", f"max(min(i - {c}, n - 1), 0)", "i < n ? i : 0")
                self.output(f"in[{self.slip(index, 'min(i, n)', f'(i - {c}) % n', 'i % (n + 1)', 'max(i - m, -1)')}]")
            case "reverse":
                self.output(f"in[{self.slip('n - 1 - i', 'n - i', 'B - 1 - t', 'n - 1 - i - m')}]")
            case "pointer":
                self.emit(f"const int *p = in + {self.slip('i', 'i + 1', 'i - 1')};")
                self.emit(f"if ((unsigned)(i - {c}) < (unsigned)n && i < n) a[i] = p[-{c}] + *p;")

    def tiles(self):
        s = self.shared()
        count = self.pick("B", "B", "min(B, n - blockIdx.x * B)")
        if count != "B":
            self.emit("int live = min(B, n - (i - t));")
            self.emit(f"if ({self.below('t', 'live')}) {s}[t] = in[i];")
            count = "live"
        else:
            padded = self.pick(
                f"{s}[t] = i < n ? in[i] : 0;", f"if (i < n) {s}[t] = in[i]; else {s}[B - 1 - (B - 1 - t)] = 0;"
            )
            spread = f"if (t < 2) for (int k = t; k < B; k += min(B, 2)) {s}[k] = k;"
            wrong = f"if (i < n) {s}[t] = in[i];", f"if (t) {s}[t] = 1;", f"if (i < n && in[i] > 0) {s}[t] = 1;"
            self.emit(self.slip(self.pick(padded, padded, spread), *wrong, f"if (t % 2 == 0) {s}[t] = 1;"))
        self.emit(SYNC)
        match self.pick("tree", "neighbour", "serial", "select", "copy"):
            case "tree":
                self.emit(f"for (int k = {self.slip('32', '64', '1')}; k > 0; k /= 2) {{")
                self.emit(f"  if (t < k && {self.below('t + k', count)}) {s}[t] += {s}[t + k];")
                self.emit(f"  {SYNC}", "}")
                self.output(f"{s}[{self.slip('0', 't + 1', 'B - 1')}]", "t == 0 && i < n")
            case "neighbour":
                index = self.pick(f"(t + 1) % {count}", f"{count} - 1 - t", "t / 2", f"min(t + m, {count} - 1)")
                self.output(f"{s}[{self.slip(index, 't + 1', 't ^ 1', 't - 1', f'{count} - t', '(t + 1) % 32')}]")
            case "serial":
                self.emit(
                    self.slip("int sum = 0;", "int sum;"),
                    f"for (int k = 0; k < {self.slip(count, 'B', '32', 'm')}; k++)",
                )
                self.emit(f"  sum += {s}[k];")
                self.output("sum")
            case "select":
                self.emit(f"int v = {s}[(t + 1) % B];")
                self.output(f"({self.below('(t + 1) % B', count)} ? v : 0)")
            case "copy":
                self.emit("__shared__ int u[64];", f"u[B - 1 - t] = {s}[t];", SYNC)
                self.output(f"u[{self.slip('B - 1 - t', 't', 'B')}]")

    def locals(self):
        size = self.pick(2, 3, 4, 8)
        match self.pick("array", "array", "unrolled", "scalar", "search"):
            case "array":
                count = self.pick(str(size), f"min(m, {size})")
                self.emit(f"int r[{size}];")
                self.emit(f"for (int k = {self.slip(0, 1)}; k < {self.slip(count, 'm', size + 1, size - 1)}; k++)")
                self.emit(f"  {self.slip('', 'if (k != t) ', 'if (in[0] > 0) ')}r[k] = k;")
                self.output(f"r[{self.slip(self.pick(f't % {count}', f'{count} - 1'), f't % {size}', 't', 'm')}]")
            case "unrolled":
                self.emit(f"int r[{size}];")
                self.emit(*(self.slip(f"r[{k}] = t;", "", f"if (t > m) r[{k}] = t;") for k in range(size)))
                self.output(f"r[{self.pick(0, size - 1, f't % {size}')}]")
            case "scalar":
                test = self.pick("t < m", "i % 2", "n > 4", "in[0] > 2")
                self.emit("int v;", f"if ({test}) v = t;", self.pick("", SYNC), "int w = v;")
                self.output(self.pick("v", "w", "w + 1"), f"i < n && {self.slip(test, '1', f'({test} || t == 3)')}")
            case "search":
                self.emit(self.slip("int best = 0;", "int best;"))
                self.emit("for (int k = 0; k < n; k++)")
                self.emit(f"  if ({self.pick('k == 0', 'in[k] > 0', 'k == t', 'k == m')}) best = k;")
                self.output(self.pick("best", "in[best]"))

    def vectors(self):
        width = self.pick(2, 4)
        vector, start = f"int{width}", self.slip(f"i * {width}", f"i * {width} + 1", "i * 2", f"i * {width} + m", "i")
        guard = self.slip(f"{start} + {width} <= n", f"{start} < n", f"{start} + {width - 1} <= n")
        match self.pick("global", "shared", "copy", "rows"):
            case "global":
                self.emit(f"if ({guard}) *({vector} *)&a[i * {width}] = *(const {vector} *)&in[{start}];")
                self.lengths["a"] = f"blockDim.x * gridDim.x * {width}"
            case "rows":
                pitch = self.slip(f"(m * {width})", "m", f"(m * {width} + 2)")
                self.lengths["in"] = f"n * {pitch} + {width}"
                self.emit(f"if (i < n) {{ {vector} v = *(const {vector} *)(in + i * {pitch}); a[i] = v.x + v.y; }}")
            case form:
                s, own = (
                    self.shared(width),
                    self.slip(f"t * {width}", f"t * {width} + 1", f"t * {width + 1}", f"t * {width} + 2"),
                )
                copy = f"*({vector} *)&{s}[{own}] = *(const {vector} *)&in[{start}];"
                if form == "copy":
                    copy = f"__pipeline_memcpy_async(&{s}[{own}], &in[{start}], {4 * width});"
                self.emit(f"if ({guard}) {copy}", "__pipeline_commit(); __pipeline_wait_prior(0);", SYNC)
                self.output(f"{s}[t * {width} + 1]", f"i < n && {self.slip(guard, '1')}")

    def shuffles(self):
        self.emit(self.slip("", "if (i >= n) return;", "if (t % 32 == 31) return;"))
        self.emit(self.slip("int v = 0;", "int v;"), "if (i < n) v = in[i];", "int lanes = min(32, B - t / 32 * 32);")
        match self.pick("down", "xor", "broadcast", "two_levels"):
            case "down":
                self.emit(f"for (int k = 16; k > 0; k /= 2) {{ int w = __shfl_down_sync({FULL}, v, k);")
                self.emit(f"  if ({self.pick(self.below('t % 32 + k', 'lanes'), '1')}) v += w; }}")
                self.output("v", "i < n && t % 32 == 0")
            case "xor":
                self.emit(f"v += __shfl_xor_sync({FULL}, v, {self.pick(1, 2, 16)});")
                self.output("v")
            case "broadcast":
                lane = self.slip(self.pick("0", "lanes - 1"), "lanes", "31", "m")
                self.emit(f"v = __shfl_sync({FULL}, v, {lane});")
                self.output("v")
            case "two_levels":
                self.emit("__shared__ int s[32];", f"v += __shfl_up_sync({FULL}, v, 1);")
                self.emit(f"if (t % 32 == {self.slip('0', '31', '1')}) s[t / 32] = v;", SYNC)
                self.emit(f"v = {self.slip('t < (B + 31) / 32', 't <= B / 32', 't < 32', 't < 2')} ? s[t] : 0;")
                self.output("v")

    def gathers(self):
        self.emit("if (i >= n) return;", "int j = in[i];")
        index = self.pick("(j & 7) % n", "min(max(j, 0), n - 1)", "j >= 0 && j < n ? j : 0", "(unsigned char)j % n")
        self.emit(f"a[{self.slip(index, 'j', 'j % n', 'min(j, n - 1)', 'j & 7', 'j < n ? j : 0')}] = 1;")

    def counts(self):
        self.emit("__shared__ int s[8];")
        self.emit(
            self.slip("for (int k = t; k < 8; k += B) s[k] = 0;", "if (t < 8) s[t] = 0;", "", "if (!t) s[0] = 0;")
        )
        self.emit(SYNC, f"if (i < n) atomicAdd(&s[{self.slip('in[i] & 7', 'in[i] % 8', 'in[i] & 15')}], 1);", SYNC)
        self.output(f"s[{self.slip('t % 8', 't')}]")


def generate(seed):
    writer = MemoryKernels(seed)
    family = writer.write()
    if writer.slips and writer.chance(0.7):
        writer = MemoryKernels(seed, writer.random.randrange(writer.slips))
        writer.write()
    return MemoryCase(seed, family, tuple(writer.lines), writer.lengths)
