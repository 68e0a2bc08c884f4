"""The sizes and strides of torch's tensors, for the stand-in header `torch_host.h`.

    auto buffer = torch::empty({2, n});
    k<<<...>>>(buffer[0].data_ptr<float>(), buffer[1].data_ptr<float>());       // 4 * n bytes apart

The stand-in keeps a tensor's sizes in one 32-bit value, and its strides in another. That of an input is an unknown,
and those of new tensors and of views are terms that say how they were made:

    listed(s0, s1, ...)         these sizes
    resized(list, dim, size)    another list, with one entry changed
    without(list, dim)          another list, with one entry taken out
    viewed(sizes, former)       these sizes, with as many elements as the former ones
    dense(sizes)                the strides of a contiguous tensor of those sizes
"""

from functools import reduce

from raceproof.host import build, terms
from raceproof.host.guards import unread_guard
from raceproof.host.terms import HostTerm

PREFIX = "__raceproof_of_"
# In bytes, by the number of each `ScalarType`. The others have one.
_ITEM_SIZES = {2: 2, 3: 4, 4: 8, 5: 2, 6: 4, 7: 8, 8: 4, 9: 8, 10: 16, 15: 2}
_ONE = terms.constant(64, 1)


def tensor_function(name: str, bits: int, arguments: list[HostTerm]) -> tuple[HostTerm, list[HostTerm]]:
    """The result of a `__raceproof_of_*` function, and the facts that hold of it."""
    facts: list[HostTerm] = []
    return _evaluate(name.removeprefix(PREFIX), bits, arguments, facts), facts


def _evaluate(name: str, bits: int, arguments: list[HostTerm], facts: list[HostTerm]) -> HostTerm:
    match name, arguments:
        case "size" | "stride" | "step" | "dim" | "numel", [HostTerm(op="ite", args=(test, *arms)), *rest]:
            return build.choice(test, *(_evaluate(name, bits, [arm, *rest], facts) for arm in arms))
        case "item_size", [kind]:
            cases = ((terms.constant(kind.bits, number), size) for number, size in _ITEM_SIZES.items())
            return reduce(
                lambda rest, case: build.choice(build.compare("eq", kind, case[0]), terms.constant(64, case[1]), rest),
                cases,
                _ONE,
            )
        case "viewed", [sizes, former]:
            facts += _must_fit(sizes, former)
            return HostTerm("of", bits, (_worked_out(sizes, former), former), name)
        case "numel", [HostTerm(op="of", value="viewed", args=(_, former))]:
            return _evaluate(name, bits, [former], facts)
        case "dim", [sizes] if (rank := _rank(sizes)) is not None:
            return terms.constant(64, rank)
        case "numel", [sizes] if (entries := sizes_of(sizes)) is not None and _is_linear(entries):
            return product(entries)
        case "size" | "stride" | "step", [handle, dimension] if dimension.is_constant:
            return _entry(name, handle, dimension.signed, facts)
        case "size", [handle, dimension] if (back := _counted_from_end(handle, dimension)) < 0:
            return _entry(name, handle, back, facts)
        case "resized", [sizes, _, entry] if not is_made_of_sizes(entry) and entry.op != "ite":
            facts += unread_guard([entry])  # torch refuses a part that is longer than the whole
    return HostTerm("of", bits, tuple(arguments), name)


def _counted_from_end(handle: HostTerm, dimension: HostTerm) -> int:
    """-1 for `x.dim() - 1`, and 0 for anything of another form."""
    parts = terms.summands(dimension)
    back, rank = parts.pop(terms.ZERO, 0), HostTerm("of", 64, (handle,), "dim")
    return back if parts in ({rank: 1}, {build.resize("trunc", rank, 32): 1}) else 0


def is_roundabout(leaf: HostTerm) -> bool:
    """Whether it is a size that is really one of another tensor, or of another dimension, with nothing to say so."""
    if leaf.op != "of" or leaf.value not in ("size", "numel"):
        return False
    is_part = leaf.args[0].op == "of" and leaf.args[0].value in ("resized", "without") and _rank(leaf.args[0]) is None
    return is_part or not all(dimension.is_constant for dimension in leaf.args[1:])


