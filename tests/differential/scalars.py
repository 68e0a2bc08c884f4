"""Random expressions, loops and register-only statements, written as lines of CUDA C++."""

from contextlib import contextmanager
from itertools import count
from random import Random

TYPES = ("int",) * 5 + ("unsigned",) * 3 + ("long long", "unsigned long long", "short", "unsigned char", "signed char")
BOUNDARIES = ("127", "255", "256", "65535", "0x7fffffffu", "0x80000000u", "0xffffffffu", "2654435761u", "(1ll << 32)")
RELATIONS = ("<", "<", "<=", ">", ">=", "==", "!=")


class Scalars:
    """One statement goes on each line, and each block has braces, which is all that the shrinker knows of C."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.lines = []
        self.depth = 1
        self.loops = 0
        self.uniform = ["n", "m"]  # names that are alike in all threads of a block
        self.varying = ["t", "t"]
        self.mutable = []
        self._numbers = count()

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def small(self, low=1, high=5):
        return self.random.randint(low, high)

    def fresh(self, letter):
        return f"{letter}{next(self._numbers)}"

    def emit(self, *lines):
        self.lines += ["  " * self.depth + line for line in lines if line]

    @contextmanager
    def block(self, opening, closing="}"):
        names = [list(each) for each in (self.uniform, self.varying, self.mutable)]
        self.emit(f"{opening} {{".strip())
        self.depth += 1
        yield
        self.depth -= 1
        self.emit(closing)
        self.uniform, self.varying, self.mutable = names

    def name(self, uniform=False):
        names = self.uniform if uniform else self.uniform + self.varying + self.mutable * 2
        return self.pick(*names)

    def expression(self, depth=2, uniform=False):
        if depth == 0 or self.chance(0.15):
            return self.name(uniform) if self.chance(0.85) else str(self.small(0, 9))
        x, y = self.expression(depth - 1, uniform), self.expression(self.small(0, depth - 1), uniform)
        c = self.small(1, 7)
        return self.pick(
            f"({x} + {y})", f"({x} - {y})", f"({x} + {c})", f"({x} - {c})", f"({x} * {c})", f"({c} - {x})",
            f"({x} * {y})", f"({x} {self.pick('/', '%')} {self.pick(c, c, -c, f'{c}u', f'(({y} & 3) + 1)')})",
            f"({x} {self.pick('&', '|', '^')} {self.pick(c, -c, y)})",
            f"({x} {self.pick('<<', '>>')} {self.pick(c, f'({y} & 3)')})",
            f"(({self.pick(*TYPES)}){x})", f"({self.pick('-', '~', '!')}{x})",
            f"({x} {self.pick('+', '-', '*', '&', '^')} {self.pick(*BOUNDARIES)})",
            f"({self.condition(0, uniform)} ? {x} : {y})",
            self.pick(f"min((int){x}, (int){y})", f"max((unsigned){x}, (unsigned){y})", f"max((int){x}, {c})"),
            f"in[{x} & 63]" if self.chance(0.4) else x, self.by_argument(x), self.call(x, y),
        )  # fmt: skip

    def by_argument(self, x):
        one, other = self.pick("n", "m"), self.pick("n", "m", "(n + 1)", "(2 * m)", "2")
        return self.pick(
            f"({x} / {one})", f"({x} % {one})", f"({x} / {one} * {other} + {x} % {one})", f"({x} / {one} % {other})",
            f"({x} - {x} / {one} * {other})", f"({x} % ({one} * {other}) / {one})", f"(({x} * {one} + m) / {other})",
            f"(({x} * {one} + 1) % {other})", f"(({x} + {one} - 1) / {one})",
        )  # fmt: skip

    def call(self, x, y):
        assembly = f"ptx_{self.pick('mad', 'high', 'shift', 'field', 'logic', 'select')}({x}, {y})"
        return self.pick(
            assembly, assembly, f"split({x}, {self.small(2, 4)}).{self.pick('high', 'low')}",
            f"clamped({x}, {self.small(1, 9)})", f"({y} & 1 ? twice : halved)({x})", f"((int)({x} * 0.5f))",
        )  # fmt: skip

    def condition(self, depth=1, uniform=False):
        if depth and self.chance(0.15):
            return f"({self.condition(0, uniform)} {self.pick('&&', '||')} {self.condition(0, uniform)})"
        x = self.expression(depth, uniform)
        return self.pick(
            f"({x} {self.pick(*RELATIONS)} {self.small(0, 8)})",
            f"({x} {self.pick(*RELATIONS)} {self.name(uniform)})",
            f"({x} % {self.small(2, 3)} == {self.small(0, 1)})",
        )

    @contextmanager
    def loop(self, uniform=False):
        """Yields the counter."""
        k, step, kind = self.fresh("k"), self.small(1, 3), self.pick("int", "int", "unsigned", *TYPES)
        bounds = [str(self.small(0, 9)), str(self.small(2, 4)), "n", "m", f"({self.name(uniform)} & 7)"]
        end, start = self.pick(*bounds), self.pick("0", "0", "1", *bounds, *(() if uniform else ("t", "t")))
        before, opening, closing = self.pick(
            ("", f"for ({kind} {k} = {start}; {k} < {end}; {k}++)", "}"),
            ("", f"for ({kind} {k} = 0; {k} < {end}; {k}++)", "}"),
            ("", f"for ({kind} {k} = {start}; {k} {self.pick('<', '<=')} {end}; {k} += {step})", "}"),
            ("", f"for (int {k} = {start}; {k} < {end} * 4; {k} += {self.pick('B', '(m & 3) + 1')})", "}"),
            ("", f"for (int {k} = {end}; {k} {self.pick('>', '>=')} {start}; {k} -= {step})", "}"),
            ("", f"for ({kind} {k} = {end}; {k}-- > 0;)", "}"),
            ("", f"for (unsigned {k} = {end}; {k} < 12; {k} -= {step})", "}"),
            ("", f"for ({kind} {k} = 0; {k} != {end} * {step}; {k} += {step})", "}"),
            ("", f"for (unsigned char {k} = {self.small(250, 255)}; {k} != {self.small(0, 3)}; {k}++)", "}"),
            ("", f"for ({kind} {k} = {step}; {k} < {end} * 2; {k} {self.pick('*= 2', '<<= 1', '*= 3')})", "}"),
            ("", f"for ({kind} {k} = {self.pick(end, 'B')}; {k} > 0; {k} {self.pick('/= 2', '>>= 1', '/= 3')})", "}"),
            ("", f"for (int {k} = {end}; {k} > 0; {k} += {self.pick('-1u', '(int)(m | ~1u)', '~0ull')})", "}"),
            (f"unsigned {k} = {end};", f"for (; {k} < 12; {k} -= {step})", "}"),
            (f"int {k} = -{step};", "do", f"}} while (({k} += {step}u) < {end});"),
            (f"{kind} {k} = {start};", "do", f"}} while (RAISED({k}) < {end});"),
            (f"int {k} = {start};", f"while (({k} += {step}) < {end})", "}"),
        )
        self.emit(before)
        self.loops += 1
        with self.block(opening, closing):
            (self.uniform if uniform else self.varying).extend([k] * 3)
            yield k
        self.loops -= 1
        if before:
            (self.uniform if uniform else self.varying).append(k)

    def declare(self):
        name = self.fresh("v")
        self.emit(f"{self.pick(*TYPES)} {name} = {self.expression(self.small(0, 2))};")
        self.mutable.append(name)
        return name

    def update(self):
        if not self.mutable:
            return self.declare()
        target, c = self.pick(*self.mutable), self.small(1, 4)
        self.emit(
            self.pick(
                f"{target} += {c};", f"{target} -= {c};", f"{target} += {self.name()};", f"{target} ^= {c};",
                f"{target} {self.pick('*=', '/=', '>>=', '<<=')} {self.small(1, 2)};", f"{target} = {c} - {target};",
                f"{target} = {self.expression()};", f"{target} = {self.name()};", f"{target} = ({target} + 1) % {c};",
                f"{target} += (int){self.expression(1)};", f"{target} = (int)({target} << {c * 4}) + 0;",
                f"if ({target} < {self.name()}) {target} += {c};", f"advance({target}, {self.name()});",
            )
        )  # fmt: skip
        return target

    def local_array(self):
        array, result = self.fresh("l"), self.fresh("v")
        place = lambda: self.pick(self.small(0, 3), f"{self.name()} & 3")  # noqa: E731
        self.emit(f"int {array}[4] = {{{', '.join(f'(int){self.expression(0)}' for _ in range(4))}}};")
        self.emit(self.pick(f"{array}[{place()}] = {self.expression(1)};", f"((char *){array})[{place()}] = 1;", ""))
        self.emit(f"int {result} = {array}[{place()}];")
        self.mutable.append(result)

    def jump(self, uniform=False):
        target = self.pick("break", "continue", "break", "continue", "return") if self.loops else "return"
        self.emit(f"if {self.condition(1, uniform)} {target};")

    @contextmanager
    def function(self):
        """A lambda, and then a call of it."""
        name, parameter, argument = self.fresh("f"), self.fresh("v"), self.expression(1)
        loops, self.loops = self.loops, 0
        with self.block(f"auto {name} = [&]({self.pick(*TYPES)} {parameter})", "};"):
            self.mutable.append(parameter)
            yield
        self.loops = loops
        self.emit(f"{name}({argument});")

    def code(self, leaf, budget=2):
        """Control flow that may differ between threads, around one call of `leaf`."""
        if self.chance(0.35):
            self.pick(self.declare, self.declare, self.update, self.update, self.local_array)()
        if self.chance(0.3 if self.loops else 0.05):
            self.jump()
        shape = self.pick(*["leaf", "loop", "loop", "if", "else"] * 2, "call") if budget else "leaf"
        if shape == "leaf":
            leaf()
        elif shape in ("loop", "call"):
            with self.loop() if shape == "loop" else self.function():
                self.code(leaf, budget - 1)
        else:
            if shape == "else":
                with self.block(f"if {self.condition()}"):
                    self.update()
            with self.block("else" if shape == "else" else f"if {self.condition()}"):
                self.code(leaf, budget - 1)
        if self.mutable and self.chance(0.4):
            self.update()
