"""Finds the instances of a template kernel that its file launches only under an `#if` that is off.

#ifdef WITH_MAIN
int main() { reduce<256><<<1, 256>>>(...); }    // compiled again with -D WITH_MAIN, this gives reduce<256>
#endif
"""

from collections.abc import Callable
from dataclasses import replace

from raceproof.frontend import CompileOptions
from raceproof.project.preparation import Preparation
from raceproof.project.prepared import Prepared, joined


def with_hidden_instances(first: Preparation, prepare: Callable[[CompileOptions], Preparation]) -> Prepared:
    """Raises CompileError if the first preparation failed."""
    prepared, options, unused = first.result(), first.given_options, first.unused_templates
    settled = {*first.files.macros, *options.undefines, *(each.partition("=")[0] for each in options.defines)}
    needs = (each.macros_for_use() for each in unused)
    macros = next((own for own in needs if own and settled.isdisjoint(each.partition("=")[0] for each in own)), None)
    if not macros or (second := prepare(replace(options, defines=(*options.defines, *macros)))).failure:
        return prepared
    variant = second.result()
    note = f"it was compiled with -D {' -D '.join(macros)}, without which nothing launches it"
    shared = replace(variant, kernels=(), unchecked=(), notes=(note,))
    added = [
        replace(selected, variant=shared)
        for selected in variant.kernels
        if not selected.entry.requested_as and any(each.holds(selected.location) for each in unused)
    ]
    replaced = [each for each in unused if any(each.holds(one.location) for one in added)]
    kept = [one for one in prepared.kernels if not any(each.holds(one.location) for each in replaced)]
    unchecked = [one for one in prepared.unchecked if not any(each.holds(one.location) for each in replaced)]
    return replace(joined(prepared, [variant]), kernels=(*kept, *added), unchecked=tuple(unchecked))
