"""The specialisations under which a Triton launch is checked.

Triton compiles anew for each pattern of arguments that are 1, multiples of 16 or aligned to 16 bytes, and lays tiles
out differently for each. The least specialised kernel is checked for all values. The most specialised one has every
size that can be a multiple of 16 as one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from raceproof.core.expression import Expression, Name, Number
from raceproof.frontend.python.reading import element_of
from raceproof.frontend.triton.variants import TritonArgument, TritonVariant
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.project.buffers import displace
from raceproof.project.python.formulas import ONE, ZERO, in_c, interval, operation, variables_in
from raceproof.project.python.launches import WrapperLaunch, launch_of
from raceproof.project.python.records import ConstantArgument, LaunchRecord, ScalarArgument, TensorArgument
from raceproof.project.specialisations import BOTH, LEAST, MOST

LARGEST_SIZE = 2**30  # a listed default: nearer to 2^31, even `tl.cdiv` overflows


@dataclass(frozen=True)
class TritonCheck:
    name: str
    variant: TritonVariant
    started: WrapperLaunch
    notes: tuple[str, ...]

    def load(self) -> tuple[Kernel, Launch]:
        from raceproof.frontend.triton.reader import load_variant

        kernel, threads, shared_bytes, premises, maps = load_variant(self.variant, self.name)
        launch = self.started.launch
        launch = replace(launch, block=(threads, 1, 1), shared_bytes=shared_bytes, premises=launch.premises + premises)
        launch = replace(launch, tensor_maps=maps, cluster=(1, 1, 1))
        return displace(kernel, self.started.displacements), launch


def triton_checks(record: LaunchRecord, name: str, capability: int) -> Iterator[TritonCheck]:
    least, most = (_Specialisation(record, is_most) for is_most in (False, True))
    for each, note in [(least, None)] if least.arguments == most.arguments else [(least, LEAST), (most, MOST)]:
        options = {
            key: value.choices[0] for key, value in record.arguments.items() if isinstance(value, ConstantArgument)
        }
        options = {key: value for key, value in options.items() if key not in record.parameters}
        options |= {key: record.arguments[key][0][0] for key in ("num_warps", "num_stages") if key in record.arguments}
        own = replace(record, knowledge=each.knowledge, premises=record.premises + (BOTH,) * bool(note))
        variant = TritonVariant(record.function, each.arguments, options, capability)
        launch, displacements = launch_of(own, each.scalars, each.unaligned)
        limits = [limit for limit in each.limits if not variables_in(limit) & launch.arguments.keys()]
        started = WrapperLaunch(replace(launch, assumptions=(*launch.assumptions, *limits)), displacements)
        yield TritonCheck(name, variant, started, (note,) if note else ())


class _Specialisation:
    def __init__(self, record: LaunchRecord, is_most: bool) -> None:
        self._record, self._is_most = record, is_most
        self.knowledge = record.knowledge.copy()
        self.scalars: dict[str, Expression | float] = {}
        self.limits: list[Expression] = []
        self.unaligned: set[str] = set()
        self.arguments = tuple(map(self._argument, record.parameters))

    def _is_multiple(self, value: Expression, divisor: int, may_choose: bool) -> bool:
        """Whether it always is one, or else is made one here."""
        remainder = operation("mod", value, Number(divisor))
        if not self.knowledge.allows(operation("!=", remainder, ZERO)):
            return True
        fact = operation("==", operation("%", value, Number(divisor)), ZERO)
        return self._is_most and may_choose and self.knowledge.allows(fact) and self.knowledge.add(fact)

    def _argument(self, name: str) -> TritonArgument:
        match argument := self._record.arguments[name]:
            case ConstantArgument():
                return TritonArgument(name, "constexpr", value=argument.choices[0])
            case ScalarArgument():
                return self._scalar(name, argument)
            case TensorArgument() if argument.block:
                return self._descriptor(name, argument)
            case TensorArgument():
                step = max(16 // element_of(argument.dtype).size, 1)
                is_aligned = self._is_most or argument.allocated_at is not None
                is_aligned = is_aligned and self._is_multiple(argument.offset, step, True)
                self.unaligned |= set() if is_aligned else {name}
                storages = [getattr(each, "storage", None) for each in self._record.arguments.values()]
                is_zeroed = (
                    argument.contents == (0, 1) and "int" in argument.dtype and storages.count(argument.storage) == 1
                )
                return TritonArgument(
                    name, "pointer", argument.dtype, None, is_aligned and argument.is_specialised, is_zeroed
                )
        return TritonArgument(name, "tuple", value=tuple(map(self._argument, argument.members)))

    def _scalar(self, name: str, argument: ScalarArgument) -> TritonArgument:
        dtype, value, steers, is_specialised = argument
        is_specialised &= "int" in dtype
        if (
            isinstance(value, tuple)
            and is_specialised
            and dtype == "int32"
            and in_c(value, self.knowledge.bounds) == ONE
        ):
            return TritonArgument(name, "constexpr", value=1)
        if value is not None:
            self.scalars[name] = value
        if isinstance(value, tuple) and steers and dtype == "int32":
            low, high = interval(value, self.knowledge.bounds)
            self.limits += [operation("<=", Name(name), Number(LARGEST_SIZE))] * (low < LARGEST_SIZE < high)
        is_multiple = isinstance(value, tuple) and is_specialised and self._is_multiple(value, 16, steers)
        return TritonArgument(name, "scalar", dtype, None, is_multiple)

    def _descriptor(self, name: str, tensor: TensorArgument) -> TritonArgument:
        for part, values in (("shape", tensor.shape), ("stride", tensor.strides)):
            self.scalars |= {f"{name}.{part}_{axis}": value for axis, value in enumerate(values)}
        self.limits += [
            operation("<=", Name(f"{name}.shape_{n}"), Number(LARGEST_SIZE)) for n in range(len(tensor.shape))
        ]
        block = tuple(in_c(size, self.knowledge.bounds)[0] for size in tensor.block)
        return TritonArgument(name, "descriptor", tensor.dtype, block)
