"""Models of what wrappers take from torch, NumPy, Triton and Numba. The GPU is NVIDIA's, of the chosen architecture."""

import contextlib
import importlib.metadata
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from raceproof.frontend.python.functions import Constexpr, LibraryName
from raceproof.project.python import kernels
from raceproof.project.python.element_types import ElementType, type_name
from raceproof.project.python.escapes import (
    derived,
    from_keeper,
    holds_code,
    may_overlap,
    places_in,
    reachable,
    spoil,
    unknown_result,
)
from raceproof.project.python.execution import DECIDED, now
from raceproof.project.python.files import KEEP_NO_TENSORS
from raceproof.project.python.integers import Integer, Real, ceiling_division, gpu_property, next_power_of_2
from raceproof.project.python.members import plain
from raceproof.project.python.objects import Inherited, LibraryObject, Namespace, UserClass, UserFunction, UserObject
from raceproof.project.python.open_values import UNSET, OpenValue, settled
from raceproof.project.python.places import root
from raceproof.project.python.python_builtins import BUILTINS, STANDARD_LIBRARY
from raceproof.project.python.shapes import require
from raceproof.project.python.snapshots import Snapshot
from raceproof.project.python.storages import forget_contents
from raceproof.project.python.tensor_functions import library_function
from raceproof.project.python.tensor_makers import MAKERS, NUMPY_SCALARS
from raceproof.project.python.tensors import Device, TensorView, allocated, as_tensor

_KEEP_FUNCTIONS = ("compile", "script", "no_grad", "inference_mode", "disable", "wraps")
_USUAL_MULTIPROCESSORS = 108
_BENCHMARKS = re.compile("do_bench|timeit")  # these call their function at once, and keep nothing
_PURE = ("math", "operator", "functools", "itertools", "heapq", "bisect", "collections", "copy", "re", "statistics")
_READ_LISTS = ("functional", "linalg", "nn", "testing")  # these modules change no list that they are given
_REFLECTS = re.compile(r"(unittest\.)?mock\.patch$|importlib\.reload")
_OTHER_VENDOR = re.compile(r"[._](?:npu|xpu|mlu|mps|mtia|hpu|musa|rocm)[._](?:is_)?available$")
_triton_version = cache(partial(importlib.metadata.version, "triton"))
_ON_DEFAULT_DEVICE = ("empty", "zeros", "ones", "full", "rand", "randn", "randint", "randperm", "arange")
_NUMPY = MAKERS["numpy"]


def _multiprocessors() -> Any:
    if "multiprocessors" not in now().memo:
        count = now().memo["multiprocessors"] = gpu_property("multiprocessors", (1, 1024))
        now().knowledge.preferred[str(count.expression[0])] = _USUAL_MULTIPROCESSORS
    return now().memo["multiprocessors"]


def _capability(*_: Any, **__: Any) -> tuple[int, int]:
    now().premises[f"the wrapper finds a GPU of sm_{now().capability}, which --arch overrides"] = None
    return divmod(now().capability, 10)


def _properties(*_: Any, **__: Any) -> LibraryObject:
    major, minor = divmod(now().capability, 10)
    return LibraryObject(multi_processor_count=_multiprocessors(), major=major, minor=minor, warp_size=32)


def _driver_properties(_: Any) -> dict[str, Any]:
    limits = {name: gpu_property(name, (1, 1 << 20)) for name in ("max_num_regs", "max_shared_mem")}
    return {"multiprocessor_count": _multiprocessors(), "warpSize": 32, **limits}


def _to_device(source: Any, stream: Any = 0, copy: Any = True, to: Any = None) -> TensorView:
    if settled(to) is not None:
        return as_tensor(to)._in_place(None)
    array: TensorView = _NUMPY["asarray"](source)
    if not array._storage.home:
        now().premises["an input that the wrapper copies to the device is on the host"] = None
    return array if array._storage.home == "device" else _as_numbas(array.clone())


def _as_numbas(array: TensorView) -> TensorView:
    array._storage.follows_numpy = array._storage.is_numbas = True
    return array._at("device")


def _on_device(maker: str, *arguments: Any, **options: Any) -> Any:
    return _as_numbas(library_function(f"numpy.{maker}", *arguments, **options))


def _pinned(maker: str, *arguments: Any, **options: Any) -> Any:
    return _on_device(maker, *arguments, **options)._at("numpy")


