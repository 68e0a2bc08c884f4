"""A witness as a CUDA program that nvcc builds: the kernel's source, then a `main` that makes the launch."""

import os
import shlex
import textwrap
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path

from raceproof.core.errors import InputError
from raceproof.dynamic.emulator import STEPS_PER_SECOND, Contents, Emulator
from raceproof.dynamic.emulator.planning import argument_bits
from raceproof.dynamic.initial_memory import BrokenAssumptionError, has_pointers
from raceproof.dynamic.memory_runner import MemoryRunner, with_size_names, with_sizes_of
from raceproof.dynamic.replay.witness_file import SavedWitness
from raceproof.dynamic.runner import PreparedRun, Runner
from raceproof.ir import instructions as ins
from raceproof.ir.kernel import Kernel
from raceproof.ir.lengths import is_dynamic_shared
from raceproof.ir.target import NVIDIA
from raceproof.ir.values import I8, Address, Allocation, Register

_MAX_WHOLE_LAUNCH = 1 << 22  # the largest launch that is run whole, to learn the sizes of its buffers
MAX_EMBEDDED = 1 << 18  # bytes of each array
DEFAULT_SHARED_BYTES = 48 * 1024
RUN_STEPS = 5 * STEPS_PER_SECOND

_LAUNCH_BY_HAND = "The launch below lacks its tensor maps or its cluster attribute: add them as your own launch does."
_MEMCHECK_LIMITS = "memcheck may miss an overrun from one array into the next, and finds no uninitialised value."
_SUPPORT = """\
#include <cstdio>
#include <cstdlib>
#include <cstring>

static void raceproof_check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\\n", cudaGetErrorString(status));
  std::exit(1);
}

// Zeroed memory for the offsets [-before, after).
static char *raceproof_buffer(size_t before, size_t after) {
  char *memory;
  raceproof_check(cudaMalloc(&memory, before + after));
  raceproof_check(cudaMemset(memory, 0, before + after));
  return memory + before;
}
"""


def as_program(kernel: Kernel, saved: SavedWitness, text: bytes | None = None) -> str:
    """`text` stands in for the contents of a source that is not on disk."""
    try:
        source = Path(saved.file).read_bytes() if text is None else text
        runner = _runner(kernel, saved)
        program = _Program(runner, runner.prepare(saved.witness))
    except OSError as problem:
        raise InputError(f"cannot read {saved.file}: {problem.strerror}") from problem
    except BrokenAssumptionError as problem:
        raise InputError(f"the witness cannot be exported: {problem}") from problem
    body = [*program.buffers(), *program.launch()]
    options = saved.options
    command = [
        *("nvcc", "-lineinfo", f"-arch={options.arch}", f"-std={options.std}"),
        *(f"-I{folder}" for folder in (os.path.dirname(saved.file) or ".", *options.include_dirs)),
        *("-D" + define.replace(",", "\\,") for define in options.defines),
        *(f"-U{name}" for name in options.undefines),
        *(word for header in options.forced_includes for word in ("-include", header)),
    ]
    places = " and ".join(f"{file}:{line}" for file, line in sorted(saved.lines))
    comments = [
        f"A launch of {kernel.name} that shows the finding at {places}.",
        f"  {shlex.join(command)} witness.cu -o witness",
        f"  compute-sanitizer --tool {'memcheck' if saved.is_for_memory else 'racecheck'} ./witness",
        *([_MEMCHECK_LIMITS] if saved.is_for_memory else []),
        *program.caveats,
        *[_LAUNCH_BY_HAND] * bool(saved.launch.tensor_maps or saved.launch.cluster not in (None, (1, 1, 1))),
    ]
    return "\n".join(
        [
            *("// " + _one_line(comment) for comment in comments),
            "#define main raceproof_original_main",
            f'#line 1 "{_escaped(saved.file)}"',
            *(line.decode("utf-8-sig", "replace") for line in source.splitlines()),
            "",
            "#undef main",
            '#line 1 "raceproof-witness"',
            _SUPPORT,
            "int main() {",
            *(f"  {line}" for line in body),
            "}\n",
        ]
    )


