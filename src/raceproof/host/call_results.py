"""What a call gives that is not followed, and whether a witness may choose it.

    int n = atoi(argv[1]);          // an input: it may really be any number
    int m = blocks_for(n, 256);     // lost: the program computes it, in a way that is not known

Both are left open in a proof. Only an input can confirm a finding.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from raceproof.host import build, terms
from raceproof.host.externals import PARSES_NUMBER, READS_TEXT, Promise, promise_of
from raceproof.host.host_call import HostCall
from raceproof.host.memory import HostMemory
from raceproof.host.origins import ANY_OFFSET, NOWHERE, START, Origin, Origins
from raceproof.host.states import HostState
from raceproof.host.terms import HostTerm, Unknown


class CallResults:
    def __init__(self, memory: HostMemory) -> None:
        self._memory = memory
        self._outside_texts: set[object] = set()  # the kind and name of memory that may hold text from outside
        self._inputs: dict[Hashable, dict[int, HostTerm]] = defaultdict(dict)  # by function and arguments, and by site

    def of(self, call: HostCall, origins: Origins = NOWHERE, name: str = "", is_lost: bool = False) -> HostTerm:
        """An unknown result: a pointer with these origins or to a buffer of its own, or else a number."""
        bits, is_pointer = call.instruction.bits or 8, call.instruction.gives_pointer
        may_point = is_pointer or bits > 64 or (bits == 64 and self._memory.program.has_integer_pointers)
        own = {**origins, call.origin("unseen"): ANY_OFFSET if origins else START} if may_point else NOWHERE
        is_lost |= not is_pointer and not self._may_be_any(call)
        # What a library gives for a buffer and its length, as `fread` does, is taken to say nothing of that length.
        is_computed = call.name in self._memory.program.bodies or call.name in ("sprintf", "snprintf")
        is_formula = is_lost and (bits <= 8 or not call.pointers() or (is_computed and not is_pointer))
        operands = tuple(each for each in call.arguments if is_formula and not each.is_pointer)
        if READS_TEXT.fullmatch(call.name):
            operands += tuple(filter(None, map(self._memory.filled_from.get, call.handed())))
        unknown = Unknown(name, own, is_lost, is_pointer, operands=operands)
        unknown.is_computed = is_formula and (promise_of(call.name) is not Promise.NONE or name.startswith("llvm."))
        if is_lost or is_pointer or not call.pointers() or call.name.startswith(("cu", "__raceproof")):
            return terms.symbol(bits, unknown)
        # `atoi(argv[1])` or `matrix.rows()` may be anything once. Asked again, it may have to be the same.
        given = [frozenset(each.origins.items()) or each for each in call.arguments]
        answers = self._inputs[("number", given[0]) if PARSES_NUMBER.fullmatch(call.name) else (call.name, *given)]
        earlier = tuple(each for site, each in answers.items() if site != call.site)
        if "cmp" in call.name or READS_TEXT.fullmatch(call.name):  # a text that is one word is no other
            words = self._inputs["word", given[0]]
            earlier += tuple(each for each in words.values() if _is_zero(each) in call.state.facts)
        if earlier:
            return terms.symbol(bits, replace(unknown, is_lost=True, operands=earlier))
        answers[call.site] = terms.symbol(bits, unknown)
        if "cmp" in call.name:
            words[call.site] = answers[call.site]
        return answers[call.site]

    def _may_be_any(self, call: HostCall) -> bool:
        """What the C and C++ libraries compute is no input, unless it is a number in text from outside the program.

        Nor is what a function with no body makes of numbers alone, as `blocks_for(n, 256)` does, or gives
        of itself in a whole program, where another file has its body.
        """
        if READS_TEXT.fullmatch(call.name):
            texts = (each.origins for each in call.pointers() if any(map(self._is_from_outside, each.origins)))
            return any(not self._was_inspected(call.state, text) for text in texts)
        is_formula = not call.pointers() and (bool(call.arguments) or "main" in self._memory.program.bodies)
        is_users = call.name.startswith("_Z") or not call.name  # one with C's linkage is mostly the system's
        is_unseen = promise_of(call.name) is Promise.NONE and is_users
        return call.name.startswith(("cu", "__raceproof")) or (is_unseen and not is_formula)

    def _was_inspected(self, state: HostState, text: Origins) -> bool:
        """Whether the program has read characters of a text from outside, and so may have limited what it says."""
        foreign = {origin: at for origin, at in text.items() if origin.kind == "input"}
        return any(each.size == 1 for each in self._memory.contents(state, foreign))

    def _is_from_outside(self, origin: Origin) -> bool:
        is_stream = origin.kind == "global" and (origin.is_foreign or origin.name == "_ZNSt3__13cinE")
        return is_stream or origin.kind in ("input", "unseen") or origin[:2] in self._outside_texts

    def note_text(self, call: HostCall) -> None:
        """`std::string s = argv[1]` fills one argument of a call from another."""
        handed = [origin for each in call.pointers() for origin in each.origins]
        if any(map(self._is_from_outside, handed)):
            self._outside_texts.update(
                each[:2] for each in handed if not self._memory.program.variables.is_constant(each)
            )


def _is_zero(value: HostTerm) -> HostTerm:
    return build.compare("eq", value, terms.constant(value.bits, 0))
