"""Adds the `RegisterConflict`s that `busy_registers` describes, with the arithmetic that decides them.

A thread counts its committed and its completed groups in two variables. A value that may come from a product has a
ticket beside it, and a local array that may hold such values has an array of tickets. A ticket is 0, or else the
product's number below the number of its group.
"""

from raceproof.ir import instructions as ins
from raceproof.ir.asynchronous import Fragment, RegisterConflict, WarpgroupProduct
from raceproof.ir.builder import Builder
from raceproof.ir.effects import Queue
from raceproof.ir.folding import FALSE, TRUE
from raceproof.ir.kernel import Kernel
from raceproof.ir.passes.busy_registers import WATCHED, Accumulators, FactorIn, Holder
from raceproof.ir.passes.placeholders import ProductFence
from raceproof.ir.rewriting import as_value
from raceproof.ir.values import BOOL, I8, I32, I64, Address, Allocation, Constant, Register, Value

_ZERO = Constant(I32, 0)
_UNTRACKED = "an accumulator that may be in flight is moved in a way that is not modelled"


def check_registers(builder: Builder, blocks: list[ins.Block]) -> bool:
    """Says whether it changed the blocks, which must then be simplified again."""
    kernel = Kernel("", builder.location, [], [], blocks)
    if not any(isinstance(each, WarpgroupProduct | ProductFence) for each in kernel.instructions()):
        return False
    named = (value for each in kernel.instructions() for value in each.operands() if type(value) is Address)
    kernel.allocations = list(dict.fromkeys(each.allocation for each in named))
    _Tickets(builder, kernel).add()
    return True


