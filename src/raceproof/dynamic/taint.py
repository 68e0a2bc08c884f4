"""Works out which inputs can influence each value, each allocation's contents, and whether each block runs.

    int j = key[i];  s[i] = j;  __syncthreads();  out[s[0]] = 1;        // `key` reaches the address of `out`

Inputs are the arguments, the contents of memory, and all else that may differ between two runs of one launch: clocks,
the order of atomics, where an array lies. Amplification is sound only if no influence is missed, so flow through memory
ignores order and offsets, and a store taints its target even on a branch that is not taken.

The result holds up to the first race, which is all that a proof of race freedom needs: until then, what a load sees
does not depend on the schedule unless an atomic wrote it.

A pointer carries the inputs of its offset. Its absolute address counts only where the kernel uses it as a number.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple

from raceproof.core.source import Location
from raceproof.dynamic.contention import Contention, placing
from raceproof.dynamic.control_regions import find_regions
from raceproof.dynamic.rounding import is_float_arithmetic
from raceproof.dynamic.waits import followed_barriers
from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import AllocateTensorMemory, AsyncStore, BulkCopy, WarpgroupProduct
from raceproof.ir.clusters import Elect
from raceproof.ir.kernel import Kernel
from raceproof.ir.launch import Launch, Rules
from raceproof.ir.naming import element_name
from raceproof.ir.pointsto import LOADED, may_alias, points_to
from raceproof.ir.scopes import Atomicity
from raceproof.ir.values import Address, Allocation, Constant, Register, Undefined, Value
from raceproof.models.textures import TEXEL

InputKind = Literal[
    "integer", "float", "contents", "null", "address", "uninitialised", "undefined", "arbitrary", "schedule",
    "rounding",
]  # fmt: skip


class Input(NamedTuple):
    kind: InputKind
    name: str
    allocation: Allocation | None = None
    span: tuple[int, int] | None = None  # offset and size, where the kernel reads one fixed place of the contents


ATOMICS = Input("schedule", "the order of atomics")
TIMING = Input("schedule", "the timing of threads")
THREAD = Input("integer", "threadIdx")
TEXTURES = Input("arbitrary", TEXEL)
STALE_READS = Input("schedule", "a non-coherent read of memory that the kernel writes")
ROUNDING = Input("rounding", "the rounding of floats")
UNDEFINED = Input("undefined", "an uninitialised variable")

Inputs = frozenset[Input]
_NONE: Inputs = frozenset()


class Taint:
    """A graph whose nodes are inputs, registers, allocations (what is stored there), blocks and branches."""

    def __init__(
        self, kernel: Kernel, launch: Launch, rules: Rules, follow_threads: bool = False, every_access: bool = False
    ) -> None:
        """With `follow_threads`, a thread's place in its block is an input too. `Contention` has the other flag."""
        self.kernel = kernel
        self._follow_threads = follow_threads
        self.points_to = points_to(kernel, launch.aliases)
        self.contention = Contention(kernel, self.points_to, rules, every_access)
        self.regions = find_regions(kernel, self.contention.matters)
        self.block_of = {instruction: block for block in kernel.blocks for instruction in block.instructions}
        self.followed_barriers = followed_barriers(kernel)
        self._definition = {each.result: each for each in self.block_of if each.result}
        self._pointers = {
            parameter.register: self.points_to.pointees[parameter.name]
            for parameter in kernel.parameters
            if parameter.pointee
        }
        self._sources: dict[Hashable, dict[Hashable, Location | None]] = defaultdict(dict)
        for parameter in kernel.parameters:
            if not parameter.pointee:
                kind: InputKind = "integer" if parameter.register.type.kind == "int" else "float"
                self._flow(parameter.register, [Input(kind, parameter.name)], None)
        for instruction, block in self.block_of.items():
            self._add(instruction, block)
        self._add_control()
        self._reached = self._propagate()

    def of(self, *nodes: Hashable) -> Inputs:
        """The inputs that reach any of these values, or decide whether any of these blocks runs."""
        return _NONE.union(*(self._reached.get(_node(node), _NONE) for node in nodes))

    @property
    def inputs(self) -> list[Input]:
        return [node for node in self._reached if isinstance(node, Input)]

    @cached_property
    def steering(self) -> list[Hashable]:
        """All that decides which accesses and barriers a thread executes, and where."""
        addresses = placing(self.block_of)
        operands = (value for each in self.block_of for value in each.effects().partners)
        blocks = (
            block
            for each, block in self.block_of.items()
            if self.contention.matters(each) or isinstance(each, ins.Fence)
        )
        return [*addresses, *operands, *blocks]

    def computations_reaching(self, nodes: Iterable[Hashable]) -> list[ins.Instruction]:
        """The float computations whose results flow to any of these."""
        seen: set[Hashable] = set()
        pending = list(nodes)
        while pending:
            if (node := pending.pop()) not in seen and ROUNDING in self.of(node):
                seen.add(node)
                pending += self._sources.get(node, ())
        return [each for each in self.block_of if each.result in seen and is_float_arithmetic(each)]

    def path(self, source: Input, sinks: Iterable[Hashable]) -> list[Location]:
        """The places along a shortest flow from `source` to one of `sinks`."""
        onward: dict[Hashable, Hashable] = dict.fromkeys(map(_node, sinks))
        pending = deque(onward)
        while source not in onward:
            node = pending.popleft()
            for earlier in self._sources.get(node, ()):
                if earlier not in onward and source in self.of(earlier):
                    onward[earlier] = node
                    pending.append(earlier)
        places = []
        node = source
        while (following := onward[node]) is not None:
            places.append(self._sources[following][node])
            node = following
        return [place for place in places if place and place.line]

    def variables_reaching(self, nodes: Iterable[Hashable], sources: Inputs) -> list[str]:
        """The user's variables through which `sources` reach these nodes, since they last passed through memory."""
        seen = {node for node in nodes if self.of(node) & sources}
        pending = list(seen)
        names: dict[str, None] = {}
        while pending:
            for earlier in self._sources.get(pending.pop(), ()):
                if earlier not in seen and self.of(earlier) & sources:
                    seen.add(earlier)
                    if isinstance(earlier, Input):
                        names[earlier.allocation.name if earlier.allocation else earlier.name] = None
                    elif isinstance(earlier, Allocation):
                        names[earlier.name] = None
                    else:
                        pending.append(earlier)
        bound = {each.name for each in self.block_of if isinstance(each, ins.Bind) and each.value in seen}
        return sorted(bound | names.keys())

    def _flow(self, target: Hashable, sources: Iterable[Hashable], place: Location | None) -> None:
        for source in sources:
            if source is not None and not isinstance(source, Constant | Address):
                self._sources[target].setdefault(_node(source), place)

    def _add(self, instruction: ins.Instruction, block: ins.Block) -> None:
        operands = list(instruction.operands())
        read = self._held(instruction) if any(not touch.writes for touch in instruction.effects().memory) else ()
        hidden = [*read, *self._hidden_inputs(instruction)]
        for touch in instruction.effects().memory:
            if touch.writes:
                for target in self.points_to.targets(touch.address):
                    self._flow(target, [*operands, *hidden, block], instruction.location)
        if isinstance(instruction, ins.WarpOperation) and instruction.result:
            # Lanes may meet at different instructions of one kind, and take each other's operands.
            self._flow(instruction.op, [*operands, *hidden, block], instruction.location)
            hidden.append(instruction.op)
        elif (
            isinstance(instruction, ins.Barrier | ins.NamedBarrier)
            and instruction.result
            and _meets_others(instruction)
        ):
            self._flow("barrier votes", [*operands, block], instruction.location)
            hidden.append("barrier votes")
        elif isinstance(instruction, ins.Update):
            hidden += self._held(instruction)
        elif instruction.effects().synchronises:
            hidden.append(block)
        if instruction.result:
            place = None if isinstance(instruction, ins.Phi) else instruction.location
            self._flow(instruction.result, [*operands, *hidden], place)

    def _add_control(self) -> None:
        for region in self.regions.values():
            self._flow(region.branch, [region.branch.condition], region.branch.location)
            for block in region.blocks:
                self._flow(block, [region.branch], None)
            for block in region.joins:
                for phi in block.instructions:
                    if not isinstance(phi, ins.Phi):
                        break
                    if len(region.values_into(phi)) > 1 or (region.is_loop and block is not region.end):
                        self._flow(phi.result, [region.branch], None)

    def _held(self, instruction: ins.Instruction) -> Iterator[Hashable]:
        """What a read may see: the first contents of its targets, and whatever is stored there."""
        for address in instruction.effects().reads:
            yield from self._held_at(address, instruction)

    def _held_at(self, address: Value, instruction: ins.Instruction) -> Iterator[Hashable]:
        for target in self.points_to.targets(address):
            yield from (other for other in self.points_to.written if may_alias(target, other))
            if target.space in ("shared", "local"):
                yield Input("uninitialised", f"uninitialised {target.name}", target)
            elif not (target.immutable and target.initial is not None):
                offset = self._constant_offset(address)
                if offset is None or offset < 0 or instruction.result is None:
                    yield Input("contents", target.name if target is LOADED else f"{target.name}[]", target)
                else:
                    span = (offset, instruction.result.type.size)
                    yield Input("contents", element_name(target, offset), target, span)

    def _constant_offset(self, address: Value) -> int | None:
        offset = 0
        while isinstance(address, Register) and address not in self._pointers:
            step = self._definition.get(address)
            if not isinstance(step, ins.Offset) or step.indices:
                return None
            address, offset = step.base, offset + step.constant
        if isinstance(address, Address):
            return offset + address.offset
        return offset if isinstance(address, Register) else None

    def _hidden_inputs(self, instruction: ins.Instruction) -> Iterator[Input]:
        if isinstance(instruction, ins.Load) and instruction.non_coherent:
            # Even without a race, it may miss what its own thread has written.
            targets = self.points_to.targets(instruction.address)
            yield from [STALE_READS] * (not all(map(self.points_to.is_read_only, targets)))
        match instruction:
            case ins.Update() | ins.Store(atomicity=Atomicity()):
                yield ATOMICS
            case ins.PhaseBarrier() if instruction in self.followed_barriers:
                pass
            case (
                ins.PhaseBarrier()
                | Elect()
                | AllocateTensorMemory()
                | ins.WarpOperation(mask=None)
                | ins.WarpOperation(op="activemask")
            ):
                yield TIMING
            case ins.Geometry("threadIdx" | "linear") if self._follow_threads:
                yield THREAD
            case ins.Compute() if is_float_arithmetic(instruction):
                yield ROUNDING
            case ins.Arbitrary(what):
                yield Input("arbitrary", what)
            case WarpgroupProduct():
                yield Input("arbitrary", "the result of a wgmma")
            case BulkCopy(reduction=str()) | AsyncStore(reduction=str()):
                yield ATOMICS
            case ins.TileAccess(writes=True):
                yield Input("arbitrary", "a wmma fragment")
            case ins.OtherThread() | ins.Unmodelled():
                yield Input("arbitrary", "a value with no model")
            case ins.Cast("bitcast", value) if value.type.kind == "pointer" and not self._only_subtracted(instruction):
                yield from self._addresses(value)
            case ins.Cast("to_window", value) if not self._only_an_address(instruction):
                yield from self._addresses(value)
            case ins.Compare(op, left, right) if left.type.kind == "pointer" and not self._same_array(left, right):
                null = Constant(left.type, 0)
                yield from self._addresses(
                    left, right, kind="null" if op in ("eq", "ne") and null in (left, right) else "address"
                )
            case ins.Load(result=Register() as result) if result.type.kind != "pointer":
                yield from self._addresses(result)  # a pointer that was stored, and is read back as a number

    def _addresses(self, *pointers: Value, kind: InputKind = "address") -> Iterator[Input]:
        for pointer in pointers:
            for target in self.points_to.targets(pointer) - {LOADED}:
                if kind == "address":
                    yield Input(kind, f"the address of {target.name}", target)
                elif target.is_argument:
                    yield Input(kind, f"whether {target.name} is null", target)

    def _same_array(self, left: Value, right: Value) -> bool:
        if isinstance(left, Constant) or isinstance(right, Constant):
            return False
        return len(self.points_to.targets(left) | self.points_to.targets(right)) == 1

    def _only_subtracted(self, cast: ins.Cast) -> bool:
        """Whether this is a side of `p - q` within one array, which does not depend on where the array lies."""

        def pointer_behind(value: Value) -> Value | None:
            step = self._definition.get(value) if isinstance(value, Register) else None
            return step.value if isinstance(step, ins.Cast) and step.value.type.kind == "pointer" else None

        for user in self._users[cast.result]:
            if not (isinstance(user, ins.Binary) and user.op == "sub"):
                return False
            left, right = pointer_behind(user.left), pointer_behind(user.right)
            if left is None or right is None or not self._same_array(left, right):
                return False
        return True

    def _only_an_address(self, cast: ins.Cast) -> bool:
        """Whether this address in the shared window only has offsets added, and ends as a pointer or in memory.

        Anything else, such as a swizzle or rounding up, gives an offset that depends on where the array lies.
        """
        pending, seen = [cast.result], set()
        while pending:
            address = pending.pop()
            for user in self._users[address]:
                if isinstance(user, ins.Store) or (isinstance(user, ins.Cast) and user.op == "from_window"):
                    continue
                if not _keeps_address(user, address):
                    return False
                if user not in seen:
                    seen.add(user)
                    pending.append(user.result)
        return True

    @cached_property
    def _users(self) -> dict[Value | None, list[ins.Instruction]]:
        users: dict[Value | None, list[ins.Instruction]] = defaultdict(list)
        for user in self.block_of:
            if not isinstance(user, ins.Bind):
                for operand in user.operands():
                    users[operand].append(user)
        return users

    def _propagate(self) -> dict[Hashable, Inputs]:
        targets: dict[Hashable, list[Hashable]] = defaultdict(list)
        for target, sources in self._sources.items():
            for source in sources:
                targets[source].append(target)
        reached: dict[Hashable, Inputs] = {node: frozenset([node]) for node in targets if isinstance(node, Input)}
        pending = deque(reached)
        waiting = set(pending)
        while pending:
            node = pending.popleft()
            waiting.remove(node)
            for target in targets.get(node, ()):
                known = reached.get(target, _NONE)
                if not reached[node] <= known:
                    reached[target] = known | reached[node] if known else reached[node]
                    if target not in waiting:
                        waiting.add(target)
                        pending.append(target)
        return reached


def _keeps_address(user: ins.Instruction, address: Value | None) -> bool:
    if isinstance(user, ins.Binary):
        return (user.op == "add" and user.left != user.right) or (user.op == "sub" and user.right != address)
    return isinstance(user, ins.Cast | ins.Select | ins.Phi) and user.result is not None and user.result.type.bits >= 32


def _meets_others(barrier: ins.Barrier | ins.NamedBarrier) -> bool:
    """Whether threads at other instructions may complete this barrier, and so add their votes to it."""
    return isinstance(barrier, ins.NamedBarrier) or barrier.unaligned


def _node(value: Hashable) -> Hashable:
    return UNDEFINED if isinstance(value, Undefined) else value