def _one_line(text: str) -> str:
    """Fit for a comment. Quotes and backslashes stay, since a command in it must work when it is copied."""
    return "".join(each if each.isprintable() else _escaped(each) for each in text).rstrip("\\ ")


def _runner(kernel: Kernel, saved: SavedWitness) -> Runner:
    """Only a run that looks for memory faults goes on after one, and so shows how large the buffers must be."""
    deadline = time.monotonic() + saved.rules.timeout
    if not saved.is_for_memory:
        return Runner(kernel, saved.launch, saved.rules, deadline)
    launch = with_size_names(with_sizes_of(saved.witness, saved.launch, kernel), kernel)
    return MemoryRunner(kernel, launch, saved.rules, deadline)


def _escaped(text: str) -> str:
    """Fit for a string literal."""
    return "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in os.fsencode(text))


def _literal(data: bytes) -> str:
    rows = textwrap.wrap("".join(f"\\x{byte:02x}" for byte in data), 96)
    return "\n      ".join(f'"{row}"' for row in rows)


class _Program:
    def __init__(self, runner: Runner, prepared: PreparedRun) -> None:
        self.runner, self.prepared, self.kernel = runner, prepared, runner.kernel
        self.caveats: list[str] = []
        self.arrays = [each for each in self.kernel.allocations if each.space in ("global", "constant")]
        self.arrays = [each for each in self.arrays if runner.arrays.holder(each.name) == each.name]

    def _touched(self, prepared: PreparedRun, emulator: Emulator | None = None) -> Mapping[str, Contents]:
        names = [each.name for each in self.arrays]
        return self.runner.run(prepared, emulator, RUN_STEPS, outputs=names, variables=False).outputs

    def _initial(self, spans: Mapping[str, range]) -> Mapping[str, Contents]:
        """Runs a kernel that only reads the ends of each span, and so leaves the contents as they were filled."""
        location = self.kernel.location
        reads: list[ins.Instruction] = [
            ins.Load(Address(each, offset), volatile=True, result=Register(f"{each.name}{n}", I8), location=location)
            for each in self.arrays
            if spans.get(each.name)
            for n, offset in enumerate((spans[each.name][0], spans[each.name][-1]))
        ]
        reader = replace(self.kernel, blocks=[ins.Block("entry", [*reads, ins.Exit(location=location)])])
        witness = replace(self.prepared.witness, block=(1, 1, 1), grid=(1, 1, 1), blocks=(), offsets={})
        return self._touched(self.prepared._replace(witness=witness), Emulator(reader, self.runner.rules))

    def buffers(self) -> Iterator[str]:
        witness = self.prepared.witness
        runs = [self._touched(self.prepared)]
        if witness.blocks and prod(witness.block + witness.grid) <= _MAX_WHOLE_LAUNCH:
            runs.insert(0, self._touched(self.prepared._replace(witness=replace(witness, blocks=()))))
        elif witness.blocks:
            self.caveats.append("The buffers are sized for the witness's blocks only; other blocks may need more.")
        spans = [{name: range(at, at + len(data)) for name, (at, data) in run.items()} for run in runs]
        read = {each.name for each in self.runner.read_arrays}
        embedded = {
            name: next((each[name] for each in spans if 0 < len(each.get(name, ())) <= MAX_EMBEDDED), range(0))
            for name in read & spans[0].keys()
        }
        initial = self._initial(embedded)
        for index, array in enumerate(self.arrays):
            name, whole = array.name, [each.get(array.name, range(0)) for each in spans]
            pieces = [initial[name]] if embedded.get(name) and name in initial else []
            if name in read and embedded.get(name, range(0)) != whole[0]:
                self.caveats.append(f"{name} is too large to list in full, so the rest of it is zero.")
                cells = (cell for cell in self.prepared.memory.cells if cell.array == name)
                pieces += [Contents(cell.offset, cell.bits.to_bytes(cell.size, "little")) for cell in cells]
            if pieces and has_pointers(array):
                self.caveats.append(f"The pointers inside {name} are not valid: set them before the launch.")
            if array.is_argument:
                before = -(min(0, *(span.start for span in whole)) // 256) * 256
                after = max(1, *(span.stop for span in whole))
                before, after = (
                    self._stated(witness.offsets, array, before),
                    self._stated(witness.lengths, array, after),
                )
                if before + after < 0 or before < 0:
                    self.caveats.append(f"{name} points outside its allocation, which this program does not imitate.")
                    before, after = max(before, 0), max(after, 0)
                pieces = [_clipped(piece, -before, after) for piece in pieces]
                yield f"char *raceproof_{index} = raceproof_buffer({before}, {after});  // {_escaped(name)}"
                for start, data in (piece for piece in pieces if piece.data):
                    yield f"raceproof_check(cudaMemcpy(raceproof_{index} + {start}LL,"
                    yield f"    {_literal(data)}, {len(data)}, cudaMemcpyHostToDevice));"
            elif not array.immutable:
                for start, data in (piece for piece in pieces if piece.data != array.initial):
                    yield f"raceproof_check(cudaMemcpyToSymbol({name},"
                    yield f"    {_literal(data)}, {len(data)}, {start}));"

    def _stated(self, sizes: Mapping[str, int], array: Allocation, otherwise: int) -> int:
        """A memory fault needs its buffers to be just as the witness has them."""
        own = (size for name, size in sizes.items() if self.runner.arrays.holder(name) == array.name)
        return next(own, otherwise)

    def launch(self) -> Iterator[str]:
        witness, parameters = self.prepared.witness, self.kernel.parameters
        count = max((each.position for each in (*parameters, *(p[0] for p in self.kernel.displaced))), default=0) + 1
        buffers = {array.name: f"raceproof_{index}" for index, array in enumerate(self.arrays)}
        yield f"alignas(16) static char raceproof_values[{count}][32768];"
        yield f"void *raceproof_arguments[] = {{{', '.join(f'raceproof_values[{n}]' for n in range(count))}}};"
        for each in parameters:
            target, size = f"raceproof_values[{each.position}] + {each.offset}", each.register.type.size
            if each.name in witness.arguments:
                value = witness.arguments[each.name]
                data = argument_bits(value, each.register.type).to_bytes(size, "little")
                yield f"std::memcpy({target}, {_literal(data)}, {size});  // {each.name} = {value}"
            else:
                buffer = buffers[self.runner.arrays.holder(each.name)]
                yield f"std::memcpy({target}, &{buffer}, {size});  // {each.name}"
        for each, anchor, constant, scale in self.kernel.displaced:
            distance = constant + scale * int(witness.arguments.get(f"{each.name}_offset", 0))
            pointer = f"{buffers[self.runner.arrays.holder(anchor)]} + {distance}LL"
            yield f"*(char **)(raceproof_values[{each.position}] + {each.offset}) = {pointer};  // {each.name}"
        shared = self.runner.launch.shared_bytes
        for each_array in filter(is_dynamic_shared, self.kernel.allocations):
            shared = witness.lengths.get(each_array.name, shared)
        if shared is None:
            sizes = [each.size for each in self.kernel.allocations if each.space == "shared"]
            shared = max(DEFAULT_SHARED_BYTES - sum(filter(None, sizes)) - 256, 0) if None in sizes else 0
        yield f"const void *raceproof_kernel = (const void *){self.kernel.name.replace('(anonymous namespace)::', '')};"
        if DEFAULT_SHARED_BYTES < shared <= NVIDIA.max_shared_bytes:
            attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
            yield f"raceproof_check(cudaFuncSetAttribute(raceproof_kernel, {attribute}, {shared}));"
        start = "cudaLaunchCooperativeKernel" if self.runner.needs_whole_grid else "cudaLaunchKernel"
        yield f"raceproof_check({start}(raceproof_kernel, dim3{witness.grid}, dim3{witness.block},"
        yield f"    raceproof_arguments, {shared}, 0));"
        yield "raceproof_check(cudaDeviceSynchronize());"


def _clipped(piece: Contents, low: int, high: int) -> Contents:
    start = max(piece.start, low)
    return Contents(start, piece.data[start - piece.start : max(high - piece.start, 0)])