class _Tickets:
    def __init__(self, builder: Builder, kernel: Kernel) -> None:
        self._builder = builder
        self._kernel = kernel
        self._flow = flow = Accumulators(kernel)
        self._early = flow.early_uses()
        self._numbers = {product: number for number, product in enumerate(flow.products)}
        self._number_bits = len(flow.products).bit_length()
        self._committed, self._completed = (
            self._variable(f"wgmma groups {each}") for each in ("committed", "completed")
        )
        self._fenced = {product: self._variable("wgmma fenced") for product in flow.products}
        holders = flow.holders if self._early else ()
        self._tickets: dict[Value, Value] = {each: Register("", I32) for each in holders if isinstance(each, Register)}
        self._arrays = {
            each: Allocation(f"tickets of {each.name}", "local", each.size, I32.size)
            for each in kernel.allocations
            if each in holders
        }
        self._factors: dict[str, dict[Allocation, Allocation]] = {state: {} for state in WATCHED}
        for variable, state in (each for uses in self._early.values() for each in uses if isinstance(each, FactorIn)):
            name = f"tickets of the {state} factor {variable.name}"
            self._factors[state][variable] = Allocation(name, "local", variable.size, I32.size)

    @staticmethod
    def _variable(name: str) -> Address:
        return Address(Allocation(name, "local", I32.size, I32.size))

    def add(self) -> None:
        builder = self._builder
        for block in self._kernel.blocks:
            builder.block, instructions, block.instructions = block, block.instructions, []
            builder.location = instructions[0].location
            if block is self._kernel.blocks[0]:
                self._clear()
            for each in instructions:
                builder.location = each.location
                self._check(each)
                if not isinstance(each, ProductFence):
                    block.instructions.append(each)
                if self._early:
                    self._follow(each)

    def _clear(self) -> None:
        for variable in (self._committed, self._completed):
            self._builder.effect(ins.Store, variable, _ZERO)
        for variable in self._fenced.values():
            self._builder.effect(ins.Store, variable, FALSE)
        for arrays in (self._arrays, *self._factors.values()):
            for array in arrays.values():
                self._zero(array)

    def _zero(self, array: Allocation) -> None:
        self._builder.effect(ins.Fill, Address(array), Constant(I8, 0), Constant(I64, array.size or 0))

    def _check(self, instruction: ins.Instruction) -> None:
        builder, used = self._builder, self._flow.used_by(instruction)
        for holder, products in self._early.get(instruction, {}).items():
            ticket = self._ticket_used(instruction, holder)
            group, number = (
                builder.binary("lshr", ticket, self._number_bits),
                builder.binary("and", ticket, (1 << self._number_bits) - 1),
            )
            is_busy = builder.compare("ugt", group, builder.value(I32, ins.Load, self._completed))
            if isinstance(holder, FactorIn):
                in_state = builder.compare("ule" if holder.product == "committed" else "ugt", group, self._groups(0))
                is_busy = builder.binary("and", is_busy, in_state)
            for product in sorted(products, key=self._numbers.__getitem__):
                happens = builder.binary("and", is_busy, builder.compare("eq", number, self._numbers[product]))
                builder.effect(RegisterConflict, happens, product.location)
        if isinstance(instruction, WarpgroupProduct):
            unfenced = builder.negation(builder.value(BOOL, ins.Load, self._fenced[instruction]))
            builder.effect(RegisterConflict, unfenced, instruction.location, unfenced=True)
        elif isinstance(instruction, ProductFence):
            for variable in self._fenced.values():
                builder.effect(ins.Store, variable, TRUE)
        elif used:
            for product, variable in self._fenced.items():
                if not self._flow.reached[product].isdisjoint(used):
                    builder.effect(ins.Store, variable, FALSE)

    def _ticket_used(self, instruction: ins.Instruction, holder: Holder) -> Value:
        if not isinstance(holder, Allocation | FactorIn):
            return self._tickets[holder]
        variable = holder.variable if isinstance(holder, FactorIn) else holder
        arrays = self._factors[holder.product] if isinstance(holder, FactorIn) else self._arrays
        # A copy or a fill is judged by its first register.
        address = next(each for each in instruction.effects().addresses if variable in self._flow.locals_at(each))
        place = self._place(address, arrays)
        return self._builder.value(I32, ins.Load, place) if place else _ZERO

    def _place(self, address: Value, arrays: dict[Allocation, Allocation]) -> Value | None:
        """Where the ticket of the register at this local address is kept."""
        builder, targets = self._builder, self._flow.locals_at(address)
        if arrays.keys().isdisjoint(targets):
            return None
        if len(targets) > 1:
            builder.effect(ins.Unmodelled, _UNTRACKED)
            return None
        (array,) = targets
        match address if type(address) is Address else self._flow.definitions.get(address):
            case Address(_, offset):
                return Address(arrays[array], offset & -I32.size)
            case ins.Offset(base, indices, constant) if not any(
                each % 4 for each in (constant, *dict(indices).values())
            ):
                return builder.value(address.type, ins.Offset, self._place(base, arrays), list(indices), constant)
        distance = builder.binary("sub", builder.bits_of(address), builder.bits_of(Address(array)))
        return builder.index(Address(arrays[array]), builder.binary("and", distance, -I32.size), 1)

    def _of(self, value: Value) -> Value:
        return self._tickets.get(value, _ZERO)

    def _follow(self, instruction: ins.Instruction) -> None:
        """Does to the tickets what the instruction does to their values."""
        builder = self._builder
        match instruction:
            case ins.CommitCopies(Queue.PRODUCTS):
                builder.effect(ins.Store, self._committed, self._groups(1))
            case ins.WaitCopies(pending, Queue.PRODUCTS):
                done = builder.binary("smax", self._groups(-pending), builder.value(I32, ins.Load, self._completed))
                builder.effect(ins.Store, self._completed, done)
            case ins.Declare(variable) if variable in self._factors["started"]:
                self._zero(self._factors["started"][variable])
            case ins.Store(address, value) if place := self._place(address, self._arrays):
                builder.effect(ins.Store, place, self._of(value))
            case ins.Fill(target, _, size) if place := self._place(target, self._arrays):
                builder.effect(ins.Fill, place, Constant(I8, 0), size)
            case ins.Copy(target, source, size) if place := self._place(target, self._arrays):
                origin = self._place(source, self._arrays)
                builder.effect(*((ins.Copy, place, origin) if origin else (ins.Fill, place, Constant(I8, 0))), size)
            case ins.Instruction(result=result) if isinstance(ticket := self._tickets.get(result), Register):  # type: ignore[arg-type]
                made = self._made(instruction)
                made.result, builder.definitions[ticket] = ticket, made
                builder.block.instructions.append(made)

    def _groups(self, more: int) -> Value:
        return self._builder.binary("add", self._builder.value(I32, ins.Load, self._committed), more)

    def _made(self, instruction: ins.Instruction) -> ins.Instruction:
        """The instruction that gives the ticket of this one's result."""
        builder, location = self._builder, instruction.location
        ticket: Value = _ZERO
        match instruction:
            case ins.Phi(incoming):
                return ins.Phi([(block, self._of(value)) for block, value in incoming], location=location)
            case ins.Select(condition, if_true, if_false):
                return ins.Select(condition, self._of(if_true), self._of(if_false), location=location)
            case ins.Load(address) if place := self._place(address, self._arrays):
                return ins.Load(place, location=location)
            case Fragment(value) | ins.Cast(_, value):
                ticket = self._of(value)
            case WarpgroupProduct():
                group = builder.binary("shl", self._groups(1), self._number_bits)
                ticket = builder.binary("add", group, self._numbers[instruction])
                for address in self._flow.factor_places(instruction):
                    for home in filter(None, (self._place(address, arrays) for arrays in self._factors.values())):
                        builder.effect(ins.Store, home, ticket)
        return as_value(instruction, ticket)
