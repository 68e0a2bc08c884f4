"""Families of kernels whose races turn on what orders the accesses."""

from contextlib import nullcontext

from differential.slips import FULL, SYNC, TWO_WARPS, WHOLE_WARPS, Slips

WAIT = "__pipeline_wait_prior(0);"


class Ordering(Slips):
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
            whole = self.pick("(t < 32)", self.condition(0, True))
            with self.block(f"if {self.slip(whole, self.condition(0), '(in[t] > 2)')}"):
                self.emit(f"b[i] = {self.pick('__shfl_sync({}, in[t], 0)', '__ballot_sync({}, t & 1)').format(FULL)};")
            self.emit(self.pick(SYNC, f"__syncwarp({FULL});"))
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

    def named_barriers(self):
        """One warp produces and the other consumes."""
        rounds, first = self.pick("1", "2", "(n & 3)"), self.pick("t < 32", "t / 32 == 1")
        self.emit(TWO_WARPS)
        with self.block(f"for (int k = 0; k < {rounds}; k++)"):
            with self.block(f"if ({first})"):
                self.emit("s[t & 31] = t + k;", f"bar_{self.pick('arrive', 'sync')}(1, 64);")
                self.emit(self.slip("", "s[t & 31] = 1;"), "u[t] = k;", self.slip("bar_sync(3, 32);", ""))
                self.emit(f"a[i] = u[t ^ {self.slip(1, 32)}];", f"bar_{self.slip('sync', 'arrive')}(2, 64);")
            with self.block("else"):
                self.emit(self.slip("", "b[i] = s[0];"), "u[t] = t;", f"bar_{self.slip('sync', 'arrive')}(1, 64);")
                self.emit(f"b[i] = s[{self.pick('t & 31', '0', '31 - t % 32')}];", "bar_sync(2, 64);")

    def barrier_rules(self):
        """Two groups of threads meet at two places, which only some kinds of barrier allow."""
        self.emit(TWO_WARPS)
        kind, number = self.pick("bar_sync", "unaligned_sync", "unaligned_block"), self.pick("1", "15", "1 + (n & 3)")
        by_lanes = self.pick(("t & 1", 1), ("t & 16", 16))
        by_warps = ("t < 32", 32)
        first, partner = self.slip(by_warps, by_lanes) if kind == "bar_sync" else self.pick(by_warps, by_lanes)

        def meet():
            if kind == "unaligned_block":
                return self.emit(self.slip("unaligned_block();", SYNC, ""))
            wrong = [f"{kind}({number}, 48);", f"{kind}({number} + 16, 64);", f"{kind}({number}, 96);"]
            wrong += [f"bar_{other}({number}, 64);" for other in ("sync", "reduce", "arrive")]
            self.emit(self.slip(f"{kind}({number}, 64);", *wrong))

        with self.block(f"for (int k = 0; k < {self.pick('1', '2', '(m & 3)')}; k++)"):
            with self.block(f"if ({first})"):
                self.emit("s[t] = t + k;")
                meet()
                self.emit(self.slip("", "s[t] = 1;"))
                meet()
            with self.block("else"):
                meet()
                self.emit(f"b[i] = s[t ^ {partner}];")
                meet()

    def cached_reads(self):
        """Each round reads a row through the read-only cache, and then writes it."""
        self.emit("int *p = a + blockIdx.x * 512;", self.slip("", f"p[t] = t; {SYNC}", f"atomicAdd(p, 1); {SYNC}"))
        with self.block(f"for (int k = 0; k < {self.pick('1', '3', '(n & 3)')}; k++)"):
            row = self.slip("k", "0", "k / 2", "(k ^ 1)")
            other = self.pick("(t + 1) % B", "B - 1 - t", "0", "in[t & 63] & 1")
            self.emit(f"int x = __ldg(p + {row} * B + ({other}));")
            self.barrier()
            self.emit("p[k * B + t] = x + 1;")
            self.barrier()
            self.emit(f"b[i] = p[k * B + ({other})];")

    def atomic_widths(self):
        array, word = self.pick("s", "a"), self.pick("0", "t & 1", "in[t & 63] & 1")
        self.code(lambda: self.emit(f"atomicAdd((unsigned long long *){array} + ({word}), 1ull);"), 1)
        if self.loops == 0 and self.chance(0.4):
            self.barrier()
            self.emit(f"atomicAdd(&{array}[t & 3], 1);")
        else:
            self.emit(f"atomicAdd(&{array}[{self.slip(4, 3, 1)} + (t & 3)], 1);")
