"""Records the launches that a running program makes of Triton kernels, in place of making them on a GPU.

Unlike the rest of this package, it works on live objects. A tensor needs only `dtype` and `data_ptr()`. With torch's
`untyped_storage()`, or if it is a NumPy array, its length and what it shares with others are known too.
"""

import inspect
import linecache
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod
from types import ModuleType
from typing import Any
from unittest import mock

from raceproof.core.expression import Number
from raceproof.core.source import Location
from raceproof.frontend.python.functions import Constexpr, DeviceFunction, LibraryName, Unreadable
from raceproof.frontend.python.reading import element_of
from raceproof.project.python.device_code import global_names
from raceproof.project.python.element_types import type_name
from raceproof.project.python.records import (
    TRITON_OPTIONS,
    ConstantArgument,
    LaunchRecord,
    PassedArgument,
    ScalarArgument,
    TensorArgument,
    TupleArgument,
    annotated_type,
)

_PREMISE = "the launches that were captured are the only ones"


class LaunchRecorder:
    def __init__(self, interprets: bool) -> None:
        self.records: dict[str, LaunchRecord] = {}
        self._interprets = interprets
        self._tuned: tuple[str, ...] = ()
        self._is_trial = False  # of a configuration that only the check needs
        self._functions: dict[Any, DeviceFunction] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        from triton.runtime.autotuner import Autotuner
        from triton.runtime.jit import JITFunction

        def called(function: Any, *arguments: Any, **named: Any) -> Any:
            return _interpreted(function)(*arguments, **named)

        with (
            mock.patch.object(JITFunction, "run", lambda *given, **named: self._launch(*given, **named)),
            mock.patch.object(JITFunction, "__call__", called if self._interprets else JITFunction.__call__),
            mock.patch.object(Autotuner, "run", lambda *given, **named: self._tune(*given, **named)),
        ):
            yield

    def _tune(self, tuner: Any, /, *arguments: Any, **named: Any) -> None:
        """Every configuration is recorded, and the last is also interpreted."""
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configs, outer = list(tuner.prune_configs(named)), (self._tuned, self._is_trial)
        try:
            for config in configs:
                own = {name: value for name, value in config.all_kwargs().items() if value is not None}
                self._tuned, self._is_trial = (*outer[0], *own), outer[1] or config is not configs[-1]
                if config.pre_hook:
                    config.pre_hook({**tuner.nargs, **named, **own})
                tuner.best_config = config
                tuner.fn.run(*arguments, **named, **own)
        finally:
            self._tuned, self._is_trial = outer

    def _launch(self, kernel: Any, /, *arguments: Any, grid: Any, warmup: bool = False, **named: Any) -> None:
        if warmup:
            return
        bound = kernel.signature.bind(*arguments, **{name: named[name] for name in kernel.arg_names if name in named})
        bound.apply_defaults()
        sizes = (*(grid(dict(bound.arguments)) if callable(grid) else grid), 1, 1)[:3]
        if not all(sizes):
            return
        record = LaunchRecord("Triton", self._described(kernel), _caller(), tuple(kernel.arg_names), tuned=self._tuned)
        record.sizes = {f"gridDim.{axis}": Number(int(size)) for axis, size in zip("xyz", sizes, strict=True)}
        record.premises, record.is_captured = (_PREMISE,), True
        storages: dict[int, str] = {}
        for parameter in kernel.params:
            value = bound.arguments[parameter.name]
            if parameter.is_constexpr:
                record.arguments[parameter.name] = self._constant(record, parameter.name, value)
            else:
                self._add(record, parameter.name, value, parameter, storages)
        record.arguments |= {name: ConstantArgument((named[name],)) for name in TRITON_OPTIONS if name in named}
        self.records.setdefault(repr(record), record)
        if self._interprets and not self._is_trial:
            with warnings.catch_warnings(action="ignore"), _language_for_interpreting():
                _interpreted(kernel).run(*arguments, grid=grid, warmup=False, **named)

    def _constant(self, record: LaunchRecord, name: str, value: Any) -> ConstantArgument:
        if (known := self._value(getattr(value, "value", value))) == Unreadable():
            record.problem = f"the {type(value).__name__} that is passed for {name} is not modelled"
        return ConstantArgument((known,))

    def _add(self, record: LaunchRecord, name: str, value: Any, parameter: Any, storages: dict[int, str]) -> None:
        is_specialised = not (parameter.do_not_specialize or parameter.do_not_specialize_on_alignment)
        stated = annotated_type(f"tl.{parameter.annotation_type.replace('i', 'int').replace('fp', 'float')}")
        found: PassedArgument
        if hasattr(value, "block_shape"):
            parts = (
                tuple(Number(int(size)) for size in each) for each in (value.shape, value.strides, value.block_shape)
            )
            shape, strides, block = parts
            found = _tensor(value.base, storages)._replace(shape=shape, strides=strides, block=block)
        elif hasattr(value, "data_ptr") or getattr(value, "shape", ()) != ():
            found = _tensor(value, storages)._replace(is_specialised=is_specialised)
        elif isinstance(value, tuple):
            found = TupleArgument(tuple(f"{name}_{number}" for number in range(len(value))))
            for member, each in zip(found.members, value, strict=True):
                self._add(record, member, each, parameter, storages)
        elif isinstance(value, float):
            found = ScalarArgument(stated or "float32", value)
        elif isinstance(value, int):
            dtype = "bool" if isinstance(value, bool) else "int32" if -(2**31) <= value < 2**31 else "int64"
            found = ScalarArgument(stated or dtype, Number(int(value)), False, is_specialised)
        else:
            found = self._constant(record, name, value)
        record.arguments[name] = found

    def _described(self, kernel: Any) -> DeviceFunction:
        if kernel.fn not in self._functions:
            code, line = kernel.fn.__code__, kernel.def_file_line_number
            text, last = (
                "".join(linecache.getlines(code.co_filename)),
                kernel.starting_line_number + len(kernel.raw_src),
            )
            made = DeviceFunction(kernel.fn.__name__, Location(_shown(code.co_filename), line), last - 1, text)
            self._functions[kernel.fn] = made
            made.options = {"noinline": kernel.noinline}
            made.defaults = {each.name: self._value(each.default) for each in kernel.params if each.has_default}
            scope = kernel.get_capture_scope()
            for name, members in global_names(made.definition()).items():
                made.names |= {name: self._value(scope[name], members)} if name in scope else {}
        return self._functions[kernel.fn]

    def _value(self, value: Any, members: set[str] | None = None) -> Any:
        import triton
        import triton.language as tl

        home = value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", ""))
        match value:
            case None | bool() | int() | float() | str() if not home.startswith("triton"):
                return value
            case tl.constexpr():
                return Constexpr(self._value(value.value))
            case tl.dtype():
                return LibraryName(f"triton.language.{value.codegen_name()}")
            case tuple() | list():
                return tuple(map(self._value, value))
            case _ if home.partition(".")[0] in ("triton", "math") and hasattr(value, "__name__"):
                return LibraryName(home if isinstance(value, ModuleType) else f"{home}.{value.__name__}")
            case triton.JITFunction():
                return self._described(value)
            case ModuleType() if members:
                found = {name: self._value(getattr(value, name)) for name in sorted(members) if hasattr(value, name)}
                return {name: each for name, each in found.items() if each != Unreadable()}
        return Unreadable()