def is_made_of_sizes(term: HostTerm) -> bool:
    """Through operations that keep it from being negative, if it fits its type."""
    if term.op in ("mul.nsw", "add.nsw", "sdiv", "sext", "trunc"):
        return all(map(is_made_of_sizes, term.args))
    return term.signed >= 0 if term.is_constant else term.op == "of" and term.value in ("size", "numel")


def _must_fit(sizes: HostTerm, former: HostTerm) -> list[HostTerm]:
    """torch refuses `x.view({-1, 32})` unless the elements of `x` fill whole rows."""
    if former.is_lost or sizes.op != "of" or sizes.value != "listed":
        return []
    if not all(each.is_constant for each in sizes.args):
        return list(unread_guard(each for each in sizes.args if not is_made_of_sizes(each)))
    count, stated = _evaluate("numel", 64, [former], []), product([each for each in sizes.args if each.signed >= 0])
    if all(each.signed >= 0 for each in sizes.args):
        return [build.compare("eq", count, stated)]
    return [build.compare("eq", build.binary("srem", count, stated), terms.ZERO)]


def _worked_out(sizes: HostTerm, former: HostTerm) -> HostTerm:
    """A size of -1 stands for what the others leave."""
    if sizes.op != "of" or sizes.value != "listed":
        return sizes
    entries = []
    for at, entry in enumerate(sizes.args):
        others = product([*sizes.args[:at], *sizes.args[at + 1 :]])
        rest = build.binary("sdiv", _evaluate("numel", 64, [former], []), others)
        is_left_open = terms.FALSE if is_made_of_sizes(entry) else build.compare("eq", entry, terms.constant(64, -1))
        entries.append(build.choice(is_left_open, rest, entry))
    return HostTerm("of", sizes.bits, tuple(entries), "listed")


def _entry(name: str, handle: HostTerm, dimension: int, facts: list[HostTerm]) -> HostTerm:
    """A `step` is a stride that only serves to find where a view starts."""
    rank, kind = _rank(handle), handle.value if handle.op == "of" else None
    dimension += rank if rank and dimension < 0 else 0
    changed = handle.args[1].signed if kind in ("resized", "without") and handle.args[1].is_constant else -1
    changed += (
        (_rank(handle.args[0]) or 0)
        if changed < 0 and kind in ("resized", "without") and handle.args[1].is_constant
        else 0
    )

    def inner(of: str, at: int) -> HostTerm:
        return _evaluate(of, 64, [handle.args[0], terms.constant(64, at)], facts)

    if kind == "viewed":
        return inner(name, dimension)
    if kind == "listed" and 0 <= dimension < len(handle.args):
        return handle.args[dimension]
    if kind == "resized" and min(dimension, changed) >= 0:
        return handle.args[2] if dimension == changed else inner(name, dimension)
    if kind == "without" and min(dimension, changed) >= 0:
        return inner(name, dimension + (dimension >= changed))
    if kind == "dense" and rank is not None and 0 <= dimension < rank:
        return product([inner("size", later) for later in range(dimension + 1, rank)])
    if kind == "dense" and dimension == -1:
        return _ONE
    entry = HostTerm("of", 64, (handle, terms.constant(64, dimension)), "stride" if name == "step" else name)
    if name == "step" and not handle.is_lost:
        # torch forbids a write to a tensor whose elements overlap.
        facts.append(build.compare("sge", entry, _ONE))
        if kind == "dense" and dimension >= 0:
            facts.append(build.compare("sge", entry, inner("size", dimension + 1)))
    return entry


def _rank(handle: HostTerm) -> int | None:
    kind = handle.value if handle.op == "of" else None
    if kind == "listed":
        return len(handle.args)
    inner = _rank(handle.args[0]) if kind in ("resized", "without", "dense", "viewed") else None
    return None if inner is None else inner - (kind == "without")


def sizes_of(sizes: HostTerm) -> list[HostTerm] | None:
    rank = _rank(sizes)
    return None if rank is None else [_entry("size", sizes, dimension, []) for dimension in range(rank)]


def _is_linear(factors: list[HostTerm]) -> bool:
    """A product of unknowns would cost a proof more than it tells."""
    return sum(not each.is_constant for each in factors) <= 1


def product(factors: list[HostTerm]) -> HostTerm:
    return reduce(lambda left, right: build.binary("mul.nsw", left, right), factors, _ONE)
