"""What `@triton.jit`, `@triton.autotune`, `@triton.heuristics` and `@cuda.jit` make of a function, and its launches."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from raceproof.project.python.execution import now
from raceproof.project.python.integers import gpu_property
from raceproof.project.python.iterators import DictionaryView, items_of
from raceproof.project.python.objects import OPEN_KEYWORDS, LibraryObject, UserFunction, open_keyword
from raceproof.project.python.open_values import OpenValue, settled
from raceproof.project.python.shapes import require
from raceproof.project.python.tensors import as_tensor

Language = Literal["Triton", "Numba"]
_CONFIG_OPTIONS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1, "maxnreg": None, "pre_hook": None}


@dataclass
class Tuning:
    configs: Any
    prune: Any = None


@dataclass(eq=False)
class DeviceKernel:
    language: Language
    function: UserFunction
    options: dict[str, Any]
    layers: tuple[Tuning | dict[str, Any], ...] = ()  # autotuners and heuristics, outermost first
    fixed: dict[str, Any] = field(default_factory=dict)  # the options of a kernel that `warmup` compiled

    @property
    def node(self) -> ast.FunctionDef:
        assert isinstance(self.function.node, ast.FunctionDef)
        return self.function.node

    def __getitem__(self, grid: Any) -> Any:
        return partial(self.launch, grid)

    def untuned(self) -> list[str]:
        """The parameters that neither an autotuner nor a heuristic sets."""
        tuned = {name for each in self.layers for name in _set_by(each)}
        return [each.arg for each in self.function.parameters if each.arg not in tuned]

    def launch(self, grid: Any, /, *arguments: Any, **named: Any) -> OpenValue:
        names = [each.arg for each in self.function.parameters]
        positional = dict(zip(names, map(settled, arguments), strict=False))
        if (rest := named.pop(OPEN_KEYWORDS, None)) is not None:
            given = {**self.function.defaults, **positional, **named}
            named |= {name: open_keyword(name, rest) for name in self.untuned() if name not in given}
        given = {**self.fixed, **{name: settled(value) for name, value in named.items()}}
        now().memo["record"](self, grid, self._configured(self.layers, positional, given))
        return CompiledKernel(self)

    def _configured(
        self, layers: tuple[Tuning | dict[str, Any], ...], positional: dict[str, Any], named: dict[str, Any]
    ) -> Iterator[tuple[dict[str, Any], tuple[str, ...]]]:
        """All arguments and options under each configuration, with the names that the configuration sets."""
        if not layers:
            yield {**self.function.defaults, **positional, **named}, ()
        elif isinstance(layer := layers[0], dict):
            for name, rule in DictionaryView(layer, "items"):
                named = {**named, name: rule({**self.function.defaults, **positional, **named})}
            yield from self._configured(layers[1:], positional, named)
        else:
            for each in _pruned(layer, positional, named):
                own = {name: each.members[name] for name in ("num_warps", "num_stages", "num_ctas")}
                own = {**each.members["kwargs"], **own}
                if callable(hook := each.members["pre_hook"]):
                    hook({**positional, **named, **own})
                for values, tuned in self._configured(layers[1:], positional, {**named, **own}):
                    yield values, (*own, *tuned)

    def _run(self, *arguments: Any, grid: Any, warmup: Any = False, **named: Any) -> OpenValue:
        return CompiledKernel(self) if warmup else self.launch(grid, *arguments, **named)

    def member(self, name: str) -> Any:
        match name:
            case "fn":
                return replace(self, layers=self.layers[1:]) if self.layers else self.function
            case "run":
                return self._run
            case "warmup":
                options = ("num_warps", "num_stages", "num_ctas")
                return lambda *_, **named: replace(self, fixed={key: named[key] for key in options if key in named})
            case "forall":
                return lambda count, tpb=0, *_, **__: self[_for_all(count, tpb)]
            case "n_regs":
                return gpu_property("registers", (1, 255))
            case "metadata":
                return LibraryObject(shared=gpu_property("shared_bytes", (0, 1 << 18)))
            case "__getitem__":
                return self.__getitem__
            case "specialize":
                return lambda *_: self
        return OpenValue(name, is_guess=True)


class CompiledKernel(OpenValue):
    """What a launch returns, which can be launched again."""

    def __init__(self, kernel: DeviceKernel) -> None:
        super().__init__("compiled", is_guess=True)
        self._kernel = kernel

    def __getitem__(self, grid: Any) -> Any:
        return self._kernel[grid]


def _set_by(layer: Tuning | dict[str, Any]) -> list[str]:
    configs = getattr(layer, "configs", None)
    first = configs[0] if isinstance(configs, list) and configs else None
    return list(layer if isinstance(layer, dict) else getattr(first, "members", {}).get("kwargs", ()))


def _for_all(count: Any, threads: Any) -> tuple[Any, Any]:
    if isinstance(threads, int) and not threads:
        threads = OpenValue("threads").as_integer()
        require((threads >= 1) & (threads <= 1024))
    return (count + (threads - 1)) // threads, threads


def _pruned(tuning: Tuning, positional: dict[str, Any], named: dict[str, Any]) -> list[LibraryObject]:
    configs = items_of(tuning.configs) or [config({})]
    kept = tuning.prune(list(configs), positional, **named) if callable(tuning.prune) and configs[1:] else configs
    if isinstance(kept, OpenValue) or not (tuning.prune is None or callable(tuning.prune)):
        now().premises["early_config_prune returns some of the configurations that it is given"] = None
    configs = configs if isinstance(kept, OpenValue) else items_of(kept)
    tables = [each.members.get("kwargs") if isinstance(each, LibraryObject) else None for each in configs]
    if not all(isinstance(each, dict) and id(each) not in now().spoiled for each in tables):
        raise TypeError(configs)
    return configs


def jit(language: Language, /, function: Any = None, **options: Any) -> Any:
    if isinstance(function, UserFunction) and isinstance(function.node, ast.FunctionDef):
        return DeviceKernel(language, function, options)
    return partial(jit, language, **options, **({} if function is None else {"signature": function}))


def _layered(layer: Tuning | dict[str, Any], kernel: DeviceKernel) -> DeviceKernel:
    return replace(kernel, layers=(layer, *kernel.layers))


def keep_hooks(*hooks: Any, **named: Any) -> None:
    """Triton calls them later, with arguments of its own."""
    now().memo.setdefault("wrapped", []).extend(
        each for each in (*hooks, *named.values()) if isinstance(each, UserFunction)
    )


def autotune(configs: Any, key: Any = (), prune_configs_by: Any = None, *rest: Any, **named: Any) -> Any:
    keep_hooks(*rest, **named)
    prune = prune_configs_by.get("early_config_prune") if isinstance(prune_configs_by, dict) else None
    return partial(_layered, Tuning(configs, prune))


def heuristics(values: Any) -> Any:
    return partial(_layered, values if isinstance(values, dict) else Tuning(values))


def config(kwargs: Any, *options: Any, **named: Any) -> LibraryObject:
    made = LibraryObject(
        kwargs=kwargs, **{**_CONFIG_OPTIONS, **dict(zip(_CONFIG_OPTIONS, options, strict=False)), **named}
    )
    made.members["all_kwargs"] = lambda: {**kwargs, **{name: made.members[name] for name in _CONFIG_OPTIONS}}
    return made


class HostDescriptor(LibraryObject):
    """Triton's `TensorDescriptor`, with what its constructor checks."""

    class_name = "TensorDescriptor"

    def __init__(self, base: Any, shape: Any, strides: Any, block_shape: Any, padding: Any = "zero") -> None:
        base, strides = as_tensor(base), items_of(strides)
        super().__init__(base=base, shape=items_of(shape), strides=strides, block_shape=block_shape, padding=padding)
        for stride in strides[:-1]:
            require(stride % max(16 // base.dtype.itemsize, 1) == 0)
        require(strides[-1] == 1)

    @classmethod
    def from_tensor(cls, tensor: Any, block_shape: Any, padding: Any = "zero") -> "HostDescriptor":
        tensor = as_tensor(tensor)
        return cls(tensor, tensor.shape.unpacked(len(block_shape), False), tensor.stride(), block_shape, padding)