def _interpreted(function: Any) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function.fn)


@contextmanager
def _language_for_interpreting() -> Iterator[None]:
    """Triton's interpreter rewrites the language and puts only part of it back. The check then needs it to compile."""
    import triton
    import triton.language as tl

    owners = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base)
    saved = [(owner, dict(vars(owner))) for owner in owners]
    try:
        for name, member in list(vars(tl.tensor).items()):
            if isinstance(member, triton.JITFunction):  # only the compiler binds a method such as `x.sum()`
                setattr(tl.tensor, name, partialmethod(lambda own, call, *a, **k: call(own, *a, **k), member))
        yield
    finally:
        for owner, members in saved:
            for name in vars(owner).keys() - members.keys():
                if not isinstance(getattr(owner, name), ModuleType):
                    delattr(owner, name)
            for name in [name for name, member in members.items() if vars(owner).get(name) is not member]:
                setattr(owner, name, members[name])


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative


def _caller() -> Location:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("triton", "raceproof"):
        frame = frame.f_back
    assert frame
    return Location(_shown(frame.f_code.co_filename), frame.f_lineno)


def _tensor(tensor: Any, storages: dict[int, str]) -> TensorArgument:
    dtype = type_name(str(tensor.dtype).rpartition(".")[2].replace("fp", "float").replace("bf16", "bfloat16")) or "int8"
    size, is_exact = element_of(dtype).size, True
    if hasattr(tensor, "untyped_storage"):
        address, start, length = (
            tensor.data_ptr(),
            tensor.untyped_storage().data_ptr(),
            tensor.untyped_storage().nbytes(),
        )
    elif hasattr(tensor, "ctypes"):
        whole = tensor.base if hasattr(tensor.base, "ctypes") else tensor
        address, start, length = tensor.ctypes.data, whole.ctypes.data, whole.nbytes
    else:
        address = start = tensor.data_ptr()
        length, is_exact = size * (tensor.numel() if hasattr(tensor, "numel") else 0), hasattr(tensor, "numel")
    # A tensor with no address, as on torch's `meta` device, shares nothing.
    storage = storages.setdefault(start or -id(tensor), f"storage{len(storages)}")
    return TensorArgument(dtype, storage, Number((address - start) // size), Number(length // size), is_exact)
