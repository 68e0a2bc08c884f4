"""The oracle for memory faults: an interpreter of the generated C, which shares nothing with the product.

It reads the source and not the IR, so it also tests the front end. A value is a Python integer, or the set of lines
whose reads of unwritten memory it comes from. Each thread is a generator, which yields at barriers and shuffles.
"""

import operator
from typing import NamedTuple

from pycparser import c_parser

TYPES = "typedef struct { int x, y; } int2; typedef struct { int x, y, z, w; } int4;"
WIDTHS = {"int2": 2, "int4": 4}
MAX_STEPS = 200_000
OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "^": operator.xor,
    "/": lambda x, y: int(x / y), "%": lambda x, y: x - y * int(x / y), "min": min, "max": max,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
}  # fmt: skip
SOURCE_LANES = {
    "__shfl_sync": lambda lane, given: given % 32,
    "__shfl_up_sync": lambda lane, given: lane - given if lane >= given else lane,
    "__shfl_down_sync": lambda lane, given: lane + given if lane + given < 32 else lane,
    "__shfl_xor_sync": operator.xor,
}


class VoidRunError(Exception):
    """The run races in shared memory, or has undefined arithmetic, and so says nothing about memory faults."""


class ThreadEndedError(Exception):
    pass


class Array:
    def __init__(self, name, space, cells):
        self.name, self.space, self.cells = name, space, cells  # None where nothing has written


class Pointer(NamedTuple):
    array: Array
    index: int
    width: int = 1


class Fault(NamedTuple):
    kind: str
    line: int  # counted from the kernel's first
    array: str = ""


def combined(function, *values):
    if unwritten := [each for each in values if isinstance(each, frozenset)]:
        return frozenset().union(*unwritten)
    if isinstance(values[0], Pointer):
        return values[0]._replace(index=function(values[0].index, values[1]))
    try:
        result = int(function(*values))
    except ZeroDivisionError:
        raise VoidRunError from None
    if not -(1 << 31) <= result < 1 << 31:
        raise VoidRunError
    return result


