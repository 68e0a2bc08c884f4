"""The attributes of a kernel and of a launch: how much shared memory it may have, and the size of its clusters.

    if (bytes > 48 * 1024) cudaFuncSetAttribute(k, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);

Each kernel's limit is a cell of the state, so here it becomes `bytes > 49152 ? bytes : NOT_RAISED`. The cell starts
lost if a function that this run never calls may have set it.
"""

from collections.abc import Callable

from raceproof.host import build, layouts, terms
from raceproof.host.memory import HostMemory
from raceproof.host.origins import Origin
from raceproof.host.program import ATTRIBUTE_SETTERS
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm

NOT_RAISED = terms.constant(32, -1)
NO_CLUSTERS: tuple[HostTerm, ...] = (terms.constant(32, 1),) * 3
MAX_ATTRIBUTES = 8

_MAX_DYNAMIC_SHARED = terms.constant(32, 8)  # of `cudaFuncAttribute`, as are the next
_REQUIRED_CLUSTER = (11, 12, 13)
_CLUSTER, _PREFERRED_CLUSTER = 4, 11  # of `cudaLaunchAttributeID`
_ATTRIBUTE_BYTES = 72


class KernelAttributes:
    def __init__(self, memory: HostMemory) -> None:
        self._program = program = memory.program
        self._exposed = memory.exposed
        self._region = terms.new_object("limits", Origin("variable", "limits"))
        self._cells = {stub: 4 * number for number, stub in enumerate(program.stubs)}
        self.requires_clusters = False  # of some kernel

    def start(self, state: HostState, entry: str) -> None:
        program = self._program
        if not program.setting_attributes:
            return
        elsewhere = program.setting_attributes.difference(program.reached_from(entry))
        state.memory[self._region] = {
            cell: NOT_RAISED
            for stub, cell in self._cells.items()
            if not any(user in elsewhere or user in program.globals for user in program.users[stub])
        }

    def set(self, state: HostState, kernel: HostTerm, attribute: HostTerm, value: HostTerm) -> None:
        self.requires_clusters |= attribute.is_constant and attribute.value in _REQUIRED_CLUSTER
        targets = build.alternatives(kernel, len(self._cells))
        if not targets or any(each.op != "object" for _, each in targets):
            return self.forget(state)
        cells = dict(state.memory.get(self._region, {}))
        for case, each in targets:
            if (cell := self._cells.get(each.value.name)) is not None:
                is_set = build.all_of([case, build.compare("eq", attribute, _MAX_DYNAMIC_SHARED)])
                cells[cell] = build.choice(is_set, value, cells.get(cell) or terms.lost(32))
        state.memory[self._region] = cells

    def forget(self, state: HostState) -> None:
        """For a call that is not followed, and may set them."""
        state.memory.pop(self._region, None)

    def shared_limit(self, state: HostState, kernel: HostTerm) -> HostTerm:
        is_handed_out = any(origin in self._exposed for origin in kernel.origins)
        if is_handed_out or any(setter in self._program.words_left_out for setter in ATTRIBUTE_SETTERS):
            return terms.lost(32)
        if not self._program.setting_attributes:
            return NOT_RAISED
        if kernel.op == "ite":
            return build.choice(kernel.args[0], *(self.shared_limit(state, arm) for arm in kernel.args[1:]))
        cell = self._cells.get(kernel.value.name, -1) if kernel.op == "object" else -1
        return state.memory.get(self._region, {}).get(cell) or terms.lost(32)


def cluster_of(record: HostTerm, field: Callable[[HostTerm, int, int], HostTerm]) -> tuple[HostTerm, ...]:
    """From a `cudaLaunchConfig_t`, or the driver's, which is laid out alike. Empty if it is not known."""
    array, count = build.as_pointer(field(record, 40, 8)), layouts.scalar(field(record, 48, 4))
    sizes = NO_CLUSTERS
    for number in range(MAX_ATTRIBUTES + 1):
        is_used = _exceeds(count, number)
        if is_used is terms.FALSE:
            return sizes
        kind = layouts.scalar(field(array, _ATTRIBUTE_BYTES * number, 4))
        if kind is terms.constant(32, _PREFERRED_CLUSTER):
            break
        is_cluster = build.all_of([is_used, build.compare("eq", kind, terms.constant(32, _CLUSTER))])
        stated = (layouts.scalar(field(array, _ATTRIBUTE_BYTES * number + 8 + 4 * axis, 4)) for axis in range(3))
        sizes = tuple(build.choice(is_cluster, *pair) for pair in zip(stated, sizes, strict=True))
    return ()


def _exceeds(count: HostTerm, number: int) -> HostTerm:
    if count.op == "ite":
        return build.choice(count.args[0], *(_exceeds(arm, number) for arm in count.args[1:]))
    return build.compare("ugt", count, terms.constant(32, number))
