"""The specialisations under which a Triton launch is checked.

Triton compiles anew for each pattern of arguments that are 1, multiples of 16 or aligned to 16 bytes, and lays tiles
out differently for each. The least specialised kernel is checked for all values. The most specialised one has every
size that can be a multiple of 16 as one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from raceproof.core.expression import Expression, Name, Number, variables_in
from raceproof.frontend.python.reading import element_of
from raceproof.frontend.triton.variants import TritonArgument, TritonVariant
from raceproof.host.launches import fixed_values, with_values
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.project.buffers import displace
from raceproof.project.python.formulas import ONE, ZERO, in_c, interval, operation, value_at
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

        kernel, threads, shared_bytes, premises, maps = load_variant(self.variant, self.name, self._are_apart())
        launch = self.started.launch
        launch = replace(launch, examples=tuple(replace(each, block=(threads, 1, 1)) for each in launch.examples))
        launch = replace(launch, block=(threads, 1, 1), shared_bytes=shared_bytes, premises=launch.premises + premises)
        launch = replace(launch, tensor_maps=maps, cluster=(1, 1, 1))
        return displace(kernel, self.started.displacements), launch

    def _are_apart(self) -> bool:
        return not (self.started.launch.aliases or self.started.displacements)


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
        launch = replace(
            launch, assumptions=(*launch.assumptions, *limits), examples=_short_rows(own, each.scalars, launch)
        )
        yield TritonCheck(name, variant, WrapperLaunch(launch, displacements), (note,) if note else ())


def _short_rows(record: LaunchRecord, scalars: Mapping[str, Expression | float], launch: Launch) -> tuple[Launch, ...]:
    """A launch that fills three quarters of a tile of `next_power_of_2(n)` elements.

    The wrapper rounds `n` up because it need not fill the tile. That it does is no condition: the kernel lacks a mask.
    """
    knowledge, rounded = record.knowledge.copy(), set[str]()
    for power, size in knowledge.powers.items():
        low, high = knowledge.bounds[power]
        if low == high >= 4 and knowledge.allows(fact := operation("==", size, Number(low // 4 * 3))):
            knowledge.add(fact)
            rounded |= variables_in(size)
    for size in record.sizes.values() if rounded else ():
        if knowledge.allows(fact := operation("==", size, Number(2))):
            knowledge.add(fact)
    values = {name: low for name, (low, high) in knowledge.bounds.items() if low == high}
    known = {name: each for name, each in {**scalars, **record.sizes}.items() if isinstance(each, tuple)}
    fixed = {name: value_at(each, values) for name, each in known.items() if variables_in(each) <= values.keys()}
    is_sure = rounded and not launch.doubt and knowledge.example()
    return (with_values(Launch(), {**fixed, **fixed_values(launch)}),) if is_sure else ()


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