class Thread:
    def __init__(self, run, rank, names, shared):
        self.run, self.rank, self.names, self.shared = run, rank, names, shared

    def use(self, value):
        """As a branch or an address does."""
        if isinstance(value, frozenset):
            self.run.faults.update(Fault("uninitialised", line) for line in value)
            raise ThreadEndedError
        return value

    def check(self, pointer, line, mode):
        array, index, width = pointer
        kinds = ["out-of-bounds"] * (not 0 <= index <= len(array.cells) - width) + ["misaligned"] * bool(index % width)
        self.run.faults.update(Fault(kind, line, array.name) for kind in kinds)
        if kinds:
            raise ThreadEndedError
        for cell in range(index, index + width) if array.space == "shared" else ():
            self.run.accesses.setdefault((array, cell), set()).add((self.rank, mode))

    def load(self, pointer, line, mode="read"):
        self.check(pointer, line, mode)
        array, index, width = pointer
        values = [frozenset([line]) if each is None else each for each in array.cells[index : index + width]]
        return values if width > 1 else values[0]

    def store(self, pointer, value, line, mode="write"):
        self.check(pointer, line, mode)
        values = value if pointer.width > 1 else [value]
        pointer.array.cells[pointer.index : pointer.index + pointer.width] = values
        for each in values if pointer.array.space == "global" else ():
            self.run.faults.update(
                Fault("uninitialised", line) for line in (each if isinstance(each, frozenset) else ())
            )

    def place(self, node):
        match type(node).__name__:
            case "ID":
                return self.names[node.name]
            case "ArrayRef":
                base = yield from self.value(node.name)
                return base._replace(index=base.index + self.use((yield from self.value(node.subscript))))
        return (yield from self.value(node.expr))

    def value(self, node):
        line = node.coord.line if node.coord else 0
        match type(node).__name__, getattr(node, "op", None):
            case "Constant", _:
                return int(node.value.rstrip("u"), 0)
            case "StructRef", _:
                return self.load(self.names[f"{node.name.name}.{node.field.name}"], line)
            case ("ID" | "ArrayRef", _) | ("UnaryOp", "*"):
                return self.load((yield from self.place(node)), line)
            case "UnaryOp", "&":
                return (yield from self.place(node.expr))
            case "UnaryOp", "!" | "-":
                return combined(operator.not_ if node.op == "!" else operator.neg, (yield from self.value(node.expr)))
            case "UnaryOp", "p++":
                place = yield from self.place(node.expr)
                return self.store(place, combined(operator.add, self.load(place, line), 1), line)
            case "BinaryOp", "&&" | "||":
                if bool(self.use((yield from self.value(node.left)))) == (node.op == "||"):
                    return int(node.op == "||")
                return combined(bool, (yield from self.value(node.right)))
            case "BinaryOp", _:
                return combined(
                    OPERATORS[node.op], (yield from self.value(node.left)), (yield from self.value(node.right))
                )
            case "TernaryOp", _:
                return (
                    yield from self.value(node.iftrue if self.use((yield from self.value(node.cond))) else node.iffalse)
                )
            case "Cast", _:
                value, kind = (yield from self.value(node.expr)), node.to_type.type
                if isinstance(value, Pointer):
                    return value._replace(width=WIDTHS[kind.type.type.names[0]])
                return value % (256 if "char" in kind.type.names else 1 << 32)
            case "Assignment", _:
                value, place = (yield from self.value(node.rvalue)), (yield from self.place(node.lvalue))
                if node.op != "=":
                    value = combined(OPERATORS[node.op[:-1]], self.load(place, line), value)
                return self.store(place, value, line)
        arguments = []
        for each in node.args.exprs if node.args else ():
            arguments.append((yield from self.value(each)))
        return (yield from self.call(node.name.name, arguments, line))

    def call(self, name, arguments, line):
        if name in SOURCE_LANES:
            return (yield arguments[1], SOURCE_LANES[name](self.rank % 32, arguments[2]), line)
        if name == "__syncthreads":
            yield None
        elif name == "atomicAdd":
            total = combined(operator.add, self.load(arguments[0], line, "atomic"), arguments[1])
            self.store(arguments[0], total, line, "atomic")
        elif name == "__pipeline_memcpy_async":
            target, source = (each._replace(width=arguments[2] // 4) for each in arguments[:2])
            self.store(target, self.load(source, line), line)
        elif name in OPERATORS:
            return combined(OPERATORS[name], *arguments)

    def declare(self, node):
        value = (yield from self.value(node.init)) if node.init else None
        if type(node.type).__name__ == "ArrayDecl":
            size = int(node.type.dim.value) if node.type.dim else self.run.lengths[node.name]
            array = Array(node.name, "shared" if node.storage else "local", [None] * size)
            value = Pointer(self.shared.setdefault(node.name, array) if node.storage else array, 0)
        parts = zip((f"{node.name}.{each}" for each in "xyzw"), value, strict=False) if isinstance(value, list) else []
        self.names |= variables(dict(parts) or {node.name: value})

    def execute(self, node):
        self.run.steps += 1
        if self.run.steps > MAX_STEPS:
            raise VoidRunError
        match type(node).__name__:
            case "NoneType" | "EmptyStatement":
                pass
            case "Compound" | "DeclList":
                for _, child in node.children():
                    yield from self.execute(child)
            case "Decl":
                yield from self.declare(node)
            case "If":
                yield from self.execute(node.iftrue if self.use((yield from self.value(node.cond))) else node.iffalse)
            case "For":
                yield from self.execute(node.init)
                while self.use((yield from self.value(node.cond))):
                    yield from self.execute(node.stmt)
                    yield from self.execute(node.next)
            case "Return":
                raise ThreadEndedError
            case _:
                yield from self.value(node)


def variables(values):
    return {name: Pointer(Array(name, "local", [value]), 0) for name, value in values.items()}


def parsed(case):
    text = case.text.replace("__global__", "").replace("extern __shared__", "static").replace("__shared__", "static")
    return c_parser.CParser().parse(TYPES + text).ext[-1].body


class OracleRun:
    """`faults` has all that happen. A thread ends at a fault, unless that was a store of an unwritten value."""

    def __init__(self, body, threads, blocks, arguments, lengths, contents):
        self.faults, self.steps, self.lengths = set(), 0, lengths
        arrays = {name: Pointer(Array(name, "global", list(contents[: lengths[name]])), 0) for name in ("a", "in")}
        for block in range(blocks):
            self.accesses, shared = {}, {}
            sizes = {"blockIdx.x": block, "blockDim.x": threads, "gridDim.x": blocks}
            names = (variables(arguments | arrays | sizes | {"threadIdx.x": rank}) for rank in range(threads))
            self.run_block({rank: Thread(self, rank, own, shared).execute(body) for rank, own in enumerate(names)})

    def run_block(self, live):
        """Every live thread comes to the same barrier or shuffle, since the generator puts none under a guard."""
        answers = dict.fromkeys(live)
        while live:
            waiting = {}
            for rank, thread in list(live.items()):
                try:
                    waiting[rank] = thread.send(answers[rank])
                except (StopIteration, ThreadEndedError):
                    del live[rank]
            for rank, shuffle in waiting.items():
                source = shuffle and waiting.get(rank // 32 * 32 + shuffle[1])
                answers[rank] = source[0] if source else shuffle and frozenset([shuffle[2]])
            if not any(waiting.values()):
                self.end_phase(live)

    def end_phase(self, live):
        for made in self.accesses.values():
            pairs = ((one, other) for one in made if one[1] != "read" for other in made if one[0] != other[0])
            if any(not one[1] == other[1] == "atomic" for one, other in pairs):
                raise VoidRunError
            # A barrier does not order what a thread did before it exited.
            made -= {access for access in made if access[0] in live}
