"""The static side of the memory check: bounds, alignment and uninitialised values.

It reads the protocol that the race check inferred. `bounds`, `alignment` and `initialisation` list the `obligations`,
which say what must hold at each access, and `search` settles them. Most follow from `inequalities` or `enumeration`,
and the rest go to the solver. Where nothing states an array's length, `footprints` infers the one that the kernel
needs. Where an alarm needs unusual sizes, the obligation offers conditions, and `excuses` refuses the poor ones.
`analysis` runs it all.
"""
