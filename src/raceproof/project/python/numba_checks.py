"""A launch of a Numba kernel, with the shapes of its arrays as arguments."""

from dataclasses import dataclass, replace

from raceproof.core.expression import Expression, Number
from raceproof.frontend.numba.compiler import NumbaArgument
from raceproof.frontend.numba.reader import extent_names, load_kernel
from raceproof.frontend.python.functions import DeviceFunction
from raceproof.frontend.python.reading import element_of
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch
from raceproof.project.buffers import displace
from raceproof.project.python.formulas import operation
from raceproof.project.python.launches import WrapperLaunch, launch_of
from raceproof.project.python.records import LaunchRecord, ScalarArgument, TensorArgument


@dataclass(frozen=True)
class NumbaCheck:
    name: str
    function: DeviceFunction
    arguments: tuple[NumbaArgument, ...]
    capability: int
    started: WrapperLaunch
    notes: tuple[str, ...] = ()

    def load(self) -> tuple[Kernel, Launch]:
        kernel = load_kernel(self.function, self.arguments, self.capability, self.name)
        return displace(kernel, self.started.displacements), self.started.launch


def numba_check(record: LaunchRecord, name: str, capability: int) -> NumbaCheck | str:
    """A string says why there is none."""
    arguments, scalars = [], dict[str, Expression | float]()
    for parameter in record.parameters:
        match argument := record.arguments[parameter]:
            case ScalarArgument(dtype, value):
                arguments.append(NumbaArgument(parameter, dtype))
                scalars |= {} if value is None or "complex" in dtype else {parameter: value}
            case TensorArgument(dtype):
                arguments.append(NumbaArgument(parameter, dtype, len(argument.shape), argument.layout))
                scalars.update(zip(extent_names(parameter, len(argument.shape)), argument.shape, strict=True))
                for axis, stride in enumerate(argument.strides if argument.layout == "A" else ()):
                    scalars[f"{parameter}.strides[{axis}]"] = operation("*", stride, Number(element_of(dtype).size))
            case _:
                return f"{parameter} is neither a number nor an array, which is not modelled"
    if "gridDim.x" not in record.sizes:
        record = replace(record, sizes={})
    return NumbaCheck(name, record.function, tuple(arguments), capability, launch_of(record, scalars, set()))
