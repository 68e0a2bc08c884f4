"""Reads the LLVM that a Python compiler wrote into the kernel IR.

Such text has no names or source types for the parameters, so the caller makes those. Its calls may be inlined already,
which only the debug locations show.
"""

import os
import re
from collections.abc import Sequence

from raceproof.core.errors import UndecidedError
from raceproof.core.source import Frame, Location
from raceproof.frontend.llvm.conventions import Conventions
from raceproof.frontend.llvm.inliner import Activation, Inliner, SourceSite
from raceproof.frontend.llvm.program import LlvmProgram
from raceproof.frontend.llvm.syntax import UnreadableError, unescape
from raceproof.frontend.python.functions import DeviceFunction
from raceproof.ir.builder import Builder
from raceproof.ir.kernel import Kernel, Parameter
from raceproof.ir.naming import name_parts
from raceproof.ir.passes.indirect_calls import settle_open_calls
from raceproof.ir.passes.simplify import run_rounds, simplify
from raceproof.ir.rewriting import pruned_graph
from raceproof.ir.values import BF16, F16, F32, F64, POINTER, Address, Allocation, Element, Field, Register, Type, Value

_FLOATS = {"float16": F16, "bfloat16": BF16, "float32": F32, "float64": F64}


def element_of(dtype: str) -> Element:
    """For a name that NumPy or torch uses: `float32`, `uint8`, `bool`, `complex64`, `float8_e5m2`."""
    bits = int((re.findall(r"\d+", dtype) or [8])[0])
    if dtype.startswith("complex"):
        part = Type("float", bits // 2)
        return Element(dtype, bits // 8, (Field(".real", 0, part, True), Field(".imag", part.size, part, True)))
    kind = _FLOATS.get(dtype, Type("int", bits))
    return Element(dtype, kind.size, (Field("", 0, kind, dtype.startswith("int")),))


def program_of(text: str, function: DeviceFunction, library_folders: tuple[str, ...]) -> LlvmProgram:
    own = {os.path.abspath(each.location.file): each.location.file for each in function.with_callees()}
    names = {os.fsencode(path): os.fsencode(name) for path, name in own.items()}

    def whole_path(found: re.Match[str]) -> str:
        path = os.path.abspath(os.path.join(unescape(found[2]), unescape(found[1])))
        return 'DIFile(filename: "{}"'.format("".join(f"\\{byte:02X}" for byte in names.get(path, path)))

    text = re.sub(r'DIFile\(filename: ("[^"]*"), directory: ("[^"]*")', whole_path, text)
    return LlvmProgram(text, function.location.file, Conventions(library_folders))


class KernelReader(Inliner):
    """Make the parameters, then call `inline` and `kernel`."""

    def __init__(self, program: LlvmProgram, function: DeviceFunction) -> None:
        self.builder = Builder(function.location)
        super().__init__(program, self.builder)
        self._function = function
        self._sources = function.with_callees()
        self._sites: dict[tuple[str, tuple[Frame, ...]], SourceSite | None] = {}
        self.parameters: dict[str, Parameter] = {}

    def scalar(self, name: str, kind: Type, signed: bool = True) -> Value:
        """A second request for one name gives the same value."""
        if name not in self.parameters:
            self.parameters[name] = Parameter(name, Register(name, kind), signed, position=len(self.parameters))
        return self.builder.resize(self.parameters[name].register, kind, signed)

    def pointer(self, name: str, dtype: str) -> Value:
        register, element = self.scalar(name, POINTER), element_of(dtype)
        alignment = element.fields[0].type.size
        self.parameters[name].pointee = Allocation(name, "global", None, alignment, element, is_argument=True)
        return register

    def inline(self, symbol: str, arguments: Sequence[list[Value]]) -> None:
        try:
            self.inline_kernel(symbol, self._function.name, list(arguments))
        except UnreadableError as problem:
            raise UndecidedError(f"{problem} is not modelled", self.builder.location) from problem
        except UndecidedError as problem:
            raise UndecidedError(problem.reason, problem.location or self.builder.location) from problem

    def draft(self, max_threads: int) -> Kernel:
        """For a front end's own passes. The steps that can be taken only once are left to `kernel`."""
        parameters = list(self.parameters.values())
        registers = {parameter.register for parameter in parameters}
        run_rounds(self.builder, self.symbols.local_scalars, self.variables, registers)
        blocks = pruned_graph(self.builder.entry).order
        draft = Kernel("", self._function.location, parameters, [], blocks, max_threads)
        draft.allocations = list(
            {
                value.allocation: None
                for each in draft.instructions()
                for value in each.operands()
                if type(value) is Address
            }
        )
        return draft

    def kernel(self, name: str, max_threads: int | None = None) -> Kernel:
        parameters = list(self.parameters.values())
        registers = {parameter.register for parameter in parameters}
        blocks = simplify(self.builder, self.symbols.local_scalars, self.variables, registers)
        kernel = Kernel(name, self._function.location, parameters, [], blocks, max_threads)
        name_parts(kernel, self.symbols.describe_local)
        settle_open_calls(kernel)
        return kernel

    def _move_to(self, activation: Activation, reference: str) -> None:
        if (reference, activation.stack) not in self._sites:
            self._sites[reference, activation.stack] = self._site(reference, activation.stack)
        activation.site = self._sites[reference, activation.stack] or activation.site

    def _site(self, reference: str | None, outer: tuple[Frame, ...]) -> SourceSite | None:
        """The innermost place in the user's code, with the inlined calls that lead to it."""
        frames, debug = [], self._program.debug
        while reference:
            file, line, column = debug.position(reference)
            for source in self._sources:
                if source.location.file == file.name and source.location.line <= line <= source.last_line:
                    frames.append(Frame(source.name, file.name, line, column))
                    break
            reference = debug.node(reference).get("inlinedAt")
        return SourceSite(Location(*frames[0][1:], (*frames[1:], *outer)), frames[0].function) if frames else None
