"""Notes that a call which is not followed may test its arguments, or end the program.

    require_small(n);  k<<<1, n>>>(a);      // `n` may be limited in a way that the launch does not say

Such a fact has no content, so it adds nothing to a proof. `guards` finds it, and keeps a finding from being certain.
"""

from raceproof.host import terms, walks
from raceproof.host.externals import Promise, promise_of
from raceproof.host.guards import RETURNED, unread_guard
from raceproof.host.host_call import HostCall
from raceproof.host.memory import HostMemory
from raceproof.host.origins import Origin
from raceproof.host.terms import HostTerm

MAX_COMPARED_BYTES = 256

_SEARCHES = ("memchr", "wmemchr", "strchr", "__raceproof_escape", "__raceproof_read")


class UnreadTests:
    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self._program = memory.program

    def note_external(self, call: HostCall) -> None:
        """A function with no body may be a check, as in `require_small(n)`, or how one fails, as `fail("n")` is."""
        variables, name = self._program.variables, call.name
        is_unseen = promise_of(name) is Promise.NONE and not (name in self._program.bodies or "__raceproof" in name)
        is_procedure = is_unseen and (not call.instruction.bits or any(map(variables.is_text, call.handed())))
        # Beside a buffer, as in `randomise(data, n)`, a number is taken to be its length.
        is_check = is_unseen and not any(origin.kind == "allocation" for origin in call.handed())
        if is_check or name in _SEARCHES:
            call.state.facts += unread_guard(self._numbers_given(call))
        if name in ("sprintf", "snprintf"):
            self.note_filling(call)
        if is_unseen:
            call.state.facts += unread_guard(_pointer_choices(call))
        if name == "memcmp" and call.arguments[2].is_constant and 0 < call.arguments[2].value <= MAX_COMPARED_BYTES:
            compared = (self._memory.load(call.state, each, call.arguments[2].value) for each in call.arguments[:2])
            call.state.facts += unread_guard(compared)
        if is_procedure or name == "__raceproof_left_out":
            _may_not_return(call)

    def note_skipped(self, call: HostCall) -> None:
        may_stop = self._program.may_stop(call.name)
        if may_stop or call.instruction.bits == 1:
            call.state.facts += unread_guard([*self._numbers_given(call), *_pointer_choices(call)])
        if may_stop:
            _may_not_return(call)
        self.note_filling(call)

    def note_indirect(self, call: HostCall) -> None:
        if call.instruction.bits <= 1:
            call.state.facts += unread_guard([*self._numbers_given(call), *_pointer_choices(call)])
        if not call.instruction.bits:
            _may_not_return(call)

    def note_filling(self, call: HostCall) -> None:
        """`v.resize(n)` makes a later test of `v.size()` one of `n`."""
        program = self._program
        for source in unread_guard(self._numbers_given(call)):
            written = program.footprint(call.name).written if call.name in program.bodies else ()
            filled = [each for each in call.handed() if each.kind == "variable"]
            filled += [Origin("global", name) for name in written if not program.variables.may_hold_pointers(name)]
            self._memory.filled_from |= dict.fromkeys(filled, source)

    def _numbers_given(self, call: HostCall) -> list[HostTerm]:
        """Those that it is given by reference too."""
        held = (call.state.memory.get(each, {}).values() for each in call.arguments if not each.is_constant)
        values = [*call.arguments, *(cell for cells in held for cell in cells)]
        values += [cell for each in values if each.is_pointer for cell in call.state.memory.get(each, {}).values()]
        sources = filter(None, map(self._memory.filled_from.get, call.handed()))
        return [*(each for each in values if not each.is_pointer), *dict.fromkeys(sources)]


def _pointer_choices(call: HostCall) -> list[HostTerm]:
    """The tests that pick among a call's pointers, which `require_distinct(in, out)` limits."""
    bases = [terms.split_pointer(each)[0] for each in call.pointers()]
    choices = walks.subterms(bases, stop=lambda term: term.op != "ite") if bases[1:] else []
    return [each.args[0] for each in choices if each.op == "ite"]


def _may_not_return(call: HostCall) -> None:
    if call.state.facts[-1:] != (RETURNED,):
        call.state.facts += (RETURNED,)
