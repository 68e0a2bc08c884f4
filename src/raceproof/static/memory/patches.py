"""Lists the bytes that the threads of a block write together.

    for (k = 0; k < n; k++) { tile[k % 2][t / 8][swizzle(t)] = ...;  __syncthreads();  x = tile[k % 2][row][col]; }

The offset is split into a base, here `k % 2` tiles, and a part that depends only on the thread and on short loops. That
part is evaluated for all of them. A read is covered if the list of its own bytes, moved by the distance between the two
bases, lies within the written ones.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

from raceproof.smt.arithmetic import modulo
from raceproof.smt.booleans import all_of, any_of, at_most, conjuncts, equal, given, less, within
from raceproof.smt.rewriting import Substitution
from raceproof.smt.terms import FALSE, TRUE, Term, candidates, combine, constant_part, monomials
from raceproof.static.memory.enumeration import Enumerator, is_small
from raceproof.static.memory.writers import Chance
from raceproof.static.protocol.events import MemoryAccess

_MAX_DISTANCES = 128
_MAX_PATTERNS = 24

Runs = list[tuple[int, int]]  # the first byte of each, and the one after its last; sorted and apart


class Patch(NamedTuple):
    condition: Term
    base: Term
    runs: Runs


def _merged(runs: Iterable[tuple[int, int]]) -> Runs:
    merged: Runs = []
    for start, end in sorted(runs):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _split(offset: Term, is_listed: Callable[[Term], bool]) -> tuple[Term, Term]:
    """The base, and the part that is listed."""
    listed = combine(
        ((part, scale) for part, scale in monomials(offset) if _is_within(part, is_listed)), constant_part(offset)
    )
    return offset - listed, listed


def _is_within(term: Term, is_listed: Callable[[Term], bool]) -> bool:
    return not term.has_applications and all(map(is_listed, term.variables))


def _for_all(test: Term, free: set[Term]) -> Term:
    """A condition without the variables, under which the test holds for all their values."""
    if test.variables.isdisjoint(free):
        return test
    rest, listed = _split(test.args[0], free.__contains__) if test.op == "<=0" else (test, test)
    return at_most(rest + listed.high, 0) if rest.variables.isdisjoint(free) else FALSE


class Patches:
    def __init__(self, enumerator: Enumerator) -> None:
        self._enumerator = enumerator
        self._runs: dict[tuple[Term, Term, int], Runs | None] = {}
        self._unions: dict[tuple[int, ...], Runs] = {}

    def _listed(self, offset: Term, where: Term, size: int) -> Runs | None:
        if (offset, where, size) not in self._runs:
            shift = constant_part(offset)
            starts = self._enumerator.values(offset - shift, where)
            runs = None if starts is None else _merged((start + shift, start + shift + size) for start in starts)
            self._runs[offset, where, size] = runs
        return self._runs[offset, where, size]

    def of(self, chances: list[Chance], read: MemoryAccess) -> list[Patch]:
        parts: dict[tuple[Term, Term], list[Runs]] = {}
        for chance in chances:
            for shares in (False, True):
                if patch := self._patch(chance, shares):
                    parts.setdefault((given(patch.condition, read.reached), patch.base), []).append(patch.runs)
        found = []
        for (condition, base), own in parts.items():
            lists = own + (parts.get((TRUE, base), []) if condition is not TRUE else [])
            key = tuple(map(id, lists))
            if key not in self._unions:
                self._unions[key] = _merged(run for runs in lists for run in runs)
            found += [Patch(condition, base, self._unions[key])] * (condition is not FALSE)
        return found

    def _patch(self, chance: Chance, shares: bool) -> Patch | None:
        """With `shares`, what all threads write, and otherwise what the reading one does."""
        write = chance.write
        if not chance.by_itself or not write.size.is_constant or (shares and chance.by_others is FALSE):
            return None
        roles = ("counter", "thread") if shares else ("counter",)
        variables = write.offset.variables | write.reached.variables
        free = {each for each in variables if each.symbol.role in roles and each not in chance.rounds}
        if not all(map(is_small, free)):
            return None
        rewrite = Substitution(chance.rounds)
        own = [test for test in conjuncts(write.reached) if not test.variables.isdisjoint(free)]
        base, listed = _split(write.offset, free.__contains__)
        listable = [test for test in own if _is_within(test, free.__contains__)]
        rest = all_of(*(_for_all(test, free) for test in conjuncts(write.reached) if test not in listable))
        if not base.variables.isdisjoint(free) or rest is FALSE:
            return None
        runs = self._listed(listed, all_of(*listable), write.size.low)
        condition = all_of(chance.exist, rewrite(rest), chance.by_others if shares else TRUE)
        return Patch(condition, rewrite(base), runs) if runs else None

    def cover(self, patches: list[Patch], read: MemoryAccess, kept: set[Term]) -> Term:
        """A condition under which one patch holds the read for all threads. The rounds in `kept` are not listed."""

        def is_listed(each: Term) -> bool:
            return is_small(each) and each not in kept

        found = FALSE
        for patch in patches if read.size.is_constant else ():
            distance, listed = _split(read.offset - patch.base, is_listed)
            tests = (each for each in conjuncts(read.reached) if each.variables <= listed.variables)
            where = all_of(*(each for each in tests if _is_within(each, is_listed)))
            distances = candidates(distance)
            if distance.high - distance.low < _MAX_DISTANCES * distances.step:
                runs = self._listed(listed, where, read.size.low)
                good = [each for each in distances if runs is not None and _lies_in(runs, each, patch.runs)]
                fits = TRUE if len(good) == len(distances) else any_of(*(equal(distance, each) for each in good))
                found = any_of(found, all_of(patch.condition, fits))
            if found is TRUE:
                break
        return found


def _lies_in(runs: Runs, shift: int, outer: Runs) -> bool:
    for start, end in runs:
        place = bisect_right(outer, start + shift, key=lambda run: run[0]) - 1
        if place < 0 or outer[place][1] < end + shift:
            return False
    return True


def holds_byte(patch: Patch, byte: Term) -> Term:
    """For the solver. Runs of one length at even steps, such as the rows of a padded tile, make one pattern."""
    patterns: list[list[tuple[int, int]]] = []
    for start, end in patch.runs:
        last = patterns[-1] if patterns else []
        is_like = last and end - start == last[0][1] - last[0][0]
        if is_like and (len(last) == 1 or start - last[-1][0] == last[1][0] - last[0][0]):
            last.append((start, end))
        else:
            patterns.append([(start, end)])
    place, options = byte - patch.base, []
    for (start, end), *others in patterns[:_MAX_PATTERNS]:
        in_row = less(modulo(place - start, others[0][0] - start), end - start) if others else TRUE
        options.append(all_of(within(place, start, (others[-1][1] if others else end) - 1), in_row))
    return all_of(patch.condition, any_of(*options))
