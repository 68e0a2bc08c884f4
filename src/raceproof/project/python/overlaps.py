"""Adds, for a launch whose tensors may overlap, a doubted one in which they do so at any distance."""

from dataclasses import replace

from raceproof.core.expression import Name
from raceproof.project.python.formulas import operation
from raceproof.project.python.knowledge import SIZES
from raceproof.project.python.places import overlap
from raceproof.project.python.records import LaunchRecord, TensorArgument


def overlapping(record: LaunchRecord) -> LaunchRecord | None:
    tensors = {name: each for name, each in record.arguments.items() if isinstance(each, TensorArgument)}
    names = {each.storage: name for name, each in reversed(tensors.items())}
    groups: list[list[str]] = []
    for storage in dict.fromkeys(each.storage for each in tensors.values()):
        met = [group for group in groups if any(overlap(record.places[storage], record.places[each]) for each in group)]
        groups = [*(group for group in groups if group not in met), [*(s for group in met for s in group), storage]]
    groups = [group for group in groups if group[1:] and not record.written.isdisjoint(group)]
    if not groups:
        return None
    arguments, knowledge = dict(record.arguments), record.knowledge.copy()
    for group in groups:
        for name, tensor in ((name, each) for name, each in tensors.items() if each.storage in group):
            start = Name(f"{names[tensor.storage]}_lies_at")
            knowledge.bounds[start.name], knowledge.guessed[start.name] = (0, SIZES[1]), str(record.site)
            offset, length = (operation("+", each, start) for each in (tensor.offset, tensor.length))
            arguments[name] = tensor._replace(storage=group[0], offset=offset, length=length)
    doubt = f"{' and '.join(names[each] for each in groups[0])} may overlap, which only running it would tell"
    return replace(record, arguments=arguments, knowledge=knowledge, doubt=doubt)