def _returning(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


_MODELS: dict[str, Any] = {
    **STANDARD_LIBRARY,
    "triton.jit": partial(kernels.jit, "Triton"),
    "triton.autotune": kernels.autotune,
    "triton.heuristics": kernels.heuristics,
    "triton.Config": kernels.config,
    "triton.cdiv": lambda left, right: ceiling_division(plain(left), plain(right)),
    "triton.next_power_of_2": lambda value: next_power_of_2(plain(value)),
    "triton.set_allocator": kernels.keep_hooks,
    "triton.runtime.driver.active.get_active_torch_device": _returning(Device()),
    "triton.runtime.driver.active.get_current_target": lambda: LibraryObject(
        backend="cuda", arch=now().capability, warp_size=32
    ),
    "triton.runtime.driver.active.utils.get_device_properties": _driver_properties,
    "triton.tools.tensor_descriptor.TensorDescriptor.from_tensor": kernels.HostDescriptor.from_tensor,
    "torch.version.hip": None,
    "torch.device": lambda kind, *_: Device("cpu" if isinstance(kind, str) and kind == "cpu" else "cuda"),
    "torch.cuda.is_available": _returning(True),
    "torch.cuda.current_device": lambda: Device().index,
    "torch.is_tensor": lambda value: BUILTINS["isinstance"](value, LibraryName("torch.Tensor")),
    **dict.fromkeys(("torch._check", "torch._assert"), lambda test, *_: require(test)),
    "torch.cuda.get_device_capability": _capability,
    "torch.cuda.get_device_properties": _properties,
    "torch.library.wrap_triton": lambda kernel: kernel,
    "numba.cuda.jit": partial(kernels.jit, "Numba"),
    **dict.fromkeys(("numba.jit", "numba.njit"), partial(kernels.jit, "Numba", device=True)),
    "numba.cuda.to_device": _to_device,
    **dict.fromkeys(("numba.cuda.as_cuda_array", "numba.cuda.from_cuda_array_interface"), as_tensor),
    **{f"numba.cuda.{kind}_array": partial(_on_device, "empty") for kind in ("device", "managed", "mapped")},
    **{f"numba.cuda.{kind}_array_like": partial(_on_device, "empty_like") for kind in ("device", "mapped")},
    **{f"numba.cuda.pinned_array{like}": partial(_pinned, f"empty{like}") for like in ("", "_like")},
    "numba.cuda.is_available": _returning(True),
    "numba.cuda.synchronize": _returning(None),
    "numba.cuda.get_current_device": lambda: LibraryObject(MULTIPROCESSOR_COUNT=_multiprocessors(), WARP_SIZE=32),
}
_OTHER_SPELLINGS = {
    "triton.runtime.jit": "triton.jit", "triton.runtime.Config": "triton.Config",
    "triton.runtime.autotune": "triton.autotune", "triton.runtime.driver.driver": "triton.runtime.driver",
}  # fmt: skip


def named(path: str) -> Any:
    path = _OTHER_SPELLINGS.get(path, path)
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    if path == "triton.__version__":
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            return _triton_version()
    if package in MAKERS and path == f"{package}.{last}" and (dtype := type_name(last)):
        return ElementType(dtype)
    return _MODELS[path] if path in _MODELS and not callable(_MODELS[path]) else LibraryName(path)


def starred(module: LibraryName, name: str) -> Any:
    """For `from numba import *`."""
    is_known = f"{module.path}.{name}" in _MODELS or type_name(name) or (module.path, name) == ("numba", "cuda")
    return named(f"{module.path}.{name}") if is_known and name not in BUILTINS else UNSET


def call(path: str, /, *arguments: Any, **options: Any) -> Any:
    package, last = path.partition(".")[0], path.rpartition(".")[2]
    if path in _MODELS:
        models = [_MODELS.get(each.path, each) if isinstance(each, LibraryName) else each for each in arguments]
        return _MODELS[path](*(models if package == "functools" else arguments), **options)
    if _OTHER_VENDOR.search(path):
        return False
    if package == "triton" and last == "constexpr":
        return Constexpr(plain(arguments[0]))
    if package == "triton" and last == "TensorDescriptor":
        return kernels.HostDescriptor(*arguments, **options)
    if package == "numba" and (dtype := type_name(last)):
        return scalar(ElementType(dtype), *arguments)
    if _REFLECTS.match(path):
        now().give_up(path)
    is_private = "._" in path.rpartition(".")[0]
    given = (*arguments, *options.values())
    if package in MAKERS and not is_private and not holds_code(*given):
        result = _placed(path, arguments, options)
        if isinstance(result, OpenValue) and path != f"torch.{last}":  # only there do the names tell what is written
            forget_contents(places_in(*given))
        if isinstance(result, OpenValue) and path.count(".") > 1 and path.split(".")[-2] not in _READ_LISTS:
            for each in [each for each in given if isinstance(each, list | dict)]:
                spoil(each, result)
        return result
    result = unknown_call(last, *arguments, **options)
    now().maybe_called |= {last} if now().memo["script"].stem.endswith(f"/{package}") else set()  # the file itself
    if isinstance(result, OpenValue) and package not in _PURE:
        undecide(result, *given)
    if (package in KEEP_NO_TENSORS and not is_private) or not isinstance(result, OpenValue):
        return result
    now().given_overlaps |= {each.name for each in now().escaped} if may_overlap(*given) else set()
    return from_keeper(result, root(f"package {package}"))


def undecide(*values: Any) -> None:
    """For what unknown code gives or changes, which may be anything even if it is given only constants."""
    for each in reachable(*values):
        if isinstance(each, OpenValue):
            each.follows_from -= {DECIDED}


def scalar(dtype: ElementType, value: Any = 0) -> Any:
    """`np.int32(n)`. Raises TypeError for an array, and for a type so narrow that numbers often wrap."""
    is_real = dtype.is_floating_point
    if not isinstance(plain(value), int | float | Integer | Real | OpenValue) or getattr(value, "is_tensor", False):
        raise TypeError(value)
    if not is_real and dtype.itemsize < 4:
        raise TypeError(value)
    now().premises[NUMPY_SCALARS] = None
    return BUILTINS["float" if is_real else "int"](value)


def _placed(path: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Calls a function of torch, NumPy or CuPy, and notes where its result lies."""
    package, known = path.partition(".")[0], len(now().storages)
    result = library_function(path, *arguments, **options)
    if not isinstance(result, TensorView) or result._storage.allocated_at is None:
        return result
    if result._storage not in now().storages[known:]:  # a view of an argument
        if result._storage.home != "numpy" or package == "numpy":
            return result
        return result._at("cpu") if package == "torch" else result.clone()._at("device")
    if package == "torch":
        device = options.get("device", "cpu" if path.endswith(_ON_DEFAULT_DEVICE) else None)
        is_cpu = isinstance(device, str | Device) and device in ("cpu", Device("cpu"))
        return result._at("cpu" if is_cpu else "" if device is None else "device")
    result._storage.follows_numpy = True
    return result._at("numpy" if package == "numpy" else "device")


def unknown_call(name: str, /, *arguments: Any, **options: Any) -> Any:
    match arguments:
        case [UserFunction() as function, *_] if _BENCHMARKS.match(name) and not function.parameters:
            before = Snapshot(function.scope)
            function()
            if not before.changes():  # so its later runs are alike
                return OpenValue(name, is_guess=True)
        case [UserFunction() as function] if "singledispatch" in name:
            now().give_up(name)
        case [UserFunction() as function] if re.search("cache|memo", name):
            return replace(function, results={})
        case [UserFunction() as function] if now().is_decorating or name in _KEEP_FUNCTIONS:
            now().memo.setdefault("wrapped", []).append(function)
            return function
        case [kernels.DeviceKernel() as kernel] if now().is_decorating or name == "capture_triton":
            return kernel
    return unknown_result(name, *arguments, *options.values())


def special_member(owner: Any, name: str) -> Any:
    """The members that torch's base classes and the kernels of both languages add."""
    if isinstance(owner, UserClass) and name == "apply" and owner.find(name) is UNSET:
        return partial(apply_function, owner)
    if isinstance(owner, kernels.DeviceKernel):
        return owner.member(name)
    if isinstance(owner, kernels.CompiledKernel) and name == "run":
        now().give_up("the launcher of a compiled kernel")
    if isinstance(owner, ElementType) and name == "type":
        return owner
    return UNSET


def apply_function(kind: UserClass, /, *arguments: Any, **options: Any) -> Any:
    """`torch.autograd.Function.apply`. The backward pass follows at once, with gradients like the results."""
    context = LibraryObject(needs_input_grad=OpenValue("needs_input_grad"))

    def save(*saved: Any) -> None:
        context.members["saved_tensors"] = context.arguments = saved

    context.members["save_for_backward"] = save
    if callable(setup := kind.find("setup_context")):
        setup(context, arguments, result := kind.find("forward")(*arguments, **options))
    else:
        result = kind.find("forward")(context, *arguments, **options)
    now().memo.setdefault("later", []).append(partial(_backward, kind, context, result))
    return result


def _backward(kind: UserClass, context: LibraryObject, result: Any) -> None:
    gradients = [
        allocated(each.shape, each.dtype, "any") if isinstance(each, TensorView) else OpenValue("gradient")
        for each in map(settled, result if isinstance(result, tuple) else (result,))
    ]
    for gradient in gradients:
        if isinstance(gradient, TensorView):
            gradient._storage.allocated_at = None
    if callable(backward := kind.find("backward")):
        backward(context, *gradients)


def parent_of(scope: Namespace, arguments: list[Any]) -> Any:
    """`super()`."""
    while scope.parent and not scope.parent.is_class:
        scope = scope.parent
    instance = arguments[-1] if arguments else next(iter(scope.variables.values()), None)
    lineage = instance.kind.lineage() if isinstance(instance, UserObject) else []
    members = getattr(arguments[0], "members", None) if arguments else scope.parent and scope.parent.variables
    own = next((n for n, each in enumerate(lineage) if each.members is members), None)
    if own is None or not isinstance(instance, UserObject):
        return derived("super", instance)
    return Inherited(instance, lineage[own + 1 :])
